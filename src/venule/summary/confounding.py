"""`confounding.csv`: how far each core value depends on the camera and on image quality, in the user's own cohort."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from venule.arrays import Array, Mask
from venule.summary.descriptives import Covariate
from venule.summary.participants import Participants, enumerate_keys
from venule.summary.strata import NOT_STATED, find_levels

MIN_PARTICIPANT_COUNT = 20
"""With fewer, chance alone often passes the two limits below, and no advice is given."""
MIN_EXPLAINED_VARIANCE_PCT = 5
MIN_ABSOLUTE_CORRELATION = 0.2
"""It explains about as much variance as the limit for cameras."""
TOO_FEW = "too few participants to tell"


class Confounding(NamedTuple):
    """A row of `confounding.csv`. A statistic that cannot be computed is NaN.

    Attributes:
        value: The core biomarker.
        images: The number of used images that have it.
        participants: The number of their participants.
        camera_variance_pct: The variance between participants that the camera explains, adjusted for chance.
        quality_correlation: Spearman's correlation with `quality`.
        quality_correlation_within_camera: The same, of ranks from which each camera's mean is subtracted.
        adjust_for: `camera`, `quality`, both or neither, or `TOO_FEW`.
    """

    value: str
    images: int
    participants: int
    camera_variance_pct: float
    quality_correlation: float
    quality_correlation_within_camera: float
    adjust_for: str


def assess_confounding(participants: Participants) -> Iterator[Confounding]:
    """Yield the assessment of each core value, over the used images."""
    cameras, quality = _enumerate_cameras(participants), participants.table.numbers["quality"]
    for column in participants.core_columns:
        values = participants.table.numbers[column]
        is_known = participants.is_used & np.isfinite(values)
        explained_pct = _compute_explained_variance_pct(values, cameras, participants, is_known)
        is_graded = is_known & np.isfinite(quality)
        ranks = [_rank_values(series[is_graded]) for series in (values, quality)]
        overall, within_camera = (
            _correlate_within(ranks[0], ranks[1], groups[is_graded]) for groups in (0 * cameras, cameras + 1)
        )
        is_relevant = {
            "camera": explained_pct >= MIN_EXPLAINED_VARIANCE_PCT,
            "quality": any(abs(correlation) >= MIN_ABSOLUTE_CORRELATION for correlation in (overall, within_camera)),
        }
        participant_count = participants.count_participants(is_known)
        advice = (
            " and ".join(filter(is_relevant.get, is_relevant))
            if participant_count >= MIN_PARTICIPANT_COUNT
            else TOO_FEW
        )
        yield Confounding(column, int(is_known.sum()), participant_count, explained_pct, overall, within_camera, advice)


def list_camera_associations(participants: Participants, covariates: Sequence[Covariate]) -> list[str]:
    """Return the carried columns that differ between cameras, so that the camera can confound their effects."""
    cameras, columns = _enumerate_cameras(participants), []
    for column, _, values in covariates:
        is_known = participants.is_used & np.isfinite(values)
        if column == "camera" or participants.count_participants(is_known) < MIN_PARTICIPANT_COUNT:
            continue
        if _compute_explained_variance_pct(values, cameras, participants, is_known) >= MIN_EXPLAINED_VARIANCE_PCT:
            columns.append(column)
    return list(dict.fromkeys(columns))


def _enumerate_cameras(participants: Participants) -> Array:
    """Return each image's camera, numbered from 0, or -1 if it is not stated."""
    return enumerate_keys([NOT_STATED, *find_levels(participants.table.get_text("camera"))])[1:] - 1


def _subtract_group_means(values: Array, groups: Array) -> Array:
    return values - (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups]


def _compute_explained_variance_pct(values: Array, cameras: Array, participants: Participants, is_known: Mask) -> float:
    """Return the adjusted R squared of a one-way analysis of variance between the stated cameras, at least 0.

    Its unit is one participant's mean on one camera. Counting their similar images apart would make chance differences
    between participants look like the camera's.
    """
    is_selected: Mask = is_known & (cameras >= 0)
    keys: Array = participants.participant_indices * (cameras.max() + 1) + cameras
    _, first_images, units = np.unique(keys[is_selected], return_index=True, return_inverse=True)
    values = np.bincount(units, values[is_selected]) / np.bincount(units)
    cameras = cameras[is_selected].take(first_images)
    camera_count = len(np.unique(cameras))
    if not 1 < camera_count < len(values) or not np.ptp(values):
        return math.nan
    residual_variance = (_subtract_group_means(values, cameras) ** 2).sum() / (len(values) - camera_count)
    return max(0.0, 100 * float(1 - residual_variance / values.var(ddof=1)))


def _rank_values(values: Array) -> Array:
    """Return mid-ranks, without the slow import of `scipy.stats`."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[inverse]


def _correlate_within(first: Array, second: Array, groups: Array) -> float:
    if len(first) < len(np.unique(groups)) + 2:
        return math.nan
    first, second = _subtract_group_means(first, groups), _subtract_group_means(second, groups)
    return float(first @ second) / (math.sqrt((first @ first) * (second @ second)) or math.nan)

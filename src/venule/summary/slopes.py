"""`slopes.csv`: each eye's rate of change over three visits or more."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from venule.arrays import Array
from venule.longitudinal.dictionary import CHANGE_MEASURES
from venule.longitudinal.rates import DAYS_PER_YEAR, MIN_INTERVAL_DAYS
from venule.store.pairs import PairRow
from venule.store.table_reader import ColumnTable
from venule.summary.participants import Participants

MIN_VISIT_COUNT = 3
SLOPE_COLUMNS = (
    *("id", "eye", "visits", "follow_up_years"),
    *(f"{name}_slope{statistic}_pct_per_year" for name in CHANGE_MEASURES for statistic in ("", "_se")),
)


def select_pairs(pairs: ColumnTable[PairRow], participants: Participants) -> list[int]:
    """Return the indices of the pairs that are `ok`, have two usable images and show an eye that the rule selects.

    The rule selects once for each participant, so `better` is the eye with the higher mean quality in its pairs.
    """
    usable_images = {
        participants.table.rows[index].identifier: index for index in np.flatnonzero(participants.is_usable).tolist()
    }
    eyes_by_pair: dict[int, tuple[str, str]] = {}
    images_by_eye: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, pair in enumerate(pairs.rows):
        images = [usable_images.get(row.identifier, -1) for row in (pair.before, pair.after) if row]
        if pair.before and pair.status == "ok" and -1 not in images:
            participant_id, eye = eyes_by_pair[index] = pairs.texts["id"][index], pairs.texts["eye"][index]
            images_by_eye[participant_id][eye] += images
    selected_eyes = {key: participants.select_eyes(groups) for key, groups in images_by_eye.items()}
    return [index for index, (participant_id, eye) in eyes_by_pair.items() if eye in selected_eyes[participant_id]]


def group_pairs_by_eye(pairs: ColumnTable[PairRow], indices: Iterable[int]) -> list[Array]:
    """Return `indices` by eye and in time order, omitting the pairs that have no interval."""
    years: list[float] = pairs.numbers["interval_years"].tolist()
    groups = defaultdict(list)
    for index in indices:
        if (before := pairs.rows[index].before) and not math.isnan(years[index]):
            groups[before.identifier].append(index)
    return [np.array(sorted(group, key=lambda index: years[index])) for group in groups.values()]


def fit_slopes(eye_indices: Array, years: Array, log_ratios: Array, errors: Array) -> tuple[Array, Array]:
    """Return each eye's weighted least-squares slope per year and its standard error, or NaN with too few visits.

    Every comparison shares the first image's error, so that image is a point of its own, with half the variance of the
    most precise comparison. The error is scaled up if the points scatter about the line by more than `errors` predict.

    Args:
        eye_indices: Each comparison's eye, numbered from 0.
        years: Its time since the first visit.
        log_ratios: Its change against the first visit, or NaN.
        errors: The standard error of that change.
    """
    eye_count, is_known = eye_indices.max() + 1, np.isfinite(log_ratios + errors)
    eyes, years, log_ratios, errors = (series[is_known] for series in (eye_indices, years, log_ratios, errors))
    baseline_variances, follow_ups, zeros = np.ones(eye_count), np.zeros(eye_count), np.zeros(eye_count)
    np.minimum.at(baseline_variances, eyes, errors**2 / 2)
    np.maximum.at(follow_ups, eyes, years)
    visit_counts = 1 + np.bincount(np.unique(eyes + 1j * years).real.astype(int), minlength=eye_count)
    has_slope = (visit_counts >= MIN_VISIT_COUNT) & (follow_ups * DAYS_PER_YEAR >= MIN_INTERVAL_DAYS)
    weights = 1 / np.append(errors**2 - baseline_variances[eyes], baseline_variances)
    eyes = np.append(eyes, np.arange(eye_count))

    def sum_by_eye(values: Array | float) -> Array:
        return np.bincount(eyes, weights * values)

    times, values = (
        series - (sum_by_eye(series) / sum_by_eye(1))[eyes]
        for series in (np.append(years, zeros), np.append(log_ratios, zeros))
    )
    information = np.where(has_slope, sum_by_eye(times**2), np.nan)
    slopes = sum_by_eye(times * values) / information
    dispersions = sum_by_eye((values - slopes[eyes] * times) ** 2) / np.maximum(np.bincount(eyes) - 2, 1)
    return slopes, np.sqrt(np.maximum(1, dispersions) / information)


def iter_slopes(pairs: ColumnTable[PairRow], eyes: Sequence[Array]) -> Iterator[dict[str, Any]]:
    """Yield a row of `slopes.csv` for each of `eyes`, from `group_pairs_by_eye`, that has any slope."""
    if not eyes:
        return
    rows, eye_indices = np.concatenate(eyes), np.repeat(np.arange(len(eyes)), [len(indices) for indices in eyes])
    years, columns = pairs.numbers["interval_years"], []
    for name in CHANGE_MEASURES:
        changes, errors = (pairs.numbers[f"{name}{suffix}"][rows] / 100 for suffix in ("_pct", "_se_pct"))
        slopes, slope_errors = fit_slopes(eye_indices, years[rows], np.log1p(changes), errors)
        columns += [100 * np.expm1(slopes), 100 * slope_errors]
    for indices, values in zip(eyes, np.transpose(columns).tolist(), strict=True):
        if any(map(math.isfinite, values)):
            keys = [max(pairs.texts[column][index] for index in indices) for column in ("id", "eye")]
            times = set(years[indices].tolist())
            yield dict(zip(SLOPE_COLUMNS, (*keys, len(times) + 1, max(times), *values), strict=True))

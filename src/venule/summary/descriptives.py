"""Descriptive statistics: of the core values, of included against excluded participants, and of fellow eyes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from venule.arrays import Array, Mask
from venule.summary.participants import Participants
from venule.summary.strata import MAX_LEVEL_COUNT, NOT_STATED, Stratum, find_levels

DESCRIPTIVE_COLUMNS = (
    *("by", "group", "value", "n", "mean", "sd", "mean_low", "mean_high"),
    *("p5", "q1", "median", "q3", "p95"),
)
CHARACTERISTIC_COLUMNS = (
    *("by", "group", "value", "column", "level"),
    *(f"{subset}_{statistic}" for subset in ("included", "excluded") for statistic in ("n", "mean", "sd")),
    "standardised_difference",
)
MAX_CODED_LEVEL_COUNT = 2
"""A numeric column with no more distinct values than this is a code, such as sex, rather than a quantity."""
MIN_ICC_PAIR_COUNT = 3


class Covariate(NamedTuple):
    """A number for each image: a numeric `column`, or the indicator of one `level` of a categorical one."""

    column: str
    level: str
    values: Array


class FellowEyes(NamedTuple):
    """One value of the left and right eyes, each of shape (participants,), with NaN unless both have it."""

    column: str
    left: Array
    right: Array

    def get_pairs(self) -> Array:
        """Return the (pairs, 2) left and right values that are not missing."""
        return np.column_stack([self.left, self.right])[np.isfinite(self.left)]

    def compute_icc(self) -> float:
        """Return ICC(1,1), or NaN with too few pairs or no variation."""
        pairs = self.get_pairs()
        if len(pairs) < MIN_ICC_PAIR_COUNT or not np.ptp(pairs):
            return math.nan
        between, within = 2 * pairs.mean(axis=1).var(ddof=1), pairs.var(axis=1, ddof=1).mean()
        return float((between - within) / (between + within))


def describe_values(participants: Participants, strata: Sequence[Stratum]) -> Iterator[dict[str, Any]]:
    """Yield the rows of `descriptives.csv`, in which each participant counts once in a stratum."""
    for stratum in strata:
        for column in participants.core_columns:
            is_selected = stratum.is_member & participants.is_used
            values = participants.average_by_participant(participants.table.numbers[column], is_selected)
            cells = _compute_moments(values := values[np.isfinite(values)])
            if len(values):
                quantiles = np.percentile(values, (5, 25, 50, 75, 95)).tolist()
                cells |= zip(DESCRIPTIVE_COLUMNS[-5:], quantiles, strict=True)
                margin = float(stdtrit(len(values) - 1, 0.975)) * cells["sd"] / math.sqrt(len(values))
                cells |= {"mean_low": cells["mean"] - margin, "mean_high": cells["mean"] + margin}
            yield stratum.to_cells() | {"value": column} | cells


def list_covariates(participants: Participants) -> list[Covariate]:
    """Return the carried columns and the camera as numbers, omitting identifiers and free text.

    A text column is categorical if it has at most `MAX_LEVEL_COUNT` levels, and two participants for each on average.
    """
    max_level_count = min(MAX_LEVEL_COUNT, participants.count_participants(participants.has_id) // 2)
    covariates = []
    for column in (*participants.carried_columns, "camera"):
        numbers = participants.carried_numbers.get(column)
        if numbers is not None and len(np.unique(numbers[np.isfinite(numbers)])) > MAX_CODED_LEVEL_COUNT:
            covariates.append(Covariate(column, "", numbers))
            continue
        levels = find_levels(participants.carried_texts.get(column) or participants.table.get_text(column))
        if len(names := sorted(set(levels) - {NOT_STATED})) <= max_level_count:
            is_missing = levels == NOT_STATED
            covariates += [Covariate(column, name, np.where(is_missing, np.nan, levels == name)) for name in names]
    return covariates


def compare_included(
    participants: Participants, strata: Sequence[Stratum], covariates: Sequence[Covariate]
) -> Iterator[dict[str, Any]]:
    """Yield the rows of `characteristics.csv`: participants with a used image in the stratum, against the others.

    For each core value that some of them lack, further rows compare those who have it with all the others.
    The mean of a level is a proportion. The standardised difference is included minus excluded, over the root mean
    square of the two standard deviations.
    """
    numbers = participants.table.numbers
    covariates = [*covariates, Covariate("quality", "", numbers["quality"])]
    for stratum in strata:
        is_member = stratum.is_member & participants.has_id
        means = [
            covariate._replace(values=participants.average_by_participant(covariate.values, is_member))
            for covariate in covariates
            if covariate.column != stratum.column
        ]
        is_used = is_member & participants.is_used
        has_image = np.bincount(participants.participant_indices, is_used) > 0
        for column in ("", *participants.core_columns):
            is_counted = is_used & np.isfinite(numbers[column]) if column else is_used
            is_included = np.bincount(participants.participant_indices, is_counted) > 0
            if not column or not np.array_equal(is_included, has_image):
                for covariate in means:
                    yield stratum.to_cells() | {"value": column} | _compare_subsets(covariate, is_included)


def _compare_subsets(covariate: Covariate, is_included: Mask) -> dict[str, Any]:
    is_known: Mask = np.isfinite(covariate.values)
    included = _compute_moments(covariate.values[is_known & is_included])
    excluded = _compute_moments(covariate.values[is_known & ~is_included])
    pooled_deviation = math.sqrt((included["sd"] ** 2 + excluded["sd"] ** 2) / 2) or math.nan
    return {
        "column": covariate.column,
        "level": covariate.level,
        **{f"included_{name}": value for name, value in included.items()},
        **{f"excluded_{name}": value for name, value in excluded.items()},
        "standardised_difference": (included["mean"] - excluded["mean"]) / pooled_deviation,
    }


def pair_fellow_eyes(participants: Participants) -> list[FellowEyes]:
    """Return each core value that any participant has in both eyes, from the first listed visit that has both.

    The rule for the eyes does not apply, since it may select only one.
    """
    eye_masks, results = [participants.is_usable & (np.array(participants.eyes) == eye) for eye in "LR"], []
    for column in participants.core_columns:
        by_visit = np.array([participants.average_by_visit(participants.table.numbers[column], m) for m in eye_masks])
        if len(visits := np.flatnonzero(np.isfinite(by_visit).all(axis=0))):
            indices, first_visits = np.unique(participants.visit_participants[visits], return_index=True)
            by_participant = np.full((2, participants.participant_indices.max() + 1), np.nan)
            by_participant[:, indices] = by_visit[:, visits[first_visits]]
            results.append(FellowEyes(column, *by_participant))
    return results


def _compute_moments(values: Array) -> dict[str, float]:
    mean = float(values.mean()) if len(values) else math.nan
    return {"n": len(values), "mean": mean, "sd": float(values.std(ddof=1)) if len(values) > 1 else math.nan}

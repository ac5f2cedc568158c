"""`CohortAnalysis`: every statistic of a summary, computed once for its tables, its figures and its methods page."""

from dataclasses import dataclass
from typing import Any, Self

from venule.arrays import Array
from venule.store.pairs import PairRow
from venule.store.table_reader import ColumnTable
from venule.summary.confounding import Confounding, assess_confounding, list_camera_associations
from venule.summary.descriptives import FellowEyes, compare_included, describe_values, list_covariates, pair_fellow_eyes
from venule.summary.exclusions import FlowStep, count_flows
from venule.summary.participants import Participants
from venule.summary.slopes import group_pairs_by_eye, iter_slopes, select_pairs
from venule.summary.strata import Stratum, build_strata


@dataclass(frozen=True)
class CohortAnalysis:
    """The statistics of one cohort.

    Attributes:
        participants: Its images.
        unprocessed_count: The number of listed inputs that have no current result.
        strata: The whole cohort, and then its subsets.
        flows: Each stratum's rows of `exclusions.csv`.
        descriptives: The rows of `descriptives.csv`.
        characteristics: The rows of `characteristics.csv`.
        confounding: The rows of `confounding.csv`.
        camera_associations: The carried columns that differ between cameras.
        fellow_eyes: The core values of both eyes.
        pairs: `changes.csv`, or None if `compare` has not been run.
        used_pair_count: The number of pairs that pass the same rules as the images.
        followed_eyes: The indices of those that have an interval, by eye and in time order.
        slopes: The rows of `slopes.csv`.
    """

    participants: Participants
    unprocessed_count: int
    strata: list[Stratum]
    flows: list[list[FlowStep]]
    descriptives: list[dict[str, Any]]
    characteristics: list[dict[str, Any]]
    confounding: list[Confounding]
    camera_associations: list[str]
    fellow_eyes: list[FellowEyes]
    pairs: ColumnTable[PairRow] | None
    used_pair_count: int
    followed_eyes: list[Array]
    slopes: list[dict[str, Any]]

    @classmethod
    def compute(
        cls, participants: Participants, pairs: ColumnTable[PairRow] | None, by: str | None, unprocessed_count: int
    ) -> Self:
        """Analyse the cohort as a whole, by camera, and by the column `by`.

        Raises:
            UsageError: `by` is not a column of categories.
        """
        strata, covariates = build_strata(participants, by), list_covariates(participants)
        used_pairs = select_pairs(pairs, participants) if pairs else []
        followed_eyes = group_pairs_by_eye(pairs, used_pairs) if pairs else []
        return cls(
            participants,
            unprocessed_count,
            strata,
            count_flows(participants, strata, unprocessed_count),
            list(describe_values(participants, strata)),
            list(compare_included(participants, strata, covariates)),
            list(assess_confounding(participants)),
            list_camera_associations(participants, covariates),
            pair_fellow_eyes(participants),
            pairs,
            len(used_pairs),
            followed_eyes,
            list(iter_slopes(pairs, followed_eyes)) if pairs else [],
        )

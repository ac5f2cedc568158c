"""Aggregate a study's records into table rows, and compare each row with its baseline."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import ttest_rel

from venule.evaluation.statistics import BootstrapEstimate, compute_bootstrap_estimate
from venule.studies.config import StudyConfig, Trial, TrialGrid
from venule.studies.records import ScoreSheet, TrialRecord

SIGNIFICANCE_LEVEL = 0.05
MIN_DIFFERENCE_RANGE = 1e-9
"""In Dice. The t-test is undefined for differences that are equal up to rounding."""


@dataclass
class StudyRow:
    """One method and variant, trained on one dataset and scored on one, over all its seeds and folds."""

    label: str
    trained_on: str | None
    scored_on: str
    trials: list[Trial] = field(default_factory=list)
    records: list[TrialRecord] = field(default_factory=list)
    sheets: list[ScoreSheet] = field(default_factory=list)

    def get_scores_by_image(self, score: str = "dice") -> dict[str, float]:
        """Return `score` by image name, averaged over seeds."""
        values = defaultdict(list)
        for sheet in self.sheets:
            for name, value in sheet.get_scores_by_image(score).items():
                values[name].append(value)
        return {name: float(np.mean(scores)) for name, scores in values.items()}

    def compute_mean_score(self, score: str) -> float:
        """Return the mean of `score` over the images where it is defined, or NaN if there are none."""
        values = [value for value in self.get_scores_by_image(score).values() if not np.isnan(value)]
        return float(np.mean(values)) if values else np.nan

    def estimate_score(self, score: str = "dice") -> BootstrapEstimate:
        """Return the mean of `score` over images, with its interval."""
        return compute_bootstrap_estimate(list(self.get_scores_by_image(score).values()))

    def compute_dice_by_seed(self) -> list[float]:
        """Return each seed's mean Dice over the images of all folds."""
        values: dict[int | None, list[float]] = defaultdict(list)
        for trial, sheet in zip(self.trials, self.sheets, strict=True):
            values[trial.changes.get("seed")].extend(sheet.get_scores_by_image("dice").values())
        return [float(np.mean(scores)) for scores in values.values()]


class BaselineComparison(NamedTuple):
    """The paired difference in Dice, its p-value, and `better`, `worse`, `no effect` or no verdict."""

    difference: BootstrapEstimate
    p: float
    verdict: str


def collect_rows(study: StudyConfig, grid: TrialGrid, output_directory: Path) -> list[StudyRow]:
    """Return the rows of `grid` whose trials all have scores in `output_directory`."""
    rows: dict[tuple[str, str | None, str], StudyRow] = {}
    for trial in grid.expand_trials():
        record = TrialRecord.load(output_directory, trial.name)
        for dataset in trial.score_on:
            key = trial.label, trial.trained_on, dataset
            row = rows.setdefault(key, StudyRow(*key))
            row.trials.append(trial)
            if record and (sheet := record.sheets.get(study.get_sheet_name(trial, dataset))):
                row.records.append(record)
                row.sheets.append(sheet)
    return [row for row in rows.values() if len(row.sheets) == len(row.trials)]


def compare_with_baseline(row: StudyRow, baseline: StudyRow, all_rows: Sequence[StudyRow]) -> BaselineComparison:
    """Compare the Dice of `row` and `baseline` by image.

    A difference counts only if it is significant and exceeds the range between seeds of any of `all_rows` on the same
    data. If a trained model has no such range, there is no verdict.
    """
    row_dice, baseline_dice = row.get_scores_by_image(), baseline.get_scores_by_image()
    row_values, baseline_values = np.array(
        [(row_dice[name], baseline_dice[name]) for name in row_dice if name in baseline_dice]
    ).T
    difference = compute_bootstrap_estimate(row_values - baseline_values)
    p = (
        float(ttest_rel(row_values, baseline_values).pvalue)
        if np.ptp(row_values - baseline_values) > MIN_DIFFERENCE_RANGE
        else np.nan
    )
    comparable_rows = (
        other for other in all_rows if (other.trained_on, other.scored_on) == (row.trained_on, row.scored_on)
    )
    seed_range = max(
        (np.ptp(seeds) for other in comparable_rows if len(seeds := other.compute_dice_by_seed()) > 1), default=None
    )
    if seed_range is None and (row.trained_on or baseline.trained_on):
        return BaselineComparison(difference, p, "")
    if abs(difference.value) <= (seed_range or 0) or not p < SIGNIFICANCE_LEVEL:
        return BaselineComparison(difference, p, "no effect")
    return BaselineComparison(difference, p, "better" if difference.value > 0 else "worse")


def find_baseline_row(row: StudyRow, grid: TrialGrid, rows: Sequence[StudyRow]) -> StudyRow | None:
    """Return the baseline among `rows` with the data of `row`, or None if `row` is the baseline or has none.

    A row without training is compared with the baseline that was trained on the scored dataset.
    """
    label = grid.resolve_baseline()
    keys = [(label, trained_on, row.scored_on) for trained_on in (row.trained_on or row.scored_on, None)]
    matches = (other for other in rows if (other.label, other.trained_on, other.scored_on) in keys)
    return None if row.label == label else next(matches, None)

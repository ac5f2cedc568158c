"""A study's tables, in Markdown and LaTeX."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from venule.evaluation.latex import format_latex_table
from venule.studies.config import StudyConfig, TrialGrid
from venule.studies.results import StudyRow, compare_with_baseline, find_baseline_row
from venule.tables import format_markdown_table

METHOD_TEXT = """\
Each score is a mean over the images of a test split, {region}; seeds are averaged first. Brackets hold a 95%
bootstrap interval. The difference is in Dice, from the table's baseline, and p is its paired t-test over images.
A difference has the verdict *no effect* if p is 0.05 or more, or if it is within the range between seeds on the same
data; if a trained model has no such range, there is no verdict. Minutes and seconds are processor time."""


def render_study_page(study: StudyConfig, rows: Sequence[Sequence[StudyRow]]) -> str:
    """Render the study's Markdown page. `rows` has a list for each grid."""
    all_rows = [row for grid_rows in rows for row in grid_rows]
    hardware = "; ".join(sorted({record.hardware for row in all_rows for record in row.records}))
    method = METHOD_TEXT.format(region=_describe_region(study))
    parts = [f"# {study.title}", method, f"Written by `venule study`. Hardware: {hardware}."]
    for grid, grid_rows in zip(study.grid, rows, strict=True):
        parts.append(f"## {grid.title}")
        keys = {(trial.label, trial.trained_on, name) for trial in grid.expand_trials() for name in trial.score_on}
        if len(grid_rows) < len(keys):
            parts.append("Some trials of this grid are unfinished, and their rows are missing.")
        for dataset, table in _build_tables(study, grid, grid_rows, all_rows).items():
            parts += [f"### Scored on {dataset}", format_markdown_table(table)]
    return "\n\n".join(parts) + "\n"


def render_latex_tables(study: StudyConfig, rows: Sequence[Sequence[StudyRow]]) -> Iterator[str]:
    """Render each table of the study's page in LaTeX. `rows` has a list for each grid."""
    all_rows = [row for grid_rows in rows for row in grid_rows]
    method = f"Means over images {_describe_region(study)}, with 95% bootstrap intervals."
    for grid, grid_rows in zip(study.grid, rows, strict=True):
        for dataset, table in _build_tables(study, grid, grid_rows, all_rows).items():
            yield format_latex_table(table, f"{grid.title}, scored on {dataset}. {method}", text_column_count=2)


def format_comparison_cells(
    grid: TrialGrid, rows: Sequence[StudyRow], row: StudyRow, all_rows: Sequence[StudyRow]
) -> dict[str, str]:
    """Format the comparison of `row` with its baseline among `rows`, by column. It is empty if there is none."""
    if not (baseline := find_baseline_row(row, grid, rows)):
        return {}
    difference, p, verdict = compare_with_baseline(row, baseline, all_rows)
    p_text = "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"
    return {"Difference": difference.format_interval("+.3f"), "p": p_text, "Verdict": verdict}


def format_cost_cells(row: StudyRow) -> dict[str, str]:
    """Format the weight count, training time and inference time of `row`, by column."""
    minutes = [record.training_minutes for record in row.records if record.training_minutes is not None]
    return {
        "Weights": "" if row.trials[0].predictions else f"{row.records[0].weights:,}",
        "Training, min": f"{np.mean(minutes):.1f}" if minutes else "",
        "Photograph, s": "" if row.trials[0].predictions else f"{np.mean([sheet.seconds for sheet in row.sheets]):.2f}",
    }


def format_mean_score(row: StudyRow, score: str) -> str:
    """Format the mean of `score` over the images of `row`, or return an empty string if it is undefined."""
    if score.endswith(("psnr", "ssim")) and score not in row.sheets[0].scores:  # nothing was degraded or restored
        return ""
    mean = row.compute_mean_score(score)
    return "" if math.isnan(mean) else f"{mean:.{1 if score.endswith('psnr') else 3}f}"


def _describe_region(study: StudyConfig) -> str:
    region = "over the whole image, including its corners" if study.whole_picture else "inside the FOV"
    return region + ", after the standard degradation" * study.degraded


def _build_tables(
    study: StudyConfig, grid: TrialGrid, rows: Sequence[StudyRow], all_rows: Sequence[StudyRow]
) -> dict[str, list[dict[str, str]]]:
    """Return the cells of a table for each scored dataset, with the rows that were trained on it first."""
    tables: dict[str, list[dict[str, str]]] = {row.scored_on: [] for row in rows}
    for row in sorted(rows, key=lambda row: row.trained_on != row.scored_on):
        cells = {"Model": row.label, "Trained on": row.trained_on or "", "Dice": row.estimate_score().format_interval()}
        if len(grid.seeds) > 1:
            cells["By seed"] = ", ".join(f"{dice:.4f}" for dice in row.compute_dice_by_seed())
        cells |= dict.fromkeys(("Difference", "p", "Verdict"), "") | format_comparison_cells(grid, rows, row, all_rows)
        cells |= {score: format_mean_score(row, score) for score in study.scores}
        tables[row.scored_on].append(cells | format_cost_cells(row))
    return tables

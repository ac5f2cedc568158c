"""Write a study's tables and figures."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from venule.errors import UsageError
from venule.evaluation.figures import Curve, write_dice_figure, write_precision_recall_figure, write_roc_figure
from venule.evaluation.latex import write_latex_tables
from venule.evaluation.panels import Inset, write_panels
from venule.evaluation.perturbations import Perturbations
from venule.filesystem import write_bytes_atomically
from venule.imaging.formats import strip_image_extension
from venule.models.predictors import open_model
from venule.studies.config import StudyConfig
from venule.studies.results import StudyRow, collect_rows
from venule.studies.tables import render_latex_tables, render_study_page
from venule.tables import write_table

MAX_DIRECTORY_NAME_LENGTH = 120


def write_report(study: StudyConfig, name: str, data_directory: Path, output_directory: Path) -> Path:
    """Write `name`.md, .tex and .csv and the figures to `output_directory`, and return the Markdown page's path.

    Raises:
        UsageError: After the tables are written, if `study.panels` has an unknown image or an invalid inset.
    """
    rows = [collect_rows(study, grid, output_directory) for grid in study.grid]
    page = output_directory / f"{name}.md"
    write_bytes_atomically(page, render_study_page(study, rows).encode())
    write_latex_tables(output_directory / f"{name}.tex", render_latex_tables(study, rows))
    scores = [
        {"grid": grid.title} | cells
        for grid, grid_rows in zip(study.grid, rows, strict=True)
        for cells in _iterate_score_rows(grid_rows)
    ]
    write_table(output_directory / f"{name}.csv", list(dict.fromkeys(key for cells in scores for key in cells)), scores)

    undrawn = set(study.panels)
    for grid, grid_rows in zip(study.grid, rows, strict=True):
        for dataset in dict.fromkeys(row.scored_on for row in grid_rows):
            directory_name = re.sub(r"\W+", "-", f"{grid.title} {dataset}".lower())[-MAX_DIRECTORY_NAME_LENGTH:]
            directory = output_directory / "pictures" / name / directory_name
            shown = _select_figure_rows(grid_rows, dataset)
            _write_score_figures(shown, directory)
            # Records may be present without the data or the models that produced them.
            if (data_directory / dataset).is_dir():
                first_image = next(iter(shown.values())).sheets[0].photographs[0]
                for image_name, insets in (study.panels or {first_image: []}).items():
                    if _write_image_panels(
                        study, shown, image_name, insets, data_directory, output_directory, directory
                    ):
                        undrawn.discard(image_name)
    if undrawn:
        raise UsageError(
            f"`panels` has {', '.join(sorted(undrawn))}, which cannot be drawn: each must be a scored image under "
            f"{data_directory}, and the runs must still exist. The tables are in {page}"
        )
    return page


def _iterate_score_rows(rows: Sequence[StudyRow]) -> Iterator[dict[str, object]]:
    for row in rows:
        for trial, sheet in zip(row.trials, row.sheets, strict=True):
            trial_cells = {"model": row.label, "trained_on": row.trained_on, "seed": trial.changes.get("seed")}
            for index, image_name in enumerate(sheet.photographs):
                image_cells = {"trial": trial.name, "scored_on": row.scored_on, "photograph": image_name}
                yield {**trial_cells, **image_cells, **{score: values[index] for score, values in sheet.scores.items()}}


def _select_figure_rows(rows: Sequence[StudyRow], dataset: str) -> dict[str, StudyRow]:
    """Return, by legend label, the rows scored on `dataset`: if there are any, only those not trained on another."""
    scored = [row for row in rows if row.scored_on == dataset]
    shown = [row for row in scored if row.trained_on in (dataset, None)] or scored
    has_duplicates = len({row.label for row in shown}) < len(shown)
    return {f"{row.label} ({row.trained_on})" if has_duplicates else row.label: row for row in shown}


def _write_score_figures(rows: Mapping[str, StudyRow], directory: Path) -> None:
    """Draw each row's curve, or its operating point if it has none."""
    roc, roc_points, precision_recall, precision_points = {}, {}, {}, {}
    for label, row in rows.items():
        sensitivity = row.compute_mean_score("sensitivity")
        image_counts = [len(sheet.photographs) for sheet in row.sheets]  # folds differ in size
        if all(curves := [sheet.roc for sheet in row.sheets]):
            roc[label] = Curve(np.average(curves, 0, image_counts), row.compute_mean_score("roc_auc"))
        else:
            roc_points[label] = 1 - row.compute_mean_score("specificity"), sensitivity
        if all(curves := [sheet.precision_recall for sheet in row.sheets]):
            precision_recall[label] = Curve(np.average(curves, 0, image_counts), row.compute_mean_score("pr_auc"))
        else:
            precision_points[label] = sensitivity, row.compute_mean_score("precision")
    write_roc_figure(roc, roc_points, directory)
    write_precision_recall_figure(precision_recall, precision_points, directory)
    write_dice_figure({label: row.get_scores_by_image() for label, row in rows.items()}, directory)


def _write_image_panels(
    study: StudyConfig,
    rows: Mapping[str, StudyRow],
    image_name: str,
    insets: Sequence[Inset],
    data_directory: Path,
    output_directory: Path,
    figure_directory: Path,
) -> bool:
    """Draw the first seed of each row that scored the image and still has its model. Return whether there is any."""
    predictions, labelled = {}, None
    for label, row in rows.items():
        trials = (
            trial
            for trial, sheet in zip(row.trials, row.sheets, strict=True)
            if strip_image_extension(image_name).lower() in map(str.lower, sheet.photographs)
        )
        trial = next(trials, None)
        if not trial or not (trial.predictions or trial.get_model_path(output_directory).exists()):
            continue
        examples = trial.load_test_examples(data_directory, row.scored_on)
        if example := next((example for example in examples if example.is_named(image_name)), None):
            labelled = labelled or example.load_image()
            model = None if trial.predictions else open_model(trial.get_model_path(output_directory))
            masks = study.build_scorer(trial, model, row.scored_on, examples)(labelled).masks
            assert masks
            predictions[label], truth = masks
    if not labelled:
        return False
    name = labelled.example.name
    image = Perturbations(study.degraded).degrade_image(labelled.pixels, name)
    write_panels(image, truth, predictions, insets, figure_directory, name if study.panels else "")
    return True

"""Write the tables and figures of an evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from venule.errors import UsageError
from venule.evaluation.examples import Example
from venule.evaluation.figures import Curve, write_precision_recall_figure, write_roc_figure
from venule.evaluation.latex import format_latex_table, write_latex_tables
from venule.evaluation.panels import Inset, write_panels
from venule.evaluation.perturbations import Perturbations
from venule.evaluation.results import Evaluation
from venule.evaluation.scoring import PREDICTION_SOURCE, Scorer
from venule.evaluation.statistics import BootstrapEstimate
from venule.tables import write_table

SUMMARY_COLUMNS = ("source", "score", *BootstrapEstimate._fields, "region")


def write_evaluation(evaluation: Evaluation, label: str, directory: Path) -> None:
    """Write the scores, summaries and curves of `evaluation`. `label` names the model in captions and legends."""
    rows = [
        {"photograph": example.name, "source": source, "region": evaluation.region}
        | ({"disease": example.disease} if evaluation.by_disease else {})
        | by_name
        for example, scores in zip(evaluation.examples, evaluation.scores, strict=True)
        for source, by_name in scores.by_source.items()
    ]
    write_table(directory / "scores.csv", list(dict.fromkeys(column for row in rows for column in row)), rows)
    write_table(directory / "summary.csv", SUMMARY_COLUMNS, _iterate_estimates(evaluation))

    region = "inside the FOV" if evaluation.region == "field" else "including the pixels outside the FOV"
    subject = f"{label} on {evaluation.examples[0].dataset} ({len(evaluation.examples)} images, {region})"
    method = "mean over images (median for distances), with its 95% bootstrap interval."
    tables = [format_latex_table(evaluation.format_summary(), f"{subject}: {method}")]
    if evaluation.by_disease:
        estimates = (
            {"disease": disease} | row
            for disease, group in evaluation.by_disease.items()
            for row in _iterate_estimates(group)
        )
        write_table(directory / "summary_by_disease.csv", ("disease", *SUMMARY_COLUMNS), estimates)
        tables.append(format_latex_table(evaluation.format_summary_by_disease(), f"{subject}, by disease: {method}"))
    write_latex_tables(directory / "summary.tex", tables)
    if "specificity" in evaluation.summary[PREDICTION_SOURCE]:
        _write_curves(evaluation, label, directory)


def write_requested_panels(
    panels: Mapping[str, Sequence[Inset]],
    examples: Sequence[Example],
    scorer: Scorer,
    perturbations: Perturbations,
    label: str,
    directory: Path,
) -> None:
    """Write the panels of the `examples` that `panels` names, with the masks that `scorer` scores.

    Raises:
        UsageError: If a name does not match exactly one example, or its insets do not fit.
    """
    for name, insets in panels.items():
        matches = [example for example in examples if example.is_named(name)]
        if len(matches) != 1:
            raise UsageError(
                f"--panel {name} matches {len(matches)} of the scored images: pass a name such as {examples[0].name}"
            )
        labelled = matches[0].load_image()
        if not (masks := scorer(labelled).masks):
            raise UsageError(f"--panel {name}: that image has no labelled mask to show")
        prediction, truth = masks
        image = perturbations.degrade_image(labelled.pixels, matches[0].name)
        write_panels(image, truth, {label: prediction}, insets, directory, matches[0].name)


def _iterate_estimates(evaluation: Evaluation) -> Iterator[dict[str, object]]:
    for source, by_name in evaluation.summary.items():
        for name, estimate in by_name.items():
            yield {"source": source, "score": name, "region": evaluation.region, **estimate._asdict()}


def _write_curves(evaluation: Evaluation, label: str, directory: Path) -> None:
    roc_points, precision_points = {}, {}
    for source, by_name in evaluation.summary.items():
        title = f"{label}, thresholded" if source == PREDICTION_SOURCE else source
        roc_points[title] = 1 - by_name["specificity"].value, by_name["sensitivity"].value
        precision_points[title] = by_name["sensitivity"].value, by_name["precision"].value
    roc, precision_recall = (
        {} if values is None else {label: Curve(values, evaluation[area].value)}
        for values, area in ((evaluation.roc, "roc_auc"), (evaluation.precision_recall, "pr_auc"))
    )
    write_roc_figure(roc, roc_points, directory)
    write_precision_recall_figure(precision_recall, precision_points, directory)

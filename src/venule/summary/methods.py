"""`methods.md`: how a study's values were made, in words that a paper can use."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from venule import __version__
from venule.biomarkers import zones
from venule.store.records import Settings
from venule.summary import confounding, exclusions
from venule.summary.analysis import CohortAnalysis
from venule.summary.definitions import DEFINITIONS, describe_limits, format_zone, get_label
from venule.summary.participants import EYE_RULES, FIELD_TYPES, STANDARD, Participants
from venule.tables import escape_markdown, format_markdown_table

FOLLOWED_EYES = {
    "mean": "either eye",
    "better": "each participant's eye with the higher mean quality",
    "left": "the left eye",
    "right": "the right eye",
}
CHARACTERISTICS_CAPTION = (
    "Participants with a usable photograph against those without one. Each counts once, by the mean over their eyes "
    "and visits. `characteristics.csv` also compares those with and without each value."
)


def render_methods_page(analysis: CohortAnalysis) -> str:
    """Return the Markdown of `methods.md`."""
    participants = analysis.participants
    rows = [row for row, is_used in zip(participants.table.rows, participants.is_used, strict=True) if is_used]
    settings = list({row.record.settings_id: row.settings for row in rows or participants.table.rows}.values())
    sections = {
        "Limits": _compose_limits(participants, settings),
        "Left out": _format_table(_tabulate_omissions(analysis)),
        "Missing values": _format_table(_tabulate_missing_values(analysis)),
        "Included and excluded participants": f"{CHARACTERISTICS_CAPTION}\n\n"
        + _format_table(_tabulate_characteristics(analysis)),
        "Values, as median (quartiles)": "\n\n".join(
            _format_table(_tabulate_values(analysis, column))
            for column in dict.fromkeys(stratum.column for stratum in analysis.strata)
        ),
        "Camera and image quality": f"{compose_advice(analysis)}\n\n{_format_table(_tabulate_confounding(analysis))}",
        "Agreement between fellow eyes": _format_table(_tabulate_fellow_eyes(analysis)),
        "Definitions": _format_table(
            {"Value": DEFINITIONS[column][0], "Column": f"`{column}`", "Definition": DEFINITIONS[column][1]}
            for column in participants.core_columns
        ),
        "Models": _format_table(_tabulate_models(settings)),
    }
    blocks = ["# Methods"]
    if count := analysis.unprocessed_count:
        blocks.append(f"**The run is unfinished: {count:,} listed input(s) have not been processed.**")
    blocks += [" ".join(_describe_measurement(participants, settings)), " ".join(_describe_sample(analysis))]
    if analysis.pairs:
        blocks.append(_describe_change(analysis))
    blocks += [f"## {title}\n\n{text}" for title, text in sections.items()]
    return "\n\n".join(blocks) + "\n"


def compose_advice(analysis: CohortAnalysis) -> str:
    """Return what the cohort's own data suggest adjusting for."""
    sentences = []
    for factor in ("camera", "quality"):
        if columns := [row.value for row in analysis.confounding if factor in row.adjust_for]:
            sentences.append(f"Adjust for {factor} in analyses of {', '.join(columns)}.")
    if all(row.adjust_for == confounding.TOO_FEW for row in analysis.confounding):
        sentences.append(
            f"With fewer than {confounding.MIN_PARTICIPANT_COUNT} participants, the effects of camera and quality "
            "cannot be assessed."
        )
    elif not sentences:
        sentences.append("No core value was found to depend on the camera or on quality.")
    if columns := analysis.camera_associations:
        names = escape_markdown(", ".join(columns))
        sentences.append(f"The cameras differ in {names}, so an unadjusted association with those may be the camera's.")
    if not any(analysis.participants.table.get_text("camera")):
        sentences.append("No camera is named: if there were several, add the column camera to the manifest.")
    return " ".join(sentences)


def _format_table(rows: Iterable[Mapping[str, str]]) -> str:
    return format_markdown_table(rows) or "None."


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _format_number(value: float, specification: str) -> str:
    return format(value, specification) if math.isfinite(value) else ""


def _describe_measurement(participants: Participants, settings: Sequence[Settings]) -> Iterator[str]:
    versions = ", ".join(dict.fromkeys(entry.version for entry in settings))
    models = escape_markdown(", ".join(dict.fromkeys(row["Model"] for row in _tabulate_models(settings))))
    yield (
        f"Colour fundus photographs were analysed with Venule {versions}, whose convolutional networks ({models}) "
        "segment the vessels, classify them as arterioles or venules, and locate the optic disc and the fovea."
    )
    yield "Vessel calibre was measured by fitting a model to intensity profiles of the green channel."
    yield (
        "The central retinal arteriolar and venular equivalents (CRAE and CRVE) summarise the six largest vessels of "
        f"each type {format_zone(zones.ZONES['B'])} (Knudtson et al., 2003)."
    )
    yield f"Tortuosity, density and fractal dimension were measured {format_zone(zones.MEASUREMENT_REGION)}."
    scaled_count, corrected_count = (
        np.isfinite(participants.table.numbers[column][participants.is_used]).sum()
        for column in ("microns_per_pixel", "axial_length_factor")
    )
    if corrected_count:
        yield (
            "Lengths in micrometres were corrected for ocular magnification by axial length (Bennett et al., 1994) in "
            f"{corrected_count:,} of the {scaled_count:,} photographs with a scale."
        )
    elif scaled_count:
        yield "Lengths in micrometres were not corrected for ocular magnification."


def _describe_sample(analysis: CohortAnalysis) -> Iterator[str]:
    participants, flow = analysis.participants, analysis.flows[0]
    totals = {(step.unit, step.step): step.remaining for step in flow}
    omissions = [
        f"{count:,} {name}"
        for name in (exclusions.NOT_PROCESSED, *exclusions.IMAGE_STEPS)
        if (count := sum(step.removed for step in flow if step.step == name))
    ]
    visit_count = len(np.unique(participants.visit_indices[participants.is_used]))
    yield (
        f"Of {_format_count(totals[exclusions.IMAGES, exclusions.LISTED], 'photograph')} from "
        f"{_format_count(totals[exclusions.PARTICIPANTS, exclusions.LISTED], 'participant')}, "
        f"{_format_count(totals[exclusions.IMAGES, exclusions.USED], 'photograph')} from "
        f"{_format_count(totals[exclusions.PARTICIPANTS, exclusions.WITH_USED_IMAGE], 'participant')}"
        + (f" at {_format_count(visit_count, 'visit')}" if participants.has_visits else "")
        + " were used"
        + (f" (left out: {', '.join(omissions)})." if omissions else ".")
    )
    for column, sentence in {
        "corrected": "The anatomy of {:,} of them was corrected in review.",
        "own_masks": "For {:,} of them, masks from another source were measured.",
    }.items():
        if count := sum(map(bool, np.array(participants.table.get_text(column), object)[participants.is_used])):
            yield sentence.format(count)
    if participants.field_type != STANDARD or len(set(participants.field_types)) > 1:
        yield f"Only {FIELD_TYPES[participants.field_type]} photographs were used."
    rule = EYE_RULES[participants.eye_rule]
    yield f"Photographs of one eye at one visit were averaged, and a participant's value is {rule}."
    labels_by_count: dict[int, list[str]] = {}
    for row in analysis.descriptives:
        if not row["by"]:
            labels_by_count.setdefault(row["n"], []).append(get_label(row["value"]))
    if counts := [f"{count:,} for {', '.join(labels)}" for count, labels in labels_by_count.items()]:
        yield f"The number of participants with a value was {'; '.join(counts)}."
    if participants.has_visits:
        yield "Descriptive statistics count each participant once, by the mean of their visits."


def _describe_change(analysis: CohortAnalysis) -> str:
    text = (
        f"Change was analysed in {_format_count(analysis.used_pair_count, 'pair')} of usable photographs of "
        f"{FOLLOWED_EYES[analysis.participants.eye_rule]}, each of an eye's first and a later visit, by registering "
        "the two and comparing the same vessel segments in both. Standard errors were calibrated on repeat "
        "photographs of unchanged eyes, and an eye was considered changed at a family-wise error rate of 5%."
    )
    if analysis.slopes:
        text += (
            f" For {_format_count(len(analysis.slopes), 'eye')} with three visits or more, the annual rate of change "
            "was estimated by weighted least squares on the log scale."
        )
    return text


def _compose_limits(participants: Participants, settings: Sequence[Settings]) -> str:
    limits = list(describe_limits())
    if participants.min_quality:
        limits.insert(1, f"This analysis also required a quality score of at least {participants.min_quality:g}.")
    text = "\n".join(f"- {limit}" for limit in limits)
    if any(entry.version != __version__ for entry in settings):
        text += (
            f"\n\nThese are the limits of Venule {__version__}. Another version measured some images, and may differ."
        )
    return text


def _tabulate_omissions(analysis: CohortAnalysis) -> Iterator[dict[str, str]]:
    steps = [step for step in analysis.flows[0] if step.reason]
    lost_counts = {step.reason: step.removed for step in steps if step.step == exclusions.WITH_USED_IMAGE}
    for step in steps:
        if step.unit == exclusions.IMAGES:
            yield {
                "Reason": step.reason,
                "Photographs": f"{step.removed:,}",
                "Participants lost": f"{lost_counts.get(step.reason, 0):,}",
                "Meaning": exclusions.describe_cause(step.reason),
            }


def _tabulate_missing_values(analysis: CohortAnalysis) -> Iterator[dict[str, str]]:
    labels_by_loss: dict[tuple[str, int], list[str]] = {}
    for step in analysis.flows[0]:
        if step.reason and (column := step.step.removeprefix("with ")) in DEFINITIONS:
            labels_by_loss.setdefault((step.reason, step.removed), []).append(get_label(column))
    for (reason, count), labels in labels_by_loss.items():
        yield {
            "Values": ", ".join(labels),
            "Participants lost": f"{count:,}",
            "Reason": reason,
            "Meaning": exclusions.describe_cause(reason),
        }


def _tabulate_characteristics(analysis: CohortAnalysis) -> Iterator[dict[str, str]]:
    def format_subset(row: Mapping[str, Any], subset: str) -> str:
        count, mean, deviation = (row[f"{subset}_{statistic}"] for statistic in ("n", "mean", "sd"))
        if count and row["level"]:
            return f"{mean:.0%} of {count:,}"
        spread = f" (SD {deviation:.3g})" if count > 1 else ""
        return f"{mean:.3g}{spread}, n = {count:,}" if count else ""

    for row in analysis.characteristics:
        if not (row["by"] or row["value"]):
            yield {
                "Characteristic": f"{row['column']}: {row['level']}" if row["level"] else row["column"],
                "Included": format_subset(row, "included"),
                "Excluded": format_subset(row, "excluded"),
                "Standardised difference": _format_number(row["standardised_difference"], ".2f"),
            }


def _tabulate_values(analysis: CohortAnalysis, by: str) -> Iterator[dict[str, str]]:
    for column in analysis.participants.core_columns:
        cells = {"Value": get_label(column)}
        for row in analysis.descriptives:
            if (row["by"], row["value"]) == (by, column):
                template = "{median:.4g} ({q1:.4g} to {q3:.4g}), " if row["n"] > 1 else "{median:.4g}, " * row["n"]
                cells[f"{by}: {row['group']}" if by else "All"] = f"{template.format_map(row)}n = {row['n']:,}"
        yield cells


def _tabulate_confounding(analysis: CohortAnalysis) -> Iterator[dict[str, str]]:
    for row in analysis.confounding:
        yield {
            "Value": get_label(row.value),
            "Photographs": f"{row.images:,}",
            "Variance explained by camera, %": _format_number(row.camera_variance_pct, ".0f"),
            "Spearman with quality": _format_number(row.quality_correlation, ".2f"),
            "The same, within camera": _format_number(row.quality_correlation_within_camera, ".2f"),
            "Adjust for": "" if row.adjust_for == confounding.TOO_FEW else row.adjust_for,
        }


def _tabulate_fellow_eyes(analysis: CohortAnalysis) -> Iterator[dict[str, str]]:
    for eyes in analysis.fellow_eyes:
        differences = np.diff(eyes.get_pairs()).ravel()
        mean, margin = differences.mean(), 1.96 * differences.std(ddof=1) if len(differences) > 1 else None
        yield {
            "Value": get_label(eyes.column),
            "Participants": f"{len(differences):,}",
            "ICC(1,1)": _format_number(eyes.compute_icc(), ".2f"),
            "Mean of right minus left": f"{mean:.3g}",
            "95% limits of agreement": "" if margin is None else f"{mean - margin:.3g} to {mean + margin:.3g}",
        }


def _tabulate_models(settings: Sequence[Settings]) -> list[dict[str, str]]:
    """Name a model by the last component of its path, because the rest may name a person."""
    models = set()
    for entry in settings:
        for role, digest in entry.model_digests.items():
            path = (entry.get_model_name(role) or "").replace("\\", "/").removesuffix("/model.onnx")
            models.add((role, path.rpartition("/")[2], digest))
    return [{"Role": role, "Model": name, "SHA-256": digest[:16]} for role, name, digest in sorted(models)]

"""Generate the docs' tables that derive from the code or the committed scores, and the example figures."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage.data import retina

import venule
from benchmarks.docs_tables import DOCS_DIRECTORY, is_updating_docs, publish_table
from venule.evaluation.panels import draw_panels, find_disagreement_insets
from venule.imaging.resampling import limit_image_size
from venule.store.schema import DICTIONARY_FIELDS, build_dictionary
from venule.studies.config import load_study
from venule.studies.results import collect_rows
from venule.studies.tables import format_comparison_cells, format_cost_cells, format_mean_score
from venule.visualisation.anatomy import draw_zone_overlay
from venule.visualisation.overlay import VESSEL_COLOUR, blend_mask, render_preview

STUDIES_DIRECTORY = Path(__file__).parents[1] / "studies"
PUBLISHED_DICE = {
    "multipath": {"CHASE_DB1": "0.912", "STARE": "0.85"},
    "psp-dab": {"DRIVE": "0.8133"},
    "daf": {"DRIVE": "0.8298", "CHASE_DB1": "0.8227"},
    "codlrbvs": {"DRIVE": "0.8473", "STARE": "0.8469"},
}
DICTIONARY_TABLES = {
    "results": (["results.csv"], DICTIONARY_FIELDS[:-1]),
    "segments": (["segments"], DICTIONARY_FIELDS[:4]),
    "changes": (["changes.csv", "matched_segments"], ("name", "unit", "formula", "table")),
    "reasons": (["reasons"], DICTIONARY_FIELDS[:3]),
}
"""By marker: the output tables whose entries it lists, and the fields that it shows."""


def load_study_rows(name):
    """Return each grid of a committed study, with its rows."""
    study = load_study(STUDIES_DIRECTORY / f"{name}.toml")
    return [(grid, collect_rows(study, grid, STUDIES_DIRECTORY / "results")) for grid in study.grid]


def build_summary_row(method, rows):
    """Compare a method with its paper, on the first dataset for which the paper reports a Dice."""
    dataset, published_dice = next(iter(PUBLISHED_DICE[method].items()))
    dice = {row.label: f"{row.estimate_score().value:.3f}" for row in rows if row.scored_on == dataset}
    return {
        "Method": f"`{method}`",
        "Data set": dataset,
        "The paper's claim": published_dice,
        "Ours": dice[method],
        "Our U-Net": dice["unet"],
    }


def generate_method_tables():
    comparisons, ablations = load_study_rows("comparison"), load_study_rows("ablations")
    all_rows = [row for _, rows in comparisons + ablations for row in rows]
    grid, rows = comparisons[0]
    in_domain_rows = [row for row in rows if row.trained_on in (row.scored_on, None)]
    overview = {}
    for row in in_domain_rows:
        overview.setdefault(row.label, {"Method": row.label})[row.scored_on] = row.estimate_score().format_interval()
    yield "all methods", list(overview.values())
    for method, dice_by_dataset in PUBLISHED_DICE.items():
        table = [
            {
                "Data set": row.scored_on,
                "The paper claims": dice_by_dataset.get(row.scored_on, ""),
                "Our Dice": row.estimate_score().format_interval(),
                "Difference from U-Net": format_comparison_cells(grid, rows, row, all_rows)["Difference"],
            }
            | format_cost_cells(row)
            for row in in_domain_rows
            if row.label == method
        ]
        yield f"{method} results", table
    yield "papers", [build_summary_row(method, in_domain_rows) for method in PUBLISHED_DICE]
    table = [
        {"Method": grid.title, "Variant": row.label, "Dice": f"{row.estimate_score().value:.4f}"}
        | format_comparison_cells(grid, rows, row, all_rows)
        for grid, rows in ablations[1:]
        for row in rows
    ]
    yield "ablations", table


def build_esdiff_table():
    return [
        {"Experiment": grid.title, "Variant": row.label, "Trained on": row.trained_on, "Scored on": row.scored_on}
        | {"Dice": ", ".join(f"{dice:.3f}" for dice in row.compute_dice_by_seed())}
        | {score.upper(): format_mean_score(row, score) for score in ("psnr", "ssim")}
        for grid, rows in load_study_rows("esdiff")
        for row in rows
    ]


def generate_tables():
    """Yield each table's marker and rows."""
    yield from generate_method_tables()
    yield "esdiff results", build_esdiff_table()
    entries = list(build_dictionary())
    for marker, (tables, fields) in DICTIONARY_TABLES.items():
        yield marker, [{name: entry.get(name, "") for name in fields} for entry in entries if entry["table"] in tables]


def write_example_figures():
    image = retina()
    measurement = venule.measure(image)
    preview = render_preview(image, measurement.vessels.field)
    panels = (
        blend_mask(preview, measurement.vessels.mask, VESSEL_COLOUR),
        measurement.overlay(),
        draw_zone_overlay(preview, measurement.raw_biomarkers, "B"),
    )
    figure = Image.fromarray(limit_image_size(np.hstack(panels), 2100))
    figure.save(DOCS_DIRECTORY / "pictures/example.jpg", quality=85, subsampling=0)
    models = ("venule", "unet", *PUBLISHED_DICE, "esdiff", "line-detector", "matched-filter")
    masks = {model: venule.segment(image, model).mask for model in models}
    columns = [("Image", image), *((model, mask * np.uint8(255)) for model, mask in masks.items())]
    comparison = draw_panels(columns, find_disagreement_insets(list(masks.values())))
    comparison.savefig(DOCS_DIRECTORY / "pictures/methods.jpg", dpi=110)


if __name__ == "__main__":
    for marker, rows in generate_tables():
        publish_table(marker, rows)
    if is_updating_docs():
        write_example_figures()

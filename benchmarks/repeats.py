"""Measure the repeatability of biomarkers between images of one eye, and the coverage of their standard errors."""

import json
from collections import defaultdict
from itertools import combinations

import numpy as np

from benchmarks.docs_tables import is_updating_docs, publish_table
from benchmarks.harness import collect_result_rows, get_dataset_path
from venule.biomarkers.dictionary import BIOMARKER_COLUMNS, REPEATABILITY_PATH
from venule.evaluation.statistics import compute_icc

REPEAT_DATASETS = ("TVHL/repeats", "RIDB")
PUBLISHED_COLUMNS = (
    *("crae_px", "crve_px", "crae_df", "crve_df", "avr", "avr_zone_c"),
    *("trunk_calibre_artery_px", "trunk_calibre_vein_px", "trunk_calibre_artery_df", "trunk_calibre_vein_df"),
    *("trunk_calibre_ratio", "vessel_density", "vessel_density_fitted", "fractal_dimension"),
    *("tortuosity_artery", "tortuosity_vein"),
)
MIN_EYE_COUNT = 5


def group_images_by_eye(dataset):
    """Return a list of image paths for each eye."""
    paths_by_eye = defaultdict(list)
    for path in sorted(get_dataset_path(dataset).rglob("*.jpg")):
        paths_by_eye[path.stem.rpartition("_")[0]].append(path)
    return list(paths_by_eye.values())


def measure_eyes(dataset):
    """Return a list of result rows for each eye."""
    path_groups = group_images_by_eye(dataset)
    rows = iter(collect_result_rows("measure", [path for paths in path_groups for path in paths]))
    return [[next(rows) for _ in paths] for paths in path_groups]


def select_measured_rows(eyes, column):
    return [[row for row in rows if row["status"] == "ok" and row[column] is not None] for rows in eyes]


def format_repeatability(eyes, column):
    """Return the ICC and, for a positive quantity, the root mean square of the eyes' coefficients of variation."""
    groups = [[row[column] for row in rows] for rows in select_measured_rows(eyes, column) if len(rows) > 1]
    if len(groups) < MIN_EYE_COUNT or not np.ptp(np.concatenate(groups)):
        return {}
    statistics = {"icc": f"{compute_icc(groups):.2f}"}
    if min(map(min, groups)) > 0:
        variation = np.sqrt(np.mean([np.var(values, ddof=1) / np.mean(values) ** 2 for values in groups]))
        statistics["variation_pct"] = f"{100 * variation:.1f}"
    return statistics


def find_error_column(column):
    stem, _, unit = column.rpartition("_")
    return next((name for name in (f"{column}_se", f"{stem}_se_{unit}") if name in BIOMARKER_COLUMNS), None)


def compute_coverage(eyes, column):
    """Return the fraction of within-eye differences that lie within 1.96 standard errors."""
    error_column = find_error_column(column)
    return np.mean(
        [
            abs(first[column] - second[column]) <= 1.96 * np.hypot(first[error_column], second[error_column])
            for rows in select_measured_rows(eyes, error_column)
            for first, second in combinations(rows, 2)
        ]
    )


def generate_rows(eyes):
    for column in PUBLISHED_COLUMNS:
        statistics = format_repeatability(eyes, column)
        yield {
            "Column": column,
            "Measured": f"{sum(map(len, select_measured_rows(eyes, column))) / sum(map(len, eyes)):.0%}",
            "ICC": statistics["icc"],
            "Variation within an eye": f"{statistics['variation_pct']}%",
            "Within 1.96 errors": f"{compute_coverage(eyes, column):.0%}" if find_error_column(column) else "",
        }


def write_repeatability(eyes):
    """Write every biomarker's repeatability, one on each line, to the JSON file that the data dictionary reads."""
    lines = [
        f"{json.dumps(column)}: {json.dumps(statistics)}"
        for column in BIOMARKER_COLUMNS
        if "_se" not in column.removesuffix("_seen") and (statistics := format_repeatability(eyes, column))
    ]
    REPEATABILITY_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    for dataset in REPEAT_DATASETS:
        eyes = measure_eyes(dataset)
        publish_table(f"repeats of {dataset}", generate_rows(eyes))
        if dataset == REPEAT_DATASETS[0] and is_updating_docs():
            write_repeatability(eyes)

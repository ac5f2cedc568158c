"""Measure which eyes get values, by grade, disease and pigment, and how well those values agree and stay stable.

It needs FIVES and DeepDRiD-full, and uses only their test and validation splits.
"""

import numpy as np

import venule
from benchmarks.accuracy import FIVES_DISEASES
from benchmarks.deepdrid import group_by_eye, load_graded_images
from benchmarks.docs_tables import publish_figures, publish_table
from benchmarks.harness import collect_result_rows, get_dataset_path
from benchmarks.quality import format_fraction
from benchmarks.repeats import compute_coverage, select_measured_rows
from venule.biomarkers.pigment import measure_pigmentation
from venule.evaluation.datasets import load_examples
from venule.evaluation.statistics import compute_icc
from venule.imaging.fov_detection import detect_fov
from venule.imaging.working_grid import WorkingGrid
from venule.system import map_in_threads

COVERED_COLUMNS = ("trunk_calibre_ratio", "avr", "crae_df", "vessel_density", "cup_to_disc_ratio", "fovea_x")
COMPARED_COLUMNS = ("avr", "trunk_calibre_ratio", "crae_px", "crae_df", "vessel_density")
HIGH_QUALITY = 0.85
"""It divides the pairs, by their lower `quality`, for the coverage of the errors."""
STABILITY_DATASETS = ("LES-AV", "GAVE", "DualModal", "CHASE_DB1")


def build_coverage_row(title, rows):
    cells = {column: f"{np.mean([row[column] is not None for row in rows]):.0%}" for column in COVERED_COLUMNS}
    return {
        "Images": title,
        "Count": str(len(rows)),
        "`ok`": f"{np.mean([row['status'] == 'ok' for row in rows]):.0%}",
    } | cells


def generate_deepdrid_rows(rows_by_image):
    for title, is_selected in {
        "clear": lambda image: image.is_clear,
        "clear, with severe or proliferative retinopathy": lambda image: image.is_clear and image.retinopathy >= 3,
        "in between": lambda image: not (image.is_clear or image.is_ungradable),
        "ungradable": lambda image: image.is_ungradable,
    }.items():
        yield build_coverage_row(
            f"DeepDRiD, {title}", [row for image, row in rows_by_image.items() if is_selected(image)]
        )


def measure_pigment_score(path):
    """Return the score of the whole FOV, as an image without values has no `pigment_score`."""
    pixels = venule.read(path).pixels
    grid = WorkingGrid(detect_fov(pixels), 512)
    return measure_pigmentation(pixels, grid, grid.fov_mask)["pigment_score"]


def list_test_paths(dataset):
    return [example.path for example in load_examples(get_dataset_path(dataset), "test")]


def generate_fives_rows():
    paths = list_test_paths("FIVES")
    rows_by_path = dict(zip(paths, collect_result_rows("measure", paths), strict=True))
    for letter, disease in FIVES_DISEASES.items():
        rows = [row for path, row in rows_by_path.items() if path.stem.endswith(letter)]
        yield build_coverage_row(f"FIVES, {disease.lower()}", rows)
    # Haze also lowers the saturation that the score measures, so only normal eyes are divided by it.
    normal_paths = sorted((path for path in paths if path.stem.endswith("N")), key=measure_pigment_score)
    half = len(normal_paths) // 2
    for title, selected in (("less", normal_paths[:half]), ("more", normal_paths[half:])):
        yield build_coverage_row(
            f"FIVES, normal, the {title} pigmented half", [rows_by_path[path] for path in selected]
        )


def generate_agreement_rows(eyes):
    for column in COMPARED_COLUMNS:
        pairs = [rows for rows in select_measured_rows(eyes, column) if len(rows) == 2]
        values = [[row[column] for row in rows] for rows in pairs]
        differences = np.diff(np.log(values)).ravel()
        row = {
            "Column": column,
            "Eyes": str(len(pairs)),
            "Mean difference": f"{differences.mean():+.1%}",
            "Root mean square": f"{np.sqrt(np.mean(differences**2)):.1%}",
            "ICC": f"{compute_icc(values):.2f}",
        }
        for title, is_high in (("Within 1.96 errors, high quality", True), ("The same, low quality", False)):
            selected = [rows for rows in pairs if (min(row["quality"] for row in rows) >= HIGH_QUALITY) == is_high]
            row[title] = f"{compute_coverage(selected, column):.0%} of {len(selected)}"
        yield row


def measure_perturbed_avr(path):
    """Return the AVR of an image, of a copy at 40% of its brightness, and of a copy with noise of one level."""
    pixels = venule.read(path).pixels
    noise = np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
    copies = (np.rint(copy).clip(0, 255).astype(np.uint8) for copy in (pixels * np.float32(0.4), pixels + noise))
    return [venule.measure(image, threads=1).biomarkers["avr"] for image in (pixels, *copies)]


def generate_stability_figures():
    paths = [path for dataset in STABILITY_DATASETS for path in list_test_paths(dataset)]
    values = np.array(map_in_threads(measure_perturbed_avr, paths), float)
    original, darkened, noisy = values[np.isfinite(values[:, 0])].T
    yield "Darkened to 40%: AVR is within 3%", format_fraction(np.abs(darkened / original - 1) < 0.03)
    yield "With noise of one level: AVR is within 1%", format_fraction(np.abs(noisy / original - 1) < 0.01)


if __name__ == "__main__":
    images = load_graded_images("validation")
    rows_by_image = dict(zip(images, collect_result_rows("measure", [image.path for image in images]), strict=True))
    publish_table(
        "two fields", generate_agreement_rows([[rows_by_image[i] for i in eye] for eye in group_by_eye(images)])
    )
    hrf_row = build_coverage_row("HRF", collect_result_rows("measure", list_test_paths("HRF")))
    publish_table("coverage", [*generate_deepdrid_rows(rows_by_image), *generate_fives_rows(), hrf_row])
    publish_figures("stability", generate_stability_figures())

"""Score ultra-wide images: vessels on AV-WIDE, and recognition, agreement and cost on DeepDRiD-UWF.

DeepDRiD-UWF has one image of each eye, so agreement is between fellow eyes, which differ in truth, and between an image
and a perturbed copy, which shares its focus and artefacts. Two images of one eye would lie between the two.
"""

import math
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

import venule
from benchmarks.docs_tables import publish_figures
from benchmarks.harness import get_dataset_path, run_cohort
from venule.anatomy.ultra_wide import detect_ultra_wide_layout
from venule.arrays import compute_dice
from venule.evaluation.datasets import load_examples
from venule.imaging.reader import read_samples
from venule.models.predictors import ModelSet

STANDARD_DATASETS = ("DRIVE", "CHASE_DB1", "STARE", "HRF", "LES-AV", "IOSTAR", "ORVS", "FIVES")
RATIO_COLUMN = "trunk_calibre_ratio"
ROTATION_DEG, MAGNIFICATION, CHANNEL_GAINS, NOISE_LEVELS = 4, 1.02, (1.1, 0.85, 0), 1.5
PERTURBED_STRIDE, TIMED_IMAGE_COUNT = 5, 2


def score_vessels():
    """Return the mean Dice, over each whole crop, of the masks that `venule segment` writes."""
    directory = get_dataset_path("AV-WIDE") / "test"
    with tempfile.TemporaryDirectory() as output_directory:
        run_cohort("segment", directory / "images", "--workers", 1, output_directory=output_directory)
        scores = [
            compute_dice(read_samples(Path(output_directory, "vessels", path.name)) > 127, read_label(path))
            for path in sorted((directory / "labels").iterdir())
        ]
    yield f"Vessel Dice on AV-WIDE's {len(scores)} test crops", f"{np.mean(scores):.3f}"


def read_label(path):
    return venule.read(path).pixels[..., 1] > 127


def count_false_recognitions():
    paths = [example.path for name in STANDARD_DATASETS for example in load_examples(get_dataset_path(name), "test")]
    paths += (get_dataset_path("DeepDRiD-full") / "validation" / "images").iterdir()
    count = sum(detect_ultra_wide_layout(venule.read(path), ModelSet(threads=1)) is not None for path in paths)
    yield "Standard test images taken for ultra-wide", f"{count} of {len(paths)}"


def compare_with_perturbed_copy(measurement):
    """Return the copy's ratio, and the fraction of shared vessel pixels with the same class. Either may be None."""
    pixels, generator = measurement.photograph.pixels, np.random.default_rng(0)
    affine, size = cv2.getRotationMatrix2D(measurement.disc.centre, ROTATION_DEG, MAGNIFICATION), pixels.shape[1::-1]
    warped = cv2.warpAffine(pixels, affine, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    noisy = warped + NOISE_LEVELS * generator.standard_normal(pixels.shape, np.float32)
    perturbed = cv2.transform(noisy, np.diag(CHANNEL_GAINS)).round().clip(0, 255).astype(np.uint8)
    copy = venule.measure(perturbed, threads=1)
    if copy.artery is None:
        return None, None
    original_classes, copy_classes = (
        result.artery.view(np.uint8) + 2 * result.vein.view(np.uint8) for result in (measurement, copy)
    )
    original_classes = cv2.warpAffine(original_classes, affine, size, flags=cv2.INTER_NEAREST)
    is_shared = np.isin(original_classes, (1, 2)) & np.isin(copy_classes, (1, 2))
    return copy.biomarkers[RATIO_COLUMN], (original_classes == copy_classes)[is_shared].mean()


def format_rms_difference(pairs):
    differences = [math.log(first / second) for first, second in pairs]
    return f"{np.sqrt(np.mean(np.square(differences))):.1%} in {len(differences)} pairs"


def score_measurements(paths):
    ratios_by_patient, perturbed_pairs, agreements, counts = defaultdict(list), [], [], defaultdict(int)
    for index, path in enumerate(paths):
        result = venule.measure(path, threads=1)
        counts["recognised"] += result.field_type == "ultra_wide"
        counts["fovea"] += result.fovea is not None
        counts["correct eye"] += result.eye == path.stem.split("_")[-1][0].upper()
        counts["stated eye"] += result.eye is not None
        if (ratio := result.biomarkers[RATIO_COLUMN]) is None:
            continue
        ratios_by_patient[path.stem.split("_")[0]].append(ratio)
        if not index % PERTURBED_STRIDE:
            other_ratio, agreement = compare_with_perturbed_copy(result)
            perturbed_pairs += [(ratio, other_ratio)] if other_ratio else []
            agreements += [agreement] if agreement is not None else []
    fellow_pairs = [ratios for ratios in ratios_by_patient.values() if len(ratios) == 2]
    yield "DeepDRiD-UWF's validation images recognised", f"{counts['recognised']} of {len(paths)}"
    yield "With a fovea; with an eye; with the correct eye", "{fovea}; {stated eye}; {correct eye}".format_map(counts)
    yield f"With `{RATIO_COLUMN}`", f"{sum(map(len, ratios_by_patient.values())) / len(paths):.0%}"
    yield "Its root mean square difference between fellow eyes", format_rms_difference(fellow_pairs)
    yield "The same, between an image and a perturbed copy", format_rms_difference(perturbed_pairs)
    yield "Vessel pixels with the same class in that copy", f"{np.mean(agreements):.1%}"


def measure_processor_seconds(path):
    start_time = time.process_time()
    venule.measure(path, threads=1).encode_files()
    return time.process_time() - start_time


def score_cost(paths):
    """Alternate the two kinds of image, so that other load on the machine slows both alike."""
    hrf_paths = [example.path for example in load_examples(get_dataset_path("HRF"), "test")]
    measure_processor_seconds(hrf_paths[-1])  # loads the models
    pairs = zip(paths[:TIMED_IMAGE_COUNT], hrf_paths, strict=False)
    wide_seconds, hrf_seconds = np.sum([list(map(measure_processor_seconds, pair)) for pair in pairs], axis=0)
    yield "Processor time of `measure` for 12 megapixels, over an HRF image's", f"{wide_seconds / hrf_seconds:.1f}"
    metrics = run_cohort("measure", *paths[:TIMED_IMAGE_COUNT], "--workers", 1)
    yield "A worker's peak memory", f"{metrics.worker_megabytes:.0f} MB"


if __name__ == "__main__":
    paths = sorted((get_dataset_path("DeepDRiD-UWF") / "validation").iterdir())
    figures = [*score_vessels(), *count_false_recognitions(), *score_measurements(paths), *score_cost(paths)]
    publish_figures("ultra-wide", figures)

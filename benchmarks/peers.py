"""Compare Venule with VascX and retinalysis-registration, on an idle machine: `python -m benchmarks.peers PYTHON`.

Their licences differ from Venule's, so PYTHON is the interpreter of a separate environment: see docs/figures.md.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy.stats import spearmanr

import venule
from benchmarks import peer_adapter
from benchmarks.change import list_two_field_pairs, try_register
from benchmarks.docs_tables import publish_table
from benchmarks.repeats import REPEAT_DATASETS, group_images_by_eye
from venule.biomarkers.regions import compute_distance_transform, contains_points
from venule.evaluation.statistics import compute_icc
from venule.graph.thinning import thin_mask
from venule.imaging.fov_detection import detect_fov

VASCX_IMAGE_SIZE = 1024
MAX_EYE_COUNT = 18
VASCX_FEATURES = {
    "crae_px": "cre_arteries",
    "crve_px": "cre_veins",
    "calibre_artery_px": "diam_crcl_arteries",
    "calibre_vein_px": "diam_crcl_veins",
    "tortuosity_artery": "tort_crcl_arteries",
    "tortuosity_vein": "tort_crcl_veins",
}
"""The closest VascX feature to each of Venule's columns."""


def run_peer(task, jobs, directory):
    """Return each job's result, and the median CPU time in seconds, as the first job also imports and compiles."""
    (jobs_path := directory / "jobs.json").write_text(json.dumps(jobs))
    subprocess.run([sys.argv[1], peer_adapter.__file__, task, jobs_path], check=True, capture_output=True)
    results, seconds = zip(*json.loads(jobs_path.read_text()), strict=True)
    return results, np.median(seconds)


def load_square_image(path):
    """Crop an image to its FOV and pad it to the square that VascX requires."""
    pixels = venule.read(path).pixels
    cropped = Image.fromarray(pixels[detect_fov(pixels).bounding_box])
    return np.asarray(ImageOps.pad(cropped, (VASCX_IMAGE_SIZE, VASCX_IMAGE_SIZE)))


def write_vascx_inputs(measurement, directory):
    """Write the image and masks of `measurement`, and return the arguments of its job."""
    directory.mkdir()
    arrays = {
        "av": np.uint8(measurement.artery + 2 * measurement.vein),
        "vessels": measurement.vessels.mask,
        "disc": measurement.disc.mask,
        "fundus": measurement.photograph.pixels,
        "fov": measurement.anatomy.field.to_mask(),
    }
    for name, array in arrays.items():
        Image.fromarray(array * np.uint8(255) if array.dtype == bool else array).save(directory / f"{name}.png")
    return [str(directory), measurement.fovea]


def generate_biomarker_rows(directory):
    measurements = []
    for paths in group_images_by_eye(REPEAT_DATASETS[0])[::2]:
        pair = [venule.measure(load_square_image(path)) for path in paths]
        if all(measurement.biomarkers["avr"] and measurement.fovea for measurement in pair):
            measurements += pair
    measurements = measurements[: 2 * MAX_EYE_COUNT]
    jobs = [write_vascx_inputs(measurement, directory / str(index)) for index, measurement in enumerate(measurements)]
    start_time = time.process_time()
    venule_results = [
        venule.measure(measurement.photograph, anatomy=measurement.anatomy).biomarkers for measurement in measurements
    ]
    venule_seconds = (time.process_time() - start_time) / len(measurements)
    vascx_results, vascx_seconds = run_peer("measure", jobs, directory)
    yield {
        "": "Processor seconds for an eye",
        "Venule": f"{venule_seconds:.2f}",
        "VascX": f"{vascx_seconds:.2f} ({vascx_seconds / venule_seconds:.1f} times)",
    }
    for column, feature in VASCX_FEATURES.items():
        by_tool = [result[column] for result in venule_results], [result[feature] for result in vascx_results]
        values = np.array(by_tool, float).reshape(2, -1, 2)  # (tools, eyes, repeats)
        values = values[:, np.isfinite(values).all(axis=(0, 2))]
        venule_icc, vascx_icc = (f"{compute_icc(tool_values.tolist()):.2f}" for tool_values in values)
        correlation = f"{spearmanr(*values.reshape(2, -1)).statistic:.2f}"
        yield {"": f"`{column}`: ICC", "Venule": venule_icc, "VascX": vascx_icc, "Rank correlation": correlation}


def is_aligned(points, after):
    """Return whether most of the mapped centreline `points` that lie in the FOV of `after` lie on its vessels."""
    points = np.reshape(points, (-1, 2))
    points = points[after.field.compute_signed_distances(points) > 0]
    return len(points) > 50 and contains_points(compute_distance_transform(after.mask) <= 1, points).mean() > 0.6


def generate_registration_rows(directory):
    pairs = list_two_field_pairs()[::4]
    centrelines = [np.argwhere(thin_mask(venule.segment(path).mask))[::3, ::-1].astype(float) for path, _ in pairs]
    later_segmentations = [venule.segment(path) for _, path in pairs]
    start_time = time.process_time()
    transforms = [try_register(*pair) for pair in pairs]
    venule_seconds = (time.process_time() - start_time) / len(pairs)
    venule_points = [
        transform.apply_inverse(points) if transform else points[:0]
        for transform, points in zip(transforms, centrelines, strict=True)
    ]
    jobs = [[*map(str, pair), points.tolist()] for pair, points in zip(pairs, centrelines, strict=True)]
    results_by_tool = {
        "Venule": (venule_points, venule_seconds),
        "retinalysis-registration": run_peer("register", jobs, directory),
    }
    for tool, (mapped_points, seconds) in results_by_tool.items():
        aligned_count = sum(map(is_aligned, mapped_points, later_segmentations, strict=True))
        yield {
            "": tool,
            "Aligned": f"{aligned_count} of {len(pairs)}",
            "Processor seconds for a pair": f"{seconds:.2f}",
        }


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        publish_table("vascx", generate_biomarker_rows(Path(temporary_directory)))
        publish_table("peer registration", generate_registration_rows(Path(temporary_directory)))

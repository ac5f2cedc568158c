"""Compare Venule's and PVBM's biomarkers on the same masks. Needs `pip install --no-deps pvbm` and an idle machine."""

import sys
import time
import warnings

import numpy as np
from PVBM.CentralRetinalAnalysis import CREVBMs
from PVBM.FractalAnalysis import MultifractalVBMs
from PVBM.GeometryAnalysis import GeometricalVBMs
from scipy.stats import pearsonr
from skimage.morphology import skeletonize

import venule
from benchmarks.docs_tables import publish_table
from benchmarks.harness import get_dataset_path
from venule.arrays import compute_distance_map
from venule.evaluation.datasets import load_examples

COLUMNS = (
    *("crae_px", "crve_px", "tortuosity_artery", "tortuosity_vein"),
    *("fractal_dimension_artery", "fractal_dimension_vein"),
)


def measure_with_venule(pixels, measurement):
    """Compute the graph, the cross-sections and every biomarker from existing masks, and return `COLUMNS`."""
    values = venule.measure(pixels, anatomy=measurement.anatomy).biomarkers
    return [values[column] or np.nan for column in COLUMNS]


def measure_with_pvbm(pixels, measurement):
    """Return PVBM's counterparts of `COLUMNS`, with the settings in its README."""
    disc, values = measurement.disc, []
    x, y, radius = round(disc.x), round(disc.y), round(disc.diameter / 2)
    distances = compute_distance_map(disc.centre, pixels.shape[:2]) / radius
    for initial, mask in (("a", measurement.artery), ("v", measurement.vein)):
        layers = np.array([mask, skeletonize(mask)], float)
        in_zone_b, outside_disc = layers * ((distances >= 2) & (distances <= 3)), layers * (distances > 1)
        calibres = CREVBMs().compute_central_retinal_equivalents(*in_zone_b, x, y, radius, artery=initial == "a")[0]
        geometry = GeometricalVBMs().compute_geomVBMs(*outside_disc, x, y, radius)[0]
        analyser = MultifractalVBMs(n_rotations=25, min_proba=0.0001, maxproba=0.9999)
        values.append([calibres[f"cr{initial}ek"], geometry[2], analyser.compute_multifractals(outside_disc[0])[0]])
    return np.transpose(values).ravel()


def generate_rows():
    tools = measure_with_venule, measure_with_pvbm
    values, seconds = {tool: [] for tool in tools}, {tool: [] for tool in tools}
    for example in load_examples(get_dataset_path("LES-AV"), "test")[:8]:
        pixels = example.load_image().pixels
        measurement = venule.measure(pixels, artery_vein=example.files["av"])
        for tool in tools:
            start_time = time.process_time()
            values[tool].append(tool(pixels, measurement))
            seconds[tool].append(time.process_time() - start_time)
    venule_seconds, pvbm_seconds = map(np.mean, seconds.values())
    yield {
        "": "Processor seconds for an eye",
        "Venule": f"{venule_seconds:.2f}",
        "PVBM": f"{pvbm_seconds:.1f} ({pvbm_seconds / venule_seconds:.0f} times)",
    }
    for column, venule_values, pvbm_values in zip(COLUMNS, *map(np.transpose, values.values()), strict=True):
        is_valid = (venule_values > 0) & (pvbm_values > 0)
        yield {
            "": f"{column.removesuffix('_px')}, mean",
            "Venule": f"{venule_values[is_valid].mean():.3f}",
            "PVBM": f"{pvbm_values[is_valid].mean():.3f}",
            "Correlation": f"{pearsonr(venule_values[is_valid], pvbm_values[is_valid]).statistic:.2f}",
        }


if __name__ == "__main__":
    sys.setrecursionlimit(100_000)  # PVBM traces vessels recursively
    with warnings.catch_warnings(action="ignore"):
        publish_table("pvbm", generate_rows())

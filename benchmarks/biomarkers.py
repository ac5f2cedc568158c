"""Test biomarkers for invariance to rotation, flip and resolution, and for agreement with observers and clinicians."""

import json
from collections import defaultdict

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.stats import spearmanr

import venule
from benchmarks.docs_tables import publish_table
from benchmarks.harness import get_dataset_path
from benchmarks.synthetic_changes import rotate_image
from venule.biomarkers import tortuosity
from venule.evaluation.datasets import load_examples
from venule.evaluation.statistics import compute_icc
from venule.graph.curves import compute_arc_lengths, resample_curve
from venule.imaging.resampling import resize_image, scale_shape

BIOMARKERS = [
    *("crae_px", "crve_px", "avr", "trunk_calibre_ratio"),
    *("vessel_density", "vessel_density_fitted", "fractal_dimension", "tortuosity_artery", "tortuosity_vein"),
]
FOV_DIAMETERS_PX = (1150, 800, 540)


def measure_biomarkers(image, scale_factor=1, **masks):
    """Return `BIOMARKERS` as an array, with NaN for missing values and lengths divided by `scale_factor`."""
    values = venule.measure(image, **masks).biomarkers
    return np.array([(values[name] or np.nan) / (scale_factor if "_px" in name else 1) for name in BIOMARKERS])


def build_row(title, cells):
    return {"": title} | dict(zip(BIOMARKERS, cells, strict=True))


def format_iccs(measurements):
    """Yield each biomarker's ICC. `measurements` is (eyes, repeats, biomarkers), with NaN for missing values."""
    for values in np.moveaxis(measurements, 2, 0):
        yield f"{compute_icc([finite for eye in values if len(finite := eye[np.isfinite(eye)])]):.2f}"


def generate_invariance_rows():
    ratios_by_transform = defaultdict(list)
    hrf, les_av = (load_examples(get_dataset_path(dataset), "test") for dataset in ("HRF", "LES-AV"))
    for example in hrf[::5] + les_av[::2]:
        pixels = example.load_image().pixels
        original, halved = measure_biomarkers(pixels), resize_image(pixels, scale_shape(pixels.shape, 0.5))
        ratios_by_transform["Rotated by 30 degrees"].append(measure_biomarkers(rotate_image(pixels, 30)) / original)
        ratios_by_transform["Mirrored"].append(measure_biomarkers(pixels[:, ::-1]) / original)
        ratios_by_transform["Halved"].append(measure_biomarkers(halved, scale_factor=0.5) / original)
    for transform, ratios in ratios_by_transform.items():
        changes_pct = 100 * np.abs(np.array(ratios) - 1)
        cells = (f"{np.nanmedian(column):.1f} ({np.nanmax(column):.1f})" for column in changes_pct.T)
        yield build_row(f"{transform}, {len(ratios)} eyes: median (and greatest) change, %", cells)


def compute_density(pixels):
    segmentation = venule.segment(pixels)
    return segmentation.mask.sum() / segmentation.field.to_mask().sum()


def generate_resolution_rows():
    for dataset in ("HRF", "LES-AV", "GAVE", "ORVS"):
        examples, ratios = load_examples(get_dataset_path(dataset), "test", None), []
        for example in examples[:: max(1, len(examples) // 8)]:
            image = example.load_image()
            shapes = (scale_shape(image.shape, diameter / image.fov.diameter) for diameter in FOV_DIAMETERS_PX)
            densities = [compute_density(resize_image(image.pixels, shape)) for shape in shapes]
            ratios.append(np.array(densities) / compute_density(image.pixels))
        changes = zip(FOV_DIAMETERS_PX, np.median(ratios, axis=0) - 1, strict=True)
        cells = {f"{diameter} px": f"{change:+.1%}" for diameter, change in changes}
        yield {"Test split": dataset, "Photographs": str(len(ratios))} | cells


def generate_observer_rows():
    for dataset in ("DRIVE", "HRF", "LES-AV"):
        pairs = np.array(
            [
                (measure_biomarkers(example.path), measure_biomarkers(example.path, artery_vein=example.files["av"]))
                for example in load_examples(get_dataset_path(dataset), "test", ("artery",))
            ]
        )
        biases = np.nanmedian(pairs[:, 0] / pairs[:, 1] - 1, axis=0)
        cells = (f"{icc} ({100 * bias:+.1f})" for icc, bias in zip(format_iccs(pairs), biases, strict=True))
        yield build_row(f"{dataset}, our masks against the observer's: ICC (and median bias, %)", cells)


def interpolate_centreline(vessel):
    """Return a RET-TORT vessel's centreline, from a natural cubic spline through its sparse points."""
    points = np.column_stack([vessel["x"], vessel["y"]]).astype(float)
    arc_lengths, indices = np.unique(compute_arc_lengths(points), return_index=True)
    spline = CubicSpline(arc_lengths, points[indices], bc_type="natural")
    return resample_curve(spline(np.arange(0, arc_lengths[-1], 0.5)))


def generate_ranking_rows():
    vessels = json.loads(get_dataset_path("RET-TORT/centrelines.json").read_text())
    measured = [(vessel, tortuosity.compute_tortuosity(interpolate_centreline(vessel))) for vessel in vessels]
    for name in tortuosity.TORTUOSITY_INDICES:
        row = {"Index": name}
        for vessel_class, title in (("artery", "Arteries"), ("vein", "Veins")):
            pairs = [(values[name], vessel["rank"]) for vessel, values in measured if vessel["type"] == vessel_class]
            row[title] = f"{spearmanr(pairs).statistic:.3f}"
        yield row


if __name__ == "__main__":
    publish_table("ranking", generate_ranking_rows())
    publish_table("poses", generate_invariance_rows())
    publish_table("sizes", generate_resolution_rows())
    publish_table("observers", generate_observer_rows())

"""Measure what restoration adds or removes: vessels, their widths, and synthetic spots."""

from itertools import product

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt
from skimage.morphology import skeletonize

import venule
from benchmarks.docs_tables import publish_table
from benchmarks.harness import get_dataset_path
from venule.anatomy.orientation import Orientation
from venule.biomarkers.vasculature import Vasculature
from venule.evaluation.datasets import load_examples
from venule.imaging.resampling import limit_image_size
from venule.restoration import load_restorer, restore_image

TOLERANCE_FRACTION = 1 / 270
"""Of the FOV diameter: 2 pixels on DRIVE."""
SPOT_TYPES = {
    f"{size} {tone} spots": (radius_fraction, gain)
    for (tone, gain), (size, radius_fraction) in product(
        {"dark": 0.8, "bright": 1.25}.items(), {"small": 1 / 270, "large": 1 / 90}.items()
    )
}
"""Each type's radius as a fraction of the FOV diameter, and its gain in the green channel."""
SPOTS_PER_TYPE = 5


def build_variants(clean, fov, seed):
    degraded, esdiff = venule.degrade(clean, seed=seed), load_restorer("esdiff")
    return {
        "Degraded": degraded,
        "Degraded, then `classical`": restore_image(degraded, fov, None),
        "Degraded, then `esdiff`": restore_image(degraded, fov, esdiff),
        "Clean, then `esdiff`": restore_image(clean, fov, esdiff),
    }


def compute_unmatched_length(mask, reference, tolerance):
    """Count the centreline pixels of `mask` that are more than `tolerance` pixels from `reference`."""
    return np.count_nonzero(distance_transform_edt(~reference)[skeletonize(mask)] > tolerance)


def measure_widths(pixels, segmentation):
    """Return each vessel's median width in `pixels`, along the centrelines of `segmentation`."""
    anatomy = venule.Anatomy(segmentation.field, segmentation.mask, None, None, None, None, None, Orientation())
    vessel_widths = Vasculature.from_anatomy(pixels, anatomy).widths.values()
    return np.array([np.median(widths.values) if len(widths.values) >= 5 else np.nan for widths in vessel_widths])


def add_spots(clean, segmentation, rng):
    """Return a copy of `clean` with spots of each type between its vessels, and each type's mask."""
    diameter, spotted, masks = segmentation.field.diameter, clean.astype(np.float32), {}
    occupied = (segmentation.mask | ~segmentation.field.to_mask() | (clean[..., 1] > 190)).view(np.uint8)
    for spot_type, (radius_fraction, gain) in SPOT_TYPES.items():
        mask = np.zeros_like(occupied)
        for _ in range(SPOTS_PER_TYPE):
            clearance = cv2.distanceTransform(1 - occupied, cv2.DIST_L2, 3)
            y, x = rng.choice(np.argwhere(clearance > diameter / 40)).tolist()
            cv2.circle(mask, (x, y), round(radius_fraction * diameter), 1, -1)
            occupied |= mask
        opacity = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), diameter / 800)[..., None]
        spotted *= gain ** (opacity * np.array([0.4, 1, 0.8], np.float32))
        masks[spot_type] = mask.view(bool)
    return spotted.round().clip(0, 255).astype(np.uint8), masks


def compute_spot_contrast(spotted, unspotted, mask):
    return np.log(spotted[mask, 1].mean() / unspotted[mask, 1].mean())


def measure_changes(clean, seed):
    """Return each variant's changes from `clean`, as fractions, by variant and then by column."""
    reference = venule.segment(clean)
    fov, reference_widths = reference.field, measure_widths(clean, reference)
    reference_length, tolerance = skeletonize(reference.mask).sum(), TOLERANCE_FRACTION * fov.diameter
    spotted, spot_masks = add_spots(clean, reference, np.random.default_rng(seed))
    spotted_variants, changes = build_variants(spotted, fov, seed), {}
    for title, pixels in build_variants(clean, fov, seed).items():
        mask = venule.segment(pixels).mask
        changes[title] = {
            "Centreline gained": compute_unmatched_length(mask, reference.mask, tolerance) / reference_length,
            "Centreline lost": compute_unmatched_length(reference.mask, mask, tolerance) / reference_length,
            "Change in width": np.nanmedian(measure_widths(pixels, reference) / reference_widths) - 1,
        }
        for spot_type, spot_mask in spot_masks.items():
            contrast = compute_spot_contrast(spotted_variants[title], pixels, spot_mask)
            changes[title][f"Kept of {spot_type}"] = contrast / compute_spot_contrast(spotted, clean, spot_mask)
    return changes


def generate_rows():
    drive, hrf = (load_examples(get_dataset_path(dataset), "test") for dataset in ("DRIVE", "HRF"))
    diabetic = [example for example in hrf if example.name.endswith("_dr")]
    for dataset, examples in (("DRIVE", drive[::2]), ("HRF, diabetic", diabetic)):
        results = [
            measure_changes(limit_image_size(example.load_image().pixels, 1200), seed)
            for seed, example in enumerate(examples)
        ]
        for title, columns in results[0].items():
            means = {column: f"{np.nanmean([result[title][column] for result in results]):.1%}" for column in columns}
            yield {"Test split": dataset, "Picture": title} | means


if __name__ == "__main__":
    publish_table("invention", generate_rows())

"""Compare the segmentation of a narrow FOV or a crop with that of the same region in the full image."""

import numpy as np

from benchmarks.docs_tables import publish_table
from benchmarks.harness import get_dataset_path
from venule import measure, segment
from venule.arrays import Point, compute_dice, compute_distance_map
from venule.evaluation.datasets import load_examples

CROPS = {
    "A round field of two thirds the width, as 30 degrees is of 45": (2 / 3, True),
    "A square of half the width": (1 / 2, False),
    "A square of a quarter the width": (1 / 4, False),
}
"""Each crop's width as a fraction of the FOV diameter, and whether it is circular."""


def score_crops(image):
    """Return each crop's Dice when segmented alone and within the full image, or None if no disc is detected."""
    pixels, reference, scoring_mask = image.pixels, image.get_label("vessels"), image.get_scoring_mask()
    measurement = measure(pixels)
    if measurement.disc is None:
        return None
    fov, full_mask = measurement.vessels.field, measurement.vessels.mask
    rows, columns = fov.bounding_box
    fov_centre = np.array([columns.start + columns.stop, rows.start + rows.stop]) / 2
    disc_offset = np.subtract(measurement.disc.centre, fov_centre)
    dice_pairs = []
    for width_fraction, is_circular in CROPS.values():
        radius = width_fraction * fov.diameter / 2
        # The crop is centred as near to the disc as the FOV allows.
        max_offset = fov.diameter / 2 - radius * (1 if is_circular else 2**0.5)
        centre = fov_centre + disc_offset * min(1, max_offset / np.hypot(*disc_offset))
        window = tuple(slice(max(0, round(middle - radius)), round(middle + radius)) for middle in centre[::-1])
        is_visible = compute_distance_map(Point(*centre), reference.shape)[window] < (1 if is_circular else 2) * radius
        masks = segment(pixels[window] * is_visible[..., None]).mask, full_mask[window]
        is_scored = is_visible & scoring_mask[window]
        dice_pairs.append([compute_dice(mask[is_scored], reference[window][is_scored]) for mask in masks])
    return dice_pairs


def format_column(dataset):
    examples = load_examples(get_dataset_path(dataset), "test")
    scores = [dice_pairs for example in examples if (dice_pairs := score_crops(example.load_image()))]
    return [f"{crop_dice:.3f} ({full_dice:.3f})" for crop_dice, full_dice in np.mean(scores, axis=0)]


if __name__ == "__main__":
    columns = {dataset: format_column(dataset) for dataset in ("DRIVE", "HRF")}
    rows = zip(CROPS, *columns.values(), strict=True)
    publish_table("crops", (dict(zip(("Part", *columns), row, strict=True)) for row in rows))

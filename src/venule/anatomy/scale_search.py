"""Selection of the working grid on which an image's vessels are as wide as those in the model's training data."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from venule.arrays import FloatArray, UInt8Array
from venule.filters.morphology import estimate_trunk_width
from venule.imaging.fov import FieldOfView
from venule.imaging.working_grid import SIDE_MULTIPLE, WorkingGrid
from venule.models.predictors import Predictor
from venule.models.preprocessing import apply_preprocessors

REDUCED_SCALES = (0.25, 0.35, 0.5, 0.7)
"""Fractions of the working size, in ascending order."""
DISC_SCALE_FORMAT_VERSION = 4
"""The first model format that scales a crop by its disc. Earlier models keep the output of their search."""
CROP_DISC_FRACTION = 1 / 6
"""Of the working size: the disc's diameter on the working grid of a crop or a narrow FOV."""
ULTRA_WIDE_DISC_DIAMETER_PX = 80
"""On the working grid of an ultra-wide image. Dice on AV-WIDE's training crops peaks here, between 60 and 120."""
TILE_MARGIN_PX = SIDE_MULTIPLE
"""The context around each tile of an ultra-wide image, whose prediction is discarded."""


class ScaledPrediction(NamedTuple):
    """A working grid, with the RGB image and the raw vessel probability on it."""

    grid: WorkingGrid
    pixels: UInt8Array
    probability: FloatArray


def predict_at_best_scale(
    model: Predictor, pixels: UInt8Array, fov: FieldOfView, measure_disc_diameter: Callable[[], float] = lambda: 0
) -> ScaledPrediction:
    """Run a vessel model at its working size, or smaller if a narrow FOV or a crop makes the vessels too wide.

    The disc's diameter sets the smaller scale. Without a disc, it is the largest at which the trunks are not too wide.

    Args:
        model: The vessel model. Only one whose card has `second_look` and `widest_trunks` is run smaller.
        pixels: The RGB source image, (rows, columns, 3).
        fov: Its FOV.
        measure_disc_diameter: Returns the diameter in source pixels of a confident disc, or else 0. It runs two
            models, so it is called only if the FOV is not circular or its trunks are too wide.
    """
    card = model.card

    def predict_at_scale(scale: float, headroom: float = 1) -> ScaledPrediction:
        grid = WorkingGrid.with_headroom(fov, round(scale * card.working_size), headroom)
        grid_pixels = grid.resample_to_grid(pixels)
        return ScaledPrediction(grid, grid_pixels, model.predict(grid_pixels, grid)["vessels"])

    def measure_trunk_width(prediction: ScaledPrediction) -> float:
        return estimate_trunk_width(prediction.probability >= card.thresholds["vessels"])

    if not (card.second_look and (max_width := card.widest_trunks)):
        return predict_at_scale(1, card.headroom)

    def is_within_tolerance(prediction: ScaledPrediction) -> bool:
        width = measure_trunk_width(prediction) * card.working_size / prediction.grid.size
        return width <= card.trunk_width_tolerance * max_width

    if fov.is_circular and is_within_tolerance(full_size := predict_at_scale(1, card.headroom)):
        return full_size
    max_enlargement = math.inf if fov.is_circular or card.max_crop_scale is None else card.max_crop_scale
    max_scale = max_enlargement * fov.diameter / card.working_size
    if card.format_version >= DISC_SCALE_FORMAT_VERSION and (disc_diameter := measure_disc_diameter()):
        disc_scale = min(CROP_DISC_FRACTION * fov.diameter / disc_diameter, max(max_scale, REDUCED_SCALES[0]))
        return predict_at_scale(disc_scale) if disc_scale < 1 else predict_at_scale(1, card.headroom)
    # The model misses trunks that are far too wide, which lowers the estimated width. So the search ascends.
    best = predict_at_scale(REDUCED_SCALES[0])
    for scale in REDUCED_SCALES[1:]:
        if scale > max_scale or measure_trunk_width(larger := predict_at_scale(scale)) > max_width:
            return best
        best = larger
    if not fov.is_circular and max_scale >= 1 and is_within_tolerance(full_size := predict_at_scale(1, card.headroom)):
        return full_size
    return best


def predict_at_disc_scale(
    model: Predictor, pixels: UInt8Array, fov: FieldOfView, disc_diameter: float
) -> ScaledPrediction:
    """Run a vessel model on an ultra-wide image, which is scaled so that its disc has `ULTRA_WIDE_DISC_DIAMETER_PX`.

    It runs on tiles of the size of its training images, because pre-processing scales its filters with its input.
    They also bound the memory.

    Args:
        model: The vessel model.
        pixels: The RGB source image, (rows, columns, 3).
        fov: Its FOV.
        disc_diameter: In source pixels.
    """
    card, grid = model.card, WorkingGrid(fov, round(fov.diameter * ULTRA_WIDE_DISC_DIAMETER_PX / disc_diameter))
    grid_pixels, probability = grid.resample_to_grid(pixels), np.zeros(grid.fov_mask.shape, np.float32)
    row_spans, column_spans = (_split_axis(side, card.headroom * card.working_size) for side in grid.fov_mask.shape)
    for (rows, padded_rows), (columns, padded_columns) in product(row_spans, column_spans):
        if (fov_mask := np.ascontiguousarray(grid.fov_mask[padded_rows, padded_columns])).any():
            inputs = apply_preprocessors(grid_pixels[padded_rows, padded_columns], fov_mask, card.preprocessing)
            tile = model.compute_probabilities(inputs)[list(card.thresholds).index("vessels")] * fov_mask
            inner = tile[rows.start - padded_rows.start :, columns.start - padded_columns.start :]
            probability[rows, columns] = inner[: rows.stop - rows.start, : columns.stop - columns.start]
    return ScaledPrediction(grid, grid_pixels, probability)


def _split_axis(length: int, max_tile_length: float) -> Iterator[tuple[slice, slice]]:
    """Yield each tile's span without and with its margins. Like `length`, each is a multiple of `SIDE_MULTIPLE`."""
    tile_count = math.ceil(length / max_tile_length)
    bounds = [SIDE_MULTIPLE * (length // SIDE_MULTIPLE * index // tile_count) for index in range(tile_count + 1)]
    for start, stop in pairwise(bounds):
        yield slice(start, stop), slice(max(0, start - TILE_MARGIN_PX), stop + TILE_MARGIN_PX)

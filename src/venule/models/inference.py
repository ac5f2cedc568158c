"""Whole-image and tiled inference, shared by validation and the predictors."""

from collections.abc import Callable
from itertools import batched, product

import numpy as np

from venule.arrays import FloatArray
from venule.filters.morphology import clean_probability_map

type NetworkFunction = Callable[[FloatArray], FloatArray]
"""Takes and returns (batch, channels, rows, columns)."""

TILE_OVERLAP_FRACTION = 1 / 4
MAX_BATCH_PIXELS = 65_536
CROP_PADDING_PX = 64


def run_inference(
    network: NetworkFunction,
    inputs: FloatArray,
    tile: int | None = None,
    morphology: bool = False,
    crop_size: int | None = None,
) -> FloatArray:
    """Compute the probability maps of one image.

    Args:
        network: Maps a batch of inputs to a batch of probabilities.
        inputs: The pre-processed image, (rows, columns, channels).
        tile: The side of a tile in pixels, or None to run on the whole image.
        morphology: Whether to apply `clean_probability_map` to each output.
        crop_size: The side of a full disc crop in pixels. A crop that the FOV's edge truncates is padded: no training
            crop has the disc at its border, and there the predicted outline is ragged.

    Returns:
        Probabilities, (outputs, rows, columns).
    """
    rows, columns = inputs.shape[:2]
    top, left = (CROP_PADDING_PX if crop_size and side < crop_size else 0 for side in (rows, columns))
    if top or left:
        inputs = np.pad(inputs, ((top, top), (left, left), (0, 0)))
    image = np.ascontiguousarray(inputs.transpose(2, 0, 1), np.float32)
    maps = _run_tiled(network, image, tile) if tile else network(image[None])[0]
    maps = maps[:, top : top + rows, left : left + columns]
    return np.stack([clean_probability_map(probability) for probability in maps]) if morphology else maps


def _run_tiled(network: NetworkFunction, image: FloatArray, tile: int) -> FloatArray:
    _, rows, columns = image.shape
    image = np.pad(image, ((0, 0), (0, max(0, tile - rows)), (0, max(0, tile - columns))))
    stride = tile * (1 - TILE_OVERLAP_FRACTION)
    starts = [
        np.linspace(0, side - tile, int(np.ceil((side - tile) / stride)) + 1, dtype=int) for side in image.shape[1:]
    ]
    windows = [np.s_[:, top : top + tile, left : left + tile] for top, left in product(*starts)]
    windows = [window for window in windows if image[window].any()] or windows[:1]  # the background is zero
    # A tile's weight falls towards its edges, where it has least context, so that no seam shows.
    ramp = np.minimum(np.arange(1, tile + 1), np.arange(tile, 0, -1)).astype(np.float32)
    tile_weights = np.outer(ramp, ramp)
    batches = batched(windows, max(1, MAX_BATCH_PIXELS // tile**2), strict=False)
    outputs = np.concatenate([network(np.stack([image[window] for window in batch])) for batch in batches])
    weighted_sum, weight_sum = (np.zeros((count, *image.shape[1:]), np.float32) for count in (outputs.shape[1], 1))
    for window, output in zip(windows, outputs, strict=True):
        weighted_sum[window] += output * tile_weights
        weight_sum[window] += tile_weights
    weighted_sum /= np.maximum(weight_sum, 1)
    return weighted_sum[:, :rows, :columns]

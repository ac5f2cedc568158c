"""The preprocessors that build a network's input, shared by training and inference."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from venule.arrays import FloatArray, Mask, Point, UInt8Array, compute_distance_map
from venule.filters import contrast, vesselness
from venule.imaging.working_grid import WorkingGrid

HINT_CHANNEL_COUNT = 2


def _standardise_response(
    compute_response: Callable[[FloatArray], FloatArray], pixels: UInt8Array, fov_mask: Mask
) -> FloatArray:
    return contrast.standardise_channels(compute_response(contrast.fill_background(pixels[..., 1], fov_mask)), fov_mask)


def _standardise_colour_space(conversion_code: int, pixels: UInt8Array, fov_mask: Mask) -> FloatArray:
    return contrast.standardise_channels(cv2.cvtColor(pixels, conversion_code), fov_mask)


def _apply_line_detector(pixels: UInt8Array, fov_mask: Mask) -> FloatArray:
    """Average the z-scores of the inverted green channel and of each line length's response (Nguyen et al., 2013)."""
    green = contrast.fill_background(pixels[..., 1], fov_mask)
    responses = (-green, *vesselness.compute_line_responses(green))
    return np.mean([contrast.standardise_channels(response, fov_mask) for response in responses], axis=0)


def _compute_matched_filter_mask(pixels: UInt8Array, fov_mask: Mask) -> FloatArray:
    """Apply a soft threshold to the matched filter's response at one width."""
    scores = _standardise_response(partial(vesselness.apply_matched_filter, sigmas=[1.3], length=7), pixels, fov_mask)
    return (1 + np.tanh(scores - 1)) * fov_mask[..., None]


def _stack_colour_and_coordinates(pixels: UInt8Array, fov_mask: Mask) -> FloatArray:
    """Stack RGB from 0 to 1, the FOV mask, and x and y from -1 to 1 over the longer side."""
    y, x = (np.indices(fov_mask.shape, np.float32) + 0.5) * 2 / max(fov_mask.shape) - 1
    return np.dstack([pixels * (fov_mask[..., None] / np.float32(255)), fov_mask, x, y])


PREPROCESSORS: dict[str, Callable[[UInt8Array, Mask], FloatArray]] = {
    "picture": _stack_colour_and_coordinates,
    "flatten": contrast.flatten_illumination,
    "flatten-wide": partial(contrast.flatten_illumination, sigma_fraction=1 / 8),  # preserves disc-sized structures
    "flatten-whole": partial(contrast.flatten_illumination, sigma_fraction=1),
    "grey": partial(_standardise_colour_space, cv2.COLOR_RGB2GRAY),
    "lab": partial(_standardise_colour_space, cv2.COLOR_RGB2Lab),
    "equalise": contrast.equalise_contrast,
    "equalise-lift": partial(contrast.equalise_contrast, transform=contrast.lift_shadows),
    "clahe-lift": partial(contrast.equalise_contrast, gamma=1, transform=contrast.lift_shadows),
    "equalise-hats": partial(contrast.equalise_contrast, transform=contrast.enhance_top_hat_contrast),
    "matched-filter": partial(_standardise_response, vesselness.apply_matched_filter),
    "matched-mask": _compute_matched_filter_mask,
    "line-detector": _apply_line_detector,
    "scale-space": partial(_standardise_response, vesselness.compute_scale_space_response),
}
"""By the name that recipes and model cards store. Each takes RGB pixels and the FOV mask."""


def parse_preprocessor_names(preprocessing: str) -> list[str]:
    """Split `preprocessing`, which is one or more keys of `PREPROCESSORS` joined by `+`."""
    return [name.strip() for name in preprocessing.split("+")]


def build_network_input(pixels: UInt8Array, grid: WorkingGrid, preprocessing: str) -> FloatArray:
    """Apply each preprocessor that `preprocessing` names to RGB `pixels` on `grid`.

    Returns:
        Their concatenated outputs, (rows, columns, channels).
    """
    return apply_preprocessors(pixels, grid.fov_mask, preprocessing)


def apply_preprocessors(pixels: UInt8Array, fov_mask: Mask, preprocessing: str) -> FloatArray:
    """Do as `build_network_input` for a part of a grid, whose FOV is `fov_mask`, (rows, columns)."""
    first, *others = (PREPROCESSORS[name](pixels, fov_mask) for name in parse_preprocessor_names(preprocessing))
    return np.dstack([first, *others]) if others else first


def build_hint_channels(grid: WorkingGrid, vessels: Mask, disc: Point | None) -> FloatArray:
    """Build two channels: the vessel mask, and the distance from the disc, which gives each vessel's direction.

    Args:
        grid: The working grid of the result.
        vessels: The vessel mask, on the source image.
        disc: The disc's centre in source pixels. None gives a constant distance.

    Returns:
        (rows, columns, 2), from -1 to 3 within the FOV and 0 outside it.
    """
    shape = grid.fov_mask.shape
    distances = (
        compute_distance_map(Point(*grid.map_to_grid(np.array(disc))), shape) / grid.size
        if disc
        else np.full(shape, 0.5)
    )
    channels = np.dstack([grid.resample_mask_to_grid(vessels) / np.float32(255), distances.clip(max=1)])
    return np.asarray((4 * channels - 1) * grid.fov_mask[..., None], np.float32)

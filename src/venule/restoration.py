"""Restoration of a degraded image, by a diffusion model or by classical illumination correction."""

from typing import cast

import cv2
import numpy as np

from venule.arrays import UInt8Array
from venule.filters.contrast import correct_illumination
from venule.imaging.fov import FieldOfView
from venule.imaging.working_grid import WorkingGrid
from venule.models.predictors import DiffusionPredictor, ModelLike, load_model_for_role
from venule.models.registry import CLASSICAL_RESTORATION

MAX_GREY_CHANNEL_RANGE = 2
"""The mean difference between a pixel's highest and lowest channel, of 255, below which an image is greyscale."""


def load_restorer(method: ModelLike, device: str = "cpu", threads: int | None = None) -> DiffusionPredictor | None:
    """Load the model of `method` as `load_model_for_role` does, or return None for `classical`, which has none."""
    if method == CLASSICAL_RESTORATION:
        return None
    return cast(DiffusionPredictor, load_model_for_role("restoration", method, device, threads))


def restore_image(pixels: UInt8Array, fov: FieldOfView, model: DiffusionPredictor | None) -> UInt8Array:
    """Restore an image at its own resolution.

    Args:
        pixels: The RGB image, (rows, columns, 3).
        fov: Its FOV.
        model: The diffusion model, or None for the classical method.

    Returns:
        (rows, columns, 3). It is black outside the FOV, where patients' names may be burnt in.
    """
    fov_mask = fov.to_mask()
    restored = _apply_model_correction(pixels, fov, model) if model else correct_illumination(pixels, fov_mask)
    return np.asarray(cv2.copyTo(restored, fov_mask.view(np.uint8)), np.uint8)


def _apply_model_correction(pixels: UInt8Array, fov: FieldOfView, model: DiffusionPredictor) -> UInt8Array:
    """Upscale only the model's correction, and not its output image, to keep detail finer than the working grid."""
    grid = WorkingGrid(fov, model.card.working_size)
    grid_pixels = grid.resample_to_grid(pixels)
    restoration = model.restore(grid_pixels, grid)
    relit = grid_pixels.transpose(2, 0, 1) / np.float32(255) * restoration.gain + restoration.offset
    offsets = 255 * (restoration.offset + (restoration.clean - relit) * grid.fov_mask)
    restored, box = pixels.copy(), fov.bounding_box
    # The model would colourise a red-free image, so all its channels get the green correction.
    is_grey = np.ptp(grid_pixels[grid.fov_mask], axis=1).mean() < MAX_GREY_CHANNEL_RANGE
    for channel, source_channel in enumerate((1, 1, 1) if is_grey else (0, 1, 2)):
        values = grid.resample_to_bounding_box(restoration.gain[source_channel]) * pixels[box][..., channel]
        values += grid.resample_to_bounding_box(offsets[source_channel])
        restored[box][..., channel] = np.rint(values, out=values).clip(0, 255, out=values)
    return restored

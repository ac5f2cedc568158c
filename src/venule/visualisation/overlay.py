"""Previews of an image, and masks drawn over them."""

import cv2
import numpy as np

from venule.arrays import Mask, UInt8Array
from venule.imaging.fov import FieldOfView
from venule.imaging.resampling import resize_for_display, scale_shape

Colour = tuple[int, int, int]

MAX_PREVIEW_SIDE_PX = 1600
VESSEL_COLOUR: Colour = (0, 255, 230)
TRUE_POSITIVE_COLOUR: Colour = (255, 255, 255)
FALSE_NEGATIVE_COLOUR: Colour = (0, 150, 255)
FALSE_POSITIVE_COLOUR: Colour = (255, 130, 0)


def render_preview(
    pixels: UInt8Array, fov: FieldOfView, *, brighten: bool = True, max_side: int = MAX_PREVIEW_SIDE_PX
) -> UInt8Array:
    """Return an image at screen size, black outside the FOV, where a patient's name may be burnt in.

    Args:
        pixels: (rows, columns, 3) RGB.
        fov: Its field of view.
        brighten: Whether to multiply a dark image by up to 4.
        max_side: The longest side of the result, in pixels. A smaller image is not enlarged.
    """
    resized = resize_for_display(pixels, scale_shape(pixels.shape, min(1, max_side / max(pixels.shape))))
    fov_mask = fov.to_mask((resized.shape[0], resized.shape[1]))
    sample = resized[::8, ::8][fov_mask[::8, ::8]]
    percentile = 99.95 if fov.is_ultra_wide else 99  # the disc is under 0.2% of an ultra-wide image's retina
    gain = np.clip(220 / max(np.percentile(sample, percentile), 1), 1, 4) if brighten and sample.size else 1
    return np.asarray(cv2.copyTo(cv2.convertScaleAbs(resized, alpha=gain), fov_mask.view(np.uint8)), np.uint8)


def render_side_by_side(before: UInt8Array, after: UInt8Array, fov: FieldOfView) -> UInt8Array:
    """Return previews of two RGB images that share `fov`, side by side and with their brightness unchanged."""
    max_side = MAX_PREVIEW_SIDE_PX * 3 // 4
    return np.hstack([render_preview(pixels, fov, brighten=False, max_side=max_side) for pixels in (before, after)])


def blend_mask(image: UInt8Array, mask: Mask, colour: Colour, opacity: float = 0.7) -> UInt8Array:
    """Return a copy of an RGB `image` with `mask`, resized to fit, blended over it at an `opacity` from 0 to 1."""
    coverage = resize_for_display(mask.view(np.uint8) * np.uint8(255), (image.shape[0], image.shape[1]))
    covered = np.flatnonzero(coverage)
    alpha = coverage.reshape(-1, 1)[covered] * np.float32(opacity / 255)
    blended = image.copy().reshape(-1, 3)
    blended[covered] = blended[covered] * (1 - alpha) + alpha * np.array(colour, np.float32)
    return blended.reshape(image.shape)


def draw_error_map(prediction: Mask, reference: Mask) -> UInt8Array:
    """Return an RGB image with true positives white, false negatives blue and false positives orange."""
    palette = np.array([(0, 0, 0), FALSE_POSITIVE_COLOUR, FALSE_NEGATIVE_COLOUR, TRUE_POSITIVE_COLOUR], np.uint8)
    return palette[prediction.view(np.uint8) + 2 * reference.view(np.uint8)]

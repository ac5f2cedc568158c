"""Normalise illumination and contrast within the FOV.

`pixels` is 8-bit RGB, (rows, columns, 3), and `grey` and `fov_mask` are (rows, columns). The functions that build a
network's input return zeros outside the FOV.
"""

from collections.abc import Callable

import cv2
import numpy as np

from venule.arrays import Array, FloatArray, Mask, UInt8Array

BLUR_DOWNSAMPLING_FACTOR = 8
"""Wide blurs are computed at a lower resolution, for speed."""
MAX_FLATTENED_MAGNITUDE = 12
"""In units of green's mean absolute value. It limits the effect of glare and of black pixels on a network."""
MAX_ILLUMINATION_GAIN = 8
"""It limits the amplification of noise in shadows."""


def blur_within_mask(values: FloatArray, mask: Mask, sigma: float) -> FloatArray:
    """Return a Gaussian-weighted mean of the pixels in `mask` only (a normalised convolution).

    Args:
        values: (rows, columns) or (rows, columns, channels).
        mask: (rows, columns).
        sigma: In pixels. It should be large compared with `BLUR_DOWNSAMPLING_FACTOR`.
    """
    rows, columns = mask.shape

    def downsample_and_blur(image: Array) -> Array:
        size = max(1, columns // BLUR_DOWNSAMPLING_FACTOR), max(1, rows // BLUR_DOWNSAMPLING_FACTOR)
        downsampled = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(downsampled, (0, 0), sigma / BLUR_DOWNSAMPLING_FACTOR, borderType=cv2.BORDER_CONSTANT)

    total = downsample_and_blur(_apply_mask(values, mask))
    weight = downsample_and_blur(mask.astype(np.float32)) + 1e-6
    mean = total / (weight[..., None] if total.ndim == 3 else weight)
    return np.asarray(cv2.resize(mean, (columns, rows), interpolation=cv2.INTER_LINEAR), np.float32)


def flatten_illumination(pixels: UInt8Array, fov_mask: Mask, sigma_fraction: float = 1 / 30) -> FloatArray:
    """Subtract the local mean from the log of each channel, which removes exposure, colour cast and shading.

    Args:
        pixels: The image.
        fov_mask: Its FOV.
        sigma_fraction: The local mean's sigma, as a fraction of the image's longer side.

    Returns:
        (rows, columns, 3), in units of the green channel's mean absolute value.
    """
    mask = fov_mask.view(np.uint8)
    # An offset proportional to exposure stops the log of a black pixel from dominating.
    offset = 1 + 0.04 * max(cv2.mean(pixels, mask)[:3])
    logs = np.asarray(cv2.LUT(pixels, np.log(np.arange(256, dtype=np.float32) + offset)), np.float32)
    logs -= blur_within_mask(logs, fov_mask, sigma=sigma_fraction * max(fov_mask.shape))
    logs /= max(cv2.mean(np.abs(logs[..., 1]), mask)[0], 0.005)
    return _apply_mask(logs.clip(-MAX_FLATTENED_MAGNITUDE, MAX_FLATTENED_MAGNITUDE, out=logs), fov_mask)


def equalise_contrast(
    pixels: UInt8Array, fov_mask: Mask, gamma: float = 1.2, transform: Callable[[Array], Array] = np.asarray
) -> FloatArray:
    """Apply greyscale conversion, CLAHE, gamma correction, `transform` and standardisation, in that order.

    Args:
        pixels: The image.
        fov_mask: Its FOV.
        gamma: Intensities are raised to the power `1 / gamma`.
        transform: A function of a greyscale image with values from 0 to 1.

    Returns:
        (rows, columns, 1).
    """
    equalised = _apply_clahe(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), fov_mask)
    return standardise_channels(transform((equalised.astype(np.float32) / 255) ** (1 / gamma)), fov_mask)


def correct_illumination(pixels: UInt8Array, fov_mask: Mask) -> UInt8Array:
    """Return the classical enhancement of `pixels`: division by the local brightness, then CLAHE on lightness."""
    grey = fill_background(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), fov_mask)
    illumination = blur_within_mask(grey, fov_mask, np.sqrt(np.count_nonzero(fov_mask)) / 12)
    gain = (cv2.mean(grey, fov_mask.view(np.uint8))[0] / np.maximum(illumination, 1)).clip(max=MAX_ILLUMINATION_GAIN)
    corrected = cv2.merge([cv2.multiply(channel, gain, dtype=cv2.CV_8U) for channel in cv2.split(pixels)])
    lab = cv2.cvtColor(corrected, cv2.COLOR_RGB2Lab)
    lab[..., 0] = _apply_clahe(lab[..., 0], fov_mask)
    return np.asarray(cv2.cvtColor(lab, cv2.COLOR_Lab2RGB), np.uint8)


def lift_shadows(grey: FloatArray) -> Array:
    """Apply a local gamma to `grey`, from 0 to 1, that raises each neighbourhood darker than 0.5 to 0.5."""
    local_mean = blur_within_mask(grey, np.ones(grey.shape, bool), max(grey.shape) / 30)
    return grey ** (np.log(0.5) / np.log(local_mean.clip(0.02, 0.5)))


def enhance_top_hat_contrast(grey: FloatArray) -> Array:
    """Add the top-hat of `grey` and subtract its bottom-hat, which amplifies detail narrower than a main vessel."""
    element = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (max(3, max(grey.shape) // 50 | 1),) * 2)
    top_hat, bottom_hat = (cv2.morphologyEx(grey, code, element) for code in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT))
    return grey + top_hat - bottom_hat


def fill_background(grey: Array, fov_mask: Mask) -> FloatArray:
    """Replace the background of `grey` with the nearby retina's intensity, so that filters find no edge there."""
    values = grey.astype(np.float32)
    background = np.full_like(values, cv2.mean(values, fov_mask.view(np.uint8))[0])
    for sigma_fraction in (1 / 16, 1 / 100):
        sigma = sigma_fraction * max(fov_mask.shape)
        is_near_fov = blur_within_mask(fov_mask.astype(np.float32), np.ones_like(fov_mask), sigma) > 0.02
        background = np.where(is_near_fov, blur_within_mask(values, fov_mask, sigma), background)
    return np.where(fov_mask, values, background)


def standardise_channels(values: Array, fov_mask: Mask) -> FloatArray:
    """Return `values` as (rows, columns, channels), each channel with zero mean and unit variance in the FOV."""
    statistics = cv2.meanStdDev(values, mask=fov_mask.view(np.uint8))
    mean, deviation = (statistic.ravel().astype(np.float32) for statistic in statistics)
    centred = np.atleast_3d(values).astype(np.float32) - mean
    return centred / np.maximum(deviation, np.float32(1e-3)) * fov_mask[..., None]


def _apply_clahe(grey: Array, fov_mask: Mask) -> Array:
    return cv2.createCLAHE(clipLimit=2.0, tileGridSize=(8, 8)).apply(fill_background(grey, fov_mask).astype(np.uint8))


def _apply_mask(values: Array, mask: Mask) -> FloatArray:
    return np.asarray(cv2.copyTo(values, mask.view(np.uint8)), np.float32)

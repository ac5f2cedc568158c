"""Classical vessel filters.

Each takes `grey`, (rows, columns), in which vessels are dark, and returns maps of that shape that are positive on
vessels. Sizes are in pixels, and the defaults suit an FOV diameter of about 540, as in DRIVE.
"""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from venule.arrays import Array, FloatArray

KERNEL_ANGLES_RAD = np.linspace(0, np.pi, 12, endpoint=False)


def apply_matched_filter(grey: FloatArray, sigmas: Sequence[float] = (1, 1.5, 2), length: int = 9) -> FloatArray:
    """Return the maximum response of oriented, zero-mean Gaussian kernels (Chaudhuri et al., 1989).

    Args:
        grey: The image.
        sigmas: The standard deviations of the kernels' cross-sections.
        length: The kernels' length along the vessel.
    """
    kernels = (_build_matched_kernel(sigma, length, angle) for sigma in sigmas for angle in KERNEL_ANGLES_RAD)
    return _compute_max_response(grey, kernels)


def compute_line_responses(grey: FloatArray, window: int = 15) -> list[FloatArray]:
    """Return, for each line length 1, 3, ... `window`, the window's mean minus the mean along the darkest line."""
    window_mean = cv2.blur(grey, (window, window))
    responses = []
    for length in range(1, window + 1, 2):
        kernels = (-_build_line_kernel(length, angle) for angle in KERNEL_ANGLES_RAD)
        responses.append(np.asarray(window_mean + _compute_max_response(grey, kernels), np.float32))
    return responses


def compute_scale_space_response(grey: FloatArray, sigmas: Sequence[float] = (1, 2, 4)) -> FloatArray:
    """Return the maximum, over `sigmas`, of the Hessian's larger eigenvalue times sigma squared (Lindeberg, 1998)."""
    responses = []
    for sigma in sigmas:
        smoothed = cv2.GaussianBlur(grey, (0, 0), sigma)
        xx, xy, yy = (cv2.Sobel(smoothed, -1, 2 - order, order, scale=sigma**2 / 4) for order in range(3))
        responses.append((xx + yy) / 2 + np.hypot((xx - yy) / 2, xy))
    return np.asarray(np.max(responses, axis=0), np.float32)


def _compute_max_response(grey: FloatArray, kernels: Iterable[Array]) -> FloatArray:
    maximum = np.full_like(grey, -np.inf)
    for kernel in kernels:
        np.maximum(maximum, cv2.filter2D(grey, -1, kernel.astype(np.float32)), out=maximum)
    return maximum


def _build_rotated_coordinates(radius: int, angle: float) -> tuple[Array, Array]:
    """Return a square kernel's coordinates along and across the direction `angle`."""
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    return x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)


def _build_matched_kernel(sigma: float, length: int, angle: float) -> Array:
    along, across = _build_rotated_coordinates(round(np.hypot(3 * sigma, length / 2)), angle)
    support = (np.abs(along) <= length / 2) & (np.abs(across) <= 3 * sigma + 0.01)
    profile = np.exp(-(across**2) / (2 * sigma**2))
    return (profile[support].mean() - profile) * support / support.sum()


def _build_line_kernel(length: int, angle: float) -> Array:
    along, across = _build_rotated_coordinates(length // 2, angle)
    weights = (1 - np.abs(across)).clip(0) * (np.abs(along) <= length / 2)
    return weights / weights.sum()

"""Operations on curves, which are (points, 2) arrays of x and y."""

import math

import cv2
import numpy as np

from venule.arrays import Array

REMAP_ROW_LENGTH = 1024
"""`cv2.remap` takes its points as an image, whose sides must fit in 16 bits."""


def compute_arc_lengths(points: Array) -> Array:
    """Return the distance along the curve from the first of `points` to each, as (points,)."""
    return np.concatenate([[0], np.hypot(*np.diff(points[:, :2], axis=0).T).cumsum()])


def resample_curve(points: Array, spacing: float = 1) -> Array:
    """Resample `points` evenly from end to end, about `spacing` pixels apart. Further columns are interpolated too."""
    arc_lengths = compute_arc_lengths(points)
    even_lengths = np.linspace(0, arc_lengths[-1], max(2, round(arc_lengths[-1] / spacing) + 1))
    return np.column_stack([np.interp(even_lengths, arc_lengths, column) for column in points.T])


def smooth_curve(points: Array, sigma: float) -> Array:
    """Remove pixel quantisation from evenly spaced `points`, while preserving bends. `sigma` is in points."""
    margin = min(len(points) - 1, int(4 * sigma))
    # Reflecting the curve through each end point keeps the ends in place.
    before, after = 2 * points[0] - points[margin:0:-1], 2 * points[-1] - points[-2 : -margin - 2 : -1]

    def apply_gaussian(curve: Array) -> Array:
        return cv2.GaussianBlur(curve, (1, 0), 0.1, sigmaY=sigma, borderType=cv2.BORDER_REPLICATE)

    smoothed = apply_gaussian(np.concatenate([before, points, after]))
    # Tukey's twicing: add back the smoothed residual of the first pass.
    return (2 * smoothed - apply_gaussian(smoothed))[margin : margin + len(points)]


def sample_image(image: Array, points: Array) -> Array:
    """Interpolate an image bilinearly. A point outside it takes the nearest border value.

    Args:
        image: (rows, columns) or (rows, columns, channels).
        points: (..., 2), as x and y.

    Returns:
        (...) or (..., channels), with the dtype of `image`.
    """
    count = points.size // 2
    coordinates = np.zeros((count // REMAP_ROW_LENGTH + 1, REMAP_ROW_LENGTH, 2), np.float32)
    coordinates.reshape(-1, 2)[:count] = points.reshape(-1, 2)
    values = cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return values.reshape(-1, *image.shape[2:])[:count].reshape(*points.shape[:-1], *image.shape[2:])


def compute_angle_between(first: Array, second: Array) -> float:
    """Return the angle between the unit vectors `first` and `second`, from 0 to 180 degrees."""
    return math.degrees(math.acos(min(1, max(-1, float(first @ second)))))

"""Array types and basic mask geometry. Images are indexed (row, column), and colour is RGB."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type UInt8Array = NDArray[np.uint8]
type Mask = NDArray[np.bool_]
type FloatArray = NDArray[np.float32]
type Shape = tuple[int, int]


class Point(NamedTuple):
    """Coordinates in pixels, where (0, 0) is the centre of the top left pixel."""

    x: float
    y: float


def compute_distance_map(point: Point, shape: Shape) -> FloatArray:
    """Return each pixel's distance from `point`, in pixels, for an image of `shape` (rows, columns)."""
    rows, columns = (np.arange(length, dtype=np.float32) for length in shape)
    return np.hypot(columns - np.float32(point.x), rows[:, None] - np.float32(point.y))


def compute_equivalent_circle(mask: Mask) -> tuple[Point, float]:
    """Return the centroid of a non-empty `mask`, and the diameter in pixels of a circle with its area."""
    rows, columns = np.nonzero(mask)
    return Point(float(columns.mean()), float(rows.mean())), float(2 * np.sqrt(len(rows) / np.pi))


def compute_dice(first: Mask, second: Mask) -> float:
    """Return the Dice coefficient of two masks of the same shape, or NaN if both are empty."""
    total_area = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total_area) if total_area else float("nan")

"""Morphology and connected components of masks and probability maps, each (rows, columns)."""

import cv2
import numpy as np

from venule.arrays import Array, FloatArray, Mask

COMPONENT_THRESHOLD = 0.2
"""The probability above which pixels are connected. It is low, so that a faint vessel stays in one component."""
MIN_COMPONENT_AREA_PX = 20


def find_small_components(mask: Mask, min_area: int, connectivity: int = 8) -> Mask:
    """Return the 4- or 8-connected components of `mask` that have fewer than `min_area` pixels."""
    labels, statistics = label_components(mask, connectivity)
    return mask & (statistics[:, cv2.CC_STAT_AREA] < min_area)[labels]


def find_fragments(mask: Mask, max_length: float, min_width: float = 0) -> Mask:
    """Return the connected components of `mask` that are both short and wide.

    Args:
        mask: The mask.
        max_length: The upper limit on a component's length, the diagonal of its bounding box, in pixels.
        min_width: The lower limit on its area divided by its length, in pixels.
    """
    labels, statistics = label_components(mask)
    lengths = compute_component_diagonals(statistics)
    return mask & ((lengths < max_length) & (statistics[:, cv2.CC_STAT_AREA] > min_width * lengths))[labels]


def estimate_trunk_width(vessels: Mask) -> float:
    """Return the widest vessels' width in pixels, from the top 5% of the distance transform, or 0 for no vessels."""
    distances = cv2.distanceTransform(vessels.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)[vessels]
    return float(2 * np.sort(distances)[-len(distances) // 20 :].mean() - 0.5) if len(distances) else 0.0


def label_components(mask: Mask, connectivity: int = 8) -> tuple[Array, Array]:
    """Return each pixel's component label, with 0 for the background, and OpenCV's statistics, (labels, 5)."""
    return cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=connectivity)[1:3]


def compute_component_diagonals(statistics: Array) -> Array:
    """Return the diagonal of each component's bounding box, in pixels, from the statistics of `label_components`."""
    return np.hypot(statistics[:, cv2.CC_STAT_WIDTH], statistics[:, cv2.CC_STAT_HEIGHT])


def clean_probability_map(probability: FloatArray) -> FloatArray:
    """Close one-pixel gaps in `probability`, and zero its components of fewer than `MIN_COMPONENT_AREA_PX` pixels."""
    closed = cv2.morphologyEx(probability, cv2.MORPH_CLOSE, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    is_isolated = find_small_components(np.greater(closed, COMPONENT_THRESHOLD), MIN_COMPONENT_AREA_PX)
    return np.asarray(closed * ~is_isolated, np.float32)

"""Post-processing of a vessel probability map: smoothing, removal of spurious components, and width correction."""

import math

import cv2
import numpy as np

from venule.arrays import FloatArray, Mask
from venule.filters.morphology import compute_component_diagonals, label_components
from venule.imaging.working_grid import WorkingGrid
from venule.models.card import ModelCard

CONNECTION_THRESHOLD_FRACTION = 0.7
"""Of the model's threshold: components are connected through pixels with at least this probability."""
INNER_FOV_FRACTION = 0.96
"""Of the FOV's diameter. A component wholly outside it is ringing from sharpening or JPEG at the FOV's edge."""
MIN_COMPONENT_LENGTH_FRACTION = 1 / 20
"""Of the FOV's diameter. Shorter components are mostly haemorrhages and choroidal vessels."""
SMOOTHING_SIGMA_SOURCE_PX = 0.8
MAX_SMOOTHING_SIGMA_GRID_PX = 1.5
NARROWING_KERNEL_SHAPE = (5, 5)
MAX_PERIPHERAL_GAP_PX = 20
"""On an ultra-wide image's working grid, where it is a quarter of the disc's diameter."""


def postprocess_probability(probability: FloatArray, grid: WorkingGrid, card: ModelCard) -> FloatArray:
    """Remove components along the FOV's edge and, as the card specifies, smooth, prune and narrow.

    Args:
        probability: The model's output on `grid`, (rows, columns). It is not modified.
        grid: The working grid.
        card: The model's card.
    """
    result = smooth_probability(probability, grid) if card.prune else probability.copy()
    foreground = result >= CONNECTION_THRESHOLD_FRACTION * card.thresholds["vessels"]
    labels, statistics = label_components(foreground)
    inner_labels = labels[foreground & grid.compute_central_mask(INNER_FOV_FRACTION)]
    is_kept = np.bincount(inner_labels, minlength=len(statistics)) > 0
    if card.prune:
        is_kept &= compute_component_diagonals(statistics) > MIN_COMPONENT_LENGTH_FRACTION * grid.size
    result[foreground] *= is_kept[labels[foreground]]
    return correct_vessel_widths(result, grid, card.working_size, card.headroom, card.narrowing)


def remove_detached_periphery(probability: FloatArray, threshold: float, central_mask: Mask) -> FloatArray:
    """Zero the vessels of an ultra-wide image that do not lead to its centre, such as the shadows of lashes.

    Args:
        probability: The probability map on the working grid, (rows, columns). It is not modified.
        threshold: The model's threshold.
        central_mask: The standard FOV on that grid. A component is kept if it reaches this, across gaps of up to
            `MAX_PERIPHERAL_GAP_PX`.
    """
    foreground = probability >= CONNECTION_THRESHOLD_FRACTION * threshold
    bridged = cv2.dilate(foreground.view(np.uint8), np.ones((MAX_PERIPHERAL_GAP_PX,) * 2, np.uint8)).view(bool)
    labels, statistics = label_components(bridged)
    is_kept = np.bincount(labels[foreground & central_mask], minlength=len(statistics)) > 0
    result = probability.copy()
    result[foreground] *= is_kept[labels[foreground]]
    return result


def smooth_probability(probability: FloatArray, grid: WorkingGrid) -> FloatArray:
    """Remove detail finer than the source image's pixels from `probability`, which is on `grid`."""
    sigma = min(SMOOTHING_SIGMA_SOURCE_PX * grid.scale_factor, MAX_SMOOTHING_SIGMA_GRID_PX)
    return np.asarray(cv2.GaussianBlur(probability, (0, 0), sigma) * grid.fov_mask, np.float32)


def correct_vessel_widths(
    probability: FloatArray, grid: WorkingGrid, working_size: int, headroom: float, strength: float
) -> FloatArray:
    """Narrow vessels to their width on the model's largest grid, as a network predicts them wider on a smaller one.

    Each pixel loses a fraction of its difference from the local maximum, so a faint vessel keeps its centreline.

    Args:
        probability: The probability map on `grid`, (rows, columns).
        grid: The working grid.
        working_size: The card's `working_size`.
        headroom: The card's `headroom`.
        strength: The card's `narrowing`. With 0, `probability` is returned unchanged.
    """
    fraction = strength * math.log(headroom / np.clip(grid.fov.diameter / working_size, 1, headroom))
    if not fraction:
        return probability
    local_maximum = cv2.dilate(probability, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, NARROWING_KERNEL_SHAPE))
    narrowed = cv2.addWeighted(probability, 1 + fraction, local_maximum, -fraction, 0)
    # Clipping at zero would tie the low probabilities, which ranking metrics need in order.
    return np.asarray(np.maximum(narrowed, probability / 4), np.float32)

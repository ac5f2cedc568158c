"""Vessel density and fractal dimension."""

import cv2
import numpy as np

from venule.arrays import Array, Mask, UInt8Array
from venule.biomarkers.regions import RetinalAxes
from venule.biomarkers.zones import MEASUREMENT_REGION
from venule.graph.curves import sample_image

BOX_SIDES_PX = (3, 5, 9, 17, 33, 65)
PROFILE_RING_COUNT, PROFILE_SECTOR_COUNT = 5, 6
"""The density profile divides the measured region by distance from the disc, and by angle from the temporal side."""
PROFILE_STRIDE_PX = 8
DIRECTION_COUNT = 24


def compute_density(coverage: UInt8Array, region: Mask) -> float:
    """Return the vessel fraction of `region`, or NaN if it is empty. `coverage` is each pixel's, from 0 to 255."""
    return cv2.mean(coverage, region.view(np.uint8))[0] / 255 if region.any() else np.nan


def compute_cell_indices(points: Array, axes: RetinalAxes, temporal_direction: complex) -> Array:
    """Return the index in the density profile of each of `points`, (points, 2), which are in the measured region."""
    offsets = (points - axes.disc) @ (1, 1j) / axes.disc_radius
    rings = np.interp(np.abs(offsets), MEASUREMENT_REGION[:2], (0, PROFILE_RING_COUNT - 1e-6))
    sectors = np.interp(np.abs(np.angle(offsets / temporal_direction)), (0, np.pi), (0, PROFILE_SECTOR_COUNT - 1e-6))
    return rings.astype(int) * PROFILE_SECTOR_COUNT + sectors.astype(int)


def find_temporal_direction(coverage: UInt8Array, region: Mask, axes: RetinalAxes, profile: list[float]) -> complex:
    """Return the direction of the fovea as x + iy or, without one, that in which `profile` best fits the arcades.

    Args:
        coverage: The vessel fraction of each pixel, from 0 to 255.
        region: The visible part of the measured region.
        axes: The landmarks.
        profile: `Calibration.density_profile`.
    """
    if axes.fovea and axes.fovea != axes.disc:
        return complex(*axes.disc_to_fovea_vector)
    points = _sample_points(region)
    densities = sample_image(cv2.blur(coverage, (PROFILE_STRIDE_PX,) * 2), points)

    def compute_likelihood(direction: complex) -> float:
        expected = np.take(profile, compute_cell_indices(points, axes, direction))
        return float(densities @ np.log(expected / expected.sum()))

    directions: list[complex] = np.exp(2j * np.pi * np.arange(DIRECTION_COUNT) / DIRECTION_COUNT).tolist()
    return max(directions, key=compute_likelihood)


def compute_gaze_factor(region: Mask, axes: RetinalAxes, temporal_direction: complex, profile: list[float]) -> float:
    """Return a typical eye's density in the whole measured region, over its density in the visible part, `region`.

    The arcades are temporal, so a macula-centred image shows a denser part than a disc-centred one. The arguments are
    those and the result of `find_temporal_direction`, and `region` may be limited to one hemifield.
    """
    if not len(points := _sample_points(region)):
        return np.nan
    ring_densities = np.reshape(profile, (PROFILE_RING_COUNT, PROFILE_SECTOR_COUNT)).mean(axis=1)
    ring_areas = np.diff(np.linspace(MEASUREMENT_REGION.inner, MEASUREMENT_REGION.outer, PROFILE_RING_COUNT + 1) ** 2)
    visible_density = np.take(profile, compute_cell_indices(points, axes, temporal_direction)).mean()
    return float(np.average(ring_densities, weights=ring_areas) / visible_density)


def _sample_points(region: Mask) -> Array:
    return PROFILE_STRIDE_PX * np.fliplr(np.argwhere(region[::PROFILE_STRIDE_PX, ::PROFILE_STRIDE_PX]))


def compute_fractal_dimension(vessels: Mask, region: Mask) -> float:
    """Return the box-counting dimension of `vessels` within `region`, or NaN if it has none.

    That is minus the slope of log count against log side. Counts are averaged over every offset of the box grid, so
    the result is translation invariant. That mean is the area of the mask dilated by the box, over the box's area.
    """
    if not (vessels & region).any():
        return np.nan
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    window = np.s_[top : top + height, left : left + width]
    region, dilated = region[window], (vessels[window] & region[window]).view(np.uint8)
    counts, previous_side = [], 1
    for side in BOX_SIDES_PX:
        dilated = cv2.dilate(dilated, np.ones((side - previous_side + 1,) * 2, np.uint8)).view(np.uint8)
        counts.append(np.count_nonzero(dilated.view(bool) & region) / side**2)
        previous_side = side
    return float(-np.polyfit(np.log(BOX_SIDES_PX), np.log(counts), 1)[0])

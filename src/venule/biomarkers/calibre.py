"""Vessel calibre, fitted to intensity profiles of the image. The mask only locates the profiles."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from venule.arrays import Array, Mask
from venule.biomarkers.cross_sections import CrossSections
from venule.biomarkers.profiles import fit_profiles
from venule.graph.tree import Vessel

PROFILE_WINDOW_LENGTH = 12
"""The number of adjacent cross-sections, one pixel apart, that are averaged into one profile."""
MAX_FIT_RESIDUAL = 0.15
"""The root mean square, as a fraction of the profile's depth."""
MIN_BLUR_PROFILE_COUNT, MAX_BLUR_PROFILE_COUNT = 30, 120
"""The blur is estimated from the widest quarter of the profiles, within these limits."""
MAX_MIDDLE_OFFSET, MIN_BACKGROUND_OFFSET = 0.22, 0.7
"""In half lengths of a profile. A main vessel's wall is at about 0.4."""


class VesselWidths(NamedTuple):
    """The fitted widths along one vessel, with the index in `Vessel.points` and the contrast of each."""

    point_indices: Array
    values: Array
    contrasts: Array


NO_WIDTHS = VesselWidths(np.empty(0, int), np.empty(0), np.empty(0))


class Calibres(NamedTuple):
    """The fitted widths of an image's vessels."""

    widths: dict[Vessel, VesselWidths]
    blur: float
    """The Gaussian sigma of the vessels' edges, in pixels."""


class ProfileWindows(NamedTuple):
    """Consecutive windows along vessels. Each array has one entry for each window."""

    vessel_indices: Array
    point_indices: Array
    """The index of the window's middle in its vessel's points."""
    centres: Array
    """(windows, PROFILE_WINDOW_LENGTH, 2)"""
    radii: Array
    """The mask's mean half width."""


def build_profile_windows(vessels: Sequence[Vessel]) -> ProfileWindows:
    """Divide each of `vessels` into whole windows, leaving an equal remainder at both ends."""
    lengths = np.array([len(vessel.points) for vessel in vessels], int)
    counts = lengths // PROFILE_WINDOW_LENGTH
    vessel_indices = np.repeat(np.arange(len(vessels)), counts)
    window_indices = np.arange(len(vessel_indices)) - (counts.cumsum() - counts)[vessel_indices]
    starts = (lengths % PROFILE_WINDOW_LENGTH // 2)[vessel_indices] + PROFILE_WINDOW_LENGTH * window_indices
    indices = ((lengths.cumsum() - lengths)[vessel_indices] + starts)[:, None] + np.arange(PROFILE_WINDOW_LENGTH)
    points = np.concatenate([np.empty((0, 2)), *(vessel.points for vessel in vessels)], dtype=np.float32)
    radii = np.concatenate([np.empty(0), *(vessel.radii for vessel in vessels)], dtype=np.float32)
    middles = starts + PROFILE_WINDOW_LENGTH // 2
    return ProfileWindows(vessel_indices, middles, points[indices], radii[indices].mean(axis=1))


def measure_widths(
    vessels: Sequence[Vessel], mask: Mask, fov_mask: Mask, sample_green: Callable[[Array], Array]
) -> Calibres:
    """Fit a width, in the mask's pixels, to each window that is clear of other vessels.

    Args:
        vessels: The traced vessels.
        mask: The mask of all vessels, (rows, columns).
        fov_mask: The FOV mask, (rows, columns).
        sample_green: Returns the full-resolution image's green channel at (..., 2) points of the mask's grid.
    """
    vessel_indices, point_indices, centres, radii = build_profile_windows(vessels)
    if not len(vessel_indices):
        return Calibres(dict.fromkeys(vessels, NO_WIDTHS), 0)
    sections = CrossSections.from_windows(centres, radii, mask, fov_mask)
    profiles = sections.average_profiles(sample_green(sections.points))
    widths, contrasts = np.full((2, len(radii)), np.nan)
    widths[sections.is_usable], blur = fit_widths(profiles, sections)
    contrasts[sections.is_usable] = compute_contrasts(profiles, sections.weights)
    is_fitted = np.isfinite(widths)
    boundaries = np.searchsorted(vessel_indices[is_fitted], np.arange(1, len(vessels)))
    split_arrays = (np.split(array[is_fitted], boundaries) for array in (point_indices, widths, contrasts))
    return Calibres(dict(zip(vessels, map(VesselWidths, *split_arrays, strict=True), strict=True)), blur)


def compute_contrasts(profiles: Array, weights: Array) -> Array:
    """Return the log of each profile's background over its middle. Both arguments are (windows, samples)."""
    offsets = np.abs(np.linspace(-1, 1, profiles.shape[1]))
    background_weights = weights * (offsets > MIN_BACKGROUND_OFFSET) + 1e-3
    backgrounds = np.average(profiles, axis=1, weights=background_weights)
    return np.log((backgrounds + 1) / (profiles[:, offsets < MAX_MIDDLE_OFFSET].mean(axis=1) + 1))


def compute_width_ratio(widths: Mapping[Vessel, VesselWidths]) -> float | None:
    """Return the median of fitted width over mask width, among the wider half of `widths`, or None if it is empty."""
    pairs = [(2 * vessel.radii[fits.point_indices], fits.values) for vessel, fits in widths.items() if len(fits.values)]
    if not pairs:
        return None
    mask_widths, fitted_widths = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
    return float(np.median((fitted_widths / mask_widths)[mask_widths >= np.median(mask_widths)]))


def fit_widths(profiles: Array, sections: CrossSections) -> tuple[Array, float]:
    """Fit `profiles`, (windows, samples), that were averaged from `sections`.

    Returns:
        Each profile's width, which is NaN if the fit is poor, and the sigma of their common blur. Both are in pixels.
    """
    if not len(profiles):
        return np.empty(0), 0
    blur, half_lengths = estimate_blur(profiles, sections), sections.half_lengths
    fit = fit_profiles(profiles, sections.weights, 2 * sections.radii / half_lengths, blur / half_lengths)
    return np.where(fit.residual < MAX_FIT_RESIDUAL, fit.width * half_lengths, np.nan), blur


def estimate_blur(profiles: Array, sections: CrossSections) -> float:
    """Return the blur's sigma in pixels, from the widest `profiles`, as only those separate blur from width."""
    count = np.clip(len(profiles) // 4, MIN_BLUR_PROFILE_COUNT, MAX_BLUR_PROFILE_COUNT)
    widest = np.argsort(sections.radii)[-count:]
    half_lengths = sections.half_lengths[widest]
    fit = fit_profiles(profiles[widest], sections.weights[widest], 2 * sections.radii[widest] / half_lengths)
    return float(np.median(fit.blur * half_lengths))

"""The ratio of vessel widths in the same windows of two images.

No profile shape is assumed, so a central light reflex or a neighbouring vessel cancels. To first order, the difference
between two profiles is a linear combination of basis functions derived from their mean: one for dilation, two for blur,
and others for contrast, shift and background.

Noise in those basis functions shrinks a linear estimate towards zero, by a tenth or more. The later profiles are
therefore resampled at their vessel class's mean dilation, and the remainder is estimated again, until none is left.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from venule.arrays import Array, UInt8Array
from venule.biomarkers.calibre import build_profile_windows, estimate_blur, fit_widths
from venule.biomarkers.cross_sections import PROFILE_SAMPLE_COUNT, CrossSections
from venule.biomarkers.samples import VesselSamples
from venule.biomarkers.vasculature import MIN_VESSEL_COVERAGE
from venule.graph.curves import sample_image
from venule.graph.tree import VESSEL_CLASSES, Vessel, VesselClass
from venule.longitudinal.centreline_offsets import compute_normals, find_centreline_offsets
from venule.longitudinal.transform import Transform
from venule.longitudinal.uncertainty import MIN_WINDOW_COUNT, estimate_robust_mean

type CoverageMaps = Mapping[VesselClass | None, UInt8Array]

MIN_RADIUS_PX = 2.0
"""The mask's half width on the working grid. A narrower vessel's apparent width is mostly blur."""
SEARCH_RADIUS_PX = 18
MAX_SHIFT_PX = 3
"""A larger offset between the two centres after registration suggests two different vessels."""
SMOOTHING_SIGMA_SAMPLES = 2.5
HALO_SIGMA_PX = 4
"""On the working grid: the spread of light scattered by a lens, or of a JPEG's subsampled colour."""
MAX_ITERATION_COUNT = 4
MAX_CONVERGED_UPDATE = 0.005
"""As a log ratio. The bias that remains is about a tenth of the last update."""
SAMPLE_POSITIONS = np.linspace(-1, 1, PROFILE_SAMPLE_COUNT)


@dataclass(frozen=True, eq=False)
class MatchedWidths:
    """One entry of each array for each window that both images show, in the earlier working grid's pixels.

    Attributes:
        vessel_indices: The window's vessel.
        vessel_classes: That vessel's class, or an empty string.
        point_indices: The window's centre among that vessel's points.
        radii: The mask's half width.
        baseline_widths: The fitted width in the earlier image.
        log_ratios: The natural logarithm of the later width over the earlier.
        variances: Of the log ratios, up to a common factor.
        blur_log_ratio: The log ratio of the blur of vessel edges, over all windows, or 0 if none was compared.
    """

    vessel_indices: Array
    vessel_classes: Array
    point_indices: Array
    radii: Array
    baseline_widths: Array
    log_ratios: Array
    variances: Array
    blur_log_ratio: float

    def select_class(self, vessel_class: VesselClass) -> VesselSamples:
        """Return the log ratios of one vessel class, weighted by radius over variance."""
        points, weights = np.zeros((len(self.radii), 2)), self.radii / self.variances
        samples = VesselSamples(self.log_ratios, points, weights, self.vessel_indices, self.vessel_classes)
        return samples.select_class(vessel_class)


def compare_widths(
    vessels: Sequence[Vessel],
    images: tuple[UInt8Array, UInt8Array],
    coverage_maps: tuple[CoverageMaps, CoverageMaps],
    transform: Transform,
) -> MatchedWidths:
    """Compare widths wherever both images show the same vessel clear of others.

    Args:
        vessels: The earlier image's vessels, on its working grid.
        images: The earlier and later (rows, columns, 3) RGB images, at their own resolutions.
        coverage_maps: Their coverage maps by vessel class, both on the earlier working grid.
        transform: Their registration.
    """
    grid = transform.grids[0]
    vessel_indices, point_indices, centres, radii = build_profile_windows(vessels)
    vessel_classes = np.array([vessel.vessel_class or "" for vessel in vessels], "U6")[vessel_indices]
    normals, midpoints = compute_normals(centres[:, -1] - centres[:, 0]), centres.mean(axis=1)
    shifts, is_matched = np.zeros(len(radii)), np.zeros(len(radii), bool)
    for vessel_class in coverage_maps[0].keys() & coverage_maps[1].keys():
        indices = np.flatnonzero((vessel_classes == (vessel_class or "")) & (radii >= MIN_RADIUS_PX))
        earlier, later = (
            find_centreline_offsets(maps[vessel_class], midpoints[indices], normals[indices], SEARCH_RADIUS_PX)
            for maps in coverage_maps
        )
        shifts[indices] = later.offsets - earlier.offsets
        is_matched[indices] = earlier.is_valid & later.is_valid & (np.abs(shifts[indices]) < MAX_SHIFT_PX)
    vessel_union = np.maximum(coverage_maps[0][None], coverage_maps[1][None]) >= MIN_VESSEL_COVERAGE
    sections = CrossSections.from_windows(centres[is_matched], radii[is_matched], vessel_union, grid.fov_mask)
    selected = np.flatnonzero(is_matched)[sections.is_usable]
    if len(selected) < 2:
        empty = np.empty(0)
        return MatchedWidths(vessel_indices[:0], vessel_classes[:0], point_indices[:0], empty, empty, empty, empty, 0)

    before = sections.average_profiles(
        sample_image(cv2.extractChannel(images[0], 1), grid.map_to_source(sections.points))
    )
    widths, earlier_blur = fit_widths(before, sections)
    is_fitted, classes = np.isfinite(widths), vessel_classes[selected]
    # Sampling the same lines across the retina removes the local change of scale.
    ends = sections.points[:, :, [0, -1]] + (shifts[:, None] * normals)[selected, None, None]
    later_ends = transform.apply_inverse(grid.map_to_source(ends)).astype(np.float32)
    later_green, log_dilations = cv2.extractChannel(images[1], 1), np.zeros(len(selected))
    after = _sample_profiles(later_green, later_ends, log_dilations, sections)
    later_blur = estimate_blur(after, sections)
    for _ in range(MAX_ITERATION_COUNT):
        remainders, variances = estimate_log_width_ratios(before, after, sections, classes)
        matched = MatchedWidths(
            vessel_indices[selected[is_fitted]],
            classes[is_fitted],
            point_indices[selected[is_fitted]],
            sections.radii[is_fitted],
            widths[is_fitted],
            (log_dilations + remainders)[is_fitted],
            variances[is_fitted],
            math.log(later_blur / earlier_blur) if earlier_blur and later_blur else 0,
        )
        previous, log_dilations = log_dilations, np.zeros(len(selected))
        for vessel_class in VESSEL_CLASSES:
            mean = estimate_robust_mean(matched.select_class(vessel_class)).value
            log_dilations[classes == vessel_class] = np.nan_to_num(mean)
        if np.abs(log_dilations - previous).max() < MAX_CONVERGED_UPDATE:
            break
        after = _sample_profiles(later_green, later_ends, log_dilations, sections)
    return matched


def _sample_profiles(channel: Array, ends: Array, log_dilations: Array, sections: CrossSections) -> Array:
    """Return the mean profiles between (windows, sections, 2, 2) `ends`, each line dilated about its midpoint."""
    start, end = np.moveaxis(ends.view(np.complex64), 2, 0)
    fractions = (0.5 + 0.5 * np.exp(log_dilations)[:, None, None] * SAMPLE_POSITIONS).astype(np.float32)
    points = (start + (end - start) * fractions)[..., None].view(np.float32)
    return sections.average_profiles(sample_image(channel, points))


def estimate_log_width_ratios(
    before: Array, after: Array, sections: CrossSections, vessel_classes: Array
) -> tuple[Array, Array]:
    """Return a linear estimate of each window's log width ratio, and its variance up to a common factor.

    Args:
        before: The earlier (windows, samples) profiles.
        after: The later profiles.
        sections: The windows' cross-sections.
        vessel_classes: Each window's vessel class.
    """
    weights, half_lengths = sections.weights, sections.half_lengths[:, None]
    spacing = 2 * half_lengths / (PROFILE_SAMPLE_COUNT - 1)
    before, after = _normalise_profiles(before, weights), _normalise_profiles(after, weights)
    mean, slope, curvature = (_smooth_profiles((before + after) / 2, order) / spacing**order for order in range(3))
    # The second term cancels what smoothing adds to the first.
    dilation = -half_lengths * SAMPLE_POSITIONS * slope - (SMOOTHING_SIGMA_SAMPLES * spacing) ** 2 * curvature
    distances = np.subtract.outer(SAMPLE_POSITIONS, SAMPLE_POSITIONS, dtype=np.float32) * half_lengths[..., None]
    kernels = np.exp(-0.5 * (distances / HALO_SIGMA_PX) ** 2)
    halo = (kernels @ mean[..., None].astype(np.float32))[..., 0] / kernels.sum(axis=2)
    design = np.stack(np.broadcast_arrays(dilation, curvature, halo, mean, slope, 1, SAMPLE_POSITIONS), axis=2)
    coefficients, residuals, covariance = _solve_least_squares(design, _smooth_profiles(after - before), weights)
    noise = (residuals**2).sum(axis=1)
    noise += np.median(noise) / 2 + 1e-12  # a profile may fit well by chance

    # Within one narrow vessel, blur and halo are nearly collinear with dilation, so they are pooled. Each class has
    # its own, because a vessel that narrows keeps the blur of its edges, which a pure dilation would shrink too.
    blurs, blur_precision = coefficients[:, 1:3, None], np.linalg.inv(covariance[:, 1:3, 1:3])
    blur_weights = blur_precision / noise[:, None, None]
    weighted_blurs, shared_blur = blur_weights @ blurs, np.empty_like(blurs)
    for vessel_class in np.unique(vessel_classes):
        is_member = vessel_classes == vessel_class
        pool = is_member if is_member.sum() >= MIN_WINDOW_COUNT else slice(None)
        shared_blur[is_member] = np.linalg.solve(blur_weights[pool].sum(axis=0), weighted_blurs[pool].sum(axis=0))
    sensitivity = covariance[:, :1, 1:3] @ blur_precision
    variances = covariance[:, 0, 0] - (sensitivity @ covariance[:, 1:3, :1]).ravel()
    return coefficients[:, 0] + (sensitivity @ (shared_blur - blurs)).ravel(), variances * noise


def _normalise_profiles(profiles: Array, weights: Array) -> Array:
    """Remove each profile's linear trend, and scale it to unit norm."""
    trend = np.column_stack([np.ones(PROFILE_SAMPLE_COUNT), SAMPLE_POSITIONS])
    design = np.broadcast_to(trend, (len(profiles), *trend.shape))
    coefficients, residuals, _ = _solve_least_squares(design, profiles, weights)
    return (profiles - coefficients @ trend.T) / np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), 1e-6)


def _smooth_profiles(profiles: Array, order: int = 0) -> Array:
    return gaussian_filter1d(profiles, SMOOTHING_SIGMA_SAMPLES, order=order, mode="nearest", truncate=6)


def _solve_least_squares(design: Array, values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return each profile's coefficients, its residuals, and the coefficients' covariance for unit noise."""
    design, values = design * weights[..., None], (values * weights)[..., None]
    covariance = np.linalg.inv(design.mT @ design + 1e-9 * np.eye(design.shape[2]))
    coefficients = covariance @ design.mT @ values
    return coefficients[..., 0], (values - design @ coefficients)[..., 0], covariance

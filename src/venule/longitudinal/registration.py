"""Registration of two images by their vessel masks, which do not depend on the camera or the illumination.

SIFT features give an affine map. A polynomial then refines it, by iteratively reweighted least squares on the distances
from the earlier centrelines to the centres of the later vessels.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from venule.arrays import Array, UInt8Array
from venule.biomarkers.regions import contains_points
from venule.graph.tree import Vessel
from venule.imaging.resampling import resize_image, scale_shape
from venule.imaging.working_grid import WorkingGrid
from venule.longitudinal.centreline_offsets import MAX_SELF_OFFSET_PX, compute_normals, find_centreline_offsets
from venule.longitudinal.transform import TERM_EXPONENTS, PolynomialMap, Transform

FEATURE_ATTEMPTS = ((0.36, 0.85), (0.62, 0.92))
"""The fraction of the working grid's size at which features are detected, and Lowe's ratio. The second is slower."""
MIN_KEYPOINT_COUNT = 8
MIN_SIMILARITY_INLIER_COUNT = 4
MIN_AFFINE_INLIER_COUNT = 12
MAX_SCALE_RATIO = 4
"""Between the working grids. Fields of view differ by less, so a larger ratio is a degenerate fit."""
MAX_ANISOTROPY = 1.5
"""The affine map's condition number. An image that was resized from 3:2 to a square reaches it."""
CONTROL_POINT_SPACING_PX = 7
REFINEMENT_STAGES = ((1, 24, 6.0), (2, 20, 4.0), (2, 16, 2.5), (3, 14, 1.5), (4, 14, 1.0), (4, 14, 0.7), (4, 14, 0.7))
"""The polynomial's degree, the search radius in pixels, and the scale in pixels of the Geman-McClure weights."""
MAX_SEARCH_RADIUS_PX = 60
RIDGE_PENALTIES = np.array([0, 0, 0.002, 0.01, 0.02])[TERM_EXPONENTS.sum(axis=1)]
"""By term. They keep a higher-order coefficient near zero where no vessel constrains it."""
MAX_INLIER_OFFSET_PX = 1.2
MIN_INLIER_FRACTION = 0.5
"""Of the wider control points in view. Two different eyes reach about a fifth."""
MIN_CONTROL_POINT_COUNT = 100
OVERLAP_STRIDE_PX = 16


class ControlPoints(NamedTuple):
    """Points along the earlier centrelines and their normals, each (points, 2), and the vessel's width at each."""

    points: Array
    normals: Array
    widths: Array


def register_grids(
    grids: tuple[WorkingGrid, WorkingGrid], coverage_maps: tuple[UInt8Array, UInt8Array], vessels: Sequence[Vessel]
) -> Transform | None:
    """Register two working grids, or return None if their vessels do not match.

    Args:
        grids: The earlier and the later grid.
        coverage_maps: The (rows, columns) coverage of all vessels on each.
        vessels: The earlier image's vessels.
    """
    controls = _sample_control_points(vessels, coverage_maps[0])
    if len(controls.points) < MIN_CONTROL_POINT_COUNT:
        return None
    centre, radius = grids[0].map_to_grid(grids[0].centre), grids[0].size / 2
    for size_fraction, max_distance_ratio in FEATURE_ATTEMPTS:
        affine = _estimate_affine(coverage_maps, size_fraction, max_distance_ratio)
        initial_map = None if affine is None else PolynomialMap.from_affine(affine, centre, radius)
        if transform := initial_map and _refine_map(initial_map, controls, grids, coverage_maps[1]):
            return transform
    return None


def _sample_control_points(vessels: Sequence[Vessel], coverage: UInt8Array) -> ControlPoints:
    spacing = CONTROL_POINT_SPACING_PX
    lines = [vessel.points for vessel in vessels if len(vessel.points) > 3 * spacing] or [np.zeros((0, 2))]
    points = np.concatenate([line[3:-3:spacing] for line in lines])
    normals = compute_normals(np.concatenate([line[6::spacing] - line[:-6:spacing] for line in lines]))
    offsets, widths, is_valid = find_centreline_offsets(coverage, points, normals, REFINEMENT_STAGES[-1][1])
    is_valid &= np.abs(offsets) < MAX_SELF_OFFSET_PX
    return ControlPoints((points + offsets[:, None] * normals)[is_valid], normals[is_valid], widths[is_valid])


def _detect_features(coverage: UInt8Array, size_fraction: float) -> tuple[Array, Array] | None:
    """Return keypoints in the pixels of `coverage`, and their RootSIFT descriptors."""
    sift = cv2.SIFT.create(nfeatures=1500, contrastThreshold=0.03, edgeThreshold=12)
    reduced = resize_image(coverage, scale_shape(coverage.shape, size_fraction))
    keypoints, descriptors = sift.detectAndCompute(reduced, None)
    if len(keypoints) < MIN_KEYPOINT_COUNT:
        return None
    points = (np.asarray(cv2.KeyPoint.convert(keypoints)) + 0.25) * np.divide(coverage.shape, reduced.shape)[::-1] - 0.5
    return points, np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True))


def _match_descriptors(earlier: Array, later: Array, max_distance_ratio: float) -> Array:
    """Return the (matches, 2) indices of mutual nearest neighbours that pass Lowe's ratio test."""
    matcher = cv2.BFMatcher(cv2.NORM_L2)
    reverse_matches = matcher.match(later, earlier)
    index_pairs = [
        (best.queryIdx, best.trainIdx)
        for best, second in matcher.knnMatch(earlier, later, k=2)
        if best.distance < max_distance_ratio * second.distance
        and reverse_matches[best.trainIdx].trainIdx == best.queryIdx
    ]
    return np.array(index_pairs, int).reshape(-1, 2)


def _estimate_affine(
    coverage_maps: tuple[UInt8Array, UInt8Array], size_fraction: float, max_distance_ratio: float
) -> Array | None:
    earlier, later = (_detect_features(coverage, size_fraction) for coverage in coverage_maps)
    if earlier is None or later is None:
        return None
    matches = _match_descriptors(earlier[1], later[1], max_distance_ratio)
    if len(matches) < MIN_SIMILARITY_INLIER_COUNT:
        return None
    points = earlier[0][matches[:, 0]], later[0][matches[:, 1]]
    similarity, is_inlier = cv2.estimateAffinePartial2D(
        *points, ransacReprojThreshold=10, maxIters=20_000, confidence=0.999
    )
    if similarity is None or is_inlier.sum() < MIN_SIMILARITY_INLIER_COUNT:
        return None
    if not 1 / MAX_SCALE_RATIO < math.hypot(*similarity[0, :2]) < MAX_SCALE_RATIO:
        return None
    if is_inlier.sum() >= MIN_AFFINE_INLIER_COUNT:
        affine = cv2.estimateAffine2D(*points, ransacReprojThreshold=8)[0]
        if affine is not None and np.linalg.cond(affine[:, :2]) < MAX_ANISOTROPY and np.linalg.det(affine[:, :2]) > 0:
            return affine
    return similarity


def _refine_map(
    forward_map: PolynomialMap, controls: ControlPoints, grids: tuple[WorkingGrid, WorkingGrid], coverage: UInt8Array
) -> Transform | None:
    terms = forward_map.compute_terms(controls.points)
    for degree, search_radius, weight_scale in REFINEMENT_STAGES:
        linear = forward_map.coefficients[1:3] / forward_map.radius
        scale = math.sqrt(abs(np.linalg.det(linear)))
        points, normals = terms @ forward_map.coefficients, controls.normals @ np.linalg.inv(linear).T
        normals /= np.hypot(*normals.T)[:, None]
        is_in_view = contains_points(np.pad(grids[1].fov_mask, 1), points + 1)
        scaled_radius = min(MAX_SEARCH_RADIUS_PX, search_radius * max(1, scale))
        offsets, widths, is_matched = find_centreline_offsets(coverage, points, normals, scaled_radius)
        is_matched &= is_in_view & (np.abs(widths / scale - controls.widths) < 2.5 + 0.4 * controls.widths)
        offsets /= scale
        if is_matched.sum() < MIN_CONTROL_POINT_COUNT:
            return None
        term_count = np.count_nonzero(TERM_EXPONENTS.sum(axis=1) <= degree)
        design = (normals[:, None] * terms[:, :term_count, None]).reshape(len(terms), -1)[is_matched]
        weighted_design = design.T * (1 / (1 + (offsets[is_matched] / weight_scale) ** 2)) ** 2
        penalties, coefficients = np.repeat(RIDGE_PENALTIES[:term_count], 2), forward_map.coefficients.copy()
        gradient = weighted_design @ (scale * offsets[is_matched]) - penalties * coefficients[:term_count].ravel()
        hessian = weighted_design @ design + np.diag(penalties + 1e-6)
        coefficients[:term_count] += np.linalg.solve(hessian, gradient).reshape(-1, 2)
        forward_map = replace(forward_map, coefficients=coefficients)

    # A fine vessel may be visible in only one image, so the wider half decides.
    is_wide = is_in_view & (controls.widths >= np.median(controls.widths[is_in_view]))
    is_inlier = is_matched & (np.abs(offsets) < MAX_INLIER_OFFSET_PX / min(1, scale))
    if is_inlier.sum() < MIN_CONTROL_POINT_COUNT or is_inlier[is_wide].mean() < MIN_INLIER_FRACTION:
        return None
    median_offset = float(np.median(np.abs(offsets[is_matched])))
    return _build_transform(forward_map, grids, controls.points[is_inlier], median_offset)


def _build_transform(
    forward_map: PolynomialMap, grids: tuple[WorkingGrid, WorkingGrid], inliers: Array, median_offset: float
) -> Transform:
    before, after = grids
    (a, b), (c, d) = jacobian = forward_map.compute_jacobians(inliers).mean(axis=0)
    scale, stride = math.sqrt(abs(np.linalg.det(jacobian))), OVERLAP_STRIDE_PX
    points = stride * np.argwhere(before.fov_mask[::stride, ::stride])[:, ::-1]
    shared_count = np.count_nonzero(contains_points(np.pad(after.fov_mask, 1), forward_map(points) + 1))
    smaller_count = min(len(points), np.count_nonzero(after.fov_mask) / (stride * scale) ** 2)
    return Transform(
        grids,
        forward_map,
        scale=scale * before.scale_factor / after.scale_factor,
        rotation_deg=math.degrees(math.atan2(b - c, a + d)),
        overlap=float(min(1, shared_count / smaller_count)),
        error_px=median_offset / before.scale_factor,
    )

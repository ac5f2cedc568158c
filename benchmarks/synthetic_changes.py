"""Known changes, drawn into real images."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from venule.graph.curves import resample_curve


def rotate_image(pixels, degrees):
    """Return the image rotated anticlockwise, on a square that holds all of it."""
    side = int(np.hypot(*pixels.shape[:2]))
    matrix = cv2.getRotationMatrix2D((pixels.shape[1] / 2, pixels.shape[0] / 2), degrees, 1)
    matrix[:, 2] += (side - np.array(pixels.shape[1::-1])) / 2
    return cv2.warpAffine(pixels, matrix, (side, side), flags=cv2.INTER_CUBIC)


def _remap_image(pixels, source_points):
    return cv2.remap(pixels, source_points.astype(np.float32), None, cv2.INTER_LANCZOS4)


def _build_coordinate_grid(pixels):
    return np.dstack(np.indices(pixels.shape[:2])[::-1]).astype(float)


def apply_smooth_warp(pixels, seed):
    """Return the image as if taken with another gaze, and the function from its new coordinates to the old."""
    generator, size = np.random.default_rng(seed), min(pixels.shape[:2])
    centre = complex(*pixels.shape[1::-1]) / 2
    similarity = np.exp(complex(generator.normal(0, 0.05), generator.normal(0, 0.15)))
    shift, quadratic, ripple = (complex(*generator.normal(0, sigma, 2)) for sigma in (0.04, 0.02, 0.001))

    def map_to_source(points):
        z = (points @ (1, 1j) - centre) / size
        z = similarity * z * (1 + 0.06 * np.abs(z) ** 2) + shift + quadratic * z * z.real + ripple * np.sin(5 * z.imag)
        return np.stack([(z * size + centre).real, (z * size + centre).imag], axis=-1)

    return _remap_image(pixels, map_to_source(_build_coordinate_grid(pixels))), map_to_source


def extract_centrelines(measurement, vessel_class):
    """Return each vessel of a class as (points, 3): x, y and radius in the image's pixels."""
    vasculature = measurement.raw_biomarkers.vasculature
    grid = vasculature.grid
    return [
        np.column_stack([grid.map_to_source(vessel.points), vessel.radii / grid.scale_factor])
        for vessel in vasculature.vessels
        if vessel.vessel_class == vessel_class
    ]


def narrow_vessels(pixels, centrelines, factor):
    """Return the image compressed by `factor` across each vessel, with the displacement fading to zero beyond it."""
    points = np.concatenate([resample_curve(centreline, 0.25) for centreline in centrelines])
    margin = 3 * min(pixels.shape[:2]) / 1000
    canvas = np.zeros(pixels.shape[:2], np.uint8)
    for centreline in centrelines:
        thickness = int(4 * (1.2 * centreline[:, 2].max() + margin)) + 3
        cv2.polylines(canvas, [np.int32(centreline[:, :2])], False, 1, thickness)
    is_near, source_points = canvas.view(bool), _build_coordinate_grid(pixels)
    distances, nearest = KDTree(points[:, :2], leafsize=64, compact_nodes=False).query(source_points[is_near])
    uniform_radii = 1.2 * points[nearest, 2] + margin
    strengths = (2 - distances / uniform_radii).clip(0, 1) * np.minimum(1, uniform_radii / np.maximum(distances, 1e-9))
    source_points[is_near] += (source_points[is_near] - points[nearest, :2]) * ((1 / factor - 1) * strengths)[:, None]
    return _remap_image(pixels, source_points)


def select_trunk_segment(measurement):
    """Return one disc diameter of the widest measurable artery, at least that far from the disc's centre."""
    vasculature, disc = measurement.raw_biomarkers.vasculature, measurement.disc
    grid, candidates = vasculature.grid, []
    point_count = int(disc.diameter * grid.scale_factor)
    measured_points = KDTree(grid.map_to_source(vasculature.calibres.select_class("artery").points))
    for centreline in extract_centrelines(measurement, "artery"):
        outer = centreline[np.hypot(*(centreline[:, :2] - disc.centre).T) > disc.diameter]
        candidates += [outer[start : start + point_count] for start in range(0, len(outer) - point_count, 20)]

    def score_candidate(centreline):
        is_measured = measured_points.query(centreline[:, :2])[0] < 8 / grid.scale_factor
        return centreline[:, 2].mean() * is_measured.mean()

    return max(candidates, key=score_candidate)

"""Locating a vessel's centre in a coverage map, along the normals of a nearby curve."""

from typing import NamedTuple

import numpy as np

from venule.arrays import Array, Mask, UInt8Array
from venule.graph.curves import sample_image

MIN_PEAK_COVERAGE = 64
"""Of 255. A run of samples that does not exceed this is the blurred edge of a vessel elsewhere."""
MAX_SELF_OFFSET_PX = 1.5
"""A centreline point further than this from its own vessel's centre is at a junction or beside another vessel."""


class CentrelineOffsets(NamedTuple):
    """For each point, in pixels: the offset along its normal to the vessel's centre, and the vessel's width."""

    offsets: Array
    widths: Array
    is_valid: Mask


def compute_normals(tangents: Array) -> Array:
    """Return unit normals to (points, 2) `tangents` of any length. A zero tangent gives a zero normal."""
    return tangents[:, ::-1] * (1, -1) / np.maximum(np.hypot(*tangents.T), 1e-9)[:, None]


def find_centreline_offsets(
    coverage: UInt8Array, points: Array, normals: Array, search_radius: float
) -> CentrelineOffsets:
    """Find the centroid of the vessel nearest to each point, along its normal.

    Args:
        coverage: (rows, columns), the vessel's fraction of each pixel from 0 to 255.
        points: (points, 2), as x and y.
        normals: (points, 2) unit vectors.
        search_radius: In pixels. A result is valid only if both edges of the vessel lie within it.
    """
    steps = np.arange(-round(search_radius), round(search_radius) + 1, dtype=np.float32)
    origins, directions = ((vectors @ (1, 1j)).astype(np.complex64)[:, None] for vectors in (points, normals))
    samples = sample_image(coverage, (origins + directions * steps)[..., None].view(np.float32))
    is_vessel = samples > MIN_PEAK_COVERAGE
    order = np.argsort(np.abs(steps), kind="stable")
    nearest = order[is_vessel[:, order].argmax(axis=1)]
    # Runs of non-zero samples are labelled, so that partly covered edge pixels count towards the centroid.
    is_covered = samples > 0
    run_labels = (is_covered[:, 1:] & ~is_covered[:, :-1]).cumsum(axis=1, dtype=np.int8)
    nearest_label = np.take_along_axis(run_labels, np.maximum(nearest - 1, 0)[:, None], axis=1)
    weights = (samples[:, 1:] * (run_labels == nearest_label)).astype(np.float32)
    total = weights.sum(axis=1)
    is_valid = is_vessel.any(axis=1) & (nearest_label[:, 0] > 0) & (weights[:, -1] == 0)
    return CentrelineOffsets(weights @ steps[1:] / np.maximum(total, 1), total / 255, is_valid)

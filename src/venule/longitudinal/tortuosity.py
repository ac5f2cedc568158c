"""The ratio of tortuosity in the same windows of two images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from venule.arrays import Array, UInt8Array
from venule.biomarkers.samples import VesselSamples
from venule.graph.curves import smooth_curve
from venule.graph.tree import Vessel
from venule.longitudinal.centreline_offsets import MAX_SELF_OFFSET_PX, compute_normals, find_centreline_offsets

SAMPLE_SPACING_PX = 2
WINDOW_LENGTH_SAMPLES = 60
"""About one disc diameter."""
WINDOW_STRIDE_SAMPLES = 15
SMOOTHING_SIGMA_SAMPLES = 3
SEARCH_RADIUS_PX = 16
MAX_DISPLACEMENT_PX = 6
"""A later centre further than this from the earlier centreline is likely to be another vessel's."""
MIN_MATCHED_FRACTION = 0.6
"""Of a window's samples. The others are interpolated."""
EXCESS_OFFSET = 1e-3
"""Added to arc / chord - 1, so that the log ratio of a straight window is not pure noise."""
MAX_WEIGHTED_EXCESS = 0.2
"""Caps the weight of a very tortuous window, so that one loop cannot decide the mean."""


def compare_tortuosity(vessels: Sequence[Vessel], before: UInt8Array, after: UInt8Array) -> VesselSamples:
    """Return the log ratio, later over earlier, of each window's arc / chord - 1.

    One centreline is re-centred in each coverage map in turn, so that neither image is favoured.

    Args:
        vessels: The earlier image's vessels, on its working grid.
        before: The earlier (rows, columns) coverage map.
        after: The later coverage map, warped to the same grid.
    """
    vessels = [vessel for vessel in vessels if len(vessel.points) > SAMPLE_SPACING_PX * (WINDOW_LENGTH_SAMPLES + 1)]
    lines = [vessel.points[::SAMPLE_SPACING_PX] for vessel in vessels]
    points = np.concatenate([np.empty((0, 2)), *lines])
    normals = compute_normals(np.concatenate([np.empty((0, 2)), *(np.gradient(line, axis=0) for line in lines)]))
    earlier, later = (find_centreline_offsets(image, points, normals, SEARCH_RADIUS_PX) for image in (before, after))
    is_matched = (
        earlier.is_valid
        & later.is_valid
        & (np.abs(earlier.widths - later.widths) < 2 + 0.25 * earlier.widths)
        & (np.abs(earlier.offsets) < MAX_SELF_OFFSET_PX)
        & (np.abs(later.offsets) < MAX_DISPLACEMENT_PX)
    )

    centre_indices, log_ratios, weights, position = [], [], [], 0
    for line in lines:
        span, indices = slice(position, position := position + len(line)), np.arange(len(line))
        matched = indices[is_matched[span]]
        starts = np.arange(0, len(line) - WINDOW_LENGTH_SAMPLES, WINDOW_STRIDE_SAMPLES)
        cumulative_counts = np.concatenate([[0], is_matched[span].cumsum()])
        matched_counts = cumulative_counts[starts + WINDOW_LENGTH_SAMPLES] - cumulative_counts[starts]
        starts = starts[matched_counts > MIN_MATCHED_FRACTION * WINDOW_LENGTH_SAMPLES]
        excesses = np.empty((2, len(starts)))
        for row, offsets in enumerate((earlier.offsets, later.offsets) if len(starts) else ()):
            centred_line = line + np.interp(indices, matched, offsets[span][matched])[:, None] * normals[span]
            excesses[row] = _compute_arc_excess(centred_line, starts)
        centre_indices.append(SAMPLE_SPACING_PX * (starts + WINDOW_LENGTH_SAMPLES // 2))
        log_ratios.append(np.log(excesses[1] / excesses[0]))
        weights.append(np.sqrt(np.minimum(excesses.sum(axis=0), MAX_WEIGHTED_EXCESS)))
    samples = VesselSamples.from_vessels(vessels, centre_indices, log_ratios)
    return replace(samples, weights=np.concatenate([np.empty(0), *weights]))


def _compute_arc_excess(line: Array, starts: Array) -> Array:
    points, ends = smooth_curve(line, SMOOTHING_SIGMA_SAMPLES) @ (1, 1j), starts + WINDOW_LENGTH_SAMPLES
    arc_lengths = np.concatenate([[0], np.abs(np.diff(points)).cumsum()])
    return (arc_lengths[ends] - arc_lengths[starts]) / np.abs(points[ends] - points[starts]) - 1 + EXCESS_OFFSET

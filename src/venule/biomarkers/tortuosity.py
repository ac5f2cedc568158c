"""Tortuosity indices of a centreline, and their pooled values over an image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from venule.arrays import Array
from venule.biomarkers.samples import Estimate, VesselSamples
from venule.graph.curves import compute_arc_lengths
from venule.graph.tree import Vessel

TORTUOSITY_INDICES = ("tortuosity", "curvature", "tortuosity_density")
MIN_TURN_RAD = np.radians(8)
"""A smaller reversal of the heading is noise, and no inflection."""
LOG_OFFSET = 1e-4
"""Keeps a straight window's logarithm finite."""
STRIDES_PER_WINDOW = 6


def compute_tortuosity(points: Array) -> dict[str, float]:
    """Return each index of `compute_window_tortuosity` for the whole centreline `points`, (points, 2)."""
    indices = compute_window_tortuosity(points, np.array([0]), len(points) - 1)
    return {name: float(values[0]) for name, values in indices.items()}


def compute_window_tortuosity(points: Array, starts: Array, length: int) -> dict[str, Array]:
    """Compute the tortuosity indices of windows along a centreline.

    `tortuosity` is arc over chord, and `curvature` the total absolute curvature over length (Hart et al., 1999).
    `tortuosity_density` is (n - 1) / n / length * sum(arc / chord - 1) over n turns (Grisan et al., 2008).

    Args:
        points: The centreline, (points, 2).
        starts: The index of each window's first point.
        length: The number of steps in a window.

    Returns:
        Each index by name, as (windows,). The last two are per pixel.
    """
    arc_lengths, positions, stops = compute_arc_lengths(points), points @ (1, 1j), starts + length
    steps = np.diff(positions)
    turn_angles = np.angle(steps[1:] * steps[:-1].conj())

    def compute_arc_excess(first: Array, last: Array) -> Array:
        chords = np.abs(positions[last] - positions[first])
        return np.where(last > first, (arc_lengths[last] - arc_lengths[first]) / np.maximum(chords, 1e-9) - 1, 0)

    total_curvatures = np.concatenate([[0], np.abs(turn_angles).cumsum()])
    inflections = _find_inflections(np.concatenate([[0], turn_angles.cumsum()]))
    boundaries = np.clip(inflections, starts[:, None], stops[:, None])
    turn_counts = np.count_nonzero(np.diff(boundaries), axis=1)
    turn_excess = compute_arc_excess(boundaries[:, :-1], boundaries[:, 1:]).sum(axis=1)
    window_lengths = np.maximum(arc_lengths[stops] - arc_lengths[starts], 1e-9)
    return {
        "tortuosity": 1 + compute_arc_excess(starts, stops),
        "curvature": (total_curvatures[stops - 1] - total_curvatures[starts]) / window_lengths,
        "tortuosity_density": (turn_counts - 1) / turn_counts * turn_excess / window_lengths,
    }


def sample_tortuosity(vessels: Sequence[Vessel], length: int) -> dict[str, VesselSamples]:
    """Return each index by name, sampled at the middle of overlapping windows of `length` steps along `vessels`."""
    vessels = [vessel for vessel in vessels if len(vessel.points) > length]
    stride = max(1, length // STRIDES_PER_WINDOW)
    middles, indices, weights = [], [], [np.empty(0)]
    for vessel in vessels:
        start_count = len(vessel.points) - length
        starts = np.arange((start_count - 1) % stride // 2, start_count, stride)
        indices.append(compute_window_tortuosity(vessel.points, starts, length))
        middles.append(starts + length // 2)
        # A thin vessel's detection depends on the focus, so a window is weighted by its cross-sectional area.
        weights.append(vessel.radii[middles[-1]] ** 2)
    return {
        name: replace(
            VesselSamples.from_vessels(vessels, middles, [vessel_indices[name] for vessel_indices in indices]),
            weights=np.concatenate(weights),
        )
        for name in TORTUOSITY_INDICES
    }


def pool_tortuosity(indices: Mapping[str, VesselSamples]) -> dict[str, Estimate]:
    """Pool the `indices` from `sample_tortuosity`. Geometric means are used where possible, as they resist outliers."""
    excess = _estimate_geometric_mean(replace(indices["tortuosity"], values=indices["tortuosity"].values - 1))
    return {
        "tortuosity": Estimate(1 + excess.value, excess.error),
        "curvature": _estimate_geometric_mean(indices["curvature"]),
        "tortuosity_density": indices["tortuosity_density"].estimate_mean(),
    }


def _find_inflections(headings: Array) -> list[int]:
    """Return the indices of both ends, and of each extremum from which the heading reverses by `MIN_TURN_RAD`."""
    values, inflections = headings.tolist(), [0]
    min_index = max_index = direction = 0
    for index, value in enumerate(values):
        min_index = index if value < values[min_index] else min_index
        max_index = index if value > values[max_index] else max_index
        if direction <= 0 and value - values[min_index] > MIN_TURN_RAD:
            inflections += [min_index] * abs(direction)
            direction, max_index = 1, index
        elif direction >= 0 and values[max_index] - value > MIN_TURN_RAD:
            inflections += [max_index] * abs(direction)
            direction, min_index = -1, index
    return [*inflections, len(values)]


def _estimate_geometric_mean(samples: VesselSamples) -> Estimate:
    mean, error = replace(samples, values=np.log(samples.values.clip(0) + LOG_OFFSET)).estimate_mean()
    return Estimate(float(np.maximum(np.exp(mean) - LOG_OFFSET, 0)), float(np.exp(mean) * error))

"""Assembly of a graph's branches into whole vessels: through crossings, past side branches and across short gaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Literal

import numpy as np

from venule.arrays import Array, Mask
from venule.graph.branches import (
    MAX_CROSSING_TURN_DEG,
    Branch,
    BranchEnd,
    VesselGraph,
    build_branch_chains,
    build_graph,
    find_continuations,
)
from venule.graph.curves import compute_angle_between, resample_curve, smooth_curve
from venule.graph.gap_bridging import find_gap_bridges

type VesselClass = Literal["artery", "vein"]
VESSEL_CLASSES: tuple[VesselClass, ...] = ("artery", "vein")

CENTRELINE_SIGMA_PX = 4.0
MAX_BIFURCATION_TURN_DEG = 70
"""The largest change in direction of a vessel that continues through a bifurcation."""
MIN_PARENT_WIDTH_RATIO = 1.15
"""A branch this much wider than the others at a bifurcation is its parent, whatever the angles."""
JUNCTION_EXTENT_RADII = 1.5
"""Thinning displaces a centreline within this distance of a junction, so a straight line replaces that part."""


@dataclass(frozen=True, eq=False)
class Vessel:
    """One vessel, followed through its junctions.

    Attributes:
        vessel_class: `artery`, `vein`, or None if unclassified.
        points: The smoothed centreline, (points, 2), spaced about one pixel apart.
        radii: The mask's half width at each point, in pixels.
        bifurcation_indices: The indices in `points` at which a side branch leaves.
    """

    vessel_class: VesselClass | None
    points: Array
    radii: Array
    bifurcation_indices: Sequence[int]

    def get_segment_slices(self) -> list[slice]:
        """Return slices of `points` from bifurcation to bifurcation, both included. A crossing ends no segment."""
        boundaries = sorted({0, *self.bifurcation_indices, len(self.points) - 1})
        return [slice(start, stop + 1) for start, stop in pairwise(boundaries)]


@dataclass(frozen=True, eq=False)
class Bifurcation:
    """A junction where a vessel divides.

    Attributes:
        vessel_class: `artery`, `vein`, or None if unclassified.
        centre: Its (x, y).
        angle: Between the two daughters, in degrees.
        branches: The parent, then the daughters.
    """

    vessel_class: VesselClass | None
    centre: Array
    angle: float
    branches: tuple[Branch, Branch, Branch]


@dataclass(frozen=True, eq=False)
class VesselTree:
    """The vessels and bifurcations of one mask."""

    vessels: Sequence[Vessel]
    bifurcations: Sequence[Bifurcation]


def trace_vessels(mask: Mask, vessel_class: VesselClass | None = None, all_vessels: Mask | None = None) -> VesselTree:
    """Build the graph of a mask, bridge its gaps, and assemble its vessels.

    Args:
        mask: The mask of one vessel class, (rows, columns).
        vessel_class: That class.
        all_vessels: The mask of every class, which defaults to `mask`. A gap that it covers may be longer.
    """
    graph = build_graph(mask)
    return assemble_vessels(graph, vessel_class, find_gap_bridges(graph, mask if all_vessels is None else all_vessels))


def assemble_vessels(
    graph: VesselGraph, vessel_class: VesselClass | None = None, gap_bridges: Sequence[tuple[BranchEnd, BranchEnd]] = ()
) -> VesselTree:
    """Chain branches into vessels. A junction is a crossing if two vessels continue through it, else a bifurcation.

    Args:
        graph: The graph of one vessel class.
        vessel_class: That class.
        gap_bridges: Pairs of free ends to join.
    """
    pairs, bifurcations = list(gap_bridges), []
    bifurcation_ends: set[BranchEnd] = set()
    for junction in graph.junctions:
        ends = junction.ends
        continuations = find_continuations(ends, MAX_CROSSING_TURN_DEG) if len(ends) > 3 else []
        if len(continuations) < 2:
            continuations = find_continuations(ends, MAX_BIFURCATION_TURN_DEG)[:1]
            bifurcation_ends.update(ends)
            bifurcations.append(_build_bifurcation(vessel_class, junction.centre, ends))
        pairs += continuations
    chains = build_branch_chains(graph.branches, pairs)
    return VesselTree([_build_vessel(chain, vessel_class, bifurcation_ends) for chain in chains], bifurcations)


def _build_bifurcation(vessel_class: VesselClass | None, centre: Array, ends: Sequence[BranchEnd]) -> Bifurcation:
    """Take the two ends closest in direction as the daughters, excluding an end that is clearly the widest."""
    *others, widest = ends = sorted(ends, key=lambda end: end.branch.radius)
    candidates = others if widest.branch.radius > MIN_PARENT_WIDTH_RATIO * others[-1].branch.radius else ends
    angles = {pair: compute_angle_between(pair[0].heading, pair[1].heading) for pair in combinations(candidates, 2)}
    first, second = daughters = min(angles, key=angles.__getitem__)
    *_, parent = (end for end in ends if end not in daughters)
    return Bifurcation(vessel_class, centre, angles[daughters], (parent.branch, first.branch, second.branch))


def _build_vessel(
    chain: Sequence[BranchEnd], vessel_class: VesselClass | None, bifurcation_ends: set[BranchEnd]
) -> Vessel:
    trimmed_branches = []
    for index, end in enumerate(chain):
        points, max_trim = end.inward_points, (len(end.inward_points) - 1) // 3
        start_trim = min(int(JUNCTION_EXTENT_RADII * points[0, 2]), max_trim) if index else 0
        stop_trim = min(int(JUNCTION_EXTENT_RADII * points[-1, 2]), max_trim) if index < len(chain) - 1 else 0
        trimmed_branches.append(points[start_trim : len(points) - stop_trim])
    resampled = resample_curve(np.concatenate(trimmed_branches))
    centreline = smooth_curve(resampled[:, :2], CENTRELINE_SIGMA_PX)
    bifurcation_indices = [
        int(np.hypot(*(centreline - end.inward_points[0, :2]).T).argmin())
        for end in chain[1:]
        if end in bifurcation_ends
    ]
    return Vessel(vessel_class, centreline, resampled[:, 2], bifurcation_indices)

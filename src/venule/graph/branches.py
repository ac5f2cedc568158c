"""The vessel graph: centreline branches, and the junctions where they meet.

Thinning leaves spurs on wide vessels, and turns most crossings into two bifurcations joined by a short bridge. Both
artefacts are removed here. Sizes in pixels assume an FOV about 1024 pixels wide.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from venule.arrays import Array, Mask
from venule.graph.curves import compute_angle_between
from venule.graph.skeleton import extract_skeleton_paths

MIN_ISOLATED_BRANCH_LENGTH_PX = 10
MAX_CROSSING_TURN_DEG = 40
"""The largest change in a vessel's direction while it crosses another."""
MIN_CROSSING_ANGLE_DEG = 20
"""Between two vessels. The length of their overlap is unbounded as the angle approaches 0."""
HEADING_LENGTH_PX = 12
"""A branch's direction is measured over this length plus its width."""
WIDTH_MISMATCH_COST_DEG = 60
"""The turn that costs as much as a width ratio of e, when ends are paired."""

type NodeKey = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Branch:
    """A centreline between two junctions or free ends."""

    points: Array
    """(points, 3): x, y and the mask's half width."""

    @cached_property
    def radius(self) -> float:
        """The median half width, in pixels."""
        return float(np.sort(self.points[:, 2])[len(self.points) // 2])

    @cached_property
    def headings(self) -> list[Array]:
        """The unit vector into the branch at each end, measured outside the junction, where thinning distorts it."""
        headings = []
        for points in (self.points, self.points[::-1]):
            start = min(int(points[0, 2]) + 1, len(points) // 3)
            stop = min(start + HEADING_LENGTH_PX + int(2 * self.radius), len(points) - 1)
            offset = points[stop, :2] - points[start, :2]
            headings.append(offset / max(math.hypot(*offset.tolist()), 1e-9))
        return headings


class BranchEnd(NamedTuple):
    """One of a branch's two ends."""

    branch: Branch
    side: int
    """0 for the branch's first point, 1 for its last."""

    @property
    def inward_points(self) -> Array:
        """The branch's points, starting from this end."""
        return self.branch.points[::-1] if self.side else self.branch.points

    @property
    def opposite(self) -> BranchEnd:
        """The branch's other end."""
        return BranchEnd(self.branch, 1 - self.side)

    @property
    def heading(self) -> Array:
        """The unit vector from this end into the branch."""
        return self.branch.headings[self.side]


@dataclass(frozen=True, eq=False)
class Junction:
    """A bifurcation or crossing, where three or more branch ends meet."""

    ends: Sequence[BranchEnd]

    @property
    def centre(self) -> Array:
        """The mean (x, y) of the ends."""
        return np.mean([end.inward_points[0, :2] for end in self.ends], axis=0)


@dataclass(frozen=True, eq=False)
class VesselGraph:
    """The branches and junctions of one mask."""

    branches: Sequence[Branch]
    junctions: Sequence[Junction]


def build_graph(mask: Mask) -> VesselGraph:
    """Thin `mask`, (rows, columns), remove its spurs, and merge the two nodes of each crossing."""
    branches = [Branch(path) for path in extract_skeleton_paths(mask)]
    for _ in range(2):  # removing the tips of a bifurcating spur leaves a simple spur
        branches = _merge_consecutive_branches(_remove_spurs(branches))
    ends_by_node = _group_ends_by_node(branches)
    junctions, bridges = [], set()
    for branch in sorted(branches, key=lambda branch: len(branch.points)):
        nodes = [_get_node_key(BranchEnd(branch, side)) for side in (0, 1)]
        neighbours = [[end for end in ends_by_node.get(node, ()) if end.branch is not branch] for node in nodes]
        if nodes[0] != nodes[1] and _is_crossing_bridge(branch, *neighbours):
            junctions.append(Junction([*neighbours[0], *neighbours[1]]))
            bridges.add(branch)
            del ends_by_node[nodes[0]], ends_by_node[nodes[1]]
    junctions += [Junction(ends) for ends in ends_by_node.values() if len(ends) > 2]
    return VesselGraph([branch for branch in branches if branch not in bridges], junctions)


def compute_turn_angle(first: BranchEnd, second: BranchEnd) -> float:
    """Return the change of direction, in degrees, of a vessel that arrives by `first` and leaves by `second`."""
    return compute_angle_between(-first.heading, second.heading)


def find_continuations(ends: Iterable[BranchEnd], max_turn_deg: float) -> list[tuple[BranchEnd, BranchEnd]]:
    """Greedily pair `ends` that turn by under `max_turn_deg`, the straightest and most similar in width first."""
    costs = {}
    for first, second in combinations(ends, 2):
        if (angle := compute_turn_angle(first, second)) < max_turn_deg and first.branch is not second.branch:
            width_mismatch = abs(math.log(first.branch.radius / second.branch.radius))
            costs[first, second] = angle + WIDTH_MISMATCH_COST_DEG * width_mismatch
    pairs: list[tuple[BranchEnd, BranchEnd]] = []
    for candidate in sorted(costs, key=costs.__getitem__):
        if not any(end in pair for pair in pairs for end in candidate):
            pairs.append(candidate)
    return pairs


def build_branch_chains(
    branches: Iterable[Branch], pairs: Iterable[tuple[BranchEnd, BranchEnd]]
) -> list[list[BranchEnd]]:
    """Link `branches` through the `pairs` of ends. Each chain lists the end by which it enters each of its branches."""
    partners = {end: other for pair in pairs for end, other in (pair, pair[::-1])}
    ends = [BranchEnd(branch, side) for branch in branches for side in (0, 1)]
    visited, chains = set(), []
    for first in sorted(ends, key=partners.__contains__):  # free ends first, then closed loops
        chain: list[BranchEnd] = []
        entry: BranchEnd | None = first
        while entry and entry.branch not in visited:
            visited.add(entry.branch)
            chain.append(entry)
            entry = partners.get(entry.opposite)
        if chain:
            chains.append(chain)
    return chains


def _get_node_key(end: BranchEnd) -> NodeKey:
    x, y, _ = end.branch.points[-end.side].tolist()
    return x, y


def _group_ends_by_node(branches: Iterable[Branch]) -> dict[NodeKey, list[BranchEnd]]:
    ends_by_node = defaultdict(list)
    for end in (BranchEnd(branch, side) for branch in branches for side in (0, 1)):
        ends_by_node[_get_node_key(end)].append(end)
    return dict(ends_by_node)


def _remove_spurs(branches: Sequence[Branch]) -> list[Branch]:
    ends_by_node = _group_ends_by_node(branches)

    def is_spur(branch: Branch) -> bool:
        free_end_count = sum(len(ends_by_node[_get_node_key(BranchEnd(branch, side))]) == 1 for side in (0, 1))
        min_side_branch_length = 4 + 1.5 * branch.points[[0, -1], 2].max()  # it must clear its parent's wall
        return len(branch.points) < (0, min_side_branch_length, MIN_ISOLATED_BRANCH_LENGTH_PX)[free_end_count]

    return [branch for branch in branches if not is_spur(branch)]


def _merge_consecutive_branches(branches: Sequence[Branch]) -> list[Branch]:
    pairs = [(ends[0], ends[1]) for ends in _group_ends_by_node(branches).values() if len(ends) == 2]
    return [
        Branch(np.concatenate([first.inward_points, *(end.inward_points[1:] for end in others)]))
        for first, *others in build_branch_chains(branches, pairs)
    ]


def _is_crossing_bridge(branch: Branch, near_ends: Sequence[BranchEnd], far_ends: Sequence[BranchEnd]) -> bool:
    if len(near_ends) != 2 or len(far_ends) != 2:
        return False
    length, radius = len(branch.points), branch.points[:, 2].max()
    if length <= radius + 2:
        return True
    # The smaller the crossing angle, the longer the overlap of the two vessels.
    angle = max(compute_angle_between(first.heading, second.heading) for first, second in (near_ends, far_ends))
    if length > 4 + 2.6 * radius / np.tan(np.radians(np.clip(angle, MIN_CROSSING_ANGLE_DEG, 90)) / 2):
        return False
    return any(
        compute_turn_angle(near_ends[0], first) < MAX_CROSSING_TURN_DEG
        and compute_turn_angle(near_ends[1], second) < MAX_CROSSING_TURN_DEG
        for first, second in (far_ends, far_ends[::-1])
    )

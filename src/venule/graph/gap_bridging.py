"""Detection of gaps that split one vessel in a mask: where it is faint, is crossed or is misclassified."""

import numpy as np
from scipy.spatial import KDTree

from venule.arrays import Mask
from venule.graph.branches import BranchEnd, VesselGraph
from venule.graph.curves import sample_image

MAX_GAP_PX = 48
MAX_BACKGROUND_GAP_PX = 16
"""The part of a gap that no vessel of any class covers."""
MAX_GAP_TURN_DEG = 30
"""Between each end's direction and the gap's."""
MAX_LOG_WIDTH_RATIO = 0.7
"""Between the two branches: a factor of 2."""
MIN_BRANCH_LENGTH_PX = 8
"""A shorter branch has no reliable direction."""
GAP_SAMPLE_COUNT = 12


def find_gap_bridges(graph: VesselGraph, all_vessels: Mask) -> list[tuple[BranchEnd, BranchEnd]]:
    """Pair the free ends that point at each other, the nearest first.

    Args:
        graph: The graph of one vessel class.
        all_vessels: The mask of every class, (rows, columns). A gap that it covers may be longer.
    """
    connected_ends = {end for junction in graph.junctions for end in junction.ends}
    ends = [
        end
        for branch in graph.branches
        for end in (BranchEnd(branch, 0), BranchEnd(branch, 1))
        if end not in connected_ends and len(branch.points) >= MIN_BRANCH_LENGTH_PX
    ]
    if len(ends) < 2:
        return []
    tips = np.array([end.inward_points[0, :2] for end in ends])
    directions, radii = -np.array([end.heading for end in ends]), np.array([end.branch.radius for end in ends])
    first, second = KDTree(tips).query_pairs(MAX_GAP_PX, output_type="ndarray").T
    gaps = tips[second] - tips[first]
    lengths = np.hypot(*gaps.T)
    projections = np.minimum((gaps * directions[first]).sum(axis=1), -(gaps * directions[second]).sum(axis=1))
    is_aligned = projections > np.cos(np.radians(MAX_GAP_TURN_DEG)) * lengths
    gap_points = tips[first, None] + np.linspace(0, 1, GAP_SAMPLE_COUNT)[:, None] * gaps[:, None]
    background_lengths = lengths * (1 - sample_image(all_vessels.view(np.uint8), gap_points).mean(axis=1))
    has_similar_widths = np.abs(np.log(radii[first] / radii[second])) < MAX_LOG_WIDTH_RATIO
    candidates = np.flatnonzero(is_aligned & (background_lengths < MAX_BACKGROUND_GAP_PX) & has_similar_widths)

    pairs: list[tuple[BranchEnd, BranchEnd]] = []
    for index in candidates[np.argsort(lengths[candidates], kind="stable")]:
        pair = ends[first[index]], ends[second[index]]
        if connected_ends.isdisjoint(pair) and pair[0].branch is not pair[1].branch:
            pairs.append(pair)
            connected_ends.update(pair)
    return pairs

"""Tracing a `VesselForest` from the masks of an `Anatomy`."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from venule.anatomy.anatomy import Anatomy
from venule.arrays import Array, Mask
from venule.biomarkers.vasculature import MEASUREMENT_GRID_SIZE, compute_coverage_maps, trace_vessels_by_class
from venule.graph.curves import resample_curve
from venule.graph.tree import Vessel
from venule.imaging.working_grid import WorkingGrid
from venule.review.vessel_forest import NODE_DTYPE, NodeClass, VesselForest

ULTRA_WIDE_GRID_SIZE = 2 * MEASUREMENT_GRID_SIZE
"""On the measurement grid, an ultra-wide image's small vessels would be under a pixel wide."""

# These lengths are in working-grid pixels.
NODE_SPACING = 4
MAX_JUNCTION_GAP = 5
"""From the end of a side branch to the wall of the vessel that it joins."""
MAX_UNDERPASS_LENGTH = 24
"""How far a side branch may be hidden under another vessel before it joins its parent."""
JUNCTION_COST = 300
"""Added to an edge that joins two centrelines, so that a centreline stays in one tree where it touches another."""
MAX_OWNER_DISTANCE = 6
"""From a pixel to the wall of the vessel that owns it. A pixel beyond this belongs to an isolated node."""
NEIGHBOUR_COUNT = 10
"""How many of the nearest nodes are candidates for a junction or a pixel."""


def trace_forest(anatomy: Anatomy) -> VesselForest:
    """Partition the vessel masks of `anatomy` into trees that start at the disc's rim.

    Vessels on the disc are trees of their own. `render_masks` of the result returns exactly the masks of `anatomy`.
    """
    grid_size = ULTRA_WIDE_GRID_SIZE if anatomy.field.is_ultra_wide else MEASUREMENT_GRID_SIZE
    grid, shape = WorkingGrid(anatomy.field, grid_size), anatomy.vessels.shape
    grid_pixel = 1 / grid.scale_factor
    centrelines = [
        _make_nodes(vessel, grid) for vessel in trace_vessels_by_class(compute_coverage_maps(anatomy, grid))[0]
    ]
    nodes = np.concatenate([np.empty(0, NODE_DTYPE), *centrelines])
    node_counts = [len(centreline) for centreline in centrelines]
    edges, costs = _link_centrelines(nodes, node_counts, anatomy.vessels, grid_pixel)

    origin = np.array(anatomy.disc.centre if anatomy.disc else np.divide(shape[::-1], 2))
    if anatomy.disc:
        is_outside = np.hypot(*(nodes["point"] - origin).T) > anatomy.disc.diameter / 2
        crosses_rim = is_outside[edges[:, 0]] != is_outside[edges[:, 1]]
        rim_edges = edges[crosses_rim & (costs == 0)]
        nodes["is_on_rim"][rim_edges[is_outside[rim_edges]]] = True
        edges, costs = edges[~crosses_rim], costs[~crosses_rim]
    no_indices = np.empty(0, np.int32)
    forest = VesselForest(np.array(shape), origin, grid_pixel, nodes, no_indices, no_indices, no_indices)
    forest = forest.link(edges, costs)

    artery, vein = (np.zeros(shape, bool) if mask is None else mask for mask in (anatomy.artery, anatomy.vein))
    for node_class, mask in zip(NodeClass, (anatomy.vessels & ~(artery | vein), artery, vein), strict=True):
        forest = assign_pixels(forest, mask, node_class)
    return forest


def assign_pixels(forest: VesselForest, mask: Mask, node_class: NodeClass) -> VesselForest:
    """Give each pixel of `mask` to the node of `node_class` whose vessel wall is nearest.

    Where two trees cross, both own the pixel. Each connected component of pixels that are far from every node gets
    an isolated node, so that it can be selected.
    """
    pixels = np.flatnonzero(mask).astype(np.int32)
    owners = np.full((len(pixels), 2), -1, np.int32)
    if len(pixels) and len(candidates := np.flatnonzero(forest.nodes["vessel_class"] == node_class)):
        # One query for each working-grid pixel keeps the time independent of the image's size.
        rows, columns = np.divmod(pixels, mask.shape[1])
        cells = rows // forest.grid_pixel * mask.size + columns // forest.grid_pixel
        _, samples, inverse = np.unique(cells, return_index=True, return_inverse=True)
        owners = _find_owners(forest, candidates, np.column_stack([columns[samples], rows[samples]]))[inverse]

    is_orphan, orphans = owners[:, 0] < 0, np.zeros(mask.shape, np.uint8)
    orphans.flat[pixels[is_orphan]] = 1
    _, labels, _, centroids = cv2.connectedComponentsWithStats(orphans)
    isolated = np.array([(point, forest.grid_pixel, node_class, False) for point in centroids[1:]], NODE_DTYPE)
    owners[is_orphan, 0] = len(forest.nodes) + labels.flat[pixels[is_orphan]] - 1
    return replace(
        forest,
        nodes=np.concatenate([forest.nodes, isolated]),
        parents=np.concatenate([forest.parents, np.full(len(isolated), -1, np.int32)]),
        pixels=np.concatenate([forest.pixels, pixels[np.nonzero(owners >= 0)[0]]]),
        owners=np.concatenate([forest.owners, owners[owners >= 0]]),
    )


def sample_mask(mask: Mask, points: Array) -> Mask:
    """Return the value of `mask` at the pixel nearest to each of `points`, (..., 2) as (x, y)."""
    indices = np.rint(points).astype(int).clip(0, np.subtract(mask.shape[::-1], 1))
    return mask[indices[..., 1], indices[..., 0]]


def _make_nodes(vessel: Vessel, grid: WorkingGrid) -> Array:
    # The mask's half width is inflated at junctions, where it would take pixels from the other vessel.
    radii = np.minimum(vessel.radii, np.quantile(vessel.radii, 0.8))
    samples = resample_curve(np.column_stack([vessel.points, radii]), NODE_SPACING)
    nodes = np.zeros(len(samples), NODE_DTYPE)
    nodes["point"], nodes["radius"] = grid.map_to_source(samples[:, :2]), samples[:, 2] / grid.scale_factor
    nodes["vessel_class"] = NodeClass[vessel.vessel_class.upper()] if vessel.vessel_class else NodeClass.UNCLASSIFIED
    return nodes


def _link_centrelines(
    nodes: Array, node_counts: Sequence[int], vessels: Mask, grid_pixel: float
) -> tuple[Array, Array]:
    """Return the edges along each centreline and from its ends to the vessels that they join, with their costs."""
    if not node_counts:
        return np.empty((0, 2), int), np.empty(0)
    centreline_ids = np.repeat(np.arange(len(node_counts)), node_counts)
    inner = np.flatnonzero(np.diff(centreline_ids) == 0)
    stops = np.cumsum(node_counts)
    ends = np.concatenate([stops - node_counts, stops - 1])

    # A side branch may pass under a vessel of the other class, so each end is extended while it stays on the mask.
    inward_steps = np.minimum(np.subtract(node_counts, 1), 3)
    tips = nodes["point"][ends]
    headings = tips - nodes["point"][ends + np.concatenate([inward_steps, -inward_steps])]
    headings /= np.hypot(*headings.T).clip(1e-6)[:, None]
    offsets = np.arange(0, MAX_UNDERPASS_LENGTH + 1, NODE_SPACING) * grid_pixel
    probes = tips[:, None] + offsets[:, None] * headings[:, None]
    is_reached = np.logical_and.accumulate(sample_mask(vessels, probes) | (offsets == 0), axis=1)
    ends = ends[np.nonzero(is_reached)[0]]
    distances, neighbours = _query_nodes(nodes, probes[is_reached], 2 * NEIGHBOUR_COUNT)
    gaps = distances - nodes["radius"][neighbours] - nodes["radius"][ends, None]
    gaps[centreline_ids[neighbours] == centreline_ids[ends, None]] = np.inf
    gaps[nodes["vessel_class"][neighbours] != nodes["vessel_class"][ends, None]] = np.inf
    junctions = np.column_stack([ends, neighbours[np.arange(len(ends)), gaps.argmin(axis=1)]])
    junctions = junctions[gaps.min(axis=1) < MAX_JUNCTION_GAP * grid_pixel]
    costs = np.repeat([0, JUNCTION_COST * grid_pixel], [len(inner), len(junctions)])
    return np.concatenate([np.column_stack([inner, inner + 1]), junctions]), costs


def _find_owners(forest: VesselForest, candidates: Array, points: Array) -> Array:
    """Return (points, 2): the nearest of `candidates`, and one of another tree that also covers the point, or -1."""
    distances, neighbours = _query_nodes(forest.nodes[candidates], points, NEIGHBOUR_COUNT)
    neighbours, indices = candidates[neighbours], np.arange(len(points))
    gaps, tree_ids = distances - forest.nodes["radius"][neighbours], np.cumsum(forest.parents < 0)
    first = neighbours[indices, gaps.argmin(axis=1)]
    other_gaps = np.where(tree_ids[neighbours] == tree_ids[first, None], np.inf, gaps)
    second = neighbours[indices, other_gaps.argmin(axis=1)]
    first[gaps.min(axis=1) > MAX_OWNER_DISTANCE * forest.grid_pixel] = -1
    second[other_gaps.min(axis=1) > 0] = -1
    return np.column_stack([first, second]).astype(np.int32)


def _query_nodes(nodes: Array, points: Array, count: int) -> tuple[Array, Array]:
    return KDTree(nodes["point"]).query(points, list(range(1, min(count, len(nodes)) + 1)))

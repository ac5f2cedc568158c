"""The edits of a `VesselForest`. Each returns a new forest. Points and widths are in image pixels."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from venule.arrays import Array, Mask
from venule.graph.curves import resample_curve, smooth_curve
from venule.review.forest_tracing import JUNCTION_COST, NODE_SPACING, assign_pixels, sample_mask
from venule.review.vessel_forest import NODE_DTYPE, NodeClass, VesselForest

MIN_CROSSING_ANGLE_DEG = 30
"""A stroke that meets a vessel at a smaller angle runs along it, and changes its class."""
STROKE_SMOOTHING = 6
"""The Gaussian sigma that removes hand tremor from a stroke's direction, in working-grid pixels."""
SUBPIXEL_BITS = 4


def swap_vessel(forest: VesselForest, selection: Mask) -> VesselForest:
    """Exchange artery and vein in the nodes of `selection`. An unclassified vessel becomes an artery."""
    nodes = forest.nodes.copy()
    is_artery = nodes["vessel_class"][selection] == NodeClass.ARTERY
    nodes["vessel_class"][selection] = np.where(is_artery, NodeClass.VEIN, NodeClass.ARTERY)
    return replace(forest, nodes=nodes).prune(np.ones(len(nodes), bool))


def remove_vessel(forest: VesselForest, selection: Mask) -> VesselForest:
    """Delete the nodes of `selection`. A vessel that crosses them keeps its pixels."""
    return forest.prune(~selection)


def erase_stroke(forest: VesselForest, points: Array, width: float) -> VesselForest:
    """Delete every pixel under the polyline `points`, (points, 2). A vessel that it cuts becomes two."""
    stroke = _rasterise_stroke(forest, points, width)
    is_kept = ~stroke.flat[forest.pixels]
    forest = replace(forest, pixels=forest.pixels[is_kept], owners=forest.owners[is_kept])
    is_cut = sample_mask(stroke, forest.nodes["point"])
    has_pixels = np.bincount(forest.owners, minlength=len(forest.nodes)) > 0
    parents = np.where(is_cut | is_cut[forest.parents], -1, forest.parents)
    return replace(forest, parents=parents).prune(has_pixels | ~is_cut)


def paint_stroke(forest: VesselForest, points: Array, width: float, node_class: NodeClass, fov: Mask) -> VesselForest:
    """Draw a vessel along a polyline.

    A vessel that the stroke runs along takes `node_class` over its whole width. One that the stroke crosses keeps
    its class, and the shared pixels become a crossing.

    Args:
        forest: The vessels before the stroke.
        points: (points, 2) as (x, y).
        width: Of the stroke.
        node_class: The class to paint.
        fov: The FOV mask, which clips the stroke.
    """
    path = resample_curve(np.vstack([points, points[-1]]), forest.grid_pixel)
    repainted = _find_parallel_nodes(forest, path, width / 2)
    nodes = forest.nodes.copy()
    nodes["vessel_class"][repainted] = node_class

    # The stroke reuses the nodes that it runs along, and adds nodes elsewhere.
    samples = resample_curve(path, NODE_SPACING * forest.grid_pixel)
    samples = samples[sample_mask(fov, samples)]
    added = np.array([(point, width / 2, node_class, False) for point in samples], NODE_DTYPE)
    chain, is_new = np.zeros(len(samples), int), np.ones(len(samples), bool)
    if len(repainted):
        distances, nearest = KDTree(nodes["point"][repainted]).query(samples)
        chain = repainted[nearest]
        is_new = distances > nodes["radius"][chain] + width / 2
    chain[is_new] = len(nodes) + np.arange(is_new.sum())
    links = np.column_stack([chain[:-1], chain[1:]])
    nodes = np.concatenate([nodes, added[is_new]])
    links = np.concatenate([links, _link_stroke_ends(nodes, chain)])
    costs = np.repeat([0, JUNCTION_COST * forest.grid_pixel], [len(forest.edges), len(links)])
    costs[len(forest.edges) :][(links >= len(forest.nodes)).all(axis=1)] = 0
    forest = replace(forest, nodes=nodes).link(np.concatenate([forest.edges, links]), costs)

    stroke = _rasterise_stroke(forest, points, width) & fov
    stroke.flat[forest.pixels[forest.nodes["vessel_class"][forest.owners] == node_class]] = False
    return assign_pixels(forest, stroke, node_class)


def to_fixed_point(points: Array) -> Array:
    """Convert (x, y) coordinates for an OpenCV drawing call with `shift=SUBPIXEL_BITS`."""
    return np.rint(points * 2**SUBPIXEL_BITS).astype(np.int32)


def _find_parallel_nodes(forest: VesselForest, path: Array, radius: float) -> Array:
    """Return the indices of the nodes that `path` runs along. Each connected run of nodes is decided as a whole."""
    points, count = forest.nodes["point"], len(forest.nodes)
    distances, nearest = KDTree(path).query(points)
    is_covered = distances < forest.nodes["radius"] + radius / 2
    is_covered |= distances < radius
    edges = forest.edges[is_covered[forest.edges].all(axis=1)]
    runs = connected_components(coo_array((np.ones(len(edges)), edges.T), (count, count)), directed=False)[1]
    tangents = np.gradient(smooth_curve(path, STROKE_SMOOTHING), axis=0)[nearest[edges[:, 0]]] @ (1, 1j)
    steps = (points[edges[:, 0]] - points[edges[:, 1]]) @ (1, 1j)
    is_parallel = np.abs(np.sin(np.angle(steps * tangents.conj()))) < np.sin(np.radians(MIN_CROSSING_ANGLE_DEG))
    votes = np.bincount(runs[edges[:, 0]], np.where(is_parallel, 1, -1), count)
    return np.flatnonzero(is_covered & (votes[runs] >= 0))


def _link_stroke_ends(nodes: Array, chain: Array) -> Array:
    """Return (edges, 2) from the two ends of `chain` to the vessels of the same class that they touch."""
    links = []
    for end in {*chain[:1], *chain[-1:]}:
        gaps = np.hypot(*(nodes["point"] - nodes["point"][end]).T) - nodes["radius"] - 2 * nodes["radius"][end]
        gaps[chain] = gaps[nodes["vessel_class"] != nodes["vessel_class"][end]] = np.inf
        if gaps.min() < 0:
            links.append((end, gaps.argmin()))
    return np.array(links, int).reshape(-1, 2)


def _rasterise_stroke(forest: VesselForest, points: Array, width: float) -> Mask:
    polyline = to_fixed_point(np.vstack([points, points[-1]]))  # The repeated point makes a single click a dot.
    canvas = np.zeros(forest.shape, np.uint8)
    return cv2.polylines(canvas, [polyline], False, (1,), max(1, round(width - 1)), shift=SUBPIXEL_BITS).view(bool)

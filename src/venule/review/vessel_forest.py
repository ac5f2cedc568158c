"""Vessel identities: a forest of centreline nodes, each of which owns mask pixels.

Masks alone cannot identify a vessel after an edit, because a swapped artery merges with every vein that it touches.
The forest is therefore traced once. Edits change the forest, and the masks are rendered from it.
"""

import io
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, depth_first_order, dijkstra

from venule.arrays import Array, Mask
from venule.errors import UsageError

type SelectionScope = Literal["tree", "branch", "segment"]
SELECTION_SCOPES: tuple[SelectionScope, ...] = ("tree", "branch", "segment")
MAX_CLICK_DISTANCE = 14
"""From a click to the nearest node, in working-grid pixels."""


class NodeClass(IntEnum):
    """The vessel class of a node. The values are stored in cached forests."""

    UNCLASSIFIED = 0
    ARTERY = 1
    VEIN = 2


NODE_DTYPE = np.dtype([("point", "f4", 2), ("radius", "f4"), ("vessel_class", "u1"), ("is_on_rim", "?")])
"""`point` is (x, y) and `radius` the mask's half width, in image pixels. A node on the disc's rim is always a root."""


class VesselMasks(NamedTuple):
    """Boolean masks with the image's shape. A crossing is set in both `artery` and `vein`."""

    vessels: Mask
    artery: Mask
    vein: Mask


class Segment(NamedTuple):
    """A centreline between bifurcations. Each field is the range of nodes that the scope of that name selects."""

    tree: slice
    branch: slice
    segment: slice


@dataclass(frozen=True, eq=False)
class VesselForest:
    """Nodes in depth-first order, so that every tree, branch and segment is a contiguous range.

    Attributes:
        shape: (rows, columns) of the image.
        origin: (x, y) that trees grow away from: the disc's centre, if there is a disc.
        grid_pixel: The size of one working-grid pixel, in image pixels.
        nodes: (nodes,) of `NODE_DTYPE`.
        parents: (nodes,) index of each node's parent, or -1 for a root.
        pixels: (pairs,) flat image indices. A pixel occurs once for each vessel that covers it.
        owners: (pairs,) index of the node that owns each of `pixels`.
    """

    shape: Array
    origin: Array
    grid_pixel: float
    nodes: Array
    parents: Array
    pixels: Array
    owners: Array

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Read a forest that `to_bytes` wrote."""
        with np.load(io.BytesIO(content)) as arrays:
            return cls(**{name: arrays[name][()] for name in arrays})

    def to_bytes(self) -> bytes:
        """Serialise the forest as a NumPy `.npz` archive."""
        np.savez_compressed(stream := io.BytesIO(), **{field.name: getattr(self, field.name) for field in fields(self)})
        return stream.getvalue()

    @property
    def edges(self) -> Array:
        """(edges, 2): each node that has a parent, and that parent."""
        children = np.flatnonzero(self.parents >= 0)
        return np.column_stack([children, self.parents[children]])

    @cached_property
    def segments(self) -> list[Segment]:
        """Every segment, in node order."""
        count, parents = len(self.nodes), self.parents.tolist()
        subtree_stops = list(range(1, count + 1))
        for node in reversed(range(count)):
            if (parent := parents[node]) >= 0:
                subtree_stops[parent] = max(subtree_stops[parent], subtree_stops[node])
        child_counts = np.bincount(self.edges[:, 1], minlength=count)
        starts = np.flatnonzero((self.parents < 0) | (child_counts[self.parents] > 1)).tolist()
        segments, tree = [], slice(0)
        for start, stop in zip(starts, [*starts[1:], count], strict=False):
            branch = slice(start, subtree_stops[start])
            tree = branch if parents[start] < 0 else tree
            segments.append(Segment(tree, branch, slice(start, stop)))
        return segments

    def select(self, point: Array, scope: SelectionScope = "tree") -> Mask:
        """Select the nodes that a click takes.

        Args:
            point: (x, y) of the click, in image pixels.
            scope: `tree` is the whole vessel from the disc's rim outward, `branch` the clicked segment with all that
                is distal to it, and `segment` only the part between two bifurcations.

        Returns:
            (nodes,) boolean.

        Raises:
            UsageError: No vessel lies within `MAX_CLICK_DISTANCE` of `point`.
        """
        distances = np.hypot(*(self.nodes["point"] - point).T)
        if not (distances <= MAX_CLICK_DISTANCE * self.grid_pixel).any():
            raise UsageError(f"there is no vessel at ({point[0]:.0f}, {point[1]:.0f}): click nearer to one")
        nearest = distances.argmin()
        selection = np.zeros(len(self.nodes), bool)
        selection[getattr(next(segment for segment in self.segments if nearest < segment.segment.stop), scope)] = True
        return selection

    def render_masks(self) -> VesselMasks:
        """Render the pixels of all nodes, of the arteries and of the veins."""
        masks, classes = np.zeros((3, self.shape.prod()), bool), self.nodes["vessel_class"][self.owners]
        masks[0, self.pixels] = masks[classes, self.pixels] = True
        return VesselMasks(*masks.reshape(3, *self.shape))

    def link(self, edges: Array, costs: Array) -> VesselForest:
        """Rebuild the trees as shortest paths from their roots.

        The roots are the nodes on the disc's rim and, in a connected component that has none, the end nearest to
        `origin`. Two trunks that touch therefore stay two trees.

        Args:
            edges: (edges, 2) undirected node indices. An edge between two vessel classes is ignored.
            costs: (edges,) added to the length of each edge, in image pixels.
        """
        count, points, classes = len(self.nodes), self.nodes["point"], self.nodes["vessel_class"]
        if not count:
            return self
        edges, first_indices = np.unique(edges.astype(np.int32), axis=0, return_index=True)
        weights = np.hypot(*(points[edges[:, 0]] - points[edges[:, 1]]).T) + costs[first_indices] + 1e-3
        is_valid = classes[edges[:, 0]] == classes[edges[:, 1]]
        graph = coo_array((weights[is_valid], edges[is_valid].T), (count, count)).tocsr()
        components = connected_components(graph, directed=False)[1]
        is_inner = np.bincount(edges[is_valid & (costs[first_indices] == 0)].ravel(), minlength=count) > 1
        ranked = np.lexsort((np.hypot(*(points - self.origin).T), is_inner, ~self.nodes["is_on_rim"]))
        best = ranked[np.unique(components[ranked], return_index=True)[1]]
        roots = np.union1d(best, np.flatnonzero(self.nodes["is_on_rim"]))
        parents = dijkstra(graph, False, roots, return_predecessors=True, min_only=True)[1]
        return replace(self, parents=parents.clip(-1)).prune(np.ones(count, bool))

    def prune(self, keep: Mask) -> VesselForest:
        """Delete the nodes that are not in `keep`, (nodes,), with their pixels, and restore depth-first order.

        A node whose parent is deleted, or is of another vessel class, becomes a root.
        """
        count, classes, kept = len(self.nodes), self.nodes["vessel_class"], np.flatnonzero(keep).astype(np.int32)
        has_parent = (self.parents >= 0) & keep[self.parents] & (classes[self.parents] == classes)
        parents = np.where(has_parent, self.parents, count).astype(np.int32)  # `count` is a virtual common root.
        tree = coo_array((np.ones(len(kept)), (parents[kept], kept)), (count + 1, count + 1))
        order = depth_first_order(tree, count, return_predecessors=False)[1:]
        new_indices = np.full(count + 1, -1, np.int32)
        new_indices[order] = np.arange(len(order))
        is_owned = keep[self.owners]
        return replace(
            self,
            nodes=self.nodes[order],
            parents=new_indices[parents[order]],
            pixels=self.pixels[is_owned],
            owners=new_indices[self.owners[is_owned]],
        )

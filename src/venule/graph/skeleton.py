"""Extraction of ordered centreline paths from a mask."""

import cv2
import numpy as np

from venule.arrays import Array, Mask
from venule.graph.curves import sample_image
from venule.graph.thinning import thin_mask

MIN_HOLE_AREA_PX = 30
"""A smaller hole is a central light reflex or a segmentation error, and would thin to a loop."""


def extract_skeleton_paths(mask: Mask) -> list[Array]:
    """Thin `mask`, (rows, columns), and split the skeleton at its junctions.

    Returns:
        Each path as (points, 3): x, y and the mask's half width. Paths that meet share their end point exactly.
    """
    filled = _fill_small_holes(np.pad(mask, 1))
    radii = cv2.distanceTransform(filled.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5) - 0.25
    flat_indices = np.flatnonzero(skeleton := thin_mask(filled))
    rows, columns = np.divmod(flat_indices, skeleton.shape[1])
    centres = _shift_to_ridge(np.column_stack([columns, rows]), radii) - 1
    points = np.column_stack([centres.clip(0, np.subtract(mask.shape[::-1], 1)), radii[rows, columns]])
    return [points[path] for path in _trace_paths(_find_neighbours(skeleton, flat_indices))]


def _fill_small_holes(mask: Mask) -> Mask:
    contours, hierarchy = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    parents = hierarchy[0, :, 3] if contours else ()
    holes = [contour for contour, parent in zip(contours, parents, strict=True) if parent >= 0]
    # Pick's theorem: a hole's contour runs through the pixels around it, so it encloses half of each of those too.
    small_holes = [hole for hole in holes if cv2.contourArea(hole) - len(hole) / 2 + 1 < MIN_HOLE_AREA_PX]
    return cv2.drawContours(mask.view(np.uint8), small_holes, -1, (1,), cv2.FILLED).view(bool)


def _shift_to_ridge(points: Array, radii: Array) -> Array:
    """Move `points` to the sub-pixel ridge of the distance transform `radii`, as thinning cuts the corners of bends."""
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    ring_radii = (radii[points[:, 1], points[:, 0]] / 2).clip(1, 3.5)
    ring_values = sample_image(radii, points[:, None] + ring_radii[:, None, None] * ring)
    # Across a ridge of slope 1, the ring's first moment is 2 / pi of the distance to the crest.
    return points + np.pi / 2 * ring_values @ ring / len(ring)


def _find_neighbours(skeleton: Mask, flat_indices: Array) -> Array:
    """Return (pixels, 8): each neighbour's position in `flat_indices`, or -1."""
    is_set, row_stride = skeleton.ravel(), skeleton.shape[1]
    positions = np.full(skeleton.size, -1, np.int32)
    positions[flat_indices] = np.arange(len(flat_indices))
    neighbours = []
    for row_step, column_step in ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)):
        neighbour = positions[flat_indices + row_step * row_stride + column_step]
        if row_step and column_step:  # a diagonal step that duplicates two straight steps would close a triangle
            neighbour[is_set[flat_indices + row_step * row_stride] | is_set[flat_indices + column_step]] = -1
        neighbours.append(neighbour)
    return np.transpose(neighbours)


def _trace_paths(neighbours: Array) -> list[list[int]]:
    is_interior = np.count_nonzero(neighbours >= 0, axis=1) == 2
    # The sum of an interior pixel's two neighbours, minus the previous pixel, is the next pixel.
    neighbour_sums, is_unvisited = neighbours.clip(0).sum(axis=1).tolist(), is_interior.tolist()
    is_node, paths = (~is_interior).tolist(), []

    def trace_path(previous: int, current: int) -> None:
        path = [previous, current]
        while is_unvisited[current]:
            is_unvisited[current] = False
            previous, current = current, neighbour_sums[current] - previous
            path.append(current)
        paths.append(path)

    nodes = np.flatnonzero(~is_interior)
    for node, node_neighbours in zip(nodes.tolist(), neighbours[nodes].tolist(), strict=True):
        for neighbour in node_neighbours:
            if neighbour >= 0 and (is_unvisited[neighbour] or (is_node[neighbour] and node < neighbour)):
                trace_path(node, neighbour)
    for start in np.flatnonzero(is_unvisited).tolist():  # the remaining pixels are on closed loops
        if is_unvisited[start]:
            is_unvisited[start] = False
            trace_path(start, int(neighbours[start].max()))
    return paths

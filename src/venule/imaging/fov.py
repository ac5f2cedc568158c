"""The field of view (FOV): the region of an image that shows retina."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from venule.arrays import Array, Mask, Point, Shape

MAX_ODD_BOX_SIDE_PX = 1500
"""A longer side of a bounding box is made even, so that `resize_image` can halve it, which is faster."""
CIRCLE_VERTEX_COUNT = 180


@dataclass(frozen=True, eq=False, repr=False)
class FieldOfView:
    """The region of an image that shows retina, as a polygon.

    Attributes:
        outline: (points, 2) as (x, y) in pixels, where (0, 0) is the top left corner of the image.
        shape: The image's (rows, columns).
        is_circular: Whether the camera's circular aperture was detected.
        has_multiple_regions: Whether another large region, such as a second eye, was excluded.
        is_ultra_wide: Whether the image is ultra-wide.
    """

    outline: Array
    shape: Shape
    is_circular: bool
    has_multiple_regions: bool
    is_ultra_wide: bool = False

    def __repr__(self) -> str:
        return f"FieldOfView(diameter={self.diameter:.0f}, is_circular={self.is_circular})"

    @property
    def field_type(self) -> str:
        """`standard` or `ultra_wide`, as in the column of that name."""
        return "ultra_wide" if self.is_ultra_wide else "standard"

    @cached_property
    def diameter(self) -> float:
        """The diameter of the minimum enclosing circle, in pixels: the aperture's, even if the image crops it."""
        return 2 * cv2.minEnclosingCircle(self.outline.astype(np.float32))[1]

    @cached_property
    def bounding_box(self) -> tuple[slice, slice]:
        """The image's rows and columns that contain the FOV."""
        left, top = np.floor(self.outline.min(axis=0)).astype(int).clip(0)
        right, bottom = np.ceil(self.outline.max(axis=0)).astype(int)
        return _build_box_slice(top, bottom, self.shape[0]), _build_box_slice(left, right, self.shape[1])

    def compute_signed_distances(self, points: Array) -> Array:
        """Return the distance in pixels from each (x, y) row of `points` to the outline, positive inside it."""
        outline = self.outline.astype(np.float32)
        return np.array([cv2.pointPolygonTest(outline, point, True) for point in (points + 0.5).tolist()])

    def restrict_to_circle(self, centre: Point, diameter: float) -> FieldOfView:
        """Return the part of this FOV that a circular aperture would show, as a standard FOV.

        Args:
            centre: The aperture's centre, in pixels. Each ray from it ends where it first leaves this FOV.
            diameter: The aperture's diameter, in pixels.
        """
        angles = np.linspace(0, 2 * np.pi, CIRCLE_VERTEX_COUNT, endpoint=False)
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        origin = np.add(centre, 0.5)
        radii = np.full(CIRCLE_VERTEX_COUNT, diameter / 2)
        if self.compute_signed_distances(np.array([centre]))[0] > 0:
            radii = np.minimum(radii, _measure_ray_lengths(self.outline - origin, directions))
        outline = (origin + directions * radii[:, None]).clip(0, self.shape[::-1])
        return FieldOfView(outline, self.shape, is_circular=True, has_multiple_regions=False)

    def to_mask(self, shape: Shape | None = None) -> Mask:
        """Return the FOV mask of the image, or of the image resized to `shape` (rows, columns)."""
        shape = shape or self.shape
        return rasterise_polygon(self.outline * np.divide(shape, self.shape)[::-1], shape)


def rasterise_polygon(outline: Array, shape: Shape) -> Mask:
    """Return a mask of `shape` that is true inside `outline`, which has the coordinates of `FieldOfView.outline`."""
    fraction_bits = 4
    mask = np.zeros(shape, np.uint8)
    points = np.rint((outline - 0.5) * 2**fraction_bits).astype(np.int32)
    cv2.fillPoly(mask, [points], (1,), shift=fraction_bits)
    return mask.view(bool)


def _measure_ray_lengths(outline: Array, directions: Array) -> Array:
    """Return the distance from the origin to the polygon `outline` along each unit vector of `directions`."""
    along = directions @ outline.T
    across = directions @ np.array([outline[:, 1], -outline[:, 0]])
    next_along, next_across = np.roll(along, -1, axis=1), np.roll(across, -1, axis=1)
    is_crossed = (across > 0) != (next_across > 0)
    distances = along + (next_along - along) * across / np.where(is_crossed, across - next_across, 1)
    return np.where(is_crossed & (distances > 0), distances, np.inf).min(axis=1)


def _build_box_slice(start: int, stop: int, image_length: int) -> slice:
    stop = min(stop, image_length)
    if stop - start > MAX_ODD_BOX_SIDE_PX and (stop - start) % 2:
        return slice(start, stop + 1) if stop < image_length else slice(max(0, start - 1), stop)
    return slice(start, stop)

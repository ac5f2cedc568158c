"""The working grid: the FOV cropped and scaled to a model's input size, and the mapping back to the source image."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from venule.arrays import Array, FloatArray, Mask, Point, Shape, UInt8Array
from venule.imaging.fov import FieldOfView, rasterise_polygon
from venule.imaging.resampling import resize_image, scale_shape

SIDE_MULTIPLE = 32
"""A grid is zero-padded at its bottom and right to a multiple of this, so that a network can halve it five times."""
MAX_NUMPY_COORDINATE_COUNT = 1000
"""OpenCV maps more coordinates than this faster, as NumPy broadcasts slowly over a last axis of length 2."""
RIM_WIDTH_FRACTION = 1 / 256
"""The fraction of its diameter over which the FOV fades into the background."""


@dataclass(frozen=True, eq=False)
class WorkingGrid:
    """A pixel grid that covers a source image's FOV at a chosen resolution.

    Attributes:
        fov: The source image's FOV.
        size: The FOV diameter, in grid pixels.
        window: The centre and side, in source pixels, of a square to which the grid is restricted.
    """

    fov: FieldOfView
    size: int
    window: tuple[Point, float] | None = None

    @classmethod
    def from_window(cls, fov: FieldOfView, centre: Point, side: float, grid_side: int) -> Self:
        """Build a grid that maps a square of `side` source pixels, around `centre`, to `grid_side` pixels."""
        return cls(fov, round(fov.diameter * grid_side / side), (centre, side))

    @classmethod
    def with_headroom(cls, fov: FieldOfView, size: int, headroom: float) -> Self:
        """Build a grid whose size is the FOV's diameter, clamped between `size` and `headroom * size`."""
        return cls(fov, round(min(max(fov.diameter, size), headroom * size)))

    @cached_property
    def fov_mask(self) -> Mask:
        """The FOV on the grid, eroded to exclude its fading rim."""
        mask = rasterise_polygon(self._grid_outline, self._unpadded_shape)
        width = 2 * max(1, round(self.size * RIM_WIDTH_FRACTION)) + 1
        structuring_element = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
        # OpenCV does not erode at an array's border. A side is padded only if the FOV ends there, as nothing fades at
        # the edge of the image or of the window.
        is_fov_edge = [
            (0 < span.start == fov_span.start, length > span.stop == fov_span.stop)
            for span, fov_span, length in zip(self.bounding_box, self.fov.bounding_box, self.fov.shape, strict=True)
        ]
        margins = np.array(is_fov_edge, int)
        eroded = cv2.erode(np.pad(mask, margins).view(np.uint8), structuring_element).view(bool)
        return self._add_padding(self._remove_padding(eroded[margins[0, 0] :, margins[1, 0] :]))

    def compute_central_mask(self, fraction: float) -> Mask:
        """Return the FOV on the grid, scaled by `fraction` about the grid's centre."""
        centre = np.divide(self._unpadded_shape[::-1], 2)
        outline = centre + fraction * (self._grid_outline - centre)
        return self._add_padding(rasterise_polygon(outline, self._unpadded_shape))

    @cached_property
    def bounding_box(self) -> tuple[slice, slice]:
        """The rows and columns of the source image that the grid covers."""
        if self.window is None:
            return self.fov.bounding_box
        centre, side = self.window
        rows, columns = (
            slice(max(fov_span.start, round(middle - side / 2)), min(fov_span.stop, round(middle + side / 2) + 1))
            for fov_span, middle in zip(self.fov.bounding_box, centre[::-1], strict=True)
        )
        return rows, columns

    @property
    def centre(self) -> Array:
        """The centre of the window, or else of the bounding box, as (x, y) in source pixels."""
        return np.array(
            self.window[0] if self.window else [(span.start + span.stop - 1) / 2 for span in self.bounding_box[::-1]]
        )

    @property
    def scale_factor(self) -> float:
        """Grid pixels per source pixel."""
        return self.size / self.fov.diameter

    def map_to_grid(self, points: Array) -> Array:
        """Map `points`, (..., 2) as (x, y), from source pixels to grid pixels."""
        return (points + 0.5 - self._origin) * self._axis_scales - 0.5

    def map_to_source(self, points: Array) -> Array:
        """Map `points`, (..., 2) as (x, y), from grid pixels to source pixels."""
        if points.size > MAX_NUMPY_COORDINATE_COUNT and points.dtype == np.float32:
            affine = np.column_stack([np.diag(1 / self._axis_scales), self.map_to_source(np.zeros(2))])
            return cv2.transform(points.reshape(1, -1, 2), affine).reshape(points.shape)
        return (points + 0.5) / self._axis_scales + self._origin - 0.5

    def resample_to_grid(self, image: Array) -> Array:
        """Resample `image`, which has the source's rows and columns and optionally channels, to the grid."""
        resized = resize_image(image[self.bounding_box], self._unpadded_shape, upscale_interpolation=cv2.INTER_CUBIC)
        return self._add_padding(resized)

    def resample_mask_to_grid(self, mask: Mask) -> UInt8Array:
        """Return the coverage of each grid pixel, from 0 to 255, by a mask of the source's shape."""
        coverage = mask[self.bounding_box].view(np.uint8) * np.uint8(255)
        return self._add_padding(resize_image(coverage, self._unpadded_shape))

    def resample_from_grid(self, other: WorkingGrid, values: Array) -> Array:
        """Resample `values` to this grid from `other`, which must have the same bounding box."""
        return self._add_padding(resize_image(other._remove_padding(values), self._unpadded_shape))

    def warp_from_grid(self, other: WorkingGrid, values: FloatArray) -> FloatArray:
        """Interpolate `values` on this grid from `other`, which has any bounding box and a similar or lower scale."""
        origin, unit = other.map_to_grid(self.map_to_source(np.array([[0, 0], [1, 1]])))
        affine = np.column_stack([np.diag(unit - origin), origin])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(values, affine, self.fov_mask.shape[::-1], flags=flags), np.float32)

    def resample_to_source(self, values: FloatArray) -> FloatArray:
        """Resample a probability map from the grid to the source's shape, with zeros outside the bounding box."""
        result = np.zeros(self.fov.shape, np.float32)
        np.clip(resize_image(self._remove_padding(values), self._box_shape), 0, 1, out=result[self.bounding_box])
        return result

    def threshold_to_source(self, values: Array, threshold: float) -> Mask:
        """Resample a map from the grid to the source's shape, and return where it is at least `threshold`."""
        mask = np.zeros(self.fov.shape, bool)
        resized = resize_image(self._remove_padding(values), self._box_shape)
        np.greater_equal(resized, threshold, out=mask[self.bounding_box])
        return mask

    def resample_to_bounding_box(self, values: FloatArray) -> FloatArray:
        """Resample a map of any range from the grid to the shape of `bounding_box`, by cubic interpolation."""
        resized = cv2.resize(self._remove_padding(values), self._box_shape[::-1], interpolation=cv2.INTER_CUBIC)
        return np.asarray(resized, np.float32)

    @cached_property
    def _box_shape(self) -> Shape:
        rows, columns = self.bounding_box
        return rows.stop - rows.start, columns.stop - columns.start

    @cached_property
    def _unpadded_shape(self) -> Shape:
        return scale_shape(self._box_shape, self.scale_factor)

    @cached_property
    def _origin(self) -> Array:
        return np.array([span.start for span in self.bounding_box[::-1]])

    @cached_property
    def _axis_scales(self) -> Array:
        """The scale factors along x and y, after the shape is rounded to whole pixels."""
        return np.divide(self._unpadded_shape, self._box_shape)[::-1]

    @property
    def _grid_outline(self) -> Array:
        return (self.fov.outline - self._origin) * self._axis_scales

    def _add_padding(self, values: Array) -> Array:
        padding = [(0, -length % SIDE_MULTIPLE) for length in self._unpadded_shape]
        return np.pad(values, padding + [(0, 0)] * (values.ndim - 2))

    def _remove_padding(self, values: Array) -> Array:
        return values[: self._unpadded_shape[0], : self._unpadded_shape[1]]

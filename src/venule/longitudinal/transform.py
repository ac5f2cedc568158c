"""A smooth map between two images of one eye."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike

from venule.arrays import Array, Shape
from venule.imaging.fov import FieldOfView
from venule.imaging.working_grid import WorkingGrid

MAX_DEGREE = 4
TERM_EXPONENTS = np.array([(degree - y, y) for degree in range(MAX_DEGREE + 1) for y in range(degree + 1)])
"""The exponents of x and y in each term, by increasing degree."""
INVERSE_ITERATION_COUNT = 25


@dataclass(frozen=True, eq=False)
class PolynomialMap:
    """A polynomial from one plane to another, in the variables `(point - centre) / radius`.

    Attributes:
        centre: The origin's x and y.
        radius: The distance from `centre` at which a variable is 1.
        coefficients: (terms, 2), in the order of `TERM_EXPONENTS`.
    """

    centre: Array
    radius: float
    coefficients: Array

    @classmethod
    def from_affine(cls, affine: Array, centre: Array, radius: float) -> Self:
        """Return the polynomial that equals a (2, 3) `affine` matrix."""
        coefficients = np.zeros((len(TERM_EXPONENTS), 2))
        coefficients[0], coefficients[1:3] = affine @ (*centre, 1), radius * affine[:, :2].T
        return cls(centre, radius, coefficients)

    def compute_terms(self, points: Array) -> Array:
        """Return the (points, terms) monomials of (points, 2) `points`."""
        x, y = (np.vander(axis, MAX_DEGREE + 1, increasing=True) for axis in ((points - self.centre) / self.radius).T)
        return x[:, TERM_EXPONENTS[:, 0]] * y[:, TERM_EXPONENTS[:, 1]]

    def __call__(self, points: Array) -> Array:
        """Map (..., 2) `points`."""
        return (self.compute_terms(points.reshape(-1, 2)) @ self.coefficients).reshape(points.shape)

    def compute_jacobians(self, points: Array) -> Array:
        """Return (points, 2, 2) central differences: the images of a unit step along x, and along y."""
        return np.stack([self(points + step / 2) - self(points - step / 2) for step in np.eye(2)], axis=1)

    def apply_inverse(self, points: Array) -> Array:
        """Return the preimages of (..., 2) `points` by fixed-point iteration, clipped to two radii from the centre."""
        inverse_linear, targets = np.linalg.inv(self.coefficients[1:3] / self.radius), points.reshape(-1, 2)
        bounds = self.centre - 2 * self.radius, self.centre + 2 * self.radius
        preimages = self.centre + (targets - self.coefficients[0]) @ inverse_linear
        for _ in range(INVERSE_ITERATION_COUNT):
            preimages = (preimages + (targets - self(preimages)) @ inverse_linear).clip(*bounds)
        return preimages.reshape(points.shape)

    def evaluate_on_grid(self, xs: Array, ys: Array) -> list[Array]:
        """Return the mapped x and y of every grid point, each as float32 (len(ys), len(xs))."""
        x_powers, y_powers = (
            np.vander((axis - origin) / self.radius, MAX_DEGREE + 1, increasing=True).astype(np.float32)
            for axis, origin in zip((xs, ys), self.centre, strict=True)
        )
        matrices = np.zeros((2, MAX_DEGREE + 1, MAX_DEGREE + 1), np.float32)
        matrices[:, TERM_EXPONENTS[:, 1], TERM_EXPONENTS[:, 0]] = self.coefficients.T
        return [y_powers @ matrix @ x_powers.T for matrix in matrices]


@dataclass(frozen=True, eq=False, repr=False)
class Transform:
    """The registration of a later image to an earlier one. Points are (x, y) in each image's own pixels.

    Attributes:
        grids: The earlier and the later working grid.
        forward_map: From the earlier working grid to the later.
        scale: The later image's pixels per pixel of the earlier.
        rotation_deg: The later image's clockwise rotation against the earlier.
        overlap: The fraction of the smaller field of view that both images show.
        error_px: The median residual between matched centrelines, in the earlier image's pixels.
    """

    grids: tuple[WorkingGrid, WorkingGrid]
    forward_map: PolynomialMap
    scale: float
    rotation_deg: float
    overlap: float
    error_px: float

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name):.3g}" for name in ("scale", "rotation_deg", "overlap", "error_px"))
        return f"Transform({', '.join(fields)})"

    def apply(self, points: ArrayLike) -> Array:
        """Map (..., 2) `points` of the later image to the earlier."""
        before, after = self.grids
        return before.map_to_source(self.forward_map.apply_inverse(after.map_to_grid(np.asarray(points, float))))

    def apply_inverse(self, points: ArrayLike) -> Array:
        """Map (..., 2) `points` of the earlier image to the later."""
        before, after = self.grids
        return after.map_to_source(self.forward_map(before.map_to_grid(np.asarray(points, float))))

    def warp(self, image: ArrayLike, shape: Shape | None = None) -> Array:
        """Resample an image or boolean mask of the later visit to the earlier image's pixels.

        Args:
            image: (rows, columns) or (rows, columns, channels). It may be a resized copy of the later image.
            shape: The (rows, columns) of a resized earlier image. The default is its full size.

        Returns:
            An array of the same type, which is zero outside either field of view.
        """
        pixels, (before, after) = np.asarray(image), self.grids
        shape = shape or before.fov.shape
        xs, ys = (
            (np.arange(side) + 0.5) * full_side / side - 0.5
            for side, full_side in zip(shape[::-1], before.fov.shape[::-1], strict=True)
        )
        origin = before.map_to_grid(np.zeros(2))
        spacing = before.map_to_grid(np.ones(2)) - origin
        grid_maps = self.forward_map.evaluate_on_grid(origin[0] + xs * spacing[0], origin[1] + ys * spacing[1])
        resize_factors = np.divide(pixels.shape[:2], after.fov.shape)[::-1]
        zero, one = ((after.map_to_source(np.full(2, value)) + 0.5) * resize_factors - 0.5 for value in (0.0, 1.0))
        map_x, map_y = (
            grid_map * np.float32(one[axis] - zero[axis]) + np.float32(zero[axis])
            for axis, grid_map in enumerate(grid_maps)
        )
        is_mask = pixels.dtype == bool
        source = _clear_background(pixels.view(np.uint8) * np.uint8(255) if is_mask else pixels, after.fov)
        warped = _clear_background(cv2.remap(source, map_x, map_y, cv2.INTER_LINEAR), before.fov)
        return warped > 127 if is_mask else warped


def _clear_background(pixels: Array, fov: FieldOfView) -> Array:
    return cv2.copyTo(pixels, fov.to_mask((pixels.shape[0], pixels.shape[1])).view(np.uint8))

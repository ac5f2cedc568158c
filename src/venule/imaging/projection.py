"""The stereographic projection of an ultra-wide image, as DICOM PS3.3 C.8.17.11 defines it."""

import math
from dataclasses import dataclass

import numpy as np

from venule.arrays import Array, Point


@dataclass(frozen=True)
class StereographicProjection:
    """The conformal map from a spherical eye to an image, which enlarges the retina away from `centre`.

    Attributes:
        centre: The image's centre, in pixels.
        pixel_angle: The angle that the central pixel subtends at the sphere's centre, in radians.
        radius_um: The sphere's radius, which is half the axial length.
    """

    centre: Point
    pixel_angle: float
    radius_um: float

    def compute_pixel_size(self, point: Point) -> float:
        """Return the microns per pixel at `point`, which is in pixels."""
        return self.radius_um * self.pixel_angle / (1 + (self.pixel_angle * math.dist(point, self.centre) / 2) ** 2)

    def compute_distance(self, first: Point, second: Point) -> float:
        """Return the length in microns of the shortest arc on the sphere between two points, which are in pixels."""
        chord = float(np.linalg.norm(self._map_to_sphere(first) - self._map_to_sphere(second)))
        return 2 * self.radius_um * math.asin(chord / 2)

    def _map_to_sphere(self, point: Point) -> Array:
        x, y = np.subtract(point, self.centre) * self.pixel_angle / 2
        return np.array([2 * x, 2 * y, 1 - x**2 - y**2]) / (1 + x**2 + y**2)

"""Regions of the retina, anchored to the landmarks so that they do not depend on the direction of gaze."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from venule.anatomy.anatomy import Anatomy
from venule.arrays import Array, Mask, Point, Shape
from venule.biomarkers.zones import Ring
from venule.imaging.working_grid import WorkingGrid

MAX_VESSEL_DISTANCE_DISC_RADII = 1.3
"""Retina further than this from any vessel is obscured by haze or flare. The foveal avascular zone is smaller."""
SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Zone:
    """An annulus, with its centre and its inner and outer radii in pixels."""

    centre: Point
    inner: float
    outer: float

    @classmethod
    def from_ring(cls, ring: Ring, centre: Point, pixels_per_unit: float) -> Self:
        """Place `ring` at `centre`, and multiply its radii by `pixels_per_unit`."""
        return cls(centre, ring.inner * pixels_per_unit, ring.outer * pixels_per_unit)

    def compute_distances(self, points: Array) -> Array:
        """Return the distance from the centre to each of `points`, (points, 2)."""
        return np.hypot(*(points - self.centre).T)

    def contains_points(self, points: Array) -> Mask:
        """Return whether each of `points`, (points, 2), is in the annulus, its edges included."""
        distances = self.compute_distances(points)
        return (self.inner <= distances) & (distances <= self.outer)

    def to_mask(self, shape: Shape) -> Mask:
        """Rasterise the annulus as a mask of `shape`."""
        canvas = np.zeros(shape, np.uint8)
        x, y, outer, inner = (round(value * 2**SUBPIXEL_BITS) for value in (*self.centre, self.outer, self.inner))
        cv2.circle(canvas, (x, y), outer, (1,), cv2.FILLED, shift=SUBPIXEL_BITS)
        if inner:
            cv2.circle(canvas, (x, y), inner, (0,), cv2.FILLED, shift=SUBPIXEL_BITS)
        return canvas.view(bool)

    def compute_visible_fraction(self, region: Mask) -> float:
        """Return the fraction of the whole annulus, including any part beyond the image, that is in `region`."""
        visible_area = np.count_nonzero(self.to_mask((region.shape[0], region.shape[1])) & region)
        return min(1, float(visible_area / (np.pi * (self.outer**2 - self.inner**2))))


@dataclass(frozen=True, eq=False)
class RetinalAxes:
    """The landmarks on the measurement grid."""

    disc: Point
    disc_radius: float
    fovea: Point | None
    superior_direction: Array | None
    """The unit normal of the disc-fovea axis that points superiorly. None without a fovea and a laterality."""

    @classmethod
    def from_anatomy(cls, anatomy: Anatomy, grid: WorkingGrid) -> Self | None:
        """Map the landmarks of `anatomy` to `grid`, or return None if it has no disc."""
        if anatomy.disc is None:
            return None
        disc = Point(*grid.map_to_grid(np.array(anatomy.disc.centre)).tolist())
        fovea = Point(*grid.map_to_grid(np.array(anatomy.fovea)).tolist()) if anatomy.fovea else None
        superior = None
        if fovea and anatomy.orientation.eye and fovea.x != disc.x:
            superior = np.array([fovea.y - disc.y, disc.x - fovea.x]) / np.hypot(*np.subtract(fovea, disc))
            superior *= np.sign(superior[1]) * (1 if anatomy.orientation.is_inverted else -1)
        return cls(disc, anatomy.disc.diameter / 2 * grid.scale_factor, fovea, superior)

    @property
    def disc_to_fovea_vector(self) -> Array:
        """The (x, y) offset of the fovea, which must be known."""
        assert self.fovea
        return np.subtract(self.fovea, self.disc)

    def compute_superior_mask(self, shape: Shape) -> Mask:
        """Return the superior hemifield as a mask of `shape`. `superior_direction` must be known."""
        assert self.superior_direction is not None
        rows, columns = (np.arange(side, dtype=np.float32) for side in shape)
        normal_x, normal_y = self.superior_direction.tolist()
        return (rows[:, None] - self.disc.y) * normal_y > (self.disc.x - columns) * normal_x


def contains_points(region: Mask, points: Array) -> Mask:
    """Return the value of `region` at the pixel nearest to each of `points`, (points, 2)."""
    columns, rows = np.rint(points).astype(np.intp).clip(0, np.subtract(region.shape[::-1], 1)).T
    return region[rows, columns]


def compute_distance_transform(mask: Mask) -> Array:
    """Return each pixel's distance to the nearest true pixel of `mask`."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def compute_visibility_mask(exposure_mask: Mask, vessel_distances: Array, disc_radius: float) -> Mask:
    """Remove from the well exposed retina every vessel-free circle that is large enough to be obscured.

    Args:
        exposure_mask: The well exposed retina, (rows, columns).
        vessel_distances: Each pixel's distance to the nearest vessel.
        disc_radius: In pixels.
    """
    max_distance = MAX_VESSEL_DISTANCE_DISC_RADII * disc_radius
    centres = exposure_mask & (vessel_distances > max_distance)
    return exposure_mask & (compute_distance_transform(centres) > max_distance) if centres.any() else exposure_mask

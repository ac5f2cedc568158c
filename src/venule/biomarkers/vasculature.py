"""From an `Anatomy`'s masks to traced and fitted vessels, on a measurement grid that is the same for every camera."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from venule.anatomy.anatomy import Anatomy
from venule.anatomy.quality_control import compute_exposure_mask
from venule.anatomy.visibility import MIN_VISIBILITY
from venule.arrays import Array, FloatArray, Mask, UInt8Array
from venule.biomarkers.calibre import VesselWidths, measure_widths
from venule.biomarkers.samples import VesselSamples
from venule.graph.curves import sample_image
from venule.graph.tree import VESSEL_CLASSES, Bifurcation, Vessel, VesselClass, trace_vessels
from venule.imaging.working_grid import WorkingGrid

MEASUREMENT_GRID_SIZE = 1024
HALF_COVERAGE = 127
"""Of 255: the threshold that preserves a mask's area."""
MIN_VESSEL_COVERAGE = 102
"""Of 255: the threshold for tracing. It is under a half, so that a line one pixel wide survives resampling."""


@dataclass(frozen=True, eq=False)
class Vasculature:
    """The vessels of one image, on the measurement grid.

    Attributes:
        grid: The measurement grid.
        coverage_maps: The result of `compute_coverage_maps`.
        vessels: The traced vessels of every class.
        bifurcations: Their bifurcations.
        widths: Each vessel's fitted widths.
        blur: The Gaussian sigma of the vessels' edges.
        visibility: The quality model's map, from 0 to 1.
        visible_mask: The part of the FOV that is well exposed and has at least `MIN_VISIBILITY`.
    """

    grid: WorkingGrid
    coverage_maps: Mapping[VesselClass | None, UInt8Array]
    vessels: Sequence[Vessel]
    bifurcations: Sequence[Bifurcation]
    widths: Mapping[Vessel, VesselWidths]
    blur: float
    visibility: FloatArray
    visible_mask: Mask

    @classmethod
    def from_anatomy(cls, pixels: UInt8Array, anatomy: Anatomy) -> Self:
        """Trace the masks of `anatomy`, and fit widths to the RGB image `pixels`, (rows, columns, 3)."""
        grid = WorkingGrid(anatomy.field, MEASUREMENT_GRID_SIZE)
        coverage_maps = compute_coverage_maps(anatomy, grid)
        vessels, bifurcations = trace_vessels_by_class(coverage_maps)
        green = np.asarray(cv2.extractChannel(pixels, 1))
        widths, blur = measure_widths(
            vessels,
            coverage_maps[None] >= MIN_VESSEL_COVERAGE,
            grid.fov_mask,
            lambda points: sample_image(green, grid.map_to_source(points)),
        )
        visibility = grid.fov_mask.astype(np.float32)
        # An ungradable image is measured only with a user's vessel mask, which overrules the quality model.
        if anatomy.visibility and anatomy.visibility.is_gradable:
            visibility = anatomy.visibility.resample_to_grid(grid)
        visible_mask = compute_exposure_mask(pixels, grid) & (visibility >= MIN_VISIBILITY)
        return cls(grid, coverage_maps, vessels, bifurcations, widths, blur, visibility, visible_mask)

    @cached_property
    def calibres(self) -> VesselSamples:
        """All the fitted widths, as one table."""
        widths = [self.widths[vessel] for vessel in self.vessels]
        return VesselSamples.from_vessels(
            self.vessels, [fits.point_indices for fits in widths], [fits.values for fits in widths]
        )

    @cached_property
    def contrasts(self) -> Array:
        """The contrast at each of `calibres`."""
        return np.concatenate([np.empty(0), *(self.widths[vessel].contrasts for vessel in self.vessels)])

    @cached_property
    def crossings(self) -> Array:
        """The points, (crossings, 2), where an artery's centreline meets a vein's."""
        canvases = {vessel_class: np.zeros(self.visible_mask.shape, np.uint8) for vessel_class in VESSEL_CLASSES}
        for vessel_class, canvas in canvases.items():
            vessels = (vessel for vessel in self.vessels if vessel.vessel_class == vessel_class)
            cv2.polylines(canvas, [np.rint(vessel.points).astype(np.int32) for vessel in vessels], False, (1,), 2)
        contours = cv2.findContours(canvases["artery"] & canvases["vein"], cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[
            0
        ]
        return np.reshape([contour.mean(axis=(0, 1)) for contour in contours], (-1, 2))


def compute_coverage_maps(anatomy: Anatomy, grid: WorkingGrid) -> dict[VesselClass | None, UInt8Array]:
    """Resample the masks of `anatomy` to `grid`, as the fraction of each pixel that is vessel, from 0 to 255.

    Returns:
        The map of all vessels under the key None, and of each class if the vessels are classified.
    """
    masks: dict[VesselClass | None, Mask | None] = {
        None: anatomy.vessels,
        "artery": anatomy.artery,
        "vein": anatomy.vein,
    }
    return {
        vessel_class: grid.resample_mask_to_grid(mask & anatomy.vessels) * grid.fov_mask
        for vessel_class, mask in masks.items()
        if mask is not None
    }


def trace_vessels_by_class(
    coverage_maps: Mapping[VesselClass | None, UInt8Array],
) -> tuple[list[Vessel], list[Bifurcation]]:
    """Trace arteries, veins and unclassified vessels separately, so that adjacent ones do not merge.

    Args:
        coverage_maps: The result of `compute_coverage_maps`.
    """
    masks = {vessel_class: coverage >= MIN_VESSEL_COVERAGE for vessel_class, coverage in coverage_maps.items()}
    all_vessels = masks[None]
    if "artery" in masks:
        classified = cv2.add(coverage_maps["artery"], coverage_maps["vein"])
        masks[None] = cv2.subtract(coverage_maps[None], classified) >= MIN_VESSEL_COVERAGE
    trees = [trace_vessels(mask, vessel_class, all_vessels) for vessel_class, mask in masks.items() if mask.any()]
    vessels = [vessel for tree in trees for vessel in tree.vessels]
    return vessels, [bifurcation for tree in trees for bifurcation in tree.bifurcations]

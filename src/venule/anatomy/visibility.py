"""Where in an image the vessels can be seen, as the quality model predicts it."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from venule.arrays import FloatArray, Point, UInt8Array
from venule.graph.curves import sample_image
from venule.imaging.fov import FieldOfView
from venule.imaging.working_grid import WorkingGrid
from venule.models.predictors import Predictor

MIN_VISIBILITY = 0.5
"""Of a visible pixel. `benchmarks.fit_quality` calibrates the model to it."""
MIN_GRADABLE_SCORE = 0.55
"""Chosen on DeepDRiD's training split, where few clear images score less, and most ungradable ones do."""
MIN_LANDMARK_VISIBILITY = 1 / 3
"""Below it, two images often differ by over 5% in the disc-to-fovea distance, or by 0.1 in the cup-to-disc ratio."""
MIN_FULL_FOV_AREA_FRACTION = 0.62
"""Of the circle with the FOV's diameter. A square has this much, and so has a FOV that a camera crops."""


@dataclass(frozen=True, eq=False, repr=False)
class VisibilityMap:
    """The fraction of the vessels near each point that can be seen, from 0 to 1.

    Attributes:
        grid: The quality model's working grid.
        values: The map on `grid`, (rows, columns). It is 0 outside the FOV.
    """

    grid: WorkingGrid
    values: FloatArray

    @cached_property
    def score(self) -> float:
        """The image's `quality`: the mean over the FOV, times `fov_completeness`."""
        return cv2.mean(self.values, self.grid.fov_mask.view(np.uint8))[0] * self.fov_completeness

    @property
    def fov_completeness(self) -> float:
        """From 0 to 1. It is below 1 only if the FOV's area is under `MIN_FULL_FOV_AREA_FRACTION`."""
        full_area = MIN_FULL_FOV_AREA_FRACTION * np.pi * self.grid.size**2 / 4
        return min(1, int(np.count_nonzero(self.grid.fov_mask)) / full_area) ** 2

    @property
    def is_gradable(self) -> bool:
        """Whether `score` reaches `MIN_GRADABLE_SCORE`."""
        return self.score >= MIN_GRADABLE_SCORE

    def shows_landmark(self, point: Point) -> bool:
        """Return whether the visibility at `point`, in source pixels, reaches `MIN_LANDMARK_VISIBILITY`."""
        return bool(sample_image(self.values, self.grid.map_to_grid(np.array([point])))[0] >= MIN_LANDMARK_VISIBILITY)

    def resample_to_grid(self, grid: WorkingGrid) -> FloatArray:
        """Return the map on another `grid` of the same image, without the fall to 0 at this grid's own FOV edge."""
        extended = np.asarray(cv2.dilate(self.values, np.ones((5, 5), np.uint8)), np.float32)
        return np.asarray(grid.warp_from_grid(self.grid, extended) * grid.fov_mask, np.float32)


def predict_visibility(pixels: UInt8Array, fov: FieldOfView, model: Predictor) -> VisibilityMap:
    """Run the quality `model` on the RGB source image `pixels`, (rows, columns, 3), within `fov`."""
    grid = WorkingGrid(fov, model.card.working_size)
    return VisibilityMap(grid, model.predict(grid.resample_to_grid(pixels), grid)["visibility"])

"""An image and its targets on the working grid, from which training patches are cut."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from numpy.random import Generator

from venule.arrays import Array, FloatArray, Mask, UInt8Array
from venule.evaluation.examples import Example
from venule.filters.degradation import Degradation
from venule.imaging.resampling import resize_image, scale_shape
from venule.imaging.working_grid import WorkingGrid
from venule.models.diffusion import build_overview
from venule.models.preprocessing import build_network_input
from venule.training.targets import TrainingTarget, build_target, has_centre_label_only

MAX_GRID_DEGRADATION_SCALE = 1.2
"""An image that is enlarged more is degraded at its own size: enlarged sensor noise resembles vessels."""
MIN_GUIDE_LEVEL = 102
"""Of 255. Below one half, so that resampling does not break thin vessels."""


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """One example on the working grid. The arrays have the grid's rows and columns."""

    example: Example
    grid: WorkingGrid
    pixels: UInt8Array
    """The RGB image, never degraded."""
    inputs: Array
    """(rows, columns, channels) in float16, which halves a dataset's memory."""
    targets: UInt8Array
    """(rows, columns, outputs): the labelled fraction of each pixel, from 0 to 255."""
    weights: UInt8Array
    """Likewise, the fraction of each pixel whose target is known."""
    fingerprint: str
    is_pseudo_labelled: bool = False
    hard_negatives: Array | None = None
    """(points, 2) as (x, y): the teacher's false positives, near which most patches are centred."""
    guides: Sequence[Array] = ()
    """The maps of the labels that losses need, each (rows, columns, outputs)."""

    patch_scale: float = 1
    """Pixels of the working grid for each pixel of a patch."""

    _ground_truth: dict[str, TrainingTarget] = field(default_factory=dict)

    def load_ground_truth(self, layers: Sequence[str]) -> dict[str, TrainingTarget]:
        """Return those of `layers` that can be scored, on the image's grid and inside its FOV. They are read once."""
        if not self._ground_truth:
            labelled = self.example.load_image()
            fov_mask = labelled.get_label("field") if labelled.has_label("field") else self.grid.fov.to_mask()
            for layer in layers:
                if labelled.has_label(layer) and not has_centre_label_only(labelled, layer):
                    truth, known = build_target(labelled, layer)
                    self._ground_truth[layer] = TrainingTarget(truth, known & fov_mask)
        return self._ground_truth

    @cached_property
    def overview(self) -> FloatArray:
        """The reduced whole image that ESDiff's degradation module takes."""
        return build_overview(self.inputs)

    def with_guides(self, guide_builders: Sequence[Callable[[Mask], Array]]) -> TrainingSample:
        """Return a copy whose `guides` has a map of the targets from each of `guide_builders`."""
        labels = np.moveaxis(self.targets > MIN_GUIDE_LEVEL, 2, 0)
        return replace(
            self,
            guides=[
                np.dstack([build_guide(np.ascontiguousarray(label)) for label in labels])
                for build_guide in guide_builders
            ],
        )

    def with_degradation(self, degradation: Degradation, preprocessing: str, random: Generator) -> TrainingSample:
        """Return a copy whose `inputs` are the degraded image, pre-processed by `preprocessing`."""
        if self.grid.scale_factor > MAX_GRID_DEGRADATION_SCALE and not self.grid.window:
            degraded = self.grid.resample_to_grid(
                degradation.apply(self.example.load_image().pixels, self.grid.fov.to_mask(), random)
            )
        else:
            degraded = degradation.apply(self.pixels, self.grid.fov_mask, random)
        return self._replace_inputs(degraded, preprocessing)

    def reduce_resolution(self, diameter: float, working_size: int, preprocessing: str) -> TrainingSample:
        """Return the sample as inference would see its image with a FOV of `diameter` pixels, with the same targets."""
        if diameter >= min(self.grid.fov.diameter, self.grid.size):
            return self
        reduced = resize_image(self.pixels, scale_shape(self.pixels.shape, diameter / self.grid.size))
        enlarged = resize_image(reduced, self.grid.fov_mask.shape, upscale_interpolation=cv2.INTER_CUBIC)
        return replace(self._replace_inputs(enlarged, preprocessing), patch_scale=self.grid.size / working_size)

    def _replace_inputs(self, pixels: UInt8Array, preprocessing: str) -> TrainingSample:
        inputs = to_float16(build_network_input(pixels, self.grid, preprocessing))
        hint_channels = self.inputs[..., inputs.shape[2] :]
        return replace(self, inputs=np.dstack([inputs, hint_channels]) if hint_channels.size else inputs)


def to_float16(values: FloatArray) -> Array:
    """Convert `values` with torch, which is several times as fast at it as NumPy."""
    return torch.from_numpy(values).half().numpy()

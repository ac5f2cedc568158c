"""Sample batches of patches. A batch depends only on the seed, the step and the process index."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from venule.arrays import Array, FloatArray
from venule.filters.degradation import Degradation
from venule.models.preprocessing import HINT_CHANNEL_COUNT
from venule.training.augmentation import augment_patch, reduce_resolution, sample_log_uniform
from venule.training.recipe import Augmentation, Recipe
from venule.training.samples import TrainingSample

ROTATIONS_DEG = {"six": (0, 90, 180), "flips": (0, 180)}
"""By the value of `augmentation.poses`. Each rotation is also mirrored."""
FLIPS = ((), (0, 1), (0,), (1,))
"""The axes that are reversed in each of up to four views of an image."""
PLAIN_AUGMENTATION = Augmentation(poses="six")
"""No interpolation or photometric change, so that the network also trains on pixels as inference supplies them."""
LANE_COUNT, COPIES_PER_LANE = 12, 6
"""Consecutive steps take their degraded copies from different lanes. With a loader count that divides `LANE_COUNT`,
each copy is made by one loader alone."""
HARD_NEGATIVE_PROBABILITY = 0.8
"""The fraction of an image's patches that are centred near one of its hard negatives, if it has any."""
MIN_FOV_DIAMETER_PX = 480
"""Of the lowest-resolution camera that is simulated."""


class Batch(NamedTuple):
    """The tensors of one step, each (patches, channels, rows, columns)."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor
    guides: Sequence[Tensor]

    def flip(self, axes: Sequence[int]) -> Batch:
        """Reverse every tensor along `axes`, where 0 is the rows and 1 the columns."""
        dimensions = [axis + 2 for axis in axes]
        inputs, targets, weights, *guides = (tensor.flip(dimensions) for tensor in (*self[:3], *self.guides))
        return Batch(inputs, targets, weights, guides)


class Patch(NamedTuple):
    """The arrays of one patch, each (rows, columns, channels). `auxiliary` is the FOV mask or the clean image."""

    inputs: FloatArray
    targets: FloatArray
    weights: FloatArray
    guides: Sequence[FloatArray]
    auxiliary: FloatArray


class PatchSampler:
    """Cuts randomly placed and augmented patches from `samples`, as `recipe` specifies."""

    def __init__(self, samples: Sequence[TrainingSample], recipe: Recipe) -> None:
        self._samples, self._recipe = samples, recipe
        self._probabilities = _compute_sample_probabilities(samples, recipe)
        self._copies: dict[tuple[int, int], TrainingSample] = {}

    def sample_batch(self, step: int, process_index: int = 0) -> Batch:
        """Return the batch of `step` for the process with `process_index`."""
        random = np.random.default_rng([self._recipe.seed, step, process_index])
        return stack_patches([self._sample_patch(sample, random) for sample in self.draw_samples(step, random)])

    def choose_indices(self, count: int, random: Generator) -> Array:
        """Draw `count` sample indices, with replacement, weighted by source."""
        return random.choice(len(self._samples), count, p=self._probabilities)

    def draw_samples(self, step: int, random: Generator) -> list[TrainingSample]:
        """Draw the sample, or degraded copy, that each patch of `step` is cut from."""
        probability = self._recipe.augmentation.degradation + self._recipe.augmentation.reduction
        return [
            self._get_degraded_copy(step, random)
            if probability and random.random() < probability
            else self._samples[index]
            for index in self.choose_indices(self._recipe.batch, random)
        ]

    def sample_restoration_patch(self, sample: TrainingSample, random: Generator) -> Patch:
        """Cut a patch whose `auxiliary` is the clean RGB image, from 0 to 1."""
        patch = self._extract_patch(sample, sample.pixels, self._recipe.augmentation, random)
        return patch._replace(auxiliary=patch.auxiliary / np.float32(255) * patch.inputs[..., 3:4])

    def _sample_patch(self, sample: TrainingSample, random: Generator) -> Patch:
        settings = self._recipe.augmentation
        if settings.plain and random.random() < settings.plain:
            settings = PLAIN_AUGMENTATION
        patch = self._extract_patch(sample, sample.grid.fov_mask[..., None], settings, random)
        inputs, hints = np.split(
            patch.inputs, [patch.inputs.shape[2] - HINT_CHANNEL_COUNT * self._recipe.hints], axis=2
        )
        if (probability := self._recipe.augmentation.coarse) and random.random() < probability:
            diameter = random.uniform(MIN_FOV_DIAMETER_PX, max(MIN_FOV_DIAMETER_PX, sample.grid.size))
            if diameter < min(sample.grid.fov.diameter, sample.grid.size):
                inputs = reduce_resolution(inputs, sample.grid.size / diameter)
        inputs, targets = augment_patch(inputs, patch.targets, patch.auxiliary, settings, random)
        return patch._replace(inputs=np.dstack([inputs, hints]), targets=targets)

    def _extract_patch(
        self, sample: TrainingSample, auxiliary: Array, settings: Augmentation, random: Generator
    ) -> Patch:
        side, centre = self._recipe.patch, _sample_centre(sample, self._recipe.augmentation.shift, random)
        angle, scale = (
            _sample_angle(settings.poses, random),
            sample.patch_scale * sample_log_uniform(random, settings.zoom),
        )
        matrix = cv2.getRotationMatrix2D((0, 0), angle, scale)[:, :2]
        matrix[:, 0] *= random.choice((-1, 1))
        layers = sample.inputs, sample.targets, sample.weights, auxiliary
        inputs, targets, weights, auxiliary = (_warp_window(layer, centre, matrix, side) for layer in layers)
        guides = [_warp_window(guide, centre, matrix, side, cv2.INTER_NEAREST) for guide in sample.guides]
        # At the border of the labelled region, a target is a fraction of the labelled part of its pixel.
        return Patch(
            inputs, (targets / np.maximum(weights, 1)).clip(0, 1), weights / np.float32(255), guides, auxiliary
        )

    def _get_degraded_copy(self, step: int, random: Generator) -> TrainingSample:
        """Return a copy from a sliding window of numbered ones. Each is slow to build, so it serves several steps."""
        recipe, settings = self._recipe, self._recipe.augmentation
        lane_step, lane = divmod(step, LANE_COUNT)
        probability = settings.degradation + settings.reduction
        working_size = recipe.working_size or self._samples[0].grid.size
        oldest_index = int(
            lane_step * recipe.batch * probability * (recipe.patch / (recipe.headroom * working_size)) ** 2
        )
        self._copies = {key: copy for key, copy in self._copies.items() if key[0] != lane or key[1] >= oldest_index}
        if (key := (lane, oldest_index + int(random.integers(COPIES_PER_LANE)))) not in self._copies:
            generator = np.random.default_rng(np.random.SeedSequence(recipe.seed, spawn_key=key))
            original = self._samples[self.choose_indices(1, generator)[0]]
            if generator.random() < settings.reduction / probability:
                diameter = MIN_FOV_DIAMETER_PX * max(1, working_size / MIN_FOV_DIAMETER_PX) ** generator.random() ** 2
                self._copies[key] = original.reduce_resolution(diameter, working_size, recipe.preprocessing)
            else:
                self._copies[key] = original.with_degradation(
                    Degradation.sample_strengths(generator), recipe.preprocessing, generator
                )
        return self._copies[key]


def stack_patches(patches: Sequence[Patch]) -> Batch:
    """Stack `patches` into a batch, without their `auxiliary` arrays."""
    inputs, targets, weights, guides, _ = zip(*patches, strict=True)
    return Batch(
        stack_images(inputs),
        stack_images(targets),
        stack_images(weights),
        [*map(stack_images, zip(*guides, strict=True))],
    )


def stack_images(images: Sequence[FloatArray]) -> Tensor:
    """Stack (rows, columns, channels) arrays into a channels-last (images, channels, rows, columns) tensor."""
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def _compute_sample_probabilities(samples: Sequence[TrainingSample], recipe: Recipe) -> Array:
    """Give each source equal probability, whatever its image count, before `emphasis` and `unlabelled_share`."""
    sources = [
        (sample.example.dataset, sample.example.centres is None, sample.is_pseudo_labelled) for sample in samples
    ]
    source_sizes = Counter(sources)
    probabilities = np.array([recipe.emphasis.get(source[0], 1) / source_sizes[source] for source in sources])
    if (is_pseudo_labelled := np.array([sample.is_pseudo_labelled for sample in samples])).any():
        fraction = recipe.unlabelled_share
        probabilities[is_pseudo_labelled] *= (
            fraction
            / (1 - fraction)
            * probabilities[~is_pseudo_labelled].sum()
            / probabilities[is_pseudo_labelled].sum()
        )
    return probabilities / probabilities.sum()


def _sample_angle(poses: str, random: Generator) -> float:
    if poses == "level":  # near upright or inverted, with an occasional large tilt
        return float(random.choice((0, 180)) + random.normal(0, 12 if random.random() < 0.85 else 60))
    return float(random.uniform(0, 360) if poses == "any" else random.choice(ROTATIONS_DEG[poses]))


def _sample_centre(sample: TrainingSample, shift: float | None, random: Generator) -> Array:
    if shift is not None:
        grid_centre, sides = sample.grid.map_to_grid(sample.grid.centre), np.array(sample.grid.fov_mask.shape[::-1])
        return np.rint(grid_centre + random.uniform(-shift, shift, 2) * sides.max()).clip(0, sides - 1).astype(int)
    if sample.hard_negatives is not None and random.random() < HARD_NEGATIVE_PROBABILITY:
        return (random.choice(sample.hard_negatives) + random.integers(-32, 33, 2)).clip(
            0, np.array(sample.grid.fov_mask.shape[::-1]) - 1
        )
    while True:
        row, column = random.integers(sample.grid.fov_mask.shape)
        if sample.grid.fov_mask[row, column]:
            return np.array([column, row])


def _warp_window(
    layers: Array, centre: Array, matrix: Array, side: int, interpolation: int = cv2.INTER_LINEAR
) -> FloatArray:
    """Sample a square around `centre` (x, y). `matrix` maps offsets in the square to offsets in `layers`."""
    radius = int(np.abs(matrix).sum(axis=1).max() * side / 2) + 2
    (left, top), (right, bottom) = (centre - radius).clip(0), centre + radius + 1
    window = layers[top:bottom, left:right]
    # torch converts float16 several times as fast as NumPy.
    window = window.view(np.uint8) if window.itemsize == 1 else torch.from_numpy(window).float().numpy()
    shift = centre - (left, top) - matrix @ np.full(2, side // 2)  # an integer, so right-angle rotations do not blur
    flags = interpolation | cv2.WARP_INVERSE_MAP
    patch = cv2.warpAffine(window, np.column_stack([matrix, shift]), (side, side), flags=flags)
    return np.asarray(patch, np.float32).reshape(side, side, -1)

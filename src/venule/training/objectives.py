"""The batch and the loss of each training step, for segmentation and for restoration."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from venule.arrays import Array, FloatArray
from venule.filters.degradation import Degradation
from venule.methods import LOSSES
from venule.methods.esdiff import compute_contrast_loss, compute_image_loss, compute_noise_loss
from venule.methods.losses import compute_total_loss
from venule.models.diffusion import DIFFUSION_STEP_COUNT, NOISE_SCHEDULE, OVERVIEW_SIZE, SIGNAL_SCHEDULE
from venule.system import map_in_threads
from venule.training.augmentation import sample_log_uniform
from venule.training.patches import Batch, Patch, PatchSampler, stack_images, stack_patches
from venule.training.recipe import Recipe
from venule.training.samples import TrainingSample

type Forward = Callable[..., Any]
type OverviewPair = tuple[FloatArray, FloatArray]
"""The overviews of a degraded image and of the clean one."""

COLOUR_BALANCE_SIGMAS = (0.4, 0.5, 1)
"""The relative variation of red, green and blue gain between cameras."""


class SegmentationObjective(Dataset[Any]):
    """A dataset whose item `step` is that step's batch, so that loader processes can build batches ahead."""

    def __init__(self, samples: Sequence[TrainingSample], recipe: Recipe, process_index: int = 0) -> None:
        self._recipe, self._process_index = recipe, process_index
        self._losses = [LOSSES[name](sample.targets[..., 0] > 127 for sample in samples) for name in recipe.loss]
        guides = [loss.build_guide for loss in self._losses if loss.build_guide]
        self._samples = map_in_threads(lambda sample: sample.with_guides(guides), samples)
        self._sampler = PatchSampler(self._samples, recipe)

    def __getitem__(self, step: int) -> Any:
        return self._sampler.sample_batch(step, self._process_index)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_losses"}  # loaders need no losses

    def compute_loss(self, network: Forward, batch: Any) -> Tensor:
        """Return the recipe's loss for `network` on `batch`."""
        return compute_total_loss(self._losses, network(batch.inputs), batch.targets, batch.weights, batch.guides)


class RestorationBatch(NamedTuple):
    """The degraded patches, with the clean and noisy images, time steps and overviews that `ESDiff` takes."""

    patches: Batch
    clean: Tensor
    noisy: Tensor
    steps: Tensor
    degraded_overviews: Tensor
    clean_overviews: Tensor


class RestorationObjective(SegmentationObjective):
    """Adds the diffusion loss, and the degradation module's loss on overviews, to the mask's loss."""

    def __init__(self, samples: Sequence[TrainingSample], recipe: Recipe, process_index: int = 0) -> None:
        super().__init__(samples, recipe, process_index)
        self._overviews = {sample.example.path: sample.overview for sample in self._samples}

    def __getitem__(self, step: int) -> RestorationBatch:
        assert self._recipe.diffusion
        random = np.random.default_rng([self._recipe.seed, step, self._process_index])
        samples = self._sampler.draw_samples(step, random)
        patches = [self._sampler.sample_restoration_patch(sample, random) for sample in samples]
        overview_pairs = [(sample.overview, self._overviews[sample.example.path]) for sample in samples]
        # A patch's overview recurs many times, so the degradation module also gets new ones, which are cheap.
        for index in self._sampler.choose_indices(self._recipe.diffusion.overviews, random):
            clean_overview = _augment_overview(self._samples[index].overview, random)
            overview_pairs.append(
                (_degrade_overview(clean_overview, self._recipe.augmentation.degradation, random), clean_overview)
            )
        if strength := self._recipe.augmentation.colour:
            patches, overview_pairs = _shift_colour_balance(patches, overview_pairs, strength, random)
        clean = stack_images([patch.auxiliary for patch in patches])
        steps = random.integers(DIFFUSION_STEP_COUNT, size=len(samples))
        signal, noise = (
            torch.from_numpy(schedule[steps, None, None, None]) for schedule in (SIGNAL_SCHEDULE, NOISE_SCHEDULE)
        )
        noisy = signal * (2 * clean - 1) + noise * torch.from_numpy(random.standard_normal(clean.shape, np.float32))
        overviews = map(stack_images, zip(*overview_pairs, strict=True))
        return RestorationBatch(stack_patches(patches), clean, noisy, torch.from_numpy(steps), *overviews)

    def compute_loss(self, network: Forward, batch: Any) -> Tensor:
        """Return the weighted sum of the losses for `network` on a `RestorationBatch`."""
        settings, (patches, clean, noisy, steps, degraded_overviews, clean_overviews) = self._recipe.diffusion, batch
        assert settings
        estimate, fov_mask = network(patches.inputs, degraded_overviews, noisy, steps), patches.inputs[:, 3:4]
        if self._recipe.network.get("predicts") == "clean":
            diffusion_loss = compute_image_loss(estimate.clean, clean, fov_mask)
        else:
            diffusion_loss = compute_noise_loss(estimate.clean, clean, fov_mask, steps)
        mask_loss = compute_total_loss(self._losses, estimate.logits, patches.targets, patches.weights, patches.guides)
        overview_arguments = estimate.overviews, clean_overviews[:, :3], clean_overviews[:, 3:]
        total = diffusion_loss + settings.mask_weight * mask_loss + compute_image_loss(*overview_arguments)
        if settings.contrast_weight:
            total += settings.contrast_weight * (
                compute_contrast_loss(estimate.clean, clean, fov_mask) + compute_contrast_loss(*overview_arguments)
            )
        return total


def _shift_colour_balance(
    patches: Sequence[Patch], overview_pairs: Sequence[OverviewPair], strength: float, random: Generator
) -> tuple[list[Patch], list[OverviewPair]]:
    """Apply one random balance to each degraded and clean pair, so that colour is not learnt as a degradation.

    The first `overview_pairs` belong to `patches`, and share their balances.
    """
    balances = np.exp(strength * random.normal(0, COLOUR_BALANCE_SIGMAS, (len(overview_pairs), 3))).astype(np.float32)
    tinted = [
        patch._replace(
            inputs=_apply_colour_balance(patch.inputs, balance),
            auxiliary=_apply_colour_balance(patch.auxiliary, balance),
        )
        for patch, balance in zip(patches, balances, strict=False)
    ]
    return tinted, [
        (_apply_colour_balance(degraded, balance), _apply_colour_balance(clean, balance))
        for (degraded, clean), balance in zip(overview_pairs, balances, strict=True)
    ]


def _apply_colour_balance(image: FloatArray, balance: FloatArray) -> FloatArray:
    """Multiply the first three channels of `image` by `balance`."""
    return np.dstack([(image[..., :3] * balance).clip(max=1), image[..., 3:]])


def _augment_overview(overview: FloatArray, random: Generator) -> FloatArray:
    """Rotate, zoom and tint an overview, so that the degradation module cannot memorise the images."""
    left, top, width, height = cv2.boundingRect(overview[..., 3].astype(np.uint8))
    centre = left + (width - 1) / 2, top + (height - 1) / 2
    angle = random.uniform(0, 360) if random.random() < 0.5 else random.choice((0, 180))
    matrix = cv2.getRotationMatrix2D(centre, float(angle), 1 + 0.4 * random.random() ** 3)
    if random.random() < 0.5:  # mirrored
        matrix = matrix @ np.array([[-1, 0, 2 * centre[0]], [0, 1, 0], [0, 0, 1]])
    warped = cv2.warpAffine(overview, matrix, (OVERVIEW_SIZE, OVERVIEW_SIZE), flags=cv2.INTER_NEAREST)
    shade: Array = cv2.resize(
        random.normal(0, 0.04, (4, 4)), (OVERVIEW_SIZE, OVERVIEW_SIZE), interpolation=cv2.INTER_CUBIC
    )
    tint = sample_log_uniform(random, 1.12) * np.exp(shade[..., None] + random.normal(0, (0.02, 0.04, 0.1)))
    if random.random() < 0.15:  # a paler camera
        tint *= np.array([1, 1.25, 2]) ** random.random()
    fov_mask = warped[..., 3:] * overview[..., 3:]
    return np.dstack([(warped[..., :3] * tint).clip(0, 1) * fov_mask, fov_mask]).astype(np.float32)


def _degrade_overview(overview: FloatArray, probability: float, random: Generator) -> FloatArray:
    if random.random() >= probability:
        return overview
    degradation = replace(Degradation.sample_strengths(random), blur=0, noise=0)  # neither is visible at this size
    pixels = degradation.apply(np.rint(255 * overview[..., :3]).astype(np.uint8), overview[..., 3] > 0, random)
    return np.dstack([pixels / np.float32(255), overview[..., 3:]])

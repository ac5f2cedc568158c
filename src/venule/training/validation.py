"""Score a network on whole held-out images, and choose its thresholds on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from venule.anatomy.postprocessing import correct_vessel_widths, smooth_probability
from venule.arrays import Array, FloatArray, Mask
from venule.evaluation.metrics import compute_psnr
from venule.filters.degradation import STANDARD_DEGRADATION
from venule.imaging.working_grid import WorkingGrid
from venule.models import diffusion
from venule.models.inference import NetworkFunction, run_inference
from venule.system import map_in_threads
from venule.training.recipe import Recipe
from venule.training.samples import TrainingSample

LEVEL_COUNT = 50
THRESHOLD_CANDIDATES = np.arange(10, 41)
"""Thresholds from 0.2 to 0.8, in units of `1 / LEVEL_COUNT`."""
THRESHOLD_PRIOR_WEIGHT = 4
"""In images. The best thresholds of single images vary about twice as much as those of whole datasets."""


@dataclass(frozen=True)
class ValidationResult:
    """The scores of one validation, and the thresholds that it chose."""

    dice: float
    """The mean over images and then outputs, at `thresholds`."""
    thresholds: dict[str, float]
    collapsed: bool
    """Whether the network predicts no pixel, or every pixel."""
    psnr: float | None = None
    """Of images restored from the standard degradation, for a restoration network."""
    curves: dict[str, Array] = field(default_factory=dict)
    """Each output's mean Dice at `THRESHOLD_CANDIDATES`."""

    def interpolate_dice(self, thresholds: dict[str, float]) -> float:
        """Return the mean Dice at other `thresholds`, by output name."""
        return _interpolate_mean_dice(thresholds, self.curves)


def wrap_torch_denoiser(network: Any) -> diffusion.Denoiser:
    """Adapt a torch `ESDiff` to the NumPy interface of `sample_restoration`."""
    device = next(network.parameters()).device

    def to_tensors(*arrays: Array) -> list[Tensor]:
        return [torch.from_numpy(values).to(device) for values in arrays]

    @torch.no_grad()
    def condition(image: FloatArray, overview: FloatArray) -> diffusion.ConditionedDenoiser:
        conditions = network.condition(*to_tensors(image, overview))[0]

        @torch.no_grad()
        def denoise(noisy: FloatArray, step: Array) -> list[FloatArray]:
            clean, logits = network.denoise(*conditions[:3], *to_tensors(noisy, step))
            return [clean.cpu().numpy(), logits.sigmoid().cpu().numpy()]

        return diffusion.ConditionedDenoiser(denoise, lambda: [values.cpu().numpy() for values in conditions[3:]])

    return condition


def wrap_torch_network(network: nn.Module) -> NetworkFunction:
    """Adapt a torch `network` of logits to the NumPy interface of `run_inference`."""
    device = next(network.parameters()).device

    @torch.no_grad()
    def compute_probabilities(images: FloatArray) -> FloatArray:
        batch = torch.from_numpy(images).to(device, memory_format=torch.channels_last)
        return network(batch).sigmoid().contiguous().cpu().numpy()

    return compute_probabilities


def can_validate(sample: TrainingSample, recipe: Recipe) -> bool:
    """Return whether `sample` has a label for an output of `recipe`, and is not in its `loose_outlines`."""
    return any(map(sample.example.has_label, recipe.outputs)) and sample.example.dataset not in recipe.loose_outlines


def validate_network(network: nn.Module, samples: Sequence[TrainingSample], recipe: Recipe) -> ValidationResult:
    """Score `network` on the held-out `samples`, and choose each output's threshold there."""
    samples = [sample for sample in samples if can_validate(sample, recipe)]
    predictions, psnr_values = [], []
    network.eval()
    for index, sample in enumerate(samples):
        if recipe.diffusion:
            degraded = sample.with_degradation(STANDARD_DEGRADATION, recipe.preprocessing, np.random.default_rng(index))
            restoration = diffusion.sample_restoration(
                wrap_torch_denoiser(network), degraded.inputs, recipe.diffusion.sampling_steps
            )
            predictions.append(restoration.probability)
            psnr_values.append(
                compute_psnr(255 * restoration.clean.transpose(1, 2, 0).clip(0, 1), sample.pixels, sample.grid.fov_mask)
            )
        else:
            crop_size = recipe.working_size if recipe.crop else None
            predictions.append(
                run_inference(
                    wrap_torch_network(network), sample.inputs, recipe.tile_size, recipe.morphology, crop_size
                )
            )
    network.train()

    def compute_curves(index: int) -> dict[str, Array]:
        sample = samples[index]
        curves: dict[str, Array] = {}
        ground_truth = sample.load_ground_truth(recipe.outputs)
        for layer, values in zip(recipe.outputs, predictions[index], strict=True):
            if layer in ground_truth:
                truth, known = ground_truth[layer]
                probability = _postprocess_to_source(values, layer, sample.grid, recipe)
                curves[layer] = _compute_dice_curve(probability[known], truth[known])
        return curves

    scored = list(zip(samples, map_in_threads(compute_curves, range(len(samples))), strict=True))
    mean_curves: dict[str, Array] = {}
    thresholds: dict[str, float] = dict.fromkeys(recipe.outputs, 0.5)
    for layer in recipe.outputs:
        if rows := [(sample.example.dataset, curves[layer]) for sample, curves in scored if layer in curves]:
            mean_curves[layer] = average_curves(rows)
            thresholds[layer] = choose_threshold(mean_curves[layer], len(rows))
    positive_fractions = [
        (maps[:, sample.grid.fov_mask] > 0.5).mean() for sample, maps in zip(samples, predictions, strict=True)
    ]
    collapsed, mean_psnr = np.mean(positive_fractions) in (0, 1), float(np.mean(psnr_values)) if psnr_values else None
    return ValidationResult(
        _interpolate_mean_dice(thresholds, mean_curves), thresholds, collapsed, mean_psnr, mean_curves
    )


def average_curves(rows: Sequence[tuple[str, Array]]) -> Array:
    """Average the curves of (dataset, curve) `rows`, weighting each dataset by the square root of its image count.

    Neither a large dataset's camera nor a small dataset's noise can then dominate.
    """
    datasets, curves = zip(*rows, strict=True)
    image_counts = Counter(datasets)
    return np.average(curves, axis=0, weights=[image_counts[dataset] ** -0.5 for dataset in datasets])


def _postprocess_to_source(values: FloatArray, layer: str, grid: WorkingGrid, recipe: Recipe) -> FloatArray:
    """Apply inference's width correction, and resample to the image's own grid."""
    values = values * grid.fov_mask
    if layer == "vessels" and recipe.prune and recipe.working_size:
        values = correct_vessel_widths(
            smooth_probability(values, grid), grid, recipe.working_size, recipe.headroom, recipe.narrowing
        )
    return grid.resample_to_source(values)


def choose_threshold(curve: Array, image_count: int) -> float:
    """Return the best threshold of a Dice `curve`, shrunk towards 0.5 by `THRESHOLD_PRIOR_WEIGHT` images."""
    best = THRESHOLD_CANDIDATES[curve.argmax()] / LEVEL_COUNT
    return round(float(np.average([best, 0.5], weights=[image_count, THRESHOLD_PRIOR_WEIGHT])), 2)


def _interpolate_mean_dice(thresholds: dict[str, float], curves: dict[str, Array]) -> float:
    return float(
        np.mean(
            [np.interp(thresholds[layer] * LEVEL_COUNT, THRESHOLD_CANDIDATES, curve) for layer, curve in curves.items()]
        )
    )


def _compute_dice_curve(probability: FloatArray, truth: Mask) -> Array:
    levels = (np.nan_to_num(probability) * LEVEL_COUNT).astype(np.uint8)
    predicted_positives, true_positives = (
        np.bincount(values, minlength=LEVEL_COUNT + 1)[::-1].cumsum()[::-1] for values in (levels, levels[truth])
    )
    return (2 * true_positives / np.maximum(predicted_positives + true_positives[0], 1))[THRESHOLD_CANDIDATES]

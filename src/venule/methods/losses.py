"""Segmentation losses. Each takes logits, targets and pixel weights, all (batch, outputs, rows, columns)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from venule.arrays import Array, Mask

RIDGE_BLUR_PASSES, RIDGE_BLUR_STEP = 2, 2
"""The blur reaches 5 pixels, so `find_ridges` finds the centre of vessels up to 12 pixels wide."""
MIN_CENTRELINE_TARGET = 0.2
"""A centreline pixel with a smaller target was covered by an augmentation, and is ignored."""
MAX_RIDGE_SLOPE = 0.22
"""Over two pixels, relative to the height. A ridge falls more steeply only in the end cap of a vessel."""


class Loss(NamedTuple):
    """One term of a recipe's loss."""

    compute_term: Callable[..., Tensor]
    build_guide: Callable[[Mask], Array] | None = None
    """Precomputes a map from each label, which `compute_term` takes as its fourth argument."""


class DeepSupervisionOutput(NamedTuple):
    """The training output of a network with side outputs: the logits of each, and its weight in the loss."""

    logits: Sequence[Tensor]
    loss_weights: Sequence[float]


def compute_cross_entropy_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean of binary cross-entropy."""
    total = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
    return total / weights.sum().clamp(min=1)


def compute_soft_dice_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return 1 minus soft Dice. It pools the whole batch, because a single patch may contain no vessel."""
    axes, probabilities = (0, 2, 3), logits.sigmoid() * weights
    return (
        1 - ((2 * (probabilities * targets).sum(axes) + 1) / ((probabilities + targets * weights).sum(axes) + 1)).mean()
    )


def compute_centreline_dice_loss(logits: Tensor, targets: Tensor, weights: Tensor, centrelines: Tensor) -> Tensor:
    """Return 1 minus centreline Dice (Shit et al., 2021), which weights a vessel by length instead of area.

    `centrelines` is the skeleton of `targets`. The paper's soft skeleton costs more than the network, so both skeletons
    are hard and only select pixels.
    """
    probabilities = logits.sigmoid()
    true_centrelines, predicted_centrelines = (
        centrelines * (targets > MIN_CENTRELINE_TARGET) * weights,
        find_ridges(probabilities > 0.5) * weights * probabilities,
    )
    recall = ((probabilities * true_centrelines).sum() + 1) / (true_centrelines.sum() + 1)
    precision = ((targets * predicted_centrelines).sum() + 1) / (predicted_centrelines.sum() + 1)
    return 1 - 2 * precision * recall / (precision + recall)


def find_ridges(masks: Tensor) -> Tensor:
    """Approximate the centrelines of boolean `masks` (..., rows, columns), without leaving their device.

    A centreline pixel is a maximum of the blurred mask along the axis on which that curves more.
    """
    blurred = masks.float().contiguous()
    for _ in range(RIDGE_BLUR_PASSES):
        for axis in (-1, -2):
            before, after = _get_neighbours(blurred, axis, RIDGE_BLUR_STEP)
            blurred = before + blurred + after
    for axis in (-1, -2):  # fills the gaps that the step leaves
        blurred = sum(_get_neighbours(blurred, axis, 1), 2 * blurred)
    (left, right), (above, below) = (_get_neighbours(blurred, axis, 1) for axis in (-1, -2))
    is_row_maximum, is_column_maximum = (blurred > left) & (blurred >= right), (blurred > above) & (blurred >= below)
    is_flat = torch.maximum((left - right).abs(), (above - below).abs()) < MAX_RIDGE_SLOPE * blurred
    return masks & is_flat & torch.where(left + right < above + below, is_row_maximum, is_column_maximum)


def _get_neighbours(values: Tensor, axis: int, distance: int) -> tuple[Tensor, Tensor]:
    """Return each pixel's neighbours at `distance` before and after it along `axis`, with zero beyond the border."""
    padded, length = functional.pad(values, (0, 0) * (-1 - axis) + (distance, distance)), values.shape[axis]
    return padded.narrow(axis, 0, length), padded.narrow(axis, 2 * distance, length)


def compute_total_loss(
    losses: Sequence[Loss],
    output: Tensor | DeepSupervisionOutput,
    targets: Tensor,
    weights: Tensor,
    guides: Sequence[Tensor] = (),
) -> Tensor:
    """Sum `losses` over a network's `output`. `guides` has a map for each loss that has `build_guide`, in order."""
    if not isinstance(output, DeepSupervisionOutput):
        output = DeepSupervisionOutput([output], [1])
    total, guide_iterator = targets.new_zeros(()), iter(guides)
    for loss in losses:
        guide = [next(guide_iterator)] if loss.build_guide else []
        for logits, loss_weight in zip(*output, strict=True):
            total = total + loss_weight * loss.compute_term(logits.float(), targets, weights, *guide)
    return total

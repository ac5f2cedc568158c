"""The training loop, on any number of processes."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list, send_to_device
from torch.utils.data import DataLoader

from venule.errors import StoppedError
from venule.training.checkpoint import TrainingProgress, TrainingState
from venule.training.objectives import RestorationObjective, SegmentationObjective
from venule.training.optimisation import compute_learning_rate
from venule.training.patches import FLIPS
from venule.training.recipe import Recipe
from venule.training.samples import TrainingSample
from venule.training.validation import ValidationResult, validate_network

CHECKPOINT_INTERVAL_SECONDS = 60
LOSS_SYNC_INTERVAL_STEPS = 10
PREFETCHED_BATCHES = 8
"""For each loader. They bridge the steps at which it must first build a degraded copy."""
MIN_COLLAPSE_STEP = 200
"""Before this step, a constant prediction is normal for a new network."""


def fit_network(
    accelerator: Accelerator,
    state: TrainingState,
    recipe: Recipe,
    training: Sequence[TrainingSample],
    held_out: Sequence[TrainingSample],
    checkpoint: Path,
    on_step: Callable[[TrainingProgress], None],
    loader_count: int = 0,
) -> None:
    """Train from `state` until the recipe's last step, or until validation stops improving.

    Args:
        accelerator: Supplies the device and the other processes.
        state: Updated in place.
        recipe: With its `working_size` set.
        training: The samples that patches are cut from.
        held_out: The validation samples.
        checkpoint: Saved after each validation, and every `CHECKPOINT_INTERVAL_SECONDS`.
        on_step: Called after each step.
        loader_count: The number of processes that build batches. It does not affect the weights.

    Raises:
        StoppedError: If the loss is not finite, or the prediction is constant.
    """
    device, progress = accelerator.device, state.progress
    precision = torch.autocast(device.type, torch.bfloat16, should_use_bfloat16(recipe, device))
    network = precision(accelerator.prepare(state.network).__call__)
    if _is_finished(progress, recipe):
        return
    objective = (RestorationObjective if recipe.diffusion else SegmentationObjective)(
        training, recipe, accelerator.process_index
    )
    batches = _iterate_batches(objective, recipe, progress.step, loader_count, device)
    saved_at, losses = time.monotonic(), []
    while not _is_finished(progress, recipe):
        cpu_started_at, step_started_at = time.process_time(), time.monotonic()
        batch = next(batches)
        progress.waiting += time.monotonic() - step_started_at
        accelerator.backward(loss := objective.compute_loss(network, batch))
        for optimiser in state.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = compute_learning_rate(recipe, progress.step)
            with precision:  # most of Muon's time goes on matrix products
                optimiser.step()
            optimiser.zero_grad()
        progress.step += 1
        losses.append(loss.detach())

        is_validation_step = progress.step % recipe.validate_every == 0 or progress.step == recipe.steps
        is_sync_step = is_validation_step or progress.step % LOSS_SYNC_INTERVAL_STEPS == 0
        if is_sync_step:  # reading the loss synchronises a GPU
            progress.losses += accelerator.reduce(torch.stack(losses), "mean").tolist()
            losses.clear()
            if not math.isfinite(progress.losses[-1]):
                raise _build_collapse_error(progress, f"the loss is {progress.losses[-1]}")
        progress.elapsed += time.monotonic() - step_started_at
        if is_validation_step:
            record_validation(state, run_validation(accelerator, state, held_out, recipe))
        progress.seconds += time.process_time() - cpu_started_at
        is_checkpoint_due = is_validation_step or (
            is_sync_step and time.monotonic() - saved_at > CHECKPOINT_INTERVAL_SECONDS
        )
        if accelerator.is_main_process and is_checkpoint_due:
            state.save(checkpoint)
            saved_at = time.monotonic()
        on_step(progress)


def run_validation(
    accelerator: Accelerator, state: TrainingState, held_out: Sequence[TrainingSample], recipe: Recipe
) -> ValidationResult:
    """Validate on the main process, and return the result on every process."""
    result = validate_network(state.network, held_out, recipe) if accelerator.is_main_process else None
    return broadcast_object_list([result])[0]


def _iterate_batches(
    objective: SegmentationObjective, recipe: Recipe, first_step: int, loader_count: int, device: torch.device
) -> Iterator[Any]:
    """Yield the batch of each step from `first_step` on, on `device`."""
    first_index, skipped_count = divmod(first_step, recipe.batch_repeats)
    for loaded in _start_loader(
        objective, range(first_index, math.ceil(recipe.steps / recipe.batch_repeats)), loader_count
    ):
        batch = send_to_device(loaded, device, non_blocking=True)
        for axes in FLIPS[skipped_count : recipe.batch_repeats]:
            yield batch.flip(axes) if axes else batch
        skipped_count = 0


def _start_loader(objective: SegmentationObjective, steps: range, loader_count: int) -> Iterator[Any]:
    """Start loading the batches of `steps`. Each depends only on its step, so `loader_count` changes no weight."""
    is_pinned = torch.cuda.is_initialized()
    # A separate generator leaves the global one, which dropout uses, unchanged.
    loader = DataLoader(
        objective,
        None,
        sampler=steps,
        num_workers=loader_count,
        pin_memory=is_pinned,
        generator=torch.Generator(),
        worker_init_fn=_disable_opencv_threads,
        prefetch_factor=PREFETCHED_BATCHES if loader_count else None,
        # Forked loaders share the samples' memory. Any other start method gives each its own copy.
        multiprocessing_context="fork" if loader_count and sys.platform == "linux" else None,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multi-threaded, use of fork", DeprecationWarning)
        return iter(loader)


def _disable_opencv_threads(worker_id: int) -> None:
    cv2.setNumThreads(0)


def record_validation(state: TrainingState, result: ValidationResult) -> None:
    """Append `result` to the history, and keep the current weights if they are the best so far.

    Raises:
        StoppedError: If the prediction is constant at or after `MIN_COLLAPSE_STEP`.
    """
    progress = state.progress
    if result.collapsed and progress.step >= MIN_COLLAPSE_STEP:
        raise _build_collapse_error(progress, "the network predicts the same class for every pixel")
    loss = float(np.mean(progress.losses)) if progress.losses else None
    progress.losses.clear()
    scores = {"dice": result.dice, "thresholds": result.thresholds} | ({"psnr": result.psnr} if result.psnr else {})
    progress.history.append({"step": progress.step, "loss": loss} | scores)
    if progress.best["step"] == progress.step:
        state.best_weights = {name: value.clone() for name, value in state.network.state_dict().items()}


def _is_finished(progress: TrainingProgress, recipe: Recipe) -> bool:
    max_stalled_steps = recipe.patience * recipe.validate_every
    return (
        bool(max_stalled_steps and progress.history and progress.step - progress.best["step"] >= max_stalled_steps)
        or progress.step >= recipe.steps
    )


def _build_collapse_error(progress: TrainingProgress, symptom: str) -> StoppedError:
    return StoppedError(
        f"training collapsed at step {progress.step}: {symptom}. "
        "Lower learning_rate in the recipe, and check that the labels are aligned with their images"
    )


def should_use_bfloat16(recipe: Recipe, device: torch.device) -> bool:
    """Return whether to train in bfloat16. For `auto`, that is whether `device` supports it natively."""
    if recipe.precision != "auto":
        return recipe.precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))

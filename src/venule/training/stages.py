"""A whole training: one run for each stage of its recipe, each starting from the previous one."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from venule.errors import UsageError
from venule.evaluation.partitions import STANDARD_PARTITION
from venule.filesystem import write_atomically
from venule.models.card import ModelCard
from venule.models.predictors import open_model
from venule.models.registry import MODEL_FILENAME
from venule.system import count_available_cores
from venule.training.checkpoint import TrainingProgress, read_progress
from venule.training.patches import LANE_COUNT
from venule.training.preparation import SampleCache
from venule.training.recipe_resolution import RecipeRequest
from venule.training.run import CHECKPOINT_FILENAME, TrainingRun, is_run_finished
from venule.visualisation.plots import plot_training_curves

type PathLike = str | os.PathLike[str]


def train(
    method: str,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    recipe: str = "cpu",
    changes: dict[str, Any] | None = None,
    init: PathLike | None = None,
    unlabelled: Sequence[PathLike] = (),
    partition: str = STANDARD_PARTITION,
    device: str = "auto",
    loaders: int | None = None,
    on_step: Callable[[TrainingProgress], None] = lambda progress: None,
) -> ModelCard | None:
    """Train a model as `venule train` does, or resume the training in `out`.

    Args:
        method: A method that `venule models` lists, or a custom `module:Class`.
        data: One or more directories of labelled images.
        out: The run directory, which `--model` then accepts.
        recipe: A shipped recipe's name, or a TOML file of overrides of `cpu`.
        changes: Recipe keys that override `recipe` in every stage.
        init: A run or shipped model to fine-tune.
        unlabelled: Directories of images for the initial or previous model to pseudo-label.
        partition: `standard`, a paper's name, or `fold-K-of-N`.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        loaders: The number of processes that build batches. By default none on a CPU.
        on_step: Called with the progress after each step.

    Returns:
        The model's card on the main process, and None on any other.

    Raises:
        UsageError: If the recipe or a label is invalid, or `out` has a run with other settings.
        StoppedError: If training collapses.
    """
    out, request = Path(out), RecipeRequest(method, str(recipe), changes or {})
    data_directories = [Path(path) for path in ([data] if isinstance(data, str | os.PathLike) else data)]
    if device == "cuda" and not torch.cuda.is_available():
        raise UsageError("--device cuda: torch finds no GPU. Install a CUDA build of torch, or use --device cpu")
    has_checkpoint = (out / CHECKPOINT_FILENAME).exists()
    if (out / MODEL_FILENAME).exists() and not has_checkpoint and not list_stage_directories(out):
        raise UsageError(f"{out} already contains a model: train into a new directory")
    stages = (
        [read_progress(out / CHECKPOINT_FILENAME).recipe]
        if has_checkpoint
        else request.resolve_stages(open_model(init).card if init else None)
    )
    if unlabelled and not has_checkpoint and not init and len(stages) == 1:
        raise UsageError("--unlabelled needs --init, or a recipe with stages, so that a model can label those images")
    if len(stages) < len(list_stage_directories(out)):
        raise UsageError(f"{out} has a run with other stages: repeat its command, or train into a new directory")

    # Several CPU processes find each other only if Accelerate is told that there is no GPU.
    accelerator = Accelerator(cpu=device == "cpu" or not torch.accelerator.is_available(), mixed_precision="no")
    if loaders is None:  # on a CPU, loaders would only compete with the network for cores
        spare_core_count = count_available_cores() // accelerator.num_processes - 1
        divisors = (count for count in range(1, max(1, spare_core_count) + 1) if LANE_COUNT % count == 0)
        loaders = 0 if accelerator.device.type == "cpu" else max(divisors)
    sample_cache = SampleCache()
    for number, stage in enumerate(stages, start=1):
        directory = out if len(stages) == 1 else out / f"stage-{number}"
        unlabelled_directories = [Path(path) for path in unlabelled] if init or has_checkpoint else []
        if number == len(stages) or not is_run_finished(directory):
            run = TrainingRun(
                request,
                stage,
                directory,
                data_directories,
                unlabelled_directories,
                partition,
                init,
                accelerator,
                sample_cache,
            )
            run.run_to_completion(on_step, loaders)
        accelerator.wait_for_everyone()
        init = directory
    accelerator.end_training()
    if not accelerator.is_main_process:
        return None
    if len(stages) > 1:
        for name in ("model.fingerprints", MODEL_FILENAME, "model.safetensors", "split.csv"):
            with write_atomically(out / name) as temporary_path:
                shutil.copyfile(directory / name, temporary_path)
        plot_training_curves([progress.history for progress in read_stage_progress(out)], out / "curves.png")
    return open_model(out).card


def list_stage_directories(run_directory: Path) -> list[Path]:
    """List the stages of `run_directory` that have a checkpoint, in order. A single-stage run has none."""
    return sorted(
        (path.parent for path in run_directory.glob(f"stage-*/{CHECKPOINT_FILENAME}")),
        key=lambda path: (len(path.name), path),
    )


def read_stage_progress(run_directory: Path) -> list[TrainingProgress]:
    """Read the progress of each stage of `run_directory`, in order."""
    return [
        read_progress(directory / CHECKPOINT_FILENAME)
        for directory in list_stage_directories(run_directory) or [run_directory]
    ]

"""Write the files of a finished run: the model with its card, the weights, the split and the curves."""

import math
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from venule import __version__
from venule.arrays import FloatArray
from venule.evaluation.fingerprint import save_fingerprints
from venule.filters.morphology import estimate_trunk_width
from venule.models.card import ModelCard
from venule.models.registry import MODEL_FILENAME
from venule.system import map_in_threads
from venule.tables import write_table
from venule.training.checkpoint import TrainingProgress, save_tensors
from venule.training.export import export_model
from venule.training.patches import PatchSampler
from venule.training.recipe import Recipe
from venule.training.samples import TrainingSample
from venule.visualisation.plots import plot_training_curves

CALIBRATION_PIXEL_COUNT, MAX_CALIBRATION_BATCHES = 2_000_000, 8
TRUNK_WIDTH_QUANTILE = 0.98
"""Of the training labels, for `ModelCard.widest_trunks`. Up to 50 labels give their maximum."""
EXPORT_CHECK_WINDOW = np.s_[:256, :320]
"""The part of a validation image on which the exported model is compared with torch."""


def write_run_outputs(
    directory: Path,
    network: nn.Module,
    progress: TrainingProgress,
    working_size: int,
    training: Sequence[TrainingSample],
    held_out: Sequence[TrainingSample],
) -> None:
    """Write the run's files to `directory`. The model is written last, because it marks the run as finished.

    Args:
        directory: The run directory.
        network: With the weights to export.
        progress: Supplies the recipe, the thresholds and the lineage.
        working_size: In pixels. The stored recipe may leave it unset.
        training: The samples that trained the network.
        held_out: The samples that validated it.
    """
    rows = (
        {"dataset": sample.example.dataset, "photograph": sample.example.path.name}
        | {"use": "training, model-labelled" if sample.is_pseudo_labelled else use}
        for use, samples in (("training", training), ("validation", held_out))
        for sample in samples
    )
    write_table(directory / "split.csv", ["dataset", "photograph", "use"], rows)
    plot_training_curves([progress.history], directory / "curves.png")
    model_path, samples = directory / MODEL_FILENAME, [*training, *held_out]
    save_tensors(network.state_dict(), model_path.with_suffix(".safetensors"))
    inherited = (progress.lineage or {}).get("fingerprints", ())
    save_fingerprints([*inherited, *(sample.fingerprint for sample in samples)], model_path)
    export_model(
        network,
        _build_card(progress, working_size, samples),
        held_out[0].inputs[EXPORT_CHECK_WINDOW],
        model_path,
        _sample_calibration_batches(training, progress.recipe),
    )


def _sample_calibration_batches(training: Sequence[TrainingSample], recipe: Recipe) -> list[FloatArray]:
    if not recipe.int8:
        return []
    sampler = PatchSampler(training, recipe)
    batch_count = min(math.ceil(CALIBRATION_PIXEL_COUNT / (recipe.batch * recipe.patch**2)), MAX_CALIBRATION_BATCHES)
    return [sampler.sample_batch(step).inputs.contiguous().numpy() for step in range(batch_count)]


def _measure_trunk_fraction(samples: Sequence[TrainingSample]) -> float:
    """Return the width of the labels' widest trunks, as a fraction of the FOV's diameter."""
    fractions = map_in_threads(
        lambda sample: estimate_trunk_width(sample.targets[..., 0] > 127) / sample.grid.size,
        [sample for sample in samples if not sample.is_pseudo_labelled],
    )
    return float(np.quantile(fractions, TRUNK_WIDTH_QUANTILE, method="higher"))


def _build_card(progress: TrainingProgress, working_size: int, samples: Sequence[TrainingSample]) -> ModelCard:
    recipe, lineage = progress.recipe, progress.lineage or {}
    datasets = [*lineage.get("training_data", ()), *(sample.example.dataset for sample in samples)]
    widest_trunks = None
    if recipe.second_look:
        widest_trunks = round(working_size * max(_measure_trunk_fraction(samples), lineage.get("trunk_share", 0)), 1)
    shared_keys = Recipe.model_fields.keys() & {field.name for field in fields(ModelCard)}
    settings: dict[str, Any] = {key: getattr(recipe, key) for key in shared_keys}
    settings |= {"working_size": working_size, "steps": progress.best["step"]}
    return ModelCard(
        **settings,
        method=progress.setup["method"],
        thresholds=progress.best["thresholds"],
        predictor="diffusion" if recipe.diffusion else "network",
        widest_trunks=widest_trunks,
        sampling_steps=recipe.diffusion.sampling_steps if recipe.diffusion else None,
        training_data=list(dict.fromkeys(datasets)),
        recipe=recipe.model_dump(),
        validation_dice=progress.best["dice"],
        venule_version=__version__,
    )

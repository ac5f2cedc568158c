"""One run of one recipe, from directories of labelled images to a directory that `--model` accepts."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from accelerate import Accelerator

from venule.errors import UsageError
from venule.evaluation.datasets import load_examples
from venule.evaluation.examples import Example
from venule.methods import is_custom_network
from venule.models.predictors import Predictor, open_model
from venule.models.registry import MODEL_FILENAME, list_shipped_models
from venule.training import loop, resume
from venule.training.checkpoint import TrainingProgress, TrainingState, read_progress
from venule.training.export import check_exportable
from venule.training.holdout import split_validation_samples
from venule.training.networks import build_network
from venule.training.optimisation import build_optimisers
from venule.training.outputs import write_run_outputs
from venule.training.preparation import SampleCache
from venule.training.pseudo_labels import add_pseudo_labels
from venule.training.recipe import Recipe
from venule.training.recipe_resolution import RecipeRequest
from venule.training.samples import TrainingSample
from venule.training.teacher import Teacher
from venule.training.validation import can_validate

CHECKPOINT_FILENAME = "checkpoint.safetensors"
MIN_THRESHOLD_GAIN = 0.001
"""In Dice, for the initial model to get another threshold. Dice is flat near its optimum, so less is noise."""


def is_run_finished(directory: Path) -> bool:
    """Return whether the run in `directory` has exported its model."""
    return (directory / MODEL_FILENAME).exists()


@dataclass
class TrainingRun:
    """One stage of a training. The fields are the arguments of `train`, with the stage's recipe and directory."""

    request: RecipeRequest
    recipe: Recipe
    """Ignored on resume: the checkpoint's recipe applies, even if a later release ships another under its name."""
    directory: Path
    data: Sequence[Path]
    unlabelled: Sequence[Path]
    partition: str
    init: str | os.PathLike[str] | None
    accelerator: Accelerator
    sample_cache: SampleCache

    def run_to_completion(self, on_step: Callable[[TrainingProgress], None], loader_count: int) -> None:
        """Start or resume the run, train it to its end, and write its model. See `train` for the errors."""
        accelerator, checkpoint = self.accelerator, self.directory / CHECKPOINT_FILENAME
        is_new = not checkpoint.exists()
        progress = (
            resume.start_progress(self.request, self.recipe, self._parent) if is_new else self._resume(checkpoint)
        )
        recipe = progress.recipe
        self.request.check_architecture_allowed(recipe)
        if self.unlabelled and recipe.diffusion:
            raise UsageError("esdiff does not accept --unlabelled: pass unlabelled images as --data")

        # Restoration trains on any clean image, labelled or not.
        examples = self._load_examples(self.data, None if recipe.diffusion else recipe.outputs)
        unlabelled = self._load_examples(self.unlabelled, None)
        samples, working_size = self.sample_cache.prepare(examples, recipe)
        recipe = recipe.model_copy(update={"working_size": working_size})
        digest = resume.compute_data_digest([*examples, *unlabelled])
        if progress.setup.setdefault("data", digest) != digest:
            raise resume.build_conflict_error(self.directory, ["data"])
        training, held_out = split_validation_samples(samples, recipe, (progress.lineage or {}).get("fingerprints", ()))
        if not any(can_validate(sample, recipe) for sample in held_out):
            raise UsageError(f"--data needs {' or '.join(recipe.outputs)} labels for at least two subjects")

        report = on_step if accelerator.is_main_process else lambda progress: None
        channels = samples[0].inputs.shape[2]
        network = build_network(recipe, channels, self._parent if is_new else None, is_new=is_new)
        if is_new and is_custom_network(recipe.architecture):
            check_exportable(network, channels, recipe.tile_size)
        state = TrainingState(network.train().to(accelerator.device), build_optimisers(network, recipe), progress)
        if not is_new:
            state.load(checkpoint)
        elif self._parent and not recipe.student:
            self._validate_initial_model(state, held_out, recipe, self._parent.card.thresholds)
            report(progress)
        if unlabelled or recipe.teacher_weight:
            teacher = Teacher(lambda: self._parent, accelerator.device)
            training = add_pseudo_labels(training, unlabelled, samples, teacher, recipe, self.directory)

        loop.fit_network(accelerator, state, recipe, training, held_out, checkpoint, report, loader_count)
        if accelerator.is_main_process:
            network.load_state_dict(state.best_weights)
            write_run_outputs(self.directory, network, progress, working_size, training, held_out)

    @cached_property
    def _parent(self) -> Predictor | None:
        return open_model(self.init) if self.init else None

    def _load_examples(self, roots: Sequence[Path], layers: Sequence[str] | None) -> list[Example]:
        return [example for root in roots for example in load_examples(root, "train", layers, self.partition)]

    def _validate_initial_model(
        self, state: TrainingState, held_out: Sequence[TrainingSample], recipe: Recipe, thresholds: dict[str, float]
    ) -> None:
        """Record the initial weights as step 0, so that the run never exports weights that validate worse."""
        result = loop.run_validation(self.accelerator, state, held_out, recipe)
        initial_dice = result.interpolate_dice(thresholds)
        if result.dice - initial_dice < MIN_THRESHOLD_GAIN:
            result = replace(result, dice=initial_dice, thresholds=thresholds)
        loop.record_validation(state, result)
        state.progress.history[0]["dice_as_it_came"] = initial_dice

    def _resume(self, checkpoint: Path) -> TrainingProgress:
        progress = read_progress(checkpoint)
        if "asked" not in progress.setup:
            resume.convert_format_1(progress, self.request, None if progress.lineage else self._parent)
        if keys := resume.list_changed_keys(progress, self.request) + ["init"] * self._has_other_init(progress):
            raise resume.build_conflict_error(self.directory, keys)
        return progress

    def _has_other_init(self, progress: TrainingProgress) -> bool:
        """Compare digests only for a user's own model: a shipped model or an earlier stage may have been replaced."""
        stored_digest = progress.setup["init"]
        if self.init is None:
            return bool(stored_digest and not progress.lineage)
        if not stored_digest:
            return True
        path = Path(self.init)
        is_earlier_stage = path.parent == self.directory.parent and self.directory.name.startswith("stage-")
        if self.init in list_shipped_models() or is_earlier_stage or not path.exists():
            return False
        return self._parent is not None and self._parent.digest != stored_digest

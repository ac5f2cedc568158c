"""Training targets from a teacher's vessel predictions, for unlabelled images and for distillation."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from venule.anatomy.postprocessing import MIN_COMPONENT_LENGTH_FRACTION
from venule.anatomy.visibility import predict_visibility
from venule.arrays import Mask, UInt8Array
from venule.evaluation.examples import Example, LabelledImage, map_examples
from venule.evaluation.fingerprint import FingerprintIndex, compute_fingerprint
from venule.filesystem import write_bytes_atomically
from venule.filters.morphology import find_fragments
from venule.imaging.reader import read
from venule.imaging.working_grid import WorkingGrid
from venule.models.predictors import ModelSet
from venule.models.preprocessing import build_network_input
from venule.system import map_in_threads
from venule.training.paired_labels import label_image_pairs
from venule.training.preparation import build_training_grid, compute_inputs, exclude_boundary_weights
from venule.training.recipe import Recipe
from venule.training.samples import TrainingSample
from venule.training.teacher import Teacher
from venule.visualisation.encoding import encode_png

LABEL_DIRECTORY = "model-labelled"
VIEW_COUNT = 2
BACKGROUND_LEVEL = 30
"""Of 255. A lower predicted probability is confident background."""
MIN_FRAGMENT_PROBABILITY = 0.25
"""Components are found at this probability, below the threshold, so that faint connections keep a vessel whole."""


def add_pseudo_labels(
    training: Sequence[TrainingSample],
    unlabelled: Sequence[Example],
    labelled: Sequence[TrainingSample],
    teacher: Teacher,
    recipe: Recipe,
    run_directory: Path,
) -> list[TrainingSample]:
    """Extend the training samples with what `teacher` predicts.

    Args:
        training: Labelled samples, whose vessel targets are blended with the prediction by `recipe.teacher_weight`.
        unlabelled: Images for `teacher` to label.
        labelled: Training and validation samples. Their copies among `unlabelled` are left out.
        teacher: The model that the training starts from.
        recipe: With its `working_size` set.
        run_directory: Vessel predictions are stored under it, so that a resumed run does not repeat them.

    Returns:
        `training`, and then the model-labelled samples.
    """
    directory = run_directory / LABEL_DIRECTORY
    indices = {example.path: index for index, example in enumerate(unlabelled)}

    def blend_targets(index: int) -> TrainingSample:
        sample, weight = training[index], recipe.teacher_weight
        path = directory / f"labelled-{index}-{sample.example.name}.png"
        prediction = _load_prediction(path, teacher, sample.pixels, sample.grid)
        targets = cv2.addWeighted(sample.targets, 1 - weight, prediction, weight, 0)
        return replace(sample, targets=np.asarray(targets, np.uint8).reshape(sample.targets.shape))

    def label_vessels(image: LabelledImage) -> TrainingSample | None:
        path = directory / f"{indices[image.example.path]}-{image.example.name}.png"
        return _build_vessel_sample(image, path, teacher, recipe)

    if recipe.outputs == ["vessels"]:
        training = map_in_threads(blend_targets, range(len(training))) if recipe.teacher_weight else training
        added = [sample for sample in map_examples(unlabelled, label_vessels, map_in_threads) if sample]
    else:
        added = label_image_pairs(unlabelled, teacher, recipe)
    labelled_index = FingerprintIndex([sample.fingerprint for sample in labelled])
    return [*training, *(sample for sample in added if not labelled_index.find_matches(sample.fingerprint).any())]


def _build_vessel_sample(image: LabelledImage, path: Path, teacher: Teacher, recipe: Recipe) -> TrainingSample | None:
    """Use the teacher's probabilities for a student, and only its confident pixels for self-training."""
    grid = build_training_grid(image, recipe.working_size or 0, recipe)
    pixels = grid.resample_to_grid(image.pixels)
    prediction = _load_prediction(path, teacher, pixels, grid)
    targets, weights = prediction.copy(), grid.fov_mask * np.uint8(255)
    if not recipe.student:
        # In an ungradable image a model misses vessels, and training on its own hard labels would reinforce that.
        if not predict_visibility(image.pixels, image.fov, ModelSet(threads=1).load_model("quality")).is_gradable:
            return None
        targets = (prediction > 127) * np.uint8(255)
        weights = exclude_boundary_weights(targets, weights, grid) * (
            (prediction > 127) | (prediction < BACKGROUND_LEVEL)
        )
    hard_negatives = None
    if image.has_label("haemorrhages"):
        haemorrhages = _get_haemorrhage_mask(image, grid)
        targets[haemorrhages], weights[haemorrhages] = 0, 255
        false_positives = np.argwhere((prediction > BACKGROUND_LEVEL) & haemorrhages)[:, ::-1]
        hard_negatives = false_positives if len(false_positives) else None
    return TrainingSample(
        image.example,
        grid,
        pixels,
        compute_inputs(pixels, grid, recipe),
        targets[..., None],
        weights[..., None],
        compute_fingerprint(image.pixels, image.fov),
        True,
        hard_negatives,
    )


def _load_prediction(path: Path, teacher: Teacher, pixels: UInt8Array, grid: WorkingGrid) -> UInt8Array:
    """Read the vessel probabilities (0 to 255) at `path`, or predict them and write them there."""
    if path.exists():
        return read(path).pixels[..., 0].copy()
    prediction = _predict_vessels(teacher, pixels, grid)
    write_bytes_atomically(path, encode_png(prediction))
    return prediction


def _predict_vessels(teacher: Teacher, pixels: UInt8Array, grid: WorkingGrid) -> UInt8Array:
    """Scale the odds so that the teacher's threshold becomes 0.5, and remove what is shaped like a lesion."""
    card = teacher.model.card
    teacher_grid = WorkingGrid.with_headroom(grid.fov, card.working_size, card.headroom)
    inputs = build_network_input(teacher_grid.resample_from_grid(grid, pixels), teacher_grid, card.preprocessing)
    probability = grid.resample_from_grid(
        teacher_grid, teacher.predict_mean(inputs, VIEW_COUNT)[0] * teacher_grid.fov_mask
    )
    odds = card.thresholds["vessels"] / (1 - card.thresholds["vessels"])
    probability /= probability + (1 - probability) * odds
    # A short isolated component is a lesion or the choroid, so a student needs no pruning of its own.
    candidates = probability > MIN_FRAGMENT_PROBABILITY
    fragments = find_fragments(candidates, MIN_COMPONENT_LENGTH_FRACTION * grid.size) | find_fragments(
        candidates, grid.size / 10, min_width=grid.size / 250
    )
    is_kept = grid.fov_mask & ~cv2.dilate(fragments.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    return np.rint(255 * probability * is_kept).astype(np.uint8)


def _get_haemorrhage_mask(image: LabelledImage, grid: WorkingGrid) -> Mask:
    return grid.fov_mask & (grid.resample_mask_to_grid(image.get_label("haemorrhages")) > 127)

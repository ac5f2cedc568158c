"""Build the training samples of labelled examples."""

from collections.abc import Sequence

import cv2
import numpy as np

from venule.anatomy.anatomy import TYPICAL_DISC_FOVEA_DISTANCE_DD, Anatomy
from venule.anatomy.landmarks import detect_landmarks
from venule.anatomy.orientation import Orientation
from venule.anatomy.vessels import predict_vessels
from venule.arrays import Array, UInt8Array, compute_equivalent_circle
from venule.errors import UsageError
from venule.evaluation.examples import Example, LabelledImage, map_examples
from venule.evaluation.fingerprint import compute_fingerprint
from venule.imaging.image import Photograph
from venule.imaging.working_grid import WorkingGrid
from venule.models.predictors import Predictor, load_model_for_role
from venule.models.preprocessing import build_hint_channels, build_network_input
from venule.models.registry import DEFAULT_MODEL_BY_ROLE
from venule.system import map_in_threads
from venule.training.recipe import Recipe
from venule.training.samples import TrainingSample, to_float16
from venule.training.targets import build_target

BOUNDARY_BAND_FRACTION = 1 / 500
"""The width of the band that `exclude_boundary_weights` ignores, as a fraction of the FOV's diameter."""


def prepare_samples(examples: Sequence[Example], recipe: Recipe) -> tuple[list[TrainingSample], int]:
    """Build the sample of each example, and return them with the working size.

    Raises:
        UsageError: Listing every example whose image or label is invalid.
    """

    def measure_diameter(labelled: LabelledImage) -> float:
        for layer in recipe.outputs:
            build_target(labelled, layer)  # so that this first pass reports every invalid label
        return labelled.fov.diameter

    def build_sample(labelled: LabelledImage) -> TrainingSample:
        return _build_sample(labelled, build_training_grid(labelled, size, recipe), recipe)

    size = recipe.working_size or round(float(np.median(map_examples(examples, measure_diameter, map_in_threads))))
    return map_examples(examples, build_sample, map_in_threads), size


class SampleCache:
    """Keeps the last samples prepared, for the next stage of a training on the same examples."""

    RECIPE_KEYS = frozenset(
        ("outputs", "preprocessing", "working_size", "headroom", "crop", "hints", "loose_outlines", "diffusion")
    )

    def __init__(self) -> None:
        self._prepared: dict[str, tuple[list[TrainingSample], int]] = {}

    def prepare(self, examples: Sequence[Example], recipe: Recipe) -> tuple[list[TrainingSample], int]:
        """Return the result of `prepare_samples`, which is called again only if a key of `RECIPE_KEYS` changes."""
        if (key := recipe.model_dump_json(include=set(self.RECIPE_KEYS))) not in self._prepared:
            self._prepared.clear()
            self._prepared[key] = prepare_samples(examples, recipe)
        return self._prepared[key]


def build_training_grid(labelled: LabelledImage, size: int, recipe: Recipe) -> WorkingGrid:
    """Return the working grid of `size` pixels over the FOV or, with `recipe.crop`, around the disc.

    Raises:
        UsageError: If the recipe crops and the disc has no label.
    """
    if not recipe.crop:
        return WorkingGrid.with_headroom(labelled.fov, size, recipe.headroom)
    centres, has_outline = labelled.example.centres, "disc" in labelled.example.files
    if centres and not has_outline:
        return WorkingGrid.from_window(
            labelled.fov, centres.disc, recipe.crop * centres.distance / TYPICAL_DISC_FOVEA_DISTANCE_DD, size
        )
    if not has_outline:
        raise UsageError(f"{labelled.example.path} has no disc label, which the recipe's `crop` needs")
    centre, diameter = compute_equivalent_circle(labelled.get_label("disc"))
    return WorkingGrid.from_window(labelled.fov, centre, recipe.crop * diameter, size)


def compute_inputs(pixels: UInt8Array, grid: WorkingGrid, recipe: Recipe, anatomy: Anatomy | None = None) -> Array:
    """Return the network's input for `pixels` on the working grid, with the hints of `anatomy` if `recipe` has them."""
    inputs = build_network_input(pixels, grid, recipe.preprocessing)
    if recipe.hints and anatomy:
        inputs = np.dstack(
            [inputs, build_hint_channels(grid, anatomy.vessels, anatomy.disc.centre if anatomy.disc else None)]
        )
    return to_float16(inputs)


def predict_anatomy(labelled: LabelledImage, landmark_model: Predictor | None = None) -> Anatomy:
    """Predict vessels and landmarks on one thread, by the shipped models unless `landmark_model` is given."""
    vessel_model, default_landmark_model, disc_model = (
        load_model_for_role(role, DEFAULT_MODEL_BY_ROLE[role], threads=1) for role in ("vessels", "landmarks", "disc")
    )
    vessels = predict_vessels(Photograph(labelled.pixels), vessel_model, labelled.fov)
    landmarks = detect_landmarks(
        labelled.pixels, vessels.prediction, vessels.mask, landmark_model or default_landmark_model, disc_model
    )
    return Anatomy(labelled.fov, vessels.mask, None, None, landmarks.disc, None, landmarks.fovea, Orientation())


def exclude_boundary_weights(targets: UInt8Array, weights: UInt8Array, grid: WorkingGrid) -> UInt8Array:
    """Return `weights` without a band outside each vessel, so that the label's width does not affect the loss."""
    element = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(BOUNDARY_BAND_FRACTION * grid.size) + 1,) * 2)
    is_near_vessel = cv2.dilate(targets, element).reshape(targets.shape) > 63
    return np.where(is_near_vessel, np.minimum(targets, weights), weights)


def _build_sample(labelled: LabelledImage, grid: WorkingGrid, recipe: Recipe) -> TrainingSample:
    example = labelled.example
    layers = [build_target(labelled, layer) for layer in recipe.outputs]
    targets, weights = (
        np.dstack([grid.resample_to_grid(mask * np.uint8(255)) * grid.fov_mask for mask in masks])
        for masks in zip(*layers, strict=True)
    )
    if example.dataset in recipe.loose_outlines and "vessels" in recipe.outputs:
        layer = np.s_[..., recipe.outputs.index("vessels")]
        weights[layer] = exclude_boundary_weights(targets[layer], weights[layer], grid)
    pixels = grid.resample_to_grid(labelled.pixels)
    # Hints are predicted, as in inference. Hints from the labels would leak the target.
    inputs = compute_inputs(pixels, grid, recipe, predict_anatomy(labelled) if recipe.hints else None)
    return TrainingSample(
        example, grid, pixels, inputs, targets, weights, compute_fingerprint(labelled.pixels, grid.fov)
    )

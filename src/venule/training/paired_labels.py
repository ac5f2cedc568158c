"""Training targets for vessel classes and landmarks, from two registered images of one eye.

Matched centreline has one class in both images, and a landmark that one image shows is at the matched point of the
other. An image without a partner is labelled by the teacher alone.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, groupby
from typing import TypeGuard

import cv2
import numpy as np
from scipy.special import logit

from venule.anatomy.anatomy import TYPICAL_DISC_FOVEA_DISTANCE_DD, Anatomy
from venule.anatomy.disc import Disc
from venule.arrays import Array, FloatArray, Mask, Point, UInt8Array, compute_distance_map
from venule.errors import PhotographError, UsageError
from venule.evaluation.examples import FOVEA_RADIUS, Example, LabelledImage
from venule.evaluation.fingerprint import compute_fingerprint
from venule.imaging.working_grid import WorkingGrid
from venule.longitudinal.pipeline import Visit, register_visits
from venule.system import map_in_threads
from venule.training.preparation import build_training_grid, compute_inputs, predict_anatomy
from venule.training.recipe import Recipe
from venule.training.samples import TrainingSample
from venule.training.teacher import Teacher

type PointMap = Callable[[Array], Array]
"""Maps (points, 2) as (x, y) from one image's pixels to another's."""

VIEW_COUNT = 4
MIN_CLASS_LOGIT = 1
"""The class of a pixel with a smaller absolute logit is unknown."""
MAX_FOVEA_DISAGREEMENT = 0.5
"""In disc diameters. If the two images put the fovea further apart, it is unknown."""
WARP_GRID_STEP = 8
"""In pixels of the working grid. The transform is smooth, so it is interpolated between points this far apart."""


@dataclass(eq=False)
class _Prediction:
    """What the models predict for one image. Maps are on its working grid."""

    image: LabelledImage
    teacher: Teacher
    recipe: Recipe

    @cached_property
    def anatomy(self) -> Anatomy:
        return predict_anatomy(self.image, self.teacher.model if "fovea" in self.recipe.outputs else None)

    @cached_property
    def grid(self) -> WorkingGrid:
        return build_training_grid(self.image, self.recipe.working_size or 0, self.recipe)

    @cached_property
    def pixels(self) -> UInt8Array:
        return self.grid.resample_to_grid(self.image.pixels)

    @cached_property
    def inputs(self) -> Array:
        return compute_inputs(self.pixels, self.grid, self.recipe, self.anatomy)

    @cached_property
    def vessel_fraction(self) -> Array:
        return self.grid.resample_mask_to_grid(self.anatomy.vessels) * self.grid.fov_mask / np.float32(255)

    @cached_property
    def class_logits(self) -> FloatArray:
        """(2, rows, columns): artery and vein."""
        return logit(self.teacher.predict_mean(self.inputs, VIEW_COUNT)[:2].clip(1e-3, 1 - 1e-3))


@dataclass(frozen=True, eq=False)
class _Partner:
    """The other image of an eye, with the maps from this image to it and back."""

    prediction: _Prediction
    to_partner: PointMap
    from_partner: PointMap

    def warp_onto(self, grid: WorkingGrid, maps: Sequence[Array]) -> list[Array]:
        """Resample `maps` from the partner's working grid onto `grid`, with zero beyond the partner's."""
        rows, columns = grid.fov_mask.shape
        nodes = np.indices((rows // WARP_GRID_STEP, columns // WARP_GRID_STEP))[::-1].transpose(1, 2, 0)
        points = grid.map_to_source((nodes + 0.5) * WARP_GRID_STEP - 0.5)
        sources = self.prediction.grid.map_to_grid(self.to_partner(points)).astype(np.float32)
        x, y = cv2.split(cv2.resize(sources, (columns, rows)))
        return [cv2.remap(values, x, y, cv2.INTER_LINEAR) for values in maps]


def label_image_pairs(examples: Sequence[Example], teacher: Teacher, recipe: Recipe) -> list[TrainingSample]:
    """Label `examples` for a model of arteries and veins, or of the disc and the fovea.

    Two images are paired if their paths differ only in the last character of the name, and they register.

    Raises:
        UsageError: If `recipe.outputs` are neither of these, or the teacher takes other inputs than the recipe.
    """
    if recipe.outputs[:2] not in (["artery", "vein"], ["disc", "fovea"]) or recipe.crop:
        raise UsageError(f"--unlabelled is for models of vessels, arteries and veins, or landmarks: {recipe.outputs}")
    card = teacher.model.card
    if (card.preprocessing, card.hints) != (recipe.preprocessing, recipe.hints):
        raise UsageError("with --unlabelled, the recipe's preprocessing and hints must be those of --init")
    build_targets = _build_class_targets if "artery" in recipe.outputs else _build_landmark_targets

    def label_pair(pair: Sequence[Example]) -> list[TrainingSample]:
        predictions = [_Prediction(example.load_image(), teacher, recipe) for example in pair]
        return [
            _build_sample(prediction, *build_targets(prediction, partner))
            for prediction, partner in zip(predictions, _register_partners(predictions), strict=True)
        ]

    ordered = sorted(examples, key=lambda example: example.path)
    groups = groupby(ordered, key=lambda example: (example.path.parent, example.name[:-1]))
    pairs = [pair for _, group in groups for pair in batched(group, 2, strict=False)]
    return [sample for samples in map_in_threads(label_pair, pairs) for sample in samples if sample.weights.any()]


def _register_partners(predictions: Sequence[_Prediction]) -> Sequence[_Partner | None]:
    if len(predictions) == 1:
        return [None]
    first, second = predictions
    try:
        visits = [Visit.from_anatomy(prediction.image.pixels, prediction.anatomy) for prediction in predictions]
        transform = register_visits(*visits)[0]
    except PhotographError:
        return None, None
    forward, backward = transform.apply_inverse, transform.apply
    return _Partner(second, forward, backward), _Partner(first, backward, forward)


def _build_class_targets(prediction: _Prediction, partner: _Partner | None) -> tuple[list[Array], list[Array]]:
    """Average the two images' logits where both show a vessel, so that the more confident one decides."""
    logits = prediction.class_logits
    if partner:
        other = partner.prediction
        overlap, *other_logits = partner.warp_onto(prediction.grid, [other.vessel_fraction, *other.class_logits])
        logits = (logits + overlap * np.stack(other_logits)) / (1 + overlap)
    is_known = (np.abs(logits).min(axis=0) > MIN_CLASS_LOGIT) & (logits.max(axis=0) > 0)
    return list(logits > 0), [prediction.vessel_fraction * is_known] * 2


def _build_landmark_targets(prediction: _Prediction, partner: _Partner | None) -> tuple[list[Array], list[Array]]:
    grid, disc = prediction.grid, prediction.anatomy.disc
    empty: Mask = np.zeros_like(grid.fov_mask)
    if partner and not _is_complete_disc(disc) and _is_complete_disc(other_disc := partner.prediction.anatomy.disc):
        other_grid = partner.prediction.grid
        (disc_target,) = partner.warp_onto(grid, [other_grid.resample_mask_to_grid(other_disc.mask) / np.float32(255)])
        diameter = other_disc.diameter * other_grid.scale_factor
    elif disc and disc.is_confident:
        disc_target = grid.resample_mask_to_grid(disc.mask) / np.float32(255)
        diameter = disc.diameter * grid.scale_factor
    else:
        return [empty] * 2, [empty] * 2

    foveae = [np.array(prediction.anatomy.fovea)] if prediction.anatomy.fovea else []
    if partner and partner.prediction.anatomy.fovea:
        foveae.append(partner.from_partner(np.array(partner.prediction.anatomy.fovea)))
    points = [grid.map_to_grid(fovea) for fovea in foveae]
    if not points or math.dist(points[0], points[-1]) > MAX_FOVEA_DISAGREEMENT * diameter:
        return [disc_target, empty], [grid.fov_mask, empty]
    distances = compute_distance_map(Point(*np.mean(points, axis=0)), grid.fov_mask.shape)
    return [disc_target, distances < FOVEA_RADIUS * TYPICAL_DISC_FOVEA_DISTANCE_DD * diameter], [grid.fov_mask] * 2


def _is_complete_disc(disc: Disc | None) -> TypeGuard[Disc]:
    return disc is not None and disc.is_confident and not disc.is_truncated


def _build_sample(prediction: _Prediction, targets: Sequence[Array], weights: Sequence[Array]) -> TrainingSample:
    """`targets` and `weights` run from 0 to 1 for the first two outputs. Any further output is unknown."""
    image, padding = prediction.image, ((0, 0), (0, 0), (0, len(prediction.recipe.outputs) - 2))
    weight_levels = np.pad(np.rint(255 * np.dstack(weights)), padding)
    target_levels = np.rint(np.pad(np.dstack(targets), padding) * weight_levels)
    return TrainingSample(
        prediction.image.example,
        prediction.grid,
        prediction.pixels,
        prediction.inputs,
        target_levels.astype(np.uint8),
        weight_levels.astype(np.uint8),
        compute_fingerprint(image.pixels, image.fov),
        is_pseudo_labelled=True,
    )

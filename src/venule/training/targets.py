"""The training target of each layer of a labelled image, and the pixels where it is known."""

from typing import NamedTuple

import numpy as np

from venule.arrays import Mask, compute_distance_map, compute_equivalent_circle
from venule.evaluation.examples import LabelledImage

MAX_DISC_RADIUS_FRACTION = 0.3
"""Of the disc-fovea distance. Pixels further from a labelled disc centre are known not to be disc."""
MIN_DISC_FOVEA_DISTANCE_DD = 1.6
"""In disc diameters. Pixels nearer to the disc's centre are known not to be fovea."""


class TrainingTarget(NamedTuple):
    """A layer's true mask and the pixels where it is known, both of the image's shape."""

    truth: Mask
    known: Mask


def has_centre_label_only(labelled: LabelledImage, layer: str) -> bool:
    """Return whether `layer` is a disc without an outline label, so that its boundary is unknown."""
    return layer == "disc" and "disc" not in labelled.example.files


def build_target(labelled: LabelledImage, layer: str) -> TrainingTarget:
    """Build the target of `layer`. For an unlabelled layer, only what the other labels imply is known."""
    shape, centres = labelled.shape, labelled.example.centres
    empty, full = np.zeros(shape, bool), np.ones(shape, bool)
    if layer in ("artery", "vein") and labelled.has_label(layer):
        # Only the class of vessel pixels is trained. The vessel network locates them.
        return TrainingTarget(labelled.get_label(layer), labelled.get_label("artery") | labelled.get_label("vein"))
    if centres and has_centre_label_only(labelled, layer):
        core = labelled.get_label("disc")
        return TrainingTarget(
            core, core | (compute_distance_map(centres.disc, shape) > MAX_DISC_RADIUS_FRACTION * centres.distance)
        )
    if labelled.has_label(layer):
        return TrainingTarget(labelled.get_label(layer), full)
    if layer == "cup" and labelled.has_label("disc"):
        disc = build_target(labelled, "disc")
        return TrainingTarget(empty, disc.known & ~disc.truth)
    if layer == "fovea" and labelled.has_label("disc"):
        centre, diameter = compute_equivalent_circle(labelled.get_label("disc"))
        return TrainingTarget(empty, compute_distance_map(centre, shape) < MIN_DISC_FOVEA_DISTANCE_DD * diameter)
    return TrainingTarget(empty, empty)

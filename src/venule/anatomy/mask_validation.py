"""Validation of user-supplied masks against the image and against the models' predictions."""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np

from venule import reasons
from venule.anatomy.disc import Disc
from venule.anatomy.vessels import VesselMap
from venule.arrays import Mask, UInt8Array
from venule.filters.morphology import estimate_trunk_width
from venule.imaging.fov import FieldOfView
from venule.imaging.masks.validation import (
    FIT_ERRORS,
    VALIDATION_SIZE_PX,
    MaskFit,
    assess_vessel_fit,
    compute_mask_darkness,
    find_disc_mask_error,
)
from venule.imaging.working_grid import WorkingGrid
from venule.reasons import Reason

MAX_SKELETON_WIDTH_PX = 2
"""The `estimate_trunk_width` of a one-pixel skeleton is 1.5, and slightly more at its junctions."""
MIN_WIDTH_RATIO = 0.5
"""The mask's trunk width over the prediction's. Observers' masks have 0.7 to 1.4."""
MIN_RECALL = 0.72
"""The fraction of the predicted vessels that the mask covers. Observers' have over 0.9; one class, 0.4 to 0.7."""
MIN_CLASS_FRACTION = 0.1
"""Of the classified pixels, for those that are only artery and for those that are only vein."""
MAX_DARKNESS_RATIO = 1.1
"""The arteries' contrast over the veins'. Observers' masks have about 0.6, and rarely 1."""
MIN_CLASS_AGREEMENT, MIN_DARK_ARTERY_AGREEMENT = 0.25, 0.5
"""The fraction of pixels whose class is the predicted one. Observers' masks have over 0.9."""
MIN_DISC_OVERLAP = 0.5
"""Of the smaller mask's area, between a supplied disc or cup and the disc that it is checked against."""


def validate_against_image(layers: Mapping[str, Mask], pixels: UInt8Array, fov: FieldOfView) -> Iterator[Reason]:
    """Yield a reason for each mask that does not match the image, or that the image is too poor to verify.

    Args:
        layers: The user-supplied masks, as in `AnatomyOverrides.layers`.
        pixels: The RGB image, (rows, columns, 3).
        fov: The image's FOV.
    """
    masks = {"vessel": layers["vessels"]} if "vessels" in layers else {}
    if "artery" in layers and ((classified := layers["artery"] | layers["vein"]) != layers["vessels"]).any():
        masks["artery and vein"] = classified
    for name, mask in masks.items():
        fit = assess_vessel_fit(mask, pixels, fov)
        if fit is MaskFit.UNVERIFIABLE:
            yield reasons.POOR_QUALITY.with_detail(f"the {name} mask cannot be verified against the image")
        elif fit in FIT_ERRORS:
            yield _build_mismatch_reason(name, FIT_ERRORS[fit])
    if "disc" in layers and (error := find_disc_mask_error(layers["disc"], fov)):
        yield _build_mismatch_reason("disc", error)


def validate_disc_position(layers: Mapping[str, Mask], disc: Disc | None, predicted: Disc | None) -> Iterator[Reason]:
    """Yield a reason if a supplied disc is away from a confident prediction, or a supplied cup is outside the disc.

    Args:
        layers: The user-supplied masks, as in `AnatomyOverrides.layers`.
        disc: The disc that will be measured, whether supplied or predicted.
        predicted: The predicted disc.
    """
    if (
        "disc" in layers
        and disc
        and predicted
        and predicted.is_confident
        and _compute_overlap(disc.mask, predicted.mask) < MIN_DISC_OVERLAP
    ):
        yield _build_mismatch_reason("disc", "lies away from the disc that the photograph shows")
    if "cup" in layers and disc and _compute_overlap(layers["cup"], disc.mask) < MIN_DISC_OVERLAP:
        yield _build_mismatch_reason("cup", "lies outside the disc")


def find_coverage_error(layers: Mapping[str, Mask], prediction: VesselMap | None) -> str | None:
    """Return a message if the supplied vessel masks lack a vessel class, the vessels' width or many of the vessels.

    Args:
        layers: The user-supplied masks, as in `AnatomyOverrides.layers`, with at least `vessels`.
        prediction: The vessel model's output as a reference, or None if the image failed quality control.
    """
    if "artery" in layers:
        classified_count = int(np.count_nonzero(layers["artery"] | layers["vein"]))
        for name, other in (("artery", "vein"), ("vein", "artery")):
            fraction = np.count_nonzero(layers[name] & ~layers[other]) / max(classified_count, 1)
            if fraction < MIN_CLASS_FRACTION:
                return f"{fraction:.0%} of the artery and vein mask is {name} alone: it must label both classes"
    vessels = layers["vessels"]
    width = estimate_trunk_width(vessels)
    predicted_width = estimate_trunk_width(prediction.mask) if prediction else 0
    if width < max(MAX_SKELETON_WIDTH_PX, MIN_WIDTH_RATIO * predicted_width):
        return (
            f"the vessel mask's widest vessels are {width:.1f} pixels wide, like a centreline or skeleton: "
            "it must cover the vessels' full width"
        )
    if prediction and (recall := _compute_recall(vessels, prediction)) < MIN_RECALL:
        return (
            f"the vessel mask covers only {recall:.0%} of the visible vessels: if it has one vessel class, "
            "supply the two classes as artery_mask and vein_mask"
        )
    return None


def find_class_swap_error(
    artery: Mask, vein: Mask, pixels: UInt8Array, predicted: tuple[Mask, Mask] | None
) -> str | None:
    """Return a message if the supplied arteries and veins appear to be swapped.

    Veins are darker than arteries. If the supplied arteries are the darker, the prediction only has to disagree on
    most pixels; otherwise it has to disagree on nearly all.

    Args:
        artery: The supplied arteries, (rows, columns).
        vein: The supplied veins, (rows, columns).
        pixels: The RGB image, (rows, columns, 3).
        predicted: The predicted arteries and veins, or None for a greyscale image, where darkness alone decides.
    """
    artery, vein = artery & ~vein, vein & ~artery
    is_artery_darker = compute_mask_darkness(artery, pixels) > MAX_DARKNESS_RATIO * compute_mask_darkness(vein, pixels)
    agreement = 0.0 if is_artery_darker else 1.0
    if predicted:
        # The periphery of an ultra-wide image has no predicted class.
        compared_count = max(1, int(np.count_nonzero((artery | vein) & (predicted[0] | predicted[1]))))
        agreement = np.count_nonzero(artery & predicted[0] | vein & predicted[1]) / compared_count
    if agreement >= (MIN_DARK_ARTERY_AGREEMENT if is_artery_darker else MIN_CLASS_AGREEMENT):
        return None
    evidence = "the darker vessels" if is_artery_darker else "vessels that the model classifies as veins"
    return (
        f"arteries and veins appear swapped: the artery label (red, by default) lies on {evidence}. "
        "Swap the masks, or state the mapping in mask_values, as in 'artery=blue vein=red crossing=green'"
    )


def _compute_recall(vessels: Mask, prediction: VesselMap) -> float:
    """Return the fraction of predicted vessel pixels within one pixel of `vessels`, at `VALIDATION_SIZE_PX`."""
    grid = WorkingGrid(prediction.fov, VALIDATION_SIZE_PX)
    covered = cv2.dilate(grid.resample_mask_to_grid(vessels), np.ones((3, 3), np.uint8)) > 0
    return float(covered[grid.resample_mask_to_grid(prediction.mask) > 127].mean())


def _compute_overlap(first: Mask, second: Mask) -> float:
    """Return the intersection's area as a fraction of the smaller mask's."""
    return float(np.count_nonzero(first & second) / min(np.count_nonzero(first), np.count_nonzero(second)))


def _build_mismatch_reason(mask_name: str, error: str) -> Reason:
    return reasons.MASK_DOES_NOT_FIT.with_message(f"the {mask_name} mask {error}: it may be another photograph's")

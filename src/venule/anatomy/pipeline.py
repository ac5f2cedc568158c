"""The pipeline from an image, a `ModelSet` and the user's overrides to an `Anatomy`."""

from dataclasses import dataclass, replace

import numpy as np

from venule import reasons
from venule.anatomy.anatomy import Anatomy
from venule.anatomy.artery_vein import classify_artery_vein
from venule.anatomy.disc import Disc, clip_cup_to_disc
from venule.anatomy.landmarks import Landmarks, detect_landmarks
from venule.anatomy.mask_validation import (
    find_class_swap_error,
    find_coverage_error,
    validate_against_image,
    validate_disc_position,
)
from venule.anatomy.orientation import resolve_orientation
from venule.anatomy.overrides import AnatomyOverrides
from venule.anatomy.quality_control import QualityInputs, check_gradability
from venule.anatomy.ultra_wide import detect_ultra_wide_layout, list_expected_reasons
from venule.anatomy.ultra_wide_classes import classify_ultra_wide_vessels
from venule.anatomy.vessels import VesselMap, predict_vessels
from venule.anatomy.visibility import VisibilityMap, predict_visibility
from venule.arrays import Mask, UInt8Array, compute_dice
from venule.imaging.image import Photograph
from venule.laterality import StatedLaterality
from venule.models.predictors import ModelSet
from venule.models.registry import DEFAULT_MODEL
from venule.reasons import Reason

MIN_SHIPPED_NETWORK_DICE = 0.8
"""With the default model's mask. A shipped network has 0.9 on images from the camera that it was trained on."""
MIN_OTHER_MODEL_DICE = 0.6
"""A classical filter never reaches the limit above, and a user's model may be trained on labels of another width."""
REASONS_WAIVED_BY_VESSEL_MASK = (
    *(reasons.POOR_QUALITY, reasons.NOT_FUNDUS, reasons.CLOSE_CROP, reasons.SMALL_FIELD),
    *(reasons.ODD_FIELD, reasons.ODD_COLOURS, reasons.SEVERAL_PARTS, reasons.WIDE_FIELD, reasons.MODEL_UNSUITED),
)
"""A user who supplies an image's vessel mask has judged the image gradable."""


@dataclass(frozen=True)
class QualityReport:
    """Where an image shows its vessels, and the reasons from its header and from quality control."""

    visibility: VisibilityMap
    reasons: tuple[Reason, ...]

    @property
    def quality(self) -> float:
        """The image's score, from 0 to 1."""
        return self.visibility.score


def segment_and_grade(photograph: Photograph, models: ModelSet) -> tuple[VesselMap, QualityReport]:
    """Segment the vessels of `photograph` with `models`, and run quality control.

    Quality control is calibrated on the default method. So any other vessel model is compared with the default model,
    whose prediction grades the image: a model of one camera cannot tell a poor image from another camera's.

    Raises:
        PhotographError: The image is blank.
        UsageError: A model or the device is invalid.
    """
    model, layout = models.load_model("vessels"), detect_ultra_wide_layout(photograph, models)
    vessel_map = predict_vessels(photograph, model, layout=layout, models=models)
    if model.card.method == DEFAULT_MODEL:
        return vessel_map, _grade_image(vessel_map, models)
    default_model = replace(models, vessels=DEFAULT_MODEL).load_model("vessels")
    reference = predict_vessels(photograph, default_model, vessel_map.fov, layout, models)
    report = _grade_image(reference, models)
    dice = float(np.nan_to_num(compute_dice(vessel_map.mask, reference.mask)))
    min_dice = MIN_SHIPPED_NETWORK_DICE if model.is_shipped and model.card.training_data else MIN_OTHER_MODEL_DICE
    if dice < min_dice:
        reason = reasons.MODEL_UNSUITED.with_detail(f"their Dice is {dice:.2f}, and at least {min_dice} is expected")
        report = replace(report, reasons=(*report.reasons, reason))
    return vessel_map, report


def build_anatomy(
    vessel_map: VesselMap, report: QualityReport, models: ModelSet, overrides: AnatomyOverrides
) -> tuple[Anatomy, list[Reason]]:
    """Build an `Anatomy` from a vessel prediction, with user-supplied masks and landmarks in place of predictions.

    Args:
        vessel_map: The vessel prediction from `segment_and_grade`.
        report: The quality report from `segment_and_grade`.
        models: Supplies the artery-vein, landmark and disc models.
        overrides: The user's masks, fovea and laterality.

    Returns:
        The anatomy, and the reasons from quality control and mask validation.

    Raises:
        UsageError: A model is invalid.
    """
    artery_vein_model = models.load_model("artery_vein")
    photograph, fov, layers = vessel_map.photograph, vessel_map.fov, overrides.layers
    pixels, image_reasons, view = photograph.pixels, list(report.reasons), vessel_map.standard_view
    mask_reasons = list(validate_against_image(layers, pixels, view.fov))
    if (vessels := layers.get("vessels")) is None:
        vessels = vessel_map.mask
    else:
        waived_reasons = set(REASONS_WAIVED_BY_VESSEL_MASK) - set(photograph.reasons)
        image_reasons = [reason for reason in image_reasons if reason not in waived_reasons]
        is_gradable = not any(reason.prevents_measurement for reason in report.reasons)
        if not mask_reasons and (error := find_coverage_error(layers, vessel_map if is_gradable else None)):
            mask_reasons = [reasons.MASK_DOES_NOT_FIT.with_message(error)]

    landmarks = _run_landmark_models(view, vessels, models)
    disc = Disc.from_mask(layers["disc"], fov) if "disc" in layers else landmarks.disc
    cup = clip_cup_to_disc(layers.get("cup", landmarks.cup), disc)
    mask_reasons = mask_reasons or list(validate_disc_position(layers, disc, landmarks.disc))
    fovea = overrides.fovea or landmarks.fovea
    if overrides.fovea and not fov.compute_signed_distances(np.array([overrides.fovea]))[0] > 0:
        fovea, image_reasons = None, [*image_reasons, reasons.BAD_FOVEA]

    predicted_classes = None
    if reasons.NO_COLOUR not in image_reasons:
        if not fov.is_ultra_wide:
            predicted_classes = classify_artery_vein(vessel_map.prediction, vessels, disc, artery_vein_model)
        elif disc:
            predicted_classes = classify_ultra_wide_vessels(vessel_map, vessels, disc, artery_vein_model)
    artery, vein = predicted_classes or (None, None)
    if "artery" in layers:
        artery, vein = layers["artery"], layers["vein"]
        if not mask_reasons and (error := find_class_swap_error(artery, vein, pixels, predicted_classes)):
            mask_reasons = [reasons.MASK_DOES_NOT_FIT.with_message(error)]

    laterality = overrides.laterality or (StatedLaterality(photograph.eye, "dicom") if photograph.eye else None)
    orientation = resolve_orientation(laterality, disc, fovea, pixels, vessels, fov)
    is_fovea_confident = bool(not fovea or overrides.fovea or report.visibility.shows_landmark(fovea))
    anatomy = Anatomy(fov, vessels, artery, vein, disc, cup, fovea, orientation, report.visibility, is_fovea_confident)
    return add_visibility(anatomy, pixels, models) if fov.is_ultra_wide else anatomy, [*image_reasons, *mask_reasons]


def add_visibility(anatomy: Anatomy, pixels: UInt8Array, models: ModelSet) -> Anatomy:
    """Return `anatomy` with the quality model's map of the FOV that is measured in the source image `pixels`."""
    fov = anatomy.restrict_to_standard_fov().field
    return replace(anatomy, visibility=predict_visibility(pixels, fov, models.load_model("quality")))


def _grade_image(vessel_map: VesselMap, models: ModelSet) -> QualityReport:
    view = vessel_map.standard_view

    def detect_disc() -> Disc | None:
        return _run_landmark_models(view, vessel_map.mask, models).disc

    # The raw prediction is used, because its fragments are evidence that the image is no fundus photograph.
    inputs = QualityInputs.from_prediction(*view.prediction)
    visibility = predict_visibility(view.photograph.pixels, view.fov, models.load_model("quality"))
    all_reasons = (*view.photograph.reasons, *check_gradability(view.fov, inputs, visibility, detect_disc))
    expected_reasons = list_expected_reasons(view.photograph) if vessel_map.layout else []
    return QualityReport(visibility, tuple(reason for reason in all_reasons if reason not in expected_reasons))


def _run_landmark_models(view: VesselMap, vessels: Mask, models: ModelSet) -> Landmarks:
    landmark_model, disc_model = models.load_model("landmarks"), models.load_model("disc")
    return detect_landmarks(view.photograph.pixels, view.prediction, vessels, landmark_model, disc_model)

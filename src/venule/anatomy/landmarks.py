"""Detection of the optic disc, the cup and the fovea. A landmark that is out of view is None, never extrapolated.

The landmark model locates the disc and the fovea in the whole FOV. The disc model then segments a crop around the
disc, at a resolution that separates its rim from peripapillary atrophy.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from venule.anatomy.disc import MAX_PREDICTED_DISC_FRACTION, MIN_PREDICTED_DISC_FRACTION, STANDARD_FOV_DIAMETER_DD, Disc
from venule.anatomy.scale_search import ScaledPrediction
from venule.arrays import FloatArray, Mask, Point, UInt8Array, compute_distance_map, compute_equivalent_circle
from venule.filters.morphology import label_components
from venule.imaging.fov import FieldOfView
from venule.imaging.working_grid import WorkingGrid
from venule.models.predictors import Predictor
from venule.models.preprocessing import build_network_input

SEARCH_SCALES = (1, 0.55)
"""Of the working size. The second is tried if the first gives no confident disc, which can fill a third of a crop."""
MAX_CANDIDATE_COUNT = 2
MIN_CANDIDATE_PROBABILITY = 0.1
MIN_CONFIDENT_CANDIDATE_PROBABILITY = 0.5
"""The landmark model's peak that is required if the disc model is not confident."""
MAX_OUTLINE_DRIFT_DD = 0.6
"""An unconfident outline this far from its candidate is of another structure, and the candidate replaces it."""
MIN_DISC_VESSEL_DENSITY = 0.02
"""In a square of 1.5 diameters around an unconfident disc. Exudate and glare have less."""
MIN_CROP_DISC_FRACTION = 1 / 16
"""Of the FOV's diameter: the crop around a smaller candidate is sized for a disc of this diameter."""
MAX_CROP_ITERATIONS = 3
CROP_TOLERANCE_DD = 0.15
"""An outline whose centre and diameter change by less than this has converged."""
MIN_CONFIDENT_AREA_RATIO = 0.8
"""The area with a disc probability above 0.8, over the area above 0.2."""
FOVEA_SEARCH_RANGE_DD = (1.3, 5.5)
"""From the disc's centre."""
MIN_FOVEA_PROBABILITY, MIN_FOVEA_PROBABILITY_WITHOUT_DISC = 0.4, 0.8
FOVEA_MARGIN_FRACTION, FOVEA_MARGIN_FRACTION_WITHOUT_DISC = 1 / 25, 1 / 5
"""Of the FOV's diameter. A peak at the edge may have its centre outside the FOV or, with no disc, be a shadow."""


@dataclass(frozen=True, eq=False)
class Landmarks:
    """The predicted landmarks, on the source image. One that was not detected is None."""

    disc: Disc | None
    cup: Mask | None
    fovea: Point | None


def detect_landmarks(
    pixels: UInt8Array, prediction: ScaledPrediction, vessels: Mask, landmark_model: Predictor, disc_model: Predictor
) -> Landmarks:
    """Detect the disc, cup and fovea.

    Args:
        pixels: The RGB source image, (rows, columns, 3).
        prediction: The vessel model's output, whose downscaled image is reused.
        vessels: The vessel mask, on the source image.
        landmark_model: Locates the disc and the fovea. If it also predicts the cup, it replaces a shipped `disc_model`.
        disc_model: Segments the disc and the cup.

    Returns:
        The landmarks of the first confident disc, or else of the first plausible one, or else the fovea alone.
    """
    disc_model = _select_disc_model(landmark_model, disc_model)
    fov, fovea_maps, unconfident = prediction.grid.fov, [], []
    for scale in SEARCH_SCALES:
        grid = WorkingGrid(fov, round(scale * landmark_model.card.working_size))
        maps = landmark_model.predict(grid.resample_from_grid(prediction.grid, prediction.pixels), grid)
        fovea_maps.append((maps["fovea"], grid))
        for candidate in _find_disc_candidates(maps["disc"]):
            disc, cup = _refine_candidate(candidate, maps["disc"], grid, fov, pixels, disc_model)
            if disc and _is_plausible_disc(disc, vessels, fov):
                landmarks = Landmarks(disc, cup, _locate_fovea(maps["fovea"], grid, disc))
                if disc.is_confident:
                    return landmarks
                unconfident.append(landmarks)
    return unconfident[0] if unconfident else Landmarks(None, None, _locate_fovea(*fovea_maps[0], None))


def detect_disc(
    pixels: UInt8Array, fov: FieldOfView, expected_diameter: float, landmark_model: Predictor, disc_model: Predictor
) -> Disc | None:
    """Detect the disc alone, in an FOV of any size and before the vessels are segmented.

    Args:
        pixels: The RGB source image, (rows, columns, 3).
        fov: Its FOV.
        expected_diameter: The disc's diameter in pixels, to within a factor of about 1.5.
        landmark_model: Locates the disc.
        disc_model: Segments it.

    Returns:
        The first confident disc, or else the first that the landmark model alone is confident of, or else None.
    """
    disc_model = _select_disc_model(landmark_model, disc_model)
    standard_diameter = STANDARD_FOV_DIAMETER_DD * expected_diameter
    grid = WorkingGrid(fov, round(landmark_model.card.working_size * fov.diameter / standard_diameter))
    probability, unconfident = landmark_model.predict(grid.resample_to_grid(pixels), grid)["disc"], None
    for candidate in _find_disc_candidates(probability):
        local_fov = fov.restrict_to_circle(_compute_source_circle(candidate, grid)[0], standard_diameter)
        disc = _refine_candidate(candidate, probability, grid, local_fov, pixels, disc_model)[0]
        if disc and disc.diameter > MIN_PREDICTED_DISC_FRACTION * standard_diameter:
            if disc.is_confident:
                return disc
            unconfident = unconfident or disc
    return unconfident


def _select_disc_model(landmark_model: Predictor, disc_model: Predictor) -> Predictor:
    return landmark_model if "cup" in landmark_model.card.thresholds and disc_model.is_shipped else disc_model


def _find_disc_candidates(probability: FloatArray) -> Iterator[Mask]:
    """Yield the half-maximum mask of each peak, the strongest first."""
    for _ in range(MAX_CANDIDATE_COUNT):
        if not (peak := _isolate_strongest_component(probability, MIN_CANDIDATE_PROBABILITY)).any():
            return
        yield peak >= peak.max() / 2
        probability = probability * (peak == 0)


def _refine_candidate(
    candidate: Mask,
    probability: FloatArray,
    grid: WorkingGrid,
    fov: FieldOfView,
    pixels: UInt8Array,
    disc_model: Predictor,
) -> tuple[Disc | None, Mask | None]:
    """Return the disc and cup at `candidate`, provided that one of the two models is confident."""
    centre, diameter = _compute_source_circle(candidate, grid)
    disc, cup = _segment_disc_and_cup(pixels, fov, centre, diameter, disc_model)
    if not disc or disc.is_confident:
        return disc, cup
    if probability[candidate].max() < MIN_CONFIDENT_CANDIDATE_PROBABILITY:
        return None, None
    if math.dist(disc.centre, centre) <= MAX_OUTLINE_DRIFT_DD * max(diameter, disc.diameter):
        return disc, cup
    coarse_disc = Disc.from_mask(grid.threshold_to_source(candidate.astype(np.float32), 0.5), fov)
    return coarse_disc and replace(coarse_disc, is_confident=False), None


def _segment_disc_and_cup(
    pixels: UInt8Array, fov: FieldOfView, centre: Point, diameter: float, model: Predictor
) -> tuple[Disc | None, Mask | None]:
    """Crop around `centre` and segment, then repeat around the result until it converges."""
    card = model.card
    disc_threshold, cup_threshold = card.thresholds["disc"], card.thresholds["cup"]
    for _ in range(MAX_CROP_ITERATIONS):
        diameter = max(diameter, MIN_CROP_DISC_FRACTION * fov.diameter)
        grid = (
            WorkingGrid.from_window(fov, centre, card.crop * diameter, card.working_size)
            if card.crop
            else WorkingGrid(fov, card.working_size)
        )
        inputs = build_network_input(grid.resample_to_grid(pixels), grid, card.preprocessing)
        flip_sum = model.compute_probabilities(inputs) + model.compute_probabilities(inputs[:, ::-1])[..., ::-1]
        maps = dict(zip(card.thresholds, flip_sum / 2 * grid.fov_mask, strict=True))
        probability = _isolate_strongest_component(maps["disc"], disc_threshold, margin_px=9)
        if not (mask := probability >= disc_threshold).any():
            return None, None
        new_centre, new_diameter = _compute_source_circle(mask, grid)
        change = max(math.dist(new_centre, centre), abs(new_diameter - diameter))
        if not card.crop or change < CROP_TOLERANCE_DD * diameter:
            break
        centre, diameter = new_centre, new_diameter
    disc = Disc.from_mask(grid.threshold_to_source(probability, disc_threshold), fov)
    area_ratio = np.count_nonzero(probability > 0.8) / np.count_nonzero(probability > 0.2)
    cup = grid.threshold_to_source(_isolate_strongest_component(maps["cup"], cup_threshold), cup_threshold)
    return disc and replace(disc, is_confident=bool(area_ratio > MIN_CONFIDENT_AREA_RATIO)), cup


def _compute_source_circle(mask: Mask, grid: WorkingGrid) -> tuple[Point, float]:
    """Return the centre and diameter, in source pixels, of the equivalent circle of `mask`, which is on `grid`."""
    centre, diameter = compute_equivalent_circle(mask)
    return Point(*grid.map_to_source(np.array(centre))), diameter / grid.scale_factor


def _is_plausible_disc(disc: Disc, vessels: Mask, fov: FieldOfView) -> bool:
    if not MIN_PREDICTED_DISC_FRACTION < disc.diameter / fov.diameter < MAX_PREDICTED_DISC_FRACTION:
        return False
    neighbourhood = WorkingGrid.from_window(fov, disc.centre, 1.5 * disc.diameter, 32).bounding_box
    return disc.is_confident or bool(vessels[neighbourhood].mean() > MIN_DISC_VESSEL_DENSITY)


def _locate_fovea(probability: FloatArray, grid: WorkingGrid, disc: Disc | None) -> Point | None:
    if disc:
        distances = compute_distance_map(Point(*grid.map_to_grid(np.array(disc.centre))), grid.fov_mask.shape)
        distances_dd = distances / (disc.diameter * grid.scale_factor)
        min_distance_dd, max_distance_dd = FOVEA_SEARCH_RANGE_DD
        probability = probability * ((min_distance_dd < distances_dd) & (distances_dd < max_distance_dd))
    peak = _isolate_strongest_component(probability, MIN_FOVEA_PROBABILITY / 2)
    if peak.max() < (MIN_FOVEA_PROBABILITY if disc else MIN_FOVEA_PROBABILITY_WITHOUT_DISC):
        return None
    moments = cv2.moments(peak)
    centre = grid.map_to_source(np.array([moments["m10"], moments["m01"]]) / moments["m00"])
    margin = grid.fov.diameter * (FOVEA_MARGIN_FRACTION if disc else FOVEA_MARGIN_FRACTION_WITHOUT_DISC)
    # Rounded as in the table, so that supplying the table's coordinates reproduces the result.
    return Point(*centre.round(1).tolist()) if grid.fov.compute_signed_distances(centre[None])[0] > margin else None


def _isolate_strongest_component(probability: FloatArray, threshold: float, margin_px: int = 2) -> FloatArray:
    """Zero `probability` except within `margin_px` of the component with the largest sum of fourth powers."""
    is_above = probability >= threshold
    labels = label_components(is_above)[0]
    strongest = is_above & (labels == np.bincount(labels[is_above], probability[is_above] ** 4, minlength=1).argmax())
    kernel = np.ones((2 * margin_px + 1,) * 2, np.uint8)
    return (probability * cv2.dilate(strongest.view(np.uint8), kernel)).astype(np.float32)

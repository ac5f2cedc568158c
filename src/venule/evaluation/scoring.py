"""Score a model or a directory of predictions on vessels, arteries and veins, or landmarks."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from venule.anatomy.artery_vein import classify_artery_vein
from venule.anatomy.landmarks import Landmarks, detect_landmarks
from venule.anatomy.orientation import resolve_orientation
from venule.anatomy.ultra_wide import detect_ultra_wide_layout
from venule.anatomy.vessels import predict_vessels
from venule.arrays import Mask, compute_dice
from venule.errors import UsageError
from venule.evaluation.examples import Example, LabelledImage
from venule.evaluation.fingerprint import FingerprintIndex, compute_fingerprint, load_fingerprints
from venule.evaluation.metrics import (
    RankingScores,
    compute_centreline_scores,
    compute_overlap_scores,
    compute_ranking_scores,
    extract_centreline,
)
from venule.evaluation.perturbations import NO_PERTURBATIONS, Perturbations
from venule.evaluation.predictions import Prediction, PredictionDirectory
from venule.imaging.fov_detection import detect_fov
from venule.imaging.image import Photograph
from venule.imaging.masks import MaskType
from venule.models.predictors import ModelSet, Predictor, load_model_for_role
from venule.models.registry import DEFAULT_MODEL_BY_ROLE, OUTPUTS_BY_ROLE

PREDICTION_SOURCE, SECOND_OBSERVER_SOURCE = "prediction", "second observer"


@dataclass
class ImageScores:
    """The scores of one image."""

    by_source: dict[str, dict[str, float]]
    """By source (the prediction or the second observer), then by score name."""
    masks: tuple[Mask, Mask] | None = field(default=None, repr=False)
    """The predicted and the true mask, for the error map."""
    ranking: RankingScores | None = field(default=None, repr=False)
    """The curves, if there is a probability map."""
    seconds: float = 0
    """The model's processor time."""


def score_vessels(labelled: LabelledImage, prediction: Prediction, scoring_mask: Mask) -> ImageScores:
    """Score `prediction`, and the second observer if there is one, over the pixels of `scoring_mask`."""
    truth = labelled.get_label("vessels") & scoring_mask
    masks = {PREDICTION_SOURCE: prediction.mask & scoring_mask}
    if labelled.has_label("second"):
        masks[SECOND_OBSERVER_SOURCE] = labelled.get_label("second") & scoring_mask
    fov_width = max(int(scoring_mask.any(axis=axis).sum()) for axis in (0, 1))
    scores = ImageScores({}, (masks[PREDICTION_SOURCE], truth))
    true_centreline, scored_truth = extract_centreline(truth), truth[scoring_mask]
    for source, mask in masks.items():
        areas = {"roc_auc": math.nan, "pr_auc": math.nan}
        if source == PREDICTION_SOURCE and prediction.probability is not None:
            scores.ranking = compute_ranking_scores(prediction.probability[scoring_mask], scored_truth)
            areas = scores.ranking.areas
        overlap = compute_overlap_scores(mask[scoring_mask], scored_truth)
        scores.by_source[source] = overlap | areas | compute_centreline_scores(mask, truth, fov_width, true_centreline)
    return scores


def score_arteries_and_veins(labelled: LabelledImage, artery: Mask, vein: Mask, scoring_mask: Mask) -> ImageScores:
    """Score `artery` and `vein` over `scoring_mask`, except vessels that the label leaves unclassified."""
    scoring_mask = scoring_mask & ~labelled.get_unclassified_mask()
    true_artery, true_vein = labelled.get_label("artery"), labelled.get_label("vein")
    is_classified = (artery ^ vein) & (true_artery ^ true_vein) & scoring_mask
    scores = {
        "artery_dice": compute_dice(artery & scoring_mask, true_artery & scoring_mask),
        "vein_dice": compute_dice(vein & scoring_mask, true_vein & scoring_mask),
        "kind_accuracy": float((artery == true_artery)[is_classified].mean()) if is_classified.any() else math.nan,
    }
    return ImageScores({PREDICTION_SOURCE: scores}, (artery & scoring_mask, true_artery & scoring_mask))


def score_outlines(labelled: LabelledImage, masks: Mapping[str, Mask | None]) -> ImageScores:
    """Score the `disc` and `cup` in `masks`. One that is labelled but undetected (None) has Dice 0."""
    scores = ImageScores({PREDICTION_SOURCE: {}})
    for layer in ("cup", "disc"):
        if layer in masks and (layer in labelled.example.files or (layer == "cup" and labelled.has_label(layer))):
            mask = masks[layer]
            scores.masks = np.zeros(labelled.shape, bool) if mask is None else mask, labelled.get_label(layer)
            scores.by_source[PREDICTION_SOURCE][f"{layer}_dice"] = compute_dice(*scores.masks)
    scores.by_source[PREDICTION_SOURCE].setdefault("disc_dice", math.nan)
    return scores


def score_landmarks(labelled: LabelledImage, landmarks: Landmarks, vessels: Mask) -> ImageScores:
    """Score outlines, centres and the laterality that they imply. An undetected centre has an infinite error."""
    scores = score_outlines(labelled, {"disc": landmarks.disc.mask if landmarks.disc else None, "cup": landmarks.cup})
    if centres := labelled.example.centres:
        eye = resolve_orientation(None, landmarks.disc, landmarks.fovea, labelled.pixels, vessels, labelled.fov).eye
        scores.by_source[PREDICTION_SOURCE] |= {
            "disc_error_px": math.dist(landmarks.disc.centre, centres.disc) if landmarks.disc else math.inf,
            "fovea_error_px": math.dist(landmarks.fovea, centres.fovea) if landmarks.fovea else math.inf,
            "eye_stated": float(bool(eye)),
            "eye_accuracy": float(eye == ("R" if centres.disc.x > centres.fovea.x else "L")) if eye else math.nan,
        }
    return scores


type Scorer = Callable[[LabelledImage], ImageScores]

MODEL_ROLES_BY_TASK: dict[str, tuple[str, ...]] = {
    "vessels": ("vessels",),
    "artery_vein": ("artery_vein", "vessels"),
    "landmarks": ("landmarks", "disc", "vessels"),
}
"""The models that each task runs."""
LAYERS_BY_TASK = {"vessels": ("vessels",), "artery_vein": ("artery", "vein"), "landmarks": ("disc", "cup", "fovea")}


def infer_task(model: Predictor) -> str:
    """Return the task that the outputs of `model` serve, preferring landmarks, then arteries and veins."""
    return next(
        (task for task in reversed(MODEL_ROLES_BY_TASK) if set(LAYERS_BY_TASK[task]) & model.card.thresholds.keys()),
        "vessels",
    )


def build_model_scorer(
    model: Predictor,
    task: str,
    whole_picture: bool = False,
    perturbations: Perturbations = NO_PERTURBATIONS,
    threads: int | None = None,
) -> Scorer:
    """Build a scorer that runs `model` as `segment` or `measure` would, including FOV detection.

    Args:
        model: The model under test. The task's other roles use the shipped models.
        task: A key of `MODEL_ROLES_BY_TASK`.
        whole_picture: Whether pixels outside the FOV are scored too.
        perturbations: Applied to each image first.
        threads: The thread count of each shipped model that is loaded.

    Returns:
        The scorer. It raises `UsageError` for an image that trained or validated any of the models.
    """
    role = "disc" if task == "landmarks" and not set(OUTPUTS_BY_ROLE[task]) <= model.card.thresholds.keys() else task
    models = {
        name: load_model_for_role(
            name, model if name == role else DEFAULT_MODEL_BY_ROLE[name], perturbations.device, threads
        )
        for name in MODEL_ROLES_BY_TASK[task]
    }
    training_indices = {
        predictor.path: FingerprintIndex(load_fingerprints(predictor))
        for predictor in (*models.values(), *perturbations.load_restorers())
    }

    def score_image(labelled: LabelledImage) -> ImageScores:
        fingerprint = compute_fingerprint(labelled.pixels, labelled.fov)
        scoring_mask = labelled.get_scoring_mask(whole_picture)
        trained_models = [path for path, index in training_indices.items() if index.find_matches(fingerprint).any()]
        if trained_models:
            raise UsageError(
                f"{trained_models[0]} was trained on {labelled.example.path}, or on a copy of it, so its score would "
                "be biased. Score held-out images, such as a test split"
            )
        pixels, fidelity_scores = perturbations.perturb_image(labelled, scoring_mask, model)
        started = time.thread_time()
        fov = labelled.fov if pixels is labelled.pixels else detect_fov(pixels)
        image, shipped_models = Photograph(pixels), ModelSet(device=perturbations.device, threads=threads)
        layout = detect_ultra_wide_layout(image, shipped_models)
        vessels = predict_vessels(image, models["vessels"], fov, layout, shipped_models)
        prediction = vessels.standard_view.prediction
        if task == "vessels":
            probability, seconds = vessels.probability, time.thread_time() - started
            scores = score_vessels(labelled, Prediction(probability >= vessels.threshold, probability), scoring_mask)
            scores.seconds = seconds
        elif task == "artery_vein":
            landmark_models = (
                load_model_for_role(name, DEFAULT_MODEL_BY_ROLE[name], perturbations.device, threads)
                for name in ("landmarks", "disc")
            )
            disc = detect_landmarks(pixels, prediction, vessels.mask, *landmark_models).disc
            artery, vein = classify_artery_vein(prediction, vessels.mask, disc, models[task])
            scores = score_arteries_and_veins(labelled, artery, vein, scoring_mask)
        else:
            landmarks = detect_landmarks(pixels, prediction, vessels.mask, models["landmarks"], models["disc"])
            scores = score_landmarks(labelled, landmarks, vessels.mask)
        scores.by_source[PREDICTION_SOURCE] |= fidelity_scores
        return scores

    return score_image


def build_directory_scorer(
    directory: Path,
    task: str,
    examples: Sequence[Example],
    whole_picture: bool = False,
    threshold: float = 0.5,
    resize: bool = False,
) -> Scorer:
    """Build a scorer of stored predictions for `task`. See `PredictionDirectory` for the other parameters."""
    mask_types: dict[str, MaskType] = {"vessels": "vessels", "artery_vein": "artery_vein", "landmarks": "disc"}
    predictions = PredictionDirectory(directory, examples, mask_types[task], threshold, resize)

    def score_image(labelled: LabelledImage) -> ImageScores:
        if task == "landmarks":
            layers = predictions.read_layers(labelled)
            return score_outlines(labelled, layers if layers["cup"].any() else {"disc": layers["disc"]})
        scoring_mask = labelled.get_scoring_mask(whole_picture)
        if task == "vessels":
            return score_vessels(labelled, predictions.read_vessels(labelled), scoring_mask)
        layers = predictions.read_layers(labelled)
        return score_arteries_and_veins(labelled, layers["artery"], layers["vein"], scoring_mask)

    return score_image

"""Segmentation and restoration metrics of one image. An undefined metric is NaN."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import skimage
from skimage.morphology import skeletonize

from venule.arrays import Array, Mask, UInt8Array

MAX_THIN_WIDTH_FRACTION = 1 / 180
"""A narrower vessel is thin. As a fraction of the FOV's width: 3 pixels on DRIVE."""
FALSE_POSITIVE_RATES = np.linspace(0, 1, 201) ** 2
"""Where the ROC curve is sampled: densest near zero, where segmenters operate."""

RECALLS = np.linspace(0, 1, 201)
"""Where the precision-recall curve is sampled."""
MIN_SQUARED_ERROR = 1 / 12
"""The variance of rounding to whole levels. It caps PSNR at 58.9 dB, where it would be infinite."""


class RankingScores(NamedTuple):
    """The threshold-free metrics of a probability map."""

    areas: dict[str, float]
    """`roc_auc`, and `pr_auc`, which is average precision."""
    roc: Array
    """The sensitivity at `FALSE_POSITIVE_RATES`."""
    precision_recall: Array
    """The precision at the highest threshold that reaches each of `RECALLS`."""


def compute_overlap_scores(predicted: Mask, truth: Mask) -> dict[str, float]:
    """Return Dice and the other confusion-matrix metrics of two boolean arrays of one shape, by column name."""
    true_positives, predicted_positives, positives = (
        int(np.count_nonzero(mask)) for mask in (predicted & truth, predicted, truth)
    )
    false_positives, false_negatives = predicted_positives - true_positives, positives - true_positives
    predicted_negatives, negatives = predicted.size - predicted_positives, predicted.size - positives
    true_negatives = negatives - false_positives
    determinant = true_positives * true_negatives - false_positives * false_negatives
    return {
        "dice": _divide(2 * true_positives, predicted_positives + positives),
        "jaccard": _divide(true_positives, predicted_positives + false_negatives),
        "sensitivity": _divide(true_positives, positives),
        "specificity": _divide(true_negatives, negatives),
        "precision": _divide(true_positives, predicted_positives),
        "accuracy": _divide(true_positives + true_negatives, predicted.size),
        "mean_iou": (
            _divide(true_positives, predicted_positives + false_negatives)
            + _divide(true_negatives, negatives + false_negatives)
        )
        / 2,
        "mean_pixel_accuracy": (_divide(true_positives, positives) + _divide(true_negatives, negatives)) / 2,
        "kappa": _divide(2 * determinant, predicted_positives * negatives + positives * predicted_negatives),
        "mcc": determinant / math.sqrt(predicted_positives * positives * predicted_negatives * negatives)
        if determinant
        else 0.0,
    }


def extract_centreline(mask: Mask) -> Mask:
    """Return the one-pixel-wide skeleton of `mask`."""
    return skeletonize(mask)


def compute_centreline_scores(
    predicted: Mask, truth: Mask, fov_width: float, true_centreline: Mask | None = None
) -> dict[str, float]:
    """Return `centreline_dice` (Shit et al., 2021) and `thin_recall`, the recall of thin vessels' centreline.

    Args:
        predicted: The predicted mask, (rows, columns).
        truth: The label, of the same shape.
        fov_width: In pixels. It sets the width below which a vessel is thin.
        true_centreline: `extract_centreline(truth)`, if it is already computed.
    """
    predicted_centreline, true_centreline = (
        extract_centreline(predicted),
        extract_centreline(truth) if true_centreline is None else true_centreline,
    )
    precision = truth[predicted_centreline].mean() if predicted_centreline.any() else 0
    recall = predicted[true_centreline].mean() if true_centreline.any() else math.nan
    element = cv2.getStructuringElement(
        cv2.MORPH_ELLIPSE, (max(3, round(MAX_THIN_WIDTH_FRACTION * fov_width) | 1),) * 2
    )
    thin = true_centreline & ~cv2.morphologyEx(truth.view(np.uint8), cv2.MORPH_OPEN, element).view(bool)
    return {
        "centreline_dice": float(2 * precision * recall / (precision + recall)) if precision + recall else 0.0,
        "thin_recall": _divide(np.count_nonzero(predicted & thin), np.count_nonzero(thin)),
    }


def compute_ranking_scores(probability: Array, truth: Mask) -> RankingScores:
    """Score one-dimensional `probability` against boolean `truth`, which must have both classes."""
    positives, negatives = probability[truth], probability[~truth]
    positives.sort()
    negatives.sort()
    below, not_above = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
    true_positives = len(positives) - np.searchsorted(positives, positives)
    precisions = true_positives / (true_positives + len(negatives) - below)
    areas = {
        "roc_auc": float((below + not_above).mean() / 2 / len(negatives)),
        "pr_auc": float(precisions.mean()),
    }
    # Tied probabilities cross a threshold together, so the curve is linear between its corners.
    levels = np.unique(
        negatives[::-1][(FALSE_POSITIVE_RATES * len(negatives)).astype(int).clip(max=len(negatives) - 1)]
    )[::-1]
    rates, sensitivities = (
        np.column_stack([1 - np.searchsorted(values, levels, side) / len(values) for side in ("right", "left")]).ravel()
        for values in (negatives, positives)
    )
    roc = np.interp(FALSE_POSITIVE_RATES, [*rates, 1], [*sensitivities, 1])
    recalled_counts = np.ceil(RECALLS * len(positives)).astype(int).clip(min=1)
    return RankingScores(areas, roc, precisions[-recalled_counts])


def _divide(numerator: float | np.integer, denominator: float | np.integer) -> float:
    return float(numerator / denominator) if denominator else math.nan


def compute_psnr(image: Array, clean: UInt8Array, mask: Mask) -> float:
    """Return the PSNR in decibels of RGB `image` against `clean`, both from 0 to 255, over the pixels of `mask`."""
    error = np.mean((image[mask].astype(np.float32) - clean[mask]) ** 2, dtype=np.float64)
    return 10 * math.log10(255**2 / max(error, MIN_SQUARED_ERROR))


def compute_ssim(image: UInt8Array, clean: UInt8Array, mask: Mask) -> float:
    """Return the mean SSIM over `mask` and the RGB channels, with the Gaussian window of Wang et al. (2004)."""
    _, similarity = skimage.metrics.structural_similarity(
        image.astype(np.float32),
        clean.astype(np.float32),
        data_range=255,
        channel_axis=2,
        gaussian_weights=True,
        use_sample_covariance=False,
        full=True,
    )
    return float(similarity[mask].mean(dtype=np.float64))

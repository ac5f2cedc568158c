import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from venule.evaluation.metrics import (
    FALSE_POSITIVE_RATES,
    RECALLS,
    compute_centreline_scores,
    compute_overlap_scores,
    compute_ranking_scores,
)
from venule.evaluation.statistics import compute_bootstrap_estimate, compute_icc


@given(st.integers(0, 1000), st.floats(0.1, 0.5), st.sampled_from([3, 20, 10_000]))
def test_scores_agree_with_scikit_learn(seed, prevalence, levels):
    random = np.random.default_rng(seed)
    truth = random.random(400) < prevalence
    probability = np.rint((0.3 * truth + 0.7 * random.random(400)) * levels) / levels
    predicted = probability > 0.5
    assert compute_overlap_scores(predicted, truth) | compute_ranking_scores(probability, truth)[0] == pytest.approx(
        {
            "dice": metrics.f1_score(truth, predicted),
            "jaccard": metrics.jaccard_score(truth, predicted),
            "sensitivity": metrics.recall_score(truth, predicted),
            "specificity": metrics.recall_score(~truth, ~predicted),
            "precision": metrics.precision_score(truth, predicted),
            "accuracy": metrics.accuracy_score(truth, predicted),
            "mean_iou": metrics.jaccard_score(truth, predicted, average="macro"),
            "mean_pixel_accuracy": metrics.balanced_accuracy_score(truth, predicted),
            "kappa": metrics.cohen_kappa_score(truth, predicted),
            "mcc": metrics.matthews_corrcoef(truth, predicted),
            "roc_auc": metrics.roc_auc_score(truth, probability),
            "pr_auc": metrics.average_precision_score(truth, probability),
        }
    )


@given(st.integers(0, 1000), st.sampled_from([3, 20, 10_000]))
def test_roc_curve_agrees_with_scikit_learn(seed, levels):
    random = np.random.default_rng(seed)
    truth = random.permutation(1100) < 91  # a prime number of negatives, so that no rate falls on a step of the curve
    probability = np.rint((0.3 * truth + 0.7 * random.random(1100)) * levels) / levels
    rates, sensitivities, _ = metrics.roc_curve(truth, probability)
    expected = np.interp(FALSE_POSITIVE_RATES, rates, sensitivities)
    assert compute_ranking_scores(probability, truth)[1] == pytest.approx(expected)


def test_precision_of_an_empty_prediction_is_nan():
    scores = compute_overlap_scores(np.zeros(9, bool), np.arange(9) < 3)
    assert scores["dice"] == 0
    assert np.isnan(scores["precision"])


def test_centreline_scores_ignore_width_and_count_a_thin_false_negative():
    truth, predicted = np.zeros((2, 100, 540), bool)
    truth[20:31], truth[60], predicted[24:27] = True, True, True
    assert compute_centreline_scores(predicted, truth, 540) == pytest.approx(
        {"centreline_dice": 2 / 3, "thin_recall": 0}, abs=0.01
    )
    predicted[59:62] = True
    assert compute_centreline_scores(predicted, truth, 540) == pytest.approx(
        {"centreline_dice": 1, "thin_recall": 1}, abs=0.01
    )


def test_interval_of_a_mean_is_about_two_standard_errors():
    values = np.random.default_rng(1).normal(size=400)
    estimate = compute_bootstrap_estimate([*values, np.nan])
    assert (estimate.value, estimate.photographs) == (values.mean(), 400)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.07)


def test_icc_matches_shrout_and_fleiss_example():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert compute_icc(ratings) == pytest.approx(0.17, abs=0.005)


def test_interval_agrees_with_scipy():
    values = np.random.default_rng(2).exponential(size=30)
    expected = scipy.stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    assert compute_bootstrap_estimate(values)[1:3] == pytest.approx(expected, rel=0.03)


@given(st.integers(0, 1000), st.sampled_from([3, 20, 10_000]))
def test_precision_recall_curve_agrees_with_scikit_learn(seed, levels):
    random = np.random.default_rng(seed)
    truth = random.permutation(1100) < 97  # a prime number of positives, so that no recall falls on a step
    probability = np.rint((0.3 * truth + 0.7 * random.random(1100)) * levels) / levels
    precisions, recalls, _ = metrics.precision_recall_curve(truth, probability)
    expected = [precisions[recalls >= max(recall, 1e-9)][-1] for recall in RECALLS]
    assert compute_ranking_scores(probability, truth).precision_recall == pytest.approx(expected)

import numpy as np
import pytest
import torch
from scipy.ndimage import distance_transform_edt
from skimage.morphology import skeletonize

from tests.phantoms import build_centred_line, render_vessel_mask
from venule.evaluation.metrics import compute_centreline_scores
from venule.methods.losses import compute_centreline_dice_loss, compute_soft_dice_loss, find_ridges

THICK, THIN = (build_centred_line((64, 40), 0, 100), 11), (build_centred_line((64, 90), 0, 100), 2)
TRUTH = render_vessel_mask([THICK, THIN], 128)


def compute_loss(term, predicted, weights=None):
    logits, targets = (torch.from_numpy(values).float()[None, None] for values in (np.where(predicted, 20, -20), TRUTH))
    guides = [torch.from_numpy(skeletonize(TRUTH))] if term is compute_centreline_dice_loss else []
    return term(logits, targets, torch.ones_like(targets) if weights is None else weights, *guides).item()


def test_centreline_loss_weights_thin_and_thick_vessels_equally():
    no_thin, no_thick = render_vessel_mask([THICK], 128), render_vessel_mask([THIN], 128)
    assert compute_loss(compute_centreline_dice_loss, TRUTH) == pytest.approx(0, abs=1e-4)
    assert compute_loss(compute_centreline_dice_loss, no_thin) == pytest.approx(1 / 3, abs=0.02)
    assert compute_loss(compute_centreline_dice_loss, no_thick) == pytest.approx(1 / 3, abs=0.02)
    assert compute_loss(compute_soft_dice_loss, no_thin) < compute_loss(compute_soft_dice_loss, no_thick) / 4


def test_centreline_loss_of_a_confident_prediction_matches_the_metric():
    predicted = render_vessel_mask([THICK, (build_centred_line((64, 110), 10, 60), 4)], 128)
    score = compute_centreline_scores(predicted, TRUTH, 128)["centreline_dice"]
    assert compute_loss(compute_centreline_dice_loss, predicted) == pytest.approx(1 - score, abs=0.02)


def test_centreline_loss_ignores_pixels_of_zero_weight():
    upper_half = (torch.arange(128) < 64).float()[None, None, :, None].expand(1, 1, 128, 128)
    assert compute_loss(compute_centreline_dice_loss, render_vessel_mask([THICK], 128), upper_half) == pytest.approx(
        0, abs=1e-4
    )


@pytest.mark.parametrize("width", [2, 5, 11])
@pytest.mark.parametrize("angle", [0, 20, 45, 90])
def test_ridges_follow_the_skeleton(width, angle):
    mask = render_vessel_mask([(build_centred_line((64, 64), angle, 100), width)], 128)
    ridges, skeleton = find_ridges(torch.from_numpy(mask)).numpy(), skeletonize(mask)
    assert np.mean(distance_transform_edt(~skeleton)[ridges] < 1.5) > 0.9
    assert np.mean(distance_transform_edt(~ridges)[skeleton] < 1.5) > 0.9

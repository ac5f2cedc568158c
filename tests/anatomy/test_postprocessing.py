from dataclasses import replace

import numpy as np
import pytest

from venule.anatomy.postprocessing import correct_vessel_widths, postprocess_probability, remove_detached_periphery
from venule.models.predictors import open_model

VESSEL, SIDE_BRANCH, HAEMORRHAGE, EDGE_RINGING = (
    np.s_[250:256, 8:400],
    np.s_[262:274, 99:103],
    np.s_[99:111, 300:312],
    np.s_[4:8, 230:280],
)

PROFILE_OFFSETS = np.arange(-32, 33)


@pytest.mark.parametrize("prune", [False, True])
def test_connected_components_are_kept_and_spurious_ones_removed(circular_grid, prune):
    probability = np.zeros(circular_grid.fov_mask.shape, np.float32)
    probability[256:262, 99:103] = 0.45  # under the threshold, but enough to connect the side branch
    for component in (VESSEL, SIDE_BRANCH, HAEMORRHAGE, EDGE_RINGING):
        probability[component] = 1
    card = replace(open_model("venule").card, prune=prune, thresholds={"vessels": 0.5})
    mask = postprocess_probability(probability, circular_grid, card) >= 0.5
    assert min(mask[VESSEL].mean(), mask[SIDE_BRANCH].mean()) > 0.9
    assert not mask[EDGE_RINGING].any()
    assert mask[HAEMORRHAGE].mean() == (0 if prune else 1)
    assert probability[EDGE_RINGING].all()


def build_vessel_map(height):
    return np.tile(np.float32(height * np.exp(-((PROFILE_OFFSETS / 4) ** 2))), (9, 1))


def test_narrowing_increases_as_the_grid_shrinks(circular_grid):
    areas = [
        correct_vessel_widths(build_vessel_map(1), circular_grid, size, 1.4, 0.6).sum() / build_vessel_map(1).sum()
        for size in (300, 430, 600, 900)
    ]
    assert 1 == areas[0] > areas[1] > areas[2] == areas[3]
    assert np.array_equal(correct_vessel_widths(build_vessel_map(1), circular_grid, 900, 1, 0.6), build_vessel_map(1))


@pytest.mark.parametrize("height", [0.42, 1])
def test_narrowing_preserves_the_peak_and_the_ranking(circular_grid, height):
    profile = correct_vessel_widths(build_vessel_map(height), circular_grid, 900, 1.4, 0.6)[4, 32:48]
    assert profile[0] == pytest.approx(height)
    assert (np.diff(profile) < 0).all()


def test_periphery_keeps_only_vessels_that_lead_to_the_centre():
    expected, central_mask = np.zeros((200, 400), np.float32), np.zeros((200, 400), bool)
    central_mask[:, :100] = True
    expected[50:53, 60:200] = expected[50:53, 215:380] = 0.9  # one vessel, with a gap
    probability = expected.copy()
    probability[120:126, 200:380] = 0.9
    np.testing.assert_array_equal(remove_detached_periphery(probability, 0.5, central_mask), expected)

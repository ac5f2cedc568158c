import numpy as np
import pytest

from tests.phantoms import build_centred_line, render_green_channel
from venule.filters import vesselness

FILTERS = {
    "matched": vesselness.apply_matched_filter,
    "lines": lambda grey: vesselness.compute_line_responses(grey)[-1],
    "scale space": vesselness.compute_scale_space_response,
}


@pytest.mark.parametrize("name", FILTERS)
def test_response_is_rotation_invariant_and_zero_on_a_gradient(name):
    angles = (0, 30, 45, 75, 90, 135)
    images = [render_green_channel([(build_centred_line((40, 40), angle, 70), 4)], 80) for angle in angles]
    responses = [FILTERS[name](image.astype(np.float32))[40, 40] for image in images]
    gradient = np.tile(np.arange(80, dtype=np.float32), (80, 1))
    assert min(responses) > 0.85 * max(responses) > 3
    assert FILTERS[name](gradient)[40, 40] == pytest.approx(0, abs=1e-3)


def test_line_responses_match_the_analytic_value():
    grey = np.full((41, 41), 100, np.float32)
    grey[20] = 70
    actual = [response[20, 20] for response in vesselness.compute_line_responses(grey)]
    assert actual == pytest.approx([30 * 14 / 15] * 8)


def test_scale_space_response_matches_the_analytic_value():
    valley = np.tile(-np.exp(-(np.arange(-40, 41) ** 2) / (2 * 3**2)), (81, 1)).astype(np.float32)
    assert vesselness.compute_scale_space_response(valley, [4])[40, 40] == pytest.approx(4**2 * 3 / 5**3, rel=0.02)

"""A crossing belongs to both classes, and a vessel that the model cannot classify belongs to one."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.phantoms import build_centred_line, render_vessel_mask
from venule.anatomy.artery_vein import classify_artery_vein, resolve_false_crossings
from venule.anatomy.scale_search import ScaledPrediction

SIDE = 200
COLUMNS = np.arange(SIDE)


def render_line(angle, width):
    return render_vessel_mask([(build_centred_line((100, 100), angle, 180), width)], SIDE)


def favour_vein(points):
    return np.full(len(points), -0.01)


@pytest.mark.parametrize("angle", [35, 60, 90])
@pytest.mark.parametrize(("artery_width", "vein_width"), [(4, 4), (3, 14), (12, 14)])
def test_crossing_keeps_both_classes(angle, artery_width, vein_width):
    masks = render_line(10, artery_width), render_line(10 + angle, vein_width)
    assert np.array_equal(resolve_false_crossings(*masks, favour_vein), masks)


def test_short_overlaps_along_one_vessel_take_its_class():
    artery = render_line(0, 9)
    dashes = artery & (COLUMNS % 30 > 15) & (abs(COLUMNS - 100) < 60)
    dashes[100, 95] = True  # no background is near this one
    assert np.array_equal(resolve_false_crossings(artery, dashes, favour_vein), [artery, np.zeros_like(artery)])


@pytest.mark.parametrize("artery_probability", [0.48, 0.52])
def test_long_overlap_takes_its_likelier_class(circular_grid, artery_probability):
    def predict(pixels, grid):
        rows, columns = np.indices(grid.fov_mask.shape)
        x = grid.map_to_source(np.dstack([columns, rows]))[..., 0]
        probability = np.select([x < 250, x > 350], [0.9, 0.1], artery_probability).astype(np.float32)
        return {"artery": probability, "vein": 1 - probability}

    model = SimpleNamespace(card=SimpleNamespace(working_size=256, hints=False), predict=predict)
    vessels = render_vessel_mask([(build_centred_line((300, 200), 0, 300), 9)], 600)
    prediction = ScaledPrediction(circular_grid, np.zeros((*circular_grid.fov_mask.shape, 3), np.uint8), None)
    artery, vein = classify_artery_vein(prediction, vessels, None, model)
    assert np.array_equal(artery ^ vein, vessels)
    assert artery[200, [200, 300, 400]].tolist() == [True, artery_probability > 0.5, False]

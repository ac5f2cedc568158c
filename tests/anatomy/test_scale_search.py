from dataclasses import replace

import numpy as np
import pytest

import venule
from tests.phantoms import build_centred_line, render_vessel_mask
from venule.anatomy.scale_search import predict_at_best_scale
from venule.arrays import Point, compute_dice, compute_distance_map
from venule.filters.morphology import estimate_trunk_width
from venule.imaging.fov_detection import detect_fov
from venule.imaging.resampling import resize_image
from venule.models.predictors import open_model

DISC_CENTRE = Point(260, 640)


@pytest.fixture(scope="module")
def full_mask(retina):
    return venule.segment(retina).mask


def get_disc_window(side):
    left, top = max(60, DISC_CENTRE.x - side // 2), DISC_CENTRE.y - side // 2
    return np.s_[top : top + side, left : left + side]


@pytest.mark.parametrize("width", [6, 12, 24])
def test_trunk_width_is_that_of_the_widest_vessel(width):
    vessels = [(build_centred_line((128, 70), 15, 220), width), (build_centred_line((128, 190), -10, 220), 3)]
    assert estimate_trunk_width(render_vessel_mask(vessels, 256)) == pytest.approx(width, abs=1)
    assert estimate_trunk_width(np.zeros((8, 8), bool)) == 0


@pytest.mark.parametrize("is_circular", [False, True])
@pytest.mark.parametrize("side", [260, 400, 620])
def test_crop_or_narrow_fov_matches_the_full_mask(retina, full_mask, side, is_circular):
    window = get_disc_window(side)
    fov_mask = compute_distance_map(Point(side / 2, side / 2), (side, side)) < (0.49 if is_circular else 1) * side
    assert compute_dice(venule.segment(retina[window] * fov_mask[..., None]).mask, full_mask[window] & fov_mask) > 0.83


@pytest.mark.parametrize("side", [400, 620])
def test_low_resolution_crop_preserves_vessel_widths(retina, side):
    small = resize_image(retina, (564, 564))
    window = tuple(
        slice(round(0.4 * axis_slice.start), round(0.4 * axis_slice.stop)) for axis_slice in get_disc_window(side)
    )
    crop_mask, expected_mask = venule.segment(small[window]).mask, venule.segment(small).mask[window]
    assert crop_mask.mean() == pytest.approx(expected_mask.mean(), rel=0.1)
    assert compute_dice(crop_mask, expected_mask) > 0.88


@pytest.mark.parametrize("side", [700, 2800])
def test_mask_area_is_nearly_independent_of_resolution(retina, full_mask, side):
    assert venule.segment(resize_image(retina, (side, side))).mask.mean() == pytest.approx(full_mask.mean(), rel=0.07)


@pytest.mark.parametrize(("side", "min_size", "max_size"), [(300, 384, 384), (440, 420, 450), (900, 512, 512)])
def test_headroom_enlarges_the_grid_for_a_large_image(retina, side, min_size, max_size):
    pixels = resize_image(retina, (side, side))
    model = open_model("venule")
    model.card = replace(model.card, working_size=384, headroom=4 / 3, second_look=False)
    assert min_size <= predict_at_best_scale(model, pixels, detect_fov(pixels)).grid.size <= max_size


def test_scale_search_is_skipped_without_second_look(retina):
    crop, model = retina[get_disc_window(260)].copy(), open_model("venule")
    assert predict_at_best_scale(model, crop, detect_fov(crop)).grid.size <= model.card.working_size / 2
    model.card = replace(model.card, second_look=False)
    assert predict_at_best_scale(model, crop, detect_fov(crop)).grid.size == model.card.working_size


def test_close_crop_is_flagged_with_or_without_a_circular_fov(retina):
    crop = retina[get_disc_window(260)]
    for pixels in (crop, crop * (compute_distance_map(Point(130, 130), (260, 260)) < 127)[..., None]):
        assert "close crop" in " ".join(venule.segment(pixels).flags)


@pytest.mark.parametrize("format_version", [3, 4])
def test_disc_sets_the_scale_of_a_crop_except_for_an_earlier_format(retina, format_version):
    crop, model = retina[get_disc_window(400)].copy(), open_model("venule")
    model.card = replace(model.card, format_version=format_version)
    grids = [predict_at_best_scale(model, crop, detect_fov(crop), lambda size=size: size).grid for size in (200, 300)]
    assert grids[0].size / grids[1].size == pytest.approx(1.5 if format_version == 4 else 1, rel=0.01)

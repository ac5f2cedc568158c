import numpy as np
import pytest

import venule
from benchmarks.synthetic_changes import apply_smooth_warp, rotate_image
from venule.imaging.resampling import limit_image_size, resize_image


@pytest.fixture(scope="module")
def before(retina):
    return venule.measure(limit_image_size(retina, 1000))


def sample_vessel_points(measurement):
    return np.argwhere(measurement.vessels.mask)[::200, ::-1].astype(float)


@pytest.mark.parametrize("seed", [0, 1])
def test_known_smooth_warp_is_inverted(before, seed):
    pixels, map_to_source = apply_smooth_warp(before.photograph.pixels, seed)
    transform = venule.register(before, after := venule.measure(pixels))
    points = sample_vessel_points(after)
    assert np.hypot(*(transform.apply(points) - map_to_source(points)).T).mean() < 0.5
    assert transform.apply_inverse(transform.apply(points)) == pytest.approx(points, abs=0.01)


def test_scale_and_large_rotation_are_recovered(before):
    pixels = before.photograph.pixels
    after = resize_image(rotate_image(pixels, 160), (990, 990))
    transform = venule.register(before, after)
    assert (transform.scale, transform.rotation_deg) == pytest.approx((990 / 1414, -160), rel=0.003)
    is_shared = before.anatomy.field.to_mask() & (transform.warp(after).min(axis=2) > 0)
    assert np.abs(transform.warp(after).astype(int) - pixels)[is_shared].mean() < 2


def test_partly_overlapping_images_are_registered(before):
    pixels = before.photograph.pixels
    transform = venule.register(venule.segment(pixels[:, :700].copy()), pixels[:, 300:].copy())
    assert transform.apply([[100, 300], [300, 700]]) == pytest.approx(np.array([[400, 300], [600, 700]]), abs=0.7)
    assert transform.overlap == pytest.approx(0.66, abs=0.05)


def test_warp_clears_pixels_outside_the_fov(before):
    after = before.photograph.pixels.copy()
    after[10:40, 10:150] = 255  # a burnt-in name
    assert venule.register(before, after).warp(after)[:60, :170].max() == 0


def test_mirrored_eye_is_refused(before):
    with pytest.raises(venule.PhotographError, match="not the same eye"):
        venule.register(before, np.fliplr(before.photograph.pixels))

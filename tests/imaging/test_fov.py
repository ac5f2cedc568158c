import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import venule
from venule.arrays import Point, compute_dice, compute_distance_map
from venule.evaluation.datasets import load_examples
from venule.imaging.fov import FieldOfView
from venule.imaging.fov_detection import detect_fov
from venule.imaging.working_grid import WorkingGrid


@pytest.fixture
def render_on_background(small_retina):
    """A function that returns the retina in a known circle on a given background, and the circle's mask."""
    expected = compute_distance_map(Point(280, 260), small_retina.shape[:2]) < 250
    return lambda background, gain=1: (
        np.where(expected[..., None], small_retina * gain, background).astype(np.uint8),
        expected,
    )


@pytest.mark.parametrize(
    ("background", "gain"), [(0, 1), (0, 0.15), (18, 1), ((22, 0, 14), 1), (55, 1), (55, 0.18), (255, 1)]
)
def test_fov_is_detected_on_any_background(render_on_background, background, gain):
    pixels, expected = render_on_background(background, gain)
    fov = detect_fov(pixels)
    assert compute_dice(fov.to_mask(), expected) > 0.99
    assert fov.is_circular


@pytest.mark.parametrize("crop", [np.s_[70:-70], np.s_[50:-50, 70:-70], np.s_[:, 150:]])
def test_cropped_fov_keeps_the_aperture_diameter(render_on_background, crop):
    pixels, expected = render_on_background(0)
    fov = detect_fov(pixels[crop])
    assert compute_dice(fov.to_mask(), expected[crop]) > 0.99
    assert fov.diameter == pytest.approx(500, rel=0.01)


def test_slightly_elliptical_fov_counts_as_circular(render_on_background):
    pixels, expected = (cv2.resize(array.view(np.uint8), None, fx=1.035, fy=1) for array in render_on_background(0))
    assert compute_dice(detect_fov(pixels).to_mask(), expected > 0) > 0.99
    assert detect_fov(pixels).is_circular


@pytest.mark.parametrize("channels", [[0, 1, 2], [1, 1, 1]], ids=["colour", "red-free"])
def test_fov_can_fill_the_image(small_retina, channels):
    assert detect_fov(small_retina[110:-110, 130:-130, channels].copy()).to_mask().mean() > 0.99


def test_notch_caption_and_logo_are_excluded(render_on_background):
    pixels, expected = render_on_background(0)
    cv2.putText(pixels, "2020-01-31", (4, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    cv2.rectangle(pixels, (510, 470), (550, 510), (40, 90, 250), cv2.FILLED)
    cv2.rectangle(pixels, (445, 60), (485, 100), (200, 90, 60), cv2.FILLED)
    assert (
        detect_fov(pixels).to_mask() & ~cv2.dilate(expected.view(np.uint8), np.ones((13, 13))).view(bool)
    ).sum() == 0


@pytest.mark.parametrize("grey", [0, 128, 255])
def test_blank_image_is_rejected(grey):
    with pytest.raises(venule.PhotographError, match="blank"):
        detect_fov(np.full((300, 300, 3), grey, np.uint8))


def test_extreme_aspect_ratio_is_rejected():
    with pytest.raises(venule.PhotographError, match="aspect ratio of 1 x 20000"):
        venule.segment(np.arange(20_000, dtype=np.uint8)[:, None])


@given(st.integers(33, 90), st.integers(2, 90), st.integers(0, 1000))
def test_noise_is_its_own_fov_unless_it_is_too_narrow(rows, columns, seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (rows, columns, 3), np.uint8)
    if rows > 20 * columns:
        with pytest.raises(venule.PhotographError, match="aspect ratio"):
            detect_fov(pixels)
    else:
        assert detect_fov(pixels).to_mask().all()


@given(st.integers(2, 20), st.integers(2, 20), st.integers(0, 1000))
def test_tiny_image_has_no_retina(rows, columns, seed):
    with pytest.raises(venule.PhotographError, match="no retina"):
        detect_fov(np.random.default_rng(seed).integers(0, 256, (rows, columns, 3), np.uint8))


@given(st.integers(90, 700), st.integers(90, 700), st.sampled_from([128, 320, 1024]))
def test_working_grid_maps_images_and_points_consistently(rows, columns, size):
    corners = np.array([(5, 8), (columns - 3, 8), (columns - 3, rows), (5, rows)], float)
    grid = WorkingGrid(FieldOfView(corners, (rows, columns), False, False), size)
    point = np.array([0.4 * columns, 0.6 * rows])
    blob = np.exp(-((compute_distance_map(Point(*point), (rows, columns)) / 9) ** 2))

    def compute_centroid(values):
        moments = cv2.moments(values)
        return moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]

    assert grid.map_to_source(np.array(compute_centroid(grid.resample_to_grid(blob)))) == pytest.approx(point, abs=0.2)
    assert compute_centroid(grid.resample_to_source(grid.resample_to_grid(blob))) == pytest.approx(point, abs=0.2)


@pytest.mark.parametrize("name", ["DRIVE", "HRF"])
def test_fov_matches_published_masks(public_data, name):
    for example in load_examples(public_data / name, None):
        image = example.load_image()
        assert compute_dice(image.fov.to_mask(), image.get_label("field")) > 0.98

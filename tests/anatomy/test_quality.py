"""The quality model, and which values an image with a defect keeps."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import venule
from venule.anatomy.visibility import MIN_VISIBILITY, predict_visibility
from venule.arrays import Point, compute_distance_map
from venule.imaging.fov_detection import detect_fov
from venule.models.predictors import ModelSet

DISC, FOVEA = Point(89, 234), Point(278, 258)
"""Of `small_retina`."""


def predict_map(pixels):
    return predict_visibility(pixels, detect_fov(pixels), ModelSet().load_model("quality"))


def underexpose(pixels, strength):
    noise = np.random.default_rng(0).normal(0, 1.5, pixels.shape) * (pixels[..., :1] > 30)
    return (pixels / 2.4**strength + noise).clip(0)


def occlude_top(pixels, strength):
    return pixels * (np.arange(len(pixels)) > 0.19 * strength * len(pixels))[:, None, None]


def obscure_retina(pixels, mask):
    """Remove all detail within `mask`, as dense haze does."""
    weights = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 6)[..., None] * (pixels[..., :1] > 30)
    return np.rint(pixels + weights * (cv2.medianBlur(pixels, 41) - pixels.astype(float))).astype(np.uint8)


DEGRADATIONS = {
    "too dark": underexpose,
    "blurred": lambda pixels, strength: cv2.GaussianBlur(pixels, (0, 0), 0.01 + 1.5 * strength),
    "glare": lambda pixels, strength: pixels + (255 - pixels) * 0.245 * strength * (pixels[..., :1] > 30),
    "too little of the field": occlude_top,
}


@pytest.mark.parametrize("cause", DEGRADATIONS)
def test_quality_falls_with_each_defect_and_names_its_cause(small_retina, cause):
    images = [np.rint(DEGRADATIONS[cause](small_retina, step)).astype(np.uint8) for step in range(5)]
    assert (np.diff([predict_map(image).score for image in images]) < 0.005).all()
    assert cause in " ".join(venule.segment(images[-1]).flags)


@pytest.mark.parametrize("gains", [(0.35, 0.35, 0.35), (0.45, 0.6, 0.9)], ids=["exposure", "pigment"])
def test_quality_does_not_fall_with_exposure_or_pigment(small_retina, gains):
    assert predict_map(np.rint(small_retina * gains).astype(np.uint8)).score > 0.97


def test_map_locates_an_obscured_half(small_retina):
    rows = np.indices(small_retina.shape[:2])[0]
    visibility = predict_map(obscure_retina(small_retina, rows > 260))
    values = visibility.grid.resample_to_source(visibility.values)
    assert values[60:180, 150:400].min() > 0.8
    assert values[360:460, 150:400].max() < MIN_VISIBILITY


def test_obscured_macula_withholds_only_the_values_that_need_it(small_retina):
    image = obscure_retina(small_retina, compute_distance_map(Point(400, 258), small_retina.shape[:2]) < 190)
    clear, result = venule.measure(small_retina).biomarkers, venule.measure(image, fovea=FOVEA)
    assert clear["vessel_density_etdrs_inner"] > 0
    assert result.biomarkers["vessel_density_etdrs_inner"] is None
    assert result.biomarkers["crve_df"] == pytest.approx(clear["crve_df"], rel=0.05)
    assert not result.anatomy.visibility.shows_landmark(Point(400, 258))


def test_unconfident_fovea_gives_no_reference_length(small_retina):
    anatomy = venule.measure(small_retina).anatomy
    result = venule.measure(small_retina, anatomy=replace(anatomy, is_fovea_confident=False))
    assert (result.biomarkers["crve_df"], result.fovea, result.eye) == (None, anatomy.fovea, "L")
    assert result.biomarkers["crve_dd"] > 0
    assert "fovea_unsure" in [reason.code for reason in result.reasons]


def test_ungradable_image_keeps_only_the_shape_of_its_disc(small_retina):
    result = venule.measure(obscure_retina(small_retina, compute_distance_map(DISC, small_retina.shape[:2]) > 80))
    assert [reason.code for reason in result.reasons if reason.prevents_measurement] == ["poor_quality"]
    values, expected = result.biomarkers, venule.measure(small_retina).biomarkers
    assert all(name.startswith(("cup_", "disc_", "rim_")) for name, value in values.items() if value is not None)
    assert values["cup_to_disc_ratio"] == pytest.approx(expected["cup_to_disc_ratio"], abs=0.05)


def test_status_agrees_with_graders(public_data):
    def compute_pass_rate(directory):
        paths = sorted((public_data / directory).iterdir())
        return np.mean([predict_map(venule.read(path).pixels).is_gradable for path in paths])

    assert compute_pass_rate("EyeQ/reject") <= 0.35
    assert compute_pass_rate("EyeQ/good") >= 0.95
    assert compute_pass_rate("not-fundus") == 0


@pytest.mark.parametrize(
    "pattern", ["ODIR/images/2549_left.*", "Drishti-GS/*/images/drishtiGS_011.*", "TVHL/repeats/1229_OS_3.*"]
)
def test_pale_dark_or_atrophic_fundus_with_visible_vessels_is_measured(public_data, pattern):
    (path,) = public_data.glob(pattern)
    result = venule.measure(path)
    assert result.status == "ok"
    assert result.biomarkers["tortuosity"] > 1

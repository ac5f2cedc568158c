import numpy as np
import pytest
from PIL import Image
from skimage import data

import venule
from tests.cli_helpers import read_csv_rows, run_cli
from venule.arrays import Point, compute_dice, compute_distance_map
from venule.imaging.image import convert_to_rgb
from venule.imaging.resampling import resize_image, scale_shape
from venule.models.registry import list_shipped_models


def test_path_and_float_array_give_the_same_mask(tmp_path, small_retina):
    Image.fromarray(small_retina).save(tmp_path / "eye.png")
    result = venule.segment(str(tmp_path / "eye.png"))
    assert result.flags == ()
    assert 0.08 < result.mask[result.field.to_mask()].mean() < 0.18
    assert np.array_equal(result.mask, result.probability >= result.threshold)
    float_result = venule.segment(small_retina / 255)
    assert np.array_equal(float_result.mask, result.mask)
    assert float_result.quality == result.quality


def test_mask_is_stable_under_padding_rotation_and_upscaling(retina):
    mask = venule.segment(retina).mask
    on_white = np.pad(retina, ((200, 0), (0, 500), (0, 0)), constant_values=255)
    assert compute_dice(venule.segment(on_white).mask[200:, :-500], mask) > 0.95
    assert compute_dice(venule.segment(np.rot90(retina)).mask, np.rot90(mask)) > 0.92
    assert (
        compute_dice(
            resize_image(venule.segment(resize_image(retina, (2822, 2822))).probability, mask.shape) > 0.4, mask
        )
        > 0.92
    )


def test_red_free_image_is_segmented_and_flagged(small_retina, small_mask):
    result = venule.segment(small_retina[..., 1])
    assert compute_dice(result.mask, small_mask) > 0.88
    assert "no colour" in result.flags[0]


@pytest.mark.parametrize("name", ["astronaut", "chelsea", "coffee", "immunohistochemistry", "rocket", "page", "grass"])
def test_non_fundus_image_is_flagged(name):
    pixels = convert_to_rgb(getattr(data, name)())
    rows, columns = pixels.shape[:2]
    circular_fov = compute_distance_map(Point(columns / 2, rows / 2), (rows, columns)) < 0.49 * min(rows, columns)
    assert venule.segment(pixels).flags
    assert venule.segment(pixels * circular_fov[..., None]).flags


def test_binary_mask_and_image_of_two_eyes_are_flagged(small_retina, small_mask):
    assert venule.segment(small_mask).flags
    assert venule.segment(np.hstack([small_retina, small_retina[:, ::-1]])).flags


@pytest.mark.parametrize("model", sorted(list_shipped_models().keys() - {"venule", "artery-vein", "landmarks", "disc"}))
def test_every_shipped_vessel_model_agrees_with_the_default(small_retina, small_mask, model):
    assert compute_dice(venule.segment(small_retina, model).mask, small_mask) > 0.6
    assert list_shipped_models()[model].stat().st_size < 6e6


def test_single_camera_model_is_flagged_on_another_camera(public_data):
    training_camera, other_camera = public_data / "DRIVE/test/images/01_test.tif", public_data / "HRF/images/01_dr.JPG"
    assert venule.segment(training_camera, "unet").status == venule.segment(other_camera).status == "ok"
    assert [reason.code for reason in venule.segment(other_camera, "unet").reasons] == ["model_unsuited"]


def test_thin_vessels_with_a_normal_disc_are_not_flagged_as_wide_field(public_data):
    assert {venule.segment(public_data / f"HRF/images/{name}.jpg").status for name in ("10_g", "13_g")} == {"ok"}


def test_unusual_images_have_their_expected_status(public_data, tmp_path):
    run_cli("segment", public_data / "odd-photographs", "-o", tmp_path)
    statuses = {row["path"].split("/")[-1]: row["status"] for row in read_csv_rows(tmp_path)}
    expected = read_csv_rows(public_data / "odd-photographs/expected.csv")
    assert [row["file"] for row in expected if statuses[row["file"]] not in row["allowed"].split(" or ")] == []


@pytest.mark.parametrize(
    ("name", "min_dice"), [("DRIVE", 0.807), ("CHASE_DB1", 0.787), ("STARE", 0.833), ("LES-AV", 0.837)]
)
def test_default_model_reaches_its_dice_on_test_splits(public_data, name, min_dice):
    assert venule.evaluate(public_data / name, "venule")["dice"].value > min_dice


@pytest.mark.parametrize("model", ["venule", "fast"])
def test_downscaling_preserves_the_mask_area(public_data, model):
    ratios = []
    for path in sorted((public_data / "EyeQ/good").iterdir())[1::2]:
        pixels = venule.read(path).pixels
        if (full_size := venule.segment(pixels, model)).field.diameter > 1300:
            reduced = resize_image(pixels, scale_shape(pixels.shape, 800 / full_size.field.diameter))
            ratios.append(venule.segment(reduced, model).mask.mean() / full_size.mask.mean())
    assert len(ratios) >= 3
    assert np.median(ratios) == pytest.approx(1, abs=0.05)

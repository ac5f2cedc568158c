import cv2
import numpy as np
import pytest
from PIL import Image

import venule
from tests.cli_helpers import read_csv_rows, read_pixels, run_cli, snapshot_directory
from venule.arrays import compute_dice
from venule.evaluation.metrics import compute_psnr, compute_ssim


@pytest.fixture(scope="module")
def degraded(small_retina):
    return venule.degrade(small_retina, seed=1)


@pytest.fixture(scope="module")
def restored(degraded):
    return venule.enhance(degraded)


def test_diffusion_beats_the_classical_method_on_an_unseen_camera(small_retina, degraded, restored):
    fov_mask, classical = restored.field.to_mask(), venule.enhance(degraded, "classical").pixels
    assert compute_psnr(restored.pixels, small_retina, fov_mask) > compute_psnr(degraded, small_retina, fov_mask) + 3
    for score in (compute_psnr, compute_ssim):
        assert score(restored.pixels, small_retina, fov_mask) > score(classical, small_retina, fov_mask)
    assert not restored.pixels[~fov_mask].any()


def test_classical_method_equalises_illumination(small_retina):
    shaded = (small_retina * np.linspace(0.4, 1, len(small_retina))[:, None, None]).astype(np.uint8)
    top, bottom = (venule.enhance(shaded, "classical").pixels[rows, 230:330].mean() for rows in np.s_[70:130, -130:-70])
    assert top == pytest.approx(bottom, rel=0.1)


def test_good_image_and_detail_finer_than_the_grid_are_preserved(retina):
    striped = retina.copy()
    striped[500:560, 600:660:2, 1] -= 20
    result = venule.enhance(striped)
    assert compute_psnr(result.pixels, striped, result.field.to_mask()) > 30
    green = result.pixels[505:555, 604:656, 1].astype(float)
    assert (green[:, 1::2] - green[:, ::2]).mean() == pytest.approx(20, rel=0.15)


def test_dark_image_is_brightened_with_the_same_hue(small_retina):
    result = venule.enhance(small_retina // 5)
    before, after = (pixels[result.field.to_mask()].mean(axis=0) for pixels in (small_retina // 5, result.pixels))
    assert after.sum() > 2 * before.sum()
    assert after / after.sum() == pytest.approx(before / before.sum(), abs=0.05)


def test_greyscale_image_stays_greyscale(degraded):
    result = venule.enhance(cv2.cvtColor(degraded, cv2.COLOR_RGB2GRAY))
    assert np.ptp(result.pixels, axis=2).max() == 0
    assert "no colour" in result.flags[0]


def test_esdiff_segments_a_degraded_image_better_than_unet(degraded, small_mask):
    esdiff, unet = (compute_dice(venule.segment(degraded, model).mask, small_mask) for model in ("esdiff", "unet"))
    assert esdiff > max(unet, 0.65)


def test_enhance_cli_writes_outputs(degraded, restored, tmp_path):
    (input_directory := tmp_path / "photos").mkdir()
    Image.fromarray(degraded).save(input_directory / "poor.png")
    (input_directory / "truncated.jpg").write_bytes(b"\xff\xd8\xff")
    run_cli("enhance", input_directory, "-o", output_directory := tmp_path / "out", expected_status=1)
    restored_row, truncated_row = read_csv_rows(output_directory)
    assert (truncated_row["status"], truncated_row["enhanced"], "vessels" in restored_row) == ("failed", "", False)
    assert np.array_equal(read_pixels(output_directory / restored_row["enhanced"]), restored.pixels)
    assert read_pixels(output_directory / restored_row["overlay"]).shape[1] == 2 * degraded.shape[1]

    snapshot = snapshot_directory(output_directory)
    assert "cannot hold both" in run_cli("segment", input_directory, "-o", output_directory, expected_status=2).stderr
    assert snapshot_directory(output_directory) == snapshot
    run_cli("enhance", input_directory / "poor.png", "-o", output_directory, "--method", "classical")
    assert np.array_equal(
        read_pixels(output_directory / restored_row["enhanced"]), venule.enhance(degraded, "classical").pixels
    )
    run_cli("segment", output_directory / "enhanced", "-o", tmp_path / "masks")
    assert len(read_csv_rows(tmp_path / "masks")) == 1
    assert "cannot hold both" in run_cli("enhance", input_directory, "-o", tmp_path / "masks", expected_status=2).stderr


def test_only_a_diffusion_model_restores(degraded):
    with pytest.raises(venule.UsageError, match="cannot restore"):
        venule.enhance(degraded, "unet")


def test_standard_degradation_has_the_documented_strength(public_data):
    output = run_cli("evaluate", "--data", public_data / "DRIVE", "--model", "unet", "--degrade").stdout
    scores = {line.split()[0]: line.split()[1] for line in output.splitlines() if line[:1].islower()}
    assert 16 < float(scores["input_psnr"]) < 18
    assert float(scores["dice"]) < 0.818 - 0.08

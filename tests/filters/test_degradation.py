from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import venule
from venule.evaluation.metrics import compute_psnr, compute_ssim

ZERO_STRENGTHS = {field.name: 0 for field in fields(venule.Degradation)}
FOV_MASK = np.hypot(*np.ogrid[-200:200, -200:200]) < 200
UNIFORM_IMAGE = (FOV_MASK[..., None] * np.array([90, 60, 30])).astype(np.uint8)


def degrade_with(pixels=UNIFORM_IMAGE, seed=0, **strengths):
    return venule.Degradation(**ZERO_STRENGTHS | strengths).apply(pixels, FOV_MASK, np.random.default_rng(seed))


def test_result_is_seeded_and_zero_strength_is_the_identity(small_retina):
    first, repeated, other = (venule.degrade(small_retina, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert np.array_equal(venule.degrade(small_retina, venule.Degradation(**ZERO_STRENGTHS)), small_retina)


def test_light_and_noise_have_their_documented_strengths():
    logs = [np.log(degrade_with(light=1, seed=seed)[FOV_MASK, 0] / 90) for seed in range(10)]
    assert (np.mean(logs), np.std(logs)) == pytest.approx((-0.15, 0.36), abs=0.02)
    assert degrade_with(noise=2)[FOV_MASK, 1].std() == pytest.approx(4, rel=0.05)


def test_haze_and_blur_have_their_documented_strengths():
    striped = UNIFORM_IMAGE.copy()
    striped[100:300, 200] += 100

    def compute_line_response(**strengths):
        pairs = (
            (degrade_with(striped, seed, **strengths), degrade_with(UNIFORM_IMAGE, seed, **strengths))
            for seed in range(20)
        )
        return np.mean([with_line - without_line.astype(int) for with_line, without_line in pairs], axis=0)

    assert compute_line_response(haze=1)[150:250, 200].mean() == pytest.approx(70, abs=5)
    sigma = np.average(np.arange(-10, 11) ** 2, weights=compute_line_response(blur=2)[200, 190:211, 1]) ** 0.5
    assert sigma == pytest.approx(2, rel=0.1)


@given(st.integers(0, 2**32))
def test_background_is_unchanged(seed):
    rng, grey = np.random.default_rng(seed), np.full((50, 50, 3), 70, np.uint8)
    fov_mask = FOV_MASK[::8, ::8].copy()
    assert (venule.Degradation.sample_strengths(rng).apply(grey, fov_mask, rng)[~fov_mask] == 70).all()


@pytest.mark.parametrize("strength", [-1, 11, float("nan")])
def test_out_of_range_strength_is_rejected(strength):
    with pytest.raises(venule.UsageError, match=f"`haze` must be between 0 and 10, got {strength}"):
        venule.Degradation(haze=strength)


def test_masked_psnr_and_ssim_match_scikit_image(small_retina):
    degraded, interior = venule.degrade(small_retina), np.zeros(small_retina.shape[:2], bool)
    interior[5:-5, 5:-5] = True
    assert compute_psnr(degraded, small_retina, interior) == pytest.approx(
        peak_signal_noise_ratio(small_retina[interior], degraded[interior])
    )
    expected = structural_similarity(
        degraded, small_retina, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert compute_ssim(degraded, small_retina, interior) == pytest.approx(expected, abs=1e-4)

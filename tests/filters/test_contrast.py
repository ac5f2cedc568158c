import cv2
import numpy as np
import pytest

from venule.filters.contrast import enhance_top_hat_contrast, flatten_illumination, lift_shadows


def test_lift_shadows_raises_only_dark_regions():
    grey = np.full((200, 200), 0.6, np.float32)
    grey[:100] = 0.15
    assert lift_shadows(grey)[[20, 180], 100] == pytest.approx([0.5, 0.6], abs=0.01)


def test_top_hat_doubles_the_contrast_of_a_thin_line():
    grey = np.full((200, 200), 0.6, np.float32)
    grey[150] = 0.5
    assert enhance_top_hat_contrast(grey)[[150, 180], 100] == pytest.approx([0.4, 0.6])


def test_flattening_is_invariant_to_exposure(small_retina):
    fov_mask = cv2.erode(small_retina[..., 0], np.ones((9, 9))) > 30
    bright, dark = (flatten_illumination(pixels, fov_mask) for pixels in (small_retina, small_retina // 2))
    assert np.abs(bright - dark)[..., 1].mean() < 0.15

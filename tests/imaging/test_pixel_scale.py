import numpy as np
import pytest

from venule import Photograph
from venule.imaging.pixel_scale import find_scale_error, resolve_pixel_scale


def build_image(spacing):
    return Photograph(np.zeros((1, 1, 3), np.uint8), pixel_spacing=spacing)


def test_user_scale_overrides_header_and_there_is_no_default():
    assert resolve_pixel_scale(build_image(None), 2000, None).microns_per_pixel is None
    assert resolve_pixel_scale(build_image((6, 6)), 2000, None).microns_per_pixel == 6
    assert resolve_pixel_scale(build_image((6, 6)), 2000, 7).microns_per_pixel == 7


@pytest.mark.parametrize(
    ("scale", "expected_message"),
    [
        (0.006, "millimetres per pixel, so give 6"),
        (6000, "nanometres"),
        (160, "pixels per millimetre"),
        (0, "implausible"),
    ],
)
def test_implausible_scale_is_rejected_with_its_likely_unit(scale, expected_message):
    assert expected_message in find_scale_error(scale)


@pytest.mark.parametrize("spacing", [(1000, 1000), (0, 0), (6, 9), (60, 60)])
def test_implausible_header_scale_is_not_used(spacing):
    scale = resolve_pixel_scale(build_image(spacing), 2000, None)
    assert scale.microns_per_pixel is None
    assert "refused" in scale.reasons[0].sentence

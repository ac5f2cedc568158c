import numpy as np
import pytest

from tests.phantoms import build_centred_line, build_sine_curve, render_green_channel, render_vessel_mask
from venule.biomarkers.calibre import measure_widths
from venule.graph.branches import build_graph
from venule.graph.curves import sample_image
from venule.graph.tree import assemble_vessels

SIDE = 300
CENTRE = (150.3, 149.6)


def measure_vessel_widths(green, mask):
    vessels = assemble_vessels(build_graph(mask)).vessels
    calibres = measure_widths(vessels, mask, np.ones_like(mask), lambda points: sample_image(green, points))
    return [fits.values for fits in calibres.widths.values()]


def approximate_width(width):
    return pytest.approx(width, abs=max(0.25, 0.03 * width))


@pytest.mark.parametrize("width", [4, 5.5, 8, 13, 20, 30])
@pytest.mark.parametrize("angle", [0, 17, 45, 90, 124])
@pytest.mark.parametrize(("blur", "noise"), [(0.7, 1), (1.5, 3)])
def test_calibre_at_any_angle_with_blur_and_noise(width, angle, blur, noise):
    vessel = [(build_centred_line(CENTRE, angle, 230), width)]
    (values,) = measure_vessel_widths(
        render_green_channel(vessel, SIDE, blur, noise, seed=angle), render_vessel_mask(vessel, SIDE)
    )
    assert len(values) > 12
    assert values.mean() == approximate_width(width)


@pytest.mark.parametrize("width", [8, 14, 24])
def test_central_light_reflex_does_not_change_the_calibre(width):
    vessel = [(build_centred_line(CENTRE, 30, 230), width)]
    (values,) = measure_vessel_widths(
        render_green_channel(vessel, SIDE, noise=2, reflex=0.6), render_vessel_mask(vessel, SIDE)
    )
    assert values.mean() == approximate_width(width)


@pytest.mark.parametrize("mask_width", [7, 14])
def test_calibre_is_independent_of_mask_width(mask_width):
    centreline = build_sine_curve(CENTRE, 60, 230, amplitude=12, period=120)
    (values,) = measure_vessel_widths(
        render_green_channel([(centreline, 10)], SIDE, noise=2), render_vessel_mask([(centreline, mask_width)], SIDE)
    )
    assert values.mean() == approximate_width(10)


def test_crossing_vessel_does_not_bias_the_calibre():
    vessels = [(build_centred_line(CENTRE, 10, 230), 6), (build_centred_line(CENTRE, 60, 230), 14)]
    narrow, wide = sorted(
        measure_vessel_widths(render_green_channel(vessels, SIDE, noise=1), render_vessel_mask(vessels, SIDE)),
        key=np.mean,
    )
    assert narrow == pytest.approx(6, abs=0.5)
    assert wide == pytest.approx(14, abs=0.7)


def test_fits_to_pure_noise_are_rejected():
    (values,) = measure_vessel_widths(
        render_green_channel([], SIDE, noise=3), render_vessel_mask([(build_centred_line(CENTRE, 30, 230), 8)], SIDE)
    )
    assert len(values) <= 1  # of 19 windows

"""Each family of biomarkers on a phantom whose complete `Anatomy` is supplied."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from skimage.color import rgb2lab

import venule
from tests.phantoms import build_line, render_green_channel, render_vessel_mask
from venule.anatomy.disc import Disc
from venule.anatomy.orientation import Orientation
from venule.arrays import Point
from venule.biomarkers.dictionary import BIOMARKER_COLUMNS
from venule.imaging.fov_detection import detect_fov

SIDE, DISC, FOVEA, DISC_RADIUS = 1024, Point(400, 512), Point(700, 512), 60
ROWS, COLUMNS = np.indices((SIDE, SIDE))
FOV_MASK = np.hypot(ROWS - 511.5, COLUMNS - 511.5) < 508


def render_ellipse(centre, half_axes, degrees=0):
    return cv2.ellipse(np.zeros((SIDE, SIDE), np.uint8), centre, half_axes, degrees, 0, 360, 1, -1).view(bool)


def build_phantom(arteries, veins, **overrides):
    """Return a left eye's image and `Anatomy`, from the (centreline, width) pairs of each class."""
    green = render_green_channel([*arteries, *veins], SIDE, noise=1)
    image = np.dstack([np.full_like(green, 200), green, np.full_like(green, 40)]) * FOV_MASK[..., None]
    fov, (artery, vein) = (
        detect_fov(image),
        (render_vessel_mask(vessels, SIDE) & FOV_MASK for vessels in (arteries, veins)),
    )
    disc = Disc.from_mask(overrides.pop("disc", render_ellipse(DISC, (DISC_RADIUS, DISC_RADIUS))), fov)
    anatomy = venule.Anatomy(fov, artery | vein, artery, vein, disc, None, FOVEA, Orientation("L", "user"))
    return image, replace(anatomy, **overrides)


def measure_phantom(image, anatomy):
    return venule.measure(image, anatomy=anatomy).biomarkers


def build_radial_vessel(bearing, width, start=50, stop=600):
    return build_line(build_line(DISC, bearing, start)[-1], bearing, stop - start), width


@pytest.fixture(scope="module")
def radial_phantom():
    """Radial vessels every 10 degrees: 5 pixels wide above and 7 below, except for the arcades."""
    arcades = {-45: 9, 35: 11, -55: 12, 65: 14}
    vessels = [
        build_radial_vessel(bearing, arcades.get(bearing, 5 if bearing < 0 else 7)) for bearing in range(-175, 180, 10)
    ]
    return build_phantom(vessels[1::2], vessels[::2])


@pytest.fixture(scope="module")
def values(radial_phantom):
    return measure_phantom(*radial_phantom)


def test_trunk_calibre_is_the_mean_of_the_widest_windows(values):
    # Zone C holds 3 radii of each vessel, so the widest 4 are all of one and a third of the next.
    expected = {"artery": (3 * 11 + 9) / 4, "vein": (3 * 14 + 12) / 4}
    assert {vessel_class: values[f"trunk_calibre_{vessel_class}_px"] for vessel_class in expected} == pytest.approx(
        expected, rel=0.03
    )
    assert values["trunk_calibre_ratio"] == pytest.approx(expected["artery"] / expected["vein"], rel=0.03)


def test_each_length_is_also_in_disc_to_fovea_distances(values):
    length_columns = [
        name for name in BIOMARKER_COLUMNS if name.endswith("_df") and "_se" not in name and "_per" not in name
    ]
    present_columns = [name for name in length_columns if values[name] is not None]
    assert len(present_columns) > 10
    assert [300 * values[name] for name in present_columns] == pytest.approx(
        [values[name[:-2] + "px"] for name in present_columns], 0.01
    )


def test_arcade_angle_is_between_the_widest_temporal_vessels(values):
    assert (values["arcade_angle_artery_deg"], values["arcade_angle_vein_deg"]) == pytest.approx((80, 120), abs=1)


def test_hemifields_are_invariant_to_inversion(radial_phantom, values):
    assert values["calibre_vein_superior_px"] < 6 < 7 < values["calibre_vein_inferior_px"]
    image, anatomy = radial_phantom
    rotated_masks = {name: np.rot90(getattr(anatomy, name), 2).copy() for name in ("vessels", "artery", "vein")}
    disc = Disc.from_mask(np.rot90(anatomy.disc.mask, 2).copy(), anatomy.field)
    inverted = replace(
        anatomy, **rotated_masks, disc=disc, fovea=Point(323, 511), orientation=Orientation("L", "user", True)
    )
    inverted_values = measure_phantom(np.rot90(image, 2).copy(), inverted)
    hemifield_columns = [
        name for name in BIOMARKER_COLUMNS if name.endswith(("superior", "inferior", "rior_px")) and values[name]
    ]
    assert [inverted_values[name] for name in hemifield_columns] == pytest.approx(
        [values[name] for name in hemifield_columns], rel=0.02
    )


def test_density_in_the_region_and_the_etdrs_rings(radial_phantom, values):
    vessels, pixels_per_mm = radial_phantom[1].vessels, 300 / 4.76
    from_disc, from_fovea = (np.hypot(COLUMNS - x, ROWS - y) for x, y in (DISC, FOVEA))
    regions = {
        "": (from_disc > 2 * DISC_RADIUS) & (from_disc < 7 * DISC_RADIUS) & FOV_MASK,
        "_etdrs_inner": (from_fovea > 0.5 * pixels_per_mm) & (from_fovea < 1.5 * pixels_per_mm),
        "_etdrs_outer": (from_fovea > 1.5 * pixels_per_mm) & (from_fovea < 3 * pixels_per_mm),
    }
    for name, region in regions.items():
        assert values[f"vessel_density{name}"] == pytest.approx(vessels[region].mean(), rel=0.02)


def test_sparsity_between_parallel_vessels_is_a_quarter_of_their_gap():
    lines = [(build_line((0, y), 0, SIDE), 7) for y in range(20, SIDE, 47)]
    values = measure_phantom(*build_phantom(lines[::2], lines[1::2]))
    assert values["sparsity_px"] == pytest.approx(10.5 * 40 / 47, abs=0.2)
    assert 20 <= values["sparsity_max_px"] < 23  # the FOV's edge truncates the nearest vessel
    assert (values["fork_count"], values["crossing_count"]) == (0, 0)


@pytest.mark.parametrize("exponent", [2, 3])
def test_bifurcation_metrics_recover_a_known_exponent(exponent):
    daughter, trees = 12 / 2 ** (1 / exponent), []
    for bearing in range(-150, 180, 60):
        trunk, _ = build_radial_vessel(bearing, 12, stop=240)
        trees.append([(trunk, 12), *((build_line(trunk[-1], bearing + turn, 130), daughter) for turn in (-30, 30))])
    values = measure_phantom(
        *build_phantom(*([vessel for tree in trees[first::2] for vessel in tree] for first in (0, 1)))
    )
    assert values["branching_coefficient"] == pytest.approx(2 * daughter**2 / 144, rel=0.03)
    assert values["junction_exponent"] == pytest.approx(exponent, rel=0.07)
    assert values["branching_angle_deg"] == pytest.approx(60, abs=4)


def test_disc_ovality_tilt_and_rim_widths(radial_phantom):
    image, anatomy = radial_phantom
    oval_values = measure_phantom(
        image, replace(anatomy, disc=Disc.from_mask(render_ellipse(DISC, (52, 65), 20), anatomy.field))
    )
    assert (oval_values["disc_ovality"], oval_values["disc_tilt_deg"] / 20) == pytest.approx((0.8, 1), rel=0.02)
    cup_values = measure_phantom(image, replace(anatomy, cup=render_ellipse((410, 507), (30, 30))))
    expected_widths = {"temporal": 20.5, "nasal": 40.5, "superior": 27, "inferior": 37}
    assert {side: cup_values[f"rim_{side}_px"] for side in expected_widths} == pytest.approx(expected_widths, abs=1)
    assert cup_values["cup_to_disc_ratio"] == pytest.approx(0.5, abs=0.01)


def test_pigment_is_the_colour_between_the_vessels(radial_phantom, values):
    _, red, yellow = lab = rgb2lab(np.array([200, 118, 40], np.uint8))
    assert [values[f"retina_{axis}"] for axis in "lab"] == pytest.approx(lab, abs=0.7)
    assert values["pigment_score"] == pytest.approx(-(red + yellow) / 2**0.5, abs=0.7)
    darker = measure_phantom(np.uint8(radial_phantom[0] * [0.6, 0.7, 1]), radial_phantom[1])
    assert darker["pigment_score"] > values["pigment_score"] + 10


def test_adjacent_artery_and_vein_are_traced_separately():
    others = [build_radial_vessel(bearing, 7) for bearing in (60, 120, 180, 240, 300, 330)]
    pair = [(build_line((450, 512 + offset), 0, 400), 9) for offset in (-4.5, 4.5)]
    image, anatomy = build_phantom([pair[0], *others[::2]], [pair[1], *others[1::2]])
    rows = venule.measure(image, anatomy=anatomy).segments()
    y_by_class = {
        row["kind"]: row["start_y"] for row in rows if abs(row["start_y"] - row["end_y"]) < 3 and row["end_x"] > 450
    }
    assert y_by_class == pytest.approx({"artery": 507.5, "vein": 516.5}, abs=1)


def test_tortuosity_of_circular_arcs():
    arc_radius, angles = 150, np.linspace(0, 2, 1200)
    arcs = [
        (complex(*DISC) + np.exp(1j * bearing) * (70 + 1j * arc_radius * (1 - np.exp(1j * angles))))
        for bearing in range(6)
    ]
    vessels = [(np.column_stack([arc.real, arc.imag]), 8) for arc in arcs]
    values, half_angle = measure_phantom(*build_phantom(vessels[::2], vessels[1::2])), DISC_RADIUS / arc_radius / 2
    assert values["tortuosity"] - 1 == pytest.approx(half_angle / np.sin(half_angle) - 1, rel=0.1)
    assert values["curvature_per_px"] == pytest.approx(1 / arc_radius, rel=0.1)

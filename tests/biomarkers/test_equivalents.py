import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.phantoms import build_line
from venule.arrays import Point
from venule.biomarkers.calibre import VesselWidths
from venule.biomarkers.equivalents import apply_knudtson_formula, compute_equivalent
from venule.biomarkers.regions import Zone
from venule.graph.curves import resample_curve
from venule.graph.tree import Vessel

ZONE = Zone(Point(0, 0), 120, 180)


def build_radial_vessel(angle, width, start=60, stop=300, vessel_class="artery"):
    points = resample_curve(build_line(build_line((0, 0), angle, start)[-1], angle, stop - start))
    indices = np.arange(3, len(points), 6)
    return {
        Vessel(vessel_class, points, np.full(len(points), width / 2), []): VesselWidths(
            indices, np.full(len(indices), float(width)), np.ones(len(indices))
        )
    }


def build_radial_arteries(widths):
    return {
        vessel: fits
        for index, width in enumerate(widths)
        for vessel, fits in build_radial_vessel(40 * index, width).items()
    }


def test_knudtson_formula_matches_worked_examples():
    assert apply_knudtson_formula([6, 7, 8, 9, 10, 16], "artery") == pytest.approx(17.0968, abs=1e-4)
    assert apply_knudtson_formula([3, 4], "vein") == pytest.approx(0.95 * 5)


@given(st.lists(st.floats(1, 40), min_size=6, max_size=12), st.floats(0.1, 10))
def test_knudtson_takes_the_six_widest_in_any_order_and_unit(widths, unit):
    six_widest = sorted(widths)[-6:]
    assert apply_knudtson_formula([width * unit for width in widths], "vein") == pytest.approx(
        unit * apply_knudtson_formula(six_widest[::-1], "vein")
    )


def test_only_the_six_widest_of_the_class_within_the_zone_count():
    excluded_vessels = (
        build_radial_vessel(290, 30, vessel_class="vein")
        | build_radial_vessel(310, 30, start=190)
        | build_radial_vessel(330, 5)
    )
    equivalent = compute_equivalent(build_radial_arteries([6, 7, 8, 9, 10, 16]) | excluded_vessels, "artery", ZONE)
    assert equivalent.value == pytest.approx(17.0968, abs=1e-4)
    assert [trunk.width for trunk in equivalent.trunks] == pytest.approx([16, 10, 9, 8, 7, 6])


def test_fragmented_trunk_counts_once():
    fragments = build_radial_vessel(300, 16, stop=146) | build_radial_vessel(300, 16, start=148)
    assert compute_equivalent(
        build_radial_arteries([6, 7, 8, 9, 10]) | fragments, "artery", ZONE
    ).value == pytest.approx(17.0968, abs=1e-4)


def test_too_few_vessels_give_no_equivalent():
    assert compute_equivalent(build_radial_arteries([8, 9]), "artery", ZONE) is None


def test_visible_fraction_includes_area_beyond_the_image():
    assert Zone(Point(0, 200), 120, 180).compute_visible_fraction(np.ones((400, 400), bool)) == pytest.approx(
        0.5, abs=0.01
    )

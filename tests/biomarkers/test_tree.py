import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.morphology import thin

from tests.phantoms import build_centred_line, build_line, render_vessel_mask
from venule.graph.branches import build_graph
from venule.graph.curves import compute_arc_lengths
from venule.graph.thinning import thin_mask
from venule.graph.tree import assemble_vessels, trace_vessels

SIDE = 260
CENTRE = (130, 130)


def build_tree(*vessels):
    return assemble_vessels(build_graph(render_vessel_mask(vessels, SIDE)))


@pytest.mark.parametrize("crossing_angle", [30, 50, 90])
@pytest.mark.parametrize("angle", [0, 25, 70])
def test_vessels_continue_through_a_crossing(angle, crossing_angle):
    tree = build_tree(
        (build_centred_line(CENTRE, angle, 220), 8), (build_centred_line(CENTRE, angle + crossing_angle, 220), 11)
    )
    assert not tree.bifurcations
    assert [np.hypot(*(vessel.points[0] - vessel.points[-1])) for vessel in tree.vessels] == pytest.approx(
        [220, 220], abs=8
    )
    assert [len(vessel.get_segment_slices()) for vessel in tree.vessels] == [1, 1]


@pytest.mark.parametrize(("left", "right"), [(30, 30), (15, 60), (45, 45), (5, 85)])
def test_bifurcation_angle_is_between_the_daughters(left, right):
    tree = build_tree(
        (build_line(CENTRE, 200, 110), 11),
        (build_line(CENTRE, 20 - left, 110), 8),
        (build_line(CENTRE, 20 + right, 110), 7),
    )
    assert [bifurcation.angle for bifurcation in tree.bifurcations] == pytest.approx([left + right], abs=6)
    assert sorted(len(vessel.get_segment_slices()) for vessel in tree.vessels) == [1, 2]


def test_closed_loop_is_one_vessel():
    angles = np.linspace(0, 2 * np.pi, 2000)
    (vessel,) = build_tree((np.column_stack([np.cos(angles), np.sin(angles)]) * 80 + CENTRE, 6)).vessels
    assert compute_arc_lengths(vessel.points)[-1] == pytest.approx(2 * np.pi * 80, rel=0.01)


def test_long_vessel_does_not_overflow_the_stack():
    mask = np.zeros((9, 20_000), bool)
    mask[3:6] = True
    (vessel,) = assemble_vessels(build_graph(mask)).vessels
    assert compute_arc_lengths(vessel.points)[-1] == pytest.approx(20_000, abs=5)


@given(st.integers(0, 10_000), st.floats(0, 1))
def test_any_mask_gives_ordered_centrelines(seed, density):
    mask = np.kron(np.random.default_rng(seed).random((16, 16)) < density, np.ones((4, 4), bool))
    graph = build_graph(mask)
    for branch in graph.branches:
        assert np.abs(np.diff(branch.points[:, :2], axis=0)).max() < 2.5
    vessels = assemble_vessels(graph).vessels
    assert bool(vessels) == bool(graph.branches)
    assert all(np.isfinite(vessel.points).all() for vessel in vessels)


@pytest.mark.parametrize(
    ("gap", "is_covered", "vessel_count"), [(3, False, 1), (30, False, 2), (30, True, 1), (70, True, 2)]
)
def test_gap_is_bridged_if_short_or_covered_by_another_class(gap, is_covered, vessel_count):
    full_mask = render_vessel_mask([(build_centred_line(CENTRE, 0, 220), 7)], SIDE)
    gapped_mask = full_mask & (np.abs(np.arange(SIDE) - 130) > gap / 2)
    assert len(trace_vessels(gapped_mask, "artery", full_mask if is_covered else None).vessels) == vessel_count


@given(st.integers(0, 10_000), st.floats(0.1, 0.9))
def test_thinning_matches_scikit_image(seed, density):
    mask = np.kron(np.random.default_rng(seed).random((12, 12)) < density, np.ones((3, 3), bool))
    assert np.array_equal(thin_mask(mask), thin(mask))

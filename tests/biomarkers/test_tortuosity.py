import numpy as np
import pytest

from tests.phantoms import build_centred_line, build_line, build_sine_curve, render_vessel_mask
from venule.biomarkers.tortuosity import compute_tortuosity, compute_window_tortuosity
from venule.graph.branches import build_graph
from venule.graph.curves import compute_arc_lengths, resample_curve
from venule.graph.tree import assemble_vessels

CENTRE = (200.4, 199.7)


def trace_centreline(centreline, width):
    (vessel,) = assemble_vessels(build_graph(render_vessel_mask([(centreline, width)], 400))).vessels
    return vessel.points


def compute_arc_over_chord(points):
    return compute_tortuosity(points)["tortuosity"]


def build_semicircles(count, radius):
    angles = np.linspace(np.pi, 0, 400)
    arcs = [np.column_stack([2 * index + np.cos(angles), (-1) ** index * np.sin(angles)]) for index in range(count)]
    return resample_curve(np.concatenate(arcs) * radius)


@pytest.mark.parametrize("width", [4, 12, 30])
@pytest.mark.parametrize("angle", [0, 22, 45, 101])
def test_arc_over_chord_of_rasterised_vessels(width, angle):
    assert compute_arc_over_chord(trace_centreline(build_centred_line(CENTRE, angle, 300), width)) == pytest.approx(
        1, rel=0.005
    )
    for amplitude, period in ((10, 150), (22, 150), (30, 300)):
        centreline = build_sine_curve(CENTRE, angle, 300, amplitude, period)
        expected = compute_arc_lengths(centreline)[-1] / 300
        assert compute_arc_over_chord(trace_centreline(centreline, width)) == pytest.approx(expected, rel=0.005)


def test_indices_of_semicircles():
    assert compute_arc_over_chord(build_semicircles(1, 50)) == pytest.approx(np.pi / 2, rel=1e-3)
    assert compute_tortuosity(build_semicircles(3, 50))["curvature"] == pytest.approx(1 / 50, rel=0.01)
    assert compute_tortuosity(build_semicircles(1, 50))["tortuosity_density"] == 0
    expected = 3 / 4 / (4 * np.pi * 50) * 4 * (np.pi / 2 - 1)
    assert compute_tortuosity(build_semicircles(4, 50))["tortuosity_density"] == pytest.approx(expected, rel=0.02)


def test_straight_line_has_minimal_indices():
    assert list(compute_tortuosity(resample_curve(build_line((0, 0), 33, 100))).values()) == pytest.approx(
        [1, 0, 0], abs=1e-9
    )


def test_window_indices_equal_those_of_the_extracted_window():
    points, starts = build_semicircles(5, 40), np.array([0, 100, 230])
    for index, start in enumerate(starts):
        window_indices = {
            name: values[index] for name, values in compute_window_tortuosity(points, starts, 350).items()
        }
        assert window_indices == pytest.approx(compute_tortuosity(points[start : start + 351]), rel=0.01)

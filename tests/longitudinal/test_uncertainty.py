import numpy as np
import pytest

from benchmarks.change_calibration import fit_calibration
from venule.longitudinal.dictionary import CHANGE_MEASURES
from venule.longitudinal.pipeline import ChangeMetrics
from venule.longitudinal.segments import MatchedSegment
from venule.longitudinal.uncertainty import CalibratedChange, RawChange


def simulate_unchanged_pair(generator):
    def draw_change(family):
        scatter = generator.uniform(0.001, 0.02)
        return RawChange(family, np.hypot(2 * scatter, 0.01) * generator.standard_t(6), (scatter, 1))

    segments = [MatchedSegment(0, "artery", np.zeros((2, 2)), 1, 1, draw_change("segment")) for _ in range(10)]
    return ChangeMetrics(None, {name: draw_change("calibre") for name in CHANGE_MEASURES}, segments, {}, ())


def test_interval_follows_students_t_on_the_log_scale():
    cells = CalibratedChange(np.log(0.9), 0.02, 10).to_cells("x")
    margin = np.exp(2.228 * 0.02)
    expected = {
        "x_pct": -10,
        "x_se_pct": 2 * 1.25**0.5,
        "x_low_pct": 90 / margin - 100,
        "x_high_pct": 90 * margin - 100,
    }
    assert cells == pytest.approx(expected, abs=0.001)


def test_fit_recovers_the_errors_and_holds_false_alarms_near_five_percent():
    generator = np.random.default_rng(0)
    calibration = fit_calibration([[simulate_unchanged_pair(generator)] for _ in range(600)])
    assert calibration.models["segment"].weights == pytest.approx([2, 0.01], rel=0.15)
    rows = [simulate_unchanged_pair(generator).to_cells(calibration) for _ in range(1500)]
    assert np.mean(["changed" in row for row in rows]) == pytest.approx(0.05, abs=0.025)
    assert np.mean([row["changed_segment_count"] > 0 for row in rows]) == pytest.approx(0.05, abs=0.025)

import numpy as np
import pytest

from venule.filters.morphology import clean_probability_map


def test_cleaning_closes_a_gap_and_removes_a_small_component():
    probability = np.zeros((40, 60), np.float32)
    probability[10:15], probability[10:15, 30], probability[30:33, 30:33] = 0.9, 0, 0.9
    assert clean_probability_map(probability)[[12, 31], [30, 31]] == pytest.approx([0.9, 0])

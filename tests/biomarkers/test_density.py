import numpy as np
import pytest

from venule.biomarkers.density import compute_density, compute_fractal_dimension

FULL_REGION = np.ones((600, 600), bool)


def test_density_is_relative_to_the_region():
    region, vessels = np.zeros((2, 100, 100), bool)
    region[:50], vessels[:, :10] = True, True
    assert compute_density(vessels * np.uint8(255), region) == pytest.approx(0.1)
    assert np.isnan(compute_density(vessels * np.uint8(255), region & False))


def test_fractal_dimension_of_a_point_a_line_and_a_plane():
    point, line = np.zeros((2, 600, 600), bool)
    point[300, 300], line[300] = True, True
    dimensions = [compute_fractal_dimension(mask, FULL_REGION) for mask in (point, line, FULL_REGION)]
    assert dimensions == pytest.approx([0, 1, 2], abs=0.01)


def test_fractal_dimension_of_the_sierpinski_triangle():
    rows, columns = np.ogrid[:1024, :1024]
    triangle = np.pad((rows & columns) == 0, 70)
    assert compute_fractal_dimension(triangle, np.ones_like(triangle)) == pytest.approx(np.log2(3), abs=0.06)

import numpy as np
import pytest

from venule.arrays import Point, compute_distance_map
from venule.imaging.fov_detection import detect_fov
from venule.imaging.working_grid import WorkingGrid


@pytest.fixture(scope="session")
def circular_grid():
    """The working grid of a uniform FOV 512 pixels wide, at a scale of 1."""
    fov_mask = compute_distance_map(Point(300, 300), (600, 600)) < 256
    return WorkingGrid(detect_fov(fov_mask[..., None] * np.uint8([200, 90, 40])), 512)

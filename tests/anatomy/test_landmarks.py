"""A disc's outline must not depend on its distance from the FOV's edge."""

import numpy as np
import pytest
from skimage.measure import regionprops

import venule
from venule.anatomy.disc import Disc
from venule.arrays import Point, compute_dice, compute_distance_map
from venule.imaging.resampling import limit_image_size


@pytest.fixture(scope="module")
def clinic_eyes(public_data):
    """Left and right eyes, each as its pixels and its measurement."""
    paths = sorted((public_data / "EyeQ/good").iterdir())[1::6]
    images = [limit_image_size(venule.read(path).pixels, 800) for path in paths]
    return [(pixels, venule.measure(pixels, model="fast")) for pixels in images]


def build_narrower_fov(eye, gap):
    """Return an FOV mask whose edge passes `gap` diameters beyond the disc's nasal rim."""
    disc, radius = eye.disc, 0.42 * eye.vessels.field.diameter
    x = disc.x + np.sign(disc.x - eye.fovea.x) * ((0.5 + gap) * disc.diameter - radius)
    return compute_distance_map(Point(x, disc.y), disc.mask.shape) < radius


@pytest.mark.parametrize(("gap", "tolerance"), [(0.15, 0.03), (-0.15, 0.1)])
def test_disc_near_the_fov_edge_keeps_its_outline_and_diameter(clinic_eyes, gap, tolerance):
    for pixels, reference in clinic_eyes:
        fov_mask = build_narrower_fov(reference, gap)
        disc = venule.measure(pixels * fov_mask[..., None], model="fast").disc
        assert (disc.is_confident, disc.is_truncated) == (True, gap < 0)
        assert compute_dice(disc.mask, reference.disc.mask & fov_mask) > 0.93
        assert disc.diameter == pytest.approx(reference.disc.diameter, rel=tolerance)


def test_atrophy_near_the_fov_edge_is_excluded_from_the_disc(public_data):
    eye = venule.measure(next((public_data / "EyeQ/usable").glob("70_right.*")))
    assert regionprops(eye.disc.mask.astype(int))[0].solidity > 0.97


def test_truncated_disc_is_located_at_the_fov_edge(public_data):
    disc = venule.measure(public_data / "TVHL/repeats/1311_OS_3.jpg").disc
    assert disc.centre == pytest.approx((60, 450), abs=50)


@pytest.mark.parametrize(("centre_x", "is_truncated"), [(300, False), (536, True), (575, None)])
def test_disc_is_complete_truncated_or_absent_by_its_visible_rim(circular_grid, centre_x, is_truncated):
    fov = circular_grid.fov  # its right edge is at x = 556
    disc = Disc.from_mask((compute_distance_map(Point(centre_x, 300), fov.shape) < 40) & fov.to_mask(), fov)
    assert (disc and disc.is_truncated) == is_truncated
    if disc:
        assert (*disc.centre, disc.diameter) == pytest.approx((centre_x, 300, 80), abs=1.5)


def test_mostly_hidden_disc_is_absent(clinic_eyes):
    for pixels, reference in clinic_eyes:
        assert venule.measure(pixels * build_narrower_fov(reference, -0.8)[..., None], model="fast").disc is None

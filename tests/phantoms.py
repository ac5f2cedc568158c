"""Synthetic vessels and eyes, with known widths and shapes."""

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

from venule.graph.curves import resample_curve


def build_line(start, angle, length):
    direction = np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
    return np.asarray(start, float) + np.linspace(0, length, 4 * round(length))[:, None] * direction


def build_centred_line(centre, angle, length):
    return build_line(build_line(centre, angle + 180, length / 2)[-1], angle, length)


def build_sine_curve(centre, angle, length, amplitude, period):
    positions = np.linspace(-length / 2, length / 2, 4 * length)
    points = (positions + 1j * amplitude * np.sin(2 * np.pi * positions / period)) * np.exp(1j * np.radians(angle))
    return np.column_stack([points.real, points.imag]) + centre


def compute_centreline_distances(centreline, side):
    """Return each pixel's distance to the centreline, which is exact within 24 pixels of it."""
    background = cv2.polylines(np.ones((side, side), np.uint8), [np.rint(centreline).astype(np.int32)], False, 0)
    distances = distance_transform_edt(background)
    near_pixels = np.argwhere(distances < 24)
    distances[tuple(near_pixels.T)] = KDTree(resample_curve(centreline, 0.2)).query(near_pixels[:, ::-1])[0]
    return distances


def render_vessel_mask(vessels, side):
    """Rasterise `vessels`, which are (centreline, width) pairs."""
    return np.any(
        [compute_centreline_distances(centreline, side) <= width / 2 for centreline, width in vessels], axis=0
    )


def render_green_channel(vessels, side, blur=1.0, noise=0.0, reflex=0.0, seed=0):
    """Render dark vessels on a sloping background, as in a camera's green channel."""
    darkness = np.zeros((side, side))
    for centreline, width in vessels:
        distances = compute_centreline_distances(centreline, side)
        coverage = (width / 2 - distances + 0.5).clip(0, 1)
        darkness = np.maximum(darkness, coverage * (1 - reflex * np.exp(-0.5 * (distances / (width / 7)) ** 2)))
    green = cv2.GaussianBlur(np.linspace(110, 130, side) * (1 - 0.3 * darkness), (0, 0), blur)
    return np.rint(green + np.random.default_rng(seed).normal(0, noise, green.shape)).astype(np.uint8)


def render_phantom_eye(artery_widths, vein_widths, side=1024, disc_radius=60, disc_centre=(512, 512)):
    """Return an image with alternating radial arteries and veins, its artery-vein mask and its disc mask."""
    count = len(artery_widths) + len(vein_widths)
    spokes = [
        build_line(build_line(disc_centre, 7 + 360 * index / count, 50)[-1], 7 + 360 * index / count, 420)
        for index in range(count)
    ]
    arteries, veins = (
        list(zip(spokes[::2], artery_widths, strict=True)),
        list(zip(spokes[1::2], vein_widths, strict=True)),
    )
    rows, columns = np.ogrid[:side, :side]
    fov_mask = np.hypot(rows - side / 2, columns - side / 2) < 0.49 * side
    green = render_green_channel(arteries + veins, side, noise=1.5)
    image = np.dstack([np.full_like(green, 200), green, green // 3]) * fov_mask[..., None]
    artery_vein = (
        np.dstack([render_vessel_mask(arteries, side), np.zeros_like(fov_mask), render_vessel_mask(veins, side)])
        * fov_mask[..., None]
    )
    disc = np.hypot(rows - disc_centre[1], columns - disc_centre[0]) <= disc_radius
    return image, artery_vein.astype(np.uint8) * 255, disc

"""Detect the retina in an ultra-wide image, which has no aperture: eyelids, lashes and the instrument surround it.

The image is sampled along rays from its centre. A small perceptron, which `benchmarks.retina_model` fits, gives each
sample the log odds of being retina, and each ray ends where their cumulative sum is largest.
"""

import json
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from venule.arrays import Array, FloatArray, Shape, UInt8Array
from venule.imaging.fov import FieldOfView, rasterise_polygon
from venule.imaging.resampling import resize_for_display, resize_image

type Layers = list[tuple[Array, Array]]
"""The weights, (inputs, outputs), and the biases of each layer of a perceptron."""

MODEL_PATH = Path(__file__).with_name("retina_model.json")
TEXTURE_SIZE_PX, FEATURE_SIZE_PX = 640, 160
"""The sides of the squares to which the image is resized, for its texture and for all other features."""
RAY_COUNT, RAY_SAMPLE_COUNT = 120, 80
RAY_ANGLES = np.linspace(0, 2 * np.pi, RAY_COUNT, endpoint=False)
RAY_DIRECTIONS = np.column_stack([np.cos(RAY_ANGLES), np.sin(RAY_ANGLES)])
RAY_RADII = np.linspace(0, 1.5, RAY_SAMPLE_COUNT)
"""In half sides of the square, so that a ray passes its corner."""
RAY_POINTS = RAY_DIRECTIONS[:, None] * RAY_RADII[:, None]
IS_IN_IMAGE = np.abs(RAY_POINTS).max(axis=-1) < 1
MIN_RADIUS = 0.2
"""In half sides. The image's centre is always inside the outline."""
EDGE_MARGIN = 0.025
"""In half sides. The features are blurred over this distance, so a ray may end this far beyond a sharp edge."""
MAX_LOG_ODDS = 3
"""A sample's log odds are clipped to this magnitude, so that a reflection or a floater cannot end a ray."""
MEDIAN_RAY_COUNT = 5
LOG_OFFSET = 4
"""In 8-bit levels. It limits the noise in the logarithm of a dark pixel."""
MIN_ANNOTATION_BLUE_LEVEL = 128
"""The instrument records no blue, so such a pixel is a caption or a light background."""


def detect_retina(pixels: UInt8Array, layers: Layers | None = None) -> FieldOfView:
    """Return the FOV of an ultra-wide image: its retina, without eyelids, lashes or the instrument.

    Args:
        pixels: The RGB image, (rows, columns, 3).
        layers: The perceptron, or None for the shipped one.
    """
    activations: Array = compute_ray_features(pixels)
    *hidden_layers, (output_weights, output_biases) = layers or _load_layers()
    for weights, biases in hidden_layers:
        activations = np.maximum(activations @ weights + biases, 0)
    log_odds = (activations @ output_weights + output_biases)[..., 0].clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    cumulative_odds = (log_odds * IS_IN_IMAGE).cumsum(axis=1)
    # Ties are beyond the image's edge. The last is taken, so that a retina that fills the image keeps its corners.
    radii = RAY_RADII[::-1][cumulative_odds[:, ::-1].argmax(axis=1)]
    neighbours = [np.roll(radii, shift - MEDIAN_RAY_COUNT // 2) for shift in range(MEDIAN_RAY_COUNT)]
    smoothed_radii = (np.median(neighbours, axis=0) - EDGE_MARGIN).clip(MIN_RADIUS)
    shape = pixels.shape[0], pixels.shape[1]
    return FieldOfView(_trace_outline(smoothed_radii, shape), shape, False, False, is_ultra_wide=True)


def compute_ray_features(pixels: UInt8Array) -> FloatArray:
    """Return the perceptron's inputs for an RGB image, (`RAY_COUNT`, `RAY_SAMPLE_COUNT`, features)."""
    thumbnail = resize_for_display(pixels, (TEXTURE_SIZE_PX, TEXTURE_SIZE_PX))
    is_recorded = thumbnail[..., 2:] < MIN_ANNOTATION_BLUE_LEVEL
    fine_logs = np.log((thumbnail[..., :2] * is_recorded).astype(np.float32) + LOG_OFFSET)
    logs = resize_image(fine_logs, (FEATURE_SIZE_PX, FEATURE_SIZE_PX))
    centre = slice(3 * FEATURE_SIZE_PX // 8, 5 * FEATURE_SIZE_PX // 8)
    logs -= np.median(logs[centre, centre], axis=(0, 1))

    # A lash darkens both channels alike, a retinal vessel mainly green, and a choroidal vessel changes mainly red.
    fine_detail = _blur(fine_logs, 0.8) - _blur(fine_logs, 2.5)
    coarse_detail = logs - _blur(logs, 2)
    textures = [resize_image(_compute_detail_energies(fine_detail), (FEATURE_SIZE_PX, FEATURE_SIZE_PX))]
    textures.append(_compute_detail_energies(coarse_detail))
    texture_rays = sample_rays(np.dstack([np.log(_blur(texture, 2.5) + 1e-3) for texture in textures]))

    colours = np.dstack([logs, logs[..., 0] - logs[..., 1]])
    rays = sample_rays(_blur(colours, 1))
    slopes = np.gradient(rays, axis=1)
    # The samples before and after one tell whether a ray has crossed an eyelid's edge, or has yet to.
    profile_features = [
        rays - np.minimum.accumulate(rays, axis=1),
        rays - np.maximum.accumulate(rays, axis=1),
        np.maximum.accumulate(slopes, axis=1),
        np.minimum.accumulate(slopes, axis=1),
        np.maximum.accumulate(texture_rays[..., -2:], axis=1),
        np.minimum.accumulate(rays[:, ::-1], axis=1)[:, ::-1],
    ]
    contrasts = rays - sample_rays(_blur(colours, 8))
    # The corners of a whole image show the green instrument, and those of a crop show retina.
    corner_redness = np.full(IS_IN_IMAGE.shape, rays[..., 2][~IS_IN_IMAGE].mean())
    x, y = RAY_POINTS[..., 0], RAY_POINTS[..., 1]
    features = [rays, slopes, contrasts, texture_rays, *profile_features, corner_redness, np.abs(x), y, np.hypot(x, y)]
    return np.dstack(features).astype(np.float32)


def sample_rays(image: Array) -> Array:
    """Sample a square `image` at `RAY_POINTS`. A point beyond its edge takes the nearest pixel's value."""
    coordinates = ((RAY_POINTS + 1) * len(image) / 2 - 0.5).astype(np.float32)
    return cv2.remap(image, coordinates[..., 0], coordinates[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _blur(image: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _compute_detail_energies(detail: Array) -> Array:
    """Return the magnitudes of the red detail, the green detail, their difference and the darkening that both share."""
    red, green = cv2.split(detail)
    return cv2.merge([np.abs(red), np.abs(green), np.abs(red - green), np.maximum(-np.maximum(red, green), 0)])


def _trace_outline(radii: Array, shape: Shape) -> Array:
    """Return the part within an image of `shape` of the polygon whose vertices end the rays, in pixels."""
    vertices = (RAY_DIRECTIONS * radii[:, None] + 1) * TEXTURE_SIZE_PX / 2
    mask = rasterise_polygon(vertices, (TEXTURE_SIZE_PX, TEXTURE_SIZE_PX))
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outline = cv2.approxPolyDP(max(contours, key=cv2.contourArea), 1, True)[:, 0]
    return outline * np.array(shape[::-1]) / (TEXTURE_SIZE_PX - 1)


@cache
def _load_layers() -> Layers:
    return [(np.array(layer["weights"]), np.array(layer["biases"])) for layer in json.loads(MODEL_PATH.read_text())]

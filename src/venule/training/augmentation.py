"""Photometric augmentation and synthetic artefacts for patches.

Patches are already pre-processed: (rows, columns, channels), near zero on plain retina. The order of random draws is
fixed, because a resumed run must reproduce its batches.
"""

import string

import cv2
import numpy as np
from numpy.random import Generator

from venule.arrays import Array, FloatArray
from venule.imaging.resampling import resize_image
from venule.training.recipe import Augmentation

GREY_PROBABILITY = 0.06
DEAD_CHANNEL_PROBABILITY = 0.1
BLUR_PROBABILITY = 0.25
NOISE_PROBABILITY = 0.35


def sample_log_uniform(random: Generator, factor: float) -> float:
    """Sample a value from `1 / factor` to `factor` whose logarithm is uniform."""
    return float(factor ** random.uniform(-1, 1))


def augment_patch(
    inputs: FloatArray, targets: FloatArray, fov_mask: FloatArray, settings: Augmentation, random: Generator
) -> tuple[FloatArray, FloatArray]:
    """Apply the augmentations of `settings`, and return the new inputs and targets.

    Args:
        inputs: A square pre-processed patch, (side, side, channels).
        targets: (side, side, outputs). They are cleared where text or a false FOV edge covers the patch.
        fov_mask: (side, side, 1). The returned inputs are zero outside it.
        settings: The probability or strength of each augmentation.
        random: The source of all random draws.
    """
    if random.random() < settings.lesions:
        inputs = _add_lesions(inputs, random)
    if settings.streaks and random.random() < settings.streaks:
        inputs = _add_streaks(inputs, random)
    if settings.lashes and random.random() < settings.lashes:
        inputs = _add_lashes(inputs, random)
    if settings.flares and random.random() < settings.flares:
        inputs = _add_flare(inputs, random)
    if settings.burnt and random.random() < settings.burnt:
        inputs = _saturate_highlights(inputs, random)
    if settings.colour and inputs.shape[2] == 3:
        inputs = _scale_channels(inputs, settings.colour, random)
    inputs = inputs * sample_log_uniform(random, settings.gain)
    if settings.blur and random.random() < BLUR_PROBABILITY:
        inputs = _apply_blur(inputs, random.uniform(0.3, 1) * settings.blur)
    if settings.noise and random.random() < NOISE_PROBABILITY:
        noise = random.standard_normal(inputs.shape, np.float32)
        noise = _apply_blur(noise, random.uniform(0.3, 1.3))
        inputs = inputs + noise * (random.uniform(0, settings.noise) / float(noise.std()))
    if random.random() < settings.lettering:
        coverage = _render_text(len(inputs), random)
        intensity = random.choice((-1, 1)) * random.uniform(3, 12)
        colour = intensity * (random.choice((-1, 1, 1), inputs.shape[2]) if random.random() < 0.4 else 1)
        inputs, targets = inputs * (1 - coverage) + colour * coverage, targets * (1 - coverage)
    if random.random() < settings.rims:
        inputs, targets = _add_rim(inputs, targets, random)
    if settings.cuts and random.random() < settings.cuts:
        is_kept = _sample_circle_depths(len(inputs), random, radii=(0.6, 2), max_offset=0.25) > 0
        inputs, targets = inputs * is_kept, targets * is_kept
    return (inputs * fov_mask).astype(np.float32), targets


def _scale_channels(inputs: FloatArray, sigma: float, random: Generator) -> FloatArray:
    if random.random() < GREY_PROBABILITY:  # red-free, or colour saved as grey
        return inputs[..., [1, 1, 1]]
    gains = np.exp(random.normal(0, sigma, 3) * (1, 0.3, 1))
    gains[[0, 2]] *= random.random(2) > DEAD_CHANNEL_PROBABILITY  # red saturates, and lasers have no blue
    return inputs * gains.astype(np.float32)


def _add_lesions(inputs: FloatArray, random: Generator) -> FloatArray:
    """Add irregular blobs, dark like haemorrhages or bright like exudates, which few labelled images contain."""
    side = len(inputs)
    blobs = np.zeros((side, side), np.float32)
    max_radius = random.uniform(3, 16)
    for centre in random.integers(side, size=(random.integers(1, 7), 2)):
        radius = random.uniform(2, max_radius)
        for lobe in centre + random.normal(0, radius / 2.5, (4, 2)):
            cv2.circle(blobs, np.rint(lobe).astype(int).tolist(), round(radius * random.uniform(0.5, 1)), (1,), -1)
    is_dark = random.random() < 0.65
    strength = random.uniform(1.5, 6) * (-1 if is_dark else 1)
    return _blend_shapes(inputs, blobs, strength, (0.8, 2.5), random)


def _add_streaks(inputs: FloatArray, random: Generator) -> FloatArray:
    """Add isolated spindles, dark like flame haemorrhages or bright like reflections."""
    side, heading = len(inputs), random.uniform(0, 180)
    streaks = np.zeros((side, side), np.float32)
    for centre in random.integers(side // 6, side - side // 6, size=(random.integers(1, 4), 2)):
        width = random.uniform(2, 6)
        for strand in centre + random.normal(0, width / 2, (3, 2)):
            axes = width * random.uniform(5, 10), width * random.uniform(0.8, 1.6)
            cv2.ellipse(streaks, (strand.tolist(), axes, random.normal(heading, 5)), (random.uniform(0.6, 1),), -1)
    strength = random.uniform(1.5, 5) * (-1 if random.random() < 0.75 else 2)
    return _blend_shapes(inputs, streaks, strength, (1, 2.2), random)


def _blend_shapes(
    inputs: FloatArray, shapes: FloatArray, strength: float, sigmas: tuple[float, float], random: Generator
) -> FloatArray:
    """Add `shapes` with blurred edges, most strongly in the green channel, like blood."""
    tint = (random.uniform(0.2, 0.6), 1, random.uniform(0.3, 1)) if inputs.shape[2] == 3 else 1
    return inputs + _apply_blur(shapes[..., None], random.uniform(*sigmas)) * np.multiply(
        strength, tint, dtype=np.float32
    )


def _add_lashes(inputs: FloatArray, random: Generator) -> FloatArray:
    """Add a fan of pale, defocused streaks. The long dark gaps between them resemble vessels."""
    side = len(inputs)
    points = _build_complex_grid(side) * np.complex64(np.exp(1j * random.uniform(0, 2 * np.pi)))
    along = points.real / side
    across = points.imag * (1 + random.uniform(-0.3, 0.3) * along) + random.uniform(-0.15, 0.15) * side * along**2
    # The streaks are noise that is stretched along their direction.
    noise: Array = random.standard_normal((5, 3 * side, 1), np.float32)
    noise = cv2.GaussianBlur(noise, (0, 0), random.uniform(2, 7), sigmaY=random.uniform(0.6, 2))
    streaks = cv2.remap(noise / noise.std(), across + 1.5 * side, 2 + 2.5 * along, cv2.INTER_CUBIC)
    coverage = (1 + np.tanh(4 * along + random.uniform(-1, 4)))[..., None] / 2
    tint = np.array([random.uniform(0.4, 1), 1, random.uniform(0.8, 1.6)], np.float32)[: inputs.shape[2]]
    return (
        inputs * (1 - random.uniform(0, 0.4) * coverage)
        + random.uniform(0.3, 1.5) * coverage * streaks[..., None] * tint
    )


def _add_flare(inputs: FloatArray, random: Generator) -> FloatArray:
    """Add haze beyond an arc, with an edge that shifts by channel and the dark fringe that flattening leaves."""
    side, channels = len(inputs), inputs.shape[2]
    width = random.uniform(2, 12)
    depth = _sample_circle_depths(side, random) + np.float32(width * random.normal(0, 0.7)) * np.arange(
        channels, dtype="f"
    )

    def compute_edge(softness: float) -> FloatArray:
        return (1 - np.tanh(depth / np.float32(softness))) / 2

    haze, strength = compute_edge(width), random.uniform(3, 18) * np.float32(random.uniform(0.5, 1.3, channels))
    fringe = random.uniform(0, 0.3) * np.exp(-((depth / np.float32(width) - 1.5) ** 2))
    return np.asarray(
        inputs * (1 - random.uniform(0.2, 0.8) * haze) + strength * (haze - compute_edge(side / 3) - fringe), "f"
    )


def _saturate_highlights(inputs: FloatArray, random: Generator) -> FloatArray:
    """Clip each channel at a high quantile, lowest in red."""
    quantiles = np.sort(random.uniform(0.8, 1, inputs.shape[2]))
    return np.minimum(inputs, np.diagonal(np.quantile(inputs[::4, ::4], quantiles, axis=(0, 1))).astype(np.float32))


def reduce_resolution(inputs: FloatArray, factor: float) -> FloatArray:
    """Downsample the square patch `inputs` by `factor` and upsample it again, to simulate a coarser camera."""
    side = len(inputs)
    reduced = resize_image(inputs, (round(side / factor),) * 2)
    return np.asarray(resize_image(reduced, (side, side), upscale_interpolation=cv2.INTER_CUBIC), np.float32).reshape(
        inputs.shape
    )


def _build_complex_grid(side: int) -> Array:
    """Return each pixel's position as x + iy, relative to the patch's centre."""
    offsets = np.arange(side, dtype=np.float32) - side / 2
    return offsets + np.complex64(1j) * offsets[:, None]


def _sample_circle_depths(
    side: int, random: Generator, radii: tuple[float, float] = (2, 12), max_offset: float = 0.45
) -> FloatArray:
    """Return each pixel's signed depth, (side, side, 1), in a circle whose edge is within `max_offset` of the centre.

    `radii` and `max_offset` are in patch sides.
    """
    radius, angle = side * random.uniform(*radii), random.uniform(0, 2 * np.pi)
    centre = (radius - side * random.uniform(0, max_offset)) * np.exp(1j * angle)
    return (radius - np.abs(_build_complex_grid(side) - centre))[..., None].astype(np.float32)


def _add_rim(inputs: FloatArray, targets: FloatArray, random: Generator) -> tuple[FloatArray, FloatArray]:
    """End the FOV at an arc, with the dark or bright band that film, printing and sharpening leave along it."""
    depth = _sample_circle_depths(len(inputs), random)
    band_depth, width = random.uniform(0, 9), random.uniform(1, 5)
    band = np.exp(-0.5 * ((depth - band_depth) / width) ** 2)
    strength = random.uniform(2, 10) * random.choice((-1, -1, 1))
    return (inputs * (1 - band) + strength * band) * (depth > 0), targets * (depth > 0) * (band < 0.6)


def _render_text(side: int, random: Generator) -> FloatArray:
    """Return the fraction of each pixel that random burnt-in text covers, (side, side, 1)."""
    coverage = np.zeros((side, side), np.uint8)
    text = "".join(random.choice(list(string.ascii_letters + string.digits * 4 + "/:-."), 10))
    origin = int(random.integers(-side // 2, side // 2)), int(random.integers(side // 8, side))
    size, thickness = random.uniform(0.5, 1.6), int(random.integers(1, 4))
    cv2.putText(coverage, text, origin, cv2.FONT_HERSHEY_SIMPLEX, size, (255,), thickness, cv2.LINE_AA)
    return _apply_blur(coverage[..., None].astype(np.float32) / 255, random.uniform(0.3, 1))


def _apply_blur(layers: Array, sigma: float) -> FloatArray:
    return np.asarray(cv2.GaussianBlur(layers, (0, 0), sigma), np.float32).reshape(layers.shape)

"""Degrade an image synthetically, in the order in which an eye and a camera do."""

import math
from dataclasses import asdict, dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from venule.arrays import Array, FloatArray, Mask, UInt8Array
from venule.errors import UsageError

MAX_GRID_SIDE = 96
"""Illumination, haze and artefacts are smooth, so they are computed on a coarse grid of at most this many cells."""
MAX_STRENGTH = 10


@dataclass(frozen=True)
class Degradation:
    """The strength of each effect, from 0 (absent) to 10. The defaults are the standard degradation.

    Attributes:
        light: At 1, the log of the illumination has a mean of -0.15 and a standard deviation of 0.36 over the FOV.
        haze: At 1, about 30% of the light is scattered.
        blur: At 1, a Gaussian whose sigma is about 1/400 of the FOV diameter.
        artefacts: At 1, two to five dust spots and, in half of the images, a flare at the rim, each about 10% of white.
        noise: At 1, a standard deviation of 2 levels in 255.
        exposure: At 1, from one stop too dark to a third of a stop too bright, with gamma and colour balance errors.

    Raises:
        UsageError: A strength is outside 0 to 10.
    """

    light: float = 1
    haze: float = 1
    blur: float = 1
    artefacts: float = 1
    noise: float = 1
    exposure: float = 0

    def __post_init__(self) -> None:
        for name, strength in asdict(self).items():
            if not 0 <= strength <= MAX_STRENGTH:
                raise UsageError(f"a degradation's `{name}` must be between 0 and {MAX_STRENGTH}, got {strength}")

    @classmethod
    def sample_strengths(cls, rng: Generator) -> Self:
        """Sample strengths for training: each effect is sometimes absent, and sometimes far above the standard."""
        maxima, probabilities = (1.7, 4.5, 2, 2, 2.2, 3.5), (0.8, 0.75, 0.7, 0.6, 0.65, 0.35)
        return cls(*(rng.triangular(0, 0.8, maxima) * (rng.random(6) < probabilities)).tolist())

    def apply(self, pixels: UInt8Array, fov_mask: Mask, rng: Generator) -> UInt8Array:
        """Return a copy of an image that is degraded inside its FOV and unchanged outside.

        Args:
            pixels: The RGB image, (rows, columns, 3).
            fov_mask: Its FOV, (rows, columns).
            rng: The source of every random parameter.
        """
        grid = _CoarseGrid(fov_mask)
        image = pixels.astype(np.float32)
        if self.blur:
            image = _apply_defocus(image, fov_mask, self.blur * grid.fov_diameter / 400, rng)
        transmission = np.exp(-0.36 * self.haze * _sample_opacity(grid, rng))
        illumination = np.exp(self.light * (0.36 * _sample_shading(grid, rng) - 0.15))
        haze_colour = _sample_haze_colour(np.array(cv2.mean(pixels, fov_mask.view(np.uint8))[:3]), rng)
        haze = (1 - transmission) * haze_colour * illumination ** rng.uniform(0, 1)
        stray_light = haze + self.artefacts * _sample_artefacts(grid, rng)
        image *= grid.upsample_map(transmission * illumination)
        image += grid.upsample_map(stray_light)
        if self.exposure:
            image = _apply_exposure_error(image, self.exposure, rng)
        if self.noise:
            image += _sample_noise(image.shape, rng) * np.float32(2 * self.noise)
        degraded = np.rint(image, out=image).clip(0, 255, out=image).astype(np.uint8)
        return np.asarray(cv2.copyTo(degraded, fov_mask.view(np.uint8), pixels.copy()), np.uint8)


STANDARD_DEGRADATION = Degradation()


class _CoarseGrid:
    """A coarse grid over an image. Its points are complex numbers, and the FOV's boundary is the unit circle."""

    def __init__(self, fov_mask: Mask) -> None:
        self._image_size = fov_mask.shape[::-1]
        left, top, width, height = cv2.boundingRect(fov_mask.view(np.uint8))
        self.fov_diameter = max(width, height, 1)
        x, y = (
            (np.arange(min(side, MAX_GRID_SIDE)) + 0.5) * side / min(side, MAX_GRID_SIDE) for side in self._image_size
        )
        offsets = (x - left - width / 2) + 1j * (y[:, None] - top - height / 2)
        self.points = (2 * offsets / self.fov_diameter).astype(np.complex64)[..., None]

    def standardise_map(self, values: Array) -> Array:
        """Scale `values` to zero mean and unit variance in the FOV, and clip the extremes."""
        fov_values = values[np.abs(self.points) <= 1]
        return ((values - fov_values.mean()) / max(fov_values.std(), 1e-6)).clip(-4, 2.5)

    def upsample_map(self, values: Array) -> FloatArray:
        """Resize `values` to the image's (rows, columns, 3)."""
        resized = cv2.resize(values.astype(np.float32), self._image_size, interpolation=cv2.INTER_CUBIC)
        return np.asarray(resized if resized.ndim == 3 else cv2.merge([resized] * 3), np.float32)


def _sample_direction(rng: Generator) -> complex:
    angle = rng.uniform(0, 2 * np.pi)
    return complex(math.cos(angle), math.sin(angle))


def _sample_distance_map(grid: _CoarseGrid, rng: Generator, max_radius: float) -> Array:
    """Return each grid point's distance from a uniformly random point within `max_radius` of the FOV's centre."""
    return np.abs(grid.points - max_radius * rng.random() ** 0.5 * _sample_direction(rng))


def _apply_sigmoid(values: Array) -> Array:
    return (1 + np.tanh(values)) / 2


def _sample_wave(grid: _CoarseGrid, rng: Generator, phase: float) -> Array:
    return np.cos((grid.points * _sample_direction(rng)).real * rng.uniform(1.5, 5) + phase)


def _sample_shading(grid: _CoarseGrid, rng: Generator) -> Array:
    """Return a random mixture of five illumination patterns, with unit variance."""
    gradient = (grid.points * _sample_direction(rng)).real
    pupil_margin = rng.uniform(0.8, 1.3) - np.abs(grid.points - 0.6 * _sample_direction(rng))
    iris_shadow = _apply_sigmoid(pupil_margin / rng.uniform(0.15, 0.5))
    vignette = -(_sample_distance_map(grid, rng, 0.6) ** 2)
    patch = rng.choice((-1, 1)) * np.exp(-((_sample_distance_map(grid, rng, 0.8) / rng.uniform(0.35, 0.9)) ** 2))
    waves = np.sum([_sample_wave(grid, rng, phase) for phase in (0, 2, 4)], axis=0)
    patterns = [grid.standardise_map(pattern) for pattern in (gradient, iris_shadow, vignette, patch, waves)]
    weights = rng.dirichlet([0.5] * len(patterns))
    mixture = np.sum([weight * pattern for weight, pattern in zip(weights, patterns, strict=True)], axis=0)
    return grid.standardise_map(mixture)


def _sample_opacity(grid: _CoarseGrid, rng: Generator) -> Array:
    """Return a map with a mean of about 1 and a maximum at a random point."""
    peak = np.exp(-((_sample_distance_map(grid, rng, 0.7) / rng.uniform(0.5, 1.2)) ** 2))
    return 1 + rng.uniform(0, 0.3) * grid.standardise_map(peak)


def _sample_haze_colour(retina_colour: Array, rng: Generator) -> Array:
    """Return a colour between the retina's mean colour and the grey or yellow of a cataract."""
    lens_colour = rng.uniform(100, 230) * (1 - rng.uniform(0, 1) * np.array([0, rng.uniform(0, 0.3), 0.55]))
    return retina_colour + rng.triangular(0, 0.8, 1) * (lens_colour - retina_colour)


def _sample_artefacts(grid: _CoarseGrid, rng: Generator) -> Array:
    """Return the 8-bit levels that dust spots and a flare add to each channel."""
    levels = np.zeros_like(grid.points.real)
    for _ in range(rng.integers(2, 6)):
        radius = rng.uniform(0.06, 0.2)
        spot = _apply_sigmoid((1 - _sample_distance_map(grid, rng, 0.85) / radius) / rng.uniform(0.2, 0.7))
        levels += spot * rng.uniform(15, 35) * rng.choice((1, 1, 1, -0.6))
    if rng.random() < 0.5:
        distances = np.abs(grid.points - rng.uniform(0.05, 0.4) * _sample_direction(rng))
        levels += _apply_sigmoid((distances - rng.uniform(0.95, 1.15)) / rng.uniform(0.06, 0.25)) * rng.uniform(20, 50)
    return levels * rng.uniform(0.75, 1.1, 3)


def _apply_defocus(image: FloatArray, fov_mask: Mask, sigma: float, rng: Generator) -> FloatArray:
    """Blur with slight astigmatism, normalised by the FOV mask so that the background does not darken the rim."""
    sigma_x, sigma_y = sigma * rng.uniform(0.8, 1.2, 2)
    weights = fov_mask.astype(np.float32)
    total, total_weight = (
        cv2.GaussianBlur(values, (0, 0), sigma_x, sigmaY=sigma_y) for values in (image * weights[..., None], weights)
    )
    return np.asarray(total / np.maximum(total_weight, 1e-6)[..., None], np.float32)


def _apply_exposure_error(image: FloatArray, strength: float, rng: Generator) -> FloatArray:
    stops = strength * (-rng.uniform(0.3, 1) if rng.random() < 0.8 else rng.uniform(0, 0.3))
    gains = 2 ** (stops + strength * rng.normal(0, 0.05, 3))
    gamma = 2 ** (strength * rng.uniform(-0.25, 0.3) * (rng.random() < 0.5))
    return np.asarray((image.clip(0) / 255) ** np.float32(gamma) * (255 * gains).astype(np.float32), np.float32)


def _sample_noise(shape: tuple[int, ...], rng: Generator) -> FloatArray:
    """Return Gaussian noise with unit variance and a random spatial correlation, as demosaicing causes."""
    noise = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (3, 3), rng.uniform(0.2, 0.7))
    return np.asarray(noise / noise.std(), np.float32)

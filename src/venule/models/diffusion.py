"""The sampler of the diffusion model that restores images, shared by validation and inference."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from venule.arrays import Array, FloatArray

DIFFUSION_STEP_COUNT = 1000
SIGNAL_SCHEDULE = np.sqrt(np.cumprod(1 - np.linspace(1e-4, 0.02, DIFFUSION_STEP_COUNT))).astype(np.float32)
NOISE_SCHEDULE = np.sqrt(1 - SIGNAL_SCHEDULE**2)
"""The linear schedule of Ho et al. (2020): the coefficients of the clean image and of the noise at each step."""
OVERVIEW_SIZE = 64

SAMPLING_PATH_COUNT = 2
CONDITIONING_KEY = "venule.conditioning"
"""A model file's graph is one denoising step. This metadata key holds the graph of the computation common to all."""


class ConditionedDenoiser(NamedTuple):
    """A denoiser bound to one degraded image."""

    denoise: Callable[[FloatArray, Array], Sequence[FloatArray]]
    """Maps noisy images and the step's index to clean images and their vessel probabilities."""
    get_correction_factors: Callable[[], Sequence[FloatArray]]
    """Returns the gain and the offset. It is valid after the first step."""


type Denoiser = Callable[[FloatArray, FloatArray], ConditionedDenoiser]
"""Takes an image and its overview. Every array has a leading batch axis."""


class Restoration(NamedTuple):
    """The sampler's outputs, each (channels, rows, columns). Colours range from 0 to 1."""

    clean: FloatArray
    probability: FloatArray
    gain: FloatArray
    offset: FloatArray
    """With `gain`, the smooth part of the correction, which applies at any resolution."""


def build_overview(inputs: Array) -> FloatArray:
    """Downscale the output of the `picture` preprocessor to (OVERVIEW_SIZE, OVERVIEW_SIZE, 4): RGB and FOV mask."""
    side = max(inputs.shape[:2])
    square = np.zeros((side, side, 4), np.float32)
    square[: len(inputs), : inputs.shape[1]] = inputs[..., :4]
    overview = cv2.resize(square, (OVERVIEW_SIZE, OVERVIEW_SIZE), interpolation=cv2.INTER_AREA)
    fov_coverage = overview[..., 3:]
    return np.asarray(overview / np.maximum(fov_coverage, 0.5) * (fov_coverage >= 0.5), np.float32)


def sample_restoration(denoiser: Denoiser, inputs: Array, steps: int) -> Restoration:
    """Average two deterministic DDIM paths (Song et al., 2021), which start from a fixed noise and from its negative.

    Structure that comes from the noise alone cancels between the antithetic paths, which reduces false vessels.

    Args:
        denoiser: The model.
        inputs: The pre-processed image, (rows, columns, channels).
        steps: The number of denoising steps.
    """
    image, overview = (
        np.ascontiguousarray(array.transpose(2, 0, 1)[None], np.float32) for array in (inputs, build_overview(inputs))
    )
    initial_noise = np.random.default_rng(0).standard_normal((1, 3, *inputs.shape[:2]), np.float32)
    noisy = np.concatenate([initial_noise, -initial_noise])
    denoise, get_correction_factors = denoiser(image, overview)
    step, *later_steps = np.linspace(DIFFUSION_STEP_COUNT, 0, steps, endpoint=False).round().astype(np.int64) - 1
    outputs = denoise(noisy, np.array([step]))
    for next_step in later_steps:
        clean = 2 * outputs[0].clip(0, 1) - 1
        noise = (noisy - SIGNAL_SCHEDULE[step] * clean) / NOISE_SCHEDULE[step]
        step, noisy = next_step, SIGNAL_SCHEDULE[next_step] * clean + NOISE_SCHEDULE[next_step] * noise
        outputs = denoise(noisy, np.array([step]))
    return Restoration(*(output.mean(axis=0) for output in (*outputs, *get_correction_factors())))

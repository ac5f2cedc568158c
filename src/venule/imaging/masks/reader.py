"""Read a mask with its stored values, as scaling it to 8 bits would lose class indices."""

import os

import numpy as np
from numpy.typing import ArrayLike

from venule.arrays import Array
from venule.errors import PhotographError
from venule.imaging.image import MAX_CHANNELS
from venule.imaging.reader import read_samples
from venule.reasons import BAD_MASK


def read_mask_samples(source: str | os.PathLike[str] | ArrayLike) -> Array:
    """Load a mask from a path or an array, and remove its alpha channel and singleton axes.

    Returns:
        Label values shaped (rows, columns), or RGB colours shaped (rows, columns, 3).

    Raises:
        PhotographError: `source` cannot be read, or is not one image of finite numbers.
    """
    try:
        samples = read_samples(source) if isinstance(source, str | os.PathLike) else np.asarray(source)
    except PhotographError as error:
        raise PhotographError(f"cannot be read: {error}", BAD_MASK) from error
    samples = samples if samples.ndim == 2 else samples.squeeze()
    is_image = samples.ndim == 2 or (samples.ndim == 3 and samples.shape[2] <= MAX_CHANNELS)
    if not is_image or not samples.size or samples.dtype.kind not in "buif":
        raise PhotographError(f"is not a single image: it is {samples.dtype} of shape {samples.shape}", BAD_MASK)
    if samples.dtype.kind == "f" and not np.isfinite(samples).all():
        raise PhotographError("contains NaN or infinite values", BAD_MASK)
    samples = samples.astype(np.uint8) if samples.dtype == bool else samples
    if samples.ndim == 3 and samples.shape[2] in (2, 4):
        samples = _remove_alpha(samples[..., :-1], samples[..., -1])
    return samples[..., 0] if samples.ndim == 3 and samples.shape[2] == 1 else samples


def _remove_alpha(colours: Array, alpha: Array) -> Array:
    if alpha.min() == alpha.max():
        return colours
    opaque_colours = colours * (alpha > alpha.max() / 2)[..., None]
    return opaque_colours if opaque_colours.any() else alpha  # black strokes on a transparent layer

"""Read user-supplied masks and dataset labels, for `measure`, `train` and `evaluate` alike.

The message of a `PhotographError` from this package is a predicate, to which the caller prepends the mask's name.
"""

import os
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from venule.arrays import Array, Mask, UInt8Array
from venule.errors import PhotographError
from venule.imaging.masks.label_mapping import apply_legend, find_pixel_classes, infer_label_mapping, read_legend_file
from venule.imaging.masks.reader import read_mask_samples
from venule.reasons import BAD_MASK

type MaskLike = str | os.PathLike[str] | ArrayLike
type MaskType = Literal["vessels", "artery_vein", "artery", "vein", "disc", "cup", "region"]

LAYERS_BY_MASK_TYPE: dict[MaskType, dict[str, set[str]]] = {
    "vessels": {"vessels": {"vessel", "artery", "vein", "crossing"}},
    "artery_vein": {
        "vessels": {"vessel", "artery", "vein", "crossing"},
        "artery": {"artery", "crossing"},
        "vein": {"vein", "crossing"},
    },
    "artery": {"artery": {"vessel", "artery", "crossing"}},
    "vein": {"vein": {"vessel", "vein", "crossing"}},
    "disc": {"disc": {"disc", "cup"}, "cup": {"cup"}},
    "cup": {"cup": {"cup"}},
    "region": {"region": {"region"}},
}
"""The boolean layers of each mask type, and the labels that each layer includes."""


def read_mask(source: MaskLike, mask_type: MaskType, image: UInt8Array, legend: str | None = None) -> dict[str, Mask]:
    """Read a mask, and return its layers in `LAYERS_BY_MASK_TYPE` by name.

    Args:
        source: A file or an array with the rows and columns of `image`.
        mask_type: What the mask shows.
        image: The RGB image that the mask labels, (rows, columns, 3).
        legend: A label mapping such as `artery=1 vein=2`. The default is that in a legend file beside `source`, or
            else a known convention.

    Raises:
        PhotographError: The mask is unreadable, has another size, or has ambiguous labels.
    """
    samples = read_mask_samples(source)
    if samples.shape[:2] != image.shape[:2]:
        mask_size, image_size = (f"{array.shape[1]} x {array.shape[0]}" for array in (samples, image))
        raise PhotographError(f"is {mask_size} pixels, but its image is {image_size}", BAD_MASK)
    return split_mask_layers(samples, mask_type, image, legend or find_mask_legend(source))


def find_mask_legend(source: MaskLike) -> str | None:
    """Return the text of the legend file beside `source`, or None if there is none or `source` is an array."""
    return read_legend_file(Path(source)) if isinstance(source, str | os.PathLike) else None


def split_mask_layers(samples: Array, mask_type: MaskType, image: UInt8Array, legend: str | None) -> dict[str, Mask]:
    """Split the result of `read_mask_samples` into layers. The other parameters and errors are those of `read_mask`."""
    layers = LAYERS_BY_MASK_TYPE[mask_type]
    legend_result = apply_legend(samples, legend, set().union(*layers.values())) if legend else None
    codes, mapping = legend_result or infer_label_mapping(find_pixel_classes(samples), mask_type, image)
    return {
        layer: _select_codes(codes, [code for code, label in mapping.items() if label in labels])
        for layer, labels in layers.items()
    }


def render_artery_vein_mask(vessels: Mask, artery: Mask, vein: Mask) -> UInt8Array:
    """Return an RGB image with red arteries, blue veins, green crossings and white unclassified vessels."""
    pixels, indices = np.zeros((vessels.size, 3), np.uint8), np.flatnonzero(vessels | artery | vein)
    colours = np.array([(255, 255, 255), (255, 0, 0), (0, 0, 255), (0, 255, 0)], np.uint8)
    pixels[indices] = colours[artery.ravel()[indices] + np.uint8(2) * vein.ravel()[indices]]
    return pixels.reshape(*vessels.shape, 3)


def _select_codes(codes: Array, selected_codes: list[int]) -> Mask:
    mask = np.zeros(codes.shape, bool)
    for code in selected_codes:
        mask |= codes == code
    return mask

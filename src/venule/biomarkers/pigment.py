"""The colour of the retina between the vessels, which reflects its pigmentation (Rajesh et al., 2025)."""

import cv2
import numpy as np

from venule.arrays import Mask, UInt8Array
from venule.graph.curves import sample_image
from venule.imaging.working_grid import WorkingGrid

SAMPLE_STRIDE_PX = 8


def measure_pigmentation(pixels: UInt8Array, grid: WorkingGrid, background: Mask) -> dict[str, float]:
    """Return the median CIELAB colour and the pigment score by name, or nothing if `background` is empty.

    Args:
        pixels: The RGB source image, (rows, columns, 3).
        grid: The measurement grid.
        background: The retina without vessels, on `grid`.
    """
    points = SAMPLE_STRIDE_PX * np.argwhere(background[::SAMPLE_STRIDE_PX, ::SAMPLE_STRIDE_PX])[:, ::-1]
    if not len(points):
        return {}
    colours = sample_image(pixels, grid.map_to_source(points)).astype(np.float32) / 255
    lightness, red, yellow = np.median(cv2.cvtColor(colours[None], cv2.COLOR_RGB2Lab)[0], axis=0).tolist()
    return {"retina_l": lightness, "retina_a": red, "retina_b": yellow, "pigment_score": -(red + yellow) / 2**0.5}

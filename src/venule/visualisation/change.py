"""The map of the segments that narrowed or widened."""

from collections.abc import Sequence

import cv2
import numpy as np

from venule.arrays import UInt8Array
from venule.longitudinal.segments import SegmentResult
from venule.visualisation.overlay import Colour

NARROWED_COLOUR: Colour = (0, 140, 255)
UNCHANGED_COLOUR: Colour = (170, 170, 170)
WIDENED_COLOUR: Colour = (255, 60, 20)
LEGEND = {"narrowed": NARROWED_COLOUR, "widened": WIDENED_COLOUR, "no change detected": UNCHANGED_COLOUR}


def draw_change_map(preview: UInt8Array, results: Sequence[SegmentResult], scale: float) -> UInt8Array:
    """Return a dim grey image with significant segments in colour, and the other compared segments in thin grey.

    Args:
        preview: The earlier image, as (rows, columns, 3) RGB.
        results: Its segments, with the strongest evidence first. That one is drawn on top.
        scale: The preview's pixels per pixel of the earlier image.
    """
    canvas = np.asarray(cv2.transform(preview, np.tile((0.15, 0.4, 0), (3, 1))), np.uint8)
    for result in reversed(results):
        colour, thickness = UNCHANGED_COLOUR, max(1, round(len(canvas) / 600))
        if result.is_significant:
            colour = WIDENED_COLOUR if result.change.log_ratio > 0 else NARROWED_COLOUR
            thickness = max(3 * thickness, round(result.segment.baseline_width * scale))
        points = np.rint((result.segment.centreline + 0.5) * scale - 0.5).astype(np.int32)
        cv2.polylines(canvas, [points], False, colour, thickness, cv2.LINE_AA)
    _draw_legend(canvas)
    return canvas


def _draw_legend(canvas: UInt8Array) -> None:
    line_height = max(10, len(canvas) // 45)
    for index, (label, colour) in enumerate(reversed(LEGEND.items())):
        origin = line_height // 2, len(canvas) - line_height // 2 - index * line_height
        cv2.putText(canvas, label, origin, cv2.FONT_HERSHEY_SIMPLEX, line_height / 38, colour, 1, cv2.LINE_AA)

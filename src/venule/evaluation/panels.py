"""Panels that show several predictions on one image, with magnified insets."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from venule.arrays import Mask, Shape, UInt8Array
from venule.errors import UsageError
from venule.evaluation.figures import STYLE, save_figure
from venule.filesystem import sanitise_path
from venule.imaging.resampling import limit_image_size
from venule.visualisation.overlay import (
    FALSE_NEGATIVE_COLOUR,
    FALSE_POSITIVE_COLOUR,
    TRUE_POSITIVE_COLOUR,
    draw_error_map,
)

type Inset = tuple[int, int, int]
"""A square's centre (x, y) and side, in the image's pixels."""

PANEL_WIDTH_IN = 1.75
MAX_TITLE_LINE_LENGTH = 26
MAX_OVERVIEW_SIZE_PX = 700
"""400 dots per inch. Insets keep every pixel."""
MIN_INSET_SIZE_PX = 8
DEFAULT_INSET_COUNT = 2
DEFAULT_INSET_FRACTION = 1 / 6
"""Of the image's shorter side."""
INSET_COLOURS = ("gold", "limegreen", "magenta", "red")
"""None of them is a colour of the error map."""
ERROR_COLOURS = {
    "True positive": TRUE_POSITIVE_COLOUR,
    "False negative": FALSE_NEGATIVE_COLOUR,
    "False positive": FALSE_POSITIVE_COLOUR,
}


@matplotlib.rc_context(STYLE)
def write_panels(
    image: UInt8Array,
    truth: Mask,
    predictions: Mapping[str, Mask],
    insets: Sequence[Inset],
    directory: Path,
    image_name: str = "",
) -> None:
    """Write the figures `masks` and `errors`, with a column each for the image, the label and every prediction.

    Args:
        image: RGB, (rows, columns, 3).
        truth: The label, (rows, columns).
        predictions: Masks of the same shape, by title.
        insets: Each adds a magnified row. With none, the regions where the masks disagree most are used.
        directory: The output directory.
        image_name: If set, the file names start with it.

    Raises:
        UsageError: If an inset's centre is outside the image, or its side is too small or does not fit.
    """
    insets = insets or find_disagreement_insets([truth, *predictions.values()])
    for inset in insets:
        _check_inset(inset, (truth.shape[0], truth.shape[1]), image_name)
    prefix = f"{sanitise_path(image_name)}-" if image_name else ""
    references = [("Image", image), ("Label", truth * np.uint8(255))]

    masks = [(title, mask * np.uint8(255)) for title, mask in predictions.items()]
    save_figure(draw_panels([*references, *masks], insets), directory, f"{prefix}masks")

    errors = [(title, draw_error_map(mask, truth)) for title, mask in predictions.items()]
    figure = draw_panels([*references, *errors], insets)
    handles = [
        Patch(facecolor=tuple(np.divide(colour, 255)), edgecolor="black", linewidth=0.5, label=label)
        for label, colour in ERROR_COLOURS.items()
    ]
    figure.set_figheight(figure.get_figheight() + 0.3)
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    save_figure(figure, directory, f"{prefix}errors")


def find_disagreement_insets(masks: Sequence[Mask]) -> list[Inset]:
    """Return the `DEFAULT_INSET_COUNT` well-separated squares in which `masks` disagree most."""
    side = max(MIN_INSET_SIZE_PX, int(DEFAULT_INSET_FRACTION * min(masks[0].shape)))
    disagreement = cv2.blur(np.std(masks, axis=0, dtype=np.float32), (side, side), borderType=cv2.BORDER_CONSTANT)
    insets = []
    for _ in range(DEFAULT_INSET_COUNT):
        x, y = cv2.minMaxLoc(disagreement)[3]
        cv2.circle(disagreement, (x, y), 2 * side, (-1,), cv2.FILLED)
        insets.append((x, y, side))
    return insets


def _check_inset(inset: Inset, shape: Shape, image_name: str) -> None:
    (x, y, side), (rows, columns) = inset, shape
    if not (0 <= x < columns and 0 <= y < rows and MIN_INSET_SIZE_PX <= side <= min(shape)):
        raise UsageError(
            f"the inset {x},{y},{side} does not fit {image_name}: x must be 0 to {columns - 1}, y 0 to {rows - 1}, "
            f"and the size {MIN_INSET_SIZE_PX} to {min(shape)}"
        )


def _locate_inset(inset: Inset, shape: Shape) -> tuple[slice, slice]:
    """Return the rows and columns of `inset`, moved inwards where it would cross the image's border."""
    (x, y, side), (rows, columns) = inset, shape
    top, left = (min(max(centre - side // 2, 0), length - side) for centre, length in ((y, rows), (x, columns)))
    return slice(top, top + side), slice(left, left + side)


def draw_panels(panels: Sequence[tuple[str, UInt8Array]], insets: Sequence[Inset]) -> Figure:
    """Draw a column for each (title, grey or RGB pixels) of `panels`, all of one size, with a row for each inset."""
    rows, columns = panels[0][1].shape[:2]
    windows = [_locate_inset(inset, (rows, columns)) for inset in insets]
    height_ratios = [rows / columns, *[1] * len(windows)]
    size = PANEL_WIDTH_IN * len(panels), PANEL_WIDTH_IN * sum(height_ratios) + 0.25
    figure = Figure(figsize=size, layout="compressed")
    grid = figure.subplots(len(height_ratios), len(panels), squeeze=False, height_ratios=height_ratios)
    for (overview, *details), (title, pixels) in zip(grid.T, panels, strict=True):
        reduced = limit_image_size(pixels, MAX_OVERVIEW_SIZE_PX)
        overview.imshow(reduced, "gray", vmin=0, vmax=255, extent=(0, columns, rows, 0), interpolation="none")
        overview.set_title(textwrap.fill(title, MAX_TITLE_LINE_LENGTH), fontsize="medium")
        for detail, (vertical, horizontal), colour in zip(details, windows, cycle(INSET_COLOURS), strict=False):
            side = vertical.stop - vertical.start
            overview.add_patch(Rectangle((horizontal.start, vertical.start), side, side, fill=False, edgecolor=colour))
            detail.imshow(pixels[vertical, horizontal], "gray", vmin=0, vmax=255, interpolation="none")
            detail.spines[:].set(color=colour, linewidth=1.5)
    for axes in figure.axes:
        axes.set(xticks=[], yticks=[])
    return figure

"""Artery-vein classification. It is per pixel, so that adjacent vessels of different classes keep separate masks."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from venule.anatomy.disc import Disc
from venule.anatomy.scale_search import ScaledPrediction
from venule.arrays import Array, Mask
from venule.graph.curves import sample_image
from venule.imaging.working_grid import WorkingGrid
from venule.models.predictors import Predictor
from venule.models.preprocessing import build_hint_channels

MIN_CROSSING_PROBABILITY = 0.45
"""A pixel with at least this probability for each class is a candidate crossing."""
MAX_CROSSING_LENGTH_WIDTHS = 4
"""In widths of the vessel mask there. Two vessels that cross at 28 degrees overlap for this long."""


def classify_artery_vein(
    prediction: ScaledPrediction, vessels: Mask, disc: Disc | None, model: Predictor
) -> tuple[Mask, Mask]:
    """Assign each vessel pixel to the arteries, the veins or, at a crossing, both.

    Args:
        prediction: The vessel model's output, whose downscaled image is reused.
        vessels: The vessel mask, on the source image.
        disc: The optic disc, for a model that takes hint channels.
        model: The artery-vein model.

    Returns:
        The artery mask and the vein mask, whose union is `vessels`.
    """
    grid = WorkingGrid(prediction.grid.fov, model.card.working_size)
    hints = [build_hint_channels(grid, vessels, disc.centre if disc else None)] if model.card.hints else []
    maps = model.predict(grid.resample_from_grid(prediction.grid, prediction.pixels), grid, *hints)
    artery_margin = maps["artery"] - maps["vein"]
    crossing_margin = np.minimum(maps["artery"], maps["vein"]) - MIN_CROSSING_PROBABILITY
    artery, vein = (
        vessels & grid.threshold_to_source(np.maximum(margin, crossing_margin), 0)
        for margin in (artery_margin, -artery_margin)
    )
    return resolve_false_crossings(artery, vein, lambda points: sample_image(artery_margin, grid.map_to_grid(points)))


def resolve_false_crossings(
    artery: Mask, vein: Mask, sample_artery_margin: Callable[[Array], Array]
) -> tuple[Mask, Mask]:
    """Assign to one class each connected overlap of the two masks that is no crossing.

    A model also gives both classes to a vessel that it cannot classify, which would count in both CRAE and CRVE. An
    overlap that is longer than a crossing, or isolated, takes its likelier class. A short one that adjoins only one
    class takes that class, as gap bridging would join a series of them into a vessel.

    Args:
        artery: The predicted arteries, (rows, columns).
        vein: The predicted veins, (rows, columns).
        sample_artery_margin: Returns the artery probability minus the vein probability at (points, 2), as x and y.

    Returns:
        New artery and vein masks, with the same union.
    """
    artery, vein = artery.copy(), vein.copy()
    overlap = artery & vein
    for contour in cv2.findContours(overlap.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        length = 2 * cv2.minEnclosingCircle(contour)[1] + 1
        min_width = length / MAX_CROSSING_LENGTH_WIDTHS
        x, y, width, height = cv2.boundingRect(contour)
        padding = math.ceil(min_width) + 1
        left, top = max(0, x - padding), max(0, y - padding)
        window = np.s_[top : y + height + padding, left : x + width + padding]
        local_artery, local_vein = artery[window], vein[window]
        canvas = np.zeros(local_artery.shape, np.uint8)
        cv2.drawContours(canvas, [contour], 0, (1,), cv2.FILLED, offset=(-left, -top))
        component = canvas.view(bool) & overlap[window]

        radii = cv2.distanceTransform((local_artery | local_vein).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        is_short = radii[component].max() >= (min_width + 1) / 2
        border = cv2.dilate(canvas, np.ones((3, 3), np.uint8)).view(bool) & ~overlap[window]
        adjoins_artery, adjoins_vein = local_artery[border].any(), local_vein[border].any()
        if is_short and adjoins_artery and adjoins_vein:
            continue
        if is_short and (adjoins_artery or adjoins_vein):
            is_artery = adjoins_artery
        else:
            is_artery = sample_artery_margin(np.argwhere(component)[:, ::-1] + (left, top)).mean() > 0
        (local_vein if is_artery else local_artery)[component] = False
    return artery, vein

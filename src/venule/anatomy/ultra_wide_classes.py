"""Artery-vein classification of an ultra-wide image, whose laser colours the model was not trained on."""

import cv2
import numpy as np

from venule.anatomy.artery_vein import classify_artery_vein
from venule.anatomy.disc import Disc
from venule.anatomy.ultra_wide import build_standard_fov
from venule.anatomy.vessels import VesselMap
from venule.arrays import Mask, UInt8Array
from venule.filters.morphology import estimate_trunk_width
from venule.imaging.working_grid import WorkingGrid
from venule.models.predictors import Predictor

TRUNK_WINDOW_DD = 5
"""The side of the square around the disc in which the classes are checked. It contains zone C."""
TRUNK_GRID_SIZE_PX = 512
BLUE_FROM_GREEN = np.array([[1, 0, 0], [0, 1, 0], [0, 0.5, 0]])
"""The colour matrix that replaces blue with half of green, as under white light."""
MIN_CLASS_AGREEMENT = 0.93
"""Between the two predictions, weighted by the vessels' width."""
MAX_TRUNK_WIDTH_RATIO = 0.9
"""The masks' widest arteries over their widest veins. It is about 0.8, and more if a main vein is misclassified."""


def classify_ultra_wide_vessels(
    vessel_map: VesselMap, vessels: Mask, disc: Disc, model: Predictor
) -> tuple[Mask, Mask] | None:
    """Classify the vessels in the standard FOV around `disc`, unless the result depends on the absent blue channel.

    Args:
        vessel_map: The vessel prediction of an ultra-wide image.
        vessels: The vessel mask, on the source image.
        disc: The optic disc.
        model: The artery-vein model.

    Returns:
        The artery and vein masks, which are empty outside that FOV. None if a second prediction, with a synthetic blue
        channel, agrees on less than `MIN_CLASS_AGREEMENT` of the trunks, or if the widest arteries are nearly as
        wide as the veins.
    """
    fov = build_standard_fov(vessel_map.fov, disc.centre, disc.diameter)
    prediction, central_vessels = vessel_map.crop_to_fov(fov).prediction, vessels & fov.to_mask()
    artery, vein = classify_artery_vein(prediction, central_vessels, disc, model)
    recoloured: UInt8Array = np.asarray(cv2.transform(prediction.pixels, BLUE_FROM_GREEN), np.uint8)
    other_artery, _ = classify_artery_vein(prediction._replace(pixels=recoloured), central_vessels, disc, model)

    grid = WorkingGrid.from_window(fov, disc.centre, TRUNK_WINDOW_DD * disc.diameter, TRUNK_GRID_SIZE_PX)
    trunks = grid.resample_mask_to_grid(central_vessels & ~disc.mask) > 127
    weights = cv2.distanceTransform(trunks.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
    is_agreed = grid.resample_mask_to_grid(artery == other_artery) > 127
    artery_width, vein_width = (
        estimate_trunk_width(trunks & (grid.resample_mask_to_grid(mask) > 127)) for mask in (artery, vein)
    )
    is_stable = weights[is_agreed].sum() >= MIN_CLASS_AGREEMENT * weights.sum()
    return (artery, vein) if is_stable and artery_width <= MAX_TRUNK_WIDTH_RATIO * vein_width else None

"""Validating a disc, cup or fovea that a reviewer has drawn. Points are (x, y) in image pixels."""

import math

import cv2
import numpy as np

from venule.anatomy.anatomy import Anatomy
from venule.anatomy.disc import Disc, clip_cup_to_disc
from venule.arrays import Array, Mask, Point
from venule.errors import UsageError
from venule.imaging.masks.validation import find_disc_mask_error
from venule.review.vessel_edits import SUBPIXEL_BITS, to_fixed_point

FOVEA_DISTANCE_LIMITS_DD = (1.2, 8)
"""From the disc's centre. No eye is outside this range; `Anatomy` adds a note well inside it."""


def build_disc_mask(anatomy: Anatomy, outline: Array) -> Mask:
    """Return the mask of the polygon `outline`, (points, 2), within the FOV.

    Raises:
        UsageError: No disc has that size or shape, or lies at that distance from the fovea.
    """
    mask = _fill_polygon(anatomy, outline) & anatomy.field.to_mask()
    if error_message := find_disc_mask_error(mask, anatomy.field):
        raise UsageError(f"that disc {error_message}")
    if not (disc := Disc.from_mask(mask, anatomy.field)):
        raise UsageError("less than half of that disc's rim is in the field of view: mark the disc as not visible")
    _check_fovea_distance(disc, anatomy.fovea, "fovea")
    return mask


def build_cup_mask(anatomy: Anatomy, outline: Array) -> Mask:
    """Return the mask of the polygon `outline`, (points, 2). Measurement uses only its part within the disc.

    Raises:
        UsageError: The disc is not wholly visible, or the polygon lies outside it.
    """
    if not anatomy.disc or anatomy.disc.is_truncated:
        raise UsageError("a cup is measured only in a disc that is wholly visible")
    if clip_cup_to_disc(mask := _fill_polygon(anatomy, outline), anatomy.disc) is None:
        raise UsageError("that cup lies outside the disc")
    return mask


def build_fovea(anatomy: Anatomy, point: Array) -> Point:
    """Return `point`, rounded to 0.1 pixels.

    Raises:
        UsageError: It lies outside the FOV, or at an impossible distance from the disc.
    """
    if anatomy.field.compute_signed_distances(point[None])[0] <= 0:
        raise UsageError("that fovea lies outside the field of view")
    _check_fovea_distance(anatomy.disc, fovea := Point(*point.round(1).tolist()), "disc")
    return fovea


def _check_fovea_distance(disc: Disc | None, fovea: Point | None, unedited_landmark: str) -> None:
    low, high = FOVEA_DISTANCE_LIMITS_DD
    if disc and fovea and not low <= (distance := math.dist(disc.centre, fovea) / disc.diameter) <= high:
        raise UsageError(
            f"the fovea would be {distance:.1f} disc diameters from the disc's centre, and {low} to {high} is "
            f"possible. If the {unedited_landmark} is wrong, first mark it as not visible"
        )


def _fill_polygon(anatomy: Anatomy, outline: Array) -> Mask:
    canvas = np.zeros(anatomy.field.shape, np.uint8)
    return cv2.fillPoly(canvas, [to_fixed_point(outline)], (1,), shift=SUBPIXEL_BITS).view(bool)

"""Recognition of an ultra-wide image, and the standard FOV around its disc in which it is graded and measured."""

import math
from dataclasses import dataclass

import numpy as np

from venule import reasons
from venule.anatomy.disc import MIN_STANDARD_FOV_DISC_FRACTION, STANDARD_FOV_DIAMETER_DD, Disc
from venule.anatomy.landmarks import detect_disc
from venule.arrays import Point, UInt8Array
from venule.imaging.fov import FieldOfView
from venule.imaging.fov_detection import detect_fov
from venule.imaging.image import Photograph
from venule.imaging.retina_detection import detect_retina
from venule.models.predictors import ModelSet
from venule.reasons import Reason

MAX_EMPTY_BLUE_TO_GREEN, MAX_BLUE_TO_GREEN = 0.02, 0.05
"""Of the channels' means. Both strongly compressed Optos images and some colour cameras lie between the two."""
COLOUR_SAMPLE_COUNT = 48
"""Along each side of the image's central half."""
TYPICAL_IMAGE_LENGTH_DD = 24
"""The longer side of an ultra-wide image. A whole Optos image has about 26, and a crop of its retina about 20."""
MIN_RELATIVE_DISC_DIAMETER = 0.7
"""Of the typical diameter. A smaller disc does not enlarge the working grid further, which bounds time and memory."""
MIN_DISC_DIAMETER_PX = 12
"""An image whose typical disc would be narrower is too small to recognise."""
MAX_STANDARD_FOV_SHIFT_DD = 1
"""From the disc towards the fovea. The standard FOV then contains both zone C and the outer ETDRS ring."""


@dataclass(frozen=True, eq=False)
class UltraWideLayout:
    """The positions of the retina and the disc in an ultra-wide image.

    Attributes:
        retina: The image's FOV.
        disc_centre: In pixels. It is the image's centre if no disc was detected.
        disc_diameter: In pixels. It is a typical diameter if no confident disc was detected.
    """

    retina: FieldOfView
    disc_centre: Point
    disc_diameter: float


def detect_ultra_wide_layout(photograph: Photograph, models: ModelSet) -> UltraWideLayout | None:
    """Return the layout of `photograph` if it is ultra-wide, or else None.

    An image is ultra-wide if its header says so. Otherwise it must lack blue, have no disc of the standard size, and
    meet two of three conditions: an empty blue channel, a small disc, and no circular aperture. No model runs on an
    image that cannot meet them.

    Raises:
        PhotographError: The image is blank.
        UsageError: The landmark or disc model of `models` is invalid.
    """
    pixels, is_stated = photograph.pixels, photograph.is_ultra_wide
    typical_diameter, blue_ratio = max(photograph.shape) / TYPICAL_IMAGE_LENGTH_DD, compute_blue_ratio(pixels)
    if typical_diameter < MIN_DISC_DIAMETER_PX or not (is_stated or blue_ratio < MAX_BLUE_TO_GREEN):
        return None
    aperture = detect_fov(pixels)
    condition_count = (blue_ratio < MAX_EMPTY_BLUE_TO_GREEN) + (not aperture.is_circular)
    if not (is_stated or condition_count):
        return None
    retina, disc_models = detect_retina(pixels), (models.load_model("landmarks"), models.load_model("disc"))
    disc = detect_disc(pixels, retina, typical_diameter, *disc_models)
    has_small_disc = bool(disc and disc.is_confident and not _has_standard_size(disc, aperture))
    if not is_stated and condition_count + has_small_disc < 2:
        return None
    if not is_stated and (aperture.is_circular or not has_small_disc):
        large_disc = detect_disc(pixels, aperture, aperture.diameter / STANDARD_FOV_DIAMETER_DD, *disc_models)
        if large_disc and large_disc.is_confident and _has_standard_size(large_disc, aperture):
            return None
    if disc:
        diameter = max(disc.diameter, MIN_RELATIVE_DISC_DIAMETER * typical_diameter)
        return UltraWideLayout(retina, disc.centre, diameter if disc.is_confident else typical_diameter)
    return UltraWideLayout(retina, Point(photograph.shape[1] / 2, photograph.shape[0] / 2), typical_diameter)


def compute_blue_ratio(pixels: UInt8Array) -> float:
    """Return the mean of blue over that of green in the central half of an RGB image. It is infinite without green."""
    rows, columns = (np.linspace(side / 4, 3 * side / 4, COLOUR_SAMPLE_COUNT).astype(int) for side in pixels.shape[:2])
    _, green, blue = pixels[np.ix_(rows, columns)].mean(axis=(0, 1))
    return float(blue / green) if green else math.inf


def build_standard_fov(retina: FieldOfView, disc_centre: Point, disc_diameter: float) -> FieldOfView:
    """Return the part of an ultra-wide image's `retina` that a standard image would show.

    Its centre is shifted horizontally from `disc_centre` towards the image's centre, which is near the fovea.
    `disc_centre` and `disc_diameter` are in pixels.
    """
    max_shift = MAX_STANDARD_FOV_SHIFT_DD * disc_diameter
    shift = min(max(retina.shape[1] / 2 - disc_centre.x, -max_shift), max_shift)
    centre = Point(disc_centre.x + shift, disc_centre.y)
    return retina.restrict_to_circle(centre, STANDARD_FOV_DIAMETER_DD * disc_diameter)


def list_expected_reasons(photograph: Photograph) -> list[Reason]:
    """Return the flags that describe the ultra-wide image `photograph`, and do not prevent its measurement.

    A montage keeps `wide_field`, as does an ultra-wide image in full colour, on which no stage has been validated.
    """
    is_validated = photograph.is_ultra_wide and compute_blue_ratio(photograph.pixels) < MAX_BLUE_TO_GREEN
    return [reasons.TWO_COLOUR, reasons.ODD_COLOURS, *([reasons.WIDE_FIELD] if is_validated else [])]


def _has_standard_size(disc: Disc, fov: FieldOfView) -> bool:
    return disc.diameter >= MIN_STANDARD_FOV_DISC_FRACTION * fov.diameter

"""Select an image's pixel scale in microns per pixel, and reject one that is implausible or in another unit."""

import math
from typing import TYPE_CHECKING, NamedTuple

from venule.reasons import HEADER_SCALE_REFUSED, SCALE_REFUSED, Reason

if TYPE_CHECKING:  # a run's main process validates scales, and starts faster without NumPy
    from venule.imaging.image import Photograph

MIN_MICRONS_PER_PIXEL, MAX_MICRONS_PER_PIXEL = 0.5, 80.0
"""From a 15 degree FOV on 60 megapixels to a 45 degree FOV that is 160 pixels wide."""
MIN_FOV_DIAMETER_MM, MAX_FOV_DIAMETER_MM = 1.5, 35.0
"""From a crop of the optic disc to the whole retina."""
MIN_SUGGESTED_MICRONS, MAX_SUGGESTED_MICRONS = 1, 40
"""A rejected scale is attributed to another unit if it converts to this range, which covers fundus cameras."""
MICRONS_BY_UNIT = {"millimetres": 1e3, "centimetres": 1e4, "metres": 1e6, "nanometres": 1e-3}


class PixelScale(NamedTuple):
    """A scale in microns per pixel, or None with the reason if one was rejected."""

    microns_per_pixel: float | None
    reasons: tuple[Reason, ...] = ()


def resolve_pixel_scale(image: Photograph, fov_diameter: float, user_scale: float | None) -> PixelScale:
    """Return the user's scale or else the header's, if it is plausible. There is no default.

    Args:
        image: The image, whose `pixel_spacing` is the header's scale.
        fov_diameter: The diameter of its FOV, in pixels.
        user_scale: Microns per pixel. If it is rejected, the header's scale is not tried.
    """
    if user_scale is not None:
        error = find_scale_error(user_scale, fov_diameter)
        return PixelScale(None, (SCALE_REFUSED.with_detail(error),)) if error else PixelScale(user_scale)
    if image.pixel_spacing is None:
        return PixelScale(None)
    height, width = image.pixel_spacing
    error = find_scale_error(height, fov_diameter)
    if not is_square_pixel(height, width):
        error = f"the pixels are not square ({height:g} by {width:g} microns)"
    # Cameras often write an invalid PixelSpacing, so this reason is a note and not a flag.
    return PixelScale(None, (HEADER_SCALE_REFUSED.with_detail(error),)) if error else PixelScale(height)


def is_square_pixel(height: float, width: float) -> bool:
    """Return whether a pixel's `height` and `width`, in any one unit, agree within the rounding of a header (1%)."""
    return math.isclose(height, width, rel_tol=0.01)


def find_scale_error(microns_per_pixel: float, fov_diameter: float | None = None) -> str | None:
    """Return why a scale is implausible, alone or for an FOV of `fov_diameter` pixels, or None if it is plausible."""
    subject = f"{microns_per_pixel:g} microns per pixel"
    if not MIN_MICRONS_PER_PIXEL <= microns_per_pixel <= MAX_MICRONS_PER_PIXEL:
        conversions = {f"{unit} per pixel": microns_per_pixel * factor for unit, factor in MICRONS_BY_UNIT.items()}
        if microns_per_pixel > 0:
            conversions["pixels per millimetre"] = 1000 / microns_per_pixel
        for unit, value in conversions.items():
            if MIN_SUGGESTED_MICRONS <= value <= MAX_SUGGESTED_MICRONS:
                return f"{subject} is implausible: it is likely in {unit}, so give {value:.4g}"
        return f"{subject} is implausible: fundus cameras give about 2 to 30 microns, or 0.002 to 0.03 millimetres"
    if fov_diameter is not None:
        diameter_mm = microns_per_pixel * fov_diameter / 1000
        if not MIN_FOV_DIAMETER_MM <= diameter_mm <= MAX_FOV_DIAMETER_MM:
            return (
                f"{subject} gives an FOV diameter of {diameter_mm:.1f} mm, but 45 degrees is about 13 mm: "
                "it is likely another camera's scale, or the image was resized"
            )
    return None

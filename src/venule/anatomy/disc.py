"""The optic disc: its centre and diameter from a mask, and the limits on its size."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from venule.arrays import Mask, Point
from venule.imaging.fov import FieldOfView
from venule.imaging.fov_detection import fit_circles

MIN_PREDICTED_DISC_FRACTION, MAX_PREDICTED_DISC_FRACTION = 1 / 24, 3 / 5
"""Of the FOV's diameter: a prediction outside this range is discarded. It is about 1/7 at 45 degrees.

`find_disc_mask_error` accepts a wider range, so that a predicted mask passes when a user supplies it again.
"""
MIN_STANDARD_FOV_DISC_FRACTION = 1 / 13
"""Of the FOV's diameter: a smaller disc implies an FOV of over 60 degrees."""
STANDARD_FOV_DIAMETER_DD = 8
"""Of the circle around an ultra-wide image's disc that is analysed as a standard image. It is about 50 degrees."""

FOV_EDGE_MARGIN_FRACTION = 1 / 80
"""Of the FOV's diameter: an outline this near to the FOV's edge follows that edge, and not the disc's rim."""
MIN_COMPLETE_RIM_FRACTION, MIN_USABLE_RIM_FRACTION = 0.9, 0.5
"""Of the outline. With less rim than the first the disc is truncated, and with less than the second it is absent."""
MIN_CENTRE_DEPTH_RADII = 0.2
"""The distance by which a truncated disc's fitted centre must lie inside the FOV."""


@dataclass(frozen=True, eq=False, repr=False)
class Disc:
    """The optic disc, in the source image's pixels.

    Attributes:
        x: The centre's column.
        y: The centre's row.
        diameter: Of the circle with the same area.
        mask: Boolean, (rows, columns).
        is_truncated: Whether the FOV's edge hides part of it. If so, a circle is fitted to the visible rim.
        is_confident: Whether the model's probability map has a sharp outline. It is true for a user's mask.
    """

    x: float
    y: float
    diameter: float
    mask: Mask
    is_truncated: bool
    is_confident: bool = True

    def __repr__(self) -> str:
        return f"Disc(x={self.x:.1f}, y={self.y:.1f}, diameter={self.diameter:.1f})"

    @property
    def centre(self) -> Point:
        """The point (x, y)."""
        return Point(self.x, self.y)

    @classmethod
    def from_mask(cls, mask: Mask, fov: FieldOfView) -> Self | None:
        """Fit the largest component of `mask`. Return None if it is empty, or mostly outside `fov`."""
        contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        if not contours:
            return None
        outline = max(contours, key=cv2.contourArea)
        filled = cv2.drawContours(np.zeros(mask.shape, np.uint8), [outline], 0, (1,), cv2.FILLED)
        left, top, width, height = cv2.boundingRect(outline)
        moments = cv2.moments(filled[top : top + height, left : left + width])
        x, y = left + moments["m10"] / moments["m00"], top + moments["m01"] / moments["m00"]
        radius = math.sqrt(moments["m00"] / math.pi)
        is_rim = fov.compute_signed_distances(outline[:, 0]) > FOV_EDGE_MARGIN_FRACTION * fov.diameter
        rim = outline[is_rim, 0].astype(float)
        is_truncated = len(rim) < MIN_COMPLETE_RIM_FRACTION * len(outline)
        if is_truncated:
            if len(rim) < MIN_USABLE_RIM_FRACTION * len(outline):
                return None
            (x, y), fitted_radius = fit_circles(rim)
            radius = float(fitted_radius)
            if fov.compute_signed_distances(np.array([[x, y]]))[0] < MIN_CENTRE_DEPTH_RADII * radius:
                return None
        return cls(float(x), float(y), float(2 * radius), filled.view(bool), is_truncated)


def clip_cup_to_disc(cup: Mask | None, disc: Disc | None) -> Mask | None:
    """Return the part of `cup` within `disc`, or None if that is empty or `disc` is missing or truncated."""
    if cup is None or disc is None or disc.is_truncated:
        return None
    return clipped if (clipped := cup & disc.mask).any() else None

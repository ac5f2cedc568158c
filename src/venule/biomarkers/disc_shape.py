"""The shape of the optic disc, its cup and the neuroretinal rim between them."""

import math

import cv2
import numpy as np

from venule.anatomy.anatomy import Anatomy
from venule.arrays import Array, Mask
from venule.graph.curves import sample_image

RIM_RAY_ANGLES_RAD = np.radians(np.linspace(-15, 15, 7))
RIM_RAY_STEP_PX = 0.25


def measure_disc_shape(anatomy: Anatomy) -> dict[str, float]:
    """Return the disc's biomarkers by name, with rim widths in the source image's pixels.

    The result is empty unless `anatomy` has a complete, reliable disc. Tilt and rim widths also need the laterality.
    """
    disc, cup, orientation = anatomy.disc, anatomy.cup, anatomy.orientation
    if disc is None or disc.is_truncated or not anatomy.disc_diameter:
        return {}
    left, top, width, height = cv2.boundingRect(disc.mask.view(np.uint8))
    window = np.s_[top : top + height, left : left + width]
    moments = cv2.moments(disc.mask[window].view(np.uint8))
    variances, axes = np.linalg.eigh([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
    values = {"disc_ovality": math.sqrt(variances[0] / variances[1]) if variances[1] else math.nan}
    if cup is not None:
        values["cup_to_disc_ratio"] = float(cup[window].any(axis=1).sum() / height)
    if orientation.eye:
        superior = 1j if orientation.is_inverted else -1j
        temporal = superior * (1j if orientation.eye == "L" else -1j)
        major_axis = complex(*axes[:, 1])
        vertical, horizontal = (major_axis / superior).real, (major_axis / temporal).real
        values["disc_tilt_deg"] = math.degrees(math.atan2(horizontal * math.copysign(1, vertical), abs(vertical)))
        if cup is not None:
            rim, centre = disc.mask[window] & ~cup[window], complex(disc.x - left, disc.y - top)
            directions = {"superior": superior, "inferior": -superior, "temporal": temporal, "nasal": -temporal}
            for side, direction in directions.items():
                values[f"rim_{side}"] = _measure_rim_width(rim, centre, direction * np.exp(1j * RIM_RAY_ANGLES_RAD))
    return values


def _measure_rim_width(rim: Mask, centre: complex, directions: Array) -> float:
    distances = np.arange(RIM_RAY_STEP_PX / 2, max(rim.shape), RIM_RAY_STEP_PX)
    rays = centre + 1 + 1j + directions[:, None] * distances
    coverage = sample_image(np.pad(rim, 1).astype(np.float32), np.stack([rays.real, rays.imag], axis=-1))
    return float(coverage.sum(axis=1).mean() * RIM_RAY_STEP_PX)

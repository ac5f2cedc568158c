"""An image's laterality, and whether it is stored inverted.

Rotated by 180 degrees, a left eye resembles a right eye, except that its fovea then lies above the disc.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from venule import reasons
from venule.anatomy.disc import Disc
from venule.arrays import Array, Mask, Point, UInt8Array
from venule.imaging.fov import FieldOfView
from venule.imaging.working_grid import WorkingGrid
from venule.laterality import StatedLaterality
from venule.reasons import Reason

DISC_CROP_SIZE = 96
VESSEL_ASYMMETRY_WEIGHT = 0.1
"""Relative to the asymmetry of brightness."""
MIN_DISC_ASYMMETRY = 0.03
"""A disc with less weighted asymmetry does not determine the laterality."""


@dataclass(frozen=True)
class Orientation:
    """An image's laterality.

    Attributes:
        eye: `L`, `R`, or None if unknown.
        source: The origin of `eye`, as in the `eye_source` column.
        is_inverted: Whether the image is stored rotated by 180 degrees.
    """

    eye: str | None = None
    source: str | None = None
    is_inverted: bool = False

    def collect_reasons(self, disc: Disc | None, fovea: Point | None) -> Iterator[Reason]:
        """Yield a reason if the image is inverted, or if `eye` is unknown or conflicts with `disc` and `fovea`."""
        apparent_eye = _infer_eye_from_landmarks(disc, fovea)
        if self.is_inverted:
            yield reasons.INVERTED
        elif self.eye and apparent_eye and apparent_eye != self.eye:
            detail = f"the {self.source} gives {self.eye}, so it is mislabelled or mirrored"
            yield reasons.EYE_CONFLICT.with_detail(detail)
        elif disc and not self.eye:
            yield reasons.MAYBE_INVERTED if apparent_eye else reasons.EYE_UNKNOWN


def resolve_orientation(
    stated: StatedLaterality | None,
    disc: Disc | None,
    fovea: Point | None,
    pixels: UInt8Array,
    vessels: Mask,
    fov: FieldOfView,
) -> Orientation:
    """Take the stated laterality, or else infer it from the image unless that may be inverted.

    Args:
        stated: The laterality from the user, the manifest or the header.
        disc: The optic disc.
        fovea: The fovea's centre, in pixels.
        pixels: The RGB image, (rows, columns, 3).
        vessels: The vessel mask, (rows, columns).
        fov: The image's FOV.
    """
    apparent_eye = _infer_eye_from_landmarks(disc, fovea)
    is_fovea_above = bool(disc and fovea and fovea.y < disc.y)
    if stated:
        return Orientation(*stated, is_inverted=bool(apparent_eye) and apparent_eye != stated.eye and is_fovea_above)
    if disc and not fovea:
        apparent_eye = _infer_eye_from_disc(disc, pixels, vessels, fov)
    return Orientation(apparent_eye, "picture") if apparent_eye and not is_fovea_above else Orientation()


def _infer_eye_from_landmarks(disc: Disc | None, fovea: Point | None) -> str | None:
    """Return `R` if the disc lies right of the fovea, `L` if left, and None if their offset is mainly vertical."""
    if not (disc and fovea) or abs(disc.x - fovea.x) <= abs(disc.y - fovea.y):
        return None
    return "R" if disc.x > fovea.x else "L"


def _infer_eye_from_disc(disc: Disc, pixels: UInt8Array, vessels: Mask, fov: FieldOfView) -> str | None:
    """Use the disc's asymmetry: its temporal half is brighter, and its nasal side has more vessels."""
    if disc.is_truncated:
        return None
    grid = WorkingGrid.from_window(fov, disc.centre, 2 * disc.diameter, DISC_CROP_SIZE)
    (centre_x, centre_y), radius = grid.map_to_grid(np.array(disc.centre)), disc.diameter / 2 * grid.scale_factor
    rows, columns = np.indices(grid.fov_mask.shape)
    x, y = (columns - centre_x) / radius, (rows - centre_y) / radius
    distances = np.hypot(x, y)

    def compute_right_excess(values: Array, region: Mask) -> float:
        left, right = (values[region & grid.fov_mask & (sign * x > 0)].mean() for sign in (-1, 1))
        return float((right - left) / (right + left + 1e-6))

    horizontal_sectors = (np.abs(x) > 0.8 * np.abs(y)) & (distances < 2)
    vessel_excess = compute_right_excess(grid.resample_mask_to_grid(vessels), horizontal_sectors)
    brightness_excess = compute_right_excess(grid.resample_to_grid(pixels)[..., 1], distances < 0.9)
    asymmetry = VESSEL_ASYMMETRY_WEIGHT * vessel_excess - brightness_excess
    return None if abs(asymmetry) < MIN_DISC_ASYMMETRY else "R" if asymmetry > 0 else "L"

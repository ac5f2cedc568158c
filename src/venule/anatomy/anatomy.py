"""The `Anatomy`: the masks and landmarks of one image, whether predicted or user-supplied."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from venule import reasons
from venule.anatomy.disc import Disc
from venule.anatomy.orientation import Orientation
from venule.anatomy.ultra_wide import build_standard_fov
from venule.anatomy.visibility import VisibilityMap
from venule.arrays import Mask, Point
from venule.imaging.fov import FieldOfView
from venule.reasons import Reason

TYPICAL_DISC_FOVEA_DISTANCE_DD = 2.6
MIN_DISC_FOVEA_DISTANCE_DD, MAX_DISC_FOVEA_DISTANCE_DD = 1.8, 4.0
"""Outside this range the disc's diameter is no reference length. A small myopic disc gives a high value."""
MIN_CLASSIFIED_FRACTION = 0.95
"""Of the vessels in an ultra-wide image's standard FOV, which a correction of the disc can move off the classes."""
FOV_SCALES = (1, 0.9, 0.8)
"""The first of these sizes of that FOV with enough classified vessels is measured. With none, no class is."""


@dataclass(frozen=True, eq=False, repr=False)
class Anatomy:
    """The structures of one image. A structure that is out of view or cannot be determined is None.

    Masks are boolean arrays with the image's rows and columns, and points are (x, y) in its pixels.

    Attributes:
        field: The FOV.
        vessels: The mask of all vessels.
        artery: The mask of the arteries. A crossing is in both `artery` and `vein`. The periphery of an ultra-wide
            image is in neither.
        vein: The mask of the veins.
        disc: The optic disc.
        cup: The mask of the optic cup.
        fovea: The fovea's centre.
        orientation: The laterality, and whether the image is inverted.
        visibility: Where the image shows its vessels. With None, that is wherever it is well exposed.
        is_fovea_confident: False for a predicted fovea in an obscured macula, which gives no reference length.
    """

    field: FieldOfView
    vessels: Mask
    artery: Mask | None
    vein: Mask | None
    disc: Disc | None
    cup: Mask | None
    fovea: Point | None
    orientation: Orientation
    visibility: VisibilityMap | None = None
    is_fovea_confident: bool = True

    def __repr__(self) -> str:
        names = ("vessels", "artery", "vein", "disc", "cup", "fovea")
        present_names = ", ".join(name for name in names if getattr(self, name) is not None)
        return f"Anatomy({present_names}; eye={self.orientation.eye!r})"

    @property
    def disc_to_fovea(self) -> float | None:
        """The distance in pixels from the disc's centre to the fovea, or None unless it is reliable."""
        return math.dist(self.disc.centre, self.fovea) if self.disc and self.fovea and self.is_fovea_confident else None

    @property
    def disc_diameter(self) -> float | None:
        """The disc's diameter in pixels, or None unless it is reliable as a reference length."""
        return self.disc.diameter if self.disc and not self._find_disc_size_reason(self.disc) else None

    def restrict_to_standard_fov(self) -> Anatomy:
        """Return this anatomy with, if the image is ultra-wide and has a disc, only the FOV that is measured."""
        if not (self.field.is_ultra_wide and self.disc):
            return self
        fovs = [build_standard_fov(self.field, self.disc.centre, scale * self.disc.diameter) for scale in FOV_SCALES]
        if self.artery is not None and self.vein is not None:
            for fov in fovs:
                box = fov.bounding_box
                vessels = self.vessels[box] & fov.to_mask()[box]
                classified_count = np.count_nonzero(vessels & (self.artery[box] | self.vein[box]))
                if classified_count >= MIN_CLASSIFIED_FRACTION * np.count_nonzero(vessels):
                    return replace(self, field=fov)
        return replace(self, field=fovs[0], artery=None, vein=None)

    def collect_reasons(self) -> Iterator[Reason]:
        """Yield a reason for each structure that is missing or unreliable."""
        if self.field.is_ultra_wide and self.disc and self.restrict_to_standard_fov().artery is None:
            yield reasons.CLASSES_UNSURE
        if self.disc is None:
            message = "the optic disc was not detected, and an ultra-wide image is measured only around it"
            yield reasons.NO_DISC.with_message(message) if self.field.is_ultra_wide else reasons.NO_DISC
        elif reason := self._find_disc_size_reason(self.disc):
            yield reason
        elif self.disc.is_truncated:
            yield reasons.DISC_CUT
        elif self.cup is None:
            yield reasons.NO_CUP
        if self.fovea is None:
            yield reasons.NO_FOVEA
        elif not self.is_fovea_confident:
            yield reasons.FOVEA_UNSURE
        yield from self.orientation.collect_reasons(self.disc, self.fovea)

    def _find_disc_size_reason(self, disc: Disc) -> Reason | None:
        if not disc.is_confident:
            return reasons.DISC_UNSURE
        if self.disc_to_fovea is None:
            return None
        distance_dd = self.disc_to_fovea / disc.diameter
        if MIN_DISC_FOVEA_DISTANCE_DD < distance_dd < MAX_DISC_FOVEA_DISTANCE_DD:
            return None
        return reasons.DISC_SIZE_ODD.with_detail(
            f"the distance is {distance_dd:.1f} disc diameters, "
            f"and {MIN_DISC_FOVEA_DISTANCE_DD:g} to {MAX_DISC_FOVEA_DISTANCE_DD:g} is expected"
        )

"""User-supplied masks and landmarks, which replace the models' predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from venule import reasons
from venule.arrays import Mask, Point, UInt8Array
from venule.errors import PhotographError
from venule.imaging.masks import MaskLike, MaskType, read_mask
from venule.laterality import StatedLaterality

MASK_NAMES: dict[MaskType, str] = {
    "artery_vein": "artery and vein",
    "artery": "artery",
    "vein": "vein",
    "vessels": "vessel",
    "disc": "disc",
    "cup": "cup",
}
"""For messages, in reading order: a later mask replaces a layer that an earlier one also supplied."""


@dataclass(frozen=True, eq=False)
class AnatomyOverrides:
    """The parts of an `Anatomy` that the user supplied, on the source image."""

    layers: Mapping[str, Mask]
    """Any of `vessels`, `artery` with `vein`, `disc` and `cup`."""
    fovea: Point | None = None
    laterality: StatedLaterality | None = None

    @classmethod
    def from_sources(
        cls,
        pixels: UInt8Array,
        masks: Mapping[str, MaskLike | None],
        values: str | None,
        fovea: Point | None,
        laterality: StatedLaterality | None,
    ) -> Self:
        """Read user-supplied masks into overrides.

        Args:
            pixels: The RGB image, (rows, columns, 3). Every mask must have its rows and columns.
            masks: A path or array for each mask type in `MASK_NAMES`; missing and None entries are skipped.
            values: The label mapping, such as `artery=1 vein=2`, or None to recognise a known convention.
            fovea: The fovea's centre, in pixels.
            laterality: The stated laterality.

        Raises:
            PhotographError: A mask is unreadable or empty, or `artery` and `vein` are not supplied as a pair.
        """
        _check_mask_types({mask_type for mask_type, source in masks.items() if source is not None})
        layers: dict[str, Mask] = {}
        for mask_type, name in MASK_NAMES.items():
            if (source := masks.get(mask_type)) is None:
                continue
            try:
                mask_layers = read_mask(source, mask_type, pixels, values)
            except PhotographError as error:
                raise PhotographError(f"the {name} mask {error}", reasons.BAD_MASK) from error
            if not next(iter(mask_layers.values())).any():
                raise PhotographError(f"the {name} mask is empty", reasons.BAD_MASK)
            layers |= {layer: mask for layer, mask in mask_layers.items() if layer != "cup" or mask.any()}
        if "artery" in layers and "vessels" not in layers:
            layers["vessels"] = layers["artery"] | layers["vein"]
        return cls(layers, fovea, laterality)


def _check_mask_types(mask_types: set[str]) -> None:
    if len(missing := {"artery", "vein"} - mask_types) == 1:
        raise PhotographError(
            f"the {missing.pop()} mask is missing: separate artery and vein masks must be supplied as a pair",
            reasons.BAD_MASK,
        )
    if {"artery", "artery_vein"} <= mask_types:
        raise PhotographError(
            "both a combined artery and vein mask and a pair of separate masks were supplied: remove one",
            reasons.BAD_MASK,
        )

"""`venule.enhance` and `venule.degrade`: restoration of a poor image, and simulation of one."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from venule.anatomy.pipeline import segment_and_grade
from venule.api.result import Result, load_image_copy
from venule.arrays import UInt8Array
from venule.filters.degradation import STANDARD_DEGRADATION, Degradation
from venule.imaging.fov import FieldOfView
from venule.imaging.fov_detection import detect_fov
from venule.imaging.image import Photograph
from venule.imaging.reader import ImageLike, load_image
from venule.models.predictors import ModelLike, ModelSet
from venule.models.registry import DEFAULT_MODEL, RESTORATION_MODEL
from venule.reasons import Reason
from venule.restoration import load_restorer, restore_image
from venule.visualisation.encoding import encode_jpeg, encode_png
from venule.visualisation.overlay import render_preview, render_side_by_side


@dataclass(frozen=True, eq=False, repr=False)
class Enhancement(Result):
    """A restored image.

    Attributes:
        pixels: The restored RGB image, with the original's shape. It is black outside the FOV.
        original: The input image.
        field: Its FOV.
        quality: The original's quality score, from 0 to 1.
        reasons: The original's reasons, from its header and from quality control.
    """

    pixels: UInt8Array
    original: Photograph
    field: FieldOfView
    quality: float
    reasons: tuple[Reason, ...]

    def __repr__(self) -> str:
        return self._format_repr("quality")

    @override
    def overlay(self) -> UInt8Array:
        return render_side_by_side(self.original.pixels, self.pixels, self.field)

    @override
    def to_row(self) -> dict[str, Any]:
        return {"field_type": self.field.field_type, "quality": self.quality}

    @override
    def encode_files(self, extras: Collection[str] = ()) -> dict[str, bytes]:
        return {
            "enhanced.png": encode_png(self.pixels),
            "overlay.jpg": encode_jpeg(self.overlay()),
            "preview.jpg": encode_jpeg(render_preview(self.original.pixels, self.field, brighten=False)),
        }


def enhance(
    photograph: ImageLike,
    method: ModelLike = RESTORATION_MODEL,
    *,
    device: str = "cpu",
    vessel_model: ModelLike = DEFAULT_MODEL,
    threads: int | None = None,
) -> Enhancement:
    """Restore a dark, hazy or blurred fundus photograph.

    Args:
        photograph: A `Photograph`, a path, or an RGB or greyscale array.
        method: `esdiff`, `classical`, or the directory of an `esdiff` training run.
        device: `cpu` or `cuda`.
        vessel_model: The vessel model, which is used only for quality control.
        threads: The number of CPU threads for inference, or None for every available core.

    Returns:
        The restored image, with the original's quality score and reasons.

    Raises:
        PhotographError: The image cannot be read, or is blank.
        UsageError: `method`, `vessel_model` or `device` is invalid.
    """
    restorer, original = load_restorer(method, device, threads), load_image_copy(photograph)
    vessel_map, report = segment_and_grade(original, ModelSet(vessel_model, device=device, threads=threads))
    restored = restore_image(original.pixels, vessel_map.fov, restorer)
    return Enhancement(restored, original, vessel_map.fov, report.quality, report.reasons)


def degrade(photograph: ImageLike, degradation: Degradation = STANDARD_DEGRADATION, *, seed: int = 0) -> UInt8Array:
    """Add uneven illumination, haze, blur, artefacts and noise to a fundus photograph.

    Args:
        photograph: A `Photograph`, a path, or an RGB or greyscale array.
        degradation: The strength of each effect.
        seed: The random seed, which determines the result.

    Returns:
        The degraded RGB image, (rows, columns, 3).

    Raises:
        PhotographError: The image cannot be read, or is blank.
    """
    pixels = load_image(photograph).pixels
    return degradation.apply(pixels, detect_fov(pixels).to_mask(), np.random.default_rng(seed))

"""`venule.segment`: the vessels of one image."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

from venule.anatomy.pipeline import segment_and_grade
from venule.anatomy.vessels import VesselMap
from venule.api.result import Result, load_image_copy
from venule.arrays import FloatArray, Mask, UInt8Array
from venule.imaging.fov import FieldOfView
from venule.imaging.reader import ImageLike
from venule.models.predictors import ModelLike, ModelSet
from venule.models.registry import DEFAULT_MODEL
from venule.reasons import Reason
from venule.visualisation.encoding import encode_jpeg, encode_png
from venule.visualisation.overlay import VESSEL_COLOUR, blend_mask, render_preview


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation(Result):
    """The vessels of one image.

    Attributes:
        mask: True on vessels, with the image's rows and columns.
        quality: The image's quality score, from 0 to 1. Higher is better.
        reasons: The reasons from the header and from quality control.
        vessel_map: The model's output.
    """

    mask: Mask
    quality: float
    reasons: tuple[Reason, ...]
    vessel_map: VesselMap

    def __repr__(self) -> str:
        return self._format_repr("quality")

    @property
    def probability(self) -> FloatArray:
        """The model's vessel probability, (rows, columns), from 0 to 1. It is 0 outside the FOV."""
        return self.vessel_map.probability

    @property
    def threshold(self) -> float:
        """The probability from which the model classifies a pixel as vessel."""
        return self.vessel_map.threshold

    @property
    def field(self) -> FieldOfView:
        """The image's FOV."""
        return self.vessel_map.fov

    @property
    def field_type(self) -> str:
        """`standard` or `ultra_wide`."""
        return self.field.field_type

    @cached_property
    def preview(self) -> UInt8Array:
        """The RGB image at the size of `overlay()`."""
        return render_preview(self.vessel_map.photograph.pixels, self.field)

    @override
    def overlay(self) -> UInt8Array:
        return blend_mask(self.preview, self.mask, VESSEL_COLOUR)

    @override
    def to_row(self) -> dict[str, Any]:
        return {"field_type": self.field_type, "quality": self.quality}

    @override
    def encode_files(self, extras: Collection[str] = ()) -> dict[str, bytes]:
        files = {
            "vessels.png": encode_png(self.mask),
            "overlay.jpg": encode_jpeg(self.overlay()),
            "preview.jpg": encode_jpeg(self.preview),
        }
        return files | ({"probability.png": encode_png(self.probability)} if "probability" in extras else {})


def segment(
    photograph: ImageLike, model: ModelLike = DEFAULT_MODEL, *, device: str = "cpu", threads: int | None = None
) -> Segmentation:
    """Segment the vessels of a fundus photograph, and score its quality.

    Args:
        photograph: A `Photograph`, a path, or an RGB or greyscale array.
        model: The vessel model: a shipped model's name, a training run's directory or an ONNX file.
        device: `cpu` or `cuda`.
        threads: The number of CPU threads for inference, or None for every available core.

    Returns:
        The mask, the probability map and the quality score, with the reasons from quality control.

    Raises:
        PhotographError: The image cannot be read, or is blank.
        UsageError: `model` or `device` is invalid.
    """
    models = ModelSet(model, device=device, threads=threads)
    vessel_map, report = segment_and_grade(load_image_copy(photograph), models)
    return Segmentation(vessel_map.mask, report.quality, report.reasons, vessel_map)

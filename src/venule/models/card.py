"""The model card: the metadata in a model file that determines its output."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from venule.errors import UsageError

FORMAT_VERSION = 4
METADATA_KEY = "venule"
FORMAT_3_NARROWING = 0.6
"""Implied by `prune` in models of format 3 and in training runs of format 2."""


@dataclass(frozen=True)
class ModelCard:
    """A model's inference settings and provenance.

    The field names are the keys of the stored JSON, and a setting that comes from the recipe has the same name there.
    """

    method: str
    preprocessing: str
    working_size: int
    thresholds: dict[str, float]
    """By output name, in the order of the output channels."""
    venule_version: str
    predictor: str = "network"
    """A key of `predictors.PREDICTOR_CLASSES`."""
    patch: int | None = None
    tiled: bool = False
    """Whether inference runs on tiles of `patch` pixels."""
    morphology: bool = False
    headroom: float = 1
    """An FOV wider than `working_size` keeps its resolution, up to this multiple of `working_size`."""
    crop: float | None = None
    """If set, the input is a square of this many disc diameters around the disc, resampled to `working_size`."""
    hints: bool = False
    """Whether the input also has the vessel mask and each pixel's distance from the disc."""
    second_look: bool = False
    """Whether an image whose trunks are wider than `widest_trunks` is downscaled."""
    widest_trunks: float | None = None
    """The largest trunk width in the training labels, in pixels at `working_size`."""
    trunk_width_tolerance: float = 1.2
    """The factor by which an image's trunks may exceed `widest_trunks` before it is reduced."""
    max_crop_scale: float | None = 2.3
    """The largest enlargement of a crop, which is that of the smallest training image. None sets no limit."""
    prune: bool = False
    """Whether the vessel map is smoothed, and its short connected components are removed."""
    narrowing: float = 0
    """How strongly vessels are narrowed on a working grid below the largest. Only models of format 3 use it."""
    sampling_steps: int | None = None
    """Set only for a diffusion model, which also restores images."""
    training_data: list[str] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    """Read from cards of formats 1 to 3, and never written: they can identify an eye. See `load_fingerprints`."""
    recipe: dict[str, Any] = field(default_factory=dict)
    steps: int = 0
    validation_dice: float | None = None
    format_version: int = FORMAT_VERSION

    @property
    def tile_size(self) -> int | None:
        """The side of an inference tile in pixels, or None if the whole image is one input."""
        return self.patch if self.tiled else None

    def to_json(self) -> str:
        """Serialise every field but `fingerprints`."""
        return json.dumps({name: value for name, value in asdict(self).items() if name != "fingerprints"})

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse the JSON `text` of a card of any released format.

        Raises:
            UsageError: The card's format is newer than `FORMAT_VERSION`.
        """
        fields = json.loads(text)
        if fields["format_version"] > FORMAT_VERSION:
            raise UsageError(f"the model was made by Venule {fields['venule_version']}: upgrade Venule to use it")
        if fields["format_version"] < 3:
            tile = fields.pop("tile", None)
            fields |= {"patch": tile, "tiled": bool(tile), "second_look": bool(fields.get("widest_trunks"))}
            fields["predictor"] = "diffusion" if fields.get("sampling_steps") else "network"
            fields |= {"trunk_width_tolerance": 1.3, "max_crop_scale": None}
        if fields["format_version"] == 3 and fields.get("prune"):
            fields["narrowing"] = FORMAT_3_NARROWING
        return cls(**fields)

"""A labelled image, and the reading and validation of its labels."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from venule.arrays import Mask, Point, Shape, UInt8Array, compute_distance_map
from venule.errors import PhotographError, UsageError
from venule.imaging.formats import strip_image_extension
from venule.imaging.fov import FieldOfView
from venule.imaging.fov_detection import detect_fov
from venule.imaging.masks import MaskType, read_mask
from venule.imaging.masks.validation import find_disc_mask_error, find_vessel_mask_error
from venule.imaging.reader import read

type Split = Literal["train", "val", "test"]

LABEL_ROLES_BY_LAYER = {
    "vessels": ("vessels", "av"),
    "artery": ("av",),
    "vein": ("av",),
    "disc": ("disc", "centres"),
    "cup": ("cup",),
    "fovea": ("centres",),
}
"""For each layer that a network can predict, the label roles that supply it."""
MASK_TYPE_BY_ROLE: dict[str, MaskType] = {
    "vessels": "vessels",
    "second": "vessels",
    "av": "artery_vein",
    "disc": "disc",
    "cup": "cup",
}
"""Any other role is read as a `region` mask."""
MAX_LISTED_ERRORS = 50
FOVEA_RADIUS = 0.12
"""The radius of the circle that represents a labelled centre, as a fraction of the disc-fovea distance."""


class Centres(NamedTuple):
    """Labelled landmark centres, in image pixels. Its `repr` is hashed into a training run's data digest."""

    disc: Point
    fovea: Point

    @property
    def distance(self) -> float:
        """The disc-fovea distance in pixels."""
        return float(np.hypot(*np.subtract(*self)))


@dataclass(frozen=True)
class Example:
    """The paths and metadata of one image of a dataset."""

    dataset: str
    path: Path
    files: Mapping[str, Path]
    """Label paths by role: `vessels`, `second` (observer), `field` (FOV), `av`, `disc`, `cup`, `haemorrhages`."""
    subject: str
    split: Split | None
    """None if the dataset has no splits."""
    centres: Centres | None = None
    error_message: str | None = None
    """Set if the example is unusable. `load_image` raises it."""
    disease: str | None = None
    """The diagnosis, if the dataset states one."""

    @property
    def name(self) -> str:
        """The image's file name without its extension."""
        return strip_image_extension(self.path.name)

    def is_named(self, name: str) -> bool:
        """Return whether `name` is the image's file name, in any letter case, with or without its extension."""
        return name.lower() in (self.name.lower(), self.path.name.lower())

    def has_label(self, layer: str) -> bool:
        """Return whether a label file or a centre supplies `layer`, which may also be a role."""
        roles = {*self.files, "centres"} if self.centres else set(self.files)
        return not roles.isdisjoint(LABEL_ROLES_BY_LAYER.get(layer, (layer,)))

    def load_image(self) -> LabelledImage:
        """Decode the image.

        Raises:
            UsageError: If the example has an `error_message`, or the image cannot be decoded.
        """
        if self.error_message:
            raise UsageError(self.error_message)
        try:
            return LabelledImage(self, read(self.path).pixels)
        except PhotographError as error:
            raise UsageError(f"{self.path}: {error}") from error


class LabelledImage:
    """A decoded example. Each label is read and validated on first use, and raises `UsageError` if it is invalid."""

    def __init__(self, example: Example, pixels: UInt8Array) -> None:
        self.example, self.pixels = example, pixels
        self.shape: Shape = pixels.shape[0], pixels.shape[1]
        self._layers: dict[str, dict[str, Mask]] = {}

    @cached_property
    def fov(self) -> FieldOfView:
        """The detected field of view."""
        try:
            return detect_fov(self.pixels)
        except PhotographError as error:
            raise UsageError(f"{self.example.path}: {error}") from error

    def has_label(self, layer: str) -> bool:
        """Return whether `layer` is labelled, including a cup that is drawn in the disc's label."""
        has_cup_in_disc = layer == "cup" and "disc" in self.example.files and self._read_layers("disc")["cup"].any()
        return self.example.has_label(layer) or bool(has_cup_in_disc)

    def get_label(self, layer: str) -> Mask:
        """Return the mask of a layer or role. A labelled centre gives a circle of `FOVEA_RADIUS`."""
        files, centres = self.example.files, self.example.centres
        if centres and layer in Centres._fields and layer not in files:
            return compute_distance_map(getattr(centres, layer), self.shape) < FOVEA_RADIUS * centres.distance
        if layer in files:
            return next(iter(self._read_layers(layer).values()))
        return self._read_layers("disc" if layer == "cup" else "av")[layer]

    def get_scoring_mask(self, whole_picture: bool = False) -> Mask:
        """Return the pixels to score: all if `whole_picture`, otherwise the dataset's FOV mask or the detected FOV."""
        if whole_picture:
            return np.ones(self.shape, bool)
        return self.get_label("field") if self.has_label("field") else self.fov.to_mask()

    def get_unclassified_mask(self) -> Mask:
        """Return the vessel pixels that the observer labelled as neither artery nor vein."""
        layers = self._read_layers("av")
        return layers["vessels"] & ~(layers["artery"] | layers["vein"])

    def _read_layers(self, role: str) -> dict[str, Mask]:
        if role not in self._layers:
            path = self.example.files[role]
            try:
                layers = read_mask(path, mask_type := MASK_TYPE_BY_ROLE.get(role, "region"), self.pixels)
            except PhotographError as error:
                raise UsageError(f"the label {path} {error}") from error
            mask, error_message = next(iter(layers.values())), None
            if not mask.any() and role != "haemorrhages":
                error_message = "is empty"
            elif mask_type in ("vessels", "artery_vein"):
                error_message = find_vessel_mask_error(mask, self.pixels, self.fov)
            elif mask_type == "disc":
                error_message = find_disc_mask_error(mask, self.fov)
            if error_message:
                raise UsageError(f"the label {path} {error_message}")
            self._layers[role] = layers
        return self._layers[role]


def map_examples[T](
    examples: Iterable[Example],
    function: Callable[[LabelledImage], T],
    map_function: Callable[[Callable[[Example], T | UsageError], Iterable[Example]], Iterable[T | UsageError]] = map,
) -> list[T]:
    """Apply `function` to each decoded example, through `map_function`, and return the results in order.

    Raises:
        UsageError: After all examples were tried, listing every one that is unusable.
    """

    def try_example(example: Example) -> T | UsageError:
        try:
            return function(example.load_image())
        except UsageError as error:
            return UsageError(str(error))  # drops the traceback, which keeps the image in memory

    outcomes = list(map_function(try_example, examples))
    if messages := [str(outcome) for outcome in outcomes if isinstance(outcome, UsageError)]:
        remainder = [f"and {len(messages) - MAX_LISTED_ERRORS} more"] * (len(messages) > MAX_LISTED_ERRORS)
        heading = [f"{len(messages)} images cannot be used:"] * (len(messages) > 1)
        raise UsageError("\n  ".join([*heading, *messages[:MAX_LISTED_ERRORS], *remainder]))
    return [outcome for outcome in outcomes if not isinstance(outcome, UsageError)]

"""Map a mask's pixel values to labels, from a user's legend or a known convention."""

import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageColor

from venule.arrays import Array, UInt8Array
from venule.errors import PhotographError, UsageError
from venule.imaging.formats import MASK_VALUES_FILE
from venule.imaging.masks.validation import compute_mask_darkness
from venule.reasons import BAD_MASK
from venule.tables import read_text_file

type LabelMapping = dict[int, str]

MAX_CLASS_COUNT = 16
"""A greyscale mask with more distinct values is anti-aliased, lossy or a probability map, and is quantised."""
BLACK, BLUE, GREEN, CYAN, RED, MAGENTA, YELLOW, WHITE = range(8)
COLOUR_NAMES = ("black", "blue", "green", "cyan", "red", "magenta", "yellow", "white")

LABELS = ("vessel", "artery", "vein", "crossing", "disc", "cup", "region")
LABEL_ALIASES = {"vessels": "vessel", "arteries": "artery", "veins": "vein", "crossings": "crossing", "rim": "disc"}
COLOUR_TOLERANCE = 48
"""The difference from a legend's colour, in 8-bit levels, that JPEG and anti-aliasing can cause."""

RED_BLUE_CONVENTION = {RED: "artery", BLUE: "vein", GREEN: "crossing", MAGENTA: "crossing"}
"""Used by Venule, RITE, HRF, LES-AV and AutoMorph."""
RRWNET_CONVENTION = {MAGENTA: "artery", CYAN: "vein", WHITE: "crossing"}
INDEX_CONVENTION = {1: "artery", 2: "vein", 3: "crossing"}
"""Used by VascX."""
PALETTE_CONVENTION = {RED: "artery", GREEN: "vein", BLUE: "crossing", YELLOW: "crossing"}
"""`INDEX_CONVENTION` as rendered by ITK-SNAP or the PASCAL VOC palette."""

MIN_MAJOR_CLASS_FRACTION = 0.15
"""Of the foreground. Stray colours are below it, and crossings usually are."""
MAX_CLASS_FRACTION = 0.3
"""Of the image's pixels. All vessels together cover under a fifth of the FOV."""
MAX_CROSSING_RATIO = 0.65
"""The area of crossings over that of the smaller of arteries and veins, which can overlap along their length."""
MAX_CUP_RADIUS_RATIO = 0.9
"""The cup's mean distance from the disc's centroid, over the rim's."""


@dataclass(frozen=True, eq=False)
class PixelClasses:
    """A mask quantised to a few classes.

    Attributes:
        codes: (rows, columns): each pixel's value, or for a colour mask its nearest colour's index in `COLOUR_NAMES`.
        background_code: The most frequent code on the image's border.
        counts: The pixel count of each other code.
        is_colour: Whether the codes are colours.
    """

    codes: Array
    background_code: int
    counts: dict[int, int]
    is_colour: bool

    def get_class_name(self, code: int) -> str:
        """Return `code` as a legend would state it: a colour name or a number."""
        return COLOUR_NAMES[code] if self.is_colour else str(code)


def find_pixel_classes(samples: Array) -> PixelClasses:
    """Quantise a mask, (rows, columns) or (rows, columns, 3), to classes."""
    grey = extract_grey_channel(samples)
    if grey is None:
        red, green, blue = np.moveaxis((samples > samples.max() / 2).view(np.uint8), 2, 0)
        return _count_classes(4 * red + 2 * green + blue, is_colour=True)
    if grey.dtype.kind != "f" or np.array_equal(grey, np.rint(grey)):
        classes = _count_classes(grey if grey.dtype.kind != "f" else grey.astype(np.int64), is_colour=False)
        if len(classes.counts) < MAX_CLASS_COUNT:
            return classes
    return _count_classes(_quantise_grey(grey), is_colour=False)


def extract_grey_channel(samples: Array) -> Array | None:
    """Return a greyscale mask as (rows, columns), or None for a colour mask. A palette's greys may be inexact."""
    if samples.ndim == 2:
        return samples
    red, green, blue = np.moveaxis(samples, 2, 0)
    maximum, minimum = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    return maximum if (maximum - minimum).max() <= maximum.max() / 8 else None


def _count_classes(codes: Array, *, is_colour: bool) -> PixelClasses:
    border = np.concatenate([codes[0], codes[-1], codes[:, 0], codes[:, -1]])
    values, counts = np.unique(border, return_counts=True)
    background_code = int(values[counts.argmax()])
    foreground = codes[codes != background_code]
    if foreground.size and foreground.min() == foreground.max():  # most masks are binary, and need no sort
        return PixelClasses(codes, background_code, {foreground[0].item(): foreground.size}, is_colour)
    values, counts = np.unique(foreground, return_counts=True)
    return PixelClasses(codes, background_code, dict(zip(values.tolist(), counts.tolist(), strict=True)), is_colour)


def _quantise_grey(grey: Array) -> Array:
    """Quantise to 0 and 255, and also to 128 if there are flat regions of mid-grey, which a blurred edge lacks."""
    levels = (grey.astype(np.float32) - grey.min()) / max(float(grey.max()) - float(grey.min()), 1e-9)
    is_flat = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < 0.1
    is_middle, is_light = np.abs(levels - 0.5) < 0.2, levels > 0.5
    foreground_area = min(np.count_nonzero(levels > 0.3), np.count_nonzero(levels < 0.7))
    if np.count_nonzero(is_middle & is_flat) > min(0.15 * foreground_area, 0.5 * np.count_nonzero(is_middle)):
        return np.where(np.abs(levels - 0.5) < 0.25, np.uint8(128), is_light * np.uint8(255))
    return is_light * np.uint8(255)


def read_legend_file(mask_path: Path) -> str | None:
    """Return the text of the `MASK_VALUES_FILE` in the directory of `mask_path`, or None if there is none.

    Raises:
        PhotographError: The file is not UTF-8.
    """
    path = mask_path.parent / MASK_VALUES_FILE
    try:
        return read_text_file(path) if path.is_file() else None
    except UsageError as error:
        raise PhotographError(f"has a label mapping that cannot be read: {error}", BAD_MASK) from error


def apply_legend(samples: Array, legend: str, labels: set[str]) -> tuple[Array, LabelMapping] | None:
    """Classify a mask's pixels by a user's legend.

    Args:
        samples: The mask, (rows, columns) or (rows, columns, 3).
        legend: Text such as `artery=128 vein=255,200 crossing=#00ff00`.
        labels: The labels of this mask type. The legend's other entries are ignored.

    Returns:
        Each pixel's code, (rows, columns), and each code's label; or None if `legend` has none of `labels`.

    Raises:
        PhotographError: `legend` is invalid, or matches no pixel.
    """
    entries = [(value, label) for value, label in _parse_legend(legend) if label in labels]
    if not entries:
        return None
    codes = np.zeros(samples.shape[:2], np.uint8)
    for code, (value, _) in enumerate(entries, start=1):
        codes[_match_value(samples, value)] = code
    if not codes.any():
        raise PhotographError(f"has none of the values in its label mapping ({' '.join(legend.split())})", BAD_MASK)
    return codes, {code: label for code, (_, label) in enumerate(entries, start=1)}


def _parse_legend(legend: str) -> list[tuple[str, str]]:
    """Return a legend's (value, label) entries."""
    prefix, *parts = re.split(r"([a-z]+)\s*[=:]", legend.lower())
    entries = [
        (value, LABEL_ALIASES.get(label, label))
        for label, values in zip(parts[::2], parts[1::2], strict=True)
        for value in re.findall(r"[^\s,;]+", values)
    ]
    is_valid = all(label in LABELS and re.fullmatch(r"\d+|#[\da-f]{6}|[a-z]+", value) for value, label in entries)
    if prefix.strip() or not entries or not is_valid:
        raise _build_legend_error(legend)
    return entries


def _match_value(samples: Array, value: str) -> Array:
    """Return the mask of the pixels that have a legend's `value`: a number, a colour name or a hex colour."""
    is_colour = extract_grey_channel(samples) is None
    if value.isdigit():
        return np.zeros(samples.shape[:2], bool) if is_colour else find_pixel_classes(samples).codes == int(value)
    if value in COLOUR_NAMES and is_colour:
        return find_pixel_classes(samples).codes == COLOUR_NAMES.index(value)
    try:
        colour = ImageColor.getrgb(value)
    except ValueError:
        raise _build_legend_error(value) from None
    return (np.abs(np.atleast_3d(samples).astype(np.int32) - colour) < COLOUR_TOLERANCE).all(axis=2)


def _build_legend_error(text: str) -> PhotographError:
    return PhotographError(
        f"has an invalid label mapping, '{' '.join(text.split())}'. "
        f"Write it like 'artery=1 vein=2', with numbers or colours, for any of {', '.join(LABELS)}",
        BAD_MASK,
    )


def infer_label_mapping(classes: PixelClasses, mask_type: str, image: UInt8Array) -> tuple[Array, LabelMapping]:
    """Identify the convention of a mask that has no legend.

    Args:
        classes: The mask's classes.
        mask_type: A `MaskType`.
        image: The RGB image, (rows, columns, 3), which must confirm the order of numbered arteries and veins.

    Returns:
        Each pixel's code, (rows, columns), and each foreground code's label.

    Raises:
        PhotographError: The mask follows no known convention.
    """
    if not classes.counts:
        if mask_type == "region" and classes.background_code:
            return classes.codes, {classes.background_code: "region"}
        return classes.codes, {}
    match mask_type:
        case "artery_vein":
            _check_not_softmax(classes, "artery vein")
            return classes.codes, _infer_artery_vein_mapping(classes, image)
        case "vessels" | "artery" | "vein":
            _check_not_softmax(classes, "vessel")
            return classes.codes, _infer_vessel_mapping(classes)
        case "region":
            _, *lighter_codes = sorted((classes.background_code, *classes.counts))
            return classes.codes, dict.fromkeys(lighter_codes, "region")
        case _:
            return classes.codes, _infer_disc_cup_mapping(classes, mask_type)


def _check_not_softmax(classes: PixelClasses, example_labels: str) -> None:
    """Reject a softmax output saved as RGB, in which one channel is the probability of the background."""
    code = max(classes.counts, key=classes.counts.__getitem__)
    fraction = classes.counts[code] / classes.codes.size
    if classes.is_colour and code != BLACK and fraction > MAX_CLASS_FRACTION:
        class_name = classes.get_class_name(code)
        cause = f"is {fraction:.0%} {class_name}, like a probability map with a channel for the background"
        raise _build_convention_error(classes, example_labels, cause, excluded_code=code)


def _infer_vessel_mapping(classes: PixelClasses) -> LabelMapping:
    is_inverted = min(classes.counts) < classes.background_code and not (classes.is_colour and min(classes.counts))
    if is_inverted or sum(classes.counts.values()) > classes.codes.size / 2:
        cause = "is mostly white, like an FOV mask, but vessels must be light on dark"
        raise _build_convention_error(classes, "vessel", cause)
    # Mid-grey is ambiguous: it may be a vessel class, or pixels that the labeller excluded.
    if len(classes.counts) > 1 and not classes.is_colour and not classes.counts.keys() <= {1, 2, 3, 4}:
        raise _build_convention_error(classes, "vessel")
    return dict.fromkeys(classes.counts, "vessel")


def _infer_artery_vein_mapping(classes: PixelClasses, image: UInt8Array) -> LabelMapping:
    major_codes = _find_major_codes(classes.counts)
    if classes.is_colour and major_codes & {RED, BLUE} and major_codes <= {RED, BLUE, WHITE}:
        return _apply_convention(RED_BLUE_CONVENTION, classes)
    if classes.is_colour and {MAGENTA, CYAN} <= major_codes <= {*RRWNET_CONVENTION, BLUE}:
        return _apply_convention(RRWNET_CONVENTION, classes)
    convention = PALETTE_CONVENTION if classes.is_colour else INDEX_CONVENTION
    artery_code, vein_code, *_ = convention
    if major_codes != {artery_code, vein_code} or not (classes.is_colour or classes.counts.keys() <= convention.keys()):
        raise _build_convention_error(classes, "artery vein crossing")
    # Both orders of the indices are in use, so the image must confirm this one: arteries are lighter than veins.
    artery_darkness, vein_darkness = (
        compute_mask_darkness(classes.codes == code, image) for code in (artery_code, vein_code)
    )
    if artery_darkness >= vein_darkness:
        artery_name, vein_name = map(classes.get_class_name, (artery_code, vein_code))
        cause = f"has {artery_name} on vessels that are darker than {vein_name}'s, unlike arteries"
        raise _build_convention_error(classes, "vein artery crossing", cause)
    return _apply_convention(convention, classes)


def _find_major_codes(counts: dict[int, int]) -> set[int]:
    """Return the codes whose area is large enough to be arteries or veins."""
    min_area = MIN_MAJOR_CLASS_FRACTION * sum(counts.values())
    codes = sorted((code for code in counts if counts[code] > min_area), key=counts.__getitem__)
    has_crossings = len(codes) == 3 and counts[codes[0]] < MAX_CROSSING_RATIO * counts[codes[1]]
    return set(codes[has_crossings:])


def _apply_convention(convention: LabelMapping, classes: PixelClasses) -> LabelMapping:
    return {code: convention.get(code, "vessel") for code in classes.counts}


def _infer_disc_cup_mapping(classes: PixelClasses, mask_type: str) -> LabelMapping:
    """Label the inner of two classes as the cup, whatever their values."""
    if len(classes.counts) == 1:
        return dict.fromkeys(classes.counts, mask_type)
    points = np.argwhere(classes.codes != classes.background_code)
    codes, radii = classes.codes[tuple(points.T)], np.hypot(*(points - points.mean(axis=0)).T)
    mean_radii = {code: radii[codes == code].mean() for code in classes.counts}
    inner, outer, *others = sorted(mean_radii, key=mean_radii.__getitem__)
    if others or mean_radii[inner] > MAX_CUP_RADIUS_RATIO * mean_radii[outer]:
        raise _build_convention_error(classes, "disc cup")
    return {inner: "cup", outer: "disc"}


def _build_convention_error(
    classes: PixelClasses,
    example_labels: str,
    cause: str = "follows no convention that Venule knows",
    excluded_code: int | None = None,
) -> PhotographError:
    """Build an error with an example legend that pairs the space-separated `example_labels` with the mask's classes."""
    codes = sorted(classes.counts)
    contents = f"{', '.join(map(classes.get_class_name, codes))} on {classes.get_class_name(classes.background_code)}"
    example_names = [classes.get_class_name(code) for code in codes if code != excluded_code]
    example = " ".join(f"{label}={name}" for label, name in zip(example_labels.split(), example_names, strict=False))
    return PhotographError(
        f"{cause} (it contains {contents}). State its label mapping, such as '{example}', "
        f"in a file {MASK_VALUES_FILE} beside it or in a manifest's mask_values",
        BAD_MASK,
    )

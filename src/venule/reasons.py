"""Reason codes: why a result failed, is flagged, or has a missing value.

Callers branch on a reason's code, which is stable. Its message may change between releases.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

ALL_VALUES = "every value"
ALL_BUT_DISC_VALUES = "every value but the shape of the disc and the cup"


class Severity(StrEnum):
    """The severity of a reason, most severe first. Each value is the `status` that it gives a row."""

    FAILURE = "failed"
    FLAG = "flagged"
    NOTE = "ok"


@dataclass(frozen=True)
class Reason:
    """Why a result failed, is flagged, or has a missing value. Reasons with the same code are equal.

    Attributes:
        code: The stable identifier, as listed in a table's `reasons` column.
        severity: The status that the reason gives a result.
        affects: The values that it leaves missing or makes unreliable.
        sentence: The message for the user.
        depends_on_anatomy: Whether it is recomputed when the anatomy is corrected.
    """

    code: str
    severity: Severity = field(compare=False, repr=False)
    affects: str = field(compare=False, repr=False)
    sentence: str = field(compare=False)
    depends_on_anatomy: bool = field(default=False, compare=False, repr=False)

    def with_message(self, sentence: str) -> Self:
        """Return a copy whose message is `sentence`."""
        return replace(self, sentence=sentence)

    def with_detail(self, detail: str) -> Self:
        """Return a copy with `detail` appended to its message, after a colon."""
        return self.with_message(f"{self.sentence}: {detail}")

    @property
    def prevents_measurement(self) -> bool:
        """Whether this is a failure or a flag that invalidates every value of the vessels."""
        return self.severity is not Severity.NOTE and self.affects in (ALL_VALUES, ALL_BUT_DISC_VALUES)


def get_status(reasons: Iterable[Reason]) -> str:
    """Return the status of the most severe reason, or "ok" if there is none."""
    severities = {reason.severity for reason in reasons}
    return next((severity for severity in Severity if severity in severities), Severity.NOTE).value


def sort_by_severity(reasons: Iterable[Reason]) -> list[Reason]:
    """Return `reasons` with the most severe first and `no_scale` last, otherwise in their input order."""
    return sorted(reasons, key=lambda reason: (list(Severity).index(reason.severity), reason == NO_SCALE))


def get_messages(reasons: Iterable[Reason], severity: Severity) -> tuple[str, ...]:
    """Return the messages of the reasons that have `severity`."""
    return tuple(reason.sentence for reason in reasons if reason.severity is severity)


def build_status_columns(reasons: Iterable[Reason]) -> dict[str, str]:
    """Return a row's `status`, `reasons` and `message` cells, without duplicate codes or messages."""
    sorted_reasons = sort_by_severity(reasons)
    # Most cohorts have no pixel scale, and that message on every row would obscure the others.
    messages = dict.fromkeys(reason.sentence for reason in sorted_reasons if reason != NO_SCALE)
    codes = dict.fromkeys(reason.code for reason in sorted_reasons)
    return {"status": get_status(sorted_reasons), "reasons": " ".join(codes), "message": "; ".join(messages)}


def find_blocking_reason(before: Iterable[Reason], after: Iterable[Reason]) -> Reason | None:
    """Return why two images with the reasons `before` and `after` cannot be compared, or None if they can."""
    for position, image_reasons in (("earlier", before), ("later", after)):
        for reason in image_reasons:
            if reason.prevents_measurement or reason in (EXCLUDED, NO_COLOUR, CORRECTION_PENDING):
                pair_reason = PHOTOGRAPH_FAILED if reason.severity is Severity.FAILURE else PHOTOGRAPH_FLAGGED
                return pair_reason.with_message(f"the {position} image: {reason.sentence}")
    return None


def _define_failure(code: str, message: str) -> Reason:
    return Reason(code, Severity.FAILURE, ALL_VALUES, message)


def _define_flag(code: str, message: str, affects: str = ALL_VALUES, *, depends_on_anatomy: bool = False) -> Reason:
    return Reason(code, Severity.FLAG, affects, message, depends_on_anatomy)


def _define_note(code: str, message: str, affects: str = "none") -> Reason:
    return Reason(code, Severity.NOTE, affects, message)


def _define_anatomy_note(code: str, message: str, affects: str) -> Reason:
    return Reason(code, Severity.NOTE, affects, message, depends_on_anatomy=True)


# Input file
FILE_MISSING = _define_failure("file_missing", "the file is missing")
UNREADABLE = _define_failure("unreadable", "the file is empty, truncated, corrupt or in an unsupported format")
OVER_LIMIT = _define_failure("over_limit", "the file exceeds a limit on size, aspect ratio or frame count")
NO_RETINA = _define_failure("no_retina", "no retina was detected")
BAD_MASK = _define_failure("bad_mask", "a mask is missing, or its labels are ambiguous")
TIMED_OUT = _define_failure("timed_out", "timed out")
CRASHED = _define_failure(
    "crashed", "the worker crashed twice on this file: it is corrupt, or needs more memory than is available"
)
OUT_OF_MEMORY = _define_failure("out_of_memory", "there is not enough memory for this image: use fewer workers")
INTERNAL_ERROR = _define_failure("internal_error", "internal error")

# DICOM header and manifest
ANGIOGRAM = _define_flag("angiogram", "the DICOM header describes an angiogram, not a colour fundus photograph")
OTHER_MODALITY = _define_flag("other_modality", "the DICOM modality is not fundus photography")
BOTH_EYES = _define_flag("both_eyes", "the DICOM laterality is both eyes")
WIDE_FIELD = _define_flag(
    "wide_field", "the image is a wide-field view or a montage, not a single FOV of 30 to 60 degrees"
)
BURNT_IN_TEXT = _define_note(
    "burnt_in_text", "the DICOM header declares burnt-in text: any inside the FOV appears in the output images"
)
PIXELS_NOT_SQUARE = _define_flag(
    "pixels_not_square", "the DICOM header gives non-square pixels, which distort lengths and angles"
)
BAD_EYE = _define_flag("bad_eye", "the manifest's eye is neither left (L, OS) nor right (R, OD)", "eye")
BAD_FOVEA = _define_flag("bad_fovea", "the supplied fovea is not a point inside the FOV", "values that need the fovea")
SCALE_REFUSED = _define_flag("scale_refused", "the scale is refused", "microns")
HEADER_SCALE_REFUSED = _define_note("header_scale_refused", "the DICOM scale is refused", "microns")
NO_SCALE = _define_note("no_scale", "no scale is known, so no length is in microns", "microns")
MASK_DOES_NOT_FIT = _define_flag("mask_does_not_fit", "a mask does not match this image")

# Image content
POOR_QUALITY = _define_flag("poor_quality", "too few vessels are visible", ALL_BUT_DISC_VALUES)
NOT_FUNDUS = _define_flag("not_fundus", "this may not be a fundus photograph")
CLOSE_CROP = _define_flag("close_crop", "the vessels are too wide for a full FOV: the image may be a close crop")
SMALL_FIELD = _define_flag("small_field", "the FOV has too few pixels to resolve most vessels")
SEVERAL_PARTS = _define_flag(
    "several_parts",
    "the image has several regions (two eyes, panels or a screenshot), and only the largest was analysed",
)
ODD_FIELD = _define_flag(
    "odd_field", "the FOV is not circular: the image may be stretched, a montage, ultra-wide or another modality"
)
ODD_COLOURS = _define_flag("odd_colours", "the colours are not those of a retina under white light")
TWO_COLOUR = _define_flag(
    "two_colour", "the image has only red and green channels, but the models and pigment need all three"
)
MODEL_UNSUITED = _define_flag(
    "model_unsuited", "this model may not suit this camera: its mask disagrees with the default model's"
)
NO_COLOUR = _define_flag(
    "no_colour",
    "the image has no colour (red-free, infrared or not a fundus), so arteries and veins cannot be classified",
    "arteries, veins, pigment",
)

# Anatomy
NO_DISC = _define_anatomy_note(
    "no_disc",
    "the optic disc is not in view or was not detected, so the values that need it are missing",
    "all but the _field values",
)
DISC_CUT = _define_anatomy_note(
    "disc_cut",
    "the FOV boundary truncates the optic disc, so its size is estimated from a partial outline",
    "the disc's shape, the cup",
)
DISC_UNSURE = _define_anatomy_note(
    "disc_unsure", "the disc's outline has low confidence", "_dd values, the disc's size and shape, the cup"
)
DISC_SIZE_ODD = _define_anatomy_note(
    "disc_size_odd", "the disc's size is inconsistent with its distance from the fovea", DISC_UNSURE.affects
)
NO_CUP = _define_anatomy_note("no_cup", "no optic cup was detected", "the cup, the rim")
NO_FOVEA = _define_anatomy_note(
    "no_fovea", "the fovea is not in view or was not detected", "_df values, halves, ETDRS rings, the arcade angle"
)
FOVEA_UNSURE = _define_anatomy_note(
    "fovea_unsure",
    "the macula is obscured, so the fovea's position is too uncertain for the _df values: check it in review",
    "_df values, ETDRS rings, the arcade angle",
)
EYE_UNKNOWN = _define_anatomy_note("eye_unknown", "the laterality cannot be inferred from the image", "eye")
MAYBE_INVERTED = _define_anatomy_note(
    "maybe_inverted",
    "the fovea lies above the disc, so the image may be inverted: state the eye in a manifest",
    "eye, superior and inferior values",
)
INVERTED = _define_anatomy_note("inverted", "the image is stored inverted, and was measured upright", "none")
EYE_CONFLICT = _define_flag(
    "eye_conflict", "the image shows the other eye", "eye, superior and inferior values", depends_on_anatomy=True
)

# Biomarkers
BLURRED_EDGES = _define_anatomy_note(
    "blurred_edges",
    "calibres are missing: the vessel edges are too blurred (refocus the camera)",
    "calibres, vessel_density_fitted",
)
ZONE_HIDDEN = _define_anatomy_note("zone_hidden", "too little of a zone or region is visible", "its values")
FEW_TRUNKS = _define_anatomy_note("few_trunks", "too few trunks can be measured", "CRAE or CRVE, and AVR, in that zone")
IMPRECISE = _define_anatomy_note(
    "imprecise", "a value's standard error is too large", "the values that the message names"
)
VEILED = _define_anatomy_note(
    "veiled", "no vessels are visible in much of the region", "density, dimension, sparsity, counts"
)
FEW_VESSELS = _define_anatomy_note(
    "few_vessels", "some values are missing: the visible vessel length is too short", "the missing values"
)

# Ultra-wide image
PROJECTION_DISTORTS = _define_anatomy_note(
    "projection_distorts",
    "an ultra-wide image enlarges the periphery, so the _field values are missing",
    "_field values and, without a DICOM projection, microns, the disc's shape, the arcade angles",
)
LASER_COLOURS = _define_anatomy_note("laser_colours", "pigment is missing: it needs white light", "pigment")
CLASSES_UNSURE = _define_anatomy_note(
    "classes_unsure", "arteries and veins cannot be classified reliably in this ultra-wide image", "arteries, veins"
)

# Cohort run. `store.recovery` matches some of these messages in stored tables, and must keep any earlier wording.
NO_DICOM_SEG = _define_note("no_dicom_seg", "no DICOM Segmentation", "dicom_seg")
INPUT_NOT_FOUND = _define_note(
    "input_not_found", "the input was not found in the latest run, so its earlier result is kept"
)
OTHER_SETTINGS = _define_flag(
    "other_settings",
    "another version or model made this row, so it cannot be compared with the newer ones: run it again",
    "comparison with other rows",
)
CORRECTION_PENDING = _define_flag(
    "correction_pending", "its correction is not yet in these values: run the command again", "the corrected parts"
)
CORRECTION_CONFLICT = _define_flag(
    "correction_conflict",
    "a correction from review is used instead of what the manifest has since supplied, until it is reverted",
    "the corrected parts",
)
ACCEPTANCE_OUTDATED = _define_note(
    "acceptance_outdated", "the masks have changed since they were accepted: review them again"
)
RESULT_OUTDATED = _define_flag("result_outdated", "this row's values are outdated or lost: run the command again")
EXCLUDED = _define_flag("excluded", "excluded in review", "the row's use")

# Migrated from output directories of format 1, which stored messages without codes
_UNCODED_MESSAGE = "a message from Venule 0.2.0 or earlier, which gave no codes"
UNCODED_FAILURE = _define_failure("uncoded_failure", _UNCODED_MESSAGE)
UNCODED_FLAG = _define_flag("uncoded_flag", _UNCODED_MESSAGE)
UNCODED_NOTE = _define_note("uncoded_note", _UNCODED_MESSAGE)
UNCODED_BY_STATUS = {reason.severity.value: reason for reason in (UNCODED_FAILURE, UNCODED_FLAG, UNCODED_NOTE)}

# Image pair
NOT_SAME_EYE = _define_flag("not_same_eye", "these are not the same eye: their vessels do not match")
FELLOW_EYES = _define_flag("fellow_eyes", "these are not the same eye: one is a left eye and the other a right")
FIELD_TYPES_DIFFER = _define_flag(
    "field_types_differ", "one image is ultra-wide and the other is standard, so their widths are not comparable"
)
LITTLE_OVERLAP = _define_flag("little_overlap", "the images overlap too little, or are not the same eye")
PHOTOGRAPH_FLAGGED = _define_flag("photograph_flagged", "one of the images is flagged")
PHOTOGRAPH_FAILED = _define_failure("photograph_failed", "one of the images failed")
NO_ID = _define_flag("no_id", "the id is empty")
ONE_VISIT = _define_flag("one_visit", "this eye has no other visit")
WHICH_EYE = _define_flag("which_eye", "the image's laterality is unknown: state the eye in the manifest")
VISIT_UNORDERED = _define_flag("visit_unordered", "the visit cannot be ordered")
DATE_AMBIGUOUS = _define_flag(
    "date_ambiguous", "the order of the visits depends on whether the day or the month comes first"
)
FOCUS_DIFFERS = _define_note(
    "focus_differs", "calibre changes are missing: one image is much more blurred than the other", "calibre changes"
)
FEW_MATCHED = _define_note(
    "few_matched", "some changes are missing: the matched vessel length is too short", "the missing changes"
)
BAD_AXIAL_LENGTH = _define_note(
    "bad_axial_length", "lengths in microns are missing: axial_length_mm is invalid", "lengths in microns"
)
NO_YEARLY_RATE = _define_note(
    "no_yearly_rate",
    "yearly rates are missing: write the visits as dates, like 2020-03-31, or times, like 6 months",
    "yearly rates",
)
PAIR_OUTDATED = _define_flag(
    "pair_outdated",
    "the pair or one of its images has changed since the last comparison: run compare again",
    "the change",
)

# Every reason above, in order of definition.
REASONS_BY_CODE = {value.code: value for value in tuple(globals().values()) if isinstance(value, Reason)}

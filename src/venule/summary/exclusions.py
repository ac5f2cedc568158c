"""`exclusions.csv`: the counts at each step, from the images that were listed to the participants with each value."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from venule import reasons
from venule.arrays import Array, Mask
from venule.biomarkers.dictionary import CORE_COLUMNS
from venule.reasons import Reason, Severity
from venule.summary.participants import BELOW_MIN_QUALITY, NO_ID, OTHER_EYE, OTHER_FIELD_TYPE, UNKNOWN_EYE, Participants
from venule.summary.strata import Stratum

IMAGES, PARTICIPANTS = "images", "participants"
LISTED, USED, NOT_PROCESSED = "listed", "used", "not processed"
WITH_USED_IMAGE = "with a usable image"
UNEXPLAINED = "other"
FAILED, FLAGGED = "failed", "flagged by the automatic checks"
STEP_BY_CAUSE = {
    reasons.EXCLUDED.code: "excluded in review",
    NO_ID: "without a participant",
    BELOW_MIN_QUALITY: "below the minimum quality",
    OTHER_FIELD_TYPE: "of another field type",
    OTHER_EYE: "not of a selected eye",
    UNKNOWN_EYE: "not of a selected eye",
}
IMAGE_STEPS = (FAILED, FLAGGED, *dict.fromkeys(STEP_BY_CAUSE.values()))
CAUSE_DESCRIPTIONS = {
    NO_ID: "the manifest's id is empty",
    BELOW_MIN_QUALITY: "the quality score is below the chosen minimum",
    OTHER_FIELD_TYPE: "standard-field and ultra-widefield images are not pooled",
    OTHER_EYE: "the rule for the eyes selects the other eye",
    UNKNOWN_EYE: "the laterality is unknown, so the rule for the eyes cannot select it",
    UNEXPLAINED: "the value is missing for another reason: see message in results.csv",
}
_CALIBRE_NOTES = (
    *(reasons.NO_DISC, reasons.CLASSES_UNSURE, reasons.BLURRED_EDGES),
    *(reasons.ZONE_HIDDEN, reasons.FEW_TRUNKS, reasons.IMPRECISE),
)
_REGION_NOTES = (reasons.NO_DISC, reasons.VEILED, reasons.ZONE_HIDDEN)
NOTES_BY_NAME_PART: dict[str, tuple[Reason, ...]] = {
    "um": (reasons.BAD_AXIAL_LENGTH, reasons.HEADER_SCALE_REFUSED, reasons.NO_SCALE),
    "df": (reasons.NO_DISC, reasons.NO_FOVEA, reasons.FOVEA_UNSURE),
    "arcade": (
        reasons.NO_DISC,
        reasons.NO_FOVEA,
        reasons.FOVEA_UNSURE,
        reasons.CLASSES_UNSURE,
        reasons.PROJECTION_DISTORTS,
    ),
    "cup": (reasons.NO_DISC, reasons.DISC_CUT, reasons.DISC_UNSURE, reasons.DISC_SIZE_ODD, reasons.NO_CUP),
    **dict.fromkeys(("crae", "crve", "avr"), _CALIBRE_NOTES),
    "trunk": (reasons.NO_DISC, reasons.CLASSES_UNSURE, reasons.BLURRED_EDGES, reasons.IMPRECISE, reasons.ZONE_HIDDEN),
    "fitted": (reasons.BLURRED_EDGES,),
    **dict.fromkeys(("density", "fractal"), _REGION_NOTES),
    "tortuosity": (reasons.NO_DISC, reasons.CLASSES_UNSURE, reasons.ZONE_HIDDEN),
    "pigment": (reasons.LASER_COLOURS, reasons.NO_DISC, reasons.ZONE_HIDDEN),
}
"""The notes that can explain a missing core value whose name has that part, the most fundamental first."""


class FlowStep(NamedTuple):
    """A row of `exclusions.csv`: at `step`, `removed` `unit` were left out for `reason`, which left `remaining`."""

    unit: str
    step: str
    reason: str
    removed: int
    remaining: int


def describe_cause(cause: str) -> str:
    """Return the meaning of a `FlowStep.reason`."""
    reason = reasons.REASONS_BY_CODE.get(cause)
    return reason.sentence if reason else CAUSE_DESCRIPTIONS.get(cause, "")


def count_flows(participants: Participants, strata: Sequence[Stratum], unprocessed_count: int) -> list[list[FlowStep]]:
    """Return the steps of each stratum. Only the whole cohort counts the `unprocessed_count` inputs without a result.

    A participant counts in every stratum in which they have an image, and is removed for the first such image's reason.
    """
    causes = np.array(participants.omission_causes, object)
    value_causes = dict(_iter_value_causes(participants))
    flows = []
    for stratum in strata:
        steps = list(_count_images(causes[stratum.is_member], 0 if stratum.column else unprocessed_count))
        is_member = stratum.is_member & participants.has_id
        steps.append(FlowStep(PARTICIPANTS, LISTED, "", 0, participants.count_participants(is_member)))
        steps += _count_participants(participants, WITH_USED_IMAGE, causes, is_member)
        for column, column_causes in value_causes.items():
            steps += _count_participants(
                participants, f"with {column}", column_causes, is_member & participants.is_used
            )
        flows.append(steps)
    return flows


def _get_image_step(cause: str) -> str:
    reason = reasons.REASONS_BY_CODE.get(cause)
    return STEP_BY_CAUSE.get(cause) or (FAILED if reason and reason.severity is Severity.FAILURE else FLAGGED)


def _count_images(causes: Array, unprocessed_count: int) -> Iterator[FlowStep]:
    remaining = len(causes)
    yield FlowStep(IMAGES, LISTED, "", 0, remaining + unprocessed_count)
    if unprocessed_count:
        yield FlowStep(IMAGES, NOT_PROCESSED, "", unprocessed_count, remaining)
    counts = Counter(filter(None, causes)).most_common()
    for cause, count in sorted(counts, key=lambda item: IMAGE_STEPS.index(_get_image_step(item[0]))):
        yield FlowStep(IMAGES, _get_image_step(cause), cause, count, remaining := remaining - count)
    yield FlowStep(IMAGES, USED, "", 0, remaining)


def _count_participants(participants: Participants, step: str, causes: Array, is_member: Mask) -> Iterator[FlowStep]:
    """Remove the participants whose every member image has a cause. The last step has no reason, and is the total."""
    is_retained: Mask = np.bincount(participants.participant_indices, is_member & (causes == "")) > 0
    is_removed: Mask = is_member & ~is_retained.take(participants.participant_indices)
    _, first_images = np.unique(participants.participant_indices[is_removed], return_index=True)
    remaining = int(is_retained.sum()) + len(first_images)
    for cause, count in Counter(causes[is_removed].take(first_images)).most_common():
        yield FlowStep(PARTICIPANTS, step, cause, count, remaining := remaining - count)
    yield FlowStep(PARTICIPANTS, step, "", 0, remaining)


def _iter_value_causes(participants: Participants) -> Iterator[tuple[str, Array]]:
    """Yield each core value, with the code that explains its absence from each used image that lacks it.

    A value that no image has is yielded only if notes explain that, since an earlier version may not have measured it.
    """
    table = participants.table
    for column in CORE_COLUMNS:
        name_parts, causes = column.split("_"), np.full(len(table), "", object)
        notes = [note for part, part_notes in NOTES_BY_NAME_PART.items() if part in name_parts for note in part_notes]
        indices: list[int] = np.flatnonzero(participants.is_used & np.isnan(table.numbers[column])).tolist()
        codes = [_find_cause(table.rows[index].reasons, column, notes) for index in indices]
        causes[indices] = codes
        if column in participants.core_columns or (codes and UNEXPLAINED not in codes):
            yield column, causes


def _find_cause(row_reasons: Sequence[Reason], column: str, notes: Sequence[Reason]) -> str:
    """Return the code of the reason whose message names `column`, or else of the first of `notes` that the row has."""
    for reason in row_reasons:
        if column in reason.sentence and re.search(rf"\b{column}\b", reason.sentence):
            return reason.code
    codes = {reason.code for reason in row_reasons}
    return next((note.code for note in (*notes, reasons.FEW_VESSELS) if note.code in codes), UNEXPLAINED)

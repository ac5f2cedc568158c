"""Which images a summary uses, and their values averaged by eye, visit and participant."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from venule import reasons
from venule.arrays import Array, Mask
from venule.biomarkers.dictionary import BIOMARKER_COLUMNS, CORE_COLUMNS
from venule.store.result_rows import ResultRow
from venule.store.table_reader import ColumnTable
from venule.tables import is_missing_value, normalise_heading, parse_number

EYE_RULES = {
    "mean": "the mean of the two eyes, or the one eye's where only that had it",
    "better": "that of the eye with the higher quality",
    "left": "that of the left eye",
    "right": "that of the right eye",
}
SINGLE_EYE_RULES = {"left": "L", "right": "R"}
NEGATIVE_FINDINGS = ("none", "-")
"""These mark a missing id or eye, but as a diagnosis or a test result they are values."""
STANDARD = "standard"
FIELD_TYPES = {STANDARD: "standard-field", "ultra_wide": "ultra-widefield"}
"""The values of `field_type`, which are never pooled, and their names in prose."""
OTHER_FIELD_TYPE = "other_field_type"
NO_ID, BELOW_MIN_QUALITY, OTHER_EYE, UNKNOWN_EYE = "no_id", "below_min_quality", "other_eye", "unknown_eye"


@dataclass(frozen=True)
class Participants:
    """The images of `table` by participant, visit and eye. Each array has one entry for each image.

    Attributes:
        table: The results of all images.
        eye_rule: A key of `EYE_RULES`.
        min_quality: Images with a lower `quality` are not used. None applies no limit beyond the run's own.
        requested_field_type: A key of `FIELD_TYPES`, or None for the most frequent.
    """

    table: ColumnTable[ResultRow]
    eye_rule: str
    min_quality: float | None = None
    requested_field_type: str | None = None

    @cached_property
    def has_visits(self) -> bool:
        """Whether any row has a visit column."""
        return any(row.visit is not None for row in self.table.rows)

    @cached_property
    def eyes(self) -> list[str]:
        """`L`, `R` or, for an unknown eye, an empty string."""
        return [row.eye or "" for row in self.table.rows]

    @cached_property
    def participant_ids(self) -> list[str]:
        """The participant's id, or an empty string."""
        return [row.participant_id for row in self.table.rows]

    @cached_property
    def has_id(self) -> Mask:
        """Whether the image belongs to a participant."""
        return np.array(list(map(bool, self.participant_ids)))

    @cached_property
    def participant_indices(self) -> Array:
        """The participant, numbered from 0. Images without an id share one number."""
        return enumerate_keys(self.participant_ids)

    @cached_property
    def visit_indices(self) -> Array:
        """The participant's visit, numbered from 0 across the cohort."""
        return enumerate_keys(zip(self.participant_ids, (row.visit or "" for row in self.table.rows), strict=True))

    @cached_property
    def eye_indices(self) -> Array:
        """The eye at that visit, numbered from 0 across the cohort."""
        return enumerate_keys(zip(self.visit_indices.tolist(), self.eyes, strict=True))

    @cached_property
    def field_types(self) -> list[str]:
        """One of `FIELD_TYPES`. A row that states none is standard."""
        return [text if text in FIELD_TYPES else STANDARD for text in self.table.get_text("field_type")]

    @cached_property
    def field_type(self) -> str:
        """The only field type that is used: the requested one, or else that of most usable images."""
        counts = Counter(name for name, defect in zip(self.field_types, self._defects, strict=True) if not defect)
        return self.requested_field_type or max(FIELD_TYPES, key=lambda name: counts[name])

    @cached_property
    def omission_causes(self) -> list[str]:
        """Why the image is not used, or an empty string: the code of its most severe reason, or one of this module."""
        causes = [
            defect or ("" if field_type == self.field_type else OTHER_FIELD_TYPE)
            for defect, field_type in zip(self._defects, self.field_types, strict=True)
        ]
        for indices in self.indices_by_visit:
            usable = self.group_by_eye(index for index in indices if not causes[index])
            for eye in usable.keys() - self.select_eyes(usable):
                for index in usable[eye]:
                    causes[index] = OTHER_EYE if eye else UNKNOWN_EYE
        return causes

    @cached_property
    def is_usable(self) -> Mask:
        """Whether the image is used, or only `eye_rule` leaves it out."""
        return np.array([cause in ("", OTHER_EYE, UNKNOWN_EYE) for cause in self.omission_causes])

    @cached_property
    def is_used(self) -> Mask:
        """Whether the image contributes to its participant's values."""
        return np.array([not cause for cause in self.omission_causes])

    @cached_property
    def omission_counts(self) -> Counter[str]:
        """The number of images that are not used, by cause."""
        return Counter(filter(None, self.omission_causes))

    @cached_property
    def value_columns(self) -> list[str]:
        """The numeric columns that are averaged."""
        averaged = {"quality", "axial_length_factor", "disc_diameter_px", "disc_diameter_um", *BIOMARKER_COLUMNS}
        return [column for column in self.table.numbers if column in averaged]

    @cached_property
    def core_columns(self) -> list[str]:
        """The core biomarkers that any used image has."""
        return [column for column in CORE_COLUMNS if np.isfinite(self.table.numbers[column][self.is_used]).any()]

    @cached_property
    def carried_columns(self) -> list[str]:
        """The manifest's and the user's columns, apart from the id and the visit."""
        return [
            column for column in self.table.carried_columns if column != "id" and normalise_heading(column) != "visit"
        ]

    @cached_property
    def carried_texts(self) -> dict[str, list[str]]:
        """The cells of `carried_columns`. An axial length that the measurement refused is missing."""
        texts = {column: self.table.texts[column] for column in self.carried_columns}
        if lengths := texts.get("axial_length_mm"):
            texts["axial_length_mm"] = [
                "" if reasons.BAD_AXIAL_LENGTH in row.reasons else text
                for text, row in zip(lengths, self.table.rows, strict=True)
            ]
        return texts

    @cached_property
    def carried_numbers(self) -> dict[str, Array]:
        """The carried columns in which every cell is a number or missing, with NaN for a missing one."""
        columns = {column: _parse_numbers(texts) for column, texts in self.carried_texts.items()}
        return {column: values for column, values in columns.items() if values is not None}

    def average_by_eye(self, values: Array, is_selected: Mask, *, is_error: bool = False) -> Array:
        """Return the mean of the selected images' `values` for each of `eye_indices`, or NaN if it has none."""
        return _average_groups(values, self.eye_indices, is_selected, is_error=is_error)

    def average_by_visit(self, values: Array, is_selected: Mask, *, is_error: bool = False) -> Array:
        """Return the mean over eyes for each of `visit_indices`. With `is_error`, return that mean's standard error."""
        eye_means = self.average_by_eye(values, is_selected, is_error=is_error)
        return _average_groups(eye_means, self.eye_visits, is_error=is_error)

    def average_by_participant(self, values: Array, is_selected: Mask) -> Array:
        """Return the mean over visits for each of `participant_indices`, so that each participant counts once."""
        return _average_groups(self.average_by_visit(values, is_selected), self.visit_participants)

    @cached_property
    def eye_visits(self) -> Array:
        """The visit's index for each of `eye_indices`."""
        return self.visit_indices[np.unique(self.eye_indices, return_index=True)[1]]

    @cached_property
    def visit_participants(self) -> Array:
        """The participant's index for each of `visit_indices`."""
        return self.participant_indices[np.unique(self.visit_indices, return_index=True)[1]]

    def count_participants(self, is_selected: Mask) -> int:
        """Return the number of participants who have a selected image."""
        return int(np.count_nonzero(np.bincount(self.participant_indices[is_selected & self.has_id])))

    @cached_property
    def indices_by_visit(self) -> list[list[int]]:
        """The indices of each visit's images, without those that have no id."""
        groups = defaultdict(list)
        for index, visit_index in zip(
            np.flatnonzero(self.has_id).tolist(), self.visit_indices[self.has_id].tolist(), strict=True
        ):
            groups[visit_index].append(index)
        return list(groups.values())

    def group_by_eye(self, indices: Iterable[int]) -> dict[str, list[int]]:
        """Return the images' `indices` by their entry of `eyes`."""
        groups: dict[str, list[int]] = {}
        for index in indices:
            groups.setdefault(self.eyes[index], []).append(index)
        return groups

    def select_eyes(self, groups: dict[str, list[int]]) -> set[str]:
        """Return the keys of `groups`, from `group_by_eye` for one participant, that `eye_rule` allows."""
        if self.eye_rule == "mean":  # beside both eyes, an unknown eye would count one of them twice
            return {eye for eye in groups if eye or len(groups) < 3}
        if self.eye_rule == "better":
            return set(sorted(groups, key=lambda eye: -fmean(self.table.rows[i].quality or 0 for i in groups[eye]))[:1])
        return {SINGLE_EYE_RULES[self.eye_rule]}

    @cached_property
    def _defects(self) -> list[str]:
        statuses = self.table.get_text("status")
        return list(map(self._find_defect, self.table.rows, statuses, self.participant_ids, strict=True))

    def _find_defect(self, row: ResultRow, status: str, participant_id: str) -> str:
        if status != "ok":
            return (reasons.EXCLUDED if row.is_excluded else reasons.sort_by_severity(row.reasons)[0]).code
        if not participant_id:
            return NO_ID
        return BELOW_MIN_QUALITY if self.min_quality and (row.quality or 0) < self.min_quality else ""


def enumerate_keys(keys: Iterable[Hashable]) -> Array:
    """Return a number for each key, from 0 in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def is_missing_cell(text: str) -> bool:
    """Return whether a carried cell is empty or a mark such as `NA`, and not a word that can be a finding."""
    return not text.strip() or (is_missing_value(text) and text.strip().casefold() not in NEGATIVE_FINDINGS)


def _parse_numbers(texts: Sequence[str]) -> Array | None:
    try:
        numbers = {text: np.nan if is_missing_cell(text) else parse_number(text) for text in set(texts)}
    except ValueError:
        return None
    return np.array([numbers[text] for text in texts], float)


def _average_groups(
    values: Array, group_indices: Array, is_selected: Mask | bool = True, *, is_error: bool = False
) -> Array:
    """Return the mean of each group's selected finite values or, with `is_error`, that mean's standard error."""
    is_finite = np.isfinite(values) & is_selected
    totals = np.bincount(group_indices, np.where(is_finite, values**2 if is_error else values, 0))
    counts = np.bincount(group_indices, is_finite)
    return (np.sqrt(totals) if is_error else totals) / np.where(counts, counts, np.nan)

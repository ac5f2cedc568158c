"""`ResultRow`: one image's result with its correction applied. Every table and page shows these."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from venule import reasons
from venule.reasons import Reason, Severity
from venule.store import layout
from venule.store.corrections import (
    MASK_TYPES,
    RESULT_PREFIX,
    UNCORRECTED_FILES,
    Correction,
    Verdict,
    build_mask_name,
)
from venule.store.records import Cell, Record, Settings, StoredRow, TableRowView, compute_signature
from venule.store.schema import MEASURE
from venule.tables import FORMULA_PREFIXES, is_missing_value, normalise_heading

VESSEL_MASK_TYPES = ("vessels", "artery_vein", "artery", "vein")
"""A correction of any of these replaces them all."""
STATE_FLAGS = (reasons.OTHER_SETTINGS, reasons.RESULT_OUTDATED, reasons.CORRECTION_PENDING, reasons.EXCLUDED)
"""Flags that describe the stored result rather than the image, so that a reviewer cannot accept them."""
RECOMPUTED_NOTES = (reasons.NO_SCALE, reasons.NO_DICOM_SEG, reasons.UNCODED_BY_STATUS["ok"])
"""Notes that do not depend on the anatomy, but that every measurement derives again."""
FOVEA_TOLERANCE_PX = 0.05
"""Covers the rounding of a row that `recover` read from the table."""
SUMMARY_VALUES = ("eye", "quality", "camera", "own_masks", "corrected")


@dataclass(frozen=True)
class ResultRow(TableRowView):
    """The result of one image, or of one frame of a multi-frame file.

    Attributes:
        record: The input and its state.
        settings: The version, models and options that produced it.
        model_output: The row as the run produced it, from the models and any user-supplied masks.
        output: The row as it is shown: corrected, and with the reasons that follow from its review and state.
        correction: Its review history, which is empty if it has not been reviewed.
        verdict: The verdict in force. An acceptance lapses when a mask that it covered changes.
    """

    record: Record
    settings: Settings
    model_output: StoredRow
    output: StoredRow
    correction: Correction
    verdict: Verdict = Verdict.NONE

    @classmethod
    def build(cls, record: Record, settings: Settings, model_output: StoredRow, correction: Correction) -> Self:
        """Apply `correction` and the record's state to `model_output`."""
        row = cls(record, settings, model_output, model_output, correction)
        if correction.revision:
            row = row._apply_correction()
        if record.is_outdated:
            row = row.with_reason(reasons.RESULT_OUTDATED)
        if record.is_missing and reasons.FILE_MISSING not in row.reasons:
            row = row.with_reason(reasons.INPUT_NOT_FOUND)
        return row

    def to_json(self) -> dict[str, Any]:
        """Return what `from_json` needs, for a worker process that does not open the run database."""
        return {
            "record": self.record.to_json(),
            "settings": self.settings.values,
            "model_output": self.model_output.to_json(),
        }

    @classmethod
    def from_json(cls, output_directory: Path, fields: dict[str, Any]) -> Self:
        """Invert `to_json`, with the correction that is stored now."""
        record, model_output = Record.from_json(fields["record"]), StoredRow.from_json(fields["model_output"])
        directory = layout.build_correction_path(record.entry.name, model_output.frame)
        correction = Correction.load(output_directory, directory, record.checksum)
        return cls.build(record, Settings(fields["settings"]), model_output, correction)

    @property
    def output_directory(self) -> Path:
        """The absolute directory that `files` are relative to."""
        return self.correction.output_directory

    @property
    def key(self) -> str:
        """`NAME` or `NAME@FRAME`, for `ResultStore.get_row`. A later image can take a withdrawn one's key."""
        return layout.build_row_key(self.record.entry.name, self.frame)

    @property
    def identifier(self) -> str:
        """The record's id and the frame, which no other image ever has."""
        return f"{self.record.id}-{self.frame or 1}"

    @property
    def result_signature(self) -> str:
        """Changes when the image, its manifest values or the settings of `model_output` do."""
        return compute_signature(self.record.checksum, self.record.signature, self.record.settings_id)

    @property
    def path(self) -> str:
        """The input's path, as the user gave it."""
        return self.record.entry.path

    @property
    def display_path(self) -> str:
        """The path as `results.csv` shows it, which still opens but which no spreadsheet runs as a formula."""
        return f".{os.sep}{self.path}" if self.path.startswith(FORMULA_PREFIXES) else self.path

    @property
    def frame(self) -> int | None:
        """From 1, in a multi-frame file."""
        return self.model_output.frame

    @property
    def checksum(self) -> str | None:
        """The input file's checksum."""
        return self.record.checksum

    @property
    def manifest_columns(self) -> dict[str, str]:
        """The manifest's columns that Venule only carries, with `id` and `visit`."""
        return self.record.entry.carried

    @property
    def user_columns(self) -> dict[str, str]:
        """The cells that the user added to this row of `results.csv`."""
        return self.record.user_columns.get(str(self.frame or ""), {})

    @property
    def participant_id(self) -> str:
        """The `id` from the manifest, or else from a column that the user added, or empty."""
        text = self.manifest_columns.get("id", self.user_columns.get("id", ""))
        return "" if is_missing_value(text) else text

    @property
    def visit(self) -> str | None:
        """The visit's label, or None if there is no such column."""
        if "visit" in self.manifest_columns:
            return self.manifest_columns["visit"]
        cells = (*self.manifest_columns.items(), *self.user_columns.items())
        return next((label for heading, label in cells if normalise_heading(heading) == "visit"), None)

    @property
    def eye(self) -> str | None:
        """`L` or `R`."""
        return self.values.get("eye") or self.record.entry.eye

    @property
    def camera(self) -> str | None:
        """From the manifest or the DICOM header."""
        return self.record.entry.camera or self.values.get("camera")

    @property
    def quality(self) -> float | None:
        """From 0 to 1."""
        return self.values.get("quality")

    @property
    def is_excluded(self) -> bool:
        """Whether it is excluded, in review or by `excluded.csv`."""
        return self.verdict is Verdict.EXCLUDED

    @property
    def is_correctable(self) -> bool:
        """Whether it has an anatomy, which `segment`, `enhance` and a failure do not give."""
        return self.settings.task is MEASURE and "vessels" in self.model_output.files

    @property
    def is_label(self) -> bool:
        """Whether a reviewer has corrected or accepted its masks, and has not excluded it."""
        version = self.correction.version
        is_reviewed = bool(version.parts) or version.verdict is Verdict.ACCEPTED
        return is_reviewed and not self.is_excluded and "vessels" in self.model_output.files

    @property
    def result_name(self) -> str | None:
        """The subdirectory for the correction's result, or None if the model's values stand."""
        parts = self.correction.version.parts
        blocking_codes = {
            reason.code
            for reason in self.model_output.reasons
            if reason.prevents_measurement and reason not in STATE_FLAGS and not (parts and reason.depends_on_anatomy)
        }
        is_unblocked = bool(blocking_codes) and blocking_codes <= self._accepted_flags
        return self.build_result_name(is_unblocked) if self.is_correctable and (parts or is_unblocked) else None

    def build_result_name(self, is_unblocked: bool) -> str:
        """Return the result's subdirectory, given whether an acceptance lets a flagged image be measured."""
        record, parts = self.record, self.correction.version.parts
        signature = compute_signature(record.checksum, record.signature, record.settings_id, parts, is_unblocked)
        return RESULT_PREFIX + signature

    def list_surviving_reasons(self) -> list[Reason]:
        """Return the model's reasons that hold for any anatomy, from which a new measurement starts."""
        return self._downgrade_accepted_flags(
            reason
            for reason in self.model_output.reasons
            if not reason.depends_on_anatomy and reason not in RECOMPUTED_NOTES
        )

    def read_model_masks(self) -> dict[str, bytes]:
        """Return the PNG content of each mask of `model_output`, which is empty if the file is missing."""
        paths = {mask_type: path for mask_type, path in self.model_output.files.items() if mask_type in MASK_TYPES}
        files = {mask_type: self.output_directory / path for mask_type, path in paths.items()}
        return {mask_type: file.read_bytes() if file.is_file() else b"" for mask_type, file in files.items()}

    def is_snapshot_current(self) -> bool:
        """Return whether every mask and landmark that is not corrected is the one that the reviewer saw."""
        version, snapshot = self.correction.version, self.correction.version.snapshot
        if not snapshot or snapshot.result_signature == self.result_signature:
            return bool(snapshot)
        masks = {mask_type: build_mask_name(content) for mask_type, content in self.read_model_masks().items()}
        replaced = {mask_type for part in version.parts for mask_type in _list_related_parts(part)}
        fovea, reviewed_fovea = (
            (values.get("fovea_x", -1), values.get("fovea_y", -1))
            for values in (self.model_output.values, snapshot.values)
        )
        return ("fovea" in replaced or math.dist(fovea, reviewed_fovea) < FOVEA_TOLERANCE_PX) and all(
            masks.get(name) == snapshot.masks.get(name) for name in MASK_TYPES if name not in replaced
        )

    def describe_supplied_input(self, part: str) -> list[Any]:
        """Return what the manifest supplies for `part` of the anatomy, in a form that changes when that does."""
        entry = self.record.entry
        if part in ("eye", "fovea"):
            return [value] if (value := entry.eye if part == "eye" else entry.fovea) else []
        supplied = [mask_type for mask_type in _list_related_parts(part) if mask_type in entry.masks]
        masks = self.read_model_masks() if supplied else {}
        return [build_mask_name(masks.get(name if name in MASK_TYPES else "artery_vein", b"")) for name in supplied]

    def with_reason(self, reason: Reason) -> Self:
        """Return this row with `reason` added, unless it has that code."""
        if reason in self.reasons:
            return self
        return replace(self, output=replace(self.output, reasons=(*self.reasons, reason)))

    def without_measurements(self) -> Self:
        """Return a row without biomarkers and files, which is small enough to hold for a whole cohort."""
        values = {column: self.values[column] for column in SUMMARY_VALUES if column in self.values}
        output = StoredRow(values, {}, self.reasons, self.frame)
        return type(self)(self.record, self.settings, output, output, self.correction, self.verdict)

    def to_cells(self) -> dict[str, Cell]:
        """Return the cells of `results.csv`, apart from `listed_in` and the manifest's and the user's columns."""
        record = self.record
        return {
            "path": self.display_path,
            "frame": self.frame,
            "eye": record.entry.eye,
            "camera": record.entry.camera,
            "settings": record.settings_id,
            "checksum": record.checksum and f"{record.checksum}-{record.signature}",
            "review": self.verdict.value,
            "review_note": self.correction.version.note,
            **self.values,
            **self.files,
            **reasons.build_status_columns(self.reasons),
        }

    @property
    def _accepted_flags(self) -> set[str]:
        return set(self.correction.version.accepted_flags or ()) if self.verdict is Verdict.ACCEPTED else set()

    def _downgrade_accepted_flags(self, row_reasons: Iterable[Reason]) -> list[Reason]:
        codes = self._accepted_flags
        return [replace(reason, severity=Severity.NOTE) if reason.code in codes else reason for reason in row_reasons]

    def _apply_correction(self) -> Self:
        version, output = self.correction.version, self.model_output
        has_lapsed = version.verdict is Verdict.ACCEPTED and not self.is_snapshot_current()
        row = replace(self, verdict=Verdict.NONE if has_lapsed else version.verdict)
        added_reasons = [reasons.ACCEPTANCE_OUTDATED] if has_lapsed else []
        if result_name := row.result_name:
            if result := self.correction.load_result(result_name):
                files = {column: path for column, path in output.files.items() if column in UNCORRECTED_FILES}
                values = result.output.values | {"corrected": " ".join(version.parts)}
                output = replace(result.output, values=values, files=files | result.output.files)
                added_reasons += [reasons.OTHER_SETTINGS] * (result.venule_version != self.settings.version)
            else:
                added_reasons.append(reasons.CORRECTION_PENDING)
            if conflicts := self._find_conflicting_parts():
                added_reasons.append(reasons.CORRECTION_CONFLICT.with_detail(", ".join(conflicts)))
                unused = {mask_type for part in conflicts for mask_type in _list_related_parts(part)}
                used = (mask_type for mask_type in self.record.entry.masks if mask_type not in unused)
                output = replace(output, values=output.values | {"own_masks": " ".join(used)})
        added_reasons += [reasons.EXCLUDED] * row.is_excluded
        all_reasons = row._downgrade_accepted_flags([*output.reasons, *added_reasons])
        return replace(row, output=replace(output, reasons=tuple(all_reasons)))

    def _find_conflicting_parts(self) -> list[str]:
        """Return the corrected parts for which the manifest has since supplied something else."""
        version = self.correction.version
        return [
            part
            for part, corrected in version.parts.items()
            if self.describe_supplied_input(part) not in ([], [corrected], version.replaced_inputs.get(part))
        ]


def _list_related_parts(part: str) -> tuple[str, ...]:
    return VESSEL_MASK_TYPES if part in VESSEL_MASK_TYPES else (part,)

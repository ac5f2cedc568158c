"""Rebuilding a lost or corrupt run database from `results.csv`, `run.json` and the corrections."""

import json
import os
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count, groupby
from pathlib import Path
from typing import Any

from venule import reasons
from venule.errors import CorruptDatabaseError, UsageError
from venule.filesystem import SUFFIX_SEPARATOR, write_atomically
from venule.imaging.formats import strip_image_extension
from venule.reasons import Reason
from venule.store import layout, schema
from venule.store.corrections import MASK_TYPES, UNCORRECTED_FILES, Correction
from venule.store.database import FileState, RunDatabase, escape_surrogates
from venule.store.directory import open_for_writing, translate_storage_errors
from venule.store.locks import lock_database
from venule.store.migrations import migrate_corrections
from venule.store.pairs import PLANNED
from venule.store.records import UNKNOWN_SIZE, InputEntry, Record, Settings, StoredRow
from venule.store.result_columns import MANIFEST_PREFIX
from venule.store.tracked_files import TrackedFiles
from venule.tables import parse_number, read_table, unescape_cell

DERIVED_REASONS = (
    *(reasons.OTHER_SETTINGS, reasons.INPUT_NOT_FOUND, reasons.EXCLUDED, reasons.CORRECTION_PENDING),
    *(reasons.RESULT_OUTDATED, reasons.ACCEPTANCE_OUTDATED, reasons.CORRECTION_CONFLICT),
)
"""The reasons that `ResultRow` adds to a stored row."""
FORMAT_2_DERIVED_MESSAGES = (
    "another version or model made this row, so it cannot be compared with the newer ones: run it again",
    "the input was not found in the latest run, so its earlier result is kept",
    "excluded in review",
    "its correction is not yet in these values: run the command again",
)
UNKNOWN_MANIFEST = f"{layout.STATE_DIRECTORY}/unknown-manifest"
"""Stands for the manifest of a table without `listed_in`. It does not exist, so the next manifest supersedes it."""


def recover(out: str | os.PathLike[str]) -> int:
    """Rebuild the run database of an output directory from its tables. Nothing is deleted.

    Args:
        out: The output directory.

    Returns:
        The number of inputs that the new database holds.

    Raises:
        UsageError: The database is intact, or the directory holds no results.
    """
    directory = Path(out).resolve()
    with suppress(CorruptDatabaseError), open_for_writing(directory):
        raise UsageError(f"the run database of {directory} is intact: there is nothing to recover")
    with translate_storage_errors(directory), lock_database(directory, is_run=True):
        tracked_files = TrackedFiles(directory)
        with write_atomically(directory / layout.DATABASE) as path, closing(sqlite3.connect(path)) as connection:
            connection.row_factory = sqlite3.Row
            with (database := RunDatabase(directory, connection)).transaction():
                database.create_schema()
                _reserve_kept_record_ids(database)
                input_count = _TableImporter(database).import_results()
                if _has_planned_pairs(directory):
                    database.set_property(PLANNED, "yes")
                migrate_corrections(database)
            _move_corrupt_database(directory)
        for name in (layout.RESULTS_TABLE, layout.WITHDRAWN_TABLE):
            if (directory / name).exists():
                tracked_files.keep_copy(name, "is as it was before the run database was rebuilt")
        _move_comparisons(directory)
        for name in (layout.RUN_METADATA, layout.DICTIONARY_TABLE, layout.REPORT):
            tracked_files.adopt(name, is_intact=True)
        for name in layout.SUMMARY_FILES:  # which rows they describe is no longer known
            tracked_files.adopt(name, is_intact=False)
            tracked_files.set_source_digest(name, "unknown")
    return input_count


def _reserve_kept_record_ids(database: RunDatabase) -> None:
    """Start the record ids after those that name a directory in `kept/`, which a withdrawal could not move into."""
    names = (path.name for path in database.directory.glob(f"{layout.KEPT_DIRECTORY}/*/"))
    max_id = max((int(name) for name in names if name.isdecimal()), default=0)
    database.execute("INSERT INTO sqlite_sequence VALUES ('records', ?)", max_id)


def _move_comparisons(directory: Path) -> None:
    """Move the files of `compare` to `kept/`. No record names them now, so a withdrawal would leave them behind."""
    if not (directory / layout.CHANGES_TABLE).exists():  # then a directory such as `earlier` is the user's
        return
    candidates = (directory / layout.KEPT_DIRECTORY / f"comparisons-{number}" for number in count(1))
    target = next(candidate for candidate in candidates if not candidate.exists())
    for name in (layout.CHANGES_TABLE, *schema.COMPARE.files):
        if (path := directory / name).exists():
            target.mkdir(parents=True, exist_ok=True)
            path.move_into(target)


def _move_corrupt_database(directory: Path) -> None:
    candidates = (directory / f"{layout.CORRUPT_DATABASE_PREFIX}{number}" for number in count(1))
    target = next(candidate for candidate in candidates if not candidate.exists())
    for path in list(directory.glob(f"{layout.DATABASE}*")):
        target.mkdir(exist_ok=True)
        path.move_into(target)


def _has_planned_pairs(directory: Path) -> bool:
    with suppress(UsageError):
        table = read_table(directory / layout.CHANGES_TABLE, {"after": "after"}, enforce_size_limit=False)
        return any(line.cells.get("id") for line in table)
    return False


class _TableImporter:
    def __init__(self, database: RunDatabase) -> None:
        self._database, self._directory = database, database.directory
        entries = schema.build_dictionary(schema.IMAGE_TASKS.values())
        self._generated_columns = {entry["name"] for entry in entries if entry["table"] == layout.RESULTS_TABLE}
        self._numeric_columns = schema.list_numeric_columns(schema.IMAGE_TASKS.values(), layout.RESULTS_TABLE)

    def import_results(self) -> int:
        metadata = {}
        with suppress(OSError, ValueError):
            metadata = json.loads((self._directory / layout.RUN_METADATA).read_bytes())
        settings = metadata.get("settings", {})
        for settings_id, values in settings.items():
            self._database.save_settings(settings_id, Settings(values))
        if not (path := self._directory / layout.RESULTS_TABLE).exists():
            return 0
        table = read_table(path, {"path": "path"}, enforce_size_limit=False)
        managed_columns = TrackedFiles(self._directory).get_managed_columns(layout.RESULTS_TABLE) or table.columns
        user_columns = [
            column
            for column in table.columns
            if column not in managed_columns or column in metadata.get("user_columns", ())
        ]
        carried_columns = [
            column for column in table.columns if column not in (*user_columns, *self._generated_columns)
        ]
        position = 0
        # The frames of one file are consecutive.
        for _, lines in groupby(
            table, lambda line: line.cells["path"] if line.cells.get("frame") else line.line_number
        ):
            frames = [{column: unescape_cell(text) for column, text in line.cells.items()} for line in lines]
            if frames[0].get("settings") in settings:
                position += 1
                self._import_input(frames, position, carried_columns, user_columns)
        return position

    def _import_input(
        self, frames: Sequence[dict[str, str]], position: int, carried: Sequence[str], user_columns: Sequence[str]
    ) -> None:
        cells = frames[0]
        entry = self._parse_entry(cells, {column.removeprefix(MANIFEST_PREFIX): cells[column] for column in carried})
        checksum, _, signature = cells.get("checksum", "").partition("-")
        record = Record(entry, position, settings_id=cells["settings"], completion_index=position)
        record.repeat_index = self._database.count_records("source = ?", escape_surrogates(entry.source))
        record.is_outdated = reasons.RESULT_OUTDATED.code in cells.get("reasons", "").split()
        if checksum:
            record.size, record.checksum, record.signature = UNKNOWN_SIZE, checksum, signature
        if not entry.manifest:  # then any other cell is the user's
            user_columns = [*user_columns, *(column for column in carried if any(frame[column] for frame in frames))]
        if user_columns:
            record.user_columns = {
                frame.get("frame", ""): {column: frame[column] for column in user_columns} for frame in frames
            }
        self._database.save_record(record)
        rows = [self._restore_model_output(record, self._parse_row(frame)) for frame in frames]
        self._database.save_result(record, rows, self._describe_files(rows))

    def _parse_entry(self, cells: Mapping[str, str], carried: dict[str, str]) -> InputEntry:
        has_scale, has_eye = cells.get("scale_source") in ("manifest", "option"), cells.get("eye_source") == "manifest"
        path, manifest = Path(cells["path"]), None
        if cells.get("listed_in"):
            manifest = Path(os.path.normpath(self._directory / cells["listed_in"]))
            path = manifest.parent / path
        elif "listed_in" not in cells and (has_eye or any(carried.values())):
            manifest = self._directory / UNKNOWN_MANIFEST
        name = cells.get("preview", "").removeprefix("preview/").removesuffix(".jpg").partition(SUFFIX_SEPARATOR)[0]
        factor = parse_number(cells["axial_length_factor"]) if cells.get("axial_length_factor") else None
        return InputEntry(
            cells["path"],
            str(path.parent.resolve() / path.name),
            self._database.allocate_name(name or strip_image_extension(path.name)),
            eye=cells["eye"] if has_eye else None,
            microns_per_pixel=parse_number(cells["microns_per_pixel"]) / (factor or 1) if has_scale else None,
            scale_source=cells["scale_source"] if has_scale else None,
            carried=carried if manifest else {},
            manifest=str(manifest) if manifest else None,
            axial_length_factor=factor,
        )

    def _parse_row(self, cells: Mapping[str, str]) -> StoredRow:
        derived = {*schema.IDENTITY_COLUMNS, *schema.STATUS_COLUMNS, *schema.REVIEW_COLUMNS, *schema.PROVENANCE_COLUMNS}
        values: dict[str, Any] = {}
        for column, text in cells.items():
            if text and column in self._generated_columns and column not in derived:
                with suppress(ValueError):
                    values[column] = parse_number(text) if column in self._numeric_columns else text
        paths = {column: values.pop(column) for column in schema.FILE_COLUMNS if column in values}
        files = {column: path for column, path in paths.items() if _is_output_path(path, column)}
        return StoredRow(values, files, _parse_reasons(cells), int(cells["frame"]) if cells.get("frame") else None)

    def _restore_model_output(self, record: Record, row: StoredRow) -> StoredRow:
        """Return the model's row for one that may show a correction's values."""
        result_directory = Path(row.files.get("vessels", "")).parent
        if not result_directory.is_relative_to(layout.CORRECTIONS_DIRECTORY):
            return row
        correction = Correction(self._directory, result_directory.parent.as_posix(), record.checksum)
        if (result := correction.load_result(result_directory.name)) and result.model_output:
            return result.model_output
        # A correction of format 1 did not store the model's values, so the next run computes them again.
        files = {column: path for column, path in row.files.items() if column in UNCORRECTED_FILES}
        for mask_type in MASK_TYPES:
            path = layout.build_output_path(mask_type, record.entry.name, row.frame, ".png")
            if mask_type == "vessels" or (self._directory / path).exists():
                files[mask_type] = path
        values = {column: value for column, value in row.values.items() if column in ("quality", "own_masks")}
        return replace(row, values=values, files=files, reasons=(*row.reasons, reasons.RESULT_OUTDATED))

    def _describe_files(self, rows: Sequence[StoredRow]) -> dict[str, FileState]:
        """Give a file that may be the user's, or whose row lacks its values, a state that no file matches."""
        last_write_ns, files = (self._directory / layout.RUN_METADATA).stat().st_mtime_ns, {}
        for row in rows:
            for path in row.files.values():
                file = self._directory / path
                is_unmodified = file.is_file() and file.stat().st_mtime_ns <= last_write_ns
                is_complete = reasons.RESULT_OUTDATED not in row.reasons
                files[path] = FileState.from_file(file) if is_unmodified and is_complete else FileState(UNKNOWN_SIZE)
        return files


def _is_output_path(path: str, column: str) -> bool:
    """A cell may have been edited to name another file, which the store must never move or delete."""
    parts = Path(path).parts
    return parts[0] in (column, layout.CORRECTIONS_DIRECTORY) and ".." not in parts


def _parse_reasons(cells: Mapping[str, str]) -> tuple[Reason, ...]:
    message = cells.get("message", "")
    if "reasons" not in cells:
        return (reasons.UNCODED_BY_STATUS[cells["status"]].with_message(message),)
    derived_messages = (*FORMAT_2_DERIVED_MESSAGES, *(reason.sentence for reason in DERIVED_REASONS))
    messages = [text for text in message.split("; ") if text and not text.startswith(derived_messages)]
    listed = [reasons.REASONS_BY_CODE[code] for code in cells["reasons"].split() if code in reasons.REASONS_BY_CODE]
    stored = [reason for reason in listed if reason not in DERIVED_REASONS]
    with_message = [reason for reason in stored if reason != reasons.NO_SCALE]
    if len(messages) != len(with_message):  # a code was repeated, or a message holds the separator
        messages = ["; ".join(messages)] * len(with_message)
    message_by_reason = dict(zip(with_message, messages, strict=True))
    return tuple(reason.with_message(message_by_reason.get(reason, reason.sentence)) for reason in stored)

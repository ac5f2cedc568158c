"""Matching a run's inputs to the stored records: which are known, which need processing, and which are withdrawn.

An image is identified by its content. A file is read for its checksum only if its size or times have changed, or if
its path is new and its size equals that of a record which this run has not matched.
"""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from venule.filesystem import get_file_signature
from venule.reasons import Severity, get_status
from venule.store import layout
from venule.store.database import IS_IMAGE, IS_LISTED, RunDatabase, escape_surrogates, get_file_name
from venule.store.output_files import OutputFileManager, replay_journal
from venule.store.records import UNKNOWN_SIZE, InputEntry, Record, RecordState

MAX_CANDIDATE_COUNT = 20
"""Bounds the work for each input when a cohort holds many copies of one file."""
IS_UNMATCHED = f"{IS_IMAGE} AND position < ? AND state != '{RecordState.FAILED_ON_RERUN}'"


@dataclass
class InputReconciler:
    """Registers one run's inputs.

    Attributes:
        database: The run database, open for writing.
        output_files: Moves the files of withdrawn and restored results.
        sufficient_settings: The ids of the settings whose results hold all that this run asks for.
        retry_failed: Whether unchanged inputs that failed need processing.
        start_position: The position of this run's first input.
        withdrawn_counts: How many results left the table, by cause.
        restored_count: How many withdrawn results returned.
    """

    database: RunDatabase
    output_files: OutputFileManager
    sufficient_settings: Collection[str]
    retry_failed: bool
    start_position: int
    withdrawn_counts: Counter[RecordState] = field(default_factory=Counter)
    restored_count: int = 0
    _manifests: set[str | None] = field(default_factory=set)

    def reconcile(self, entries: Iterable[InputEntry]) -> None:
        """Register all of `entries` or, if iterating them raises, none."""
        database = self.database
        database.execute("CREATE TEMP TABLE new_inputs (position INTEGER PRIMARY KEY, source, repeat, entry)")
        database.execute("CREATE INDEX temp.new_inputs_by_source ON new_inputs (source)")
        with database.transaction():
            database.execute("UPDATE records SET waiting = 0 WHERE waiting")
            for position, entry in enumerate(entries, self.start_position):
                self._match_by_path(entry, position)
            for position, _, repeat_index, text in database.execute("SELECT * FROM new_inputs WHERE entry IS NOT NULL"):
                self._match_by_content(InputEntry(**json.loads(text)), position, repeat_index)
            self._withdraw_unlisted_records()
            self._name_new_records()  # last, because a withdrawn record frees its name
        database.execute("DROP TABLE new_inputs")
        replay_journal(database)

    def _match_by_path(self, entry: InputEntry, position: int) -> None:
        database, source = self.database, escape_surrogates(entry.source)
        repeat_index = database.fetch_value("SELECT count(*) FROM new_inputs WHERE source = ?", source)
        if repeat_index and not entry.manifest:
            return
        self._manifests.add(entry.manifest)
        condition = f"source = ? AND repeat = ? AND +{IS_LISTED} AND +position < ?"
        records = database.find_records(condition, source, repeat_index, self.start_position)
        is_same_image = bool(records) and (
            not records[0].checksum or database.get_input_checksum(entry.source) in (None, records[0].checksum)
        )
        unmatched_entry = None if is_same_image else json.dumps(vars(entry))
        database.execute("INSERT INTO new_inputs VALUES (?, ?, ?, ?)", position, source, repeat_index, unmatched_entry)
        if is_same_image:
            self._assign_entry(records[0], entry, position, repeat_index)

    def _match_by_content(self, entry: InputEntry, position: int, repeat_index: int) -> None:
        if record := self._find_record_by_content(entry):
            self._assign_entry(record, entry, position, repeat_index)
        else:
            record = Record(entry, position, repeat_index=repeat_index, state=RecordState.UNNAMED, is_pending=True)
            self.output_files.protect_masks(record)
            self.database.save_record(record)

    def _find_record_by_content(self, entry: InputEntry) -> Record | None:
        database, file_signature = self.database, get_file_signature(entry.source)
        has_candidate = file_signature and any(
            database.has_record(f"size = ? AND {IS_UNMATCHED}", size, self.start_position)
            for size in (file_signature[0], UNKNOWN_SIZE)
        )
        if not (has_candidate and (checksum := database.get_input_checksum(entry.source))):
            return None
        condition = f"content = ? AND {IS_UNMATCHED} LIMIT {MAX_CANDIDATE_COUNT}"
        same_name = database.find_records(
            f"file_name = ? AND {condition}", get_file_name(entry), checksum, self.start_position
        )
        same_name.sort(key=lambda record: (record.entry.source != entry.source, not self._has_left_source(record)))
        for record in same_name:
            previous = record.entry
            has_other_id = len({entry.carried.get("id"), previous.carried.get("id")} - {None}) > 1
            # Another manifest's duplicate under another id is a row of its own, unless that manifest is a copy.
            is_same_listing = previous.manifest == entry.manifest or previous.path == entry.path
            if not has_other_id or is_same_listing or self._has_left_source(record):
                return record
        return next(
            filter(self._has_left_source, database.find_records(condition, checksum, self.start_position)), None
        )

    def _has_left_source(self, record: Record) -> bool:
        is_withdrawn = record.state is not RecordState.LISTED
        return is_withdrawn or self.database.get_input_checksum(record.entry.source) != record.checksum

    def _assign_entry(self, record: Record, entry: InputEntry, position: int, repeat_index: int) -> None:
        previous = record.entry
        if record.state is RecordState.LISTED:
            if previous.manifest not in self._manifests and self._supersedes(entry.manifest, previous.manifest):
                self._manifests.add(previous.manifest)
            entry = replace(_merge_entries(entry, previous), name=previous.name)
        else:
            record.state = RecordState.UNNAMED
        record.entry, record.position, record.repeat_index = entry, position, repeat_index
        self.output_files.protect_masks(record)

        unchanged_masks = (path for mask_type, path in entry.masks.items() if previous.masks.get(mask_type) == path)
        has_inputs = all(map(get_file_signature, (entry.source, *unchanged_masks)))
        record.is_missing = not has_inputs and bool(self.database.load_files(record))
        if record.is_missing and entry.masks:
            record.is_outdated |= entry.stated_values != previous.stated_values
        elif record.signature:
            checksums = {path: self.database.get_input_checksum(path) for path in entry.list_mask_files()}
            record.is_outdated = record.signature != entry.compute_signature(checksums)
        record.is_pending = not record.is_missing and not self._has_sufficient_result(record)
        if record.size == UNKNOWN_SIZE and (file_signature := get_file_signature(entry.source)):
            record.size = file_signature[0]
        self.database.save_record(record)

    def _supersedes(self, manifest: str | None, previous_manifest: str | None) -> bool:
        """Return whether `manifest` is the previous one renamed, moved, or copied with the output directory."""
        if not (manifest and previous_manifest):
            return False
        if not get_file_signature(previous_manifest):
            return True
        output_directory = self.database.directory
        with suppress(ValueError):  # on Windows, the two may be on different drives
            relative_path = os.path.relpath(output_directory, Path(manifest).parent)
            original = (Path(previous_manifest).parent / relative_path).resolve()
            is_same_name = Path(manifest).name == Path(previous_manifest).name
            return is_same_name and original != output_directory and layout.is_output_directory(original)
        return False

    def _has_sufficient_result(self, record: Record) -> bool:
        if not (record.completion_index and record.checksum and record.signature) or record.is_outdated:
            return False
        if record.settings_id not in self.sufficient_settings:
            return False
        if self.retry_failed and has_failed_row(self.database, record):
            return False
        return self.output_files.has_intact_files(record)

    def _withdraw_unlisted_records(self) -> None:
        database, withdrawals = self.database, []
        for record in database.iter_records(f"{IS_UNMATCHED} AND {IS_LISTED}", self.start_position):
            entry, source_exists = record.entry, bool(get_file_signature(record.entry.source))
            state = None
            if entry.manifest and entry.manifest in self._manifests:
                state = RecordState.REMOVED
            elif self._is_replaced(record, source_exists):
                state = RecordState.REPLACED
            if not database.load_files(record) and (state or not (record.checksum or entry.manifest)):
                database.delete_record(record)
            elif state:
                withdrawals.append((record.id, state))
            else:
                self.output_files.protect_masks(record)
                if record.is_missing == source_exists:
                    record.is_missing = not source_exists
                    database.save_record(record)
        for record_id, state in withdrawals:  # only now are all masks that stay in use protected
            self.output_files.withdraw_result(database.find_records("id = ?", record_id)[0], state)
            self.withdrawn_counts[state] += 1

    def _is_replaced(self, record: Record, source_exists: bool) -> bool:
        if record.checksum:
            query, source = "SELECT 1 FROM new_inputs WHERE source = ? LIMIT 1", escape_surrogates(record.entry.source)
            return source_exists and bool(self.database.fetch_value(query, source)) and self._has_left_source(record)
        # Format 1 stored no checksum, so a new input with the same file name may be this image, moved.
        condition = "content IS NULL AND file_name = ? AND position >= ? AND state = ?"
        parameters = get_file_name(record.entry), self.start_position, RecordState.UNNAMED
        return not source_exists and self.database.has_record(condition, *parameters)

    def _name_new_records(self) -> None:
        for record in self.database.iter_records(
            "position >= ? AND state = ?", self.start_position, RecordState.UNNAMED
        ):
            record.state = RecordState.LISTED
            record.entry = replace(record.entry, name=self.database.allocate_name(record.entry.name))
            self.database.save_record(record)
            if record.completion_index:
                self.output_files.restore_result(record)
                self.restored_count += 1


def has_failed_row(database: RunDatabase, record: Record) -> bool:
    """Return whether any row of the record's result has the status `failed`."""
    return any(get_status(row.reasons) == Severity.FAILURE for row in database.load_rows(record))


def _merge_entries(entry: InputEntry, previous: InputEntry) -> InputEntry:
    """Keep what a manifest or an option stated about a file that is now named without it."""
    merged = entry if entry.manifest else replace(previous, path=entry.path, source=entry.source)
    if entry.scale_source and (entry.manifest or previous.scale_source != "manifest"):
        return replace(merged, microns_per_pixel=entry.microns_per_pixel, scale_source=entry.scale_source)
    if previous.scale_source == "option":
        return replace(merged, microns_per_pixel=previous.microns_per_pixel, scale_source="option")
    return merged

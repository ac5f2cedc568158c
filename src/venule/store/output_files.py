"""Installing, withdrawing and restoring a result's files, without overwriting the user's.

Each move is written to a journal in the same transaction as the result that needs it, and is made after the commit.
A process that is killed at any moment therefore leaves the files and the run database consistent.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice
from pathlib import PurePosixPath

from venule.store import layout
from venule.store.database import FileState, RunDatabase
from venule.store.records import IMAGE_STAGE, Record, RecordState, StoredRow

MAX_SUPERSEDED_FILE_COUNT = 10
"""How many paths of one output are searched for files beside which Venule wrote its own."""


def replay_journal(database: RunDatabase) -> None:
    """Commit, then make the moves and deletions that the journal lists."""
    database.connection.commit()
    operations = database.fetch_all("SELECT source, target, doomed FROM journal ORDER BY rowid")
    for source_path, target_path, expected_json in operations:
        source, expected = database.directory / source_path, expected_json and FileState(*json.loads(expected_json))
        if target_path is None:
            if expected.matches(source):
                source.unlink()
            continue
        target = database.directory / target_path
        if source.exists() and (not target.exists() or (expected and expected.matches(target))):
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
    if operations:
        with database.transaction():
            database.execute("DELETE FROM journal")


class OutputFileManager:
    """Keeps the files of results in step with their records.

    Attributes:
        protected_paths: Files in the output directory that a manifest names as masks. They count as the user's.
        skipped_paths: The user's files that occupied the path of a new output.
    """

    def __init__(self, database: RunDatabase) -> None:
        self._database, self._directory = database, database.directory
        self.protected_paths: set[str] = set()
        self.skipped_paths: list[str] = []

    def protect_masks(self, record: Record) -> None:
        """Never move or replace the record's user-supplied masks, even if Venule wrote them."""
        for path in map(os.path.realpath, record.entry.masks.values()):
            if path.startswith(f"{self._directory}{os.sep}"):
                self.protected_paths.add(os.path.relpath(path, self._directory).replace(os.sep, "/"))

    def has_intact_files(self, record: Record) -> bool:
        """Return whether every file of the record's result is as Venule wrote it."""
        return all(state.matches(self._directory / path) for path, state in self._database.load_files(record).items())

    def install_result(self, record: Record, rows: Sequence[StoredRow], checksums: Mapping[str, str]) -> None:
        """Replace the record's result with `rows`, and commit.

        Args:
            record: The record, with the checksum, signature and settings of the new result.
            rows: Rows whose files are in the temporary directory. Their paths are updated in place.
            checksums: The checksum of each of those files.
        """
        database, previous_files = self._database, self._database.load_files(record)
        if previous_files and not checksums:
            self._withdraw_copy(record)
            previous_files = {}
        files = {}
        for row, column, temporary_path in _list_files(rows):
            state = FileState.from_file(self._directory / temporary_path, checksums[temporary_path])
            candidates = _iter_candidate_paths(record, row, column)
            row.files[column] = path = self._choose_path(candidates, previous_files, state)
            if path in self.protected_paths:
                state = FileState.from_file(self._directory / path)
            else:
                self._schedule(
                    temporary_path, path, previous_files[path] if self._owns(path, previous_files) else state
                )
            files[path] = state
        for path in previous_files.keys() - files.keys() - self.protected_paths:
            self._schedule(path, None, previous_files[path])
        record.is_pending = record.is_outdated = False
        record.completion_index = database.get_next_completion_index()
        database.save_record(record)
        database.save_result(record, rows, files)
        replay_journal(database)

    def withdraw_result(self, record: Record, state: RecordState) -> None:
        """Take a result out of the table, and schedule the move of its files and corrections to `kept/`."""
        record.state, record.is_pending = state, False
        self._database.save_record(record)
        files, rows = self._database.load_files(record), self._database.load_rows(record)
        for row, column, path in _list_files(rows):
            if self._owns(path, files):
                name = column + (f"-{row.frame}" if row.frame else "") + PurePosixPath(path).suffix
                self._move_file(row, column, f"{layout.KEPT_DIRECTORY}/{record.id}/{name}", files)
        if record.stage == IMAGE_STAGE and state is not RecordState.FAILED_ON_RERUN:
            for row in rows:
                correction_path = layout.build_correction_path(record.entry.name, row.frame)
                self._schedule(correction_path, layout.build_kept_correction_path(record.id, row.frame))
        self._database.save_result(record, rows, files)

    def restore_result(self, record: Record) -> None:
        """Schedule the return of a withdrawn result's files and corrections, under the record's current name."""
        files, rows = self._database.load_files(record), self._database.load_rows(record)
        vacated_paths = {source for (source,) in self._database.fetch_all("SELECT source FROM journal")}
        for row, column, path in _list_files(rows):
            if path.startswith(f"{layout.KEPT_DIRECTORY}/") and self._owns(path, files):
                target = next(
                    candidate
                    for candidate in _iter_candidate_paths(record, row, column)
                    if candidate in vacated_paths or not (self._directory / candidate).exists()
                )
                self._move_file(row, column, target, files)
        for row in rows:
            correction_path = layout.build_correction_path(record.entry.name, row.frame)
            self._schedule(layout.build_kept_correction_path(record.id, row.frame), correction_path)
        self._database.save_result(record, rows, files)

    def rename_result(self, record: Record, name: str) -> dict[str, str]:
        """Give the record `name`, and schedule the move of its files and of those that they superseded.

        Returns:
            The new path of each file that moves. One that a manifest names as a mask does not.
        """
        files, rows = self._database.load_files(record), self._database.load_rows(record)
        renamed, targets = replace(record, entry=replace(record.entry, name=name)), {}
        for row, column, _ in _list_files(rows):
            free_paths = (
                path for path in _iter_candidate_paths(renamed, row, column) if not (self._directory / path).exists()
            )
            for path in islice(_iter_candidate_paths(record, row, column), MAX_SUPERSEDED_FILE_COUNT):
                if path not in self.protected_paths and (path in files or (self._directory / path).exists()):
                    self._schedule(path, target := next(free_paths))
                    targets[path] = target
            row.files[column] = targets.get(row.files[column], row.files[column])
        record.entry = renamed.entry
        self._database.save_record(record)
        self._database.save_result(record, rows, {targets.get(path, path): state for path, state in files.items()})
        return targets

    def schedule_move(self, source: str, target: str) -> None:
        """Journal the move of a file or directory, which `replay_journal` makes unless `target` exists."""
        self._schedule(source, target)

    def _withdraw_copy(self, record: Record) -> None:
        """Keep the record's stored result as a withdrawn record of its own, because a failure will replace it."""
        database = self._database
        (stored,) = database.find_records("id = ?", record.id)
        copy = replace(stored, id=None, state=RecordState.FAILED_ON_RERUN, position=database.get_next_position())
        database.save_record(copy)
        database.save_result(copy, database.load_rows(record), database.load_files(record))
        self.withdraw_result(copy, RecordState.FAILED_ON_RERUN)

    def _choose_path(self, candidates: Iterator[str], previous_files: Mapping[str, FileState], state: FileState) -> str:
        while True:
            file = self._directory / (path := next(candidates))
            if not os.path.lexists(file) or self._owns(path, previous_files) or state.matches(file):
                return path
            if path in previous_files or not previous_files:
                self.skipped_paths.append(path)

    def _owns(self, path: str, files: Mapping[str, FileState]) -> bool:
        return path in files and path not in self.protected_paths and files[path].matches(self._directory / path)

    def _move_file(self, row: StoredRow, column: str, target: str, files: dict[str, FileState]) -> None:
        self._schedule(row.files[column], target)
        files[target] = files.pop(row.files[column])
        row.files[column] = target

    def _schedule(self, source: str, target: str | None, expected: FileState | None = None) -> None:
        """Journal a move, or without `target` a deletion. An existing file is lost only if it is `expected`."""
        self._database.execute(
            "INSERT INTO journal VALUES (?, ?, ?)", source, target, expected and json.dumps(expected)
        )


def iter_possible_paths(record: Record, rows: Sequence[StoredRow]) -> Iterator[str]:
    """Yield the paths that the files of `rows`, or those that they superseded, can have under the record's name."""
    for row, column, _ in _list_files(rows):
        yield from islice(_iter_candidate_paths(record, row, column), MAX_SUPERSEDED_FILE_COUNT)


def _list_files(rows: Sequence[StoredRow]) -> list[tuple[StoredRow, str, str]]:
    return [(row, column, path) for row in rows for column, path in row.files.items()]


def _iter_candidate_paths(record: Record, row: StoredRow, column: str) -> Iterator[str]:
    extension = PurePosixPath(row.files[column]).suffix
    return (layout.build_output_path(column, record.entry.name, row.frame, extension, attempt) for attempt in count())

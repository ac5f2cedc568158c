"""`ServerState`: what a review server holds between requests, and keeping the CSV tables in step with the edits."""

import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from venule.cohort.sync import sync_tables
from venule.errors import UsageError, VenuleError
from venule.filesystem import get_file_signature
from venule.review.edit_request import ConflictError, EditRequest
from venule.review.editor import ImageEditor, describe_change, summarise_row
from venule.review.page_data import EncodedTable, encode_images, encode_numbers, encode_pairs, get_token
from venule.review.rendering import DISPLAYED_FILE_COLUMNS, insert_updates, render_page
from venule.store import layout
from venule.store.directory import open_store
from venule.store.edits import set_excluded
from venule.store.locks import lock_corrections
from venule.store.result_rows import ResultRow
from venule.store.table_reader import read_change_table, read_result_table

MAX_INLINE_SYNC_ROWS = 300
"""Up to this size the tables are written before an edit is answered. A subprocess writes larger ones afterwards."""
SYNC_DELAY_SECONDS = 2


class ServerState:
    """The cached page of one output directory, and the edits made since it was rendered. It is thread-safe.

    Args:
        output_directory: An absolute path.
        print_message: Receives notices for the terminal.

    Attributes:
        served_files: The only paths that the server may send, relative to `output_directory`.
        table_error: Why `results.csv` lacks some edits, or None.

    Raises:
        UsageError: `output_directory` holds no results.
    """

    def __init__(self, output_directory: Path, print_message: Callable[[str], None]) -> None:
        self.output_directory, self._print_message = output_directory, print_message
        self.served_files: set[str] = set()
        self.table_error: str | None = None
        self._lock = threading.RLock()
        self._editor: ImageEditor | None = None
        self._pairs: EncodedTable | None = None
        self._update_count = 0
        self._updates: dict[str, tuple[int, dict[str, Any]]] = {}
        self._applied_edit_ids: set[str] = set()
        self._version_authors: dict[tuple[str, int], str] = {}
        self._generations = count()
        self._needs_sync, self._is_closed = threading.Event(), threading.Event()
        self._is_syncing = False

        report = sync_tables(output_directory)
        for notice in report.notices:
            print_message(notice)
        self._load_tables()
        if report.error:
            self._needs_sync.set()
        self._sync_thread = threading.Thread(target=self._sync_in_background, daemon=True)
        self._sync_thread.start()

    def get_page(self) -> str:
        """Return the page's HTML. It is rendered again only if another command has changed the results."""
        with self._lock:
            if self._detect_external_change():
                self._load_tables()
            return insert_updates(self._page, self.get_updates(0))

    def get_updates(self, since: int) -> dict[str, Any]:
        """Return the rows edited after the first `since` updates, and whether the page or the table is outdated."""
        with self._lock:
            return {
                "summaries": [summary for number, summary in self._updates.values() if number > since],
                "updateCount": self._update_count,
                "generation": None if self._detect_external_change() else self._generation,
                "tableError": self.table_error,
            }

    def get_column(self, table_name: str, column: str, generation: int) -> list[float | None]:
        """Return a measurement for every row of the page of `generation`.

        Raises:
            ConflictError: The page has since been rendered again, with other rows.
            KeyError: There is no such table or column.
        """
        with self._lock:
            if generation != self._generation:
                raise ConflictError("the results have changed since this page was opened: reload it")
            values = encode_numbers(self._numbers[table_name][column])
            for index, key in enumerate(self._keys if table_name == "images" else ()):
                if key in self._updates:
                    values[index] = self._updates[key][1]["cells"].get(column)
            return values

    def read_pairs(self) -> EncodedTable:
        """Return the current table of pairs, which depends on the edits of their images."""
        with self._lock:
            if self._pairs is None:
                with open_store(self.output_directory) as store:
                    table = read_change_table(store)
                self._numbers["pairs"], self._pairs = table.numbers, encode_pairs(table)
                self._serve_files(pair.files for pair in table.rows)
            return self._pairs

    @contextmanager
    def open_editor(self, key: str) -> Iterator[ImageEditor]:
        """Yield the editor of the row with `key`, which no other thread or server can edit meanwhile.

        Raises:
            UsageError: There is no such row.
        """
        with self._lock, lock_corrections(self.output_directory):
            with open_store(self.output_directory) as store:
                row = store.get_row(key)
            if not row:
                raise UsageError(f"{key} is no longer among the results: reload the page")
            if not (self._editor and self._editor.row.key == key and get_token(self._editor.row) == get_token(row)):
                self._editor = ImageEditor(row)
            self._editor.row = row
            yield self._editor
            self._serve_files([self._editor.row.files])

    def apply_edit(self, edit: EditRequest) -> dict[str, Any]:
        """Save and measure `edit`, unless an earlier request has. Return the row's `summaries` and a `message`."""
        with self._lock:
            with self.open_editor(edit.key) as editor:
                correction, message = editor.row.correction, ""
                if edit.id not in self._applied_edit_ids:
                    revision = correction.revision
                    self._check_undo_author(edit, editor.row)
                    message = editor.apply_edit(edit)
                    self._applied_edit_ids.add(edit.id)
                    if correction.revision != revision and edit.action != "undo":
                        self._version_authors[edit.key, correction.current] = edit.tab
                editor.measure_correction()
            return {"summaries": self._publish_rows([editor.row]), "message": message}

    def exclude_images(self, keys: Iterable[str]) -> dict[str, Any]:
        """Exclude the rows with `keys`, skipping any that no longer exist, and return their `summaries`."""
        with self._lock:
            with lock_corrections(self.output_directory), open_store(self.output_directory) as store:
                changed_keys = [row.key for row in map(store.get_row, keys) if row and set_excluded(row, True)]
                rows = list(filter(None, map(store.get_row, changed_keys)))
            return {"summaries": self._publish_rows(rows)}

    def close(self) -> None:
        """Stop the background thread, and write any edits that the tables still lack."""
        needs_sync = self._needs_sync.is_set()
        self._is_closed.set()
        self._needs_sync.set()
        self._sync_thread.join()
        if (needs_sync or self.table_error) and not self._sync_tables():
            self._print_message("Your edits are saved. The next command on this directory writes them to the tables.")

    def _load_tables(self) -> None:
        self._database_signature = self._get_database_signature()
        with open_store(self.output_directory) as store:
            self._digests = store.compute_digests()
            images = read_result_table(store)
            pairs = read_change_table(store, images.rows) if store.has_pairs() else None
        self._keys, self._numbers = [row.key for row in images.rows], {"images": images.numbers}
        self.served_files.update(path for column in DISPLAYED_FILE_COLUMNS for path in images.get_text(column))
        self._pairs = None
        if pairs is not None:
            self._numbers["pairs"], self._pairs = pairs.numbers, encode_pairs(pairs)
            self._serve_files(pair.files for pair in pairs.rows)
        self._generation, self._is_outdated = next(self._generations), False
        self._updates.clear()
        fields = {"isLive": True, "hasPairs": pairs is not None, "generation": self._generation}
        self._page = render_page(self.output_directory, [encode_images(images)], **fields)

    def _serve_files(self, files_of_rows: Iterable[dict[str, str]]) -> None:
        columns = (*DISPLAYED_FILE_COLUMNS, "matched_segments")
        self.served_files.update(files[column] for files in files_of_rows for column in columns if column in files)

    def _check_undo_author(self, edit: EditRequest, row: ResultRow) -> None:
        """Refuse the first attempt to undo an edit from another tab. The second attempt confirms it."""
        versions, current = row.correction.versions, row.correction.current
        if edit.action == "undo" and self._version_authors.get((edit.key, current), edit.tab) != edit.tab:
            self._version_authors[edit.key, current] = edit.tab
            raise ConflictError(
                f"the latest edit, of the {describe_change(versions[current - 1], versions[current])}, was made in "
                "another tab or before this page was loaded. To undo it, choose Undo again"
            )

    def _publish_rows(self, rows: Iterable[ResultRow]) -> list[dict[str, Any]]:
        """Offer the rows to the other tabs, and have the tables written."""
        self._update_count += 1
        summaries = [summarise_row(row) for row in rows]
        self._updates |= {summary["key"]: (self._update_count, summary) for summary in summaries}
        self._pairs = None
        if len(self._keys) > MAX_INLINE_SYNC_ROWS or self._is_syncing or not self._sync_tables():
            self._needs_sync.set()
        return summaries

    def _get_database_signature(self) -> object:
        return get_file_signature(str(self.output_directory / layout.DATABASE))

    def _detect_external_change(self) -> bool:
        """Return whether another command has changed the rows. The digest is slow, so the file is checked first."""
        signature = self._get_database_signature()
        if not (self._is_outdated or self._is_syncing) and signature != self._database_signature:
            with open_store(self.output_directory) as store:
                self._is_outdated = store.compute_digests() != self._digests
            self._database_signature = signature
        return self._is_outdated

    def _sync_tables(self, *, in_subprocess: bool = False) -> bool:
        """Write the tables, and return whether that succeeded. A subprocess leaves this one free for requests."""
        try:
            with self._lock:
                self._detect_external_change()
                self._is_syncing = True
            if in_subprocess:
                command = [sys.executable, "-P", "-m", "venule.cohort.sync", str(self.output_directory)]
                has_failed = subprocess.run(command, stderr=subprocess.DEVNULL, check=False).returncode
                self.table_error = "a run is in progress, or another program has the file open" if has_failed else None
            else:
                notices, self.table_error = sync_tables(self.output_directory)
                for notice in notices:
                    self._print_message(notice)
            if not self.table_error:
                self._database_signature = self._get_database_signature()
                with open_store(self.output_directory) as store:
                    self._digests = store.compute_digests()
        except VenuleError as error:
            self.table_error = str(error)
        finally:
            self._is_syncing = False
        return not self.table_error

    def _sync_in_background(self) -> None:
        while self._needs_sync.wait() and not self._is_closed.wait(SYNC_DELAY_SECONDS):
            self._needs_sync.clear()
            if len(self._keys) > MAX_INLINE_SYNC_ROWS:
                is_written = self._sync_tables(in_subprocess=True)
            else:
                with self._lock:
                    is_written = self._sync_tables()
            if not is_written:
                self._needs_sync.set()

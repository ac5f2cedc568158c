"""The headers of `results.csv` and `changes.csv`: the manifest's and the user's columns, then Venule's."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from venule import __version__
from venule.errors import UsageError
from venule.store import layout, schema
from venule.store.database import HAS_RESULT, IS_IMAGE, RunDatabase
from venule.store.pairs import PairRow
from venule.store.records import Cell, Record
from venule.store.result_rows import ResultRow
from venule.store.result_store import ResultStore
from venule.store.tracked_files import TrackedFiles
from venule.tables import read_table, unescape_cell
from venule.tables.reader import TextEncodingError

MANIFEST_PREFIX = "manifest_"
USER_PREFIX = "my_"


class ResultColumns:
    """The header of a table of rows.

    Args:
        store: The store.
        records: The records of the table's rows.

    Attributes:
        names: All columns, in order.
        managed_names: The columns that Venule writes, which are all but the user's.
        carried_names: The manifest's columns, then the user's.
    """

    def __init__(self, store: ResultStore, records: Iterable[Record]) -> None:
        manifest_headers: dict[tuple[str, ...], None] = {}
        user_headings: dict[str, None] = {}
        legacy_columns: dict[str, None] = {}
        current_settings = {key for key, settings in store.settings.items() if settings.version == __version__}
        self._manifest_paths: dict[str | None, str] = {}
        for record in records:
            manifest_headers[tuple(record.entry.carried)] = None
            for cells in record.user_columns.values():
                user_headings |= dict.fromkeys(cells)
            if (manifest := record.entry.manifest) and manifest not in self._manifest_paths:
                self._manifest_paths[manifest] = _make_relative(manifest, store.directory)
            if record.settings_id not in current_settings:  # another version may have had other columns
                for row in store.database.load_rows(record):
                    legacy_columns |= dict.fromkeys((*row.values, *row.files))
        generated = [
            *schema.STATUS_COLUMNS,
            *schema.IMAGE_COLUMNS,
            *(column for task in store.tasks for column in task.leading_columns),
            *schema.CAMERA_COLUMNS,
            *(column for task in store.tasks for column in (*task.value_columns, *task.files)),
            *(column for settings in store.settings.values() for column in settings.optional_files),
            *legacy_columns,
            *schema.REVIEW_COLUMNS,
            *schema.PROVENANCE_COLUMNS,
        ]
        # A manifest's column never hides one of Venule's, and the user's hides neither.
        spellings = _unify_spellings(list(manifest_headers))
        renamed = _prefix_conflicts(spellings.values(), {*schema.IDENTITY_COLUMNS, *generated}, MANIFEST_PREFIX)
        self._manifest_names = {heading: renamed[spelling] for heading, spelling in spellings.items()}
        manifest_names = sorted(renamed.values(), key=lambda name: name != "id")
        self.managed_names = list(dict.fromkeys([*schema.IDENTITY_COLUMNS, *manifest_names, *generated]))
        self._user_names = _prefix_conflicts(user_headings, set(self.managed_names), USER_PREFIX)
        self.carried_names = [*manifest_names, *self._user_names.values()]
        self.names = list(dict.fromkeys([*schema.IDENTITY_COLUMNS, *self.carried_names, *generated]))

    def format_row(self, row: ResultRow) -> dict[str, Cell]:
        """Return the row's cells, by their names in this header."""
        cells = row.to_cells()
        cells["listed_in"] = self._manifest_paths.get(row.record.entry.manifest)
        cells.update(self.format_carried_cells(row))
        return cells

    def format_carried_cells(self, row: ResultRow) -> dict[str, str]:
        """Return the row's cells of the manifest's and the user's columns, by their names in this header."""
        cells: dict[str, str] = {}
        for names, carried in ((self._manifest_names, row.manifest_columns), (self._user_names, row.user_columns)):
            # A concurrent run can add a heading after the header was read.
            cells |= {names[heading]: text for heading, text in carried.items() if heading in names}
        return cells


class ChangeColumns:
    """The header of `changes.csv`, which carries the later image's cells of `result_columns`.

    Attributes:
        names: All columns, in order.
        carried_names: The manifest's and the user's columns, apart from the id and the visit.
    """

    def __init__(self, result_columns: ResultColumns) -> None:
        task, self._result_columns = schema.COMPARE, result_columns
        generated = [*schema.STATUS_COLUMNS, *task.value_columns, *task.files]
        headings = [name for name in result_columns.carried_names if name not in ("id", "visit")]
        self._carried_names = _prefix_conflicts(headings, {*task.leading_columns, *generated}, MANIFEST_PREFIX)
        self.carried_names = list(self._carried_names.values())
        self.names = [*task.leading_columns, *self.carried_names, *generated]

    def format_row(self, pair: PairRow) -> dict[str, Cell]:
        """Return the pair's cells, by their names in this header."""
        carried = self._result_columns.format_carried_cells(pair.after)
        return pair.to_cells() | {name: carried.get(heading) for heading, name in self._carried_names.items()}


def import_user_columns(database: RunDatabase, tracked_files: TrackedFiles) -> None:
    """If the user has edited `results.csv`, store the columns that were added and keep a copy of the file.

    Raises:
        UsageError: The file is not UTF-8, so that rewriting it would lose those columns.
    """
    if not tracked_files.is_edited(layout.RESULTS_TABLE):
        return
    try:
        table = read_table(database.directory / layout.RESULTS_TABLE, {"path": "path"}, enforce_size_limit=False)
        managed_columns = tracked_files.get_managed_columns(layout.RESULTS_TABLE)
        added = [column for column in table.columns if column not in managed_columns]
        cells_by_row = {
            _identify_row(unescape_cell(cells["path"]), cells.get("preview"), cells.get("frame")): {
                column: unescape_cell(cells[column]) for column in added
            }
            for cells in (line.cells for line in table)
        }
    except TextEncodingError as error:
        path = database.directory / layout.RESULTS_TABLE
        raise UsageError(f'{path} was edited and is no longer UTF-8: save it as "CSV UTF-8", or delete it') from error
    except UsageError as error:
        tracked_files.notices.append(f"No column that you added to {layout.RESULTS_TABLE} could be read: {error}.")
    else:
        unmatched = {identity for identity, cells in cells_by_row.items() if any(cells.values())}
        with database.transaction():
            for record, rows in database.iter_results(f"{IS_IMAGE} AND {HAS_RESULT}"):
                user_columns = {}
                for row in rows:
                    frame = str(row.frame or "")
                    unmatched.discard(identity := _identify_row(record.entry.path, row.files.get("preview"), frame))
                    if cells := cells_by_row.get(identity, record.user_columns.get(frame)):
                        user_columns[frame] = cells
                if user_columns != record.user_columns:
                    record.user_columns = user_columns
                    database.save_record(record)
        if added:
            exception = f", except in {len(unmatched):,} row(s) that no longer name their image" if unmatched else ""
            tracked_files.notices.append(
                f"Your column(s) stay in {layout.RESULTS_TABLE}{exception}: {', '.join(added)}."
            )
    tracked_files.keep_copy_if_edited(layout.RESULTS_TABLE)


def _identify_row(path: str, preview: str | None, frame: str | None) -> tuple[str, str]:
    """Two images can share a path, but not a preview."""
    return preview or path.removeprefix("./").removeprefix(".\\"), frame or ""


def _make_relative(path: str, directory: Path) -> str:
    with suppress(ValueError):  # on Windows, the two may be on different drives
        path = os.path.relpath(path, directory)
    return path.replace(os.sep, "/")


def _unify_spellings(headers: Sequence[tuple[str, ...]]) -> dict[str, str]:
    """Map headings that differ only in letter case to the first of them, unless one manifest has both."""
    spellings: dict[str, str] = {}
    first_spellings: dict[str, str] = {}
    for heading in (heading for header in headers for heading in header):
        first = first_spellings.setdefault(heading.casefold(), heading)
        spellings[heading] = heading if any(heading in header and first in header for header in headers) else first
    return spellings


def _prefix_conflicts(headings: Iterable[str], taken: Collection[str], prefix: str) -> dict[str, str]:
    names = {heading: heading for heading in headings}
    for heading in [heading for heading in names if heading in taken]:
        while names[heading] in taken or (names[heading] != heading and names[heading] in names):
            names[heading] = prefix + names[heading]
    return names

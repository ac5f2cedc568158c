"""Writing the store's views: `results.csv`, `changes.csv`, `withdrawn.csv`, `dictionary.csv` and `run.json`."""

import json
from collections.abc import Callable, Iterator

from venule.filesystem import compute_checksum, write_bytes_atomically
from venule.store import layout, schema
from venule.store.corrections import Correction
from venule.store.database import IS_LISTED_RESULT, IS_WITHDRAWN_RESULT, RunDatabase
from venule.store.pairs import PairRow
from venule.store.records import Cell
from venule.store.result_columns import ChangeColumns, ResultColumns, import_user_columns
from venule.store.result_rows import ResultRow
from venule.store.result_store import ResultStore
from venule.store.tracked_files import TrackedFiles

WRITTEN_DIGEST = "written digest"
"""The property that holds the store's digest from when all tables were last written."""


def write_tables(
    database: RunDatabase,
    tracked_files: TrackedFiles,
    *,
    skip_if_current: bool = False,
    on_row: Callable[[ResultRow], None] = lambda row: None,
    on_pair: Callable[[PairRow], None] = lambda pair: None,
) -> None:
    """Write every table from the run database, and retire summaries that no longer describe it.

    Args:
        database: The run database, open for writing.
        tracked_files: Receives the notices for the user.
        skip_if_current: Whether to write nothing if neither the store nor `results.csv` has changed.
        on_row: Called with each row of `results.csv`.
        on_pair: Called with each row of `changes.csv`.

    Raises:
        FileInUseError: A table cannot be replaced.
    """
    store = ResultStore(database)
    is_table_intact = (store.directory / layout.RESULTS_TABLE).exists() and not tracked_files.is_edited(
        layout.RESULTS_TABLE
    )
    if not is_table_intact:
        with database.transaction():
            database.set_property(WRITTEN_DIGEST, "")
        import_user_columns(database, tracked_files)
    _delete_unused_results(store)
    digests = store.compute_digests()
    if not (skip_if_current and database.get_property(WRITTEN_DIGEST) == digests.images_and_pairs):
        columns = ResultColumns(store, database.iter_records(IS_LISTED_RESULT))
        rows = _write_results(store, tracked_files, columns, on_row)
        _write_metadata(store, tracked_files, columns)
        _write_withdrawn(store, tracked_files)
        if store.has_pairs():
            _write_changes(store, tracked_files, rows, on_pair)
        with database.transaction():
            database.set_property(WRITTEN_DIGEST, digests.images_and_pairs)
    tracked_files.retire_outdated(digests)


def _delete_unused_results(store: ResultStore) -> None:
    for row in store.iter_reviewed_rows():
        correction = row.correction
        unused_names = correction.list_results() - {row.result_name}
        # A review may have saved a newer version and its result since the row was read.
        if unused_names and Correction.load(store.directory, correction.directory, row.checksum) == correction:
            for name in unused_names:
                correction.delete_result(name)


def _write_results(
    store: ResultStore, tracked_files: TrackedFiles, columns: ResultColumns, on_row: Callable[[ResultRow], None]
) -> list[ResultRow]:
    """Write `results.csv`, and return the rows if planning pairs will need them."""
    has_planned_pairs, rows = store.has_planned_pairs(), []

    def format_rows() -> Iterator[dict[str, Cell]]:
        for row in store.iter_rows():
            on_row(row)
            if has_planned_pairs:
                rows.append(row.without_measurements())
            yield columns.format_row(row)
        import_user_columns(store.database, tracked_files)  # the user may have saved the file meanwhile

    tracked_files.write_table(layout.RESULTS_TABLE, columns.names, format_rows(), managed_columns=columns.managed_names)
    # A page opened from disk can load only scripts, and learns from this one whether it is outdated.
    script = f'tableIs("{compute_checksum(store.directory / layout.RESULTS_TABLE)}");\n'
    write_bytes_atomically(store.directory / layout.TABLE_CHECKSUM_SCRIPT, script.encode())
    return rows


def _write_metadata(store: ResultStore, tracked_files: TrackedFiles, columns: ResultColumns) -> None:
    settings = {settings_id: settings.values for settings_id, settings in store.settings.items()}
    metadata = {"format_version": layout.FORMAT_VERSION, "settings": settings}
    if user_columns := [name for name in columns.names if name not in columns.managed_names]:
        metadata["user_columns"] = user_columns  # so that `recover` can tell them from a manifest's
    if unprocessed_count := store.count_unprocessed_inputs():
        metadata["unprocessed_inputs"] = unprocessed_count
    tracked_files.write_text(layout.RUN_METADATA, json.dumps(metadata, indent=2) + "\n")
    tasks = [*store.tasks, *([schema.COMPARE] if store.has_pairs() else [])]
    tracked_files.write_table(layout.DICTIONARY_TABLE, schema.DICTIONARY_FIELDS, schema.build_dictionary(tasks))


def _write_withdrawn(store: ResultStore, tracked_files: TrackedFiles) -> None:
    if store.database.has_record(IS_WITHDRAWN_RESULT) or (store.directory / layout.WITHDRAWN_TABLE).exists():
        columns = ResultColumns(store, store.database.iter_records(IS_WITHDRAWN_RESULT))
        rows = (columns.format_row(row) | {"withdrawn": row.record.state} for row in store.iter_withdrawn_rows())
        tracked_files.write_table(layout.WITHDRAWN_TABLE, ["withdrawn", *columns.names], rows)


def _write_changes(
    store: ResultStore, tracked_files: TrackedFiles, rows: list[ResultRow], on_pair: Callable[[PairRow], None]
) -> None:
    columns = ChangeColumns(ResultColumns(store, store.database.iter_records(IS_LISTED_RESULT)))

    def format_rows() -> Iterator[dict[str, Cell]]:
        for pair in store.iter_pairs(rows):
            on_pair(pair)
            yield columns.format_row(pair)

    tracked_files.write_table(layout.CHANGES_TABLE, columns.names, format_rows())

"""Bringing an output directory's tables up to date with its corrections, outside a run.

`python -m venule.cohort.sync OUT` does so in a process of its own, and exits with 1 if the tables were not written.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from venule import reasons
from venule.errors import PhotographError
from venule.store.directory import open_for_writing, open_store
from venule.store.edits import import_exclusions
from venule.store.locks import BusyError
from venule.store.result_rows import ResultRow
from venule.store.result_store import ResultStore
from venule.store.table_writer import write_tables
from venule.store.tracked_files import FileInUseError, TrackedFiles


class SyncReport(NamedTuple):
    """The `notices` for the user, and the `error` that left the CSV files behind the store, if any did."""

    notices: list[str]
    error: str | None = None


def sync_tables(output_directory: str | os.PathLike[str]) -> SyncReport:
    """Import `excluded.csv`, measure pending corrections, and rewrite the tables if they are outdated.

    The store is up to date afterwards even if the tables are not, because a run holds the directory or a spreadsheet
    holds a table. The run writes them when it ends.

    Raises:
        UsageError: The directory holds no results, or `excluded.csv` or an edited `results.csv` is unreadable.
    """
    directory = Path(output_directory).resolve()
    with open_store(directory) as store:
        notices = import_exclusions(store)
        pending_rows = list_pending_corrections(store)
    for row in pending_rows:
        from venule.cohort.correction_pipeline import measure_row  # NumPy is slow to import

        with suppress(PhotographError):  # the row stays flagged as pending
            measure_row(row)
    tracked_files, error_message = TrackedFiles(directory), None
    try:
        with open_for_writing(directory) as database:
            write_tables(database, tracked_files, skip_if_current=True)
    except (BusyError, FileInUseError) as error:
        error_message = str(error)
    return SyncReport([*notices, *tracked_files.notices], error_message)


def list_pending_corrections(store: ResultStore) -> list[ResultRow]:
    """Return the rows whose correction has not been measured against the model's current output."""
    return [row for row in store.iter_reviewed_rows() if reasons.CORRECTION_PENDING in row.reasons]


if __name__ == "__main__":
    sys.exit(bool(sync_tables(sys.argv[1]).error))

"""Opening an output directory's run database, after checking that it is intact and of the current format."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath, PureWindowsPath
from urllib.parse import quote

from venule.errors import CorruptDatabaseError, StoppedError, UsageError
from venule.store import layout, locks
from venule.store.database import RunDatabase
from venule.store.migrations import migrate_database
from venule.store.output_files import replay_journal
from venule.store.result_store import ResultStore
from venule.store.schema import FILE_COLUMNS, RESERVED_NAMES


@contextmanager
def open_store(output_directory: str | os.PathLike[str]) -> Iterator[ResultStore]:
    """Yield the current results of an output directory for reading, even while a run is writing to it.

    Raises:
        UsageError: The directory holds no results, or is of a later format.
        CorruptDatabaseError: Its run database is missing or corrupt.
    """
    directory = Path(output_directory).resolve()
    _check_has_results(directory)
    with translate_storage_errors(directory):
        mode = "rw" if locks.supports_locks(directory) else "ro"
        with _connect(directory, mode) as database:
            if database.get_format_version() != layout.FORMAT_VERSION:
                with open_for_writing(directory):
                    pass  # opening it migrates it
            yield ResultStore(database)


@contextmanager
def open_for_writing(output_directory: Path, *, is_run: bool = False) -> Iterator[RunDatabase]:
    """Yield the run database, locked and migrated, with the file moves of any interrupted run completed.

    Args:
        output_directory: An absolute path.
        is_run: Whether the caller is a run, which may create the database.

    Raises:
        BusyError: Another process is writing to the directory.
        UsageError: It holds no results, holds files that a run would overwrite, or is of a later format.
        CorruptDatabaseError: Its run database is missing or corrupt.
    """
    if is_run:
        _check_no_foreign_files(output_directory)
    else:
        _check_has_results(output_directory)
    with (
        translate_storage_errors(output_directory),
        locks.lock_database(output_directory, is_run=is_run),
        _connect(output_directory, "rwc") as database,
    ):
        database.execute("PRAGMA journal_mode = TRUNCATE")  # avoids creating a journal file for every result
        if database.fetch_value("PRAGMA quick_check(1)") != "ok":
            raise _build_corruption_error(output_directory)
        migrate_database(database)
        replay_journal(database)
        shutil.rmtree(output_directory / layout.TEMPORARY_DIRECTORY, ignore_errors=True)
        (output_directory / layout.TEMPORARY_DIRECTORY).mkdir(exist_ok=True)
        yield database


@contextmanager
def translate_storage_errors(output_directory: Path) -> Iterator[None]:
    """Raise `StoppedError` for a failure of the disk, and `CorruptDatabaseError` for a corrupt database."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StoppedError(f"cannot write to {output_directory}: {cause}") from error
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise _build_corruption_error(output_directory) from error


def build_database_uri(path: PurePath) -> str:
    """Return the SQLite URI of an absolute `path`.

    SQLite rejects a host in the authority, so the server of a Windows share goes into the path.
    """
    prefix = "/" if isinstance(path, PureWindowsPath) and not path.drive.startswith("\\") else ""
    return f"file://{prefix}{quote(os.fsencode(path.as_posix()), safe='/:')}"


@contextmanager
def _connect(directory: Path, mode: str) -> Iterator[RunDatabase]:
    path = directory / layout.DATABASE
    has_outputs = any((directory / name).exists() for name in (layout.RESULTS_TABLE, *FILE_COLUMNS))
    if has_outputs and not (path.exists() and path.stat().st_size):
        raise _build_corruption_error(directory)
    uri = f"{build_database_uri(path)}?mode={mode}" + ("" if locks.supports_locks(directory) else "&nolock=1")
    with closing(sqlite3.connect(uri, timeout=locks.BUSY_TIMEOUT_SECONDS, uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        database = RunDatabase(directory, connection, is_unlocked_reader=mode == "ro")
        if (version := database.get_format_version()) > layout.FORMAT_VERSION:
            raise UsageError(
                f"{directory} has format {version}, and this Venule reads up to {layout.FORMAT_VERSION}: "
                "upgrade Venule, or choose another output directory"
            )
        if has_outputs and not version:
            raise _build_corruption_error(directory)
        yield database


def _check_has_results(directory: Path) -> None:
    if not layout.is_output_directory(directory):
        _check_database_not_lost(directory)
        raise UsageError(f"{directory} holds no results of Venule's: run venule segment or venule measure first")


def _check_no_foreign_files(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"{directory} is a file: results need a directory")
    if not layout.is_output_directory(directory):
        _check_database_not_lost(directory)
        if names := ", ".join(name for name in RESERVED_NAMES if (directory / name).exists()):
            raise UsageError(f"{directory} holds {names}, which Venule did not write: choose another output directory")


def _check_database_not_lost(directory: Path) -> None:
    if (directory / layout.RESULTS_TABLE).exists() and (directory / layout.RUN_METADATA).exists():
        raise _build_corruption_error(directory)


def _build_corruption_error(directory: Path) -> CorruptDatabaseError:
    return CorruptDatabaseError(
        f"the run database {directory / layout.DATABASE} is missing, empty or corrupt. No result was changed. "
        f"To rebuild it from {layout.RESULTS_TABLE}, run: venule recover {directory}"
    )

"""The run database: every input of an output directory and its result, in SQLite."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from venule.biomarkers.dictionary import BIOMARKER_COLUMNS
from venule.filesystem import compute_checksum, fold_name, get_file_signature, sanitise_path
from venule.store import layout
from venule.store.packing import RowCodec
from venule.store.records import IMAGE_STAGE, InputEntry, Record, RecordState, Settings, StoredRow

STORAGE_ERRORS = (OSError, sqlite3.Error)
PACKED_COLUMNS = "packed columns"
"""The property that lists `RowCodec.columns`."""
PAGE_SIZE = 256
READ_RETRY_TIMEOUT_SECONDS = 60
READ_RETRY_INTERVAL_SECONDS = 0.01

SCHEMA = """
CREATE TABLE IF NOT EXISTS settings (id TEXT PRIMARY KEY, settings TEXT NOT NULL);
CREATE TABLE properties (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE records (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stage TEXT NOT NULL,
    state TEXT NOT NULL,
    source TEXT NOT NULL,
    file_name TEXT NOT NULL,
    repeat INTEGER NOT NULL,
    folded_name TEXT,
    position INTEGER NOT NULL,
    entry TEXT NOT NULL,
    size INTEGER,
    content TEXT,
    signature TEXT,
    settings TEXT,
    finished INTEGER,
    waiting INTEGER NOT NULL,
    missing INTEGER NOT NULL,
    added TEXT NOT NULL,
    outdated INTEGER NOT NULL DEFAULT 0,
    UNIQUE (stage, folded_name)
);
CREATE TABLE results (id INTEGER PRIMARY KEY, files TEXT NOT NULL, rows TEXT NOT NULL, numbers BLOB);
CREATE TABLE checksums (path TEXT PRIMARY KEY, stamp TEXT NOT NULL, content TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE journal (source TEXT NOT NULL, target TEXT, doomed TEXT);
CREATE INDEX by_position ON records (position);
CREATE INDEX by_source ON records (source, repeat);
CREATE INDEX by_size ON records (size, position);
CREATE INDEX by_content ON records (content, file_name, position);
CREATE INDEX by_finish ON records (finished);
"""
"""`RunDatabase.save_record` maps each column of `records` to its field of `Record`."""

# In conditions, a unary plus keeps SQLite from choosing that column's index over a more selective one.
IS_IMAGE = f"+stage = '{IMAGE_STAGE}'"
IS_LISTED = f"state = '{RecordState.LISTED}'"
HAS_RESULT = "+finished IS NOT NULL"
IS_LISTED_RESULT = f"{IS_IMAGE} AND {IS_LISTED} AND {HAS_RESULT}"
IS_WITHDRAWN_RESULT = f"{IS_IMAGE} AND NOT {IS_LISTED} AND {HAS_RESULT}"


class FileState(NamedTuple):
    """A file as Venule wrote it. Format 1 stored only the size."""

    size: int
    modified_ns: int | None = None
    checksum: str | None = None

    @classmethod
    def from_file(cls, path: Path, checksum: str | None = None) -> FileState:
        """Describe the file at `path`, which is read unless its `checksum` is given."""
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns, checksum or compute_checksum(path))

    def matches(self, path: Path) -> bool:
        """Return whether `path` is this file. It is read only if its modification time differs."""
        with suppress(OSError):
            if (status := path.stat()).st_size == self.size:
                is_untouched = self.checksum is None or status.st_mtime_ns == self.modified_ns
                return is_untouched or compute_checksum(path) == self.checksum
        return False


class RunDatabase:
    """An open run database. Methods that take SQL are for the `store` package only.

    Args:
        directory: The absolute output directory.
        connection: A connection whose row factory is `sqlite3.Row`.
        is_unlocked_reader: Whether the file system has no locks and another process may be writing.
    """

    def __init__(self, directory: Path, connection: sqlite3.Connection, *, is_unlocked_reader: bool = False) -> None:
        self.directory, self.connection, self._is_unlocked_reader = directory, connection, is_unlocked_reader
        self._name_counters: dict[str, Iterator[int]] = {}

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the block's changes, with any that are uncommitted, or roll them back if it raises."""
        with self.connection:
            if not self.connection.in_transaction:
                self.execute("BEGIN")
            yield

    def create_schema(self) -> None:
        """Create the tables within the caller's transaction, which `executescript` would end."""
        for statement in SCHEMA.split(";\n"):
            self.execute(statement)
        self.set_current_format()

    def set_current_format(self) -> None:
        """Mark tables of the current schema as such, and choose the columns that their results will pack."""
        self.set_property(PACKED_COLUMNS, json.dumps(list(BIOMARKER_COLUMNS)))
        self.execute(f"PRAGMA user_version = {layout.FORMAT_VERSION}")

    @cached_property
    def row_codec(self) -> RowCodec:
        """Encodes and decodes the results of this database."""
        return RowCodec(json.loads(self.get_property(PACKED_COLUMNS) or "[]"))

    def get_format_version(self) -> int:
        """Return the stored format version, which is 0 before the schema exists."""
        return self.fetch_value("PRAGMA user_version")

    def execute(self, statement: str, *parameters: object) -> sqlite3.Cursor:
        """Run a statement on a writable connection."""
        return self.connection.execute(statement, parameters)

    def fetch_value(self, query: str, *parameters: object) -> Any:
        """Return the first column of the first row of `query`, or None."""
        rows = self.fetch_all(query, *parameters)
        return rows[0][0] if rows else None

    def fetch_all(self, query: str, *parameters: object) -> list[Any]:
        """Return the rows of `query`, repeating it if it overlapped a commit on a file system without locks.

        Without locks SQLite takes a live writer's journal for a crashed one's, and can read half-written pages.
        """
        if not self._is_unlocked_reader:
            return self.execute(query, *parameters).fetchall()
        deadline = time.monotonic() + READ_RETRY_TIMEOUT_SECONDS
        while True:
            try:
                data_version = self.execute("PRAGMA data_version").fetchone()[0]
                rows = self.execute(query, *parameters).fetchall()
                if self.execute("PRAGMA data_version").fetchone()[0] == data_version:
                    return rows
                raise sqlite3.OperationalError("the run database changed during every attempt to read it")
            except sqlite3.DatabaseError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(READ_RETRY_INTERVAL_SECONDS)

    def iter_sql_rows(self, columns: str, condition: str, *parameters: object) -> Iterator[sqlite3.Row]:
        """Yield `columns`, which include `position`, of the matching records and their results in table order.

        Pages are fetched one at a time, so that records can be changed meanwhile and no lock is held for long.
        """
        query = (
            f"SELECT {columns} FROM records LEFT JOIN results USING (id) "
            f"WHERE position > ? AND ({condition}) ORDER BY position LIMIT {PAGE_SIZE}"
        )
        position = 0
        while page := self.fetch_all(query, position, *parameters):
            position = page[-1]["position"]
            yield from page

    def iter_records(self, condition: str, *parameters: object) -> Iterator[Record]:
        """Yield the records that meet the SQL `condition`, in table order."""
        return map(_parse_record, self.iter_sql_rows("records.*", condition, *parameters))

    def iter_results(
        self, condition: str, *parameters: object, keep_packed: bool = False
    ) -> Iterator[tuple[Record, list[StoredRow]]]:
        """Yield the records that meet the SQL `condition`, in table order, with `RowCodec.decode_rows` of each."""
        for cells in self.iter_sql_rows("records.*, rows, numbers", condition, *parameters):
            rows = self.row_codec.decode_rows(cells["rows"], cells["numbers"], keep_packed=keep_packed)
            yield _parse_record(cells), rows

    def find_records(self, condition: str, *parameters: object) -> list[Record]:
        """Return the records that meet the SQL `condition`, which an index should serve."""
        return list(map(_parse_record, self.fetch_all(f"SELECT * FROM records WHERE {condition}", *parameters)))

    def count_records(self, condition: str, *parameters: object) -> int:
        """Return how many records meet the SQL `condition`."""
        return self.fetch_value(f"SELECT count(*) FROM records WHERE {condition}", *parameters)

    def has_record(self, condition: str, *parameters: object) -> bool:
        """Return whether any record meets the SQL `condition`."""
        return bool(self.fetch_value(f"SELECT 1 FROM records WHERE {condition} LIMIT 1", *parameters))

    def save_record(self, record: Record) -> None:
        """Insert `record` and set its `id`, or update it."""
        entry = record.entry
        cells = {
            "id": record.id,
            "stage": record.stage,
            "state": record.state,
            "source": escape_surrogates(entry.source),
            "file_name": get_file_name(entry),
            "repeat": record.repeat_index,
            "folded_name": fold_name(entry.name) if record.state is RecordState.LISTED else None,
            "position": record.position,
            "entry": json.dumps(vars(entry)),
            "size": record.size,
            "content": record.checksum,
            "signature": record.signature,
            "settings": record.settings_id,
            "finished": record.completion_index,
            "waiting": record.is_pending,
            "missing": record.is_missing,
            "added": json.dumps(record.user_columns),
            "outdated": record.is_outdated,
        }
        if record.id:
            assignments = ", ".join(f"{name} = :{name}" for name in cells)
            self.connection.execute(f"UPDATE records SET {assignments} WHERE id = :id", cells)
        else:
            statement = f"INSERT INTO records ({', '.join(cells)}) VALUES (:{', :'.join(cells)})"
            record.id = self.connection.execute(statement, cells).lastrowid

    def delete_record(self, record: Record) -> None:
        """Delete `record` and its result, but not its files."""
        for table in ("records", "results"):
            self.execute(f"DELETE FROM {table} WHERE id = ?", record.id)

    def get_next_position(self) -> int:
        """Return the position after every record's."""
        return self.fetch_value("SELECT coalesce(max(position), 0) + 1 FROM records")

    def get_next_completion_index(self) -> int:
        """Return the completion index after every record's."""
        return self.fetch_value("SELECT coalesce(max(finished), 0) + 1 FROM records")

    def load_files(self, record: Record) -> dict[str, FileState]:
        """Return the files of the record's result, by path relative to the output directory."""
        files = json.loads(self.fetch_value("SELECT files FROM results WHERE id = ?", record.id) or "{}")
        return {path: FileState(*state) for path, state in files.items()}

    def load_rows(self, record: Record) -> list[StoredRow]:
        """Return the rows of the record's result, one for each frame."""
        results = self.fetch_all("SELECT rows, numbers FROM results WHERE id = ?", record.id)
        return self.row_codec.decode_rows(*results[0]) if results else []

    def save_result(self, record: Record, rows: Iterable[StoredRow], files: dict[str, FileState]) -> None:
        """Replace the result of a saved `record`."""
        cells = record.id, json.dumps(files, separators=(",", ":")), *self.row_codec.encode_rows(rows)
        self.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", *cells)

    def load_settings(self) -> dict[str, Settings]:
        """Return all settings that were ever used, by id."""
        return {key: Settings(json.loads(text)) for key, text in self.fetch_all("SELECT * FROM settings ORDER BY id")}

    def save_settings(self, settings_id: str, settings: Settings) -> None:
        """Store `settings`, unless `settings_id` is known."""
        text = json.dumps(settings.values, sort_keys=True)
        self.execute("INSERT OR IGNORE INTO settings VALUES (?, ?)", settings_id, text)

    def get_property(self, name: str) -> str | None:
        """Return a value that describes the whole directory, or None if it was never set."""
        return self.fetch_value("SELECT value FROM properties WHERE name = ?", name)

    def set_property(self, name: str, value: str) -> None:
        """Set a value that describes the whole directory."""
        self.execute("INSERT OR REPLACE INTO properties VALUES (?, ?)", name, value)

    def allocate_name(self, preferred_name: str, stage: str = IMAGE_STAGE) -> str:
        """Return a portable form of `preferred_name` that no listed record of `stage` has."""
        name = base_name = sanitise_path(preferred_name, layout.get_max_name_bytes(self.directory))
        while self.has_record("stage = ? AND folded_name = ?", stage, fold_name(name)):
            name = f"{base_name}-{next(self._name_counters.setdefault(base_name, count(2)))}"
        return name

    def get_input_checksum(self, path: str) -> str | None:
        """Return an input's checksum, or None if it is unreadable. It is read only if its size or times changed."""
        if not (file_signature := get_file_signature(path)):
            return None
        query = "SELECT content FROM checksums WHERE path = ? AND stamp = ?"
        checksum = self.fetch_value(query, escape_surrogates(path), str(list(file_signature)))
        if not checksum and Path(path).is_file():
            with suppress(OSError):
                self.save_input_checksum(path, file_signature, checksum := compute_checksum(Path(path)))
        return checksum

    def save_input_checksum(self, path: str, file_signature: Sequence[int], checksum: str) -> None:
        """Cache the `checksum` that the file at `path` has while it keeps `file_signature`."""
        statement = "INSERT OR REPLACE INTO checksums VALUES (?, ?, ?)"
        self.execute(statement, escape_surrogates(path), str(list(file_signature)), checksum)


def escape_surrogates(path: str) -> str:
    """Return `path` as valid Unicode, which SQLite requires and a file name need not be."""
    return path.encode(errors="backslashreplace").decode()


def get_file_name(entry: InputEntry) -> str:
    """Return the last component of the entry's source, which may be another system's path."""
    return escape_surrogates(entry.source.replace("\\", "/").rpartition("/")[2])


def _parse_record(cells: sqlite3.Row) -> Record:
    return Record(
        entry=InputEntry(**json.loads(cells["entry"])),
        position=cells["position"],
        stage=cells["stage"],
        repeat_index=cells["repeat"],
        state=RecordState(cells["state"]),
        size=cells["size"],
        checksum=cells["content"],
        signature=cells["signature"],
        settings_id=cells["settings"],
        completion_index=cells["finished"],
        is_pending=bool(cells["waiting"]),
        is_missing=bool(cells["missing"]),
        is_outdated=bool(cells["outdated"]),
        user_columns={} if cells["added"] == "{}" else json.loads(cells["added"]),
        id=cells["id"],
    )

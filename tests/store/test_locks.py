"""Opening the run database on network file systems."""

import errno
import fcntl
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import pytest

import venule
from tests.store.factories import create_output_directory
from venule.store.directory import build_database_uri, open_for_writing, open_store
from venule.store.locks import lock_corrections
from venule.store.records import Settings


@pytest.fixture
def lockless_file_system(monkeypatch):
    def raise_no_locks(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    for name in ("flock", "lockf"):
        monkeypatch.setattr(fcntl, name, raise_no_locks)


@pytest.mark.usefixtures("lockless_file_system")
def test_run_without_locks_uses_lock_files(study, monkeypatch):
    uris, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **options: uris.append(path) or connect(path, **options))
    assert [row["status"] for row in study.run()] == ["ok"] * 4
    assert {uri.rpartition("&")[2] for uri in uris} == {"nolock=1"}
    with lock_corrections(study.output_directory):
        assert study.exclude("a")
    with open_for_writing(study.output_directory, is_run=True), pytest.raises(venule.UsageError, match=r"run.*delete"):
        study.run()


@pytest.mark.usefixtures("lockless_file_system")
def test_read_without_locks_waits_for_a_concurrent_commit(tmp_path):
    create_output_directory(tmp_path, [])
    is_uncommitted = threading.Event()

    def write():
        with open_for_writing(tmp_path) as database, database.transaction():
            database.execute("PRAGMA cache_size = 1")  # spills uncommitted pages, as a commit in progress does
            for index in range(5000):
                database.save_settings(str(index), Settings({}))
            is_uncommitted.set()
            time.sleep(0.3)

    (writer := threading.Thread(target=write)).start()
    assert is_uncommitted.wait(60)
    with open_store(tmp_path) as store:
        assert len(store.database.load_settings()) == 5001
    writer.join()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PureWindowsPath(r"\\fileserver\eyes\run 1.db"), "file:////fileserver/eyes/run%201.db"),
        (PureWindowsPath(r"C:\eyes\run#1.db"), "file:///C:/eyes/run%231.db"),
        (PurePosixPath("/eyes/50%?.db"), "file:///eyes/50%25%3F.db"),
    ],
)
def test_database_uri_has_an_empty_authority(path, expected):
    assert build_database_uri(path) == expected
    with closing(sqlite3.connect(f"{expected}?mode=memory", uri=True)) as connection:
        assert connection.execute("SELECT 1").fetchall() == [(1,)]

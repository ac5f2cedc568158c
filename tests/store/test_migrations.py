"""Output directories of earlier releases open whole. Each archive was made by its release, from the example image."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import venule
from tests.cli_helpers import read_csv_rows, snapshot_directory
from tests.store.study import Study
from venule.cohort.sync import sync_tables
from venule.reasons import NO_YEARLY_RATE
from venule.store.directory import open_store

ARCHIVE_DIRECTORY = Path(__file__).parents[1] / "stored"
OUTPUT = Path("out")

pytestmark = pytest.mark.usefixtures("cached_workers")


@pytest.fixture
def moved_format_1(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE_DIRECTORY / "0.2.0.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def format_1(moved_format_1, tmp_path):
    """The directory as if it had been made here, and not in /project."""
    with closing(sqlite3.connect("out/.venule/ledger.sqlite")) as connection, connection:
        for column in ("source", "manifest", "entry"):
            connection.execute(f"UPDATE inputs SET {column} = replace({column}, '/project', ?)", (str(tmp_path),))


@pytest.fixture
def format_2(tmp_path, monkeypatch):
    """Image a is corrected and accepted, b accepted, c excluded, dark flagged and accepted, and d withdrawn."""
    shutil.unpack_archive(ARCHIVE_DIRECTORY / "0.3.0-output.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    return Study(lambda path, index: None)


def select_cells(rows, expected_rows):
    """Return `rows` in the columns of `expected_rows`, with each file's path reduced to its name."""
    return [
        {column: row[column].rpartition("/")[2] for column in expected}
        for row, expected in zip(rows, expected_rows, strict=True)
    ]


@pytest.mark.usefixtures("format_1")
def test_format_1_keeps_every_cell_and_file_when_images_are_added():
    original_rows, original_files = read_csv_rows(OUTPUT), snapshot_directory(OUTPUT)
    shutil.copy("photos/a.jpg", "new.jpg")
    venule.run("measure", "new.jpg", OUTPUT)
    *rows, new_row = read_csv_rows(OUTPUT)
    for original, row in zip(original_rows[:2], rows, strict=False):
        assert {name: row[name] for name in original if name not in ("status", "message")}.items() <= original.items()
        assert original["message"] in row["message"]
        assert (row["status"], row["reasons"].split()[0]) == ("flagged", "other_settings")
    assert (len(rows), new_row["status"]) == (3, "ok")
    files = snapshot_directory(OUTPUT)
    assert {name: files[name] for name in original_files if "/" in name}.items() <= original_files.items()
    assert files["kept/results-1.csv"] == original_files["results.csv"]


@pytest.mark.usefixtures("format_1")
def test_format_1_resumes_and_keeps_the_users_edits():
    lines = Path("out/results.csv").read_text().splitlines()
    cells = ("grade", *"ABC")
    Path("out/results.csv").write_text("".join(f"{line},{cell}\n" for line, cell in zip(lines, cells, strict=True)))
    edited_content = Path("out/vessels/photos/a.png").read_bytes()
    Path("out/disc/photos/a.png").write_bytes(edited_content)
    rows = list(venule.run("measure", "list.csv", OUTPUT))
    assert [(row["id"], row["site"], row["grade"], row["status"]) for row in rows] == [
        ("7", "Bern", "A", "ok"),
        ("7", "Bern", "B", "ok"),
        ("8", "Genf", "C", "failed"),
    ]
    assert Path("out/disc/photos/a.png").read_bytes() == edited_content
    assert (rows[0]["disc"], rows[1]["disc"]) == ("disc/photos/a@venule.png", "disc/photos/b.png")
    metadata = json.loads(Path("out/run.json").read_text())
    assert metadata["format_version"] == 4
    assert [settings["version"] for settings in metadata["settings"].values()] == [venule.__version__]


@pytest.mark.usefixtures("moved_format_1")
def test_moved_format_1_lists_each_image_once_and_loses_none():
    original_rows = read_csv_rows(OUTPUT)
    assert [row["path"] for row in venule.run("measure", "list.csv", OUTPUT)] == [row["path"] for row in original_rows]
    withdrawn_rows = read_csv_rows(OUTPUT / "withdrawn.csv")
    assert [row["avr"] for row in withdrawn_rows] == [row["avr"] for row in original_rows[:2]]
    assert all((OUTPUT / row["vessels"]).exists() for row in withdrawn_rows)


@pytest.mark.usefixtures("moved_format_1")
def test_format_1_can_be_reported_and_summarised():
    expected_avr = np.mean([float(row["avr"]) for row in read_csv_rows(OUTPUT)[:2]])
    assert "photos/a.jpg" in venule.report(OUTPUT).read_text()
    assert [row["avr"] for row in venule.summarise(OUTPUT, figures=False)] == [
        pytest.approx(expected_avr, abs=1e-5),
        None,
    ]


def test_format_2_keeps_every_cell_file_and_version_without_its_images(format_2):
    shutil.rmtree("photos")
    tables = {name: format_2.read_table(name) for name in ("results.csv", "withdrawn.csv", "changes.csv")}
    participants, original_files = format_2.read_table("participants.csv"), snapshot_directory(OUTPUT)
    assert sync_tables(OUTPUT) == ([], None)
    # The visits 1 and 2 state no interval, which a note now says.
    tables["changes.csv"][0] |= {"reasons": NO_YEARLY_RATE.code, "message": NO_YEARLY_RATE.sentence}
    for name, original_rows in tables.items():
        assert select_cells(format_2.read_table(name), original_rows) == select_cells(original_rows, original_rows)
    assert format_2.read_table("participants.csv") == participants
    images = {content for name, content in original_files.items() if name.endswith((".png", ".jpg"))}
    assert images <= set(snapshot_directory(OUTPUT).values())
    notes = [version.note for version in format_2.get_row("b").correction.versions]
    assert notes == ["", "first note", "second note", "second note"]
    assert [row["avr"] for row in venule.summarise(OUTPUT, figures=False)] == [
        float(row["avr"] or 0) or None for row in participants
    ]


def test_format_2_summary_from_before_the_latest_run_is_outdated(format_2):
    os.utime("out/.venule/written/participants.csv", (0, 0))
    sync_tables(OUTPUT)
    assert format_2.read_table("participants.csv", "status") == [("outdated",)]


def test_format_2_restores_a_withdrawn_correction_and_binds_acceptances_to_their_masks(format_2):
    Path("list.csv").write_text("path,id,visit,eye\nphotos/b.jpg,007,2,L\nphotos/d.jpg,9,1,L\n")
    results = venule.run("measure", "list.csv", OUTPUT, model="fast")
    assert [(row["review"], row["corrected"]) for row in results] == [(None, None), (None, "fovea")]
    assert "acceptance_outdated" in next(iter(results))["reasons"]


def test_format_2_recovery_never_shows_a_correction_as_the_models_values(format_2):
    original_rows = format_2.read_table()
    format_2.lose_database_and_recover(), sync_tables(OUTPUT)
    assert select_cells(format_2.read_table(), original_rows) == select_cells(original_rows, original_rows)
    format_2.revert("a"), sync_tables(OUTPUT)
    assert format_2.read_table("results.csv", "avr", "reasons")[0] == ("", "result_outdated no_scale")

    Path("list.csv").write_text("path,id,visit,eye\nphotos/a.jpg,007,1,L\n")
    (row,) = venule.run("measure", "list.csv", OUTPUT)
    assert (row["status"], row["fovea_x"]) == ("ok", pytest.approx(float(original_rows[1]["fovea_x"]), abs=5))


def test_later_format_is_refused(format_2):
    with closing(sqlite3.connect("out/.venule/ledger.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(venule.UsageError, match="has format 99"), open_store(OUTPUT):
        pass

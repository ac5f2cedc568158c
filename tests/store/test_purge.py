import os
import subprocess
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

import venule
from tests.cli_helpers import run_cli, snapshot_directory
from venule import reasons
from venule.cohort.sync import sync_tables
from venule.cohort.workers import handlers
from venule.errors import PhotographError
from venule.store import edits
from venule.store.directory import open_store
from venule.tables import write_table


def find_text(text):
    """Return the paths in the output directory, hidden ones included, whose name or content holds `text`."""
    paths = Path("out").rglob("*")
    return [str(path) for path in paths if text in str(path) or (path.is_file() and text.encode() in path.read_bytes())]


def test_purge_leaves_no_trace_of_withdrawn_text_and_changes_no_listed_row(study, write_image):
    for index, name in ((2, "c"), (3, "d")):
        write_image(f"photos/SECRET-DIRECTORY/{name}.jpg", index)
        study.manifest[f"SECRET-DIRECTORY/{name}"] = study.manifest.pop(name) | {"id": "SECRET-ID"}
    for cells in study.manifest.values():
        cells["name"] = "SECRET-NAME"
    study.run("compare")
    study.edit("a", edits.save_note, "SECRET-NOTE"), study.edit("a", edits.save_note, "current note")
    study.accept("a"), study.correct_fovea("b"), study.edit("c", edits.save_note, "SECRET-WITHDRAWN-NOTE")
    venule.summarise("out"), venule.report("out")
    Path("out/.venule/ledger.sqlite").write_bytes(b"SECRET-CORRUPT" * 100)
    venule.recover("out"), study.run("compare")
    study.manifest = {name: study.manifest[name] for name in "ab"}
    for cells in study.manifest.values():
        del cells["name"]
    study.run(), venule.summarise("out")
    before = snapshot_directory(Path("out"))
    assert "out/.venule/ledger.sqlite" in find_text("SECRET")

    listing = run_cli("purge", "out", "--dry-run").stdout
    assert "2 withdrawn input(s):\n  photos/SECRET-DIRECTORY/c.jpg (id SECRET-ID)" in listing
    assert snapshot_directory(Path("out")) == before
    assert "Deleted these" in run_cli("purge", "out", stdin=subprocess.DEVNULL).stdout
    assert find_text("SECRET") == []
    after = snapshot_directory(Path("out"))
    assert all(f"  {name}\n" in listing for name in before.keys() - after.keys())
    assert [name for name in after if after[name] != before[name]] == ["corrections/photos/a@1/correction.json"]

    results = study.run("compare")
    assert (results.counts["image"].reused_count, results.counts["pair"].reused_count) == (2, 1)
    assert study.read_table("results.csv", "review", "review_note", "corrected") == [
        ("accepted", "current note", ""),
        ("", "", "fovea"),
    ]
    assert venule.purge("out").files == []


def test_purge_keeps_a_withdrawn_rows_mask_that_a_listed_row_uses(study):
    study.run()
    del study.manifest["a"]
    Path("photos/copy.jpg").write_bytes(Path("photos/a.jpg").read_bytes() + b"\0")
    study.manifest["copy"] = {"id": "9", "disc_mask": "out/disc/photos/a.png"}
    study.run()
    assert venule.purge("out").inputs == [("photos/a.jpg", "007")]
    assert (sync_tables("out").error, study.run().counts["image"].reused_count) == (None, 4)
    assert Path("out/disc/photos/a.png").exists()


def test_purge_never_deletes_a_file_that_an_edited_table_names(study):
    study.run()
    rows = [row | {"overlay": "overlay/../../photos/a.jpg"} for row in study.read_table()]
    write_table(Path("out/results.csv"), list(rows[0]), rows)
    study.lose_database_and_recover()
    del study.manifest["a"]
    study.run(), venule.purge("out")
    assert Path("photos/a.jpg").exists()


def test_purge_deletes_the_files_of_a_record_that_was_withdrawn_after_recovery(study):
    study.run()
    del study.manifest["a"]
    study.run(), study.lose_database_and_recover()
    del study.manifest["b"]
    study.run(), venule.purge("out")
    assert find_text("photos/b.") == []


@pytest.mark.parametrize("is_planned", [True, False])
def test_purge_deletes_comparisons_from_before_a_recovery(study, is_planned):
    study.run("compare" if is_planned else "measure")
    venule.run("compare", ["photos/c.jpg", "photos/d.jpg"], "out")
    assert "out/earlier/photos/d.jpg" in find_text("photos/d.")
    study.lose_database_and_recover()
    del study.manifest["c"], study.manifest["d"]
    study.run(), venule.purge("out")
    assert find_text("photos/d.") == []


def test_purge_deletes_a_file_that_recovery_took_for_the_users(study):
    study.run()
    os.utime("out/overlay/photos/a.jpg", (time.time() + 60,) * 2)  # as a copy that keeps no times does
    study.lose_database_and_recover()
    study.manifest["a"]["fovea_x"], study.manifest["a"]["fovea_y"] = 300, 250  # so that the overlay changes
    study.run()
    assert study.get_row("a").files["overlay"] == "overlay/photos/a@venule.jpg"
    del study.manifest["a"]
    study.run(), venule.purge("out")
    assert find_text("photos/a.") == []


def test_purge_keeps_the_corrections_of_frames_whose_rerun_failed(study, monkeypatch):
    first, second = (Image.open(f"photos/{name}.jpg") for name in "ab")
    with first, second:
        first.save("frames.tif", save_all=True, append_images=[second.convert("RGB")])
    venule.run("measure", "frames.tif", "out")
    with open_store("out") as store:
        edits.save_note(store.get_row("frames@2"), "second frame")
    Path("out/overlay/frames@1.jpg").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(handlers, "count_frames", Mock(side_effect=PhotographError("unreadable", reasons.UNREADABLE)))
        assert [row["status"] for row in venule.run("measure", "frames.tif", "out")] == ["failed"]
    venule.purge("out")
    rows = venule.run("measure", "frames.tif", "out", retry_failed=True)
    assert [row["review_note"] for row in rows] == [None, "second frame"]


def test_purge_erases_the_former_name_of_a_renamed_image_and_keeps_its_review(study):
    for name in "bc":
        Path(f"photos/{name}.jpg").rename(f"photos/SECRET-{name}.jpg")
        study.manifest[f"SECRET-{name}"] = study.manifest.pop(name)
    study.run("compare"), study.correct_fovea("SECRET-b")
    write_table(Path("out/excluded.csv"), ["path"], [{"path": "photos/SECRET-c.jpg"}])
    sync_tables("out")
    for name in "bc":
        Path(f"photos/SECRET-{name}.jpg").rename(f"photos/{name}.jpg")
        study.manifest[name] = study.manifest.pop(f"SECRET-{name}")
    study.run("compare"), venule.summarise("out", figures=False)
    columns = ("path", "review", "corrected", "fovea_x", "avr")
    expected_rows = study.read_table("results.csv", *columns)

    assert "2 renamed input(s)" in run_cli("purge", "out", stdin=subprocess.DEVNULL).stdout
    assert find_text("SECRET") == ["out/excluded.csv"]
    assert "avr" in study.read_table("participants.csv")[0]
    with Path("out/excluded.csv").open("a") as stream:  # any change makes every line count again
        stream.write("photos/unknown.jpg\n")
    results = study.run("compare")
    assert (results.counts["image"].reused_count, results.counts["pair"].reused_count) == (4, 1)
    assert study.read_table("results.csv", *columns) == expected_rows
    assert venule.purge("out").renamed_inputs == []


def test_report_copy_omits_the_former_name_of_a_renamed_image(study):
    Path("photos/b.jpg").rename("photos/SECRET.jpg")
    study.manifest = {"a": study.manifest["a"], "SECRET": study.manifest["b"]}
    study.run("compare")
    Path("photos/SECRET.jpg").rename("photos/b.jpg")
    study.manifest["b"] = study.manifest.pop("SECRET")
    study.run("compare")
    page = venule.report("out", "copy").read_text()
    paths = {path.relative_to("copy").as_posix() for path in Path("copy").rglob("*")}
    assert "SECRET" not in page + " ".join(paths)
    assert {"preview/photos/a.jpg", "preview/@2.jpg", "earlier/@1.jpg"} <= paths
    assert '"imageKeys":[["photos/a","@2"]]' in page

    write_table(Path("out/excluded.csv"), ["path", "preview"], [{"path": "photos/b.jpg", "preview": "preview/@2.jpg"}])
    sync_tables("out")
    assert study.read_table("results.csv", "review") == [("",), ("excluded",)]

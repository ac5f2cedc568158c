"""Acceptances, exclusions and corrections apply to what the reviewer saw, in every command."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import venule
from tests.cli_helpers import read_pixels
from tests.store.study import CORRECTED_FOVEA
from venule.cohort.correction_pipeline import load_anatomy, load_reviewed_anatomy, locate_image
from venule.cohort.sync import sync_tables
from venule.store import edits
from venule.tables import write_table


def list_codes(row):
    return [reason.code for reason in row.reasons]


def test_excluded_csv_applies_everywhere_once(study, write_image):
    study.run("compare")
    Path("out/excluded.csv").write_text("path\nphotos/a.jpg\nphotos/c.jpg\nphotos/typo.jpg\n")
    assert [row["reasons"] for row in study.run("compare")] == ["photograph_flagged excluded"] * 2
    assert study.read_table("results.csv", "review") == [("excluded",), ("",), ("excluded",), ("",)]
    assert [row["photographs"] for row in venule.summarise("out", figures=False)] == [0, 1, 0, 1]

    study.accept("a")
    write_image("photos/c.jpg", 4)
    assert [row["status"] for row in study.run("compare")] == ["ok", "ok"]
    assert [row["photographs"] for row in venule.summarise("out", figures=False)] == [1, 1, 1, 1]


def test_deleting_a_line_of_excluded_csv_takes_back_only_its_own_exclusion(study):
    study.run()
    study.accept("a"), study.exclude("b")
    Path("out/excluded.csv").write_text("path,preview\nx,preview/photos/a.jpg\nphotos/b.jpg,\nphotos/c.jpg,\ny,\n")
    assert sync_tables("out").notices == [
        "Excluded 2 image(s) that excluded.csv lists.",
        "1 line(s) of excluded.csv match no image.",
    ]
    Path("out/excluded.csv").write_text("path\nphotos/c.jpg\n")
    sync_tables("out")
    assert [row["review"] for row in study.read_table()] == ["accepted", "excluded", "excluded", ""]
    Path("out/excluded.csv").unlink()
    sync_tables("out")
    assert [row["review"] for row in study.read_table()] == ["accepted", "excluded", "", ""]


def test_acceptance_covers_only_the_flags_that_were_shown(study):
    study.run()
    study.accept("a")
    study.manifest["a"]["eye"] = "R"
    study.run()
    row = study.get_row("a")
    assert (row.status, row.verdict, list_codes(row)[0]) == ("flagged", "accepted", "eye_conflict")
    assert study.accept("a")
    assert study.get_row("a").status == "ok"


def test_acceptance_lapses_with_another_model_and_keeps_the_accepted_mask(study):
    study.manifest = {"a": study.manifest["a"]}
    study.run()
    accepted_mask = read_pixels(Path("out/vessels/photos/a.png")) > 0
    study.accept("a")
    study.run(segments=True)
    assert study.get_row("a").verdict == "accepted"

    assert "acceptance_outdated" in " ".join(study.run(model="fast").notices)
    row = study.get_row("a")
    assert (row.verdict, row.is_label, "acceptance_outdated" in list_codes(row)) == ("", True, True)
    image = locate_image(row).image
    assert np.array_equal(load_reviewed_anatomy(row, image).vessels, accepted_mask)
    assert not np.array_equal(load_anatomy(row, image).vessels, accepted_mask)
    study.correct_fovea("a")
    assert study.get_row("a").correction.version.verdict == ""


def test_accepted_ungradable_image_is_measured(study, small_retina):
    Image.fromarray(small_retina // 14).save("photos/a.jpg")
    study.run()
    assert (study.get_row("a").status, "pigment_score" in study.get_row("a").values) == ("flagged", False)
    study.accept("a"), sync_tables("out")
    assert (study.get_row("a").status, "pigment_score" in study.get_row("a").values) == ("ok", True)


def test_manifest_input_supplied_after_a_correction_is_a_named_conflict(study):
    study.run()
    row = study.get_row("a")
    mask_content = Path("out", row.files["disc"]).read_bytes()
    study.edit("a", edits.save_parts, {"disc": row.correction.save_mask(mask_content)})
    Image.fromarray(np.roll(read_pixels(Path("out", row.files["disc"])), 5, axis=1)).save("disc.png")
    study.manifest["a"]["disc_mask"] = "disc.png"
    shown = next(iter(study.run()))
    assert (shown["status"], shown["reasons"].split()[0], shown["own_masks"]) == (
        "flagged",
        "correction_conflict",
        None,
    )
    assert shown["disc_x"] == pytest.approx(row.values["disc_x"], abs=0.1)

    study.revert("a")
    shown = next(iter(study.run()))
    assert (shown["status"], shown["own_masks"]) == ("ok", "disc")
    assert shown["disc_x"] == pytest.approx(row.values["disc_x"] + 5, abs=0.1)


def test_only_a_change_of_anatomy_outdates_a_pair(study):
    study.run("compare")
    study.accept("a"), study.edit("b", edits.save_note, "checked"), study.correct_fovea("c")
    sync_tables("out")
    assert study.read_table("changes.csv", "reasons") == [("",), ("pair_outdated",)]


def test_accepting_a_corrected_row_needs_no_image(study):
    study.run(), study.correct_fovea("a"), sync_tables("out")
    Path("photos/a.jpg").unlink()
    study.accept("a"), sync_tables("out")
    assert study.read_table("results.csv", "status", "corrected", "review")[0] == ("ok", "fovea", "accepted")


def test_reverting_a_correction_after_recovery_shows_the_models_values(study):
    study.run()
    model_row = study.read_table()[0]
    study.correct_fovea("a"), sync_tables("out")
    corrected_row = study.read_table()[0]
    assert float(corrected_row["fovea_x"]) == CORRECTED_FOVEA[0]
    study.lose_database_and_recover(), sync_tables("out")
    assert study.read_table()[0] == corrected_row
    study.revert("a"), sync_tables("out")
    assert study.read_table()[0] == model_row


def test_recovery_retires_a_summary_that_may_predate_an_edit(study):
    study.run(), venule.summarise("out", figures=False), study.exclude("a")
    study.lose_database_and_recover(), sync_tables("out")
    assert study.read_table("participants.csv", "status") == [("outdated",)]


@pytest.mark.parametrize("has_manifest", [True, False])
def test_recovery_keeps_the_users_columns(study, has_manifest):
    run = study.run if has_manifest else lambda: venule.run("measure", "photos", "out")
    run()
    rows = [row | {"grade": index} for index, row in enumerate(study.read_table())]
    write_table(Path("out/results.csv"), list(rows[0]), rows)
    if has_manifest:
        sync_tables("out")
    study.lose_database_and_recover()
    assert [row["grade"] for row in run()] == ["0", "1", "2", "3"]


def test_participant_removed_after_recovery_is_withdrawn(study):
    Path("other.csv").write_text("path,id,eye\nphotos/a.jpg,other site,L\n")
    del study.manifest["a"]
    venule.run("measure", "other.csv", "out"), study.run(), venule.summarise("out", figures=False)
    study.lose_database_and_recover()
    del study.manifest["c"], study.manifest["d"]
    study.run()
    assert study.read_table("participants.csv", "status") == [("outdated",)]
    assert [row["id"] for row in venule.summarise("out", figures=False)] == ["other site", "007"]
    assert study.read_table("withdrawn.csv", "id") == [("7",), ("7",)]

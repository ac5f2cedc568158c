"""Every table follows the store, whatever command changed it."""

import shutil
from pathlib import Path

import pytest

import venule
from tests.cli_helpers import read_csv_rows, run_cli
from venule.cohort.sync import sync_tables
from venule.store.directory import open_store
from venule.store.table_reader import read_change_table, read_result_table
from venule.tables import format_cell, write_table

PAIR_COLUMNS = ("id", "before", "after", "reasons")


def interrupt_after(count):
    def on_progress(completed_count, total_count):
        if completed_count == count:
            raise KeyboardInterrupt

    return on_progress


def test_corrected_manifest_updates_changes_and_retires_the_summary(study):
    study.run("compare")
    venule.summarise("out", figures=False)
    study.run("compare")
    assert [row["id"] for row in study.read_table("participants.csv")] == ["007", "007", "7", "7"]

    for name, cells in zip(
        "abcd", ({"id": "7"}, {"id": "7"}, {"id": "007", "visit": "2023-01-15"}, {"id": "007"}), strict=True
    ):
        study.manifest[name] |= cells
    assert "participants.csv is outdated" in " ".join(study.run().notices)
    assert study.read_table("changes.csv", *PAIR_COLUMNS) == [
        ("7", "photos/a.jpg", "photos/b.jpg", ""),
        ("007", "photos/d.jpg", "photos/c.jpg", "pair_outdated"),
    ]
    assert study.read_table("changes.csv")[1]["calibre_change_artery_pct"] == ""
    assert study.read_table("participants.csv", "status") == [("outdated",)]
    assert Path("out/methods.md").read_text().startswith("# Outdated")
    assert len(study.read_table("kept/participants-1.csv")) == 4
    results = study.run("compare")
    assert ([row["status"] for row in results], results.counts["pair"].reused_count) == (["ok", "ok"], 1)


def test_summary_follows_edits_made_during_a_run(study):
    study.run()
    model_fovea_distance = study.get_row("b").values["crae_df"]
    study.manifest["d"]["camera"] = "other"
    summaries = []

    def review_and_summarise(completed_count, total_count):
        if not summaries:
            study.exclude("a"), study.correct_fovea("b")
            summaries.append(venule.summarise("out", figures=False))

    study.run(on_progress=review_and_summarise)
    excluded, corrected, _, unprocessed = summaries[0]
    assert (excluded["avr"], excluded["message"]) == (None, "no image can be used: excluded")
    assert corrected["crae_df"] == pytest.approx(study.get_row("b").values["crae_df"], rel=1e-5)
    assert corrected["crae_df"] != pytest.approx(model_fovea_distance, rel=0.01)
    assert unprocessed["message"] == "no image can be used: result_outdated"
    assert "1 excluded in review" in Path("out/kept/methods-1.md").read_text()


def test_summary_names_an_unfinished_run(study):
    with pytest.raises(KeyboardInterrupt):
        study.run(on_progress=interrupt_after(3))
    results = venule.summarise("out", figures=False)
    assert len(results) == 3
    for text in (" ".join(results.notices), Path("out/methods.md").read_text()):
        assert "The run is unfinished: 1 listed input(s)" in text
    study.run()
    assert (
        "unfinished"
        not in " ".join(venule.summarise("out", figures=False).notices) + Path("out/methods.md").read_text()
    )


def test_spreadsheet_that_drops_leading_zeros_merges_no_participants(study):
    study.run()
    rows = [row | {"id": int(row["id"]), "avr": 9, "grade": index} for index, row in enumerate(study.read_table())]
    write_table(Path("out/results.csv"), list(rows[0]), rows)
    summary = list(venule.summarise("out", figures=False))
    assert [(row["id"], row["grade"]) for row in summary] == [("007", "0"), ("007", "1"), ("7", "2"), ("7", "3")]
    assert max(row["avr"] for row in summary) < 1


def test_returned_results_never_change(study):
    first_run = study.run()
    left = venule.summarise("out", eyes="left", figures=False)
    right = venule.summarise("out", eyes="right", figures=False)
    del study.manifest["a"]
    assert (len(study.run()), len(first_run), len(first_run.to_pandas())) == (3, 4, 4)
    assert [row["avr"] for row in left] == [row["avr"] for row in first_run]
    assert [row["avr"] for row in right] == [None] * 4


def test_headings_that_differ_in_case_between_manifests_are_one_column(study):
    Path("one.csv").write_text("path,id,visit,age\nphotos/a.jpg,1,1,60\n")
    Path("two.csv").write_text("path,id,Visit,Age\nphotos/b.jpg,2,1,61\nphotos/c.jpg,2,2,62\n")
    venule.run("measure", ["one.csv", "two.csv"], "out")
    assert [(row["visit"], row["age"]) for row in venule.summarise("out", figures=False)] == [
        ("1", "60"),
        ("1", "61"),
        ("2", "62"),
    ]


def test_copied_study_with_a_changed_id_lists_each_image_once(study, tmp_path, tmp_path_factory, monkeypatch):
    study.run()
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy") / "study"))
    study.output_directory = Path("out").resolve()
    study.manifest["a"]["id"] = "8"
    del study.manifest["d"]
    results = study.run()
    assert ([row["id"] for row in results], results.counts["image"].reused_count) == (["8", "007", "7"], 3)


def test_compare_reports_the_counts_of_its_table(study):
    study.manifest["d"]["id"] = "8"
    study.run("compare")
    study.exclude("a")
    output = run_cli("compare", "list.csv", "-o", "out").stdout
    assert "\n1 pair: 0 ok, 1 flagged, 0 failed\n2 unpaired images: 2 one_visit\n" in output
    assert len(study.read_table("changes.csv")) == 3


def test_named_pair_stays_until_one_of_its_images_is_withdrawn(study):
    study.run()
    (pair,) = venule.run("compare", ["photos/a.jpg", "photos/c.jpg"], "out")
    assert (pair["before"], pair["status"]) == ("photos/a.jpg", "ok")
    assert [row["after"] for row in study.run("compare")] == [f"photos/{name}.jpg" for name in "bdc"]
    del study.manifest["c"]
    study.run()
    assert study.read_table("changes.csv", "after", "reasons") == [("photos/b.jpg", ""), ("photos/d.jpg", "one_visit")]


def test_column_tables_equal_the_csv_files(study):
    study.run("compare"), study.correct_fovea("a"), sync_tables("out")
    with open_store("out") as store:
        tables = {"results.csv": read_result_table(store), "changes.csv": read_change_table(store)}
    for name, table in tables.items():
        columns = table.texts | {column: values.tolist() for column, values in table.numbers.items()}
        rows = [
            {column: format_cell(columns[column][index]) for column in table.columns} for index in range(len(table))
        ]
        assert rows == read_csv_rows(Path("out", name))

from functools import partial

import numpy as np
import pytest

import venule
from tests.cli_helpers import read_csv_rows, run_cli
from tests.store.factories import create_output_directory

summarise = partial(venule.summarise, figures=False)

COLUMNS = ("path", "id", "Visit", "age", "iop", "reasons", "eye", "quality", "camera", "avr", "avr_se", "crae_px")
ROWS = [
    ("a", "007", "1", "61", "14", "", "L", 0.9, "One", 0.6, 0.03, 10.0),
    ("b", "007", "1", "61", "14", "", "L", 0.7, "One", 0.7, 0.04, 12.0),
    ("c", "007", "1", "", "21", "", "R", 0.85, "One", 0.85, 0.06, None),
    ("d", "007", "2", "63", "15", "poor_quality", "L", 0.1, "One", 5.0, 1.0, 99.0),
    ("e", "=8", "1", "50", "16", "", "L", 0.9, "One", 0.5, 0.02, 10.0),
    ("f", "=8", "1", "50", "", "", "R", 0.95, "Two|<b>", 0.6, 0.02, 30.0),
    ("g", "9", "1", "", "18", "", "R", 0.9, "One", 0.7, 0.02, 10.0),
    ("h", "#N/A", "1", "", "19", "", "R", 0.9, "One", 0.7, 0.02, 10.0),
]


@pytest.fixture
def output_directory(tmp_path):
    settings = {
        "version": "0.3.0",
        "vessels model": "ab" * 32,
        "vessels model's name": "/home/someone/tuned/model.onnx",
    }
    create_output_directory(tmp_path, (dict(zip(COLUMNS, row, strict=True)) for row in ROWS), settings)
    (tmp_path / "excluded.csv").write_text("path\ng\n")
    return tmp_path


def test_eyes_have_equal_weight_whatever_their_image_counts(output_directory):
    both_eyes, flagged, two_cameras, excluded = summarise(output_directory)
    assert [both_eyes[name] for name in ("id", "visit", "age", "eyes", "photographs")] == ["007", "1", "61", "L R", 3]
    assert (both_eyes["avr"], both_eyes["crae_px"]) == pytest.approx((0.75, 11))
    assert both_eyes["avr_se"] == pytest.approx(np.hypot(0.025, 0.06) / 2, rel=1e-4)
    assert (flagged["avr"], flagged["left_out"], flagged["message"]) == (None, 1, "no image can be used: poor_quality")
    assert (two_cameras["avr"], two_cameras["crae_px"]) == (0.55, None)
    assert two_cameras["message"] == "no lengths in pixels: the cameras differ"
    assert (excluded["avr"], read_csv_rows(output_directory / "participants.csv")[2]["id"]) == (None, "'=8")


@pytest.mark.parametrize(("rule", "expected"), [("better", [0.85, 0.6]), ("left", [0.65, 0.5]), ("right", [0.85, 0.6])])
def test_eye_rule_selects_one_eye(output_directory, rule, expected):
    assert [row["avr"] for row in summarise(output_directory, rule) if row["avr"]] == pytest.approx(expected)


def test_column_that_differs_between_eyes_follows_the_eye_rule(output_directory):
    rows = list(summarise(output_directory, "right"))
    assert [(row["age"], row["iop"]) for row in rows] == [("61", "21"), ("63", None), ("50", None), (None, "18")]
    both_eyes = next(iter(summarise(output_directory)))
    assert both_eyes["iop"] == "17.5"  # the left eye's two images count as one
    assert both_eyes["message"].startswith("the images differ in iop")


def test_participant_without_a_usable_image_keeps_the_camera_and_quality(output_directory):
    rows = [(row["camera"], row["quality"]) for row in summarise(output_directory)]
    assert rows[1:] == [("One", 0.1), ("One; Two|<b>", 0.925), ("One", 0.9)]


def test_field_types_are_never_pooled(tmp_path):
    cells = [("1", "", 0.6), ("1", "ultra_wide", 0.9), ("2", "standard", 0.7)]
    rows = ({"path": f"{avr}", "id": id_, "eye": "L", "field_type": name, "avr": avr} for id_, name, avr in cells)
    results = summarise(create_output_directory(tmp_path, rows))
    assert [(row["field_type"], row["avr"]) for row in results] == [("standard", 0.6), ("standard", 0.7)]
    assert "Only standard-field images are summarised" in " ".join(results.notices)
    assert "1 of another field type). Only standard-field photographs" in (tmp_path / "methods.md").read_text("utf-8")
    assert [row["avr"] for row in summarise(tmp_path, field_type="ultra_wide")] == [0.9, None]


def test_ultra_wide_cohort_needs_no_option(tmp_path):
    cells = {"path": "a", "id": "1", "field_type": "ultra_wide", "avr": 0.9, "reasons": "laser_colours"}
    create_output_directory(tmp_path, [cells])
    assert [row["avr"] for row in summarise(tmp_path)] == [0.9]
    text = (tmp_path / "methods.md").read_text("utf-8")
    assert "Only ultra-widefield photographs were used." in text
    assert "| Pigment score | 1 | laser_colours |" in text


def test_refused_axial_length_is_not_averaged_and_a_partial_correction_is_named(tmp_path):
    corrected = {"eye": "L", "axial_length_mm": 23, "axial_length_factor": 0.94, "microns_per_pixel": 9.4}
    rows = [
        {"path": "a", "id": "1"} | corrected,
        {"path": "b", "id": "1", "eye": "R", "axial_length_mm": 230, "reasons": "bad_axial_length"},
        {"path": "c", "id": "2"} | corrected,
        {"path": "d", "id": "2", "eye": "R", "axial_length_mm": "", "microns_per_pixel": 10.0},
    ]
    refused, partial = summarise(create_output_directory(tmp_path, rows))
    assert (refused["axial_length_mm"], refused["message"]) == ("23", None)
    assert partial["message"] == "lengths in microns are corrected for axial length in only some of the images"


def test_text_with_separators_stays_in_its_cell(tmp_path):
    create_output_directory(tmp_path, [{"path": "a", "id": "1", "note": "nan\nb", "site": 'x, "y"', "avr": 0.7}])
    assert [(row["note"], row["site"], row["avr"]) for row in summarise(tmp_path)] == [("nan\nb", 'x, "y"', 0.7)]


def test_methods_page_counts_used_and_omitted_images(output_directory):
    (output_directory / "excluded.csv").write_text("path,frame\nb,\ng,\n")
    assert "Left out 4 of 8" in run_cli("summarise", output_directory, "--no-figures").stdout
    text = (output_directory / "methods.md").read_text()
    assert "Venule 0.3.0" in text
    assert "Of 8 photographs from 3 participants, 4 photographs from 2 participants at 2 visits were used" in text
    assert "1 flagged by the automatic checks, 2 excluded in review, 1 without a participant" in text
    assert "The number of participants with a value was 2 for AVR." in text
    assert "| poor_quality | 1 | 0 |" in text
    assert "| excluded | 2 | 1 |" in text
    assert "| AVR | 2 | 0.175 |" in text
    assert "| vessels | tuned | abababababababab |" in text
    assert r"camera: Two\|\<b> |" in text
    assert "| 0.6, n = 1 |" in text
    assert "someone" not in text


def test_foreign_file_is_refused_and_an_edited_one_is_kept(output_directory):
    (methods := output_directory / "methods.md").write_text("the user's")
    with pytest.raises(venule.UsageError, match="not written by Venule"):
        summarise(output_directory)
    methods.unlink()
    summarise(output_directory)
    methods.write_text("reworded")
    summarise(output_directory)
    assert (output_directory / "kept/methods-1.md").read_text() == "reworded"


def test_missing_id_column_is_named(tmp_path):
    create_output_directory(tmp_path, [{"path": "a", "avr": 0.7}])
    assert "has no id column" in run_cli("summarise", tmp_path, expected_status=2).stderr

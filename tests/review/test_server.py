"""The review server's routes, without a browser, and `venule export`."""

import json
import re
import shutil
import uuid
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image

import venule
from tests.cli_helpers import read_csv_rows, read_pixels, run_cli, start_cli, wait_until
from tests.review.phantom_eye import (
    FOVEA,
    NARROW_ARTERY,
    VEIN_WIDTHS,
    WIDEST_ARTERY,
    WIDEST_VEIN,
    get_spoke_point,
)
from tests.store.factories import create_output_directory
from venule.biomarkers.equivalents import apply_knudtson_formula
from venule.evaluation.datasets import load_examples
from venule.review.server import create_app
from venule.review.server_state import MAX_INLINE_SYNC_ROWS, ServerState


class Tab:
    """A page that is open on a server: it remembers the tokens that it was rendered with."""

    def __init__(self, state):
        self.state, self.client, self.id = state, create_app(state, "secret").test_client(), uuid.uuid4().hex
        page = self.client.get("/secret/").text
        images = json.loads(re.search(r'<script id="data".*?>(.*?)</script>', page)[1])["tables"]["images"]
        self.tokens = dict(zip(images["keys"], images["tokens"], strict=True))

    def edit(self, action, *points, key="eye", expected_status=200, **fields):
        body = {"action": action, "key": key, "token": self.tokens[key], "tab": self.id, "id": uuid.uuid4().hex}
        response = self.client.post("/secret/edit", json=body | {"points": points} | fields)
        assert response.status_code == expected_status, response.text
        return response.json

    def get(self, route, **parameters):
        return self.client.get(f"/secret/{route}", query_string=parameters).json


@pytest.fixture
def connect():
    states = {}

    def open_page(directory):
        if directory not in states:
            states[directory] = ServerState(directory, print)
        return Tab(states[directory])

    yield open_page
    for state in states.values():
        state.close()


def build_circle(centre, radius):
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    return (centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])).tolist()


def test_swapping_twice_and_exchanging_neighbours(output_directory, connect):
    tab, original = connect(output_directory), read_csv_rows(output_directory)[0]
    for _ in range(2):
        tab.edit("swap", get_spoke_point(WIDEST_ARTERY))
    assert read_csv_rows(output_directory)[0] == original
    for spoke_index in (WIDEST_ARTERY, WIDEST_VEIN):
        cells = tab.edit("swap", get_spoke_point(spoke_index))["summaries"][0]["cells"]
    assert cells["crae_px"] == pytest.approx(apply_knudtson_formula([6, 7, 8, 9, 10, 15], "artery"), rel=0.02)
    assert cells["crve_px"] == pytest.approx(apply_knudtson_formula([9, 10, 11, 12, 14, 16], "vein"), rel=0.02)


def test_a_vein_painted_as_an_artery_counts_only_in_crae(output_directory, connect):
    stroke = [get_spoke_point(WIDEST_VEIN, distance) for distance in (60, 400)]
    cells = connect(output_directory).edit("artery", *stroke, width=7)["summaries"][0]["cells"]
    assert cells["crae_px"] == pytest.approx(apply_knudtson_formula([7, 8, 9, 10, 15, 16], "artery"), rel=0.02)
    remaining_widths = [width for width in VEIN_WIDTHS if width != 15]
    assert cells["crve_px"] == pytest.approx(apply_knudtson_formula(remaining_widths, "vein"), rel=0.02)


def test_impossible_and_empty_edits_record_nothing(output_directory, connect):
    tab = connect(output_directory)
    tab.edit("fovea", FOVEA)
    tab.edit("eye", eye="L")
    original = read_csv_rows(output_directory)
    for action, points, expected_message in (
        ("fovea", [(520, 512)], "0.1 disc diameters"),
        ("fovea", [(5, 5)], "outside the field of view"),
        ("disc", build_circle(FOVEA, 60), "0.0 disc diameters"),
        ("disc", build_circle((512, 512), 4), "that disc"),
        ("cup", build_circle((200, 512), 20), "outside the disc"),
        ("swap", [(512, 1)], "no vessel"),
        ("swap", [], "`points`"),
        ("rotate", [], "`action`"),
    ):
        assert expected_message in tab.edit(action, *points, expected_status=400)["error"]
    assert tab.edit("erase", (5, 5), (30, 30), width=20)["message"] == "nothing changed"
    assert tab.edit("eye", eye="L")["message"] == "nothing changed"
    assert read_csv_rows(output_directory) == original

    tab.edit("cup", *build_circle((512, 512), 40))
    assert "of the cup lies outside" in tab.edit("disc", *build_circle((552, 512), 60))["message"]


def test_a_retried_request_is_applied_once_and_another_tabs_undo_needs_confirming(output_directory, connect):
    first, second = connect(output_directory), connect(output_directory)
    for _ in range(2):
        first.edit("swap", get_spoke_point(WIDEST_ARTERY), id="same")
    assert "vessels, was made in another tab" in second.edit("undo", expected_status=409)["error"]
    assert read_csv_rows(output_directory)[0]["corrected"] == "artery_vein"
    second.edit("undo")
    assert read_csv_rows(output_directory)[0]["corrected"] == ""


def test_an_edit_of_a_replaced_image_is_refused(output_directory, connect):
    tab, study = connect(output_directory), output_directory.parent
    Image.fromarray(read_pixels(study / "eye.png") // 10 * 9).save(study / "eye.png")
    venule.run("measure", study / "list.csv", output_directory, workers=1)
    assert tab.get("updates")["generation"] is None
    assert "was replaced" in tab.edit("swap", get_spoke_point(WIDEST_ARTERY), expected_status=409)["error"]
    tab.edit("verdict", verdict="excluded", isSet=True, expected_status=409)
    assert [(row["review"], row["corrected"]) for row in read_csv_rows(output_directory)] == [("", "")] * 2


def test_a_missing_image_keeps_its_correction_and_can_be_accepted_or_excluded(output_directory, connect):
    tab = connect(output_directory)
    corrected = tab.edit("swap", get_spoke_point(WIDEST_ARTERY))["summaries"][0]["cells"]
    tab.get("image", key="other")  # evicts the cached image
    (output_directory.parent / "eye.png").unlink()
    assert "not corrected" in tab.get("image", key="eye")["obstacle"]
    accepted = tab.edit("verdict", verdict="accepted", isSet=True)["summaries"][0]["cells"]
    assert (accepted["status"], accepted["avr"]) == ("ok", corrected["avr"])
    tab.edit("verdict", verdict="excluded", isSet=True)
    assert read_csv_rows(output_directory)[0]["review"] == "excluded"


def test_edits_reach_a_table_that_could_not_be_replaced(output_directory, connect, monkeypatch):
    tab, replace_file = connect(output_directory), Path.replace

    def replace_unless_open(source, target):
        if Path(target).name == "results.csv":
            raise PermissionError(13, "Permission denied")  # as on Windows, while a spreadsheet has it open
        return replace_file(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_unless_open)
        tab.edit("note", note="checked")
        assert "results.csv" in tab.get("updates")["tableError"]
        assert read_csv_rows(output_directory)[0]["review_note"] == ""
    wait_until(lambda: tab.get("updates")["tableError"] is None)
    assert read_csv_rows(output_directory)[0]["review_note"] == "checked"
    assert tab.get("updates")["generation"] == 0


def test_a_large_cohorts_table_is_written_in_the_background(tmp_path, connect):
    rows = [{"path": f"eye{index}.jpg", "quality": 0.9} for index in range(MAX_INLINE_SYNC_ROWS + 1)]
    create_output_directory(directory := tmp_path / "out", rows)
    tab = connect(directory)
    tab.edit("verdict", key="eye7", verdict="excluded", isSet=True)
    assert '"review":"excluded"' in tab.client.get("/secret/").text
    wait_until(lambda: [row["path"] for row in read_csv_rows(directory) if row["review"]] == ["eye7.jpg"])
    assert tab.get("updates")["generation"] == 0


def test_only_local_requests_with_the_token_get_only_displayed_files(output_directory, connect):
    client = connect(output_directory).client
    shutil.copy(output_directory / "preview/eye.jpg", output_directory / "preview/unlisted.jpg")

    def get_status(path, **headers):
        with client.get(path, headers=headers) as response:
            return response.status_code

    assert (get_status("/secret/preview/eye.jpg"), get_status("/secret/", Host="localhost:8000")) == (200, 200)
    assert {get_status("/"), get_status("/wrong/")} == {403}
    assert {get_status("/secret/", Host="clinic.example"), get_status("/secret/", Origin="http://a.example")} == {403}
    paths = (
        "preview/unlisted.jpg",
        "results.csv",
        ".venule/ledger.sqlite",
        "%2e%2e/eye.png",
        "segments?path=results.csv",
    )
    assert {get_status(f"/secret/{path}") for path in paths} == {404}


def test_review_command_serves_on_loopback(output_directory):
    with start_cli("review", output_directory, "--no-browser") as server:
        try:
            url = next(match[0] for line in server.stdout if (match := re.search(r"http://\S+", line)))
            assert url.startswith("http://127.0.0.1:")
            with urlopen(url) as response:
                assert b"<title>Venule review</title>" in response.read()
        finally:
            server.kill()


def test_corrections_survive_a_move_and_are_exported_under_one_pseudonym(output_directory, connect, tmp_path):
    tab = connect(output_directory)
    for spoke_index in (WIDEST_ARTERY, NARROW_ARTERY):
        tab.edit("swap", get_spoke_point(spoke_index))
    tab.edit("verdict", key="other", verdict="accepted", isSet=True)
    moved = output_directory.parent.rename(tmp_path / "moved")
    (moved / "eye.png").rename(moved / "MRN7.png")
    (moved / "list.csv").write_text((moved / "list.csv").read_text().replace("eye.png", "MRN7.png"))
    rows = list(venule.run("measure", moved / "list.csv", moved / "out", microns_per_pixel=12, workers=1))
    assert rows[0]["crae_um"] == pytest.approx(12 * apply_knudtson_formula([7, 8, 9, 10, 5], "artery"), rel=0.02)

    run_cli("export", moved / "out", "-o", labels := tmp_path / "labels")
    texts = [*map(str, labels.rglob("*")), *(path.read_text() for path in labels.glob("*.csv"))]
    assert [text for text in texts if "MRN7" in text] == []
    examples = load_examples(labels, "train", ("artery",))
    assert (len(examples), len({example.subject for example in examples})) == (2, 1)
    for row in rows:
        (example,) = (example for example in examples if row["checksum"].partition("-")[0] in example.path.name)
        assert np.array_equal(read_pixels(example.files["av"]), read_pixels(moved / "out" / row["artery_vein"]))


def test_export_has_the_accepted_masks_after_a_rerun_with_others(output_directory, connect, tmp_path):
    study = output_directory.parent
    accepted = read_pixels(output_directory / "artery_vein/eye.png")
    connect(output_directory).edit("verdict", verdict="accepted", isSet=True)
    changed = read_pixels(study / "classes.png").copy()
    changed[:200] = 0
    Image.fromarray(changed).save(study / "classes.png")
    venule.run("measure", study / "list.csv", output_directory, workers=1)
    assert not np.array_equal(read_pixels(output_directory / "artery_vein/eye.png"), accepted)
    assert venule.export_labels(output_directory, tmp_path / "labels") == (1, [])
    assert np.array_equal(read_pixels(next(tmp_path.glob("labels/av/*.png"))), accepted)

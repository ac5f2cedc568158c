"""The Python interface to a cohort, and to single results."""

import dataclasses
import runpy
from pathlib import Path

import onnx
import pytest

import venule
from tests.cli_helpers import read_csv_rows, read_pixels
from venule.models import predictors
from venule.models.card import METADATA_KEY
from venule.models.registry import resolve_model_path


class EmptyPredictor(predictors.Predictor):
    def compute_probabilities(self, inputs):
        return 0 * inputs[None, ..., 0]


def test_results_have_a_length_typed_cells_and_a_dataframe(write_images, output_directory):
    (manifest := write_images("a.jpg") / "list.csv").write_text("id,path,note\n007,a.jpg,=1\n008,b.jpg,NA\n")
    results = venule.run("measure", manifest, output_directory, segments=True)
    measured, missing = results
    assert (len(results), measured["id"], measured["note"]) == (2, "007", "=1")
    assert (missing["avr"], missing["reasons"]) == (None, "file_missing")
    assert (measured["reasons"].split()[-1], "scale" in (measured["message"] or "")) == ("no_scale", False)
    frame = results.to_pandas()
    assert (list(frame["id"]), list(frame["note"]), frame["avr"][0]) == (["007", "008"], ["=1", "NA"], measured["avr"])
    assert list(frame.columns[:7]) == ["path", "frame", "id", "note", "status", "reasons", "message"]
    assert list(frame.columns).index("avr") < 15
    assert repr(results) == f"Results({str(output_directory / 'results.csv')!r}, 2 rows, 1 ok, 1 failed)"


@pytest.mark.parametrize(
    ("command", "options", "expected_message"),
    [
        ("mesure", {}, "no command 'mesure'"),
        ("segment", {"segments": True}, "no option segments"),
        ("segment", {"workers": 0}, "`workers` must be at least 1, got 0"),
        ("segment", {"timeout": -1}, "`timeout` must be above 0 seconds, got -1"),
    ],
)
def test_invalid_argument_is_named(write_images, output_directory, command, options, expected_message):
    with pytest.raises(venule.UsageError, match=expected_message):
        venule.run(command, write_images("a.jpg"), output_directory, **options)
    assert not output_directory.exists()


@pytest.mark.parametrize("function_name", ["segment", "measure", "enhance"])
def test_result_has_a_short_repr_a_jpeg_and_can_be_saved(small_retina, tmp_path, function_name):
    result = getattr(venule, function_name)(small_retina)
    assert len(repr(result)) < 200
    assert result._repr_jpeg_().startswith(b"\xff\xd8")
    result.save(tmp_path)
    assert len(read_pixels(tmp_path / "overlay.jpg")) == len(small_retina)
    assert float(read_csv_rows(tmp_path / "result.csv")[0]["quality"]) == pytest.approx(result.quality, abs=1e-5)


def test_model_card_selects_only_a_registered_predictor(tmp_path, monkeypatch, small_retina):
    def write_model(predictor_name):
        graph, card = onnx.load(resolve_model_path("unet")), predictors.open_model("unet").card
        card = dataclasses.replace(card, predictor=predictor_name, format_version=3)
        onnx.helper.set_model_props(graph, {METADATA_KEY: card.to_json()})
        onnx.save(graph, tmp_path / f"{predictor_name}.onnx")
        return tmp_path / f"{predictor_name}.onnx"

    monkeypatch.setitem(predictors.PREDICTOR_CLASSES, "empty", EmptyPredictor)
    assert not venule.segment(small_retina, write_model("empty")).mask.any()
    with pytest.raises(venule.UsageError, match="upgrade Venule"):
        venule.segment(small_retina, write_model("os"))


def test_example_script_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(Path(__file__).parents[2] / "examples/cohort.py", run_name="__main__")
    assert "calibre of the arteries" in capsys.readouterr().out
    assert [row["id"] for row in read_csv_rows(tmp_path / "example/out/participants.csv")] == ["001", "001"]

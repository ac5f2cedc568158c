"""Every network runs inside the call, with the caller's models, and a result never changes afterwards."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import venule
from venule.anatomy import quality_control
from venule.models import predictors
from venule.models.registry import resolve_model_path


@pytest.fixture
def model_loads(monkeypatch):
    """Record the role, model, device and threads of each load, and serve it from the CPU."""
    loads, load_model_for_role = [], predictors.load_model_for_role

    def record_load(role, model, device, threads):
        loads.append((role, model, device, threads))
        return load_model_for_role(role, model)

    monkeypatch.setattr(predictors, "load_model_for_role", record_load)
    return loads


def test_quality_control_uses_the_callers_models_device_and_threads(small_retina, model_loads, monkeypatch):
    monkeypatch.setattr(quality_control, "MAX_BACKGROUND_ROUGHNESS", 0)  # so that it needs the disc's diameter
    landmark_model = resolve_model_path("landmarks")
    venule.measure(small_retina, "matched-filter", landmark_model=landmark_model, device="cuda", threads=3)
    assert {load[2:] for load in model_loads} == {("cuda", 3)}
    assert [model for role, model, *_ in model_loads if role == "vessels"] == ["matched-filter", "venule"]
    assert [model for role, model, *_ in model_loads if role == "landmarks"] == [landmark_model] * 2


def test_result_runs_no_model_and_ignores_later_changes_to_its_inputs(small_retina, model_loads):
    pixels, extras = small_retina.copy(), ("probability", "segments")
    result = venule.measure(pixels)
    load_count = len(model_loads)
    anatomy = replace(result.anatomy, artery=result.artery.copy())
    remeasured = venule.measure(venule.Photograph(pixels), anatomy=anatomy)
    expected = venule.measure(small_retina, anatomy=result.anatomy)

    pixels[:], anatomy.artery[:] = 0, False
    result.biomarkers.clear()
    files, expected_files = result.encode_files(extras), expected.encode_files(extras)
    assert files == expected_files | {"probability.png": files["probability.png"]}
    assert remeasured.encode_files(extras) == expected_files
    assert result.biomarkers == remeasured.biomarkers == expected.biomarkers
    assert (remeasured.vessels, remeasured.quality, len(model_loads)) == (None, None, load_count)


@pytest.mark.parametrize("function", [venule.segment, lambda pixels: venule.enhance(pixels, "classical")])
def test_overlay_ignores_reuse_of_the_input_buffer(small_retina, function):
    result = function(pixels := small_retina.copy())
    pixels[:] = 0
    assert np.array_equal(result.overlay(), function(small_retina).overlay())


TELEMETRY_SCRIPT = """
import os, sys

class ImportRecorder:
    def find_spec(name, *_):
        if name == "onnxruntime":
            print("onnxruntime", os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.meta_path.insert(0, ImportRecorder)
from venule.models.predictors import open_model
print("imported", os.environ.get("ORT_DISABLE_TELEMETRY"))
open_model("disc")
"""


def test_telemetry_is_disabled_before_onnxruntime_is_imported_and_not_by_an_import():
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    output = subprocess.check_output([sys.executable, "-c", TELEMETRY_SCRIPT], env=environment, text=True)
    assert output.splitlines() == ["imported None", "onnxruntime 1"]

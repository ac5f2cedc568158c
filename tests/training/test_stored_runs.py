"""Models and training runs of earlier releases. Each archive was made by its release, from the example image."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import venule
from tests.cli_helpers import read_pixels
from venule.evaluation.fingerprint import load_fingerprints
from venule.models.card import FORMAT_3_NARROWING
from venule.models.predictors import open_model
from venule.training.checkpoint import read_progress

ARCHIVES = Path(__file__).parents[1] / "stored"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVES / "0.2.0.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def resume(run, **options):
    """Resume `run`, and return its card and the steps that were taken."""
    steps = []
    card = venule.train("venule", "labels", run, on_step=lambda progress: steps.append(progress.step), **options)
    return card, steps


def test_models_of_format_2_give_their_stored_outputs():
    assert open_model("first").card.format_version == 2
    assert (venule.segment("photos/a.jpg", "first").mask == read_pixels(Path("first/answer.png"))).mean() > 0.998
    restored = venule.enhance("photos/a.jpg", "diffusion").pixels[150:250, 150:250]
    assert np.abs(restored.astype(int) - read_pixels(Path("diffusion/answer.png"))).max() <= 1


def test_model_of_format_1_gives_its_stored_output_and_can_be_fine_tuned():
    shutil.unpack_archive(ARCHIVES / "0.1.0.zip")
    assert open_model("one").card.format_version == 1
    assert (venule.segment("photos/a.jpg", "one").mask == (read_pixels(Path("one/answer.png")) > 0)).mean() > 0.998
    assert venule.train("venule", "labels", "tuned", recipe="tiny.toml", init="one").validation_dice > 0.39


@pytest.mark.parametrize("init", ["first", "venule"])
def test_stopped_run_of_format_1_resumes_with_its_own_recipe(init):
    """A shipped model may have been replaced since the run began from it."""
    card, steps = resume("stopped", recipe="tiny.toml", init=init)
    assert steps == list(range(5, 13))
    assert card.recipe["network"] == {"widths": [4, 4]}
    assert read_progress(Path("stopped/checkpoint.safetensors")).format_version == 3


def test_stopped_run_of_format_1_refuses_other_settings():
    with pytest.raises(venule.UsageError, match=r"other settings \(seed\)"):
        resume("stopped", recipe="tiny.toml", init="first", changes={"seed": 5, "steps": 12})
    with pytest.raises(venule.UsageError, match=r"other settings \(init\)"):
        resume("stopped", recipe="tiny.toml")


def test_stopped_run_of_format_2_resumes_to_the_weights_that_its_release_reached():
    shutil.unpack_archive(ARCHIVES / "0.3.0-run.zip")
    card, steps = resume("stopped-0.3.0", recipe="0.3.0.toml")
    assert steps == list(range(5, 13))
    assert (card.prune, card.narrowing) == (True, FORMAT_3_NARROWING)
    actual, expected = (load_file(f"stopped-0.3.0/{name}.safetensors") for name in ("model", "expected"))
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)


def test_repeating_a_finished_run_removes_the_fingerprints_from_its_model_file():
    resume("stopped", recipe="tiny.toml", init="first")
    shutil.copy("first/model.onnx", "stopped")  # as an earlier release wrote it
    assert open_model("stopped").card.fingerprints
    card, steps = resume("stopped", recipe="tiny.toml", init="first")
    assert (steps, card.fingerprints) == ([], [])
    assert load_fingerprints(open_model("stopped"))

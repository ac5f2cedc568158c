"""Custom networks, and the rule that only the user can name code to import."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.cli_helpers import read_csv_rows, read_pixels, run_cli
from venule import UsageError, train

NETWORK_SOURCE = """
import pathlib
from torch import nn

pathlib.Path("imported").touch()

class Net(nn.Sequential):
    def __init__(self, channels, outputs):
        super().__init__(nn.Conv2d(channels, 8, 7, padding=3), nn.ReLU(), nn.Conv2d(8, outputs, 3, padding=1))

class Halving(nn.Conv2d):
    def __init__(self, channels, outputs):
        super().__init__(channels, outputs, 2, 2)
"""
STUDY = """
title = "Mine"
[[grid]]
title = "Against another tool"
methods = ["mine:Net"]
variants."" = { steps = 40, patch = 32 }
train_on = ["own"]
score_on = ["own"]
predictions = { external = "masks" }
baseline = "external"
"""


@pytest.fixture
def working_directory(tmp_path):
    (tmp_path / "mine.py").write_text(NETWORK_SOURCE)
    return tmp_path


def test_trained_model_runs_without_its_code_or_torch(working_directory, labelled_dataset):
    run_cli("train", "mine:Net", "--data", labelled_dataset, "-o", "run", "--steps", "60", cwd=working_directory)
    (working_directory / "imported").unlink()
    script = (
        "import sys, venule; "
        f"dice = venule.evaluate({str(labelled_dataset)!r}, 'run')['dice'].value; "
        "print(dice, bool({'torch', 'mine'} & sys.modules.keys()))"
    )
    dice, has_imported = subprocess.check_output(
        [sys.executable, "-c", script], cwd=working_directory, text=True
    ).split()
    assert (float(dice) > 0.5, has_imported) == (True, "False")


def test_model_file_never_causes_an_import(working_directory, labelled_dataset, monkeypatch):
    monkeypatch.chdir(working_directory)
    monkeypatch.syspath_prepend(working_directory)
    with pytest.raises(UsageError, match="one tensor of logits"):
        train("mine:Halving", labelled_dataset, "halving")
    with pytest.raises(UsageError, match=r"cannot import mine:Nett.*AttributeError"):
        train("mine:Nett", labelled_dataset, "mistyped")
    sys.modules["mine"].Wide = lambda channels, outputs, widths: sys.modules["mine"].Net(channels, outputs)
    train("unet", labelled_dataset, "run", changes={"architecture": "mine:Wide", "steps": 2})
    with pytest.raises(UsageError, match="name it in the command or recipe"):
        train("unet", labelled_dataset, "tuned", init="run")


def test_study_compares_it_with_external_predictions(working_directory, labelled_dataset):
    (working_directory / "masks").mkdir()
    for label in (labelled_dataset / "test/labels").iterdir():
        Image.fromarray(np.roll(read_pixels(label), 1, axis=0)).save(working_directory / "masks" / label.name)
    (working_directory / "mine.toml").write_text(STUDY)
    run_cli("study", "mine.toml", "-o", "out", "--data", labelled_dataset.parent, cwd=working_directory)
    dice = {
        name: [float(row["dice"]) for row in read_csv_rows(working_directory / "out/mine.csv") if row["model"] == name]
        for name in ("mine:Net", "external")
    }
    assert min(dice["external"]) > 0.6
    assert (
        f"| {np.mean(dice['mine:Net']) - np.mean(dice['external']):+.3f} ("
        in (working_directory / "out/mine.md").read_text()
    )

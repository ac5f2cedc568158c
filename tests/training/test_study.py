import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_rel

from tests.cli_helpers import read_csv_rows, run_cli
from venule import UsageError, study
from venule.studies.config import Trial, TrialGrid, load_study
from venule.studies.records import ScoreSheet
from venule.studies.results import StudyRow, compare_with_baseline, find_baseline_row

STUDIES = Path(__file__).parents[2] / "studies"
STUDY = """
title = "Small"
[[grid]]
title = "Depth"
methods = ["unet"]
recipe = "{recipe}"
train_on = ["own"]
score_on = ["own"]
models = ["line-detector"]
baseline = "shallow"
variants = {{ shallow = {{}}, deep = {{ network = {{ widths = [8, 12, 16] }} }} }}
"""


def test_study_trains_and_reruns_from_its_records_alone(labelled_dataset, tiny_recipe, tmp_path):
    (file := tmp_path / "small.toml").write_text(STUDY.format(recipe=tiny_recipe))
    command = "study", file, "-o", (out := tmp_path / "out"), "--data", labelled_dataset.parent
    run_cli(*command)
    page, rows = (out / "small.md").read_text(), read_csv_rows(out / "small.csv")
    assert [row["model"] for row in rows] == ["shallow", "shallow", "deep", "deep", "line-detector", "line-detector"]
    assert f"| deep | own | {np.mean([float(row['dice']) for row in rows[2:4]]):.3f} (" in page
    assert (
        rf"deep & own & {np.mean([float(row['dice']) for row in rows[2:4]]):.3f} (" in (out / "small.tex").read_text()
    )
    figures = {"roc", "precision_recall", "dice", "masks", "errors"}
    assert {path.stem for path in out.glob("pictures/*/*/*.pdf")} == figures
    curves = read_csv_rows(next(out.glob("pictures/*/*/precision_recall.csv")))
    assert {row["label"] for row in curves if row["type"] == "curve"} == {"shallow", "deep", "line-detector"}
    evaluated = run_cli("evaluate", "--data", labelled_dataset, "--model", out / "runs" / rows[2]["trial"]).stdout
    assert float(evaluated.split("dice")[1].split()[0]) == pytest.approx(
        np.mean([float(row["dice"]) for row in rows[2:4]]), abs=2e-4
    )

    shutil.rmtree(out / "runs")
    run_cli(*command)
    assert (out / "small.md").read_text() == page
    assert not (out / "runs").exists()


def build_row(*dice_by_seed):
    trials = [Trial("a", "unet", "DRIVE", "cpu", {"seed": seed}, "standard", []) for seed in range(len(dice_by_seed))]
    sheets = [ScoreSheet(list("abcdef"), {"dice": list(dice)}, [], 0) for dice in dice_by_seed]
    return StudyRow("a", "DRIVE", "DRIVE", trials, [], sheets)


@pytest.mark.parametrize(("gain", "verdict"), [(0.004, "no effect"), (0.02, "better"), (-0.02, "worse")])
def test_a_difference_within_the_seeds_range_is_no_effect_however_small_its_p(gain, verdict):
    base = np.array([0.7, 0.75, 0.8, 0.82, 0.78, 0.81])
    changed = base + gain + np.array([1, -1, 1, -1, 2, -2]) / 2000
    comparison = compare_with_baseline(build_row(changed), build_row(base), [build_row(base, base + 0.005)])
    assert (comparison.difference.value, comparison.p) == pytest.approx((gain, ttest_rel(changed, base).pvalue))
    assert comparison.p < 0.001
    assert comparison.verdict == verdict


@pytest.mark.parametrize("path", sorted(STUDIES.rglob("*.toml")), ids=lambda path: path.stem)
def test_shipped_studies_have_distinct_trials(path):
    for grid in load_study(path).grid:
        names = [trial.name for trial in grid.expand_trials()]
        assert len(set(names)) == len(names) > 0


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ('"unet"', '"u-net"', "no method 'u-net'"),
        ('= "shallow"', '= "shalow"', "`baseline` has 'shalow', which is not a row.*'shallow' or 'deep'"),
        ("network =", "netwrk =", "netwrk"),
        ("baseline", 'partition = "mine"\nbaseline', "no partition 'mine'"),
    ],
)
def test_invalid_study_is_refused_before_training(tmp_path, original, replacement, message):
    (tmp_path / "study.toml").write_text(STUDY.format(recipe="cpu").replace(original, replacement))
    with pytest.raises(UsageError, match=message):
        load_study(tmp_path / "study.toml")


def test_method_names_its_only_row_as_baseline_and_as_clean():
    settings = {"title": "", "methods": ["unet", "psp-dab"], "train_on": ["DRIVE"], "variants": {"short": {"steps": 9}}}
    grid = TrialGrid(**settings, baseline="unet", clean=["psp-dab"])
    assert {trial.label: trial.is_clean for trial in grid.expand_trials()} == {
        "unet, short": False,
        "psp-dab, short": True,
    }
    rows = [StudyRow(trial.label, "DRIVE", "DRIVE") for trial in grid.expand_trials()]
    assert [find_baseline_row(row, grid, rows) for row in rows] == [None, rows[0]]
    with pytest.raises(UsageError, match="matches several rows; choose 'unet, short' or 'psp-dab, short'"):
        TrialGrid.validate_values(settings | {"baseline": "short"}, "the grid")


def test_study_draws_the_chosen_panels_and_reports_an_unknown_image(labelled_dataset, tmp_path):
    (file := tmp_path / "chosen.toml").write_text(
        "title = 'Panels'\npanels = { p3_R = [[40, 50, 32]], p9_L = [] }\n"
        f"[[grid]]\ntitle = 'Labels'\nscore_on = ['own']\npredictions.copy = '{labelled_dataset / 'test/labels'}'"
    )
    with pytest.raises(UsageError, match="`panels` has p9_L, which cannot be drawn"):
        study(file, tmp_path, data=labelled_dataset.parent)
    assert {path.name for path in tmp_path.glob("pictures/*/*/p?_*.pdf")} == {"p3_R-masks.pdf", "p3_R-errors.pdf"}

"""The tables and figures of `evaluate`, on a dataset in the layout of FIVES."""

import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import venule
from tests.cli_helpers import read_csv_rows, read_pixels
from venule.cli.commands.evaluate import _parse_panels
from venule.evaluation import panels
from venule.evaluation.latex import escape_latex, format_latex_table
from venule.visualisation.overlay import FALSE_NEGATIVE_COLOUR

PREDICTED_COLUMNS = {"1_A": 560, "2_G": 200, "3_G": 300}
"""Each image's prediction is its label, up to this column."""
TOOL_NAME = "_tool $1$ & 50%"


@pytest.fixture(scope="module")
def root(tmp_path_factory, small_retina, small_mask):
    root = tmp_path_factory.mktemp("report")
    for name, column_count in PREDICTED_COLUMNS.items():
        predicted = small_mask & (np.arange(560) < column_count)
        probability = 0.1 + 0.6 * predicted + 0.2 * np.random.default_rng(0).random(predicted.shape)
        images = {"fives/test/Original": small_retina, "fives/test/Ground truth": small_mask}
        for directory, pixels in (images | {TOOL_NAME: np.uint8(255 * probability)}).items():
            (root / directory).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / directory / f"{name}.png", compress_level=1)
    return root


@pytest.fixture(scope="module")
def evaluation(root):
    requested = {"1_A": [(400, 250, 64)], "2_g.png": [(400, 250, 64)]}
    return venule.evaluate(root / "fives", predictions=root / TOOL_NAME, out=root / "out", panels=requested)


def test_scores_are_reported_by_disease(root, evaluation, small_mask):
    glaucoma = np.mean([small_mask[:, :column_count].sum() / small_mask.sum() for column_count in (200, 300)])
    assert evaluation.by_disease["glaucoma"]["sensitivity"].value == pytest.approx(glaucoma, abs=1e-3)
    rows = [row for row in read_csv_rows(root / "out/summary_by_disease.csv") if row["score"] == "sensitivity"]
    assert [(row["disease"], row["photographs"], float(row["value"])) for row in rows] == [
        ("glaucoma", "2", pytest.approx(glaucoma, abs=1e-3)),
        ("macular degeneration", "1", 1),
    ]
    diseases = [row["disease"] for row in read_csv_rows(root / "out/scores.csv")]
    assert diseases == ["macular degeneration", "glaucoma", "glaucoma"]


@pytest.mark.parametrize(
    ("name", "x", "y", "area"),
    [
        ("roc", "false_positive_rate", "sensitivity", "roc_auc"),
        ("precision_recall", "recall", "precision", "pr_auc"),
    ],
)
def test_curve_points_integrate_to_the_reported_area(root, evaluation, name, x, y, area):
    rows = [row for row in read_csv_rows(root / f"out/{name}.csv") if row["type"] == "curve"]
    integral = np.trapezoid(*([float(row[column]) for row in rows] for column in (y, x)))
    assert integral == pytest.approx(evaluation[area].value, abs=0.005)
    content = (root / f"out/{name}.pdf").read_bytes()
    assert (b"/Subtype /Image" in content, b"/Type3" in content, b"/FontFile2" in content) == (False, False, True)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_legend_has_the_literal_label_and_the_area(root, evaluation):
    text = subprocess.check_output(["pdftotext", root / "out/roc.pdf", "-"], text=True)
    assert f"{TOOL_NAME} (AUC {evaluation['roc_auc'].value:.4f})" in text


def test_inset_magnifies_the_chosen_region(root, evaluation):
    def count_false_negatives_in_inset(name):
        pixels = read_pixels(root / f"out/panels/{name}-errors.png")[..., :3]
        inset = pixels[len(pixels) // 2 :, 2 * pixels.shape[1] // 3 :][: len(pixels) // 3]
        return (inset == FALSE_NEGATIVE_COLOUR).all(axis=2).sum()

    assert count_false_negatives_in_inset("1_A") == 0
    assert count_false_negatives_in_inset("2_G") > 1000


def test_default_insets_are_where_the_masks_disagree():
    first, second = np.zeros((2, 300, 400), bool)
    second[40:90, 300:350], second[200:240, 50:90] = True, True
    centres = [inset[:2] for inset in panels.find_disagreement_insets([first, second])]
    assert np.array(centres) == pytest.approx(np.array([(325, 65), (70, 220)]), abs=6)


@pytest.mark.parametrize(
    ("requested", "message"),
    [
        ({"9_N": []}, "9_N matches 0 of the scored images"),
        ({"1_A": [(560, 10, 64)]}, "560,10,64 does not fit 1_A: x must be 0 to 559"),
        ({"1_A": [(10, 10, 521)]}, "size 8 to 520"),
    ],
)
def test_invalid_panel_is_refused_before_scoring(root, tmp_path, requested, message):
    with pytest.raises(venule.UsageError, match=message):
        venule.evaluate(root / "fives", predictions=root / TOOL_NAME, out=tmp_path, panels=requested)
    assert list(tmp_path.iterdir()) == []


def test_panel_arguments_accumulate_insets():
    assert _parse_panels(["a:1,2,30", "b", "a:4, 5, 60"]) == {"a": [(1, 2, 30), (4, 5, 60)], "b": []}
    with pytest.raises(venule.UsageError, match="IMAGE:X,Y,SIZE"):
        _parse_panels(["a:1,2"])


def test_latex_table_has_escaped_cells_and_no_empty_column():
    rows = [{"Model": "[a]_1 & \\input{b}", "Empty": "", "Difference": "-0.1 (-0.2 to +0.1)"}]
    table = format_latex_table(rows, "50% of psp-4")
    assert r"{[}a{]}\_1 \& \textbackslash{}input\{b\} & $-$0.1 ($-$0.2 to +0.1) \\" in table
    assert r"\begin{tabular}{lr}" in table
    assert escape_latex("50% of psp-4") == r"50\% of psp-4"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_summary_compiles(root, evaluation):
    tables = (root / "out/summary.tex").read_text()
    assert evaluation["dice"].format_interval(".4f") in tables
    document = rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{tables}\end{{document}}"
    (root / "paper.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=root, check=True, stdin=subprocess.DEVNULL)

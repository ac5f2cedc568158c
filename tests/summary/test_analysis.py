import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import venule
from tests.cli_helpers import read_csv_rows, run_cli
from tests.store.factories import create_output_directory
from tests.summary.cohorts import YEARLY_CHANGE_PCT, create_cohort
from venule.biomarkers.dictionary import BIOMARKER_COLUMNS, CORE_COLUMNS
from venule.evaluation.statistics import compute_icc
from venule.summary.definitions import DEFINITIONS
from venule.summary.slopes import fit_slopes

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
PARTICIPANT_COUNT = 120


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study") / "out"
    create_cohort(directory, PARTICIPANT_COUNT, visit_count=3, columns=("avr", "vessel_density", "fractal_dimension"))
    run_cli("summarise", directory, "--by", "Diagnosis")
    return directory


def read_frame(directory, name):
    text_columns = ("id", "by", "group", "reason", "level", "value")
    return pd.read_csv(directory / name, dtype=dict.fromkeys(text_columns, str)).fillna(dict.fromkeys(text_columns, ""))


def test_every_core_value_has_a_definition():
    assert DEFINITIONS.keys() == CORE_COLUMNS.keys()


def test_flow_counts_each_step_by_reason(tmp_path):
    columns = ("id", "eye", "quality", "reasons", "avr", "vessel_density", "camera")
    rows = [
        ("1", "R", 0.9, "", 0.7, 0.1, "A"),
        ("1", "L", 0.9, "", 0.6, 0.1, "A"),
        ("2", "R", 0.9, "no_fovea few_trunks", None, 0.1, "a "),
        ("3", "R", 0.75, "", 0.7, 0.1, "B"),
        ("4", "R", 0.2, "poor_quality", None, None, "B"),
        ("5", "R", None, "unreadable", None, None, "B"),
        ("", "R", 0.9, "", 0.7, 0.1, "B"),
    ]
    create_output_directory(tmp_path, (dict(zip(columns, row, strict=True), path=f"{i}") for i, row in enumerate(rows)))
    venule.summarise(tmp_path, "right", min_quality=0.8, figures=False)
    steps = [tuple(row.values()) for row in read_csv_rows(tmp_path / "exclusions.csv")]
    assert [" ".join(step[3:]) for step in steps if not step[0]] == [
        "listed  0 7",
        "failed unreadable 1 6",
        "flagged by the automatic checks poor_quality 1 5",
        "without a participant no_id 1 4",
        "below the minimum quality below_min_quality 1 3",
        "not of a selected eye other_eye 1 2",
        "used  0 2",
        "listed  0 5",
        "with a usable image below_min_quality 1 4",
        "with a usable image poor_quality 1 3",
        "with a usable image unreadable 1 2",
        "with a usable image  0 2",
        "with avr few_trunks 1 1",
        "with avr  0 1",
        "with vessel_density  0 2",
    ]
    assert [(step[1], step[-1]) for step in steps if step[0] and step[3] == "used"] == [("A", "2"), ("B", "0")]
    assert "quality score of at least 0.8" in (tmp_path / "methods.md").read_text("utf-8")


def test_descriptives_and_flow_agree_with_pandas_in_every_group(cohort):
    images = read_frame(cohort, "results.csv").query("status == 'ok'")
    descriptives, flow = read_frame(cohort, "descriptives.csv").query("by != ''"), read_frame(cohort, "exclusions.csv")
    assert len(descriptives) == 4 * 3
    for row in descriptives.itertuples():
        values = images[images[row.by] == row.group].groupby(["id", "visit"])[row.value].mean().groupby("id").mean()
        expected = len(values), values.mean(), values.std(), values.quantile(0.25)
        assert (row.n, row.mean, row.sd, row.q1) == pytest.approx(expected, rel=1e-4)
        steps = flow[(flow["group"] == row.group) & (flow["step"] == f"with {row.value}")]
        assert steps["remaining"].iloc[-1] == row.n


def test_excluded_participants_are_shown_to_be_older(tmp_path):
    create_cohort(tmp_path, 150, columns=("avr", "vessel_density", "fractal_dimension"))
    participants = venule.summarise(tmp_path, figures=False).to_pandas().astype({"age": float})
    ages = participants.groupby(participants["photographs"] > 0)["age"].mean()
    age = read_frame(tmp_path, "characteristics.csv").query("by == '' and column == 'age'").iloc[0]
    assert (age.included_mean, age.excluded_mean) == pytest.approx((ages[True], ages[False]), rel=1e-4)
    assert age.standardised_difference < -0.8


def test_diagnosis_of_none_is_a_group_and_na_is_not(tmp_path):
    cells = [("1", "L", "DR"), ("1", "R", "None"), ("2", "L", "none"), ("2", "R", "NA")]
    rows = ({"path": id_ + eye, "id": id_, "eye": eye, "grade": grade, "avr": 0.7} for id_, eye, grade in cells)
    participants = venule.summarise(create_output_directory(tmp_path, rows), by="grade", figures=False)
    assert [row["grade"] for row in participants] == ["DR; None", "none"]
    counts = {row["group"]: row["n"] for row in read_csv_rows(tmp_path / "descriptives.csv")}
    assert counts == {"": "2", "DR": "1", "None": "2", "(not stated)": "1"}


def test_names_are_not_tabulated(tmp_path):
    rows = ({"path": name, "id": index, "name": name, "avr": 0.7} for index, name in enumerate(["Ann", "Bo", "Cy"]))
    venule.summarise(create_output_directory(tmp_path, rows), figures=False)
    assert "Ann" not in (tmp_path / "methods.md").read_text("utf-8") + (tmp_path / "characteristics.csv").read_text()


def test_confounding_finds_the_simulated_effects_and_no_others(cohort):
    table = read_frame(cohort, "confounding.csv").fillna({"adjust_for": ""}).set_index("value")
    images = read_frame(cohort, "results.csv").query("status == 'ok'")
    assert table["adjust_for"].to_dict() == {"avr": "", "vessel_density": "camera", "fractal_dimension": "quality"}
    means = images.groupby(["id", "camera"], as_index=False)["vessel_density"].mean()
    expected_pct = 100 * sm.OLS.from_formula("vessel_density ~ camera", means).fit().rsquared_adj
    assert table.camera_variance_pct["vessel_density"] == pytest.approx(expected_pct, rel=1e-4)
    expected_correlation = images["fractal_dimension"].corr(images["quality"], "spearman")
    assert table.quality_correlation["fractal_dimension"] == pytest.approx(expected_correlation, rel=1e-4)
    assert "The cameras differ in diagnosis," in (cohort / "methods.md").read_text("utf-8")


def test_repeated_images_do_not_make_chance_differences_look_like_the_cameras(tmp_path):
    rows = (
        {"path": f"{index}-{repeat}", "id": index, "camera": f"camera {index // 5}", "avr": 0.7 + 0.01 * offset}
        for index, offset in enumerate(np.tile([-4, -1, 0, 1, 4], 5) + np.arange(-2, 3).repeat(5) * 0.7)
        for repeat in range(6)
    )
    venule.summarise(create_output_directory(tmp_path, rows), figures=False)
    (row,) = read_csv_rows(tmp_path / "confounding.csv")
    assert (row["camera_variance_pct"], row["adjust_for"]) == ("0", "")  # by image, it would be 10%


def test_withheld_values_are_counted_by_reason_and_their_participants_compared(tmp_path):
    withheld = {"reasons": "veiled no_scale", "message": "avr is missing"}
    rows = [
        {"path": f"{age}", "id": age, "age": age, "vessel_density": 0.1}
        | (withheld if age > 70 else {"reasons": "no_scale", "avr": 0.7})
        for age in (50, 60, 80, 90)
    ]
    venule.summarise(create_output_directory(tmp_path, rows), figures=False)
    flow = read_frame(tmp_path, "exclusions.csv").query("reason != ''")
    assert flow[["step", "reason", "removed"]].to_numpy().tolist() == [
        ["with avr", "veiled", 2],
        ["with crae_um", "no_scale", 4],
        ["with crve_um", "no_scale", 4],
    ]
    assert "| AVR | 2 | veiled |" in (tmp_path / "methods.md").read_text("utf-8")
    ages = read_frame(tmp_path, "characteristics.csv").query("column == 'age'")
    assert ages[["value", "included_mean", "excluded_n"]].to_numpy().tolist() == [["", 70, 0], ["avr", 55, 2]]


@pytest.mark.parametrize("rule", ["left", "better"])
def test_slopes_and_their_count_follow_the_eye_rule(tmp_path, rule):
    create_cohort(tmp_path, 8, visit_count=3, columns=("avr", "vessel_density", "fractal_dimension"))
    venule.summarise(tmp_path, rule, figures=False)
    pairs = read_frame(tmp_path, "changes.csv").query("status == 'ok'")
    qualities = read_frame(tmp_path, "results.csv").set_index("path")["quality"]
    pairs["quality"] = pairs["before"].map(qualities) + pairs["after"].map(qualities)
    better_eyes = pairs.groupby(["id", "eye"])["quality"].mean().unstack().idxmax(axis=1)
    pairs = pairs[pairs["eye"] == ("L" if rule == "left" else pairs["id"].map(better_eyes))]
    expected_eyes = pairs.loc[pairs.duplicated(["id", "eye"]), ["id", "eye"]].to_numpy().tolist()
    assert len(expected_eyes) > 2
    assert read_frame(tmp_path, "slopes.csv")[["id", "eye"]].to_numpy().tolist() == expected_eyes
    assert f"analysed in {len(pairs)} pairs" in (tmp_path / "methods.md").read_text("utf-8")


def test_slopes_recover_the_simulated_rate(cohort):
    slopes = read_frame(cohort, "slopes.csv")
    assert len(slopes) > PARTICIPANT_COUNT
    assert (set(slopes["visits"]), slopes.duplicated(["id", "eye"]).any()) == ({3}, False)
    assert slopes["calibre_change_vein_slope_pct_per_year"].mean() == pytest.approx(YEARLY_CHANGE_PCT, abs=0.15)


def test_slope_error_allows_for_the_shared_first_visit():
    generator, years = np.random.default_rng(0), np.array([1.0, 2, 5])
    noise = generator.normal(0, 0.01, (2000, 4))
    log_ratios = -0.02 * years + noise[:, 1:] - noise[:, :1]
    log_ratios[0], log_ratios[1, :2] = np.nan, np.nan
    eye_indices, pair_errors = np.arange(2000).repeat(3), np.full(6000, 0.01 * 2**0.5)
    slopes, errors = fit_slopes(eye_indices, np.tile(years, 2000), log_ratios.ravel(), pair_errors)
    assert np.flatnonzero(np.isnan(slopes)).tolist() == [0, 1]
    assert slopes[2] == pytest.approx(np.polyfit([0, *years], [0, *log_ratios[2]], 1)[0])
    assert np.nanmean(slopes) == pytest.approx(-0.02, abs=2e-4)
    assert np.nanmin(errors) == pytest.approx(np.nanstd(slopes), rel=0.05)


def test_figures_are_vector_and_have_their_data(cohort):
    for name in ("flow", "values", "fellow_eyes", "change"):
        content = (cohort / f"figures/{name}.pdf").read_bytes()
        assert b"/FontFile2" in content
        assert b"/Subtype /Image" not in content
    assert set(read_frame(cohort, "figures/values.csv")["by"]) == {"camera", "diagnosis"}
    pair = read_frame(cohort, "figures/fellow_eyes.csv").iloc[-1]
    images = read_frame(cohort, "results.csv").query(f"status == 'ok' and id == '{pair.id}'")
    expected = images.pivot(index="visit", columns="eye", values="avr").dropna().iloc[0]
    assert (pair.avr_left, pair.avr_right) == (expected.L, expected.R)
    icc = compute_icc(read_frame(cohort, "figures/fellow_eyes.csv")[["avr_left", "avr_right"]].to_numpy())
    assert re.search(rf"\| AVR \| \d+ \| {icc:.2f} \|", (cohort / "methods.md").read_text("utf-8"))
    assert len(read_frame(cohort, "figures/change.csv")) == (read_frame(cohort, "changes.csv").status == "ok").sum()


def test_cohort_without_a_usable_image_is_summarised_and_old_figures_are_removed(tmp_path):
    create_output_directory(tmp_path, [{"path": "a", "id": "1", "quality": 0.8, "avr": 0.7}])
    venule.summarise(tmp_path)
    assert (tmp_path / "figures/values.pdf").exists()
    assert [row["avr"] for row in venule.summarise(tmp_path, min_quality=0.9)] == [None]
    assert sorted(path.name for path in (tmp_path / "figures").iterdir()) == ["flow.csv", "flow.pdf"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "sex"}, "got 'sex': choose from id, visit, age, diagnosis"),
        ({"by": "age"}, "values, and the limit is 20"),
        ({"field_type": "wide"}, "one of standard, ultra_wide, got 'wide'"),
        ({"min_quality": 80}, "from 0 to 1, got 80"),
    ],
)
def test_invalid_option_is_named(cohort, options, message):
    with pytest.raises(venule.UsageError, match=message):
        venule.summarise(cohort, **options)


def test_mixed_model_of_the_tutorial_recovers_the_effect_of_age(cohort, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS_DIRECTORY / "tutorial.md").read_text("utf-8"), re.DOTALL)
    monkeypatch.chdir(cohort.parent)
    exec(code, namespace := {})
    low, high = namespace["fit"].conf_int().loc["age"]
    assert low < -2 < high < 0


def test_table_of_other_tools_names_existing_columns():
    table = (DOCS_DIRECTORY / "summarising.md").read_text("utf-8").partition("| AutoMorph | VascX |")[2]
    names = [name for line in table.splitlines()[2:] for name in re.findall("`(.*?)`", line.split("|")[3])]
    assert len(names) > 10
    assert set(names) <= set(BIOMARKER_COLUMNS)

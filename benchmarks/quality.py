"""Compare the `status` and `quality` columns with graders' labels, and the `eye` column with the true laterality."""

from sklearn.metrics import roc_auc_score

from benchmarks.docs_tables import publish_figures
from benchmarks.harness import collect_result_rows, get_dataset_path
from venule.evaluation.datasets import load_examples

DATASETS = [
    *("DRIVE", "CHASE_DB1", "STARE", "HRF", "LES-AV", "IOSTAR", "ORVS", "GAVE", "DualModal"),
    *("IDRiD", "Drishti-GS", "DRIONS-DB", "Cups100", "PALM"),
]


def format_fraction(outcomes):
    return f"{sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / len(outcomes):.0%})"


def format_pass_rate(rows):
    return format_fraction([row["status"] == "ok" for row in rows])


def generate_eyeq_figures():
    rows_by_grade = {
        grade: collect_result_rows("measure", get_dataset_path("EyeQ") / grade)
        for grade in ("good", "usable", "reject")
    }
    for grade, rows in rows_by_grade.items():
        yield f"EyeQ's `{grade}` photographs that are `ok`", format_pass_rate(rows)
    good_rows, rejected_rows = rows_by_grade["good"], rows_by_grade["reject"]
    is_good = [True] * len(good_rows) + [False] * len(rejected_rows)
    auc = roc_auc_score(is_good, [row["quality"] or 0 for row in good_rows + rejected_rows])
    yield "`quality` of its good against its rejected", f"AUC {auc:.3f}"
    yield "Its good photographs that are given an `eye`", format_fraction([bool(row["eye"]) for row in good_rows])
    is_correct = [(row["eye"] == "L") == ("left" in row["path"]) for row in good_rows if row["eye"]]
    yield "Those that are given the right one", format_fraction(is_correct)


def generate_figures():
    yield from generate_eyeq_figures()
    test_paths = [
        example.path
        for dataset in DATASETS
        for example in load_examples(get_dataset_path(dataset), "test", ("vessels", "disc"))
    ]
    for subject, inputs in (
        ("TVHL's repeats", get_dataset_path("TVHL/repeats")),
        ("OCT scans and outer eyes", get_dataset_path("not-fundus")),
        ("Photographs of all test splits", test_paths),
    ):
        yield f"{subject} that are `ok`", format_pass_rate(collect_result_rows("segment", inputs))


if __name__ == "__main__":
    publish_figures("quality", generate_figures())

"""Compare the default model's scores before and after fine-tuning on one dataset."""

import tempfile

import venule
from benchmarks.docs_tables import publish_table
from benchmarks.harness import CLASSIC_DATASETS, get_dataset_path


def score_model(dataset, model):
    clean, degraded = (venule.evaluate(get_dataset_path(dataset), model, degrade=degrade) for degrade in (False, True))
    return {"Dice": clean["dice"], "Centreline Dice": clean["centreline_dice"], "Dice, degraded": degraded["dice"]}


def build_row(dataset):
    with tempfile.TemporaryDirectory() as run_directory:
        venule.train("venule", get_dataset_path(dataset), run_directory, init="venule")
        before, after = (score_model(dataset, model) for model in ("venule", run_directory))
    return {"Data set": dataset} | {score: f"{before[score].value:.3f} to {after[score].value:.3f}" for score in before}


if __name__ == "__main__":
    publish_table("fine-tuning", map(build_row, CLASSIC_DATASETS))

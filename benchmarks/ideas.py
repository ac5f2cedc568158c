"""Ablate the default model's recipe with short trainings, holding out CHASE_DB1's camera.

No test image is read. Runs are stored in `runs/ideas`, so the benchmark resumes.
"""

import csv
from pathlib import Path

import numpy as np

from benchmarks.docs_tables import publish_table
from benchmarks.harness import get_dataset_path
from venule.api.segmentation import segment
from venule.arrays import compute_dice
from venule.evaluation.datasets import load_examples
from venule.evaluation.metrics import compute_centreline_scores
from venule.evaluation.perturbations import Perturbations
from venule.models.predictors import open_model
from venule.training.recipe_resolution import RecipeRequest, merge_settings
from venule.training.stages import train

RUNS_DIRECTORY = Path("runs/ideas")
TRAINING_DATASETS = ("DRIVE", "STARE", "HRF", "LES-AV")
HELD_OUT_DATASET = "CHASE_DB1"
SHORT_RUN_SETTINGS = {"steps": 1000, "validation_share": 0.2, "second_look": True, "int8": True}
BASELINE = "Whole"
ABLATIONS = {
    BASELINE: {},
    "the same, with another seed": {"seed": 1},
    "without the centreline loss": {"loss": ["cross-entropy", "dice"]},
    "without degradation": {"augmentation": {"degradation": 0}},
    "without plain patches": {"augmentation": {"plain": 0}},
    "without headroom": {"headroom": 1},
    "without the fifth level": {"network": {"widths": [32, 48, 64, 96]}},
}
"""The settings that each run from random weights changes."""
CONTINUATIONS = {
    "Whole, then as long again": (),
    "the same, with model-labelled photographs": ("IDRiD/disc", "Drishti-GS"),
}
"""The unlabelled datasets of each run that starts from the baseline's weights."""
COLUMNS = ("Recipe", "Dice", "Centreline Dice", "Dice, degraded", "Dice, camera left out", "Its centreline Dice")


def train_variant(name, **options):
    """Train a variant unless its model exists, and return its run directory."""
    run_directory = RUNS_DIRECTORY / "".join(filter(str.isalnum, name))
    if not (run_directory / "model.onnx").exists():
        train("venule", list(map(get_dataset_path, TRAINING_DATASETS)), run_directory, **options)
    return run_directory


def load_validation_examples(run_directory):
    with (run_directory / "split.csv").open(encoding="utf-8-sig") as stream:
        names = {row["photograph"] for row in csv.DictReader(stream) if row["use"] == "validation"}
    return [
        example
        for dataset in TRAINING_DATASETS
        for example in load_examples(get_dataset_path(dataset), "train")
        if example.path.name in names
    ]


def format_scores(model, examples, degrade=False):
    """Return the mean Dice and the mean centreline Dice."""
    scores = []
    for example in examples:
        image = example.load_image()
        scoring_mask = image.get_scoring_mask()
        pixels = Perturbations(degrade).degrade_image(image.pixels, example.name)
        prediction, reference = segment(pixels, model).mask & scoring_mask, image.get_label("vessels") & scoring_mask
        centreline_scores = compute_centreline_scores(prediction, reference, scoring_mask.shape[1])
        scores.append((compute_dice(prediction, reference), centreline_scores["centreline_dice"]))
    return [f"{mean:.3f}" for mean in np.mean(scores, axis=0)]


def build_row(name, run_directory):
    model, examples = open_model(run_directory, threads=1), load_validation_examples(run_directory)
    held_out_scores = format_scores(model, load_examples(get_dataset_path(HELD_OUT_DATASET), "train"))
    cells = name, *format_scores(model, examples), format_scores(model, examples, degrade=True)[0], *held_out_scores
    print(*cells, flush=True)
    return dict(zip(COLUMNS, cells, strict=True))


def generate_rows():
    settings = RecipeRequest("venule", "long").resolve_stages()[2].model_dump() | SHORT_RUN_SETTINGS
    for name, changes in ABLATIONS.items():
        yield build_row(name, train_variant(name, changes=merge_settings(settings, changes)))
    baseline, changes = train_variant(BASELINE), settings | {"seed": 1, "unlabelled_share": 0.15}
    for name, datasets in CONTINUATIONS.items():
        unlabelled = list(map(get_dataset_path, datasets))
        yield build_row(name, train_variant(name, changes=changes, init=baseline, unlabelled=unlabelled))


if __name__ == "__main__":
    publish_table("ideas", generate_rows())

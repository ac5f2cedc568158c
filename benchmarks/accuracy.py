"""Score the shipped models on the test splits, as `venule evaluate` does."""

import argparse
from dataclasses import replace
from functools import cache, partial

import numpy as np

import venule
from benchmarks.docs_tables import publish_table
from benchmarks.harness import get_dataset_path
from venule.evaluation.datasets import load_examples
from venule.evaluation.scoring import PREDICTION_SOURCE, SECOND_OBSERVER_SOURCE

VESSEL_DATASETS = ["DRIVE", "CHASE_DB1", "STARE", "HRF", "LES-AV", "IOSTAR", "ORVS"]
DATASETS_BY_MODEL = {
    "venule": [*VESSEL_DATASETS, "FIVES"],
    "fast": VESSEL_DATASETS,
    "artery-vein": ["DRIVE", "HRF", "LES-AV", "GAVE", "DualModal", "IOSTAR"],
    "landmarks": ["IDRiD/disc", "Drishti-GS", "DRIONS-DB", "PALM", "Cups100", "IDRiD/localisation"],
}
SCORES_BY_MODEL = {
    "venule": ["dice", "sensitivity", "specificity", "roc_auc", "centreline_dice", "thin_recall"],
    "fast": ["dice", "centreline_dice"],
    "artery-vein": ["artery_dice", "vein_dice", "kind_accuracy"],
    "landmarks": ["disc_dice", "cup_dice", "fovea_error_px", "eye_stated", "eye_accuracy"],
}
FIVES_DISEASES = {"N": "Normal", "A": "Macular degeneration", "D": "Diabetic retinopathy", "G": "Glaucoma"}
"""By the last letter of an image's name, such as `100_D`."""


def is_fives_available():
    return get_dataset_path("FIVES").is_dir()


@cache
def evaluate_model(model, dataset):
    """Score a test split. The result is cached, as FIVES is in two tables."""
    return venule.evaluate(get_dataset_path(dataset), model)


def format_score(evaluation, score):
    """Return the score's mean, with its 95% interval for an area's Dice, or "" if no image has the score."""
    estimate = evaluation.summary[PREDICTION_SOURCE].get(score)
    if not estimate or not estimate.photographs:
        return ""
    has_interval = score.endswith("dice") and score != "centreline_dice"
    return estimate.format_interval() if has_interval else f"{estimate.value:.3f}"


def format_score_cells(evaluation, model):
    scores = {score: format_score(evaluation, score) for score in SCORES_BY_MODEL[model]}
    return {"Photographs": str(len(evaluation.examples))} | scores


def generate_model_rows(model):
    for dataset in DATASETS_BY_MODEL[model]:
        if dataset == "FIVES" and not is_fives_available():
            continue
        evaluation = evaluate_model(model, dataset)
        row = {"Test split": dataset} | format_score_cells(evaluation, model)
        if model == "venule" and (second_observer := evaluation.summary.get(SECOND_OBSERVER_SOURCE)):
            row["Second observer's Dice"] = f"{second_observer['dice'].value:.3f}"
        yield row


def generate_disease_rows():
    evaluation = evaluate_model("venule", "FIVES")
    for letter, disease in FIVES_DISEASES.items():
        indices = [index for index, example in enumerate(evaluation.examples) if example.name.upper().endswith(letter)]
        subset = replace(
            evaluation,
            examples=[evaluation.examples[index] for index in indices],
            scores=[evaluation.scores[index] for index in indices],
        )
        yield {"Diagnosis": disease} | format_score_cells(subset, "venule")


def generate_haemorrhage_rows():
    """Yield, for each vessel model, the fraction of haemorrhage pixels that it classifies as vessel."""
    examples = load_examples(get_dataset_path("IDRiD/disc"), "test", ("haemorrhages",))
    for model in ("venule", "fast"):
        images = (example.load_image() for example in examples)
        is_vessel = [venule.segment(image.pixels, model).mask[image.get_label("haemorrhages")] for image in images]
        yield {"Model": model, "Drawn as vessel": f"{np.concatenate(is_vessel).mean():.1%}"}


TABLES = {
    **{model: (f"accuracy of {model}", partial(generate_model_rows, model)) for model in DATASETS_BY_MODEL},
    "disease": ("accuracy by disease", generate_disease_rows),
    "haemorrhages": ("haemorrhages", generate_haemorrhage_rows),
}
"""Each table's marker in the docs and its row generator, by its name on the command line."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES, help="the tables to compute (default: all)")
    parser.add_argument("--update-docs", action="store_true", help="write the tables into the docs")
    for name in parser.parse_args().tables or TABLES:
        marker, generate_rows = TABLES[name]
        if name == "disease" and not is_fives_available():
            print(f"{marker}: skipped, as {get_dataset_path('FIVES')} does not exist\n")
        else:
            publish_table(marker, generate_rows())


if __name__ == "__main__":
    main()

"""Fit the quality model on training splits, and write it into the package. It needs FIVES and DeepDRiD-full."""

import argparse

import numpy as np
import torch
from torch.nn import functional

import venule
from benchmarks.quality_network import CellFeatures, QualityNetwork, VisibilityHead, average_over_fov
from benchmarks.quality_samples import GRID_SIZE, LABELLED_DATASETS, PREPROCESSING, build_samples
from venule.anatomy.visibility import MIN_VISIBILITY
from venule.models.card import ModelCard
from venule.models.predictors import open_model
from venule.models.registry import QUALITY_MODEL_PATH
from venule.training.export import export_model

STEP_COUNT, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 700, 24, 0.004, 0.1
FOLD_COUNT = 3
CLEAR_PASS_FRACTION = 0.99
"""Of the clear images that the head was not fitted to, which reach `MIN_VISIBILITY`."""
GRADE_SLOPE = 10
"""Of the logistic link from an image's score to the probability that graders accept it."""


def compute_grade_target(grades):
    """Return 1 for a clear image, 0 for an ungradable one, and a value in between for the others."""
    return 0 if grades.is_ungradable else float(np.clip((grades.clarity - grades.artefact / 2 - 1) / 5, 0, 1))


def compute_scores(logits, features):
    return average_over_fov(logits.sigmoid(), features[:, -1:]).flatten()


def fit_head(graded, mapped):
    """Fit the mean of the map to the grades of `graded`, and each cell to the targets of `mapped`."""
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    cells = torch.cat([sample.features.flatten(1) for sample in (graded + mapped)[::5]], 1).float()
    deviation, mean = torch.std_mean(cells[:-1, cells[-1] > 0.5], dim=1)
    head = VisibilityHead(mean, deviation + 0.05)
    optimiser = torch.optim.AdamW(head.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=STEP_COUNT)
    for _ in range(STEP_COUNT):
        graded_batch, mapped_batch = (
            [samples[index] for index in random.integers(len(samples), size=BATCH_SIZE)] for samples in (graded, mapped)
        )
        features = torch.stack([sample.features for sample in graded_batch + mapped_batch]).float()
        logits = head(features)
        grade_loss = functional.binary_cross_entropy_with_logits(
            GRADE_SLOPE * (compute_scores(logits[:BATCH_SIZE], features[:BATCH_SIZE]) - MIN_VISIBILITY),
            torch.tensor([compute_grade_target(sample.grades) for sample in graded_batch], dtype=torch.float32),
        )
        map_loss = functional.binary_cross_entropy_with_logits(
            logits[BATCH_SIZE:], torch.stack([sample.targets for sample in mapped_batch]), features[BATCH_SIZE:, -1:]
        )
        (grade_loss + 3 * map_loss).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return head.eval()


def predict_out_of_fold(graded, mapped):
    """Return the logits of each of `graded`, from a head that was fitted without that patient."""
    logits = {}
    for fold in range(FOLD_COUNT):
        head = fit_head([sample for sample in graded if sample.grades.patient % FOLD_COUNT != fold], mapped)
        with torch.no_grad():
            for index, sample in enumerate(graded):
                if sample.grades.patient % FOLD_COUNT == fold:
                    logits[index] = head(sample.features[None].float())
    return torch.cat([logits[index] for index in range(len(graded))])


def calibrate_bias(logits, graded):
    """Return the lowest offset of `logits` at which `CLEAR_PASS_FRACTION` of the clear images are gradable."""
    fov_fractions = torch.stack([sample.features[-1:] for sample in graded]).float()
    is_clear = np.array([sample.grades.is_clear for sample in graded])
    is_ungradable = np.array([sample.grades.is_ungradable for sample in graded])
    for bias in np.arange(-1, 2, 0.02).tolist():
        is_gradable = compute_scores(logits + bias, fov_fractions).numpy() >= MIN_VISIBILITY
        if is_gradable[is_clear].mean() >= CLEAR_PASS_FRACTION:
            break
    print(f"Bias {bias:.2f}. Out of fold, {is_gradable[is_ungradable].mean():.0%} of the ungradable images pass.")
    return bias


def fit_and_export(cell_features, samples):
    graded = [sample for sample in samples if sample.grades]
    mapped = [sample for sample in samples if not sample.grades]
    head = fit_head(graded, mapped)
    head.output.bias.data += calibrate_bias(predict_out_of_fold(graded, mapped), graded)
    card = ModelCard(
        "quality",
        PREPROCESSING,
        GRID_SIZE,
        {"visibility": MIN_VISIBILITY},
        venule.__version__,
        training_data=["DeepDRiD", "not-fundus", *LABELLED_DATASETS],
    )
    example = np.random.default_rng(0).standard_normal((GRID_SIZE, GRID_SIZE, 3), np.float32)
    export_model(QualityNetwork(cell_features, head), card, example, QUALITY_MODEL_PATH)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="fast", help="the vessel model whose encoder is copied")
    model = parser.parse_args().encoder
    cell_features = CellFeatures(venule.load_network(model)).eval()
    fit_and_export(cell_features, build_samples(cell_features, open_model(model)))


if __name__ == "__main__":
    main()

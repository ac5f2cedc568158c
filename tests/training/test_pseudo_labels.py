from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from tests.cli_helpers import read_csv_rows, read_pixels, run_cli
from tests.phantoms import build_centred_line, render_vessel_mask
from venule.arrays import compute_dice
from venule.errors import UsageError
from venule.evaluation.datasets import load_examples
from venule.filters.morphology import find_fragments
from venule.models.predictors import open_model
from venule.training.patches import PatchSampler
from venule.training.preparation import prepare_samples
from venule.training.pseudo_labels import add_pseudo_labels
from venule.training.recipe_resolution import load_recipe
from venule.training.stages import train
from venule.training.teacher import Teacher


def test_only_gradable_new_images_are_pseudo_labelled(labelled_dataset, write_images, small_retina, tmp_path):
    directory, run = write_images("good.png"), tmp_path / "run"
    Image.fromarray(cv2.GaussianBlur(small_retina, (0, 0), 9)).save(directory / "blurred.png")
    (tmp_path / "small.toml").write_text("working_size = 512\nbatch = 2\nsteps = 2\nint8 = false\n")
    options = ["--init", "venule", "--recipe", tmp_path / "small.toml", "--unlabelled", directory]
    run_cli("train", "venule", "--data", labelled_dataset, "-o", run, *options, labelled_dataset / "train/images")
    pseudo_labelled = [row["photograph"] for row in read_csv_rows(run / "split.csv") if "model-labelled" in row["use"]]
    assert pseudo_labelled == ["good.png"]  # neither the blurred one, nor the copies of those that validate
    assert 0.04 < (read_pixels(run / "model-labelled/1-good.png") > 127).mean() < 0.15
    assert "photos" in open_model(run).card.training_data


def test_a_student_learns_from_labels_blended_with_the_teachers_prediction(labelled_dataset, tmp_path):
    recipe = load_recipe("venule", "cpu", {"working_size": 256, "teacher_weight": 0.25, "student": True})
    sample = prepare_samples(load_examples(labelled_dataset, "train")[:1], recipe)[0][0]
    unlabelled = replace(sample, targets=np.zeros_like(sample.targets))
    teacher = Teacher(lambda: open_model("fast"), torch.device("cpu"))
    (blended,) = add_pseudo_labels([unlabelled], [], [], teacher, recipe, tmp_path)
    assert blended.targets.max() == pytest.approx(255 / 4, abs=3)
    assert compute_dice(blended.targets > 255 / 8, sample.targets > 127) > 0.5


def test_unlabelled_images_need_a_teacher(labelled_dataset, tmp_path):
    with pytest.raises(UsageError, match="--unlabelled needs --init"):
        train("venule", [labelled_dataset], tmp_path, unlabelled=[labelled_dataset])


def test_pseudo_labelled_fraction_is_independent_of_their_count(labelled_dataset, tiny_recipe):
    recipe = load_recipe("venule", str(tiny_recipe), {"unlabelled_share": 0.25})
    (first, *others), _ = prepare_samples(load_examples(labelled_dataset, "train"), recipe)
    samples = [first, *(replace(sample, is_pseudo_labelled=True) for sample in others)]
    assert (PatchSampler(samples, recipe).choose_indices(4000, np.random.default_rng(0)) > 0).mean() == pytest.approx(
        0.25, 0.1
    )


def test_only_short_wide_components_count_as_lesions():
    vessel, thin_fragment, lesion = (
        render_vessel_mask([(build_centred_line(centre, 20, length), width)], 256)
        for centre, length, width in (((128, 50), 200, 9), ((60, 180), 40, 2), ((190, 180), 30, 9))
    )
    assert np.array_equal(find_fragments(vessel | thin_fragment | lesion, max_length=100, min_width=4), lesion)

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import venule
from venule.evaluation.datasets import load_examples
from venule.training.patches import PatchSampler
from venule.training.preparation import prepare_samples
from venule.training.recipe_resolution import load_recipe


@pytest.fixture(scope="module")
def examples(tmp_path_factory, retina):
    root = tmp_path_factory.mktemp("eye")
    for directory, pixels in (("images", retina), ("labels", venule.segment(retina).mask)):
        (root / directory).mkdir()
        Image.fromarray(pixels).save(root / directory / "eye.png")
    return load_examples(root, "train")


def prepare_unaugmented(examples, changes):
    recipe = load_recipe("venule", "cpu", changes | {"augmentation": {"plain": 1}})
    return prepare_samples(examples, recipe)[0][0], recipe


def test_patches_are_centred_on_hard_negatives(examples):
    sample, recipe = prepare_unaugmented(examples, {"working_size": 512, "patch": 96, "batch": 200})
    targets = np.zeros_like(sample.targets)
    targets[98:103, 298:303] = 255

    def compute_hit_fraction(hard_negatives):
        sampler = PatchSampler([replace(sample, targets=targets, hard_negatives=hard_negatives)], recipe)
        return sampler.sample_batch(0).targets.numpy().any(axis=(1, 2, 3)).mean()

    assert compute_hit_fraction(None) < 0.15
    assert compute_hit_fraction(np.array([[300, 100]])) == pytest.approx(0.8, abs=0.1)


def test_a_reduced_copy_loses_detail_and_keeps_the_full_label(examples):
    sample, recipe = prepare_unaugmented(examples, {"working_size": 1024, "headroom": 1.25})
    reduced = sample.reduce_resolution(500, 1024, recipe.preprocessing)
    original_detail, reduced_detail = (
        np.abs(np.diff(version.inputs[400:800, 400:800, 1].astype(np.float32), 2)).mean()
        for version in (sample, reduced)
    )
    assert reduced_detail < 0.75 * original_detail
    assert np.array_equal(reduced.targets, sample.targets)
    assert reduced.patch_scale == 1.25  # inference shows so small an image at the working size


def test_a_batch_does_not_depend_on_the_steps_drawn_before_it(examples):
    changes = {"working_size": 512, "patch": 96, "augmentation": {"degradation": 0.4, "reduction": 0.4}}
    recipe = load_recipe("venule", "cpu", changes)
    samples = prepare_samples(examples, recipe)[0]
    used, fresh = PatchSampler(samples, recipe), PatchSampler(samples, recipe)
    for step in (0, 1, 12):
        used.sample_batch(step)
    assert torch.equal(used.sample_batch(120).inputs, fresh.sample_batch(120).inputs)

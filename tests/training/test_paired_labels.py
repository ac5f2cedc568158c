"""Two images of one eye: the second is the first, shifted and rotated by a known map."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import venule
from venule.arrays import compute_equivalent_circle
from venule.evaluation.datasets import load_examples
from venule.imaging.resampling import limit_image_size
from venule.models.predictors import open_model
from venule.training import paired_labels
from venule.training.recipe_resolution import RecipeRequest
from venule.training.teacher import Teacher

SIZE = 720
AFFINE = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), 5, 1) + np.array([[0, 0, 40], [0, 0, 10]])


@pytest.fixture(scope="module")
def examples(tmp_path_factory, retina):
    directory, first = tmp_path_factory.mktemp("pairs"), limit_image_size(retina, SIZE)
    second = cv2.warpAffine(first, AFFINE, (SIZE, SIZE), borderMode=cv2.BORDER_REFLECT) * (first[..., :1] > 10)
    for name, pixels in (("eye1.png", first), ("eye2.png", second)):
        Image.fromarray(pixels).save(directory / name)
    return load_examples(directory, "train", None)


def label_pair(examples, method):
    model = open_model(method)
    recipe = RecipeRequest(method).resolve_stages(model.card)[-1]
    return paired_labels.label_image_pairs(examples, Teacher(lambda: model, torch.device("cpu")), recipe)


def test_a_missed_fovea_is_taken_from_the_other_image(examples, monkeypatch):
    predict_anatomy = paired_labels.predict_anatomy

    def miss_second_fovea(image, model):
        anatomy = predict_anatomy(image, model)
        return replace(anatomy, fovea=None) if image.example.name == "eye2" else anatomy

    monkeypatch.setattr(paired_labels, "predict_anatomy", miss_second_fovea)
    second = label_pair(examples, "landmarks")[1]
    actual = second.grid.map_to_source(np.array(compute_equivalent_circle(second.targets[..., 1] > 127)[0]))
    assert actual == pytest.approx(AFFINE @ (*venule.measure(examples[0].path).fovea, 1), abs=3)


def test_the_more_confident_image_decides_a_vessels_class(examples, monkeypatch):
    def predict_opposite_classes(prediction):
        artery_logit = 6 if prediction.image.example.name == "eye1" else -2
        return np.float32([artery_logit, -artery_logit])[:, None, None] * prediction.grid.fov_mask

    monkeypatch.setattr(paired_labels._Prediction, "class_logits", property(predict_opposite_classes))
    artery, vein = (label_pair(examples, "artery-vein")[1].targets > 127).sum(axis=(0, 1))[:2]
    assert artery > 3 * vein > 0  # vein remains where the first image shows no vessel

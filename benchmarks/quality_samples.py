"""The quality model's training samples: graded images, labelled images with degraded copies, and other pictures."""

import math
from dataclasses import astuple
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch.nn import functional

import venule
from benchmarks.deepdrid import GradedImage, load_graded_images
from benchmarks.harness import get_dataset_path
from benchmarks.quality_network import CELL_SIZE_PX
from venule.biomarkers.regions import compute_distance_transform
from venule.evaluation.datasets import load_examples
from venule.filters.degradation import MAX_STRENGTH, Degradation
from venule.imaging.fov_detection import detect_fov
from venule.imaging.working_grid import WorkingGrid
from venule.models.preprocessing import build_network_input
from venule.training.patches import stack_images

GRID_SIZE, PREPROCESSING = 512, "flatten"
CELL_COUNT = GRID_SIZE // CELL_SIZE_PX
LABELLED_DATASETS = ("DRIVE", "CHASE_DB1", "STARE", "HRF", "LES-AV", "GAVE", "DualModal", "FIVES")
MAX_IMAGES_PER_DATASET = 200
DEGRADED_COPY_COUNT = 2
MAX_VESSEL_DISTANCE_PX = GRID_SIZE / 11
"""An observer who drew no vessel this near to a point could see none there. The foveal avascular zone is smaller."""


class QualitySample(NamedTuple):
    """Cell features, with either a target for each cell or the image's grades."""

    features: torch.Tensor
    targets: torch.Tensor | None
    grades: GradedImage | None


@torch.no_grad()
def build_samples(cell_features, vessel_model):
    """Return every sample, from training splits alone."""

    def build_sample(pixels, grid, targets=None, grades=None):
        features = cell_features(stack_images([build_network_input(pixels, grid, PREPROCESSING)]))[0]
        return QualitySample(pad_cells(features).half(), targets, grades)

    samples = [build_sample(*read_on_grid(image.path), grades=image) for image in load_graded_images("training")]
    for example in load_examples(get_dataset_path("not-fundus"), None, None):
        samples.append(build_sample(*read_on_grid(example.path), torch.zeros(1, CELL_COUNT, CELL_COUNT)))
    random = np.random.default_rng(0)
    for dataset in LABELLED_DATASETS:
        examples = load_examples(get_dataset_path(dataset), "train")
        for example in examples[:: math.ceil(len(examples) / MAX_IMAGES_PER_DATASET)]:
            image = example.load_image()
            grid = WorkingGrid(image.fov, GRID_SIZE)
            for pixels, visibility in generate_copies(image, grid, vessel_model, random):
                targets = functional.avg_pool2d(torch.from_numpy(visibility)[None], CELL_SIZE_PX)
                samples.append(build_sample(pixels, grid, pad_cells(targets)))
    return samples


def read_on_grid(path):
    pixels = venule.read(path).pixels
    grid = WorkingGrid(detect_fov(pixels), GRID_SIZE)
    return grid.resample_to_grid(pixels), grid


def pad_cells(values):
    return functional.pad(values, (0, CELL_COUNT - values.shape[2], 0, CELL_COUNT - values.shape[1]))


def generate_copies(image, grid, vessel_model, random):
    """Yield the pixels and visibility of a labelled image, of a darker copy, and of degraded copies.

    A degraded copy keeps the fraction of the nearby vessels that `vessel_model` still finds in it.
    """
    pixels = grid.resample_to_grid(image.pixels)
    distances = compute_distance_transform(grid.resample_mask_to_grid(image.get_label("vessels")) > 63)
    is_hidden = compute_distance_transform(grid.fov_mask & (distances > MAX_VESSEL_DISTANCE_PX))
    visibility = (is_hidden > MAX_VESSEL_DISTANCE_PX / 2).astype(np.float32)
    yield pixels, visibility

    gains = random.uniform(0.3, 0.8) * random.uniform(0.75, 1.25, 3)
    yield grid.resample_to_grid(cv2.multiply(image.pixels, (*gains, 0))), visibility

    def find_centrelines(pixels):
        vessels = vessel_model.predict(pixels, grid)["vessels"] > vessel_model.card.thresholds["vessels"]
        depths = compute_distance_transform(~vessels)
        return vessels & (depths >= cv2.dilate(depths, np.ones((3, 3), np.uint8)) - 0.5), vessels

    centrelines, _ = find_centrelines(pixels)
    for _ in range(DEGRADED_COPY_COUNT):
        strengths = np.array(astuple(Degradation.sample_strengths(random))) * random.uniform(0.6, 2.2)
        degraded = Degradation(*strengths.clip(max=MAX_STRENGTH)).apply(pixels, grid.fov_mask, random)
        _, vessels = find_centrelines(degraded)
        is_recovered = centrelines & (compute_distance_transform(vessels) < 1.5)
        recovered, total = (blur_widely(mask) for mask in (is_recovered, centrelines))
        yield (
            degraded,
            visibility * (recovered + 1e-4 * is_recovered.sum() / max(centrelines.sum(), 1)) / (total + 1e-4),
        )


def blur_widely(mask):
    reduced = cv2.resize(mask.astype(np.float32), None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(reduced, (0, 0), CELL_SIZE_PX / 8), mask.shape[::-1])

"""Fit the perceptron that outlines the retina in an ultra-wide image.

`retina_outlines.json` has model-labelled outlines of 44 of DeepDRiD-UWF's training images, in percent of the width and
height. AV-WIDE's training crops count as retina throughout. `--update-model` writes the result into the package.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
from sklearn.neural_network import MLPClassifier

import venule
from benchmarks.docs_tables import publish_figures
from benchmarks.harness import get_dataset_path
from venule.arrays import compute_dice
from venule.imaging import retina_detection
from venule.imaging.fov import rasterise_polygon
from venule.imaging.resampling import limit_image_size, resize_image
from venule.imaging.retina_detection import IS_IN_IMAGE, compute_ray_features, detect_retina, sample_rays

OUTLINES_PATH = Path(__file__).with_name("retina_outlines.json")
MAX_SIDE_PX = 1300
VARIANT_COUNT, SAMPLES_PER_VARIANT = 7, 600
HELD_OUT_STRIDE = 4
"""The patients are sorted, and every fourth is held out of a first fit, which gives the published figures."""


def load_whole_images():
    """Return the pixels and the retina's mask of each outlined image, by file name."""
    images = {}
    for name, outline in json.loads(OUTLINES_PATH.read_text()).items():
        pixels = limit_image_size(venule.read(get_dataset_path("DeepDRiD-UWF") / "training" / name).pixels, MAX_SIDE_PX)
        images[name] = pixels, rasterise_polygon(np.array(outline) * pixels.shape[1::-1] / 100, pixels.shape[:2])
    return images


def load_crops():
    paths = sorted((get_dataset_path("AV-WIDE") / "train" / "images").iterdir())
    return [(pixels := venule.read(path).pixels, np.ones(pixels.shape[:2], bool)) for path in paths]


def draw_eyelid(pixels, mask, generator):
    """Cover the top or the bottom with a plain or hairy eyelid, as few outlined images have one over bright retina."""
    rows, columns = mask.shape
    y, x = np.ogrid[: 1 : rows * 1j, : 1 : columns * 1j]
    edge = generator.uniform(0.05, 0.28) + generator.uniform(0, 0.9) * (x - generator.uniform(0.3, 0.7)) ** 2
    is_eyelid = (y if generator.random() < 0.6 else 1 - y) < edge
    skin = np.full_like(pixels, np.array([generator.uniform(0.5, 1), 1, 0]) * generator.uniform(150, 255))
    for start in generator.uniform(0, (columns, rows), (generator.integers(200), 2)):
        end = start + generator.normal(0, 0.06 * rows, 2)
        cv2.line(skin, start.astype(int), end.astype(int), (skin[0, 0] * 0.4).tolist(), int(generator.integers(1, 6)))
    return np.where(is_eyelid[..., None], skin, pixels), mask & ~is_eyelid


def augment_image(pixels, mask, variant_index, generator):
    """Vary each channel's gain and, by `variant_index`, crop the image, or add a black margin or an eyelid."""
    rows, columns = mask.shape
    if variant_index in (2, 3):
        top, bottom, left, right = (generator.uniform(0, 0.22, 4) * (rows, rows, columns, columns)).astype(int)
        window = np.s_[top : rows - bottom, left : columns - right]
        pixels, mask = pixels[window], mask[window]
    elif variant_index == 4:
        margins = (generator.uniform(0, 0.15, (2, 2)) * [[rows], [columns]]).astype(int)
        pixels, mask = np.pad(pixels, [*margins, (0, 0)]), np.pad(mask, margins)
    if variant_index in (3, 5, 6):
        pixels, mask = draw_eyelid(pixels, mask, generator)
    gains = generator.uniform(0.7, 1.4) * generator.uniform(0.85, 1.15, 3) if variant_index else np.ones(3)
    return cv2.transform(np.ascontiguousarray(pixels), np.diag(gains)), mask


def sample_features(pixels, mask, generator):
    """Return random samples of the variants of one image, (samples, features + 1), with the label last."""
    samples = []
    for variant_index in range(VARIANT_COUNT):
        variant, variant_mask = augment_image(pixels, mask, variant_index, generator)
        labels = sample_rays(resize_image(variant_mask.astype(np.float32), (256, 256))) > 0.5
        table = np.dstack([compute_ray_features(variant), labels])[IS_IN_IMAGE]
        samples.append(generator.choice(table, SAMPLES_PER_VARIANT, replace=False))
    return np.concatenate(samples)


def fit_layers(samples):
    """Fit the perceptron, and fold the standardisation of its inputs into the first layer."""
    table = np.concatenate(samples)
    features, labels = table[:, :-1], table[:, -1] > 0
    mean, deviation = features.mean(axis=0), features.std(axis=0)
    model = MLPClassifier((32, 16), alpha=0.05, batch_size=512, learning_rate_init=0.002, tol=0.001, random_state=0)
    model.fit((features - mean) / deviation, labels)
    (weights, biases), *other_layers = zip(model.coefs_, model.intercepts_, strict=True)
    return [(weights / deviation[:, None], biases - (mean / deviation) @ weights), *other_layers]


if __name__ == "__main__":
    generator, whole_images = np.random.default_rng(0), load_whole_images()
    crop_samples = [sample_features(*crop, generator) for crop in load_crops()]
    samples_by_name = {name: sample_features(*image, generator) for name, image in whole_images.items()}
    held_out_patients = sorted({name.split("_")[0] for name in whole_images})[::HELD_OUT_STRIDE]
    held_out_names = [name for name in whole_images if name.split("_")[0] in held_out_patients]
    layers = fit_layers(
        [*crop_samples, *(samples_by_name[name] for name in whole_images if name not in held_out_names)]
    )
    scores = [
        compute_dice(detect_retina(pixels, layers).to_mask(), mask)
        for pixels, mask in map(whole_images.get, held_out_names)
    ]
    description = f"Dice with the outlines of {len(scores)} held-out images: mean; lowest"
    publish_figures("retina-model", [(description, f"{np.mean(scores):.2f}; {min(scores):.2f}")])
    if "--update-model" in sys.argv:
        stored_layers = [
            {"weights": weights.astype(float).round(4).tolist(), "biases": biases.astype(float).round(4).tolist()}
            for weights, biases in fit_layers([*crop_samples, *samples_by_name.values()])
        ]
        retina_detection.MODEL_PATH.write_text(json.dumps(stored_layers) + "\n")

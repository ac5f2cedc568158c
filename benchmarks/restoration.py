"""Measure the fidelity of restoration, and each vessel model's accuracy on degraded images."""

from functools import cache

import cv2
import numpy as np

import venule
from benchmarks.docs_tables import publish_table
from benchmarks.harness import CLASSIC_DATASETS, get_dataset_path
from venule.evaluation.datasets import load_examples
from venule.evaluation.metrics import compute_psnr, compute_ssim
from venule.evaluation.scoring import PREDICTION_SOURCE
from venule.imaging.fov_detection import detect_fov
from venule.imaging.resampling import resize_image, scale_shape
from venule.restoration import load_restorer, restore_image

METHODS = ("classical", "esdiff")
HELD_OUT_DATASETS = ("ORVS", "GAVE")
"""`esdiff` was not trained on these cameras."""
OTHER_MODELS = ("esdiff", "unet", "multipath", "psp-dab", "daf", "codlrbvs", "line-detector", "matched-filter")
CONDITIONS = {"Degraded": True, "Clean": False}
MAX_FOV_DIAMETER_PX = 1200


@cache
def evaluate_model(model, degrade, method):
    """Return the mean scores by dataset and then by name, after restoration by `method` unless it is None."""
    scores = {}
    for dataset in CLASSIC_DATASETS:
        evaluation = venule.evaluate(get_dataset_path(dataset), model, degrade=degrade, enhance=method)
        scores[dataset] = {name: estimate.value for name, estimate in evaluation.summary[PREDICTION_SOURCE].items()}
    return scores


def format_fidelity_cells(degrade, method, prefix=""):
    return {
        dataset: f"{scores[prefix + 'psnr']:.1f} dB, {scores[prefix + 'ssim']:.3f}"
        for dataset, scores in evaluate_model("venule", degrade, method).items()
    }


def generate_fidelity_rows():
    yield {"Picture": "Degraded"} | format_fidelity_cells(True, "esdiff", "input_")
    for condition, degrade in CONDITIONS.items():
        for method in METHODS:
            yield {"Picture": f"{condition}, then `{method}`"} | format_fidelity_cells(degrade, method)


def generate_dice_rows():
    for condition, degrade in CONDITIONS.items():
        other_models = OTHER_MODELS if degrade else OTHER_MODELS[:2]
        pipelines = [("venule", method) for method in (None, *METHODS)] + [(model, None) for model in other_models]
        for model, method in pipelines:
            title = f"{condition}, then `{method}`" if method else condition
            scores_by_dataset = evaluate_model(model, degrade, method)
            cells = {dataset: f"{scores['dice']:.3f}" for dataset, scores in scores_by_dataset.items()}
            yield {"Model": f"`{model}`", "Photograph": title} | cells


# Degradations outside the training distribution. Each takes intensities from 0 to 1 and coordinates from -1 to 1.


def simulate_cataract(image, x, y, rng):
    """Apply Peli and Peli's model (1989), in which scattered light replaces what the retina does not reflect."""
    density = np.exp(-(np.hypot(x - rng.uniform(-0.4, 0.4), y - rng.uniform(-0.4, 0.4)) ** 2) / 1.5)
    return 0.85 * cv2.medianBlur(image, 3) + 0.4 * density * (np.array([0.9, 0.8, 0.6]) - image)


def simulate_side_light(image, x, y, rng):
    angle = rng.uniform(0, 2 * np.pi)
    return 0.8 * image + 0.3 * (x * np.cos(angle) + y * np.sin(angle)) * (image.mean(axis=2, keepdims=True) + 0.2)


def simulate_low_light(image, x, y, rng):
    motion_kernel = np.eye(5, dtype=np.float32)[:: rng.choice((-1, 1))] / 5
    vignetted = 0.75 * cv2.filter2D(image, -1, motion_kernel) ** 1.3 * (1 - 0.5 * (x**2 + y**2).clip(0, 1))
    noisy = np.rint(rng.poisson(3000 * vignetted.clip(0)) * 255 / 3000).clip(0, 255).astype(np.uint8)
    return cv2.imdecode(cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], cv2.IMREAD_COLOR) / 255


def compute_contrast_decibels(image, clean, fov_mask):
    """Return the signal-to-error ratio of log green, band-passed to vessel scale (1 to 6 pixels in 1,200)."""
    sigma = max(np.ptp(np.argwhere(fov_mask), axis=0)) / 1200
    interior = cv2.erode(fov_mask.view(np.uint8), np.ones((round(40 * sigma),) * 2, np.uint8)).view(bool)
    log_greens = (np.log(pixels[..., 1] + np.float32(4)) for pixels in (image, clean))
    actual, reference = (
        (cv2.GaussianBlur(green, (0, 0), sigma) - cv2.GaussianBlur(green, (0, 0), 6 * sigma))[interior]
        for green in log_greens
    )
    return 10 * np.log10(np.mean(reference**2) / np.mean((actual - reference) ** 2))


def compute_colour_shift(image, clean, fov_mask):
    """Return the distance between the median colours, in CIELAB's a* and b*."""
    actual, reference = (
        np.median(cv2.cvtColor(pixels / np.float32(255), cv2.COLOR_RGB2Lab)[fov_mask], axis=0)
        for pixels in (image, clean)
    )
    return np.hypot(*(actual - reference)[1:])


DEGRADATIONS = {
    "A cataract's veil": simulate_cataract,
    "Light added from one side": simulate_side_light,
    "Dim, vignetted, shaken, with shot noise and JPEG": simulate_low_light,
    "None": lambda image, *_: image,
}
METRICS = {
    "PSNR, dB": (compute_psnr, ".1f"),
    "SSIM": (compute_ssim, ".3f"),
    "Vessel contrast, dB": (compute_contrast_decibels, ".1f"),
    "Colour shift": (compute_colour_shift, ".1f"),
}
"""Each column's function and number format."""


def score_restorations(example, degrade, seed):
    """Return `METRICS` for the degraded image, and for its restoration by each of `METHODS`."""
    image = example.load_image()
    clean = resize_image(image.pixels, scale_shape(image.shape, min(1, MAX_FOV_DIAMETER_PX / image.fov.diameter)))
    fov_mask = (fov := detect_fov(clean)).to_mask()
    y, x = (2 * (np.indices(fov_mask.shape).T - np.argwhere(fov_mask).mean(axis=0)).T / fov.diameter)[..., None]
    degraded = 255 * degrade(clean / np.float32(255), x, y, np.random.default_rng(seed))
    degraded = np.where(fov_mask[..., None], degraded.clip(0, 255).round(), clean).astype(np.uint8)
    variants = degraded, *(restore_image(degraded, detect_fov(degraded), load_restorer(method)) for method in METHODS)
    with np.errstate(divide="ignore"):
        return [[metric(variant, clean, fov_mask) for metric, _ in METRICS.values()] for variant in variants]


def generate_held_out_rows():
    examples = [example for name in HELD_OUT_DATASETS for example in load_examples(get_dataset_path(name), "test")]
    variants = "As it is", *(f"`{method}`" for method in METHODS)
    for title, degrade in DEGRADATIONS.items():
        scores = [score_restorations(example, degrade, seed) for seed, example in enumerate(examples)]
        for variant, means in zip(variants, np.mean(scores, axis=0), strict=True):
            if np.isfinite(means).all():  # an unchanged image has an infinite PSNR
                cells = {column: format(mean, METRICS[column][1]) for column, mean in zip(METRICS, means, strict=True)}
                yield {"Fault": title, "Picture": variant} | cells


if __name__ == "__main__":
    publish_table("restoration", generate_fidelity_rows())
    publish_table("degraded vessels", generate_dice_rows())
    publish_table("foreign degradations", generate_held_out_rows())

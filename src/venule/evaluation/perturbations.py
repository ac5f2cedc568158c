"""Degrade and restore a test image before a model receives it."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from venule.api.enhancement import degrade
from venule.arrays import Mask, UInt8Array
from venule.evaluation.examples import LabelledImage
from venule.evaluation.metrics import compute_psnr, compute_ssim
from venule.imaging.fov_detection import detect_fov
from venule.models.predictors import DiffusionPredictor, ModelLike, Predictor
from venule.restoration import load_restorer, restore_image


class PerturbedImage(NamedTuple):
    """A model's input after the perturbations."""

    pixels: UInt8Array
    scores: dict[str, float]
    """PSNR and SSIM against the clean image: of the degraded image (`input_`) and of the restored one."""


@dataclass(frozen=True)
class Perturbations:
    """Whether a test image is degraded, and the method, if any, that then restores it."""

    degraded: bool = False
    enhancer: ModelLike | None = None
    device: str = "cpu"

    def load_restorers(self) -> list[Predictor]:
        """Return the restoration model as a list, which is empty if there is none or the method is classical."""
        restorer = load_restorer(self.enhancer, self.device) if self.enhancer else None
        return [restorer] if restorer else []

    def degrade_image(self, clean: UInt8Array, name: str) -> UInt8Array:
        """Degrade `clean` if `degraded` is set. The seed is a hash of `name`, so no other image affects the result."""
        return degrade(clean, seed=zlib.crc32(name.lower().encode(errors="replace"))) if self.degraded else clean

    def perturb_image(self, labelled: LabelledImage, scoring_mask: Mask, model: Predictor) -> PerturbedImage:
        """Return the input for `model`, with its fidelity to the clean image over `scoring_mask`."""
        pixels = self.degrade_image(clean := labelled.pixels, labelled.example.name)
        images_by_prefix = {"input_": pixels} if self.degraded else {}
        if self.enhancer:
            pixels = images_by_prefix[""] = _restore_within_fov(pixels, load_restorer(self.enhancer, self.device))
        elif isinstance(model, DiffusionPredictor):  # only scored: the model segments the degraded image
            images_by_prefix[""] = _restore_within_fov(pixels, model)
        scores = {
            prefix + name: metric(image, clean, scoring_mask)
            for prefix, image in images_by_prefix.items()
            for name, metric in (("psnr", compute_psnr), ("ssim", compute_ssim))
        }
        return PerturbedImage(pixels, scores)


def _restore_within_fov(pixels: UInt8Array, model: DiffusionPredictor | None) -> UInt8Array:
    """Keep the background, which a dataset's FOV mask may overlap."""
    fov = detect_fov(pixels)
    return np.where(fov.to_mask()[..., None], restore_image(pixels, fov, model), pixels)


NO_PERTURBATIONS = Perturbations()

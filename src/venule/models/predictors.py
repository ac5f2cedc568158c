"""Predictors, which turn an image into named probability maps, and the functions that load them."""

import base64
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, override

import numpy as np

from venule.arrays import Array, FloatArray, UInt8Array
from venule.errors import UsageError
from venule.imaging.working_grid import WorkingGrid
from venule.models import diffusion, registry
from venule.models.card import METADATA_KEY, ModelCard
from venule.models.inference import run_inference
from venule.models.preprocessing import build_network_input
from venule.models.session import clone_session, open_session

MAX_CACHED_MODELS = 8


@dataclass(eq=False)
class Predictor(ABC):
    """A loaded model: its file, its card and its ONNX Runtime session, which is None for a classical filter."""

    path: Path
    card: ModelCard = field(repr=False)
    session: Any = field(repr=False)

    @abstractmethod
    def compute_probabilities(self, inputs: FloatArray) -> FloatArray:
        """Map pre-processed `inputs`, (rows, columns, channels), to probabilities, (outputs, rows, columns)."""

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the model's file."""
        return registry.compute_model_digest(self.path)

    @property
    def is_shipped(self) -> bool:
        """Whether the model's file is part of this package."""
        return self.path.parent == registry.WEIGHTS_DIRECTORY

    def predict(self, pixels: UInt8Array, grid: WorkingGrid, *extra_channels: FloatArray) -> dict[str, FloatArray]:
        """Pre-process an image and run the model.

        Args:
            pixels: The RGB image on `grid`, (rows, columns, 3).
            grid: The working grid.
            *extra_channels: Arrays of (rows, columns, channels) to append to the pre-processed image.

        Returns:
            Each output's probability map by name, (rows, columns), with 0 outside the FOV.
        """
        inputs = build_network_input(pixels, grid, self.card.preprocessing)
        maps = self.compute_probabilities(np.dstack([inputs, *extra_channels]) if extra_channels else inputs)
        return dict(zip(self.card.thresholds, maps * grid.fov_mask, strict=True))


class NetworkPredictor(Predictor):
    """A feed-forward network."""

    def run_network(self, batch: FloatArray) -> FloatArray:
        """Map `batch`, (batch, channels, rows, columns), to probabilities, (batch, outputs, rows, columns)."""
        return self.session.run(None, {"picture": batch})[0]

    @override
    def compute_probabilities(self, inputs: FloatArray) -> FloatArray:
        card = self.card
        crop_size = card.working_size if card.crop else None
        return run_inference(self.run_network, inputs, card.tile_size, card.morphology, crop_size)


class FilterPredictor(Predictor):
    """A classical filter. Pre-processing computes its response, which a sigmoid maps to a probability."""

    @override
    def compute_probabilities(self, inputs: FloatArray) -> FloatArray:
        return run_inference(
            lambda responses: (1 + np.tanh(responses / 2)) / 2, inputs, morphology=self.card.morphology
        )


@dataclass(eq=False)
class DiffusionPredictor(Predictor):
    """A diffusion model, which restores an image and segments its vessels."""

    conditioning_session: Any = field(init=False, repr=False)
    """None for formats 1 and 2, whose one graph does all the work, for one sampling path at a time."""

    def __post_init__(self) -> None:
        graph = self.session.get_modelmeta().custom_metadata_map.get(diffusion.CONDITIONING_KEY)
        self.conditioning_session = clone_session(self.session, base64.b64decode(graph)) if graph else None

    def condition(self, image: FloatArray, overview: FloatArray) -> diffusion.ConditionedDenoiser:
        """Bind the denoiser to a pre-processed `image` and its `overview`, each (1, channels, rows, columns)."""
        tensors = {"picture": image, "overview": overview}
        if self.conditioning_session:
            tensors |= _run_session(self.conditioning_session, tensors)

        def denoise(noisy: FloatArray, step: Array) -> Sequence[FloatArray]:
            batches = [noisy] if self.conditioning_session else np.split(noisy, len(noisy))
            outputs = [_run_session(self.session, tensors | {"noisy": batch, "step": step}) for batch in batches]
            tensors.update(outputs[0])
            return [np.concatenate([output[name] for output in outputs]) for name in ("clean", "probability")]

        return diffusion.ConditionedDenoiser(denoise, lambda: (tensors["gain"], tensors["offset"]))

    @override
    def compute_probabilities(self, inputs: FloatArray) -> FloatArray:
        return self._sample_restoration(inputs).probability

    def restore(self, pixels: UInt8Array, grid: WorkingGrid) -> diffusion.Restoration:
        """Restore RGB `pixels`, (rows, columns, 3), that are on `grid`."""
        return self._sample_restoration(build_network_input(pixels, grid, self.card.preprocessing))

    def _sample_restoration(self, inputs: FloatArray) -> diffusion.Restoration:
        assert self.card.sampling_steps
        return diffusion.sample_restoration(self.condition, inputs, self.card.sampling_steps)


PREDICTOR_CLASSES: dict[str, type[Predictor]] = {
    "network": NetworkPredictor,
    "filter": FilterPredictor,
    "diffusion": DiffusionPredictor,
}
"""By the value of `ModelCard.predictor`. A model file can select only one of these, and no other code."""

type ModelLike = Predictor | str | os.PathLike[str]


@dataclass(frozen=True)
class ModelSet:
    """The model for each role in the pipeline, and the `device` and `threads` that all of them run on."""

    vessels: ModelLike = registry.DEFAULT_MODEL
    artery_vein: ModelLike = registry.ARTERY_VEIN_MODEL
    landmarks: ModelLike = registry.LANDMARK_MODEL
    disc: ModelLike = registry.DISC_MODEL
    device: str = "cpu"
    threads: int | None = None
    quality: ModelLike = registry.QUALITY_MODEL_PATH

    def load_model(self, role: Literal["vessels", "artery_vein", "landmarks", "disc", "quality"]) -> Predictor:
        """Call `load_model_for_role`. Loading takes as long as inference, so a model is loaded only when needed."""
        return load_model_for_role(role, getattr(self, role), self.device, self.threads)


def open_model(model: str | os.PathLike[str], device: str = "cpu", threads: int | None = None) -> Predictor:
    """Load a model, without caching.

    Args:
        model: A shipped model's name, a training run's directory or an ONNX file.
        device: `cpu` or `cuda`.
        threads: The number of CPU threads, or None for every available core.

    Raises:
        UsageError: The model is missing, invalid or too new, or `device` is unknown or unavailable.
    """
    path = registry.resolve_model_path(model)
    if path.suffix == registry.FILTER_SUFFIX and path.parent == registry.WEIGHTS_DIRECTORY:
        session, card = None, replace(ModelCard.from_json(path.read_text()), predictor="filter")
    else:
        session = open_session(path, device, threads)
        if not (card_json := session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)):
            raise UsageError(f"{path} was not made by venule train: it carries no model card")
        card = ModelCard.from_json(card_json)
    if card.predictor not in PREDICTOR_CLASSES:
        raise UsageError(
            f"{path} has the predictor '{card.predictor}', a kind of model that this version does not know: "
            "upgrade Venule to use it"
        )
    return PREDICTOR_CLASSES[card.predictor](path, card, session)


def load_model_for_role(role: str, model: ModelLike, device: str = "cpu", threads: int | None = None) -> Predictor:
    """Load a model and check that it can serve in a role. It is cached until its file is modified.

    Args:
        role: A key of `registry.OUTPUTS_BY_ROLE`.
        model: A `Predictor`, which is only checked, or as in `open_model`.
        device: `cpu` or `cuda`.
        threads: The number of CPU threads, or None for every available core.

    Raises:
        UsageError: `open_model` fails, or the model lacks an output that `role` requires.
    """
    if not isinstance(model, Predictor):
        path = registry.resolve_model_path(model)
        model = _open_cached_model(path, path.stat().st_mtime_ns, device, threads)
    required_outputs = registry.OUTPUTS_BY_ROLE[role]
    if not set(required_outputs) <= model.card.thresholds.keys():
        raise UsageError(f"{model.path} finds {', '.join(model.card.thresholds)}, not {', '.join(required_outputs)}")
    if role == "restoration" and not isinstance(model, DiffusionPredictor):
        raise UsageError(f"{model.path} cannot restore images: choose esdiff, classical, or an esdiff run")
    return model


@lru_cache(maxsize=MAX_CACHED_MODELS)
def _open_cached_model(path: Path, modified_ns: int, device: str, threads: int | None) -> Predictor:
    return open_model(path, device, threads)


def _run_session(session: Any, tensors: dict[str, Array]) -> dict[str, Array]:
    outputs = session.run(None, {node.name: tensors[node.name] for node in session.get_inputs()})
    return dict(zip((node.name for node in session.get_outputs()), outputs, strict=True))

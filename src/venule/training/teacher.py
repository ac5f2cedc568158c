"""The model that labels images for a training."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from safetensors.torch import load_file

from venule.arrays import Array, FloatArray
from venule.errors import UsageError
from venule.methods import NETWORKS
from venule.models.inference import run_inference
from venule.models.predictors import Predictor, open_model
from venule.training.patches import FLIPS


class Teacher:
    """Predicts with the model that a training starts from. It is thread-safe.

    Args:
        get_model: Called only when a prediction is needed, which a resumed run may not.
        device: On CUDA, torch runs the model's trainable weights if it has them.
    """

    def __init__(self, get_model: Callable[[], Predictor | None], device: torch.device) -> None:
        self._get_model, self._device = get_model, device
        self._gpu_thread = ThreadPoolExecutor(1)  # cuDNN plans each shape again for every thread
        self._gpu_network: torch.nn.Module | None = None

    @cached_property
    def model(self) -> Predictor:
        """The ONNX model, which runs on the calling thread alone."""
        if not (model := self._get_model()):
            raise UsageError("this recipe labels images with an earlier model: pass --init")
        return open_model(model.path, threads=1)

    def predict_mean(self, inputs: Array, view_count: int) -> FloatArray:
        """Average the predictions for the first `view_count` of `FLIPS`.

        Args:
            inputs: (rows, columns, channels), pre-processed as the teacher's card states.
            view_count: From 1 to 4.

        Returns:
            Probabilities as (outputs, rows, columns).
        """
        total = sum(
            np.flip(self._predict(np.flip(inputs, axes)), tuple(axis + 1 for axis in axes))
            for axes in FLIPS[:view_count]
        )
        return np.asarray(total / view_count, np.float32)

    def _predict(self, inputs: Array) -> FloatArray:
        card = self.model.card
        has_weights = self.model.path.with_suffix(".safetensors").is_file()
        if self._device.type == "cuda" and has_weights and card.recipe["architecture"] in NETWORKS:
            return run_inference(self._submit_to_gpu, inputs, card.tile_size, card.morphology)
        return self.model.compute_probabilities(inputs)

    def _submit_to_gpu(self, batch: FloatArray) -> FloatArray:
        return self._gpu_thread.submit(self._run_on_gpu, batch).result()

    @torch.no_grad()
    def _run_on_gpu(self, batch: FloatArray) -> FloatArray:
        if self._gpu_network is None:
            recipe = self.model.card.recipe
            network = NETWORKS[recipe["architecture"]](batch.shape[1], len(recipe["outputs"]), **recipe["network"])
            network.load_state_dict(load_file(self.model.path.with_suffix(".safetensors")))
            self._gpu_network = network.eval().to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        with torch.autocast("cuda", torch.float16):
            logits = self._gpu_network(torch.from_numpy(batch).to(self._device, memory_format=torch.channels_last))
        return logits.float().sigmoid().contiguous().cpu().numpy()

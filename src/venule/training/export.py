"""Export a trained network as an ONNX file that contains its model card."""

import base64
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from venule.arrays import FloatArray
from venule.errors import StoppedError, UsageError
from venule.filesystem import write_atomically
from venule.imaging.working_grid import SIDE_MULTIPLE
from venule.methods.esdiff import DenoisingConditions
from venule.models import diffusion
from venule.models.card import METADATA_KEY, ModelCard
from venule.models.inference import run_inference
from venule.models.predictors import open_model
from venule.training.networks import build_dummy_inputs
from venule.training.quantisation import quantise_graph
from venule.training.validation import wrap_torch_denoiser, wrap_torch_network

MAX_EXPORT_ERROR = 1e-3
"""The largest difference between a probability from torch and from ONNX Runtime."""
MAX_INT8_RELATIVE_ERROR = 0.02
"""If quantisation changes the probabilities by more, the model stays in float32."""
TRACE_SHAPE = 2 * SIDE_MULTIPLE, 3 * SIDE_MULTIPLE


def export_model(
    network: nn.Module, card: ModelCard, example: FloatArray, path: Path, calibration: Sequence[FloatArray] = ()
) -> None:
    """Write `network` to `path` as ONNX, after verifying the exported graph against torch.

    Args:
        network: It is moved to the CPU and set to evaluation mode.
        card: Stored in the file's metadata.
        example: The pre-processed image to verify on, (rows, columns, channels).
        path: Replaced atomically.
        calibration: Batches of (patches, channels, rows, columns). With any, the model is written in int8, unless that
            exceeds `MAX_INT8_RELATIVE_ERROR` on them.

    Raises:
        StoppedError: If the exported graph differs from torch by `MAX_EXPORT_ERROR` or more.
    """
    network, channels = network.cpu().eval(), example.shape[2]
    if card.sampling_steps:
        graph, conditioning = _trace_denoiser(network, channels)
        metadata = {diffusion.CONDITIONING_KEY: base64.b64encode(conditioning.SerializeToString()).decode()}
    else:
        graph, metadata = trace_network(network, channels, card.tile_size), {}
    onnx.helper.set_model_props(graph, {METADATA_KEY: card.to_json()} | metadata)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(graph.SerializeToString())
        model: Any = open_model(temporary_path)
        if card.sampling_steps:
            denoisers = wrap_torch_denoiser(network), model.condition
            expected, actual = (
                np.concatenate(diffusion.sample_restoration(function, example, steps=2)) for function in denoisers
            )
        else:
            expected, actual = (
                run_inference(function, example, card.tile_size)
                for function in (wrap_torch_network(network), model.run_network)
            )
        difference = np.abs(expected - actual).max()
        if not difference < MAX_EXPORT_ERROR:
            raise StoppedError(f"the exported model differs from the trained one by {difference:.2g}")
        if calibration:
            temporary_path.write_bytes(quantise_graph(graph, calibration).SerializeToString())
            if not _compute_relative_error(model, open_model(temporary_path), calibration) < MAX_INT8_RELATIVE_ERROR:
                temporary_path.write_bytes(graph.SerializeToString())


def check_exportable(network: nn.Module, channels: int, tile_size: int | None) -> None:
    """Raise `UsageError` if a user's `network` cannot be exported, so that it fails before it is trained."""
    try:
        trace_network(network, channels, tile_size)
    except Exception as error:  # the exporter's errors share no narrower base
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        advice = "" if tile_size else ". If it accepts only one size, set tiled = true in a recipe"
        raise UsageError(f"the network cannot be exported to ONNX: {cause}{advice}") from error


def _compute_relative_error(reference: Any, quantised: Any, batches: Sequence[FloatArray]) -> float:
    """Return the absolute difference of the models' probabilities, as a fraction of their sum."""
    expected, actual = (
        np.array([model.run_network(image[None]) for batch in batches for image in batch])
        for model in (reference, quantised)
    )
    return float(np.abs(expected - actual).sum() / (expected + actual).sum())


def trace_network(network: nn.Module, channels: int, tile_size: int | None) -> onnx.ModelProto:
    """Export `network` with a sigmoid: for any batch of tiles of `tile_size`, or else for one image of any size."""
    image = torch.zeros(2, channels, tile_size, tile_size) if tile_size else torch.zeros(1, channels, *TRACE_SHAPE)
    dynamic_axes = {0: torch.export.Dim("tiles")} if tile_size else _build_dynamic_size()
    return _export_graph(nn.Sequential(network, nn.Sigmoid()), {"picture": image}, [dynamic_axes], ["probability"])


def _trace_denoiser(network: Any, channels: int) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Return the graph of one sampling step, and the graph of the conditions that all steps share."""
    image, overview, noisy, step = build_dummy_inputs(channels, TRACE_SHAPE)
    dynamic_axes = _build_dynamic_size()
    conditioning = _export_graph(
        _ConditioningGraph(network),
        {"picture": image, "overview": overview},
        [dynamic_axes, None],
        DenoisingConditions._fields,
    )
    with torch.no_grad():
        seen, relit, inside, *_ = (tensor.contiguous() for tensor in network.condition(image, overview)[0])
    inputs = {
        "seen": seen,
        "relit": relit,
        "inside": inside,
        "noisy": noisy.repeat(diffusion.SAMPLING_PATH_COUNT, 1, 1, 1),
        "step": step,
    }
    return _export_graph(
        _StepGraph(network), inputs, [dynamic_axes] * 4 + [None], ["clean", "probability"]
    ), conditioning


class _ConditioningGraph(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, overview: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network.condition(image, overview)[0])


class _StepGraph(_ConditioningGraph):
    def forward(self, seen: Tensor, relit: Tensor, inside: Tensor, noisy: Tensor, step: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        clean, logits = self.network.denoise(seen, relit, inside, noisy, step)
        return clean, logits.sigmoid()


def _build_dynamic_size() -> dict[int, Any]:
    return {2: SIDE_MULTIPLE * torch.export.Dim("row_blocks"), 3: SIDE_MULTIPLE * torch.export.Dim("column_blocks")}


def _export_graph(
    network: nn.Module, inputs: dict[str, Tensor], dynamic_axes: list[Any], outputs: Sequence[str]
) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision, which is not used, is absent
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=tuple(dynamic_axes),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter stores a stack trace on every node, which would disclose the training machine's paths.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    return model

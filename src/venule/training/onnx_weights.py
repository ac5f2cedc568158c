"""Recover trainable weights from an ONNX model that has no safetensors file beside it.

The exporter folds each batch normalisation into the convolution before it, which loses its statistics. They are
estimated again on an example image, and the layer's affine parameters are set so that its output stays the same.
"""

from itertools import pairwise, product

import numpy as np
import onnx
import torch
from onnx.numpy_helper import to_array
from skimage.data import retina
from torch import Tensor, nn

from venule.imaging.fov_detection import detect_fov
from venule.imaging.working_grid import WorkingGrid
from venule.methods.daf.deformable import DeformableConvolution
from venule.methods.multipath import Boosting
from venule.models.card import ModelCard
from venule.models.predictors import Predictor
from venule.models.preprocessing import build_network_input
from venule.training.patches import stack_images

NAME_PREFIX = "0."
"""The exported module is a sequence of the network and a sigmoid."""
CALIBRATION_POSITIONS = (0.1, 0.37, 0.63, 0.9)
"""Of the calibration patches along each axis, as fractions of the range of positions."""


def load_onnx_weights(network: nn.Module, model: Predictor) -> None:
    """Set the weights of `network` so that it computes the function of `model`, and leave it in evaluation mode.

    An int8 model gives its dequantised weights.

    Raises:
        LookupError: If the graph lacks a tensor of `network`.
        RuntimeError: If a tensor has another shape.
    """
    graph = onnx.load(model.path).graph
    tensors = _read_initialisers(graph)
    _name_folded_constants(network, graph, tensors)
    folded_layers = []
    for (previous_name, _), (name, layer) in pairwise(_list_parameter_layers(network)):
        if isinstance(layer, nn.BatchNorm2d) and f"{name}.running_mean" not in tensors:
            bias = tensors[f"{previous_name}.weight_bias"]
            tensors[f"{name}.bias"], tensors[f"{name}.running_mean"] = bias, torch.zeros_like(bias)
            tensors[f"{name}.weight"] = torch.ones_like(bias)
            tensors[f"{name}.running_var"] = torch.full_like(bias, 1 - layer.eps)
            folded_layers.append(layer)
    names = [name for name in network.state_dict() if not name.endswith("num_batches_tracked")]
    if missing_names := [name for name in names if name not in tensors]:
        raise LookupError(f"{model.path} has no {missing_names[0]}, and there is no safetensors file beside it")
    network.load_state_dict({name: tensors[name] for name in names}, strict=False)

    hooks = [layer.register_forward_pre_hook(_adopt_input_statistics) for layer in folded_layers]
    with torch.no_grad():
        network.eval()(_build_calibration_batch(model.card))
    for hook in hooks:
        hook.remove()


def _list_parameter_layers(network: nn.Module) -> list[tuple[str, nn.Module]]:
    return [(name, layer) for name, layer in network.named_modules() if list(layer.parameters(recurse=False))]


def _read_initialisers(graph: onnx.GraphProto) -> dict[str, Tensor]:
    """Return the graph's constants by name, with the quantised ones in float32."""
    arrays = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in arrays:
            levels, scale, zero_point = (arrays[name].astype(np.float32) for name in node.input)
            # Transposing aligns the per-channel scale with the first axis.
            arrays[node.input[0].removesuffix("_quantized")] = ((levels.T - zero_point) * scale).T
    return {name.removeprefix(NAME_PREFIX): torch.tensor(array) for name, array in arrays.items()}


def _name_folded_constants(network: nn.Module, graph: onnx.GraphProto, tensors: dict[str, Tensor]) -> None:
    """Add to `tensors` the parameters that the exporter reshaped or indexed ahead of time, and so left unnamed."""
    matrix_names = iter([node.input[1] for node in graph.node if node.op_type == "MatMul"])
    step_names = [node.input[0] for node in graph.node if node.op_type == "Mul" and node.input[0].startswith("select")]
    for name, layer in network.named_modules():
        if isinstance(layer, DeformableConvolution) and (matrix_name := next(matrix_names)) in tensors:
            tensors[f"{name}.weight"] = tensors[matrix_name].T.reshape(layer.weight.shape)
        elif isinstance(layer, Boosting) and step_names:
            tensors[f"{name}.steps"] = torch.stack([tensors[step_name] for step_name in step_names])


def _adopt_input_statistics(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Give a batch normalisation that only adds its bias the statistics of `inputs`, without changing its output."""
    state = layer.state_dict()
    variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
    state["running_mean"].copy_(mean)
    state["running_var"].copy_(variance)
    state["weight"].copy_((variance + layer.eps).sqrt())  # type: ignore[operator]
    state["bias"].add_(mean)


def _build_calibration_batch(card: ModelCard) -> Tensor:
    """Cut patches of the training size from the fundus photograph that scikit-image includes."""
    pixels, side = retina(), card.recipe["patch"]
    grid = WorkingGrid(detect_fov(pixels), card.working_size)
    inputs = build_network_input(grid.resample_to_grid(pixels), grid, card.preprocessing)
    tops, lefts = (
        sorted({int(position * max(0, length - side)) for position in CALIBRATION_POSITIONS})
        for length in inputs.shape[:2]
    )
    return stack_images([inputs[top : top + side, left : left + side] for top, left in product(tops, lefts)])

"""Quantise an exported network to 8-bit integers, which runs up to twice as fast."""

import logging
import math
import tempfile
from collections.abc import Iterable
from pathlib import Path

import onnx

from venule.arrays import FloatArray
from venule.models.session import import_onnxruntime


class _CalibrationReader:
    def __init__(self, batches: Iterable[FloatArray]) -> None:
        self._feeds = ({"picture": image[None]} for batch in batches for image in batch)

    def get_next(self) -> dict[str, FloatArray] | None:
        return next(self._feeds, None)


def quantise_graph(graph: onnx.ModelProto, batches: Iterable[FloatArray]) -> onnx.ModelProto:
    """Return `graph` in int8, with activation ranges calibrated on `batches` of (images, channels, rows, columns)."""
    quantization = import_onnxruntime("onnxruntime.quantization")
    with tempfile.TemporaryDirectory() as directory:
        float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        onnx.save(graph, float_path)
        logging.disable(logging.WARNING)  # it recommends pre-processing that the exporter has already done
        try:
            quantization.quantize_static(
                float_path,
                int8_path,
                _CalibrationReader(batches),
                op_types_to_quantize=["Conv", "Add", "Relu", "Resize"],
                per_channel=True,
                reduce_range=True,  # without VNNI, x86 sums full-range products in 16 bits, which overflow
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(int8_path)


def count_weights(model: onnx.ModelProto) -> int:
    """Count the weights of `model`. `quantise_graph`, which adds scales and zero points, does not change the count."""
    return sum(
        math.prod(tensor.dims)
        for tensor in model.graph.initializer
        if tensor.name.endswith("_quantized")
        or (tensor.data_type == onnx.TensorProto.FLOAT and not tensor.name.endswith("_scale"))
    )

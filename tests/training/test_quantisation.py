import numpy as np
import onnx
import onnxruntime
import pytest

from venule.arrays import compute_dice
from venule.imaging.fov_detection import detect_fov
from venule.imaging.working_grid import WorkingGrid
from venule.models.predictors import open_model
from venule.models.preprocessing import build_network_input
from venule.models.session import build_session_options
from venule.training.export import export_model
from venule.training.networks import build_network
from venule.training.quantisation import count_weights
from venule.training.recipe import Recipe
from venule.training.validation import wrap_torch_network


@pytest.fixture(scope="module")
def inputs(retina):
    grid = WorkingGrid(detect_fov(retina), 1024)
    return build_network_input(grid.resample_to_grid(retina), grid, "flatten")


@pytest.fixture(scope="module")
def network():
    shipped = open_model("venule")
    return build_network(Recipe(**shipped.card.recipe), 3, shipped).eval()


def to_batch(image):
    return np.ascontiguousarray(image.transpose(2, 0, 1))[None]


def is_int8(path):
    return "QuantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}


def test_the_shipped_model_is_its_trainable_weights_in_int8(network, inputs):
    shipped, threshold = open_model("venule"), open_model("venule").card.thresholds["vessels"]
    assert is_int8(shipped.path)
    assert (
        compute_dice(
            shipped.compute_probabilities(inputs)[0] > threshold,
            wrap_torch_network(network)(to_batch(inputs))[0, 0] > threshold,
        )
        > 0.985
    )


@pytest.mark.parametrize(("outlier", "is_kept"), [(0, True), (3000, False)])
def test_int8_is_kept_only_if_its_output_matches(network, inputs, tmp_path, outlier, is_kept):
    patch = inputs[320:576, 64:320].copy()
    patch[0, 0] += outlier  # the outlier takes up the whole quantised range
    export_model(
        network, open_model("venule").card, inputs[320:384, 64:128], tmp_path / "model.onnx", [to_batch(patch)]
    )
    assert is_int8(tmp_path / "model.onnx") == is_kept
    weights = sum(weight.numel() for weight in network.parameters())
    assert count_weights(onnx.load(tmp_path / "model.onnx")) == pytest.approx(weights, rel=0.005)


def test_cuda_session_dequantises_to_the_same_output(inputs, tmp_path):
    shipped, options, patch = open_model("venule"), build_session_options("cuda", 1), inputs[320:576, 64:320]
    options.optimized_model_filepath = str(tmp_path / "as-run.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    session = onnxruntime.InferenceSession(shipped.path, options, ["CPUExecutionProvider"])
    assert not [node for node in onnx.load(tmp_path / "as-run.onnx").graph.node if node.op_type.startswith("QLinear")]
    assert (
        compute_dice(
            session.run(None, {"picture": to_batch(patch)})[0][0] > 0.5, shipped.compute_probabilities(patch) > 0.5
        )
        > 0.99
    )

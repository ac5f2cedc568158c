"""ONNX Runtime sessions. This is the only module that imports ONNX Runtime."""

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from venule.errors import UsageError
from venule.system import count_available_cores

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
ERROR_LOG_LEVEL = 3


def import_onnxruntime(module_name: str = "onnxruntime") -> ModuleType:
    """Disable ONNX Runtime's telemetry, then import `module_name`, which is the package or one of its submodules."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import
    import_module("onnxruntime").disable_telemetry_events()
    return import_module(module_name)


def open_session(path: Path, device: str, threads: int | None) -> Any:
    """Open an ONNX file as an `InferenceSession`.

    Args:
        path: The ONNX file.
        device: `cpu` or `cuda`.
        threads: The number of CPU threads, or None for every available core.

    Raises:
        UsageError: The file is not a valid model, or `device` is unknown or unavailable.
    """
    providers, options = _select_providers(device), build_session_options(device, threads)
    try:
        session = import_onnxruntime().InferenceSession(path.read_bytes(), options, providers)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        raise UsageError(f"{path} is not a model that ONNX Runtime can load: {error}") from error
    if device == "cuda" and CUDA_PROVIDER not in session.get_providers():
        raise UsageError("cannot use the GPU: ONNX Runtime could not start CUDA. Check the driver, CUDA and cuDNN")
    return session


def can_use_cuda() -> bool:
    """Return whether the installed ONNX Runtime has a CUDA provider."""
    return CUDA_PROVIDER in import_onnxruntime().get_available_providers()


def clone_session(session: Any, graph: bytes) -> Any:
    """Open the serialised ONNX `graph` with the options and providers of `session`."""
    return import_onnxruntime().InferenceSession(graph, session.get_session_options(), session.get_providers())


def build_session_options(device: str, threads: int | None) -> Any:
    """Build the `SessionOptions` for `device` and `threads`, which are as in `open_session`."""
    options = import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads or count_available_cores()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if device == "cuda":
        # CUDA has no int8 convolution. This dequantises the weights on loading, and preserves the int8 output.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.enable_mem_pattern = False  # it retains a buffer for every input shape, and each image has its own
    options.enable_cpu_mem_arena = False  # it retains a network's peak memory while the image is measured
    options.log_severity_level = ERROR_LOG_LEVEL
    return options


def _select_providers(device: str) -> list[str]:
    if device == "cpu":
        return [CPU_PROVIDER]
    if device != "cuda":
        raise UsageError(f"there is no device '{device}': choose cpu or cuda")
    if not can_use_cuda():
        raise UsageError(
            "cannot use the GPU: this ONNX Runtime has no CUDA provider. "
            "Run pip uninstall onnxruntime, then pip install onnxruntime-gpu; or use the device cpu"
        )
    return [CUDA_PROVIDER, CPU_PROVIDER]

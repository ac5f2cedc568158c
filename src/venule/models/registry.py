"""The shipped models, their roles, and resolution of a model's name to its file."""

import hashlib
import os
from pathlib import Path

from venule.errors import UsageError

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
MODEL_FILENAME = "model.onnx"
FILTER_SUFFIX = ".json"
"""A classical filter has no network: its file is a card, whose pre-processing computes the response."""
DEFAULT_MODEL = "venule"
ARTERY_VEIN_MODEL = "artery-vein"
LANDMARK_MODEL = "landmarks"
DISC_MODEL = "disc"
RESTORATION_MODEL = "esdiff"
QUALITY_MODEL_PATH = WEIGHTS_DIRECTORY / "quality" / MODEL_FILENAME
"""It is not listed with the shipped models, as no option selects or replaces it."""
CLASSICAL_RESTORATION = "classical"
"""The restoration method that needs no model."""
OUTPUTS_BY_ROLE = {
    "restoration": (),
    "vessels": ("vessels",),
    "artery_vein": ("artery", "vein"),
    "disc": ("disc", "cup"),
    "landmarks": ("disc", "fovea"),
    "quality": ("visibility",),
}
"""The outputs that a model must have to serve in each role."""
DEFAULT_MODEL_BY_ROLE = {
    "vessels": DEFAULT_MODEL,
    "artery_vein": ARTERY_VEIN_MODEL,
    "landmarks": LANDMARK_MODEL,
    "disc": DISC_MODEL,
}


def list_shipped_models() -> dict[str, Path]:
    """Return the file of each shipped model, by name."""
    return {path.stem: path for path in sorted(WEIGHTS_DIRECTORY.iterdir()) if path.suffix in (".onnx", FILTER_SUFFIX)}


def resolve_model_path(model: str | os.PathLike[str]) -> Path:
    """Return the file of `model`, which is a shipped model's name, a training run's directory or a file's path.

    Raises:
        UsageError: No such file exists.
    """
    shipped = list_shipped_models()
    if isinstance(model, str) and model in shipped:
        return shipped[model]
    path = Path(model)
    if path.is_dir():
        if not (path / MODEL_FILENAME).is_file():
            raise UsageError(f"{path} holds no {MODEL_FILENAME}: if its training was stopped, run that command again")
        path /= MODEL_FILENAME
    if not path.is_file():
        names = ", ".join(shipped)
        raise UsageError(f"there is no model '{model}': give a training run, an ONNX file, or one of {names}")
    return path.resolve()


def compute_model_digest(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    return hashlib.sha256(path.read_bytes()).hexdigest()

"""Start the progress of a run, and check that a command may resume a stored one."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from venule.errors import UsageError
from venule.evaluation.examples import Example
from venule.evaluation.fingerprint import load_fingerprints
from venule.models.predictors import Predictor
from venule.training.checkpoint import TrainingProgress
from venule.training.recipe import Recipe
from venule.training.recipe_resolution import RecipeRequest, merge_settings


def start_progress(request: RecipeRequest, recipe: Recipe, parent: Predictor | None) -> TrainingProgress:
    """Return the progress of a new run of `recipe`, which was resolved from `request` and starts from `parent`."""
    setup = {"method": request.method, "asked": _serialise_request(request), "init": parent and parent.digest}
    return TrainingProgress(recipe.model_dump() | setup, _build_lineage(parent))


def convert_format_1(progress: TrainingProgress, request: RecipeRequest, parent: Predictor | None) -> None:
    """Add the request and the lineage, which format 1 did not store, to `progress`.

    The run is taken to have requested the keys of `request`, with the values that its own recipe has.
    """
    recipe = progress.recipe.model_dump()
    merged = merge_settings(recipe, request.user_values)
    values = {key: value if merged[key] == recipe.get(key) else None for key, value in request.user_values.items()}
    progress.setup["asked"] = _serialise_request(request) | {"values": values}
    progress.lineage = progress.lineage or _build_lineage(parent)


def list_changed_keys(progress: TrainingProgress, request: RecipeRequest) -> list[str]:
    """List the settings in which `request` differs from the request that began the run."""
    stored, current = (
        {"method": method, "recipe": asked["recipe"], **asked["values"]}
        for method, asked in (
            (progress.setup["method"], progress.setup["asked"]),
            (request.method, _serialise_request(request)),
        )
    )
    return [key for key in stored | current if stored.get(key) != current.get(key)]


def compute_data_digest(examples: Sequence[Example]) -> str:
    """Hash the images, labels and centres of `examples`.

    Checkpoints store the digest, so its definition is fixed, and it omits haemorrhage labels.
    """
    digest = hashlib.sha256()
    for example in examples:
        for path in (example.path, *(path for role, path in example.files.items() if role != "haemorrhages")):
            digest.update(path.read_bytes())
        digest.update(repr(example.centres).encode())
    return digest.hexdigest()


def build_conflict_error(run_directory: Path, keys: Sequence[str]) -> UsageError:
    """Build the error for a command that differs in `keys` from the run in `run_directory`."""
    return UsageError(
        f"{run_directory} has a run with other settings ({', '.join(keys)}). Repeat its command to resume it, "
        f"or train into a new directory, with --init {run_directory} to start from its weights"
    )


def _serialise_request(request: RecipeRequest) -> dict[str, Any]:
    return {"recipe": None if request.is_file else request.recipe, "values": request.user_values}


def _build_lineage(parent: Predictor | None) -> dict[str, Any] | None:
    if not parent:
        return None
    return {
        "training_data": parent.card.training_data,
        "fingerprints": load_fingerprints(parent),
        "trunk_share": (parent.card.widest_trunks or 0) / parent.card.working_size,
    }

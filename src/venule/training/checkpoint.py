"""A run's state as one safetensors file. It is replaced atomically, so a killed run loses only its latest steps."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.optim import Optimizer

from venule.errors import UsageError
from venule.filesystem import write_atomically
from venule.models.card import FORMAT_3_NARROWING
from venule.training.recipe import Recipe

FORMAT_VERSION = 3


@dataclass
class TrainingProgress:
    """The metadata of a checkpoint. The field names are its stored JSON keys."""

    setup: dict[str, Any]
    """The resolved recipe, the `method`, the user's request (`asked`), and digests of `data` and the `init` model."""
    lineage: dict[str, Any] | None = None
    """What the card inherits from the initial model, so that a resumed run does not need that model."""
    step: int = 0
    seconds: float = 0
    """Processor time, over all threads of the main process."""
    elapsed: float = 0
    """The wall-clock seconds of all steps."""
    waiting: float = 0
    """The part of `elapsed` that was spent waiting for batches."""
    losses: list[float] = field(default_factory=list)
    """The loss of each step since the last validation."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """One entry for each validation."""
    format_version: int = FORMAT_VERSION

    @property
    def recipe(self) -> Recipe:
        """The run's recipe. A key that was added after the run began has its default."""
        return Recipe.model_validate({key: self.setup[key] for key in Recipe.model_fields if key in self.setup})

    @property
    def best(self) -> dict[str, Any]:
        """The `history` entry whose weights are kept. For a restoration model, 1 dB of PSNR counts as 0.01 of Dice."""
        if self.setup.get("keep") == "last":
            return self.history[-1]
        return max(self.history, key=lambda entry: entry["dice"] + entry.get("psnr", 0) / 100)


@dataclass
class TrainingState:
    """Everything that a run needs to resume."""

    network: nn.Module
    optimisers: Sequence[Optimizer]
    progress: TrainingProgress
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """Replace the checkpoint at `path`."""
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in self.best_weights.items()}
        for optimiser_index, optimiser in enumerate(self.optimisers):
            for index, slots in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser{optimiser_index}/{index}/{name}": value for name, value in slots.items()}
        save_tensors(tensors, path, {"progress": json.dumps(asdict(self.progress))})

    def load(self, path: Path) -> None:
        """Load the weights and optimiser state at `path`. `read_progress` reads its metadata."""
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in load_file(path).items():
            group, name = key.split("/", 1)
            groups[group][name] = value
        self.best_weights = groups["best"]
        self.network.load_state_dict(groups["network"])
        for optimiser_index, optimiser in enumerate(self.optimisers):
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            slots: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, value in groups[f"optimiser{optimiser_index}"].items():
                index, name = key.split("/")
                # A fused optimiser iterates over raw memory, so each moment needs the memory format of its weight.
                slots[int(index)][name] = torch.empty_like(weights[int(index)]).copy_(value) if value.ndim else value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(slots)})


def read_progress(path: Path) -> TrainingProgress:
    """Read the metadata of the checkpoint at `path`.

    Raises:
        UsageError: If a later release wrote it.
    """
    with safe_open(path, "pt") as stored:
        fields = json.loads(stored.metadata()["progress"])
    if fields["format_version"] > FORMAT_VERSION:
        raise UsageError(f"{path.parent} was trained by a later Venule: upgrade Venule to resume it")
    if fields["format_version"] == 2 and fields["setup"].get("prune"):
        fields["setup"]["narrowing"] = FORMAT_3_NARROWING
    return TrainingProgress(**fields | {"format_version": FORMAT_VERSION})


def save_tensors(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    """Replace `path` atomically with a safetensors file of `tensors` and `metadata`."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save({name: value.cpu().contiguous() for name, value in tensors.items()}, metadata))

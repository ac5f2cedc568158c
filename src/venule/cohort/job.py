"""`Job`: the task, models and options that a worker applies to each input."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from venule import __version__
from venule.errors import UsageError
from venule.models.registry import WEIGHTS_DIRECTORY, compute_model_digest, resolve_model_path
from venule.store.records import Settings
from venule.store.schema import IMAGE_TASKS, ModelOption, TaskSchema


@dataclass(frozen=True)
class Job:
    """What to do with each input. It is sent to workers as JSON.

    Attributes:
        task_name: A key of `IMAGE_TASKS`.
        output_directory: An absolute path.
        models: By role, a model's absolute path or the name of a method that needs no model.
        optional_files: The optional file columns to write.
        device: `cpu` or `cuda`.
        thread_count: The threads that one worker may use.
        timeout: The seconds that one input may take.
    """

    task_name: str
    output_directory: str
    models: dict[str, str]
    optional_files: list[str] = field(default_factory=list)
    device: str = "cpu"
    thread_count: int = 1
    timeout: float = 300

    def to_settings(self) -> Settings:
        """Return the settings that this job's results record."""
        values = {"command": self.task_name, "version": __version__, "device": self.device}
        for role, model in self.models.items():
            path = Path(model)
            values[f"{role} model"] = _get_model_digest(path, path.stat().st_mtime_ns) if path.is_absolute() else model
            values[f"{role} model's name"] = path.stem if path.parent == WEIGHTS_DIRECTORY else model
        return Settings(values | {f"with {column}": "yes" for column in self.optional_files})

    def extend_to(self, previous: Settings) -> Self:
        """Return this job with every further output of a `previous` result, so that replacing it loses nothing.

        Raises:
            UsageError: A model that those outputs need no longer exists.
        """
        task = previous.task if previous.task.includes(self.task_name) else IMAGE_TASKS[self.task_name]
        models = {}
        for option in task.models.values():
            try:
                previous_model = previous.get_model_name(option.role) or option.default
                models[option.role] = self.models.get(option.role) or _resolve_model(option, previous_model)
            except UsageError as error:
                raise UsageError(f"{self.output_directory} holds results of venule {task.name}, and {error}") from error
        requested_files = (*self.optional_files, *previous.optional_files)
        optional_files = [column for column in task.optional_files if column in requested_files]
        return replace(self, task_name=task.name, models=models, optional_files=optional_files)


def resolve_models(task: TaskSchema, options: Mapping[str, Any], device: str) -> dict[str, str]:
    """Return `Job.models` for the model `options` of `task`, after checking that each model loads on `device`.

    Raises:
        UsageError: A model does not exist, cannot serve its role or cannot run on `device`.
    """
    models = {}
    for name, option in task.models.items():
        models[option.role] = model = _resolve_model(option, options.get(name) or option.default)
        # Loading a model takes as long as processing an image, and the defaults are known to load on a CPU.
        if model != option.classical_method and (device != "cpu" or model != _resolve_model(option, option.default)):
            from venule.models.predictors import load_model_for_role

            load_model_for_role(option.role, model, device)
    return models


def _resolve_model(option: ModelOption, name: Any) -> str:
    return name if name == option.classical_method else str(resolve_model_path(name))


@lru_cache
def _get_model_digest(path: Path, modified_ns: int) -> str:
    return compute_model_digest(path)

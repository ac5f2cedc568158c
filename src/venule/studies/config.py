"""The schema of a study file, and the trials that it specifies."""

import hashlib
import inspect
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from venule.errors import UsageError
from venule.evaluation.datasets import list_files_recursively, load_examples
from venule.evaluation.examples import Example
from venule.evaluation.partitions import STANDARD_PARTITION, apply_partition
from venule.evaluation.perturbations import Perturbations
from venule.evaluation.scoring import Scorer, build_directory_scorer, build_model_scorer
from venule.filesystem import compute_checksum, sanitise_path
from venule.methods import is_custom_network
from venule.models.predictors import Predictor
from venule.models.registry import MODEL_FILENAME, compute_model_digest, resolve_model_path
from venule.training.networks import resolve_network_class
from venule.training.recipe import ConfigModel
from venule.training.recipe_resolution import RecipeRequest, read_toml

NonEmptyNames = Annotated[list[str], Field(min_length=1)]


@dataclass(frozen=True, eq=False)
class Trial:
    """One model to score. Without `trained_on`, it is an existing model or another tool's `predictions`."""

    label: str
    method: str
    trained_on: str | None
    recipe: str
    changes: dict[str, Any]
    partition: str
    score_on: list[str]
    is_clean: bool = False
    """Whether it is scored on clean images even in a degraded study."""
    predictions: PredictionSource | None = None

    @cached_property
    def name(self) -> str:
        """A name with a hash of all that determines the model, so equal trials of different studies share a record."""
        if self.predictions:
            checksums = [compute_checksum(path) for path in list_files_recursively(Path(self.predictions.folder))]
            identity = json.dumps([checksums, self.predictions.threshold, self.predictions.resize]).encode()
            return sanitise_path(f"{Path(self.predictions.folder).name}-{hashlib.sha256(identity).hexdigest()[:8]}")
        if self.trained_on is None:
            return f"{Path(self.method).stem}-{compute_model_digest(resolve_model_path(self.method))[:8]}"
        stages = RecipeRequest(self.method, self.recipe, self.changes).resolve_stages()
        recipes = [stage.model_dump(exclude_defaults=True) for stage in stages]
        custom_classes = (
            resolve_network_class(stage.architecture) for stage in stages if is_custom_network(stage.architecture)
        )
        code_checksums = [compute_checksum(Path(inspect.getfile(network_class))) for network_class in custom_classes]
        identity = json.dumps([*recipes, self.partition, self.trained_on, *code_checksums], sort_keys=True).encode()
        return sanitise_path(f"{self.method}-{Path(self.trained_on).name}-{hashlib.sha256(identity).hexdigest()[:8]}")

    def get_model_path(self, output_directory: Path) -> Path:
        """Return the path of the model, which for a training is under the study's `output_directory`."""
        if self.trained_on:
            return output_directory / "runs" / self.name / MODEL_FILENAME
        return resolve_model_path(self.method)

    def load_test_examples(self, data_directory: Path, dataset: str) -> list[Example]:
        """List the test split of `dataset`. A cross-validation fold applies only to the dataset that was trained on."""
        uses_partition = dataset == self.trained_on or not self.partition.startswith("fold-")
        partition = self.partition if uses_partition else STANDARD_PARTITION
        return load_examples(data_directory / dataset, "test", partition=partition)


class PredictionSource(ConfigModel):
    """A directory of another tool's predictions, with the options of `PredictionDirectory`."""

    folder: str
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5
    resize: bool = False

    @model_validator(mode="before")
    @classmethod
    def _expand_directory(cls, value: Any) -> Any:
        return {"folder": value} if isinstance(value, str) else value

    @field_validator("folder")
    @classmethod
    def _check_directory(cls, folder: str) -> str:
        if not Path(folder).is_dir():
            raise ValueError(f"the directory {folder} does not exist")
        return folder

    def resolve_directory(self, dataset: str) -> Path:
        """Return the subdirectory named after `dataset` if there is one, and otherwise `folder`."""
        return subdirectory if (subdirectory := Path(self.folder, Path(dataset).name)).is_dir() else Path(self.folder)


class TrialGrid(ConfigModel):
    """One `[[grid]]` table: each method in each variant, trained on each dataset with each seed."""

    title: str
    methods: list[str] = []
    variants: dict[str, dict[str, Any]] = {"": {}}
    """Recipe overrides, by variant name."""
    train_on: list[str] = []
    score_on: list[str] = []
    """Datasets to score, besides the one that was trained on."""
    seeds: Annotated[list[int], Field(min_length=1)] = [0]
    models: list[str] = []
    """Shipped models or finished runs, to be scored as they are."""
    predictions: dict[str, PredictionSource] = {}
    """By row label."""
    clean: list[str] = []
    """The rows that are scored on clean images in a degraded study."""
    baseline: str | None = None
    recipe: str = "cpu"
    partition: str = STANDARD_PARTITION
    folds: Annotated[int, Field(ge=2)] | None = None

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        if bool(self.methods) != bool(self.train_on):
            raise ValueError("`methods` and `train_on` must be set together")
        if (self.models or self.predictions) and not self.score_on:
            raise ValueError("`models` and `predictions` need `score_on`")
        if not (self.methods and self.variants) and not self.models and not self.predictions:
            raise ValueError("a grid needs `methods`, `models` or `predictions`")
        self.resolve_baseline()
        self._resolve_clean_labels()
        return self

    def resolve_baseline(self) -> str | None:
        """Return the label of the row that `baseline` names, or None if it is unset."""
        return None if self.baseline is None else self._resolve_label("baseline", self.baseline)

    def _resolve_clean_labels(self) -> set[str]:
        return {self._resolve_label("clean", name) for name in self.clean}

    def _resolve_label(self, key: str, name: str) -> str:
        """Accept a row's label, or a method or variant that only one row has."""
        trained = {self._format_label(*parts): parts for parts in product(self.methods, self.variants)}
        labels = [*trained, *self.models, *self.predictions]
        matches = [name] if name in labels else [label for label, parts in trained.items() if name in parts]
        if len(matches) != 1:
            problem = "matches several rows" if matches else "is not a row of this grid"
            raise ValueError(
                f"`{key}` has '{name}', which {problem}; choose {' or '.join(map(repr, matches or labels))}"
            )
        return matches[0]

    def _format_label(self, method: str, variant: str) -> str:
        return variant if variant and len(self.methods) == 1 else ", ".join(filter(None, (method, variant)))

    def expand_trials(self) -> Iterator[Trial]:
        """Yield a trial for each training, existing model and directory of predictions."""
        folds = [f"fold-{number}-of-{self.folds}" for number in range(1, (self.folds or 0) + 1)]
        clean_labels = self._resolve_clean_labels()
        for dataset, method, variant, seed, partition in product(
            self.train_on, self.methods, self.variants, self.seeds, folds or [self.partition]
        ):
            label, changes = self._format_label(method, variant), self.variants[variant] | {"seed": seed}
            datasets = list(dict.fromkeys([dataset, *self.score_on]))
            yield Trial(label, method, dataset, self.recipe, changes, partition, datasets, label in clean_labels)
        for model in self.models:
            yield Trial(model, model, None, "", {}, self.partition, self.score_on, model in clean_labels)
        for label, source in self.predictions.items():
            yield Trial(label, label, None, "", {}, self.partition, self.score_on, True, source)


class StudyConfig(ConfigModel):
    """A study file. `docs/evaluation.md` describes each key."""

    title: str
    grid: Annotated[list[TrialGrid], Field(min_length=1)]
    scores: NonEmptyNames = ["sensitivity", "specificity", "roc_auc", "centreline_dice", "thin_recall"]
    """Shown beside Dice."""
    whole_picture: bool = False
    degraded: bool = False
    panels: dict[str, list[tuple[int, int, int]]] = {}
    """The images to draw, by name, each with its insets as (x, y, size) in pixels."""

    def expand_trials(self) -> list[Trial]:
        """List the trials of every grid."""
        return [trial for grid in self.grid for trial in grid.expand_trials()]

    def is_trial_degraded(self, trial: Trial) -> bool:
        """Return whether `trial` is scored on degraded images."""
        return self.degraded and not trial.is_clean

    def get_sheet_name(self, trial: Trial, dataset: str) -> str:
        """Return the key under which the record of `trial` stores this study's scores on `dataset`."""
        return dataset + ", degraded" * self.is_trial_degraded(trial) + ", whole picture" * self.whole_picture

    def build_scorer(self, trial: Trial, model: Predictor | None, dataset: str, examples: Sequence[Example]) -> Scorer:
        """Build the scorer of `trial` for `examples` of `dataset`. `model` is None for another tool's predictions."""
        if source := trial.predictions:
            directory = source.resolve_directory(dataset)
            return build_directory_scorer(
                directory, "vessels", examples, self.whole_picture, source.threshold, source.resize
            )
        assert model
        return build_model_scorer(model, "vessels", self.whole_picture, Perturbations(self.is_trial_degraded(trial)))


def load_study(path: Path) -> StudyConfig:
    """Read the study at `path`, and validate every recipe before any training starts.

    Raises:
        UsageError: If the file is missing or invalid.
    """
    if not path.is_file():
        raise UsageError(f"the study {path} does not exist")
    study = StudyConfig.validate_values(read_toml(path), f"the study {path}")
    for trial in study.expand_trials():
        _ = trial.name
        if not trial.partition.startswith("fold-"):
            apply_partition([], trial.partition)
    return study

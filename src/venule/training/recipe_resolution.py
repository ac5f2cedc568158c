"""Resolve a user's request into the recipe of each stage: shipped recipes, override files, stages and `--init`."""

import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from venule.errors import UsageError
from venule.methods import is_custom_network
from venule.models.card import ModelCard
from venule.recipes import list_shipped_recipes
from venule.training.recipe import Recipe

STRUCTURAL_KEYS = (
    *("architecture", "network", "outputs", "preprocessing", "working_size"),
    *("crop", "hints", "patch", "tiled", "morphology", "diffusion"),
)
"""Always inherited from the initial model, whose weights depend on them."""
INHERITED_KEYS = ("loss", "headroom", "second_look", "prune", "narrowing", "int8")
"""Inherited from the initial model unless the shipped recipe sets them."""
FINE_TUNING = {"steps": 1000, "learning_rate": 0.0005, "validate_every": 100}
"""Overrides of `cpu` under --init. A recipe's `tuning` table overrides these in turn."""
BASELINE_METHOD = "unet"
"""A custom network uses this method's recipes, so that only the architecture differs."""


@dataclass(frozen=True)
class RecipeRequest:
    """A method and recipe as the user names them, with the user's `changes` to its keys."""

    method: str
    recipe: str = "cpu"
    """A shipped recipe's name, or a TOML file of overrides of `cpu`."""
    changes: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def user_values(self) -> dict[str, Any]:
        """The keys that the user sets, in the file and in `changes`."""
        return merge_settings(read_toml(Path(self.recipe)) if self.is_file else {}, self.changes)

    @property
    def is_file(self) -> bool:
        """Whether `recipe` is a file instead of a shipped recipe's name."""
        return self.recipe not in self._shipped_paths and Path(self.recipe).is_file()

    def resolve_stages(self, parent: ModelCard | None = None) -> list[Recipe]:
        """Return each stage's recipe: the shipped one, overridden by `parent`'s settings and then by the user's.

        Raises:
            UsageError: If the method or recipe is unknown, a value is invalid, or `parent` is of another method.
        """
        if not self.is_file and self.recipe not in self._shipped_paths:
            raise UsageError(
                f"'{self.recipe}' is neither a file nor a recipe of {self.method} ({', '.join(self._shipped_paths)})"
            )
        name = "cpu" if self.is_file else self.recipe
        shipped = read_toml(self._shipped_paths[name])
        tuning = FINE_TUNING | shipped.pop("tuning", {}) if name == "cpu" else {}
        if is_custom_network(self.method):
            shipped |= {"architecture": self.method, "network": {}}
        overrides, previous_name = dict(self.user_values), shipped.pop("after", None)
        if previous_name:
            shipped = merge_settings(
                RecipeRequest(self.method, previous_name).resolve_stages()[-1].model_dump(exclude_unset=True), shipped
            )
        stages = overrides.pop("stages", shipped.pop("stages", [{}]))
        if not isinstance(stages, list) or not stages or not all(isinstance(stage, dict) for stage in stages):
            raise UsageError(f"the recipe {self.recipe} is invalid. stages: write each as a [[stages]] table")
        if parent:
            shipped = merge_settings(shipped, self._inherit_settings(parent, shipped), tuning)
        changes = {key: value for key, value in self.changes.items() if key != "stages"}
        layers = [
            (shipped, overrides, stage, changes) if "stages" in self.user_values else (shipped, stage, overrides)
            for stage in stages
        ]
        recipes = [Recipe.validate_values(merge_settings(*layer), f"the recipe {self.recipe}") for layer in layers]
        for recipe in recipes:
            self.check_architecture_allowed(recipe)
        previous_stages = (
            RecipeRequest(self.method, previous_name, changes).resolve_stages() if previous_name and not parent else []
        )
        if "seed" in changes:  # stages with one seed would draw the same batches
            recipes = [
                recipe.model_copy(update={"seed": recipe.seed + offset})
                for offset, recipe in enumerate(recipes, len(previous_stages))
            ]
        return [*previous_stages, *recipes]

    def check_architecture_allowed(self, recipe: Recipe) -> None:
        """Raise `UsageError` for a custom network that the user did not name, so that its code is not imported."""
        named_architectures = [
            self.method,
            *(values.get("architecture") for values in (self.user_values, *self.user_values.get("stages", ()))),
        ]
        if is_custom_network(recipe.architecture) and recipe.architecture not in named_architectures:
            raise UsageError(
                f"that model's network is {recipe.architecture}: name it in the command or recipe to import it"
            )

    @cached_property
    def _shipped_paths(self) -> dict[str, Path]:
        methods = list_shipped_recipes()
        if self.method not in methods and not is_custom_network(self.method):
            raise UsageError(
                f"there is no method '{self.method}': choose one of {', '.join(methods)}, or pass module:Class"
            )
        return methods.get(self.method, methods[BASELINE_METHOD])

    def _inherit_settings(self, parent: ModelCard, shipped: dict[str, Any]) -> dict[str, Any]:
        if parent.method != self.method:
            raise UsageError(f"--init is a {parent.method} model, which cannot start a {self.method} training")
        if shipped.get("student"):
            return {}
        source = parent.recipe | {"working_size": parent.working_size, "narrowing": parent.narrowing}
        keys = {*STRUCTURAL_KEYS, *(INHERITED_KEYS - shipped.keys())}
        if shipped.get("grow"):
            keys -= {"network", "hints", "working_size"}
        else:
            shipped.pop("network")  # otherwise an option that the initial model lacks would remain
        degradation = {"degradation": parent.recipe.get("augmentation", {}).get("degradation", 0)}
        return {key: source[key] for key in keys if key in source} | {
            "augmentation": degradation | shipped.get("augmentation", {})
        }


def load_recipe(method: str, recipe: str, changes: dict[str, Any] | None = None) -> Recipe:
    """Return the last stage of `RecipeRequest(method, recipe, changes)`."""
    return RecipeRequest(method, recipe, changes or {}).resolve_stages()[-1]


def merge_settings(*layers: dict[str, Any]) -> dict[str, Any]:
    """Merge `layers`, with later values overriding earlier ones. Nested tables are merged by key."""
    values: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            are_tables = isinstance(value, dict) and isinstance(values.get(key), dict)
            values[key] = values[key] | value if are_tables else value
    return values


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the TOML file at `path`. Raises `UsageError` for invalid syntax or an encoding other than UTF-8."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}") from error

"""The training recipes that ship with Venule: a folder for each method, a TOML file for each recipe."""

from pathlib import Path


def list_shipped_recipes() -> dict[str, dict[str, Path]]:
    """Each method's recipes, by name."""
    recipes: dict[str, dict[str, Path]] = {}
    for path in sorted(Path(__file__).parent.glob("*/*.toml")):
        recipes.setdefault(path.parent.name, {})[path.stem] = path
    return recipes

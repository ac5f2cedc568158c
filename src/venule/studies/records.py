"""The record of a trial: a small JSON file of its cost and scores, suitable for version control."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from venule.errors import UsageError
from venule.filesystem import write_atomically

FORMAT_VERSION = 2


@dataclass(frozen=True)
class ScoreSheet:
    """The scores of one model on one test split. The field names are its stored JSON keys."""

    photographs: list[str]
    scores: dict[str, list[float | None]]
    """By score name, in the order of `photographs`. None is an undefined score."""
    roc: list[float]
    """The mean sensitivity at `FALSE_POSITIVE_RATES`. It is empty without probability maps."""
    seconds: float
    """The mean processor time for one image, from pixels to mask."""
    precision_recall: list[float] = field(default_factory=list)
    """The mean precision at `RECALLS`. It is empty without probability maps, and in a sheet of format 1."""

    def get_scores_by_image(self, score: str) -> dict[str, float]:
        """Return `score` by image name, with NaN where undefined. Raises `UsageError` for an unknown `score`."""
        if score not in self.scores:
            raise UsageError(f"there is no score '{score}': choose from {', '.join(self.scores)}")
        values = (math.nan if value is None else value for value in self.scores[score])
        return dict(zip(self.photographs, values, strict=True))


@dataclass
class TrialRecord:
    """The cost of a trial, and its score sheets. The field names are its stored JSON keys."""

    hardware: str
    recipe: dict[str, Any]
    weights: int
    training_minutes: float | None
    """Processor time."""
    validation_dice: float | None
    sheets: dict[str, ScoreSheet] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    @classmethod
    def load(cls, output_directory: Path, trial_name: str) -> Self | None:
        """Read a trial's record, or return None if there is none. Raises `UsageError` for a later format."""
        path = _get_record_path(output_directory, trial_name)
        if not path.exists():
            return None
        fields = json.loads(path.read_text())
        if fields["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{path} was made by a later Venule: upgrade Venule to use it")
        sheets = {name: ScoreSheet(**sheet) for name, sheet in fields["sheets"].items()}
        return cls(**fields | {"sheets": sheets, "format_version": FORMAT_VERSION})

    def save(self, output_directory: Path, trial_name: str) -> None:
        """Replace the trial's record atomically."""
        with write_atomically(_get_record_path(output_directory, trial_name)) as temporary_path:
            temporary_path.write_text(json.dumps(asdict(self), separators=(",", ":")) + "\n")


def _get_record_path(output_directory: Path, trial_name: str) -> Path:
    return output_directory / "scores" / f"{trial_name}.json"

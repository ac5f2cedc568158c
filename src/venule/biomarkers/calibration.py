"""The constants that `python -m benchmarks.fit_errors` fits to pairs of images of one eye."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

CALIBRATION_PATH = Path(__file__).with_name("calibration.json")


@dataclass(frozen=True)
class Calibration:
    """The content of `calibration.json`.

    Attributes:
        error_weights: By biomarker, the weight of each of its `ErrorTerms`.
        hidden_zone_biases: By biomarker, how far its logarithm falls for each unit of its zone that is hidden.
        reference_length_errors: The relative error of the units `dd` and `df`, which an error in them includes.
        density_profile: The mean vessel density in each cell of `density.compute_cell_indices`.
    """

    error_weights: dict[str, list[float]]
    hidden_zone_biases: dict[str, float]
    reference_length_errors: dict[str, float]
    density_profile: list[float]


@cache
def load_calibration() -> Calibration:
    """Read the shipped calibration."""
    return Calibration(**json.loads(CALIBRATION_PATH.read_text()))

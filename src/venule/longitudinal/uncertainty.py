"""Errors of changes, and tests that allow for how many changes are tested.

The scatter within one pair ranks errors well, but underestimates them and misses their heavy tails. The models here are
fitted to repeat images of unchanged eyes by `python -m benchmarks.change_calibration`, which writes `calibration.json`.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from venule.biomarkers.samples import MISSING_ESTIMATE, Estimate, VesselSamples

CALIBRATION_PATH = Path(__file__).with_name("calibration.json")
SIGNIFICANCE_LEVEL = 0.05
MIN_WINDOW_COUNT = 15
"""For the mean of a vessel class. Fewer windows lie on too few vessels to show their scatter."""
MAX_DEVIATION_MADS = 3
"""Values are clipped at this many median absolute deviations, since a crossing or dust makes a few outliers."""


class RawChange(NamedTuple):
    """A change before calibration.

    Attributes:
        family: Its key in `Calibration.models`.
        log_ratio: The natural logarithm of the later value over the earlier.
        error_terms: Quantities that predict its error, in the order of that model's `weights`.
    """

    family: str
    log_ratio: float
    error_terms: tuple[float, ...]


class CalibratedChange(NamedTuple):
    """A change whose error, divided by `scale`, follows Student's t distribution. Both are log ratios."""

    log_ratio: float
    scale: float
    degrees_of_freedom: float

    @property
    def p_value(self) -> float:
        """The two-sided probability of so large a change in an unchanged eye."""
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.log_ratio) / self.scale))

    def compute_critical_value(self, level: float) -> float:
        """Return the absolute log ratio whose `p_value` is `level`."""
        return float(self.scale * stdtrit(self.degrees_of_freedom, 1 - level / 2))

    def to_cells(self, name: str) -> dict[str, float]:
        """Return the change, its standard error and its 95% interval, in percent, as columns that start with `name`."""
        margin = self.compute_critical_value(SIGNIFICANCE_LEVEL)
        return {
            f"{name}_pct": 100 * math.expm1(self.log_ratio),
            f"{name}_se_pct": 100 * self.scale * math.sqrt(self.degrees_of_freedom / (self.degrees_of_freedom - 2)),
            f"{name}_low_pct": 100 * math.expm1(self.log_ratio - margin),
            f"{name}_high_pct": 100 * math.expm1(self.log_ratio + margin),
        }


class ErrorModel(NamedTuple):
    """Student's t distribution, whose scale is the norm of a change's error terms times `weights`."""

    weights: Sequence[float]
    degrees_of_freedom: float


@dataclass(frozen=True)
class Calibration:
    """The fitted constants.

    Attributes:
        models: By family: `calibre`, `ratio`, `tortuosity` and `segment`.
        nominal_levels: For a pair's `measures` and for its `segments`, the level at which Bonferroni's correction
            raises a false alarm in `SIGNIFICANCE_LEVEL` of unchanged eyes. It differs from that because the tests are
            correlated.
    """

    models: Mapping[str, ErrorModel]
    nominal_levels: Mapping[str, float]

    def apply(self, change: RawChange) -> CalibratedChange:
        """Return `change` with the error that its family's model predicts."""
        weights, degrees_of_freedom = self.models[change.family]
        scale = math.hypot(*(weight * term for weight, term in zip(weights, change.error_terms, strict=True)))
        return CalibratedChange(change.log_ratio, scale, degrees_of_freedom)

    def compute_test_level(self, group: str, test_count: int) -> float:
        """Return the p-value below which one of `test_count` `measures` or `segments` is significant."""
        return min(SIGNIFICANCE_LEVEL, self.nominal_levels[group] / max(test_count, 1))


@cache
def load_calibration() -> Calibration:
    """Return the shipped calibration."""
    fields = json.loads(CALIBRATION_PATH.read_bytes())
    models = {family: ErrorModel(**model) for family, model in fields["models"].items()}
    return Calibration(models, fields["nominal_levels"])


def estimate_robust_mean(samples: VesselSamples) -> Estimate:
    """Return the winsorised weighted mean and its error between vessels, or NaN with too few windows."""
    if len(samples) < MIN_WINDOW_COUNT:
        return MISSING_ESTIMATE
    median = np.median(samples.values)
    limit = MAX_DEVIATION_MADS * np.median(np.abs(samples.values - median))
    return replace(samples, values=samples.values.clip(median - limit, median + limit)).estimate_mean()

"""Confidence intervals and repeatability statistics."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from venule.arrays import Array

RESAMPLE_COUNT = 2000


class BootstrapEstimate(NamedTuple):
    """A statistic with its 95% interval and its image count. The field names are columns of `summary.csv`."""

    value: float
    low: float
    high: float
    photographs: int

    def format_interval(self, number_format: str = ".3f") -> str:
        """Format as `value (low to high)`, omitting an undefined interval. An undefined value is `-`."""
        interval = "" if np.isnan(self.low) else f" ({self.low:{number_format}} to {self.high:{number_format}})"
        return "-" if np.isnan(self.value) else f"{self.value:{number_format}}{interval}"


def compute_bootstrap_estimate(values: ArrayLike, statistic: Callable[..., Array] = np.mean) -> BootstrapEstimate:
    """Return `statistic` of the non-NaN `values`, with a seeded percentile interval, which needs two values."""
    defined = np.asarray(values, float)
    defined = defined[~np.isnan(defined)]
    if len(defined) < 2:
        return BootstrapEstimate(float(defined[0]) if len(defined) else np.nan, np.nan, np.nan, len(defined))
    # Equal to scipy.stats.bootstrap, whose import would add over half to the start-up time of `evaluate`.
    resampled = statistic(np.random.default_rng(0).choice(defined, (RESAMPLE_COUNT, len(defined))), axis=1)
    low, high = np.quantile(resampled, (0.025, 0.975), method="nearest")
    return BootstrapEstimate(float(statistic(defined)), float(low), float(high), len(defined))


def compute_icc(groups: list[list[float]]) -> float:
    """Return ICC(1,1) of repeated measurements. `groups` has a list for each subject, of any length."""
    sizes = np.array([len(group) for group in groups])
    means = np.array([np.mean(group) for group in groups])
    between = (sizes * (means - np.average(means, weights=sizes)) ** 2).sum() / (len(groups) - 1)
    within = sum(np.var(group) * len(group) for group in groups) / (sizes.sum() - len(groups))
    effective_size = (sizes.sum() - (sizes**2).sum() / sizes.sum()) / (len(groups) - 1)
    return float((between - within) / (between + (effective_size - 1) * within))

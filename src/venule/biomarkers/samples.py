"""Values sampled along vessels, and their mean over an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from venule.arrays import Array, Mask
from venule.biomarkers.regions import contains_points
from venule.graph.tree import Vessel, VesselClass


class Estimate(NamedTuple):
    """A value and its standard error."""

    value: float
    error: float


MISSING_ESTIMATE = Estimate(np.nan, np.nan)


@dataclass(frozen=True, eq=False)
class VesselSamples:
    """A table of samples: each array has one row for each.

    Attributes:
        values: The sampled quantity.
        points: The samples' (x, y).
        weights: Their weights in the mean.
        vessel_indices: The index of each sample's vessel.
        vessel_classes: `artery`, `vein`, or an empty string.
    """

    values: Array
    points: Array
    weights: Array
    vessel_indices: Array
    vessel_classes: Array

    @classmethod
    def from_vessels(cls, vessels: Sequence[Vessel], point_indices: Sequence[Array], values: Sequence[Array]) -> Self:
        """Concatenate the `values` at the `point_indices` of each of `vessels`, with equal weights."""
        counts = [len(indices) for indices in point_indices]
        points = [vessel.points[indices] for vessel, indices in zip(vessels, point_indices, strict=True)]
        return cls(
            np.concatenate([np.empty(0), *values]),
            np.concatenate([np.empty((0, 2)), *points]),
            np.ones(sum(counts)),
            np.repeat(np.arange(len(vessels)), counts),
            np.repeat(np.array([vessel.vessel_class or "" for vessel in vessels], "U6"), counts),
        )

    def __len__(self) -> int:
        return len(self.values)

    def select_rows(self, selection: Array) -> Self:
        """Return the samples that `selection`, a boolean or index array, selects."""
        return type(self)(*(column[selection] for column in vars(self).values()))

    def select_class(self, vessel_class: VesselClass | None) -> Self:
        """Return the samples of `vessel_class`, or all of them for None."""
        return self.select_rows(self.vessel_classes == vessel_class) if vessel_class else self

    def select_region(self, region: Mask) -> Self:
        """Return the samples within `region`."""
        return self.select_rows(contains_points(region, self.points))

    def estimate_mean(self) -> Estimate:
        """Return the weighted mean. Its standard error is clustered by vessel, and is NaN with only one vessel."""
        if not (total_weight := self.weights.sum()):
            return MISSING_ESTIMATE
        mean = float(self.weights @ self.values / total_weight)
        if (vessel_count := len(np.unique(self.vessel_indices))) < 2:
            return Estimate(mean, np.nan)
        residuals = np.bincount(self.vessel_indices, self.weights * (self.values - mean))
        return Estimate(mean, float(np.sqrt(residuals @ residuals * vessel_count / (vessel_count - 1)) / total_weight))

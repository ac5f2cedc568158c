"""The accumulator that each family of biomarkers adds its values and reasons to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from venule import reasons
from venule.biomarkers import zones
from venule.biomarkers.calibration import load_calibration
from venule.biomarkers.dictionary import convert_to_all_units
from venule.biomarkers.equivalents import Equivalent
from venule.biomarkers.regions import RetinalAxes, Zone
from venule.biomarkers.samples import Estimate
from venule.biomarkers.uncertainty import MAX_RELATIVE_ERRORS, ErrorTerms, RawEstimate
from venule.biomarkers.vasculature import Vasculature
from venule.graph.tree import VesselClass
from venule.reasons import Reason

MAX_BLUR_DISC_RADII = 0.04
"""With a larger sigma, arteries measure up to a third too wide. A sharp image has half as much."""


@dataclass(eq=False)
class Biomarkers:
    """The biomarkers of one image, on the measurement grid.

    Attributes:
        vasculature: The traced and fitted vessels.
        axes: The landmarks, or None without a disc.
        pixel_size_by_unit: The size of the grid's pixel in each length unit, or None where it is unknown.
        values: By `Biomarker.name`, with lengths in the grid's pixels.
        reasons: Why values are missing.
        equivalents: CRAE and CRVE with their trunks, by zone name and vessel class.
        raw_estimates: By name, each value that has a standard error, before calibration and even if it is withheld.
    """

    vasculature: Vasculature
    axes: RetinalAxes | None
    pixel_size_by_unit: Mapping[str, float | None]
    values: dict[str, float] = field(default_factory=dict)
    reasons: list[Reason] = field(default_factory=list)
    equivalents: dict[tuple[str, VesselClass], Equivalent] = field(default_factory=dict)
    raw_estimates: dict[str, RawEstimate] = field(default_factory=dict)

    def to_columns(self) -> dict[str, float | None]:
        """Return every biomarker column of `results.csv`. A missing value is None."""
        return convert_to_all_units(self.values, self.pixel_size_by_unit)

    @property
    def has_calibre(self) -> bool:
        """Whether the image is sharp enough to measure widths."""
        return self.axes is None or self.vasculature.blur <= MAX_BLUR_DISC_RADII * self.axes.disc_radius

    @property
    def has_vessel_classes(self) -> bool:
        """Whether arteries and veins are classified."""
        return "artery" in self.vasculature.coverage_maps

    def get_zone(self, name: str) -> Zone:
        """Return the zone `name`, `B` or `C`. The disc must be known."""
        assert self.axes
        return Zone.from_ring(zones.ZONES[name], self.axes.disc, self.axes.disc_radius)

    def add_estimate(self, family: str, suffix: str, estimate: Estimate, visible_fraction: float) -> bool:
        """Add `estimate` as `family + suffix` with its calibrated standard error, or a reason if that is too large.

        Args:
            family: The biomarker's name without `suffix`.
            suffix: Its vessel class or zone, or "".
            estimate: The value and its scatter within the image.
            visible_fraction: Of the zone or region that was measured.

        Returns:
            Whether the value is reported.
        """
        scatter = estimate.error / estimate.value if estimate.value else 0
        terms = self._shared_error_terms._replace(scatter=scatter, hidden=(1 - visible_fraction) ** 2)
        return self._add_raw_estimate(family, family + suffix, RawEstimate(estimate.value, terms))

    def add_ratio(self, family: str, suffix: str, numerator: str, denominator: str) -> None:
        """Add the ratio of two earlier estimates, by name. It has its own limit, as some of their errors cancel."""
        if numerator in self.raw_estimates and denominator in self.raw_estimates:
            ratio = self.raw_estimates[numerator].divide_by(self.raw_estimates[denominator])
            self._add_raw_estimate(family, family + suffix, ratio)

    @cached_property
    def _shared_error_terms(self) -> ErrorTerms:
        assert self.axes
        return ErrorTerms.from_vasculature(self.vasculature, self.axes)

    def _add_raw_estimate(self, family: str, name: str, estimate: RawEstimate) -> bool:
        self.raw_estimates[name] = estimate
        value, error = estimate.apply_calibration(name, load_calibration())
        max_error = MAX_RELATIVE_ERRORS.get(family)
        # A value of a single vessel has no scatter, so its error is NaN, and it cannot meet a limit.
        if max_error and math.isfinite(value) and not error <= max_error * value:
            description = f"{error / value:.1%}" if math.isfinite(error) else "unknown"
            message = f"{name} is missing: its standard error is {description}, and the limit is {max_error:.1%}"
            self.reasons.append(reasons.IMPRECISE.with_message(message))
            return False
        self.values |= {name: value, f"{name}_se": error}
        return True


def get_class_suffix(vessel_class: VesselClass | None) -> str:
    """Return the column suffix of `vessel_class`. It is empty for None, which means all vessels."""
    return f"_{vessel_class}" if vessel_class else ""

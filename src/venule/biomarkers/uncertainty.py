"""Standard errors that predict the difference between two images of the same eye, and the limits on them.

The scatter within one image misses the gross errors, such as a vein that is counted as an artery. Those are likelier
where vessels are faint, few or alike, so each such condition adds a term, with a weight from `Calibration`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from venule.biomarkers import zones
from venule.biomarkers.calibration import Calibration
from venule.biomarkers.calibre import PROFILE_WINDOW_LENGTH
from venule.biomarkers.regions import RetinalAxes, Zone
from venule.biomarkers.samples import Estimate
from venule.biomarkers.vasculature import Vasculature
from venule.graph.tree import VESSEL_CLASSES

MAX_RELATIVE_ERRORS = {
    "crae": 0.08,
    "crve": 0.08,
    "avr": 0.07,
    "trunk_calibre": 0.08,
    "trunk_calibre_ratio": 0.08,
    "calibre": 0.15,
    "vessel_density": 0.1,
}
"""By biomarker family. Eyes differ by about 10%, so a less precise value is uninformative. On DeepDRiD's training
split, the gross errors of the equivalents and the ratios lie above these limits."""
MIN_CONTRAST = 0.01
"""A lower contrast is noise. The limit keeps the terms that divide by it finite."""


class ErrorTerms(NamedTuple):
    """The quantities that predict a value's relative error. They are weighted, and added in quadrature.

    Attributes:
        scatter: The relative standard error within the image.
        hidden: The square of the fraction of the value's zone that is out of view or not visible.
        obscurity: 1 minus the mean visibility in zone C.
        blur: The square of the edges' sigma in disc radii.
        faintness: The inverse of the widest veins' contrast.
        scarcity: The trunk length over the fitted length in zone C, for the class that has less.
        class_similarity: The cube of the widest arteries' contrast over the widest veins'. Arteries are paler.
        floor: 1, for focus and magnification.
    """

    scatter: float = 0
    hidden: float = 0
    obscurity: float = 0
    blur: float = 0
    faintness: float = 0
    scarcity: float = 0
    class_similarity: float = 0
    floor: float = 1

    @classmethod
    def from_vasculature(cls, vasculature: Vasculature, axes: RetinalAxes) -> Self:
        """Compute the terms that all of an image's values share. `scatter` and `hidden` are left at 0."""
        zone = Zone.from_ring(zones.ZONES["C"], axes.disc, axes.disc_radius)
        region = zone.to_mask(vasculature.visible_mask.shape) & vasculature.grid.fov_mask
        obscurity = 1 - cv2.mean(vasculature.visibility, region.view(np.uint8))[0]
        terms = cls(obscurity=obscurity, blur=(vasculature.blur / axes.disc_radius) ** 2)
        if "artery" not in vasculature.coverage_maps:
            return terms
        calibres = vasculature.calibres
        is_in_zone = zone.contains_points(calibres.points)
        trunk_window_count = math.ceil(zones.TRUNK_LENGTH_DISC_RADII * axes.disc_radius / PROFILE_WINDOW_LENGTH)
        contrasts, window_counts = [], []
        for vessel_class in VESSEL_CLASSES:
            is_selected = is_in_zone & (calibres.vessel_classes == vessel_class)
            widest_indices = np.argsort(calibres.values[is_selected])[-trunk_window_count:]
            class_contrasts = vasculature.contrasts[is_selected]
            contrasts.append(
                max(float(class_contrasts[widest_indices].sum()) / max(len(widest_indices), 1), MIN_CONTRAST)
            )
            window_counts.append(max(len(class_contrasts), 1))
        artery_contrast, vein_contrast = contrasts
        return terms._replace(
            faintness=1 / vein_contrast,
            scarcity=trunk_window_count / min(window_counts),
            class_similarity=(artery_contrast / vein_contrast) ** 3,
        )


@dataclass(frozen=True)
class RawEstimate:
    """A value before calibration, with the terms of its error."""

    value: float
    terms: ErrorTerms

    @property
    def hidden_fraction(self) -> float:
        """The fraction of the value's zone that is out of view or not visible."""
        return math.sqrt(self.terms.hidden)

    def divide_by(self, denominator: RawEstimate) -> RawEstimate:
        """Return the ratio of two values of one zone, whose scatters are independent."""
        scatter = math.hypot(self.terms.scatter, denominator.terms.scatter)
        return RawEstimate(self.value / denominator.value, self.terms._replace(scatter=scatter))

    def apply_calibration(self, name: str, calibration: Calibration) -> Estimate:
        """Return the value of the biomarker `name` for its whole zone, and its standard error."""
        value = self.value * math.exp(calibration.hidden_zone_biases.get(name, 0) * self.hidden_fraction)
        weighted_terms = (
            weight * term for weight, term in zip(calibration.error_weights[name], self.terms, strict=True)
        )
        return Estimate(value, value * math.hypot(*weighted_terms))

"""The calibres in zones B and C: CRAE, CRVE, trunk calibre and their ratios."""

import numpy as np

from venule import reasons
from venule.biomarkers import zones
from venule.biomarkers.calibre import PROFILE_WINDOW_LENGTH
from venule.biomarkers.equivalents import MIN_TRUNK_COUNT, compute_equivalent
from venule.biomarkers.regions import RetinalAxes
from venule.biomarkers.results import Biomarkers
from venule.biomarkers.samples import MISSING_ESTIMATE, Estimate, VesselSamples
from venule.graph.tree import VESSEL_CLASSES, VesselClass

EQUIVALENT_NAMES: dict[VesselClass, str] = {"artery": "crae", "vein": "crve"}


def add_zone_metrics(biomarkers: Biomarkers, axes: RetinalAxes) -> None:
    """Add to `biomarkers` the calibres of each zone around the disc in `axes`, or the reasons why they are missing."""
    for name, ring in zones.ZONES.items():
        visible_fraction = biomarkers.get_zone(name).compute_visible_fraction(biomarkers.vasculature.visible_mask)
        biomarkers.values[f"zone_{name.lower()}_seen"] = visible_fraction
        if not (biomarkers.has_vessel_classes and biomarkers.has_calibre):
            continue
        if visible_fraction < ring.min_visible_fraction:
            message = (
                f"calibres in zone {name} are missing: {visible_fraction:.0%} of it is visible, "
                f"and at least {ring.min_visible_fraction:.0%} is required"
            )
            biomarkers.reasons.append(reasons.ZONE_HIDDEN.with_message(message))
            continue
        _add_equivalents(biomarkers, name, visible_fraction)
        if name == "C":
            _add_trunk_calibres(biomarkers, axes, visible_fraction)


def estimate_trunk_calibre(calibres: VesselSamples, length: float) -> Estimate:
    """Return the mean of the widest `calibres` whose windows total `length` pixels, or NaN if there are too few."""
    window_count = length / PROFILE_WINDOW_LENGTH
    if len(calibres) < window_count:
        return MISSING_ESTIMATE
    widths = np.sort(calibres.values)[::-1]
    weights = (window_count - np.arange(len(widths))).clip(0, 1)
    mean = float(weights @ widths / window_count)
    # A window that another image misses is replaced by one at the cut-off, so the error follows the excess over that.
    excess_widths = widths - widths[int(window_count) - 1]
    return Estimate(mean, float(np.sqrt(weights @ excess_widths**2) / window_count))


def _add_equivalents(biomarkers: Biomarkers, zone_name: str, visible_fraction: float) -> None:
    suffix, zone = zones.get_zone_suffix(zone_name), biomarkers.get_zone(zone_name)
    for vessel_class, family in EQUIVALENT_NAMES.items():
        if equivalent := compute_equivalent(biomarkers.vasculature.widths, vessel_class, zone):
            biomarkers.equivalents[zone_name, vessel_class] = equivalent
            biomarkers.add_estimate(family, suffix, Estimate(equivalent.value, equivalent.error), visible_fraction)
            biomarkers.values[f"{family}{suffix}_vessels"] = len(equivalent.trunks)
        else:
            message = (
                f"{family}{suffix} and avr{suffix} are missing: "
                f"fewer than {MIN_TRUNK_COUNT} {vessel_class} trunks cross zone {zone_name}"
            )
            biomarkers.reasons.append(reasons.FEW_TRUNKS.with_message(message))
    biomarkers.add_ratio("avr", suffix, f"crae{suffix}", f"crve{suffix}")


def _add_trunk_calibres(biomarkers: Biomarkers, axes: RetinalAxes, visible_fraction: float) -> None:
    calibres, length = biomarkers.vasculature.calibres, zones.TRUNK_LENGTH_DISC_RADII * axes.disc_radius
    zone_calibres = calibres.select_rows(biomarkers.get_zone("C").contains_points(calibres.points))
    for vessel_class in VESSEL_CLASSES:
        estimate = estimate_trunk_calibre(zone_calibres.select_class(vessel_class), length)
        biomarkers.add_estimate("trunk_calibre", f"_{vessel_class}", estimate, visible_fraction)
    biomarkers.add_ratio("trunk_calibre_ratio", "", "trunk_calibre_artery", "trunk_calibre_vein")

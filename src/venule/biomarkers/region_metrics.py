"""The biomarkers of the measured region and its hemifields: calibre, tortuosity, branching and density."""

from collections.abc import Mapping

import numpy as np

from venule import reasons
from venule.arrays import Array, Mask
from venule.biomarkers import zones
from venule.biomarkers.bifurcations import (
    compute_branching_coefficient,
    compute_junction_exponent,
    measure_bifurcation_widths,
    select_bifurcations,
)
from venule.biomarkers.calibration import load_calibration
from venule.biomarkers.calibre import compute_width_ratio
from venule.biomarkers.density import (
    compute_density,
    compute_fractal_dimension,
    compute_gaze_factor,
    find_temporal_direction,
)
from venule.biomarkers.regions import RetinalAxes, Zone, contains_points
from venule.biomarkers.results import Biomarkers, get_class_suffix
from venule.biomarkers.samples import Estimate, VesselSamples
from venule.biomarkers.tortuosity import pool_tortuosity, sample_tortuosity
from venule.biomarkers.vasculature import HALF_COVERAGE

MAX_OBSCURED_FRACTION = 0.3
"""Of the region's well exposed part. With more, density and counts are missing."""


def add_region_metrics(
    biomarkers: Biomarkers, axes: RetinalAxes, visibility_mask: Mask, vessel_distances: Array
) -> Mask | None:
    """Add the measured region's values, or the reasons why they are missing.

    Args:
        biomarkers: The results so far.
        axes: The landmarks.
        visibility_mask: The retina that is well exposed and not obscured.
        vessel_distances: Each pixel's distance to the nearest vessel.

    Returns:
        The region's well exposed part, or None if that is too small to measure.
    """
    ring, exposure_mask = zones.MEASUREMENT_REGION, biomarkers.vasculature.visible_mask
    zone = Zone.from_ring(ring, axes.disc, axes.disc_radius)
    visible_fraction = biomarkers.values["region_seen"] = zone.compute_visible_fraction(exposure_mask)
    if visible_fraction < ring.min_visible_fraction:
        message = (
            f"the measured region's values are missing: {visible_fraction:.0%} of it is visible, "
            f"and at least {ring.min_visible_fraction:.0%} is required"
        )
        biomarkers.reasons.append(reasons.ZONE_HIDDEN.with_message(message))
        return None
    region, hemifields = zone.to_mask(exposure_mask.shape) & exposure_mask, {}
    if axes.superior_direction is not None:
        superior = axes.compute_superior_mask(region.shape)
        hemifields = dict(zip(zones.HEMIFIELDS, (region & superior, region & ~superior), strict=True))
    _add_calibre_and_tortuosity(biomarkers, axes, region, hemifields)
    _add_bifurcation_metrics(biomarkers, region)
    obscured_fraction = 1 - np.count_nonzero(region & visibility_mask) / np.count_nonzero(region)
    if obscured_fraction > MAX_OBSCURED_FRACTION:
        message = (
            f"density and counts are missing: no vessels are visible in {obscured_fraction:.0%} of the measured "
            f"region, and at most {MAX_OBSCURED_FRACTION:.0%} is allowed"
        )
        biomarkers.reasons.append(reasons.VEILED.with_message(message))
    else:
        _add_density_and_counts(biomarkers, axes, region & visibility_mask, hemifields, vessel_distances)
    return region


def _add_calibre_and_tortuosity(
    biomarkers: Biomarkers, axes: RetinalAxes, region: Mask, hemifields: Mapping[str, Mask]
) -> None:
    vasculature, values = biomarkers.vasculature, biomarkers.values
    tortuosity = sample_tortuosity(vasculature.vessels, round(zones.TORTUOSITY_WINDOW_DISC_RADII * axes.disc_radius))
    for vessel_class in vasculature.coverage_maps:
        suffix, calibres = get_class_suffix(vessel_class), vasculature.calibres.select_class(vessel_class)
        class_tortuosity = {name: samples.select_class(vessel_class) for name, samples in tortuosity.items()}
        for family, estimate in _pool_in_region(class_tortuosity, region).items():
            biomarkers.add_estimate(family, suffix, estimate, values["region_seen"])
        if biomarkers.has_calibre:
            biomarkers.add_estimate(
                "calibre", suffix, calibres.select_region(region).estimate_mean(), values["region_seen"]
            )
        for name, hemifield in hemifields.items() if vessel_class else ():
            values[f"tortuosity{suffix}_{name}"] = _pool_in_region(class_tortuosity, hemifield)["tortuosity"].value
            if biomarkers.has_calibre:
                values[f"calibre{suffix}_{name}"] = calibres.select_region(hemifield).estimate_mean().value


def _pool_in_region(tortuosity: Mapping[str, VesselSamples], region: Mask) -> dict[str, Estimate]:
    return pool_tortuosity({name: samples.select_region(region) for name, samples in tortuosity.items()})


def _add_bifurcation_metrics(biomarkers: Biomarkers, region: Mask) -> None:
    vasculature, values = biomarkers.vasculature, biomarkers.values
    bifurcations = select_bifurcations(vasculature.bifurcations, region)
    widths = measure_bifurcation_widths(bifurcations, vasculature.calibres)
    angles = np.array([bifurcation.angle for bifurcation in bifurcations])
    for vessel_class in vasculature.coverage_maps:
        suffix = get_class_suffix(vessel_class)
        is_selected = np.array([vessel_class in (None, bifurcation.vessel_class) for bifurcation in bifurcations], bool)
        values[f"branching_angle{suffix}_deg"] = float(np.median(angles[is_selected])) if is_selected.any() else np.nan
        if biomarkers.has_calibre:
            values[f"branching_coefficient{suffix}"] = compute_branching_coefficient(widths[is_selected])
            values[f"junction_exponent{suffix}"] = compute_junction_exponent(widths[is_selected])


def _add_density_and_counts(
    biomarkers: Biomarkers, axes: RetinalAxes, region: Mask, hemifields: Mapping[str, Mask], vessel_distances: Array
) -> None:
    vasculature, values = biomarkers.vasculature, biomarkers.values
    parts = {"": region} | {f"_{name}": hemifield & region for name, hemifield in hemifields.items()}
    profile = load_calibration().density_profile
    direction = find_temporal_direction(vasculature.coverage_maps[None], region, axes, profile)
    factors = {name: compute_gaze_factor(part, axes, direction, profile) for name, part in parts.items()}
    density = Estimate(factors[""] * compute_density(vasculature.coverage_maps[None], region), 0)
    if not biomarkers.add_estimate("vessel_density", "", density, values["region_seen"]):
        message = "without vessel_density, vessel_density_fitted, fractal_dimension, sparsity and counts are missing"
        biomarkers.reasons.append(reasons.IMPRECISE.with_message(message))
        return
    classes = [bifurcation.vessel_class for bifurcation in select_bifurcations(vasculature.bifurcations, region)]
    for vessel_class, coverage in vasculature.coverage_maps.items():
        suffix = get_class_suffix(vessel_class)
        values[f"fractal_dimension{suffix}"] = compute_fractal_dimension(coverage > HALF_COVERAGE, region)
        values[f"fork_count{suffix}"] = classes.count(vessel_class) if vessel_class else len(classes)
        for name, part in parts.items():
            values[f"vessel_density{suffix}{name}"] = factors[name] * compute_density(coverage, part)
    if biomarkers.has_calibre and (width_ratio := compute_width_ratio(vasculature.widths)):
        values["vessel_density_fitted"] = width_ratio * values["vessel_density"]
    distances = vessel_distances[region]
    values |= {"sparsity": float(distances.mean()), "sparsity_max": float(distances.max())}
    if biomarkers.has_vessel_classes:
        values["crossing_count"] = int(contains_points(region, vasculature.crossings).sum())

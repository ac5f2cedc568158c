"""The central retinal artery and vein equivalents, CRAE and CRVE (Knudtson et al., 2003)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from venule.arrays import Array, Mask
from venule.biomarkers.calibre import VesselWidths, compute_width_ratio
from venule.biomarkers.regions import Zone
from venule.graph.tree import Vessel, VesselClass

KNUDTSON_FACTORS: dict[VesselClass, float] = {"artery": 0.88, "vein": 0.95}
MIN_TRUNK_COUNT, MAX_TRUNK_COUNT = 3, 6
CIRCLE_COUNT = 15
CIRCLE_QUANTILE, CIRCLE_QUANTILE_RANGE = 0.8, 0.6
"""The circles' results are averaged with weights that peak at this quantile, and reach 0 this far from it. A gap can
only lower a result, so the peak is above the median."""
MASK_WIDTH_WEIGHT = 4
"""The mask's width counts as this many fits, so that one or two outliers cannot determine a crowded trunk's width."""
OUTLIER_SCALE, REWEIGHTING_ITERATION_COUNT = 0.1, 3
"""A fit that differs from its trunk's width by more than this fraction has less weight."""
DEFAULT_RELATIVE_ERROR = 0.1
"""The usual scatter of the widths along a vessel. It is the error of a trunk without fits."""


@dataclass(frozen=True, eq=False)
class Trunk:
    """A vessel where it crosses one circle around the disc.

    Attributes:
        vessel: The vessel.
        crossing_index: The index of its point on the circle.
        zone_slice: The run of its points that is in the zone.
        width: In pixels.
        error: The standard error of `width`.
    """

    vessel: Vessel
    crossing_index: int
    zone_slice: slice
    width: float
    error: float


@dataclass(frozen=True, eq=False)
class Equivalent:
    """CRAE or CRVE in pixels, its uncalibrated error, and the trunks of the nearest circle, widest first."""

    value: float
    error: float
    trunks: Sequence[Trunk]


def apply_knudtson_formula(widths: Sequence[float], vessel_class: VesselClass) -> float:
    """Combine the six largest `widths` into one, in the same unit, with the factor of `vessel_class`.

    Each round pairs the widest with the narrowest as factor * sqrt(w1^2 + w2^2), and carries an odd one over.
    """
    remaining, factor = sorted(widths)[-MAX_TRUNK_COUNT:], KNUDTSON_FACTORS[vessel_class]
    while len(remaining) > 1:
        half = len(remaining) // 2
        combined = [factor * (remaining[index] ** 2 + remaining[-1 - index] ** 2) ** 0.5 for index in range(half)]
        remaining = sorted(combined + remaining[half : len(remaining) - half])
    return remaining[0]


def compute_equivalent(
    widths: Mapping[Vessel, VesselWidths], vessel_class: VesselClass, zone: Zone
) -> Equivalent | None:
    """Compute CRAE or CRVE.

    Vessels are counted where they cross one circle around the disc, so a trunk and its daughter, or two fragments of
    one vessel, are never both among the six. A gap or a misclassification affects only the circles that it lies on,
    so the result is a weighted mean over many circles. No step selects one fit or one circle, as noise would change
    that choice.

    Args:
        widths: The fitted widths of all vessels.
        vessel_class: `artery` for CRAE, `vein` for CRVE.
        zone: The annulus around the disc.

    Returns:
        The equivalent, or None if most circles have fewer than `MIN_TRUNK_COUNT` trunks.
    """
    if not (width_ratio := compute_width_ratio(widths)):
        return None
    circle_radii = np.linspace(zone.inner, zone.outer, CIRCLE_COUNT + 2)[1:-1]
    trunks_by_circle: list[list[Trunk]] = [[] for _ in circle_radii]
    for vessel, fits in widths.items():
        if vessel.vessel_class == vessel_class and (is_in_zone := zone.contains_points(vessel.points)).any():
            for run in _find_true_runs(is_in_zone):
                distances = zone.compute_distances(vessel.points[run])
                circle_indices = np.flatnonzero((distances.min() <= circle_radii) & (circle_radii <= distances.max()))
                point_indices = run.start + np.abs(distances - circle_radii[circle_indices, None]).argmin(axis=1)
                trunks = _measure_trunks(vessel, fits, run, point_indices, zone.inner / 2, width_ratio)
                for circle_index, trunk in zip(circle_indices, trunks, strict=True):
                    trunks_by_circle[circle_index].append(trunk)
    trunk_sets = [
        sorted(trunks, key=lambda trunk: -trunk.width)[:MAX_TRUNK_COUNT]
        for trunks in trunks_by_circle
        if len(trunks) >= MIN_TRUNK_COUNT
    ]
    if len(trunk_sets) < CIRCLE_COUNT / 2:
        return None
    values = np.array(
        [apply_knudtson_formula([trunk.width for trunk in trunks], vessel_class) for trunks in trunk_sets]
    )
    order, quantiles = np.argsort(values), np.linspace(0, 1, len(values))
    weights = (1 - ((quantiles - CIRCLE_QUANTILE) / CIRCLE_QUANTILE_RANGE) ** 2).clip(0) ** 2
    value = float(np.average(values[order], weights=weights))
    nearest_trunks = trunk_sets[np.abs(values - value).argmin()]
    return Equivalent(
        value, float(np.hypot(_propagate_errors(nearest_trunks, vessel_class), values.std())), nearest_trunks
    )


def _find_true_runs(flags: Mask) -> list[slice]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def _measure_trunks(
    vessel: Vessel, fits: VesselWidths, zone_slice: slice, crossing_indices: Array, sigma: float, width_ratio: float
) -> list[Trunk]:
    """Take a robust mean of the fits around each of `crossing_indices`, with Gaussian weights of `sigma` pixels."""
    mask_width = 2 * float(vessel.radii[zone_slice].mean()) * width_ratio
    values = np.append(fits.values, mask_width)
    distance_weights = np.full((len(crossing_indices), len(values)), float(MASK_WIDTH_WEIGHT))
    distance_weights[:, :-1] = np.exp(-0.5 * ((fits.point_indices - crossing_indices[:, None]) / sigma) ** 2)
    widths: Array = np.full(len(crossing_indices), mask_width)
    for _ in range(REWEIGHTING_ITERATION_COUNT):
        residuals = values / widths[:, None] - 1
        weights = distance_weights / np.hypot(1, residuals / OUTLIER_SCALE)
        widths = weights @ values / weights.sum(axis=1)
    fit_counts = weights[:, :-1].sum(axis=1)
    variances = ((weights * residuals**2).sum(axis=1) + DEFAULT_RELATIVE_ERROR**2) / (fit_counts + 1) ** 2
    errors = widths * np.sqrt(variances)
    return [
        Trunk(vessel, index, zone_slice, width, error)
        for index, width, error in zip(crossing_indices.tolist(), widths.tolist(), errors.tolist(), strict=True)
    ]


def _propagate_errors(trunks: Sequence[Trunk], vessel_class: VesselClass) -> float:
    widths = np.array([trunk.width for trunk in trunks])
    value = apply_knudtson_formula(widths.tolist(), vessel_class)
    perturbed_widths = widths + np.diag([trunk.error for trunk in trunks])
    changes = [apply_knudtson_formula(row, vessel_class) - value for row in perturbed_widths.tolist()]
    return float(np.linalg.norm(changes))

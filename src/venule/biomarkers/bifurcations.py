"""Bifurcation geometry: the branching coefficient and the junction exponent."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from statistics import median

import numpy as np
from scipy.spatial import KDTree

from venule.arrays import Array, Mask
from venule.biomarkers.regions import contains_points
from venule.biomarkers.samples import VesselSamples
from venule.graph.tree import Bifurcation

MIN_BIFURCATION_COUNT = 3
MAX_JUNCTION_EXPONENT = 12
MAX_SAMPLE_DISTANCE_PX = 2.5
"""From a calibre sample, which is on a smoothed centreline, to the branch that it is assigned to."""


def select_bifurcations(bifurcations: Sequence[Bifurcation], region: Mask) -> list[Bifurcation]:
    """Return the `bifurcations` whose centre is in `region`."""
    centres = np.reshape([bifurcation.centre for bifurcation in bifurcations], (-1, 2))
    return list(compress(bifurcations, contains_points(region, centres)))


def measure_bifurcation_widths(bifurcations: Sequence[Bifurcation], calibres: VesselSamples) -> Array:
    """Return (bifurcations, 3): the median of `calibres` on the parent and on each daughter, or NaN if it has none."""
    all_branches = [branch for bifurcation in bifurcations for branch in bifurcation.branches]
    branches = list(dict.fromkeys(all_branches))
    widths_by_branch = defaultdict(list)
    if branches and len(calibres):
        branch_indices = np.repeat(np.arange(len(branches)), [len(branch.points) for branch in branches])
        tree = KDTree(np.concatenate([branch.points[:, :2] for branch in branches]), balanced_tree=False)
        distances, nearest = tree.query(calibres.points, distance_upper_bound=MAX_SAMPLE_DISTANCE_PX)
        is_matched = np.isfinite(distances)
        for index, width in zip(branch_indices[nearest[is_matched]], calibres.values[is_matched], strict=True):
            widths_by_branch[branches[index]].append(width)
    return np.reshape([median(widths_by_branch[branch] or [np.nan]) for branch in all_branches], (-1, 3))


def compute_branching_coefficient(widths: Array) -> float:
    """Return the median of (d1^2 + d2^2) / d0^2 over the rows (d0, d1, d2) of `widths`, or NaN if too few are whole."""
    ratios = _compute_daughter_ratios(widths)
    return float(np.median((ratios**2).sum(axis=1))) if len(ratios) >= MIN_BIFURCATION_COUNT else np.nan


def compute_junction_exponent(widths: Array) -> float:
    """Return the median x for which d0^x = d1^x + d2^x, over the rows (d0, d1, d2) of `widths`.

    A daughter as wide as its parent gives an infinite x. The result is NaN if it is infinite or too few rows are whole.
    """
    ratios = _compute_daughter_ratios(widths)
    if len(ratios) < MIN_BIFURCATION_COUNT:
        return np.nan
    exponents = np.linspace(0.5, MAX_JUNCTION_EXPONENT, 100 * MAX_JUNCTION_EXPONENT)
    is_past_root = (ratios[..., None] ** exponents).sum(axis=1) <= 1
    exponent = float(np.median(np.where(is_past_root.any(axis=1), exponents[is_past_root.argmax(axis=1)], np.inf)))
    return exponent if np.isfinite(exponent) else np.nan


def _compute_daughter_ratios(widths: Array) -> Array:
    complete_rows = widths[np.isfinite(widths).all(axis=1)]
    return complete_rows[:, 1:] / complete_rows[:, :1]

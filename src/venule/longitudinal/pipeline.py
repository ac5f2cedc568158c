"""The change in an eye, as a function of two images and their anatomies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from venule import reasons
from venule.anatomy.anatomy import Anatomy
from venule.anatomy.quality_control import compute_exposure_mask
from venule.arrays import Mask, UInt8Array
from venule.biomarkers.calibre import PROFILE_WINDOW_LENGTH
from venule.biomarkers.regions import compute_distance_transform
from venule.biomarkers.samples import Estimate
from venule.biomarkers.vasculature import (
    MEASUREMENT_GRID_SIZE,
    MIN_VESSEL_COVERAGE,
    compute_coverage_maps,
    trace_vessels_by_class,
)
from venule.errors import PhotographError
from venule.graph.thinning import thin_mask
from venule.graph.tree import VESSEL_CLASSES, Vessel
from venule.imaging.working_grid import WorkingGrid
from venule.longitudinal.calibre import CoverageMaps, compare_widths
from venule.longitudinal.registration import register_grids
from venule.longitudinal.segments import MatchedSegment, SegmentResult, match_segments
from venule.longitudinal.tortuosity import compare_tortuosity
from venule.longitudinal.transform import Transform
from venule.longitudinal.uncertainty import Calibration, RawChange, estimate_robust_mean
from venule.reasons import Reason

MIN_OVERLAP_FRACTION = 0.15
MAX_BLUR_RATIO = 2
"""Beyond this, the first-order correction for blur no longer holds."""
MAX_MATCH_DISTANCE_PX = 4
"""On the working grid. A centreline with no vessel this near in the other image was gained or lost."""
OBSCURED_DISTANCE_PX = 80
"""On the working grid. Retina with no vessel this near is obscured, as is everything this near to it."""


@dataclass(frozen=True, eq=False)
class Visit:
    """One image, with its anatomy and its vessels' coverage of the working grid."""

    pixels: UInt8Array
    anatomy: Anatomy
    grid: WorkingGrid
    coverage_maps: CoverageMaps

    @classmethod
    def from_anatomy(cls, pixels: UInt8Array, anatomy: Anatomy) -> Self:
        """Resample the masks of `anatomy`, which belongs to the (rows, columns, 3) RGB image `pixels`."""
        measured = anatomy.restrict_to_standard_fov()
        grid = WorkingGrid(measured.field, MEASUREMENT_GRID_SIZE)
        return cls(pixels, anatomy, grid, compute_coverage_maps(measured, grid))


@dataclass(frozen=True, eq=False)
class ChangeMetrics:
    """The comparison of two visits, before its errors are calibrated.

    Attributes:
        transform: Their registration.
        changes: The measures of `CHANGE_MEASURES` that are available, by name.
        segments: The segments whose calibre was compared.
        descriptors: The cells of `changes.csv` that need no calibration.
        reasons: Why a measure is missing.
    """

    transform: Transform
    changes: Mapping[str, RawChange]
    segments: Sequence[MatchedSegment]
    descriptors: Mapping[str, float]
    reasons: tuple[Reason, ...]

    def rank_segments(self, calibration: Calibration) -> list[SegmentResult]:
        """Return the test of each segment, with the strongest evidence of change first."""
        level = calibration.compute_test_level("segments", len(self.segments))
        changes = [calibration.apply(segment.change) for segment in self.segments]
        ranked = sorted(zip(self.segments, changes, strict=True), key=lambda pair: pair[1].p_value)
        return [SegmentResult(segment, change, change.p_value < level) for segment, change in ranked]

    def to_cells(self, calibration: Calibration) -> dict[str, float | str]:
        """Return the cells of `changes.csv` that are not missing."""
        cells: dict[str, float | str] = dict(self.descriptors)
        level, changed_measures = calibration.compute_test_level("measures", len(self.changes)), []
        for name, raw_change in self.changes.items():
            change = calibration.apply(raw_change)
            cells |= change.to_cells(name) | {f"{name}_detectable_pct": 100 * change.compute_critical_value(level)}
            if is_significant := change.p_value < level:
                changed_measures.append(name.replace("_change", ""))
            if raw_change.family == "calibre":
                direction = "widened" if change.log_ratio > 0 else "narrowed"
                cells[name.replace("change", "verdict")] = direction if is_significant else "unchanged"
        if changed_measures:
            cells["changed"] = " ".join(changed_measures)
        if self.segments:
            cells["changed_segment_count"] = sum(result.is_significant for result in self.rank_segments(calibration))
        return cells


def register_visits(before: Visit, after: Visit) -> tuple[Transform, list[Vessel]]:
    """Return the registration of two visits, and the earlier one's vessels on its working grid.

    Raises:
        PhotographError: Their vessels do not match.
    """
    vessels = trace_vessels_by_class(before.coverage_maps)[0]
    coverage_maps = before.coverage_maps[None], after.coverage_maps[None]
    if (transform := register_grids((before.grid, after.grid), coverage_maps, vessels)) is None:
        reason = _explain_mismatch(before.anatomy, after.anatomy)
        raise PhotographError(reason.sentence, reason)
    return transform, vessels


def measure_change(before: Visit, after: Visit) -> ChangeMetrics:
    """Register two visits, and compare their vessels at matched points.

    Raises:
        PhotographError: Their vessels do not match, or the images overlap too little.
    """
    transform, vessels = register_visits(before, after)
    if transform.overlap < MIN_OVERLAP_FRACTION:
        detail = f"the overlap is {transform.overlap:.0%}, and at least {MIN_OVERLAP_FRACTION:.0%} is required"
        reason = reasons.LITTLE_OVERLAP.with_detail(detail)
        raise PhotographError(reason.sentence, reason)
    earlier_maps, (later_maps, later_exposure) = before.coverage_maps, _warp_visit(after, transform)
    widths = compare_widths(vessels, (before.pixels, after.pixels), (earlier_maps, later_maps), transform)
    shared_exposure = compute_exposure_mask(before.pixels, before.grid) & later_exposure
    descriptors = {
        "overlap_pct": 100 * transform.overlap,
        "registration_error_px": transform.error_px,
        "scale_change_pct": 100 * (transform.scale - 1),
        "rotation_deg": transform.rotation_deg,
        "blur_change_pct": 100 * math.expm1(widths.blur_log_ratio),
        **_compare_lengths(earlier_maps[None], later_maps[None], shared_exposure),
    }

    estimates: dict[str, tuple[str, Estimate]] = {}
    segments, notes = [], []
    if abs(widths.blur_log_ratio) > math.log(MAX_BLUR_RATIO):
        notes.append(reasons.FOCUS_DIFFERS)
    else:
        segments = list(match_segments(vessels, widths, before.grid))
        for vessel_class in VESSEL_CLASSES:
            samples = widths.select_class(vessel_class)
            estimates[f"calibre_change_{vessel_class}"] = "calibre", estimate_robust_mean(samples)
            matched_length = len(samples) * PROFILE_WINDOW_LENGTH / before.grid.scale_factor
            descriptors[f"matched_length_{vessel_class}_px"] = matched_length
        (_, artery), (_, vein) = estimates.values()
        ratio = Estimate(artery.value - vein.value, math.hypot(artery.error, vein.error))
        estimates["calibre_change_ratio"] = "ratio", ratio
    tortuosity = compare_tortuosity(vessels, earlier_maps[None], later_maps[None])
    for vessel_class in VESSEL_CLASSES:
        estimate = estimate_robust_mean(tortuosity.select_class(vessel_class))
        estimates[f"tortuosity_change_{vessel_class}"] = "tortuosity", estimate

    changes = {
        name: RawChange(family, log_ratio, (scatter, 1, widths.blur_log_ratio))
        for name, (family, (log_ratio, scatter)) in estimates.items()
        if math.isfinite(log_ratio + scatter)
    }
    if len(changes) < len(estimates):
        is_unsure = any(
            visit.anatomy.field.is_ultra_wide and "artery" not in visit.coverage_maps for visit in (before, after)
        )
        notes.append(reasons.CLASSES_UNSURE if is_unsure else reasons.FEW_MATCHED)
    return ChangeMetrics(transform, changes, segments, descriptors, tuple(notes))


def _explain_mismatch(before: Anatomy, after: Anatomy) -> Reason:
    if {before.orientation.eye, after.orientation.eye} == {"L", "R"}:
        return reasons.FELLOW_EYES
    # Two images of one eye that show the same landmark must overlap.
    shares_landmark = (before.disc and after.disc) or (before.fovea and after.fovea)
    return reasons.NOT_SAME_EYE if shares_landmark else reasons.LITTLE_OVERLAP


def _warp_visit(visit: Visit, transform: Transform) -> tuple[CoverageMaps, Mask]:
    """Return the later visit's coverage maps and exposure mask on the earlier working grid."""
    row_count, column_count = transform.grids[0].fov_mask.shape
    x, y = transform.forward_map.evaluate_on_grid(np.arange(column_count), np.arange(row_count))
    coverage_maps = {
        vessel_class: np.asarray(cv2.remap(coverage, x, y, cv2.INTER_LINEAR), np.uint8)
        for vessel_class, coverage in visit.coverage_maps.items()
    }
    exposure = compute_exposure_mask(visit.pixels, visit.grid).view(np.uint8)
    return coverage_maps, cv2.remap(exposure, x, y, cv2.INTER_NEAREST).view(bool)


def _compare_lengths(before: UInt8Array, after: UInt8Array, is_exposed: Mask) -> dict[str, float]:
    # Half the resolution is sufficient here, and four times as fast.
    kernel = np.ones((2, 2), np.uint8)
    masks = [cv2.dilate(coverage, kernel)[1::2, 1::2] >= MIN_VESSEL_COVERAGE for coverage in (before, after)]
    is_exposed, distances = is_exposed[::2, ::2], [2 * compute_distance_transform(mask) for mask in masks]
    is_clear = 2 * compute_distance_transform(~is_exposed) > 2 * MAX_MATCH_DISTANCE_PX
    if (is_obscured := is_exposed & (np.maximum(*distances) > OBSCURED_DISTANCE_PX)).any():
        is_clear &= 2 * compute_distance_transform(is_obscured) > OBSCURED_DISTANCE_PX
    earlier, later = (thin_mask(mask) & is_clear for mask in masks)
    if not (length := int(np.count_nonzero(earlier))):
        return {}
    return {
        "length_lost_pct": 100 * int(np.count_nonzero(earlier & (distances[1] > MAX_MATCH_DISTANCE_PX))) / length,
        "length_gained_pct": 100 * int(np.count_nonzero(later & (distances[0] > MAX_MATCH_DISTANCE_PX))) / length,
    }

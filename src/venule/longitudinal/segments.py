"""The change in calibre of each vessel segment, which shows a focal change that the mean of an eye would hide."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from venule.arrays import Array
from venule.biomarkers.calibre import PROFILE_WINDOW_LENGTH
from venule.graph.tree import Vessel, VesselClass
from venule.imaging.working_grid import WorkingGrid
from venule.longitudinal.calibre import MatchedWidths
from venule.longitudinal.uncertainty import CalibratedChange, RawChange

MAX_SEGMENT_LENGTH_PX = 132
"""On the working grid: about a disc diameter. A longer segment would dilute a focal change, so it is split evenly."""
MIN_SEGMENT_WINDOW_COUNT = 3
"""Fewer windows cannot show that one of them is an outlier."""
CENTRELINE_STRIDE_PX = 10


@dataclass(frozen=True, eq=False)
class MatchedSegment:
    """Part of a vessel between bifurcations, whose calibre both images show. Lengths are in the earlier's pixels.

    Attributes:
        vessel_index: Its vessel, among the earlier image's.
        vessel_class: `artery`, `vein`, or None if unknown.
        centreline: (points, 2) x and y, from end to end.
        matched_length: The length that was compared.
        baseline_width: Its mean width in the earlier image.
        change: The change in that width.
    """

    vessel_index: int
    vessel_class: VesselClass | None
    centreline: Array
    matched_length: float
    baseline_width: float
    change: RawChange


@dataclass(frozen=True, eq=False)
class SegmentResult:
    """A segment, its change with the calibrated error, and whether that is significant among all of its pair's."""

    segment: MatchedSegment
    change: CalibratedChange
    is_significant: bool

    def to_row(self) -> dict[str, object]:
        """Return its cells of the table of matched segments."""
        segment, points = self.segment, self.segment.centreline.round(1)
        return {
            "vessel": segment.vessel_index + 1,
            "kind": segment.vessel_class,
            **dict(zip(("start_x", "start_y", "end_x", "end_y"), points[[0, -1]].ravel().tolist(), strict=True)),
            "matched_length_px": segment.matched_length,
            "calibre_before_px": segment.baseline_width,
            "calibre_after_px": segment.baseline_width * math.exp(self.change.log_ratio),
            **self.change.to_cells("calibre_change"),
            "significant": int(self.is_significant),
            "centreline": " ".join(f"{coordinate:g}" for coordinate in points.ravel().tolist()),
        }


def match_segments(vessels: Sequence[Vessel], widths: MatchedWidths, grid: WorkingGrid) -> Iterator[MatchedSegment]:
    """Yield the segments of the earlier `vessels`, on `grid`, that have enough windows in `widths`."""
    for vessel_index in np.unique(widths.vessel_indices).tolist():
        vessel, vessel_windows = vessels[vessel_index], np.flatnonzero(widths.vessel_indices == vessel_index)
        centres = widths.point_indices[vessel_windows]
        for start, stop in _split_vessel(vessel):
            windows = vessel_windows[(start <= centres) & (centres < stop)]
            if len(windows) >= MIN_SEGMENT_WINDOW_COUNT:
                yield MatchedSegment(
                    vessel_index,
                    vessel.vessel_class,
                    grid.map_to_source(vessel.points[[*range(start, stop, CENTRELINE_STRIDE_PX), stop]]),
                    len(windows) * PROFILE_WINDOW_LENGTH / grid.scale_factor,
                    float(widths.baseline_widths[windows].mean()) / grid.scale_factor,
                    _pool_windows(widths.log_ratios[windows], widths.variances[windows], widths.blur_log_ratio),
                )


def _split_vessel(vessel: Vessel) -> Iterator[tuple[int, int]]:
    """Yield the first and last point index of each segment."""
    for span in vessel.get_segment_slices():
        part_count = math.ceil((span.stop - span.start) / MAX_SEGMENT_LENGTH_PX)
        yield from pairwise(np.linspace(span.start, span.stop - 1, part_count + 1).round().astype(int).tolist())


def _pool_windows(log_ratios: Array, variances: Array, blur_log_ratio: float) -> RawChange:
    """Return the precision-weighted mean, with its errors from the profiles' residuals and between the windows."""
    precision, count = (1 / variances).sum(), len(log_ratios)
    weights = 1 / variances / precision
    mean = float(weights @ log_ratios)
    scatter = np.linalg.norm(weights * (log_ratios - mean)) * math.sqrt(count / (count - 1))
    return RawChange("segment", mean, (float(precision**-0.5), float(scatter), 1, blur_log_ratio))

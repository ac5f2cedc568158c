"""`compare` and `register`: the change between two images of one eye, and the map between them."""

import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from venule import reasons
from venule.anatomy.anatomy import Anatomy
from venule.anatomy.orientation import Orientation
from venule.api.measurement import Measurement, measure
from venule.api.result import Result
from venule.api.segmentation import Segmentation, segment
from venule.arrays import UInt8Array
from venule.errors import PhotographError
from venule.imaging.image import Photograph
from venule.imaging.reader import ImageLike
from venule.longitudinal.dictionary import CHANGE_COLUMNS, MATCHED_SEGMENT_COLUMNS
from venule.longitudinal.pipeline import ChangeMetrics, Visit, measure_change, register_visits
from venule.longitudinal.segments import SegmentResult
from venule.longitudinal.transform import Transform
from venule.longitudinal.uncertainty import load_calibration
from venule.models.predictors import ModelLike
from venule.models.registry import DEFAULT_MODEL
from venule.reasons import Reason
from venule.tables import write_rows
from venule.visualisation.change import draw_change_map
from venule.visualisation.encoding import encode_jpeg
from venule.visualisation.overlay import render_preview


@dataclass(frozen=True, eq=False, repr=False)
class Change(Result):
    """The change between two visits. `change["calibre_change_artery_pct"]` is that cell of `changes.csv`, or None.

    Attributes:
        photographs: The earlier and the later image.
        anatomies: Their anatomies.
        reasons: Why the pair was not compared, or why a value is missing.
        metrics: The comparison before its errors are calibrated. None if the pair was not compared.
    """

    photographs: Sequence[Photograph]
    anatomies: Sequence[Anatomy]
    reasons: tuple[Reason, ...]
    metrics: ChangeMetrics | None

    @classmethod
    def from_anatomies(cls, photographs: Sequence[Photograph], anatomies: Sequence[Anatomy]) -> Self:
        """Compare two `photographs`, the earlier first, by their `anatomies`. No model is run."""
        if anatomies[0].field.is_ultra_wide != anatomies[1].field.is_ultra_wide:
            return cls(photographs, anatomies, (reasons.FIELD_TYPES_DIFFER,), None)
        if any(anatomy.field.is_ultra_wide and not anatomy.disc for anatomy in anatomies):
            message = "ultra-wide images are compared around the optic disc, which was not detected in both"
            return cls(photographs, anatomies, (reasons.LITTLE_OVERLAP.with_message(message),), None)
        before, after = map(Visit.from_anatomy, (image.pixels for image in photographs), anatomies, strict=True)
        try:
            metrics = measure_change(before, after)
        except PhotographError as error:
            return cls(photographs, anatomies, (error.reason,), None)
        return cls(photographs, anatomies, metrics.reasons, metrics)

    def __repr__(self) -> str:
        return self._format_repr("calibre_change_artery_pct", "calibre_change_vein_pct")

    def __getitem__(self, column: str) -> Any:
        return self._cells[column]

    @property
    def transform(self) -> Transform | None:
        """The registration of the later image to the earlier, or None if the pair was not compared."""
        return self.metrics.transform if self.metrics else None

    def segments(self) -> list[dict[str, object]]:
        """Return a row for each matched segment, with the strongest evidence of change first."""
        return [result.to_row() for result in self._segment_results]

    def to_row(self) -> dict[str, Any]:
        """Return the values by their columns in `changes.csv`. Yearly rates need a manifest's visits, and are None."""
        return dict(self._cells)

    def overlay(self) -> UInt8Array:
        """Render the earlier image as RGB, with segments that narrowed significantly in blue and widened in red."""
        preview = self._earlier_preview
        if not self.metrics:
            return preview.copy()
        return draw_change_map(preview, self._segment_results, len(preview) / len(self.photographs[0].pixels))

    def encode_files(self, extras: Collection[str] = ()) -> dict[str, bytes]:
        """Return the change map, both visits and the matched segments, by file name. No file depends on `extras`."""
        if not self.metrics:
            return {}
        earlier, later = self._earlier_preview, render_preview(self.photographs[1].pixels, self.anatomies[1].field)
        write_rows(table := io.StringIO(newline=""), list(MATCHED_SEGMENT_COLUMNS), self.segments())
        return {
            "change_map.jpg": encode_jpeg(self.overlay()),
            "earlier.jpg": encode_jpeg(earlier),
            "warped.jpg": encode_jpeg(self.metrics.transform.warp(later, (earlier.shape[0], earlier.shape[1]))),
            "matched_segments.csv": table.getvalue().encode(),
        }

    @cached_property
    def _cells(self) -> dict[str, Any]:
        return dict.fromkeys(CHANGE_COLUMNS) | (self.metrics.to_cells(load_calibration()) if self.metrics else {})

    @cached_property
    def _segment_results(self) -> list[SegmentResult]:
        return self.metrics.rank_segments(load_calibration()) if self.metrics else []

    @cached_property
    def _earlier_preview(self) -> UInt8Array:
        return render_preview(self.photographs[0].pixels, self.anatomies[0].field)


def compare(before: ImageLike | Measurement, after: ImageLike | Measurement, **options: Any) -> Change:
    """Measure how an eye's vessels changed between two visits.

    Args:
        before: The earlier image, as a path, an array or a `Photograph`, or its result from `measure`.
        after: The later image, likewise.
        **options: Passed to `measure` for each image that has not been measured.

    Returns:
        The change. An ungradable image, too little overlap or two different eyes give a reason and no values.

    Raises:
        PhotographError: An image cannot be read, or is blank.
    """
    visits = [image if isinstance(image, Measurement) else measure(image, **options) for image in (before, after)]
    photographs, anatomies = [visit.photograph for visit in visits], [visit.anatomy for visit in visits]
    if blocking_reason := reasons.find_blocking_reason(*(visit.reasons for visit in visits)):
        return Change(photographs, anatomies, (blocking_reason,), None)
    return Change.from_anatomies(photographs, anatomies)


def register(
    before: ImageLike | Segmentation | Measurement,
    after: ImageLike | Segmentation | Measurement,
    model: ModelLike = DEFAULT_MODEL,
    *,
    device: str = "cpu",
) -> Transform:
    """Return the map that takes a later image of an eye onto an earlier one.

    Args:
        before: The earlier image, as a path, an array or a `Photograph`, or its result from `segment` or `measure`.
        after: The later image, likewise.
        model: The vessel model for an image that has not been segmented.
        device: `cpu` or `cuda`.

    Raises:
        PhotographError: An image cannot be read, or their vessels do not match.
    """

    def load_visit(image: ImageLike | Segmentation | Measurement) -> Visit:
        if isinstance(image, Measurement):
            return Visit.from_anatomy(image.photograph.pixels, image.anatomy)
        vessel_map = (image if isinstance(image, Segmentation) else segment(image, model, device=device)).vessel_map
        anatomy = Anatomy(vessel_map.fov, vessel_map.mask, None, None, None, None, None, Orientation())
        return Visit.from_anatomy(vessel_map.photograph.pixels, anatomy)

    return register_visits(load_visit(before), load_visit(after))[0]

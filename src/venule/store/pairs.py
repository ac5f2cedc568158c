"""`PairRow`: a row of `changes.csv`, and which pairs of images a cohort implies.

Pairs are planned from the current rows whenever they are read, and only their measurements are stored. A corrected
manifest or an exclusion therefore changes them at once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from venule import reasons
from venule.longitudinal.rates import compute_yearly_rates
from venule.reasons import Reason, Severity
from venule.store.records import Cell, Record, StoredRow, TableRowView, compute_signature
from venule.store.result_rows import ResultRow

if TYPE_CHECKING:
    from venule.visits import VisitOrdering

PLANNED = "planned"
"""The `manifest` of a pair's record, unless the user named its two images. Also the property that enables planning."""


@dataclass(frozen=True)
class PairRow(TableRowView):
    """The comparison of a later image with the first visit of its eye, or an image that has no pair.

    Attributes:
        before: The earlier image, without its measurements. None if there is no pair, and `reasons` says why.
        after: The later image, without its measurements.
        output: The comparison's values, files and reasons.
        is_comparable: Whether both images exist and neither has a reason that forbids comparing them.
        record: The stored comparison's record, if there is one.
        interval_days: The time between the visits, if their labels state it.
    """

    before: ResultRow | None
    after: ResultRow
    output: StoredRow
    is_comparable: bool = False
    record: Record | None = None
    interval_days: float | None = None

    @classmethod
    def from_images(cls, before: ResultRow, after: ResultRow) -> Self:
        """Return the pair, with no values yet."""
        # An accepted flag is a note, and no longer forbids the comparison.
        flags = ([reason for reason in row.reasons if reason.severity is not Severity.NOTE] for row in (before, after))
        if not (blocking_reason := reasons.find_blocking_reason(*flags)):
            return cls(before, after, StoredRow(), is_comparable=True)
        if before.is_excluded or after.is_excluded:
            message = f"the {'earlier' if before.is_excluded else 'later'} image: {reasons.EXCLUDED.sentence}"
            row_reasons = (reason.with_message(message) for reason in (blocking_reason, reasons.EXCLUDED))
            return cls(before, after, StoredRow(reasons=tuple(row_reasons)))
        return cls(before, after, StoredRow(reasons=(blocking_reason,)))

    def with_result(self, record: Record | None, rows: Sequence[StoredRow]) -> Self:
        """Return this pair with its stored `record` and result `rows`, flagged if they are absent or outdated."""
        pair = replace(self, record=record)
        output = rows[0] if rows and self.is_comparable else self.output
        added_reasons = [reasons.PAIR_OUTDATED] * pair.is_outdated
        if any(row and reasons.OTHER_SETTINGS in row.reasons for row in (self.before, self.after)):
            added_reasons.append(reasons.OTHER_SETTINGS)
        if self.before and self.before.visit is not None:
            rates, notes = compute_yearly_rates(output.values, self.interval_days)
            output = replace(output, values=output.values | rates, reasons=(*output.reasons, *notes))
        return replace(pair, output=replace(output, reasons=(*output.reasons, *added_reasons)))

    @property
    def identifier(self) -> str:
        """The identifiers of its images, joined by `>`."""
        return f"{self.before.identifier if self.before else ''}>{self.after.identifier}"

    @property
    def signature(self) -> str:
        """Changes when either image or its anatomy does."""
        rows = (self.before, self.after)
        return compute_signature(*(row and [row.result_signature, row.correction.version.parts] for row in rows))

    @property
    def is_outdated(self) -> bool:
        """Whether the pair needs comparing for its values to follow from its images as they are now."""
        return self.is_comparable and not (self.record and self.record.signature == self.signature)

    def to_cells(self) -> dict[str, Cell]:
        """Return the cells of `changes.csv`, apart from the manifest's and the user's columns."""
        before, after = self.before, self.after
        eyes = {row.eye for row in (before, after) if row and row.eye}
        return {
            "id": after.participant_id,
            "eye": eyes.pop() if len(eyes) == 1 else None,
            "before": before.path if before else None,
            "after": after.path,
            "visit_before": before.visit if before else None,
            "visit_after": after.visit,
            "camera_before": before.camera if before else None,
            "camera_after": after.camera,
            **self.values,
            **self.files,
            **reasons.build_status_columns(self.reasons),
        }


def plan_pairs(rows: Iterable[ResultRow]) -> Iterator[PairRow]:
    """Yield each later image of an eye paired with its first visit, and each image that has no pair.

    Rows whose manifest has no `id` column are omitted.
    """
    from venule.visits import VisitOrdering  # dateutil is slow to import

    rows_by_participant = defaultdict(list)
    for row in rows:
        if "id" in row.manifest_columns:
            rows_by_participant[row.participant_id].append(row)
    ordering = VisitOrdering(row.visit or "" for group in rows_by_participant.values() for row in group)
    yield from (_build_unpaired_row(row, reasons.NO_ID) for row in rows_by_participant.pop("", ()))
    for participant_rows in rows_by_participant.values():
        known_eyes = {row.eye for row in participant_rows if row.eye}
        # If only one eye is known, registration will show whether an image of an unknown eye is that one.
        default_eye = next(iter(known_eyes), "") if len(known_eyes) < 2 else None
        rows_by_eye = defaultdict(list)
        for row in participant_rows:
            rows_by_eye[row.eye or default_eye].append(row)
        yield from (_build_unpaired_row(row, reasons.WHICH_EYE) for row in rows_by_eye.pop(None, ()))
        for eye_rows in rows_by_eye.values():
            yield from _plan_eye_pairs(eye_rows, ordering, has_fellow_eye=len(rows_by_eye) > 1)


def _plan_eye_pairs(rows: Sequence[ResultRow], ordering: VisitOrdering, has_fellow_eye: bool) -> Iterator[PairRow]:
    from venule.visits import VisitOrderError

    # Of several images from the first visit, the best is the one that the later images are compared with.
    ranked_rows = sorted(rows, key=lambda row: (row.status != "ok", row.is_excluded, -(row.quality or 0)))
    rows_by_visit = defaultdict(list)
    for row in ranked_rows:
        if parse_error := ordering.find_parse_error(row.visit or ""):
            yield _build_unpaired_row(row, parse_error)
        else:
            rows_by_visit[row.visit or ""].append(row)
    parsed_rows = [row for row in ranked_rows if row.visit in rows_by_visit]
    if len(parsed_rows) < 2:
        reason = (
            reasons.ONE_VISIT.with_detail("the others show the fellow eye") if has_fellow_eye else reasons.ONE_VISIT
        )
        yield from (_build_unpaired_row(row, reason) for row in parsed_rows)
        return
    try:
        first_visits, later_visits = ordering.split_visits(rows_by_visit)
    except VisitOrderError as error:
        yield from (_build_unpaired_row(row, error.reason) for row in parsed_rows)
        return
    first, *repeats = (row for row in parsed_rows if row.visit in first_visits)
    for row in repeats:
        yield _build_unpaired_row(row, reasons.VISIT_UNORDERED.with_detail(f"{first.path} is of the same visit"))
    for visit in later_visits:
        interval_days = ordering.compute_interval_days(first.visit or "", visit)
        yield from (
            replace(PairRow.from_images(first, row), interval_days=interval_days) for row in rows_by_visit[visit]
        )


def _build_unpaired_row(row: ResultRow, reason: Reason) -> PairRow:
    return PairRow(None, row, StoredRow(reasons=(reason,)))

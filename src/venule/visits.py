"""Chronological order of visit labels: numbers, dates, and names such as `baseline` and `month_12_arm_1`.

A label such as `21-03-15` fits several formats. Formats that other labels in its column contradict are discarded, and
two visits are ordered only if every remaining format gives the same order.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from dateutil import parser

from venule import reasons
from venule.errors import VenuleError

DATE, ELAPSED_TIME = "date", "elapsed time"
NUMBER_FORMAT, SEPARATOR_FORMAT, NEGATIVE_FORMAT = "a number", "a name with a hyphen", "a negative number"
DECIMAL_LAYOUT = "decimal number"
BASELINE_PATTERN = re.compile(r"(base[ _-]?line|base|bl)([ _-]visit)?")
REDCAP_ARM_PATTERN = re.compile(r"[ _]\(?arm[ _](\d+)[a-z]?(:.*)?\)?$")
NUMBER_PATTERN = re.compile(r"[+-]?\d{1,7}([.,]\d+)?")
WORDS = r"[^\W\d_]++(?:[ _-][^\W\d_]++)*+"
LABEL_PATTERN = re.compile(rf"({WORDS})?([ _.#]*)([+-]?\d{{1,4}}(?:[.,]\d{{1,2}})?)[ _-]*({WORDS})?")
BACKWARD_PATTERN = re.compile(r"before|prior|ago|earlier|minus|pre.*")
"""Words after which a larger number may be an earlier visit."""
DAYS_PER_UNIT = {"day": 1, "week": 7, "month": 365.25 / 12, "year": 365.25}
SECONDS_PER_DAY = 86_400
UNIT_ABBREVIATIONS = {"d", "w", "wk", "m", "mo", "y", "yr", "h", "hr", "hour", "min", "minute", "t"}
UNIT_TOLERANCE = 0.1
"""Relative difference below which times in different units, such as week 4 and month 1, may be one visit."""
YEAR_RANGE = range(1950, 2100)
SPSS_EPOCH = datetime(1582, 10, 14)
FIELD_ORDERS = {"day-month-year": (2, 1, 0), "month-day-year": (2, 0, 1), "year-month-day": (0, 1, 2)}
"""Indices of the year, month and day in each format."""
MONTH_NAMES = parser.parserinfo()


class VisitOrderError(VenuleError):
    """The earliest of an eye's visits is uncertain. `reason` names the visits and the cause."""

    def __init__(self, reason: reasons.Reason) -> None:
        super().__init__(reason.sentence)
        self.reason = reason


class _Interval(NamedTuple):
    """One interpretation of a label. Intervals are comparable on one `scale`; a baseline's is None and fits any."""

    scale: str | None
    start: float
    end: float
    unit: str | None = None


@dataclass
class _Visit:
    """A label's interpretations by format. Labels of one `layout` are assumed to share a format, unless it is None."""

    layout: str | None = None
    intervals: dict[str, _Interval] = field(default_factory=dict)
    arm: str | None = None

    def get_sort_key(self) -> float:
        """Return the start of the first interpretation."""
        return next(iter(self.intervals.values())).start


class VisitOrdering:
    """The order of the labels in one visit column."""

    def __init__(self, labels: Iterable[str]) -> None:
        """Parse `labels`, which are the whole column, because one participant's dates can show another's format."""
        texts = {label: unicodedata.normalize("NFKC", label).strip().lower() for label in labels}
        # Four digits are a year or a count, unless a leading zero suggests a month, as in 0221.
        widths = {len(text) for text in texts.values() if re.fullmatch(r"\d{6}|\d{8}|0[1-9]\d\d", text)}
        self._visits = {label: _parse_visit(text, widths) for label, text in texts.items()}
        by_layout = defaultdict(list)
        for visit in self._visits.values():
            if visit.layout and visit.intervals:
                by_layout[visit.layout].append(visit)
        for layout, visits in by_layout.items():
            if layout.endswith("-"):
                _discard_negative_format(visits, has_unhyphenated_labels=layout.removesuffix("-") in by_layout)
            else:
                _discard_contradicted_formats(visits, layout)

    def find_parse_error(self, label: str) -> reasons.Reason | None:
        """Return why `label`, one of the column's, cannot be ordered against any visit, or None if it can."""
        if self._visits[label].intervals:
            return None
        return reasons.VISIT_UNORDERED.with_detail(f"'{label}' is neither a number nor a date")

    def split_visits(self, labels: Iterable[str]) -> tuple[list[str], list[str]]:
        """Separate one eye's first visit from its later visits.

        Args:
            labels: One or more labels for which `find_parse_error` returns None.

        Returns:
            The distinct labels that denote the first visit, and those of later visits. Each later visit certainly
            follows the first; among themselves they are sorted by their first format.

        Raises:
            VisitOrderError: The first visit is uncertain.
        """
        ordered = sorted(dict.fromkeys(labels), key=lambda label: self._visits[label].get_sort_key())
        is_later = {label: label != ordered[0] and self._is_later(ordered[0], label) for label in ordered}
        return [label for label in ordered if not is_later[label]], [label for label in ordered if is_later[label]]

    def compute_interval_days(self, first_label: str, label: str) -> float | None:
        """Return the days from `first_label` to `label`, or None unless every remaining format gives that interval.

        Both must be dates, or elapsed times in a unit that is spelt out, since `W2` can be a week or a wave. A baseline
        is at time zero, and a month without a day counts from its middle.
        """
        intervals: set[float | None] = set()
        for earlier, later in self._pair_intervals(first_label, label):
            difference = (later.start + later.end - earlier.start - earlier.end) / 2
            if earlier.scale == later.scale == DATE:
                intervals.add(difference / SECONDS_PER_DAY)
            else:
                intervals.add(difference if (later.scale or earlier.scale or "").startswith(ELAPSED_TIME) else None)
        return intervals.pop() if len(intervals) == 1 else None

    def _pair_intervals(self, first_label: str, label: str) -> list[tuple[_Interval, _Interval]]:
        """Return the comparable pairs of the two labels' interpretations."""
        first, other = self._visits[first_label], self._visits[label]
        shares_format = first.layout is not None and first.layout == other.layout
        return [
            (earlier, later)
            for first_format, earlier in first.intervals.items()
            for other_format, later in other.intervals.items()
            if (first_format == other_format or not shares_format) and len({earlier.scale, later.scale} - {None}) < 2
        ]

    def _is_later(self, first_label: str, label: str) -> bool:
        """Return True if `label` follows `first_label`, or False if both are one visit; otherwise raise."""
        first, other = self._visits[first_label], self._visits[label]
        pairs = self._pair_intervals(first_label, label)
        subject = f"'{first_label}' and '{label}'"
        if not pairs or first.arm != other.arm:
            raise VisitOrderError(reasons.VISIT_UNORDERED.with_detail(f"{subject} are of different kinds"))
        if all((earlier.start, earlier.end) == (later.start, later.end) for earlier, later in pairs):
            return False
        if all(_precedes(earlier, later) for earlier, later in pairs):
            return True
        formats = [name for visit in (first, other) if len(visit.intervals) > 1 for name in visit.intervals]
        if not formats:
            raise VisitOrderError(reasons.VISIT_UNORDERED.with_detail(f"{subject} may be the same visit"))
        cause = f"the order of visits {subject} depends on their format ({' or '.join(dict.fromkeys(formats))})"
        if any(interval.scale == DATE for visit in (first, other) for interval in visit.intervals.values()):
            raise VisitOrderError(reasons.DATE_AMBIGUOUS.with_message(f"{cause}: write dates like 2020-03-31"))
        raise VisitOrderError(reasons.VISIT_UNORDERED.with_message(f"{cause}: write plain numbers, like 1200 or -6"))


def _precedes(earlier: _Interval, later: _Interval) -> bool:
    tolerance = 0 if earlier.unit == later.unit else UNIT_TOLERANCE
    return earlier.end < later.start and not math.isclose(earlier.end, later.start, rel_tol=tolerance)


def _discard_contradicted_formats(visits: list[_Visit], layout: str) -> None:
    """Keep the formats that fit every label of one layout. If none does, each label keeps its own."""
    dates = [visit for visit in visits if any(interval.scale == DATE for interval in visit.intervals.values())]
    # A mistyped date is still a valid number, and must not show that the other dates are numbers.
    evidence = dates if layout != DECIMAL_LAYOUT and 2 * len(dates) >= len(visits) else visits
    formats = set.intersection(*(set(visit.intervals) for visit in evidence))
    is_mixed = not formats or (evidence is dates and formats == {NUMBER_FORMAT})
    for visit in visits:
        if is_mixed:
            visit.layout = None
        elif evidence is dates and visit.intervals.keys() == {NUMBER_FORMAT}:
            visit.intervals = {}
        else:
            visit.intervals = {name: interval for name, interval in visit.intervals.items() if name in formats}


def _discard_negative_format(visits: list[_Visit], has_unhyphenated_labels: bool) -> None:
    """Read the hyphen as a separator if any label shows that it is one, and no label is written without it."""
    if not has_unhyphenated_labels and any(
        NEGATIVE_FORMAT not in visit.intervals or _is_ordinal(visit) for visit in visits
    ):
        for visit in visits:
            visit.intervals.pop(NEGATIVE_FORMAT, None)
    elif any(NEGATIVE_FORMAT not in visit.intervals for visit in visits):
        for visit in visits:
            visit.layout = None


def _is_ordinal(visit: _Visit) -> bool:
    """Return whether the label counts visits, as `visit-2` does, rather than time, which can be negative."""
    return visit.intervals[SEPARATOR_FORMAT].unit is None


def _parse_visit(text: str, date_widths: set[int]) -> _Visit:
    """Parse a lower-case label. `date_widths` has the lengths of the column's digit strings that may be dates."""
    arm = REDCAP_ARM_PATTERN.search(text)
    text = (text[: arm.start()] if arm else text).removeprefix("ses-")  # BIDS names each session so
    if text.isdecimal() and len(text) in (5, 7) and len(text) + 1 in date_widths:
        text = f"0{text}"  # a spreadsheet drops the leading zero of the date 020321
    if BASELINE_PATTERN.fullmatch(text):
        visit = _Visit(None, {"a baseline": _Interval(None, 0, 0)})
    else:
        visit = (
            _parse_numeric_date(text, date_widths)
            or _parse_number(text)
            or _parse_label(text)
            or _parse_written_date(text)
        )
    visit.arm = arm[1] if arm else None
    return visit


def _parse_numeric_date(text: str, date_widths: set[int]) -> _Visit | None:
    """Parse digits whose fields can be in several orders: `03/04/2020`, `21-03-15`, `151120` or `11.2020`."""
    if match := re.fullmatch(r"(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4}|\d\d)(,? .*)?", text):
        *fields, time = match.groups("")
        dates = {
            name: _build_date(fields[year], fields[month], fields[day], time)
            for name, (year, month, day) in FIELD_ORDERS.items()
        }
        if len(fields[2]) == 4:
            del dates["year-month-day"]
        layout = "separated date"
    elif text.isdecimal() and (len(text) in (6, 8) or len(text) in date_widths):
        dates = {
            "year-month-day": _build_date(text[:-4], text[-4:-2], text[-2:]),
            "day-month-year": _build_date(text[4:], text[2:4], text[:2]),
            "month-day-year": _build_date(text[4:], text[:2], text[2:4]),
            "month-year": _build_date(text[2:], text[:2]),
            "year-month": _build_date(text[:-2], text[-2:]),
            NUMBER_FORMAT: _build_point("", text),
        }
        layout = f"{len(text)} digits"
    elif match := re.fullmatch(r"(\d\d?(?=.\d{4})|\d\d(?=\.)|\d{4}(?!.\d{3}))([-/.])(\d{4}|\d\d?)", text):
        dates = {"month-year": _build_date(match[3], match[1]), "year-month": _build_date(match[1], match[3])}
        if len(match[1]) + len(match[3]) < 4:
            return None
        if match[2] == "." and not re.fullmatch(r"0\d\.(19|20)\d\d", text):
            dates[NUMBER_FORMAT] = _build_point("", text)
        # Short labels such as 11.20 are compared with the column's other decimal numbers.
        layout = DECIMAL_LAYOUT if len(text) == 5 else "year and month"
    elif re.fullmatch(r"1[2-5]\d{9}", text):
        moment = SPSS_EPOCH + timedelta(seconds=int(text))
        dates, layout = {"SPSS seconds": _build_date(*moment.date().isoformat().split("-"))}, "SPSS seconds"
    else:
        return None
    return _Visit(layout, {name: interval for name, interval in dates.items() if interval})


def _parse_number(text: str) -> _Visit | None:
    if not NUMBER_PATTERN.fullmatch(text):
        return None
    intervals = {NUMBER_FORMAT: _build_point("", text)}
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", text):
        intervals["thousands"] = _build_point("", re.sub("[.,]", "", text))
    return _Visit(DECIMAL_LAYOUT if re.search("[.,]", text) else None, intervals)


def _parse_label(text: str) -> _Visit | None:
    """Parse a number with words around it, such as `V2`, `visit-2` or `12 months`."""
    if not (match := LABEL_PATTERN.fullmatch(text.replace("\N{MINUS SIGN}", "-"))):
        return None
    prefix, separator, number, suffix = match.groups("")
    words = re.findall(r"[^ _-]+", f"{prefix} {suffix}")
    if any(MONTH_NAMES.month(word) or BACKWARD_PATTERN.fullmatch(word) for word in words):
        return None
    words = [word.removesuffix("s") or word for word in words if word not in ("st", "nd", "rd", "th")]
    unit = next((word for word in words if word in DAYS_PER_UNIT or word in UNIT_ABBREVIATIONS), None)
    scale, factor = "".join(words), 1.0
    if unit in DAYS_PER_UNIT:
        context = re.sub("follow ?up|visit", "", " ".join(word for word in words if word != unit)).strip()
        scale, factor = f"{ELAPSED_TIME} {context}", DAYS_PER_UNIT[unit]
    if not (prefix and not separator and number.startswith("-")):
        return _Visit("".join(words), {NUMBER_FORMAT: _build_point(scale, number, factor, unit)})
    intervals = {SEPARATOR_FORMAT: _build_point(scale, number[1:], factor, unit)}
    if not re.fullmatch(r"-0\d*", number):
        intervals[NEGATIVE_FORMAT] = _build_point(scale, number, factor, unit)
    return _Visit(f"{''.join(words)}-", intervals)


def _parse_written_date(text: str) -> _Visit:
    """Parse a date that starts with a four-digit year or names its month."""
    has_month_name = any(map(MONTH_NAMES.month, re.findall("[a-z]+", text)))
    interval = _parse_date(text) if has_month_name or re.match(r"(19|20)\d\d([-/. ]|\d{4}t?\d{4})", text) else None
    return _Visit(None, {DATE: interval} if interval else {})


def _build_point(scale: str, number: str, factor: float = 1, unit: str | None = None) -> _Interval:
    value = float(number.replace(",", ".")) * factor
    return _Interval(scale, value, value, unit)


def _build_date(year: str, month: str, day: str | None = None, time: str = "") -> _Interval | None:
    if len(year) not in (2, 4) or not 1 <= int(month) <= 12:
        return None
    full_year = int(year) if len(year) == 4 else YEAR_RANGE.start + (int(year) - YEAR_RANGE.start) % 100
    return _parse_date(f"{full_year:04}-{month:0>2}" + (f"-{day:0>2}{time}" if day else ""))


def _parse_date(text: str) -> _Interval | None:
    """Return the seconds that a date spans, or None if it is invalid or has no year."""
    try:
        # Fields that `text` omits come from the default, so these two give the ends of its month or day.
        start, end = (
            parser.parse(text, default=default, ignoretz=True)
            for default in (datetime(2000, 1, 1), datetime(2004, 1, 31, 23))
        )
    except ValueError, OverflowError:
        return None
    if start.year != end.year or start.year not in YEAR_RANGE:
        return None
    return _Interval(DATE, (start - datetime.min).total_seconds(), (end - datetime.min).total_seconds())

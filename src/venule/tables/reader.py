"""Read a CSV file or a workbook into rows of text, keyed by standard column names."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import NamedTuple

from venule.errors import UsageError

MAX_TABLE_MEGABYTES = 500
MAX_HEADER_LINE = 30
"""The last line on which a header is searched for, below any title."""
DELIMITERS = ",;\t|"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
NUMBER_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
REMARK_PATTERN = re.compile(r"(?<=\S)\s*[(\[].*[)\]]", re.DOTALL)
MISSING_VALUE_PATTERN = re.compile(
    r"""[-\u2013\u2014?]* | n[./]?a\.? | <na> | na[nt] | null | \\n | none | unk(nown)? | missing | -999+
    | \.[a-z_]?                                                     # Stata and SAS
    | \#(n/a | nv | null! | value! | ref! | div/0! | name\? | num!)  # Excel and SPSS
    """,
    re.IGNORECASE | re.VERBOSE,
)

type NumberedRows = Iterator[tuple[int, list[str]]]


class TextEncodingError(UsageError):
    """A file is not valid in the encoding with which it was read."""


class HeadingError(UsageError):
    """No heading, or more than one, matches the standard column `column`."""

    def __init__(self, message: str, column: str) -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True)
class TableRow:
    """A table row: its 1-based line number, and its stripped cells by standard column name or else by heading."""

    line_number: int
    cells: dict[str, str]


@dataclass(frozen=True)
class InputTable:
    """A table's column names, and its rows, which can be iterated once.

    `notices` describes what a reader of the file might not expect. It is complete after the last row.
    """

    columns: list[str]
    rows: Iterator[TableRow]
    notices: list[str]

    def __iter__(self) -> Iterator[TableRow]:
        return self.rows


class _Header(NamedTuple):
    line_number: int
    headings: list[str]


def read_table(
    path: Path,
    columns: Mapping[str, str],
    encoding: str | None = None,
    enforce_size_limit: bool = True,
    explicit_headings: Mapping[str, str] | None = None,
) -> InputTable:
    """Read the rows below the header, which is the first line that names the first of `columns`.

    Empty rows and repetitions of the header are skipped.

    Args:
        path: A workbook, or a text file delimited by commas, semicolons, tabs or bars.
        columns: For each standard column name, a regular expression for its headings as `normalise_heading` returns
            them. A remark in brackets is ignored, unless another heading matches without that.
        encoding: The encoding of a text file. The default is UTF-8.
        enforce_size_limit: Whether to refuse a file larger than `MAX_TABLE_MEGABYTES`.
        explicit_headings: For some standard names, the heading to use regardless of the patterns. Another column
            with that standard name as its heading gets the prefix `manifest_`.

    Raises:
        HeadingError: The first of `columns` is absent, or several headings match one column.
        TextEncodingError: The file is not valid in `encoding`.
        UsageError: The file is missing, too large or malformed, or an explicit heading is absent. A malformed row
            raises during iteration.
    """
    if not path.is_file():
        raise UsageError(f"the table {path} does not exist")
    if enforce_size_limit and path.stat().st_size > MAX_TABLE_MEGABYTES * 1e6:
        raise UsageError(f"{path} is over the limit of {MAX_TABLE_MEGABYTES} MB for a table: split it")
    explicit_headings, key_column = explicit_headings or {}, next(iter(columns))
    key_heading = explicit_headings.get(key_column)
    key_pattern = normalise_heading(key_heading) if key_heading else columns[key_column]
    notices: list[str] = []
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        content = _read_workbook(path, key_pattern, notices)
    else:
        content = _read_delimited_text(path, key_pattern, encoding)
    if not content:
        raise HeadingError(f"{path} has no column named {key_heading or key_column}", key_column)
    headings, rows = content
    names = _resolve_column_names(path, headings, columns, explicit_headings)
    return InputTable([name for name in names if name], _build_rows(path, headings, names, rows), notices)


def read_text_file(path: Path, encoding: str | None = None) -> str:
    """Decode a file as `encoding`, by default UTF-8, without any byte order mark.

    Raises:
        TextEncodingError: `encoding` is unknown, or the file is not valid in it.
    """
    try:
        return path.read_bytes().decode(encoding or "utf-8").removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        message = f"{path} cannot be read as {encoding or 'UTF-8'} ({error}): save it as UTF-8"
        raise TextEncodingError(message) from error


def parse_number(text: str) -> float:
    """Parse a number with a decimal point or a decimal comma.

    Raises:
        ValueError: `text` is anything else, including `nan` and `inf`.
    """
    if not NUMBER_PATTERN.fullmatch(normalised := unicodedata.normalize("NFKC", text)):
        raise ValueError(f"'{text}' is not a number")
    return float(normalised.replace(",", "."))


def is_missing_value(text: str) -> bool:
    """Return whether a cell is empty or holds a missing-value marker, such as `NA`, `.` or `#NULL!`."""
    return bool(MISSING_VALUE_PATTERN.fullmatch(text))


def normalise_heading(heading: str) -> str:
    """Return a heading's letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).lower())


def match_heading(pattern: str, heading: str) -> bool:
    """Return whether `pattern` matches all of `normalise_heading(heading)`, with or without a remark in brackets."""
    return any(re.fullmatch(pattern, normalise_heading(text)) for text in (heading, REMARK_PATTERN.sub("", heading)))


def _read_workbook(path: Path, key_pattern: str, notices: list[str]) -> tuple[list[str], NumberedRows] | None:
    from venule.tables.workbooks import read_sheets  # openpyxl is slow to import

    sheets = read_sheets(path, MAX_TABLE_MEGABYTES)
    matches = [(sheet, header) for sheet in sheets if (header := _find_header(sheet.read_raw_rows(), key_pattern))]
    if len(matches) > 1:
        titles = ", ".join(sheet.title for sheet, _ in matches)
        raise UsageError(f"{path} has a table on several sheets ({titles}): keep one")
    if not matches:
        return None
    sheet, header = matches[0]
    return header.headings, sheet.read_data_rows(header.line_number, notices.append)


def _read_delimited_text(path: Path, key_pattern: str, encoding: str | None) -> tuple[list[str], NumberedRows] | None:
    """Split the file on the delimiter that gives its header the most columns."""
    text = read_text_file(path, encoding)
    column_counts = {
        delimiter: sum(map(bool, header.headings))
        for delimiter in DELIMITERS
        if (header := _find_header(_split_first_lines(text, delimiter), key_pattern))
    }
    if not column_counts:
        return None
    rows = _parse_csv(path, text, max(column_counts, key=column_counts.__getitem__))
    header = _find_header(rows, key_pattern)
    return (header.headings, rows) if header else None


def _split_first_lines(text: str, delimiter: str) -> NumberedRows:
    """Split the start of `text` leniently, because a wrong `delimiter` can make its quotes invalid."""
    start = io.StringIO(text[: csv.field_size_limit()], newline="")
    return enumerate(csv.reader(start, delimiter=delimiter, skipinitialspace=True), start=1)


def _parse_csv(path: Path, text: str, delimiter: str) -> NumberedRows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}, is not CSV ({error}): check its quotes") from error


def _find_header(rows: NumberedRows, key_pattern: str) -> _Header | None:
    for line_number, cells in islice(rows, MAX_HEADER_LINE):
        headings = [cell.strip() for cell in cells]
        if any(match_heading(key_pattern, heading) for heading in headings if heading):
            return _Header(line_number, headings)
    return None


def _resolve_column_names(
    path: Path, headings: Sequence[str], patterns: Mapping[str, str], explicit_headings: Mapping[str, str]
) -> list[str]:
    """Return each heading's standard name, or the heading itself if it has none."""
    names: dict[str, str] = {}
    for name, expected in explicit_headings.items():
        if not (matches := {expected} & set(headings) or _select_headings(normalise_heading(expected), headings)):
            available = ", ".join(filter(None, headings))
            raise UsageError(f"{path} has no column '{expected}' to use as {name}; its columns are {available}")
        if duplicates := matches & names.keys():
            raise UsageError(f"the column '{expected}' cannot be both {names[duplicates.pop()]} and {name}")
        names |= dict.fromkeys(matches, name)
    for name, pattern in patterns.items():
        if name in explicit_headings:
            same_name_headings = [
                text for text in headings if normalise_heading(text) == normalise_heading(name) and text not in names
            ]
            names |= {heading: f"manifest_{heading}" for heading in same_name_headings}
        else:
            names |= dict.fromkeys(_select_headings(pattern, [text for text in headings if text not in names]), name)
    resolved = [names.get(heading, heading) for heading in headings]
    for name, count in Counter(filter(None, resolved)).items():
        if count > 1:
            sources = ", ".join(f"'{heading}'" for heading in headings if names.get(heading, heading) == name)
            raise HeadingError(f"{path} has more than one column for {name} ({sources}): keep one", name)
    return resolved


def _select_headings(pattern: str, headings: Sequence[str]) -> set[str]:
    """Return the headings that match `pattern`, preferring those that match without dropping a remark."""
    matches = {heading for heading in headings if heading and match_heading(pattern, heading)}
    return {heading for heading in matches if re.fullmatch(pattern, normalise_heading(heading))} or matches


def _build_rows(path: Path, headings: list[str], names: list[str], rows: NumberedRows) -> Iterator[TableRow]:
    for line_number, raw_cells in rows:
        cells = [cell.strip() for cell in raw_cells]
        if not any(cells) or cells == headings:
            continue
        if any(cells[len(names) :]):
            raise UsageError(
                f"{path}, line {line_number}, has more values than the header has columns: "
                "put a value that holds the separator in double quotes"
            )
        padded_cells = chain(cells, repeat(""))
        yield TableRow(line_number, {name: cell for name, cell in zip(names, padded_cells, strict=False) if name})

"""Write CSV and Markdown tables, with escaping that keeps text from being interpreted."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from venule.filesystem import write_atomically
from venule.tables.reader import NUMBER_PATTERN

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\|<*\[\r\n]")

type Rows = Iterable[Mapping[str, object]]


def write_table(path: Path, columns: Sequence[str], rows: Rows) -> None:
    """Replace `path` atomically with a UTF-8 CSV file, formatted as by `write_rows`."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream,
    ):
        write_rows(stream, columns, rows)


def write_rows(stream: TextIO, columns: Sequence[str], rows: Rows) -> None:
    """Write a header and rows as CSV.

    Args:
        stream: A text stream opened with `newline=""`.
        columns: The keys to write, in order. Other keys are ignored, and an absent key gives an empty cell.
        rows: Values by column, each formatted by `format_cell`.
    """
    writer = csv.writer(stream)
    writer.writerow(map(format_cell, columns))
    writer.writerows([format_cell(row.get(column)) for column in columns] for row in rows)


def format_markdown_table(rows: Iterable[Mapping[str, str]]) -> str:
    """Format rows as an escaped Markdown table, omitting columns that are empty in every row."""
    rows = list(rows)
    columns = [
        name for name in dict.fromkeys(name for row in rows for name in row) if any(row.get(name) for row in rows)
    ]
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(map(escape_markdown, line))} |" for line in lines) if columns else ""


def escape_markdown(text: str) -> str:
    """Escape Markdown syntax in `text`, and replace its line breaks with spaces."""
    return MARKDOWN_SYNTAX_PATTERN.sub(lambda match: " " if match[0].isspace() else f"\\{match[0]}", text)


def format_cell(value: object) -> str:
    """Format a value for CSV.

    A float has six significant digits. None, NaN and infinity are empty. Text that a spreadsheet would evaluate as a
    formula gets a leading apostrophe.
    """
    if isinstance(value, float):
        return f"{value:.6g}" if math.isfinite(value) else ""
    text = "" if value is None else str(value)
    return f"'{text}" if text.startswith(FORMULA_PREFIXES) and not NUMBER_PATTERN.fullmatch(text) else text


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe with which `format_cell` escapes a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_PREFIXES) else cell

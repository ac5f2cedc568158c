"""Read tables as spreadsheets and statistics packages save them, and write tables with escaped text."""

from venule.tables.reader import (
    InputTable,
    TableRow,
    is_missing_value,
    normalise_heading,
    parse_number,
    read_table,
    read_text_file,
)
from venule.tables.writer import (
    FORMULA_PREFIXES,
    escape_markdown,
    format_cell,
    format_markdown_table,
    unescape_cell,
    write_rows,
    write_table,
)

__all__ = [
    "FORMULA_PREFIXES",
    "InputTable",
    "TableRow",
    "escape_markdown",
    "format_cell",
    "format_markdown_table",
    "is_missing_value",
    "normalise_heading",
    "parse_number",
    "read_table",
    "read_text_file",
    "unescape_cell",
    "write_rows",
    "write_table",
]

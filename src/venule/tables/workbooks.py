"""Read an Excel workbook's cells as the text that it displays."""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from openpyxl import load_workbook
from openpyxl.worksheet.cell_range import CellRange

from venule.errors import UsageError

FORMAT_LITERAL_PATTERN = re.compile(r'"[^"]*"|\[[^\]]*\]|\\.')
"""The parts of a number format that are not field codes: quoted text, a locale or colour, and escaped characters."""


@dataclass
class _SheetLayout:
    """What openpyxl's streaming reader omits. Keys and members are 1-based row numbers."""

    hidden_rows: set[int] = field(default_factory=set)
    merged_ranges: dict[int, list[CellRange]] = field(default_factory=lambda: defaultdict(list))
    uncalculated_cells: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Worksheet:
    """A visible sheet of the workbook at `path`."""

    path: Path
    title: str
    _sheet: Any
    _needs_recalculation: bool

    def read_raw_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's 1-based number and cells. A formula gives its saved value, and merged cells are empty.

        Raises:
            UsageError: The sheet is damaged.
        """
        with _translate_read_errors(self.path):
            self._sheet.reset_dimensions()  # some writers state them wrongly
            yield from enumerate(([_format_cell(cell) for cell in row] for row in self._sheet.iter_rows()), start=1)

    def read_data_rows(self, header_row: int, notify: Callable[[str], None]) -> Iterator[tuple[int, list[str]]]:
        """Yield the numbered rows below a header, with each merged cell's value in all of its rows.

        Args:
            header_row: The 1-based number of the header's row.
            notify: Receives the count of hidden rows, which are yielded like any other, after the last row.

        Raises:
            UsageError: The sheet is damaged, or a formula has no saved value.
        """
        layout, hidden_count = self._read_layout(), 0
        merged_values: dict[int, tuple[int, str]] = {}  # by column index: the range's last row, and its value
        for row_number, cells in self.read_raw_rows():
            if row_number <= header_row:
                continue
            if reference := layout.uncalculated_cells.get(row_number):
                raise UsageError(
                    f"{self.path}, cell {reference}: a formula has no saved value: open the workbook and save it"
                )
            for merged in layout.merged_ranges.get(row_number, ()):
                if merged.min_col <= len(cells):
                    merged_values[merged.min_col - 1] = merged.max_row, cells[merged.min_col - 1]
            if not any(cells):
                continue
            for index, (last_row, value) in merged_values.items():
                if row_number <= last_row:
                    cells += [""] * (index + 1 - len(cells))
                    cells[index] = value
            hidden_count += row_number in layout.hidden_rows
            yield row_number, cells
        if hidden_count:
            notify(
                f"{self.path}: {hidden_count:,} row(s) that are hidden or filtered out were read too. "
                "Delete them to exclude them."
            )

    def _read_layout(self) -> _SheetLayout:
        """Scan the sheet's XML. openpyxl gives these facts only by loading every cell into memory, twice."""
        layout, row_number = _SheetLayout(), 0
        with _translate_read_errors(self.path), self._sheet._get_source() as source:
            for _, element in ElementTree.iterparse(source):
                if element.tag.endswith("}mergeCell"):
                    merged = CellRange(element.attrib["ref"])
                    layout.merged_ranges[merged.min_row].append(merged)
                elif element.tag.endswith("}row"):
                    row_number = int(element.get("r", row_number + 1))
                    if element.get("hidden") in ("1", "true"):
                        layout.hidden_rows.add(row_number)
                    for cell in filter(self._is_uncalculated, element.iterfind("{*}c/{*}f/..")):
                        layout.uncalculated_cells.setdefault(row_number, cell.get("r", f"in row {row_number}"))
                    element.clear()
        return layout

    def _is_uncalculated(self, formula_cell: ElementTree.Element) -> bool:
        value = formula_cell.findtext("{*}v")
        if value == "0":  # XlsxWriter stores this placeholder for every formula, and requests a recalculation
            return self._needs_recalculation
        return not value and formula_cell.get("t") not in ("str", "inlineStr")  # a string result can be empty


def read_sheets(path: Path, max_megabytes: int) -> list[Worksheet]:
    """Open a workbook's visible sheets.

    Raises:
        UsageError: The file is damaged or encrypted, or exceeds `max_megabytes` when decompressed.
    """
    with _translate_read_errors(path):
        archive = zipfile.ZipFile(content := io.BytesIO(path.read_bytes()))
        if sum(member.file_size for member in archive.infolist()) > max_megabytes * 1e6:
            raise UsageError(f"{path} unpacks to over the limit of {max_megabytes} MB for a table: split it")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            workbook = load_workbook(content, read_only=True, data_only=True)
        # openpyxl reports this attribute as set when it is absent.
        needs_recalculation = any(
            b'fullCalcOnLoad="1"' in archive.read(name) for name in archive.namelist() if name == "xl/workbook.xml"
        )
    visible_sheets = (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible")
    return [Worksheet(path, sheet.title, sheet, needs_recalculation) for sheet in visible_sheets]


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        message = f"{path} is not a workbook, or is damaged or has a password: save it again as .xlsx or CSV"
        raise UsageError(message) from error


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime):
        return _format_datetime(value, cell.number_format)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format):  # 7, displayed as 007
        return f"{value:0{len(cell.number_format)}}"
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


def _format_datetime(value: datetime, number_format: str) -> str:
    """Return ISO 8601 text, without the time of day or the seconds if `number_format` hides them."""
    codes = FORMAT_LITERAL_PATTERN.sub("", number_format).lower()
    if "h" not in codes or value.time() == time():
        return value.date().isoformat()
    return value.isoformat(" ", "seconds" if "s" in codes else "minutes")

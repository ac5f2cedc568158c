"""`Results`: the copy of a table that `venule.run` and `venule.summarise` return."""

import csv
import gzip
import io
import shutil
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TextIO

from venule.errors import UsageError
from venule.store.pairs import PairRow
from venule.store.result_rows import ResultRow
from venule.tables import unescape_cell

if TYPE_CHECKING:
    import pandas

MAX_FAILURE_EXAMPLES = 5


@dataclass
class RowCounts:
    """Counts of a run's rows.

    Attributes:
        statuses: The number of rows with each status.
        reason_codes: The number of rows with each reason.
        failures: The path and message of the first few rows that failed.
        reused_count: The number of inputs or pairs whose stored result was sufficient.
    """

    statuses: Counter[str] = field(default_factory=Counter)
    reason_codes: Counter[str] = field(default_factory=Counter)
    failures: list[tuple[str, str]] = field(default_factory=list)
    reused_count: int = 0

    def add_row(self, path: str, row: ResultRow | PairRow) -> None:
        """Count `row`, which a failure message calls `path`."""
        self.statuses[status := row.status] += 1
        self.reason_codes.update({reason.code for reason in row.reasons})
        if status == "failed" and len(self.failures) < MAX_FAILURE_EXAMPLES:
            self.failures.append((path, str(row.to_cells()["message"])))


@dataclass(frozen=True, repr=False)
class Results:
    """The rows of a table as they were when it was written. Later commands and edits do not change them.

    Iterating yields a dict for each row, in which a number is a number and a missing value is None.

    Attributes:
        table: The path of the CSV file.
        notices: What the command would print, such as which files were kept and which rows were withdrawn.
        counts: The run's counts for `image`, and for `compare` also `pair` and `unpaired image`.
    """

    table: Path
    notices: list[str]
    counts: dict[str, RowCounts]
    _numeric_columns: Collection[str]
    _compressed_csv: bytes

    @classmethod
    def from_file(
        cls,
        table: Path,
        numeric_columns: Collection[str],
        notices: list[str],
        counts: dict[str, RowCounts] | None = None,
    ) -> Self:
        """Copy the CSV file at `table` into memory, compressed. `numeric_columns` are parsed as numbers."""
        with table.open("rb") as source, gzip.open(buffer := io.BytesIO(), "wb", compresslevel=1) as target:
            shutil.copyfileobj(source, target)
        return cls(table, notices, counts or {}, numeric_columns, buffer.getvalue())

    def __repr__(self) -> str:
        """Return the path and the number of rows with each status."""
        counts = "".join(f", {count:,} {status}" for status, count in self._status_counts.items() if status)
        return f"Results({str(self.table)!r}, {len(self):,} rows{counts})"

    def __len__(self) -> int:
        """Return the number of rows."""
        return self._status_counts.total()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield each row's cells, by column."""
        with self._open_csv() as stream:
            for cells in csv.DictReader(stream):
                yield {column: self._parse_cell(column, text) for column, text in cells.items()}

    def to_pandas(self) -> pandas.DataFrame:
        """Return the rows as a DataFrame, in which ids and other text keep their leading zeros.

        Raises:
            UsageError: pandas is not installed.
        """
        try:
            import pandas
        except ModuleNotFoundError as error:
            raise UsageError("to_pandas needs pandas: run pip install pandas") from error
        with self._open_csv() as stream:
            columns = next(csv.reader(stream))
            dtypes = {column: float if column in self._numeric_columns else str for column in columns}
            frame = pandas.read_csv(stream, names=columns, dtype=dtypes, keep_default_na=False, na_values=[""])
        for column in (column for column in columns if column not in self._numeric_columns):
            frame[column] = frame[column].map(unescape_cell, na_action="ignore")
        return frame

    @cached_property
    def _status_counts(self) -> Counter[str]:
        with self._open_csv() as stream:
            return Counter(cells.get("status", "") for cells in csv.DictReader(stream))

    def _open_csv(self) -> TextIO:
        return gzip.open(io.BytesIO(self._compressed_csv), "rt", encoding="utf-8", newline="")

    def _parse_cell(self, column: str, text: str) -> Any:
        if not text or column not in self._numeric_columns:
            return unescape_cell(text) or None
        return int(text) if column == "frame" else float(text)

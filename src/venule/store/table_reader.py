"""The store's tables in memory, by column, for statistics and for the review page."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from venule.arrays import Array
from venule.store import layout, schema
from venule.store.database import IS_LISTED_RESULT
from venule.store.packing import PACKED_DTYPE
from venule.store.pairs import PairRow
from venule.store.records import Cell
from venule.store.result_columns import ChangeColumns, ResultColumns
from venule.store.result_rows import ResultRow
from venule.store.result_store import ResultStore
from venule.system import pause_garbage_collection


@dataclass(frozen=True)
class ColumnTable[Row]:
    """A table with the cells of its CSV file.

    Attributes:
        columns: The column names, in order.
        rows: The typed rows, for their keys, reasons and manifest columns. A `ResultRow` is `without_measurements`.
        texts: The text columns, with an empty string for a missing value.
        numbers: The numeric columns, each of shape (rows,), with NaN for a missing value. They have the stored
            precision, which is one digit more than the CSV file's.
        carried_columns: The text columns that come from a manifest or that the user added.
    """

    columns: Sequence[str]
    rows: list[Row]
    texts: dict[str, list[str]]
    numbers: dict[str, Array]
    carried_columns: Sequence[str] = ()

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.rows)

    def get_text(self, column: str) -> list[str]:
        """Return a text column, which is all empty if the table lacks it."""
        return self.texts.get(column) or [""] * len(self)


@pause_garbage_collection()
def read_result_table(store: ResultStore) -> ColumnTable[ResultRow]:
    """Return the current content of `results.csv`."""
    rows = list(store.iter_rows(keep_packed=True))
    columns = ResultColumns(store, (row.record for row in rows))
    numeric_columns = schema.list_numeric_columns(schema.ALL_TASKS, layout.RESULTS_TABLE) - {*columns.carried_names}
    cells = ((columns.format_row(row), row.output.packed_numbers) for row in rows)
    texts, numbers = _split_columns(columns.names, numeric_columns, cells, len(rows), store.database.row_codec.columns)
    return ColumnTable(
        columns.names, [row.without_measurements() for row in rows], texts, numbers, columns.carried_names
    )


@pause_garbage_collection()
def read_change_table(store: ResultStore, rows: Iterable[ResultRow] | None = None) -> ColumnTable[PairRow]:
    """Return the current content of `changes.csv`. Passing the `rows` of the result table saves reading them again."""
    numeric_columns = schema.list_numeric_columns([schema.COMPARE], layout.CHANGES_TABLE)
    columns = ChangeColumns(ResultColumns(store, store.database.iter_records(IS_LISTED_RESULT)))
    pairs = list(store.iter_pairs(rows))
    cells = ((columns.format_row(pair), b"") for pair in pairs)
    texts, numbers = _split_columns(columns.names, numeric_columns, cells, len(pairs))
    return ColumnTable(columns.names, pairs, texts, numbers, columns.carried_names)


def _split_columns(
    columns: Sequence[str],
    numeric_columns: Collection[str],
    rows: Iterable[tuple[Mapping[str, Cell], bytes]],
    row_count: int,
    packed_columns: Sequence[str] = (),
) -> tuple[dict[str, list[str]], dict[str, Array]]:
    """Return the text and the numeric columns of `rows`, each of which is its cells and its packed numbers."""
    number_names = [column for column in columns if column in numeric_columns]
    text_names = [column for column in columns if column not in numeric_columns]
    indices = {name: index for index, name in enumerate(dict.fromkeys([*packed_columns, *number_names]))}
    matrix: Array = np.full((row_count, len(indices)), np.nan, PACKED_DTYPE, order="F")
    text_rows = []
    for numbers, (cells, packed_numbers) in zip(matrix, rows, strict=True):
        if packed_numbers:
            numbers[: len(packed_columns)] = np.frombuffer(packed_numbers, PACKED_DTYPE)
        for name in cells.keys() & indices.keys():
            numbers[indices[name]] = cells[name]
        text_rows.append(tuple(map(cells.get, text_names)))
    texts: dict[str, list[str]] = {name: [] for name in text_names}
    for name, column_cells in zip(text_names, zip(*text_rows, strict=True), strict=False):
        texts[name] = ["" if cell is None else str(cell) for cell in column_cells]
    matrix[np.isinf(matrix)] = np.nan
    return texts, {name: matrix[:, indices[name]] for name in number_names}

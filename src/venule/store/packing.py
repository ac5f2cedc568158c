"""The stored form of a result's rows: biomarkers as an array of doubles, and every other cell as JSON.

A row has over 200 biomarkers, and parsing them as JSON would take most of the time to read a cohort.
"""

import json
import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace

from venule.store.records import StoredRow

PACKED_DTYPE = "<f8"
"""The packed numbers' type in NumPy's notation: little-endian on every platform. NaN is a missing value."""


class RowCodec:
    """Converts between rows and the `rows` and `numbers` columns of the run database.

    Attributes:
        columns: The columns that are packed, in order. Each database stores its own list, and any other column's cells
            are JSON, so a later release can add or remove a biomarker without a migration.
    """

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns, self._layout = columns, struct.Struct(f"<{len(columns)}d")

    def encode_rows(self, rows: Iterable[StoredRow]) -> tuple[str, bytes]:
        """Return the JSON text and the packed numbers of `rows`. The latter are empty if no row has any."""
        objects, blocks, has_numbers = [], [], False
        for row in rows:
            cells = row.to_json()
            numbers = {column: cells.pop(column) for column in self.columns if isinstance(cells.get(column), float)}
            has_numbers |= bool(numbers)
            objects.append(cells)
            blocks.append(self._layout.pack(*(numbers.get(column, math.nan) for column in self.columns)))
        return json.dumps(objects, separators=(",", ":")), b"".join(blocks) if has_numbers else b""

    def decode_rows(self, text: str | None, numbers: bytes | None, *, keep_packed: bool = False) -> list[StoredRow]:
        """Invert `encode_rows`. With `keep_packed`, the numbers go to `StoredRow.packed_numbers`, not to `values`."""
        size, numbers = self._layout.size, numbers or b""
        rows = [
            StoredRow.from_json(cells, numbers[index * size : (index + 1) * size])
            for index, cells in enumerate(json.loads(text or "[]"))
        ]
        return rows if keep_packed or not numbers else [self._unpack_row(row) for row in rows]

    def _unpack_row(self, row: StoredRow) -> StoredRow:
        cells = zip(self.columns, self._layout.unpack(row.packed_numbers), strict=True)
        values = {column: number for column, number in cells if not math.isnan(number)}
        return replace(row, values=row.values | values, packed_numbers=b"")

import json
import sqlite3
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from tests.store.factories import create_output_directory
from venule.store import layout
from venule.store.directory import open_store
from venule.store.packing import RowCodec
from venule.store.records import StoredRow
from venule.store.table_reader import read_result_table

CELLS = st.dictionaries(st.sampled_from("abcd"), st.floats(allow_nan=False) | st.integers() | st.text(max_size=3))


@given(st.lists(CELLS, max_size=3))
def test_every_cell_keeps_its_value_and_type(frames):
    codec = RowCodec(["c", "a"])
    rows = codec.decode_rows(*codec.encode_rows(map(StoredRow, frames)))
    assert [repr(sorted(row.values.items())) for row in rows] == [repr(sorted(cells.items())) for cells in frames]


def test_format_3_is_packed_on_opening_and_keeps_every_cell(tmp_path):
    cells = {"quality": 0.9, "avr": 0.7123456, "zone_b_seen": 1, "eye": "L"}
    create_output_directory(tmp_path, [{"path": "a"}])
    with closing(sqlite3.connect(tmp_path / layout.DATABASE)) as connection, connection:
        connection.executescript(
            "ALTER TABLE results DROP numbers; DELETE FROM properties WHERE name = 'packed columns';"
            "PRAGMA user_version = 3"
        )
        connection.execute("UPDATE results SET rows = ?", (json.dumps([cells | {"reasons": []}]),))
    with open_store(tmp_path) as store:
        assert [row.values for row in store.iter_rows()] == [cells]
        assert ["avr" in row.values for row in store.iter_rows(keep_packed=True)] == [False]
        numbers = read_result_table(store).numbers
    assert [numbers[column].tolist() for column in ("avr", "zone_b_seen")] == [[0.7123456], [1]]

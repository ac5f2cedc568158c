"""The store's tables in the form that the page's `ResultTable` reads."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from venule.arrays import Array
from venule.biomarkers.dictionary import CORE_COLUMNS
from venule.review.priority import compute_review_priority
from venule.store import schema
from venule.store.pairs import PairRow
from venule.store.result_rows import ResultRow
from venule.store.table_reader import ColumnTable
from venule.tables import read_table

type EncodedTable = dict[str, Any]

MAX_EMBEDDED_CELLS = 1_500_000
"""The page of a larger table embeds only the core measurements, so that it opens quickly."""
IMAGE_LABELS = {"quality": "Quality: from 0 to 1"} | CORE_COLUMNS
PAIR_LABELS = {
    "calibre_change_artery_pct": "Artery calibre change (%)",
    "calibre_change_vein_pct": "Vein calibre change (%)",
    "calibre_change_ratio_pct": "Artery to vein ratio change (%)",
    "tortuosity_change_artery_pct": "Artery tortuosity change (%)",
    "tortuosity_change_vein_pct": "Vein tortuosity change (%)",
    "changed_segment_count": "Changed segments",
}
VIEWER_COLUMNS = re.compile(r"fovea_[xy]|\w+_change_\w+_(low|high)_pct")
"""The viewer needs these besides the core measurements."""
UNIT_LABELS = {
    "px": "pixels",
    "dd": "disc diameters",
    "df": "disc-fovea distances",
    "um": "microns",
    "deg": "degrees",
    "pct": "%",
}
WORD_LABELS = {
    **{word: word.upper() for word in ("crae", "crve", "avr", "etdrs", "b", "c")},
    "se": "standard error",
    "fork": "bifurcation",
    "seen": "visible fraction",
    "retina": "retinal colour",
}
KEY_PLACEHOLDER = "\0"
"""Stands for the row's key in a file's path, so that a column of paths has few distinct values."""


def describe_columns() -> dict[str, dict[str, str]]:
    """Return a readable `label` and the `definition` of every column that Venule writes."""
    entries = (entry for entry in schema.build_dictionary() if entry["table"] not in ("reasons", "segments"))
    return {entry["name"]: {"label": _build_label(entry["name"]), "definition": entry["formula"]} for entry in entries}


def get_token(row: ResultRow) -> str:
    """Return `CHECKSUM-SIGNATURE`, which identifies the row's image and its prediction. Every edit sends it."""
    return f"{row.checksum or ''}-{row.result_signature[:8]}"


def encode_images(table: ColumnTable[ResultRow], omitted_columns: Collection[str] = ()) -> EncodedTable:
    """Encode the table of images without `omitted_columns`, with each row's priority, token and revision."""
    priorities, causes = compute_review_priority(table)
    keys = [row.key for row in table.rows]
    texts = {name: cells for name, cells in table.texts.items() if name not in schema.PROVENANCE_COLUMNS}
    return _encode_table("images", keys, texts, table.numbers, IMAGE_LABELS, omitted_columns) | {
        "priorities": priorities.round(3).tolist(),
        "priorityCauses": causes,
        "carriedColumns": [column for column in table.carried_columns if column not in omitted_columns],
        "tokens": [get_token(row) for row in table.rows],
        "revisions": [row.correction.revision for row in table.rows],
    }


def encode_pairs(table: ColumnTable[PairRow], omitted_columns: Collection[str] = ()) -> EncodedTable:
    """Encode the table of pairs without `omitted_columns`. Changed eyes have the highest priority, then flags."""
    texts = table.texts | {"camera": [_describe_cameras(pair) for pair in table.rows]}
    keys = [pair.identifier for pair in table.rows]
    return _encode_table("pairs", keys, texts, table.numbers, PAIR_LABELS, omitted_columns) | {
        "priorities": [_compute_pair_priority(pair) for pair in table.rows],
        "imageKeys": [[row.key for row in (pair.before, pair.after) if row] for pair in table.rows],
    }


def encode_numbers(values: Array) -> list[float | None]:
    """Return `values` as a list, with None for NaN."""
    return [None if math.isnan(value) else value for value in values.tolist()]


def read_matched_segments(path: Path) -> list[dict[str, Any]]:
    """Read a pair's `matched_segments` file, in its order. Coordinates and widths are in the earlier image's pixels."""
    rows = (row.cells for row in read_table(path, {"vessel": "vessel"}))
    return [
        {
            "vesselClass": cells["kind"] or "vessel",
            "change": float(cells["calibre_change_pct"]),
            "low": float(cells["calibre_change_low_pct"]),
            "high": float(cells["calibre_change_high_pct"]),
            "isSignificant": cells["significant"] == "1",
            "width": float(cells["calibre_before_px"]),
            "centreline": np.array(cells["centreline"].split(), float).reshape(-1, 2).tolist(),
        }
        for cells in rows
        if cells.get("centreline")  # An earlier release wrote neither centrelines nor intervals.
    ]


def _encode_table(
    name: str,
    keys: Sequence[str],
    texts: Mapping[str, list[str]],
    numbers: Mapping[str, Array],
    core_columns: Collection[str],
    omitted_columns: Collection[str],
) -> EncodedTable:
    numbers = {column: values for column, values in numbers.items() if column not in omitted_columns}
    measure_columns = [column for column, values in numbers.items() if not np.isnan(values).all()]
    is_small = len(measure_columns) * len(keys) <= MAX_EMBEDDED_CELLS
    embedded_columns = [
        *(column for column in measure_columns if is_small or column in core_columns),
        *filter(VIEWER_COLUMNS.fullmatch, numbers),
    ]
    return {
        "name": name,
        "keys": keys,
        "texts": {
            column: _encode_texts(column, texts[column], keys) for column in texts if column not in omitted_columns
        },
        "numbers": {column: encode_numbers(numbers[column]) for column in embedded_columns},
        "measureColumns": measure_columns,
        "coreColumns": [column for column in core_columns if column in numbers],
    }


def _encode_texts(column: str, cells: list[str], keys: Sequence[str]) -> dict[str, Any]:
    """Return the distinct `values` with each row's index among them as `codes`, if that is shorter than `cells`."""
    if column in schema.FILE_COLUMNS:
        cells = [path.replace(key, KEY_PLACEHOLDER, 1) for path, key in zip(cells, keys, strict=True)]
    codes = dict(zip(dict.fromkeys(cells), count()))
    if 2 * len(codes) > len(cells):
        return {"values": cells}
    return {"values": list(codes), "codes": [codes[cell] for cell in cells]}


def _build_label(column: str) -> str:
    stem, unit = re.fullmatch(rf"(.+?)(?:_((?:per_)?(?:{'|'.join(UNIT_LABELS)})))?", column).groups()  # type: ignore[union-attr]
    unit_label = f" ({'1 / ' * unit.startswith('per_')}{UNIT_LABELS[unit.removeprefix('per_')]})" if unit else ""
    if label := (IMAGE_LABELS | PAIR_LABELS).get(column):
        return label + unit_label * column.endswith(("_df", "_deg"))
    text = " ".join(WORD_LABELS.get(word, word) for word in stem.split("_"))
    return text[0].upper() + text[1:] + unit_label


def _describe_cameras(pair: PairRow) -> str:
    return " to ".join(dict.fromkeys(row.camera for row in (pair.before, pair.after) if row and row.camera))


def _compute_pair_priority(pair: PairRow) -> int:
    if pair.status == "ok":
        return 4 * bool(pair.values.get("changed")) + 2 * bool(pair.values.get("changed_segment_count"))
    return 1 if pair.before else -1

"""Assembling the page: one HTML file with its style, script and data inline."""

import base64
import hashlib
import json
import uuid
from collections.abc import Iterable
from pathlib import Path
from string import Template
from typing import Any

from venule.biomarkers.zones import ZONES
from venule.filesystem import write_bytes_atomically
from venule.reasons import REASONS_BY_CODE
from venule.review.page_data import EncodedTable, describe_columns
from venule.store import layout, schema

ASSET_DIRECTORY = Path(__file__).parent / "page"
SCRIPT_NAMES = (
    *("data", "client", "exclusions", "summary", "list"),
    *("viewport", "viewer", "layers", "pair", "tools", "shortcuts", "main"),
)
"""In the order in which they run. They share one global scope."""
UPDATES_START_TAG = '<script id="updates" type="application/json">'
DISPLAYED_FILE_COLUMNS = tuple(
    column for column in schema.FILE_COLUMNS if column not in ("segments", "matched_segments", "dicom_seg")
)
"""The file columns whose files are images that the page can show."""


def render_page(output_directory: Path, tables: Iterable[EncodedTable], **fields: Any) -> str:
    """Return the page's HTML, with `tables` and any further `fields` as members of the script's `data`."""
    data = {
        "title": output_directory.name,
        "directoryId": _get_directory_id(output_directory),
        "fileColumns": schema.FILE_COLUMNS,
        "zones": {name: (ring.inner, ring.outer) for name, ring in ZONES.items()},
        "columns": describe_columns(),
        "reasons": {
            code: {"severity": reason.severity, "message": reason.sentence} for code, reason in REASONS_BY_CODE.items()
        },
        "tables": {table["name"]: table for table in tables},
    }
    script = "\n".join((ASSET_DIRECTORY / f"{name}.js").read_text("utf-8") for name in SCRIPT_NAMES)
    return Template((ASSET_DIRECTORY / "page.html").read_text("utf-8")).substitute(
        style=(ASSET_DIRECTORY / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_encode_json(data | fields),
    )


def insert_updates(page: str, updates: dict[str, Any]) -> str:
    """Return `page` with `ServerState.get_updates`, so that it shows recent edits without being rendered again."""
    return page.replace(f"{UPDATES_START_TAG}null", UPDATES_START_TAG + _encode_json(updates), 1)


def _encode_json(value: object) -> str:
    """Without a literal "<", no user's text can close the element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _get_directory_id(output_directory: Path) -> str:
    """Return the random id under which a browser stores this directory's exclusions, wherever it is moved."""
    path = output_directory / layout.STATE_DIRECTORY / "identity"
    if not path.exists():
        write_bytes_atomically(path, uuid.uuid4().hex.encode())
    return path.read_text()

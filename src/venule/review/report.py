"""`venule report`: the review page as a static file, which needs no server."""

import os
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from venule.cohort.sync import sync_tables
from venule.errors import UsageError
from venule.filesystem import compute_checksum
from venule.reasons import REASONS_BY_CODE
from venule.review.export import check_directory_is_empty
from venule.review.page_data import describe_columns, encode_images, encode_pairs, read_matched_segments
from venule.review.rendering import DISPLAYED_FILE_COLUMNS, render_page
from venule.store import layout, schema
from venule.store.directory import open_store
from venule.store.pairs import PairRow
from venule.store.result_rows import ResultRow
from venule.store.table_reader import ColumnTable, read_change_table, read_result_table
from venule.store.tracked_files import TrackedFiles
from venule.tables import normalise_heading

VISIT_COLUMNS = ("visit_before", "visit_after")
MIN_EMBEDDED_SEGMENT_COUNT = 5
"""A report embeds each pair's significant segments, and at least this many."""


def report(
    out: str | os.PathLike[str], destination: str | os.PathLike[str] | None = None, *, include: Collection[str] = ()
) -> Path:
    """Write the review page without editing, as `report.html`.

    Args:
        out: An output directory.
        destination: A new or empty directory for a self-contained copy, which holds only the page and the images
            that it shows. By default the page is written in `out`, with every column.
        include: The columns from the manifest, or added to `results.csv`, that the copy shows. It omits all others,
            even `id` and `visit`.

    Returns:
        The path of `report.html`.

    Raises:
        UsageError: `out` holds no results, `destination` is not empty, or `include` names an unknown column.
    """
    directory = Path(out).resolve()
    if destination is not None:
        check_directory_is_empty(Path(destination))
    sync_tables(directory)
    with open_store(directory) as store:
        images = read_result_table(store)
        pairs = read_change_table(store, images.rows) if store.has_pairs() else None
    included = _resolve_columns(images.carried_columns, [include] if isinstance(include, str) else include)
    omitted_columns = set() if destination is None else _list_private_columns(images, pairs) - included
    sources = {} if destination is None else _alias_former_names(images, pairs)
    tables = [encode_images(images, omitted_columns)]
    if pairs is not None:
        if "visit_after" in omitted_columns:  # These messages quote visits, which can be dates.
            pairs.texts["message"] = [
                message if pair.before else "; ".join(REASONS_BY_CODE[reason.code].sentence for reason in pair.reasons)
                for pair, message in zip(pairs.rows, pairs.texts["message"], strict=True)
            ]
        segments = [_read_leading_segments(directory, pair) for pair in pairs.rows]
        tables.append(encode_pairs(pairs, omitted_columns) | {"segments": segments})

    if destination is None:
        table_path = directory / layout.RESULTS_TABLE
        table_checksum = compute_checksum(table_path) if table_path.exists() else None
        TrackedFiles(directory).write_text(layout.REPORT, render_page(directory, tables, tableChecksum=table_checksum))
        return Path(out) / layout.REPORT
    Path(destination).mkdir(parents=True, exist_ok=True)
    _copy_displayed_files(images, directory, Path(destination), sources)
    if pairs is not None:
        _copy_displayed_files(pairs, directory, Path(destination), sources)
    (page_path := Path(destination) / layout.REPORT).write_text(render_page(directory, tables), "utf-8")
    return page_path


def _resolve_columns(carried_columns: Sequence[str], names: Collection[str]) -> set[str]:
    """Return the columns of both tables that `names` stand for, in any letter case."""
    headings = {normalise_heading(column): column for column in carried_columns}
    if unknown := [name for name in names if normalise_heading(name) not in headings]:
        choices = ", ".join(carried_columns) or "there are none"
        raise UsageError(f"`include` names {unknown[0]!r}, which is not among the manifest's columns: {choices}")
    columns = {headings[normalise_heading(name)] for name in names}
    return columns | set(VISIT_COLUMNS) if "visit" in map(normalise_heading, names) else columns


def _list_private_columns(images: ColumnTable[Any], pairs: ColumnTable[Any] | None) -> set[str]:
    """Return the columns that hold or reveal the user's values, and those that name files which the page omits."""
    carried_pair_columns = set(pairs.columns if pairs else ()) - describe_columns().keys()
    hidden_files = set(schema.FILE_COLUMNS) - set(DISPLAYED_FILE_COLUMNS)
    return {"id", "axial_length_factor", *VISIT_COLUMNS, *images.carried_columns, *carried_pair_columns, *hidden_files}


def _read_leading_segments(directory: Path, pair: PairRow) -> list[dict[str, Any]]:
    path = directory / pair.files.get("matched_segments", "")
    segments = read_matched_segments(path) if path.is_file() else []
    return [
        segment
        for index, segment in enumerate(segments)
        if segment["isSignificant"] or index < MIN_EMBEDDED_SEGMENT_COUNT
    ]


def _alias_former_names(images: ColumnTable[ResultRow], pairs: ColumnTable[PairRow] | None) -> dict[str, str]:
    """Replace, in place, each key and file name that an image had before it was renamed, as it may name a patient.

    Returns:
        The path in the output directory of each path that was replaced.
    """
    sources = {}

    def alias_files(table: ColumnTable[Any], index: int, alias: str) -> None:
        for column in DISPLAYED_FILE_COLUMNS:
            if column in table.texts and (path := table.texts[column][index]):
                table.texts[column][index] = alias_path = f"{column}/{alias}{Path(path).suffix}"
                sources[alias_path] = path

    for index, row in enumerate(images.rows):
        if (aliased_row := _alias_row(row)) is not row:
            images.rows[index] = aliased_row
            alias_files(images, index, aliased_row.key)
    if pairs is not None:
        for index, pair in enumerate(pairs.rows):
            before = pair.before and _alias_row(pair.before)
            pairs.rows[index] = replace(pair, before=before, after=_alias_row(pair.after))
            alias_files(pairs, index, f"{layout.ALIAS_PREFIX}{index + 1}")
    return sources


def _alias_row(row: ResultRow) -> ResultRow:
    """Return `row` if its path shows its output name, apart from a duplicate's counter, and else an aliased copy."""
    entry = row.record.entry
    if entry.is_named_after(entry.path):
        return row
    return replace(row, record=replace(row.record, entry=replace(entry, name=f"{layout.ALIAS_PREFIX}{row.record.id}")))


def _copy_displayed_files(table: ColumnTable[Any], source: Path, destination: Path, sources: dict[str, str]) -> None:
    for column in DISPLAYED_FILE_COLUMNS:
        for path in filter(None, table.get_text(column)):
            (destination / path).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # The user has deleted it, and the page in `out` lacks it too.
                shutil.copyfile(source / sources.get(path, path), destination / path)

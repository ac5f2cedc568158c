"""Converting an output directory of an earlier format when it is opened. No result's values or files change."""

import json
from dataclasses import replace
from pathlib import Path

from venule import reasons
from venule.store import layout
from venule.store.corrections import Correction, Verdict
from venule.store.database import HAS_RESULT, IS_IMAGE, FileState, RunDatabase
from venule.store.edits import list_acceptable_flags, save_snapshot
from venule.store.pairs import PLANNED, PairRow
from venule.store.records import (
    PAIR_STAGE,
    InputEntry,
    Record,
    RecordState,
    StoredRow,
    compute_signature,
    serialise_reasons,
)
from venule.store.result_rows import ResultRow
from venule.store.result_store import ResultStore
from venule.store.tracked_files import TrackedFiles

FORMAT_1_COLUMNS = (
    *("path", "frame", "status", "message", "vessels", "enhanced", "overlay", "preview", "quality", "eye", "camera"),
    *("microns_per_pixel", "scale_source", "settings"),
)
FORMAT_2_RELEASE = "0.3.0"


def migrate_database(database: RunDatabase) -> None:
    """Create the schema, or convert it to the current format, in one transaction."""
    if (version := database.get_format_version()) == layout.FORMAT_VERSION:
        return
    with database.transaction():
        if version == 0:
            database.create_schema()
        elif version == 1:
            _migrate_format_1(database)
        elif version == 2:
            _migrate_format_2(database)
        else:
            _pack_results(database)


def migrate_corrections(database: RunDatabase) -> None:
    """Bind each correction of format 1, which did not record what was reviewed, to the model's current output."""
    if not any((database.directory / name).is_dir() for name in (layout.CORRECTIONS_DIRECTORY, layout.KEPT_DIRECTORY)):
        return
    settings = database.load_settings()
    for record, model_outputs in database.iter_results(f"{IS_IMAGE} AND {HAS_RESULT}"):
        for model_output in model_outputs:
            if record.state is RecordState.LISTED:
                directory = layout.build_correction_path(record.entry.name, model_output.frame)
            else:
                directory = layout.build_kept_correction_path(record.id, model_output.frame)
            correction = Correction.load(database.directory, directory, record.checksum)
            if correction.revision and not any(version.snapshot for version in correction.versions):
                row_settings = settings[record.settings_id or ""]
                _migrate_correction(ResultRow(record, row_settings, model_output, model_output, correction))


def _migrate_format_1(database: RunDatabase) -> None:
    columns = dict.fromkeys(FORMAT_1_COLUMNS)
    database.execute("DROP INDEX by_position")
    database.create_schema()
    for stored in database.execute("SELECT * FROM inputs ORDER BY position"):
        fields, rows = json.loads(stored["entry"]), json.loads(stored["rows"] or "[]")
        fields["faults"] = serialise_reasons(map(reasons.UNCODED_BY_STATUS["flagged"].with_message, fields["faults"]))
        record = Record(InputEntry(**fields), stored["position"], repeat_index=stored["repeat"])
        record.settings_id, record.completion_index = stored["settings"], stored["position"] if rows else None
        database.save_record(record)
        files = {path: FileState(size) for path, size in json.loads(stored["files"] or "{}").items()}
        database.save_result(record, map(_convert_format_1_row, rows), files)
        columns |= dict.fromkeys(column for row in rows for column in row)
        columns |= dict.fromkeys(f"{prefix}{column}" for column in fields["carried"] for prefix in ("", "manifest_"))
    database.execute("DROP TABLE inputs")
    # Format 1 stored no checksum of its tables, so they are kept as if the user had edited them.
    tracked_files = TrackedFiles(database.directory)
    tracked_files.adopt(layout.RESULTS_TABLE, columns=list(columns), is_intact=False)
    tracked_files.adopt(layout.DICTIONARY_TABLE, is_intact=False)
    tracked_files.adopt(layout.RUN_METADATA, is_intact=True)
    tracked_files.adopt(layout.REPORT, is_intact=True)


def _convert_format_1_row(row: dict[str, object]) -> StoredRow:
    """Turn the row's message into one reason of its status."""
    cells = {column: value for column, value in row.items() if value is not None}
    status, message = str(cells.pop("status")), str(cells.pop("message", ""))
    row_reasons = [reasons.UNCODED_BY_STATUS[status].with_message(message)] if message or status != "ok" else []
    return StoredRow.from_json(cells | {"reasons": serialise_reasons(row_reasons)})


def _migrate_format_2(database: RunDatabase) -> None:
    database.execute("CREATE TABLE properties (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    database.execute("ALTER TABLE records ADD COLUMN outdated INTEGER NOT NULL DEFAULT 0")
    _pack_results(database)
    migrate_corrections(database)
    store = ResultStore(database)
    for record, rows in database.iter_results("+stage = ?", PAIR_STAGE):
        if record.entry.manifest == PLANNED:
            database.set_property(PLANNED, "yes")
        before, after = map(store.get_row_by_identifier, record.entry.source.split(">"))
        if not before and not database.load_files(record):  # format 2 also stored the images that had no pair
            database.delete_record(record)
            continue
        blocking_reasons = (reasons.PHOTOGRAPH_FLAGGED, reasons.PHOTOGRAPH_FAILED)
        if any(reason in blocking_reasons for row in rows for reason in row.reasons):
            database.save_result(record, [], {})
        elif before and after and record.signature == _compute_format_2_signature(before, after):
            record.signature = PairRow.from_images(before, after).signature
        record.entry, record.is_pending = replace(record.entry, carried={}), False
        database.save_record(record)
    # Format 2 stored no digest with its summaries, so one is current only if no table was written after it.
    tracked_files, digest = TrackedFiles(database.directory), store.compute_digests().images
    for name in layout.SUMMARY_FILES:
        is_current = tracked_files.get_write_time_ns(name) >= tracked_files.get_write_time_ns(layout.RESULTS_TABLE)
        tracked_files.set_source_digest(name, digest if is_current else "unknown")


def _pack_results(database: RunDatabase) -> None:
    """Formats 2 and 3 stored every cell as JSON."""
    database.execute("ALTER TABLE results ADD COLUMN numbers BLOB")
    database.set_current_format()
    for record, rows in database.iter_results("rows IS NOT NULL"):
        database.save_result(record, rows, database.load_files(record))


def _compute_format_2_signature(before: ResultRow, after: ResultRow) -> str:
    signatures = []
    for row in (before, after):
        record, version = row.record, row.correction.version
        is_reviewed = bool(version.parts or version.verdict)
        review = (version.parts, version.verdict, row.values.get("corrected")) if is_reviewed else None
        signatures.append(compute_signature(record.checksum, record.signature, record.settings_id, review))
    return compute_signature(FORMAT_2_RELEASE, *signatures, [])


def _migrate_correction(row: ResultRow) -> None:
    correction = row.correction
    # Format 1 named a result by whether the image was accepted, even if that changed no value.
    previous_name = row.build_result_name(correction.version.verdict is Verdict.ACCEPTED)
    result = correction.load_result(previous_name)
    shown_reasons = (*row.model_output.reasons, *(result.output.reasons if result else ()))
    flags = list_acceptable_flags(replace(row, output=StoredRow(reasons=shown_reasons)))
    for index, version in enumerate(correction.versions):
        is_accepted = version.verdict is Verdict.ACCEPTED
        if version.parts or is_accepted:
            correction.versions[index] = replace(
                version,
                snapshot=save_snapshot(row),
                accepted_flags=flags if is_accepted else None,
                replaced_inputs={part: row.describe_supplied_input(part) for part in version.parts},
            )
    if result and (name := replace(row, verdict=correction.version.verdict).result_name):
        contents = {
            Path(path).name: (row.output_directory / path).read_bytes() for path in result.output.files.values()
        }
        correction.save_result(name, result.output, contents, row.model_output, result.venule_version)
    correction.move_to(correction.current)
    if result and name != previous_name:
        correction.delete_result(previous_name)

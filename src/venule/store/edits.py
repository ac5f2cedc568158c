"""Recording a review: corrected parts, verdicts and notes, and the exclusions that `excluded.csv` lists.

Hold `locks.lock_corrections` from reading a row until its edit is saved. A `ResultRow` does not change when it is
edited: read it again.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from venule.filesystem import compute_checksum, write_bytes_atomically
from venule.reasons import REASONS_BY_CODE, Severity
from venule.store import layout
from venule.store.corrections import AnatomySnapshot, Verdict, build_mask_name
from venule.store.locks import lock_corrections
from venule.store.records import Record, compute_signature, serialise_reasons
from venule.store.result_rows import STATE_FLAGS, ResultRow
from venule.store.result_store import ResultStore
from venule.tables import read_table, unescape_cell

SNAPSHOT_COLUMNS = ("fovea_x", "fovea_y", "own_masks")
IMPORT_STATE = f"{layout.CORRECTIONS_DIRECTORY}/imported-exclusions.json"
"""The checksum of `excluded.csv` and, for the signature of each line that was imported, the images that it excluded."""


def save_parts(row: ResultRow, parts: Mapping[str, Any]) -> bool:
    """Replace all corrected parts, as in `CorrectionVersion.parts`. Return whether they changed."""
    version = row.correction.version
    if parts == version.parts:
        return False
    replaced_inputs = {
        part: version.replaced_inputs.get(part, [])
        if part in version.parts and version.parts[part] == value
        else row.describe_supplied_input(part)
        for part, value in parts.items()
    }
    edited = replace(version, parts=dict(parts), replaced_inputs=replaced_inputs, snapshot=save_snapshot(row))
    # Reverting a part shows the model's, which may have changed since the acceptance without ending it.
    is_reverted = not version.parts.keys() <= parts.keys() and edited.snapshot != version.snapshot
    if is_reverted or not row.is_snapshot_current():
        verdict = Verdict.NONE if version.verdict is Verdict.ACCEPTED else version.verdict
        edited = replace(edited, verdict=verdict, accepted_flags=None)
    return row.correction.add_version(edited)


def save_verdict(row: ResultRow, verdict: Verdict) -> bool:
    """Set the verdict, and return whether it changed. An acceptance covers the masks and flags that `row` has."""
    version = replace(row.correction.version, verdict=verdict, is_imported=False)
    if verdict is Verdict.ACCEPTED:
        version = replace(version, snapshot=save_snapshot(row), accepted_flags=list_acceptable_flags(row))
    elif verdict is Verdict.NONE:
        version = replace(version, accepted_flags=None)
    return row.correction.add_version(version)


def set_excluded(row: ResultRow, is_excluded: bool, *, is_imported: bool = False) -> bool:
    """Exclude the row, or take its exclusion back and restore any earlier acceptance. Return whether it changed."""
    if is_excluded == row.is_excluded:
        return False
    version = row.correction.version
    restored_verdict = Verdict.NONE if version.accepted_flags is None else Verdict.ACCEPTED
    verdict = Verdict.EXCLUDED if is_excluded else restored_verdict
    return row.correction.add_version(replace(version, verdict=verdict, is_imported=is_imported))


def save_note(row: ResultRow, note: str) -> bool:
    """Set the reviewer's note, and return whether it changed."""
    return row.correction.add_version(replace(row.correction.version, note=note))


def save_snapshot(row: ResultRow) -> AnatomySnapshot:
    """Copy the model's masks into the row's correction, and return the snapshot that names them."""
    masks = {
        mask_type: row.correction.save_mask(content) if content else build_mask_name(content)
        for mask_type, content in row.read_model_masks().items()
    }
    model_values = row.model_output.values
    values = {column: model_values[column] for column in SNAPSHOT_COLUMNS if column in model_values}
    return AnatomySnapshot(row.result_signature, masks, values, serialise_reasons(row.model_output.reasons))


def list_acceptable_flags(row: ResultRow) -> list[str]:
    """Return the codes of the row's flags that an acceptance turns into notes."""
    codes = {reason.code for reason in row.reasons if reason not in STATE_FLAGS}
    return sorted(code for code in codes if REASONS_BY_CODE[code].severity is Severity.FLAG)


def import_exclusions(store: ResultStore) -> list[str]:
    """Apply the changes in `excluded.csv` to the verdicts, and return notices for the user.

    Each line excludes its images once, so a later verdict wins and a later image with the same name is unaffected.
    Deleting a line, or the file, takes its exclusion back.

    Raises:
        UsageError: The file is not a table with a `path` column.
    """
    path, state_path = store.directory / layout.EXCLUDED_TABLE, store.directory / IMPORT_STATE
    if not (path.exists() or state_path.exists()):
        return []
    with lock_corrections(store.directory):
        state: dict[str, Any] = {"checksum": None, "lines": {}}
        with suppress(FileNotFoundError):
            state = json.loads(state_path.read_bytes())
        lines = {_identify_line(line.cells) for line in read_table(path, {"path": "path"})} if path.exists() else set()
        if lines == state["lines"].keys():
            return []
        imported = {line: images for line, images in state["lines"].items() if line in lines}
        new_lines, listed_images = lines - imported.keys(), {image for images in imported.values() for image in images}
        excluded_count = restored_count = 0
        for row in store.iter_rows():
            image = _identify_image(row.record, row.key)
            if matching_lines := new_lines.intersection(_iter_row_identities(row)):
                excluded_count += set_excluded(row, True, is_imported=True)
                for line in matching_lines:
                    imported.setdefault(line, []).append(image)
            elif row.correction.version.is_imported and image not in listed_images:
                restored_count += set_excluded(row, False)
        checksum = compute_checksum(path) if path.exists() else None
        write_bytes_atomically(state_path, json.dumps({"checksum": checksum, "lines": imported}).encode())
    unmatched_count = len(lines - imported.keys()) if checksum != state["checksum"] else 0
    messages = {
        "Excluded {:,} image(s) that {} lists.": excluded_count,
        "{:,} image(s) that {} no longer lists are no longer excluded.": restored_count,
        "{:,} line(s) of {} match no image.": unmatched_count,
    }
    return [message.format(count, layout.EXCLUDED_TABLE) for message, count in messages.items() if count]


def transfer_imported_exclusion(output_directory: Path, record: Record, previous_name: str, frame: int) -> None:
    """Make the lines of `excluded.csv` that listed a `frame` under `previous_name` list it under the record's name."""
    if not (state_path := output_directory / IMPORT_STATE).exists():
        return
    state = json.loads(state_path.read_bytes())
    for key_frame in (frame, None) if frame == 1 else (frame,):
        previous, current = (
            _identify_image(record, layout.build_row_key(name, key_frame))
            for name in (previous_name, record.entry.name)
        )
        for images in state["lines"].values():
            if previous in images:
                images.append(current)
    write_bytes_atomically(state_path, json.dumps(state).encode())


def _identify_image(record: Record, key: str) -> str:
    return compute_signature(record.checksum or record.entry.path, key)


def _identify_line(cells: Mapping[str, str]) -> str:
    """Return a signature of the line's most specific columns. Two images can share a path, but not a preview."""
    checksum = cells.get("checksum", "").partition("-")[0]
    if (preview := cells.get("preview")) and not preview.startswith(f"preview/{layout.ALIAS_PREFIX}"):
        return compute_signature(checksum, preview)
    return compute_signature(checksum, unescape_cell(cells["path"]), cells.get("frame", ""))


def _iter_row_identities(row: ResultRow) -> Iterator[str]:
    for checksum in ("", row.checksum):
        yield compute_signature(checksum, row.files.get("preview"))
        for path in {row.path, row.display_path}:
            yield compute_signature(checksum, path, str(row.frame or ""))

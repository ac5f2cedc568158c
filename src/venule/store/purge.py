"""Permanently deleting what has been withdrawn from an output directory."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from venule.filesystem import SUFFIX_SEPARATOR, fold_name
from venule.store import layout
from venule.store.corrections import CORRECTION_FILENAME, Correction, iter_correction_directories
from venule.store.database import IS_IMAGE, IS_LISTED, RunDatabase, escape_surrogates
from venule.store.directory import open_for_writing
from venule.store.locks import lock_corrections
from venule.store.output_files import iter_possible_paths
from venule.store.records import IMAGE_STAGE, PAIR_STAGE, Record, RecordState
from venule.store.renaming import iter_renamed_records, rename_outputs
from venule.store.result_store import ResultStore
from venule.store.schema import FILE_COLUMNS
from venule.store.table_writer import write_tables
from venule.store.tracked_files import TrackedFiles


@dataclass(frozen=True)
class PurgeReport:
    """What `purge` deletes.

    Attributes:
        inputs: The path and the participant's id, which may be empty, of each withdrawn input.
        files: The files, relative to the output directory.
        history_count: The number of corrections that lose their undo history, which holds deleted notes.
        renamed_inputs: The path of each input whose outputs lose the name of its former path.
    """

    inputs: list[tuple[str, str]]
    files: list[str]
    history_count: int
    renamed_inputs: list[str]


def purge(out: str | os.PathLike[str], *, dry_run: bool = False) -> PurgeReport:
    """Permanently delete withdrawn results, and every copy that may still name their participants.

    An image is withdrawn when a command is run on a manifest that no longer lists it. This deletes its rows, files,
    corrections and comparisons, `withdrawn.csv`, `report.html`, everything in `kept/`, corrupt databases that `recover`
    set aside, and the undo history of all corrections. The outputs of a renamed image take its current name. The run
    database is rewritten, so that it keeps no deleted text.

    Args:
        out: The output directory.
        dry_run: Whether to only list what would be deleted.

    Returns:
        What was, or would be, deleted.

    Raises:
        UsageError: The directory holds no results, or a run is writing to it.
    """
    directory = Path(out).resolve()
    with open_for_writing(directory) as database, lock_corrections(directory):
        store, tracked_files = ResultStore(database), TrackedFiles(directory)
        write_tables(database, tracked_files, skip_if_current=True)  # moves outdated and edited tables to kept/
        records = list(_iter_withdrawn_records(database))
        corrections_by_id = _load_listed_corrections(database)
        corrections = [correction for frames in corrections_by_id.values() for correction in frames.values()]
        histories = [correction for correction in corrections if _has_history(correction)]
        paths = _list_withdrawn_files(database, records, corrections)
        images = [record for record in records if record.stage != PAIR_STAGE]
        inputs = [(record.entry.path, record.entry.carried.get("id", "")) for record in images]
        renamed_inputs = [record.entry.path for record in iter_renamed_records(database)]
        report = PurgeReport(inputs, paths, len(histories), renamed_inputs)
        if dry_run:
            return report

        digests = store.compute_digests()
        # Files go first: if the process is killed, the records still name those that remain.
        for path in paths:
            (directory / path).unlink()
        for correction in histories:
            correction.versions = [correction.version]
            correction.move_to(0)
        _delete_empty_directories(directory)
        _delete_records(database, records)
        rename_outputs(database, corrections_by_id)
        _delete_empty_directories(directory)  # the first call freed the paths that corrections may have moved to
        database.execute("VACUUM")  # free pages keep deleted and overwritten text
        for previous_digest, digest in zip(digests, store.compute_digests(), strict=True):
            tracked_files.replace_source_digest(previous_digest, digest)
        write_tables(database, tracked_files)
    return report


def _iter_withdrawn_records(database: RunDatabase) -> Iterator[Record]:
    yield from database.iter_records(f"{IS_IMAGE} AND NOT {IS_LISTED}")
    for record in database.iter_records("+stage = ?", PAIR_STAGE):
        record_ids = [identifier.partition("-")[0] for identifier in record.entry.source.split(">")]
        has_images = all(database.has_record(f"id = ? AND {IS_LISTED}", record_id) for record_id in record_ids)
        if record.state is not RecordState.LISTED or not has_images:
            yield record


def _load_listed_corrections(database: RunDatabase) -> dict[int | None, dict[int, Correction]]:
    """Return the corrections by record id and frame, even of a frame that a failed rerun has left without a row."""
    corrections: dict[int | None, dict[int, Correction]] = {}
    for path, _ in iter_correction_directories(database.directory):
        name, _, frame = path.removeprefix(f"{layout.CORRECTIONS_DIRECTORY}/").rpartition(SUFFIX_SEPARATOR)
        records = database.find_records("stage = ? AND folded_name = ?", IMAGE_STAGE, fold_name(name))
        if records and frame.isdecimal():
            correction = Correction.load(database.directory, path, records[0].checksum)
            corrections.setdefault(records[0].id, {})[int(frame)] = correction
    return corrections


def _has_history(correction: Correction) -> bool:
    other_versions = (version for version in correction.versions if version is not correction.version)
    return any(version.parts or version.note or version.verdict for version in other_versions)


def _list_withdrawn_files(database: RunDatabase, records: list[Record], corrections: list[Correction]) -> list[str]:
    directory, withdrawn_ids = database.directory, {record.id for record in records}
    files = {directory / name for name in (layout.WITHDRAWN_TABLE, layout.REPORT)}
    for record in records:
        files.update(directory / path for path in database.load_files(record))
        condition = "stage = ? AND folded_name = ? AND id != ?"
        if not database.has_record(condition, record.stage, fold_name(record.entry.name), record.id):
            files.update(directory / path for path in iter_possible_paths(record, database.load_rows(record)))
    for pattern in (f"{layout.KEPT_DIRECTORY}/**/*", f"{layout.CORRUPT_DATABASE_PREFIX}*/*"):
        files.update(directory.glob(pattern))
    for parent in (directory, directory / layout.STATE_DIRECTORY):  # tables that a killed process was writing
        files.update(parent.glob(".*.part"))

    corrections_in_use = {fold_name(correction.directory): correction for correction in corrections}
    for path, _ in iter_correction_directories(directory):
        if correction := corrections_in_use.get(fold_name(path)):
            files.update(_iter_unused_files(correction))
        else:
            files.update((directory / path).rglob("*"))

    for record in database.iter_records(IS_LISTED):
        if record.id not in withdrawn_ids:
            files.difference_update(directory / path for path in database.load_files(record))
            files.difference_update(map(Path, (record.entry.source, *record.entry.list_mask_files())))
    return sorted(file.relative_to(directory).as_posix() for file in files if file.is_file())


def _iter_unused_files(correction: Correction) -> Iterator[Path]:
    """Yield the masks of other versions, with any files that are named after them."""
    version = correction.version
    names = [
        CORRECTION_FILENAME,
        *version.parts.values(),
        *(version.snapshot.masks.values() if version.snapshot else ()),
    ]
    stems = {Path(name).stem for name in names if isinstance(name, str)}
    return (path for path in correction.path.iterdir() if path.stem not in stems)


def _delete_empty_directories(directory: Path) -> None:
    """Directories can be named after participants."""
    for name in (*FILE_COLUMNS, layout.CORRECTIONS_DIRECTORY, layout.KEPT_DIRECTORY):
        for subdirectory, _, _ in (directory / name).walk(top_down=False):
            with suppress(OSError):
                subdirectory.rmdir()
    for subdirectory in directory.glob(f"{layout.CORRUPT_DATABASE_PREFIX}*"):
        subdirectory.rmdir()


def _delete_records(database: RunDatabase, records: list[Record]) -> None:
    with database.transaction():
        for record in records:
            database.delete_record(record)
        paths_in_use = {
            escape_surrogates(path)
            for record in database.iter_records(IS_IMAGE)
            for path in (record.entry.source, *record.entry.list_mask_files())
        }
        for (path,) in database.fetch_all("SELECT path FROM checksums"):
            if path not in paths_in_use:
                database.execute("DELETE FROM checksums WHERE path = ?", path)
        database.execute("DELETE FROM settings WHERE id NOT IN (SELECT settings FROM records WHERE settings NOT NULL)")

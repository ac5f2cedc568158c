"""Giving the outputs of a renamed image its current name, since the former one may identify a patient."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from venule.imaging.formats import strip_image_extension
from venule.store import layout
from venule.store.corrections import Correction
from venule.store.database import IS_IMAGE, IS_LISTED, RunDatabase
from venule.store.edits import transfer_imported_exclusion
from venule.store.output_files import OutputFileManager, replay_journal
from venule.store.records import NAME_COUNTER_PATTERN, PAIR_STAGE, Record
from venule.store.result_store import IS_LISTED_PAIR


def iter_renamed_records(database: RunDatabase) -> Iterator[Record]:
    """Yield each listed image whose outputs are named after a path that it no longer has."""
    for record in database.iter_records(f"{IS_IMAGE} AND {IS_LISTED}"):
        entry = record.entry
        if not (entry.is_named_after(entry.path) or entry.is_named_after(entry.source)):
            yield record


def rename_outputs(database: RunDatabase, corrections: dict[int | None, dict[int, Correction]]) -> None:
    """Rename the files, corrections and comparisons of each of `iter_renamed_records`.

    Args:
        database: The run database, open for writing, without withdrawn records.
        corrections: The stored corrections, by record id and then by frame.
    """
    output_files = OutputFileManager(database)
    for record in database.iter_records(f"{IS_IMAGE} AND {IS_LISTED}"):
        output_files.protect_masks(record)
    for record in iter_renamed_records(database):
        previous_name, name = record.entry.name, database.allocate_name(_derive_name(record))
        with database.transaction():
            paths = output_files.rename_result(record, name)
            for frame, correction in corrections.get(record.id, {}).items():
                correction.replace_model_paths(paths)
                transfer_imported_exclusion(database.directory, record, previous_name, frame)
                output_files.schedule_move(correction.directory, layout.build_correction_path(name, frame))
        replay_journal(database)
    for record in database.iter_records(IS_LISTED_PAIR):
        (later_image,) = database.find_records("id = ?", record.entry.source.partition(">")[2].partition("-")[0])
        name = later_image.entry.name
        if not re.fullmatch(f"{re.escape(name)}({NAME_COUNTER_PATTERN})*", record.entry.name):
            with database.transaction():
                output_files.rename_result(record, database.allocate_name(name, PAIR_STAGE))
            replay_journal(database)


def _derive_name(record: Record) -> str:
    """Return the end of the record's path, with no more directories than its previous name."""
    path = PurePosixPath(record.entry.path.replace("\\", "/"))
    directories = [part for part in path.parent.parts if part not in ("/", "..")]
    parts = [*directories, strip_image_extension(path.name)]
    return "/".join(parts[-len(PurePosixPath(record.entry.name).parts) :])

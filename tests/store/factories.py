"""Output directories with made-up rows, for tests that need no image."""

from venule import __version__
from venule.reasons import REASONS_BY_CODE, UNCODED_BY_STATUS
from venule.store import layout, schema
from venule.store.directory import open_for_writing
from venule.store.records import InputEntry, Record, Settings, StoredRow
from venule.store.table_writer import write_tables
from venule.store.tracked_files import TrackedFiles


def create_output_directory(directory, rows, settings=None):
    """Store `rows` as the results of `measure`, write the tables, and return `directory`.

    Each row is a dict of cells with a `path`. `reasons` holds codes separated by spaces, and a `status` without them
    becomes an uncoded reason. A column that Venule does not write is a manifest's. `settings` add to `run.json`'s.
    """
    entries = schema.build_dictionary([schema.MEASURE])
    managed_columns = {entry["name"] for entry in entries if entry["table"] == layout.RESULTS_TABLE}
    settings = Settings({"command": "measure", "version": __version__} | (settings or {}))
    settings_id = settings.compute_id()
    with open_for_writing(directory.resolve(), is_run=True) as database:
        with database.transaction():
            database.save_settings(settings_id, settings)
            for position, row in enumerate(rows, start=1):
                cells = dict(row)
                path, status, message = cells.pop("path"), cells.pop("status", "ok"), cells.pop("message", "")
                reasons = [
                    [code, message or REASONS_BY_CODE[code].sentence] for code in cells.get("reasons", "").split()
                ]
                if status != "ok" and not reasons:
                    reasons = [[UNCODED_BY_STATUS[status].code, message]]
                carried = {column: str(value) for column, value in cells.items() if column not in managed_columns}
                values = {
                    name: value for name, value in cells.items() if name in managed_columns and value not in (None, "")
                }
                name = database.allocate_name(path.removesuffix(".jpg"))
                record = Record(InputEntry(path, str(directory / path), name, carried=carried), position)
                record.settings_id, record.completion_index, record.checksum = settings_id, position, f"c{position}"
                database.save_record(record)
                database.save_result(record, [StoredRow.from_json(values | {"reasons": reasons})], {})
        write_tables(database, TrackedFiles(database.directory))
    return directory

"""`ResultStore`: the typed rows of an output directory. `directory.open_store` opens one."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from venule import reasons
from venule.filesystem import SUFFIX_SEPARATOR, fold_name
from venule.store import layout
from venule.store.corrections import CORRECTION_FILENAME, Correction, iter_correction_directories
from venule.store.database import HAS_RESULT, IS_IMAGE, IS_LISTED, IS_LISTED_RESULT, IS_WITHDRAWN_RESULT, RunDatabase
from venule.store.pairs import PLANNED, PairRow, plan_pairs
from venule.store.records import IMAGE_STAGE, PAIR_STAGE, Record, Settings, StoredRow
from venule.store.result_rows import ResultRow
from venule.store.schema import TaskSchema

IS_LISTED_PAIR = f"+stage = '{PAIR_STAGE}' AND {IS_LISTED}"


class StoreDigests(NamedTuple):
    """Values that change whenever the rows of the `images` do, and whenever those of the `images_and_pairs` do."""

    images: str
    images_and_pairs: str


class ResultStore:
    """Reads results, with their corrections, from the run database. It caches the settings, so keep it briefly.

    Attributes:
        database: The run database, for the `store` package only.
        directory: The absolute output directory.
    """

    def __init__(self, database: RunDatabase) -> None:
        self.database, self.directory = database, database.directory
        self._all_settings: dict[str, Settings] = {}

    @cached_property
    def settings(self) -> dict[str, Settings]:
        """The settings of the listed results by id, the most recently used last."""
        query = f"SELECT settings FROM records WHERE {IS_LISTED_RESULT} GROUP BY 1 ORDER BY max(finished)"
        return {settings_id: self._get_settings(settings_id) for (settings_id,) in self.database.fetch_all(query)}

    @cached_property
    def tasks(self) -> list[TaskSchema]:
        """The tasks that produced the listed results."""
        return list({settings.task.name: settings.task for settings in self.settings.values()}.values())

    def iter_rows(self, *, keep_packed: bool = False) -> Iterator[ResultRow]:
        """Yield the rows of `results.csv`, in its order.

        Args:
            keep_packed: Whether the model's biomarkers stay in `StoredRow.packed_numbers`, which is much faster.
        """
        stored_corrections = {fold_name(directory) for directory, _ in iter_correction_directories(self.directory)}
        for record, model_outputs in self.database.iter_results(IS_LISTED_RESULT, keep_packed=keep_packed):
            for model_output in model_outputs:
                directory = layout.build_correction_path(record.entry.name, model_output.frame)
                is_stored = bool(stored_corrections) and fold_name(directory) in stored_corrections
                yield self._build_row(record, model_output, directory, is_stored)

    def iter_reviewed_rows(self) -> Iterator[ResultRow]:
        """Yield the listed rows that have a stored correction, without reading the others."""
        for directory, _ in iter_correction_directories(self.directory):
            name, _, frame = directory.removeprefix(f"{layout.CORRECTIONS_DIRECTORY}/").rpartition(SUFFIX_SEPARATOR)
            yield from (row for row in self._find_rows_by_name(name) if str(row.frame or 1) == frame)

    def iter_withdrawn_rows(self) -> Iterator[ResultRow]:
        """Yield the rows of `withdrawn.csv`, without their corrections."""
        for record, model_outputs in self.database.iter_results(IS_WITHDRAWN_RESULT):
            for output in model_outputs:
                directory = layout.build_kept_correction_path(record.id, output.frame)
                correction = Correction(self.directory, directory, record.checksum)
                yield ResultRow(record, self._get_settings(record.settings_id), output, output, correction)

    def get_row(self, key: str) -> ResultRow | None:
        """Return the listed row whose `ResultRow.key` is `key`, or None."""
        name, _, frame = key.partition(SUFFIX_SEPARATOR)
        return next((row for row in self._find_rows_by_name(name) if str(row.frame or "") == frame), None)

    def get_row_by_identifier(self, identifier: str) -> ResultRow | None:
        """Return the listed row whose `ResultRow.identifier` is `identifier`, or None."""
        rows = self.find_rows(f"id = ? AND {IS_IMAGE} AND {IS_LISTED}", identifier.partition("-")[0])
        return next((row for row in rows if row.identifier == identifier), None)

    def find_rows(self, condition: str, *parameters: object) -> Iterator[ResultRow]:
        """Yield the rows of the listed image records that meet an SQL `condition`, for the `store` package only."""
        for record in self.database.find_records(f"{condition} AND {HAS_RESULT}", *parameters):
            for model_output in self.database.load_rows(record):
                directory = layout.build_correction_path(record.entry.name, model_output.frame)
                yield self._build_row(record, model_output, directory, is_stored=True)

    def count_unprocessed_inputs(self) -> int:
        """Return how many inputs an interrupted or active run has listed and not yet processed."""
        return self.database.count_records(f"{IS_IMAGE} AND {IS_LISTED} AND (waiting OR finished IS NULL)")

    def has_planned_pairs(self) -> bool:
        """Return whether `compare` has been run on a manifest."""
        return bool(self.database.get_property(PLANNED))

    def has_pairs(self) -> bool:
        """Return whether `compare` has been run."""
        return self.has_planned_pairs() or self.database.has_record("stage = ?", PAIR_STAGE)

    def iter_pairs(self, rows: Iterable[ResultRow] | None = None) -> Iterator[PairRow]:
        """Yield the rows of `changes.csv`: the pairs that the manifests imply, then those that the user named.

        Args:
            rows: All listed rows, `without_measurements`, if the caller has already read them.
        """
        planned_identifiers = set()
        if self.has_planned_pairs():
            if rows is None:
                rows = (row.without_measurements() for row in self.iter_rows(keep_packed=True))
            for pair in plan_pairs(rows):
                planned_identifiers.add(pair.identifier)
                yield self.load_pair_result(pair)
        for record in self.database.iter_records(IS_LISTED_PAIR):
            if record.entry.manifest != PLANNED and record.entry.source not in planned_identifiers:
                before, after = map(self.get_row_by_identifier, record.entry.source.split(">"))
                if before and after:
                    pair = PairRow.from_images(before.without_measurements(), after.without_measurements())
                    yield self.load_pair_result(pair)

    def load_pair_result(self, pair: PairRow) -> PairRow:
        """Return a newly planned `pair` with its stored comparison."""
        records = self.database.find_records(f"source = ? AND {IS_LISTED_PAIR}", pair.identifier) if pair.before else []
        return (
            pair.with_result(records[0], self.database.load_rows(records[0])) if records else pair.with_result(None, [])
        )

    def compute_digests(self) -> StoreDigests:
        """Return the digests of the current rows, without parsing them."""
        columns = "position, id, entry, finished, missing, outdated, added, waiting"
        images = hashlib.sha256()
        for cells in self.database.iter_sql_rows(columns, f"{IS_IMAGE} AND {IS_LISTED}"):
            images.update(repr(cells[1:]).encode())
        images_and_pairs = images.copy()
        for cells in self.database.iter_sql_rows(columns, IS_LISTED_PAIR):
            images_and_pairs.update(repr(cells[1:]).encode())
        for directory, result_names in iter_correction_directories(self.directory):
            content = (self.directory / directory / CORRECTION_FILENAME).read_bytes()
            for digest in (images, images_and_pairs):
                digest.update(ascii((directory, result_names)).encode() + content)
        if self.has_planned_pairs():
            images_and_pairs.update(PLANNED.encode())
        return StoreDigests(images.hexdigest(), images_and_pairs.hexdigest())

    @cached_property
    def _superseded_settings(self) -> set[str]:
        """The ids of the settings whose version or models differ from the most recently used."""
        latest = {key: value for settings in self.settings.values() for key, value in settings.basis.items()}
        return {key for key, settings in self.settings.items() if not settings.basis.items() <= latest.items()}

    def _get_settings(self, settings_id: str | None) -> Settings:
        if settings_id not in self._all_settings:  # a concurrent run may have added it
            self._all_settings = self.database.load_settings()
        return self._all_settings[settings_id or ""]

    def _find_rows_by_name(self, name: str) -> Iterator[ResultRow]:
        return self.find_rows("stage = ? AND folded_name = ?", IMAGE_STAGE, fold_name(name))

    def _build_row(self, record: Record, model_output: StoredRow, directory: str, is_stored: bool) -> ResultRow:
        correction = (Correction.load if is_stored else Correction)(self.directory, directory, record.checksum)
        row = ResultRow.build(record, self._get_settings(record.settings_id), model_output, correction)
        return row.with_reason(reasons.OTHER_SETTINGS) if record.settings_id in self._superseded_settings else row

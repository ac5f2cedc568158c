"""`RunWriter`: everything that one run records in the store."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from venule.errors import UsageError, VenuleError
from venule.filesystem import get_file_signature
from venule.store import layout
from venule.store.database import IS_IMAGE, IS_LISTED, STORAGE_ERRORS, RunDatabase, escape_surrogates
from venule.store.edits import import_exclusions
from venule.store.output_files import OutputFileManager, replay_journal
from venule.store.pairs import PLANNED, PairRow
from venule.store.reconciliation import InputReconciler, has_failed_row
from venule.store.records import PAIR_STAGE, InputEntry, Record, RecordState, Settings, StoredRow
from venule.store.result_columns import import_user_columns
from venule.store.result_rows import ResultRow
from venule.store.result_store import IS_LISTED_PAIR, ResultStore
from venule.store.results import RowCounts
from venule.store.schema import COMPARE
from venule.store.table_writer import write_tables
from venule.store.tracked_files import TrackedFiles

type InputChecksums = Mapping[str, tuple[Sequence[int], str]]
"""The file signature and checksum of each file that a worker read, by path."""


class RunWriter:
    """Registers a run's inputs, saves their results and writes the tables.

    Args:
        database: The run database, open for a run.
        retry_failed: Whether unchanged inputs and pairs that failed are processed again.

    Attributes:
        tracked_files: Writes the tables, and collects the notices for the user.
        output_files: Installs the results' files.
    """

    def __init__(self, database: RunDatabase, *, retry_failed: bool = False) -> None:
        self._database, self._retry_failed = database, retry_failed
        self.tracked_files, self.output_files = TrackedFiles(database.directory), OutputFileManager(database)
        self._start_position = database.get_next_position()
        self._pair_identifiers: set[str] = set()
        self._reused_counts: dict[str, int] = {}

    def open_store(self) -> ResultStore:
        """Return a view of the results as they are now."""
        return ResultStore(self._database)

    def register_inputs(self, entries: Iterable[InputEntry], settings: Settings, *, has_pairs: bool = False) -> int:
        """Match `entries` to the stored records, and return how many need processing with `settings`.

        Raises:
            UsageError: The directory holds the results of an incompatible command, or a table that is not Venule's.
        """
        database, notices, task = self._database, self.tracked_files.notices, settings.task
        for other in self.open_store().tasks:
            if not (other.includes(task.name) or task.includes(other.name)):
                raise UsageError(
                    f"{database.directory} cannot hold both the results of venule {other.name} and venule "
                    f"{task.name}: choose another output directory"
                )
        for name in (layout.RESULTS_TABLE, *([layout.CHANGES_TABLE] if has_pairs else [])):
            self.tracked_files.check_not_foreign(name)
        # Both files describe the rows as they were before this run.
        import_user_columns(database, self.tracked_files)
        notices += import_exclusions(self.open_store())

        sufficient = {key for key, stored in database.load_settings().items() if stored.satisfies(settings)}
        reconciler = InputReconciler(database, self.output_files, sufficient, self._retry_failed, self._start_position)
        reconciler.reconcile(entries)
        for state, count in reconciler.withdrawn_counts.items():
            notices.append(
                f"{count:,} earlier result(s) left the table: {state}. They are kept in {layout.WITHDRAWN_TABLE} and "
                f"{layout.KEPT_DIRECTORY}/, and return if they are listed again. venule purge deletes them."
            )
        if reconciler.restored_count:
            notices.append(f"{reconciler.restored_count:,} result(s) returned from {layout.WITHDRAWN_TABLE}.")
        input_count = database.count_records("position >= ?", self._start_position)
        pending_count = database.count_records("position >= ? AND waiting", self._start_position)
        self._reused_counts["image"] = input_count - pending_count
        return pending_count

    def load_replaced_settings(self) -> dict[str, Settings]:
        """Return the settings of the results that this run will replace, by id."""
        query = "SELECT DISTINCT settings FROM records WHERE position >= ? AND waiting AND finished"
        settings = self._database.load_settings()
        return {key: settings[key] for (key,) in self._database.fetch_all(query, self._start_position)}

    def iter_pending_records(self) -> Iterator[Record]:
        """Yield this run's inputs that need processing."""
        return self._database.iter_records(f"{IS_IMAGE} AND position >= ? AND waiting", self._start_position)

    def save_image_result(
        self,
        record: Record,
        settings: Settings,
        rows: Sequence[StoredRow],
        output_checksums: Mapping[str, str],
        input_checksums: InputChecksums,
    ) -> None:
        """Install an input's `rows`, whose files are in the temporary directory with `output_checksums`."""
        database, entry = self._database, record.entry
        file_signature = get_file_signature(entry.source)
        if entry.source not in input_checksums and not file_signature and database.load_files(record):
            record.is_missing, record.is_pending = True, False  # it disappeared during the run
            with database.transaction():
                database.save_record(record)
            return
        checksums: dict[str, str | None] = {}
        for path, (signature, checksum) in input_checksums.items():
            database.save_input_checksum(path, signature, checksum)
            checksums[path] = checksum
        # A worker that crashed has reported no checksum, and its file must still be recognised in the next run.
        for path in {entry.source, *entry.list_mask_files()} - checksums.keys():
            checksums[path] = database.get_input_checksum(path)
        record.size, record.checksum = file_signature and file_signature[0], checksums[entry.source]
        record.signature, record.settings_id = entry.compute_signature(checksums), settings.compute_id()
        database.save_settings(record.settings_id, settings)
        self.output_files.install_result(record, rows, output_checksums)

    def register_planned_pairs(self) -> list[PairRow]:
        """Register every pair that the manifests imply, withdraw the others, and return those to compare."""
        database = self._database
        with database.transaction():
            database.set_property(PLANNED, "yes")
            pending_pairs = self._register_pairs(list(self.open_store().iter_pairs()), PLANNED)
            for record in database.iter_records(IS_LISTED_PAIR):
                if record.entry.source not in self._pair_identifiers:
                    self.output_files.withdraw_result(record, RecordState.REMOVED)
        replay_journal(database)
        return pending_pairs

    def register_named_pair(self, before: Path, after: Path) -> list[PairRow]:
        """Register the pair of two of this run's input files, and return it if it needs comparing.

        Raises:
            UsageError: A file holds several frames.
        """
        pair = self.open_store().load_pair_result(PairRow.from_images(*map(self._get_input_row, (before, after))))
        with self._database.transaction():
            return self._register_pairs([pair], None)

    def save_pair_result(self, pair: PairRow, rows: Sequence[StoredRow], output_checksums: Mapping[str, str]) -> None:
        """Install the result of a registered `pair`."""
        assert pair.record
        pair.record.signature = pair.signature
        self.output_files.install_result(pair.record, rows, output_checksums)

    def finish(self) -> dict[str, RowCounts]:
        """Write the tables, and return the counts of their rows.

        Returns:
            Counts for `image` (this run's inputs) and `earlier image`, and after pairs were registered for `pair`
            and `unpaired image`.
        """
        counts = {subject: RowCounts(reused_count=count) for subject, count in self._reused_counts.items()}
        counts |= {"unpaired image": RowCounts(), "earlier image": RowCounts()}

        def count_row(row: ResultRow) -> None:
            counts["image" if row.record.position >= self._start_position else "earlier image"].add_row(row.path, row)

        def count_pair(pair: PairRow) -> None:
            if pair.identifier in self._pair_identifiers:
                counts["pair" if pair.before else "unpaired image"].add_row(pair.after.path, pair)

        self.tracked_files.notices += import_exclusions(self.open_store())
        write_tables(self._database, self.tracked_files, on_row=count_row, on_pair=count_pair)
        return counts

    def abort(self) -> None:
        """Discard uncommitted changes and, if the inputs were registered, write the tables of what is finished."""
        self._database.connection.rollback()
        if self._reused_counts:
            with suppress(*STORAGE_ERRORS, VenuleError):  # on a full disk, only the database keeps the results
                write_tables(self._database, self.tracked_files)

    def _get_input_row(self, path: Path) -> ResultRow:
        source = escape_surrogates(str(path.parent.resolve() / path.name))
        condition = f"source = ? AND +position >= ? AND {IS_LISTED}"
        row, *other_frames = self.open_store().find_rows(condition, source, self._start_position)
        if other_frames:
            raise UsageError(f"{path} holds {len(other_frames) + 1} frames: save the one to compare as its own file")
        return row.without_measurements()

    def _register_pairs(self, pairs: Sequence[PairRow], manifest: str | None) -> list[PairRow]:
        database, pending_pairs, reused_count = self._database, [], 0
        for pair in pairs:
            self._pair_identifiers.add(pair.identifier)
            if manifest and not pair.is_comparable:
                continue
            if not (record := pair.record):
                name = pair.after.record.entry.name + (f"-{pair.after.frame}" if pair.after.frame else "")
                entry = InputEntry("", pair.identifier, database.allocate_name(name, PAIR_STAGE), manifest=manifest)
                database.save_record(record := Record(entry, database.get_next_position(), PAIR_STAGE))
            elif not manifest and record.entry.manifest:
                record.entry = replace(record.entry, manifest=None)  # a named pair outlasts any change of plan
                database.save_record(record)
            if pair.is_comparable and self._has_sufficient_result(pair):
                reused_count += 1
            elif pair.is_comparable and not any(row and row.record.is_missing for row in (pair.before, pair.after)):
                pending_pairs.append(replace(pair, record=record))
        self._reused_counts["pair"] = reused_count
        return pending_pairs

    def _has_sufficient_result(self, pair: PairRow) -> bool:
        if pair.is_outdated or not pair.record or (self._retry_failed and has_failed_row(self._database, pair.record)):
            return False
        required_files = set(COMPARE.files) if pair.files else set()
        return required_files <= pair.files.keys() and self.output_files.has_intact_files(pair.record)

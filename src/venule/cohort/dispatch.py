"""The stages of a run: each turns what is pending into requests, and saves the workers' responses."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from venule.cohort import error_log
from venule.cohort.job import Job
from venule.cohort.sync import list_pending_corrections
from venule.cohort.workers.executors import WorkerPool
from venule.cohort.workers.messages import Handler, WorkerRequest, WorkerResponse
from venule.store.pairs import PairRow
from venule.store.records import Record, Settings
from venule.store.run_writer import RunWriter


class Dispatcher:
    """Runs the stages of `job` on `pool`, and saves the results with `writer`."""

    def __init__(self, job: Job, writer: RunWriter, pool: WorkerPool) -> None:
        self._job, self._writer, self._pool = job, writer, pool

    def process_images(self, pending_count: int, jobs_by_settings: dict[str, Job]) -> None:
        """Process the pending inputs. One with an earlier result gets the job for that result's settings."""

        def build_requests() -> Iterator[WorkerRequest]:
            for record in self._writer.iter_pending_records():
                job = jobs_by_settings.get(record.settings_id or "", self._job)
                on_response = partial(self._save_image, record, job.to_settings())
                yield WorkerRequest(job, Handler.IMAGE, [vars(record.entry)], on_response)

        self._pool.process(pending_count, build_requests())

    def process_corrections(self) -> None:
        """Measure the corrections whose image was processed again, or that a review left pending."""
        rows = [row for row in list_pending_corrections(self._writer.open_store()) if not row.record.is_missing]
        requests = (
            WorkerRequest(self._job, Handler.CORRECTION, [row.to_json()], partial(self._log_errors, row.record))
            for row in rows
        )
        self._pool.process(len(rows), requests)

    def process_pairs(self, pairs: list[PairRow]) -> None:
        """Compare registered `pairs`."""

        def build_requests() -> Iterator[WorkerRequest]:
            store = self._writer.open_store()
            for pair in pairs:
                rows = (store.get_row_by_identifier(identifier) for identifier in pair.identifier.split(">"))
                arguments = [row.to_json() for row in rows if row]
                yield WorkerRequest(self._job, Handler.PAIR, arguments, partial(self._save_pair, pair))

        self._pool.process(len(pairs), build_requests())

    def _save_image(self, record: Record, settings: Settings, response: WorkerResponse) -> None:
        self._writer.save_image_result(
            record, settings, response.rows, response.output_checksums, response.input_checksums
        )
        self._log_errors(record, response)

    def _save_pair(self, pair: PairRow, response: WorkerResponse) -> None:
        self._writer.save_pair_result(pair, response.rows, response.output_checksums)
        self._log_errors(None, response)

    def _log_errors(self, record: Record | None, response: WorkerResponse) -> None:
        subject = f"the input with checksum {record.checksum}" if record else "a pair"
        for formatted_traceback in response.tracebacks:
            error_log.append_traceback(Path(self._job.output_directory), subject, formatted_traceback)

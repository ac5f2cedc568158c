"""What a worker does for each request: process an image, measure a correction, or compare a pair.

Result files go to the temporary directory, from which the main process installs them.
"""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from venule import reasons
from venule.cohort import error_log
from venule.cohort.job import Job
from venule.cohort.tasks import IMAGE_TASK_FUNCTIONS, TaskOutput, read_input_image
from venule.cohort.workers.messages import Handler, WorkerResponse
from venule.errors import PhotographError, StoppedError, UsageError
from venule.filesystem import compute_checksum, get_file_signature
from venule.imaging.reader import count_frames
from venule.store import layout
from venule.store.records import InputEntry, StoredRow
from venule.store.result_rows import ResultRow

MAX_FRAME_COUNT = 100


def handle_image(job: Job, entry_fields: dict[str, Any]) -> WorkerResponse:
    """Run the job's task on each frame of an input."""
    entry, response, frame_count = InputEntry(**entry_fields), WorkerResponse(), 0
    with _record_failure(response):
        if not entry.path:
            raise PhotographError("the manifest's row has no path", reasons.FILE_MISSING)
        for path in (entry.source, *entry.list_mask_files()):
            if (file_signature := get_file_signature(path)) and Path(path).is_file():
                with suppress(OSError):
                    response.input_checksums[path] = file_signature, compute_checksum(Path(path))
        if not 1 <= (count := count_frames(Path(entry.source))) <= MAX_FRAME_COUNT:
            raise PhotographError(
                f"the file holds {count} frames, and the limit is {MAX_FRAME_COUNT}", reasons.OVER_LIMIT
            )
        frame_count = count
    for frame in [None] if frame_count == 1 else range(1, frame_count + 1):
        with _record_failure(response, frame):
            output = IMAGE_TASK_FUNCTIONS[job.task_name](read_input_image(entry, frame), entry, job)
            _add_output(response, output, job, frame)
    return response


def handle_correction(job: Job, row_fields: dict[str, Any]) -> WorkerResponse:
    """Measure a row's correction, which stays flagged as pending if that fails."""
    from venule.cohort.correction_pipeline import measure_row

    with _record_failure(response := WorkerResponse()):
        measure_row(ResultRow.from_json(Path(job.output_directory), row_fields))
    return response


def handle_pair(job: Job, *row_fields: dict[str, Any]) -> WorkerResponse:
    """Compare two rows, the earlier first."""
    from venule.cohort.correction_pipeline import compare_rows

    with _record_failure(response := WorkerResponse()):
        before, after = (ResultRow.from_json(Path(job.output_directory), fields) for fields in row_fields)
        _add_output(response, compare_rows(before, after), job)
    return response


HANDLERS: Mapping[Handler, Callable[..., WorkerResponse]] = {
    Handler.IMAGE: handle_image,
    Handler.CORRECTION: handle_correction,
    Handler.PAIR: handle_pair,
}


@contextmanager
def _record_failure(response: WorkerResponse, frame: int | None = None) -> Iterator[None]:
    """Turn an exception into a failed row, unless it would fail every input alike."""
    try:
        yield
        return
    except StoppedError:
        raise
    except UsageError as error:  # such as a model that has been deleted
        raise StoppedError(str(error)) from error
    except PhotographError as error:
        reason = error.reason
    except MemoryError:
        reason = reasons.OUT_OF_MEMORY
    except Exception as error:
        response.tracebacks.append(error_log.format_traceback(error))
        reason = reasons.INTERNAL_ERROR.with_message(error_log.describe_internal_error(error))
    response.rows.append(StoredRow(reasons=(reason,), frame=frame))


def _add_output(response: WorkerResponse, output: TaskOutput, job: Job, frame: int | None = None) -> None:
    files = {}
    for name, content in output.contents.items():
        files[Path(name).stem] = path = f"{layout.TEMPORARY_DIRECTORY}/{uuid.uuid4().hex}.part{Path(name).suffix}"
        try:
            Path(job.output_directory, path).write_bytes(content)
        except OSError as error:
            raise StoppedError(f"cannot write to {job.output_directory}: {error.strerror}") from error
        response.output_checksums[path] = compute_checksum(content)
    response.rows.append(replace(output.row, files=files, frame=frame))

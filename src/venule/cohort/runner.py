"""One run of a command over a cohort: register the inputs, process what is pending, and write the tables."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from venule import reasons
from venule.cohort import error_log
from venule.cohort.discovery import InputDiscovery
from venule.cohort.dispatch import Dispatcher
from venule.cohort.job import Job, resolve_models
from venule.cohort.manifest import ManifestOptions, is_manifest
from venule.cohort.workers.executors import WorkerPool
from venule.errors import StoppedError, UsageError, VenuleError
from venule.imaging.pixel_scale import find_scale_error
from venule.store import layout
from venule.store.database import STORAGE_ERRORS
from venule.store.directory import open_for_writing
from venule.store.records import InputEntry
from venule.store.results import Results, RowCounts
from venule.store.run_writer import RunWriter
from venule.store.schema import COMPARE, IMAGE_TASKS, MEASURE, list_numeric_columns

type PathLike = str | os.PathLike[str]
type ProgressCallback = Callable[[int, int], None]

IMAGE_TASK_BY_COMMAND = IMAGE_TASKS | {COMPARE.name: MEASURE}


@dataclass(frozen=True)
class RunOptions:
    """The keyword parameters of `run` that every command has."""

    microns_per_pixel: float | None = None
    manifest_options: ManifestOptions = field(default_factory=ManifestOptions)
    device: str = "cpu"
    workers: int | None = None
    cluster: str | None = None
    timeout: float = 300
    retry_failed: bool = False
    on_progress: ProgressCallback = lambda completed_count, total_count: None


class RunReport(NamedTuple):
    """What `Results` says of a run, without the copy of its table."""

    table: Path
    numeric_columns: set[str]
    notices: list[str]
    counts: dict[str, RowCounts]


def run(
    command: str,
    photographs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    microns_per_pixel: float | None = None,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    encoding: str | None = None,
    device: str = "cpu",
    workers: int | None = None,
    cluster: str | None = None,
    timeout: float = 300,
    retry_failed: bool = False,
    on_progress: ProgressCallback = lambda completed_count, total_count: None,
    **options: Any,
) -> Results:
    """Run a command on a cohort, reusing the results that `out` already holds.

    Args:
        command: `segment`, `measure`, `enhance` or `compare`.
        photographs: Image files, directories to search recursively, or manifests. `compare` takes manifests with the
            columns `id` and `visit`, or two images with the earlier first.
        out: The output directory.
        microns_per_pixel: The scale of images for which no manifest gives one. It overrides a DICOM header's.
        columns: A manifest's own headings by standard name, as in `{"id": "record_id"}`.
        root: The base of a manifest's relative paths. By default it is the manifest's directory.
        encoding: The text encoding of CSV manifests. By default it is UTF-8.
        device: `cpu` or `cuda`.
        workers: The number of worker processes. By default there is one for each available core.
        cluster: The address of a Dask scheduler whose workers process the images.
        timeout: The seconds after which an input fails.
        retry_failed: Whether to process unchanged inputs that failed before.
        on_progress: Called with the numbers of completed and of all requests, for each stage of the run.
        **options: The command's own options, such as `model="fast"` or `segments=True`.

    Returns:
        The rows of `results.csv`, or for `compare` of `changes.csv`. An image that fails is a row, not an exception.

    Raises:
        UsageError: An argument is invalid, or `out` is in use or holds incompatible results.
        StoppedError: The run could not continue. Calling again resumes it.
    """
    paths = [photographs] if isinstance(photographs, str | os.PathLike) else photographs
    manifest_options = ManifestOptions(encoding, columns or {}, Path(root) if root else None)
    run_options = RunOptions(
        microns_per_pixel, manifest_options, device, workers, cluster, timeout, retry_failed, on_progress
    )
    return Results.from_file(*execute_run(command, list(map(Path, paths)), Path(out), run_options, options))


def execute_run(
    command: str, inputs: Sequence[Path], output_directory: Path, options: RunOptions, task_options: Mapping[str, Any]
) -> RunReport:
    """Do what `run` does, in memory that does not grow with the table."""
    output_directory, has_pairs = output_directory.resolve(), command == COMPARE.name
    _check_arguments(command, inputs, options, task_options)
    task = IMAGE_TASK_BY_COMMAND[command]
    models = resolve_models(task, task_options, "cpu" if options.cluster else options.device)
    optional_files = [column for column in task.optional_files if task_options.get(column)]
    job = Job(task.name, str(output_directory), models, optional_files, options.device, timeout=options.timeout)
    discovery = InputDiscovery(inputs, output_directory, options.manifest_options)
    entries = _apply_default_scale(discovery, options.microns_per_pixel)
    if (first_entry := next(entries, None)) is None:
        raise UsageError(f"no images were found in {', '.join(map(str, inputs))}")
    if has_pairs and first_entry.manifest:
        _check_pairing_columns(first_entry)

    with (
        open_for_writing(output_directory, is_run=True) as database,
        WorkerPool(options.device, options.workers, options.cluster, options.on_progress) as pool,
    ):
        writer = RunWriter(database, retry_failed=options.retry_failed)
        dispatcher = Dispatcher(job, writer, pool)
        try:
            pending_count = writer.register_inputs(
                chain([first_entry], entries), job.to_settings(), has_pairs=has_pairs
            )
            dispatcher.process_images(pending_count, _extend_job(job, writer))
            dispatcher.process_corrections()
            if has_pairs:
                if first_entry.manifest:
                    pairs = writer.register_planned_pairs()
                else:
                    pairs = writer.register_named_pair(inputs[0], inputs[1])
                dispatcher.process_pairs(pairs)
            counts = writer.finish()
        except BaseException as error:
            writer.abort()
            if isinstance(error, Exception) and not isinstance(error, (VenuleError, *STORAGE_ERRORS)):
                error_log.append_traceback(output_directory, f"venule {command}", error_log.format_traceback(error))
                raise StoppedError(error_log.describe_internal_error(error)) from error
            raise
        table, tasks = (COMPARE.table, [COMPARE]) if has_pairs else (task.table, writer.open_store().tasks)
    notices = [*discovery.notices, *writer.tracked_files.notices, *_build_notices(writer, counts)]
    subjects = ("image", "pair", "unpaired image") if has_pairs else ("image",)
    numeric_columns = {"frame", *list_numeric_columns(tasks, table)}
    return RunReport(output_directory / table, numeric_columns, notices, {name: counts[name] for name in subjects})


def _check_arguments(
    command: str, inputs: Sequence[Path], options: RunOptions, task_options: Mapping[str, Any]
) -> None:
    if not (task := IMAGE_TASK_BY_COMMAND.get(command)):
        raise UsageError(f"there is no command '{command}': choose one of {', '.join(sorted(IMAGE_TASK_BY_COMMAND))}")
    known_options = [*task.models, *task.optional_files]
    if unknown_options := ", ".join(sorted(task_options.keys() - known_options)):
        raise UsageError(f"{command} has no option {unknown_options}: choose from {', '.join(known_options)}")
    if options.microns_per_pixel is not None and (message := find_scale_error(options.microns_per_pixel)):
        raise UsageError(message)
    if options.workers is not None and options.workers < 1:
        raise UsageError(f"`workers` must be at least 1, got {options.workers}")
    if not options.timeout > 0:
        raise UsageError(f"`timeout` must be above 0 seconds, got {options.timeout}")
    if not any(path.exists() for path in inputs):
        raise UsageError(f"{inputs[0]} does not exist" if inputs else "`photographs` is empty")
    is_image_pair = len(inputs) == 2 and not any(path.is_dir() or is_manifest(path) for path in inputs)
    if command == COMPARE.name and not (is_image_pair or all(map(is_manifest, inputs))):
        raise UsageError("compare takes two images, the earlier first, or a manifest with the columns id and visit")


def _check_pairing_columns(entry: InputEntry) -> None:
    if missing_columns := " or ".join(column for column in ("id", "visit") if column not in entry.carried):
        raise UsageError(
            f"{entry.manifest} has no column {missing_columns}: compare needs id, the participant, and visit, a number "
            "or a date. Name other headings with --column, as in --column id=record_id"
        )


def _apply_default_scale(entries: Iterable[InputEntry], microns_per_pixel: float | None) -> Iterator[InputEntry]:
    for entry in entries:
        needs_scale = microns_per_pixel is not None and not entry.scale_source
        yield replace(entry, microns_per_pixel=microns_per_pixel, scale_source="option") if needs_scale else entry


def _extend_job(job: Job, writer: RunWriter) -> dict[str, Job]:
    """Return the job for each settings id whose results are replaced, and keep the table if they will differ."""
    replaced_settings = writer.load_replaced_settings()
    jobs = {settings_id: job.extend_to(settings) for settings_id, settings in replaced_settings.items()}
    will_differ = any(settings.basis != jobs[key].to_settings().basis for key, settings in replaced_settings.items())
    if will_differ and Path(job.output_directory, layout.RESULTS_TABLE).exists():
        writer.tracked_files.keep_copy(layout.RESULTS_TABLE, "had results of another version or model")
    return jobs


def _build_notices(writer: RunWriter, counts: Mapping[str, RowCounts]) -> Iterator[str]:
    reason_counts = counts["image"].reason_codes + counts["earlier image"].reason_codes
    if skipped_paths := writer.output_files.skipped_paths:
        yield (
            f"{len(skipped_paths):,} file(s) that you changed or named, such as {skipped_paths[0]}, are left as they "
            "are. Venule's lie beside them, with @venule in their names. Yours are measured if a manifest names them."
        )
    if count := counts["earlier image"].statuses.total():
        yield f"The table also keeps {count:,} earlier row(s)."
    if count := reason_counts[reasons.OTHER_SETTINGS.code]:
        yield f"{count:,} row(s) were made with other settings, and are flagged until they are processed again."
    if count := reason_counts[reasons.INPUT_NOT_FOUND.code]:
        yield f"The input of {count:,} row(s) was not found. Their results are kept."
    for reason in (reasons.ACCEPTANCE_OUTDATED, reasons.CORRECTION_CONFLICT):
        if count := reason_counts[reason.code]:
            yield f"{count:,} row(s) have the reason {reason.code}: {reason.sentence}."
    if reason_counts[reasons.NO_SCALE.code]:
        yield "Lengths in microns are missing where no scale is known: see --microns-per-pixel."

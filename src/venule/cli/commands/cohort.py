"""The commands that process a cohort: `segment`, `measure`, `compare` and `enhance`."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from venule.cli import options
from venule.cli.terminal import ExitCode, print_message, show_progress
from venule.errors import StoppedError, UsageError
from venule.models.registry import ARTERY_VEIN_MODEL, DEFAULT_MODEL, DISC_MODEL, LANDMARK_MODEL, RESTORATION_MODEL

if TYPE_CHECKING:
    from venule.cohort.runner import RunReport

RESUME_HINT = "Finished results are kept: run the same command to resume."


def segment(
    photos: options.Inputs,
    out: options.OutputDirectory,
    model: options.VesselModel = DEFAULT_MODEL,
    probability: options.Probability = False,
    dicom_seg: options.DicomSeg = False,
    microns_per_pixel: options.Scale = None,
    columns: options.Columns = None,
    root: options.Root = None,
    encoding: options.Encoding = None,
    device: options.DeviceName = options.Device.cpu,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    timeout: options.Timeout = 300,
    retry_failed: options.RetryFailed = False,
) -> None:
    """Write vessel masks, overlays and results.csv."""
    _run_cohort("segment", **locals())


def measure(
    photos: options.Inputs,
    out: options.OutputDirectory,
    model: options.VesselModel = DEFAULT_MODEL,
    artery_vein_model: options.ArteryVeinModel = ARTERY_VEIN_MODEL,
    landmark_model: options.LandmarkModel = LANDMARK_MODEL,
    disc_model: options.DiscModel = DISC_MODEL,
    segments: Annotated[
        bool, typer.Option("--segments", help="Also write a table of vessel segments for each image.")
    ] = False,
    probability: options.Probability = False,
    dicom_seg: options.DicomSeg = False,
    microns_per_pixel: options.Scale = None,
    columns: options.Columns = None,
    root: options.Root = None,
    encoding: options.Encoding = None,
    device: options.DeviceName = options.Device.cpu,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    timeout: options.Timeout = 300,
    retry_failed: options.RetryFailed = False,
) -> None:
    """As segment, plus anatomy and biomarkers.

    To measure your own masks, list them in a manifest's columns vessels_mask, artery_vein_mask (or artery_mask with
    vein_mask), disc_mask or cup_mask.
    """
    _run_cohort("measure", **locals())


def compare(
    photos: Annotated[list[Path], typer.Argument(help="BEFORE AFTER, or a manifest with the columns id and visit.")],
    out: options.OutputDirectory,
    model: options.VesselModel = DEFAULT_MODEL,
    artery_vein_model: options.ArteryVeinModel = ARTERY_VEIN_MODEL,
    landmark_model: options.LandmarkModel = LANDMARK_MODEL,
    disc_model: options.DiscModel = DISC_MODEL,
    segments: Annotated[
        bool, typer.Option("--segments", help="Also write a table of vessel segments for each image.")
    ] = False,
    microns_per_pixel: options.Scale = None,
    columns: options.Columns = None,
    root: options.Root = None,
    encoding: options.Encoding = None,
    device: options.DeviceName = options.Device.cpu,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    timeout: options.Timeout = 300,
    retry_failed: options.RetryFailed = False,
) -> None:
    """Measure how each eye has changed since its first visit."""
    _run_cohort("compare", **locals())


def enhance(
    photos: options.Inputs,
    out: options.OutputDirectory,
    method: Annotated[
        str, typer.Option(help="esdiff, classical (illumination correction and CLAHE), or an esdiff training run.")
    ] = RESTORATION_MODEL,
    microns_per_pixel: options.Scale = None,
    columns: options.Columns = None,
    root: options.Root = None,
    encoding: options.Encoding = None,
    device: options.DeviceName = options.Device.cpu,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    timeout: options.Timeout = 300,
    retry_failed: options.RetryFailed = False,
) -> None:
    """Restore dark, hazy or blurred images, for viewing.

    A restored image can lose or gain small signs: grade and measure the original.
    """
    _run_cohort("enhance", **locals())


def _run_cohort(
    command: str,
    photos: Sequence[Path],
    out: Path,
    microns_per_pixel: float | None,
    columns: Sequence[str] | None,
    root: Path | None,
    encoding: str | None,
    device: options.Device,
    workers: int | None,
    cluster: str | None,
    timeout: float,
    retry_failed: bool,
    **task_options: Any,
) -> None:
    start_time = time.monotonic()
    try:
        from venule.cohort.manifest import ManifestOptions
        from venule.cohort.runner import RunOptions, execute_run

        manifest_options = ManifestOptions(encoding, _parse_column_options(columns or ()), root)
        with show_progress("Processing") as on_progress:
            run_options = RunOptions(
                microns_per_pixel, manifest_options, device.value, workers, cluster, timeout, retry_failed, on_progress
            )
            report = execute_run(command, photos, out, run_options, task_options)
    except KeyboardInterrupt:
        print_message(f"Stopped. {RESUME_HINT}", error=True)
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    except StoppedError as error:
        raise StoppedError(f"{error}. {RESUME_HINT}") from error
    _print_report(report, time.monotonic() - start_time)
    print_message(f"Table: {out / report.table.name}\nOverlays: {out / 'overlay'}\nTo check them: venule review {out}")
    if any(counts.statuses["failed"] for counts in report.counts.values()):
        raise typer.Exit(ExitCode.FAILED_ROWS)


def _parse_column_options(values: Iterable[str]) -> dict[str, str]:
    headings: dict[str, str] = {}
    for value in values:
        name, _, heading = (part.strip() for part in value.partition("="))
        if not (name and heading):
            raise UsageError(f"--column must be NAME=HEADING, as in id=record_id, got '{value}'")
        if headings.setdefault(name, heading) != heading:
            raise UsageError(f"--column gives both '{headings[name]}' and '{heading}' for {name}: keep one")
    return headings


def _print_report(report: RunReport, elapsed_seconds: float) -> None:
    for subject, counts in report.counts.items():
        total = counts.statuses.total()
        heading = f"{total:,} {subject}{'s' * (total != 1)}"
        if subject == "unpaired image":
            if causes := ", ".join(f"{count:,} {code}" for code, count in counts.reason_codes.most_common()):
                print_message(f"{heading}: {causes}")
            continue
        duration = f" in {elapsed_seconds:.1f} s" if subject == "image" else ""
        reused = f" ({counts.reused_count:,} already done)" if counts.reused_count else ""
        statuses = ", ".join(f"{counts.statuses[status]:,} {status}" for status in ("ok", "flagged", "failed"))
        print_message(f"{heading}{duration}{reused}: {statuses}")
        for path, message in counts.failures:
            print_message(f"  {path}: {message}")
    for notice in report.notices:
        print_message(notice)

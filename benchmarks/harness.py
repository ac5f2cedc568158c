"""Locate the public datasets, and run commands while recording wall time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

import venule

CLASSIC_DATASETS = ("DRIVE", "CHASE_DB1", "STARE")
POLL_INTERVAL_SECONDS = 0.25


class RunMetrics(NamedTuple):
    """A run's wall time, and the peak resident set size of its main process and of its largest worker."""

    seconds: float
    main_megabytes: float
    worker_megabytes: float


def get_dataset_path(name):
    if "VENULE_DATA" not in os.environ:
        sys.exit("This benchmark needs the public datasets: set VENULE_DATA to their directory.")
    return Path(os.environ["VENULE_DATA"]).resolve() / name


def collect_result_rows(command, inputs):
    with tempfile.TemporaryDirectory() as output_directory:
        return list(venule.run(command, inputs, output_directory))


def build_command(*arguments):
    return [sys.executable, "-m", "venule", *map(str, arguments)]


def time_command(*arguments):
    """Return the wall time, in seconds, of `venule` with `arguments`."""
    start_time = time.perf_counter()
    subprocess.run(build_command(*arguments), stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start_time


def read_peak_megabytes(pid):
    """Return a process's peak resident set size, as Linux records it."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def run_cohort(*arguments, output_directory=None):
    """Run a cohort command and return its `RunMetrics`. The default `output_directory` is a temporary one."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        command = build_command(*arguments, "-o", output_directory or temporary_directory)
        start_time, peaks_by_pid = time.perf_counter(), {}
        main_process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while True:
            with suppress(psutil.Error, OSError, IndexError):  # a process may exit while it is read
                for process in (main_process, *main_process.children()):
                    peaks_by_pid[process.pid] = read_peak_megabytes(process.pid)
            with suppress(psutil.TimeoutExpired):
                main_process.wait(POLL_INTERVAL_SECONDS)
                break
        seconds = time.perf_counter() - start_time
        return RunMetrics(seconds, peaks_by_pid.pop(main_process.pid), max(peaks_by_pid.values(), default=0))

"""Running the `venule` command in a subprocess, and reading its outputs."""

import csv
import signal
import subprocess
import sys
import time

import numpy as np
from PIL import Image

CLI_COMMAND = [sys.executable, "-m", "venule"]


def run_cli(*arguments, expected_status=0, **options):
    command = [*CLI_COMMAND, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=280, **options)
    assert process.returncode == expected_status, process.stdout + process.stderr
    assert "Traceback" not in process.stderr
    return process


def start_cli(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    # A shell's background job ignores SIGINT, and a child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen([*CLI_COMMAND, *map(str, arguments)], text=True, **pipes, **options)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition did not hold within {timeout} s"
        time.sleep(0.02)


def read_csv_rows(path):
    """Return the rows of a CSV file, or of `results.csv` if `path` is a directory."""
    with (path / "results.csv" if path.is_dir() else path).open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def snapshot_directory(directory):
    """Return the content of every file outside `.venule`, by relative path."""
    files = (path for path in directory.rglob("*") if path.is_file() and ".venule" not in path.parts)
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}

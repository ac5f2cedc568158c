import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from tests.cli_helpers import run_cli, snapshot_directory, start_cli, wait_until


@pytest.fixture
def cluster(tmp_path):
    """The address of a Dask scheduler on loopback, and the processes of its two workers."""
    scheduler_file = tmp_path / "scheduler.json"
    with ExitStack() as stack:

        def start_dask(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", scheduler_file]
            command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True))
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--port", "0")
        workers = [start_dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        yield json.loads(scheduler_file.read_text())["address"], workers


def test_cluster_that_loses_a_worker_gives_the_local_result(write_images, output_directory, tmp_path, cluster):
    address, workers = cluster
    images = write_images(*(f"{index}.jpg" for index in range(14)))
    with start_cli("segment", images, "-o", output_directory, "--cluster", address) as process:
        wait_until(lambda: len(list(output_directory.glob("vessels/*"))) >= 4)
        os.killpg(workers[0].pid, signal.SIGKILL)
        assert "14 ok" in process.communicate(timeout=200)[0]
    assert psutil.Process(workers[1].pid).children() == []
    run_cli("segment", images, "-o", tmp_path / "local")
    assert snapshot_directory(output_directory) == snapshot_directory(tmp_path / "local")

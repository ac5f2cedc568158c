"""Running each request in a worker process that may crash or hang without ending the run.

`Supervisor.process_request` blocks, so any executor can parallelise it: threads on one machine, or Dask's workers on
many. The standard process pools cannot end one task that hangs, and cannot start within a Dask worker.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from venule import reasons
from venule.cohort.job import Job
from venule.cohort.workers.messages import Handler, WorkerResponse
from venule.errors import StoppedError

WORKER_MODULE = "venule.cohort.workers.worker"
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
"""glibc otherwise returns each large array to the system, and the next image waits for new pages."""
START_TIMEOUT_SECONDS = 300
MAX_ATTEMPT_COUNT = 2
"""A worker that dies may have been killed from outside, so its input is tried again."""


class WorkerDiedError(Exception):
    """A worker process ended before it responded."""


class WorkerProcess:
    """A subprocess that responds to each line of JSON with another.

    Attributes:
        thread_count: The threads that it is initialised with.
        is_initialised: Whether it has responded to its first request, which only starts it.
    """

    def __init__(self, thread_count: int) -> None:
        self.thread_count, self.is_initialised = thread_count, False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", WORKER_MODULE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # decoders write there, and may quote a header
            env=os.environ | MALLOC_ENVIRONMENT | SINGLE_THREAD_ENVIRONMENT,
            start_new_session=True,  # the main process handles Ctrl-C
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # likewise, on Windows
        )

    def send_request(self, request: dict[str, Any], timeout: float) -> Any:
        """Return the response to `request`.

        Raises:
            TimeoutError: There was none within `timeout` seconds, and the process was killed.
            WorkerDiedError: The process ended.
            StoppedError: The worker reported an error that would affect every input.
        """
        assert self._process.stdin
        assert self._process.stdout
        has_timed_out = threading.Event()

        def kill_on_timeout() -> None:
            has_timed_out.set()
            self.kill()

        timer = threading.Timer(timeout, kill_on_timeout)
        timer.daemon = True
        timer.start()
        try:
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
            message = json.loads(self._process.stdout.readline())
        except (OSError, ValueError) as error:
            raise TimeoutError if has_timed_out.is_set() else WorkerDiedError from error
        finally:
            timer.cancel()
        if "error" in message:
            raise StoppedError(message["error"])
        return message["response"]

    def kill(self) -> None:
        """End the process. Any thread may call this."""
        self._process.kill()

    def close(self) -> None:
        """End the process, close its pipes and wait for it."""
        self.kill()
        with suppress(OSError), self._process:
            pass


class Supervisor:
    """The worker processes of one run on one machine. Each calling thread gets its own."""

    def __init__(self) -> None:
        self._lock, self._is_terminated = threading.Lock(), False
        self._idle_workers: list[WorkerProcess] = []
        self._busy_workers: set[WorkerProcess] = set()

    def process_request(self, job: Job, handler: Handler, arguments: list[Any]) -> WorkerResponse:
        """Return a worker's response, which is a failed row if the worker times out or dies twice.

        Raises:
            StoppedError: No worker can start, the supervisor was terminated, or a worker reported a general error.
        """
        for _ in range(MAX_ATTEMPT_COUNT):
            worker, is_reusable = self._acquire_worker(job.thread_count), False
            try:
                if not worker.is_initialised:
                    worker.send_request({"job": vars(job)}, START_TIMEOUT_SECONDS)
                    worker.is_initialised = True
                response = worker.send_request(
                    {"job": vars(job), "handler": handler, "arguments": arguments}, job.timeout
                )
                is_reusable = True
                return WorkerResponse.from_json(response)
            except (WorkerDiedError, TimeoutError) as error:
                self._check_not_terminated()
                if isinstance(error, TimeoutError) and worker.is_initialised:
                    detail = f"no result within {job.timeout:g} seconds"
                    return WorkerResponse.from_failure(reasons.TIMED_OUT.with_detail(detail))
            finally:
                self._release_worker(worker, is_reusable)
        if not worker.is_initialised:
            raise StoppedError("a worker process cannot start: check that Venule is installed and memory is free")
        return WorkerResponse.from_failure(reasons.CRASHED)

    def terminate_workers(self) -> None:
        """End every worker, and make current and later requests raise `StoppedError`."""
        with self._lock:
            self._is_terminated = True
            for worker in self._busy_workers:
                worker.kill()
            while self._idle_workers:
                self._idle_workers.pop().close()

    def _check_not_terminated(self) -> None:
        if self._is_terminated:
            raise StoppedError("the run was stopped")

    def _acquire_worker(self, thread_count: int) -> WorkerProcess:
        with self._lock:
            self._check_not_terminated()
            if worker := next((idle for idle in self._idle_workers if idle.thread_count == thread_count), None):
                self._idle_workers.remove(worker)
            self._busy_workers.add(worker := worker or WorkerProcess(thread_count))
            return worker

    def _release_worker(self, worker: WorkerProcess, is_reusable: bool) -> None:
        with self._lock:
            self._busy_workers.remove(worker)
            if is_reusable and not self._is_terminated:
                self._idle_workers.append(worker)
            else:
                worker.close()

"""The worker process, which reads a line of JSON for each request and writes one for each response."""

import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import cv2

from venule.cohort.job import Job
from venule.cohort.workers.handlers import HANDLERS
from venule.errors import StoppedError, VenuleError
from venule.store import layout

PARENT_POLL_SECONDS = 1


def main() -> None:
    """Serve requests until standard input closes or the parent process ends."""
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's output must not be read as a response
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    # Only this thread reads, and only between requests: on Windows, importing SciPy hangs while another thread reads.
    for line in sys.stdin.buffer:
        try:
            message = {"response": _handle_request(json.loads(line))}
        except VenuleError as error:
            message = {"error": str(error)}
        print(json.dumps(message), file=responses, flush=True)


def _handle_request(request: dict[str, Any]) -> Any:
    job = Job(**request["job"])
    if "handler" in request:
        return HANDLERS[request["handler"]](job, *request["arguments"]).to_json()
    if not layout.is_output_directory(Path(job.output_directory)):
        raise StoppedError(f"a worker cannot see {job.output_directory}: every machine must mount it at that path")
    cv2.setNumThreads(job.thread_count)
    return None


def _exit_with_parent(parent_id: int) -> None:
    """A worker that hangs would otherwise outlive a run that was killed."""
    while os.getppid() == parent_id:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    main()

"""Keeping a bounded number of requests in flight, on this machine's cores or on a Dask cluster."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from venule.cohort.workers.messages import WorkerRequest, WorkerResponse
from venule.cohort.workers.supervisor import Supervisor
from venule.errors import StoppedError, require_extra
from venule.system import count_available_cores

CAPACITY_REFRESH_SECONDS = 5
GPU_WORKER_COUNT = 2
"""Each holds a copy of the models in GPU memory."""


class Backend(NamedTuple):
    """`submit` takes the arguments of `Supervisor.process_request`. `get_capacity` says how many to keep in flight."""

    submit: Callable[..., Future[WorkerResponse]]
    get_capacity: Callable[[], int]


class WorkerPool(ExitStack):
    """The workers of a run, which start with its first request and serve all of its stages.

    Args:
        device: `cpu` or `cuda`, which sets the default for `worker_count`.
        worker_count: The number of local worker processes.
        cluster_address: The address of a Dask scheduler to use instead.
        on_progress: Called with the numbers of completed and of all requests of a stage.
    """

    def __init__(
        self,
        device: str,
        worker_count: int | None,
        cluster_address: str | None,
        on_progress: Callable[[int, int], None],
    ) -> None:
        super().__init__()
        self._cluster_address, self._on_progress = cluster_address, on_progress
        self._worker_count = worker_count or (count_available_cores() if device == "cpu" else GPU_WORKER_COUNT)
        self._backend: Backend | None = None

    def process(self, request_count: int, requests: Iterator[WorkerRequest]) -> None:
        """Run `requests`, of which there are `request_count`, and call each one's `on_response` as it completes.

        Raises:
            StoppedError: The workers cannot continue.
        """
        if not request_count:
            return
        self._backend = self._backend or self._start_backend()
        # With fewer requests than cores, each worker uses the cores that would be idle.
        thread_count = 1 if self._cluster_address else max(1, self._worker_count // request_count)
        requests = (request._replace(job=replace(request.job, thread_count=thread_count)) for request in requests)
        self._on_progress(0, request_count)
        for completed_count, (request, response) in enumerate(_iter_completed(self._backend, requests), start=1):
            request.on_response(response)
            self._on_progress(completed_count, request_count)

    def _start_backend(self) -> Backend:
        if not self._cluster_address:
            return self.enter_context(_open_local_backend(self._worker_count))
        with require_extra("cluster"):
            from venule.cohort.workers.cluster import open_cluster_backend
        return self.enter_context(open_cluster_backend(self._cluster_address))


def _iter_completed(
    backend: Backend, requests: Iterator[WorkerRequest]
) -> Iterator[tuple[WorkerRequest, WorkerResponse]]:
    in_flight: dict[Future[WorkerResponse], WorkerRequest] = {}
    capacity, refreshed_at = backend.get_capacity(), time.monotonic()
    while (batch := list(islice(requests, max(0, capacity - len(in_flight))))) or in_flight:
        try:
            if time.monotonic() - refreshed_at > CAPACITY_REFRESH_SECONDS:
                capacity, refreshed_at = backend.get_capacity(), time.monotonic()
            in_flight |= {backend.submit(request.job, request.handler, request.arguments): request for request in batch}
            completed = wait(in_flight, CAPACITY_REFRESH_SECONDS, FIRST_COMPLETED).done
            # Successes go first, so that they are saved even if another request stops the run.
            for future in sorted(completed, key=lambda future: future.exception() is not None):
                yield in_flight.pop(future), future.result()
        except StoppedError:
            raise
        except (Exception, CancelledError) as error:  # the scheduler has ended, or its workers lack Venule
            raise StoppedError(f"the workers cannot continue: {error!r}") from error


@contextmanager
def _open_local_backend(worker_count: int) -> Iterator[Backend]:
    supervisor = Supervisor()
    with ThreadPoolExecutor(worker_count) as executor:
        try:
            yield Backend(
                lambda *request: executor.submit(supervisor.process_request, *request), lambda: worker_count + 1
            )
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
            supervisor.terminate_workers()

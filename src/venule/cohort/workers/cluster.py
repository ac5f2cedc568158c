"""Running requests on a Dask cluster, where a plugin gives each Dask worker the run's `Supervisor`."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from distributed import Client, Worker, WorkerPlugin, get_worker

from venule.cohort.workers.executors import Backend
from venule.cohort.workers.messages import WorkerResponse
from venule.cohort.workers.supervisor import Supervisor
from venule.errors import UsageError

CONNECT_TIMEOUT_SECONDS = 15


class SupervisorPlugin(WorkerPlugin):
    """Owns one run's worker processes on a Dask worker, including one that joins during the run."""

    def setup(self, worker: Worker) -> None:
        """Create the supervisor, which starts no process before its first request."""
        self.supervisor = Supervisor()

    def teardown(self, worker: Worker) -> None:
        """End the worker processes."""
        self.supervisor.terminate_workers()


@contextmanager
def open_cluster_backend(address: str) -> Iterator[Backend]:
    """Yield a backend that submits requests to the Dask scheduler at `address`.

    Raises:
        UsageError: No scheduler responds there.
    """
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"no Dask scheduler responds at {address}: {error}") from error
    with client:
        plugin_name, executor = f"venule-{uuid.uuid4().hex}", client.get_executor(pure=False)
        try:
            client.register_plugin(SupervisorPlugin(), name=plugin_name)
        except Exception as error:
            raise UsageError(f"the Dask cluster at {address} cannot load Venule: {error!r}") from error
        try:
            # Workers join and leave, and a scheduler stalls if it is given a whole cohort at once.
            submit = partial(executor.submit, _process_request, plugin_name)
            yield Backend(submit, lambda: 2 * sum(client.nthreads().values()) + 2)
        finally:
            with suppress(Exception):  # the scheduler may have ended
                executor.shutdown(wait=False)
                client.unregister_worker_plugin(plugin_name)


def _process_request(plugin_name: str, *arguments: Any) -> WorkerResponse:
    plugin: Any = get_worker().plugins[plugin_name]
    return plugin.supervisor.process_request(*arguments)

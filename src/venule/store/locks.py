"""Locks between the processes that use one output directory."""

import errno
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

from venule.errors import UsageError
from venule.store import layout

UNSUPPORTED_LOCK_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
BUSY_TIMEOUT_SECONDS = 600
CORRECTIONS_TIMEOUT_SECONDS = 60


class BusyError(UsageError):
    """Another process is writing to the output directory."""


@contextmanager
def lock_database(output_directory: Path, *, is_run: bool) -> Iterator[None]:
    """Hold the exclusive right to change the run database and the tables.

    Args:
        output_directory: The output directory, which is created if necessary.
        is_run: Whether to wait for a process that only rewrites the tables. No caller waits for a run.

    Raises:
        BusyError: Another process has that right.
    """
    (output_directory / layout.STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    timeouts = {"lock": 0, "tables.lock": BUSY_TIMEOUT_SECONDS} if is_run else {"tables.lock": 0}
    with ExitStack() as stack:
        for name, timeout in timeouts.items():
            _acquire_lock(stack, output_directory, name, timeout, "another run")
        yield


@contextmanager
def lock_corrections(output_directory: Path) -> Iterator[None]:
    """Hold the exclusive right to edit corrections, which a run does not need. A thread may nest it.

    Raises:
        BusyError: Another process has held it for `CORRECTIONS_TIMEOUT_SECONDS`.
    """
    with ExitStack() as stack:
        name, timeout = "review.lock", CORRECTIONS_TIMEOUT_SECONDS
        _acquire_lock(stack, output_directory, name, timeout, "another review", is_reentrant=True)
        yield


def supports_locks(output_directory: Path) -> bool:
    """Return whether the file system has locks, which Lustre and some NFS mounts lack."""
    if sys.platform == "win32":
        return True
    import fcntl

    with (output_directory / layout.STATE_DIRECTORY / "probe").open("a+") as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_SH)
            fcntl.lockf(probe, fcntl.LOCK_SH)
        except OSError as error:
            if error.errno in UNSUPPORTED_LOCK_ERRNOS:
                return False
            raise
    return True


def _acquire_lock(
    stack: ExitStack, output_directory: Path, name: str, timeout: float, holder: str, *, is_reentrant: bool = False
) -> None:
    path = output_directory / layout.STATE_DIRECTORY / name
    is_native = supports_locks(output_directory)
    lock_class, lock_path = (FileLock, str(path)) if is_native else (SoftFileLock, f"{path}.soft")
    try:
        stack.enter_context(lock_class(lock_path, timeout=timeout, is_singleton=is_reentrant))
    except Timeout:
        hint = "" if is_native else f". If none is, delete {lock_path}"
        raise BusyError(f"{holder} is writing to {output_directory}: wait for it to finish{hint}") from None

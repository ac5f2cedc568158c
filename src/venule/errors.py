"""Exceptions that a user can act on. Each message names the cause and, where there is one, the fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from venule.reasons import UNREADABLE, Reason


class VenuleError(Exception):
    """The base class of every exception that Venule raises deliberately."""


class PhotographError(VenuleError):
    """One image or mask cannot be read or analysed.

    Attributes:
        reason: The `Reason` that a cohort run records for it, with the exception's message.
    """

    def __init__(self, message: str, reason: Reason = UNREADABLE) -> None:
        super().__init__(message)
        self.reason = reason.with_message(message)


class UsageError(VenuleError):
    """An argument is invalid, such as a model, device, dataset, recipe or directory."""


class CorruptDatabaseError(UsageError):
    """An output directory's run database is missing or corrupt. `venule.recover` rebuilds it."""


class StoppedError(VenuleError):
    """A run cannot continue. The results that it completed are kept."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` in the block to a `UsageError` that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"this needs Venule's '{extra}' extra ({error.name} is not installed): "
            f'in Venule\'s source directory, run pip install ".[{extra}]"'
        ) from error

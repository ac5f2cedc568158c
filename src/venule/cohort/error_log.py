"""The log of internal errors. It omits file names and exception messages, because either may name a patient."""

import platform
import traceback
from datetime import UTC, datetime
from pathlib import Path, PurePath

from venule import __version__
from venule.store import layout


def format_traceback(error: BaseException) -> str:
    """Return the code locations and the type of `error` and of its causes."""
    lines = [
        f"  {'/'.join(PurePath(frame.filename).parts[-2:])}, line {frame.lineno}, in {frame.name}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
    ]
    cause = error.__cause__ or error.__context__
    return "\n".join([*([format_traceback(cause), "which led to"] if cause else []), *lines, type(error).__qualname__])


def append_traceback(output_directory: Path, subject: str, formatted_traceback: str) -> None:
    """Add an entry to the output directory's log. `subject` says what was being processed."""
    system = f"Venule {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    with (output_directory / layout.LOG).open("a", encoding="utf-8") as log:
        log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC, {system}: {subject}\n{formatted_traceback}\n\n")


def describe_internal_error(error: BaseException) -> str:
    """Return the message that the user sees instead of the exception's."""
    return f"internal error ({type(error).__name__}): please report it, with {layout.LOG} from the output directory"

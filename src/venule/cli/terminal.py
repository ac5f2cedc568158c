"""Messages, tables, progress bars and exit codes."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class ExitCode(IntEnum):
    """The exit status of a command that did not fully succeed."""

    FAILED_ROWS = 1
    USAGE_ERROR = 2
    STOPPED = 3
    INTERRUPTED = 130


def print_message(text: str, *, error: bool = False) -> None:
    """Print `text`, to standard error if `error`. It may hold any file name: control characters are replaced."""
    stream = sys.stderr if error else sys.stdout
    printable = CONTROL_CHARACTERS.sub("?", text).encode(stream.encoding, "backslashreplace").decode(stream.encoding)
    print(printable, file=stream, flush=True)


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Print `rows` of equal length in aligned columns."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print_message("   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of the completed and total counts, which draws a bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda completed_count, total_count: None
        return
    from rich import progress
    from rich.console import Console

    columns = title, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn(), "left"
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda completed_count, total_count: bar.update(task, completed=completed_count, total=total_count)

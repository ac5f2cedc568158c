"""`venule report`."""

from pathlib import Path
from typing import Annotated

import typer

import venule
from venule.cli.options import ResultsDirectory
from venule.cli.terminal import print_message


def report(
    out: ResultsDirectory,
    destination: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="A new directory for a copy to send.  [default: write in OUT]"),
    ] = None,
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A manifest's column for the copy to show, such as id. Repeatable."),
    ] = None,
) -> None:
    """Write the review page without editing, as report.html."""
    print_message(f"Open {venule.report(out, destination, include=include or ())} in a browser.")
    if destination:
        print_message(f"Send the whole of {destination}. It shows the images, their paths and the review's notes.")
    else:
        print_message(f"To send it, make a copy that holds only what the page shows: venule report {out} -o DIR")

"""`venule review`."""

from typing import Annotated

import typer

import venule
from venule.cli.options import ResultsDirectory
from venule.cli.terminal import print_message


def review(
    out: ResultsDirectory,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="For an SSH tunnel.  [default: any free port]", show_default=False)
    ] = 0,
) -> None:
    """Inspect and correct the results in a browser, until Ctrl-C."""
    venule.serve_review(out, port=port, browser=browser, print_message=print_message)

"""`venule study`."""

from pathlib import Path
from typing import Annotated

import typer

from venule.cli.commands.train import Device, DeviceName
from venule.cli.terminal import print_message, show_progress
from venule.errors import require_extra


def study(
    file: Annotated[Path, typer.Argument(help="The study, in TOML.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The output directory. Finished trials are skipped.")],
    data: Annotated[
        Path | None, typer.Option(envvar="VENULE_DATA", help="The directory of datasets.  [default: the file's]")
    ] = None,
    device: DeviceName = Device.auto,
) -> None:
    """Train and compare a grid of methods."""
    with require_extra("train"):
        from venule.studies.runner import study

    with show_progress("Steps") as advance:
        page = study(
            file,
            out,
            data=data,
            device=device,
            on_trial=print_message,
            on_step=lambda progress: advance(progress.step, progress.setup["steps"]),
        )
    if page:
        print_message(f"Tables: {page}\nFigures: {out / 'pictures' / file.stem}")
    else:
        print_message("Another process is still running a trial, and will write the tables when it finishes.")

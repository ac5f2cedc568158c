"""The `venule` command. Each subcommand imports what it needs only when it runs, so that `--help` is fast."""

import signal
import sys
from typing import Annotated

import typer

from venule import __version__
from venule.cli.commands import cohort, evaluate, export, maintenance, models, report, review, study, summarise, train
from venule.cli.terminal import ExitCode, print_message
from venule.errors import StoppedError, VenuleError

COMMANDS = (
    *(cohort.segment, cohort.measure, cohort.compare, cohort.enhance),
    *(review.review, report.report, export.export, summarise.summarise, maintenance.recover, maintenance.purge),
    *(models.models, train.train, evaluate.evaluate, study.study),
)
"""In the order of `--help`. Each function's name is its command's."""


def build_app() -> typer.Typer:
    """Return the application with every subcommand."""
    app = typer.Typer(
        callback=_handle_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they print local variables, which may hold a DICOM header
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in COMMANDS:
        app.command(cls=train.Command if command is train.train else None)(command)
    return app


def run_command() -> None:
    """Run the command in `sys.argv`, and exit with its `ExitCode`."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cluster's time limit stops a run as Ctrl-C does
    try:
        build_app()(prog_name="venule")
    except StoppedError as error:
        print_message(f"Stopped: {error}", error=True)
        sys.exit(ExitCode.STOPPED)
    except (VenuleError, OSError) as error:
        print_message(f"Error: {error}", error=True)
        sys.exit(ExitCode.USAGE_ERROR)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"venule {__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find and measure the blood vessels in colour photographs of the retina. For research only."""

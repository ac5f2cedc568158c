"""The commands that maintain an output directory: `recover` and `purge`."""

import sys
from typing import Annotated

import typer

import venule
from venule.cli.options import ResultsDirectory
from venule.cli.terminal import print_message
from venule.store import layout


def recover(out: ResultsDirectory) -> None:
    """Rebuild a lost or corrupt run database from results.csv."""
    input_count = venule.recover(out)
    print_message(f"Rebuilt the run database with {input_count:,} input(s). Run your command again to complete it.")


def purge(
    out: ResultsDirectory,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be deleted.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation in a terminal.")] = False,
) -> None:
    """List and then permanently delete what has been withdrawn.

    To withdraw a participant, remove their rows from the manifest and run your command again.
    """
    report = venule.purge(out, dry_run=True)
    print_message(f"{len(report.inputs):,} withdrawn input(s):")
    for path, participant_id in report.inputs:
        print_message(f"  {path}" + (f" (id {participant_id})" if participant_id else ""))
    print_message(f"{len(report.files):,} file(s) in {out}:")
    for path in report.files:
        print_message(f"  {path}")
    print_message(f"The undo history of {report.history_count:,} correction(s), with any deleted notes.")
    if report.renamed_inputs:
        print_message(
            f"The former names of {len(report.renamed_inputs):,} renamed input(s), whose outputs are renamed."
        )
    if dry_run or (sys.stdin.isatty() and not yes and not typer.confirm("Delete these permanently?")):
        print_message("Nothing was deleted.")
        return
    venule.purge(out)
    print_message("Deleted these, and rewrote the run database without them.")
    if (out / layout.EXCLUDED_TABLE).exists():
        print_message(f"{out / layout.EXCLUDED_TABLE} is your file and was not changed: check it for withdrawn rows.")

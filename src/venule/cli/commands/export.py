"""`venule export`."""

from pathlib import Path
from typing import Annotated

import typer

import venule
from venule.cli.options import ResultsDirectory
from venule.cli.terminal import print_message


def export(
    out: ResultsDirectory, labels: Annotated[Path, typer.Option("--out", "-o", help="A new directory for the labels.")]
) -> None:
    """Write the corrected and accepted images as a data directory for venule train."""
    image_count, missing_paths = venule.export_labels(out, labels)
    print_message(f"Wrote {image_count:,} image(s) with their labels to {labels}.")
    for path in missing_paths:
        print_message(f"  Skipped, because the image or a mask is missing or has changed: {path}")
    print_message(f"To fine-tune on them: venule train artery-vein --data {labels} --init artery-vein -o tuned")
    print_message("The methods venule, disc and landmarks read the same directory.")

"""`venule summarise`."""

from enum import StrEnum
from typing import Annotated

import typer

from venule.cli.options import ResultsDirectory
from venule.cli.terminal import print_message
from venule.store import layout


class EyeRule(StrEnum):
    """The choices of `--eyes`."""

    mean = "mean"
    better = "better"
    left = "left"
    right = "right"


class FieldType(StrEnum):
    """The choices of `--field-type`."""

    standard = "standard"
    ultra_wide = "ultra_wide"


def summarise(
    out: ResultsDirectory,
    eyes: Annotated[
        EyeRule, typer.Option(help="The mean of both eyes, the eye with the higher quality, or one side.")
    ] = EyeRule.mean,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Also split the tables and figures by this column.")
    ] = None,
    min_quality: Annotated[
        float | None, typer.Option(metavar="Q", help="Leave out images with a lower quality, from 0 to 1.")
    ] = None,
    field_type: Annotated[
        FieldType | None, typer.Option(help="Use only these images. The default is the more frequent type.")
    ] = None,
    figures: Annotated[bool, typer.Option(help="Draw the figures.")] = True,
) -> None:
    """Write a row for each participant and visit, and the tables, figures and methods of a paper."""
    from venule.summary.runner import write_summary  # NumPy is slow to import

    report = write_summary(out, eyes, by=by, min_quality=min_quality, field_type=field_type, figures=figures)
    for notice in report.notices:
        print_message(notice)
    print_message(f"{report.row_count:,} row(s): {out / report.path.name}\nMethods: {out / layout.METHODS_PAGE}")
    print_message(f"Exclusions: {out / layout.EXCLUSIONS_TABLE}")
    if figures:
        print_message(f"Figures: {out / layout.FIGURES_DIRECTORY}")

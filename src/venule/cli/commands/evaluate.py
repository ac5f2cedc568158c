"""`venule evaluate`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import venule
from venule.cli.options import Device, DeviceName
from venule.cli.terminal import print_message, print_table, show_progress
from venule.errors import UsageError

Partition = Annotated[str, typer.Option(help="How data is split: standard, a paper's name, or like fold-2-of-5.")]


class Split(StrEnum):
    """The choices of `--split`."""

    test = "test"
    val = "val"
    train = "train"
    all = "all"


class Task(StrEnum):
    """The choices of `--task`."""

    vessels = "vessels"
    artery_vein = "artery-vein"
    landmarks = "landmarks"


def evaluate(
    data: Annotated[Path, typer.Option(help="A directory of labelled images.")],
    model: Annotated[str | None, typer.Option(help="A shipped model, a training run or an ONNX file.")] = None,
    predictions: Annotated[Path | None, typer.Option(help="A directory of masks or probability maps.")] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write tables and figures here.")] = None,
    split: Annotated[Split, typer.Option(help="A dataset without splits is scored whole.")] = Split.test,
    partition: Partition = "standard",
    task: Annotated[Task | None, typer.Option(help="By default it follows from the model's outputs.")] = None,
    threshold: Annotated[float | None, typer.Option(min=0, max=1, help="For probability maps.  [default: 0.5]")] = None,
    resize: Annotated[bool, typer.Option("--resize", help="Resample predictions to their images.")] = False,
    whole_picture: Annotated[bool, typer.Option("--whole-picture", help="Also score pixels outside the FOV.")] = False,
    degrade: Annotated[bool, typer.Option("--degrade", help="Apply the seeded standard degradation.")] = False,
    enhance: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Then restore it: esdiff, classical or a run.")
    ] = None,
    panel: Annotated[
        list[str] | None,
        typer.Option(metavar="IMAGE[:X,Y,SIZE]", help="Draw this image's masks, with an inset. Can be repeated."),
    ] = None,
    device: DeviceName = Device.cpu,
) -> None:
    """Score a model, or another tool's masks, against labels."""
    with show_progress("Images") as advance:
        result = venule.evaluate(
            data,
            model,
            predictions=predictions,
            out=out,
            split=split.value,
            partition=partition,
            task=task,
            threshold=threshold,
            resize=resize,
            whole_picture=whole_picture,
            degrade=degrade,
            enhance=enhance,
            panels=_parse_panels(panel or []),
            device=device.value,
            on_progress=advance,
        )
    examples, summary = result.examples, result.summary
    split_name = f"{split} split" if examples[0].split and split is not Split.all else "all"
    region = "over the WHOLE IMAGE, unlike Venule's published figures" if whole_picture else "inside the FOV"
    perturbations = ", degraded" * degrade + (f", restored by {enhance}" if enhance else "")
    print_message(f"{examples[0].dataset}, {split_name}: {len(examples)} images{perturbations}, {region}")
    print_message("Mean over images (median for distances), with its 95% interval\n")
    _print_rows(result.format_summary())
    if result.by_disease:
        print_message("\nBy disease\n")
        _print_rows(result.format_summary_by_disease())
    if predictions and "roc_auc" in summary["prediction"] and not result["roc_auc"].photographs:
        print_message("\nroc_auc and pr_auc are missing: they need probability maps, and --predictions has masks.")
    print_message(f"\nTables and figures: {out}" if out else "\nAdd -o DIR for scores by image, curves and error maps.")


def _parse_panels(arguments: list[str]) -> dict[str, list[tuple[int, int, int]]]:
    panels: dict[str, list[tuple[int, int, int]]] = {}
    for argument in arguments:
        if not (match := re.fullmatch(r"([^:]+)(?:: *(\d+) *, *(\d+) *, *(\d+))?", argument)):
            raise UsageError(f"--panel must be IMAGE or IMAGE:X,Y,SIZE in whole pixels, got '{argument}'")
        insets = panels.setdefault(match[1], [])
        if match[2]:
            insets.append((int(match[2]), int(match[3]), int(match[4])))
    return panels


def _print_rows(rows: list[dict[str, str]]) -> None:
    print_table([list(rows[0]), *(list(row.values()) for row in rows)])

"""The arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Device(StrEnum):
    """The choices of `--device`."""

    cpu = "cpu"
    cuda = "cuda"


Inputs = Annotated[
    list[Path], typer.Argument(help="Image files, directories (searched recursively), or CSV or Excel manifests.")
]
ResultsDirectory = Annotated[Path, typer.Argument(metavar="OUT", help="A directory of results.")]
OutputDirectory = Annotated[Path, typer.Option("--out", "-o", help="The directory for the results.")]
VesselModel = Annotated[str, typer.Option(help="A shipped vessel model, a training run or an ONNX file.")]
ArteryVeinModel = Annotated[str, typer.Option(help="The model that classifies arteries and veins.")]
LandmarkModel = Annotated[str, typer.Option(help="The model that locates the disc and the fovea.")]
DiscModel = Annotated[str, typer.Option(help="The model that outlines the disc and the cup.")]
Probability = Annotated[bool, typer.Option("--probability", help="Also write 16-bit probability maps.")]
DicomSeg = Annotated[bool, typer.Option("--dicom-seg", help="Also write a DICOM Segmentation of each DICOM input.")]
Scale = Annotated[float | None, typer.Option(help="The scale, where a manifest gives none. Overrides DICOM's.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="NAME=HEADING", help="A manifest's own heading, as in id=record_id. Repeatable."),
]
Root = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The base of a manifest's paths.  [default: its directory]")
]
Encoding = Annotated[str | None, typer.Option(help="Of manifests that are not UTF-8, such as cp1252 or utf-16.")]
DeviceName = Annotated[Device, typer.Option(help="cuda needs onnxruntime-gpu.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Worker processes.  [default: one for each core]")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")]
Timeout = Annotated[float, typer.Option(min=0.001, max=86400, help="Seconds after which an input fails.")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Process failed inputs again, even if unchanged.")]

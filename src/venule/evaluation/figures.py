"""Plots of scores for publication, each written as a vector PDF and as a PNG."""

from collections.abc import Mapping
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from venule.evaluation.metrics import FALSE_POSITIVE_RATES, RECALLS
from venule.filesystem import write_bytes_atomically
from venule.tables import write_table

STYLE: dict[Any, Any] = {"font.size": 8, "pdf.fonttype": 42, "text.parse_math": False}
"""Journals refuse the default Type 3 fonts, and a dollar sign in a user's label must stay text."""
PNG_DPI = 200
COLUMN_WIDTH_IN = 3.5
LEGEND_ROW_HEIGHT_IN = 0.17
LINE_STYLES = ("-", "--", "-.", ":")
"""With the colours, they keep curves distinct in greyscale, and beyond ten curves."""
MAX_NAMED_IMAGES = 60
"""More names would overlap on an axis."""


class Curve(NamedTuple):
    """The mean of several images' curves, and the mean of the areas under them."""

    values: ArrayLike
    area: float


type Points = Mapping[str, tuple[float, float]]


def save_figure(figure: Figure, directory: Path, name: str) -> None:
    """Write `figure` to `name`.pdf and `name`.png in `directory`. Equal figures give equal files."""
    for extension, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
        figure.savefig(content := BytesIO(), format=extension, dpi=PNG_DPI, metadata=metadata)
        write_bytes_atomically(directory / f"{name}.{extension}", content.getvalue())


@matplotlib.rc_context(STYLE)
def write_roc_figure(curves: Mapping[str, Curve], points: Points, directory: Path) -> None:
    """Write `roc.pdf`, `roc.png` and `roc.csv`.

    Args:
        curves: The sensitivity at `FALSE_POSITIVE_RATES`, by label.
        points: Operating points as (false positive rate, sensitivity), by label.
        directory: The output directory.
    """
    figure = _create_figure(2, len(curves) + len(points))
    overview, corner = figure.subplots(1, 2)
    for axes in (overview, corner):
        _draw_curves(axes, FALSE_POSITIVE_RATES, curves, points, "AUC")
        axes.set(xlabel="1 \N{MINUS SIGN} specificity", ylabel="Sensitivity")
    corner.set(xlim=(0, 0.15), ylim=(0.5, 1))
    _add_legend(figure, overview)
    save_figure(figure, directory, "roc")
    _write_points(directory / "roc.csv", ("false_positive_rate", "sensitivity"), FALSE_POSITIVE_RATES, curves, points)


@matplotlib.rc_context(STYLE)
def write_precision_recall_figure(curves: Mapping[str, Curve], points: Points, directory: Path) -> None:
    """Write `precision_recall.pdf`, `.png` and `.csv`.

    Args:
        curves: The precision at `RECALLS`, by label.
        points: Operating points as (recall, precision), by label.
        directory: The output directory.
    """
    figure = _create_figure(1, len(curves) + len(points))
    axes = figure.subplots()
    _draw_curves(axes, RECALLS, curves, points, "AP")
    axes.set(xlabel="Recall", ylabel="Precision")
    _add_legend(figure, axes)
    save_figure(figure, directory, "precision_recall")
    _write_points(directory / "precision_recall.csv", ("recall", "precision"), RECALLS, curves, points)


@matplotlib.rc_context(STYLE)
def write_dice_figure(dice: Mapping[str, Mapping[str, float]], directory: Path) -> None:
    """Write `dice.pdf` and `dice.png`: the scores in `dice`, by label and then by image, lowest mean first."""
    figure = _create_figure(2, len(dice))
    axes = figure.subplots()
    names = sorted({name for scores in dice.values() for name in scores})
    table = np.array([[scores.get(name, np.nan) for name in names] for scores in dice.values()])
    order = np.argsort(np.nanmean(table, axis=0), kind="stable")
    for label, values in zip(dice, table, strict=True):
        axes.plot(values[order], marker=".", linewidth=0.6, label=label)
    if len(names) <= MAX_NAMED_IMAGES:
        axes.set_xticks(range(len(names)), [names[index] for index in order], rotation=90)
    axes.set(xlabel="Image, by mean Dice", ylabel="Dice")
    axes.grid(alpha=0.3)
    _add_legend(figure, axes)
    save_figure(figure, directory, "dice")


def _create_figure(column_count: int, legend_entry_count: int) -> Figure:
    legend_height = LEGEND_ROW_HEIGHT_IN * -(-legend_entry_count // column_count)
    return Figure(figsize=(COLUMN_WIDTH_IN * column_count, 3.2 + legend_height), layout="constrained")


def _add_legend(figure: Figure, axes: Axes) -> None:
    lines = axes.get_lines()  # passed explicitly, or a label that starts with an underscore would be dropped
    labels = [str(line.get_label()) for line in lines]
    column_count = round(figure.get_figwidth() / COLUMN_WIDTH_IN)
    figure.legend(lines, labels, loc="outside lower center", ncols=column_count, frameon=False)


def _draw_curves(axes: Axes, x: ArrayLike, curves: Mapping[str, Curve], points: Points, area_name: str) -> None:
    for (label, curve), style in zip(curves.items(), cycle(LINE_STYLES), strict=False):
        axes.plot(x, curve.values, style, linewidth=1.2, label=f"{label} ({area_name} {curve.area:.4f})")
    for (label, point), marker in zip(points.items(), cycle("osD^v"), strict=False):
        axes.plot(*point, marker, markersize=4, label=label)
    axes.set(xlim=(0, 1), ylim=(0, 1.01))
    axes.grid(alpha=0.3)


def _write_points(
    path: Path, axis_names: tuple[str, str], x: ArrayLike, curves: Mapping[str, Curve], points: Points
) -> None:
    rows = [
        (label, "curve", *point)
        for label, curve in curves.items()
        for point in np.column_stack([x, curve.values]).tolist()
    ]
    rows += [(label, "operating point", *point) for label, point in points.items()]
    columns = ["label", "type", *axis_names]
    write_table(path, columns, (dict(zip(columns, row, strict=True)) for row in rows))

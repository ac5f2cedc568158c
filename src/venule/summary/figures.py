"""A summary's figures, each as the pages of a vector PDF and the rows of the data that they show."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from textwrap import fill, shorten
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from venule.arrays import Array
from venule.longitudinal.dictionary import CHANGE_MEASURES
from venule.summary import exclusions
from venule.summary.analysis import CohortAnalysis
from venule.summary.definitions import get_label
from venule.summary.descriptives import DESCRIPTIVE_COLUMNS
from venule.summary.exclusions import FlowStep

PAGE_WIDTH_INCHES = 7.2
"""A journal's two columns."""
COLOUR = "#1f5f99"
MAX_POINT_COUNT = 1000
"""More points than this hide each other and swell the file, so their density is drawn instead."""
MAX_LINE_COUNT = 150
"""Likewise for the lines of eyes over time."""
DENSITY_BIN_COUNT = 40
MAX_LISTED_REASON_COUNT = 6
STYLE: dict[Any, Any] = {
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.titley": 1.0,  # an automatic position measures every tick label
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "pdf.fonttype": 42,  # journals require text that stays text
    "text.parse_math": False,  # labels are the user's text
}


class FigureOutput(NamedTuple):
    """A figure's `name`, its `pages`, drawn as they are iterated, and the `columns` and `rows` of its data."""

    name: str
    pages: Iterable[Figure]
    columns: Sequence[str]
    rows: Iterable[Mapping[str, Any]]

    def save_pdf(self, path: Path) -> None:
        """Write the pages to `path`, without a date, so that equal data give equal files."""
        with matplotlib.rc_context(STYLE), PdfPages(path, metadata={"CreationDate": None}) as document:
            for page in self.pages:
                document.savefig(page)


def build_figures(analysis: CohortAnalysis) -> Iterator[FigureOutput]:
    """Yield each figure for which the cohort has data."""
    flow = analysis.flows[0]
    yield FigureOutput("flow", _draw_flow(flow), FlowStep._fields, (step._asdict() for step in flow))
    if analysis.descriptives:
        rows = [row for row in analysis.descriptives if row["by"]] or analysis.descriptives
        yield FigureOutput("values", _draw_values(rows), DESCRIPTIVE_COLUMNS, rows)
    if analysis.fellow_eyes:
        series = {f"{e.column}_{side}": getattr(e, side) for e in analysis.fellow_eyes for side in ("left", "right")}
        matrix = np.column_stack(list(series.values()))
        ids = dict.fromkeys(analysis.participants.participant_ids)
        pairs = (
            dict(zip(series, values.tolist(), strict=True), id=participant_id)
            for participant_id, values, is_paired in zip(ids, matrix, np.isfinite(matrix).any(axis=1), strict=True)
            if is_paired
        )
        yield FigureOutput("fellow_eyes", _draw_fellow_eyes(analysis), ["id", *series], pairs)
    if analysis.pairs and analysis.followed_eyes:
        table, columns = analysis.pairs, ["interval_years", *(f"{name}_pct" for name in CHANGE_MEASURES)]
        changes = (
            {key: table.texts[key][index] for key in ("id", "eye")}
            | {c: float(table.numbers[c][index]) for c in columns}
            for index in np.concatenate(analysis.followed_eyes)
        )
        yield FigureOutput(
            "change", _draw_change(table.numbers, analysis.followed_eyes), ["id", "eye", *columns], changes
        )


def _create_panels(
    panel_count: int, column_count: int, height: float, left_margin: float, column_gap: float, row_gap: float
) -> tuple[Figure, list[Axes]]:
    """Lay out panels by lengths in inches, since an automatic layout doubles the time to draw them."""
    column_count = min(column_count, max(panel_count, 2))
    row_count = math.ceil(panel_count / column_count)
    page_height = row_count * (height + row_gap) + 0.25
    width = (PAGE_WIDTH_INCHES - left_margin - 0.2 - (column_count - 1) * column_gap) / column_count
    figure, panels = Figure((PAGE_WIDTH_INCHES, page_height)), []
    for row, column in (divmod(index, column_count) for index in range(panel_count)):
        left, bottom = (
            left_margin + column * (width + column_gap),
            page_height - 0.35 - height - row * (height + row_gap),
        )
        bounds = left / PAGE_WIDTH_INCHES, bottom / page_height, width / PAGE_WIDTH_INCHES, height / page_height
        panels.append(axes := figure.add_axes(bounds))
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure, panels


def _add_caption(figure: Figure, text: str) -> None:
    figure.text(0.01, 0.06 / figure.get_figheight(), text, color="0.35", va="bottom", fontsize=6.5)


def _draw_flow(steps: Sequence[FlowStep]) -> Iterator[Figure]:
    boxes: list[tuple[str, bool]] = []
    value_counts = []
    for (unit, name), group in groupby(steps, lambda step: (step.unit, step.step)):
        *_, last = members = list(group)
        removals = [f"{step.removed:,} {step.reason}" for step in members if step.reason]
        if len(removals) > MAX_LISTED_REASON_COUNT:
            other_count = sum(step.removed for step in members[MAX_LISTED_REASON_COUNT - 1 :])
            removals[MAX_LISTED_REASON_COUNT - 1 :] = [f"{other_count:,} for other reasons"]
        removed_count = sum(step.removed for step in members)
        if unit == exclusions.IMAGES and removed_count:
            details = removals if name in (exclusions.FAILED, exclusions.FLAGGED) else []
            boxes.append(("\n    ".join([f"{removed_count:,} {name}", *details]), True))
        elif name in (exclusions.LISTED, exclusions.USED, exclusions.WITH_USED_IMAGE):
            if removed_count:
                boxes.append(("\n    ".join([f"{removed_count:,} without a usable image", *removals]), True))
            boxes.append((f"{unit.capitalize()} {name}: {last.remaining:,}", False))
        else:
            value_counts.append(f"{get_label(name.removeprefix('with '))}: {last.remaining:,}")
    if value_counts:
        boxes.append(("\n".join(["Participants with", *value_counts]), False))

    heights = np.array([0.125 * (text.count("\n") + 1) + 0.3 for text, _ in boxes])
    figure = Figure((5.6, heights.sum() + 0.1))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(heights.sum() + 0.05, -0.05))
    axes.set_axis_off()
    arrow, previous_bottom = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.7}, None
    for (text, is_removal), centre, height in zip(boxes, heights.cumsum() - heights / 2, heights, strict=True):
        frame = {"boxstyle": "square,pad=0.6", "facecolor": "0.95" if is_removal else "white", "linewidth": 0.7}
        axes.text(
            0.52 if is_removal else 0.27, centre, text, ha="left" if is_removal else "center", va="center", bbox=frame
        )
        if is_removal:
            axes.annotate("", (0.51, centre), (0.27, centre), arrowprops=arrow | {"shrinkA": 0})
            continue
        if previous_bottom is not None and not text.startswith(f"Participants {exclusions.LISTED}"):
            axes.annotate("", (0.27, centre - height / 2 + 0.11), (0.27, previous_bottom), arrowprops=arrow)
        previous_bottom = centre + height / 2 - 0.14
    yield figure


def _draw_values(descriptives: Sequence[Mapping[str, Any]]) -> Iterator[Figure]:
    for by, group in groupby(descriptives, lambda row: row["by"]):
        rows = list(group)
        columns, levels = (list(dict.fromkeys(row[key] for row in rows)) for key in ("value", "group"))
        labels = [level if len(level) <= 26 else f"{level[:25]}\N{HORIZONTAL ELLIPSIS}" for level in levels]
        left_margin = 0.35 + 0.06 * max(map(len, labels))
        figure, panels = _create_panels(len(columns), 3, 0.17 * len(levels) + 0.1, left_margin, 0.2, 0.55)
        for index, (axes, column) in enumerate(zip(panels, columns, strict=True)):
            cells = [row for row in rows if row["value"] == column]
            p5, q1, median, q3, p95 = ([row.get(key, np.nan) for row in cells] for key in DESCRIPTIVE_COLUMNS[-5:])
            positions = np.arange(len(levels))
            axes.hlines(positions, p5, p95, COLOUR, linewidth=0.7)
            axes.hlines(positions, q1, q3, COLOUR, linewidth=5)
            axes.plot(
                median, positions, "o", markersize=3.5, color="white", markeredgecolor="black", markeredgewidth=0.6
            )
            left, right = axes.get_xlim()
            axes.set(title=get_label(column), xlim=(left, right + 0.4 * (right - left)), ylim=(len(levels) - 0.4, -0.6))
            axes.set_yticks(positions, [""] * len(levels) if index % 3 else [label or "All" for label in labels])
            for position, row in enumerate(cells):
                axes.text(
                    1,
                    position,
                    f"n = {row['n']:,}",
                    transform=axes.get_yaxis_transform(),
                    ha="right",
                    va="center",
                    fontsize=6,
                    color="0.35",
                )
        grouping = f" by {shorten(by, 30)}" if by else ""
        _add_caption(figure, f"Participants{grouping}: median, quartiles, and 5th to 95th percentile.")
        yield figure


def _draw_density(axes: Axes, x: Array, y: Array, extent: tuple[float, float, float, float]) -> None:
    """Fill contours of the counts on a log scale. These few paths draw much faster than one for each bin."""
    counts, x_edges, y_edges = np.histogram2d(x, y, DENSITY_BIN_COUNT, (extent[:2], extent[2:]))
    x_centres, y_centres = ((edges[:-1] + edges[1:]) / 2 for edges in (x_edges, y_edges))
    levels = np.geomspace(0.5, counts.max() + 1, 8)
    axes.contourf(x_centres, y_centres, counts.T, levels, cmap="Blues", norm="log", vmin=0.1)


def _draw_fellow_eyes(analysis: CohortAnalysis) -> Iterator[Figure]:
    figure, panels = _create_panels(max(4, len(analysis.fellow_eyes)), 4, 1.25, 0.55, 0.48, 0.8)
    for axes in panels[len(analysis.fellow_eyes) :]:
        axes.remove()
    for axes, eyes in zip(panels, analysis.fellow_eyes, strict=False):
        left, right = (pairs := eyes.get_pairs()).T
        if len(pairs) > MAX_POINT_COUNT and np.ptp(pairs):
            _draw_density(axes, left, right, (pairs.min(), pairs.max(), pairs.min(), pairs.max()))
        else:
            axes.plot(left, right, "o", color=COLOUR, markersize=2.5, markeredgewidth=0, alpha=0.7)
        limits = min(axes.get_xlim() + axes.get_ylim()), max(axes.get_xlim() + axes.get_ylim())
        axes.plot(limits, limits, color="0.5", linewidth=0.6)
        icc = f", ICC {value:.2f}" if math.isfinite(value := eyes.compute_icc()) else ""
        axes.set(title=f"{fill(get_label(eyes.column), 28)}\nn = {len(pairs):,}{icc}", xlim=limits, ylim=limits)
        axes.title.set_fontsize(6.5)
        axes.set_xlabel("Left eye", labelpad=1)
        axes.yaxis.set_major_locator(MaxNLocator(3))
    for axes in panels[: len(analysis.fellow_eyes) : 4]:
        axes.set_ylabel("Right eye", labelpad=1)
    has_density = any(len(eyes.get_pairs()) > MAX_POINT_COUNT for eyes in analysis.fellow_eyes)
    shading = ", and shading marks density" if has_density else ""
    _add_caption(figure, f"One visit of each participant. The line marks equality{shading}.")
    yield figure


def _select_measured_pairs(eyes: Sequence[Array], changes: Array) -> list[Array]:
    """Return each eye's indices into `changes` that have a value, without the eyes that have none."""
    # NumPy's index overloads take mypy exponential time when nested, so this uses `take` and `compress`.
    series = (eye.compress(np.isfinite(changes.take(eye))) for eye in eyes)
    return [indices for indices in series if len(indices)]


def _draw_change(numbers: Mapping[str, Array], eyes: Sequence[Array]) -> Iterator[Figure]:
    figure, panels = _create_panels(len(CHANGE_MEASURES), 3, 1.6, 0.55, 0.5, 0.7)
    indices, years = np.concatenate(eyes), numbers["interval_years"]
    for axes, name in zip(panels, CHANGE_MEASURES, strict=True):
        changes = numbers[f"{name}_pct"]
        series = _select_measured_pairs(eyes, changes)
        measured_indices: Array = np.concatenate([indices[:0], *series])
        times: Array = years.take(measured_indices)
        values: Array = changes.take(measured_indices)
        if len(series) > MAX_LINE_COUNT:
            _draw_density(axes, times, values, (0, times.max(), min(values.min(), -1), max(values.max(), 1)))
            bins = np.array_split(np.argsort(times, kind="stable"), 8)
            medians = [(np.median(times[members]), np.median(values[members])) for members in bins]
            axes.plot(*np.transpose(medians), "o-", color="#c2410c", markersize=2.5, linewidth=1)
        else:
            lines = [np.vstack([(0, 0), np.column_stack([years[eye], changes[eye]])]) for eye in series]
            axes.add_collection(LineCollection(lines, colors=COLOUR, linewidths=0.6, alpha=0.5))
            axes.plot(times, values, "o", color=COLOUR, markersize=2.5, markeredgewidth=0)
        axes.axhline(0, color="0.4", linewidth=0.6)
        axes.set(title=f"{get_label(name)}, n = {len(series):,} eyes", xlabel="Years since the first visit")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5))
    for axes in panels[::3]:
        axes.set_ylabel("Change (%)", labelpad=1)
    has_lines = len(eyes) <= MAX_LINE_COUNT
    _add_caption(figure, "One line for each eye." if has_lines else "Shading marks density, and the line the median.")
    yield figure

"""`venule summarise`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from venule.biomarkers.dictionary import BIOMARKER_COLUMNS
from venule.cohort.sync import sync_tables
from venule.errors import UsageError
from venule.store import layout
from venule.store.directory import open_store
from venule.store.results import Results
from venule.store.table_reader import read_change_table, read_result_table
from venule.store.tracked_files import TrackedFiles
from venule.summary.analysis import CohortAnalysis
from venule.summary.confounding import Confounding
from venule.summary.descriptives import CHARACTERISTIC_COLUMNS, DESCRIPTIVE_COLUMNS
from venule.summary.exclusions import FlowStep
from venule.summary.methods import compose_advice, render_methods_page
from venule.summary.participants import EYE_RULES, FIELD_TYPES, OTHER_FIELD_TYPE, Participants
from venule.summary.participants_table import COUNT_COLUMNS, ParticipantsTable
from venule.summary.slopes import SLOPE_COLUMNS
from venule.system import pause_garbage_collection
from venule.tables.writer import Rows

FILES_WITH_PAIRS = (layout.METHODS_PAGE, layout.SLOPES_TABLE, *layout.FIGURE_FILES["change"])
"""The summaries that a new comparison outdates."""


class SummaryReport(NamedTuple):
    """The `path`, `row_count` and `numeric_columns` of `participants.csv`, and the `notices` for the user."""

    path: Path
    row_count: int
    numeric_columns: set[str]
    notices: list[str]


def summarise(
    out: str | os.PathLike[str],
    eyes: str = "mean",
    *,
    by: str | None = None,
    min_quality: float | None = None,
    field_type: str | None = None,
    figures: bool = True,
) -> Results:
    """Write `participants.csv`, with a row for each participant and visit, and the tables and figures of a paper.

    All follow the stored results with their corrections and exclusions, even during a run. When those change, the files
    move to `kept/` and placeholders say that they are outdated.

    Args:
        out: An output directory of `measure` or `compare`, whose manifest has the column `id`.
        eyes: `mean` for the mean of both eyes, `better` for the eye with the higher quality, `left` or `right`.
        by: A column of categories, such as a diagnosis, by which the tables and figures are also split.
        min_quality: From 0 to 1. Images with a lower `quality` are left out, as are the pairs that include them.
        field_type: `standard` or `ultra_wide`, which are never pooled. None selects that of most usable images.
        figures: Whether to draw the figures, which takes a few seconds.

    Returns:
        The rows of `participants.csv`.

    Raises:
        UsageError: An argument is invalid, `out` holds no biomarkers or no ids, or an output's name is taken.
    """
    report = write_summary(out, eyes, by=by, min_quality=min_quality, field_type=field_type, figures=figures)
    return Results.from_file(report.path, report.numeric_columns, report.notices)


@pause_garbage_collection()
def write_summary(
    out: str | os.PathLike[str],
    eyes: str,
    *,
    by: str | None,
    min_quality: float | None,
    field_type: str | None,
    figures: bool,
) -> SummaryReport:
    """Write the files of `summarise`, with the same arguments and errors, but keep no copy of the rows in memory."""
    if field_type is not None and field_type not in FIELD_TYPES:
        raise UsageError(f"`field_type` must be one of {', '.join(FIELD_TYPES)}, got '{field_type}'")
    if eyes not in EYE_RULES:
        raise UsageError(f"`eyes` must be one of {', '.join(EYE_RULES)}, got '{eyes}'")
    if min_quality is not None and not 0 <= min_quality <= 1:
        raise UsageError(f"`min_quality` must be from 0 to 1, got {min_quality:g}")
    notices = sync_tables(out).notices
    with open_store(out) as store:
        directory, has_pairs = store.directory, store.has_pairs()
        store_digests = store.compute_digests()
        digests = dict.fromkeys(layout.SUMMARY_FILES, store_digests.images)
        digests |= dict.fromkeys(FILES_WITH_PAIRS, store_digests.images_and_pairs)
        table, unprocessed_count = read_result_table(store), store.count_unprocessed_inputs()
        pairs = read_change_table(store, table.rows) if has_pairs else None
    if unprocessed_count:
        unfinished = f"The run is unfinished: {unprocessed_count:,} listed input(s) have not been processed."
        if not table.rows:
            raise UsageError(unfinished)
        notices.append(f"{unfinished} Resume it or wait for it, then summarise again.")
    if not any(row.participant_id for row in table.rows):
        raise UsageError(
            f"{directory / layout.RESULTS_TABLE} has no id column, which names each image's participant. Run venule "
            "measure on a manifest with the columns path and id: no image is measured again"
        )
    if table.numbers.keys().isdisjoint(BIOMARKER_COLUMNS):
        raise UsageError(f"{directory} holds no biomarkers: run venule measure first")

    participants, tracked_files = Participants(table, eyes, min_quality, field_type), TrackedFiles(directory)
    analysis = CohortAnalysis.compute(participants, pairs, by, unprocessed_count)
    for name in layout.SUMMARY_FILES:
        tracked_files.check_not_foreign(name)
    written_names = {*_write_tables(analysis, tracked_files, digests)}
    if figures:
        written_names.update(_write_figures(analysis, tracked_files, digests))
    for name in set(layout.SUMMARY_FILES) - written_names:  # an earlier summary's file would contradict this one
        tracked_files.keep_copy_if_edited(name)
        (directory / name).unlink(missing_ok=True)

    notices += [*_compose_notices(analysis), *tracked_files.notices]
    numeric_columns = {*participants.value_columns, *COUNT_COLUMNS}
    row_count = len(participants.indices_by_visit)
    return SummaryReport(directory / layout.PARTICIPANTS_TABLE, row_count, numeric_columns, notices)


def _write_tables(analysis: CohortAnalysis, tracked_files: TrackedFiles, digests: Mapping[str, str]) -> list[str]:
    with tracked_files.replace_file(
        layout.PARTICIPANTS_TABLE, source_digest=digests[layout.PARTICIPANTS_TABLE]
    ) as path:
        ParticipantsTable(analysis.participants).write_csv(path)
    flows = zip(analysis.strata, analysis.flows, strict=True)
    exclusions = (stratum.to_cells() | step._asdict() for stratum, steps in flows for step in steps)
    tables: dict[str, tuple[Sequence[str], Rows]] = {
        layout.EXCLUSIONS_TABLE: (("by", "group", *FlowStep._fields), exclusions),
        layout.CHARACTERISTICS_TABLE: (CHARACTERISTIC_COLUMNS, analysis.characteristics),
        layout.DESCRIPTIVES_TABLE: (DESCRIPTIVE_COLUMNS, analysis.descriptives),
        layout.CONFOUNDING_TABLE: (Confounding._fields, [row._asdict() for row in analysis.confounding]),
    }
    if analysis.pairs:
        tables[layout.SLOPES_TABLE] = SLOPE_COLUMNS, analysis.slopes
    for name, (columns, rows) in tables.items():
        tracked_files.write_table(name, columns, rows, source_digest=digests[name])
    methods = render_methods_page(analysis)
    tracked_files.write_text(layout.METHODS_PAGE, methods, source_digest=digests[layout.METHODS_PAGE])
    return [layout.PARTICIPANTS_TABLE, *tables, layout.METHODS_PAGE]


def _write_figures(analysis: CohortAnalysis, tracked_files: TrackedFiles, digests: Mapping[str, str]) -> list[str]:
    from venule.summary.figures import build_figures  # Matplotlib is slow to import

    names = []
    for figure in build_figures(analysis):
        pdf_name, data_name = layout.FIGURE_FILES[figure.name]
        with tracked_files.replace_file(pdf_name, source_digest=digests[pdf_name]) as temporary_path:
            figure.save_pdf(temporary_path)
        tracked_files.write_table(data_name, figure.columns, figure.rows, source_digest=digests[data_name])
        names += [pdf_name, data_name]
    return names


def _compose_notices(analysis: CohortAnalysis) -> Iterator[str]:
    participants = analysis.participants
    if counts := participants.omission_counts:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in counts.most_common())
        yield f"Left out {counts.total():,} of {len(participants.table):,} images: {causes}."
    if counts[OTHER_FIELD_TYPE]:
        yield (
            f"Only {FIELD_TYPES[participants.field_type]} images are summarised, because field types cannot be pooled. "
            "Choose the other with --field-type."
        )
    yield compose_advice(analysis)
    if analysis.pairs and not analysis.followed_eyes:
        yield "There are no slopes and no figure of change: no usable pair has visits that are dates or times."

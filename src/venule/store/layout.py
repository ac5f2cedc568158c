"""Paths within an output directory, relative to it and with forward slashes."""

import os
from pathlib import Path

from venule.filesystem import SUFFIX_SEPARATOR
from venule.longitudinal.dictionary import CHANGES_FILENAME

FORMAT_VERSION = 4

RESULTS_TABLE = "results.csv"
CHANGES_TABLE = CHANGES_FILENAME
WITHDRAWN_TABLE = "withdrawn.csv"
DICTIONARY_TABLE = "dictionary.csv"
EXCLUDED_TABLE = "excluded.csv"
PARTICIPANTS_TABLE = "participants.csv"
METHODS_PAGE = "methods.md"
EXCLUSIONS_TABLE = "exclusions.csv"
CHARACTERISTICS_TABLE = "characteristics.csv"
DESCRIPTIVES_TABLE = "descriptives.csv"
CONFOUNDING_TABLE = "confounding.csv"
SLOPES_TABLE = "slopes.csv"
FIGURES_DIRECTORY = "figures"
FIGURE_FILES = {
    name: (f"{FIGURES_DIRECTORY}/{name}.pdf", f"{FIGURES_DIRECTORY}/{name}.csv")
    for name in ("flow", "values", "fellow_eyes", "change")
}
SUMMARY_FILES = (
    *(PARTICIPANTS_TABLE, METHODS_PAGE, EXCLUSIONS_TABLE, CHARACTERISTICS_TABLE, DESCRIPTIVES_TABLE),
    *(CONFOUNDING_TABLE, SLOPES_TABLE, *(name for names in FIGURE_FILES.values() for name in names)),
)
RUN_METADATA = "run.json"
REPORT = "report.html"
LOG = "venule.log"
CORRECTIONS_DIRECTORY = "corrections"
KEPT_DIRECTORY = "kept"

STATE_DIRECTORY = ".venule"
DATABASE = f"{STATE_DIRECTORY}/ledger.sqlite"
TABLE_CHECKSUM_SCRIPT = f"{STATE_DIRECTORY}/table.js"
TEMPORARY_DIRECTORY = f"{STATE_DIRECTORY}/scratch"
TRACKING_DIRECTORY = f"{STATE_DIRECTORY}/written"
CORRUPT_DATABASE_PREFIX = f"{STATE_DIRECTORY}/damaged-"

MAX_PATH_BYTES = 259 if os.name == "nt" else 1023
"""The limits of Windows and macOS. Linux uses the latter, because a directory made there may be copied."""
RESERVED_SUFFIX_BYTES = 80
ALIAS_PREFIX = SUFFIX_SEPARATOR
"""Starts the name that a copy of the report gives to a renamed image's files. No output name contains it."""


def build_row_key(name: str, frame: int | None) -> str:
    """Return `NAME`, or `NAME@FRAME` for a frame of a multi-frame file."""
    return f"{name}{SUFFIX_SEPARATOR}{frame}" if frame else name


def build_output_path(column: str, name: str, frame: int | None, extension: str, attempt: int = 0) -> str:
    """Return the path of a result's file. `attempt` counts the earlier paths that a user's file occupies."""
    suffix = f"{SUFFIX_SEPARATOR}venule" + (f"-{attempt}" if attempt > 1 else "") if attempt else ""
    return f"{column}/{build_row_key(name, frame)}{suffix}{extension}"


def build_correction_path(name: str, frame: int | None) -> str:
    """Return the directory of a listed image's correction."""
    return f"{CORRECTIONS_DIRECTORY}/{build_row_key(name, frame or 1)}"


def build_kept_correction_path(record_id: int | None, frame: int | None) -> str:
    """Return the directory of a withdrawn image's correction."""
    return f"{KEPT_DIRECTORY}/{record_id}/correction-{frame or 1}"


def get_max_name_bytes(output_directory: Path) -> int:
    """Return the length that an output name may have within `output_directory`."""
    return MAX_PATH_BYTES - len(os.fsencode(output_directory)) - RESERVED_SUFFIX_BYTES


def is_output_directory(directory: Path) -> bool:
    """Return whether a run has written to `directory`."""
    return (directory / STATE_DIRECTORY).is_dir()

"""The models, files and columns of each command, and the data dictionary that describes them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from venule.biomarkers import dictionary as biomarkers
from venule.longitudinal.dictionary import CHANGE_COLUMNS, PAIR_KEY_COLUMNS, describe_change_columns
from venule.models import registry
from venule.reasons import REASONS_BY_CODE, sort_by_severity
from venule.store import layout

type DictionaryEntry = dict[str, str]

DICTIONARY_FIELDS = ("name", "unit", "formula", "reference", "icc", "variation_pct", "table")

# Each maps a column to its unit, which is empty for text, and its definition.
IDENTITY_COLUMNS = {"path": ("", "The input"), "frame": ("", "From 1, in a file that holds several")}
STATUS_COLUMNS = {
    "status": ("", "ok; flagged (check the overlay); failed (there is no result)"),
    "reasons": ("", "The code of each reason, most severe first, separated by spaces"),
    "message": ("", "Why the row is flagged or failed, and why any value is missing"),
}
IMAGE_COLUMNS = {
    "eye": ("", "L or R"),
    "field_type": ("", "standard or ultra_wide. The two differ in their values, so do not pool them"),
    "quality": ("none", "0 to 1: the predicted fraction of the vessels that can be seen"),
}
CAMERA_COLUMNS = {
    "camera": ("", "From the manifest, or the model's name in DICOM"),
    "microns_per_pixel": ("micron / pixel", "The scale that was used"),
    "scale_source": ("", "manifest, option or dicom"),
    "axial_length_factor": (
        "none",
        "Bennett's correction for axial_length_mm, which the scale and all microns include",
    ),
}
ANATOMY_COLUMNS = {
    "eye_source": ("", "manifest, dicom, review, or picture (R where the disc lies right of the fovea)"),
    "own_masks": ("", "The user's masks that were measured instead of the models' predictions"),
    **{f"{name}_{axis}": ("pixel", f"The centre of the {name}") for name in ("disc", "fovea") for axis in "xy"},
    "disc_diameter_px": ("pixel", "Of the circle with the disc's area"),
    "disc_diameter_um": ("micron", "Of the circle with the disc's area"),
}
REVIEW_COLUMNS = {
    "review": ("", "excluded or accepted, in review"),
    "corrected": ("", "The parts that were corrected in review, and that the values follow"),
    "review_note": ("", "The reviewer's note"),
}
PROVENANCE_COLUMNS = {
    "listed_in": ("", "The manifest that lists the input, relative to the table"),
    "settings": ("", "Which entry of run.json made the row"),
    "checksum": ("", "Of the input file and, after the hyphen, of the eye, camera, scale and masks given for it"),
}
SHARED_COLUMNS = (
    IDENTITY_COLUMNS | STATUS_COLUMNS | IMAGE_COLUMNS | CAMERA_COLUMNS | REVIEW_COLUMNS | PROVENANCE_COLUMNS
)


class ModelOption(NamedTuple):
    """A command's option that chooses a model.

    Attributes:
        role: What the model must predict: a key of `registry.OUTPUTS_BY_ROLE`.
        default: The name of a shipped model.
        classical_method: A value of the option that needs no model file.
    """

    role: str
    default: str
    classical_method: str | None = None


@dataclass(frozen=True)
class TaskSchema:
    """What a task takes and writes for each image, or for each pair.

    Attributes:
        name: The task's name in `run.json`.
        models: The model options, by parameter name.
        files: Columns that name a file, which lies in a directory with the column's name.
        optional_files: File columns that are written if the option with their name is set.
        leading_columns: The columns that the table starts with.
        value_columns: The remaining columns.
        included_tasks: Tasks whose every output this one also writes.
        describe_columns: Yields the dictionary's entries for the task's own columns.
        table: The table that holds its rows.
    """

    name: str
    models: Mapping[str, ModelOption]
    files: Sequence[str]
    optional_files: Sequence[str] = ()
    leading_columns: Sequence[str] = ()
    value_columns: Sequence[str] = ()
    included_tasks: Sequence[str] = ()
    describe_columns: Callable[[], Iterable[DictionaryEntry]] = tuple
    table: str = layout.RESULTS_TABLE

    def includes(self, task_name: str) -> bool:
        """Return whether this task writes every output of the task named `task_name`."""
        return task_name == self.name or task_name in self.included_tasks


def _describe_columns(columns: Mapping[str, tuple[str, str]]) -> Iterator[DictionaryEntry]:
    for name, (unit, formula) in columns.items():
        yield {"name": name, "unit": unit, "formula": formula, "table": layout.RESULTS_TABLE}


def _describe_measurement_columns() -> Iterator[DictionaryEntry]:
    yield from _describe_columns(ANATOMY_COLUMNS)
    for entry in biomarkers.describe_biomarker_columns(biomarkers.BIOMARKERS):
        yield entry | {"table": layout.RESULTS_TABLE}
    for name, formula in biomarkers.SEGMENT_KEY_COLUMNS.items():
        yield {"name": name, "formula": formula, "table": "segments"}
    for entry in biomarkers.describe_biomarker_columns(biomarkers.SEGMENT_BIOMARKERS):
        yield entry | {"table": "segments"}


SEGMENT = TaskSchema(
    "segment",
    models={"model": ModelOption("vessels", registry.DEFAULT_MODEL)},
    files=("vessels", "overlay", "preview"),
    optional_files=("probability", "dicom_seg"),
)
MEASURE = TaskSchema(
    "measure",
    models={
        **SEGMENT.models,
        "artery_vein_model": ModelOption("artery_vein", registry.ARTERY_VEIN_MODEL),
        "landmark_model": ModelOption("landmarks", registry.LANDMARK_MODEL),
        "disc_model": ModelOption("disc", registry.DISC_MODEL),
    },
    files=(*SEGMENT.files, "artery_vein", "disc", "cup", "zones", "zones_c"),
    optional_files=(*SEGMENT.optional_files, "segments"),
    leading_columns=tuple(biomarkers.CORE_COLUMNS),
    value_columns=(*ANATOMY_COLUMNS, *biomarkers.BIOMARKER_COLUMNS),
    included_tasks=(SEGMENT.name,),
    describe_columns=_describe_measurement_columns,
)
ENHANCE = TaskSchema(
    "enhance",
    models={
        "method": ModelOption("restoration", registry.RESTORATION_MODEL, registry.CLASSICAL_RESTORATION),
        "vessel_model": ModelOption("vessels", registry.DEFAULT_MODEL),
    },
    files=("enhanced", "overlay", "preview"),
)
COMPARE = TaskSchema(
    "compare",
    models={},
    files=("change_map", "earlier", "warped", "matched_segments"),
    leading_columns=tuple(PAIR_KEY_COLUMNS),
    value_columns=tuple(CHANGE_COLUMNS),
    describe_columns=describe_change_columns,
    table=layout.CHANGES_TABLE,
)
IMAGE_TASKS = {task.name: task for task in (MEASURE, SEGMENT, ENHANCE)}
ALL_TASKS = (*IMAGE_TASKS.values(), COMPARE)

FILE_COLUMNS = tuple(dict.fromkeys(column for task in ALL_TASKS for column in (*task.files, *task.optional_files)))
RESERVED_NAMES = (
    *(layout.RESULTS_TABLE, layout.WITHDRAWN_TABLE, layout.DICTIONARY_TABLE, layout.CHANGES_TABLE),
    *(layout.RUN_METADATA, layout.REPORT, layout.LOG, layout.CORRECTIONS_DIRECTORY, layout.KEPT_DIRECTORY),
    *FILE_COLUMNS,
)
"""The files and directories that a run may create in its output directory."""


def build_dictionary(tasks: Iterable[TaskSchema] = ALL_TASKS) -> list[DictionaryEntry]:
    """Return the rows of `dictionary.csv`: every column that `tasks` write, then every reason."""
    entries = list(_describe_columns(SHARED_COLUMNS))
    for task in tasks:
        for column in (*task.files, *task.optional_files):
            entries.append({"name": column, "formula": "A file, relative to the table", "table": task.table})
        entries += task.describe_columns()
    for reason in sort_by_severity(REASONS_BY_CODE[code] for code in sorted(REASONS_BY_CODE)):
        formula = f"{reason.sentence[0].upper()}{reason.sentence[1:]}. Affects: {reason.affects}"
        entries.append({"name": reason.code, "unit": reason.severity.value, "formula": formula, "table": "reasons"})
    return list({(entry["table"], entry["name"]): entry for entry in entries}.values())


def list_numeric_columns(tasks: Iterable[TaskSchema], table: str) -> set[str]:
    """Return the columns of `table` in which `tasks` write numbers, apart from `frame`."""
    return {entry["name"] for entry in build_dictionary(tasks) if entry.get("unit") and entry["table"] == table}

"""The values that the run database stores: inputs, their state, the settings used and the rows produced."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from venule.filesystem import compute_checksum, sanitise_path
from venule.imaging.formats import MASK_VALUES_FILE
from venule.reasons import REASONS_BY_CODE, Reason, get_status
from venule.store.schema import FILE_COLUMNS, IMAGE_TASKS, TaskSchema

type Cell = str | int | float | None
type SerialisedReasons = list[list[str]]

IMAGE_STAGE = ""
PAIR_STAGE = "compare"
NAME_COUNTER_PATTERN = r"-\d\d?"
"""What tells equal names apart. A longer number may be a patient's."""
UNKNOWN_SIZE = -1
"""The size of a file that was recovered from the table and has not been seen since."""


def compute_signature(*values: Any) -> str:
    """Return ten hexadecimal digits that identify `values`, which must be JSON-serialisable."""
    return compute_checksum(json.dumps(values, sort_keys=True).encode())[1:11]


def serialise_reasons(reasons: Iterable[Reason]) -> SerialisedReasons:
    """Return each reason's code and message. Its severity is that of its code."""
    return [[reason.code, reason.sentence] for reason in reasons]


def deserialise_reasons(reasons: Iterable[list[str]]) -> list[Reason]:
    """Invert `serialise_reasons`."""
    return [_build_reason(code, message) for code, message in reasons]


@lru_cache(maxsize=1024)  # most rows of a cohort repeat a few messages
def _build_reason(code: str, message: str) -> Reason:
    return REASONS_BY_CODE[code].with_message(message)


@dataclass(frozen=True)
class InputEntry:
    """One input file, with what a manifest or an option states about it. The field names are stored as JSON keys.

    Attributes:
        path: The path as the user gave it.
        source: The absolute path.
        name: The name of its outputs, with directories and without an extension. The store makes it unique.
        eye: `L` or `R`.
        camera: The camera's name.
        microns_per_pixel: The scale, if it is valid.
        scale_source: `manifest` or `option`, even if the scale was refused.
        masks: The absolute paths of user-supplied masks, by mask type.
        mask_values: The legend of those masks.
        fovea: The fovea's (x, y), in pixels.
        faults: The errors in the manifest's row.
        carried: The manifest's other columns.
        manifest: The manifest's absolute path.
        axial_length_factor: The eye's magnification correction, by which any scale is multiplied.
    """

    path: str
    source: str
    name: str
    eye: str | None = None
    camera: str | None = None
    microns_per_pixel: float | None = None
    scale_source: str | None = None
    masks: dict[str, str] = field(default_factory=dict)
    mask_values: str | None = None
    fovea: list[float] | None = None
    faults: SerialisedReasons = field(default_factory=list)
    carried: dict[str, str] = field(default_factory=dict)
    manifest: str | None = None
    axial_length_factor: float | None = None

    @property
    def corrected_scale(self) -> float | None:
        """`microns_per_pixel` times `axial_length_factor`, if there is one."""
        return self.microns_per_pixel and self.microns_per_pixel * (self.axial_length_factor or 1)

    @property
    def stated_values(self) -> list[Any]:
        """The values, other than masks, that affect a result."""
        values = [self.eye, self.camera, self.microns_per_pixel, self.scale_source, self.mask_values, self.fovea]
        return [*values, self.axial_length_factor] if self.axial_length_factor else values

    def is_named_after(self, path: str) -> bool:
        """Return whether `path` contains `name`, apart from a duplicate's counter. A renamed file's may not."""
        name, path = re.sub(f"{NAME_COUNTER_PATTERN}$", "", self.name), path.replace("\\", "/")
        return name in path or name in sanitise_path(path)

    def list_mask_files(self) -> list[str]:
        """Return the path of each mask, and of the legend file that may lie beside it."""
        return [path for mask in self.masks.values() for path in (mask, str(Path(mask).with_name(MASK_VALUES_FILE)))]

    def compute_signature(self, checksums: Mapping[str, str | None]) -> str:
        """Return the signature of all that affects a result, given the `checksums` of `list_mask_files`."""
        mask_checksums = [checksums[path] for path in self.list_mask_files()]
        return compute_signature(self.stated_values, self.faults, list(self.masks), mask_checksums)


class RecordState(StrEnum):
    """Whether a record is in the table. The values are stored, and `withdrawn.csv` shows the last three."""

    LISTED = "listed"
    UNNAMED = "arriving"
    REMOVED = "removed from its manifest"
    REPLACED = "another photograph has its path"
    FAILED_ON_RERUN = "it failed when it was done again"


@dataclass
class Record:
    """The state of one input file, or of one pair of images.

    Attributes:
        entry: The input. A pair's `source` holds the identifiers of its two rows.
        position: Its place in the table's order. The latest run's inputs come last.
        stage: `IMAGE_STAGE` or `PAIR_STAGE`.
        repeat_index: The number of earlier manifest rows with the same source.
        state: Whether it is listed or withdrawn.
        size: The file's size in bytes when it was processed.
        checksum: The file's checksum at that time.
        signature: The entry's signature at that time.
        settings_id: The settings that it was processed with.
        completion_index: Increases with each result that is saved. None if it has no result.
        is_pending: Whether the latest run has yet to process it.
        is_missing: Whether the latest run could not find its file.
        is_outdated: Whether the entry has changed in a way that its result does not yet reflect.
        user_columns: The cells that the user added to `results.csv`, by frame, which is empty for a single frame.
        id: Its primary key.
    """

    entry: InputEntry
    position: int
    stage: str = IMAGE_STAGE
    repeat_index: int = 0
    state: RecordState = RecordState.LISTED
    size: int | None = None
    checksum: str | None = None
    signature: str | None = None
    settings_id: str | None = None
    completion_index: int | None = None
    is_pending: bool = False
    is_missing: bool = False
    is_outdated: bool = False
    user_columns: dict[str, dict[str, str]] = field(default_factory=dict)
    id: int | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the record as JSON-serialisable values."""
        return vars(self) | {"entry": vars(self.entry)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Invert `to_json`."""
        return replace(cls(**fields), entry=InputEntry(**fields["entry"]), state=RecordState(fields["state"]))


@dataclass(frozen=True)
class StoredRow:
    """What a task produced for one frame or one pair.

    Attributes:
        values: The cells that are not missing, by column.
        files: Paths relative to the output directory, by column.
        reasons: Why the row failed, is flagged or lacks a value.
        frame: From 1, in a multi-frame file.
        packed_numbers: The cells of `RowCodec.columns`, if the row was read with `keep_packed`. `values` lacks them.
    """

    values: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    reasons: tuple[Reason, ...] = ()
    frame: int | None = None
    packed_numbers: bytes = b""

    def to_json(self) -> dict[str, Any]:
        """Return the stored form: one object with every cell."""
        frame = {"frame": self.frame} if self.frame else {}
        return self.values | {"reasons": serialise_reasons(self.reasons)} | self.files | frame

    @classmethod
    def from_json(cls, cells: Mapping[str, Any], packed_numbers: bytes = b"") -> Self:
        """Invert `to_json`."""
        values = dict(cells)
        files = {column: values.pop(column) for column in FILE_COLUMNS if column in values}
        reasons, frame = tuple(deserialise_reasons(values.pop("reasons"))), values.pop("frame", None)
        return cls(values, files, reasons, frame, packed_numbers)


class TableRowView:
    """What the rows of `results.csv` and of `changes.csv` show of their `output`."""

    output: StoredRow

    @property
    def values(self) -> dict[str, Any]:
        """The cells that are not missing, by column."""
        return self.output.values

    @property
    def files(self) -> dict[str, str]:
        """The paths of the row's masks, images and tables, by column."""
        return self.output.files

    @property
    def reasons(self) -> tuple[Reason, ...]:
        """Why the row failed, is flagged or lacks a value. An accepted flag has the severity of a note."""
        return self.output.reasons

    @property
    def status(self) -> str:
        """`ok`, `flagged` or `failed`."""
        return get_status(self.output.reasons)


@dataclass(frozen=True)
class Settings:
    """All that affects a result besides its input.

    Attributes:
        values: As `run.json` shows them: `command`, `version`, `device`, `ROLE model` (a SHA-256 digest),
            `ROLE model's name`, and `with COLUMN` for each optional file.
    """

    values: dict[str, str]

    @property
    def task(self) -> TaskSchema:
        """The task that was run."""
        return IMAGE_TASKS[self.values["command"]]

    @property
    def version(self) -> str:
        """The version of Venule."""
        return self.values["version"]

    @property
    def optional_files(self) -> list[str]:
        """The optional file columns that were written."""
        return [column for column in self.task.optional_files if f"with {column}" in self.values]

    @property
    def model_digests(self) -> dict[str, str]:
        """The digest of each model, by role."""
        return {key.removesuffix(" model"): value for key, value in self.values.items() if key.endswith(" model")}

    @property
    def basis(self) -> dict[str, str]:
        """The version and the model digests, in which two results must agree to be comparable."""
        return {"version": self.version} | self.model_digests

    def get_model_name(self, role: str) -> str | None:
        """Return the shipped name or the path of the model that had `role`."""
        return self.values.get(f"{role} model's name")

    def satisfies(self, requested: Settings) -> bool:
        """Return whether a result made with these settings holds all that `requested` asks for."""
        return (
            self.task.includes(requested.task.name)
            and requested.basis.items() <= self.basis.items()
            and set(requested.optional_files) <= set(self.optional_files)
        )

    def compute_id(self) -> str:
        """Return the key in `run.json`, which does not depend on the device or on the models' names."""
        values = {key: value for key, value in self.values.items() if key != "device" and not key.endswith("'s name")}
        return "s" + compute_signature(values)[:8]  # without the letter, a spreadsheet would read 1e5 as a number

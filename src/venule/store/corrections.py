"""The stored form of a reviewer's work on one image.

Each correction is a directory. `correction.json` lists its versions, masks are named by their checksum, and `result-*`
holds the values and images that follow from a version. These are files rather than database rows so that a review can
continue while a run has the database, and so that they outlast its loss.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from venule import __version__
from venule.errors import UsageError
from venule.filesystem import compute_checksum, write_bytes_atomically
from venule.store import layout
from venule.store.database import FileState
from venule.store.records import SerialisedReasons, StoredRow

FORMAT_VERSION = 2
CORRECTION_FILENAME = "correction.json"
RESULT_FILENAME = "result.json"
RESULT_PREFIX = "result-"
MASK_TYPES = ("vessels", "artery_vein", "disc", "cup")
UNCORRECTED_FILES = ("preview", "probability")
"""The file columns that no correction changes."""


class Verdict(StrEnum):
    """The reviewer's decision, as the column `review` shows it."""

    NONE = ""
    ACCEPTED = "accepted"
    EXCLUDED = "excluded"


@dataclass(frozen=True)
class AnatomySnapshot:
    """The model's output as the reviewer saw it. The field names are stored as JSON keys.

    Attributes:
        result_signature: Identifies the input and settings that produced it.
        masks: File names within the correction's directory, by mask type.
        values: The row's `fovea_x`, `fovea_y` and `own_masks`, where it had them.
        reasons: The row's reasons.
    """

    result_signature: str
    masks: dict[str, str]
    values: dict[str, Any]
    reasons: SerialisedReasons


@dataclass(frozen=True)
class CorrectionVersion:
    """One step of a correction's undo history. The field names are stored as JSON keys.

    Attributes:
        parts: What replaces the model's output: a file name for each of `MASK_TYPES`, (x, y) in pixels for `fovea`,
            and `L` or `R` for `eye`. None means that the structure is not visible.
        verdict: The verdict as it was given. `ResultRow.verdict` says whether it still holds.
        note: The reviewer's note.
        snapshot: The model's output at the latest acceptance or change of `parts`.
        accepted_flags: The codes of the flags that were accepted, or None. An exclusion leaves it unchanged.
        replaced_inputs: For each part, what the manifest supplied for it when it was corrected.
        is_imported: Whether the verdict came from `excluded.csv`.
    """

    parts: dict[str, Any] = field(default_factory=dict)
    verdict: Verdict = Verdict.NONE
    note: str = ""
    snapshot: AnatomySnapshot | None = None
    accepted_flags: list[str] | None = None
    replaced_inputs: dict[str, list[Any]] = field(default_factory=dict)
    is_imported: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Parse one of the `versions` in `correction.json`."""
        snapshot = AnatomySnapshot(**fields["snapshot"]) if fields.get("snapshot") else None
        return replace(cls(**fields), verdict=Verdict(fields["verdict"]), snapshot=snapshot)


@dataclass(frozen=True)
class CorrectionResult:
    """The measurement of a correction.

    Attributes:
        output: The corrected row.
        venule_version: The version of Venule that measured it.
        model_output: The uncorrected row, from which `recover` restores it. None in format 1.
    """

    output: StoredRow
    venule_version: str
    model_output: StoredRow | None


@dataclass
class Correction:
    """The undo history of one image's review. `store.edits` adds to it.

    Attributes:
        output_directory: The absolute output directory.
        directory: The correction's directory, relative to that.
        image_checksum: The checksum of the image that it applies to.
        versions: The history, which starts with an empty version.
        current: The index of the version in force.
        revision: Counts every change, so that a page can detect another's. 0 if nothing is stored.
    """

    output_directory: Path
    directory: str
    image_checksum: str | None
    versions: list[CorrectionVersion] = field(default_factory=lambda: [CorrectionVersion()])
    current: int = 0
    revision: int = 0

    @classmethod
    def load(cls, output_directory: Path, directory: str, image_checksum: str | None) -> Self:
        """Read a correction, which is empty if none is stored for the image with `image_checksum`.

        Raises:
            UsageError: `correction.json` is corrupt or of a later format.
        """
        path = output_directory / directory / CORRECTION_FILENAME
        try:
            stored = json.loads(path.read_bytes())
        except FileNotFoundError, NotADirectoryError:
            return cls(output_directory, directory, image_checksum)
        except ValueError as error:
            raise UsageError(f"{path} is not valid JSON ({error}): fix it, or move it away") from error
        if stored["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{path} has format {stored['format_version']}, from a later Venule: upgrade Venule")
        versions, current = [CorrectionVersion.from_json(fields) for fields in stored["versions"]], stored["current"]
        if len({stored["checksum"], image_checksum} - {None}) > 1:  # it belongs to an earlier image with this name
            versions, current = [*versions, CorrectionVersion()], len(versions)
        return cls(output_directory, directory, image_checksum, versions, current, stored["revision"])

    @property
    def path(self) -> Path:
        """The correction's absolute directory."""
        return self.output_directory / self.directory

    @property
    def version(self) -> CorrectionVersion:
        """The version in force."""
        return self.versions[self.current]

    def add_version(self, version: CorrectionVersion) -> bool:
        """Store `version` after the current one, discarding any that were undone. Return whether it differs."""
        if version == self.version:
            return False
        self.versions[self.current + 1 :] = [version]
        self.move_to(self.current + 1)
        return True

    def move_to(self, index: int) -> None:
        """Put the version at `index`, which is clipped to the history, in force."""
        self.current, self.revision = min(max(index, 0), len(self.versions) - 1), self.revision + 1
        stored = {
            "format_version": FORMAT_VERSION,
            "checksum": self.image_checksum,
            "revision": self.revision,
            "current": self.current,
            "versions": [asdict(version) for version in self.versions],
        }
        write_bytes_atomically(self.path / CORRECTION_FILENAME, json.dumps(stored, indent=1).encode())

    def save_mask(self, png_content: bytes) -> str:
        """Store a mask, and return its file name for use in `parts`."""
        write_bytes_atomically(self.path / (name := build_mask_name(png_content)), png_content)
        return name

    def load_result(self, name: str) -> CorrectionResult | None:
        """Return the result in the subdirectory `name`, or None if any of its files is missing."""
        with suppress(FileNotFoundError):
            stored = json.loads((self.path / name / RESULT_FILENAME).read_bytes())
            if all((self.path / path).exists() for path in stored["files"]):
                files = {Path(path).stem: f"{self.directory}/{path}" for path in stored["files"]}
                model_output = StoredRow.from_json(stored["model"]) if "model" in stored else None
                output = replace(StoredRow.from_json(stored["row"]), files=files)
                return CorrectionResult(output, stored["version"], model_output)
        return None

    def save_result(
        self,
        name: str,
        output: StoredRow,
        contents: Mapping[str, bytes],
        model_output: StoredRow | None,
        venule_version: str = __version__,
    ) -> None:
        """Store a result in the subdirectory `name`, with its files' `contents` by names such as `disc.png`."""
        files = {}
        for file_name, content in contents.items():
            if Path(file_name).stem not in UNCORRECTED_FILES:
                if not (path := self.path / name / file_name).exists():
                    write_bytes_atomically(path, content)
                files[f"{name}/{file_name}"] = FileState(len(content), None, compute_checksum(content))
        stored = {"version": venule_version, "row": replace(output, files={}).to_json(), "files": files}
        stored |= {"model": model_output.to_json()} if model_output else {}
        write_bytes_atomically(self.path / name / RESULT_FILENAME, json.dumps(stored).encode())

    def replace_model_paths(self, paths: Mapping[str, str]) -> None:
        """Replace each key of `paths` by its value in the model's row that the results store."""
        for path in self.path.glob(f"{RESULT_PREFIX}*/{RESULT_FILENAME}"):
            if "model" in (stored := json.loads(path.read_bytes())):
                row = StoredRow.from_json(stored["model"])
                files = {column: paths.get(file, file) for column, file in row.files.items()}
                write_bytes_atomically(
                    path, json.dumps(stored | {"model": replace(row, files=files).to_json()}).encode()
                )

    def list_results(self) -> set[str]:
        """Return the names of the stored results."""
        return {path.name for path in self.path.glob(f"{RESULT_PREFIX}*")}

    def delete_result(self, name: str) -> None:
        """Delete a result, which can be measured again, apart from files that the user has changed."""
        with suppress(OSError):
            for path, state in json.loads((self.path / name / RESULT_FILENAME).read_bytes())["files"].items():
                if FileState(*state).matches(self.path / path):
                    (self.path / path).unlink()
            (self.path / name / RESULT_FILENAME).unlink()
            (self.path / name).rmdir()


def build_mask_name(png_content: bytes) -> str:
    """Return the file name that a correction gives to a mask."""
    return f"{compute_checksum(png_content)}.png"


def iter_correction_directories(output_directory: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each stored correction's directory, relative to `output_directory`, with the names of its results."""
    for directory, subdirectories, file_names in (output_directory / layout.CORRECTIONS_DIRECTORY).walk():
        subdirectories.sort()
        if CORRECTION_FILENAME in file_names:
            result_names = [name for name in subdirectories if (directory / name / RESULT_FILENAME).exists()]
            subdirectories.clear()
            yield directory.relative_to(output_directory).as_posix(), result_names

"""Turning files, directories and manifests into a stream of input entries."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from venule.cohort.manifest import ManifestOptions, is_manifest, read_manifest
from venule.errors import UsageError
from venule.imaging.formats import is_image_candidate, strip_image_extension
from venule.store import layout
from venule.store.records import InputEntry
from venule.store.schema import RESERVED_NAMES

SYSTEM_DIRECTORY_PREFIXES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


class InputDiscovery:
    """Iterates over the images that `inputs` name, and raises `UsageError` at one that lies among the outputs.

    Args:
        inputs: Image files, directories to search recursively, and manifests.
        output_directory: An absolute path, which is not searched.
        manifest_options: How to read the manifests.

    Attributes:
        notices: Messages for the user, which are complete once the iteration has ended.
    """

    def __init__(self, inputs: Sequence[Path], output_directory: Path, manifest_options: ManifestOptions) -> None:
        self._inputs, self._output_directory, self._manifest_options = inputs, output_directory, manifest_options
        self._reserved_prefixes = tuple(f"{output_directory / name}{os.sep}" for name in RESERVED_NAMES)
        self._ignored_count = 0
        self.notices: list[str] = []

    def __iter__(self) -> Iterator[InputEntry]:
        """Yield the manifests' entries first, so that a file which is also named alone gets the manifest's row."""
        for path in sorted(self._inputs, key=lambda path: path.is_dir() or not is_manifest(path)):
            self._check_not_an_output(path)
            if path.is_dir():
                yield from self._walk_directory(path)
            elif is_manifest(path):
                for entry in read_manifest(path, self._manifest_options, self.notices.append):
                    self._check_not_an_output(Path(entry.source))
                    yield entry
            else:
                yield InputEntry(str(path), str(path.parent.resolve() / path.name), strip_image_extension(path.name))
        if self._ignored_count:
            self.notices.append(f"Ignored {self._ignored_count:,} file(s) that are not images.")

    def _check_not_an_output(self, path: Path) -> None:
        if f"{os.path.realpath(path)}{os.sep}".startswith(self._reserved_prefixes):
            raise UsageError(f"{path} is an input, and lies where results are written: choose another output directory")

    def _walk_directory(self, root: Path) -> Iterator[InputEntry]:
        prefix = Path(root.resolve().name if len(self._inputs) > 1 else "")
        visited: set[Path] = set()
        errors: list[OSError] = []
        for directory, subdirectories, file_names in root.walk(on_error=errors.append, follow_symlinks=True):
            resolved = directory.resolve()
            is_current_output = resolved == self._output_directory
            if resolved in visited or (is_current_output and directory != root):
                subdirectories.clear()
                continue
            visited.add(resolved)
            outputs = RESERVED_NAMES if is_current_output or layout.is_output_directory(resolved) else ()
            subdirectories[:] = sorted(
                name
                for name in subdirectories
                if not name.startswith(SYSTEM_DIRECTORY_PREFIXES) and name not in outputs
            )
            name_prefix = (prefix / directory.relative_to(root)).as_posix()
            for name in sorted(name for name in file_names if not name.startswith(".") and name not in outputs):
                if not is_image_candidate(path := directory / name):
                    self._ignored_count += 1
                    continue
                if path.is_symlink():
                    self._check_not_an_output(path)
                yield InputEntry(str(path), str(resolved / name), f"{name_prefix}/{strip_image_extension(name)}")
        for error in errors:  # an unreadable directory gets a failed row, so that its images are not silently absent
            directory = Path(error.filename)
            yield InputEntry(str(directory), str(directory.absolute()), directory.name)

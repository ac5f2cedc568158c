"""Files that describe a whole output directory, such as its tables. One that the user changed is copied to `kept/`."""

import json
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path

from venule.errors import StoppedError, UsageError
from venule.filesystem import compute_checksum, write_atomically, write_bytes_atomically
from venule.store import layout
from venule.tables import write_table

OUTDATED_MESSAGE = "The results changed after this file was written: run venule summarise again."


class FileInUseError(StoppedError):
    """A table cannot be replaced, which on Windows means that another program has it open."""


@dataclass(frozen=True)
class FileTracking:
    """What Venule last wrote under a name. The field names are stored as JSON keys.

    Attributes:
        checksums: The contents that count as Venule's. There are two while the file is being replaced.
        columns: The columns that Venule wrote, so that the user's can be told apart.
        source_digest: The store's digest, for a file that is not rewritten whenever the results change.
    """

    checksums: list[str]
    columns: list[str] = field(default_factory=list)
    source_digest: str | None = None


class TrackedFiles:
    """Writes the tracked files of an output directory. Names are paths relative to it.

    Attributes:
        notices: Messages for the user about the files that were kept.
    """

    def __init__(self, output_directory: Path) -> None:
        self._directory = output_directory
        self.notices: list[str] = []

    def is_edited(self, name: str) -> bool:
        """Return whether the file exists and differs from what Venule wrote."""
        path = self._directory / name
        return path.exists() and compute_checksum(path) not in self._load_tracking(name).checksums

    def is_tracked(self, name: str) -> bool:
        """Return whether Venule has written a file with this name."""
        return (self._directory / layout.TRACKING_DIRECTORY / name).exists()

    def get_write_time_ns(self, name: str) -> int:
        """Return when Venule last wrote the file, whatever the user has saved since, or 0 if it never did."""
        return (self._directory / layout.TRACKING_DIRECTORY / name).stat().st_mtime_ns if self.is_tracked(name) else 0

    def get_managed_columns(self, name: str) -> list[str]:
        """Return the columns that Venule wrote in the table."""
        return self._load_tracking(name).columns

    def check_not_foreign(self, name: str) -> None:
        """Raise `UsageError` if a file that Venule never wrote has this name."""
        if (self._directory / name).exists() and not self.is_tracked(name):
            raise UsageError(f"{self._directory / name} was not written by Venule: move or rename it")

    def adopt(self, name: str, *, is_intact: bool, columns: Sequence[str] = ()) -> None:
        """Track an existing file. Unless `is_intact`, it will be copied to `kept/` before it is replaced."""
        if (path := self._directory / name).exists():
            self._save_tracking(name, FileTracking([compute_checksum(path)] if is_intact else [], list(columns)))

    def set_source_digest(self, name: str, digest: str) -> None:
        """Record that a tracked file describes the store as it was when it had `digest`."""
        if self.is_tracked(name):
            self._save_tracking(name, replace(self._load_tracking(name), source_digest=digest))

    def replace_source_digest(self, previous_digest: str, digest: str) -> None:
        """Keep summaries current across a change to the store that alters none of its rows."""
        for name in self._list_names():
            if self._load_tracking(name).source_digest == previous_digest:
                self.set_source_digest(name, digest)

    def keep_copy(self, name: str, explanation: str) -> None:
        """Copy the file to `kept/` so that it may be replaced, with a notice that reads `NAME EXPLANATION`."""
        path = self._directory / name
        checksum, kept_directory = compute_checksum(path), self._directory / layout.KEPT_DIRECTORY
        candidates = (kept_directory / f"{path.stem}-{number}{path.suffix}" for number in count(1))
        copy = next(file for file in candidates if not file.exists() or compute_checksum(file) == checksum)
        if not copy.exists():
            with write_atomically(copy) as temporary_path:
                shutil.copyfile(path, temporary_path)
            self.notices.append(f"{name} {explanation}. It is kept as {copy}.")
        self._save_tracking(name, replace(self._load_tracking(name), checksums=[checksum]))

    def keep_copy_if_edited(self, name: str) -> None:
        """Call `keep_copy` if the user has changed the file."""
        self.check_not_foreign(name)
        if self.is_edited(name):
            has_checksum = bool(self._load_tracking(name).checksums)
            self.keep_copy(name, "has changed since Venule wrote it" if has_checksum else "may have been edited")

    def retire_outdated(self, current_digests: Collection[str]) -> None:
        """Move each file whose source digest is not current to `kept/`. A table or page leaves a placeholder."""
        for name in self._list_names():
            path = self._directory / name
            if self._load_tracking(name).source_digest in (None, *current_digests) or not path.exists():
                continue
            self.keep_copy(name, "is outdated: run venule summarise again")
            if path.suffix == ".csv":
                self.write_table(name, ("status", "message"), [{"status": "outdated", "message": OUTDATED_MESSAGE}])
            elif path.suffix == ".md":
                self.write_text(name, f"# Outdated\n\n{OUTDATED_MESSAGE}\n")
            else:
                path.unlink()

    @contextmanager
    def replace_file(
        self, name: str, *, managed_columns: Sequence[str] = (), source_digest: str | None = None
    ) -> Iterator[Path]:
        """Yield a temporary path, which replaces the file if the block succeeds.

        Args:
            name: The file.
            managed_columns: A table's columns, apart from those that the user added.
            source_digest: One of `ResultStore.compute_digests()` from before the content was read. Once the store no
                longer has that digest, `retire_outdated` retires the file.

        Raises:
            UsageError: A file that Venule never wrote has this name.
            FileInUseError: The file cannot be replaced.
        """
        path = self._directory / name
        try:
            with write_atomically(path, self._directory / layout.STATE_DIRECTORY) as temporary_path:
                yield temporary_path
                self.keep_copy_if_edited(name)
                previous, checksum = self._load_tracking(name), compute_checksum(temporary_path)
                # Both versions count as Venule's until the new one is in place, because the process may be killed.
                columns = list(dict.fromkeys([*previous.columns, *managed_columns]))
                checksums = [*previous.checksums[-1:], checksum]
                if path.exists() and len(previous.checksums) > 1:
                    checksums[0] = compute_checksum(path)  # an earlier replacement did not finish
                self._save_tracking(name, FileTracking(checksums, columns, previous.source_digest))
        except PermissionError as error:
            raise FileInUseError(f"cannot replace {path}: close it, if it is open in a spreadsheet") from error
        self._save_tracking(name, FileTracking([checksum], list(managed_columns), source_digest))

    def write_table(
        self,
        name: str,
        columns: Sequence[str],
        rows: Iterable[Mapping[str, object]],
        *,
        managed_columns: Sequence[str] = (),
        source_digest: str | None = None,
    ) -> None:
        """Write `rows` as CSV through `replace_file`."""
        with self.replace_file(name, managed_columns=managed_columns, source_digest=source_digest) as temporary_path:
            write_table(temporary_path, columns, rows)

    def write_text(self, name: str, text: str, *, source_digest: str | None = None) -> None:
        """Write `text` as UTF-8 through `replace_file`."""
        with self.replace_file(name, source_digest=source_digest) as temporary_path:
            temporary_path.write_bytes(text.encode(errors="backslashreplace"))

    def _list_names(self) -> list[str]:
        directory = self._directory / layout.TRACKING_DIRECTORY
        return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("[!.]*") if path.is_file())

    def _load_tracking(self, name: str) -> FileTracking:
        try:
            return FileTracking(**json.loads((self._directory / layout.TRACKING_DIRECTORY / name).read_bytes()))
        except FileNotFoundError:
            return FileTracking([])

    def _save_tracking(self, name: str, tracking: FileTracking) -> None:
        path = self._directory / layout.TRACKING_DIRECTORY / name
        write_bytes_atomically(path, json.dumps(asdict(tracking)).encode())

"""Checksums, atomic writes, and file names that are valid on every platform."""

import hashlib
import re
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

SUFFIX_SEPARATOR = "@"
"""`sanitise_path` removes it, so it can delimit a frame number or another suffix without a collision."""
UNSAFE_CHARACTER = re.compile(rf'[<>:"\\|?*{SUFFIX_SEPARATOR}\x00-\x1f\ud800-\udfff]|^\.|[. ]$')
WINDOWS_DEVICE_NAME = re.compile(r"^(con|prn|aux|nul|(com|lpt)[0-9¹²³])(?= *(\.|$))", re.IGNORECASE)
"""Windows reserves these names, with any extension."""
OUTPUT_EXTENSION_DOT = re.compile(r"\.(?=(png|jpg|csv|dcm)$)", re.IGNORECASE)
"""A directory with one of these extensions could collide with an output file."""
MAX_NAME_BYTES = 200
"""File systems allow 255, which leaves space for a suffix and an extension."""


@contextmanager
def write_atomically(path: Path, temporary_directory: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds.

    Args:
        path: The destination. Its parent directories are created.
        temporary_directory: A directory on the same file system. The default is the parent of `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = (temporary_directory or path.parent) / f".{uuid.uuid4().hex}.part"
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`, so that no reader sees a partial file."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def compute_checksum(content: Path | bytes) -> str:
    """Return 80 bits of the SHA-256 of a file or bytes, prefixed with "c" so that spreadsheets keep it as text."""
    if isinstance(content, bytes):
        return "c" + hashlib.sha256(content).hexdigest()[:20]
    with content.open("rb") as stream:
        return "c" + hashlib.file_digest(stream, "sha256").hexdigest()[:20]


def get_file_signature(path: str) -> tuple[int, int, int] | None:
    """Return a file's size, mtime and ctime, which change with its content, or None if it is inaccessible.

    A copy can preserve the size and mtime, but not the ctime.
    """
    with suppress(OSError, ValueError):
        metadata = Path(path).stat()
        return metadata.st_size, metadata.st_mtime_ns, metadata.st_ctime_ns
    return None


def sanitise_path(name: str, max_bytes: int = 4000) -> str:
    """Return a relative path that is valid on Linux, macOS and Windows.

    Args:
        name: A relative path with `/` separators and no extension.
        max_bytes: The limit on its UTF-8 length. A longer path loses its directories, and is truncated.
    """
    *directories, stem = (
        WINDOWS_DEVICE_NAME.sub(r"\1_", UNSAFE_CHARACTER.sub("_", _truncate_utf8(part, MAX_NAME_BYTES)))
        for part in PurePosixPath(name).parts or "_"
    )
    path = "/".join([*(OUTPUT_EXTENSION_DOT.sub("_", directory) for directory in directories), stem])
    if len(path.encode()) <= max_bytes:
        return path
    return UNSAFE_CHARACTER.sub("_", _truncate_utf8(stem, max(8, max_bytes)))


def fold_name(name: str) -> str:
    """Return a key that is equal for names that macOS or Windows treats as the same file."""
    return unicodedata.normalize("NFC", name).casefold()


def _truncate_utf8(text: str, max_bytes: int) -> str:
    return text.encode(errors="replace")[:max_bytes].decode(errors="ignore")

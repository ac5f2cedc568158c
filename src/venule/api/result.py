"""The base class of results: status, messages, display and saving."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from venule.arrays import UInt8Array
from venule.filesystem import write_atomically
from venule.imaging.image import Photograph
from venule.imaging.reader import ImageLike, load_image
from venule.reasons import Reason, Severity, build_status_columns, get_messages, get_status
from venule.tables import write_table
from venule.visualisation.encoding import encode_jpeg


class Result(ABC):
    """A result holds copies of its inputs, and runs no model after it is returned."""

    reasons: tuple[Reason, ...]
    """Each has a `code`, a `severity` and a `sentence`."""

    @abstractmethod
    def overlay(self) -> UInt8Array:
        """Render an RGB image, (rows, columns, 3), for checking the result by eye."""

    @abstractmethod
    def to_row(self) -> dict[str, Any]:
        """Return the result's values by column name. A missing value is None."""

    @abstractmethod
    def encode_files(self, extras: Collection[str] = ()) -> dict[str, bytes]:
        """Return the content of each output file by name, as in `vessels.png`. `extras` names the optional files."""

    @property
    def status(self) -> str:
        """`ok`, `flagged` or `failed`."""
        return get_status(self.reasons)

    @property
    def flags(self) -> tuple[str, ...]:
        """The messages that say why the overlay should be checked before the result is used."""
        return get_messages(self.reasons, Severity.FLAG)

    @property
    def notes(self) -> tuple[str, ...]:
        """The messages that explain missing values."""
        return get_messages(self.reasons, Severity.NOTE)

    def save(self, folder: str | os.PathLike[str], extras: Collection[str] = ()) -> Path:
        """Write the masks and images, and the row as `result.csv`.

        Args:
            folder: The output directory, which is created if necessary. Files with the same names are replaced.
            extras: The optional files to write, such as `probability` and `segments`.

        Returns:
            The output directory.
        """
        for name, content in self.encode_files(extras).items():
            with write_atomically(Path(folder, name)) as temporary_path:
                temporary_path.write_bytes(content)
        row = build_status_columns(self.reasons) | self.to_row()
        write_table(Path(folder, "result.csv"), list(row), [row])
        return Path(folder)

    def _repr_jpeg_(self) -> bytes:
        return encode_jpeg(self.overlay())

    def _format_repr(self, *columns: str) -> str:
        row = self.to_row()
        values = [f"{column}={_format_value(row[column])}" for column in columns]
        codes = [f"reasons={build_status_columns(self.reasons)['reasons']!r}"] if self.reasons else []
        return f"{type(self).__name__}({', '.join([self.status, *values, *codes])})"


def load_image_copy(source: ImageLike) -> Photograph:
    """Load `source` into a new array, so that a caller who reuses their buffer cannot change a result."""
    image = load_image(source)
    return image if isinstance(source, str | os.PathLike) else replace(image, pixels=image.pixels.copy())


def _format_value(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else repr(value)

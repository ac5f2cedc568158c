"""The one reader of image and mask files. A file's content selects the decoder, never its name."""

import gzip
import io
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Protocol

import numpy as np
from numpy.typing import ArrayLike

from venule.arrays import Array
from venule.errors import PhotographError
from venule.imaging.formats import HEADER_BYTES, is_dicom, is_nifti
from venule.imaging.image import MAX_DECOMPRESSED_MEGABYTES, Photograph, check_decompressed_size, convert_to_rgb
from venule.reasons import FILE_MISSING, OVER_LIMIT

MAX_FILE_MEGABYTES = 1000
GZIP_SIGNATURE = b"\x1f\x8b"

type ImageLike = Photograph | str | os.PathLike[str] | ArrayLike


class _Decoder(Protocol):
    """The interface of the modules `dicom` and `raster`."""

    def count_frames(self, stream: IO[bytes]) -> int: ...
    def decode_image(self, stream: IO[bytes], frame_index: int) -> Photograph: ...
    def decode_mask(self, stream: IO[bytes]) -> Array: ...


def read(path: str | os.PathLike[str], frame: int | None = None) -> Photograph:
    """Read an image as 8-bit RGB, in its display orientation.

    Args:
        path: A JPEG, PNG, TIFF, BMP, WebP, GIF, PPM or DICOM file, optionally gzipped.
        frame: The frame number, from 1. It is required only for a file with several frames.

    Raises:
        PhotographError: The file is missing, corrupt, unsupported or over a size limit, or `frame` is out of range.
    """
    with _open_with_decoder(Path(path)) as (stream, decoder):
        frame_count = decoder.count_frames(stream)
        if frame is None and frame_count == 1:
            frame = 1
        if frame is None or not 1 <= frame <= frame_count:
            raise PhotographError(
                f"the file has {frame_count} frame(s): `frame` must be from 1 to {frame_count}, got {frame}"
            )
        return replace(decoder.decode_image(stream, frame - 1), frame=frame if frame_count > 1 else None)


def read_samples(path: str | os.PathLike[str]) -> Array:
    """Read a single-frame mask file with its stored values, which `read` would rescale to 8-bit RGB.

    Args:
        path: A raster image or `.npy` file, optionally gzipped.

    Returns:
        (rows, columns) for greyscale, or (rows, columns, channels) for greyscale with alpha, RGB or RGBA, in the
        file's data type. A `.npy` array keeps its own shape. The array may be read-only.

    Raises:
        PhotographError: The file is missing, corrupt, over a size limit, multi-frame, DICOM or NIfTI.
    """
    with _open_with_decoder(Path(path)) as (stream, decoder):
        return decoder.decode_mask(stream)


def count_frames(path: Path) -> int:
    """Return the number of frames in an image file, excluding previews, or raise `PhotographError` as `read` does."""
    with _open_with_decoder(path) as (stream, decoder):
        return decoder.count_frames(stream)


def load_image(source: ImageLike) -> Photograph:
    """Return a `Photograph` unchanged, read one from a path, or convert an array as `convert_to_rgb` does.

    Raises:
        PhotographError: `source` is not a readable image.
    """
    if isinstance(source, Photograph):
        return source
    if isinstance(source, str | os.PathLike):
        return read(source)
    return Photograph(convert_to_rgb(np.asarray(source)))


@contextmanager
def open_image_stream(path: Path) -> Iterator[IO[bytes]]:
    """Open a file as a seekable binary stream, decompressing gzip.

    Raises:
        PhotographError: The file is missing, empty, corrupt, not a regular file, or over a size limit.
    """
    try:
        metadata = path.stat()
        if not stat.S_ISREG(metadata.st_mode):
            raise PhotographError("not a file: the path is a special file or an unreadable directory")
        if not metadata.st_size:
            raise PhotographError("the file is empty")
        if metadata.st_size > MAX_FILE_MEGABYTES * 10**6:
            raise PhotographError(f"too large: the file size exceeds {MAX_FILE_MEGABYTES:,} MB", OVER_LIMIT)
        with path.open("rb") as file:
            yield _decompress_gzip(file) if file.peek(2).startswith(GZIP_SIGNATURE) else file
    except (FileNotFoundError, NotADirectoryError) as error:
        raise PhotographError(FILE_MISSING.sentence, FILE_MISSING) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise PhotographError(f"the file is truncated or corrupt ({error})") from error
    except OSError as error:
        raise PhotographError(f"the file cannot be opened: {error.strerror}") from error


def _decompress_gzip(file: IO[bytes]) -> IO[bytes]:
    """Decompress into memory: `GzipFile.fileno()` is the compressed file's, whose size decoders take as the data's."""
    with gzip.GzipFile(fileobj=file) as stream:
        check_decompressed_size(stream.seek(MAX_DECOMPRESSED_MEGABYTES * 10**6 + 1))  # seeking allocates nothing
        stream.seek(0)
        return io.BytesIO(stream.read())


@contextmanager
def _open_with_decoder(path: Path) -> Iterator[tuple[IO[bytes], _Decoder]]:
    with open_image_stream(path) as stream:
        header = stream.read(HEADER_BYTES)
        stream.seek(0)
        if is_nifti(header):
            raise PhotographError("it is NIfTI, whose axes do not define the image's orientation. Export it as PNG")
        yield stream, _import_decoder(header)


def _import_decoder(header: bytes) -> _Decoder:
    """Import only the decoder that is needed: importing pydicom takes as long as segmenting an image."""
    if is_dicom(header):
        from venule.imaging import dicom

        return dicom
    from venule.imaging import raster

    return raster

"""Decode DICOM images. Only the laterality, the camera model and the pixel geometry are copied from the header."""

import math
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import pydicom
from pydicom import uid
from pydicom.filereader import read_dataset as read_elements
from pydicom.filereader import read_preamble

from venule import reasons
from venule.arrays import Array, Point
from venule.errors import PhotographError
from venule.imaging.dicom_pixels import decode_pixels
from venule.imaging.image import Photograph, check_decompressed_size, check_image_size
from venule.imaging.pixel_scale import is_square_pixel
from venule.imaging.projection import StereographicProjection
from venule.reasons import Reason

ANGIOGRAM_IMAGE_TYPES = {"FA", "ICG"}
OTHER_MODALITIES = {"CT", "MR", "US", "CR", "DX", "MG", "PT", "NM", "XA", "OPT", "OCT", "OPM", "OPV", "SEG"}
WIDE_FIELD_CLASSES = (
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
)
MAX_FOV_DEGREES = 70
"""A larger `HorizontalFieldOfView` is wide-field."""


def count_frames(stream: IO[bytes]) -> int:
    """Return `NumberOfFrames`, or 1 if it is absent."""
    with _translate_errors():
        return int(_read_header(stream).get("NumberOfFrames") or 1)


def decode_image(stream: IO[bytes], frame_index: int) -> Photograph:
    """Decode the frame with the zero-based `frame_index` as 8-bit RGB, or raise `PhotographError`."""
    with _translate_errors():
        header = _read_header(stream)
        check_image_size(header.Rows, header.Columns)
        pixels = decode_pixels(read_dataset(stream), frame_index)
        eye = header.get("ImageLaterality") or header.get("Laterality")
        camera = str(header.get("ManufacturerModelName") or "") or None
        header_reasons = tuple(_find_header_reasons(header))
        # In a wide-field image, the pixel size varies from the centre to the edge.
        spacing = None if reasons.WIDE_FIELD in header_reasons else _get_pixel_spacing(header)
        return Photograph(
            pixels,
            eye if eye in ("L", "R") else None,
            camera,
            spacing,
            header_reasons,
            is_ultra_wide=reasons.WIDE_FIELD in header_reasons and "MONTAGE" not in (header.get("ImageType") or ()),
            projection=_get_projection(header),
        )


def decode_mask(stream: IO[bytes]) -> Array:
    """Raise `PhotographError`: DICOM masks are not supported."""
    raise PhotographError("it is DICOM. Export it as PNG")


def read_dataset(stream: IO[bytes], *, pixels: bool = True) -> pydicom.Dataset:
    """Parse `stream` from its start, with or without a preamble, and with its pixel data only if `pixels` is true.

    Raises:
        PhotographError: A deflated dataset exceeds the size limit. pydicom's own exceptions propagate.
    """
    _check_deflated_size(stream)
    stream.seek(0)
    dataset = pydicom.dcmread(stream, stop_before_pixels=not pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:  # the standard's default, for a file with no preamble
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return dataset


def _check_deflated_size(stream: IO[bytes]) -> None:
    """Check the size of a deflated dataset in chunks, as pydicom decompresses it without a limit."""
    stream.seek(0)
    read_preamble(stream, force=True)  # type: ignore[arg-type]
    meta = read_elements(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)  # type: ignore[arg-type]
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        decompressor, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while chunk := stream.read(2**14):
            check_decompressed_size(size := size + len(decompressor.decompress(chunk)))


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Re-raise pydicom's exceptions as `PhotographError`, and drop its messages, which quote header values."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except PhotographError, MemoryError:
        raise
    except NotImplementedError:
        raise PhotographError("the DICOM file's compression is not supported") from None
    except Exception:
        raise PhotographError("the DICOM file is truncated or corrupt: its pixels cannot be decoded") from None


def _read_header(stream: IO[bytes]) -> pydicom.Dataset:
    header = read_dataset(stream, pixels=False)
    if not header.get("Rows") or not header.get("Columns"):
        raise PhotographError("the DICOM file has no image, or is truncated")
    for keyword in ("PhotometricInterpretation", "SamplesPerPixel", "BitsAllocated", "BitsStored"):
        if not header.get(keyword):
            raise PhotographError(f"the DICOM header lacks {keyword}, or is truncated")
    return header


def _get_pixel_aspect_ratio(header: pydicom.Dataset) -> float:
    """Return a pixel's height over its width, from the first attribute or pair that states it, or else 1."""
    with suppress(AttributeError, TypeError, ZeroDivisionError):
        return header.YCoordinatesCenterPixelViewAngle / header.XCoordinatesCenterPixelViewAngle
    for keyword in ("PixelSpacing", "ImagerPixelSpacing", "PixelAspectRatio"):
        with suppress(TypeError, ValueError):
            height, width = map(float, header.get(keyword) or ())
            if 0 < height < math.inf and 0 < width < math.inf:
                return height / width
    return 1


def _get_pixel_spacing(header: pydicom.Dataset) -> tuple[float, float] | None:
    """Return the microns between rows and between columns, or None if `PixelSpacing` is absent or malformed."""
    try:
        between_rows, between_columns = (1000 * float(millimetres) for millimetres in header.PixelSpacing)
    except AttributeError, TypeError, ValueError:
        return None
    return (between_rows, between_columns) if math.isfinite(between_rows + between_columns) else None


def _get_projection(header: pydicom.Dataset) -> StereographicProjection | None:
    """Return the Stereographic Projection module's geometry, or None if it is absent or malformed."""
    try:
        pixel_angle = math.radians(header.XCoordinatesCenterPixelViewAngle)
        radius_um = 1000 * float(header.OphthalmicAxialLength) / 2
    except AttributeError, TypeError, ValueError:
        return None
    centre = Point((header.Columns - 1) / 2, (header.Rows - 1) / 2)
    is_valid = 0 < pixel_angle < math.inf and 0 < radius_um < math.inf
    return StereographicProjection(centre, pixel_angle, radius_um) if is_valid else None


def _find_header_reasons(header: pydicom.Dataset) -> Iterator[Reason]:
    image_types = header.get("ImageType") or ()
    if ANGIOGRAM_IMAGE_TYPES.intersection(image_types):
        yield reasons.ANGIOGRAM
    if header.get("Modality") in OTHER_MODALITIES:
        yield reasons.OTHER_MODALITY.with_detail(header.Modality)
    if header.get("ImageLaterality") == "B":
        yield reasons.BOTH_EYES
    is_wide = header.get("SOPClassUID") in WIDE_FIELD_CLASSES or "MONTAGE" in image_types
    with suppress(AttributeError, TypeError):
        is_wide |= header.HorizontalFieldOfView > MAX_FOV_DEGREES
    if is_wide:
        yield reasons.WIDE_FIELD.with_message(f"according to the DICOM header, {reasons.WIDE_FIELD.sentence}")
    if not is_square_pixel(aspect_ratio := _get_pixel_aspect_ratio(header), 1):
        yield reasons.PIXELS_NOT_SQUARE.with_detail(
            f"their height is {aspect_ratio:.3g} times their width; resample the image"
        )
    if header.get("SamplesPerPixelUsed") == 2:
        yield reasons.TWO_COLOUR
    if header.get("BurnedInAnnotation") == "YES":
        yield reasons.BURNT_IN_TEXT

"""Recognise image files by extension and by signature, without decoding them."""

import re
from pathlib import Path

HEADER_BYTES = 348
"""The length of a NIfTI-1 header, which ends with its signature. Every other signature is earlier."""
MASK_VALUES_FILE = "mask_values.txt"
"""The file that maps pixel values to labels for the masks in its directory."""
IMAGE_EXTENSION = re.compile(r"\.(jpe?g|jpe|jfif|png|tiff?|bmp|webp|gif|p[pgn]m|dcm|dicom|ima)(\.gz)?$", re.IGNORECASE)
UNSUPPORTED_EXTENSION = re.compile(r"\.(hei[cf]|avif|jp2|j2k|jxl|psd|e2e|fd[as])$", re.IGNORECASE)
RASTER_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|GIF8|RIFF....WEBP|BM....\0{4}|P[56]\s", re.DOTALL
)
BARE_DICOM_SIGNATURE = re.compile(rb"[\x02\x08]\0.\0", re.DOTALL)
"""A DICOM file with no preamble starts with a tag in group 2 or 8."""


def has_image_extension(name: str) -> bool:
    """Return whether a file name ends with the extension of a supported format, optionally followed by `.gz`."""
    return IMAGE_EXTENSION.search(name) is not None


def strip_image_extension(name: str) -> str:
    """Remove a supported extension: `im0001.ah.ppm.gz` gives `im0001.ah`, and `1.2.840.1` is unchanged."""
    return IMAGE_EXTENSION.sub("", name)


def is_dicom(header: bytes) -> bool:
    """Return whether a file's first `HEADER_BYTES` bytes have a DICOM signature, with or without a preamble."""
    return header[128:132] == b"DICM" or BARE_DICOM_SIGNATURE.match(header) is not None


def is_nifti(header: bytes) -> bool:
    """Return whether a file's first `HEADER_BYTES` bytes have a NIfTI-1 or NIfTI-2 signature."""
    return header[344:348] in (b"n+1\0", b"ni1\0") or header[4:8] == b"n+2\0"


def is_image_candidate(path: Path) -> bool:
    """Return whether a file in an input directory gets a result row, even if only to report that it is unreadable."""
    if has_image_extension(path.name) or UNSUPPORTED_EXTENSION.search(path.name):
        return True
    if path.name.upper() == "DICOMDIR" or not path.is_file():
        return False
    try:
        with path.open("rb") as stream:
            header = stream.read(HEADER_BYTES)
    except OSError:
        return True
    # A DICOM file that is truncated within its preamble holds only zeros, and often has no alphabetic extension.
    is_truncated_dicom = not any(header) and not path.suffix[1:].isalpha()
    return is_dicom(header) or RASTER_SIGNATURE.match(header) is not None or is_truncated_dicom

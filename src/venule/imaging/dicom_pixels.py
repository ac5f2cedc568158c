"""Decode DICOM pixel data, with corrections for headers that contradict it."""

import io

import numpy as np
from PIL import Image, UnidentifiedImageError
from pydicom import Dataset, encaps, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, convert_color_space

from venule.arrays import Array, UInt8Array
from venule.errors import PhotographError
from venule.imaging.image import convert_to_rgb

DCT_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
BLACK_TOLERANCE = 24
"""The maximum difference, in 8-bit levels, between a background sample and black."""
MIN_BACKGROUND_FRACTION = 0.01
"""Of the image's pixels. Less black than this does not identify the colour space."""


def decode_pixels(dataset: Dataset, frame_index: int) -> UInt8Array:
    """Decode one frame as 8-bit RGB, shaped (rows, columns, 3).

    Args:
        dataset: A dataset with pixel data. Attributes that contradict the pixel data are corrected in place.
        frame_index: The zero-based index of the frame.

    Raises:
        PhotographError: A decoder is missing, or the header contradicts the pixel data and cannot be corrected.
            pydicom's own exceptions propagate, and may quote header values.
    """
    _check_decoder(dataset)
    _correct_layout(dataset, frame_index)
    samples, properties = get_decoder(dataset.file_meta.TransferSyntaxUID).as_array(
        dataset, index=frame_index, raw=True
    )
    colour_space = str(properties["photometric_interpretation"])
    if colour_space == "PALETTE COLOR":
        return convert_to_rgb(apply_color_lut(samples, dataset))
    if samples.ndim == 3 and _is_ycbcr(samples, is_tagged_ycbcr=colour_space.startswith("YBR_FULL")):
        samples = convert_color_space(samples, "YBR_FULL", "RGB")
    if samples.min() < 0:
        samples = samples.astype(np.int32) - samples.min()
    pixels = convert_to_rgb(samples, _get_bit_depths(dataset))
    return pixels.max() - pixels if colour_space == "MONOCHROME1" else pixels


def _check_decoder(dataset: Dataset) -> None:
    syntax = dataset.file_meta.TransferSyntaxUID
    decoder = get_decoder(syntax)
    if not decoder.is_available:
        raise PhotographError(f"{syntax.name} needs another decoder: run pip install pylibjpeg pylibjpeg-openjpeg")
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8 and "pylibjpeg" not in decoder.available_plugins:
        raise PhotographError(
            "12-bit JPEG Extended needs another decoder, which is GPL-licensed: "
            "run pip install pylibjpeg pylibjpeg-libjpeg"
        )


def _correct_layout(dataset: Dataset, frame_index: int) -> None:
    """Correct `SamplesPerPixel`, `PlanarConfiguration` and `PhotometricInterpretation`, which converters miswrite."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if dataset.PhotometricInterpretation.startswith(("RGB", "YBR")):
        dataset.SamplesPerPixel = 3
    # A compressed frame defines its own layout, whatever PlanarConfiguration says (PS3.5, 8.2).
    if syntax.is_compressed or dataset.get("PlanarConfiguration") is None:
        dataset.PlanarConfiguration = 0
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    if syntax.is_compressed:
        _match_codestream(dataset, encaps.get_frame(dataset.PixelData, frame_index, number_of_frames=frame_count))
        return
    expected_bytes = dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * frame_count * dataset.BitsAllocated / 8
    if (size_ratio := len(dataset.PixelData) / expected_bytes) >= 2:
        raise PhotographError(
            f"the DICOM file holds {size_ratio:.0f} times the pixels that its header states: "
            "SamplesPerPixel, PhotometricInterpretation or NumberOfFrames is wrong"
        )


def _match_codestream(dataset: Dataset, codestream: bytes) -> None:
    """Take the number of channels from a JPEG or JPEG 2000 frame's own header, and check its size."""
    try:
        with Image.open(io.BytesIO(codestream), formats=("JPEG", "JPEG2000")) as image:
            (columns, rows), channel_count = image.size, len(image.getbands())
    except UnidentifiedImageError:  # RLE, JPEG-LS, or JPEG with more than 8 bits
        return
    if (rows, columns) != (dataset.Rows, dataset.Columns):
        raise PhotographError(
            f"the DICOM header's Columns and Rows are {dataset.Columns} x {dataset.Rows}, "
            f"but its compressed frame is {columns} x {rows} pixels"
        )
    if channel_count != dataset.SamplesPerPixel:
        colour_space = "YBR_FULL_422" if dataset.file_meta.TransferSyntaxUID in DCT_SYNTAXES else "RGB"
        dataset.SamplesPerPixel = channel_count
        dataset.PhotometricInterpretation = "MONOCHROME2" if channel_count == 1 else colour_space


def _is_ycbcr(samples: Array, *, is_tagged_ycbcr: bool) -> bool:
    """Identify the colour space by the background, as black is (0, 0, 0) in RGB and (0, 128, 128) in YCbCr.

    The tag decides for an image with no black background.
    """
    if samples.dtype != np.uint8:
        return is_tagged_ycbcr
    colours = samples[::8, ::8].reshape(-1, 3).astype(np.int16)
    rgb_fraction, ycbcr_fraction = (
        (np.abs(colours - black) < BLACK_TOLERANCE).all(axis=1).mean() for black in ((0, 0, 0), (0, 128, 128))
    )
    has_background = max(rgb_fraction, ycbcr_fraction) > MIN_BACKGROUND_FRACTION
    return bool(ycbcr_fraction > rgb_fraction) if has_background else is_tagged_ycbcr


def _get_bit_depths(dataset: Dataset) -> tuple[int, ...]:
    """Return `BitsStored`, or the usual sensor depths for the class that must state 16 for any (PS3.3, A.42.4.1)."""
    if dataset.BitsStored == 16 and dataset.get("SOPClassUID") == uid.OphthalmicPhotography16BitImageStorage:
        return 12, 14, 16
    return (dataset.BitsStored,)

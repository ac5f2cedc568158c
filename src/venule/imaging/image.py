"""The `Photograph` class, the limits on an image's size, and conversion to 8-bit RGB."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from venule.arrays import Array, Shape, UInt8Array
from venule.errors import PhotographError
from venule.imaging.projection import StereographicProjection
from venule.reasons import OVER_LIMIT, Reason

MAX_MEGAPIXELS = 150
MAX_DECOMPRESSED_MEGABYTES = 250
MAX_ASPECT_RATIO = 20
MAX_CHANNELS = 4
MAX_SIDE_PX = 32_000
"""OpenCV addresses pixels with signed 16-bit integers."""
SENSOR_BIT_DEPTHS = (1, 8, 10, 12, 14, 16)


@dataclass(frozen=True, eq=False, repr=False)
class Photograph:
    """One image in its display orientation, with the header values that identify no patient.

    Attributes:
        pixels: (rows, columns, 3) of `uint8`, RGB.
        eye: `L` or `R`, if the DICOM header states it.
        camera: The DICOM header's `ManufacturerModelName`.
        pixel_spacing: Microns between rows and between columns, as the DICOM header states them.
        reasons: The flags and notes that the header causes, such as `angiogram`.
        frame: The frame number, from 1, if the file has several frames.
        is_ultra_wide: Whether the DICOM header describes a single ultra-wide image.
        projection: The stereographic projection, if the DICOM header states one.
    """

    pixels: UInt8Array
    eye: str | None = None
    camera: str | None = None
    pixel_spacing: tuple[float, float] | None = None
    reasons: tuple[Reason, ...] = ()
    frame: int | None = None
    is_ultra_wide: bool = False
    projection: StereographicProjection | None = None

    def __repr__(self) -> str:
        return f"Photograph({self.shape[1]} x {self.shape[0]}, eye={self.eye!r}, camera={self.camera!r})"

    @property
    def shape(self) -> Shape:
        """The image's (rows, columns)."""
        return self.pixels.shape[0], self.pixels.shape[1]


def check_image_size(rows: int, columns: int) -> None:
    """Raise `PhotographError` if an image exceeds `MAX_MEGAPIXELS` or `MAX_SIDE_PX`."""
    if rows * columns > MAX_MEGAPIXELS * 1e6 or max(rows, columns) > MAX_SIDE_PX:
        limits = f"{MAX_MEGAPIXELS} megapixels or {MAX_SIDE_PX:,} pixels a side"
        raise PhotographError(f"too large: {columns} x {rows} pixels exceeds {limits}", OVER_LIMIT)


def check_decompressed_size(byte_count: int) -> None:
    """Raise `PhotographError` if `byte_count` exceeds `MAX_DECOMPRESSED_MEGABYTES`."""
    if byte_count > MAX_DECOMPRESSED_MEGABYTES * 10**6:
        raise PhotographError(f"too large: the decompressed size exceeds {MAX_DECOMPRESSED_MEGABYTES} MB", OVER_LIMIT)


def check_aspect_ratio(rows: int, columns: int) -> None:
    """Raise `PhotographError` if an image's longer side exceeds `MAX_ASPECT_RATIO` times its shorter side."""
    if max(rows, columns) > MAX_ASPECT_RATIO * min(rows, columns):
        raise PhotographError(
            f"the aspect ratio of {columns} x {rows} pixels exceeds {MAX_ASPECT_RATIO} to 1", OVER_LIMIT
        )


def convert_to_rgb(samples: Array, bit_depths: Sequence[int] = SENSOR_BIT_DEPTHS) -> UInt8Array:
    """Convert greyscale or RGB samples, with or without alpha, to 8-bit RGB. Transparent pixels become black.

    Args:
        samples: (rows, columns) or (rows, columns, 1 to 4 channels), of any numeric type.
        bit_depths: Candidate bit depths in ascending order. The lowest that holds the maximum sample sets the white
            level, because a 16-bit file often holds 12-bit data. It is unused for `uint8` samples.

    Returns:
        (rows, columns, 3) of `uint8`.

    Raises:
        PhotographError: `samples` has another shape or type, or is over the size limit.
    """
    if samples.ndim == 2:
        samples = samples[..., None]
    if samples.ndim != 3 or samples.shape[2] > MAX_CHANNELS or samples.size == 0 or samples.dtype.kind not in "buif":
        raise PhotographError(
            "an image must be a numeric array of shape (rows, columns) or (rows, columns, 1 to 4 channels), "
            f"got {samples.dtype} of shape {samples.shape}"
        )
    check_image_size(*samples.shape[:2])
    colour_channel_count = 3 if samples.shape[2] >= 3 else 1
    colours = samples[..., :colour_channel_count]
    if samples.shape[2] > colour_channel_count:
        is_opaque = _scale_to_8_bits(samples[..., -1], bit_depths) >= 128
        colours = colours * is_opaque[..., None]
    pixels = np.ascontiguousarray(_scale_to_8_bits(colours, bit_depths))
    return pixels if colour_channel_count == 3 else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB), np.uint8)


def _scale_to_8_bits(samples: Array, bit_depths: Sequence[int]) -> UInt8Array:
    if samples.dtype == np.uint8:
        return samples
    scaled = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)
    maximum = float(scaled.max())
    if samples.dtype.kind == "f" and maximum < 2:  # resampling can overshoot a white level of 1
        maximum = 1
    white_levels = (2**depth - 1 for depth in bit_depths)
    scaled *= 255 / next((level for level in white_levels if maximum <= level), maximum)
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)

"""Decode JPEG, PNG, TIFF, BMP, WebP, GIF and PPM, and masks saved as NumPy arrays."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from venule.arrays import Array
from venule.errors import PhotographError
from venule.imaging.image import MAX_CHANNELS, MAX_MEGAPIXELS, Photograph, check_image_size, convert_to_rgb
from venule.reasons import OVER_LIMIT

PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
ARRAY_MODES = {"L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16B", "I;16L"}
"""The Pillow modes whose samples need no conversion."""


def count_frames(stream: IO[bytes]) -> int:
    """Return the number of frames, excluding embedded previews."""
    with _open_image(stream) as image:
        return len(_list_frame_pages(image))


def decode_image(stream: IO[bytes], frame_index: int) -> Photograph:
    """Decode the frame with the zero-based `frame_index` as 8-bit RGB."""
    return Photograph(convert_to_rgb(_decode_samples(stream, frame_index)))


def decode_mask(stream: IO[bytes]) -> Array:
    """Decode a single-frame file with its stored values, as `reader.read_samples` describes."""
    signature = stream.read(len(np.lib.format.MAGIC_PREFIX))
    stream.seek(0)
    if signature == np.lib.format.MAGIC_PREFIX:
        return _decode_numpy(stream)
    if signature.startswith((b"II", b"MM")) and (samples := _decode_tiff_mask(stream)) is not None:
        return samples
    if (frame_count := count_frames(stream)) > 1:
        raise PhotographError(f"it has {frame_count} frames, but a mask must have 1")
    return _decode_samples(stream, 0)


def _decode_numpy(stream: IO[bytes]) -> Array:
    npy = np.lib.format
    with _translate_errors():
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        *other_sides, rows, columns = sorted((1, 1, *read_header(stream)[0]))
        check_image_size(rows, columns)
        if (channel_count := math.prod(other_sides)) > MAX_CHANNELS:
            raise PhotographError(f"it has {channel_count} channels, but a mask has at most {MAX_CHANNELS}")
        stream.seek(0)
        return npy.read_array(stream)


def _decode_tiff_mask(stream: IO[bytes]) -> Array | None:
    """Decode the TIFF masks that Pillow rejects (64-bit) or may invert (WhiteIsZero); return None for others."""
    import tifffile  # slow to import

    with _translate_errors(), tifffile.TiffFile(stream) as file:
        page = file.pages.first
        check_image_size(page.imagelength, page.imagewidth)
        if page.bitspersample > 32 and len(file.pages) == 1:
            return page.asarray()
        if page.photometric != tifffile.PHOTOMETRIC.MINISWHITE or len(file.pages) > 1:
            return None
    # Writers disagree on whether stored or displayed values are the labels, but the background is the majority.
    displayed = _decode_samples(stream, 0)
    return displayed.max() - displayed if np.median(displayed[::4, ::4]) > displayed.min() else displayed


def _decode_samples(stream: IO[bytes], frame_index: int) -> Array:
    """Decode a frame at the file's bit depth, with its EXIF orientation applied."""
    with _open_image(stream) as image:
        page = _list_frame_pages(image)[frame_index]
        image.seek(page)
        check_image_size(image.height, image.width)
        if _has_16_bit_colour(image):
            return _decode_16_bit_colour(stream, image, page)
        ImageOps.exif_transpose(image, in_place=True)
        return _convert_to_array(image)


def _orient_planes(planes: Array, image: Image.Image) -> Array:
    """Apply the EXIF orientation of `image` to each of `planes`, as Pillow supports 16 bits only in greyscale."""
    plane_images = [Image.fromarray(plane) for plane in planes]
    for plane in plane_images:
        plane.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    return np.dstack([np.asarray(ImageOps.exif_transpose(plane)) for plane in plane_images])


@contextmanager
def _open_image(stream: IO[bytes]) -> Iterator[ImageFile.ImageFile]:
    # Pillow warns about sizes below `MAX_MEGAPIXELS`, and about corrupt metadata that is not used.
    with (
        _translate_errors(),
        warnings.catch_warnings(action="ignore"),
        Image.open(stream, formats=PILLOW_FORMATS) as image,
    ):
        yield image


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Re-raise the decoding libraries' exceptions as `PhotographError`."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise PhotographError(f"too large: the image exceeds {MAX_MEGAPIXELS} megapixels", OVER_LIMIT) from error
    except UnidentifiedImageError as error:
        raise PhotographError(
            "not a JPEG, PNG, TIFF, BMP, WebP, GIF, PPM or DICOM image of a supported type, or its header is truncated"
        ) from error
    except (OSError, EOFError, SyntaxError, ValueError, TypeError, IndexError, cv2.error) as error:
        raise PhotographError(f"the file is truncated, corrupt or has an unsupported compression ({error})") from error


def _list_frame_pages(image: ImageFile.ImageFile) -> list[int]:
    """Return the indices of the pages that are frames, not a camera's previews of the first page."""
    if image.format == "MPO":
        return [0]
    pages = list(range(getattr(image, "n_frames", 1)))
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return [page for page in pages if not _is_preview(image, page)] or [0]
    return pages


def _is_preview(image: TiffImagePlugin.TiffImageFile, page: int) -> bool:
    image.seek(page)
    return bool(image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1)


def _has_16_bit_colour(image: ImageFile.ImageFile) -> bool:
    """Return whether the image has 16-bit colour, which Pillow would truncate to 8 bits."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return max(image.tag_v2[ExifTags.Base.BitsPerSample]) > 8
    arguments = image.tile[0].args if image.tile else None
    if image.format == "PPM":
        return isinstance(arguments, tuple) and arguments[-1] > 255
    return image.format == "PNG" and ";16" in str(arguments)


def _convert_to_array(image: Image.Image) -> Array:
    if image.has_transparency_data and not image.mode.startswith("I"):
        return np.asarray(image.convert("RGBA"))
    return np.asarray(image if image.mode in ARRAY_MODES else image.convert("RGB"))


def _decode_16_bit_colour(stream: IO[bytes], image: Image.Image, page: int) -> Array:
    stream.seek(0)
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2:
        import tifffile  # OpenCV reads 16-bit planes as if they were interleaved

        return _orient_planes(tifffile.imread(stream, key=page), image)
    encoded = np.frombuffer(stream.read(), np.uint8)
    is_decoded, pages = cv2.imdecodemulti(encoded, cv2.IMREAD_UNCHANGED, range=(page, page + 1))
    if not is_decoded:
        raise OSError("its 16-bit pixels cannot be decoded")
    samples = cv2.cvtColor(pages[0], cv2.COLOR_BGRA2RGBA if pages[0].shape[2] == 4 else cv2.COLOR_BGR2RGB)
    # libtiff has already applied a TIFF's orientation.
    return samples if image.format == "TIFF" else _orient_planes(np.moveaxis(samples, -1, 0), image)

"""Every encoding of one image decodes to the same pixels, and an invalid file is rejected with its cause."""

import gzip
import io
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import venule
from venule.imaging.image import convert_to_rgb


def encode_with_pillow(pixels, image_format, mode="RGB", **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(stream, image_format, **options)
    return stream.getvalue()


def encode_tiff(samples, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, samples, photometric="rgb", **options)
    return stream.getvalue()


def scale_to_bit_depth(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def encode_with_opencv(samples, extension):
    return cv2.imencode(extension, samples[..., ::-1])[1].tobytes()


def encode_ppm(samples, white_level):
    return b"P6 %d %d %d\n" % (*samples.shape[1::-1], white_level) + samples.astype(">u2").tobytes()


LOSSLESS_ENCODERS = {
    "PNG": lambda pixels: encode_with_pillow(pixels, "PNG"),
    "BMP": lambda pixels: encode_with_pillow(pixels, "BMP"),
    "PPM": lambda pixels: encode_with_pillow(pixels, "PPM"),
    "PPM, gzipped": lambda pixels: gzip.compress(encode_with_pillow(pixels, "PPM")),
    "WebP": lambda pixels: encode_with_pillow(pixels, "WEBP", lossless=True, method=0),
    "TIFF, LZW": lambda pixels: encode_with_pillow(pixels, "TIFF", compression="tiff_lzw"),
    "TIFF, CMYK": lambda pixels: encode_with_pillow(pixels, "TIFF", "CMYK"),
    "TIFF, tiled BigTIFF": lambda pixels: encode_tiff(pixels, tile=(64, 64), bigtiff=True),
    "TIFF, planar": lambda pixels: encode_tiff(pixels.transpose(2, 0, 1), planarconfig="separate"),
    "TIFF, 16 bits": lambda pixels: encode_tiff(scale_to_bit_depth(pixels, 16)),
    "TIFF, 12 bits in 16, big-endian": lambda pixels: encode_tiff(
        scale_to_bit_depth(pixels, 12), byteorder=">", compression="zlib"
    ),
    "TIFF, 12 bits in 16, planar": lambda pixels: encode_tiff(
        scale_to_bit_depth(pixels, 12).transpose(2, 0, 1), planarconfig="separate"
    ),
    "PNG, opaque alpha": lambda pixels: encode_with_pillow(pixels, "PNG", "RGBA"),
    "PNG, 16 bits": lambda pixels: encode_with_opencv(scale_to_bit_depth(pixels, 16), ".png"),
    "PNG, 12 bits in 16": lambda pixels: encode_with_opencv(scale_to_bit_depth(pixels, 12), ".png"),
    "PNG, 8 bits in 16": lambda pixels: encode_with_opencv(scale_to_bit_depth(pixels, 8), ".png"),
    "PPM, 12 bits": lambda pixels: encode_ppm(scale_to_bit_depth(pixels, 12), 4095),
    "PPM, 12 bits in 16": lambda pixels: encode_ppm(scale_to_bit_depth(pixels, 12), 65535),
}
LOSSY_ENCODERS = {
    "JPEG, progressive": lambda pixels: encode_with_pillow(pixels, "JPEG", quality=95, progressive=True),
    "JPEG, CMYK": lambda pixels: encode_with_pillow(pixels, "JPEG", "CMYK", quality=95),
    "JPEG with a preview": lambda pixels: encode_with_pillow(
        pixels, "MPO", save_all=True, append_images=[Image.new("RGB", (16, 16))]
    ),
    "GIF": lambda pixels: encode_with_pillow(pixels, "GIF"),
    "WebP, lossy": lambda pixels: encode_with_pillow(pixels, "WEBP", quality=95),
}


@pytest.fixture
def read_bytes(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "œil gauche.JPG"  # the content selects the decoder
        path.write_bytes(content)
        return venule.read(path, **options).pixels

    return write_and_read


@pytest.mark.parametrize("encoding", LOSSLESS_ENCODERS)
def test_lossless_encodings_round_trip(read_bytes, small_retina, encoding):
    assert np.array_equal(read_bytes(LOSSLESS_ENCODERS[encoding](small_retina)), small_retina)


@pytest.mark.parametrize("encoding", LOSSY_ENCODERS)
def test_lossy_encodings_round_trip_approximately(read_bytes, small_retina, encoding):
    assert np.abs(read_bytes(LOSSY_ENCODERS[encoding](small_retina)).astype(int) - small_retina).mean() < 2.5


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_16_bit_greyscale_is_scaled_to_8_bits(read_bytes, small_retina, bits):
    grey = small_retina[..., :1]
    assert np.array_equal(
        read_bytes(encode_with_opencv(scale_to_bit_depth(grey, bits), ".png")), np.repeat(grey, 3, axis=2)
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("encoding", ["JPEG", "PNG", "WEBP", "TIFF", "16-bit TIFF", "16-bit PNG"])
def test_exif_orientation_is_applied(read_bytes, small_retina, encoding, orientation):
    stored = Image.fromarray(pixels := small_retina[::4, ::4])
    (exif := stored.getexif())[0x0112] = orientation
    if encoding == "16-bit TIFF":
        content = encode_tiff(scale_to_bit_depth(pixels, 16), extratags=[(0x0112, "H", 1, orientation)])
    elif encoding == "16-bit PNG":
        png = encode_with_opencv(scale_to_bit_depth(pixels, 16), ".png")
        content = png[:33] + build_png_chunk(b"eXIf", exif.tobytes()[6:]) + png[33:]
    else:
        content = (
            encode_with_pillow(pixels, encoding, exif=exif, quality=98)
            if encoding != "TIFF"
            else encode_with_pillow(pixels, encoding, exif=exif)
        )
    expected = np.asarray(ImageOps.exif_transpose(stored), int)
    assert np.abs(read_bytes(content) - expected).mean() < 2.5


def test_transparent_pixels_become_black(read_bytes, small_retina):
    is_opaque = small_retina.max(axis=2, keepdims=True) > 10
    rgba = np.dstack([np.where(is_opaque, small_retina, np.uint8(200)), is_opaque * np.uint8(255)])
    assert np.array_equal(read_bytes(encode_with_pillow(rgba, "PNG", "RGBA")), small_retina * is_opaque)


def test_multi_frame_file_requires_a_frame_number(read_bytes, small_retina):
    content = encode_with_pillow(
        small_retina, "TIFF", save_all=True, append_images=[Image.fromarray(small_retina[::-1])]
    )
    assert np.array_equal(read_bytes(content, frame=2), small_retina[::-1])
    with pytest.raises(venule.PhotographError, match="has 2 frame"):
        read_bytes(content)


@pytest.mark.parametrize("encoding", [*LOSSLESS_ENCODERS, *LOSSY_ENCODERS])
def test_truncated_file_is_rejected(read_bytes, small_retina, encoding):
    content = (LOSSLESS_ENCODERS | LOSSY_ENCODERS)[encoding](small_retina[::2, ::2].copy())
    with pytest.raises(venule.PhotographError, match="truncated"):
        read_bytes(content[: len(content) * 2 // 3])


def build_png_chunk(name, content):
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


@pytest.mark.parametrize("side", [12_300, 60_000])
def test_oversized_image_is_rejected_from_its_header(read_bytes, side):
    header = build_png_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(venule.PhotographError, match=r"too large.*150 megapixels"):
        read_bytes(b"\x89PNG\r\n\x1a\n" + header + build_png_chunk(b"IDAT", b""))


@pytest.mark.parametrize(("content", "expected_message"), [(b"", "empty"), (b"<html>Not found</html>", "not a JPEG")])
def test_non_image_content_is_rejected(read_bytes, content, expected_message):
    with pytest.raises(venule.PhotographError, match=expected_message):
        read_bytes(content)


def test_missing_file_and_named_pipe_are_rejected(tmp_path):
    with pytest.raises(venule.PhotographError, match="missing"):
        venule.read(tmp_path / "a.jpg")
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(venule.PhotographError, match="not a file"):
        venule.read(tmp_path / "a.jpg")


@given(st.sampled_from([8, 10, 12, 14, 16]), st.integers(70, 255))
def test_every_sensor_bit_depth_round_trips(bits, maximum):
    grey = np.arange(maximum + 1, dtype=np.uint8)[None]
    assert np.array_equal(convert_to_rgb(scale_to_bit_depth(grey, bits))[..., 0], grey)

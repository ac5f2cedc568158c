"""Encoding images in memory, because OpenCV cannot open every path on Windows."""

import cv2
import numpy as np

from venule.arrays import Array, UInt8Array


def encode_png(image: Array) -> bytes:
    """Encode a boolean mask as 0 and 255, a probability map as 16 bits, or an 8-bit grey or RGB image unchanged."""
    if image.dtype == bool:
        image = image.view(np.uint8) * np.uint8(255)
    elif image.dtype.kind == "f":
        image = np.rint(image * 65535).astype(np.uint16)
    return _encode_image(".png", image, [])


def encode_jpeg(image: UInt8Array) -> bytes:
    """Encode a grey or RGB `image` without chroma subsampling, which would turn a thin coloured vessel grey."""
    sampling = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return _encode_image(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85, *sampling])


def _encode_image(extension: str, image: Array, options: list[int]) -> bytes:
    bgr_image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    return cv2.imencode(extension, bgr_image, options)[1].tobytes()

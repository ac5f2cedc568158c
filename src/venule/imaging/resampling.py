"""Resize images without aliasing or a half-pixel shift."""

import cv2

from venule.arrays import Array, Shape


def resize_image(image: Array, shape: Shape, *, upscale_interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Resize an image, by area averaging if it gets smaller.

    Args:
        image: (rows, columns) or (rows, columns, channels).
        shape: The output's (rows, columns).
        upscale_interpolation: The OpenCV interpolation flag for an output that is not smaller.
    """
    while all(length >= 2 * target and not length % 2 for length, target in zip(image.shape, shape, strict=False)):
        # OpenCV downsamples by 2 ten times as fast as by any other factor.
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    is_downsampling = shape[0] * shape[1] < image.shape[0] * image.shape[1]
    return cv2.resize(image, shape[::-1], interpolation=cv2.INTER_AREA if is_downsampling else upscale_interpolation)


def resize_for_display(image: Array, shape: Shape) -> Array:
    """Resize `image` to `shape` (rows, columns): faster than `resize_image`, but too inexact for measurement."""
    while image.shape[0] >= 2 * shape[0] and image.shape[1] >= 2 * shape[1]:
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, shape[::-1], interpolation=cv2.INTER_LINEAR)


def scale_shape(shape: tuple[int, ...], factor: float) -> Shape:
    """Return the rows and columns of `shape` multiplied by `factor`, each rounded and at least 1."""
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def limit_image_size(image: Array, max_side: int) -> Array:
    """Downsample `image` so that its longer side is `max_side` pixels. A smaller image is returned without a copy."""
    factor = max_side / max(image.shape[:2])
    return resize_image(image, scale_shape(image.shape, factor)) if factor < 1 else image

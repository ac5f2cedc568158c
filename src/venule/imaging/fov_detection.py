"""Detect the field of view (FOV).

The background is the uniform, neutral colour in the image's corners, and the FOV is the largest region that differs
from it. A fitted circle only trims what protrudes from a circular FOV (a notch, a caption, a logo), so an FOV of any
other shape is still detected. Lengths are in pixels of the image downsampled to `SEARCH_SIZE_PX`, and intensities in
8-bit levels, unless stated otherwise.
"""

import cv2
import numpy as np

from venule.arrays import Array, Mask, UInt8Array
from venule.errors import PhotographError
from venule.imaging.fov import FieldOfView, rasterise_polygon
from venule.imaging.image import check_aspect_ratio
from venule.imaging.resampling import limit_image_size
from venule.reasons import NO_RETINA

SEARCH_SIZE_PX = 512
MIN_FOV_DIAMETER_PX = 32
"""In pixels of the source image."""
MIN_INTENSITY_RANGE = 4
"""An image with a smaller range in every channel is blank."""
MAX_DARK_BACKGROUND_LEVEL = 40
MIN_LIGHT_BACKGROUND_LEVEL = 200
MAX_BACKGROUND_CHROMA = 12
"""The difference between a background's channels. Shadowed retina is redder than this."""
MIN_UNIFORM_BACKGROUND_FRACTION = 0.55
"""Of the pixels outside the FOV. A red-free image that fills its frame has smooth corners, but is less uniform."""
MAX_BACKGROUND_DEPTH = 3
"""The number of nested backgrounds: a black frame may itself lie on a white page."""
MIN_PANEL_FILL_FRACTION = 0.97
"""A region that fills more of its bounding box is a rectangular panel, which is searched in turn."""
MAX_OTHER_AREA_FRACTION = 0.1
"""Of the FOV's area. If the other regions are larger in total, the image has multiple regions."""

MAX_FOV_ASPECT_RATIO = 1.06
"""An image that was resized to a square, or captured from video, has a slightly elliptical FOV."""
MIN_INLIER_FRACTION = 0.4
"""Of the contour's curved part, for a circle to be accepted."""
MAX_TRIMMED_FRACTION = 0.25
"""Of the contour. If more lies outside the circle, the FOV is not circular."""

MIN_CAPTION_THICKNESS_PX, MIN_CAPTION_LENGTH_PX = 5, 36
MIN_CAPTION_FILL_FRACTION = 0.9
"""Of its bounding box, as a caption is an axis-aligned rectangle."""
CAPTION_COLOUR_TOLERANCE = 10
MIN_CAPTION_UNIFORM_FRACTION = 0.35
"""The fraction of a caption within `CAPTION_COLOUR_TOLERANCE` of its median colour. The rest is its text."""


def detect_fov(pixels: UInt8Array) -> FieldOfView:
    """Detect the FOV of an RGB image, (rows, columns, 3).

    Raises:
        PhotographError: The image is blank, has no large foreground region, or exceeds the aspect ratio limit.
    """
    check_aspect_ratio(*pixels.shape[:2])
    step = max(1, max(pixels.shape[:2]) // (2 * SEARCH_SIZE_PX))
    thumbnail = cv2.medianBlur(limit_image_size(pixels[step // 2 :: step, step // 2 :: step], SEARCH_SIZE_PX), 3)
    contour, has_multiple_regions = _find_innermost_contour(thumbnail)
    if (captions := _detect_captions(thumbnail, rasterise_polygon(contour + 0.5, thumbnail.shape[:2]))).any():
        outline, is_circular = _trim_to_circle(_subtract_captions(contour, captions))
        outline = _simplify_contour(_subtract_captions(outline, captions))  # the convex hull spans a caption's corner
    else:
        outline, is_circular = _trim_to_circle(contour)
    # The contour passes through the centres of the outermost pixels, and the FOV ends half a pixel beyond them.
    outline = outline + 0.5 + 0.5 * np.sign(outline - outline.mean(axis=0))
    scale = np.divide(pixels.shape[:2], thumbnail.shape[:2])[::-1]
    fov = FieldOfView(outline * scale, (pixels.shape[0], pixels.shape[1]), is_circular, has_multiple_regions)
    if fov.diameter < MIN_FOV_DIAMETER_PX:
        raise _build_no_retina_error(f"the FOV diameter is under {MIN_FOV_DIAMETER_PX} pixels")
    return fov


def fit_circles(points: Array) -> tuple[Array, Array]:
    """Fit a circle to each set of `points`, (..., count, 2), by least squares.

    Returns:
        The centres, (..., 2), and the radii, (...).
    """
    design_matrix = np.concatenate([2 * points, np.ones_like(points[..., :1])], axis=-1)
    solutions = (np.linalg.pinv(design_matrix) @ (points**2).sum(axis=-1, keepdims=True))[..., 0]
    centres = solutions[..., :2]
    return centres, np.sqrt(np.abs(solutions[..., 2] + (centres**2).sum(axis=-1)))


def _build_no_retina_error(cause: str) -> PhotographError:
    return PhotographError(NO_RETINA.with_detail(cause).sentence, NO_RETINA)


def _find_innermost_contour(image: Array) -> tuple[Array, bool]:
    """Return the largest foreground contour within any nested panels, and whether other large regions exist."""
    origin, has_multiple_regions = np.zeros(2), False
    for _ in range(MAX_BACKGROUND_DEPTH):
        largest, *others = _find_foreground_contours(image)
        area = cv2.contourArea(largest)
        has_multiple_regions |= sum(map(cv2.contourArea, others)) > MAX_OTHER_AREA_FRACTION * area
        contour = largest[:, 0] + origin
        left, top, width, height = cv2.boundingRect(largest)
        is_panel = area > MIN_PANEL_FILL_FRACTION * (width - 1) * (height - 1) > 0
        if not is_panel or (height, width) == image.shape[:2]:
            break
        image, origin = image[top : top + height, left : left + width], np.add(origin, (left, top))
    return contour, has_multiple_regions


def _find_foreground_contours(image: Array) -> list[Array]:
    """Return the outer contours of the regions that differ from the background, largest first."""
    channels = cv2.split(image)
    if max(np.ptp(channel) for channel in channels) < MIN_INTENSITY_RANGE:
        raise _build_no_retina_error("the image is blank")
    background = _estimate_background(image)
    if background is None:
        return _find_contours(np.ones(image.shape[:2], bool))
    colour, noise = background
    is_dark = colour.max() < MAX_DARK_BACKGROUND_LEVEL
    differences = np.array(channels, np.float32) - colour.astype(np.float32)[:, None, None]
    # Retina can be darker than a grey background, but anything darker than a dark background is only a black bar.
    distance = (differences.clip(0) if is_dark else np.abs(differences)).max(axis=0)
    noise_floor = 2.5 + 3 * noise
    foreground = distance[distance > noise_floor]
    median_distance = float(np.median(foreground[::7])) if foreground.size else 0
    # A low threshold includes a glowing background and a high one excludes shadowed retina, so the threshold whose
    # contour follows the sharpest edge is selected. A light background needs no low one, which JPEG ringing exceeds.
    fractions = (0.3, 0.45) if colour.min() > MIN_LIGHT_BACKGROUND_LEVEL else (0.06, 0.12, 0.2, 0.3, 0.45)
    thresholds = sorted({max(noise_floor, fraction * median_distance) for fraction in fractions})
    candidates = [contours for threshold in thresholds if (contours := _find_contours(distance > threshold))]
    if not candidates:
        raise _build_no_retina_error("no large region differs from the background")
    gradient = cv2.morphologyEx(np.sqrt(distance + noise_floor), cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    sharpest = max(candidates, key=lambda contours: _compute_edge_sharpness(contours[0][:, 0], gradient))
    outside = distance[cv2.drawContours(np.zeros(distance.shape, np.uint8), sharpest, -1, (1,), cv2.FILLED) == 0]
    fills_image = not is_dark and np.mean(outside <= 1 if outside.size else 0) < MIN_UNIFORM_BACKGROUND_FRACTION
    return _find_contours(np.ones(distance.shape, bool)) if fills_image else sharpest


def _compute_edge_sharpness(contour: Array, gradient: Array) -> float:
    """Return the mean log gradient along `contour`, excluding its points on the image's border."""
    points = contour[((contour > 0) & (contour < np.subtract(gradient.shape[::-1], 1))).all(axis=1)]
    return float(np.log(gradient[points[:, 1], points[:, 0]] + 0.1).mean()) if len(points) else -np.inf


def _estimate_background(image: Array) -> tuple[Array, float] | None:
    """Return the background's colour and median absolute deviation, or None if every corner shows retina."""
    side = max(2, min(image.shape[:2]) // 25)
    ends = (slice(None, side), slice(-side, None))
    corners = []
    for patch in (image[rows, columns].reshape(-1, 3) for rows in ends for columns in ends):
        colour = np.median(patch, axis=0)
        noise = float(np.median(np.abs(patch - colour).max(axis=1)))
        is_dark = colour.max() < MAX_DARK_BACKGROUND_LEVEL and colour[0] - colour[1:].max() < MAX_BACKGROUND_CHROMA
        # A dark background has sensor noise, and a lighter one was painted by software.
        if (is_dark and noise <= 5) or (np.ptp(colour) < MAX_BACKGROUND_CHROMA and noise <= 1):
            corners.append((colour, noise))
    if not corners:
        return None
    return sorted(corners, key=lambda corner: corner[0].sum())[(len(corners) - 1) // 2]


def _find_contours(mask: Mask) -> list[Array]:
    """Return the outer contours of `mask`, largest first, after an opening that removes lines and text."""
    structuring_element = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
    opened = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, structuring_element)
    contours, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return sorted(contours, key=cv2.contourArea, reverse=True)


def _trim_to_circle(contour: Array) -> tuple[Array, bool]:
    """Return the convex hull of the contour's points in the aperture and True, or else the contour and False."""
    sides = np.ptp(contour, axis=0) + 1
    aspect_corrections = [sides.max() / sides] if sides.max() < MAX_FOV_ASPECT_RATIO * sides.min() else []
    for points in (contour * correction for correction in (1, *aspect_corrections)):
        if (circle := _fit_circle_ransac(points)) is not None:
            centre, radius = circle
            is_outside = np.linalg.norm(points - centre, axis=1) > 1.015 * radius + 1
            if is_outside.mean() < MAX_TRIMMED_FRACTION:
                return cv2.convexHull(contour[~is_outside].astype(np.float32))[:, 0].astype(float), True
    return _simplify_contour(contour), False


def _simplify_contour(contour: Array) -> Array:
    return cv2.approxPolyDP(contour.astype(np.float32), 0.5, True)[:, 0].astype(float)


def _subtract_captions(contour: Array, captions: Mask) -> Array:
    contours = _find_contours(rasterise_polygon(contour + 0.5, (captions.shape[0], captions.shape[1])) & ~captions)
    return contours[0][:, 0].astype(float) if contours else contour


def _fit_circle_ransac(contour: Array) -> tuple[Array, float] | None:
    """Return the centre and radius of the circle through the contour's curved part, by seeded RANSAC, or None."""
    low, high = contour.min(axis=0), contour.max(axis=0)
    points = contour[((contour > low + 2) & (contour < high - 2)).all(axis=1)]  # excludes straight, cropped sides
    if len(points) < 0.04 * len(contour) + 12:
        return None
    centres, radii = fit_circles(points[np.random.default_rng(0).integers(len(points), size=(96, 3))])
    distances = np.hypot(points[:, 0] - centres[:, :1], points[:, 1] - centres[:, 1:])
    is_inlier = np.abs(distances - radii[:, None]) < 1 + 0.006 * radii[:, None]
    is_inlier[(radii < 0.45 * (high - low).max()) | (radii > (high - low).max())] = False
    consensus = is_inlier[is_inlier.sum(axis=1).argmax()]
    if consensus.mean() < MIN_INLIER_FRACTION:
        return None
    centre, radius = fit_circles(points[consensus])
    return centre, float(radius)


def _detect_captions(image: Array, foreground: Mask) -> Mask:
    """Return the axis-aligned rectangles in `foreground` that have a uniform, non-retinal colour, with a margin."""
    captions = np.zeros(foreground.shape, np.uint8)
    red, green, blue = cv2.split(image)
    mean_colour = cv2.mean(image, foreground.view(np.uint8))
    brightness = cv2.max(red, cv2.max(green, blue))
    is_orange = mean_colour[0] > 1.15 * mean_colour[2]  # in a greyscale image, only white is distinct from retina
    is_non_retinal = (cv2.add(blue, 12) >= red) | (green > red) if is_orange else brightness > 235
    candidates: Array = (is_non_retinal & foreground & (brightness > 60)).view(np.uint8)
    # Closing fills the text, and opening removes the grey fringe of a circular FOV.
    candidates = cv2.morphologyEx(candidates, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
    candidates = cv2.morphologyEx(candidates, cv2.MORPH_OPEN, np.ones((MIN_CAPTION_THICKNESS_PX,) * 2, np.uint8))
    for contour in cv2.findContours(candidates, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        is_rectangular = cv2.contourArea(contour) >= MIN_CAPTION_FILL_FRACTION * (width - 1) * (height - 1)
        if max(width, height) < MIN_CAPTION_LENGTH_PX or not is_rectangular:
            continue
        colours = image[top : top + height, left : left + width].reshape(-1, 3)
        deviations = np.abs(colours - np.median(colours, axis=0)).max(axis=1)
        is_uniform = (deviations < CAPTION_COLOUR_TOLERANCE).mean() > MIN_CAPTION_UNIFORM_FRACTION
        if is_uniform and width * height < np.count_nonzero(foreground) / 2:
            cv2.rectangle(captions, (left - 2, top - 2), (left + width + 1, top + height + 1), (1,), cv2.FILLED)
    return captions.view(bool)

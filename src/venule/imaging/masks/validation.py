"""Check that a vessel or disc mask is plausible for its image, without running a model."""

from enum import Enum, auto

import cv2
import numpy as np

from venule.arrays import Array, FloatArray, Mask, UInt8Array, compute_equivalent_circle
from venule.imaging.fov import FieldOfView
from venule.imaging.resampling import limit_image_size
from venule.imaging.working_grid import WorkingGrid

VALIDATION_SIZE_PX = 640
"""The maximum size, in pixels, at which masks are validated."""
MIN_CORRELATION = 0.12
"""Between a vessel mask and the image's dark lines. Another eye's mask gives about 0, and an observer's about 0.5."""
MIN_TAIL_RATIO = 1.45
"""The dark-line response's 98th percentile over the magnitude of its 5th. Gaussian noise gives 1.25, and visible
vessels lengthen the upper tail to about 2. Below this limit an image shows too few vessels to contradict a mask."""
MIN_DISC_DIAMETER_FRACTION, MAX_DISC_DIAMETER_FRACTION = 1 / 25, 3 / 4
"""Of the FOV diameter. A typical disc is 15%."""
MIN_ULTRA_WIDE_DISC_FRACTION, MAX_ULTRA_WIDE_DISC_FRACTION = 1 / 60, 1 / 7
"""Of the retina's diameter in an ultra-wide image. A typical disc is 5%."""
MIN_DISC_SOLIDITY = 0.6
"""The area of a disc mask's largest component, over that of its convex hull or of the whole mask."""


class MaskFit(Enum):
    """The result of comparing a vessel mask with its image."""

    MATCH = auto()
    MISMATCH = auto()
    EMPTY = auto()
    UNVERIFIABLE = auto()
    """The mask does not match, but the image is too dark, hazy or noisy to show its vessels."""


FIT_ERRORS = {MaskFit.EMPTY: "is empty inside the FOV", MaskFit.MISMATCH: "does not lie on the image's vessels"}


def compute_mask_darkness(mask: Mask, image: UInt8Array) -> float:
    """Return the mean log ratio of the local mean to the green channel of an RGB `image`, under a non-empty `mask`."""
    green, coverage = (
        limit_image_size(array, VALIDATION_SIZE_PX) for array in (image[..., 1], mask.astype(np.float32))
    )
    return float((_compute_dark_line_response(green, 8) * coverage).sum() / coverage.sum())


def find_vessel_mask_error(vessels: Mask, image: UInt8Array, fov: FieldOfView) -> str | None:
    """Return why `vessels` cannot be this image's label, or None if it matches or cannot be verified."""
    return FIT_ERRORS.get(assess_vessel_fit(vessels, image, fov))


def assess_vessel_fit(vessels: Mask, image: UInt8Array, fov: FieldOfView) -> MaskFit:
    """Correlate a vessel mask with the dark lines in the image's green channel.

    Args:
        vessels: The mask, (rows, columns).
        image: The RGB image, (rows, columns, 3).
        fov: The image's FOV.
    """
    grid = WorkingGrid(fov, min(VALIDATION_SIZE_PX, round(fov.diameter)))
    interior = grid.fov_mask & grid.compute_central_mask(0.94)
    coverage = grid.resample_mask_to_grid(vessels).astype(np.float32)
    if not coverage[interior].any():
        return MaskFit.EMPTY
    responses = (
        _compute_dark_line_response(grid.resample_to_grid(image[..., 1]), 4),
        coverage - cv2.GaussianBlur(coverage, (0, 0), 4),
    )
    image_lines, mask_lines = (cv2.GaussianBlur(response, (0, 0), 1)[interior] for response in responses)
    # Without clipping, exudates and glare would outweigh the vessels.
    lower, upper = np.quantile(image_lines[::5], (0.05, 0.98))
    image_lines = image_lines.clip(lower, upper)
    correlation = np.dot(image_lines, mask_lines) / (np.linalg.norm(image_lines) * np.linalg.norm(mask_lines) + 1e-9)
    if correlation > MIN_CORRELATION:
        return MaskFit.MATCH
    return MaskFit.MISMATCH if upper > -lower * MIN_TAIL_RATIO else MaskFit.UNVERIFIABLE


def find_disc_mask_error(disc: Mask, fov: FieldOfView) -> str | None:
    """Return why the size or shape of `disc` is impossible for an optic disc in `fov`, or None if it is possible."""
    if not disc.any():
        return "is empty"
    diameter_fraction = compute_equivalent_circle(disc)[1] / fov.diameter
    if fov.is_ultra_wide:
        if not MIN_ULTRA_WIDE_DISC_FRACTION < diameter_fraction < MAX_ULTRA_WIDE_DISC_FRACTION:
            return f"spans {diameter_fraction:.1%} of the FOV diameter, but a disc spans about 5% of an ultra-wide one"
    elif not MIN_DISC_DIAMETER_FRACTION < diameter_fraction < MAX_DISC_DIAMETER_FRACTION:
        return f"spans {diameter_fraction:.1%} of the FOV diameter, but a disc spans about 15%"
    contours = cv2.findContours(disc.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    hull_area = cv2.contourArea(cv2.convexHull(largest := max(contours, key=cv2.contourArea)))
    if cv2.contourArea(largest) < MIN_DISC_SOLIDITY * max(hull_area, int(np.count_nonzero(disc))):
        return "is not one solid shape"
    return None


def _compute_dark_line_response(green: Array, sigma: float) -> FloatArray:
    log_green = np.log(green.astype(np.float32) + 4)
    return np.asarray(cv2.GaussianBlur(log_green, (0, 0), sigma) - log_green, np.float32)

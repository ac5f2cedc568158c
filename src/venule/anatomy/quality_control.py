"""The checks that an image is one gradable colour fundus photograph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from venule import reasons
from venule.anatomy.disc import MIN_STANDARD_FOV_DISC_FRACTION, Disc
from venule.anatomy.visibility import VisibilityMap
from venule.arrays import FloatArray, Mask, UInt8Array
from venule.filters.contrast import blur_within_mask
from venule.filters.morphology import compute_component_diagonals, estimate_trunk_width, label_components
from venule.graph.curves import sample_image
from venule.imaging.fov import FieldOfView
from venule.imaging.resampling import resize_image, scale_shape
from venule.imaging.working_grid import WorkingGrid
from venule.reasons import Reason

QUALITY_GRID_SIZE = 512
VESSEL_THRESHOLD = 0.4
"""Fixed, so that the checks do not depend on a card's threshold."""

MIN_GREEN_LEVEL = 14
"""Of 255. A darker green channel has too few levels to resolve a small vessel."""
MAX_DARK_GREEN_LEVEL, MAX_MEAN_GLARE, MIN_FOV_COMPLETENESS = 20, 0.2, 0.6
"""These only select the cause that is reported for an ungradable image."""
EXPOSURE_STRIDE_PX = 4
MAX_EXPOSED_GLARE = 0.9

MIN_FOV_DIAMETER_PX = 200
MIN_RECTANGULAR_FOV_FILL, MAX_RECTANGULAR_FOV_ASPECT_RATIO = 0.9, 1.8
"""A non-circular FOV within these limits is an ordinary crop."""
MAX_BACKGROUND_ROUGHNESS = 0.05
"""The red channel's mean absolute log ratio to its neighbourhood, between the vessels. The retina is smooth in red."""
MIN_CONNECTED_VESSEL_FRACTION = 0.8
MIN_STEREO_CORRELATION = 0.35
"""Between the vessel maps of an image's two halves. One retina gives up to 0.2, and two views of it 0.4 or more."""
MAX_MONOCHROME_VARIANCE_RATIO, MIN_MONOCHROME_GREEN_TO_RED = 1e-4, 0.9
"""The colours' second principal variance over their first, and the channels' means, of a grey or green-tinted image."""
MIN_BLUE_TO_GREEN = 0.02
"""Of the channels' means. JPEG leaves up to this much in an empty blue channel; colour cameras give 0.03 or more."""
MAX_GREEN_BLUE_TO_RED, MAX_CIRCULAR_GREEN_BLUE_TO_RED = 0.9, 1.15
"""The higher of the green and blue means over the red mean. A circular FOV is itself evidence of a fundus camera."""
MIN_TRUNK_WIDTH_FRACTION, MAX_TRUNK_WIDTH_FRACTION, MAX_CIRCULAR_TRUNK_WIDTH_FRACTION = 1 / 140, 1 / 42, 1 / 28
"""Of the FOV's diameter. At 45 degrees the main vessels take about 1/75."""


@dataclass(frozen=True, eq=False)
class QualityInputs:
    """The RGB image, FOV mask and raw vessel probability, scaled so that the FOV is `QUALITY_GRID_SIZE` pixels wide."""

    pixels: UInt8Array
    fov_mask: Mask
    probability: FloatArray

    @classmethod
    def from_prediction(cls, grid: WorkingGrid, pixels: UInt8Array, probability: FloatArray) -> Self:
        """Resample `pixels` and their vessel `probability`, which are both on `grid`."""
        shape = scale_shape(pixels.shape, QUALITY_GRID_SIZE / grid.size)
        fov_mask = resize_image(grid.fov_mask.view(np.uint8), shape).view(bool)
        return cls(resize_image(pixels, shape), fov_mask, resize_image(probability, shape))

    @cached_property
    def vessels(self) -> Mask:
        """The vessel mask."""
        return self.probability > VESSEL_THRESHOLD

    @cached_property
    def connected_vessels(self) -> Mask:
        """The components that span over a quarter of the FOV. Hair, text and texture give only fragments."""
        dilated = cv2.dilate(self.vessels.view(np.uint8), np.ones((2, 2), np.uint8))
        labels, statistics = label_components(dilated.view(bool))
        return self.vessels & (compute_component_diagonals(statistics) > QUALITY_GRID_SIZE / 4)[labels]


def compute_exposure_mask(pixels: UInt8Array, grid: WorkingGrid) -> Mask:
    """Return the mask on `grid` of the FOV's well exposed part: neither shadow nor glare in the source `pixels`."""
    stride = EXPOSURE_STRIDE_PX
    rows, columns = stride * (np.indices(np.array(grid.fov_mask.shape) // stride) + 0.5) - 0.5
    samples = sample_image(pixels, grid.map_to_source(np.dstack([columns, rows])))
    background = np.asarray(cv2.blur(samples, (4, 4)), np.uint8)
    green, fov_mask = background[..., 1], grid.fov_mask[::stride, ::stride]
    median_green = np.median(green[fov_mask]) if fov_mask.any() else 0
    is_exposed = (green > min(MIN_GREEN_LEVEL, median_green / 3)) & (_compute_glare(background) < MAX_EXPOSED_GLARE)
    return grid.fov_mask & cv2.resize(is_exposed.view(np.uint8), grid.fov_mask.shape[::-1]).view(bool)


def check_gradability(
    fov: FieldOfView, inputs: QualityInputs, visibility: VisibilityMap, detect_disc: Callable[[], Disc | None]
) -> Iterator[Reason]:
    """Yield each reason why the image is not one gradable colour fundus photograph of 30 to 60 degrees.

    Args:
        fov: The source image's FOV.
        inputs: The image and its vessel probability.
        visibility: The quality model's prediction.
        detect_disc: It runs two models, so it is called only if the vessels or the background are atypical.
    """
    yield from _check_fov(fov)
    if not fov.has_multiple_regions and _is_stereo_pair(inputs):
        yield reasons.SEVERAL_PARTS.with_message(
            "the image's two halves show the same vessels, as in a stereo pair: split it"
        )
    yield from _check_colours(fov, inputs)
    trunk_width_fraction = estimate_trunk_width(inputs.connected_vessels) / QUALITY_GRID_SIZE
    # A close crop has few vessels, and so a low score, however sharp it is.
    if trunk_width_fraction > (MAX_CIRCULAR_TRUNK_WIDTH_FRACTION if fov.is_circular else MAX_TRUNK_WIDTH_FRACTION):
        yield reasons.CLOSE_CROP
    elif visibility.is_gradable:
        yield from _check_vessel_pattern(fov, inputs, trunk_width_fraction, detect_disc)
    else:
        cause = _describe_defect(inputs, visibility)
        yield reasons.POOR_QUALITY.with_detail(f"the image is {cause}, or it is not a fundus photograph")


def _describe_defect(inputs: QualityInputs, visibility: VisibilityMap) -> str:
    """Name the cause of a low score. Darkness, glare and occlusion also hide detail, so they take precedence."""
    if visibility.fov_completeness < MIN_FOV_COMPLETENESS or not inputs.fov_mask.any():
        return "showing too little of the field (centre the camera, and lift the eyelid)"
    if _compute_glare(inputs.pixels)[inputs.fov_mask].mean() > MAX_MEAN_GLARE:
        return "washed out by glare (centre the camera on the pupil, or lower the flash)"
    if np.median(inputs.pixels[..., 1][inputs.fov_mask]) < MAX_DARK_GREEN_LEVEL:
        return "too dark (raise the flash, or dilate the pupil)"
    return "blurred or hazy (focus again and clean the lens, though a cataract looks the same)"


def _compute_glare(pixels: UInt8Array) -> FloatArray:
    """Return each pixel's closeness to white, from 0 to 1. The retina is never white."""
    lowest_channel = np.minimum(np.minimum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    return ((lowest_channel.astype(np.float32) - 130) / 100).clip(0, 1)


def _check_fov(fov: FieldOfView) -> Iterator[Reason]:
    if fov.diameter < MIN_FOV_DIAMETER_PX:
        yield reasons.SMALL_FIELD.with_detail(
            f"it is {fov.diameter:.0f} pixels wide, and at least {MIN_FOV_DIAMETER_PX} are required"
        )
    if fov.has_multiple_regions:
        yield reasons.SEVERAL_PARTS
    fills_image = cv2.contourArea(fov.outline.astype(np.float32)) > MIN_RECTANGULAR_FOV_FILL * np.prod(fov.shape)
    is_elongated = max(fov.shape) > MAX_RECTANGULAR_FOV_ASPECT_RATIO * min(fov.shape)
    if not fov.is_circular and (not fills_image or is_elongated):
        yield reasons.ODD_FIELD


def _is_stereo_pair(inputs: QualityInputs) -> bool:
    return inputs.connected_vessels.any().item() and _correlate_halves(inputs) > MIN_STEREO_CORRELATION


def _correlate_halves(inputs: QualityInputs) -> float:
    """Return the peak correlation between the vessel maps of the left and right, or top and bottom, halves."""
    rows, columns = (np.flatnonzero(inputs.fov_mask.any(axis=axis))[-1] + 1 for axis in (1, 0))  # without padding
    vessels = cv2.pyrDown(cv2.pyrDown(inputs.probability[:rows, :columns]))
    vessels = vessels - cv2.GaussianBlur(vessels, (0, 0), 4)
    peak = 0.0
    for oriented in (vessels, vessels.T):
        half = len(oriented) // 2
        # The padding is the largest offset between the two views that is searched.
        search_area = np.pad(oriented[half:], len(oriented) // 8)
        scores = cv2.matchTemplate(search_area, np.ascontiguousarray(oriented[:half]), cv2.TM_CCORR_NORMED)
        peak = max(peak, float(scores.max()))
    return peak


def _check_colours(fov: FieldOfView, inputs: QualityInputs) -> Iterator[Reason]:
    colours = inputs.pixels[::4, ::4][inputs.fov_mask[::4, ::4]].astype(np.float32)
    if not len(colours):
        return
    red, green, blue = colours.mean(axis=0)
    variances = np.linalg.svd(colours, compute_uv=False) ** 2
    if variances[1] < MAX_MONOCHROME_VARIANCE_RATIO * variances[0] and green > MIN_MONOCHROME_GREEN_TO_RED * red:
        yield reasons.NO_COLOUR
    elif blue < MIN_BLUE_TO_GREEN * green:
        yield reasons.TWO_COLOUR
    elif max(green, blue) > (MAX_CIRCULAR_GREEN_BLUE_TO_RED if fov.is_circular else MAX_GREEN_BLUE_TO_RED) * red:
        yield reasons.ODD_COLOURS


def _check_vessel_pattern(
    fov: FieldOfView, inputs: QualityInputs, trunk_width_fraction: float, detect_disc: Callable[[], Disc | None]
) -> Iterator[Reason]:
    min_connected_count = MIN_CONNECTED_VESSEL_FRACTION * np.count_nonzero(inputs.vessels)
    is_fragmented = np.count_nonzero(inputs.connected_vessels) < min_connected_count
    has_thin_trunks = trunk_width_fraction < MIN_TRUNK_WIDTH_FRACTION
    if has_thin_trunks or is_fragmented or _compute_background_roughness(inputs) > MAX_BACKGROUND_ROUGHNESS:
        # A diseased retina can have any of these, but it still has a disc of the usual size.
        # Atrophy both roughens the background and blurs the disc's outline, so a normal tree needs no confident disc.
        disc, has_normal_tree = detect_disc(), not (has_thin_trunks or is_fragmented)
        disc_diameter = disc.diameter if disc and (disc.is_confident or has_normal_tree) else 0
        if disc_diameter >= MIN_STANDARD_FOV_DISC_FRACTION * fov.diameter:
            return
        if (has_thin_trunks and not is_fragmented and trunk_width_fraction) or disc_diameter:
            yield reasons.WIDE_FIELD.with_message(
                "the vessels or the disc are too small for an FOV of 30 to 60 degrees: the image may be ultra-wide"
            )
        else:
            yield reasons.NOT_FUNDUS.with_detail(
                "it has no clear disc, and its vessels and background are unlike a retina's"
            )


def _compute_background_roughness(inputs: QualityInputs) -> float:
    red = inputs.pixels[..., 0].astype(np.float32)
    background = cv2.erode((inputs.fov_mask & ~inputs.vessels).view(np.uint8), np.ones((5, 5), np.uint8))
    return cv2.mean(np.abs(np.log((red + 5) / (blur_within_mask(red, inputs.fov_mask, 8) + 5))), background)[0]

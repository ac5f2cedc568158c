"""Overlays of an eye's anatomy and measurement zones."""

from typing import NamedTuple

import cv2
import numpy as np

from venule.anatomy.anatomy import Anatomy
from venule.arrays import Array, Mask, UInt8Array
from venule.biomarkers.results import Biomarkers
from venule.visualisation.overlay import VESSEL_COLOUR, Colour, blend_mask

VESSEL_CLASS_COLOURS: dict[str, Colour] = {"artery": (255, 40, 70), "vein": (30, 120, 255)}
CROSSING_COLOUR: Colour = (0, 230, 60)
OUTLINE_COLOUR: Colour = (255, 220, 0)
WHITE: Colour = (255, 255, 255)
SUBPIXEL_BITS = 4


def draw_anatomy_overlay(preview: UInt8Array, anatomy: Anatomy) -> UInt8Array:
    """Return an RGB `preview` with arteries red, veins blue, the disc and cup region and the fovea circled."""
    artery, vein, scale = anatomy.artery, anatomy.vein, len(preview) / len(anatomy.vessels)
    if artery is None or vein is None:
        canvas = blend_mask(preview, anatomy.vessels, VESSEL_COLOUR)
    else:
        canvas = desaturate_image(preview)
        if anatomy.field.is_ultra_wide:
            canvas = blend_mask(canvas, anatomy.vessels & ~(artery | vein), VESSEL_COLOUR)
        for mask, colour in (
            (artery, VESSEL_CLASS_COLOURS["artery"]),
            (vein, VESSEL_CLASS_COLOURS["vein"]),
            (artery & vein, CROSSING_COLOUR),
        ):
            canvas = blend_mask(canvas, mask, colour, opacity=0.85)
    for region in (anatomy.disc.mask if anatomy.disc else None, anatomy.cup):
        if region is not None:
            lines = [_to_fixed_point((line + 0.5) * scale - 0.5) for line in find_contours(region)]
            cv2.polylines(canvas, lines, True, OUTLINE_COLOUR, _get_line_width(canvas), cv2.LINE_AA, SUBPIXEL_BITS)
    if anatomy.fovea:
        fov_diameter = anatomy.restrict_to_standard_fov().field.diameter
        _draw_circle(canvas, np.multiply(anatomy.fovea, scale), 0.015 * fov_diameter * scale)
    return canvas


class TrunkAnnotation(NamedTuple):
    """A trunk's (points, 2) centreline within its zone, its width and its label's x and y, in source pixels."""

    vessel_class: str
    centreline: Array
    width: float
    label_position: Array


def build_trunk_annotations(biomarkers: Biomarkers, zone_name: str) -> list[TrunkAnnotation]:
    """Return the trunks that CRAE and CRVE combine in the zone `zone_name`, which is `B` or `C`."""
    grid = biomarkers.vasculature.grid
    return [
        TrunkAnnotation(
            vessel_class,
            grid.map_to_source(trunk.vessel.points[trunk.zone_slice]),
            trunk.width / grid.scale_factor,
            grid.map_to_source(trunk.vessel.points[trunk.crossing_index]),
        )
        for (name, vessel_class), equivalent in biomarkers.equivalents.items()
        if name == zone_name
        for trunk in equivalent.trunks
    ]


def draw_zone_overlay(preview: UInt8Array, biomarkers: Biomarkers, zone_name: str) -> UInt8Array:
    """Return an RGB `preview` with a zone's circles, and its trunks labelled with their widths in source pixels."""
    grid, zone, canvas = biomarkers.vasculature.grid, biomarkers.get_zone(zone_name), desaturate_image(preview)
    scale = len(preview) / grid.fov.shape[0]
    for radius in (zone.inner / 2, zone.inner, zone.outer):
        _draw_circle(canvas, grid.map_to_source(np.array(zone.centre)) * scale, radius / grid.scale_factor * scale)
    trunks = build_trunk_annotations(biomarkers, zone_name)
    for vessel_class, line, width, _ in trunks:
        thickness = max(1, round(width * scale / 2))
        points = _to_fixed_point(np.vstack([line[::4], line[-1]]) * scale)
        cv2.polylines(
            canvas, [points], False, VESSEL_CLASS_COLOURS[vessel_class], thickness, cv2.LINE_AA, SUBPIXEL_BITS
        )
    for trunk in trunks:
        _draw_label(canvas, f"{trunk.width:.1f}", trunk.label_position * scale)
    return canvas


def find_contours(mask: Mask) -> list[Array]:
    """Return the outer contours of `mask`, each as (points, 2) x and y."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [contour[:, 0] for contour in contours]


def desaturate_image(preview: UInt8Array) -> UInt8Array:
    """Return a nearly grey copy of an RGB `preview`, because red is invisible on an orange fundus."""
    return np.asarray(cv2.transform(preview, 0.3 * np.eye(3) + (0, 0.85, 0)), np.uint8)


def _get_line_width(canvas: UInt8Array) -> int:
    return max(1, round(len(canvas) / 700))


def _to_fixed_point(points: Array) -> Array:
    return np.rint(points * 2**SUBPIXEL_BITS).astype(np.int32)


def _draw_circle(canvas: UInt8Array, centre: Array, radius: float) -> None:
    size = round(radius * 2**SUBPIXEL_BITS)
    cv2.circle(
        canvas, _to_fixed_point(centre).tolist(), size, WHITE, _get_line_width(canvas), cv2.LINE_AA, SUBPIXEL_BITS
    )


def _draw_label(canvas: UInt8Array, text: str, position: Array) -> None:
    x, y = np.rint(position).astype(int).tolist()
    size = max(0.3, len(canvas) / 2600)
    cv2.circle(canvas, (x, y), 2 * _get_line_width(canvas), WHITE, cv2.FILLED, cv2.LINE_AA)
    for shift, colour in ((1, (0, 0, 0)), (0, WHITE)):
        cv2.putText(
            canvas, text, (x + 5 + shift, y - 3 + shift), cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA
        )

"""The shapes that the viewer draws over an image, as JSON values in image pixels."""

from typing import Any

from venule.api.measurement import Measurement
from venule.arrays import Array, Mask, compute_equivalent_circle
from venule.biomarkers.zones import ZONES
from venule.review.vessel_forest import VesselForest
from venule.visualisation.anatomy import build_trunk_annotations, find_contours


def describe_measurement(measurement: Measurement) -> dict[str, Any]:
    """Return the image's size, the outlines of the disc and cup, and each zone's trunks behind CRAE and CRVE."""
    biomarkers, disc, cup = measurement.raw_biomarkers, measurement.disc, measurement.cup
    trunks = {zone: build_trunk_annotations(biomarkers, zone) if biomarkers else [] for zone in ZONES}
    return {
        "size": measurement.anatomy.field.shape[::-1],
        "fovDiameter": measurement.anatomy.restrict_to_standard_fov().field.diameter,
        "disc": disc and _describe_region(disc.mask, disc.centre, disc.diameter),
        "cup": None if cup is None else _describe_region(cup, *compute_equivalent_circle(cup)),
        "trunks": {zone: [_describe_trunk(*trunk) for trunk in trunks[zone]] for zone in ZONES},
    }


def describe_forest(forest: VesselForest) -> dict[str, Any]:
    """Return each segment's centreline as `lines`, and as `ranges` the [start, stop) of lines that a scope selects."""
    points, segments = forest.nodes["point"].astype(float).round(2), forest.segments
    line_indices = {segment.segment.start: index for index, segment in enumerate(segments)}
    line_indices[len(points)] = len(segments)
    return {
        "lines": [points[segment.segment].tolist() for segment in segments],
        "ranges": [
            {scope: (line_indices[nodes.start], line_indices[nodes.stop]) for scope, nodes in segment._asdict().items()}
            for segment in segments
        ],
    }


def _describe_region(mask: Mask, centre: tuple[float, float], diameter: float) -> dict[str, Any]:
    return {"centre": centre, "radius": diameter / 2, "outline": max(find_contours(mask), key=len).tolist()}


def _describe_trunk(vessel_class: str, centreline: Array, width: float, label_position: Array) -> dict[str, Any]:
    return {
        "vesselClass": vessel_class,
        "line": centreline[::3].round(1).tolist(),
        "width": round(width, 1),
        "labelPoint": label_position.round(1).tolist(),
    }

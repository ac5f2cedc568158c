"""The biomarkers that need the fovea: density in the ETDRS rings, and the angle between the arcades."""

import numpy as np

from venule import reasons
from venule.arrays import Mask
from venule.biomarkers import zones
from venule.biomarkers.density import compute_density
from venule.biomarkers.regions import RetinalAxes, Zone
from venule.biomarkers.results import Biomarkers, get_class_suffix
from venule.biomarkers.samples import VesselSamples
from venule.graph.tree import VESSEL_CLASSES

ARCADE_CIRCLE_COUNT = 7
MAX_CIRCLE_DISTANCE_DF = 0.06
"""From a calibre sample to the circle that it counts for, in disc-to-fovea distances."""
MIN_ARCADE_BEARING_DEG, MAX_ARCADE_BEARING_DEG = 10, 85
"""From the disc-fovea axis. Vessels outside this range are macular or nasal."""


def add_macula_metrics(biomarkers: Biomarkers, axes: RetinalAxes, visibility_mask: Mask) -> None:
    """Add the ETDRS densities and the arcade angles, or the reason why they are missing.

    Args:
        biomarkers: The results so far, which must have `disc_fovea_distance`.
        axes: The landmarks, which must have a fovea.
        visibility_mask: The retina that is well exposed and not obscured.
    """
    assert axes.fovea
    vasculature, obscured_rings = biomarkers.vasculature, []
    pixels_per_mm = biomarkers.values["disc_fovea_distance"] / zones.DISC_TO_FOVEA_MM
    for name, ring in zones.ETDRS_RINGS.items():
        zone = Zone.from_ring(ring, axes.fovea, pixels_per_mm)
        if zone.compute_visible_fraction(visibility_mask) < ring.min_visible_fraction:
            obscured_rings.append(name)
            continue
        region = zone.to_mask(visibility_mask.shape) & visibility_mask
        for vessel_class, coverage in vasculature.coverage_maps.items():
            column = f"vessel_density{get_class_suffix(vessel_class)}_etdrs_{name}"
            biomarkers.values[column] = compute_density(coverage, region)
    if obscured_rings:
        message = f"density is missing in the ETDRS rings that are obscured or out of view: {', '.join(obscured_rings)}"
        biomarkers.reasons.append(reasons.ZONE_HIDDEN.with_message(message))
    for vessel_class in VESSEL_CLASSES if biomarkers.has_vessel_classes else ():
        calibres = vasculature.calibres.select_class(vessel_class)
        biomarkers.values[f"arcade_angle_{vessel_class}_deg"] = compute_arcade_angle(calibres, axes)


def compute_arcade_angle(calibres: VesselSamples, axes: RetinalAxes) -> float:
    """Return the angle in degrees, at the disc's centre, between the superior and inferior temporal arcades.

    On each circle around the disc, the arcade is the widest vessel of `calibres`. Its bearing is the median over the
    circles, and the result is NaN if most circles have no vessel on one side.
    """
    positions = (calibres.points - axes.disc) @ (1, 1j) / (axes.disc_to_fovea_vector @ (1, 1j))
    signed_bearings, distances = np.degrees(np.angle(positions)), np.abs(positions)
    angle = 0.0
    for bearings in (signed_bearings, -signed_bearings):
        is_temporal = (bearings > MIN_ARCADE_BEARING_DEG) & (bearings < MAX_ARCADE_BEARING_DEG)
        arcade_bearings = []
        for radius in np.linspace(*zones.ARCADE_RADII_DF, ARCADE_CIRCLE_COUNT):
            circle_distances = np.abs(distances - radius)
            if (is_candidate := is_temporal & (circle_distances < MAX_CIRCLE_DISTANCE_DF)).any():
                widest_vessel = calibres.vessel_indices[is_candidate][calibres.values[is_candidate].argmax()]
                is_arcade = is_candidate & (calibres.vessel_indices == widest_vessel)
                arcade_bearings.append(bearings[is_arcade][circle_distances[is_arcade].argmin()])
        angle += float(np.median(arcade_bearings)) if len(arcade_bearings) > ARCADE_CIRCLE_COUNT / 2 else np.nan
    return angle

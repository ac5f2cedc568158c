"""The core values and the limits on them, in the terms of the ophthalmic literature."""

from collections.abc import Iterator

from venule.anatomy.anatomy import MAX_DISC_FOVEA_DISTANCE_DD, MIN_DISC_FOVEA_DISTANCE_DD
from venule.anatomy.visibility import MIN_GRADABLE_SCORE
from venule.biomarkers import zones
from venule.biomarkers.dictionary import HART, KNUDTSON
from venule.biomarkers.equivalents import MIN_TRUNK_COUNT
from venule.biomarkers.region_metrics import MAX_OBSCURED_FRACTION
from venule.biomarkers.results import MAX_BLUR_DISC_RADII
from venule.biomarkers.uncertainty import MAX_RELATIVE_ERRORS


def format_zone(ring: zones.Ring) -> str:
    """Return the extent of `ring`, whose radii are in disc radii from the disc's centre, as papers state it."""
    return f"{(ring.inner - 1) / 2:g} to {(ring.outer - 1) / 2:g} disc diameters from the disc margin"


def _define_equivalent(name: str, vessels: str, unit: str) -> str:
    return (
        f"Central retinal {name} equivalent: the six largest {vessels} in zone B ({format_zone(zones.ZONES['B'])}), "
        f"combined by the revised Parr-Hubbard formula ({KNUDTSON}), {unit}"
    )


def _define_trunk_calibre(vessels: str) -> str:
    return (
        f"Mean width of the widest {zones.TRUNK_LENGTH_DISC_RADII / 2:g} disc diameters of {vessels} in zone C "
        f"({format_zone(zones.ZONES['C'])}), {_RELATIVE_UNIT}"
    )


def _define_tortuosity(vessels: str) -> str:
    return (
        f"Arc-to-chord ratio ({HART}) of {vessels} in windows of {zones.TORTUOSITY_WINDOW_DISC_RADII / 2:g} disc "
        "diameters: one plus the geometric mean of its excess over one, weighted by squared vessel width"
    )


_RELATIVE_UNIT = "as a fraction of the disc-fovea distance (DF)"
DEFINITIONS = {
    "crae_df": ("CRAE (DF)", _define_equivalent("arteriolar", "arterioles", _RELATIVE_UNIT)),
    "crve_df": ("CRVE (DF)", _define_equivalent("venular", "venules", _RELATIVE_UNIT)),
    "avr": ("AVR", "Arteriolar-to-venular ratio: CRAE divided by CRVE"),
    "crae_um": ("CRAE (µm)", _define_equivalent("arteriolar", "arterioles", "in micrometres")),
    "crve_um": ("CRVE (µm)", _define_equivalent("venular", "venules", "in micrometres")),
    "trunk_calibre_artery_df": ("Arteriolar trunk calibre (DF)", _define_trunk_calibre("arteriole")),
    "trunk_calibre_vein_df": ("Venular trunk calibre (DF)", _define_trunk_calibre("venule")),
    "trunk_calibre_ratio": ("Trunk calibre ratio", "Arteriolar divided by venular trunk calibre"),
    "tortuosity_artery": ("Arteriolar tortuosity", _define_tortuosity("arterioles")),
    "tortuosity_vein": ("Venular tortuosity", _define_tortuosity("venules")),
    "vessel_density": ("Vessel density", "The fraction of the visible retinal area that segmented vessels occupy"),
    "vessel_density_fitted": (
        "Width-corrected density",
        "Vessel density, scaled by the median ratio of fitted to segmented width among the wider half of the vessels",
    ),
    "fractal_dimension": ("Fractal dimension", "Box-counting dimension of the vascular network"),
    "arcade_angle_vein_deg": (
        "Venous arcade angle (°)",
        "Angle at the disc centre between the major superior and inferior temporal venules, "
        "{:g} to {:g} disc-fovea distances from it".format(*zones.ARCADE_RADII_DF),
    ),
    "cup_to_disc_ratio": ("Vertical cup-to-disc ratio", "Vertical diameter of the optic cup over that of the disc"),
    "pigment_score": (
        "Pigment score",
        "-(a* + b*) / sqrt(2) of the median CIELAB colour of the retinal background (after Rajesh et al. 2025). "
        "Higher is more pigmented. It is not on the scale of the Retinal Pigment Score",
    ),
}
"""The label and the definition of each core value."""
CHANGE_LABELS = {
    "calibre_change_artery": "Arteriolar calibre",
    "calibre_change_vein": "Venular calibre",
    "calibre_change_ratio": "Calibre ratio",
    "tortuosity_change_artery": "Arteriolar tortuosity",
    "tortuosity_change_vein": "Venular tortuosity",
}


def get_label(column: str) -> str:
    """Return the short name of a core value or of a measure of change."""
    return CHANGE_LABELS.get(column) or DEFINITIONS[column][0]


def _name_measure(name: str) -> str:
    return name.upper() if name in ("crae", "crve", "avr") else name.replace("_", " ")


def describe_limits() -> Iterator[str]:
    """Yield a sentence for each limit that leaves out an image or a core value."""
    zone_b, zone_c, region = (
        f"{ring.min_visible_fraction:.0%}" for ring in (zones.ZONES["B"], zones.ZONES["C"], zones.MEASUREMENT_REGION)
    )
    yield (
        f"An image was ungradable with a quality score below {MIN_GRADABLE_SCORE:g}, on a scale of 0 to 1, or if it "
        "was not recognised as a standard colour fundus photograph, unless a reviewer accepted it."
    )
    yield f"At least {zone_b} of zone B, {zone_c} of zone C and {region} of the measured region had to be visible."
    yield f"CRAE and CRVE required at least {MIN_TRUNK_COUNT} of their six vessels."
    yield f"Calibres were omitted if the edge blur (Gaussian sigma) exceeded {MAX_BLUR_DISC_RADII:g} disc radii."
    limits = ", ".join(f"{limit:.0%} for {_name_measure(name)}" for name, limit in MAX_RELATIVE_ERRORS.items())
    yield f"A value was omitted if its relative standard error exceeded {limits}."
    yield f"Density and fractal dimension were omitted if over {MAX_OBSCURED_FRACTION:.0%} of the region was obscured."
    yield (
        "The cup-to-disc ratio was omitted if the disc was truncated or uncertain, or if the fovea lay outside "
        f"{MIN_DISC_FOVEA_DISTANCE_DD:g} to {MAX_DISC_FOVEA_DISTANCE_DD:g} disc diameters from it."
    )

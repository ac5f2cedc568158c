"""The geometry of each measurement, shared by the biomarkers, the overlays and the data dictionary."""

from typing import NamedTuple


class Ring(NamedTuple):
    """The inner and outer radii of an annulus around a landmark."""

    inner: float
    outer: float
    min_visible_fraction: float
    """If less of it is visible, its values are missing."""


ZONES = {"B": Ring(2, 3, 0.55), "C": Ring(2, 5, 0.4)}
"""In disc radii from the disc's centre."""
MEASUREMENT_REGION = Ring(2, 7, 0.25)
"""In disc radii from the disc's centre: the region for density, tortuosity and branching."""
ETDRS_RINGS = {"central": Ring(0, 0.5, 0.8), "inner": Ring(0.5, 1.5, 0.8), "outer": Ring(1.5, 3, 0.8)}
"""In millimetres from the fovea."""
DISC_TO_FOVEA_MM = 4.76
HEMIFIELDS = ("superior", "inferior")
ARCADE_RADII_DF = (0.5, 0.8)
"""The circles on which the arcades are located, in disc-to-fovea distances from the disc."""
TRUNK_LENGTH_DISC_RADII = 4
"""Trunk calibre is the mean over this length of the widest vessels, in disc radii."""
TORTUOSITY_WINDOW_DISC_RADII = 1
"""A fixed window length makes tortuosity independent of where a mask has gaps."""


def get_zone_suffix(zone: str) -> str:
    """Return the column suffix of `zone`, `B` or `C`. Zone B is the standard, and has none."""
    return "" if zone == "B" else f"_zone_{zone.lower()}"

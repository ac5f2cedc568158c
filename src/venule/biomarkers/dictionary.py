"""The definition of each biomarker, from which the table's columns and the data dictionary are generated."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from venule.biomarkers import zones
from venule.biomarkers.calibration import load_calibration

KNUDTSON = "Knudtson et al., Curr Eye Res 2003"
HART = "Hart et al., Int J Med Inform 1999"
GRISAN = "Grisan et al., IEEE Trans Med Imaging 2008"
RAJESH = "After Rajesh et al. 2025"
LENGTH_UNITS = {"px": "pixel", "dd": "disc diameter", "df": "disc-to-fovea distance", "um": "micron"}
VESSELS_BY_SUFFIX = {"": "all vessels", "_artery": "arteries", "_vein": "veins"}
CLASSES_BY_SUFFIX = {suffix: name for suffix, name in VESSELS_BY_SUFFIX.items() if suffix}
REPEATABILITY_PATH = Path(__file__).with_name("repeatability.json")
"""Each column's ICC and within-eye variation, which `benchmarks.repeats` writes."""
CORE_COLUMNS = {
    "crae_df": "CRAE: calibre of the central artery",
    "crve_df": "CRVE: calibre of the central vein",
    "avr": "AVR: CRAE over CRVE",
    "crae_um": "CRAE in microns",
    "crve_um": "CRVE in microns",
    "trunk_calibre_artery_df": "Calibre of the widest arteries",
    "trunk_calibre_vein_df": "Calibre of the widest veins",
    "trunk_calibre_ratio": "Widest arteries over widest veins",
    "tortuosity_artery": "Tortuosity of arteries",
    "tortuosity_vein": "Tortuosity of veins",
    "vessel_density": "Vessel density",
    "vessel_density_fitted": "Vessel density at fitted widths",
    "fractal_dimension": "Fractal dimension",
    "arcade_angle_vein_deg": "Angle between the venous arcades",
    "cup_to_disc_ratio": "Vertical cup-to-disc ratio",
    "pigment_score": "Pigment score",
}
"""The table's leading biomarker columns, with their display names."""


@dataclass(frozen=True)
class Biomarker:
    """An entry of the data dictionary. `unit` applies only if `power` is 0."""

    name: str
    formula: str
    reference: str = ""
    unit: str = "none"
    power: int = 0
    """The dimension in length: 1 for a length, -1 for a curvature. These have a column in each length unit."""

    @cached_property
    def columns(self) -> dict[str, str | None]:
        """Each column's name, and its unit of length."""
        if not self.power:
            return {self.name: None}
        units = (unit for unit in LENGTH_UNITS if (self.name, unit) != ("disc_fovea_distance", "df"))
        return {f"{self.name}_{'per_' * (self.power < 0)}{unit}": unit for unit in units}


def _pair_with_standard_error(biomarker: Biomarker) -> tuple[Biomarker, Biomarker]:
    formula = f"Standard error of {biomarker.name}, between images of one eye"
    return biomarker, Biomarker(f"{biomarker.name}_se", formula, power=biomarker.power)


def _format_ring(ring: zones.Ring) -> str:
    return f"{ring.inner:g} to {ring.outer:g}"


def _define_zone_biomarkers() -> Iterator[Biomarker]:
    for zone, ring in zones.ZONES.items():
        suffix, location = (
            zones.get_zone_suffix(zone),
            f"zone {zone} ({_format_ring(ring)} disc radii from the disc's centre)",
        )
        for name, vessels, factor in (("crae", "arteries", 0.88), ("crve", "veins", 0.95)):
            formula = (
                f"The six widest {vessels} in {location}, paired widest with narrowest as {factor} * sqrt(w1^2 + w2^2)"
                ", and corrected for any hidden part of the zone"
            )
            yield from _pair_with_standard_error(Biomarker(name + suffix, formula, KNUDTSON, power=1))
            yield Biomarker(
                f"{name}{suffix}_vessels", f"Number of {vessels} used for {name}{suffix}: 3 to 6", unit="count"
            )
        yield from _pair_with_standard_error(Biomarker(f"avr{suffix}", f"crae{suffix} / crve{suffix}", KNUDTSON))
        yield Biomarker(f"zone_{zone.lower()}_seen", f"Fraction of {location} that is in view and visible")
    for suffix, vessels in CLASSES_BY_SUFFIX.items():
        formula = f"Mean width of the widest windows of {vessels} in zone C, "
        formula += f"{zones.TRUNK_LENGTH_DISC_RADII} disc radii in total length, corrected for any hidden part"
        yield from _pair_with_standard_error(Biomarker(f"trunk_calibre{suffix}", formula, power=1))
    yield from _pair_with_standard_error(Biomarker("trunk_calibre_ratio", "trunk_calibre_artery / trunk_calibre_vein"))


def _define_region_biomarkers() -> Iterator[Biomarker]:
    location = f"the measured region ({_format_ring(zones.MEASUREMENT_REGION)} disc radii from the disc's centre)"
    yield Biomarker("region_seen", f"Fraction of {location} that is in view and visible")
    for suffix, vessels in VESSELS_BY_SUFFIX.items():
        windows = f"over {zones.TORTUOSITY_WINDOW_DISC_RADII}-disc-radius windows of {vessels} in the region, "
        windows += "weighted by width squared"
        grisan = f"(n - 1) / n / length * sum(arc / chord - 1) over n turns: mean {windows}"
        for biomarker in (
            Biomarker(f"calibre{suffix}", f"Mean width of {vessels} in the region", power=1),
            Biomarker(f"tortuosity{suffix}", f"Arc / chord: geometric mean of its excess over 1 {windows}", HART),
            Biomarker(f"curvature{suffix}", f"Total curvature / length: geometric mean {windows}", HART, power=-1),
            Biomarker(f"tortuosity_density{suffix}", grisan, GRISAN, power=-1),
        ):
            yield from _pair_with_standard_error(biomarker)
        bifurcations = f"at bifurcations of {vessels} in the region"
        density = Biomarker(
            f"vessel_density{suffix}", f"Area of {vessels} / area of the region, standardised to the whole region"
        )
        yield from (density,) if suffix else _pair_with_standard_error(density)
        yield Biomarker(f"fractal_dimension{suffix}", f"Box-counting dimension of {vessels} in the region")
        yield Biomarker(
            f"branching_angle{suffix}_deg", f"Median angle between the daughters {bifurcations}", unit="degree"
        )
        yield Biomarker(f"branching_coefficient{suffix}", f"Median (d1^2 + d2^2) / d0^2 {bifurcations}")
        yield Biomarker(f"junction_exponent{suffix}", f"Median x for which d0^x = d1^x + d2^x {bifurcations}")
        yield Biomarker(
            f"fork_count{suffix}", f"Bifurcations of {vessels} in the visible part of the region", unit="count"
        )
    yield Biomarker("crossing_count", "Artery-vein crossings in the visible part of the region", unit="count")
    yield Biomarker("sparsity", "Mean distance from a pixel in the region to the nearest vessel", power=1)
    yield Biomarker("sparsity_max", "Maximum distance from a pixel in the region to the nearest vessel", power=1)
    for name, axis in (("l", "L*"), ("a", "a*"), ("b", "b*")):
        yield Biomarker(f"retina_{name}", f"Median CIELAB {axis} of the region, without vessels", RAJESH)
    yield Biomarker(
        "pigment_score",
        "-(retina_a + retina_b) / sqrt(2): higher is more pigmented, on one camera. It is not the Retinal Pigment "
        "Score, the first principal component of the same two values, centred on a cohort: on that tool's sample "
        "images, pigment_score is 42 to 46 lower, so do not pool the two or share thresholds",
        RAJESH,
    )


def _define_fovea_biomarkers() -> Iterator[Biomarker]:
    yield Biomarker("disc_fovea_distance", "Distance from the disc's centre to the fovea", power=1)
    for half in zones.HEMIFIELDS:
        location = f"in the region's {half} half, divided by the disc-fovea axis"
        for suffix in VESSELS_BY_SUFFIX:
            yield Biomarker(f"vessel_density{suffix}_{half}", f"vessel_density{suffix} {location}")
        for suffix in CLASSES_BY_SUFFIX:
            yield Biomarker(f"calibre{suffix}_{half}", f"calibre{suffix} {location}", power=1)
            yield Biomarker(f"tortuosity{suffix}_{half}", f"tortuosity{suffix} {location}", HART)
    for name, ring in zones.ETDRS_RINGS.items():
        location = (
            f"{_format_ring(ring)} mm from the fovea, assuming a disc-fovea distance of {zones.DISC_TO_FOVEA_MM} mm"
        )
        for suffix, vessels in VESSELS_BY_SUFFIX.items():
            yield Biomarker(f"vessel_density{suffix}_etdrs_{name}", f"Area of {vessels} / area of the ring {location}")
    for suffix, vessels in CLASSES_BY_SUFFIX.items():
        circles = "{:g} to {:g} disc-to-fovea distances away".format(*zones.ARCADE_RADII_DF)
        formula = f"Angle at the disc's centre between the widest superior and inferior temporal {vessels}, {circles}"
        yield Biomarker(f"arcade_angle{suffix}_deg", formula, unit="degree")


BIOMARKERS = (
    *_define_zone_biomarkers(),
    *_define_region_biomarkers(),
    *_define_fovea_biomarkers(),
    Biomarker("vessel_density_fitted", "vessel_density * median of fitted width / mask's width, over the wider half"),
    Biomarker("vessel_density_field", "Area of all vessels / area of the visible FOV; needs no disc"),
    Biomarker("fractal_dimension_field", "Box-counting dimension of all vessels in the visible FOV"),
    Biomarker("cup_to_disc_ratio", "Height of the cup / height of the disc"),
    Biomarker("disc_ovality", "Minor axis of the disc / its major axis"),
    Biomarker(
        "disc_tilt_deg",
        "Angle of the disc's major axis from the vertical; positive if the top is temporal",
        unit="degree",
    ),
    *(
        Biomarker(
            f"rim_{side}", f"Mean distance from the cup's edge to the disc's, over a 30-degree {side} sector", power=1
        )
        for side in ("superior", "inferior", "temporal", "nasal")
    ),
)
BIOMARKER_COLUMNS = [column for biomarker in BIOMARKERS for column in biomarker.columns]
SEGMENT_KEY_COLUMNS = {
    "vessel": "Number of the vessel that contains the segment",
    "kind": "artery or vein",
    "start_x": "Pixel column of one end",
    "start_y": "Pixel row of that end",
    "end_x": "Pixel column of the other end",
    "end_y": "Pixel row of that end",
}
SEGMENT_BIOMARKERS = (
    Biomarker("length", "Arc length of the centreline", power=1),
    Biomarker("calibre", "Mean fitted width; missing where the segment is too short, faint or crowded", power=1),
    Biomarker("tortuosity", "Arc length / chord length", HART),
    Biomarker("curvature", "Total absolute curvature / length", HART, power=-1),
    Biomarker("tortuosity_density", "(n - 1) / n / length * sum(arc / chord - 1) over n turns", GRISAN, power=-1),
    Biomarker("disc_distance", "Distance from the disc's centre to the segment's midpoint", power=1),
    Biomarker("zone_b_trunk", "Width used for crae or crve, if the segment is one of their trunks", power=1),
    Biomarker("zone_c_trunk", "The same as zone_b_trunk, for crae_zone_c or crve_zone_c", power=1),
)
SEGMENT_COLUMNS = [*SEGMENT_KEY_COLUMNS, *(column for biomarker in SEGMENT_BIOMARKERS for column in biomarker.columns)]


def convert_to_all_units(
    values: Mapping[str, float | None],
    pixel_size_by_unit: Mapping[str, float | None],
    biomarkers: tuple[Biomarker, ...] = BIOMARKERS,
) -> dict[str, float | None]:
    """Expand values into table columns, with each length in every unit.

    Args:
        values: By `Biomarker.name`, with lengths in pixels.
        pixel_size_by_unit: The size of that pixel in each of `LENGTH_UNITS`, or None where it is unknown.
        biomarkers: The definitions, which set the columns and their order.

    Returns:
        Every column. A missing or non-finite value is None.
    """
    columns: dict[str, float | None] = {}
    reference_errors = load_calibration().reference_length_errors
    for biomarker in biomarkers:
        value = values.get(biomarker.name)
        for column, unit in biomarker.columns.items():
            size = pixel_size_by_unit[unit] if unit else 1
            if value is None or size is None or not math.isfinite(value):
                columns[column] = None
            elif unit in reference_errors and biomarker.name.endswith("_se"):
                reference_error = reference_errors[unit] * (values[biomarker.name.removesuffix("_se")] or 0)
                columns[column] = math.hypot(value, reference_error) * size**biomarker.power
            else:
                columns[column] = float(value * size**biomarker.power) if unit else value
    return columns


def describe_biomarker_columns(biomarkers: tuple[Biomarker, ...]) -> Iterator[dict[str, str]]:
    """Yield the data dictionary's row for each column of `biomarkers`, with its repeatability if known."""
    repeatability = json.loads(REPEATABILITY_PATH.read_text()) if biomarkers is BIOMARKERS else {}
    for biomarker in biomarkers:
        for column, unit in biomarker.columns.items():
            name = f"{'1 / ' * (biomarker.power < 0)}{LENGTH_UNITS[unit]}" if unit else biomarker.unit
            entry = {"name": column, "unit": name, "formula": biomarker.formula, "reference": biomarker.reference}
            # A length in microns is as repeatable as in pixels.
            yield entry | repeatability.get(column.removesuffix("um") + "px" if unit == "um" else column, {})

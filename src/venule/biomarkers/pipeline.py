"""All the biomarkers of one image, as a function of its pixels and its `Anatomy`."""

import math

from venule import reasons
from venule.anatomy.anatomy import Anatomy
from venule.arrays import UInt8Array
from venule.biomarkers.density import compute_density, compute_fractal_dimension
from venule.biomarkers.dictionary import convert_to_all_units
from venule.biomarkers.disc_shape import measure_disc_shape
from venule.biomarkers.macula import add_macula_metrics
from venule.biomarkers.pigment import measure_pigmentation
from venule.biomarkers.region_metrics import add_region_metrics
from venule.biomarkers.regions import RetinalAxes, compute_distance_transform, compute_visibility_mask
from venule.biomarkers.results import Biomarkers
from venule.biomarkers.vasculature import HALF_COVERAGE, Vasculature
from venule.biomarkers.zone_metrics import add_zone_metrics

MIN_BACKGROUND_DISTANCE_PX = 3
"""From the nearest vessel, for a pixel whose colour is free of that vessel's blur."""


def measure_biomarkers(pixels: UInt8Array, anatomy: Anatomy, microns_per_pixel: float | None) -> Biomarkers:
    """Compute every biomarker that the anatomy allows. Without a disc, those are only the `_field` values.

    Args:
        pixels: The RGB image, (rows, columns, 3).
        anatomy: Its masks and landmarks.
        microns_per_pixel: The image's pixel size. With None, lengths in microns are missing.
    """
    vasculature = Vasculature.from_anatomy(pixels, anatomy)
    grid, coverage, exposure_mask = vasculature.grid, vasculature.coverage_maps[None], vasculature.visible_mask
    pixel_sizes = _compute_pixel_sizes(anatomy, microns_per_pixel, grid.scale_factor)
    biomarkers = Biomarkers(vasculature, axes := RetinalAxes.from_anatomy(anatomy, grid), pixel_sizes)
    vessel_mask = coverage > HALF_COVERAGE
    biomarkers.values["vessel_density_field"] = compute_density(coverage, exposure_mask)
    biomarkers.values["fractal_dimension_field"] = compute_fractal_dimension(vessel_mask, exposure_mask)
    if axes is None:
        return biomarkers

    if not biomarkers.has_calibre:
        biomarkers.reasons.append(reasons.BLURRED_EDGES)
    add_zone_metrics(biomarkers, axes)
    vessel_distances = compute_distance_transform(vessel_mask)
    visibility_mask = compute_visibility_mask(exposure_mask, vessel_distances, axes.disc_radius)
    region = add_region_metrics(biomarkers, axes, visibility_mask, vessel_distances)
    if anatomy.disc_to_fovea:
        biomarkers.values["disc_fovea_distance"] = anatomy.disc_to_fovea * grid.scale_factor
        add_macula_metrics(biomarkers, axes, visibility_mask)
    if biomarkers.has_vessel_classes and region is not None:
        background = region & (vessel_distances > MIN_BACKGROUND_DISTANCE_PX)
        biomarkers.values |= measure_pigmentation(pixels, grid, background)
    for name, value in measure_disc_shape(anatomy).items():
        biomarkers.values[name] = value * grid.scale_factor if name.startswith("rim_") else value
    if missing_names := [name for name, value in biomarkers.values.items() if not math.isfinite(value)]:
        biomarkers.reasons.append(reasons.FEW_VESSELS.with_message(_describe_missing_values(missing_names)))
    return biomarkers


def measure_disc_columns(anatomy: Anatomy, microns_per_pixel: float | None) -> dict[str, float | None]:
    """Return every biomarker column, with values for the disc's shape alone, if the disc is visible."""
    disc, visibility = anatomy.disc, anatomy.visibility
    values = measure_disc_shape(anatomy) if disc and visibility and visibility.shows_landmark(disc.centre) else {}
    return convert_to_all_units(values, _compute_pixel_sizes(anatomy, microns_per_pixel, 1))


def _compute_pixel_sizes(
    anatomy: Anatomy, microns_per_pixel: float | None, scale_factor: float
) -> dict[str, float | None]:
    """Return, in each length unit, the pixel size of a grid with `scale_factor` pixels for each source pixel."""
    pixels_per_unit = {"px": 1, "dd": anatomy.disc_diameter, "df": anatomy.disc_to_fovea}
    pixels_per_unit["um"] = 1 / microns_per_pixel if microns_per_pixel else None
    return {unit: 1 / scale_factor / length if length else None for unit, length in pixels_per_unit.items()}


def _describe_missing_values(names: list[str], max_name_count: int = 3) -> str:
    names = [name for name in names if name.removesuffix("_se") not in set(names) - {name}]
    remainder = f" and {len(names) - max_name_count} more" if len(names) > max_name_count else ""
    return f"too few vessels are visible to measure {', '.join(names[:max_name_count])}{remainder}"

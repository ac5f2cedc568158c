"""The biomarkers of an ultra-wide image: those of its standard FOV, without any that the instrument distorts."""

from venule import reasons
from venule.anatomy.anatomy import Anatomy
from venule.biomarkers.pipeline import measure_biomarkers
from venule.biomarkers.results import Biomarkers
from venule.imaging.image import Photograph
from venule.imaging.pixel_scale import find_scale_error

PERIPHERAL_BIOMARKERS = ("vessel_density_field", "fractal_dimension_field")
"""They are defined on the whole FOV, whose periphery is enlarged up to four times in area."""
SHAPE_BIOMARKERS = (
    *("disc_ovality", "disc_tilt_deg", "rim_superior", "rim_inferior", "rim_temporal", "rim_nasal"),
    *("arcade_angle_artery_deg", "arcade_angle_vein_deg"),
)
"""They need a conformal projection, and an unprojected Optos image is stretched horizontally by about an eighth."""
COLOUR_BIOMARKERS = ("retina_l", "retina_a", "retina_b", "pigment_score")


def compute_disc_pixel_size(photograph: Photograph, anatomy: Anatomy) -> float | None:
    """Return the microns per pixel at the disc, or None without a disc or a plausible projection in the header."""
    if not (photograph.projection and anatomy.disc):
        return None
    pixel_size = photograph.projection.compute_pixel_size(anatomy.disc.centre)
    return None if find_scale_error(pixel_size, anatomy.restrict_to_standard_fov().field.diameter) else pixel_size


def measure_ultra_wide_biomarkers(photograph: Photograph, anatomy: Anatomy) -> Biomarkers:
    """Compute the biomarkers about the disc and fovea, in microns too if the header states the projection.

    Args:
        photograph: An ultra-wide image.
        anatomy: Its masks and landmarks, with the whole retina as the FOV.
    """
    pixel_size = compute_disc_pixel_size(photograph, anatomy)
    biomarkers = measure_biomarkers(photograph.pixels, anatomy.restrict_to_standard_fov(), pixel_size)
    for name in (*PERIPHERAL_BIOMARKERS, *COLOUR_BIOMARKERS, *(() if pixel_size else SHAPE_BIOMARKERS)):
        biomarkers.values.pop(name, None)
    message = reasons.PROJECTION_DISTORTS.sentence
    if not pixel_size:
        message += ", as are microns, the disc's shape and the arcade angles, which need a DICOM projection"
    biomarkers.reasons += [reasons.PROJECTION_DISTORTS.with_message(message), reasons.LASER_COLOURS]
    return biomarkers

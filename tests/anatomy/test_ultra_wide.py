import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

import venule
from tests.dicom_helpers import build_dicom, save_dicom
from venule.anatomy.ultra_wide import detect_ultra_wide_layout, list_expected_reasons
from venule.arrays import Point, compute_distance_map
from venule.imaging.fov import FieldOfView
from venule.imaging.projection import StereographicProjection
from venule.imaging.resampling import resize_image
from venule.models.predictors import ModelSet
from venule.review.edit_request import EditRequest
from venule.review.editor import ImageEditor
from venule.review.page_data import get_token
from venule.store.directory import open_store

SHAPE, RETINA_SIDE_PX = (1200, 1500), 560
RETINA_ORIGIN = np.subtract(SHAPE[::-1], RETINA_SIDE_PX) // 2
EYELID_ROW_COUNT = 190
PIXEL_ANGLE_DEG, AXIAL_LENGTH_MM = 0.11, 24
PROJECTION_TAGS = {
    "SOPClassUID": uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    "SamplesPerPixelUsed": 2,
    "XCoordinatesCenterPixelViewAngle": PIXEL_ANGLE_DEG,
    "YCoordinatesCenterPixelViewAngle": PIXEL_ANGLE_DEG,
    "OphthalmicAxialLength": AXIAL_LENGTH_MM,
}


def list_codes(result):
    return [reason.code for reason in result.reasons]


@pytest.fixture(scope="module")
def posterior_pole(retina):
    return resize_image(retina, (RETINA_SIDE_PX, RETINA_SIDE_PX))


@pytest.fixture(scope="module")
def standard(posterior_pole):
    return venule.measure(posterior_pole)


@pytest.fixture(scope="module")
def wide_pixels(posterior_pole):
    """The posterior pole within a tiled periphery, an eyelid with lashes and a green instrument, without blue."""
    left, top = RETINA_ORIGIN
    pixels, weights = np.zeros((*SHAPE, 3), np.float32), np.zeros(SHAPE, np.float32)
    pixels[top : top + RETINA_SIDE_PX, left : left + RETINA_SIDE_PX] = posterior_pole
    cv2.circle(weights, (SHAPE[1] // 2, SHAPE[0] // 2), RETINA_SIDE_PX // 2 - 20, 1, cv2.FILLED)
    weights = cv2.GaussianBlur(weights, (0, 0), 4)[..., None]
    periphery = np.pad(posterior_pole[340:480, 220:420], ((0, 1060), (0, 1300), (0, 0)), "reflect")
    pixels = weights * pixels + (1 - weights) * periphery
    rows, columns = np.indices(SHAPE)
    pixels[np.hypot(rows / SHAPE[0] - 0.5, columns / SHAPE[1] - 0.5) > 0.48] = 40, 200, 0
    pixels[:EYELID_ROW_COUNT] = 255
    pixels = (pixels * (0.7, 0.9, 0)).clip(0, 255).astype(np.uint8)
    for column in range(300, 1200, 60):
        cv2.line(pixels, (column, 20), (column + 50, EYELID_ROW_COUNT - 10), (90, 60, 0), 5, cv2.LINE_AA)
    return pixels


@pytest.fixture(scope="module")
def wide(wide_pixels):
    return venule.measure(wide_pixels, microns_per_pixel=20)


def test_fov_and_vessels_exclude_eyelid_and_instrument(wide):
    fov_mask = wide.anatomy.field.to_mask()
    assert wide.to_row()["field_type"] == "ultra_wide"
    assert fov_mask[400:800, 300:1200].all()
    for mask in (fov_mask, wide.anatomy.vessels):
        assert not mask[: EYELID_ROW_COUNT - 10].any()  # the outline is sampled every 11 pixels
        assert not mask[-150:, :150].any()


def test_posterior_pole_measures_as_in_a_standard_image(wide, standard):
    assert (standard.field_type, wide.status, wide.eye) == ("standard", "ok", "L")
    assert math.dist(wide.disc.centre, standard.disc.centre + RETINA_ORIGIN) < 0.15 * standard.disc.diameter
    assert math.dist(wide.fovea, standard.fovea + RETINA_ORIGIN) < 0.25 * standard.disc.diameter
    for column in ("crae_px", "crve_px", "avr"):
        assert wide.biomarkers[column] == pytest.approx(standard.biomarkers[column], rel=0.15)


def test_distorted_values_are_missing_with_their_reasons(wide, standard):
    for column in ("vessel_density_field", "fractal_dimension_field", "pigment_score", "disc_fovea_distance_um"):
        assert wide.biomarkers[column] is None
    assert standard.biomarkers["vessel_density_field"]
    assert wide.microns_per_pixel is None
    assert {"projection_distorts", "laser_colours"} <= set(list_codes(wide))


def test_stereographic_dicom_gives_microns_at_the_disc(wide, wide_pixels, tmp_path):
    image = venule.read(save_dicom(build_dicom(wide_pixels[None], **PROJECTION_TAGS), tmp_path / "wide.dcm"))
    assert set(image.reasons) <= set(list_expected_reasons(image))
    result = venule.Measurement.from_anatomy(image, wide.anatomy)
    radius_um, pixel_angle = 500 * AXIAL_LENGTH_MM, math.radians(PIXEL_ANGLE_DEG)
    polar_angle = 2 * math.atan(pixel_angle * math.dist(wide.disc.centre, (749.5, 599.5)) / 2)
    assert result.microns_per_pixel == pytest.approx(radius_um * pixel_angle * math.cos(polar_angle / 2) ** 2)
    expected_distance = image.projection.compute_distance(wide.disc.centre, wide.fovea)
    assert result.biomarkers["disc_fovea_distance_um"] == pytest.approx(expected_distance)
    assert result.biomarkers["vessel_density_field"] is None


@pytest.mark.parametrize(("tags", "blue_level"), [({"ImageType": ["DERIVED", "PRIMARY", "MONTAGE"]}, 0), ({}, 40)])
def test_montage_and_full_colour_keep_the_wide_field_flag(tmp_path, tags, blue_level):
    pixels = np.full((1, 16, 16, 3), (150, 80, blue_level), np.uint8)
    image = venule.read(save_dicom(build_dicom(pixels, **PROJECTION_TAGS, **tags), tmp_path / "wide.dcm"))
    assert [reason.code for reason in image.reasons if reason not in list_expected_reasons(image)] == ["wide_field"]


@given(st.floats(0, 1500), st.floats(0, 2 * math.pi))
def test_projected_distance_is_the_integral_of_the_pixel_size(length, direction):
    projection = StereographicProjection(Point(0, 0), 0.001, 12_000)
    points = [Point(*point) for point in np.linspace(0, length, 200)[:, None] * (np.cos(direction), np.sin(direction))]
    integral = np.trapezoid([projection.compute_pixel_size(point) for point in points], dx=length / 199)
    assert projection.compute_distance(points[0], points[-1]) == pytest.approx(integral, rel=1e-4, abs=1e-6)


@given(st.floats(20, 180), st.floats(20, 130), st.floats(40, 200))
def test_restricted_fov_is_the_intersection_with_the_circle(x, y, diameter):
    fov = FieldOfView(np.array([[10, 10], [190, 10], [190, 140], [10, 140]]), (150, 200), False, False, True)
    expected = fov.to_mask() & (compute_distance_map(Point(x, y), fov.shape) < diameter / 2)
    assert (fov.restrict_to_circle(Point(x, y), diameter).to_mask() ^ expected).sum() < 0.08 * expected.sum()


@pytest.mark.parametrize("window", [np.s_[:, :], np.s_[100:440, 40:440]], ids=["aperture", "crop"])
def test_standard_image_without_blue_is_not_ultra_wide(posterior_pole, window):
    image = venule.Photograph(posterior_pole[window] * np.array([1, 1, 0], np.uint8))
    assert detect_ultra_wide_layout(image, ModelSet()) is None


def test_classes_are_withheld_where_a_moved_disc_leaves_them_incomplete(wide):
    right_half = np.indices(SHAPE)[1] > wide.disc.x + wide.disc.diameter
    anatomy = replace(wide.anatomy, artery=wide.artery & ~right_half, vein=wide.vein & ~right_half)
    result = venule.Measurement.from_anatomy(wide.photograph, anatomy)
    assert "classes_unsure" in list_codes(result)
    assert result.biomarkers["tortuosity_artery"] is None
    assert wide.biomarkers["tortuosity_artery"] is not None
    assert result.biomarkers["tortuosity"] == pytest.approx(wide.biomarkers["tortuosity"], abs=0.01)


def test_compare_accepts_two_ultra_wide_images_but_not_one_of_each(wide, standard):
    assert venule.compare(wide, wide)["calibre_change_vein_pct"] == pytest.approx(0, abs=0.1)
    assert list_codes(venule.compare(standard, wide)) == ["field_types_differ"]


def test_compare_explains_withheld_classes(wide):
    unclassified = venule.Measurement.from_anatomy(wide.photograph, replace(wide.anatomy, artery=None, vein=None))
    for change in (venule.compare(wide, unclassified), venule.compare(unclassified, wide)):
        assert (list_codes(change), change["calibre_change_vein_pct"]) == (["classes_unsure"], None)


def test_disc_correction_in_review_is_measured_as_ultra_wide(wide, wide_pixels, tmp_path):
    Image.fromarray(wide_pixels).save(tmp_path / "wide.bmp")
    list(venule.run("measure", tmp_path / "wide.bmp", tmp_path / "out", workers=1))
    with open_store(tmp_path / "out") as store:
        (row,) = store.iter_rows()
    angles, diameter = np.linspace(0, 2 * np.pi, 60), 1.05 * wide.disc.diameter
    outline = wide.disc.centre + diameter / 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    fields = {"action": "disc", "key": row.key, "token": get_token(row), "id": "1", "tab": "1", "points": outline}
    (editor := ImageEditor(row)).apply_edit(EditRequest.from_json(fields))
    editor.measure_correction()
    values = editor.row.values
    assert values["disc_diameter_px"] == pytest.approx(diameter, rel=0.02)
    assert values["avr"] == pytest.approx(row.values["avr"], rel=0.1)
    assert (values["field_type"], values.get("vessel_density_field")) == ("ultra_wide", None)
    assert len(editor.describe_vessels()["lines"]) > 20

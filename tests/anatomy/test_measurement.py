import cv2
import numpy as np
import pytest
from PIL import Image

import venule
from tests import phantoms
from tests.cli_helpers import read_csv_rows, read_pixels, run_cli
from venule.biomarkers.calibration import load_calibration
from venule.biomarkers.equivalents import apply_knudtson_formula
from venule.imaging.masks import render_artery_vein_mask
from venule.imaging.resampling import resize_image, scale_shape

ARTERY_WIDTHS, VEIN_WIDTHS = [6, 7, 8, 9, 10, 16, 5], [9, 10, 11, 12, 14, 15, 6]
CORE_COLUMNS = [
    "crae_dd",
    "crve_dd",
    "avr",
    "vessel_density",
    "fractal_dimension",
    "tortuosity_artery",
    "tortuosity_vein",
]


def halve_image(pixels):
    return resize_image(pixels, scale_shape(pixels.shape, 0.5))


def measure_core_values(image, artery_vein=None, disc=None):
    values = venule.measure(image, artery_vein=artery_vein, disc=disc).biomarkers
    if artery_vein is not None:  # a phantom has so few vessels that the region counts as obscured
        values = values | {name: values[f"{name}_field"] for name in ("vessel_density", "fractal_dimension")}
    return [values[name] for name in CORE_COLUMNS]


@pytest.fixture(scope="module")
def phantom():
    return phantoms.render_phantom_eye(ARTERY_WIDTHS, VEIN_WIDTHS)


@pytest.fixture(scope="module")
def eye(retina):
    return venule.measure(retina)


def test_phantom_calibres_are_correct_in_every_unit(phantom):
    image, artery_vein, disc = phantom
    result = venule.measure(image, artery_vein=artery_vein, disc=disc, microns_per_pixel=12)
    crae, crve = apply_knudtson_formula(ARTERY_WIDTHS, "artery"), apply_knudtson_formula(VEIN_WIDTHS, "vein")
    expected = {"crae_px": crae, "crae_dd": crae / 120, "crae_um": 12 * crae, "crve_px": crve, "avr": crae / crve}
    expected |= {
        "crae_zone_c_px": crae,
        "crae_vessels": 6,
        "zone_b_seen": 1,
        "calibre_artery_px": np.mean(ARTERY_WIDTHS),
    }
    assert {name: result.biomarkers[name] for name in expected} == pytest.approx(expected, rel=0.02)
    assert result.biomarkers["tortuosity"] == pytest.approx(1, abs=0.002)
    trunks = [row["zone_b_trunk_px"] for row in result.segments() if row["kind"] == "artery" and row["zone_b_trunk_px"]]
    assert sorted(trunks) == pytest.approx([6, 7, 8, 9, 10, 16], abs=0.25)


def test_partly_visible_zone_reports_its_visible_fraction_and_is_corrected_for_it(phantom):
    image, artery_vein, disc = (np.ascontiguousarray(pixels[:, 437:]) for pixels in phantom)
    values = venule.measure(image, artery_vein=artery_vein, disc=disc).biomarkers
    assert values["zone_b_seen"] == pytest.approx(2 / 3, abs=0.02)
    assert values["crae_vessels"] == 5
    correction = np.exp(load_calibration().hidden_zone_biases["crae"] / 3)
    assert values["crae_px"] == pytest.approx(correction * apply_knudtson_formula([6, 7, 8, 16, 5], "artery"), rel=0.02)


def test_anatomy_of_a_real_left_eye(eye):
    assert eye.eye == "L"
    assert eye.disc.centre == pytest.approx((225, 640), abs=25)
    assert eye.fovea == pytest.approx((700, 700), abs=30)
    assert np.array_equal(eye.artery | eye.vein, eye.vessels.mask)
    assert 0.5 < eye.biomarkers["avr"] < 0.95
    assert 0 < eye.biomarkers["crae_se_px"] < 0.1 * eye.biomarkers["crae_px"]
    assert eye.biomarkers["crae_zone_c_px"] != eye.biomarkers["crae_px"]
    assert eye.biomarkers["crae_um"] is None
    assert "no scale is known, so no length is in microns" in eye.notes


parametrise_transform = pytest.mark.parametrize(
    "transform", [np.fliplr, np.rot90, halve_image], ids=["mirrored", "rotated", "halved"]
)


@parametrise_transform
def test_phantom_values_are_invariant_to_flip_rotation_and_scale(phantom, transform):
    image, *masks = phantom
    transformed_masks = (mask[::2, ::2] if transform is halve_image else transform(mask) for mask in masks)
    assert measure_core_values(transform(image), *transformed_masks) == pytest.approx(
        measure_core_values(*phantom), rel=0.03
    )


@pytest.fixture(scope="module")
def hrf_samples(public_data):
    paths = sorted((public_data / "HRF/images").glob("0[1-4]_*"))
    return [
        (pixels := halve_image(venule.read(path).pixels), np.array(measure_core_values(pixels), float))
        for path in paths
    ]


@parametrise_transform
def test_hrf_values_are_invariant_to_flip_rotation_and_scale(hrf_samples, transform):
    relative_errors = np.abs(
        [np.array(measure_core_values(transform(pixels)), float) / values - 1 for pixels, values in hrf_samples]
    )
    assert np.isnan(relative_errors).mean() < 0.1
    assert (np.nanmedian(relative_errors, axis=0) <= 0.03).all()
    assert (np.nanquantile(relative_errors, 0.9, axis=0) <= 0.1).all()


def test_predicted_masks_supplied_as_overrides_give_the_same_values(retina, eye):
    artery_vein = render_artery_vein_mask(eye.vessels.mask, eye.artery, eye.vein)
    remeasured = venule.measure(retina, artery_vein=artery_vein, disc=eye.disc.mask, cup=eye.cup, fovea=eye.fovea)
    assert remeasured.biomarkers == venule.measure(retina, vessels=eye.vessels.mask).biomarkers == eye.biomarkers


def test_inverted_image_has_no_laterality_unless_stated(retina, eye):
    inverted = np.rot90(retina, 2)
    unknown, known = venule.measure(inverted), venule.measure(inverted, eye="L")
    assert (unknown.eye, known.eye, known.status) == (None, "L", "ok")
    assert "maybe_inverted" in [reason.code for reason in unknown.reasons]
    hemifield_columns = ["vessel_density_superior", "vessel_density_inferior"]
    assert [known.biomarkers[name] for name in hemifield_columns] == pytest.approx(
        [eye.biomarkers[name] for name in hemifield_columns], 0.03
    )


def test_mirroring_swaps_the_laterality_with_or_without_a_fovea(retina):
    assert venule.measure(np.fliplr(retina)).eye == "R"
    disc_crop = retina[380:900, :500]
    assert [venule.measure(pixels).eye for pixels in (disc_crop, np.fliplr(disc_crop))] == ["L", "R"]


def mask_outside_circle(pixels, x, y, radius):
    rows, columns = np.ogrid[: len(pixels), : len(pixels)]
    return pixels * (np.hypot(columns - x, rows - y) < radius)[..., None]


def test_disc_out_of_view_is_absent(retina):
    result = venule.measure(mask_outside_circle(retina, 860, 700, 480))
    assert (result.disc, result.eye, result.biomarkers["crae_px"], result.biomarkers["avr"]) == (None,) * 4
    assert "the optic disc is not in view" in result.notes[0]
    assert result.biomarkers["vessel_density_field"] > 0.04


def test_fovea_out_of_view_is_absent(retina):
    result = venule.measure(np.ascontiguousarray(retina[:, :560]))
    assert result.disc is not None
    assert result.fovea is None


def test_defocused_image_has_tortuosity_but_no_calibre(retina):
    result = venule.measure(cv2.GaussianBlur(retina, (0, 0), 4.5))
    assert result.biomarkers["crae_px"] is result.biomarkers["calibre_px"] is None
    assert result.biomarkers["tortuosity"] > 1
    assert "too blurred" in " ".join(result.notes)


def test_greyscale_image_has_no_vessel_classes(retina):
    result = venule.measure(retina[..., 1])
    assert result.artery is result.biomarkers["avr"] is result.biomarkers["tortuosity_vein"] is None
    assert result.biomarkers["tortuosity"] > 1


def test_two_colour_image_is_flagged_and_has_no_pigment(small_retina):
    result = venule.measure(small_retina * np.uint8([1, 1, 0]))
    assert (result.reasons[0].code, result.biomarkers["pigment_score"]) == ("two_colour", None)


@pytest.mark.parametrize("axis", [0, 1])
def test_stereo_pair_is_flagged(small_retina, axis):
    views = small_retina[120:400, 40:300], small_retina[126:406, 55:315]
    assert "several_parts" in [reason.code for reason in venule.segment(np.concatenate(views, axis)).reasons]


def test_measure_cli_documents_its_columns_and_validates_masks(retina, eye, tmp_path):
    Image.fromarray(retina).save(tmp_path / "a.png")
    run_cli("measure", tmp_path / "a.png", "-o", (output_directory := tmp_path / "out"), "--segments")
    (row,) = read_csv_rows(output_directory)
    assert float(row["crae_px"]) == pytest.approx(eye.biomarkers["crae_px"], rel=1e-3)
    assert {*row, *read_csv_rows(output_directory / row["segments"])[0]} <= {
        entry["name"] for entry in read_csv_rows(output_directory / "dictionary.csv")
    }
    artery_vein = read_pixels(output_directory / row["artery_vein"])
    assert np.array_equal(artery_vein[..., :2].any(axis=2), eye.artery)

    Image.fromarray(artery_vein[..., ::-1]).save(tmp_path / "swapped.png")
    Image.fromarray(artery_vein[1:]).save(tmp_path / "short.png")
    (tmp_path / "list.csv").write_text("path,eye,artery_vein_mask\na.png,,swapped.png\na.png,,short.png\na.png,R,\n")
    run_cli("measure", tmp_path / "list.csv", "-o", tmp_path / "again", expected_status=1)
    swapped, short, mislabelled = read_csv_rows(tmp_path / "again")
    assert (swapped["status"], swapped["avr"]) == ("flagged", "")
    assert "appear swapped" in swapped["message"]
    assert "mask is 1411 x 1410 pixels" in short["message"]
    assert (mislabelled["status"], mislabelled["eye"]) == ("flagged", "R")


def test_fitted_density_is_independent_of_mask_width(retina, eye):
    wider = venule.measure(retina, vessels=cv2.dilate(eye.vessels.mask.view(np.uint8), np.ones((2, 2))).view(bool))
    density_ratio, fitted_ratio = (
        wider.biomarkers[name] / eye.biomarkers[name] for name in ("vessel_density", "vessel_density_fitted")
    )
    assert density_ratio > 1.12
    assert fitted_ratio == pytest.approx(1, abs=0.08)


def test_fitted_density_is_independent_of_resolution(public_data):
    images = [venule.read(path).pixels for path in sorted((public_data / "LES-AV/training/images").iterdir())[:5]]
    pairs = [
        [venule.measure(pixels).biomarkers["vessel_density_fitted"] for pixels in (image, halve_image(image))]
        for image in images
    ]
    assert np.nanmedian(np.abs(np.diff(np.log(np.array(pairs, float))))) < 0.04

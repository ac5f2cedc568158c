"""Every convention gives the same mask as the boolean form, or is rejected with its cause."""

import gzip
import re

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.morphology import dilation, skeletonize

import venule
from venule.anatomy.mask_validation import find_class_swap_error
from venule.arrays import Point, compute_distance_map
from venule.evaluation.datasets import load_examples
from venule.imaging.masks import read_mask, render_artery_vein_mask
from venule.imaging.masks.validation import find_vessel_mask_error
from venule.imaging.reader import read_samples


@pytest.fixture(scope="module")
def measurement(small_retina):
    return venule.measure(small_retina)


@pytest.fixture(scope="module")
def class_indices(measurement):
    return (measurement.artery + 2 * measurement.vein).astype(np.uint8)


@pytest.fixture(scope="module")
def rim_and_cup(measurement):
    distances = compute_distance_map(measurement.disc.centre, measurement.disc.mask.shape)
    return (distances < 36).astype(np.uint8) + (distances < 15)


@pytest.fixture
def round_trip(tmp_path, small_retina):
    def write_and_read(samples, mask_type, name="mask.png", legend=None, **options):
        if name.endswith(".tif"):
            tifffile.imwrite(tmp_path / name, samples, **options)
        elif name.endswith(".npy"):
            np.save(tmp_path / name, samples)
        else:
            (samples if isinstance(samples, Image.Image) else Image.fromarray(samples)).save(tmp_path / name, **options)
        return read_mask(tmp_path / name, mask_type, small_retina, legend)

    return write_and_read


def apply_palette(indices, *colours):
    return np.array([(0, 0, 0), *colours], np.uint8)[indices]


RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
VESSEL_ENCODINGS = {
    "0 and 1": (lambda mask, indices: mask * np.uint8(1), "mask.png", {}),
    "class numbers": (lambda mask, indices: indices, "mask.png", {}),
    "16 bits": (lambda mask, indices: indices.astype(np.uint16), "mask.png", {}),
    "colours": (lambda mask, indices: apply_palette(indices, RED, BLUE, GREEN), "mask.png", {}),
    "black strokes on a transparent layer": (
        lambda mask, indices: np.dstack([0 * indices, mask * np.uint8(255)]),
        "mask.png",
        {},
    ),
    "napari": (lambda mask, indices: mask.astype(np.int64), "mask.tif", {"compression": "zlib"}),
    "booleans": (lambda mask, indices: mask, "mask.tif", {}),
    "ImageJ": (lambda mask, indices: mask * np.uint8(255), "mask.tif", {"photometric": "miniswhite"}),
    "a scanner": (lambda mask, indices: ~mask, "mask.tif", {"photometric": "miniswhite"}),
    "floats": (lambda mask, indices: mask.astype(np.float32), "mask.tif", {}),
    "NumPy": (lambda mask, indices: mask[None], "mask.npy", {}),
    "JPEG": (lambda mask, indices: mask * np.uint8(255), "mask.jpg", {"quality": 90}),
}
ARTERY_VEIN_ENCODINGS = {
    "Venule": lambda indices: apply_palette(indices, RED, BLUE, GREEN),
    "a paint program's red and blue": lambda indices: apply_palette(
        indices, (237, 28, 36), (63, 72, 204), (34, 177, 76)
    ),
    "VascX": lambda indices: indices,
    "RRWNet": lambda indices: apply_palette(indices, (255, 0, 255), (0, 255, 255), WHITE),
    "ITK-SNAP": lambda indices: apply_palette(indices, RED, GREEN, BLUE),
    "PASCAL VOC": lambda indices: apply_palette(indices, (128, 0, 0), (0, 128, 0), (128, 128, 0)),
}


@pytest.mark.parametrize("encoding", VESSEL_ENCODINGS)
def test_vessel_encodings_are_recognised(round_trip, measurement, class_indices, encoding):
    encode, name, options = VESSEL_ENCODINGS[encoding]
    assert np.array_equal(
        round_trip(encode(measurement.vessels.mask, class_indices), "vessels", name, **options)["vessels"],
        measurement.vessels.mask,
    )


@pytest.mark.parametrize("encoding", ARTERY_VEIN_ENCODINGS)
def test_artery_vein_encodings_are_recognised(round_trip, measurement, class_indices, encoding):
    layers = round_trip(ARTERY_VEIN_ENCODINGS[encoding](class_indices), "artery_vein")
    assert np.array_equal(
        [layers["artery"], layers["vein"], layers["vessels"]],
        [measurement.artery, measurement.vein, measurement.vessels.mask],
    )


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 2, 1), (255, 128, 0), (0, 128, 255), (0, 255, 128)])
@pytest.mark.parametrize("name", ["mask.png", "mask.jpg"])
def test_inner_class_of_a_disc_mask_is_the_cup(round_trip, rim_and_cup, values, name):
    if name.endswith("jpg") and max(values) < 3:
        values = tuple(127 * value for value in values)
    layers = round_trip(np.array(values, np.uint8)[rim_and_cup], "disc", name, quality=95)
    assert (layers["disc"].sum(), layers["cup"].sum()) == pytest.approx(
        ((rim_and_cup > 0).sum(), (rim_and_cup == 2).sum()), rel=0.01
    )


@pytest.mark.parametrize(
    ("encode", "mask_type", "cause", "legend"),
    [
        (lambda indices: np.uint8([0, 2, 1, 3])[indices], "artery_vein", "darker than", "artery=2 vein=1 crossing=3"),
        (
            lambda indices: np.uint8([0, 128, 255, 64])[indices],
            "artery_vein",
            "no convention",
            "Artery: 128; vein: 255; crossing: 64",
        ),
        (
            lambda indices: apply_palette(indices, (255, 255, 0), (0, 255, 255), WHITE),
            "artery_vein",
            "no convention",
            "artery=yellow\nvein=#00ffff\ncrossing=white",
        ),
        (lambda indices: np.uint8([0, 128, 255, 255])[indices], "vessels", "no convention", "vessel=128,255"),
        (lambda indices: np.uint8([255, 0, 0, 0])[indices], "vessels", "mostly white", "vessel=0"),
    ],
)
def test_unknown_convention_requires_a_legend(
    round_trip, measurement, class_indices, tmp_path, encode, mask_type, cause, legend
):
    with pytest.raises(venule.PhotographError, match=f"{cause}.*mask_values"):
        round_trip(encode(class_indices), mask_type)
    from_argument = round_trip(encode(class_indices), mask_type, legend=legend)
    (tmp_path / "mask_values.txt").write_text(legend, "utf-8-sig")
    for layers in (from_argument, round_trip(encode(class_indices), mask_type)):
        assert np.array_equal(layers["vessels"], measurement.vessels.mask)
        assert mask_type == "vessels" or np.array_equal(layers["artery"], measurement.artery)


@pytest.mark.parametrize(
    ("legend", "cause"),
    [
        ("artery=9", "none of the values"),
        ("1 is artery", "invalid label mapping"),
        ("artery=rouge", "invalid label mapping"),
    ],
)
def test_invalid_legend_is_rejected(round_trip, class_indices, legend, cause):
    with pytest.raises(venule.PhotographError, match=cause):
        round_trip(class_indices, "artery_vein", legend=legend)


@pytest.mark.parametrize("name", ["mask.png", "mask.tif", "mask.npy"])
def test_gzipped_mask_keeps_its_stored_values(round_trip, class_indices, tmp_path, name):
    round_trip(class_indices, "vessels", name)
    (tmp_path / "mask.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
    assert np.array_equal(read_samples(tmp_path / "mask.gz"), class_indices)


def test_nifti_is_named(tmp_path, small_retina):
    (tmp_path / "mask.nii.gz").write_bytes(gzip.compress(bytes(344) + b"n+1\0" + bytes(100)))
    with pytest.raises(venule.PhotographError, match="NIfTI"):
        venule.measure(small_retina, vessels=tmp_path / "mask.nii.gz")


def test_separate_artery_and_vein_masks_equal_the_combined_mask(small_retina, measurement):
    result = venule.measure(small_retina, artery=measurement.artery, vein=measurement.vein * np.uint8(255))
    assert (result.status, result.biomarkers) == ("ok", measurement.biomarkers)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (["artery"], "vein mask is missing"),
        (["vein"], "artery mask is missing"),
        (["artery", "vein", "artery_vein"], "remove one"),
    ],
)
def test_separate_masks_must_be_exactly_a_pair(small_retina, measurement, keywords, message):
    with pytest.raises(venule.PhotographError, match=message):
        venule.measure(small_retina, **dict.fromkeys(keywords, measurement.artery))


def build_single_pixel_mask(shape):
    return compute_distance_map(Point(90, 230), shape) < 0.5


MISMATCHED_MASKS = {
    "another eye's vessels": lambda measurement: {"vessels": measurement.vessels.mask[::-1, ::-1]},
    "vessels ten pixels off": lambda measurement: {"vessels": np.roll(measurement.vessels.mask, (10, 10), (0, 1))},
    "noise": lambda measurement: {"vessels": np.random.default_rng(0).random(measurement.artery.shape) < 0.1},
    "another eye's arteries and veins": lambda measurement: {
        "vessels": measurement.vessels.mask,
        "artery_vein": render_artery_vein_mask(measurement.vessels.mask, measurement.artery, measurement.vein)[
            ::-1, ::-1
        ],
    },
    "a disc of one pixel": lambda measurement: {"disc": build_single_pixel_mask(measurement.artery.shape)},
    "the other eye's disc": lambda measurement: {"disc": measurement.disc.mask[:, ::-1]},
    "vessels as the disc": lambda measurement: {"disc": measurement.vessels.mask},
    "a cup outside the disc": lambda measurement: {
        "cup": cv2.erode(measurement.disc.mask[:, ::-1].astype(np.uint8), np.ones((21, 21)))
    },
}


@pytest.mark.parametrize("case", MISMATCHED_MASKS)
def test_mismatched_mask_is_flagged_and_not_measured(small_retina, measurement, case):
    result = venule.measure(small_retina, **MISMATCHED_MASKS[case](measurement))
    assert (result.status, result.reasons[0].code, set(result.biomarkers.values())) == (
        "flagged",
        "mask_does_not_fit",
        {None},
    )


INVALID_MASKS = {
    "swapped colours": (
        lambda measurement: {
            "artery_vein": render_artery_vein_mask(measurement.vessels.mask, measurement.vein, measurement.artery)
        },
        "swapped",
    ),
    "swapped pair": (lambda measurement: {"artery": measurement.vein, "vein": measurement.artery}, "swapped"),
    "skeleton": (lambda measurement: {"vessels": skeletonize(measurement.vessels.mask)}, "centreline"),
    "dilated skeleton": (
        lambda measurement: {"vessels": dilation(skeletonize(measurement.vessels.mask), np.ones((2, 2)))},
        "centreline",
    ),
    "arteries alone": (
        lambda measurement: {"artery_vein": apply_palette(measurement.artery.view(np.uint8), RED)},
        "0% .* vein alone",
    ),
    "veins alone, with all vessels": (
        lambda measurement: {
            "vessels": measurement.vessels.mask,
            "artery_vein": apply_palette(measurement.vein.view(np.uint8), BLUE),
        },
        "0% .* artery alone",
    ),
    "one mask as both classes": (
        lambda measurement: dict.fromkeys(["artery", "vein"], measurement.vessels.mask),
        "both classes",
    ),
    "arteries as vessels": (lambda measurement: {"vessels": measurement.artery}, "covers only"),
    "veins as vessels": (lambda measurement: {"vessels": measurement.vein}, "covers only"),
}


@pytest.mark.parametrize("case", INVALID_MASKS)
def test_invalid_mask_is_flagged_with_its_cause(small_retina, measurement, case):
    build_masks, expected_message = INVALID_MASKS[case]
    result = venule.measure(small_retina, **build_masks(measurement))
    assert (result.reasons[0].code, set(result.biomarkers.values())) == ("mask_does_not_fit", {None})
    assert re.search(expected_message, result.flags[0])


def test_darkness_detects_swapped_classes_without_a_prediction(small_retina, measurement):
    assert find_class_swap_error(measurement.artery, measurement.vein, small_retina, None) is None
    assert "darker vessels" in find_class_swap_error(measurement.vein, measurement.artery, small_retina, None)


def test_softmax_map_is_named_and_read_once_its_mapping_is_stated(round_trip, measurement, class_indices):
    softmax = apply_palette(class_indices, BLUE, GREEN, GREEN)
    softmax[measurement.anatomy.field.to_mask() & (class_indices == 0)] = RED
    softmax = cv2.GaussianBlur(softmax, (0, 0), 0.4)
    with pytest.raises(venule.PhotographError, match=r"red, like a probability map.*artery=blue vein=green"):
        round_trip(softmax, "artery_vein")
    assert np.array_equal(round_trip(softmax, "artery_vein", legend="artery=blue vein=green")["vein"], measurement.vein)


def test_mask_of_a_hazy_image_is_a_valid_label_but_is_not_measured(small_retina, measurement):
    fov = measurement.anatomy.field
    hazy = cv2.GaussianBlur(small_retina, (0, 0), 25) + np.random.default_rng(0).normal(0, 4, small_retina.shape)
    hazy = hazy.clip(0, 255).astype(np.uint8) * fov.to_mask()[..., None]
    assert find_vessel_mask_error(measurement.vessels.mask, hazy, fov) is None
    assert "does not lie on" in find_vessel_mask_error(measurement.vessels.mask[::-1, ::-1], small_retina, fov)
    result = venule.measure(hazy, vessels=measurement.vessels.mask)
    assert (result.reasons[0].code, set(result.biomarkers.values())) == ("poor_quality", {None})


@pytest.mark.parametrize("name", ["DRIVE", "HRF", "LES-AV", "GAVE", "DualModal"])
def test_observer_mask_is_not_flagged(public_data, name):
    example = load_examples(public_data / name, "train", ("artery",))[1]
    assert venule.measure(example.path, artery_vein=example.files["av"]).flags == ()


@pytest.mark.parametrize("name", ["DRIVE", "HRF", "LES-AV", "GAVE", "DualModal", "IOSTAR"])
def test_every_public_artery_and_vein_label_is_read(public_data, name):
    for example in load_examples(public_data / name, "test", ("artery",)):
        image = example.load_image()
        assert 0.3 < image.get_label("artery").sum() / image.get_label("vein").sum() < 3

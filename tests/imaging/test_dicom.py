import gzip
import io
import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.data import get_testdata_file

import venule
from tests.dicom_helpers import (
    PATIENT_TAGS,
    build_dicom,
    compress_jpeg,
    compress_jpeg_2000,
    save_dicom,
    transcode_dicom,
)
from venule.imaging.dicom_segmentation import encode_segmentation

SOP_CLASSES = [
    uid.OphthalmicPhotography8BitImageStorage,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
]


@pytest.fixture
def pixels(small_retina):
    return small_retina[::3, :-3:3].copy()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "IM000001"


@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize(
    "syntax",
    [uid.ExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless, uid.JPEGLosslessSV1, uid.JPEG2000Lossless],
    ids=lambda syntax: syntax.keyword,
)
def test_lossless_syntaxes_round_trip_at_every_bit_depth(pixels, path, syntax, bits):
    samples = np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint8 if bits == 8 else np.uint16)
    dataset = build_dicom(samples[None], bits=bits)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    save_dicom(dataset, path)
    if syntax in (uid.JPEGLSLossless, uid.JPEGLosslessSV1, uid.JPEG2000Lossless):
        transcode_dicom(path, syntax)
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == syntax
    assert np.array_equal(venule.read(path).pixels, pixels)


@pytest.mark.parametrize("compress", [compress_jpeg, compress_jpeg_2000])
def test_ybr_is_converted_exactly_once(pixels, path, compress):
    save_dicom(compress(build_dicom(pixels[None])), path)
    assert np.abs(venule.read(path).pixels.astype(int) - pixels).mean() < 2


def test_planar_colour_without_preamble_is_read(pixels, path):
    dataset = build_dicom(pixels[None], PlanarConfiguration=1, PixelData=pixels.transpose(2, 0, 1).tobytes())
    del dataset.file_meta
    dataset.save_as(path, implicit_vr=True, little_endian=True)
    assert np.array_equal(venule.read(path).pixels, pixels)


def test_three_grey_frames_are_not_colour_and_monochrome1_is_inverted(pixels, path):
    save_dicom(build_dicom(255 - pixels.transpose(2, 0, 1), "MONOCHROME1"), path)
    assert np.array_equal(venule.read(path, frame=2).pixels, pixels[..., [1, 1, 1]])


def test_laterality_camera_and_spacing_are_read(pixels, path):
    tags = {"Laterality": "R", "ManufacturerModelName": "Cam 9", "PixelSpacing": [0.006, 0.007]}
    image = venule.read(save_dicom(build_dicom(pixels[None], **tags), path))
    assert (image.eye, image.camera, image.pixel_spacing) == ("R", "Cam 9", (6, 7))


@pytest.mark.parametrize(
    ("tags", "expected_message"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "FA"]}, "angiogram"),
        ({"Modality": "OPT"}, "not fundus photography"),
        ({"ImageLaterality": "B"}, "both eyes"),
        ({"BurnedInAnnotation": "YES"}, "burnt-in"),
    ],
)
def test_header_attributes_cause_reasons(pixels, path, tags, expected_message):
    assert expected_message in venule.read(save_dicom(build_dicom(pixels[None], **tags), path)).reasons[0].sentence


@pytest.mark.parametrize(
    "tags",
    [
        {"SOPClassUID": uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage},
        {"HorizontalFieldOfView": 133.0},
        {"ImageType": ["DERIVED", "PRIMARY", "MONTAGE"]},
    ],
)
def test_wide_field_is_flagged_and_has_no_pixel_spacing(pixels, path, tags):
    image = venule.read(save_dicom(build_dicom(pixels[None], PixelSpacing=[0.07, 0.07], **tags), path))
    assert ([reason.code for reason in image.reasons], image.pixel_spacing) == (["wide_field"], None)


def test_inconsistent_layout_is_corrected_or_reported(pixels, path):
    dataset = build_dicom(pixels[None], SamplesPerPixel=1)
    del dataset.PlanarConfiguration
    assert np.array_equal(venule.read(save_dicom(dataset, path)).pixels, pixels)
    dataset.PhotometricInterpretation = "MONOCHROME2"
    with pytest.raises(venule.PhotographError, match=r"3 times the pixels.*SamplesPerPixel"):
        venule.read(save_dicom(dataset, path))


@pytest.mark.parametrize("compress", [compress_jpeg, compress_jpeg_2000])
@pytest.mark.parametrize(
    "tags",
    [{"PlanarConfiguration": 1}, {"PhotometricInterpretation": "MONOCHROME2", "SamplesPerPixel": 1}],
    ids=["planar", "greyscale"],
)
def test_compressed_frame_overrides_the_header_layout(pixels, path, compress, tags):
    dataset = compress(build_dicom(pixels[None]))
    expected = venule.read(save_dicom(dataset, path)).pixels
    dataset.update(tags)
    assert np.array_equal(venule.read(save_dicom(dataset, path)).pixels, expected)


def test_compressed_frame_of_another_size_is_reported(pixels, path):
    dataset = compress_jpeg(build_dicom(pixels[None]))
    dataset.Rows, dataset.Columns = dataset.Columns, dataset.Rows
    with pytest.raises(venule.PhotographError, match="Columns and Rows are 174 x 186"):
        venule.read(save_dicom(dataset, path))


def test_ycbcr_jpeg_tagged_rgb_without_jfif_marker(pixels, path):
    dataset = compress_jpeg(build_dicom(pixels[None]))
    expected = venule.read(save_dicom(dataset, path)).pixels
    frame = pydicom.encaps.get_frame(dataset.PixelData, 0, number_of_frames=1)
    dataset.PixelData = pydicom.encaps.encapsulate([frame[:2] + frame[frame.index(b"\xff\xdb") :]])
    dataset.PhotometricInterpretation = "RGB"
    assert np.array_equal(venule.read(save_dicom(dataset, path)).pixels, expected)


@pytest.mark.parametrize("stored", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("tagged", ["RGB", "YBR_FULL"])
def test_background_identifies_the_colour_space(pixels, path, stored, tagged):
    samples = pydicom.pixels.convert_color_space(pixels, "RGB", stored)
    actual = venule.read(save_dicom(build_dicom(samples[None], tagged), path)).pixels
    assert np.abs(actual.astype(int) - pixels).max() <= 1


@pytest.mark.parametrize("colour_space", ["RGB", "YBR_FULL"])
def test_tag_identifies_the_colour_space_without_background(pixels, path, colour_space):
    crop = pixels[50:120, 50:120].copy()
    samples = pydicom.pixels.convert_color_space(crop, "RGB", colour_space)
    actual = venule.read(save_dicom(build_dicom(samples[None], colour_space), path)).pixels
    assert np.abs(actual.astype(int) - crop).max() <= 1


@pytest.mark.parametrize("maximum", [1023, 1024])
@pytest.mark.parametrize(
    ("bits_stored", "sop_class", "expected"),
    [
        (12, uid.SecondaryCaptureImageStorage, 32),
        (14, uid.SecondaryCaptureImageStorage, 8),
        (16, uid.SecondaryCaptureImageStorage, 2),
        (16, uid.OphthalmicPhotography16BitImageStorage, 32),  # the class allows no other BitsStored
    ],
)
def test_bits_stored_sets_the_white_level(path, maximum, bits_stored, sop_class, expected):
    samples = np.full((1, 8, 8, 3), 512, np.uint16)
    samples[0, 0, 0] = maximum
    save_dicom(build_dicom(samples, bits=bits_stored, SOPClassUID=sop_class), path)
    assert venule.read(path).pixels[4, 4, 0] == expected


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"SamplesPerPixelUsed": 2}, ["two_colour"]),
        ({"PixelSpacing": [0.0189, 0.017]}, ["pixels_not_square"]),
        ({"PixelAspectRatio": [10, 9]}, ["pixels_not_square"]),
        ({"PixelSpacing": [0.01701, 0.017]}, []),
        ({"PixelSpacing": [0, 0.017]}, []),
        ({"PixelSpacing": 0.017, "PixelAspectRatio": None}, []),
    ],
)
def test_two_colours_and_non_square_pixels_prevent_measuring(pixels, path, tags, expected):
    image = venule.read(save_dicom(build_dicom(pixels[None], **tags), path))
    assert [reason.code for reason in image.reasons if reason.prevents_measurement] == expected


@pytest.mark.skipif(
    "pylibjpeg" in pydicom.pixels.get_decoder(uid.JPEGExtended12Bit).available_plugins, reason="has that decoder"
)
@pytest.mark.parametrize("name", ["JPEG-lossy.dcm", "JPGExtended.dcm"])
def test_missing_12_bit_jpeg_decoder_is_named(name):
    with pytest.raises(venule.PhotographError, match=r"12-bit JPEG.*pylibjpeg-libjpeg"):
        venule.read(get_testdata_file(name, download=False))


@pytest.mark.skipif(pydicom.pixels.get_decoder(uid.HTJ2KLossless).is_available, reason="has that decoder")
def test_missing_htj2k_decoder_is_named(pixels, path):
    dataset = compress_jpeg_2000(build_dicom(pixels[None]))
    dataset.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
    with pytest.raises(venule.PhotographError, match=r"High-Throughput JPEG 2000.*pylibjpeg-openjpeg"):
        venule.read(save_dicom(dataset, path))


@pytest.mark.parametrize("fraction", [0.002, 0.6, 0.98])
@pytest.mark.parametrize("compress", [lambda dataset: dataset, compress_jpeg])
def test_truncated_file_is_rejected(pixels, path, compress, fraction):
    content = save_dicom(compress(build_dicom(pixels[None])), path).read_bytes()
    path.write_bytes(content[: 140 + int((len(content) - 140) * fraction)])
    with pytest.raises(venule.PhotographError, match="truncated"):
        venule.read(path)


def test_truncated_jpeg_frame_is_rejected(pixels, path):
    dataset = compress_jpeg(build_dicom(pixels[None]))
    (frame,) = pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=1)
    dataset.PixelData = pydicom.encaps.encapsulate([frame[: len(frame) // 2]])
    with pytest.raises(venule.PhotographError, match="truncated"):
        venule.read(save_dicom(dataset, path))


def build_segmentation(pixels, path, sop_class, frame_count):
    source = build_dicom(np.stack([pixels] * frame_count), SOPClassUID=sop_class, PixelSpacing=[0.01, 0.01])
    if sop_class != SOP_CLASSES[0]:
        del source.NumberOfFrames
    mask = pixels[..., 1] > 90
    return source, mask, encode_segmentation(save_dicom(source, path), 2 if frame_count > 1 else None, mask, "ab" * 32)


parametrise_sources = pytest.mark.parametrize(
    ("sop_class", "frame_count"), [*((sop_class, 1) for sop_class in SOP_CLASSES), (SOP_CLASSES[0], 3)]
)


@parametrise_sources
def test_segmentation_round_trips_and_references_its_source(pixels, path, sop_class, frame_count):
    source, mask, content = build_segmentation(pixels, path, sop_class, frame_count)
    segmentation = pydicom.dcmread(io.BytesIO(content))
    (series,) = segmentation.ReferencedSeriesSequence
    (instance,) = series.ReferencedInstanceSequence
    assert (segmentation.StudyInstanceUID, series.SeriesInstanceUID, instance.ReferencedSOPInstanceUID) == (
        source.StudyInstanceUID,
        source.SeriesInstanceUID,
        source.SOPInstanceUID,
    )
    (frame_groups,) = segmentation.PerFrameFunctionalGroupsSequence
    (reference,) = frame_groups.DerivationImageSequence[0].SourceImageSequence
    assert (reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID) == (sop_class, source.SOPInstanceUID)
    assert reference.get("ReferencedFrameNumber") == (2 if frame_count > 1 else None)
    assert np.array_equal(segmentation.pixel_array, mask)


@pytest.mark.parametrize(
    ("compress", "tags", "expected"),
    [
        (lambda dataset: dataset, {}, "00"),
        (lambda dataset: dataset, {"LossyImageCompression": "01"}, "01"),
        (compress_jpeg_2000, {"LossyImageCompression": ""}, "00"),
        (compress_jpeg, {}, "01"),
        (compress_jpeg, {"LossyImageCompression": "00"}, "01"),
    ],
)
def test_segmentation_records_lossy_compression_of_its_source(pixels, path, compress, tags, expected):
    save_dicom(compress(build_dicom(pixels[None], **tags)), path)
    content = encode_segmentation(path, None, pixels[..., 1] > 90, "ab" * 32)
    assert pydicom.dcmread(io.BytesIO(content)).LossyImageCompression == expected


@parametrise_sources
@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")
def test_segmentation_passes_dciodvfy(pixels, path, sop_class, frame_count):
    path.write_bytes(build_segmentation(pixels, path, sop_class, frame_count)[2])
    findings = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr.splitlines()
    assert "Segmentation" in findings
    assert [line for line in findings if line.startswith("Error")] == []


def test_segmentation_accepts_anonymised_source(pixels, path):
    source = build_dicom(pixels[None])
    for keyword in (*PATIENT_TAGS, "StudyDate", "StudyTime", "StudyID"):
        delattr(source, keyword)
    content = encode_segmentation(save_dicom(source, path), None, mask := pixels[..., 1] > 90, "ab" * 32)
    assert np.array_equal(pydicom.dcmread(io.BytesIO(content)).pixel_array, mask)


def test_segmentation_accepts_gzip_iso_2022_names_and_unknown_sex(pixels, path):
    name = "Yamada^Tarou=山田^太郎"  # the standard's own example
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(pydicom.config.settings, "writing_validation_mode", pydicom.config.IGNORE)
        source = build_dicom(
            pixels[None], SpecificCharacterSet=["", "ISO 2022 IR 87"], PatientName=name, PatientSex="U"
        )
    path.write_bytes(gzip.compress(save_dicom(source, path).read_bytes()))
    segmentation = pydicom.dcmread(io.BytesIO(encode_segmentation(path, None, mask := pixels[..., 1] > 90, "ab" * 32)))
    assert (segmentation.PatientName, segmentation.PatientSex, np.array_equal(segmentation.pixel_array, mask)) == (
        name,
        "",
        True,
    )

"""Encode a vessel mask as a binary DICOM Segmentation (PS3.3, A.51) that references its source.

highdicom is not used: it rejects the non-conformant headers that cameras write, and needs a compiler to install.
"""

import io
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.pixels.utils import pack_bits
from pydicom.tag import Tag

from venule import __version__
from venule.arrays import Mask
from venule.errors import PhotographError
from venule.filesystem import compute_checksum
from venule.imaging.dicom import read_dataset
from venule.imaging.dicom_pixels import DCT_SYNTAXES
from venule.imaging.formats import HEADER_BYTES, is_dicom
from venule.imaging.reader import open_image_stream
from venule.reasons import NO_DICOM_SEG

REQUIRED_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "PatientOrientation"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
)
"""These attributes must be present, and are empty if an anonymiser removed them from the source."""
OPTIONAL_KEYWORDS = (
    *("IssuerOfPatientID", "StudyDescription", "PatientIdentityRemoved", "DeidentificationMethod"),
    *("DeidentificationMethodCodeSequence", "LossyImageCompressionRatio"),
    "LossyImageCompressionMethod",
)
POSSIBLY_LOSSY_SYNTAXES = (uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
REFERENCED_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")


def encode_segmentation(source_path: Path, frame: int | None, mask: Mask, model_digest: str) -> bytes:
    """Return the bytes of a Segmentation file, which has the source's patient and study attributes.

    Args:
        source_path: The DICOM file that was segmented.
        frame: The frame number, from 1, or None if the source has one frame.
        mask: The vessel mask, with the source's (rows, columns).
        model_digest: The model's digest. The same source, mask, model and version give the same UIDs.

    Raises:
        PhotographError: The source is unreadable, is not DICOM, or lacks a UID to reference.
    """
    # pydicom's warnings may quote the header.
    with warnings.catch_warnings(action="ignore"), open_image_stream(source_path) as stream:
        if not is_dicom(stream.read(HEADER_BYTES)):
            raise _build_source_error("the source is not DICOM")
        source = read_dataset(stream, pixels=False)
        if missing := [keyword for keyword in REFERENCED_KEYWORDS if not source.get(keyword)]:
            raise _build_source_error(f"the source has no {missing[0]} to reference")
        source.decode()
        segmentation = _build_dataset(LossyImageCompression="01" if _is_lossy(source) else "00")
        for attributes in (
            _build_identification(source, frame, model_digest, mask),
            _build_references(source, frame),
            _build_pixel_attributes(mask),
            _copy_patient_and_study(source),
        ):
            segmentation.update(attributes)
        segmentation.file_meta = FileMetaDataset(_build_dataset(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
        segmentation.save_as(encoded := io.BytesIO(), enforce_file_format=True)
    return encoded.getvalue()


def _is_lossy(source: Dataset) -> bool:
    """Return whether `source` has had lossy compression. DCT-based JPEG always has, whatever the attribute says."""
    syntax, stated = source.file_meta.TransferSyntaxUID, source.get("LossyImageCompression")
    return stated == "01" or syntax in DCT_SYNTAXES or (stated != "00" and syntax in POSSIBLY_LOSSY_SYNTAXES)


def _build_source_error(cause: str) -> PhotographError:
    return PhotographError(NO_DICOM_SEG.with_detail(cause).sentence, NO_DICOM_SEG)


def _build_dataset(**values: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def _build_code_sequence(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [_build_dataset(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _copy_patient_and_study(source: Dataset) -> Dataset:
    attributes = _build_dataset(**dict.fromkeys(REQUIRED_KEYWORDS), SpecificCharacterSet="ISO_IR 192")
    for keyword in (*REQUIRED_KEYWORDS, *OPTIONAL_KEYWORDS, "StudyInstanceUID"):
        if keyword in source:
            attributes.add(source[keyword])
    if attributes.PatientSex not in ("M", "F", "O"):  # the standard has no U
        attributes.PatientSex = None
    return attributes


def _build_identification(source: Dataset, frame: int | None, model_digest: str, mask: Mask) -> Dataset:
    def derive_uid(*purpose: str) -> str:
        return uid.generate_uid(entropy_srcs=[*purpose, model_digest, __version__])

    now, organisation_uid = datetime.now(), derive_uid("dimensions")
    return _build_dataset(
        SOPClassUID=uid.SegmentationStorage,
        SOPInstanceUID=derive_uid("instance", source.SOPInstanceUID, str(frame), compute_checksum(mask.tobytes())),
        SeriesInstanceUID=derive_uid("series", source.SeriesInstanceUID),
        Modality="SEG",
        SeriesNumber=900,
        SeriesDescription="Retinal vessels, for research only",
        InstanceNumber=frame or 1,
        ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}",
        ContentLabel="VESSELS",
        ContentDescription=None,
        ContentCreatorName=None,
        Manufacturer="Venule",
        ManufacturerModelName="Venule",
        SoftwareVersions=__version__,
        DeviceSerialNumber=model_digest[:16],
        DimensionOrganizationSequence=[_build_dataset(DimensionOrganizationUID=organisation_uid)],
        DimensionIndexSequence=[
            _build_dataset(
                DimensionOrganizationUID=organisation_uid,
                DimensionIndexPointer=Tag("ReferencedSegmentNumber"),
                FunctionalGroupPointer=Tag("SegmentIdentificationSequence"),
            )
        ],
    )


def _build_references(source: Dataset, frame: int | None) -> Dataset:
    instance = {"ReferencedSOPClassUID": source.SOPClassUID, "ReferencedSOPInstanceUID": source.SOPInstanceUID}
    source_image = _build_dataset(
        **instance,
        **({"ReferencedFrameNumber": frame} if frame else {}),
        PurposeOfReferenceCodeSequence=_build_code_sequence(
            "121322", "DCM", "Source image for image processing operation"
        ),
        SpatialLocationsPreserved="YES",
    )
    derivation = _build_dataset(
        SourceImageSequence=[source_image], DerivationCodeSequence=_build_code_sequence("113076", "DCM", "Segmentation")
    )
    return _build_dataset(
        ReferencedSeriesSequence=[
            _build_dataset(
                SeriesInstanceUID=source.SeriesInstanceUID, ReferencedInstanceSequence=[_build_dataset(**instance)]
            )
        ],
        SourceImageSequence=[_build_dataset(**instance)],
        SharedFunctionalGroupsSequence=[_build_dataset()],
        PerFrameFunctionalGroupsSequence=[
            _build_dataset(
                DerivationImageSequence=[derivation],
                FrameContentSequence=[_build_dataset(DimensionIndexValues=1)],
                SegmentIdentificationSequence=[_build_dataset(ReferencedSegmentNumber=1)],
            )
        ],
    )


def _build_pixel_attributes(mask: Mask) -> Dataset:
    vessels = _build_dataset(
        SegmentNumber=1,
        SegmentLabel="Retinal vessels",
        SegmentedPropertyCategoryCodeSequence=_build_code_sequence("91723000", "SCT", "Anatomical Structure"),
        SegmentedPropertyTypeCodeSequence=_build_code_sequence("59820001", "SCT", "Blood vessel"),
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName="Venule",
    )
    attributes = _build_dataset(
        ImageType=["DERIVED", "PRIMARY"],
        SegmentationType="BINARY",
        SegmentsOverlap="NO",
        SegmentSequence=[vessels],
        NumberOfFrames=1,
        Rows=mask.shape[0],
        Columns=mask.shape[1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
    )
    attributes.add_new("PixelData", "OB", pack_bits(mask.view("u1")))
    return attributes

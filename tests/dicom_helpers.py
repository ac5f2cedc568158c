"""Build DICOM files as fundus cameras write them, with placeholder patient attributes."""

import io

import gdcm
import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, encaps, uid

PATIENT_TAGS = {
    "PatientName": "SECRETNAME^TEST",
    "PatientID": "SECRETID",
    "PatientBirthDate": "19010203",
    "AccessionNumber": "SECRETACCESS",
    "InstitutionName": "SECRETCLINIC",
}


def build_dicom(frames, photometric="RGB", bits=8, **tags):
    """Return an uncompressed dataset. `frames` is (frames, rows, columns[, 3])."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    sop_classes = uid.OphthalmicPhotography8BitImageStorage, uid.OphthalmicPhotography16BitImageStorage
    dataset.SOPClassUID, dataset.Modality = sop_classes[bits > 8], "OP"
    for level in ("SOP", "Series", "Study"):
        setattr(dataset, f"{level}InstanceUID", uid.generate_uid())
    dataset.set_pixel_data(frames[0] if len(frames) == 1 else frames, photometric, bits, generate_instance_uid=False)
    dataset.NumberOfFrames = len(frames)
    dataset.update(PATIENT_TAGS | {"StudyDate": "20200101", "StudyTime": "120000", "StudyID": "1"} | tags)
    return dataset


def save_dicom(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path


def compress_jpeg(dataset):
    frames = dataset.pixel_array.reshape(dataset.NumberOfFrames, dataset.Rows, dataset.Columns, 3)
    return _encapsulate_frames(dataset, frames, uid.JPEGBaseline8Bit, "YBR_FULL_422", "JPEG", quality=95, subsampling=1)


def compress_jpeg_2000(dataset):
    return _encapsulate_frames(
        dataset, [dataset.pixel_array], uid.JPEG2000Lossless, "YBR_RCT", "JPEG2000", mct=1, no_jp2=True
    )


def _encapsulate_frames(dataset, frames, syntax, photometric, image_format, **options):
    streams = [io.BytesIO() for _ in frames]
    for frame, stream in zip(frames, streams, strict=True):
        Image.fromarray(np.ascontiguousarray(frame)).save(stream, image_format, **options)
    dataset.PixelData = encaps.encapsulate([stream.getvalue() for stream in streams])
    dataset["PixelData"].is_undefined_length = True
    dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation = syntax, photometric
    return dataset


def transcode_dicom(path, syntax):
    """Transcode a file in place with GDCM, which has encoders that pydicom lacks."""
    reader, transcoder, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(path))
    assert reader.Read()
    transcoder.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(syntax)))
    transcoder.SetInput(reader.GetImage())
    assert transcoder.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(transcoder.GetOutput())
    assert writer.Write()

"""What each command computes for one image. `store.schema` declares the columns and files."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import venule
from venule import reasons
from venule.api.result import Result
from venule.arrays import Mask
from venule.cohort.job import Job
from venule.errors import PhotographError
from venule.imaging.fov import FieldOfView
from venule.imaging.image import Photograph
from venule.imaging.pixel_scale import PixelScale, resolve_pixel_scale
from venule.imaging.reader import read
from venule.laterality import StatedLaterality
from venule.models.registry import compute_model_digest
from venule.reasons import Reason
from venule.store.records import InputEntry, StoredRow, deserialise_reasons

if TYPE_CHECKING:  # a worker that only segments starts sooner without the biomarkers
    from venule.api.measurement import Measurement


class TaskOutput(NamedTuple):
    """A row, and the `contents` of its files by column and extension, as in `vessels.png`."""

    row: StoredRow
    contents: Mapping[str, bytes]

    @classmethod
    def build(
        cls, values: Mapping[str, Any], row_reasons: Collection[Reason], contents: Mapping[str, bytes]
    ) -> TaskOutput:
        """Drop the missing `values`, and round the numbers to the seven significant digits that are stored."""
        stored_values = {
            column: float(f"{value:.7g}") if isinstance(value, float) else value
            for column, value in values.items()
            if value is not None and value != ""
        }
        return cls(StoredRow(stored_values, {}, tuple(row_reasons)), contents)


def read_input_image(entry: InputEntry, frame: int | None) -> Photograph:
    """Read one frame. Its header's scale is corrected for axial length, or dropped if the user gave any scale."""
    image = read(entry.source, frame)
    if image.pixel_spacing and (factor := entry.axial_length_factor):
        image = replace(image, pixel_spacing=(factor * image.pixel_spacing[0], factor * image.pixel_spacing[1]))
    return replace(image, pixel_spacing=None) if entry.scale_source else image


def segment_image(image: Photograph, entry: InputEntry, job: Job) -> TaskOutput:
    """Compute the output of `venule segment`."""
    result = venule.segment(image, job.models["vessels"], device=job.device, threads=job.thread_count)
    return _build_output(result, image, result.field, entry, job, vessels=result.mask)


def enhance_image(image: Photograph, entry: InputEntry, job: Job) -> TaskOutput:
    """Compute the output of `venule enhance`."""
    result = venule.enhance(
        image,
        job.models["restoration"],
        vessel_model=job.models["vessels"],
        device=job.device,
        threads=job.thread_count,
    )
    return _build_output(result, image, result.field, entry, job)


def measure_image(image: Photograph, entry: InputEntry, job: Job) -> TaskOutput:
    """Compute the output of `venule measure`."""
    measurement = venule.measure(
        image,
        job.models["vessels"],
        microns_per_pixel=entry.corrected_scale,
        vessels=entry.masks.get("vessels"),
        artery_vein=entry.masks.get("artery_vein"),
        artery=entry.masks.get("artery"),
        vein=entry.masks.get("vein"),
        disc=entry.masks.get("disc"),
        cup=entry.masks.get("cup"),
        mask_values=entry.mask_values,
        fovea=(entry.fovea[0], entry.fovea[1]) if entry.fovea else None,
        eye=StatedLaterality(entry.eye, "manifest") if entry.eye else None,
        artery_vein_model=job.models["artery_vein"],
        landmark_model=job.models["landmarks"],
        disc_model=job.models["disc"],
        device=job.device,
        threads=job.thread_count,
    )
    return build_measurement_output(measurement, entry, job)


def build_measurement_output(measurement: Measurement, entry: InputEntry, job: Job, **values: Any) -> TaskOutput:
    """Return the row and files of `measurement`. `values` replace its own."""
    anatomy, values = measurement.anatomy, {"own_masks": " ".join(entry.masks)} | values
    return _build_output(measurement, measurement.photograph, anatomy.field, entry, job, anatomy.vessels, values)


IMAGE_TASK_FUNCTIONS: Mapping[str, Callable[[Photograph, InputEntry, Job], TaskOutput]] = {
    "segment": segment_image,
    "measure": measure_image,
    "enhance": enhance_image,
}


def _build_output(
    result: Result,
    image: Photograph,
    fov: FieldOfView,
    entry: InputEntry,
    job: Job,
    vessels: Mask | None = None,
    extra_values: Mapping[str, Any] | None = None,
) -> TaskOutput:
    scale = resolve_pixel_scale(image, fov.diameter, entry.corrected_scale)
    scale_source, axial_length_factor = entry.scale_source or "dicom", entry.axial_length_factor
    result_values = result.to_row()
    if fov.is_ultra_wide:  # its only scale is at the disc, from the header's projection and axial length
        scale, scale_source, axial_length_factor = PixelScale(result_values.get("microns_per_pixel")), "dicom", None
    values = {
        "eye": entry.eye or image.eye,
        "camera": entry.camera or image.camera,
        "microns_per_pixel": scale.microns_per_pixel,
        "scale_source": scale_source if scale.microns_per_pixel else None,
        "axial_length_factor": axial_length_factor if scale.microns_per_pixel else None,
    }
    row_reasons, contents = [*result.reasons], result.encode_files(job.optional_files)
    row_reasons += (
        reason for reason in (*deserialise_reasons(entry.faults), *scale.reasons) if reason not in row_reasons
    )
    if reasons.SCALE_REFUSED in row_reasons:
        row_reasons = [reason for reason in row_reasons if reason != reasons.NO_SCALE]
    if "dicom_seg" in job.optional_files and vessels is not None:
        from venule.imaging.dicom_segmentation import encode_segmentation  # pydicom is slow to import

        try:
            model = compute_model_digest(Path(job.models["vessels"])) if job.models else "corrected"
            contents["dicom_seg.dcm"] = encode_segmentation(Path(entry.source), image.frame, vessels, model)
        except PhotographError as error:
            row_reasons.append(error.reason)
    return TaskOutput.build({**values, **result_values, **(extra_values or {})}, row_reasons, contents)

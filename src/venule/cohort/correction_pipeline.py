"""From a stored row to its image, anatomy and measurement. No model runs but the quality model.

`measure_row` is the only function that re-measures a correction: runs, `sync_tables` and the review server all call it.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from venule import reasons
from venule.anatomy.anatomy import Anatomy
from venule.anatomy.disc import Disc, clip_cup_to_disc
from venule.anatomy.orientation import resolve_orientation
from venule.anatomy.pipeline import add_visibility
from venule.api.comparison import Change
from venule.api.measurement import Measurement
from venule.arrays import Mask, Point, Shape
from venule.cohort.job import Job
from venule.cohort.tasks import TaskOutput, build_measurement_output, read_input_image
from venule.errors import PhotographError
from venule.filesystem import compute_checksum
from venule.imaging.fov_detection import detect_fov
from venule.imaging.image import Photograph
from venule.imaging.reader import read_samples
from venule.imaging.retina_detection import detect_retina
from venule.laterality import StatedLaterality
from venule.models.predictors import ModelSet
from venule.store.corrections import MASK_TYPES
from venule.store.records import InputEntry, StoredRow, deserialise_reasons
from venule.store.result_rows import ResultRow

MAX_SEARCHED_PARENT_COUNT = 3


class LocatedImage(NamedTuple):
    """A row's image, and its entry with the `source` at which it was found."""

    entry: InputEntry
    image: Photograph


def locate_image(row: ResultRow) -> LocatedImage:
    """Read the row's image from its recorded path or, if it was moved with the output directory, from near that.

    Raises:
        PhotographError: No file with the image's checksum was found.
    """
    entry, parents = row.record.entry, row.output_directory.parents[:MAX_SEARCHED_PARENT_COUNT]
    parts = Path(entry.source).parts
    nearby_paths = (parent.joinpath(*parts[start:]) for parent in parents for start in range(1, len(parts)))
    for path in (Path(entry.source), *(nearby_paths if row.checksum else ())):
        with suppress(OSError):
            if path.is_file() and row.checksum in (None, compute_checksum(path)):
                located_entry = replace(entry, source=str(path))
                return LocatedImage(located_entry, read_input_image(located_entry, row.frame))
    raise PhotographError(f"the image {entry.path} is missing or has changed", reasons.FILE_MISSING)


def load_anatomy(row: ResultRow, image: Photograph, *, is_corrected: bool = True) -> Anatomy:
    """Return the model's current anatomy of `image`, with the corrected parts unless `is_corrected` is false.

    Raises:
        PhotographError: A mask is missing, or no longer has the image's shape.
    """
    return _build_anatomy(row, row.model_output, row.correction.version.parts if is_corrected else {}, image)


def load_reviewed_anatomy(row: ResultRow, image: Photograph) -> Anatomy:
    """Return the anatomy that was on screen at the last acceptance or correction, whatever model has run since.

    Raises:
        PhotographError: A mask is missing, or no longer has the image's shape.
    """
    version, output = row.correction.version, row.model_output
    if snapshot := version.snapshot:
        laterality = {column: output.values[column] for column in ("eye", "eye_source") if column in output.values}
        files = {mask_type: f"{row.correction.directory}/{name}" for mask_type, name in snapshot.masks.items()}
        output = StoredRow(snapshot.values | laterality, files, tuple(deserialise_reasons(snapshot.reasons)))
    return _build_anatomy(row, output, version.parts, image)


def measure_row(row: ResultRow, located: LocatedImage | None = None) -> Measurement:
    """Measure the row's corrected anatomy, and store the result if its correction is pending.

    Args:
        row: A row for which `is_correctable` holds.
        located: The result of `locate_image`, if the caller has it.

    Raises:
        PhotographError: The image or a mask is missing or has changed.
    """
    entry, image = located or locate_image(row)
    measurement = Measurement.from_anatomy(
        image, load_anatomy(row, image), entry.corrected_scale, row.list_surviving_reasons()
    )
    if reasons.CORRECTION_PENDING in row.reasons and (result_name := row.result_name):
        optional_files = [column for column in row.settings.optional_files if column != "probability"]
        job = Job(row.settings.task.name, str(row.output_directory), {}, optional_files)
        output = build_measurement_output(measurement, entry, job, quality=row.model_output.values.get("quality"))
        row.correction.save_result(result_name, replace(output.row, frame=row.frame), output.contents, row.model_output)
    return measurement


def compare_rows(before: ResultRow, after: ResultRow) -> TaskOutput:
    """Compute the output of `venule compare` from the anatomies that two rows show."""
    images = [read_input_image(row.record.entry, row.frame) for row in (before, after)]
    anatomies = [_build_anatomy(row, row.output, {}, image) for row, image in zip((before, after), images, strict=True)]
    change = Change.from_anatomies(images, anatomies)
    return TaskOutput.build(change.to_row(), change.reasons, change.encode_files())


def _build_anatomy(row: ResultRow, output: StoredRow, parts: Mapping[str, Any], image: Photograph) -> Anatomy:
    """Read the masks and landmarks of `output`, of which `parts` of the row's correction replace some."""
    is_ultra_wide = row.model_output.values.get("field_type") == "ultra_wide"
    fov, values = detect_retina(image.pixels) if is_ultra_wide else detect_fov(image.pixels), output.values
    paths = {mask_type: output.files.get(mask_type) for mask_type in MASK_TYPES}
    paths |= {name: parts[name] and f"{row.correction.directory}/{parts[name]}" for name in MASK_TYPES if name in parts}
    if "vessels" in parts:
        paths["artery_vein"] = None

    def read_mask(mask_type: str) -> Mask:
        return _read_mask(row.output_directory, paths[mask_type] or "", fov.shape, is_colour=mask_type == "artery_vein")

    artery = vein = disc = cup = None
    if paths["artery_vein"]:
        red, green, blue = read_mask("artery_vein").transpose(2, 0, 1).copy()
        crossing = green & ~red
        vessels, artery, vein = red | green | blue, crossing | (red & ~green), crossing | (blue & ~green)
    if not paths["artery_vein"] or (values.get("own_masks") and "artery_vein" not in parts):
        vessels = read_mask("vessels")
    if paths["disc"] and (disc := Disc.from_mask(read_mask("disc"), fov)):
        disc = replace(disc, is_confident="disc" in parts or reasons.DISC_UNSURE not in output.reasons)
    if paths["cup"]:
        cup = clip_cup_to_disc(read_mask("cup"), disc)

    coordinates = parts.get("fovea", [values["fovea_x"], values["fovea_y"]] if "fovea_x" in values else None)
    fovea = Point(*coordinates) if coordinates else None
    laterality = None
    if parts.get("eye"):
        laterality = StatedLaterality(parts["eye"], "review")
    elif values.get("eye_source", "picture") != "picture":
        laterality = StatedLaterality(values["eye"], values["eye_source"])
    orientation = resolve_orientation(laterality, disc, fovea, image.pixels, vessels, fov)
    is_fovea_confident = "fovea" in parts or reasons.FOVEA_UNSURE not in output.reasons
    anatomy = Anatomy(fov, vessels, artery, vein, disc, cup, fovea, orientation, None, is_fovea_confident)
    return add_visibility(anatomy, image.pixels, ModelSet(threads=1))


def _read_mask(output_directory: Path, path: str, shape: Shape, *, is_colour: bool) -> Mask:
    """Venule wrote these masks, so they need no label mapping."""
    with suppress(PhotographError):
        if (samples := read_samples(output_directory / path)).shape == ((*shape, 3) if is_colour else shape):
            return samples > 127
    raise PhotographError(f"{path} is missing or has been changed: run venule measure again", reasons.BAD_MASK)

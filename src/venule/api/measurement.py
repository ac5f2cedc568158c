"""`venule.measure`: the anatomy and biomarkers of one image."""

import io
from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, override

from venule import reasons
from venule.anatomy.anatomy import Anatomy
from venule.anatomy.disc import Disc
from venule.anatomy.overrides import AnatomyOverrides
from venule.anatomy.pipeline import build_anatomy, segment_and_grade
from venule.api.result import Result, load_image_copy
from venule.api.segmentation import Segmentation
from venule.arrays import Mask, Point, UInt8Array
from venule.biomarkers.dictionary import BIOMARKER_COLUMNS, SEGMENT_COLUMNS
from venule.biomarkers.pipeline import measure_biomarkers, measure_disc_columns
from venule.biomarkers.results import Biomarkers
from venule.biomarkers.segments import build_segment_rows
from venule.biomarkers.ultra_wide import compute_disc_pixel_size, measure_ultra_wide_biomarkers
from venule.biomarkers.zones import ZONES, get_zone_suffix
from venule.errors import UsageError
from venule.imaging.image import Photograph
from venule.imaging.masks import MaskLike, render_artery_vein_mask
from venule.imaging.pixel_scale import PixelScale, resolve_pixel_scale
from venule.imaging.reader import ImageLike
from venule.laterality import StatedLaterality, parse_laterality
from venule.models.predictors import ModelLike, ModelSet
from venule.models.registry import ARTERY_VEIN_MODEL, DEFAULT_MODEL, DISC_MODEL, LANDMARK_MODEL
from venule.reasons import Reason
from venule.tables import write_rows
from venule.visualisation.anatomy import draw_anatomy_overlay, draw_zone_overlay
from venule.visualisation.encoding import encode_jpeg, encode_png
from venule.visualisation.overlay import render_preview


@dataclass(frozen=True, eq=False, repr=False)
class Measurement(Result):
    """The anatomy and biomarkers of one image. A missing structure or value is None, and `reasons` says why.

    Masks are boolean arrays with the image's rows and columns, and points are (x, y) in its pixels.

    Attributes:
        photograph: The image.
        anatomy: The masks and landmarks that were measured.
        reasons: The reasons for flags and missing values, the most severe first.
        microns_per_pixel: The pixel size, from the caller or else the DICOM header.
        raw_biomarkers: The vessel graph and the values on the measurement grid. None if the image is ungradable.
        vessels: The vessel segmentation. None if a complete `Anatomy` was measured, as no model ran.
    """

    photograph: Photograph
    anatomy: Anatomy
    reasons: tuple[Reason, ...]
    microns_per_pixel: float | None
    raw_biomarkers: Biomarkers | None
    vessels: Segmentation | None = None

    @classmethod
    def from_anatomy(
        cls,
        photograph: Photograph,
        anatomy: Anatomy,
        microns_per_pixel: float | None = None,
        prior_reasons: Iterable[Reason] = (),
        vessels: Segmentation | None = None,
    ) -> Self:
        """Measure a predicted or corrected anatomy, without running a model.

        Args:
            photograph: The image.
            anatomy: Its masks and landmarks.
            microns_per_pixel: The pixel size. It overrides a DICOM header's.
            prior_reasons: The reasons from earlier stages. If one prevents measurement, every biomarker is None,
                except that `poor_quality` leaves the shape of the disc and the cup.
            vessels: The segmentation that `anatomy` was built from, if any.
        """
        if is_ultra_wide := anatomy.field.is_ultra_wide:
            scale = PixelScale(compute_disc_pixel_size(photograph, anatomy))
        else:
            scale = resolve_pixel_scale(photograph, anatomy.field.diameter, microns_per_pixel)
        all_reasons, biomarkers = list(prior_reasons), None
        all_reasons += [reason for reason in scale.reasons if reason not in all_reasons]
        all_reasons += anatomy.collect_reasons()
        if not any(reason.prevents_measurement for reason in all_reasons):
            if is_ultra_wide:
                biomarkers = measure_ultra_wide_biomarkers(photograph, anatomy)
            else:
                biomarkers = measure_biomarkers(photograph.pixels, anatomy, scale.microns_per_pixel)
            all_reasons += biomarkers.reasons
            if not scale.microns_per_pixel and not scale.reasons:
                all_reasons.append(reasons.NO_SCALE)
        sorted_reasons = tuple(reasons.sort_by_severity(all_reasons))
        return cls(photograph, anatomy, sorted_reasons, scale.microns_per_pixel, biomarkers, vessels)

    def __repr__(self) -> str:
        return self._format_repr("eye", "quality", "crae_px", "crve_px", "avr")

    @property
    def biomarkers(self) -> dict[str, float | None]:
        """A new dictionary of the biomarkers, by their column in `results.csv`."""
        return self._columns.copy()

    @property
    def quality(self) -> float | None:
        """The image's quality score from 0 to 1, or None if no model ran."""
        return self.vessels.quality if self.vessels else None

    @property
    def field_type(self) -> str:
        """`standard` or `ultra_wide`."""
        return self.anatomy.field.field_type

    @property
    def artery(self) -> Mask | None:
        """The mask of the arteries, crossings included."""
        return self.anatomy.artery

    @property
    def vein(self) -> Mask | None:
        """The mask of the veins, crossings included."""
        return self.anatomy.vein

    @property
    def disc(self) -> Disc | None:
        """The optic disc, with its `centre`, `diameter` and `mask`."""
        return self.anatomy.disc

    @property
    def cup(self) -> Mask | None:
        """The mask of the optic cup."""
        return self.anatomy.cup

    @property
    def fovea(self) -> Point | None:
        """The fovea's centre."""
        return self.anatomy.fovea

    @property
    def eye(self) -> str | None:
        """`L` or `R`: from the caller, or else the header, or else the image."""
        return self.anatomy.orientation.eye

    def segments(self) -> list[dict[str, object]]:
        """Return a row for each vessel segment, with the columns of the segment table."""
        return list(build_segment_rows(self.raw_biomarkers)) if self.raw_biomarkers else []

    @override
    def overlay(self) -> UInt8Array:
        return draw_anatomy_overlay(self._preview, self.anatomy)

    @override
    def to_row(self) -> dict[str, Any]:
        disc, fovea, diameter, scale = self.disc, self.fovea, self.anatomy.disc_diameter, self.microns_per_pixel
        return {
            "field_type": self.field_type,
            "quality": self.quality,
            "eye": self.eye,
            "eye_source": self.anatomy.orientation.source,
            "microns_per_pixel": scale,
            "disc_x": disc and disc.x,
            "disc_y": disc and disc.y,
            "disc_diameter_px": diameter,
            "disc_diameter_um": diameter and scale and diameter * scale,
            "fovea_x": fovea and fovea.x,
            "fovea_y": fovea and fovea.y,
        } | self.biomarkers

    @override
    def encode_files(self, extras: Collection[str] = ()) -> dict[str, bytes]:
        anatomy, preview = self.anatomy, self._preview
        files = {
            "vessels.png": encode_png(anatomy.vessels),
            "overlay.jpg": encode_jpeg(self.overlay()),
            "preview.jpg": encode_jpeg(preview),
        }
        if anatomy.artery is not None and anatomy.vein is not None:
            files["artery_vein.png"] = encode_png(
                render_artery_vein_mask(anatomy.vessels, anatomy.artery, anatomy.vein)
            )
        if anatomy.disc:
            files["disc.png"] = encode_png(anatomy.disc.mask)
        if anatomy.cup is not None:
            files["cup.png"] = encode_png(anatomy.cup)
        if self.raw_biomarkers and self.raw_biomarkers.axes:
            for name in ZONES:
                column = "zones" + get_zone_suffix(name).removeprefix("_zone")
                files[f"{column}.jpg"] = encode_jpeg(draw_zone_overlay(preview, self.raw_biomarkers, name))
        if "probability" in extras and self.vessels:
            files["probability.png"] = encode_png(self.vessels.probability)
        if "segments" in extras:
            write_rows(table := io.StringIO(newline=""), SEGMENT_COLUMNS, self.segments())
            files["segments.csv"] = table.getvalue().encode()
        return files

    @cached_property
    def _columns(self) -> dict[str, float | None]:
        if not self.raw_biomarkers:
            blocking_reasons = {reason for reason in self.reasons if reason.prevents_measurement}
            if blocking_reasons == {reasons.POOR_QUALITY} and not self.anatomy.field.is_ultra_wide:
                return measure_disc_columns(self.anatomy, self.microns_per_pixel)
            return dict.fromkeys(BIOMARKER_COLUMNS)
        columns, projection = self.raw_biomarkers.to_columns(), self.photograph.projection
        if projection and self.disc and self.fovea and columns["disc_fovea_distance_um"]:
            # The pixel size changes along this distance.
            columns["disc_fovea_distance_um"] = projection.compute_distance(self.disc.centre, self.fovea)
        return columns

    @cached_property
    def _preview(self) -> UInt8Array:
        return render_preview(self.photograph.pixels, self.anatomy.field)


def measure(
    photograph: ImageLike,
    model: ModelLike = DEFAULT_MODEL,
    *,
    microns_per_pixel: float | None = None,
    vessels: MaskLike | None = None,
    artery_vein: MaskLike | None = None,
    artery: MaskLike | None = None,
    vein: MaskLike | None = None,
    disc: MaskLike | None = None,
    cup: MaskLike | None = None,
    mask_values: str | None = None,
    fovea: tuple[float, float] | None = None,
    eye: str | StatedLaterality | None = None,
    anatomy: Anatomy | None = None,
    artery_vein_model: ModelLike = ARTERY_VEIN_MODEL,
    landmark_model: ModelLike = LANDMARK_MODEL,
    disc_model: ModelLike = DISC_MODEL,
    device: str = "cpu",
    threads: int | None = None,
) -> Measurement:
    """Find the anatomy of a fundus photograph and compute its biomarkers.

    Masks are paths or arrays with the image's rows and columns. Each replaces the corresponding prediction.

    Args:
        photograph: A `Photograph`, a path, or an RGB or greyscale array.
        model: The vessel model: a shipped model's name, a training run's directory or an ONNX file.
        microns_per_pixel: The pixel size. It overrides a DICOM header's. An ultra-wide image has no single one.
        vessels: A mask of all vessels.
        artery_vein: One mask that labels both arteries and veins.
        artery: A binary mask of the arteries. It requires `vein`, and excludes `artery_vein`.
        vein: A binary mask of the veins. A pixel in both `artery` and `vein` is a crossing.
        disc: A mask of the optic disc, optionally with the cup as a second value.
        cup: A mask of the optic cup.
        mask_values: The label mapping of masks that follow no known convention, such as `artery=1 vein=2`.
        fovea: The fovea's centre as (x, y), in pixels.
        eye: The laterality: `L`, `left`, `OS`, `R`, `right` or `OD`.
        anatomy: A complete `Anatomy`, which is measured without running any model.
        artery_vein_model: The model that classifies arteries and veins.
        landmark_model: The model that locates the disc and fovea.
        disc_model: The model that segments the disc and cup.
        device: `cpu` or `cuda`, for every model.
        threads: The number of CPU threads for inference, or None for every available core.

    Returns:
        The anatomy and biomarkers, with a reason for each missing or unreliable value.

    Raises:
        PhotographError: The image or a mask cannot be read, or the image is blank.
        UsageError: `eye`, `device` or a model is invalid, or `anatomy` has another shape than the image.
    """
    image = load_image_copy(photograph)
    if anatomy:
        if anatomy.field.shape != image.shape:
            raise UsageError(f"`anatomy` has shape {anatomy.field.shape}, but the image has shape {image.shape}")
        return Measurement.from_anatomy(image, deepcopy(anatomy), microns_per_pixel, image.reasons)
    if isinstance(eye, str):
        if not (side := parse_laterality(eye)):
            raise UsageError(f"`eye` is '{eye}', which is neither left (L, OS) nor right (R, OD)")
        eye = StatedLaterality(side, "user")
    masks = {"vessels": vessels, "artery_vein": artery_vein, "artery": artery, "vein": vein, "disc": disc, "cup": cup}
    overrides = AnatomyOverrides.from_sources(
        image.pixels, masks, mask_values, Point(*fovea) if fovea is not None else None, eye
    )
    models = ModelSet(model, artery_vein_model, landmark_model, disc_model, device, threads)
    vessel_map, report = segment_and_grade(image, models)
    anatomy, anatomy_reasons = build_anatomy(vessel_map, report, models, overrides)
    segmentation = Segmentation(anatomy.vessels, report.quality, report.reasons, vessel_map)
    return Measurement.from_anatomy(image, anatomy, microns_per_pixel, anatomy_reasons, segmentation)

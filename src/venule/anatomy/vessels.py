"""Vessel segmentation: a model's prediction, and the mask and probability map derived from it."""

from dataclasses import dataclass
from functools import cached_property, partial

from venule.anatomy.landmarks import detect_disc
from venule.anatomy.postprocessing import postprocess_probability, remove_detached_periphery
from venule.anatomy.scale_search import ScaledPrediction, predict_at_best_scale, predict_at_disc_scale
from venule.anatomy.ultra_wide import UltraWideLayout, build_standard_fov
from venule.arrays import FloatArray, Mask
from venule.imaging.fov import FieldOfView, rasterise_polygon
from venule.imaging.fov_detection import detect_fov
from venule.imaging.image import Photograph
from venule.imaging.working_grid import WorkingGrid
from venule.models.card import ModelCard
from venule.models.predictors import ModelSet, Predictor

STANDARD_VIEW_SIZE_PX = 1024
"""The diameter of an ultra-wide image's standard FOV on its working grid, which is near its own resolution."""
TYPICAL_CROP_DIAMETER_DD = 4
"""The diameter of a crop or a narrow FOV, between that of a tight crop of the disc and that of 45 degrees."""


@dataclass(frozen=True, eq=False, repr=False)
class VesselMap:
    """A vessel model's output for one image. It is post-processed and resampled on first use."""

    photograph: Photograph
    card: ModelCard
    prediction: ScaledPrediction
    layout: UltraWideLayout | None = None
    """None for a standard image."""

    @property
    def standard_view(self) -> VesselMap:
        """The input of the stages that assume a standard image: this map or, if it is ultra-wide, its standard FOV."""
        if not (layout := self.layout):
            return self
        return self.crop_to_fov(build_standard_fov(layout.retina, layout.disc_centre, layout.disc_diameter))

    @property
    def fov(self) -> FieldOfView:
        """The image's FOV."""
        return self.prediction.grid.fov

    @property
    def threshold(self) -> float:
        """The lowest probability of a pixel in `mask`."""
        return self.card.thresholds["vessels"]

    @cached_property
    def mask(self) -> Mask:
        """The vessel mask, on the source image."""
        return self.prediction.grid.threshold_to_source(self._grid_probability, self.threshold)

    @cached_property
    def probability(self) -> FloatArray:
        """The vessel probability, on the source image."""
        return self.prediction.grid.resample_to_source(self._grid_probability)

    def crop_to_fov(self, fov: FieldOfView) -> VesselMap:
        """Return the prediction within `fov`, which is a part of this map's FOV, as if it were a standard image's."""
        grid = WorkingGrid(fov, STANDARD_VIEW_SIZE_PX)
        probability = grid.warp_from_grid(self.prediction.grid, self.prediction.probability) * grid.fov_mask
        prediction = ScaledPrediction(grid, grid.resample_to_grid(self.photograph.pixels), probability)
        return VesselMap(self.photograph, self.card, prediction)

    @cached_property
    def _grid_probability(self) -> FloatArray:
        grid, layout = self.prediction.grid, self.layout
        probability = postprocess_probability(self.prediction.probability, grid, self.card)
        if not layout:
            return probability
        outline = build_standard_fov(layout.retina, layout.disc_centre, layout.disc_diameter).outline
        central_mask = rasterise_polygon(grid.map_to_grid(outline), grid.fov_mask.shape)
        return remove_detached_periphery(probability, self.threshold, central_mask)


def predict_vessels(
    photograph: Photograph,
    model: Predictor,
    fov: FieldOfView | None = None,
    layout: UltraWideLayout | None = None,
    models: ModelSet | None = None,
) -> VesselMap:
    """Run a vessel model on an image.

    Args:
        photograph: The image.
        model: The vessel model.
        fov: The FOV of a standard image, which is detected if None.
        layout: The result of `detect_ultra_wide_layout`. If it is not None, it replaces `fov`.
        models: Supplies the landmark and disc models, which set a crop's scale. None selects the shipped ones.

    Raises:
        PhotographError: The image is blank, so it has no FOV.
    """
    if layout:
        prediction = predict_at_disc_scale(model, photograph.pixels, layout.retina, layout.disc_diameter)
    else:
        fov = fov or detect_fov(photograph.pixels)
        measure_disc_diameter = partial(_measure_disc_diameter, photograph, fov, models or ModelSet())
        prediction = predict_at_best_scale(model, photograph.pixels, fov, measure_disc_diameter)
    return VesselMap(photograph, model.card, prediction, layout)


def _measure_disc_diameter(photograph: Photograph, fov: FieldOfView, models: ModelSet) -> float:
    disc_models = models.load_model("landmarks"), models.load_model("disc")
    disc = detect_disc(photograph.pixels, fov, fov.diameter / TYPICAL_CROP_DIAMETER_DD, *disc_models)
    return disc.diameter if disc and disc.is_confident else 0

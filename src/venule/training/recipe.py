"""The schema of a recipe: everything that determines a training except its data."""

from collections.abc import Collection, Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from venule.errors import UsageError
from venule.methods import LOSSES, NETWORKS, is_custom_network
from venule.models.diffusion import DIFFUSION_STEP_COUNT
from venule.models.preprocessing import PREPROCESSORS, parse_preprocessor_names

Probability = Annotated[float, Field(ge=0, le=1)]
Factor = Annotated[float, Field(ge=1)]
Amount = Annotated[float, Field(ge=0)]


class ConfigModel(BaseModel):
    """An immutable table of settings that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def validate_values(cls, values: dict[str, Any], name: str) -> Self:
        """Build the settings from `values`.

        Raises:
            UsageError: Naming the source, as `name`, and each invalid key.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            messages = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
            raise UsageError(f"{name} is invalid. {'; '.join(messages)}") from error


class Augmentation(ConfigModel):
    """The `[augmentation]` table. Everything except rotations and flips is off by default."""

    poses: Literal["any", "level", "six", "flips"] = "any"
    shift: Amount | None = None
    """The largest offset of a patch from the grid's centre, as a fraction of its side. None allows any position."""
    zoom: Factor = 1
    gain: Factor = 1
    colour: Amount = 0
    blur: Amount = 0
    noise: Amount = 0
    lesions: Probability = 0
    streaks: Probability = 0
    lettering: Probability = 0
    rims: Probability = 0
    cuts: Probability = 0
    lashes: Probability = 0
    flares: Probability = 0
    burnt: Probability = 0
    coarse: Probability = 0
    degradation: Probability = 0
    reduction: Probability = 0
    """The fraction of patches that are cut from a low-resolution copy of an image, against its full label."""
    plain: Probability = 0


class Diffusion(ConfigModel):
    """The `[diffusion]` table of an `esdiff` recipe."""

    mask_weight: PositiveFloat = 0.5
    contrast_weight: Amount = 0
    sampling_steps: Annotated[int, Field(ge=1, le=DIFFUSION_STEP_COUNT)]
    overviews: Annotated[int, Field(ge=0)] = 16
    """The number of overviews that train the degradation module at each step, besides those of the patches."""


class Recipe(ConfigModel):
    """The settings of one training stage. `docs/training.md` describes each key."""

    architecture: str
    network: dict[str, Any]
    grow: bool = False
    """Whether `network`, `hints` and `working_size` override those of --init, whose network may be smaller."""
    student: bool = False
    """Whether the network starts from random weights and is distilled from the previous model."""
    outputs: Annotated[list[Literal["vessels", "artery", "vein", "disc", "cup", "fovea"]], Field(min_length=1)] = [
        "vessels"
    ]
    preprocessing: str
    working_size: Annotated[int, Field(ge=64, le=4096)] | None = None
    """The FOV's diameter on the working grid, in pixels. None uses the median of the training images."""
    headroom: Annotated[float, Field(ge=1, le=2)] = 1
    """A FOV larger than `working_size` keeps its resolution, up to this multiple of that size."""
    crop: PositiveFloat | None = None
    """If set, the input is a square of this many disc diameters around the disc, `working_size` pixels across."""
    hints: bool = False
    """Whether the input also has the vessel mask and each pixel's distance from the disc."""
    loose_outlines: list[str] = []
    """Datasets whose labels locate the vessels but do not give their width."""
    emphasis: dict[str, PositiveFloat] = {}
    """The sampling weight of each named dataset. The others have 1."""
    steps: PositiveInt
    batch: PositiveInt
    batch_repeats: Annotated[int, Field(ge=1, le=4)] = 1
    """The number of consecutive steps that each batch serves, flipped differently, where loaders limit a GPU."""
    patch: Annotated[int, Field(gt=0, multiple_of=16)]
    tiled: bool = False
    """Whether inference runs on overlapping tiles of the patch's size."""
    morphology: bool = False
    second_look: bool = False
    """Whether an image with wider vessels than any training image is predicted again at a smaller scale."""
    prune: bool = False
    """Whether the vessel map is smoothed, and its short isolated components are removed."""
    narrowing: Amount = 0
    """As in the model's card. Only a model of format 3 passes one on."""
    int8: bool = False
    pretrained: str = ""
    """The encoder's initial weights: a safetensors file, or a repository on the Hugging Face Hub."""
    loss: Annotated[list[str], Field(min_length=1)] = ["cross-entropy", "dice"]
    optimiser: Literal["adam", "adamw", "muon"]
    schedule: Literal["linear", "constant"] = "linear"
    learning_rate: PositiveFloat
    weight_decay: Amount = 0.01
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    unlabelled_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    min_validation_subjects: PositiveInt = 1
    """For each dataset, up to a quarter of its subjects."""
    teacher_weight: Probability = 0
    """The weight of the previous model's prediction in the targets of a labelled image."""
    validate_every: PositiveInt
    patience: Annotated[int, Field(ge=0)] = 8
    """The number of validations without improvement that stops training. 0 disables early stopping."""
    keep: Literal["best", "last"] = "best"
    """The checkpoint to export. `last` suits a stage that trains for cases that no validation image contains."""
    seed: Annotated[int, Field(ge=0)] = 0
    augmentation: Augmentation = Augmentation()
    diffusion: Diffusion | None = None

    @field_validator("architecture")
    @classmethod
    def _check_architecture(cls, architecture: str) -> str:
        if not is_custom_network(architecture):
            _check_choices([architecture], NETWORKS)
        return architecture

    @field_validator("preprocessing")
    @classmethod
    def _check_preprocessing(cls, preprocessing: str) -> str:
        _check_choices(parse_preprocessor_names(preprocessing), PREPROCESSORS)
        return preprocessing

    @field_validator("loss")
    @classmethod
    def _check_loss(cls, loss: list[str]) -> list[str]:
        _check_choices(loss, LOSSES)
        return loss

    @model_validator(mode="after")
    def _check_hints(self) -> Self:
        if self.hints and (self.diffusion or self.outputs[:2] != ["artery", "vein"]):
            raise ValueError(f"hints = true needs outputs that start with artery and vein, got {self.outputs}")
        return self

    @model_validator(mode="after")
    def _check_diffusion(self) -> Self:
        if (self.architecture == "esdiff") != bool(self.diffusion):
            raise ValueError(f"esdiff, and only esdiff, needs a [diffusion] table: architecture is {self.architecture}")
        unsupported = self.tiled, self.morphology, self.second_look, self.prune, self.int8, self.headroom > 1
        if self.diffusion and (
            parse_preprocessor_names(self.preprocessing)[0] != "picture" or any(unsupported) or self.batch_repeats > 1
        ):
            raise ValueError(
                "esdiff's preprocessing must start with picture, "
                "and it supports none of tiled, morphology, headroom, second_look, prune, int8 and batch_repeats"
            )
        allowed = {"poses", "zoom", "colour", "degradation"}
        if self.diffusion and self.augmentation.model_dump(exclude_defaults=True, exclude=allowed):
            raise ValueError("esdiff's augmentation supports only poses, zoom, colour and degradation")
        return self

    @property
    def tile_size(self) -> int | None:
        """The side of an inference tile in pixels, or None if the network takes whole images."""
        return self.patch if self.tiled else None


def _check_choices(names: Iterable[str], choices: Collection[str]) -> None:
    for name in names:
        if name not in choices:
            raise ValueError(f"'{name}' is unknown: choose from {', '.join(choices)}")

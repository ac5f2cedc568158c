"""Use a model in your own PyTorch code: its network, its input, and its whole-image prediction."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from venule.api.measurement import measure
from venule.arrays import FloatArray
from venule.errors import UsageError
from venule.imaging.fov_detection import detect_fov
from venule.imaging.masks import MaskLike, read_mask
from venule.imaging.reader import ImageLike, load_image
from venule.imaging.working_grid import WorkingGrid
from venule.methods import NETWORKS
from venule.methods.network import SegmentationNetwork
from venule.models.card import ModelCard
from venule.models.diffusion import sample_restoration
from venule.models.inference import run_inference
from venule.models.predictors import ModelLike, Predictor, open_model
from venule.models.preprocessing import (
    HINT_CHANNEL_COUNT,
    PREPROCESSORS,
    build_hint_channels,
    build_network_input,
    parse_preprocessor_names,
)
from venule.training.networks import load_model_weights
from venule.training.validation import wrap_torch_denoiser, wrap_torch_network

PROBE_SIZE = 64
"""The side of the blank image on which pre-processing is run to count its channels."""


class _PreparedImage(NamedTuple):
    grid: WorkingGrid
    inputs: FloatArray


def load_network(
    model: ModelLike,
    *,
    pretrained: bool = True,
    channels: int | None = None,
    outputs: int | None = None,
    **options: Any,
) -> nn.Module:
    """Build the network of a model as a `torch.nn.Module`, on the CPU and in evaluation mode.

    It maps (batch, channels, rows, columns) of any size to logits of shape (batch, outputs, rows, columns). Its
    `tile_size` is the side of the tiles that the model runs on, or None. For `esdiff`, see `ESDiff.forward`.

    Args:
        model: A shipped model's name, a training run or an ONNX file.
        pretrained: Whether to load the model's weights. Without them, the remaining arguments may be set.
        channels: The number of input channels. By default that of `preprocess`.
        outputs: The number of output channels. By default the model's.
        **options: Overrides of the recipe's `[network]` table, such as `widths`.

    Raises:
        UsageError: If the model is unknown or has no built-in network, or if `pretrained` is combined with overrides.
    """
    predictor = _open_predictor(model)
    card = predictor.card
    architecture = card.recipe.get("architecture")
    if architecture not in NETWORKS:
        description = f"the custom network {architecture}: import it yourself" if architecture else "no network"
        raise UsageError(f"{predictor.path} has {description}")
    if pretrained and (channels or outputs or options):
        raise UsageError("`channels`, `outputs` and network options change the weights' shapes: pass pretrained=False")
    network = NETWORKS[architecture](
        channels or _count_input_channels(card), outputs or len(card.thresholds), **card.recipe["network"] | options
    )
    if isinstance(network, SegmentationNetwork):
        network.tile_size = card.tile_size
    if pretrained:
        try:
            load_model_weights(network, predictor)
        except (LookupError, RuntimeError) as error:
            raise UsageError(f"cannot load the weights of {predictor.path}: {error}") from error
    return network.eval()


def preprocess(image: ImageLike, model: ModelLike) -> Tensor:
    """Return the input of `model` for `image`, as a float32 tensor of shape (1, channels, rows, columns).

    The FOV is cropped, resampled to the model's working size and padded to a multiple of 32, so the tensor does not
    have the image's shape. `preprocess_mask` puts a label on the same grid.

    Args:
        image: A path, an RGB array or a `Photograph`.
        model: A shipped model's name, a training run or an ONNX file.

    Raises:
        PhotographError: If the image cannot be read or has no FOV.
        UsageError: If the model is unknown, or it crops around the disc and none is detected.
    """
    inputs = _prepare_image(image, _open_predictor(model).card).inputs
    return torch.from_numpy(np.ascontiguousarray(inputs.transpose(2, 0, 1), np.float32))[None]


def preprocess_mask(mask: MaskLike, image: ImageLike, model: ModelLike) -> Tensor:
    """Return the fraction of each pixel of `preprocess(image, model)` that `mask` covers, as (1, 1, rows, columns).

    `mask` is a path or an array of a binary mask, of the image's size. The errors are those of `preprocess`.
    """
    photograph = load_image(image)
    foreground = next(iter(read_mask(mask, "region", photograph.pixels).values()))
    grid = _prepare_image(photograph, _open_predictor(model).card).grid
    return torch.from_numpy(grid.resample_mask_to_grid(foreground) * grid.fov_mask / np.float32(255))[None, None]


def predict(network: nn.Module, image: ImageLike, model: ModelLike) -> FloatArray:
    """Run `network` on `image` as `model` is run: with its pre-processing, tiles, morphology or diffusion sampler.

    Args:
        network: From `load_network`, or any module that takes the input of `model`. It may be on any device, and
            is run in evaluation mode.
        image: A path, an RGB array or a `Photograph`.
        model: A shipped model's name, a training run or an ONNX file.

    Returns:
        Probabilities of shape (outputs, rows, columns) on the image's own grid, with zero outside the FOV.
    """
    card = _open_predictor(model).card
    grid, inputs = _prepare_image(image, card)
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        if card.sampling_steps:
            maps = sample_restoration(wrap_torch_denoiser(network), inputs, card.sampling_steps).probability
        else:
            crop_size = card.working_size if card.crop else None
            maps = run_inference(wrap_torch_network(network), inputs, card.tile_size, card.morphology, crop_size)
    finally:
        for module, is_training in modes.items():
            module.training = is_training
    return np.stack([grid.resample_to_source(values * grid.fov_mask) for values in maps])


def _open_predictor(model: ModelLike) -> Predictor:
    return model if isinstance(model, Predictor) else open_model(model)


def _count_input_channels(card: ModelCard) -> int:
    pixels = np.full((PROBE_SIZE, PROBE_SIZE, 3), 128, np.uint8)
    fov_mask = np.ones(pixels.shape[:2], bool)
    maps = (PREPROCESSORS[name](pixels, fov_mask) for name in parse_preprocessor_names(card.preprocessing))
    return sum(np.atleast_3d(values).shape[2] for values in maps) + HINT_CHANNEL_COUNT * card.hints


def _prepare_image(image: ImageLike, card: ModelCard) -> _PreparedImage:
    """Build the working grid and the input. A model with a crop or hints gets them from the shipped models."""
    photograph = load_image(image)
    anatomy = measure(photograph).anatomy if card.crop or card.hints else None
    fov, disc = detect_fov(photograph.pixels), anatomy.disc if anatomy else None
    if not card.crop:
        grid = WorkingGrid.with_headroom(fov, card.working_size, card.headroom)
    elif disc:
        grid = WorkingGrid.from_window(fov, disc.centre, card.crop * disc.diameter, card.working_size)
    else:
        raise UsageError(f"the model {card.method} crops around the disc, and no disc was detected in this image")
    inputs = build_network_input(grid.resample_to_grid(photograph.pixels), grid, card.preprocessing)
    if anatomy and card.hints:
        hints = build_hint_channels(grid, anatomy.vessels, disc.centre if disc else None)
        inputs = np.concatenate([inputs, hints], axis=2)
    return _PreparedImage(grid, inputs)

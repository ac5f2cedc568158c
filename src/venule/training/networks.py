"""Build a recipe's network with its initial weights."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from venule.arrays import Shape
from venule.errors import UsageError
from venule.methods import NETWORKS, is_custom_network
from venule.models.diffusion import OVERVIEW_SIZE
from venule.models.predictors import Predictor
from venule.models.preprocessing import HINT_CHANNEL_COUNT
from venule.training.onnx_weights import load_onnx_weights
from venule.training.recipe import Recipe


def build_network(recipe: Recipe, channels: int, parent: Predictor | None = None, *, is_new: bool = True) -> nn.Module:
    """Build the network of `recipe` in training mode, after seeding torch with `recipe.seed`.

    Args:
        recipe: Names the architecture and its options.
        channels: The number of input channels.
        parent: The model whose weights it starts from, unless the recipe is a `student`.
        is_new: False skips loading initial weights, because a checkpoint will replace them.

    Raises:
        UsageError: If the options, the initial weights or `recipe.patch` do not suit the architecture.
    """
    network_class = resolve_network_class(recipe.architecture)
    torch.manual_seed(recipe.seed)
    try:
        network = network_class(channels, len(recipe.outputs), **recipe.network)
        if is_new and parent and not recipe.student:
            if recipe.grow:
                parent_channels = channels - HINT_CHANNEL_COUNT * (recipe.hints - parent.card.hints)
                smaller = network_class(parent_channels, len(recipe.outputs), **parent.card.recipe["network"])
                load_model_weights(smaller, parent)
                network.grow_from(smaller)  # type: ignore[operator]
            else:
                load_model_weights(network, parent)
        elif is_new and recipe.pretrained:
            network.load_pretrained(_load_pretrained_weights(recipe.pretrained))  # type: ignore[operator]
        with torch.no_grad():  # an unsuitable patch size fails here instead of during the run
            inputs = build_dummy_inputs(channels, (recipe.patch, recipe.patch))
            logits = network.eval()(*inputs if recipe.diffusion else inputs[:1])
        expected_shape = (1, len(recipe.outputs), recipe.patch, recipe.patch)
        if not recipe.diffusion and getattr(logits, "shape", None) != expected_shape:
            raise ValueError(f"it must return one tensor of logits of shape {expected_shape}")
    except (AttributeError, LookupError, OSError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        raise UsageError(f"cannot build the recipe's network for patches of {recipe.patch}: {error}") from error
    return network.train().to(memory_format=torch.channels_last)


def resolve_network_class(architecture: str) -> Callable[..., nn.Module]:
    """Return a built-in network class, or import a `module:Class` from `sys.path` or the working directory.

    Raises:
        UsageError: If the import fails.
    """
    if not is_custom_network(architecture):
        return NETWORKS[architecture]
    if "" not in sys.path:
        sys.path.append("")
    try:
        return pkgutil.resolve_name(architecture)
    except Exception as error:  # it is the user's code, and may raise anything
        raise UsageError(f"cannot import {architecture}: {type(error).__name__}: {error}") from error


def build_dummy_inputs(channels: int, shape: Shape) -> tuple[Tensor, ...]:
    """Return zeros for an image of `shape`, then for a diffusion network's overview, noisy image and time step."""
    overview, step = torch.zeros(1, 4, OVERVIEW_SIZE, OVERVIEW_SIZE), torch.zeros(1, dtype=torch.int64)
    return torch.zeros(1, channels, *shape), overview, torch.zeros(1, 3, *shape), step


def load_model_weights(network: nn.Module, model: Predictor) -> None:
    """Load the weights of `model` into `network`: from the safetensors file beside it, or else from its graph."""
    if (path := model.path.with_suffix(".safetensors")).is_file():
        network.load_state_dict(load_file(path))
    else:
        load_onnx_weights(network, model)


def _load_pretrained_weights(source: str) -> dict[str, Tensor]:
    if source.endswith(".safetensors") or Path(source).is_file():
        return load_file(source)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(source, "model.safetensors")
    return load_file(cached if isinstance(cached, str) else hf_hub_download(source, "model.safetensors"))

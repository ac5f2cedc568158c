"""Venule's own network: a residual U-Net that never convolves at full resolution.

The first layer halves the input and the head's pixel shuffle doubles it again, which resolves thin vessels at a quarter
of the cost. Skip connections are added, not concatenated, so the decoder is as narrow as the encoder.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from venule.methods.layers import Residual, build_conv_bn
from venule.methods.network import SegmentationNetwork


class DownBlock(nn.Sequential):
    """A `size` x `size` convolution of stride 2, followed by a residual block."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__(build_conv_bn(inputs, outputs, size, stride=2), nn.ReLU(inplace=True), Residual(outputs))


class UpBlock(nn.Module):
    """Doubles the resolution, adds the skip connection, and applies a residual block."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.narrow = build_conv_bn(inputs, outputs, size=1)
        self.refine = Residual(outputs)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        """Merge `features` with `skip`, which has twice their resolution, and return the shape of `skip`."""
        return self.refine(functional.interpolate(self.narrow(features), scale_factor=2.0) + skip)


class VenuleNet(SegmentationNetwork):
    """The network of the shipped models.

    Args:
        channels: The number of input channels.
        outputs: The number of output channels.
        widths: The channel count of each level, finest first.
        context: Each dilation adds a residual block at the coarsest level, which widens the receptive field cheaply.
    """

    def __init__(
        self, channels: int, outputs: int, widths: Sequence[int] = (24, 40, 64, 96), context: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.side_multiple = 2 ** len(widths)
        self.stem = DownBlock(channels, widths[0], size=4)
        self.encoder = nn.ModuleList(DownBlock(fine, coarse, size=2) for fine, coarse in pairwise(widths))
        self.context = nn.Sequential(*(Residual(widths[-1], dilation) for dilation in context))
        self.decoder = nn.ModuleList(UpBlock(coarse, fine) for coarse, fine in pairwise(widths[::-1]))
        self.head = nn.Sequential(nn.Conv2d(widths[0], 4 * outputs, 3, padding=1), nn.PixelShuffle(2))

    def compute_logits(self, images: Tensor) -> Tensor:
        """Map (batch, channels, rows, columns) to logits of shape (batch, outputs, rows, columns)."""
        features, skips = self.stem(images), []
        for down in self.encoder:
            skips.append(features)
            features = down(features)
        features = self.context(features)
        for up in self.decoder:
            features = up(features, skips.pop())
        return self.head(features)

    @torch.no_grad()
    def grow_from(self, smaller: VenuleNet) -> None:
        """Copy the weights of a narrower or shallower network, so that this one computes the same function.

        Added channels and blocks start with zero output weights.

        Raises:
            ValueError: If `smaller` has more levels, or has context blocks and fewer levels.
        """
        added_level_count = len(self.decoder) - len(smaller.decoder)
        if added_level_count < 0:
            raise ValueError(f"`widths` needs at least the {len(smaller.decoder) + 1} levels of the initial network")
        if added_level_count and smaller.context:
            raise ValueError("`widths` cannot add a level to an initial network that has `context` blocks")
        modules = self.stem, *self.encoder[: len(smaller.encoder)], *self.decoder[added_level_count:], self.head
        for module, old_module in zip(
            modules, (smaller.stem, *smaller.encoder, *smaller.decoder, smaller.head), strict=True
        ):
            _copy_into_wider(module, old_module)
        kept_block_count, blocks = len(smaller.context), list(self.context)
        for block, old_block in zip(blocks[:kept_block_count], smaller.context, strict=True):
            _copy_into_wider(block, old_block)
        for block in blocks[kept_block_count:]:
            block.get_parameter("body.2.1.weight").zero_()
        if added_level_count:
            junction = self.decoder[added_level_count - 1]
            junction.get_parameter("narrow.1.weight").zero_()
            junction.get_parameter("refine.body.2.1.weight").zero_()


def _copy_into_wider(module: nn.Module, old_module: nn.Module) -> None:
    for new, old in zip(module.state_dict().values(), old_module.state_dict().values(), strict=True):
        if new.ndim > 1:
            new[: len(old)] = 0
        new[tuple(map(slice, old.shape))] = old

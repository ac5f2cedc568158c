"""The plain U-Net (Ronneberger, Fischer and Brox, 2015), padded and with batch normalisation."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from venule.methods.layers import build_conv_bn_relu
from venule.methods.network import SegmentationNetwork

ORIGINAL_WIDTHS = (64, 128, 256, 512, 1024)


def build_double_convolution(inputs: int, outputs: int) -> nn.Module:
    """Build two 3 x 3 convolutions, each with batch normalisation and a ReLU."""
    return nn.Sequential(build_conv_bn_relu(inputs, outputs), build_conv_bn_relu(outputs, outputs))


class UNet(SegmentationNetwork):
    """A U-Net.

    Args:
        channels: The number of input channels.
        outputs: The number of output channels.
        widths: The channel count of each level, finest first.
        block: Builds a level's layers from its input and output channel counts.
        after_upsampling: Builds a layer that follows each upsampling, from its channel count.
        before_output: Builds a layer that precedes the output convolution, from its channel count.
    """

    def __init__(
        self,
        channels: int,
        outputs: int,
        widths: Sequence[int] = ORIGINAL_WIDTHS,
        block: Callable[[int, int], nn.Module] = build_double_convolution,
        after_upsampling: Callable[[int], nn.Module] = nn.Identity,
        before_output: Callable[[int], nn.Module] = nn.Identity,
    ) -> None:
        super().__init__()
        self.side_multiple = 2 ** (len(widths) - 1)
        self.stem = block(channels, widths[0])
        self.encoder = nn.ModuleList(block(fine, coarse) for fine, coarse in pairwise(widths))
        self.upsamplings = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(coarse, fine, 2, stride=2), after_upsampling(fine))
            for coarse, fine in pairwise(widths[::-1])
        )
        self.decoder = nn.ModuleList(block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Sequential(before_output(widths[0]), nn.Conv2d(widths[0], outputs, 1))

    def compute_logits(self, images: Tensor) -> Tensor:
        """Map (batch, channels, rows, columns) to logits of shape (batch, outputs, rows, columns)."""
        features, skips = self.stem(images), []
        for encode in self.encoder:
            skips.append(features)
            features = encode(functional.max_pool2d(features, 2))
        for upsample, merge in zip(self.upsamplings, self.decoder, strict=True):
            features = merge(torch.cat([skips.pop(), upsample(features)], dim=1))
        return self.head(features)

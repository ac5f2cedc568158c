"""A U-Net with pyramid pooling and dual attention.

After "An improved U-Net model with multiscale fusion for retinal vessel segmentation"; sections are that paper's.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from venule.methods.layers import build_conv_bn_relu
from venule.methods.unet import UNet


class PyramidPooling(nn.Module):
    """PSP, section 3.3: means over grids of 1, 2, 3 and 6 cells a side, concatenated with `width` channels."""

    GRIDS = (1, 2, 3, 6)

    def __init__(self, width: int) -> None:
        super().__init__()
        branch_width = max(1, width // len(self.GRIDS))
        self.narrowings = nn.ModuleList(nn.Conv2d(width, branch_width, 1) for _ in self.GRIDS)
        self.merge = build_conv_bn_relu(width + branch_width * len(self.GRIDS), width, size=1)

    def pool_pyramid(self, features: Tensor) -> list[Tensor]:
        """Return the mean of each cell, for each of `GRIDS`.

        Raises:
            ValueError: If a side of `features` is not a multiple of 6.
        """
        rows, columns = features.shape[2:]
        if rows % 6 or columns % 6:
            raise ValueError(f"pyramid pooling needs multiples of 6, got {rows} x {columns}: use a patch of 48 or 96")
        return [functional.avg_pool2d(features, (rows // grid, columns // grid)) for grid in self.GRIDS]

    def forward(self, features: Tensor) -> Tensor:
        """Add pooled context to (batch, width, rows, columns) features, keeping their shape."""
        context = [
            functional.interpolate(project(pooled), features.shape[2:], mode="bilinear")
            for project, pooled in zip(self.narrowings, self.pool_pyramid(features), strict=True)
        ]
        return self.merge(torch.cat([features, *context], dim=1))


class ChannelAttention(nn.Module):
    """Gates each of `width` channels by its spatial mean and maximum, as in CBAM."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(4, width // 4)
        self.perceptron = nn.Sequential(nn.Conv2d(width, hidden, 1), nn.LeakyReLU(), nn.Conv2d(hidden, width, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Return the gated (batch, width, rows, columns) features."""
        mean, peak = features.mean((2, 3), keepdim=True), features.amax((2, 3), keepdim=True)
        return features * (self.perceptron(mean) + self.perceptron(peak)).sigmoid()


class SpatialAttention(nn.Module):
    """Gates each pixel by its mean and maximum over the channels, as in CBAM."""

    def __init__(self) -> None:
        super().__init__()
        self.weigh = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, features: Tensor) -> Tensor:
        """Return the gated (batch, channels, rows, columns) features."""
        statistics = torch.cat([features.mean(1, keepdim=True), features.max(1, keepdim=True).values], dim=1)
        return features * self.weigh(statistics).sigmoid()


class DualAttentionBlock(nn.Sequential):
    """DAB, section 3.4: three convolutions of `width` channels, then channel attention, then spatial attention."""

    def __init__(self, width: int) -> None:
        extraction = (build_conv_bn_relu(width, width, size) for size in (1, 3, 1))
        super().__init__(*extraction, ChannelAttention(width), SpatialAttention())


class PspDabUNet(UNet):
    """A `UNet` with `PyramidPooling` after each upsampling if `pooling`, and a final DAB if `attention`."""

    def __init__(
        self,
        channels: int,
        outputs: int,
        widths: Sequence[int] = (32, 64, 128, 256),
        pooling: bool = True,
        attention: bool = True,
    ) -> None:
        super().__init__(
            channels,
            outputs,
            widths,
            after_upsampling=PyramidPooling if pooling else nn.Identity,
            before_output=DualAttentionBlock if attention else nn.Identity,
        )
        if pooling:  # the coarsest pooled level has twice the bottleneck's side, which is thus a multiple of 6
            self.side_multiple *= 3

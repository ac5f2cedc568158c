"""The network of CoDLRBVS: a U-Net with residual connections.

Its recipe adds the rest of the method: `filters.vesselness` as pre-processing, and `filters.morphology` afterwards.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from venule.methods.layers import build_conv_bn, build_conv_bn_relu
from venule.methods.unet import ORIGINAL_WIDTHS, UNet


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions from `inputs` to `outputs` channels, added to a 1 x 1 shortcut."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(build_conv_bn_relu(inputs, outputs), build_conv_bn(outputs, outputs))
        self.shortcut = nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Map (batch, inputs, rows, columns) to (batch, outputs, rows, columns)."""
        return functional.relu(self.body(features) + self.shortcut(features), inplace=True)


class ResidualUNet(UNet):
    """A `UNet` of `ResidualBlock`s."""

    def __init__(self, channels: int, outputs: int, widths: Sequence[int] = ORIGINAL_WIDTHS) -> None:
        super().__init__(channels, outputs, widths, block=ResidualBlock)

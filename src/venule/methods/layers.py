"""Layers that more than one network uses."""

from torch import Tensor, nn
from torch.nn import functional


def build_conv_bn(inputs: int, outputs: int, size: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    """Build a `size` x `size` convolution with batch normalisation, which divides each side by exactly `stride`."""
    padding = dilation * ((size - stride + 1) // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=False), nn.BatchNorm2d(outputs)
    )


def build_conv_bn_relu(inputs: int, outputs: int, size: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    """Build the layers of `build_conv_bn`, followed by a ReLU."""
    return build_conv_bn(inputs, outputs, size, stride, dilation).append(nn.ReLU(inplace=True))


def build_upsampling_block(inputs: int, outputs: int) -> nn.Sequential:
    """Build a transposed 3 x 3 convolution that doubles each side, with batch normalisation and a ReLU."""
    return nn.Sequential(
        nn.ConvTranspose2d(inputs, outputs, 3, stride=2, padding=1, output_padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Module):
    """Two 3 x 3 convolutions of `width` channels with an identity shortcut."""

    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        first, second = (build_conv_bn(width, width, dilation=dilation) for _ in range(2))
        self.body = nn.Sequential(first, nn.ReLU(inplace=True), second)

    def forward(self, features: Tensor) -> Tensor:
        """Transform (batch, width, rows, columns) features, keeping their shape."""
        return functional.relu(self.body(features) + features, inplace=True)

"""The network: a deformable ResNet-34, the adaptive dilated fusion block, and a light decoder."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from venule.methods.daf.deformable import DeformableConvolution
from venule.methods.layers import build_conv_bn, build_conv_bn_relu, build_upsampling_block
from venule.methods.network import SegmentationNetwork

RESNET_34_DEPTHS = (3, 4, 6, 3)
OFFSET_GROUP_COUNT = 8


class BasicBlock(nn.Module):
    """A ResNet block. Here and in the encoder, attribute names are the keys of ImageNet checkpoints."""

    def __init__(self, inputs: int, outputs: int, stride: int, deformable: bool) -> None:
        super().__init__()
        self.conv1, self.bn1 = build_conv_bn(inputs, outputs, stride=stride)
        self.conv2, self.bn2 = build_conv_bn(outputs, outputs)
        if deformable:
            self.conv2 = DeformableConvolution(outputs, outputs, 3, offset_groups=OFFSET_GROUP_COUNT)
        self.downsample = build_conv_bn(inputs, outputs, size=1, stride=stride) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        """Map (batch, inputs, rows, columns) to (batch, outputs, rows / stride, columns / stride)."""
        residual = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return (residual + self.downsample(features)).relu_()


class DeformableFeatureExtractor(nn.Module):
    """Section 3.1: a ResNet-34 whose 7 x 7 convolution, and the last 3 x 3 of each stage, are deformable."""

    def __init__(self, channels: int, widths: Sequence[int], deformable: bool) -> None:
        super().__init__()
        self.conv1, self.bn1 = build_conv_bn(channels, widths[0], size=7, stride=2)
        if deformable:
            self.conv1 = DeformableConvolution(channels, widths[0], 7, stride=2)
        stages = []
        for index, (depth, (inputs, width)) in enumerate(
            zip(RESNET_34_DEPTHS, pairwise([widths[0], *widths]), strict=True)
        ):
            later_blocks = (
                BasicBlock(width, width, 1, deformable and block_index == depth - 1) for block_index in range(1, depth)
            )
            stages.append(nn.Sequential(BasicBlock(inputs, width, 2 if index else 1, False), *later_blocks))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the features at 1/2, 1/4, 1/8, 1/16 and 1/32 of the input's size."""
        levels = [self.bn1(self.conv1(images)).relu_()]
        features = functional.max_pool2d(levels[0], 3, stride=2, padding=1)
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            levels.append(features := stage(features))
        return levels


class AdaptiveDilatedFusionBlock(nn.Module):
    """ADFB, section 3.2: densely connected chains of dilated convolutions, and max pooling at four sizes."""

    CHAIN_DILATIONS = ((3, 1), (1, 3, 1), (1, 3, 5, 1))
    POOL_SIZES = (2, 3, 5, 6)

    def __init__(self, width: int) -> None:
        super().__init__()
        branch_width = width // 4
        self.chains = nn.ModuleList(
            nn.Sequential(
                build_conv_bn_relu(width + index * branch_width, branch_width, size=1),
                *(build_conv_bn_relu(branch_width, branch_width, dilation=rate) for rate in rates),
            )
            for index, rates in enumerate(self.CHAIN_DILATIONS)
        )
        self.narrowings = nn.ModuleList(nn.Conv2d(width, branch_width // 4, 1) for _ in self.POOL_SIZES)
        self.fuse = build_conv_bn(width + 3 * branch_width + 4 * (branch_width // 4), width, size=1)

    def forward(self, features: Tensor) -> Tensor:
        """Transform (batch, width, rows, columns) features, keeping their shape. `width` must be at least 16."""
        concatenated = features
        for chain in self.chains:
            concatenated = torch.cat([concatenated, chain(concatenated)], dim=1)
        pooled = [
            project(functional.max_pool2d(functional.pad(features, ((size - 1) // 2, size // 2) * 2), size, stride=1))
            for size, project in zip(self.POOL_SIZES, self.narrowings, strict=True)
        ]
        return (features + self.fuse(torch.cat([concatenated, *pooled], dim=1))).relu_()


class DecoderBlock(nn.Sequential):
    """Section 4: a 1 x 1 convolution, a transposed 3 x 3 that doubles each side, and a 1 x 1 to `outputs` channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        hidden_width = max(16, inputs // 4)
        super().__init__(
            build_conv_bn_relu(inputs, hidden_width, 1),
            build_upsampling_block(hidden_width, hidden_width),
            build_conv_bn_relu(hidden_width, outputs, 1),
        )


class DafUNet(SegmentationNetwork):
    """The whole network.

    Args:
        channels: The number of input channels.
        outputs: The number of output channels.
        widths: The channel counts of the encoder's four stages: multiples of 8.
        deformable: Whether the encoder has deformable convolutions.
        bottleneck: Whether it has the ADFB.
    """

    def __init__(
        self,
        channels: int,
        outputs: int,
        widths: Sequence[int] = (64, 128, 256, 512),
        deformable: bool = True,
        bottleneck: bool = True,
    ) -> None:
        super().__init__()
        self.side_multiple = 32
        self.encoder = DeformableFeatureExtractor(channels, widths, deformable)
        self.bottleneck = AdaptiveDilatedFusionBlock(widths[-1]) if bottleneck else nn.Identity()
        self.decoder = nn.ModuleList(
            DecoderBlock(coarse, fine) for coarse, fine in pairwise([*widths[::-1], widths[0]])
        )
        head_width = max(16, widths[0] // 4)
        self.last_doubling = build_upsampling_block(widths[0], head_width)
        self.head = nn.Sequential(
            build_conv_bn_relu(head_width + channels, head_width), nn.Conv2d(head_width, outputs, 3, padding=1)
        )

    def compute_logits(self, images: Tensor) -> Tensor:
        """Map (batch, channels, rows, columns) to logits of shape (batch, outputs, rows, columns)."""
        *skips, features = self.encoder(images)
        features = self.bottleneck(features)
        for block in self.decoder:
            features = block(features) + skips.pop()
        features = self.last_doubling(features)
        return self.head(torch.cat([features, images.to(features.dtype)], dim=1))

    def load_pretrained(self, weights: Mapping[str, Tensor]) -> None:
        """Initialise the encoder from an ImageNet ResNet-34. A one-channel input gets the sum of the RGB kernels.

        Raises:
            ValueError: If `weights` lacks a tensor of the encoder.
        """
        weights = dict(weights)
        if self.encoder.state_dict()["conv1.weight"].shape[1] == 1:
            weights["conv1.weight"] = weights["conv1.weight"].sum(dim=1, keepdim=True)
        missing = self.encoder.load_state_dict(weights, strict=False).missing_keys
        if missing_names := [name for name in missing if "offset_generation" not in name]:
            raise ValueError(f"the pretrained weights are not a ResNet-34's: they lack {missing_names[0]}")

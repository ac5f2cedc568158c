"""The multi-path U-Net with probability distribution attention and cascade dilated convolution.

A structural and a texture decoder share one encoder, and a second U-Net refines their predictions. Equation numbers are
the paper's.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from venule.methods.layers import Residual, build_conv_bn, build_conv_bn_relu, build_upsampling_block
from venule.methods.losses import DeepSupervisionOutput
from venule.methods.network import SegmentationNetwork

TEXTURE_LEVEL_COUNT = 3
SIDE_WEIGHTS = (0.3, 0.3, 0.4)
"""The loss weights of the side outputs, coarsest first."""
FINAL_WEIGHT = 0.5
"""Equation 18's gamma."""


class CascadeDilatedConvolution(nn.Module):
    """CDCM, equation 1: densely connected convolutions of dilation 1, 3 and 5, fused with the input."""

    def __init__(self, width: int, dropout: float = 0) -> None:
        super().__init__()
        growth = width // 2
        self.layers = nn.ModuleList(
            nn.Sequential(
                build_conv_bn_relu(width + index * growth, growth, size=1),
                build_conv_bn_relu(growth, growth, dilation=dilation),
                nn.Dropout2d(dropout),
            )
            for index, dilation in enumerate((1, 3, 5))
        )
        self.fuse = build_conv_bn(width + 3 * growth, width, size=1)

    def forward(self, features: Tensor) -> Tensor:
        """Transform (batch, width, rows, columns) features, keeping their shape."""
        concatenated = features
        for layer in self.layers:
            concatenated = torch.cat([concatenated, layer(concatenated)], dim=1)
        return functional.relu(features + self.fuse(concatenated), inplace=True)


class ProbabilityDistributionAttention(nn.Module):
    """PDA, equations 13 and 14: each class's probability map weights the shallow features, and K mixes the results."""

    CLASS_COUNT = 4
    """The paper interprets them as trunk, branch, ending and background. No label supervises them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.classify = nn.Conv2d(width, self.CLASS_COUNT, 1)
        self.mix = nn.Conv2d(self.CLASS_COUNT * width, width, 1)

    def forward(self, deep: Tensor, shallow: Tensor | None = None) -> Tensor:
        """Add the weighted `shallow` features (by default `deep`) to `deep`: all (batch, width, rows, columns)."""
        shallow = deep if shallow is None else shallow
        probabilities = self.classify(deep).softmax(dim=1).to(shallow.dtype).split(1, dim=1)
        return deep + self.mix(torch.cat([shallow * probability for probability in probabilities], dim=1))


class Boosting(nn.Module):
    """Equations 3 to 10, in logits: each stage adds its learner, times a trained step size, to the running sum."""

    def __init__(self, stage_count: int) -> None:
        super().__init__()
        self.steps = nn.Parameter(torch.ones(stage_count - 1))

    def forward(self, learners: Sequence[Tensor], detach_earlier: bool) -> list[Tensor]:
        """Return the running sums of the logits in `learners`.

        With `detach_earlier`, the gradient of cross-entropy on each learner is the residual of equation 6.
        """
        sums = [learners[0]]
        for index, learner in enumerate(learners[1:]):
            sums.append((sums[-1].detach() if detach_earlier else sums[-1]) + self.steps[index] * learner)
        return sums


class UpBlock(nn.Module):
    """Doubles the resolution and merges a skip connection, which first passes through `on_skip`."""

    def __init__(self, inputs: int, outputs: int, on_skip: nn.Module | None = None, attention: bool = False) -> None:
        super().__init__()
        self.up = build_upsampling_block(inputs, outputs)
        self.on_skip = on_skip or nn.Identity()
        self.merge = build_conv_bn_relu(2 * outputs, outputs)
        self.attention = ProbabilityDistributionAttention(outputs) if attention else None

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        """Merge `features` with `skip`, which has twice their resolution, and return the shape of `skip`."""
        skip = self.on_skip(skip)
        merged = self.merge(torch.cat([self.up(features), skip], dim=1))
        return self.attention(merged, skip) if self.attention else merged


class Decoder(nn.ModuleList):
    """A chain of upsampling blocks through `widths`, which are listed finest first."""

    def __init__(self, widths: Sequence[int], block: Callable[[int, int], nn.Module] = UpBlock) -> None:
        super().__init__(block(coarse, fine) for coarse, fine in pairwise(widths[::-1]))

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Map the encoder's features at each level to the decoder's, both finest first."""
        decoded = [levels[len(self)]]
        for block, skip in zip(self, levels[len(self) - 1 :: -1], strict=True):
            decoded.append(block(decoded[-1], skip))
        return decoded[::-1]


class FeatureRefinement(nn.Module):
    """A U-Net on the image and the first predictions, whose encoder adds the structural decoder's features."""

    def __init__(self, channels: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        downsamplings = (build_conv_bn_relu(fine, coarse, size=2, stride=2) for fine, coarse in pairwise(widths))
        self.entries = nn.ModuleList([build_conv_bn_relu(channels, widths[0]), *downsamplings])
        self.encoder = nn.ModuleList(build_conv_bn_relu(width, width) for width in widths)
        self.decoder = Decoder(widths)
        self.head = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, features: Tensor, structure: Sequence[Tensor]) -> Tensor:
        """Return logits for `features`, given the structural decoder's levels in `structure`, finest first."""
        levels = []
        for entry, encode, skip in zip(self.entries, self.encoder, structure, strict=False):
            levels.append(features := encode(entry(features) + skip))
        return self.head(self.decoder(levels)[0])


class MultiPathUNet(SegmentationNetwork):
    """The whole method.

    Args:
        channels: The number of input channels.
        outputs: The number of output channels.
        widths: The channel count of each level, finest first.
        texture: Whether it has the texture branch.
        dilated: Whether it has CDCMs in the encoder and on the skip connections.
        boosting: Whether the side outputs are boosted.
        attention: Whether it has PDA.
        refinement: Whether it has the refinement network.
        side_losses: Whether it returns its side outputs in training mode.
        dropout: The channel dropout rate in each CDCM.
    """

    def __init__(
        self,
        channels: int,
        outputs: int,
        widths: Sequence[int] = (16, 32, 64, 128, 256),
        texture: bool = True,
        dilated: bool = True,
        boosting: bool = True,
        attention: bool = True,
        refinement: bool = True,
        side_losses: bool = True,
        dropout: float = 0,
    ) -> None:
        super().__init__()
        self.side_multiple = 2 ** (len(widths) - 1)
        cascade = partial(CascadeDilatedConvolution, dropout=dropout)

        def build_level(fine: int, coarse: int) -> nn.Module:
            return nn.Sequential(
                build_conv_bn_relu(fine, coarse, size=2, stride=2),
                cascade(coarse) if dilated else build_conv_bn_relu(coarse, coarse),
                ProbabilityDistributionAttention(coarse) if attention else nn.Identity(),
            )

        def build_up_block(coarse: int, fine: int) -> nn.Module:
            return UpBlock(coarse, fine, cascade(fine) if dilated else None, attention)

        stem = nn.Sequential(build_conv_bn_relu(channels, widths[0]), Residual(widths[0]))
        self.encoder = nn.ModuleList([stem, *(build_level(fine, coarse) for fine, coarse in pairwise(widths))])
        self.structural_branch = Decoder(widths, build_up_block)
        stage_count = len(SIDE_WEIGHTS) if boosting or side_losses else 1
        self.side_heads = nn.ModuleList(nn.Conv2d(width, outputs, 1) for width in widths[:stage_count])
        self.boosting, self.side_losses = Boosting(stage_count) if boosting else None, side_losses
        self.texture_branch = Decoder(widths[:TEXTURE_LEVEL_COUNT]) if texture else None
        self.texture_head = nn.Conv2d(widths[0], outputs, 1) if texture else None
        map_count = outputs * (1 + texture)
        self.refinement = FeatureRefinement(channels + map_count, outputs, widths[:-1]) if refinement else None

    def compute_logits(self, images: Tensor) -> Tensor | DeepSupervisionOutput:
        """Return (batch, outputs, rows, columns) logits, with the side outputs if `side_losses` in training mode."""
        features, levels = images, []
        for encode in self.encoder:
            levels.append(features := encode(features))
        structure = self.structural_branch(levels)
        side_logits = [
            functional.interpolate(head(decoded), images.shape[2:], mode="bilinear")
            for head, decoded in zip(self.side_heads, structure, strict=False)
        ][::-1]
        if self.boosting:
            side_logits = self.boosting(side_logits, detach_earlier=self.side_losses)
        maps = [side_logits[-1]]
        if self.texture_branch and self.texture_head:
            maps.append(self.texture_head(self.texture_branch(levels)[0]))
        if self.refinement:
            final = self.refinement(torch.cat([images, *(logits.sigmoid() for logits in maps)], dim=1), structure)
        else:
            final = torch.stack(maps).mean(dim=0)
        if not (self.training and self.side_losses):
            return final
        return DeepSupervisionOutput(
            [final, *side_logits], [FINAL_WEIGHT, *((1 - FINAL_WEIGHT) * weight for weight in SIDE_WEIGHTS)]
        )

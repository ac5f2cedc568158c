"""The papers' networks, blocks and losses, as PyTorch code. Needs the `train` extra.

A network is constructed with `(channels, outputs, **options)`, where the options are its recipe's `[network]` table. It
maps (batch, channels, rows, columns) of any size to logits of the same size; only `ESDiff` has further inputs and
outputs. `docs/modules.md` lists the names that this package exports.
"""

from collections.abc import Callable, Iterable

from skimage.morphology import skeletonize
from torch import nn

from venule.arrays import Mask
from venule.methods.codlrbvs import ResidualBlock, ResidualUNet
from venule.methods.daf.deformable import DeformableConvolution
from venule.methods.daf.network import AdaptiveDilatedFusionBlock, DafUNet
from venule.methods.daf.thickness import ThicknessSegmenter, compute_thickness_loss
from venule.methods.esdiff import (
    DegradationModule,
    ESDiff,
    IlluminationAttention,
    MaskAwareDenoiser,
    compute_noise_loss,
)
from venule.methods.losses import (
    DeepSupervisionOutput,
    Loss,
    compute_centreline_dice_loss,
    compute_cross_entropy_loss,
    compute_soft_dice_loss,
    compute_total_loss,
)
from venule.methods.multipath import (
    Boosting,
    CascadeDilatedConvolution,
    MultiPathUNet,
    ProbabilityDistributionAttention,
)
from venule.methods.psp_dab import ChannelAttention, DualAttentionBlock, PspDabUNet, PyramidPooling, SpatialAttention
from venule.methods.unet import UNet
from venule.methods.venule_net import VenuleNet

__all__ = [
    "LOSSES",
    "NETWORKS",
    "AdaptiveDilatedFusionBlock",
    "Boosting",
    "CascadeDilatedConvolution",
    "ChannelAttention",
    "DafUNet",
    "DeepSupervisionOutput",
    "DeformableConvolution",
    "DegradationModule",
    "DualAttentionBlock",
    "ESDiff",
    "IlluminationAttention",
    "Loss",
    "MaskAwareDenoiser",
    "MultiPathUNet",
    "ProbabilityDistributionAttention",
    "PspDabUNet",
    "PyramidPooling",
    "ResidualBlock",
    "ResidualUNet",
    "SpatialAttention",
    "ThicknessSegmenter",
    "UNet",
    "VenuleNet",
    "compute_centreline_dice_loss",
    "compute_cross_entropy_loss",
    "compute_noise_loss",
    "compute_soft_dice_loss",
    "compute_thickness_loss",
    "compute_total_loss",
    "is_custom_network",
]

NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "venule": VenuleNet,
    "unet": UNet,
    "multipath": MultiPathUNet,
    "psp-dab": PspDabUNet,
    "daf": DafUNet,
    "codlrbvs": ResidualUNet,
    "esdiff": ESDiff,
}
LOSSES: dict[str, Callable[[Iterable[Mask]], Loss]] = {
    "cross-entropy": lambda labels: Loss(compute_cross_entropy_loss),
    "dice": lambda labels: Loss(compute_soft_dice_loss),
    "centreline": lambda labels: Loss(compute_centreline_dice_loss, skeletonize),
    "thickness": lambda labels: Loss(compute_thickness_loss, ThicknessSegmenter.fit(list(labels)).label_segments),
}


def is_custom_network(name: str) -> bool:
    """Return whether the architecture `name` is a user's `module:Class`."""
    return ":" in name

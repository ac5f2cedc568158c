"""ESDiff (2023): a diffusion model that restores an image and refines its vessel mask.

Colours run from 0 to 1, and from -1 to 1 where noise is added. There is no batch normalisation, which would make one
image's brightness depend on the others in its batch.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from venule.methods.network import pad_to_multiple
from venule.models.diffusion import DIFFUSION_STEP_COUNT, NOISE_SCHEDULE, SIGNAL_SCHEDULE

IMAGE_CHANNEL_COUNT = 6
"""Of the `picture` pre-processing: RGB, FOV mask and coordinates. Later channels are conditions, such as the mask."""
RESIDUAL_SCALE = 0.05
"""The typical difference between the clean image and the degraded one after illumination correction."""


class DenoisingOutput(NamedTuple):
    """One step's estimate of the clean image, its mask logits, and the illumination correction."""

    clean: Tensor
    logits: Tensor
    gain: Tensor
    offset: Tensor
    overviews: Tensor
    """The overviews as corrected by the degradation module."""


class DenoisingConditions(NamedTuple):
    """The tensors that all sampling steps share. The field names are the ONNX output names.

    Attributes:
        seen: The denoiser's conditioning channels.
        relit: The degraded image times `gain`, plus `offset`.
        inside: The FOV mask.
        gain: For each pixel and colour.
        offset: For each pixel and colour.
    """

    seen: Tensor
    relit: Tensor
    inside: Tensor
    gain: Tensor
    offset: Tensor


def apply_activation(features: Tensor) -> Tensor:
    """Apply the leaky ReLU that all blocks use."""
    return functional.leaky_relu(features, 0.1)


def compute_local_mean(values: Tensor, fov_mask: Tensor, size: int) -> Tensor:
    """Return the mean of `values` over the pixels of `fov_mask` in a `size` x `size` window."""
    return _compute_box_sum(values * fov_mask, size) / (_compute_box_sum(fov_mask, size) + 1e-6)


def _compute_box_sum(values: Tensor, size: int) -> Tensor:
    """Sum shifted copies, which for so few channels is several times as fast as pooling."""
    total = functional.pad(values.contiguous(), [size // 2] * 4)
    for axis in (2, 3):
        total = reduce(torch.add, (total.narrow(axis, shift, values.shape[axis]) for shift in range(size)))
    return total


def zero_parameters(layer: nn.Conv2d) -> nn.Conv2d:
    """Zero an output `layer`, so that an untrained model leaves its image unchanged, and return it."""
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


class ResidualBlock(nn.Module):
    """Two pre-activated 3 x 3 convolutions of `width` channels with an identity shortcut."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        """Transform (batch, width, rows, columns) features, keeping their shape."""
        return features + self.second(apply_activation(self.first(apply_activation(features))))


class Encoder(nn.Module):
    """The contracting half of a residual U-Net. Its first layer divides each side by `stride`."""

    def __init__(self, channels: int, widths: Sequence[int], stride: int) -> None:
        super().__init__()
        self.downs = nn.ModuleList([nn.Conv2d(channels, widths[0], stride + 2, stride, padding=1)])
        self.downs.extend(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.blocks = nn.ModuleList(ResidualBlock(width) for width in widths)

    def forward(self, features: Tensor, biases: Sequence[Tensor] = ()) -> list[Tensor]:
        """Return the features of each level, finest first. `biases` has the time step's embedding for each level."""
        levels = []
        for level, (down, block) in enumerate(zip(self.downs, self.blocks, strict=True)):
            features = block(down(features) + biases[level] if biases else down(features))
            levels.append(features)
        return levels


class Decoder(nn.Module):
    """The expanding half of a residual U-Net."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.narrowings = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for coarse, fine in pairwise(widths[::-1]))
        self.blocks = nn.ModuleList(ResidualBlock(width) for width in widths[-2::-1])

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """Merge the encoder's `levels`, finest first, into features of the finest level's shape."""
        features = levels[-1]
        for project, block, skip in zip(self.narrowings, self.blocks, levels[-2::-1], strict=True):
            features = block(functional.interpolate(project(features), scale_factor=2.0) + skip)
        return features


def compute_illumination_map(colour: Tensor, fov_mask: Tensor) -> Tensor:
    """Return the local mean of the brightest channel of `colour`, as (batch, 1, rows, columns)."""
    return compute_local_mean(colour.amax(dim=1, keepdim=True), fov_mask, 5) * fov_mask


class IlluminationAttention(nn.Module):
    """Gates the `width` channels of a skip connection by the local illumination."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.LeakyReLU(0.1), nn.Conv2d(8, width, 1))

    def forward(self, features: Tensor, illumination: Tensor) -> Tensor:
        """Return the gated `features`. The size of `illumination` must be a multiple of theirs."""
        coarse = functional.avg_pool2d(illumination, illumination.shape[2] // features.shape[2])
        return features * 2 * self.gate(coarse).sigmoid()


class DegradationModule(nn.Module):
    """Estimates the degradation factors from an overview of the image: a gain and an offset for each colour."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(11, widths, stride=2), Decoder(widths)
        self.attention = nn.ModuleList(IlluminationAttention(width) for width in widths)
        self.head = zero_parameters(nn.Conv2d(widths[0], 6, 3, padding=1))

    def forward(self, overviews: Tensor) -> Tensor:
        """Map (batch, 4, side, side) RGB and FOV mask to (batch, 6, side, side): three gains and three offsets."""
        colour, fov_mask = overviews[:, :3], overviews[:, 3:]
        illumination, logs = compute_illumination_map(colour, fov_mask), (colour + 0.03).log()
        contrast = (12 * (logs - compute_local_mean(logs, fov_mask, 5))).clamp(-4, 4)
        inputs = torch.cat([4 * colour - 1.5, logs + 1.2, contrast, 4 * illumination - 2, fov_mask], dim=1) * fov_mask
        levels = [
            attend(level, illumination) for attend, level in zip(self.attention, self.encoder(inputs), strict=True)
        ]
        factors = self.head(self.decoder(levels)).float()
        # Smoothed, so that the correction can neither add nor erase a lesion.
        factors = compute_local_mean(factors, torch.ones_like(factors[:, :1]), 3) / 4
        factors = functional.interpolate(factors, scale_factor=2.0, mode="bilinear")
        gain, haze = factors[:, :3].clamp(-3, 3).exp(), factors[:, 3:] / 4
        return torch.cat([gain, -gain * haze], dim=1)


class MaskAwareDenoiser(nn.Module):
    """A U-Net conditioned on the time step, with an image head and a 1 x 1 mask head."""

    frequencies: Tensor

    def __init__(self, channels: int, outputs: int, widths: Sequence[int], stride: int) -> None:
        super().__init__()
        self.widths, self.side_multiple = list(widths), stride * 2 ** (len(widths) - 1)
        self.encoder, self.decoder = Encoder(channels, widths, stride), Decoder(widths)
        self.register_buffer("frequencies", DIFFUSION_STEP_COUNT ** -torch.linspace(0.3, 1, 8), persistent=False)
        self.timing = nn.Sequential(nn.Linear(16, 32), nn.SiLU(), nn.Linear(32, sum(widths)))
        self.picture_head = zero_parameters(nn.Conv2d(widths[0], 3 * stride**2, 3, padding=1))
        self.mask_head = nn.Conv2d(widths[0], outputs * stride**2, 1)
        self.shuffle = nn.PixelShuffle(stride)

    def forward(self, inputs: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Return the image head's output and the mask logits, at the size of `inputs`. `steps` is (batch,)."""
        phases = steps[:, None] * self.frequencies
        biases = self.timing(torch.cat([phases.sin(), phases.cos()], dim=1))[..., None, None].split(self.widths, dim=1)
        padded = pad_to_multiple(inputs, self.side_multiple)
        features = self.decoder(self.encoder(padded.contiguous(memory_format=torch.channels_last), biases))
        output, logits = (self.shuffle(head(features)).float() for head in (self.picture_head, self.mask_head))
        if padded is not inputs:
            output, logits = (maps[..., : inputs.shape[2], : inputs.shape[3]] for maps in (output, logits))
        return output, logits - 2


class ESDiff(nn.Module):
    """One denoising step: estimates the clean image from a noisy one, given the degraded image and its mask.

    Args:
        channels: The number of pre-processed input channels, at least `IMAGE_CHANNEL_COUNT`.
        outputs: The number of mask channels.
        widths: The denoiser's channel count at each level, finest first.
        module_widths: The same for the degradation module.
        stride: The factor by which the denoiser's first layer reduces each side.
        predicts: What the image head predicts: the `noise`, as in the paper, or the `clean` image.
        degradation_module: Whether it has the degradation module.

    Raises:
        ValueError: If `predicts` has another value.
    """

    schedule: Tensor

    def __init__(
        self,
        channels: int,
        outputs: int,
        widths: Sequence[int] = (64, 128, 256, 256, 512),
        module_widths: Sequence[int] = (64, 128, 256, 512),
        stride: int = 1,
        predicts: Literal["noise", "clean"] = "noise",
        degradation_module: bool = True,
    ) -> None:
        super().__init__()
        if predicts not in ("noise", "clean"):
            raise ValueError(f"`predicts` must be 'noise' or 'clean', got {predicts!r}")
        self.predicts = predicts
        self.denoiser = MaskAwareDenoiser(channels + 7, outputs, widths, stride)
        self.module = DegradationModule(module_widths) if degradation_module else None
        self.register_buffer(
            "schedule", torch.stack([torch.tensor(SIGNAL_SCHEDULE), torch.tensor(NOISE_SCHEDULE)]), persistent=False
        )

    def forward(self, images: Tensor, overviews: Tensor, noisy: Tensor, steps: Tensor) -> DenoisingOutput:
        """Run `condition` and then `denoise`.

        Args:
            images: Pre-processed degraded images or patches, (batch, channels, rows, columns).
            overviews: (at least batch, 4, 64, 64), from `build_overview`. The first are of the images that `images` are
                cut from, and any others only train the degradation module.
            noisy: The clean images with the noise of `steps`, (batch, 3, rows, columns).
            steps: Integer time steps, (batch,).
        """
        conditions, corrected = self.condition(images, overviews)
        clean, logits = self.denoise(*conditions[:3], noisy, steps)
        return DenoisingOutput(clean, logits, conditions.gain, conditions.offset, corrected)

    def condition(self, images: Tensor, overviews: Tensor) -> tuple[DenoisingConditions, Tensor]:
        """Return the tensors that all steps share, and the overviews as corrected by the degradation module."""
        degraded, fov_mask, coordinates = images[:, :3], images[:, 3:4], images[:, 4:IMAGE_CHANNEL_COUNT]
        gain, offset, corrected = torch.ones_like(degraded), torch.zeros_like(degraded), overviews[:, :3]
        if self.module is not None:
            factors = self.module(overviews)
            corrected = corrected * factors[:, :3] + factors[:, 3:]
            patch_factors = factors[: images.shape[0]].detach().contiguous()
            sampled = functional.grid_sample(
                patch_factors, coordinates.permute(0, 2, 3, 1), "bilinear", "border", align_corners=False
            )
            gain, offset = sampled[:, :3], sampled[:, 3:]
        relit = degraded * gain + offset
        detail = (relit - compute_local_mean(relit, fov_mask, 9)) / RESIDUAL_SCALE
        channels = [2 * degraded - 1, 2 * relit - 1, detail, fov_mask, images[:, IMAGE_CHANNEL_COUNT:]]
        inputs = torch.cat(channels, dim=1) * fov_mask
        return DenoisingConditions(inputs, relit, fov_mask, gain, offset), corrected

    def denoise(
        self, inputs: Tensor, relit: Tensor, fov_mask: Tensor, noisy: Tensor, steps: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the clean image and the mask logits. One image's conditions serve any number of `noisy` images."""
        # The denoiser predicts only the residual after the degradation factors, so they correct every step's estimate.
        signal, noise = self.schedule[:, steps, None, None, None]
        remainder = noisy - signal * (2 * relit - 1)
        scaled = remainder * fov_mask / (noise**2 + (2 * RESIDUAL_SCALE * signal) ** 2).sqrt()
        output, logits = self.denoiser(torch.cat([scaled, inputs.expand(noisy.shape[0], -1, -1, -1)], dim=1), steps)
        residual = RESIDUAL_SCALE * output if self.predicts == "clean" else (remainder - noise * output) / (2 * signal)
        return relit + residual * fov_mask, logits


def compute_image_loss(estimate: Tensor, clean: Tensor, fov_mask: Tensor) -> Tensor:
    """Return the RMS error within `fov_mask`, plus that of fine detail, which brightness would otherwise dominate."""
    error = estimate - clean
    overall, detail = (
        ((values**2 * fov_mask).mean(dim=(1, 2, 3)) / (fov_mask.mean(dim=(1, 2, 3)) + 1e-6) + 1e-6).sqrt().mean()
        for values in (error, error - compute_local_mean(error, fov_mask, 5))
    )
    return 2 * overall + 15 * detail


def compute_contrast_loss(estimate: Tensor, clean: Tensor, fov_mask: Tensor) -> Tensor:
    """Return the error in vessel contrast (the fine detail of log green), relative to the clean image's contrast."""
    estimated_detail, clean_detail = (
        (logs := (image[:, 1:2].clamp(min=0) + 0.03).log()) - compute_local_mean(logs, fov_mask, 9)
        for image in (estimate, clean)
    )
    error, magnitude = (
        ((values**2 * fov_mask).mean(dim=(1, 2, 3)) + 1e-6).sqrt()
        for values in (estimated_detail - clean_detail, clean_detail)
    )
    return (error / (magnitude + 0.005)).mean()


def compute_noise_loss(estimate: Tensor, clean: Tensor, fov_mask: Tensor, steps: Tensor) -> Tensor:
    """Return the paper's loss: the mean squared error of the noise that `estimate` implies at `steps`."""
    scale = torch.tensor(2 * SIGNAL_SCHEDULE / NOISE_SCHEDULE, device=steps.device)[steps, None, None, None]
    return (((estimate - clean) * scale) ** 2 * fov_mask).sum() / (3 * fov_mask.sum().clamp(min=1))

"""The base class of the segmentation networks, which lets them take an image of any size."""

from abc import ABC, abstractmethod

from torch import Tensor, nn
from torch.nn import functional

from venule.methods.losses import DeepSupervisionOutput


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Pad the last two axes at their ends with zero, the pre-processed background, to a multiple of `multiple`.

    `images` itself is returned if it needs no padding, so an exported graph gains no operator.
    """
    rows, columns = images.shape[-2:]
    if rows % multiple == 0 and columns % multiple == 0:
        return images
    return functional.pad(images, (0, -columns % multiple, 0, -rows % multiple))


class SegmentationNetwork(nn.Module, ABC):
    """Pads its input to a size that its layers can divide, and crops the logits back.

    Attributes:
        side_multiple: Each side is padded to a multiple of this.
        tile_size: Set by `load_network` if the model is meant to run on overlapping tiles of this side, in pixels.
    """

    side_multiple: int
    tile_size: int | None = None

    @abstractmethod
    def compute_logits(self, images: Tensor) -> Tensor | DeepSupervisionOutput:
        """Do the work of `forward`, for `images` whose sides are multiples of `side_multiple`."""

    def forward(self, images: Tensor) -> Tensor | DeepSupervisionOutput:
        """Map (batch, channels, rows, columns) to logits of shape (batch, outputs, rows, columns)."""
        padded = pad_to_multiple(images, self.side_multiple)
        output = self.compute_logits(padded)
        if padded is images:
            return output
        rows, columns = images.shape[-2:]
        if isinstance(output, DeepSupervisionOutput):
            return output._replace(logits=[logits[..., :rows, :columns] for logits in output.logits])
        return output[..., :rows, :columns]

    def extra_repr(self) -> str:
        """Show the tile size when the network is printed."""
        return f"tile_size={self.tile_size}" if self.tile_size else ""

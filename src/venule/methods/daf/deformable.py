"""Modulated deformable convolution (Zhu et al., 2019), from operators that ONNX has."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class DeformableConvolution(nn.Conv2d):
    """Section 3.1. With its initial zero offsets it equals a plain convolution, so it can load pretrained weights.

    Args:
        inputs: The number of input channels.
        outputs: The number of output channels.
        size: The kernel's side, which must be odd.
        stride: Divides each side of the input.
        offset_groups: The number of groups of input channels that have their own offsets. It must divide `inputs`.
    """

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, offset_groups: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, size // 2, bias=False)
        self.offset_groups = offset_groups
        # For each group and tap: x, y and the modulation.
        self.offset_generation = nn.Conv2d(inputs, offset_groups * size**2 * 3, size, stride, size // 2)
        for parameter in self.offset_generation.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        """Map (batch, inputs, rows, columns) to (batch, outputs, rows / stride, columns / stride)."""
        offsets = self.offset_generation(features).float().permute(0, 2, 3, 1)
        batch_size, rows, columns, _ = offsets.shape
        tap_count = self.kernel_size[0] ** 2
        offsets = (
            offsets.reshape(batch_size, rows * columns, self.offset_groups, tap_count, 3).transpose(1, 2).flatten(0, 1)
        )
        points = self._compute_regular_points(rows, columns) + offsets[..., :2]
        height, width = features.shape[2:]
        grid = torch.stack([(2 * points[..., 0] + 1) / width, (2 * points[..., 1] + 1) / height], dim=-1) - 1
        grouped = features.float().reshape(batch_size * self.offset_groups, -1, height, width)
        sampled = functional.grid_sample(grouped, grid, align_corners=False) * 2 * offsets[:, None, ..., 2].sigmoid()
        by_pixel = sampled.reshape(batch_size, self.in_channels, rows * columns, tap_count).transpose(1, 2).flatten(2)
        return functional.linear(by_pixel, self.weight.flatten(1)).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)

    def _compute_regular_points(self, rows: int, columns: int) -> Tensor:
        """Return the sampling points of a plain convolution: (pixels, taps, 2) as x and y."""

        def build_lattice(column_count: int, row_count: int) -> Tensor:
            x, y = (torch.arange(count, device=self.weight.device) for count in (column_count, row_count))
            return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).flatten(0, 1).float()

        size = self.kernel_size[0]
        return self.stride[0] * build_lattice(columns, rows)[:, None] + (build_lattice(size, size) - size // 2)

"""The quality model's network: a small head on the frozen encoder of a vessel network.

That encoder has learnt to ignore exposure, pigment and camera, so a head that is fitted to one camera's grades carries
over to other cameras.
"""

import torch
from torch import nn
from torch.nn import functional

CELL_SIZE_PX = 32
HIDDEN_CHANNEL_COUNT = 24


class CellFeatures(nn.Module):
    """Maps an image to the log mean and log root mean square of each encoder channel in each cell.

    The last channel is the fraction of the cell that is in the FOV.
    """

    def __init__(self, vessel_network):
        super().__init__()
        self.levels = nn.ModuleList([vessel_network.stem, *vessel_network.encoder[:3]])

    def forward(self, images):
        features, fov_mask, statistics = images, (images[:, 1:2] != 0).float(), []
        fov_fractions = functional.avg_pool2d(fov_mask, CELL_SIZE_PX)
        for index, level in enumerate(self.levels, start=1):
            features, fov_mask = level(features), functional.avg_pool2d(fov_mask, 2)
            masked = features * fov_mask
            mean, mean_square = (
                functional.avg_pool2d(values, CELL_SIZE_PX >> index) / fov_fractions.clamp(min=0.05)
                for values in (masked, masked * features)
            )
            statistics += [mean, mean_square.sqrt()]
        return torch.cat([(torch.cat(statistics, 1) + 0.05).log(), fov_fractions], 1)


class VisibilityHead(nn.Module):
    """Maps cell features to logits, from each cell, its neighbours and the whole FOV."""

    def __init__(self, feature_mean, feature_deviation):
        super().__init__()
        self.register_buffer("feature_mean", feature_mean[:, None, None])
        self.register_buffer("feature_deviation", feature_deviation[:, None, None])
        self.reduce = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(len(feature_mean), HIDDEN_CHANNEL_COUNT, 1))
        self.neighbours = nn.Conv2d(HIDDEN_CHANNEL_COUNT, HIDDEN_CHANNEL_COUNT, 3, padding=1)
        self.context = nn.Conv2d(HIDDEN_CHANNEL_COUNT, HIDDEN_CHANNEL_COUNT, 1)
        self.output = nn.Conv2d(HIDDEN_CHANNEL_COUNT, 1, 1)

    def forward(self, features):
        fov_fractions = features[:, -1:]
        hidden = self.reduce((features[:, :-1] - self.feature_mean) / self.feature_deviation)
        logits = self.output(
            functional.silu(
                self.neighbours(hidden * fov_fractions) + self.context(average_over_fov(hidden, fov_fractions))
            )
        )
        # A cell that is mostly outside the FOV takes the mean of its neighbours.
        weights = fov_fractions.square() + 1e-4
        return smooth_cells(logits * weights) / smooth_cells(weights)


class QualityNetwork(nn.Sequential):
    """Maps a pre-processed image to logits of visibility at its own resolution."""

    def __init__(self, features, head):
        super().__init__(features, head, nn.Upsample(scale_factor=CELL_SIZE_PX, mode="bilinear"))


def average_over_fov(values, fov_fractions):
    return (values * fov_fractions).mean((2, 3), keepdim=True) / (fov_fractions.mean((2, 3), keepdim=True) + 1e-6)


def smooth_cells(values):
    return values + functional.avg_pool2d(values, 3, stride=1, padding=1)

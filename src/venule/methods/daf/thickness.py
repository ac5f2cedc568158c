"""The segment-level loss of section 3.3, which weights each vessel segment by the error in its thickness."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from venule.arrays import Array, Mask
from venule.graph.skeleton import extract_skeleton_paths

CANDIDATE_LENGTHS_PX = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
MAX_THICKNESS_DEVIATION_PX = 0.5
"""The largest mean deviation of thickness within a segment."""
MEASURED_LABEL_COUNT = 8
MAX_SEGMENT_COUNT = 2**15
"""A fixed count avoids reading the largest id from a GPU, which would synchronise it."""


@dataclass(frozen=True)
class ThicknessSegmenter:
    """Splits a label's vessels into the segments that the loss weights. Both fields are in pixels."""

    max_length: int
    search_radius: float

    @classmethod
    def fit(cls, labels: Sequence[Mask]) -> Self:
        """Choose the longest segments of near-constant thickness in `labels`, and the widest vessel's radius."""
        measured = labels[:: max(1, len(labels) // MEASURED_LABEL_COUNT)]
        radii = [path[:, 2] for label in measured for path in extract_skeleton_paths(label)]

        def compute_deviation(length: int) -> float:
            return (
                2
                * np.concatenate(
                    [np.abs(segment - segment.mean()) for path in radii for segment in _split_path(path, length)]
                ).mean()
            )

        max_length = next(
            (length for length in CANDIDATE_LENGTHS_PX[::-1] if compute_deviation(length) < MAX_THICKNESS_DEVIATION_PX),
            CANDIDATE_LENGTHS_PX[0],
        )
        return cls(max_length, float(max(path.max() for path in radii)))

    def label_segments(self, label: Mask) -> Array:
        """Return the id of each pixel's nearest segment of `label`, negated beyond `search_radius`."""
        segments = [
            segment
            for path in extract_skeleton_paths(label)
            for segment in _split_path(np.rint(path).astype(int), self.max_length)
        ]
        segment_ids = np.zeros(label.shape, np.int32)
        for segment_id, segment in enumerate(segments, start=1):
            segment_ids[segment[:, 1], segment[:, 0]] = segment_id
        if not segments:
            return segment_ids
        distance, nearest = distance_transform_edt(segment_ids == 0, return_indices=True)
        return np.where(distance <= self.search_radius, 1, -1).astype(np.int32) * segment_ids[tuple(nearest)]


def compute_thickness_loss(logits: Tensor, targets: Tensor, weights: Tensor, segments: Tensor) -> Tensor:
    """Return the loss of equation 9. `segments` is from `label_segments`, in the shape of `targets`."""
    errors = (logits.sigmoid() - targets).abs() * compute_weight_matrix(logits > 0, targets > 0.5, segments)
    return (errors * weights).sum() / weights.sum().clamp(min=1)


def compute_weight_matrix(predicted: Tensor, truth: Tensor, segments: Tensor) -> Tensor:
    """Return the weights of equations 6 to 8: 1, plus the segment's mismatch ratio at predicted pixels near one."""
    segment_ids = (segments.abs().long() % MAX_SEGMENT_COUNT).flatten(2)
    searched = (predicted & (segments > 0)).flatten(2).float()
    # Both thicknesses are areas over the same length, which cancels.
    true_area, predicted_area = (
        mask.new_zeros(*mask.shape[:2], MAX_SEGMENT_COUNT).scatter_add_(2, segment_ids, mask)
        for mask in (truth.flatten(2).float(), searched)
    )
    mismatch = (predicted_area - true_area).abs() / true_area.clamp(min=1) * (true_area > 0)
    return (1 + mismatch.gather(2, segment_ids) * searched).view(predicted.shape)


def _split_path(path: Array, length: int) -> list[Array]:
    return np.array_split(path, -(-len(path) // length))

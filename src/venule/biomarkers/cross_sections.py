"""Sample lines across vessels, and which of their samples are clear of other vessels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from venule.arrays import Array, Mask
from venule.graph.curves import sample_image

PROFILE_SAMPLE_COUNT = 41
VESSEL_CODE, OUTSIDE_FOV_CODE = 100, 255
"""The values of a map whose background is 0, so that one interpolation finds both obstacles."""
MAX_OBSTRUCTED_FRACTION = 0.2
"""A sample of the averaged profile is ignored if this fraction of the sections meet an obstacle there."""


@dataclass(frozen=True, eq=False)
class CrossSections:
    """The cross-sections of vessel windows. Each window's sections are averaged into one profile.

    Attributes:
        is_usable: For each input window, whether at least half of its sections are clear. The other arrays hold only
            the usable windows.
        points: The sample coordinates, (windows, sections, samples, 2).
        section_weights: Each section's weight in the average, (windows, 1, sections).
        weights: Each sample's weight in the fit, (windows, samples). It is 0 on another vessel or outside the FOV.
        radii: The mask's half width, (windows,).
        half_lengths: Half the length of a section, (windows,).
    """

    is_usable: Mask
    points: Array
    section_weights: Array
    weights: Array
    radii: Array
    half_lengths: Array

    @classmethod
    def from_windows(cls, centres: Array, radii: Array, mask: Mask, fov_mask: Mask) -> Self:
        """Place a section across the centreline at each point of each window.

        Args:
            centres: The centreline points, (windows, sections, 2).
            radii: The mask's half width in each window.
            mask: The mask of all vessels, (rows, columns).
            fov_mask: The FOV mask, (rows, columns).
        """
        complex_centres = centres[..., 0] + np.complex64(1j) * centres[..., 1]
        tangents = np.gradient(complex_centres, axis=1)
        normals = np.complex64(-1j) * tangents / np.maximum(np.abs(tangents), 1e-9)
        half_lengths = 1.7 * radii + 5
        offsets = half_lengths[:, None] * np.linspace(-1, 1, PROFILE_SAMPLE_COUNT, dtype=np.float32)
        points = (complex_centres[..., None] + normals[..., None] * offsets[:, None])[..., None].view(np.float32)

        code_map = np.where(fov_mask, mask * np.uint8(VESSEL_CODE), np.uint8(OUTSIDE_FOV_CODE))
        codes = sample_image(np.pad(code_map, 1, constant_values=OUTSIDE_FOV_CODE), points + 1)
        wall_distances, radius = (np.abs(offsets) - radii[:, None])[:, None], radii[:, None, None]
        # The mask's own edge may lie slightly beyond the mean wall, and the fit needs some background past that.
        wall_tolerance, min_clearance = 1.5 + 0.1 * radius, 3.5 + 0.2 * radius
        is_other_vessel = (codes > VESSEL_CODE // 2) & (wall_distances > wall_tolerance)
        is_obstacle = is_other_vessel | (codes > 3 * VESSEL_CODE // 2)
        is_clear = np.logical_not((is_obstacle & (wall_distances < min_clearance)).any(axis=2))
        is_usable = is_clear.sum(axis=1) >= centres.shape[1] // 2
        is_clear = is_clear[is_usable]
        section_weights = (is_clear / is_clear.sum(axis=1, keepdims=True)).astype(np.float32)[:, None]
        weights = (section_weights @ is_obstacle[is_usable].astype(np.float32))[:, 0] < MAX_OBSTRUCTED_FRACTION
        return cls(is_usable, points[is_usable], section_weights, weights, radii[is_usable], half_lengths[is_usable])

    def average_profiles(self, values: Array) -> Array:
        """Average an image's `values` at `points`, (windows, sections, samples), into (windows, samples)."""
        return (self.section_weights @ values.astype(np.float32))[:, 0]

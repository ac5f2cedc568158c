"""The geometry of the phantom that the review tests edit: 14 spokes around a disc at (512, 512)."""

from tests import phantoms

ARTERY_WIDTHS, VEIN_WIDTHS = [6, 7, 8, 9, 10, 16, 5], [9, 10, 11, 12, 14, 15, 6]
NARROW_ARTERY, WIDEST_ARTERY, WIDEST_VEIN = 0, 10, 11
"""Indices of spokes."""
FOVEA = (840, 540)


def get_spoke_point(spoke_index, distance=250):
    """[x, y] on a spoke's centreline, `distance` pixels from the disc's centre."""
    return phantoms.build_line((512, 512), 7 + 360 * spoke_index / 14, distance)[-1].tolist()

"""Morphological thinning (Guo and Hall, 1989).

The result equals that of `skimage.morphology.thin`, which scans the whole image in every iteration. This visits only
the remaining foreground, and vessels cover a tenth of an image.
"""

import numpy as np

from venule.arrays import Mask

NEIGHBOUR_OFFSETS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))
"""As (row, column), anticlockwise from the east."""


def _build_deletion_table() -> Mask:
    """Return (2, 256): for each sub-iteration and neighbourhood code, whether the pixel is deleted."""
    x = (np.arange(256) >> np.arange(9)[:, None] % 8 & 1).astype(bool)
    sides, corners, next_sides = x[0:8:2], x[1:8:2], x[2::2]
    is_simple = (~sides & (corners | next_sides)).sum(axis=0) == 1
    pair_count = np.minimum((sides | corners).sum(axis=0), (corners | next_sides).sum(axis=0))
    matches_direction = [~((x[1] | x[2] | ~x[7]) & x[0]), ~((x[5] | x[6] | ~x[3]) & x[4])]
    return is_simple & (pair_count >= 2) & (pair_count <= 3) & np.array(matches_direction)


DELETION_TABLE = _build_deletion_table()


def thin_mask(mask: Mask) -> Mask:
    """Return the skeleton of `mask`, (rows, columns), which is one pixel wide and has the same topology."""
    padded = np.pad(mask, 1)
    flat, offsets = padded.ravel(), [row * padded.shape[1] + column for row, column in NEIGHBOUR_OFFSETS]
    remaining = np.flatnonzero(flat)
    # A pixel's code has one bit for each neighbour, and is updated as neighbours are deleted.
    codes = np.zeros(flat.size, np.uint8)
    for bit, offset in enumerate(offsets):
        codes[remaining - offset] |= np.uint8(1 << bit)
    subiteration, unchanged_count = 0, 0
    while unchanged_count < 2:
        is_deleted = DELETION_TABLE[subiteration][codes[remaining]]
        deleted, remaining = remaining[is_deleted], remaining[~is_deleted]
        flat[deleted] = False
        for bit, offset in enumerate(offsets):
            codes[deleted - offset] ^= np.uint8(1 << bit)
        subiteration, unchanged_count = 1 - subiteration, 0 if len(deleted) else unchanged_count + 1
    return padded[1:-1, 1:-1].copy()

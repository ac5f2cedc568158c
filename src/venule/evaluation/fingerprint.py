"""Recognise an image that was renamed, resized, re-encoded, mirrored or rotated.

A fingerprint has one bit for each point of a polar grid over the FOV: whether the point is brighter than its
neighbourhood. It can also match another image of the same eye, so it is stored beside a model file and never in it.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from venule.arrays import Array, Mask, UInt8Array
from venule.filesystem import write_bytes_atomically
from venule.filters.contrast import flatten_illumination
from venule.imaging.fov import FieldOfView
from venule.imaging.working_grid import WorkingGrid
from venule.models.predictors import Predictor

RING_COUNT, SPOKE_COUNT = 12, 96
GRID_SIZE = 256
FILE_SUFFIX = ".fingerprints"
MIN_MATCH_SIMILARITY = 0.5
"""The correlation above which two fingerprints count as the same image."""


def compute_fingerprint(pixels: UInt8Array, fov: FieldOfView) -> str:
    """Return the fingerprint of RGB `pixels` (rows, columns, 3) as hexadecimal text."""
    grid = WorkingGrid(fov, GRID_SIZE)
    green = flatten_illumination(grid.resample_to_grid(pixels), grid.fov_mask)[..., 1]
    detail = cv2.GaussianBlur(green, (0, 0), 2.5) - cv2.GaussianBlur(green, (0, 0), 5)
    left, top, width, height = cv2.boundingRect(grid.fov_mask.view(np.uint8))
    radii = np.linspace(0.1, 0.42, RING_COUNT)[:, None]
    angles = np.linspace(0, 2 * np.pi, SPOKE_COUNT, endpoint=False)
    x = left + (width - 1) * (0.5 + radii * np.cos(angles))
    y = top + (height - 1) * (0.5 + radii * np.sin(angles))
    polar = cv2.remap(detail, x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR)
    return np.packbits(polar > np.median(polar, axis=1, keepdims=True)).tobytes().hex()


def load_fingerprints(model: Predictor) -> list[str]:
    """Return the fingerprints of the images that trained or validated `model` or a model that it started from.

    The list is empty for a model file that was copied out of its training run.
    """
    path = model.path.with_suffix(FILE_SUFFIX)
    return path.read_text(encoding="ascii").split() if path.is_file() else model.card.fingerprints


def save_fingerprints(fingerprints: Sequence[str], model_path: Path) -> None:
    """Write `fingerprints` beside `model_path`, one for each line and without duplicates."""
    write_bytes_atomically(
        model_path.with_suffix(FILE_SUFFIX), "\n".join([*dict.fromkeys(fingerprints), ""]).encode("ascii")
    )


class FingerprintIndex:
    """A set of fingerprints that can be searched by similarity."""

    def __init__(self, fingerprints: Sequence[str]) -> None:
        signs = [_decode_signs(text) for text in fingerprints]
        self._signs = np.array(signs, np.float32).reshape(len(signs), RING_COUNT * SPOKE_COUNT)

    def compute_similarities(self, fingerprint: str) -> Array:
        """Return the correlation with each indexed fingerprint, maximised over rotations and flips."""
        signs = _decode_signs(fingerprint)
        rotations = (np.arange(SPOKE_COUNT)[:, None] + np.arange(SPOKE_COUNT)) % SPOKE_COUNT
        orientations = np.stack([signs, signs[:, ::-1]])[..., rotations].swapaxes(1, 2)
        return (self._signs @ np.reshape(orientations, (2 * SPOKE_COUNT, -1)).T).max(axis=1) / signs.size

    def find_matches(self, fingerprint: str) -> Mask:
        """Return, for each indexed fingerprint, whether it is of the same image as `fingerprint`."""
        return self.compute_similarities(fingerprint) > MIN_MATCH_SIMILARITY


def _decode_signs(fingerprint: str) -> Array:
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(fingerprint), np.uint8))
    return (2 * bits.astype(np.float32) - 1).reshape(RING_COUNT, SPOKE_COUNT)

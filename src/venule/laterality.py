"""Laterality: which eye an image shows."""

from typing import NamedTuple

EYE_NAMES = {"L": ("l", "left", "os", "le", "lefteye"), "R": ("r", "right", "od", "re", "righteye")}


class StatedLaterality(NamedTuple):
    """A stated laterality: `eye` is `L` or `R`, and `source` is its origin, such as `manifest` or `dicom`."""

    eye: str
    source: str


def parse_laterality(text: str) -> str | None:
    """Return `L` or `R` for a name such as `left`, `O.D.` or `Right eye (OD)`, or None if it is not recognised."""
    # A name in brackets counts only if it agrees with the name before it.
    names = ("".join(filter(str.isalnum, part)) for part in text.lower().split("("))
    eyes = {next((eye for eye, aliases in EYE_NAMES.items() if name in aliases), None) for name in names if name}
    return eyes.pop() if len(eyes) == 1 else None

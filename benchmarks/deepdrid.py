"""The graded images of DeepDRiD at full size: two fields of each eye."""

import csv
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import get_dataset_path


class GradedImage(NamedTuple):
    """Clarity runs from 1 to 10 (best), artefact from 0 (none) to 10, and retinopathy from 0 to 4."""

    path: Path
    clarity: int
    artefact: int
    retinopathy: int

    @property
    def patient(self):
        return int(self.path.stem.partition("_")[0])

    @property
    def is_clear(self):
        return self.clarity >= 8 and self.artefact <= 4

    @property
    def is_ungradable(self):
        return self.clarity <= 4 or self.artefact >= 8


def load_graded_images(split):
    """List the images of `split`, `training` or `validation`, sorted by name."""
    directory = get_dataset_path("DeepDRiD-full") / split
    rows = csv.DictReader((directory / "grades.csv").read_text("utf-8-sig").splitlines())
    return sorted(
        GradedImage(
            directory / "images" / f"{row['image_id']}.jpg",
            int(row["Clarity"]),
            int(row["Artifact"]),
            int(float(row["left_eye_DR_Level"] or row["right_eye_DR_Level"])),
        )
        for row in rows
    )


def group_by_eye(images):
    """Return a list of the sorted `images` for each eye."""
    return [list(group) for _, group in groupby(images, key=lambda image: image.path.stem[:-1])]

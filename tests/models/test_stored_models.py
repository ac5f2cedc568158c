"""A stored model gives the mask that its own release gave. The archive has each release's `fast`, with its masks."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import venule
from venule.arrays import compute_dice
from venule.models.predictors import open_model

ARCHIVE = Path(__file__).parents[1] / "stored" / "pruning-models.zip"
REGIONS = {"whole": np.s_[:], "crop": np.s_[200:420, 40:300]}


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_a_pruning_model_gives_the_mask_of_its_release(release, region, retina, tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    assert open_model(tmp_path / release).card.prune
    image = cv2.resize(retina, (640, 640), interpolation=cv2.INTER_AREA)[REGIONS[region]]
    actual = venule.segment(np.ascontiguousarray(image), tmp_path / release).mask
    with Image.open(tmp_path / release / f"{region}.png") as expected:
        # Rounding in resampling and in int8 moves single edge pixels, and no more.
        assert compute_dice(actual, np.asarray(expected)) > 0.99
        assert actual.sum() == pytest.approx(np.asarray(expected).sum(), rel=0.005)

import os
from pathlib import Path

import pytest
from hypothesis import settings
from PIL import Image
from skimage import data

import venule
from venule.imaging.resampling import limit_image_size, resize_image

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def retina():
    """A fundus photograph of a left eye, 1411 x 1411 pixels."""
    return data.retina()


@pytest.fixture(scope="session")
def small_retina(retina):
    """The retina at 560 x 520 pixels: it is not square, so that a rotation changes its shape."""
    return limit_image_size(retina, 560)[20:-20].copy()


@pytest.fixture(scope="session")
def small_mask(small_retina):
    return venule.segment(small_retina).mask


@pytest.fixture
def write_images(tmp_path, small_retina):
    """A function that saves `small_retina` under each of its arguments in one directory, and returns that."""

    def save_images(*names):
        for name in names:
            path = tmp_path / "photos" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(small_retina).save(path, "PNG" if name.endswith(".png") else "JPEG", quality=95)
        return tmp_path / "photos"

    return save_images


@pytest.fixture(scope="session")
def labelled_dataset(tmp_path_factory, small_retina, small_mask):
    """A dataset of eight labelled crops of `small_retina`, named as both eyes of four subjects."""
    root = tmp_path_factory.mktemp("data") / "own"
    for index in range(8):
        top, left = 70 + 120 * (index // 3), 80 + 120 * (index % 3)
        name, split = f"p{index // 2}_{'LR'[index % 2]}.png", "test" if index > 5 else "train"
        for directory, pixels in (("images", small_retina), ("labels", small_mask.view("u1") * 255)):
            (root / split / directory).mkdir(parents=True, exist_ok=True)
            crop = resize_image(pixels[top : top + 150, left : left + 150], (128, 128))
            Image.fromarray(crop).save(root / split / directory / name)
    return root


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("VENULE_DATA"):
        pytest.skip("needs the public datasets: set VENULE_DATA to their directory")
    return Path(os.environ["VENULE_DATA"]).resolve()

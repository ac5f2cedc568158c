import shutil

import numpy as np
import pytest
from PIL import Image

from tests.cli_helpers import read_csv_rows, read_pixels, run_cli
from venule import evaluate, measure


def read_summary(output_directory, source="prediction"):
    return {
        row["score"]: row["value"] for row in read_csv_rows(output_directory / "summary.csv") if row["source"] == source
    }


@pytest.fixture
def dataset(write_images, small_mask):
    directory = write_images("images/a.png")
    (directory / "labels").mkdir()
    Image.fromarray(small_mask).save(directory / "labels/a.png")
    return directory


def test_model_and_its_output_directory_have_equal_scores(dataset, tmp_path):
    run_cli("segment", dataset / "images", "-o", tmp_path / "masks", "--probability")
    for source in (["--model", "venule"], ["--predictions", tmp_path / "masks"]):
        run_cli("evaluate", "--data", dataset, *source, "-o", tmp_path / "scores")
        assert [float(value) for value in read_summary(tmp_path / "scores").values()] == pytest.approx(
            [1] * 14, abs=1e-3
        )
    assert read_pixels(tmp_path / "scores/roc.png").shape[0] > 100
    assert set(np.unique(read_pixels(tmp_path / "scores/errors/a.png"))) == {0, 255}


@pytest.mark.parametrize("encoding", ["mask", "8 bits", "16 bits", "npy"])
def test_predictions_are_read_in_each_encoding(dataset, tmp_path, small_mask, encoding):
    predicted = small_mask & (np.arange(560) < 200)
    probability = 0.1 + 0.6 * predicted + 0.2 * np.random.default_rng(0).random(predicted.shape)
    (directory := tmp_path / "predictions").mkdir()
    if encoding == "npy":
        np.save(directory / "a.npy", probability)
    else:
        values = {"mask": predicted, "8 bits": np.uint8(probability * 255), "16 bits": np.uint16(probability * 65535)}
        Image.fromarray(values[encoding]).save(directory / "a_pred.png")
    run_cli("evaluate", "--data", dataset, "--predictions", directory, "-o", tmp_path / "scores")
    scores = read_summary(tmp_path / "scores")
    assert float(scores["sensitivity"]) == pytest.approx(predicted.sum() / small_mask.sum(), abs=1e-3)
    assert scores["precision"] == "1"
    assert (scores["roc_auc"] == "") == (encoding == "mask")


@pytest.mark.parametrize(
    ("name", "files", "split", "dice"),
    [
        ("DRIVE", "*_manual2.*", "test", 0.788),
        ("CHASE_DB1", "*_2ndHO.*", "all", 0.777),
        ("STARE", "*.vk.*", "all", 0.740),
    ],
)
def test_second_observers_have_their_published_dice(public_data, tmp_path, name, files, split, dice):
    for path in (public_data / name).rglob(files):
        shutil.copy(path, tmp_path)
    run_cli("evaluate", "--data", public_data / name, "--predictions", tmp_path, "--split", split, "-o", tmp_path / "s")
    for source in ("prediction", "second observer"):
        assert float(read_summary(tmp_path / "s", source)["dice"]) == pytest.approx(dice, abs=0.001)


def test_resized_and_flipped_training_image_is_refused(public_data, tmp_path):
    for role, source in (("images", "images/24_training.tif"), ("labels", "1st_manual/24_manual1.gif")):
        (tmp_path / role).mkdir()
        with Image.open(public_data / "DRIVE/training" / source) as image:
            image.convert("RGB").resize((512, 512)).transpose(Image.FLIP_LEFT_RIGHT).save(tmp_path / role / "new.jpg")
    assert "was trained on" in run_cli("evaluate", "--data", tmp_path, "--model", "venule", expected_status=2).stderr


def test_predictions_are_resized_only_on_request(dataset, tmp_path, small_mask):
    (directory := tmp_path / "predictions").mkdir()
    Image.fromarray(small_mask).resize((1120, 1040)).save(directory / "a.png")
    assert "--resize" in run_cli("evaluate", "--data", dataset, "--predictions", directory, expected_status=2).stderr
    assert evaluate(dataset, predictions=directory, resize=True)["dice"].value == 1


def test_artery_vein_scores_ignore_the_colour_convention(write_images, small_retina, tmp_path):
    eye, root = measure(small_retina), write_images("images/a.png")
    rrwnet = np.dstack([eye.artery, eye.vein, eye.vessels.mask]) * np.uint8(255)
    for directory, mask in ((root / "av", np.uint8(eye.artery + 2 * eye.vein)), (tmp_path / "predictions", rrwnet)):
        directory.mkdir()
        Image.fromarray(mask).save(directory / "a.png")
    scores = evaluate(root, predictions=tmp_path / "predictions", task="artery-vein")
    assert (scores["artery_dice"].value, scores["vein_dice"].value) == (1, 1)

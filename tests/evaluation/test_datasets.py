import gzip
import shutil

import numpy as np
import pytest
from PIL import Image

import venule
from venule import UsageError
from venule.evaluation.datasets import load_examples
from venule.training.holdout import split_validation_samples
from venule.training.preparation import prepare_samples
from venule.training.recipe_resolution import load_recipe


@pytest.fixture
def round_trip_label(write_images):
    """Save a label for one image, and read it back as training would."""

    def save_and_load(pixels, name="Labels/Eye1_mask.png"):
        directory = write_images("Images/eye1.jpg")
        (directory / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(directory / name, quality=90)
        (example,) = load_examples(directory, "train")
        return example.load_image().get_label("vessels")

    return save_and_load


@pytest.mark.parametrize(
    ("foreground", "name"), [(1, "labels/eye1.png"), (255, "masks/EYE1_gt.gif"), (255, "manual/eye1.jpg")]
)
def test_label_is_read_in_any_format_and_letter_case(round_trip_label, small_mask, foreground, name):
    assert np.array_equal(round_trip_label(small_mask * np.uint8(foreground), name), small_mask)


def test_invalid_label_error_names_the_file(round_trip_label, small_mask):
    for label, message in ((small_mask & False, "empty"), (small_mask[1:], "560 x 519"), (~small_mask, "mostly white")):
        with pytest.raises(UsageError, match=f"Eye1_mask.png is {message}"):
            round_trip_label(label)


def test_all_invalid_labels_are_reported_together(write_images, small_mask, tmp_path):
    (labels := write_images(*(f"images/{name}.jpg" for name in "abcd")) / "labels").mkdir()
    for name, label in (("a", small_mask), ("c", small_mask[::-1, ::-1]), ("d", small_mask[1:])):
        Image.fromarray(label).save(labels / f"{name}.png")
    pattern = r"(?s)3 images.*b\.jpg has no label.*c\.png does not lie on.*d\.png is 560 x 519"
    for call in (
        lambda: venule.train("unet", labels.parent, tmp_path / "run"),
        lambda: venule.evaluate(labels.parent, "venule"),
    ):
        with pytest.raises(UsageError, match=pattern):
            call()


def test_val_directory_is_held_out_and_is_not_the_test_split(labelled_dataset, tmp_path):
    shutil.copytree(labelled_dataset, root := tmp_path / "data")
    (root / "test").rename(root / "val")
    recipe = load_recipe("unet", "cpu")
    training, held_out = split_validation_samples(prepare_samples(load_examples(root, "train"), recipe)[0], recipe)
    assert (len(training), [sample.example.name for sample in held_out]) == (6, ["p3_L", "p3_R"])
    with pytest.raises(UsageError, match="--split val"):
        load_examples(root, "test")


def test_centre_table_is_found_despite_letter_case_and_symlink_cycles(write_images):
    root = write_images("images/a.jpg")
    (root / "Centres.CSV").write_text("Image,Disc X,Disc Y,Fovea X,Fovea Y\nimages/a.jpg,90,230,280,260\n")
    for name, target in (("images/back", root), ("again", root / "images"), ("up", root.parent)):
        (root / name).symlink_to(target)
    (example,) = load_examples(root, "train", ["fovea"])
    assert (example.path, example.centres.fovea) == (root / "images/a.jpg", (280, 260))


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [
        ("DRIVE", 20, 20),
        ("CHASE_DB1", 20, 8),
        ("STARE", 10, 10),
        ("HRF", 15, 30),
        ("Retina-Blood-Vessel", 4, 20),
        ("LES-AV", 11, 11),
    ],
)
def test_public_dataset_is_recognised_under_any_directory_name(public_data, tmp_path, name, train, test):
    shutil.copytree(public_data / name, tmp_path / "download", copy_function=lambda source, to: open(to, "w").close())  # noqa: PTH123
    assert [len(load_examples(tmp_path / "download", split)) for split in ("train", "test")] == [train, test]


def test_stare_is_read_gzipped_without_fov_masks(public_data, tmp_path):
    for path in (public_data / "STARE").rglob("im0001*.ppm"):
        (tmp_path / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    (example,) = load_examples(tmp_path, "train")
    assert example.dataset == "STARE"
    assert example.load_image().get_label("vessels").mean() == pytest.approx(0.08, abs=0.01)


def test_subject_table_groups_the_visits_of_one_participant(labelled_dataset, tmp_path):
    shutil.copytree(labelled_dataset / "train", tmp_path / "labels")
    (tmp_path / "labels/subjects.csv").write_text("Image;Subject\nimages/p0_L.png;A\nimages\\p1_R.png;A\n")
    subjects = {example.name: example.subject for example in load_examples(tmp_path / "labels", "train")}
    assert subjects["p0_L"] == subjects["p1_R"] != subjects["p2_L"] == subjects["p2_R"]


def test_fives_is_read_as_published_without_its_faulty_training_images(tmp_path):
    for split, name in (("train", "1_A"), ("train", "174_D"), ("train", "447_G"), ("test", "1_A"), ("test", "174_N")):
        for directory in ("Original", "Ground truth"):
            (tmp_path / split / directory).mkdir(parents=True, exist_ok=True)
            (tmp_path / split / directory / f"{name}.png").touch()
    examples = load_examples(tmp_path, None)
    assert [(example.dataset, example.split, example.name) for example in examples] == [
        ("FIVES", "test", "174_N"),
        ("FIVES", "test", "1_A"),
        ("FIVES", "train", "1_A"),
    ]
    assert all(example.files["vessels"].parts[-3] == example.split for example in examples)

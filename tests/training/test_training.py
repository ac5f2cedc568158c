import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.cli_helpers import read_csv_rows, read_pixels, run_cli
from venule import measure
from venule.arrays import compute_dice
from venule.errors import StoppedError, UsageError
from venule.evaluation.datasets import load_examples
from venule.evaluation.fingerprint import load_fingerprints
from venule.filters.morphology import estimate_trunk_width
from venule.imaging.masks import render_artery_vein_mask
from venule.models.predictors import open_model
from venule.training import loop
from venule.training.checkpoint import read_progress
from venule.training.recipe import Recipe
from venule.training.recipe_resolution import RecipeRequest, load_recipe
from venule.training.run import CHECKPOINT_FILENAME
from venule.training.stages import train
from venule.training.validation import THRESHOLD_CANDIDATES, ValidationResult, average_curves, choose_threshold

FIRST_STAGE_COLOUR, SECOND_STAGE_COLOUR = (31, 119, 180), (255, 127, 14)


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory, labelled_dataset, tiny_recipe):
    directory = tmp_path_factory.mktemp("runs") / "run"
    train("venule", [labelled_dataset], directory, recipe=str(tiny_recipe))
    return directory


def test_run_reduces_the_loss_and_holds_out_whole_subjects(trained_run):
    history = read_progress(trained_run / CHECKPOINT_FILENAME).history
    assert history[-1]["loss"] < history[0]["loss"]
    assert open_model(trained_run).card.validation_dice == max(entry["dice"] for entry in history) > 0.35
    uses = {(row["photograph"][:2], row["use"]) for row in read_csv_rows(trained_run / "split.csv")}
    assert sorted(subject for subject, _ in uses) == ["p0", "p1", "p2"]
    assert {use for _, use in uses} == {"training", "validation"}
    is_curve = (read_pixels(trained_run / "curves.png")[..., :3] == FIRST_STAGE_COLOUR).all(axis=2)
    assert all(half.sum() > 100 for half in np.array_split(is_curve, 2, axis=1))  # the loss, and Dice


def test_run_is_usable_as_a_model_and_is_not_scored_on_its_training_images(trained_run, labelled_dataset, tmp_path):
    run_cli("segment", labelled_dataset / "test/images", "-o", tmp_path, "--model", trained_run)
    assert "2 images" in run_cli("evaluate", "--data", labelled_dataset, "--model", trained_run).stdout
    assert (
        "was trained on"
        in run_cli(
            "evaluate", "--data", labelled_dataset, "--model", trained_run, "--split", "all", expected_status=2
        ).stderr
    )


def test_model_files_hold_no_fingerprint_or_image_name(trained_run):
    fingerprints = load_fingerprints(open_model(trained_run))
    image_names = [row["photograph"].removesuffix(".png") for row in read_csv_rows(trained_run / "split.csv")]
    assert len(fingerprints) == len(image_names) == 6
    for name in ("model.onnx", "model.safetensors"):
        content = (trained_run / name).read_bytes()
        assert [text for text in (*fingerprints, *image_names) if text.encode() in content] == []


def test_a_stopped_run_resumes_to_the_same_weights_even_with_loaders(
    trained_run, labelled_dataset, tiny_recipe, tmp_path
):
    def interrupt(progress):
        if progress.step == 33:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("venule", [labelled_dataset], tmp_path, recipe=str(tiny_recipe), on_step=interrupt)
    with pytest.raises(UsageError, match=r"other settings \(seed\)"):
        train("venule", [labelled_dataset], tmp_path, recipe=str(tiny_recipe), changes={"seed": 1})
    steps = []
    train(
        "venule",
        [labelled_dataset],
        tmp_path,
        recipe=str(tiny_recipe),
        on_step=lambda progress: steps.append(progress.step),
        loaders=2,
    )
    assert steps == list(range(21, 61))
    torch.testing.assert_close(
        *(load_file(directory / "model.safetensors") for directory in (tmp_path, trained_run)), rtol=0, atol=0
    )


def test_two_processes_train_one_model(trained_run, labelled_dataset, tiny_recipe, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = ["-m", "venule", "train", "venule", "--data", labelled_dataset, "-o", tmp_path, "--recipe", tiny_recipe]
    process = subprocess.run([*launch, f"--master-port={port}", *command], capture_output=True, text=True, timeout=280)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("Kept step") == 1
    alone, together = (read_progress(directory / CHECKPOINT_FILENAME).history for directory in (trained_run, tmp_path))
    assert together[-1]["loss"] != alone[-1]["loss"]
    assert together[-1]["dice"] > 0.4


def test_fine_tuning_starts_from_the_shipped_model(labelled_dataset, tmp_path):
    (tmp_path / "small.toml").write_text("working_size = 384\nbatch = 2\n")
    options = ["--init", "venule", "--steps", "2", "--recipe", tmp_path / "small.toml"]
    run_cli("train", "venule", "--data", labelled_dataset / "train", labelled_dataset, "-o", tmp_path / "run", *options)
    card, shipped = open_model(tmp_path / "run").card, open_model("venule").card
    assert card.validation_dice > 0.75
    assert card.training_data == [*shipped.training_data, "own"]
    labels = (example.load_image().get_label("vessels") for example in load_examples(labelled_dataset, "train"))
    diagonal = 128 * 2**0.5  # a square FOV's diameter
    assert card.widest_trunks == pytest.approx(max(map(estimate_trunk_width, labels)) * 384 / diagonal, rel=0.1)
    assert (card.recipe["network"], card.prune) == (shipped.recipe["network"], True)
    assert set(load_fingerprints(open_model(tmp_path / "run"))) > set(load_fingerprints(open_model("venule")))


def test_arteries_and_veins_are_fine_tuned_with_the_shipped_models_hints(small_retina, tmp_path):
    measurement = measure(small_retina)
    class_mask = render_artery_vein_mask(measurement.vessels.mask, measurement.artery, measurement.vein)
    for split, part in (("train", np.s_[:]), ("val", np.s_[80:420, 50:390])):
        for directory, pixels in (("images", small_retina), ("av", class_mask)):
            (tmp_path / "own" / split / directory).mkdir(parents=True)
            Image.fromarray(pixels[part]).save(tmp_path / "own" / split / directory / f"{split}.png")
    changes = {"steps": 2, "batch": 1, "int8": False}
    card = train("artery-vein", [tmp_path / "own"], tmp_path / "run", init="artery-vein", changes=changes)
    assert card.hints
    assert compute_dice(measure(small_retina, artery_vein_model=tmp_path / "run").artery, measurement.artery) > 0.95


def test_resume_does_not_need_the_initial_model(trained_run, labelled_dataset, tiny_recipe, tmp_path):
    def interrupt(progress):
        if progress.step == 25:
            raise KeyboardInterrupt

    shutil.copytree(trained_run, first := tmp_path / "first")
    with pytest.raises(KeyboardInterrupt):
        train("venule", [labelled_dataset], tmp_path / "run", recipe=str(tiny_recipe), init=first, on_step=interrupt)
    shutil.rmtree(first)
    train("venule", [labelled_dataset], tmp_path / "run", recipe=str(tiny_recipe), init=first)
    assert load_fingerprints(open_model(tmp_path / "run")) == load_fingerprints(open_model(trained_run)) != []


def test_fine_tuning_never_exports_a_model_that_validates_worse(trained_run, labelled_dataset, tiny_recipe, tmp_path):
    (harmful := tmp_path / "harmful.toml").write_text(
        tiny_recipe.read_text().replace("60", "3") + "learning_rate = 0.5"
    )
    stdout = run_cli(
        "train",
        "venule",
        "--data",
        labelled_dataset,
        "-o",
        tmp_path / "run",
        "--init",
        trained_run,
        "--recipe",
        harmful,
    ).stdout
    initial_dice = f"{open_model(trained_run).card.validation_dice:.4f}"
    assert f"Kept step 0, with validation Dice {initial_dice}, against {initial_dice} at the start" in stdout
    torch.testing.assert_close(
        *(load_file(directory / "model.safetensors") for directory in (tmp_path / "run", trained_run))
    )


@pytest.mark.parametrize(("image_count", "expected"), [(1, 0.44), (4, 0.35), (400, 0.2)])
def test_threshold_is_shrunk_towards_one_half(image_count, expected):
    lowest_is_best = np.linspace(0.8, 0.6, len(THRESHOLD_CANDIDATES))
    assert choose_threshold(lowest_is_best, image_count) == expected


def test_validation_weights_each_dataset_by_the_square_root_of_its_size():
    rows = [("large", np.array([1.0]))] * 81 + [("small", np.array([0.0]))]
    assert average_curves(rows) == pytest.approx([0.9])


@pytest.mark.parametrize(("gain", "is_moved"), [(0.0005, False), (0.002, True)])
def test_initial_threshold_changes_only_for_the_minimum_gain(
    trained_run, labelled_dataset, tiny_recipe, tmp_path, monkeypatch, gain, is_moved
):
    first = ValidationResult(
        0.8 + gain, {"vessels": 0.21}, False, curves={"vessels": np.full(len(THRESHOLD_CANDIDATES), 0.8)}
    )
    scores = iter([first, ValidationResult(0.5, {"vessels": 0.5}, False)])
    monkeypatch.setattr(loop, "validate_network", lambda *_: next(scores))
    card = train(
        "venule", [labelled_dataset], tmp_path, recipe=str(tiny_recipe), init=trained_run, changes={"steps": 1}
    )
    assert card.thresholds == (first.thresholds if is_moved else open_model(trained_run).card.thresholds)


def test_stages_follow_one_another_and_resume(labelled_dataset, tiny_recipe, write_images, tmp_path):
    def interrupt(progress):
        if progress.setup["seed"] == 1 and progress.step == 10:
            raise KeyboardInterrupt

    (recipe := tmp_path / "staged.toml").write_text(
        tiny_recipe.read_text() + "[[stages]]\n[[stages]]\nsteps = 20\nseed = 1\n"
    )
    options = {"recipe": str(recipe), "unlabelled": [write_images("a.png")]}
    with pytest.raises(KeyboardInterrupt):
        train("venule", [labelled_dataset], tmp_path / "run", on_step=interrupt, **options)
    steps = []
    card = train(
        "venule", [labelled_dataset], tmp_path / "run", on_step=lambda progress: steps.append(progress.step), **options
    )
    first = open_model(tmp_path / "run/stage-1").card
    assert (steps, card.recipe["steps"], first.recipe["steps"]) == (list(range(21)), 20, 60)
    assert card.validation_dice >= first.validation_dice
    assert [path.parent.parent.name for path in tmp_path.glob("run/*/model-labelled/*")] == ["stage-2"]

    assert (read_pixels(tmp_path / "run/curves.png")[..., :3] == SECOND_STAGE_COLOUR).all(axis=2).any()


def test_seed_is_incremented_for_each_stage():
    assert [stage.seed for stage in RecipeRequest("landmarks", "long", {"seed": 7}).resolve_stages()] == [7, 8, 9]


OTHER_RECIPES = {"venule": "fives", "fast": "fast", "disc": "cpu", "daf": "narrow"}


@pytest.mark.parametrize(
    "model",
    ["artery-vein", "landmarks", "esdiff", "unet", "multipath", "psp-dab", "codlrbvs", *OTHER_RECIPES],
)
def test_a_shipped_model_was_trained_by_its_shipped_recipe(model):
    card = open_model(model).card
    assert Recipe(**card.recipe) == load_recipe(card.method, OTHER_RECIPES.get(model, "long"))


def test_training_stops_when_validation_stops_improving(labelled_dataset, tiny_recipe, tmp_path, monkeypatch):
    scores = iter([0.5, 0.7, 0.6, 0.65, 0.9])
    monkeypatch.setattr(
        loop, "validate_network", lambda *_: ValidationResult(next(scores), {"vessels": 0.5}, collapsed=False)
    )
    card = train(
        "venule", [labelled_dataset], tmp_path, recipe=str(tiny_recipe), changes={"validate_every": 2, "patience": 2}
    )
    assert (card.steps, read_progress(tmp_path / CHECKPOINT_FILENAME).step) == (4, 8)


def test_a_stage_may_keep_its_last_weights_though_they_validate_worse(
    labelled_dataset, tiny_recipe, tmp_path, monkeypatch
):
    scores = iter([0.7, 0.6])
    monkeypatch.setattr(
        loop, "validate_network", lambda *_: ValidationResult(next(scores), {"vessels": 0.5}, collapsed=False)
    )
    changes = {"steps": 4, "validate_every": 2, "keep": "last"}
    card = train("venule", [labelled_dataset], tmp_path, recipe=str(tiny_recipe), changes=changes)
    assert (card.steps, card.validation_dice) == (4, 0.6)


def test_a_collapse_is_an_error_and_leaves_no_model(labelled_dataset, tiny_recipe, tmp_path):
    with pytest.raises(StoppedError, match=r"collapsed.*learning_rate"):
        train(
            "venule",
            [labelled_dataset],
            tmp_path,
            recipe=str(tiny_recipe),
            changes={"learning_rate": 1e9, "steps": 300},
        )
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stepz = 3", "stepz"),
        ("steps = -1", "steps.*greater than 0"),
        ("steps = ", "not TOML"),
        ("loss = ['l2']", "choose from cross-entropy"),
        ("patch = 40", "patch.*multiple of 16"),
        ("stages = 3", "stages"),
        ("network = {wide = 1}", "wide"),
    ],
)
def test_invalid_recipe_error_names_the_cause(labelled_dataset, tmp_path, text, message):
    (tmp_path / "recipe.toml").write_text(f"working_size = 64\n{text}")
    with pytest.raises(UsageError, match=message):
        train(
            "venule",
            [labelled_dataset],
            tmp_path,
            recipe=str(tmp_path / "recipe.toml"),
        )


def test_recipe_with_bom_and_crlf_is_read(tmp_path):
    (tmp_path / "recipe.toml").write_bytes("steps = 7\r\n[augmentation]\r\nzoom = 2\r\n".encode("utf-8-sig"))
    recipe = load_recipe("unet", str(tmp_path / "recipe.toml"))
    assert (recipe.steps, recipe.augmentation.zoom, recipe.augmentation.gain) == (7, 2, 1.3)


def test_folds_test_each_subject_once(labelled_dataset):
    folds = [
        [example.name for example in load_examples(labelled_dataset, "test", partition=f"fold-{number}-of-4")]
        for number in range(1, 5)
    ]
    assert sorted(folds) == [[f"p{number}_L", f"p{number}_R"] for number in range(4)]
    assert not {example.name for example in load_examples(labelled_dataset, "train", partition="fold-1-of-4")} & set(
        folds[0]
    )


@pytest.mark.parametrize(("name", "sizes"), [("CHASE_DB1", [16, 12]), ("STARE", [14, 6]), ("DRIVE", [20, 20])])
def test_paper_partition_has_its_published_sizes(public_data, name, sizes):
    assert [len(load_examples(public_data / name, split, partition="psp-dab")) for split in ("train", "test")] == sizes


def test_esdiff_trains_on_unlabelled_images_and_then_enhances(labelled_dataset, write_images, tmp_path):
    (recipe := tmp_path / "tiny.toml").write_text(
        "working_size = 96\nsteps = 4\nbatch = 2\npatch = 32\nnetwork = { widths = [8], module_widths = [8] }"
    )
    unlabelled, run = write_images("good.png"), tmp_path / "run"
    assert (
        "PSNR"
        in run_cli("train", "esdiff", "--data", labelled_dataset, unlabelled, "-o", run, "--recipe", recipe).stdout
    )
    assert "good.png" in [row["photograph"] for row in read_csv_rows(run / "split.csv")]
    run_cli("enhance", unlabelled, "-o", tmp_path / "out", "--method", run)
    assert (tmp_path / "out/enhanced/good.png").exists()
    with pytest.raises(UsageError, match="vessels labels"):
        train("esdiff", [labelled_dataset / "train/images"], tmp_path / "other", recipe=str(recipe))

"""The models as PyTorch modules."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.segmentation import flood

import venule
import venule.methods
from tests.cli_helpers import read_pixels
from venule.arrays import compute_dice
from venule.imaging.fov_detection import detect_fov
from venule.imaging.working_grid import WorkingGrid
from venule.methods import DeepSupervisionOutput
from venule.models.predictors import open_model
from venule.training.modules import load_network, predict, preprocess, preprocess_mask
from venule.training.recipe_resolution import load_recipe

PAGE = Path(__file__).parents[2] / "docs/modules.md"
PAPER_MODELS = ["unet", "multipath", "psp-dab", "daf", "codlrbvs"]


def cut_patches(inputs, side):
    return torch.cat([inputs[..., top : top + side, left : left + side] for top in (120, 280) for left in (70, 290)])


def compute_probabilities(network, patches):
    with torch.no_grad():
        output = network(patches)
    return (output.logits[0] if isinstance(output, DeepSupervisionOutput) else output).sigmoid().numpy()


@pytest.mark.parametrize("name", PAPER_MODELS)
def test_pretrained_network_matches_its_onnx_model_and_survives_training_mode(name, small_retina):
    network, model = load_network(name), open_model(name)
    patches = cut_patches(preprocess(small_retina, name), model.card.patch)
    expected = np.concatenate([model.run_network(patch[None].numpy()) for patch in patches])
    assert np.abs(compute_probabilities(network, patches) - expected).max() < 1e-4
    assert compute_dice(compute_probabilities(network.train(), patches) > 0.5, expected > 0.5) > 0.9
    assert network.tile_size == model.card.tile_size


def test_int8_model_gives_its_dequantised_weights(small_retina, tmp_path):
    (path := tmp_path / "copy.onnx").write_bytes(open_model("fast").path.read_bytes())
    inputs = preprocess(small_retina, path)[..., 256:512, 64:320].contiguous()
    actual, expected = compute_probabilities(load_network(path), inputs), open_model(path).run_network(inputs.numpy())
    assert compute_dice(actual > 0.5, expected > 0.5) > 0.97


@pytest.mark.parametrize("name", ["psp-dab", "esdiff"])
def test_predict_tiles_and_samples_as_the_onnx_model_does(name, small_retina):
    network, model = load_network(name).train(), open_model(name)
    grid = WorkingGrid.with_headroom(detect_fov(small_retina), model.card.working_size, model.card.headroom)
    expected = grid.resample_to_source(model.predict(grid.resample_to_grid(small_retina), grid)["vessels"])
    assert np.abs(predict(network, small_retina, name)[0] - expected).max() < 1e-3
    assert all(module.training for module in network.modules())


def test_models_with_a_crop_or_hints_get_their_inputs(small_retina):
    measurement = venule.measure(small_retina)
    disc, artery = (predict(load_network(name), small_retina, name)[0] > 0.5 for name in ("disc", "artery-vein"))
    x, y = np.rint(measurement.disc.centre).astype(int)
    central_component = flood(disc, (y, x))  # `measure` also discards the other components
    assert compute_dice(central_component, measurement.disc.mask) > 0.9
    assert compute_dice(artery & measurement.vessels.mask, measurement.artery) > 0.85


@pytest.mark.parametrize("name", ["venule", *PAPER_MODELS])
def test_untrained_network_takes_any_size_and_channel_count(name):
    network = load_network(name, pretrained=False, channels=4, outputs=2)
    images = torch.randn(2, 4, 73, 50)
    assert network(images).shape == (2, 2, 73, 50)
    output = network.train()(images)
    all_logits = output.logits if isinstance(output, DeepSupervisionOutput) else [output]
    assert {logits.shape for logits in all_logits} == {(2, 2, 73, 50)}


def test_padding_does_not_shift_the_output():
    network, images = load_network("venule"), torch.randn(1, 3, 64, 64)
    images[..., 53:, :], images[..., 59:] = 0, 0
    torch.testing.assert_close(network(images[..., :53, :59]), network(images)[..., :53, :59])


def test_esdiff_takes_any_size():
    network = load_network("esdiff", pretrained=False, channels=6, outputs=2)
    output = network(torch.rand(1, 6, 37, 50), torch.rand(1, 4, 64, 64), torch.randn(1, 3, 37, 50), torch.tensor([9]))
    assert (output.clean.shape, output.logits.shape) == ((1, 3, 37, 50), (1, 2, 37, 50))


def test_network_classes_default_to_the_paper_recipes_widths():
    for name in [*PAPER_MODELS, "esdiff"]:
        network_class = venule.methods.NETWORKS[name]
        widths = {key: value for key, value in load_recipe(name, "paper").network.items() if key.endswith("widths")}
        with torch.device("meta"):
            actual, expected = (network_class(7, 1, **options).state_dict() for options in ({}, widths))
        assert [tensor.shape for tensor in actual.values()] == [tensor.shape for tensor in expected.values()]


def test_label_is_aligned_with_the_input(small_retina, small_mask):
    label, inputs = preprocess_mask(small_mask, small_retina, "unet"), preprocess(small_retina, "unet")
    assert compute_dice(compute_probabilities(load_network("unet"), inputs) > 0.5, label.numpy() > 0.5) > 0.7


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("line-detector", {}, "has no network"), ("unet", {"outputs": 2}, "pass pretrained=False")],
)
def test_impossible_request_is_refused(name, options, message):
    with pytest.raises(venule.UsageError, match=message):
        load_network(name, **options)


def test_model_without_a_safetensors_file_can_be_fine_tuned(small_retina, small_mask, tmp_path):
    for split, window in (("train", np.s_[:]), ("val", np.s_[80:420, 50:390])):
        for directory, pixels in (("images", small_retina), ("labels", small_mask)):
            (tmp_path / "data" / split / directory).mkdir(parents=True)
            Image.fromarray(pixels[window]).save(tmp_path / "data" / split / directory / f"{split}.png")
    history = []
    changes = {"steps": 4, "batch": 4, "keep": "last"}
    card = venule.train(
        "psp-dab",
        tmp_path / "data",
        tmp_path / "run",
        init="psp-dab",
        changes=changes,
        on_step=lambda progress: history.append(progress.history[0]["dice_as_it_came"]),
    )
    assert (card.steps, card.recipe["network"]) == (4, open_model("psp-dab").card.recipe["network"])
    assert card.validation_dice > history[0] - 0.02 > 0.6


def test_documented_names_are_the_exported_ones():
    documented = set(re.findall(r"`(\w+)", PAGE.read_text("utf-8").partition("## Networks, blocks and losses")[2]))
    assert set(venule.methods.__all__) - documented == {"LOSSES", "NETWORKS", "is_custom_network"}


def test_documented_training_loop_fine_tunes_a_network(small_retina, small_mask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, pixels in (
        ("eye.jpg", small_retina),
        ("my-labels/images/a.png", small_retina),
        ("my-labels/labels/a.png", small_mask),
    ):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))
    torch.manual_seed(0)
    exec(code.replace("range(500)", "range(2)"), namespace := {})
    tuned, shipped = (network.head[1].weight for network in (namespace["network"], load_network("psp-dab")))
    assert not torch.equal(tuned, shipped)
    assert compute_dice(read_pixels(tmp_path / "eye-vessels.png") > 0, small_mask) > 0.7

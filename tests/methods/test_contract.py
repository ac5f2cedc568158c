"""The contract that every method's network meets."""

import numpy as np
import pytest
import torch

import venule
from venule.arrays import compute_dice
from venule.imaging.fov_detection import detect_fov
from venule.imaging.working_grid import WorkingGrid
from venule.methods import LOSSES
from venule.methods.losses import compute_total_loss
from venule.models.card import ModelCard
from venule.models.inference import run_inference
from venule.models.predictors import open_model
from venule.models.preprocessing import build_network_input
from venule.training.export import export_model
from venule.training.networks import build_network
from venule.training.optimisation import build_optimisers
from venule.training.recipe_resolution import load_recipe
from venule.training.validation import wrap_torch_network

RECIPE_BY_METHOD = {
    "venule": "cpu",
    "unet": "cpu",
    "multipath": "cpu",
    "psp-dab": "cpu",
    "daf": "narrow",
    "codlrbvs": "cpu",
}
SWITCHES = {
    "multipath": ["texture", "dilated", "boosting", "attention", "refinement", "side_losses"],
    "psp-dab": ["pooling", "attention"],
    "daf": ["deformable", "bottleneck"],
}


class PatchTrainer:
    """Trains a recipe's network on one patch of a real image."""

    def __init__(self, recipe, pixels, mask):
        grid = WorkingGrid(detect_fov(pixels), 540)
        self.recipe = recipe
        self.image_inputs = build_network_input(grid.resample_to_grid(pixels), grid, recipe.preprocessing)
        window = np.s_[130 : 130 + recipe.patch, 90 : 90 + recipe.patch]
        self.truth = grid.resample_to_grid(mask.astype(np.float32))[window] > 0.5
        self.inputs = torch.from_numpy(self.image_inputs[window]).permute(2, 0, 1)[None]
        self.network = build_network(recipe, self.image_inputs.shape[2])
        self.optimisers = build_optimisers(self.network, recipe)
        self.terms = [LOSSES[name]([self.truth]) for name in recipe.loss]

    def train_steps(self, steps):
        targets, losses = torch.from_numpy(self.truth).float()[None, None], []
        guides = [torch.from_numpy(term.build_guide(self.truth))[None, None] for term in self.terms if term.build_guide]
        for step in range(steps):
            self.network.zero_grad()
            loss = compute_total_loss(self.terms, self.network(self.inputs), targets, torch.ones_like(targets), guides)
            loss.backward()
            for optimiser in self.optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = self.recipe.learning_rate * (1 - step / steps)
                optimiser.step()
            losses.append(loss.item())
        return losses

    def list_unused_weights(self):
        return [
            name for name, weight in self.network.named_parameters() if weight.grad is None or not weight.grad.any()
        ]


@pytest.fixture(scope="module", params=RECIPE_BY_METHOD)
def trained(request, small_retina, small_mask):
    trainer = PatchTrainer(load_recipe(request.param, RECIPE_BY_METHOD[request.param]), small_retina, small_mask)
    trainer.train_steps(2)
    trainer.initially_unused = trainer.list_unused_weights()
    trainer.train_steps(70)
    return trainer


def test_gradients_reach_every_weight(trained):
    assert trained.initially_unused == []


def test_network_overfits_one_patch(trained):
    predicted = wrap_torch_network(trained.network.eval())(trained.inputs.numpy())[0, 0] > 0.5
    assert 0.05 < trained.truth.mean() < 0.5
    assert compute_dice(predicted, trained.truth) > 0.9


def test_exported_network_matches_torch_at_any_size(trained, tmp_path, small_retina):
    recipe, path = trained.recipe, tmp_path / "model.onnx"
    card = ModelCard(
        "any",
        recipe.preprocessing,
        150,
        {"vessels": 0.5},
        "0",
        patch=recipe.patch,
        tiled=recipe.tiled,
        morphology=recipe.morphology,
    )
    export_model(trained.network, card, trained.image_inputs[96:160, 96:160], path)
    for inputs in (trained.image_inputs[100:132, 100:260], trained.image_inputs[100:196, 200:264]):
        expected = run_inference(wrap_torch_network(trained.network), inputs, recipe.tile_size)
        assert run_inference(open_model(path).run_network, inputs, recipe.tile_size) == pytest.approx(
            expected, abs=1e-3
        )
    assert venule.segment(small_retina[:401, :533], path).probability.shape == (401, 533)
    assert b"site-packages" not in path.read_bytes()


@pytest.mark.parametrize(("method", "switch"), [(method, switch) for method in SWITCHES for switch in SWITCHES[method]])
def test_each_switch_changes_the_network_and_leaves_no_unused_weight(method, switch, small_retina, small_mask):
    full, ablated = (
        PatchTrainer(
            load_recipe(method, RECIPE_BY_METHOD[method], {"network": {switch: is_enabled}}), small_retina, small_mask
        )
        for is_enabled in (True, False)
    )
    assert ablated.train_steps(2) != full.train_steps(2)
    assert ablated.list_unused_weights() == []


@pytest.mark.parametrize("method", sorted(RECIPE_BY_METHOD.keys() - {"venule"}))
def test_paper_recipe_reduces_the_loss(method, small_retina, small_mask):
    recipe = load_recipe(method, "paper", {"pretrained": ""})
    first, *_, last = PatchTrainer(
        recipe.model_copy(update={"patch": min(recipe.patch, 96)}), small_retina, small_mask
    ).train_steps(4)
    assert last < first

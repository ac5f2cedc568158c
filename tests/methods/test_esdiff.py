"""ESDiff has more inputs than an image, so it has its own contract tests, besides tests of its parts."""

import numpy as np
import pytest
import torch

from venule import Degradation, UsageError
from venule.arrays import compute_dice
from venule.evaluation.datasets import load_examples
from venule.evaluation.metrics import compute_psnr
from venule.methods.esdiff import ESDiff, compute_illumination_map, compute_noise_loss
from venule.models import diffusion
from venule.models.diffusion import NOISE_SCHEDULE, SIGNAL_SCHEDULE
from venule.training.networks import build_network
from venule.training.objectives import RestorationObjective
from venule.training.optimisation import build_optimisers, compute_learning_rate
from venule.training.patches import PatchSampler
from venule.training.preparation import prepare_samples
from venule.training.recipe_resolution import load_recipe
from venule.training.validation import wrap_torch_denoiser

SMALL_SETTINGS = {"working_size": 96, "patch": 64, "batch": 2, "diffusion": {"overviews": 0}}


def train_network(samples, recipe, steps, same_batch=False):
    network = build_network(recipe, samples[0].inputs.shape[2])
    objective, optimisers, losses = RestorationObjective(samples, recipe), build_optimisers(network, recipe), []
    for step in range(steps):
        network.zero_grad()
        loss = objective.compute_loss(network, objective[0 if same_batch else step])
        loss.backward()
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = compute_learning_rate(recipe.model_copy(update={"steps": steps}), step)
            optimiser.step()
        losses.append(loss.item())
    return network, losses


@pytest.fixture(scope="module")
def examples(labelled_dataset):
    return load_examples(labelled_dataset, "train")[:1]


@pytest.mark.parametrize(
    ("name", "changes"), [("cpu", {}), ("cpu", {"network": {"degradation_module": False}}), ("paper", {"batch": 1})]
)
def test_loss_falls_and_gradients_reach_every_weight(examples, name, changes):
    recipe = load_recipe("esdiff", name, SMALL_SETTINGS | changes)
    network, losses = train_network(prepare_samples(examples, recipe)[0], recipe, 4, same_batch=True)
    assert losses[-1] < losses[0]
    assert [name for name, weight in network.named_parameters() if weight.grad is None or not weight.grad.any()] == []
    assert (network.module is None) == ("network" in changes)


def test_network_overfits_restoration_and_mask_of_one_image(examples):
    recipe = load_recipe("esdiff", "cpu", SMALL_SETTINGS | {"augmentation": {"poses": "flips"}})
    (sample,), _ = prepare_samples(examples, recipe)
    network, _ = train_network([sample], recipe, 150)
    degraded = sample.with_degradation(Degradation(), recipe.preprocessing, np.random.default_rng(0))
    result = diffusion.sample_restoration(wrap_torch_denoiser(network), degraded.inputs, 3)
    fov_mask = sample.grid.fov_mask
    before, after = (
        compute_psnr(255 * image, sample.pixels, fov_mask)
        for image in (degraded.inputs[..., :3], result.clean.transpose(1, 2, 0))
    )
    assert after > before + 3
    assert compute_dice((result.probability[0] > 0.5) & fov_mask, sample.targets[..., 0] > 127) > 0.6


def test_colour_augmentation_is_equal_for_degraded_and_clean_images(examples):
    plain, tinted = (
        load_recipe("esdiff", "cpu", SMALL_SETTINGS | {"augmentation": {"colour": strength, "degradation": 0}})
        for strength in (0, 0.5)
    )
    before, after = (
        RestorationObjective(prepare_samples(examples, recipe)[0], recipe)[0] for recipe in (plain, tinted)
    )
    assert not torch.allclose(before.clean, after.clean, atol=0.02)
    assert (after.patches.inputs[:, :3] - after.clean).abs().median() < 0.002
    torch.testing.assert_close(after.degraded_overviews, after.clean_overviews)


def test_schedule_is_linear_ddpm():
    assert SIGNAL_SCHEDULE[[0, -1]] ** 2 == pytest.approx([0.9999, 4.036e-5], rel=1e-3)


def test_each_step_of_the_sampler_is_the_forward_process_of_the_estimate():
    clean, calls, conditioned = np.full((1, 3, 32, 32), 0.8, np.float32), [], []

    def oracle(noisy, step):
        calls.append((step[0], (noisy - SIGNAL_SCHEDULE[step] * (2 * clean - 1)) / NOISE_SCHEDULE[step]))
        return clean, noisy[:, :1]

    def condition(image, overview):
        conditioned.append(image)
        return diffusion.ConditionedDenoiser(oracle, lambda: (clean, clean))

    result = diffusion.sample_restoration(condition, np.ones((32, 32, 7), np.float32), steps=4)
    steps, noises = zip(*calls, strict=True)
    assert (steps, len(conditioned), len(noises[0])) == ((999, 749, 499, 249), 1, 2)
    assert noises[0].std() == pytest.approx(1, abs=0.05)
    assert noises[3] == pytest.approx(noises[0], abs=1e-4)
    noiseless = np.full((1, 32, 32), 0.6 * SIGNAL_SCHEDULE[249])
    assert result.probability == pytest.approx(noiseless, abs=0.005)


def test_noise_loss_is_the_squared_error_of_the_predicted_noise():
    torch.manual_seed(0)
    network, steps = ESDiff(6, 1, [4, 4], [4, 4]), torch.tensor([700])
    torch.nn.init.constant_(network.denoiser.picture_head.bias, 0.5)
    images, clean, noise = torch.ones(1, 6, 8, 8), torch.rand(1, 3, 8, 8), torch.randn(1, 3, 8, 8)
    estimate = network(
        images, torch.ones(1, 4, 64, 64), SIGNAL_SCHEDULE[700] * (2 * clean - 1) + NOISE_SCHEDULE[700] * noise, steps
    )
    loss = compute_noise_loss(estimate.clean, clean, images[:, 3:4], steps)
    assert loss.item() == pytest.approx(((noise - 0.5) ** 2).mean().item(), rel=1e-3)


def test_the_degradation_factors_correct_the_estimate_at_any_step():
    network, images = ESDiff(6, 1, [4, 4], [4, 4], predicts="clean"), torch.full((2, 6, 8, 8), 0.25)
    network.module.head.bias.data = 4 * torch.tensor([np.log(2)] * 3 + [0.4] * 3, dtype=torch.float32)
    estimate = network(images, torch.ones(2, 4, 64, 64), torch.randn(2, 3, 8, 8), torch.tensor([0, 999]))
    assert estimate.clean.detach().numpy() == pytest.approx(2 * (0.25 - 0.1), abs=1e-4)


def test_illumination_is_the_smoothed_brightest_channel_within_the_fov():
    fov_mask = torch.ones(1, 1, 9, 9)
    fov_mask[..., 6:] = 0
    colour = torch.tensor([0.2, 0.6, 0.1]).view(1, 3, 1, 1) * fov_mask
    colour[0, 0, 4, 3] = 0.85
    result = compute_illumination_map(colour, fov_mask)[0, 0]
    assert [result[4, 3], result[0, 5], result[4, 7]] == pytest.approx([0.61, 0.6, 0], abs=1e-4)


def test_degraded_batches_are_reproducible_after_a_resume(examples):
    plain, degrading = (
        load_recipe("unet", "cpu", {"working_size": 96, "augmentation": {"degradation": probability}})
        for probability in (0, 1)
    )
    samples, _ = prepare_samples(examples, plain)
    uninterrupted = PatchSampler(samples, degrading)
    last = [uninterrupted.sample_batch(step) for step in range(4)][-1]
    assert torch.equal(last.inputs, PatchSampler(samples, degrading).sample_batch(3).inputs)
    random = np.random.default_rng(0)
    assert all(sample is samples[0] for sample in PatchSampler(samples, plain).draw_samples(0, random))
    assert not any(np.array_equal(sample.inputs, samples[0].inputs) for sample in uninterrupted.draw_samples(4, random))


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("unet", {"diffusion": {"sampling_steps": 3}}),
        ("esdiff", {"preprocessing": "flatten"}),
        ("esdiff", {"augmentation": {"blur": 1}}),
    ],
)
def test_inconsistent_diffusion_recipe_is_refused(method, changes):
    with pytest.raises(UsageError, match="esdiff"):
        load_recipe(method, "cpu", changes)

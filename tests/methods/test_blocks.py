"""Each paper's blocks, against analytic results or a plain operator."""

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from venule.methods.daf.deformable import DeformableConvolution
from venule.methods.daf.network import AdaptiveDilatedFusionBlock
from venule.methods.daf.thickness import ThicknessSegmenter, compute_thickness_loss, compute_weight_matrix
from venule.methods.losses import DeepSupervisionOutput, Loss, compute_cross_entropy_loss, compute_total_loss
from venule.methods.multipath import Boosting, CascadeDilatedConvolution, MultiPathUNet
from venule.methods.multipath import ProbabilityDistributionAttention as Attention
from venule.methods.psp_dab import ChannelAttention, PyramidPooling, SpatialAttention
from venule.training.networks import build_network
from venule.training.optimisation import orthogonalise_matrix
from venule.training.recipe_resolution import load_recipe

RESNET_PATH = try_to_load_from_cache("timm/resnet34.tv_in1k", "model.safetensors")


@pytest.fixture
def features():
    torch.manual_seed(0)
    return torch.randn(2, 8, 12, 18)


def fill_weights(module, weight):
    for name, parameter in module.named_parameters():
        nn.init.constant_(parameter, weight if name.endswith("weight") else 0)
    return module.eval()


def find_receptive_field(block):
    """Return the offsets along a row that affect the output at its centre."""
    ones = torch.ones(1, 16, 1, 61, requires_grad=True)
    fill_weights(block, 0.1)(ones)[..., 30].sum().backward()
    return (ones.grad[0, 0, 0].nonzero()[:, 0] - 30).tolist()


@pytest.mark.parametrize(("size", "stride", "groups"), [(3, 1, 4), (7, 2, 1)])
def test_deformable_convolution_with_no_offset_is_plain(features, size, stride, groups):
    layer = DeformableConvolution(8, 5, size, stride, groups)
    assert torch.allclose(
        layer(features), functional.conv2d(features, layer.weight, None, stride, size // 2), atol=1e-5
    )


@pytest.mark.parametrize(("right", "mix"), [(2, {2: 1}), (0.25, {0: 0.75, 1: 0.25})])
def test_deformable_offsets_shift_and_modulation_scales(features, right, mix):
    layer = DeformableConvolution(8, 5, 3, offset_groups=2)
    layer.offset_generation.bias.data = torch.tensor([right, -1, np.log(3)], dtype=torch.float32).repeat(18)
    shifted = sum(weight * features.roll((1, -step), (2, 3)) for step, weight in mix.items())
    expected = 1.5 * functional.conv2d(shifted, layer.weight, padding=1)
    assert torch.allclose(layer(features)[..., 3:-3, 3:-3], expected[..., 3:-3, 3:-3], atol=1e-5)


def test_dilated_blocks_have_gapless_receptive_fields():
    assert find_receptive_field(CascadeDilatedConvolution(16)) == list(range(-9, 10))
    assert find_receptive_field(AdaptiveDilatedFusionBlock(16)) == list(range(-19, 20))


@pytest.mark.skipif(not isinstance(RESNET_PATH, str), reason="needs timm/resnet34.tv_in1k in the Hugging Face cache")
def test_daf_encoder_equals_imagenet_resnet_34():
    torch.manual_seed(0)
    pretrained, grey = load_file(RESNET_PATH), torch.rand(1, 1, 64, 64)
    deformable, plain = (
        build_network(load_recipe("daf", "cpu", {"network": {"deformable": is_deformable}}), channels).encoder.eval()
        for is_deformable, channels in ((True, 1), (False, 3))
    )
    assert all(
        torch.equal(value, pretrained[name]) for name, value in plain.state_dict().items() if "tracked" not in name
    )
    assert sum(weight.numel() for weight in plain.parameters()) == 21_284_672
    assert torch.allclose(deformable(grey)[-1], plain(grey.expand(-1, 3, -1, -1))[-1], atol=1e-3)


def test_one_pixel_too_wide_costs_a_thin_vessel_more_than_a_thick_one():
    truth, predicted = np.zeros((2, 50, 200), bool)
    truth[10:11], truth[30:35] = True, True
    predicted[10:12], predicted[30:36], predicted[48] = True, True, True
    segments = ThicknessSegmenter(max_length=12, search_radius=4).label_segments(truth)
    logits, targets, segments = (
        torch.from_numpy(values).float()[None, None] for values in (40 * predicted - 20, truth, segments)
    )
    weights = compute_weight_matrix(logits > 0, targets > 0, segments)[0, 0].numpy()
    assert weights[[10, 11, 30, 35, 48, 20], 100] == pytest.approx([2, 2, 1.2, 1.2, 1, 1])
    loss = compute_thickness_loss(logits, targets, torch.ones_like(targets), segments)
    assert loss.item() == pytest.approx((2 + 1.2 + 1) / 50, rel=0.02)


def test_segments_are_as_long_as_thickness_stays_even():
    rows, columns = np.ogrid[-20:20, :400]
    even, beaded = np.abs(rows) <= 4 + 0 * columns, np.abs(rows) <= 6 + 4 * np.sin(columns / 8)
    assert ThicknessSegmenter.fit([even]) == ThicknessSegmenter(64, pytest.approx(4.5, abs=0.5))
    assert ThicknessSegmenter.fit([beaded]).max_length < 8


def test_boosted_learner_gradient_is_the_residual_of_the_sum():
    learners = [torch.full((1, 1, 1, 1), value, requires_grad=True) for value in (1.0, -3.0, 0.0)]
    boosting, one = Boosting(3), torch.ones(1, 1, 1, 1)
    boosting.steps.data = torch.tensor([0.5, 2])
    sums = boosting(learners, detach_earlier=True)
    assert [total.item() for total in sums] == [1, -0.5, -0.5]
    compute_cross_entropy_loss(sums[2], one, one).backward()
    assert -learners[2].grad.item() == pytest.approx(2 * (1 - torch.sigmoid(sums[1]).item()))
    assert learners[1].grad is None


def test_probability_distribution_attention_adds_the_shallow_features_by_class(features):
    attention, deep = fill_weights(Attention(8), 0), features.flip(0)
    attention.classify.bias.data = torch.tensor([0.1, 0.2, 0.3, 0.4]).log()
    attention.mix.weight.data[:, 16:24, 0, 0] = torch.eye(8)
    assert torch.allclose(attention(deep, features), deep + 0.3 * features, atol=1e-6)


def test_multipath_loss_weights_final_and_side_outputs_equally():
    loss_weights = MultiPathUNet(1, 1, [4] * 5)(torch.rand(2, 1, 32, 32)).loss_weights
    logits, one = (
        [torch.full((1, 1, 1, 1), probability).logit() for probability in (0.9, 0.5, 0.6, 0.7)],
        torch.ones(1, 1, 1, 1),
    )
    expected = -0.5 * np.log(0.9) - 0.5 * np.dot([0.3, 0.3, 0.4], np.log([0.5, 0.6, 0.7]))
    assert compute_total_loss(
        [Loss(compute_cross_entropy_loss)], DeepSupervisionOutput(logits, loss_weights), one, one
    ).item() == pytest.approx(expected)


def test_pyramid_pooling_takes_means_over_its_four_grids(features):
    for pooled, grid in zip(PyramidPooling(8).pool_pyramid(features), (1, 2, 3, 6), strict=True):
        assert torch.allclose(pooled, functional.adaptive_avg_pool2d(features, grid), atol=1e-6)


def test_dual_attention_gates_by_mean_and_peak(features):
    features = features.abs() / 50
    pooled = (features.mean((2, 3)) + features.amax((2, 3))).sum(1)[:, None, None, None]
    assert torch.allclose(fill_weights(ChannelAttention(8), 1)(features), features * torch.sigmoid(4 * pooled))
    spatial = fill_weights(SpatialAttention(), 0)
    spatial.weigh.weight.data[0, :, 3, 3] = torch.tensor([2.0, -1])
    assert torch.allclose(spatial(features), features * (2 * features.mean(1) - features.amax(1)).sigmoid()[:, None])


def test_muon_equalises_singular_values(features):
    values = torch.linalg.svdvals(orthogonalise_matrix(features[:1].flatten(2) * torch.logspace(0, -1.5, 8)[:, None]))
    assert values[0].tolist() == pytest.approx([0.95] * 8, abs=0.3)

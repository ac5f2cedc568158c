import pytest
import torch

from venule.errors import UsageError
from venule.methods.venule_net import VenuleNet
from venule.models.predictors import open_model
from venule.training.recipe_resolution import load_recipe
from venule.training.stages import read_stage_progress, train


@pytest.mark.parametrize("widths", [[8, 12], [16, 12], [8, 12, 20], [12, 16, 24, 32]])
@pytest.mark.parametrize(("channels", "context"), [(3, []), (5, [2])])
def test_grown_network_keeps_its_output_and_trains_every_channel(widths, channels, context):
    torch.manual_seed(0)
    smaller, larger = VenuleNet(3, 1, [8, 12]), VenuleNet(channels, 1, widths, context)
    images = torch.randn(2, channels, 32, 32)
    smaller(images[:, :3])  # updates its running statistics
    larger.grow_from(smaller)
    assert torch.allclose(larger.eval()(images), smaller.eval()(images[:, :3]), atol=1e-5)
    optimiser = torch.optim.SGD(larger.train().parameters(), 0.1)
    for _ in range(3):
        optimiser.zero_grad()
        larger(images).square().mean().backward()
        optimiser.step()
    assert all(weight.grad.flatten(1).any(1).all() for weight in larger.parameters() if weight.ndim > 1)


def test_grow_accepts_a_smaller_model_and_refuses_a_larger_one(labelled_dataset, tiny_recipe, tmp_path):
    first = train("venule", [labelled_dataset], tmp_path / "first", recipe=str(tiny_recipe))
    changes = {"steps": 1, "int8": False, "prune": False, "working_size": 128, "headroom": 1}
    changes |= {key: getattr(load_recipe("venule", "fives"), key) for key in ("grow", "network")}
    grown = train(
        "venule", [labelled_dataset], tmp_path / "grown", recipe="fives", changes=changes, init=tmp_path / "first"
    )
    assert grown.recipe["network"] == open_model("venule").card.recipe["network"] != first.recipe["network"]
    (progress,) = read_stage_progress(tmp_path / "grown")
    assert progress.history[0]["dice_as_it_came"] == pytest.approx(first.validation_dice, abs=0.001)
    for widths in ([8], [8, 8]):
        smaller = changes | {"grow": True, "network": {"widths": widths}}
        with pytest.raises(UsageError, match="cannot build"):
            train("venule", [labelled_dataset], tmp_path / "shrunk", changes=smaller, init=tmp_path / "first")

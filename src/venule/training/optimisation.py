"""The optimisers and the learning rate schedule."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from venule.training.recipe import Recipe

MAX_WARM_UP_STEPS = 100
MAX_MUON_KERNEL_SIZE = 200_000
"""In elements. Orthogonalising a larger kernel takes longer than the rest of a step."""


def compute_learning_rate(recipe: Recipe, step: int) -> float:
    """Return the rate at `step`: constant, or a linear warm-up followed by a linear decay to zero."""
    if recipe.schedule == "constant":
        return recipe.learning_rate
    warm_up_steps = min(MAX_WARM_UP_STEPS, recipe.steps / 10)
    return recipe.learning_rate * min(1, (step + 1) / warm_up_steps) * (1 - step / recipe.steps)


def build_optimisers(network: nn.Module, recipe: Recipe) -> list[Optimizer]:
    """Build the optimisers of `recipe`. With `muon`, AdamW takes the parameters that Muon does not suit."""
    if recipe.optimiser == "adam":  # with the papers' defaults
        return [Adam(network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)]
    kernels = [weight for weight in network.parameters() if weight.ndim > 1]
    # The input and output kernels train better without Muon.
    hidden = [kernel for kernel in kernels[1:-1] if recipe.optimiser == "muon" and _is_suited_to_muon(kernel)]
    groups: list[dict[str, Any]] = [
        {"params": [kernel for kernel in kernels if not any(kernel is other for other in hidden)]},
        {"params": [weight for weight in network.parameters() if weight.ndim <= 1], "weight_decay": 0},
    ]
    adam = AdamW(groups, recipe.learning_rate, betas=(0.9, 0.99), weight_decay=recipe.weight_decay, fused=True)
    return [adam, Muon(hidden, recipe.learning_rate, recipe.weight_decay)] if hidden else [adam]


def _is_suited_to_muon(kernel: Tensor) -> bool:
    """Exclude very large kernels, and zero-initialised ones, which need small first updates."""
    return kernel.numel() <= MAX_MUON_KERNEL_SIZE and len(kernel) > 1 and bool(kernel.any())


class Muon(Optimizer):
    """Nesterov momentum with an orthogonalised update for each kernel (Jordan et al., 2024).

    `torch.optim.Muon` accepts only matrices and computes in bfloat16, which most CPUs emulate slowly.
    """

    MOMENTUM = 0.95

    def __init__(self, kernels: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every kernel from its gradient."""
        for group in self.param_groups:
            # Kernels of one shape are updated together, because launch overhead dominates on a GPU.
            kernels_by_shape = defaultdict(list)
            for kernel in group["params"]:
                if "momentum" not in self.state[kernel]:
                    self.state[kernel]["momentum"] = torch.zeros_like(kernel)
                kernels_by_shape[kernel.shape].append(kernel)
            for shape, kernels in kernels_by_shape.items():
                gradients = [kernel.grad for kernel in kernels]
                momenta = [self.state[kernel]["momentum"] for kernel in kernels]
                torch._foreach_lerp_(momenta, gradients, 1 - self.MOMENTUM)
                updates = orthogonalise_matrix(
                    torch.stack(torch._foreach_lerp(gradients, momenta, self.MOMENTUM)).flatten(2)
                )
                # Scaled to the size of an AdamW update, so that one learning rate serves both.
                scale = 0.2 * max(updates.shape[1:]) ** 0.5
                updates = updates.reshape(-1, *shape).to(kernels[0].dtype)
                torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_sub_(kernels, updates.unbind(), alpha=group["lr"] * scale)


def orthogonalise_matrix(matrices: Tensor) -> Tensor:
    """Bring every singular value of `matrices` (count, rows, columns) near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise_matrix(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices

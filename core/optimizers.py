"""What the optimisers of weights and of masks have in common."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def fused_adam(parameters: Sequence[Tensor], lr: float, momentum: float = 0.9) -> torch.optim.Adam:
    """Fused wherever torch can: one pass over each tensor, not a dozen."""
    can_fuse = all(p.is_floating_point() and p.is_contiguous() and (p.is_cpu or p.is_cuda) for p in parameters)
    return torch.optim.Adam(parameters, lr=lr, betas=(momentum, 0.999), fused=can_fuse)


@torch.no_grad()
def sgd_step(optimizer: torch.optim.SGD, group: dict[str, Any], lr: Tensor | float) -> None:
    """For one of the optimiser's groups. Torch's own step would read a tensor `lr` back from the device."""
    weights = [weight for weight in group["params"] if weight.grad is not None]
    directions = [weight.grad for weight in weights]
    if not weights:
        return
    if group["momentum"]:
        for weight in weights:
            if optimizer.state[weight].get("momentum_buffer") is None:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        gradients, directions = directions, [optimizer.state[weight]["momentum_buffer"] for weight in weights]
        torch._foreach_mul_(directions, group["momentum"])
        torch._foreach_add_(directions, gradients)
    torch._foreach_sub_(weights, torch._foreach_mul(directions, lr))


def load_optimizer_state(optimizer: torch.optim.Optimizer, state: dict[int, Any]) -> None:
    """Load an optimiser's state but keep its own learning rate, which a fork may have changed."""
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})

"""What the optimisers of weights and of masks have in common."""

from collections.abc import Sequence
from inspect import unwrap
from typing import Any, TypeVar

import torch
from torch import Tensor

Kind = TypeVar("Kind", bound=torch.optim.Optimizer)


def _without_compiler(kind: type[Kind]) -> type[Kind]:
    """Torch hides these methods from its compiler, which it imports to do so. That costs each process three seconds."""
    hidden = ("add_param_group", "load_state_dict", "state_dict", "zero_grad")
    methods = {name: unwrap(getattr(kind, name)) for name in hidden} | {"step": torch.no_grad()(unwrap(kind.step))}
    return type(kind.__name__, (kind,), methods | {"__module__": __name__})


Adam = _without_compiler(torch.optim.Adam)
LBFGS = _without_compiler(torch.optim.LBFGS)
SGD = _without_compiler(torch.optim.SGD)


def fused_adam(parameters: Sequence[Tensor], lr: float, momentum: float = 0.9) -> torch.optim.Adam:
    """Fused wherever torch can: one pass over each tensor, not a dozen."""
    can_fuse = all(p.is_floating_point() and p.is_contiguous() and (p.is_cpu or p.is_cuda) for p in parameters)
    return Adam(parameters, lr=lr, betas=(momentum, 0.999), fused=can_fuse)


@torch.no_grad()
def step_and_clear(optimizer: torch.optim.Optimizer) -> None:
    """`step` and `zero_grad`. For a small network, torch's checks around fused Adam take longer than its kernel."""
    groups = [(group, [w for w in group["params"] if w.grad is not None]) for group in optimizer.param_groups]
    state = optimizer.state
    is_routine = type(optimizer) is Adam and all(
        group["fused"] and isinstance(group["lr"], float) and all(w.is_cpu and state.get(w) for w in weights)
        for group, weights in groups
    )
    if not is_routine:
        optimizer.step()
    for group, weights in groups:
        if is_routine and weights:
            means, squares, steps = ([state[w][key] for w in weights] for key in ("exp_avg", "exp_avg_sq", "step"))
            settings = {key: group[key] for key in ("lr", "eps", "weight_decay", "amsgrad", "maximize")}
            settings["beta1"], settings["beta2"] = group["betas"]
            torch._foreach_add_(steps, 1)
            torch._fused_adam_(weights, [w.grad for w in weights], means, squares, [], steps, **settings)
        for weight in weights:
            weight.grad = None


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

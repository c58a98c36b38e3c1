"""SparseIRM under `early_freeze` as one would first write it, and as a stock Ray Tune function.

It has the same data, network, steps and evaluations as shiftsweep. It is not made slow on purpose:
denormals are flushed, the masked weights are formed once a step, and a frozen mask is not resampled.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, linear

from shiftsweep.core import ColoredMNIST

STEPS, WARMUP, RAMP_END, FREEZE, EVAL_EVERY = 600, 150, 120, 132, 24


def project(scores: Tensor, budget: float) -> Tensor:
    if scores.clamp(0, 1).sum() <= budget:
        return scores.clamp(0, 1)
    low, high = 0.0, float(scores.max())
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if (scores - middle).clamp(0, 1).sum() > budget else (low, middle)
    return (scores - high).clamp(0, 1)


def train(config: dict[str, Any], report: Callable[[dict[str, float]], None]) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(config["seed"])
    data, width = ColoredMNIST(**config["sizes"]).build(config["seed"]), config["width"]
    layers = nn.ModuleList([nn.Linear(392, width), nn.Linear(width, width), nn.Linear(width, 1)])
    for layer in layers:
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    sizes = [layer.weight.numel() for layer in layers]
    scores = torch.ones(sum(sizes), requires_grad=True)
    optimizer, mask_optimizer = torch.optim.Adam(layers.parameters(), 1e-3), torch.optim.Adam([scores], 0.03)

    def masked(mask: Tensor) -> list[Tensor]:
        return [
            layer.weight * part.view_as(layer.weight) for layer, part in zip(layers, mask.split(sizes), strict=True)
        ]

    def logits(inputs: Tensor, weights: list[Tensor]) -> Tensor:
        hidden = linear(inputs.flatten(1), weights[0], layers[0].bias).relu()
        hidden = linear(hidden, weights[1], layers[1].bias).relu()
        return linear(hidden, weights[2], layers[2].bias)[:, 0]

    def budget(step: int) -> int:
        final = config["keep"] * len(scores)
        return int(final + (len(scores) - final) * max(0, 1 - step / RAMP_END) ** 3)

    def top(step: int) -> Tensor:
        return torch.zeros(len(scores)).index_fill_(0, scores.topk(budget(step)).indices, 1)

    frozen = None
    for step in range(STEPS):
        mask = frozen
        if mask is None:
            first, second = (-torch.empty_like(scores).exponential_().clamp_min(1e-20).log() for _ in range(2))
            odds = (scores + 1e-12).log() - (1 - scores + 1e-12).log()
            mask = ((odds + first - second) / (1 - 0.97 * step / STEPS)).sigmoid()
        weights, weight = masked(mask), config["penalty_weight"] * (step >= WARMUP)
        loss = 1e-3 * sum(parameter.square().sum() for parameter in layers.parameters())
        for environment in data.train.values():
            scale = torch.ones((), requires_grad=True)
            risk = binary_cross_entropy_with_logits(
                scale * logits(environment.inputs, weights), environment.targets.float()
            )
            penalty = torch.autograd.grad(risk, scale, create_graph=True)[0].square() if weight else 0
            loss = loss + (risk + weight * penalty) / len(data.train)
        optimizer.zero_grad()
        mask_optimizer.zero_grad()
        (loss / (1 + weight)).backward()
        optimizer.step()
        if frozen is None:
            mask_optimizer.step()
            scores.data = project(scores.data, budget(step + 1))
            frozen = top(FREEZE) if step + 1 == FREEZE else None
        if (step + 1) % EVAL_EVERY == 0:
            with torch.no_grad():
                weights, found = masked(top(step + 1) if frozen is None else frozen), {}
                for split, name, environment in data.environments():
                    outputs, targets = logits(environment.inputs, weights), environment.targets.float()
                    found[f"{split}/{name}/accuracy"] = float(((outputs > 0) == targets).float().mean())
                    found[f"{split}/{name}/loss"] = float(binary_cross_entropy_with_logits(outputs, targets))
            report(found)


def trainable(config: dict[str, Any]) -> None:
    from ray import tune

    train(config, tune.report)

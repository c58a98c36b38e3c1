"""DANN (Ganin et al. 2016): a method with a network and an optimiser of its own."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from shiftsweep.core import Algorithm, Change, StepOutputs, Steps, Trainer


@dataclass(frozen=True)
class DANN(Algorithm):
    """A discriminator learns to tell the environment from the features, and the model learns to defeat it."""

    strength: float = 0.1
    adversary_from: Steps = 0.25
    discriminator_width: int = 32
    discriminator_lr: float = 1e-3
    needs_features = True
    seeks_invariance = True

    def setup(self, trainer: Trainer) -> dict[str, Any]:
        width = self.discriminator_width
        network = nn.Sequential(
            nn.Linear(trainer.feature_count, width), nn.ReLU(), nn.Linear(width, len(trainer.train))
        )
        # A fused Adam reads nothing back from a GPU, so the step can be replayed.
        optimizer = torch.optim.Adam(network.parameters(), self.discriminator_lr, fused=True)
        return {"discriminator": network, "optimizer": optimizer}

    def timeline(self, steps: int) -> list[Change]:
        return [Change(int(self.adversary_from), "adversary starts", settings=["strength", "adversary_from"])]

    def loss(self, step: StepOutputs) -> Tensor:
        discriminator, optimizer = step.state["discriminator"], step.state["optimizer"]
        features = torch.cat(list(step.features))
        environments = torch.cat([torch.full_like(rows, index) for index, rows in enumerate(step.rows)])

        cross_entropy(discriminator(features.detach()), environments).backward()
        optimizer.step()
        optimizer.zero_grad()

        if step.number < self.adversary_from:
            return step.risks.mean()
        return step.risks.mean() - self.strength * cross_entropy(discriminator(features), environments)

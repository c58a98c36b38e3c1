"""Drawing rows so that each class, or each group, comes equally often."""

from collections.abc import Iterable

import torch
from torch import Tensor

from shiftsweep.core.datasets import Environment


def has_attributes(environments: Iterable[Environment]) -> bool:
    return all(environment.attributes is not None for environment in environments)


class BalancedDraws:
    """The groups take turns across steps, and each turn draws one of the group's rows with replacement."""

    def __init__(self, groups: Tensor) -> None:
        groups = groups.cpu()
        self._members = groups.argsort(stable=True)
        self._counts = groups.unique(return_counts=True)[1]
        self._starts = self._counts.cumsum(dim=0) - self._counts

    def draw(self, size: int, step: int, random: torch.Generator) -> Tensor:
        # Shuffled, since IRM's penalty takes alternate rows as independent halves.
        turns = (step * size + torch.randperm(size, generator=random)) % len(self._counts)
        within = torch.randint(2**62, (size,), generator=random) % self._counts[turns]
        rows: Tensor = self._members[self._starts[turns] + within]
        return rows

"""What Ridge Rider needs to know about a problem."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

import torch
from torch import Tensor, nn

from shiftsweep.core.engine.arithmetic import with_repeatable_pools
from shiftsweep.core.seeding import global_stream


class Problem(ABC):
    """A loss over one flat vector of parameters. Only `initial` and `loss` must be written.

    >>> class TwoWells(Problem):
    ...     def initial(self):
    ...         return torch.zeros(1, dtype=torch.float64)
    ...     def loss(self, theta):
    ...         return ((theta**2 - 1) ** 2).sum()
    >>> from shiftsweep.core.ridge import ridge_search
    >>> found = ridge_search(TwoWells())
    >>> [(ride.fingerprint, round(ride.solution.item(), 3)) for ride in found.solutions]
    [('0+', 1.0), ('0-', -1.0)]
    """

    defaults: Mapping[str, Any] = MappingProxyType({})
    """The ridge settings that suit this problem. A spec overrides them."""
    solution_count: int | None = None
    """How many solutions `identify` can name, if that is known."""
    # Set by the built-in problems, whose settings and source data already say all about them.
    source_digest: str | None = None

    @abstractmethod
    def initial(self) -> Tensor:
        """Where the search for the saddle begins."""

    @abstractmethod
    def loss(self, theta: Tensor) -> Tensor:
        """A scalar that is twice differentiable, and the same each time for the same `theta`."""

    def batch_loss(self, theta: Tensor, generator: torch.Generator) -> Tensor:
        """The loss on a fresh batch drawn with the CPU `generator`, for the finish and for `resample`."""
        return self.loss(theta)

    @property
    def batches_in_loss(self) -> float:
        """How many calls of `batch_loss` cost as much as one of `loss`."""
        return 1.0

    def restart(self) -> Tensor:
        """Where a random restart begins, drawn with torch's global generator."""
        theta = self.initial().detach()
        return theta + torch.randn(len(theta), dtype=theta.dtype).to(theta.device)

    def entropy(self, theta: Tensor) -> Tensor | None:
        """What the search for the saddle maximises, so that the saddle favours no solution."""
        return None

    def validation(self, theta: Tensor) -> float:
        """The score that chooses among solutions; higher is better. It must not use test data."""
        return -float(self.loss(theta))

    def metrics(self, theta: Tensor) -> dict[str, float]:
        """Anything to report about a solution. Nothing is ever chosen by these."""
        return {}

    def solved(self, theta: Tensor) -> bool:
        """Whether a ride or a finish may end here."""
        return False

    def identify(self, theta: Tensor) -> str | None:
        """A name shared by equal solutions, or None for a point that is no solution.

        Unless this is overridden, solutions are equal when their parameters are.
        """
        return None

    def predictions(self, theta: Tensor) -> Tensor | None:
        """Discrete choices, such as classes on validation rows, on which solutions can disagree."""
        return None

    def strategy(self, theta: Tensor) -> Tensor | None:
        """For a coordination game: a vector such that two players earn the dot product of theirs."""
        return None

    def to(self, device: torch.device) -> Self:
        """A copy whose tensors and modules are on `device`."""

        def move(value: Any) -> Any:
            if isinstance(value, nn.Module):
                return with_repeatable_pools(copy.deepcopy(value).to(device), device)
            if type(value) in (tuple, list):
                return type(value)(map(move, value))
            return value.to(device) if isinstance(value, Tensor) else value

        moved = copy.copy(self)
        vars(moved).update({name: move(value) for name, value in vars(self).items()})
        return moved


def initial_point(problem: Problem, seed: int) -> Tensor:
    """Seeded, as `initial` may draw at random."""
    with global_stream(seed, "initial point"):
        return problem.initial().detach()


def names_solutions(problem: Problem) -> bool:
    return type(problem).identify is not Problem.identify

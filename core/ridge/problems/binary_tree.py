import random
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from shiftsweep.core.checks import check_range
from shiftsweep.core.ridge.problem import Problem
from shiftsweep.core.seeding import derive_seed, stream

_WIN, _LOSE = 10.0, -1.0
# The way to a leaf: each decision node with the side taken there, 1 or −1.
Route = list[tuple[int, int]]


@dataclass(frozen=True)
class BinaryTree:
    """A random decision tree with a logit for each node. L is minus the expected reward at the leaves.

    One path, the spine, runs to the full `depth`. Any other child is a decision node with probability
    `branch_chance`. Of two sibling leaves one pays 10 and the other −1; a lone leaf pays either.
    """

    depth: int = 6
    branch_chance: float = 0.3

    def __post_init__(self) -> None:
        check_range("depth", self.depth, 1, 50)
        # Above one half, a tree grows exponentially with its depth.
        check_range("branch_chance", self.branch_chance, 0, 0.5)

    def build(self, seed: int, data_dir: Path | None = None) -> Problem:
        chance = random.Random(derive_seed(seed, "tree"))
        leaves: list[tuple[Route, float]] = []
        nodes: list[tuple[Route, bool]] = [([], True)]
        for node, (route, on_spine) in enumerate(nodes):  # Grows as it goes.
            spine_side = (1 if chance.random() < 0.5 else -1) if on_spine else 0
            rewards = [_WIN, _LOSE] if chance.random() < 0.5 else [_LOSE, _WIN]
            for side, reward in zip((1, -1), rewards, strict=True):
                onward = [*route, (node, side)]
                if len(onward) < self.depth and (side == spine_side or chance.random() < self.branch_chance):
                    nodes.append((onward, side == spine_side))
                else:
                    leaves.append((onward, reward))
        start = 0.01 * torch.randn(len(nodes), generator=stream(seed, "start"), dtype=torch.float64)
        return _TreeProblem(leaves, start)


class _TreeProblem(Problem):
    source_digest = "generated"
    defaults = MappingProxyType(
        {
            "entropy_weight": 10.0,
            "hessian": "exact",
            "ridges": 1000,
            "max_depth": 100,
            "ride_steps": 5,
            "step_size": 2.0,
            "stop_on_rise": False,
            "stop_on_flat": False,
            "min_overlap": 0.0,
            "finish_at": "never",
            "finish_steps": 100,
            "start_noise": 1.0,
            "finish_lr": 1.0,
        }
    )

    def __init__(self, leaves: list[tuple[Route, float]], start: Tensor) -> None:
        self._start = start
        self._rewards = torch.tensor([reward for _, reward in leaves], dtype=torch.float64)
        # A row for each leaf, and a column for each side of each node.
        self._routes = torch.zeros(len(leaves), 2 * len(start), dtype=torch.float64)
        for leaf, (route, _) in enumerate(leaves):
            for node, side in route:
                self._routes[leaf, node if side > 0 else len(start) + node] = 1
        self.solution_count = int((self._rewards > 0).sum())

    def initial(self) -> Tensor:
        return self._start

    def loss(self, theta: Tensor) -> Tensor:
        return -self._log_probabilities(theta).exp() @ self._rewards

    def entropy(self, theta: Tensor) -> Tensor:
        # Of the leaves. The entropy of each node's own choice would starve the deep ones.
        log_probabilities = self._log_probabilities(theta)
        return -log_probabilities.exp() @ log_probabilities

    def solved(self, theta: Tensor) -> bool:
        return bool(self._log_probabilities(theta).max().exp() >= 0.9)

    def identify(self, theta: Tensor) -> str | None:
        """The leaf that the greedy policy reaches, if it pays."""
        missed = torch.cat([theta <= 0, theta > 0]).to(theta.dtype)
        leaf = int((self._routes @ missed).argmin())
        return f"leaf {leaf}" if self._rewards[leaf] > 0 else None

    def _log_probabilities(self, theta: Tensor) -> Tensor:
        return self._routes @ logsigmoid(torch.cat([theta, -theta]))

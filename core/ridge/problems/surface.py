import math
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

import torch
from torch import Tensor

from shiftsweep.core.ridge.problem import Problem
from shiftsweep.core.seeding import stream

_MINIMA = {
    "shallow right": (1.0, 0.0),
    "shallow left": (-1.0, 0.0),
    "deep up": (0.0, math.sqrt(15)),
    "deep down": (0.0, -math.sqrt(15)),
}


@dataclass(frozen=True)
class Surface:
    """L = x⁴/2 − x² + y⁴/200 − 0.15·y² + x²y²/2.

    The origin curves down steeply along x, towards two shallow minima of −0.5, and gently along y,
    towards two deep ones of −1.125. Gradient descent from near it takes the steep way.
    """

    def build(self, seed: int, data_dir: Path | None = None) -> Problem:
        return _SurfaceProblem(0.01 * torch.randn(2, generator=stream(seed, "start"), dtype=torch.float64))


class _SurfaceProblem(Problem):
    source_digest = "generated"
    defaults = MappingProxyType({"rides": 12, "ride_steps": 30, "finish_lr": 0.1, "start_noise": 0.1})
    solution_count = len(_MINIMA)

    def __init__(self, start: Tensor) -> None:
        self._start = start

    def initial(self) -> Tensor:
        return self._start

    def loss(self, theta: Tensor) -> Tensor:
        x2, y2 = theta.square()
        loss: Tensor = x2 * x2 / 2 - x2 + y2 * y2 / 200 - 0.15 * y2 + x2 * y2 / 2
        return loss

    def identify(self, theta: Tensor) -> str | None:
        return next((name for name, point in _MINIMA.items() if math.dist(point, theta.tolist()) < 0.1), None)

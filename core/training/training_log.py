"""What explains a run: the risks, the penalty and the gradient's norm at some of its steps.

Only a due step pays for it. A replayed step keeps its tensors, which adds no work to a CUDA graph.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from shiftsweep.core.evaluation.evaluate import Metrics
from shiftsweep.errors import InputError

_ROWS, _FEWEST_STEPS_APART = 40, 10
_MAX_NAMES = 100
_OUR_NAMES = ("risk", "objective", "gradient_norm")


@dataclass
class Entries:
    """Of one step, by name. A tensor has one number, or one for each training environment."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    numbers: dict[str, float] = field(default_factory=dict)
    gradients: Sequence[Tensor] = ()

    def all_tensors(self) -> list[Tensor]:
        return [*self.tensors.values(), *self.gradients]

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Entries":
        """Those of a later step, in the order of `all_tensors`."""
        return Entries(dict(zip(self.tensors, tensors, strict=False)), self.numbers, tensors[len(self.tensors) :])


class TrainingLog:
    """The row of a step is measured on its batch, before its update. `entries` is None unless the step is logged."""

    def __init__(self, environments: Iterable[str], steps: int, changes: Iterable[int], pools: bool = False) -> None:
        """If it `pools`, it keeps only the mean of a number for each environment."""
        self._pools = pools
        self.entries: Entries | None = None
        self._environments = list(environments)
        self._every = max(_FEWEST_STEPS_APART, math.ceil(steps / _ROWS))
        self._also_at = {steps - 1, *changes}
        self._rows: dict[int, Metrics] = {}
        # Reading a GPU's values would wait for it.
        self._unread: dict[int, Entries] = {}

    def is_due(self, step: int) -> bool:
        return step % self._every == 0 or step in self._also_at

    def add(self, name: str, value: Tensor | float) -> None:
        """A method's own entry."""
        if self.entries is None:
            return
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= 100:
            raise InputError(f"`step.log` needs a name of 1 to 100 characters on one line, not {name!r:.100}")
        if name in _OUR_NAMES:
            raise InputError(f"`step.log`: every trial already logs {name!r}; give yours another name")
        if len(self.entries.tensors) + len(self.entries.numbers) >= _MAX_NAMES:
            raise InputError(f"`step.log` takes at most {_MAX_NAMES} names in one step")
        if isinstance(value, Tensor) and value.numel() in (1, len(self._environments)):
            self.entries.tensors[name] = value.detach()
        elif hasattr(value, "__float__") and not getattr(value, "ndim", 0):
            self.entries.numbers[name] = float(value)
        else:
            found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise InputError(
                f"`step.log({name!r}, ...)` got {found}; give a number, or a tensor of one number or of one for each "
                f"of the {len(self._environments)} training environments"
            )

    @torch.no_grad()
    def keep(self, step: int, entries: Entries) -> None:
        """They are copied, since the next replay writes to the same tensors."""
        tensors = {name: tensor.clone() for name, tensor in entries.tensors.items()}
        if entries.gradients:
            tensors["gradient_norm"] = torch.stack(torch._foreach_norm(list(entries.gradients))).norm()
        self._unread[step] = Entries(tensors, entries.numbers)

    def rows(self) -> dict[int, Metrics]:
        for step, entries in self._unread.items():
            row = self._rows[step] = {}
            for name, tensor in entries.tensors.items():
                is_of_each = tensor.ndim > 0 and tensor.numel() == len(self._environments)
                if is_of_each and self._pools:
                    tensor, is_of_each = tensor.double().mean(), False
                places = self._environments if is_of_each else ["all"]
                row |= {("log", env, name): float(v) for env, v in zip(places, tensor.flatten().tolist(), strict=True)}
            row |= {("log", "all", name): number for name, number in entries.numbers.items()}
        self._unread.clear()
        return self._rows

    def load(self, rows: Mapping[int, Metrics]) -> None:
        self._rows, self._unread = dict(rows), {}

"""What varies from step to step, such as the learning rate and a batch's rows, as tensors that are updated in place."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

import torch
from torch import Tensor


class NotStaticError(Exception):
    """Running the same operations again would not do what the code does. The message says why."""


@dataclass
class StepDependence:
    """All that a recorded step took from its number.

    Both are functions of the steps since then. `refills` update the inputs, and `guards` say whether each
    comparison with the number still comes out the same.
    """

    refills: dict[str, Callable[[int], object]] = field(default_factory=dict)
    guards: list[Callable[[int], bool]] = field(default_factory=list)


class StepInputs:
    """Unless it `is_static`, each value is simply computed and returned, which is the fastest way on a CPU."""

    def __init__(self, device: torch.device, is_static: bool = False) -> None:
        self.is_static = is_static
        # Set while a step is recorded. That step has just been rehearsed, so every buffer has its value.
        self.dependence: StepDependence | None = None
        self._device = device
        self._buffers: dict[str, Tensor] = {}
        self._contents: dict[str, float] = {}

    def number(
        self, name: str, value_at: Callable[[int], float], step: int, dtype: torch.dtype = torch.float32
    ) -> Tensor | float:
        if not self.is_static:
            return value_at(step)
        if name not in self._buffers:
            self._buffers[name] = torch.empty((), dtype=dtype, device=self._device)

        def refill(later: int) -> None:
            if (value := value_at(step + later)) != self._contents.get(name):
                self._buffers[name].fill_(value)
                self._contents[name] = value

        return self._provide(name, refill)

    def tensor(self, name: str, value_at: Callable[[int], Tensor], step: int) -> Tensor:
        """The caller must not write to it, nor keep it beyond the step."""
        if not self.is_static:
            return value_at(step)
        if name not in self._buffers:
            self._buffers[name], self._contents[name] = value_at(step).clone(), step

        def refill(later: int) -> None:
            if step + later != self._contents[name]:
                self._buffers[name].copy_(value_at(step + later))
                self._contents[name] = step + later

        return self._provide(name, refill)

    def watched(self, step: int) -> int:
        """A step's number as a method may see it. In a recording it can be compared, and nothing else."""
        return step if self.dependence is None else cast(int, _WatchedNumber(step, self.dependence))

    def _provide(self, name: str, refill: Callable[[int], None]) -> Tensor:
        if self.dependence is None:
            refill(0)
        else:
            self.dependence.refills[name] = refill
        return self._buffers[name]


def _guarded(compare: Callable[[int, float], bool]) -> Callable[[Any, object], bool]:
    def method(self: "_WatchedNumber", other: object) -> bool:
        if not isinstance(other, int | float):
            self._refuse()
        step, outcome = self._step, compare(self._step, other)
        self._dependence.guards.append(lambda later: compare(step + later, other) == outcome)
        return outcome

    return method


class _WatchedNumber:
    """No subclass of int, whose value torch and Python could take unseen."""

    def __init__(self, step: int, dependence: StepDependence) -> None:
        self._step, self._dependence = step, dependence

    def __bool__(self) -> bool:
        return self != 0

    def _refuse(self, *_: object) -> NoReturn:
        raise NotStaticError("it computes with the step's number in Python; `step.number_tensor` can be replayed")

    __lt__, __le__, __gt__, __ge__ = map(_guarded, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_guarded, (operator.eq, operator.ne))
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __neg__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __index__ = __float__ = __hash__ = _refuse
    __str__ = __format__ = _refuse

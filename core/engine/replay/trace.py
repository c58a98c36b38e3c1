"""A record of tensor operations, which can be run again on the same buffers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Slot:
    """Stands for one tensor of a trace."""

    number: int


@dataclass(frozen=True)
class Operation:
    """`outputs` has a slot for each new tensor of the flattened result, and `dtype` is that of the first."""

    function: Any
    arguments: tuple[Any, ...]
    options: Mapping[str, Any]
    outputs: tuple[Slot | None, ...]
    dtype: torch.dtype | None

    @cached_property
    def reads(self) -> list[Slot]:
        return [item for item in flatten([*self.arguments, *self.options.values()]) if isinstance(item, Slot)]

    def filled(self, values: Mapping[Slot, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments and the options, with each slot's value in its place."""

        def fill(item: Any) -> Any:
            return substitute(item, Slot, values.__getitem__)

        return [fill(item) for item in self.arguments], {key: fill(item) for key, item in self.options.items()}


@dataclass(frozen=True)
class Trace:
    """`inputs` are the tensors that it reads or writes and does not make: weights, data and optimiser state."""

    operations: Sequence[Operation]
    inputs: Mapping[Slot, Tensor]
    results: Sequence[Slot]

    @cached_property
    def is_random(self) -> bool:
        return any(torch.Tag.nondeterministic_seeded in item.function.tags for item in self.operations)

    @cached_property
    def _last_reads(self) -> dict[Slot, int]:
        last = {slot: index for index, item in enumerate(self.operations) for slot in item.reads}
        return last | dict.fromkeys(self.results, len(self.operations))

    @torch.no_grad()
    def run(self, inputs: Sequence[Tensor] | None = None) -> list[Tensor]:
        """On its own inputs, or on others in their order."""
        values = dict(self.inputs if inputs is None else zip(self.inputs, inputs, strict=True))
        last_reads = self._last_reads
        for index, item in enumerate(self.operations):
            arguments, options = item.filled(values)
            made = zip(item.outputs, flatten(item.function(*arguments, **options)), strict=True)
            values.update((slot, tensor) for slot, tensor in made if slot is not None and slot in last_reads)
            # Freed as early as in the step itself, so a graph needs no more memory than that.
            for slot in item.reads:
                if last_reads[slot] == index:
                    values.pop(slot, None)
        return [values[slot] for slot in self.results]


def flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from flatten(item)
    else:
        yield value


def substitute(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """In one argument of an operation, which is a list at most."""
    if isinstance(value, list | tuple):
        return [change(item) if isinstance(item, kind) else item for item in value]
    return change(value) if isinstance(value, kind) else value

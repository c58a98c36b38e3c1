"""Inputs that stay on disk until a batch asks for them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from shiftsweep.core.seeding import CPU


@dataclass(frozen=True)
class LazyRows:
    """The part of a tensor's interface that training uses. `read` gives the rows with those numbers."""

    read: Callable[[list[int]], Tensor]
    numbers: Tensor
    row_shape: tuple[int, ...]
    device: torch.device = CPU

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.row_shape)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        return self.read(self.numbers[rows.cpu() if isinstance(rows, Tensor) else rows].tolist()).to(self.device)

    def split(self, size: int) -> Iterator[Tensor]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def to(self, device: torch.device) -> "LazyRows":
        return replace(self, device=device)

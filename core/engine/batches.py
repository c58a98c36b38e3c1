"""The rows of each training step."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor

from shiftsweep.core.datasets import Splits
from shiftsweep.core.datasets.inputs.torch_rows import TorchRows, gather
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.datasets.on_device import join_rows
from shiftsweep.core.engine.augmenting import Augmentation
from shiftsweep.core.engine.balancing import BalancedDraws, has_attributes
from shiftsweep.core.seeding import stream
from shiftsweep.core.settings import TrainSettings
from shiftsweep.core.step_inputs import StepInputs

# From so many environments on, a CPU treats their batches as one. A GPU's recorded step has no loop to save.
_MANY_ENVIRONMENTS = 16
# The most input values that are copied into one tensor for that.
_MOST_JOINED = 2**24


class BatchLayout:
    """Treats the batches of all environments as one tensor. A loop over 200 takes ten times as long as a small model.

    Each environment gives `sizes` of its `rows` to a batch. `owners` has the environment of each row of that.
    """

    def __init__(self, sizes: list[int], rows: list[int]) -> None:
        self._sizes, self._counts, totals = sizes, torch.tensor(sizes), torch.tensor(rows)
        self.owners = torch.arange(len(sizes)).repeat_interleave(self._counts)
        self._starts = (totals.cumsum(0) - totals)[self.owners]
        places = torch.arange(len(self.owners)) - (self._counts.cumsum(0) - self._counts)[self.owners]
        self._halves = 2 * self.owners + places % 2

    def split(self, whole: Tensor) -> "Joined":
        parts = Joined(whole.split(self._sizes))
        parts.whole, parts.layout = whole, self
        return parts

    def take(self, values: Tensor | Sequence[Tensor], rows: Tensor) -> Tensor:
        """`values` are of all rows, environment after environment. The batch's `rows` count within their own."""
        return (values if isinstance(values, Tensor) else torch.cat(list(values))).index_select(0, rows + self._starts)

    def means(self, values: Tensor) -> Tensor:
        """For each environment, of a value for each row of the batch."""
        return (_sums(values, self.owners, len(self._sizes)) / self._counts).to(values.dtype)

    def half_means(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Those of each environment's even rows and of its odd ones. A single row is both."""
        even, odd = _sums(values, self._halves, 2 * len(self._sizes)).view(-1, 2).unbind(1)
        first, second = even / ((self._counts + 1) // 2), odd / (self._counts // 2).clamp(min=1)
        return first.to(values.dtype), torch.where(self._counts > 1, second, first).to(values.dtype)


class Joined(tuple[Tensor, ...]):
    """A tensor for each environment. They are views of the `whole`."""

    whole: Tensor
    layout: BatchLayout


def _sums(values: Tensor, places: Tensor, count: int) -> Tensor:
    """In double precision, since the rows are added one by one."""
    return values.new_zeros(count, dtype=torch.float64).index_add(0, places, values.double())


class Batches:
    """A batch is a function of the seed and the step, so there is no position to save.

    Each environment is shuffled anew for each of its epochs. Rows that do not fill a last batch
    sit that epoch out, and an environment no larger than the batch is used whole. With `balance`, every
    environment is drawn from instead, as many rows as it would otherwise give.
    """

    def __init__(self, data: Splits, train: TrainSettings, seed: int, step_inputs: StepInputs) -> None:
        environments, batch_size = data.train, train.batch_size
        train.check_data(data.input_shape, data.task.kind != "regression", has_attributes(environments.values()))
        self._environments = environments
        self._batch_size = batch_size
        self._seed = seed
        self._step_inputs = step_inputs
        self._orders: dict[str, tuple[int, Tensor]] = {}
        self._balanced = {
            name: BalancedDraws(env.groups(data.task) if train.balance == "groups" else env.targets)
            for name, env in environments.items()
            if train.balance
        }
        self._augment = None
        if train.augment:
            self._augment = Augmentation(train.augment, next(iter(environments.values())).inputs[:8], seed)
        self._is_lazy = any(isinstance(environment.inputs, LazyRows) for environment in environments.values())
        self._whole: Tensor | None = None
        self._kept: dict[int, Tensor] = {}
        self._numbers = {name: torch.arange(len(env), device=env.targets.device) for name, env in environments.items()}
        self._sizes = {name: len(env) for name, env in environments.items()}
        self.is_minibatch = not all(map(self._is_whole, environments))
        may_transform = any(isinstance(environment.inputs, TorchRows) for environment in environments.values())
        self.has_fixed_rows, self._may_pad = not (self.is_minibatch or may_transform), data.may_pad
        self._layout: BatchLayout | None = None
        self._joined_rows: dict[int, Tensor] = {}
        is_plain_cpu = not step_inputs.is_static and all(env.targets.is_cpu for env in environments.values())
        if is_plain_cpu and len(environments) >= _MANY_ENVIRONMENTS:
            rows = list(self._sizes.values())
            self._layout = BatchLayout([min(count, batch_size or count) for count in rows], rows)
            self._all_targets = torch.cat([env.targets for env in environments.values()])

    def inputs(self, step: int) -> Tensor:
        """All environments in one tensor, so that BatchNorm pools them. It is read once for all passes of a step."""
        if step not in self._kept:
            self._kept = {step: self._read(step)}
        return self._kept[step]

    def forget(self) -> None:
        """Call it before each step, since a recording must see how the batch is gathered."""
        self._kept = {}

    def _read(self, step: int) -> Tensor:
        if self._may_pad:  # No buffer would fit every batch.
            return self._prepare(step)
        if self._augment or (self._is_lazy and not self.has_fixed_rows):
            # No recording can read files or draw crops, so it is given the finished batch.
            return self._step_inputs.tensor(f"batch of {self._batch_size}", self._prepare, step)
        if not self.is_minibatch:
            return self._all_inputs()
        if self._layout and self._are_inputs_small:
            return self._layout.take(self._all_inputs(), self._joined(step))
        return self._gather(self._rows, step)

    def targets(self, step: int) -> Sequence[Tensor]:
        if self._layout:
            return self._layout.split(self._layout.take(self._all_targets, self._joined(step)))
        return [env.targets[self._rows(name, step)] for name, env in self._environments.items()]

    def rows(self, step: int) -> Sequence[Tensor]:
        """The numbers of the step's rows in each environment."""
        if self._layout:
            return self._layout.split(self._joined(step))
        return [numbers[self._rows(name, step)] for name, numbers in self._numbers.items()]

    @cached_property
    def _are_inputs_small(self) -> bool:
        parts = [env.inputs for env in self._environments.values()]
        return sum(part.numel() if type(part) is Tensor else math.inf for part in parts) <= _MOST_JOINED

    def _joined(self, step: int) -> Tensor:
        step = step if self.is_minibatch else 0
        if step not in self._joined_rows:
            drawn = [rows if self._is_whole(name) else self._draw(name, step) for name, rows in self._numbers.items()]
            self._joined_rows = {step: torch.cat(drawn)}
        return self._joined_rows[step]

    def _all_inputs(self) -> Tensor:
        if self._whole is None:
            self._whole = join_rows([environment.inputs[:] for environment in self._environments.values()])
        return self._whole

    def _prepare(self, step: int) -> Tensor:
        inputs = self._all_inputs() if self.has_fixed_rows else self._gather(self._drawn_rows, step)
        for name, env in self._environments.items():
            if self.is_minibatch and isinstance(env.inputs, LazyRows):
                env.inputs.expect(self._drawn_rows(name, step + 1))
        return self._augment(inputs, step) if self._augment else inputs

    def _gather(self, rows_of: Callable[[str, int], Tensor | slice], step: int) -> Tensor:
        parts = [(env.inputs, rows_of(name, step)) for name, env in self._environments.items()]
        return gather(parts, (self._seed, step)) if self._is_lazy else torch.cat([rows[at] for rows, at in parts])

    def _rows(self, name: str, step: int) -> Tensor | slice:
        if self._is_whole(name):
            return slice(None)
        return self._step_inputs.tensor(f"{self._batch_size} rows of {name}", partial(self._draw, name), step)

    def _drawn_rows(self, name: str, step: int) -> Tensor | slice:
        return slice(None) if self._is_whole(name) else self._draw(name, step)

    def _is_whole(self, name: str) -> bool:
        return not self._balanced and (self._batch_size is None or self._sizes[name] <= self._batch_size)

    def _draw(self, name: str, step: int) -> Tensor:
        rows = self._sizes[name]
        size = min(rows, self._batch_size or rows)
        if self._balanced:
            return self._moved(self._balanced[name].draw(size, step, stream(self._seed, "balance", name, step)), name)
        epoch, position = divmod(step, rows // size)
        if name not in self._orders or self._orders[name][0] != epoch:
            order = torch.randperm(rows, generator=stream(self._seed, "batches", name, epoch))
            self._orders[name] = (epoch, self._moved(order, name))
        return self._orders[name][1][position * size : (position + 1) * size]

    def _moved(self, rows: Tensor, name: str) -> Tensor:
        device = self._environments[name].inputs.device
        # From pinned memory, the copy does not wait for the steps that are queued.
        return rows.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else rows.to(device)

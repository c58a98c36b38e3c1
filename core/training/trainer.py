"""What a method's hooks may ask of the trial that runs them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from shiftsweep.core.datasets import Environment, Splits
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.datasets.splits import take_rows
from shiftsweep.core.engine.network import Masks, Network
from shiftsweep.core.evaluation.evaluate import outputs_for
from shiftsweep.core.evaluation.features import find_head, with_features
from shiftsweep.core.step_inputs import StepInputs
from shiftsweep.core.tasks import Task
from shiftsweep.core.training.step_outputs import StepOutputs
from shiftsweep.core.training.timeline import Timeline


class NoValidationRowsError(Exception):
    """A method asked for validation rows while every row trains."""


@dataclass(frozen=True)
class Refitting:
    """The validation rows that a refit shows its method in place of the data's, and an earlier training's choices."""

    val: Mapping[str, Environment] = field(default_factory=dict)
    choices: Mapping[str, Any] = field(default_factory=dict)


class Trainer(ABC):
    """What a method's hooks are given. It has no test rows."""

    model: nn.Module
    """The module, with its weights unmasked."""
    train: Mapping[str, Environment]
    """The training environments by name. Images may be read on demand, so index `inputs` to get a tensor."""
    task: Task
    """The `Task`."""
    input_shape: tuple[int, ...]
    """The shape of one row."""
    device: torch.device
    """The trial's device."""
    seed: int
    """The trial's seed."""
    steps: int
    """The length of the trial, over all stages."""
    timeline: Timeline
    """Its `changes` are all of the trial's in order, with those of its wrappers, its mask and `head_steps`."""
    state: dict[str, Any]
    """The same dict as `step.state`."""
    choices: dict[str, Any]
    """What the method has chosen on `val`. A refit on every row starts with them. Checkpoints do not keep them."""

    def __init__(
        self,
        model: nn.Module,
        data: Splits,
        timeline: Timeline,
        seed: int,
        step_inputs: StepInputs,
        network: Network,
        refitting: Refitting | None,
    ) -> None:
        self.model = model
        self.task, self.train, self.input_shape = data.task, data.train, data.input_shape
        self.device = next(iter(data.train.values())).targets.device
        self.timeline, self.steps, self.seed = timeline, timeline.steps, seed
        self.step_inputs = step_inputs
        self.state = {}
        self.choices = dict(refitting.choices) if refitting else {}
        self._val = refitting.val if refitting else data.val
        self._network, self._step = network, 0

    @property
    def val(self) -> Mapping[str, Environment]:
        """The validation environments. A fold's has the one that it leaves out too, so use the names in `train`."""
        if not self._val:
            raise NoValidationRowsError
        return self._val

    @property
    def steps_done(self) -> int:
        """The steps done so far, over all stages."""
        return self.step_inputs.watched(self._step)

    @property
    def exact_step(self) -> int:
        """`steps_done` as a plain number even in a recording. What follows from it must go through `step_inputs`."""
        return self._step

    @property
    def feature_count(self) -> int:
        """The number of inputs of the model's last linear layer."""
        with self._evaluating():
            return with_features(self.model, self._run_on_two_rows)[1].shape[1]

    @property
    def own_val(self) -> list[Environment]:
        """In the order of `train`. A fold's `val` also has the environment that it leaves out, and is scored on."""
        return [self.val[name] for name in self.train]

    @cached_property
    def head(self) -> nn.Linear:
        """The model's last linear layer."""
        with self._evaluating():
            return find_head(self.model, self._run_on_two_rows)

    @property
    @abstractmethod
    def lr(self) -> float:
        """The spec's `lr`, with no warm-up or decay, for a method that steps an optimiser of its own."""

    @property
    @abstractmethod
    def current_lr(self) -> Tensor:
        """The rate of this step, after the warm-up, the decay and the timeline. A tensor, so that it is replayed."""

    @abstractmethod
    def inputs(self) -> list[Tensor]:
        """This step's rows of each training environment. They are copies, as other trials may share the data."""

    @abstractmethod
    def targets(self) -> list[Tensor]:
        """Copies of their targets."""

    @abstractmethod
    def forward(
        self, inputs: list[Tensor] | None = None, *, env: str | None = None, weights: Mapping[str, Tensor] | None = None
    ) -> StepOutputs:
        """Run the model, under its mask if it has one, on this step's rows or on `inputs` in their place.

        With `env`, only that training environment is run. `weights` stand in for the parameters of those names, and
        the model's buffers then stay as they are.
        """

    @abstractmethod
    def objective(self, step: StepOutputs) -> Tensor:
        """The method's `objective`, with what its wrappers add."""

    @abstractmethod
    def minimize(self, loss: Tensor, gradients: Mapping[str, Tensor] | None = None) -> None:
        """One backward pass, and one step of the model's optimiser. A step may call it several times.

        The parameters that `gradients` names step on those instead, so add the L2 term's. All else, such as a mask,
        still learns from `loss`.
        """

    @abstractmethod
    def masks(self) -> Masks:
        """The binary masks that are evaluated, by the name of their weight."""

    def gradients(self, loss: Tensor) -> dict[str, Tensor]:
        """The gradients of the model's trainable parameters, by name. `loss` can be used again."""
        weights = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        found = torch.autograd.grad(loss, list(weights.values()), retain_graph=True, materialize_grads=True)
        return dict(zip(weights, found, strict=True))

    def predict(self, inputs: Tensor | LazyRows) -> Tensor:
        """The model's outputs for any number of rows, in evaluation mode and with no gradient."""
        with self._evaluating():
            return outputs_for(self._network.predictor(self.masks()), inputs)

    def features(self, inputs: Tensor | LazyRows, rows: Tensor | None = None) -> Tensor:
        """Like `predict`, the inputs of the last linear layer. With `rows`, only those are read."""
        whole = partial(self._network.whole, self.masks())
        with self._evaluating():
            chosen = inputs if rows is None else take_rows(inputs, rows)
            return outputs_for(lambda chunk: with_features(self.model, partial(whole, chunk))[1], chosen)

    def _run_on_two_rows(self) -> Tensor:
        return self._network.whole({}, next(iter(self.train.values())).inputs[:2])

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self.model.modules()]
        self.model.eval()
        try:
            yield
        finally:
            for module, mode in modes:
                module.training = mode

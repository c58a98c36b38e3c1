"""The optimiser of the model's weights, which follows the timeline."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from shiftsweep.core.optimizers import fused_adam, load_optimizer_state, sgd_step
from shiftsweep.core.replay.step_inputs import StepInputs
from shiftsweep.core.settings import TrainSettings
from shiftsweep.core.training.timeline import Change, Stage


class ModelOptimizer:
    def __init__(self, parameters: list[Tensor], train: TrainSettings, inputs: StepInputs) -> None:
        self._parameters = parameters
        self._train = train
        self._inputs = inputs
        self.restart()

    def restart(self) -> None:
        self._optimizer = self._new(self._train.optimizer)
        self._lr = self._train.lr
        self._decay, self._decay_start = self._train, 0
        self.is_replaced = False

    def follow(self, change: Change) -> None:
        if isinstance(change, Stage):
            self._decay, self._decay_start = self._train, 0
            if change.restart:
                self.restart()
        if change.optimizer:
            self._optimizer, self.is_replaced = self._new(change.optimizer), True
        elif change.reset_optimizer:
            self._optimizer.state.clear()
        self._lr = self._lr if change.lr is None else change.lr
        if change.lr_decay:
            self._decay, self._decay_start = replace(self._train, lr_decay=change.lr_decay), change.step

    def step(self, step: int, stage: range) -> None:
        """Apply the gradients that the last backward pass left, and clear them."""
        (group,) = self._optimizer.param_groups
        start = max(stage.start, self._decay_start)
        lr_at, step = partial(self._decay.decayed, self._lr, steps=stage.stop - start), step - start
        if isinstance(self._optimizer, torch.optim.SGD) and self._inputs.is_static:
            sgd_step(self._optimizer, self._inputs.number("lr", lr_at, step))
        else:
            group["lr"] = self._inputs.number("lr", lr_at, step) if group["fused"] else lr_at(step)
            self._optimizer.step()
        self._optimizer.zero_grad()

    def state(self) -> dict[int, Any]:
        state: dict[int, Any] = self._optimizer.state_dict()["state"]
        return state

    def load(self, state: dict[int, Any]) -> None:
        load_optimizer_state(self._optimizer, state)

    def _new(self, kind: str) -> torch.optim.Optimizer:
        if kind == "sgd":
            return torch.optim.SGD(self._parameters, lr=self._train.lr, momentum=self._train.momentum)
        return fused_adam(self._parameters, self._train.lr, self._train.momentum)

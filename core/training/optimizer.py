"""The optimiser of the model's weights, which follows the timeline."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from shiftsweep.core.optimizers import SGD, fused_adam, load_optimizer_state, sgd_step, step_and_clear
from shiftsweep.core.settings import TrainSettings
from shiftsweep.core.step_inputs import StepInputs
from shiftsweep.core.training.timeline import Change, Stage


class ModelOptimizer:
    """`backbone` has those of `parameters` that follow `backbone_lr`, and `decaying` those under `weight_decay`."""

    def __init__(
        self,
        parameters: list[Tensor],
        train: TrainSettings,
        inputs: StepInputs,
        backbone: Collection[Tensor] = (),
        decaying: Collection[Tensor] = (),
    ) -> None:
        slower, self._decaying = set(backbone), set(decaying)
        self._parameters = [parameter for parameter in parameters if parameter not in slower]
        self._backbone = [parameter for parameter in parameters if parameter in slower]
        self._train = train
        self._inputs = inputs
        self.restart()

    def restart(self) -> None:
        self._optimizer = self._new(self._train.optimizer)
        self._lr = self._train.lr
        self._decay, self._decay_start = self._train, 0

    def follow(self, change: Change) -> None:
        if isinstance(change, Stage):
            self._decay, self._decay_start = self._train, 0
            if change.restart:
                self.restart()
        if change.optimizer:
            self._optimizer = self._new(change.optimizer)
        elif change.reset_optimizer:
            self._optimizer.state.clear()
        self._lr = self._lr if change.lr is None else change.lr
        self._lr = self._lr if change.lr_factor is None else change.lr_factor * self._train.lr
        if change.lr_decay:
            self._decay, self._decay_start = replace(self._train, lr_decay=change.lr_decay), change.step

    def rate(self, stage: range, peak: float | None = None) -> Callable[[int], float]:
        """The learning rate as a function of the step."""
        return partial(_rate, self._decay, self._lr if peak is None else peak, stage, self._decay_start)

    def step(self, step: int, stage: range) -> None:
        """Apply the gradients that the last backward pass left, and clear them."""
        optimizer, train = self._optimizer, self._train
        is_static_sgd = isinstance(optimizer, torch.optim.SGD) and self._inputs.is_static
        # A change of the rate moves the backbone's in proportion.
        peaks = {"lr": self._lr, "backbone lr": self._lr / train.lr * (train.backbone_lr or train.lr)}
        for group, (name, peak) in zip(optimizer.param_groups, peaks.items(), strict=False):
            lr_at = self.rate(stage, peak)
            lr = self._inputs.number(name, lr_at, step) if is_static_sgd or group["fused"] else lr_at(step)
            if train.weight_decay:
                self._shrink(group["params"], 1 - lr * train.weight_decay)
            if isinstance(optimizer, torch.optim.SGD) and is_static_sgd:
                sgd_step(optimizer, group, lr)
            else:
                group["lr"] = lr
        if is_static_sgd:
            optimizer.zero_grad()
        else:
            step_and_clear(optimizer)

    def state(self) -> dict[int, Any]:
        state: dict[int, Any] = self._optimizer.state_dict()["state"]
        return state

    def load(self, state: dict[int, Any]) -> None:
        load_optimizer_state(self._optimizer, state)

    @torch.no_grad()
    def _shrink(self, parameters: list[Tensor], factor: Tensor | float) -> None:
        """AdamW's decay, for either optimiser. A frozen weight has no gradient, and stays."""
        if weights := [weight for weight in parameters if weight.grad is not None and weight in self._decaying]:
            torch._foreach_mul_(weights, factor)

    def _new(self, kind: str) -> torch.optim.Optimizer:
        optimizer: torch.optim.Optimizer
        if kind == "sgd":
            optimizer = SGD(self._parameters, lr=self._train.lr, momentum=self._train.momentum)
        else:
            optimizer = fused_adam(self._parameters, self._train.lr, self._train.momentum)
        if self._backbone:
            can_fuse = optimizer.defaults["fused"] and all(weight.is_contiguous() for weight in self._backbone)
            optimizer.add_param_group({"params": self._backbone, "fused": can_fuse})
        return optimizer


def _rate(train: TrainSettings, peak: float, stage: range, decay_start: int, step: int) -> float:
    """It rises over each stage's first `lr_warmup` steps, and decays over the rest."""
    warmup = train.lr_warmup
    if step < stage.start + warmup:
        return peak * (step - stage.start + 1) / warmup
    start = max(stage.start + warmup, decay_start)
    return train.decayed(peak, step - start, stage.stop - start)

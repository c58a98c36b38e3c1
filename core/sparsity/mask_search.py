"""The life of a mask during one trial: relaxed and learning, then perhaps frozen."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from shiftsweep.core.optimizers import fused_adam, load_optimizer_state, step_and_clear
from shiftsweep.core.seeding import derive_seed, stream
from shiftsweep.core.sparsity.column_mask import GATE, MaskedColumns
from shiftsweep.core.sparsity.mask_settings import MaskSettings
from shiftsweep.core.sparsity.masking import MaskedModel, exceeds
from shiftsweep.core.sparsity.unit_mask import MaskedUnits
from shiftsweep.core.sparsity.units import Units
from shiftsweep.core.step_inputs import StepInputs
from shiftsweep.errors import SettingError

NO_GRADIENT = (
    "the mask gets no gradient; give `trainer.minimize` a loss that comes from `trainer.forward`, which takes other "
    "`weights` as `minimize` takes other `gradients`, or train the method without a mask"
)


class MaskSearch:
    def __init__(self, model: nn.Module, settings: MaskSettings, steps: int, seed: int, inputs: StepInputs) -> None:
        columns = settings.keep_columns
        columns = columns and min(columns, len(model.get_parameter(GATE)))  # A text's words differ between splits.
        self.masked: MaskedModel
        if units := Units.of(model):
            self.masked = MaskedUnits(model, units, settings.keep, settings.counts_operations)
        else:
            self.masked = MaskedModel(model, settings.keep) if columns is None else MaskedColumns(model, columns)
        if settings.initial_score == "magnitude":
            self.masked.score_by_magnitude()
        else:
            self.masked.scores.data.fill_(settings.initial_score or 1)
        self._total = self.masked.total
        if columns is not None:
            is_open = model.get_parameter(GATE) != 0
            self.masked.scores.data.mul_(is_open)
            self._total = int(is_open.sum())
            self.masked.budget = min(columns, self._total)
        self._settings = settings
        self._steps = steps
        self._seed = seed
        self._inputs = inputs
        self._device = self.masked.scores.device
        self._random = torch.Generator(self._device)
        self._optimizer = fused_adam([self.masked.scores], settings.mask_lr)
        self.frozen: Tensor | None = None
        if exceeds(settings.keep, self.masked.total):
            self.frozen = self.masked.top_mask()
        self._settle(step=0)

    def training_mask(self, step: int) -> Tensor:
        if self.frozen is not None:
            return self.frozen
        temperature_at = partial(self._settings.temperature_at, steps=self._steps)
        noise = self._inputs.tensor("mask noise", self._draw_noise, step)
        return self.masked.relax(noise, self._inputs.number("temperature", temperature_at, step))

    def binary_mask(self, step: int) -> Tensor:
        """The mask that is evaluated after `step` steps. It is within that step's budget."""
        if self.frozen is not None:
            return self.frozen
        if self._settings.final_mask == "top_k":
            return self.masked.top_mask(self._budget(step))
        # Drawn on the CPU, so that a checkpoint gives the same mask wherever it is opened.
        return self.masked.sampled_mask(self._budget(step), stream(self._seed, "mask draw", step))

    def entropy(self) -> float:
        """In bits for each score: 1 if every draw is a coin toss, and 0 once the mask is decided."""
        if self.frozen is not None:
            return 0.0
        scores = self.masked.scores.detach()
        return float((torch.special.entr(scores) + torch.special.entr(1 - scores)).mean()) / math.log(2)

    def update(self, steps_done: int) -> None:
        """Apply the gradient that the last backward pass left on the scores."""
        step_and_clear(self._optimizer)
        if steps_done == self._settings.freeze_step:
            self.require_gradient()
        self._settle(steps_done)

    def require_gradient(self) -> None:
        """With none, all probabilities stay equal, and the mask is an arbitrary one."""
        if self.frozen is None and not self._optimizer.state:
            raise SettingError("sparse", NO_GRADIENT)

    def state_dict(self) -> dict[str, Any]:
        optimizer = self._optimizer.state_dict()["state"]
        return {"scores": self.masked.scores, "optimizer": optimizer, "frozen": self.frozen, "shift": self.masked.shift}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with torch.no_grad():
            self.masked.scores.copy_(state["scores"])
        self.masked.shift = state["shift"]
        load_optimizer_state(self._optimizer, state["optimizer"])
        self.frozen = None if state["frozen"] is None else state["frozen"].to(self._device)

    def _budget(self, step: int) -> int:
        return self._settings.budget_at(step, self.masked.budget, self._total)

    def _draw_noise(self, step: int) -> Tensor:
        return self.masked.uniform(self._random.manual_seed(derive_seed(self._seed, "mask noise", step)))

    def _settle(self, step: int) -> None:
        self.masked.project_scores(self._inputs.number("budget", self._budget, step, torch.float64))
        if self._settings.freeze_step is not None and self._inputs.watched(step) == self._settings.freeze_step:
            self.frozen = self.binary_mask(step)
            self._optimizer.state.clear()

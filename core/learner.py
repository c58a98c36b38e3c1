"""What a trial drives, and the learner that trains by gradient descent on a penalised risk."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn

from shiftsweep.core.batches import Batches
from shiftsweep.core.datasets import Splits
from shiftsweep.core.evaluation import Forward, Metrics, checked_outputs, require_finite
from shiftsweep.core.mask_search import MaskSearch, load_moments
from shiftsweep.core.masking import maskable_weights
from shiftsweep.core.methods import Recipe
from shiftsweep.core.penalties import StepOutputs
from shiftsweep.errors import InputError


class Learner(Protocol):
    model: nn.Module

    def step(self, step: int) -> float:
        """Take the step that follows `step` earlier ones, and return its loss."""

    def predictor(self, step: int) -> tuple[Forward, Metrics]:
        """The function to evaluate after `step` steps, and counts of its weights."""

    def state(self) -> dict[str, Any]:
        """All that a checkpoint needs beside the model's own state."""

    def load(self, state: dict[str, Any]) -> None: ...


class GradientLearner:
    """Minimises (mean_e R_e + l2·‖θ‖² + λ_t·P) / (1 + λ_t), under a learned mask if the method is sparse."""

    def __init__(self, model: nn.Module, data: Splits, recipe: Recipe, seed: int) -> None:
        self.model = model
        self._task = data.task
        self._recipe = recipe
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._optimizer = self._new_optimizer()
        self._mask = MaskSearch(model, recipe.mask, recipe.train.steps, seed) if recipe.mask else None
        self._batches = Batches(data.train, recipe.train.batch_size, seed)

    def step(self, step: int) -> float:
        settings = self._recipe.penalty_settings
        if settings and settings.reset_optimizer and step == settings.warmup_steps:
            self._optimizer = self._new_optimizer()
        for group in self._optimizer.param_groups:
            group["lr"] = self._recipe.train.lr_at(step)
        loss = self._loss(step)
        value = require_finite(loss.item(), step)
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        if self._mask:
            self._mask.update(step + 1)
        return value

    def predictor(self, step: int) -> tuple[Forward, Metrics]:
        mask = self._mask.binary_mask(step) if self._mask else None
        return lambda inputs: self._forward(inputs, mask), self._count_weights(mask)

    def state(self) -> dict[str, Any]:
        return {"moments": self._optimizer.state_dict()["state"], "mask": self._mask.state() if self._mask else None}

    def load(self, state: dict[str, Any]) -> None:
        if (state["mask"] is None) != (self._mask is None):
            raise InputError("a sparse and a dense trial cannot continue from each other's checkpoints")
        load_moments(self._optimizer, state["moments"])
        if self._mask:
            self._mask.load(state["mask"])

    def _new_optimizer(self) -> torch.optim.Optimizer:
        train = self._recipe.train
        if train.optimizer == "sgd":
            return torch.optim.SGD(self._parameters, lr=train.lr, momentum=train.momentum)
        return torch.optim.Adam(self._parameters, lr=train.lr, betas=(train.momentum, 0.999))

    def _loss(self, step: int) -> Tensor:
        recipe = self._recipe
        inputs, targets = self._batches.at(step)
        outputs = self._forward(inputs, self._mask.training_mask(step) if self._mask else None)
        by_environment = outputs.split([len(rows) for rows in targets])
        result = StepOutputs(self._task, by_environment, targets, self._batches.is_minibatch)
        loss = result.risks.mean() + recipe.train.l2 * sum(p.square().sum() for p in self._parameters)
        weight = recipe.penalty_settings.weight_at(step) if recipe.penalty_settings else 0.0
        if recipe.penalty and weight:
            loss = (loss + weight * recipe.penalty(result)) / (1 + weight)
        return loss

    def _forward(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        outputs = self._mask.masked(inputs, mask=mask) if self._mask else self.model(inputs)
        return checked_outputs(outputs, len(inputs), self._task.outputs)

    def _count_weights(self, mask: Tensor | None) -> Metrics:
        if self._mask is None or mask is None:
            return count_dense_weights(self.model)
        counts = {("model", "all", "kept_weights"): float(mask.count_nonzero())}
        counts["model", "all", "budget"] = float(self._mask.masked.budget)
        for name, part in self._mask.masked.by_layer(mask).items():
            counts["model", name, "kept_weights"] = kept = float(part.count_nonzero())
            counts["model", name, "kept_fraction"] = kept / part.numel()
        return counts


def count_dense_weights(model: nn.Module) -> Metrics:
    return {("model", "all", "kept_weights"): float(sum(w.numel() for w in maskable_weights(model).values()))}

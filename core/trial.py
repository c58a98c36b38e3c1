"""One training run as a state machine: step, evaluate, save, restore."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from shiftsweep.core.batches import Batches
from shiftsweep.core.datasets import Splits
from shiftsweep.core.evaluation import Metrics, evaluate
from shiftsweep.core.mask_search import MaskSearch, load_moments
from shiftsweep.core.masking import maskable_weights
from shiftsweep.core.methods import Recipe
from shiftsweep.core.models import Model
from shiftsweep.core.penalties import StepOutputs
from shiftsweep.core.seeding import global_stream
from shiftsweep.core.serialization import pack, unpack
from shiftsweep.errors import InputError


class DivergedError(ArithmeticError):
    """The loss became NaN or infinite."""


class Trial:
    """Minimises (mean_e R_e + l2·‖θ‖² + λ_t·P) / (1 + λ_t), under a learned mask if the method is sparse.

    On a CPU with the same number of threads, a restored trial continues bit for bit.

    >>> from shiftsweep.core import MLP, ColoredDigits, make_recipe
    >>> data = ColoredDigits(train_size=200).build(seed=0)
    >>> trial = Trial(MLP(width=8), data, make_recipe("sparse_irm", steps=20, keep=100), seed=0)
    >>> while not trial.finished:
    ...     metrics = trial.advance()
    >>> metrics["model", "all", "kept_weights"]
    100.0
    """

    def __init__(
        self, model: Model, data: Splits, recipe: Recipe, *, seed: int, device: str | torch.device = "cpu"
    ) -> None:
        self._recipe = recipe
        self._seed = seed
        self._device = torch.device(device)
        self._data = (data.for_oracle() if recipe.oracle else data).to(self._device)
        # Built on the CPU, so that a seed gives the same initial weights on every device.
        with global_stream(seed, "initial weights"):
            self.model = model.build(data.input_shape, data.task.outputs).to(self._device)
        train = recipe.train
        self._parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._optimizer = self._new_optimizer()
        self._mask = MaskSearch(self.model, recipe.mask, train.steps, seed) if recipe.mask else None
        self._batches = Batches(self._data.train, train.batch_size, seed)
        self.steps_done = 0
        self.history: dict[int, Metrics] = {}

    @property
    def finished(self) -> bool:
        return self.steps_done >= self._recipe.train.steps

    @property
    def evaluation_due(self) -> bool:
        scheduled = self.finished or self.steps_done % self._recipe.train.eval_every == 0
        return scheduled and self.steps_done > 0 and self.steps_done not in self.history

    def step(self) -> float:
        """Take one optimiser step and return its loss."""
        step, settings = self.steps_done, self._recipe.penalty_settings
        if settings and settings.reset_optimizer and step == settings.warmup_steps:
            self._optimizer = self._new_optimizer()
        for group in self._optimizer.param_groups:
            group["lr"] = self._recipe.train.lr_at(step)
        with self._isolated("step"):
            self.model.train()
            loss = self._loss(step)
            value = self._require_finite(loss.item())
            loss.backward()
            self._optimizer.step()
            self._optimizer.zero_grad()
            self.steps_done += 1
            if self._mask:
                self._mask.update(self.steps_done)
        return value

    def evaluate(self) -> Metrics:
        """Measure every split under the binary mask, and add the result to `history`."""
        with self._isolated("evaluate"):
            self.model.eval()
            mask = self._mask.binary_mask(self.steps_done) if self._mask else None
            metrics = evaluate(lambda inputs: self._forward(inputs, mask), self._data)
        for (split, _, _), value in metrics.items():
            # Test rows must not decide a trial's fate, or they would reach the search.
            if split != "test":
                self._require_finite(value)
        self.history[self.steps_done] = metrics | self._count_weights(mask)
        return self.history[self.steps_done]

    def advance(self) -> Metrics:
        """Train up to the next evaluation, and return it."""
        while not self.finished and not self.evaluation_due:
            self.step()
        return self.evaluate()

    def save(self) -> bytes:
        return pack(
            {
                "steps_done": self.steps_done,
                "model": self.model.state_dict(),
                "moments": self._optimizer.state_dict()["state"],
                "mask": self._mask.state() if self._mask else None,
                "history": {step: list(metrics.items()) for step, metrics in self.history.items()},
            }
        )

    def restore(self, saved: bytes) -> None:
        """Continue from `saved` under this trial's own settings, which makes a fork if they differ."""
        state = unpack(saved)
        if (state["mask"] is None) != (self._mask is None):
            raise InputError("a sparse and a dense trial cannot continue from each other's checkpoints")
        self.model.load_state_dict(state["model"])
        load_moments(self._optimizer, state["moments"])
        if self._mask:
            self._mask.load(state["mask"])
        self.steps_done = state["steps_done"]
        self.history = {step: {tuple(key): value for key, value in items} for step, items in state["history"].items()}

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
        result = StepOutputs(self._data.task, by_environment, targets, self._batches.is_minibatch)
        loss = result.risks.mean() + recipe.train.l2 * sum(p.square().sum() for p in self._parameters)
        weight = recipe.penalty_settings.weight_at(step) if recipe.penalty_settings else 0.0
        if recipe.penalty and weight:
            loss = (loss + weight * recipe.penalty(result)) / (1 + weight)
        return loss

    def _forward(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        outputs: Tensor = self._mask.masked(inputs, mask=mask) if self._mask else self.model(inputs)
        shape = (len(inputs), self._data.task.outputs)
        if outputs.shape != shape and (*outputs.shape, 1) != shape:
            raise InputError(f"the model returned shape {tuple(outputs.shape)}, but the task needs {shape}")
        return outputs.reshape(shape)

    def _count_weights(self, mask: Tensor | None) -> Metrics:
        totals = {name: weight.numel() for name, weight in maskable_weights(self.model).items()}
        kept = totals
        if self._mask and mask is not None:
            kept = {name: int(part.sum()) for name, part in self._mask.masked.by_layer(mask).items()}
        counts: Metrics = {("model", "all", "kept_weights"): float(sum(kept.values()))}
        if self._mask:
            counts["model", "all", "budget"] = float(self._mask.masked.budget)
            for name, total in totals.items():
                counts["model", name, "kept_weights"] = float(kept[name])
                counts["model", name, "kept_fraction"] = kept[name] / total
        return counts

    def _require_finite(self, value: float) -> float:
        if not math.isfinite(value):
            raise DivergedError(f"the loss became {value} after {self.steps_done} steps")
        return value

    @contextmanager
    def _isolated(self, purpose: str) -> Iterator[None]:
        """Make the work independent of the process that it runs in, and leave that process as it was."""
        # Masked weights decay into denormal numbers, which slow a CPU several times over.
        was_flushing = torch.tensor(1e-39, dtype=torch.float32).mul(1).item() == 0
        torch.set_flush_denormal(True)
        try:
            with global_stream(self._seed, purpose, self.steps_done, device=self._device):
                yield
        finally:
            torch.set_flush_denormal(was_flushing)


def count_maskable(model: Model, input_shape: tuple[int, ...], outputs: int) -> int:
    """The number of weights under the budget, found without allocating them where the model allows."""
    module: nn.Module
    with global_stream(0):
        try:
            with torch.device("meta"):
                module = model.build(input_shape, outputs)
        except (RuntimeError, NotImplementedError):
            module = model.build(input_shape, outputs)
    return sum(weight.numel() for weight in maskable_weights(module).values())

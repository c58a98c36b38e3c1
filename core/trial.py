"""One training run as a state machine: step, evaluate, save, restore."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from shiftsweep.core.datasets import Splits
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.datasets.on_device import to_device
from shiftsweep.core.engine.arithmetic import (
    flushing_denormals,
    gpu_arithmetic,
    repeatable_attention,
    with_repeatable_pools,
)
from shiftsweep.core.engine.network import Masks
from shiftsweep.core.engine.row_subsets import with_fewer_training_rows
from shiftsweep.core.evaluation.evaluate import (
    Metrics,
    Objective,
    evaluate,
    require_finite,
)
from shiftsweep.core.evaluation.metrics import METRICS, Metric
from shiftsweep.core.models import Model
from shiftsweep.core.models.calling import run_module, try_on_rows
from shiftsweep.core.models.text_backbone import TextBackbone
from shiftsweep.core.portable import time_exported
from shiftsweep.core.recipe import Recipe
from shiftsweep.core.seeding import all_global_streams, global_stream, seed_cpu_streams
from shiftsweep.core.serialization import pack, unpack
from shiftsweep.core.sparsity.units import Units
from shiftsweep.core.training.algorithm import asks_for_groups, layers, prepared_data, seeks_invariance
from shiftsweep.core.training.checkpoint_migration import CHECKPOINT_FORMAT, migrate_checkpoint
from shiftsweep.core.training.method_state import AttributeWatch
from shiftsweep.core.training.replaying import ReplayedSteps
from shiftsweep.core.training.timeline import Timeline
from shiftsweep.core.training.trainer import Refitting
from shiftsweep.core.training.training_loop import TrainingLoop
from shiftsweep.errors import InputError, SettingError


class Trial:
    """Trains a model on data by a recipe, in this process. It raises `DivergedError` on NaN or infinity.

    `metrics` maps names to further metrics. `metric` names the one to select by, built in or among those. With it, a
    user's own data is scored as it ships. On a CPU with the same number of threads, a restored trial continues bit for
    bit.

    On a GPU it replays its steps as CUDA graphs, unless `replay` is false. On a CPU, giving `replay` either way makes
    it compute as on a GPU, which is slower there and serves to test that.

    >>> from shiftsweep.core import MLP, ColoredDigits, make_recipe
    >>> data = ColoredDigits(train_size=200).build(seed=0)
    >>> trial = Trial(MLP(width=8), data, make_recipe("sparse_irm", steps=20, keep=100), seed=0)
    >>> while not trial.finished:
    ...     metrics = trial.advance()
    >>> metrics["model", "all", "kept_weights"]
    100.0
    """

    model: nn.Module
    """The module, with its weights unmasked. With `weight_averaging`, call `adopt_average` before you use it."""
    history: dict[int, Metrics]
    """The evaluations so far, by step, each by `(split, environment, metric)`."""

    def __init__(
        self,
        model: Model,
        data: Splits,
        recipe: Recipe,
        *,
        seed: int,
        device: str | torch.device = "cpu",
        metrics: Mapping[str, Metric] | None = None,
        metric: str | None = None,
        replay: bool | None = None,
        compiles: bool | None = None,
        refitting: Refitting | None = None,
    ) -> None:
        self._recipe = recipe
        self._device = torch.device(device)
        self._metrics = dict(metrics or {})
        uses_groups, test = asks_for_groups(recipe.algorithm, recipe.train), data.shortcut_test
        # Inferred groups are scored at the usual class rates, so training on them is no wish for equal classes.
        balances = recipe.train.balance == "classes" or (uses_groups and test is None)
        self.objective = Objective(metric, (METRICS | self._metrics)[metric], balances) if metric else None
        self._data = to_device(prepared_data(recipe.algorithm, recipe.train, data), self._device)
        limit = recipe.train.eval_train_rows
        self._evaluated = with_fewer_training_rows(self._data, limit, seed) if limit else self._data
        self._isolated = partial(_isolated, seed, self._device, recipe.train.precision)
        is_static = replay is not None or self._device.type == "cuda"
        # Built on the CPU, so that a seed gives the same initial weights on every device.
        with all_global_streams(seed, "initial weights", device=self._device):
            network = partial(_build, model, self._data, device=self._device)
            self.model = recipe.algorithm.build_model(network, self._data).to(self._device)
            self._trainer = TrainingLoop(
                recipe.algorithm,
                self.model,
                self._data,
                recipe.train,
                recipe.timeline,
                seed,
                static=is_static,
                refitting=refitting,
            )
        self._constant_metrics = dict(self._trainer.constant_metrics)
        if test and test.shortcuts:
            self._constant_metrics["inferred", "all", "resists"] = float(uses_groups or self.seeks_invariance)
        self._attributes = AttributeWatch(recipe.algorithm)
        self._compiles = recipe.train.compile if compiles is None else compiles
        can_replay = is_static and replay is not False and all(layer.static for layer in layers(recipe.algorithm))
        self.replay = None
        # A recording has fixed shapes, and a text encoder cuts each batch to the lengths of its texts.
        if can_replay and not (self._data.may_pad or any(isinstance(m, TextBackbone) for m in self.model.modules())):
            isolated = partial(self._isolated, "step")
            self.replay = ReplayedSteps(self._trainer, recipe.algorithm, isolated, self._compiles)
        # Whoever sets this changes nothing between two steps, so that a replayed one need not look for changes first.
        self.is_left_alone = False
        # Whoever sets this frees memory and tries again if a step runs out of it.
        self.can_wait_for_memory = False
        self._is_in_a_row = False
        self._latencies: dict[tuple[int, ...], float] = {}
        self.history = {}

    @property
    def steps_done(self) -> int:
        """The number of steps taken."""
        return self._trainer.steps_done

    @property
    def log(self) -> dict[int, Metrics]:
        """By step: each environment's risk, the objective, the gradient's norm, and what the method logs."""
        return self._trainer.log.rows()

    @property
    def choices(self) -> dict[str, Any]:
        """What the method has chosen on validation rows."""
        return self._trainer.choices

    @property
    def timeline(self) -> Timeline:
        return self._trainer.timeline

    @property
    def seeks_invariance(self) -> bool:
        return seeks_invariance(self._recipe.algorithm)

    @property
    def unused_settings(self) -> list[str]:
        """The general settings that the method has bypassed in every step so far."""
        return sorted(self._trainer.usage.unused - {"objective"})

    @property
    def finished(self) -> bool:
        """Whether training is over."""
        return self.steps_done >= self._recipe.train.steps

    @property
    def evaluation_due(self) -> bool:
        train, step = self._recipe.train, self.steps_done
        scheduled = self.finished or (step % train.eval_every == 0 and step >= train.eval_from)
        return scheduled and self.steps_done > 0 and self.steps_done not in self.history

    def step(self) -> Tensor:
        """Take one optimiser step and return its loss, on the trial's device."""
        if self.replay and not self.replay.has_given_up:
            if not self.is_left_alone:
                self.replay.notice_changes()
            loss = self.replay.take_step(self.can_wait_for_memory)
            if self.finished:
                self.replay.settle()
        else:
            if self._compiles:
                self._trainer.compile_model()
            if self._is_in_a_row:
                seed_cpu_streams(self._trainer.seed, "step", self.steps_done)
            with nullcontext() if self._is_in_a_row else self._isolated("step", self.steps_done):
                loss = self._trainer.take_step()
        # Reading a GPU's loss would wait for it. There, the next evaluation finds a NaN.
        if loss.device.type == "cpu":
            require_finite(float(loss), self.steps_done - 1)
        return loss

    @contextmanager
    def in_a_row(self) -> Iterator[None]:
        """On a CPU, its steps put the process's generators back only once, which a small network's time shows."""
        was_in_a_row, self._is_in_a_row = self._is_in_a_row, self._device.type == "cpu"
        try:
            with self._isolated("step", self.steps_done) if self._is_in_a_row else nullcontext():
                yield
        finally:
            self._is_in_a_row = was_in_a_row

    def evaluate(self) -> Metrics:
        """Measure every split, under the binary mask if there is one, and add the result to `history`."""
        # A user's code may act on what it measures, so that it cannot be asked twice.
        if self.replay and self.replay.replays_users_code:
            self.replay.settle()
        metrics, counts = self._measure()
        # State that no checkpoint can hold must fail every trial, and not only one that happens to be saved.
        self._trainer.save()
        self._attributes.check()
        if self.replay:
            if self.replay.compare():
                metrics, counts = self._measure()
            self.model.eval()
        for (split, _, name), value in metrics.items():
            # Test rows must not decide a trial's fate, or they would reach the search.
            if split in ("test", "inferred") or name in (*self._metrics, "objective_value") or name.endswith("_stderr"):
                continue
            require_finite(value, self.steps_done)
        self.history[self.steps_done] = metrics | counts | self._latency() | self._constant_metrics
        return self.history[self.steps_done]

    def advance(self) -> Metrics:
        """Train up to the next evaluation, and return it."""
        was_left_alone = self.is_left_alone
        try:
            with self.in_a_row():
                while not self.finished and not self.evaluation_due:
                    self.step()
                    self.is_left_alone = True
        finally:
            self.is_left_alone = was_left_alone
        return self.evaluate()

    def masks(self) -> Masks:
        """The binary masks of an evaluation at this step, by the name of their weight in `model`."""
        return self._trainer.masks()

    def adopt_average(self) -> None:
        """Give `model` the weights that are evaluated, such as an average. Any further step starts from them."""
        if self.replay:
            self.replay.settle()
            self.replay.forget()
        with self._isolated("evaluate", self.steps_done):
            self._trainer.adopt_average()

    def state(self) -> dict[str, Any]:
        """What `save` packs. Its tensors are the live ones."""
        if self.replay:
            self.replay.settle()
        state = {
            "format": CHECKPOINT_FORMAT,
            "steps_done": self.steps_done,
            "model": self.model.state_dict(),
            "learner": self._trainer.save(),
            "history": {step: list(metrics.items()) for step, metrics in self.history.items()},
            "log": {step: list(row.items()) for step, row in self.log.items()},
        }
        return state | ({"unused": sorted(unused)} if (unused := self._trainer.usage.unused) else {})

    def predict(self, inputs: Tensor | LazyRows) -> Tensor:
        return self._trainer.predict(inputs)

    def save(self) -> bytes:
        """The trial's state, as bytes."""
        return pack(self.state())

    def restore(self, saved: bytes) -> None:
        """Continue from `saved` under this trial's own settings, which makes a fork if they differ."""
        state = migrate_checkpoint(unpack(saved), self.timeline, self.model)
        if self.replay:
            self.replay.forget()
        self._trainer.load(state["learner"], state["steps_done"])
        self.model.load_state_dict(state["model"])
        self.history = {step: row | self._constant_metrics for step, row in _rows(state["history"]).items()}
        self._trainer.usage.unused = set(state.get("unused", ()))
        self._trainer.log.load(_rows(state["log"]))

    def _latency(self) -> Metrics:
        """Timed again only when the masks keep other numbers of weights."""
        if not (count := self._recipe.train.latency_rows):
            return {}
        masks, inputs = self.masks(), next(iter(self._data.train.values())).inputs
        if (sizes := tuple(int(mask.count_nonzero()) for mask in masks.values())) not in self._latencies:
            with self._isolated("latency", self.steps_done):
                self._latencies[sizes] = time_exported(self.model, masks, inputs[torch.arange(count) % len(inputs)])
        return {("model", "all", "latency_us"): self._latencies[sizes]}

    def _measure(self) -> tuple[Metrics, Metrics]:
        with self._isolated("evaluate", self.steps_done), self._trainer.evaluated_weights():
            forward, counts = self._trainer.predictor()
            return evaluate(forward, self._evaluated, self._metrics, self.objective), counts


def _rows(saved: Mapping[int, Any]) -> dict[int, Metrics]:
    return {step: {tuple(key): value for key, value in items} for step, items in saved.items()}


@contextmanager
def _isolated(seed: int, device: torch.device, precision: str | None, purpose: str, step: int) -> Iterator[None]:
    """Make the work independent of the process that it runs in, and leave that process as it was."""
    with (
        flushing_denormals(),
        all_global_streams(seed, purpose, step, device=device),
        gpu_arithmetic(precision) if device.type == "cuda" else nullcontext(),
        repeatable_attention() if device.type == "cuda" and purpose == "step" else nullcontext(),
    ):
        yield


def _build(model: Model, data: Splits, outputs: int, device: torch.device) -> nn.Module:
    built = model.build_from(data, outputs) if hasattr(model, "build_from") else model.build(data.input_shape, outputs)
    module = with_repeatable_pools(built.to(device), device)
    Units.forget(module)  # It may be the model of an earlier trial.
    try_on_rows(model, module, next(iter(data.train.values())).inputs[:2], data.task, outputs)
    return module


def sketch(model: Model, input_shape: tuple[int, ...], outputs: int, example: Tensor | None = None) -> nn.Module:
    """The module to look at and not to run. Its weights are not allocated, where the model allows.

    Lazy layers get their weights from the `example` rows, by default zeros.
    """
    module: nn.Module
    with global_stream(0):
        try:
            with torch.device("meta"):
                module = model.build(input_shape, outputs)
        except (RuntimeError, NotImplementedError, InputError):
            module = model.build(input_shape, outputs)
        if not isinstance(module, nn.Module):
            raise SettingError("name", f"the model must be built as an nn.Module, and not as {type(module).__name__}")
        if any(map(nn.parameter.is_lazy, module.parameters())):
            module = model.build(input_shape, outputs).eval()
            run_module(module, torch.zeros(2, *input_shape) if example is None else example)
    return module

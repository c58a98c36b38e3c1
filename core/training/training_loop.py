"""Running any method on one model: its steps, the changes of its timeline, its evaluations and its checkpoints."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from shiftsweep.core.datasets import Splits
from shiftsweep.core.engine.batches import Joined
from shiftsweep.core.engine.chain import has_hooks
from shiftsweep.core.engine.network import Masks, Network
from shiftsweep.core.engine.squared_norm import squared_norm
from shiftsweep.core.evaluation.evaluate import Forward, Metrics
from shiftsweep.core.evaluation.features import with_features
from shiftsweep.core.evaluation.probe import probe
from shiftsweep.core.settings import TrainSettings
from shiftsweep.core.sparsity.batch_norm import fit_statistics, keep_statistics, tracking_layers
from shiftsweep.core.sparsity.counts import count_columns, count_kept
from shiftsweep.core.sparsity.masking import maskable_weights, weight_matrices
from shiftsweep.core.step_inputs import StepInputs
from shiftsweep.core.training.algorithm import (
    Algorithm,
    Usage,
    check_inputs,
    check_task,
    checked_state,
    layers,
    overrides,
    runs_plain_model,
)
from shiftsweep.core.training.method_state import MethodState, explain_state_error, freeze_only, frozen_names
from shiftsweep.core.training.optimizer import ModelOptimizer
from shiftsweep.core.training.step_outputs import StepOutputs
from shiftsweep.core.training.timeline import Change, Stage, Timeline
from shiftsweep.core.training.trainer import Refitting, Trainer
from shiftsweep.core.training.training_log import Entries, TrainingLog
from shiftsweep.core.training.weight_average import WeightAverage, restoring
from shiftsweep.errors import InputError


class TrainingLoop(Trainer):
    def __init__(
        self,
        algorithm: Algorithm,
        model: nn.Module,
        data: Splits,
        train: TrainSettings,
        timeline: Timeline,
        seed: int,
        plain: bool = False,
        static: bool = False,
        refitting: Refitting | None = None,
    ) -> None:
        """With `static`, whatever varies with the step is a tensor, and no step reads a value back."""
        check_task(algorithm, has_classes=data.task.kind != "regression")
        check_inputs(algorithm, train, data.other_inputs)
        step_inputs = StepInputs(next(iter(data.train.values())).targets.device, static)
        plain = plain or runs_plain_model(algorithm)
        self._new_network = partial(Network, model, data, seed=seed, plain=plain, step_inputs=step_inputs)
        super().__init__(model, data, timeline, seed, step_inputs, self._new_network(train), refitting)
        self._algorithm, self._data, self._settings = algorithm, data, train
        changes = (change.step for change in self.timeline.changes)
        self.log = TrainingLog(data.train, train.steps, changes, pools=bool(data.site_folds))
        # The first pass of a step over each environment alone, and under None over all of them.
        self._logged_passes: dict[str | None, StepOutputs] = {}
        # Other methods may share the steps before this, and so their log.
        self._own_steps_from = max((change.step for change in self.timeline.changes if change.after_erm), default=0)
        self._needs_features = any(layer.needs_features for layer in layers(algorithm))
        self._batch_size = train.batch_size
        self._fixed_masks: Masks | None = None
        self._initial_weights = copy.deepcopy(model.state_dict()) if self.timeline.restarts else {}
        # Before `setup`, which may freeze some for a first stage.
        self._weights: list[Tensor] = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._maskable = sum(weight.numel() for weight in maskable_weights(model).values())
        needs_head = train.backbone_lr or any(change.head_only for change in self.timeline.changes)
        head = set(self.head.parameters() if needs_head else ())
        self._body = [weight for weight in self._weights if weight not in head] if needs_head else []
        self._is_head_only = False
        self._chooses_weights = any(overrides(type(layer), "evaluated_weights") for layer in layers(algorithm))
        self._has_adopted = False
        self.usage = Usage(algorithm)
        had_hooks = has_hooks(model)
        self.state.update(checked_state(algorithm.setup(self)))
        if has_hooks(model) and not had_hooks:  # The fast paths would pass them by.
            self._network = self._new_network(train)
        self._state = MethodState(self.state, self.device)
        taken = {*self._weights, *self._state.optimized_parameters()}
        unclaimed = [tensor for tensor in dict.fromkeys(self._state.parameters()) if tensor not in taken]
        backbone = self._body if train.backbone_lr else []
        self._optimizer = ModelOptimizer(
            self._weights + unclaimed, train, self.step_inputs, backbone, weight_matrices(model).values()
        )
        self._trainable = [*taken, *unclaimed]
        self._average = WeightAverage(self._weights, train.weight_averaging) if train.weight_averaging else None
        # Reading their modes at each step is cheaper than setting them.
        self._modules = list(model.modules())
        self._has_own_modes = any(getattr(m.train, "__func__", None) is not nn.Module.train for m in self._modules)
        self.constant_metrics = algorithm.constant_metrics(self)

    @property
    def lr(self) -> float:
        self.usage.note("lr")
        return self._settings.lr

    @property
    def current_lr(self) -> Tensor:
        if not hasattr(self, "_optimizer"):
            raise InputError("`trainer.current_lr` is the rate of a step; in `setup`, read `trainer.lr`")
        self.usage.note("current_lr")
        return self._as_tensor("lr", self._optimizer.rate(self.timeline.stage_at(self._step)), self._step)

    def inputs(self) -> list[Tensor]:
        self.usage.note("inputs")
        batches, number = self._network.batches, self.timeline.steps_since_restart(self._step)
        return list(batches.inputs(number).clone().split([len(rows) for rows in batches.rows(number)]))

    def targets(self) -> list[Tensor]:
        return [rows.clone() for rows in self._network.batches.targets(self.timeline.steps_since_restart(self._step))]

    def forward(
        self, inputs: list[Tensor] | None = None, *, env: str | None = None, weights: Mapping[str, Tensor] | None = None
    ) -> StepOutputs:
        self.usage.note("forward")
        batches, number = self._network.batches, self.timeline.steps_since_restart(self._step)
        masks, targets, rows = self._training_masks(), batches.targets(number), batches.rows(number)
        if weights is not None:
            self._parameters_of(weights, "`trainer.forward` got")
        if env is not None:
            if env not in self.train:
                raise InputError(f"`trainer.forward` got env={env!r}, and needs a name from {list(self.train)}")
            if inputs is not None and len(inputs) != 1:
                raise InputError(f"`trainer.forward` got inputs for {len(inputs)} environments, and runs 1 with `env`")
            index = list(self.train).index(env)
            inputs = inputs or [batches.inputs(number).split(list(map(len, rows)))[index]]
            targets, rows = [targets[index]], [rows[index]]
        sizes = [part.shape[0] for part in (targets if inputs is None else inputs)]
        joined = None if inputs is None else torch.cat(inputs)
        run = partial(self._network.training_outputs, number, masks, joined, weights)
        outputs, features = with_features(self.model, run) if self._needs_features else (run(), None)
        if features is not None and self._is_head_only and not features.requires_grad:
            features = features.detach().requires_grad_()  # A penalty on them alone is idle for now, and not faulty.
        step = StepOutputs(
            self.task,
            targets.layout.split(outputs) if isinstance(targets, Joined) and inputs is None else outputs.split(sizes),
            targets,
            batches.is_minibatch,
            self.state,
            rows=rows,
            number=self.step_inputs.watched(number),
            make_number_tensor=partial(self._as_tensor, "number", float, number),
            l2_term=self._l2_term,
        )
        if self._step >= self._own_steps_from:
            step = replace(step, log=self.log.add)
        step = step if features is None else replace(step, features=features.split(sizes))
        if self.log.entries and sizes == list(map(len, targets)):
            self._logged_passes.setdefault(env, step)
        return step

    def objective(self, step: StepOutputs) -> Tensor:
        for env, logged in self._logged_passes.items():
            if logged.outputs is step.outputs:
                self._logged_passes[env] = step  # The same pass, whose risks the method may have redefined.
        objective = self._algorithm.objective(step)
        self.usage.note_gradient("objective", objective)
        return objective

    def minimize(self, loss: Tensor, gradients: Mapping[str, Tensor] | None = None) -> None:
        self.usage.note("minimize")
        if gradients is None:
            loss.backward()
        else:
            self._set_gradients(loss, self._parameters_of(gradients, "`trainer.minimize` got"))
        if self.log.entries:
            self.log.entries.gradients = [w.grad for w in self._weights if w.grad is not None and not w.grad.is_sparse]
        self._optimizer.step(self._step, self.timeline.stage_at(self._step))

    def take_step(self) -> Tensor:
        """The step's changes act first, so a checkpoint at that step is free of them and a fork can start there."""
        if self._has_own_modes or not all(module.training for module in self._modules):
            self.model.train()
        for change in self.timeline.at(self._step):
            self._follow(change)
        self._is_head_only, self._has_adopted = self.timeline.is_head_only_after(self._step + 1), False
        if self._settings.freeze_batch_norm or self._is_head_only:
            keep_statistics(self.model)
        is_recording = self.step_inputs.dependence is not None
        self.log.entries = Entries() if is_recording or self.log.is_due(self._step) else None
        self._logged_passes = {}
        self._network.batches.forget()
        try:
            with _without_gradients(self._body if self._is_head_only else ()):
                loss = self._algorithm.train_step(self)
        except (AttributeError, RuntimeError) as error:
            if cause := explain_state_error(error, self.state):
                raise InputError(cause) from error
            raise
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError("`train_step` must return the step's loss, as a tensor of one number")
        if entries := self.log.entries:
            self._complete(entries, loss)
            if not is_recording:
                self.log.keep(self._step, entries)
                self.log.entries = None
        # No checkpoint holds gradients, so none may outlast a step.
        self._clear_gradients()
        if self._average:
            self._average.update()
        self._step += 1
        return loss.detach()

    def move_to(self, steps_done: int) -> None:
        """For a caller that has taken or undone steps itself, with no change of the timeline among them."""
        self._step = steps_done

    def compile_model(self) -> None:
        self._network.compile()

    def masks(self) -> Masks:
        return self._algorithm.masks(self)

    @contextmanager
    def evaluated_weights(self) -> Iterator[None]:
        """Within it the model has its averaged weights, if it keeps an average, and those that the method gives."""
        if self._has_adopted or not (self._chooses_weights or self._average):
            yield
            return
        # BatchNorm's statistics go back too, as a method that gives weights may read them in training.
        changed = [*self.model.parameters(), *self.model.buffers()] if self._chooses_weights else self._weights
        with restoring(changed):
            self._load_evaluated_weights()
            yield

    def adopt_average(self) -> None:
        if not self._has_adopted:
            self._load_evaluated_weights()
        self._has_adopted = self._chooses_weights

    def predictor(self) -> tuple[Forward, Metrics]:
        """The function to evaluate, and the metrics of the model itself."""
        if self._step:
            self.usage.check_objective()
        self.model.eval()
        masks = self.masks()
        data, uses_model = self._data, self._algorithm.uses_model
        counts = count_kept(masks, self._maskable, data) if uses_model else count_columns(masks, data)
        whole = partial(self._network.whole, masks)
        if (masks or self._average) and not self._chooses_weights:
            self._fit_statistics()
        if self._settings.probe and self._data.probe:
            counts |= probe(lambda rows: with_features(self.model, partial(whole, rows))[1], self._data.probe)
        return self._network.predictor(masks), counts | self._algorithm.evaluation_metrics(self)

    def save(self) -> dict[str, Any]:
        """All that a checkpoint needs beside the model's own tensors."""
        saved = {"optimizer": self._optimizer.state(), "state": self._state.save(), "frozen": frozen_names(self.model)}
        return saved | ({"average": self._average.state_dict()} if self._average else {})

    def load(self, saved: dict[str, Any], steps_done: int) -> None:
        self._optimizer.restart()
        for change in self.timeline.before(steps_done):
            self._optimizer.follow(change)
        self._state.load(saved["state"])
        self._optimizer.load(saved["optimizer"])
        if self._average:
            self._average.load_state_dict(saved["average"])
        self._use_batch_size_after(steps_done)
        freeze_only(self.model, saved["frozen"])
        self._clear_gradients()
        self._step, self._fixed_masks, self._has_adopted = steps_done, None, False

    @torch.no_grad()
    def _complete(self, entries: Entries, loss: Tensor) -> None:
        """After the step, since computing the risks earlier would change the order in which gradients are summed."""
        passes, self._logged_passes = self._logged_passes, {}
        if None in passes:
            entries.tensors["risk"] = passes[None].risks.detach()
        elif len(passes) == len(self.train):
            entries.tensors["risk"] = torch.cat([passes[env].risks for env in self.train])
        entries.tensors["objective"] = loss.detach().reshape(())

    @torch.no_grad()
    def _load_evaluated_weights(self) -> None:
        if self._average:
            self._average.adopt()
        if not self._chooses_weights:
            return
        if self._average or self.masks():
            self._fit_statistics()  # The method may run the model.
        given = self._parameters_of(self._algorithm.evaluated_weights(self), "`evaluated_weights` gave")
        for parameter, value in given.items():
            parameter.copy_(value)
        # A new head alone leaves every statistic as it was.
        if given and tracking_layers(self.model) and given.keys() - self._last_layer():
            self._fit_statistics()

    def _parameters_of(self, given: Mapping[str, Tensor], source: str) -> dict[nn.Parameter, Tensor]:
        """The same values, by the parameter that each name stands for."""
        if not isinstance(given, Mapping):
            raise InputError(f"{source} a {type(given).__name__}, and not a dict of tensors by their parameters' names")
        parameters = dict(self.model.named_parameters())
        for name, value in given.items():
            if name not in parameters or getattr(value, "shape", None) != parameters[name].shape:
                raise InputError(f"{source} {name!r}, but no parameter has that name and shape")
        return {parameters[name]: value for name, value in given.items()}

    def _set_gradients(self, loss: Tensor, given: Mapping[nn.Parameter, Tensor]) -> None:
        unused = set(self.usage.unused)
        if loss.requires_grad:
            loss.backward()
        if all(weight in given or weight.grad is None for weight in self._weights):
            self.usage.unused = unused  # That pass moves no weight, so its L2 term has not acted.
        for weight, gradient in given.items():
            if weight.requires_grad:  # A fused optimiser needs the weight's own type and layout.
                weight.grad = torch.empty_like(weight).copy_(gradient.detach())

    def _last_layer(self) -> set[nn.Parameter]:
        has_head = any(isinstance(layer, nn.Linear) for layer in self.model.modules())
        return set(self.head.parameters() if has_head else ())

    def _fit_statistics(self) -> None:
        are_kept = self._settings.freeze_batch_norm or self.timeline.is_head_only_after(self._step)
        if tracking_layers(self.model) and not are_kept:
            whole = partial(self._network.whole, self.masks())
            fit_statistics(self.model, whole, self.train.values(), self._settings.batch_size)

    def _follow(self, change: Change) -> None:
        if change in self.timeline.method_changes:
            self._algorithm.on_change(change, self)
        restarts = isinstance(change, Stage) and change.restart
        if self._average and (restarts or change.optimizer):
            # A fresh optimiser has no momentum to undo the noise of the last steps, so it starts from their average.
            self._average.adopt()
            self._average.restart()
        if restarts:
            self.model.load_state_dict(self._initial_weights)
        self._optimizer.follow(change)
        self._use_batch_size_after(self._step + 1)
        self._fixed_masks = None

    def _use_batch_size_after(self, steps_done: int) -> None:
        size = self.timeline.batch_size_after(steps_done, self._settings.batch_size)
        if size != self._batch_size:
            self._network, self._batch_size = self._new_network(replace(self._settings, batch_size=size)), size

    def _training_masks(self) -> Masks:
        if (drawn := self._algorithm.drawn_masks(self)) is not None:
            self._fixed_masks = None
            self._network.freeze(None)
            return drawn
        if self._fixed_masks is None:
            self._fixed_masks = self.masks()
            self._network.freeze(self._fixed_masks)
        return self._fixed_masks

    def _l2_term(self) -> Tensor | float:
        term = self._settings.l2 * squared_norm(self._weights)
        self.usage.note_gradient("l2_term", term)
        return term

    def _as_tensor(self, name: str, value_at: Callable[[int], float], step: int) -> Tensor:
        value = self.step_inputs.number(name, value_at, step)
        return value.clone() if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float32)

    def _clear_gradients(self) -> None:
        for tensor in self._trainable:
            tensor.grad = None


@contextmanager
def _without_gradients(weights: Iterable[Tensor]) -> Iterator[None]:
    """For one step only, so that what a method has frozen itself stays apart, in a checkpoint too."""
    trainable = [weight for weight in weights if weight.requires_grad]
    for weight in trainable:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in trainable:
            weight.requires_grad_(True)

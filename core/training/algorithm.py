"""The contract of a method. The built-in ones and a user's own are written against this alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, make_dataclass
from typing import Annotated, Any, ClassVar

from torch import Tensor, nn

from shiftsweep.core.datasets import Splits
from shiftsweep.core.engine.balancing import has_attributes
from shiftsweep.core.engine.network import Masks
from shiftsweep.core.evaluation.evaluate import Metrics
from shiftsweep.core.settings import Ranges, TrainSettings
from shiftsweep.core.training.step_outputs import StepOutputs, checked_loss
from shiftsweep.core.training.timeline import Change
from shiftsweep.core.training.trainer import Trainer
from shiftsweep.errors import InputError, SettingError

Steps = Annotated[float, "steps"]
"""The type of a setting that is a number of steps, or below 1 a share of `steps`. The method gets a whole number."""
# From a number of outputs to the spec's model.
BuildNetwork = Callable[[int], nn.Module]
_OF_BATCHES = {"batch_size", "augment", "balance"}
# What acts only through these members of the trainer.
_ACTS_THROUGH = {
    "minimize": {"lr", "lr_decay", "lr_warmup", "optimizer", "momentum", "weight_decay", "backbone_lr"},
    "lr": {"lr"},
    "current_lr": {"lr", "lr_decay", "lr_warmup"},
    "l2_term": {"l2"},
    "inputs": _OF_BATCHES,
    "forward": {*_OF_BATCHES, "input_dropout"},
    "objective": {"objective"},
}


class Algorithm:
    """A method is a frozen dataclass of settings. It defines `loss`, `objective` or `train_step`.

    >>> from shiftsweep.core import MLP, ColoredDigits, Trial, make_recipe
    >>> @dataclass(frozen=True)
    ... class WorstRisk(Algorithm):
    ...     share: float = 0.5
    ...     def loss(self, step):
    ...         return step.risks.mean().lerp(step.risks.max(), self.share)
    >>> recipe = make_recipe(WorstRisk, share=0.9, steps=10, sparse=True, keep=100)
    >>> Trial(MLP(width=8), ColoredDigits(train_size=200).build(seed=0), recipe, seed=0).step().shape
    torch.Size([])
    """

    needs_features: bool = False
    """Fill in `step.features`."""
    needs_plain_model: bool = False
    """Run the model's own layers and no fast path, as a second derivative through the network needs."""
    static: bool = True
    """Between two changes of the timeline, each step runs the same operations, so a GPU can replay them."""
    uses_gpu: bool = True
    """Without it, a sweep on Ray gives the trials to workers that have no GPU, beside those that have one."""
    uses_model: ClassVar[bool] = True
    """Without it, the spec's `model` does not apply, and the method cannot be sparse."""
    uses_train_settings: ClassVar[bool] = True
    """Likewise for the general settings, such as `steps` and `lr`."""
    compares_environments: ClassVar[bool] = False
    """It learns from how the training environments differ, so a sweep warns if there is only one."""
    seeks_invariance: bool = False
    """It gives up some fit to predict alike in all environments, so `by_method` selects by the worst inferred group."""
    needs_classes: ClassVar[bool] = False
    """It cannot train on a regression, which a sweep then refuses when it plans."""
    needs_regression: ClassVar[bool] = False
    """Likewise, it cannot train on classes."""
    needs_numbers: ClassVar[bool] = False
    """It computes with the inputs themselves, so a sweep refuses token ids and nested inputs when it plans."""
    needs_groups: ClassVar[bool | None] = False
    """It gets the data's groups as each environment's `attributes`. True refuses data with none, and None does not."""
    exportable: ClassVar[bool | None] = None
    """By default a method can be exported unless it defines `prepare_data` or `build_model`."""
    replaces_settings: ClassVar[tuple[str, ...]] = ()
    """General settings that it carries out itself, through fields of the same names. The trainer then ignores them."""
    search_ranges: ClassVar[Ranges] = {}
    """What a search tries for each setting, written as in `search.space`. It may be a property.

    It adds to those of the base classes, and None takes one away. `"against_shortcuts": True` marks a penalty's
    strength, which is not searched under a rule that would turn it off.
    """

    def loss(self, step: StepOutputs) -> Tensor:
        """The number to minimise, without the L2 term."""
        raise InputError(f"{type(self).__name__} has no `loss`, which `trainer.objective` needs")

    def objective(self, step: StepOutputs) -> Tensor:
        """The loss with the L2 term: by default `loss(step) + step.l2_term()`."""
        return checked_loss(self.loss(step), "loss") + step.l2_term()

    def setup(self, trainer: Trainer) -> dict[str, Any]:
        """The state before the first step: modules, optimisers, tensors and plain values, by name.

        It also runs before a checkpoint is loaded.
        """
        return {}

    def timeline(self, steps: int) -> Sequence[Change]:
        """A `Change` or a `Stage` for each time that the method changes, in a trial of `steps` steps."""
        return ()

    def on_change(self, change: Change, trainer: Trainer) -> None:
        """Called once for each change of its timeline, before the change acts on the model and the optimiser."""

    def train_step(self, trainer: Trainer) -> Tensor:
        """Take one step, and return its loss. The default minimises `trainer.objective(trainer.forward())`."""
        loss = trainer.objective(trainer.forward())
        trainer.minimize(loss)
        return loss

    def count_steps(self) -> int:
        """The length of a trial, for a method without `uses_train_settings`."""
        return 1

    def prepare_data(self, data: Splits) -> Splits:
        """The `Splits` to train and evaluate on. It gets the test rows too, and must learn nothing from them."""
        return data

    def build_model(self, network: BuildNetwork, data: Splits) -> nn.Module:
        """The module that is trained and evaluated. `network(outputs)` builds the spec's model."""
        return network(data.task.outputs)

    def masks(self, trainer: Trainer) -> Masks:
        """The binary masks that are evaluated, by the name of their weight."""
        return {}

    def drawn_masks(self, trainer: Trainer) -> Masks | None:
        """The masks of this training step. With None it uses `masks`, which are then fixed until the next change."""
        return None

    def evaluated_weights(self, trainer: Trainer) -> Mapping[str, Tensor]:
        """What is evaluated and exported in place of some parameters, by their names. Training goes on from its own.

        It must not change the state. BatchNorm's statistics are fitted to these, unless only the head is replaced.
        """
        return {}

    def evaluation_metrics(self, trainer: Trainer) -> Metrics:
        """Measures of the method's own state, by `(split, environment, metric)`. Each evaluation stores them."""
        return {}

    def constant_metrics(self, trainer: Trainer) -> Metrics:
        """Those that follow from the settings alone. A fork gets its own for the steps that it inherits too."""
        return {}


@dataclass(frozen=True, kw_only=True)
class Wrapper(Algorithm):
    """A method made of another. Whatever it does not override goes to `inner`.

    It acts through `train_step` or `objective`, and cannot define `loss`. Its `setup`, `timeline` and `on_change` must
    include what `super()` returns or does. The two methods share one state.
    """

    inner: Algorithm
    """The method that it wraps."""

    @classmethod
    def around(cls, inner: type[Algorithm]) -> type[Algorithm]:
        """The class that has the settings of both."""
        made = make_dataclass(cls.__name__, [("inner", inner)], bases=(cls,), frozen=True, kw_only=True)
        made.__module__ = cls.__module__
        return made

    def objective(self, step: StepOutputs) -> Tensor:
        return self.inner.objective(step)

    def setup(self, trainer: Trainer) -> dict[str, Any]:
        return checked_state(self.inner.setup(trainer))

    def timeline(self, steps: int) -> Sequence[Change]:
        return checked_changes(self.inner.timeline(steps))

    def on_change(self, change: Change, trainer: Trainer) -> None:
        if any(change.name == known.name for known in self.inner.timeline(trainer.steps)):
            self.inner.on_change(change, trainer)

    def train_step(self, trainer: Trainer) -> Tensor:
        return self.inner.train_step(trainer)

    def prepare_data(self, data: Splits) -> Splits:
        return self.inner.prepare_data(data)

    def build_model(self, network: BuildNetwork, data: Splits) -> nn.Module:
        return self.inner.build_model(network, data)

    def masks(self, trainer: Trainer) -> Masks:
        return self.inner.masks(trainer)

    def drawn_masks(self, trainer: Trainer) -> Masks | None:
        return self.inner.drawn_masks(trainer)

    def evaluated_weights(self, trainer: Trainer) -> Mapping[str, Tensor]:
        return self.inner.evaluated_weights(trainer)

    def evaluation_metrics(self, trainer: Trainer) -> Metrics:
        return self.inner.evaluation_metrics(trainer)

    def constant_metrics(self, trainer: Trainer) -> Metrics:
        return self.inner.constant_metrics(trainer)


class Usage:
    """What a method that takes its own steps has bypassed.

    `unused` has the general settings that have had no effect so far, and `objective` while a wrapper's has had none.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        kinds = [type(layer) for layer in layers(algorithm)]
        self._method, wrappers = kinds[0], kinds[1:]
        # One with a `train_step` of its own can apply its objective there.
        self._waiting = [
            kind for kind in wrappers if overrides(kind, "objective") and not overrides(kind, "train_step")
        ]
        self.unused: set[str] = set().union(*_ACTS_THROUGH.values()) if self._method.uses_train_settings else set()
        if not self._waiting:
            self.unused.discard("objective")

    def note(self, member: str) -> None:
        self.unused -= _ACTS_THROUGH[member]

    def note_gradient(self, member: str, term: Tensor | float) -> None:
        """A term acts only once it is differentiated."""
        if self.unused & _ACTS_THROUGH[member] and isinstance(term, Tensor) and term.requires_grad:
            term.register_hook(lambda _: self.note(member))

    def check_objective(self) -> None:
        if "objective" in self.unused:
            raise InputError(
                f"the objective of {self._waiting[0].__name__} has no effect, as the `train_step` of "
                f"{self._method.__name__} never steps on the gradient of `trainer.objective(step)`"
            )


def layers(algorithm: Algorithm) -> list[Algorithm]:
    """The method itself, then each wrapper around it."""
    return [*layers(algorithm.inner), algorithm] if isinstance(algorithm, Wrapper) else [algorithm]


def runs_plain_model(algorithm: Algorithm) -> bool:
    return any(layer.needs_features or layer.needs_plain_model for layer in layers(algorithm))


def seeks_invariance(algorithm: Algorithm) -> bool:
    return any(layer.seeks_invariance for layer in layers(algorithm))


def search_ranges(algorithm: Algorithm) -> Ranges:
    """The general ones, then each base class's and each wrapper's. A later one wins, and None takes a range away."""
    found = dict(TrainSettings.search_ranges)
    for layer in layers(algorithm):
        for kind in reversed(type(layer).__mro__):
            stated = vars(kind).get("search_ranges", {})
            stated = stated.__get__(layer) if isinstance(stated, property) else stated
            if not (isinstance(stated, Mapping) and all(isinstance(name, str) for name in stated)):
                example = '{"weight": {"log": [0.1, 10]}}'
                raise InputError(f"`search_ranges` of {kind.__name__} must be a dict such as {example}, or a property")
            found |= stated
    return {name: item for name, item in found.items() if item is not None}


def check_task(algorithm: Algorithm, has_classes: bool) -> None:
    for layer in layers(algorithm):
        if layer.needs_classes and not has_classes:
            raise SettingError("methods", f"{type(layer).__name__} needs classes, and this is a regression")
        if layer.needs_regression and has_classes:
            raise SettingError("methods", f"{type(layer).__name__} is for a regression, and this target has classes")


def check_inputs(algorithm: Algorithm, train: TrainSettings, other_inputs: str | None) -> None:
    """`other_inputs` is that of `Splits`."""
    if other_inputs is None:
        return
    cause = f"needs one tensor of real numbers for each row, and these rows are {other_inputs}"
    for layer in layers(algorithm):
        if layer.needs_numbers:
            raise SettingError("methods", f"{type(layer).__name__} {cause}")
        if getattr(layer, "keep_columns", None):
            raise SettingError("keep_columns", cause)
    if train.input_dropout:
        raise SettingError("input_dropout", cause)
    if train.augment and not other_inputs.startswith("uint8"):
        raise SettingError("augment", cause)


def asks_for_groups(algorithm: Algorithm, train: TrainSettings) -> bool:
    return train.balance == "groups" or any(layer.needs_groups is not False for layer in layers(algorithm))


def prepared_data(algorithm: Algorithm, train: TrainSettings, data: Splits) -> Splits:
    data = data.with_offered_attributes() if asks_for_groups(algorithm, train) else data
    check_groups(algorithm, has_attributes(data.train.values()))
    return algorithm.prepare_data(data)


def check_groups(algorithm: Algorithm, has_attributes: bool) -> None:
    for layer in layers(algorithm):
        if layer.needs_groups and not has_attributes:
            cause = "needs groups, and the data has none; give `groups: inferred`, `data.group` or `attributes`"
            raise SettingError("methods", f"{type(layer).__name__} {cause}")


def overrides(kind: type[Algorithm], hook: str) -> bool:
    return getattr(kind, hook) not in (getattr(Algorithm, hook), getattr(Wrapper, hook))


def checked_state(state: object) -> dict[str, Any]:
    if not isinstance(state, dict):
        raise InputError(f"`setup` returned a {type(state).__name__}, and must return the method's state as a dict")
    return state


def checked_changes(changes: object) -> list[Change]:
    if not isinstance(changes, list | tuple) or not all(isinstance(change, Change) for change in changes):
        raise InputError(f"`timeline` must return a list of Change and Stage, not {changes!r}")
    return list(changes)

"""A method with all of its settings resolved."""

from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from typing import Any

from shiftsweep.core.algorithms.custom import Custom, Penalty
from shiftsweep.core.algorithms.erm import ERM
from shiftsweep.core.algorithms.registry import METHODS
from shiftsweep.core.algorithms.sparse import Sparse
from shiftsweep.core.interfaces import describe_code
from shiftsweep.core.method_class import (
    BUILT_IN_METHODS,
    LAST_CHANGE,
    SETTING_TYPES,
    MethodClass,
    is_scheduled,
    setting_fields,
)
from shiftsweep.core.settings import YIELDING_SETTINGS, YIELDING_STEP_SETTINGS, TrainSettings
from shiftsweep.core.training.algorithm import Algorithm, Wrapper, checked_changes, layers
from shiftsweep.core.training.schedules import apply_schedule, as_steps
from shiftsweep.core.training.timeline import Timeline, head_changes
from shiftsweep.core.training.trainer import runs_plain_model
from shiftsweep.errors import InputError, SettingError
from shiftsweep.names import describe_unknown, require_name


@dataclass(frozen=True)
class Recipe:
    """Everything about how a trial trains. Build one with `make_recipe`.

    `method_class` is that of the named method, without the mask that `sparse` may have added.
    """

    method: str
    schedule: str
    train: TrainSettings
    algorithm: Algorithm
    timeline: Timeline = field(compare=False)
    method_class: MethodClass = field(compare=False)

    @property
    def mask(self) -> Sparse | None:
        return next((layer for layer in layers(self.algorithm) if isinstance(layer, Sparse)), None)

    def settings(self) -> dict[str, Any]:
        """The `train` section. With `shadowing_settings`, it gives this recipe again."""
        flat: dict[str, Any] = {"schedule": self.schedule} if self.mask else {}
        general = asdict(self.train)
        flat |= general if self.method_class.uses_train_settings else {k: general[k] for k in ("steps", "eval_every")}
        for layer in layers(self.algorithm):
            hidden = () if isinstance(layer, Sparse) else self.method_class.shadowing
            flat |= {name: value for name, value in _values(layer).items() if name not in hidden}
        return flat | ({"sparse": True} if self.mask and not self.method_class.is_sparse else {})

    def shadowing_settings(self) -> dict[str, Any]:
        """The method's own settings that have the name of a general one."""
        values = [_values(layer) for layer in layers(self.algorithm) if not isinstance(layer, Sparse)]
        return {name: value for found in values for name, value in found.items() if name in self.method_class.shadowing}

    def classes_until(self, step: int) -> list[type[Algorithm]]:
        """The classes whose code has acted on the first `step` steps."""
        innermost, *wrappers = map(type, layers(self.algorithm))
        is_erm_so_far = any(change.after_erm and change.step >= step for change in self.timeline.changes)
        return [ERM if is_erm_so_far else innermost, *wrappers]

    def settings_until(self, step: int) -> dict[str, Any]:
        """With `classes_until`, all that decides a trial's state and its evaluations after `step` steps."""
        later = {name for change in self.timeline.changes if change.step >= step for name in change.settings}
        later = later - self.method_class.shadowing | {"schedule", "sparse"}
        acted = {name: value for name, value in self.settings().items() if name not in later}
        # The fast paths round differently.
        return acted | {"runs_plain_model": runs_plain_model(self.algorithm)}


def make_recipe(method: Any, *, penalty: Penalty | None = None, **settings: Any) -> Recipe:
    """Resolve a method's settings. Those that belong only to other methods are ignored.

    `method` is a built-in name, or an algorithm's class or instance. `penalty` is that of `custom` and `sparse_custom`.

    >>> make_recipe("sparse_irm", keep=0.25).mask.freeze_step
    132
    """
    chosen: dict[str, Any] = {}
    if isinstance(method, str):
        name = require_name("method", "method", method, METHODS)
        found = BUILT_IN_METHODS[name]
    else:
        kind = method if isinstance(method, type) or not hasattr(method, "__dataclass_fields__") else type(method)
        found, name = MethodClass(kind), f"{kind.__module__}:{kind.__qualname__}"
        for layer in layers(method) if kind is not method else ():
            changed = [f.name for f in setting_fields(type(layer)) if getattr(layer, f.name) != f.default]
            chosen |= {key: getattr(layer, key) for key in changed}
    known = SETTING_TYPES | found.setting_types
    given = {require_name(key, "setting", key, known): value for key, value in settings.items()}
    if given.get("epochs") is not None and "epochs" not in found.fields:
        raise SettingError("epochs", "needs the data, so only a spec can give it; give `steps` here")
    shadowing = {key: chosen.pop(key) for key in found.shadowing & chosen.keys()}
    return resolve_recipe(name, found, chosen | given, shadowing, penalty)


def resolve_recipe(
    name: str, method: MethodClass, given: Mapping[str, Any], shadowing: Mapping[str, Any], penalty: Penalty | None
) -> Recipe:
    """`given` is a `train` section. `shadowing` has the method's own settings that have the name of a general one."""
    defaults = method.defaults()
    shared = {key: value for key, value in defaults.items() if key not in method.shadowing} | dict(given)
    from_last_change = shared.get("eval_from") == LAST_CHANGE
    general = apply_schedule(shared | ({"eval_from": None} if from_last_change else {}))
    specific = {}
    for key, item in method.fields.items():
        values = defaults | dict(shadowing) if key in method.shadowing else general if is_scheduled(item) else shared
        specific[key] = values.get(key, item.default)
        if specific[key] is MISSING:
            raise SettingError(key, f"is missing; {name} has no default for it")
        if key in method.step_fields and specific[key] is not None:
            specific[key] = as_steps(key, specific[key], general["steps"])
    masked = method.with_mask if general.get("sparse") and method.can_be_sparse else method
    if masked.is_sparse and general["ramp_end"] > general["steps"]:
        cause = f"the budget would be reached at step {general['ramp_end']}, but training ends at {general['steps']}"
        raise SettingError("ramp_end", cause)
    algorithm = _build(masked, general, specific, penalty)
    if method.uses_train_settings:
        train = _train_settings(general, method)
    else:
        train = TrainSettings(steps=algorithm.count_steps(), lr=1.0, eval_every=1)
    timeline = _read_timeline(algorithm, masked, train)
    # No rule may pick a step whose weights a restart throws away.
    if firsts := [step + 1 for step in timeline.restarts + [timeline.last_change] * from_last_change]:
        train = replace(train, eval_from=max(train.eval_from or 0, *firsts))
    return Recipe(name, general["schedule"], train, algorithm, timeline, method)


def _train_settings(general: Mapping[str, Any], method: MethodClass) -> TrainSettings:
    names = {item.name for item in fields(TrainSettings)} - (YIELDING_SETTINGS & method.fields.keys())
    values = {name: value for name, value in general.items() if name in names}
    for key in ("weight_decay", "freeze_batch_norm", *YIELDING_STEP_SETTINGS):
        values[key] = values.get(key) or None  # Off is one trial, however it is written.
    values |= {key: as_steps(key, values[key], general["steps"]) for key in YIELDING_STEP_SETTINGS if values[key]}
    return TrainSettings(**values)


def _build(
    method: MethodClass, general: dict[str, Any], specific: dict[str, Any], penalty: Penalty | None
) -> Algorithm:
    built: list[Algorithm] = []
    for kind in method.layers:
        values = general if issubclass(kind, Sparse) else specific
        arguments = {item.name: values[item.name] for item in setting_fields(kind) if item.name in values}
        if issubclass(kind, Wrapper):
            arguments["inner"] = built[-1]
        if issubclass(kind, Custom):
            arguments["penalty_function"] = penalty
        built.append(kind(**arguments))
    return built[-1]


def _read_timeline(algorithm: Algorithm, method: MethodClass, train: TrainSettings) -> Timeline:
    try:
        changes = checked_changes(algorithm.timeline(train.steps))
        timeline = Timeline([*changes, *head_changes(changes, train.head_steps, train.steps)], train.steps)
        known = [item.name for layer in layers(algorithm) for item in fields(layer)]  # type: ignore[arg-type]
        for name in (name for change in timeline.changes for name in change.settings if name not in known):
            raise InputError(f"its timeline has the {describe_unknown('setting', name, method.fields)}")
    except SettingError:
        raise
    except InputError as error:
        raise SettingError("method", f"{describe_code(method.layers[0])}: {error}") from error
    return timeline


def _values(layer: Algorithm) -> dict[str, Any]:
    return {item.name: getattr(layer, item.name) for item in setting_fields(type(layer))}

"""Every key of a spec, with the type and the default that the code gives it and a sentence on its meaning."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from shiftsweep.core.method_class import BUILT_IN_METHODS, SETTING_TYPES
from shiftsweep.core.ridge.settings import RIDGE_SETTING_TYPES, RidgeSettings
from shiftsweep.core.settings import TrainSettings
from shiftsweep.core.sparsity.mask_settings import MaskSettings
from shiftsweep.core.training.schedules import SCHEDULES
from shiftsweep.search_spaces.distributions import Distribution
from shiftsweep.search_spaces.schema import Checkpoints, Limits, Resources, Spec
from shiftsweep.search_spaces.search import Search
from shiftsweep.search_spaces.values import Block, written_type
from shiftsweep.sweeps.plan.components import built_in_names, find_component

COMPONENTS = ("data", "model", "problem", "track")
_BLOCKS: dict[str, type[Block]] = {
    "spec": Spec,
    "search": Search,
    "range": Distribution,
    "resources": Resources,
    "checkpoints": Checkpoints,
    "limits": Limits,
}


@dataclass(frozen=True)
class Key:
    """`default` is MISSING where there is no single one. `owners` are the components that have the key."""

    hint: Any
    description: str
    default: Any = field(default_factory=lambda: MISSING)
    owners: tuple[str, ...] = ()


Keys = dict[str, Key]


@cache
def spec_keys() -> dict[str, Keys]:
    """By block. A key without a description raises KeyError."""
    found = {name: _model_keys(block) for name, block in _BLOCKS.items()}
    layers = (layer for method in BUILT_IN_METHODS.values() for layer in method.layers)
    scheduled = {name for schedule in SCHEDULES.values() for name in schedule}
    unscheduled = {k: v for k, v in _defaults([*layers, MaskSettings, TrainSettings]).items() if k not in scheduled}
    found["train"] = _keys("train", SETTING_TYPES, unscheduled)
    found["ridge"] = _keys("ridge", RIDGE_SETTING_TYPES, _defaults([RidgeSettings]))
    return found | {section: _merged(component_keys(section)) for section in COMPONENTS}


def component_keys(section: str) -> dict[str, Keys]:
    """By built-in name."""
    components = {name: find_component(section, name) for name in built_in_names(section)}
    return {
        name: _keys(section, component.setting_types(), _defaults([component.settings_class]))
        for name, component in components.items()
    }


def _merged(by_component: dict[str, Keys]) -> Keys:
    merged: Keys = {}
    for component, keys in by_component.items():
        for name, key in keys.items():
            known = merged.get(name, key)
            default = key.default if key.default == known.default else MISSING
            merged[name] = replace(key, hint=known.hint | key.hint, default=default, owners=(*known.owners, component))
    return merged


def _model_keys(block: type[Block]) -> Keys:
    keys = {}
    for name, item in block.model_fields.items():
        assert item.description, f"{block.__name__}.{name} needs a docstring"
        default = item.default if _is_worth_showing(item.default) else MISSING
        keys[name] = Key(written_type(item), " ".join(item.description.split()), default)
    return keys


def _keys(block: str, hints: Mapping[str, Any], defaults: Mapping[str, Any]) -> Keys:
    return {name: Key(hint, _descriptions()[block][name], defaults.get(name, MISSING)) for name, hint in hints.items()}


def _defaults(kinds: Iterable[Any]) -> dict[str, Any]:
    found = {}
    for item in (item for kind in kinds for item in fields(kind)):
        value = item.default if item.default_factory is MISSING else item.default_factory()
        if _is_worth_showing(value):
            found[item.name] = list(value) if isinstance(value, tuple) else value
    return found


def _is_worth_showing(default: Any) -> bool:
    return isinstance(default, int | float | str) or (isinstance(default, list | tuple) and bool(default))


@cache
def _descriptions() -> dict[str, dict[str, str]]:
    return dict(YAML(typ="safe").load(Path(__file__).with_name("descriptions.yaml")))

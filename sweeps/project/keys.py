"""Every key of a spec, with the type and the default that the code gives it and a sentence on its meaning."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

import yaml

from shiftsweep.core.method_class import BUILT_IN_METHODS, SETTING_TYPES
from shiftsweep.core.ridge.settings import RIDGE_SETTING_TYPES
from shiftsweep.core.settings import TrainSettings
from shiftsweep.core.sparsity.mask_settings import MaskSettings
from shiftsweep.core.training.schedules import SCHEDULES
from shiftsweep.search_spaces.schema import Checkpoints, Limits, Resources, Search, Spec
from shiftsweep.sweeps.plan.components import built_in_names, find_component

COMPONENTS = ("data", "model", "problem", "track")
_Seeds = int | list[int]
_Value = str | float | bool | None
_Start = str | dict[str, Any]
# Where a spec may write more than the parsed form holds.
_AS_WRITTEN: dict[str, dict[str, Any]] = {
    "spec": {"seeds": _Seeds, "metrics": str | list[str]},
    "search": {"seeds": _Seeds, "finalist_seeds": _Seeds, "start_from": _Start | list[_Start] | None},
}
_RANGE = {
    **dict.fromkeys(("log", "uniform"), tuple[float, float]),
    **dict.fromkeys(("integer", "int"), tuple[int, int]),
    "choice": list[_Value],
    "step": float,
    "when": dict[str, _Value | list[_Value]],
    "method": str | list[str],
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
    blocks = {"spec": Spec, "search": Search, "resources": Resources, "checkpoints": Checkpoints, "limits": Limits}
    found = {
        block: _keys(block, get_type_hints(kind) | _AS_WRITTEN.get(block, {}), _defaults([kind]))
        for block, kind in blocks.items()
    }
    layers = (layer for method in BUILT_IN_METHODS.values() for layer in method.layers)
    scheduled = {name for schedule in SCHEDULES.values() for name in schedule}
    unscheduled = {k: v for k, v in _defaults([*layers, MaskSettings, TrainSettings]).items() if k not in scheduled}
    found["range"] = _keys("range", _RANGE, {})
    found["train"] = _keys("train", SETTING_TYPES, unscheduled)
    found["ridge"] = _keys("ridge", RIDGE_SETTING_TYPES, {})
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


def _keys(block: str, hints: Mapping[str, Any], defaults: Mapping[str, Any]) -> Keys:
    return {name: Key(hint, _descriptions()[block][name], defaults.get(name, MISSING)) for name, hint in hints.items()}


def _defaults(kinds: Iterable[Any]) -> dict[str, Any]:
    found = {}
    for item in (item for kind in kinds for item in fields(kind)):
        value = item.default if item.default_factory is MISSING else item.default_factory()
        if isinstance(value, int | float | str) or (isinstance(value, list | tuple) and value):
            found[item.name] = list(value) if isinstance(value, tuple) else value
    return found


@cache
def _descriptions() -> dict[str, dict[str, str]]:
    return dict(yaml.safe_load(Path(__file__).with_name("descriptions.yaml").read_text("utf-8")))

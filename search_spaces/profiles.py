"""Profiles: the defaults for a kind of data, which a spec asks for with `profile`. profiles.yaml has their values."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from shiftsweep.names import find_name, fold
from shiftsweep.search_spaces.schema import Spec
from shiftsweep.search_spaces.shorthand import flatten_sections
from shiftsweep.search_spaces.yaml_reader import parse_yaml

_FILE = Path(__file__).with_suffix(".yaml")
_Settings = dict[str, Any]
# A profile's value for the second would refuse or override a spec's for the first.
_ALTERNATIVES = {"epochs": "steps", "keep": "keep_columns"}


@dataclass(frozen=True)
class Traits:
    """What a profile's values depend on. `environments` and `training_rows` are those that one trial trains on."""

    rows: int
    training_rows: float
    environments: int
    columns: int
    input_dimensions: int
    has_classes: bool
    has_groups: bool
    has_penalty: bool
    names_model: bool
    masks_columns: bool


def with_profile(spec: Spec, searched: Collection[str], traits: Traits) -> dict[str, Any]:
    """The spec's `model`, `train`, `methods` and `rule`, completed by its profile. Whatever the spec says wins."""
    assert spec.profile is not None
    profile = _profile_values(spec.profile, traits)
    given = spec.methods if "methods" in spec.model_fields_set else {label: {} for label in profile["methods"]}
    varied = [fold(key).removeprefix("train.") for key in (*spec.grid, *searched)]
    in_train = [*spec.train, *(name for name in _ALTERNATIVES if name in varied)]
    for_all = in_train if traits.names_model else [*in_train, *spec.model]
    methods = {}
    for label, settings in given.items():
        own = _of_method(label, settings, profile["methods"])
        methods[label] = _without(own, [*for_all, *flatten_sections("", settings)]) | settings
    return {
        "model": spec.model if traits.names_model else _without(profile["model"], spec.model) | spec.model,
        "train": _without(profile["train"], in_train) | spec.train,
        "methods": methods,
        "rule": spec.rule or profile["rule"],
    }


def _profile_values(name: str, traits: Traits) -> dict[str, Any]:
    """The profile as the `model`, `train`, `methods` and `rule` of a spec."""
    values: dict[str, Any] = {"model": {}, "train": {}, "methods": {}}
    for block in _blocks():
        conditions = block.get("when", {}).items()
        if name in block["profiles"] and all(_holds(getattr(traits, trait), wanted) for trait, wanted in conditions):
            values |= {key: block[key] for key in ("model", "rule") if key in block}
            values["train"] |= _scaled(block.get("train", {}), traits)
            for label, settings in block.get("methods", {}).items():
                values["methods"][label] = values["methods"].get(label, {}) | _scaled(settings, traits)
    return values


@cache
def _blocks() -> Any:
    return parse_yaml(_FILE.read_text(encoding="utf-8"), lambda line: f"{_FILE}:{line}")[0]


def _of_method(label: str, settings: _Settings, methods: dict[str, _Settings]) -> _Settings:
    """The profile's settings for this label, unless the spec gives it another method. Then they are that method's."""
    of_label = methods.get(find_name(label, methods) or "", {})
    if (key := find_name("method", settings)) is None or find_name(str(settings[key]), [of_label.get("method", label)]):
        return of_label
    return methods.get(find_name(str(settings[key]), methods) or "", {})


def _without(defaults: _Settings, given: Collection[str]) -> _Settings:
    names = [key.rpartition(".")[2] for key in given]
    names += [other for name, other in _ALTERNATIVES.items() if find_name(name, names)]
    return {name: value for name, value in defaults.items() if not find_name(name, names)}


def _holds(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return bool(wanted.get("above", -math.inf) < value < wanted.get("below", math.inf))
    return bool(value == wanted)


def _scaled(settings: _Settings, traits: Traits) -> _Settings:
    return {
        name: _FORMULAS[name](traits, **value) if isinstance(value, dict) else value for name, value in settings.items()
    }


def _batch_size(traits: Traits, total: int, at_least: int) -> int:
    """A step takes a batch from each environment."""
    return max(at_least, total // traits.environments)


def _keep_columns(traits: Traits, share: float) -> int:
    return math.ceil(share * traits.columns)


def _steps(traits: Traits, rows_per_step: int, at_least: int, at_most: int) -> int:
    """In tens, so that a tenth of them is a whole number."""
    return min(at_most, max(at_least, 10 * round(traits.training_rows / (10 * rows_per_step))))


_FORMULAS: dict[str, Callable[..., int]] = {"batch_size": _batch_size, "keep_columns": _keep_columns, "steps": _steps}

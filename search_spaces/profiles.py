"""Profiles: the defaults that a spec gets for its kind of data. profiles.yaml has their values."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from shiftsweep.names import find_name, fold
from shiftsweep.search_spaces.schema import Spec
from shiftsweep.search_spaces.shorthand import flatten_sections
from shiftsweep.search_spaces.values import as_list
from shiftsweep.search_spaces.yaml_reader import parse_yaml

_FILE = Path(__file__).with_suffix(".yaml")
_Settings = dict[str, Any]
# A profile's values for the others would refuse or override a spec's for the first.
_ALTERNATIVES = {
    "epochs": ["steps"],
    "keep": ["keep_columns"],
    "mask": ["keep_columns"],
    "ramp_end": ["ramp_start"],
    "freeze_step": ["ramp_start", "ramp_end"],
}


@dataclass(frozen=True)
class DataTraits:
    """Those of a user's own files. `environments` and `training_rows` are those that one trial trains on.

    Every trial `has_groups`, or some trial `may_have_groups`. Each n-gram of a text counts as one of the `columns`,
    and the others are plain.
    """

    rows: int
    training_rows: float
    environments: int
    columns: int
    input_dimensions: int
    has_classes: bool
    has_groups: bool
    may_have_groups: bool
    masks_columns: bool
    has_plain_columns: bool = False
    is_torch_data: bool = False
    has_site_folds: bool = False


@dataclass(frozen=True)
class BuiltInTraits:
    """Those of a built-in data set: the highest value that any trial has, or 0 if the set has no such setting."""

    train_size: int
    train_agreement: float
    invariant_features: int


@dataclass(frozen=True)
class MethodTraits:
    """`takes` names the settings that a profile may give it."""

    method: str
    is_penalised: bool
    has_mask: bool
    prunes: bool
    takes: Collection[str]


# From a method's label and its entry under `methods`.
DescribeMethod = Callable[[str, _Settings], MethodTraits]


class Profile:
    def __init__(self, name: str, spec: Spec, data: DataTraits | BuiltInTraits) -> None:
        self._spec = spec
        self._blocks = [block for block in _blocks() if name in block["profiles"]]
        self._names_model = bool(find_name("name", spec.model))
        self._traits = {"has_penalty": bool(spec.penalty), "names_model": self._names_model} | vars(data)
        self._traits["names_groups"] = self._traits["infers_groups"] = bool(spec.groups)
        self._groups = spec.groups if "groups" in spec.model_fields_set else self._last("groups")
        self._traits["infers_groups"] = bool(self._groups)

    def complete(self, searched: _Settings, describe: DescribeMethod) -> dict[str, Any]:
        """The spec's `model`, `train`, `methods`, `groups`, `rule` and `nested`. Whatever the spec says wins."""
        if not self._blocks:
            return {}
        spec, listed = self._spec, self._listed_methods()
        is_listed = "methods" in spec.model_fields_set or not listed
        entries = spec.methods if is_listed else {label: {} for label in listed}
        varied = [fold(key).removeprefix("train.") for key in (*spec.grid, *searched)]
        in_train = [*spec.train, *(name for name in ("schedule", *_ALTERNATIVES) if find_name(name, varied))]
        for_all = in_train if self._names_model else [*in_train, *spec.model]
        given = {label: [*for_all, *flatten_sections("", entry)] for label, entry in entries.items()}
        variants = {label: _variant(label, entry, listed) for label, entry in entries.items()}
        values = {}
        for label, entry in entries.items():
            if not find_name("schedule", _short_names(given[label])):
                method, variant = describe(label, _without(variants[label], entry) | entry), variants[label]
                traits = self._traits | vars(method) | ({"method": find_name(label, listed)} if variant else {})
                if self._fewest_steps(entry, searched) >= max(self._values("least_steps", traits), default=0):
                    values[label] = self._merged("settings", traits), method.takes
        # If one method gets no training values, none can stand under `train`.
        train, is_for_all, methods = self._merged("train", self._traits), len(values) == len(entries), {}
        for label, entry in entries.items():
            settings, takes = values.get(label, ({}, ()))
            offered = settings if is_for_all else train | settings
            own = {name: value for name, value in offered.items() if name in takes}
            methods[label] = _without(variants[label] | own, given[label]) | entry
        return {
            "model": _without({} if self._names_model else self._last("model") or {}, spec.model) | spec.model,
            "train": _without(train if is_for_all else {}, in_train) | spec.train,
            "methods": methods,
            "groups": self._groups,
            "rule": spec.rule
            or (None if spec.metric else self._last("rule")),  # The worst group's score is its accuracy.
            "nested": spec.nested if "nested" in spec.model_fields_set else bool(self._last("nested")),
        }

    def _fewest_steps(self, entry: _Settings, searched: _Settings) -> float:
        """Of those that the spec gives a method. It is 0 if only planning can tell, and infinite if it gives none."""
        for section in (searched, self._spec.grid, flatten_sections("", entry), self._spec.train):
            if find_name("epochs", _short_names(section)):
                return 0
            for key, value in section.items():
                if find_name("steps", _short_names([key])) and not (isinstance(value, dict) and "around" in value):
                    # A distribution, such as {log: [800, 2000]}, has its bounds or choices in a list.
                    parts = value.values() if isinstance(value, dict) else ()
                    given = next((part for part in parts if isinstance(part, list)), as_list(value))
                    return min((steps for steps in given if isinstance(steps, int | float)), default=0)
        return math.inf

    def _values(self, key: str, traits: _Settings) -> Iterator[Any]:
        for block in self._blocks:
            if key in block and all(_holds(traits[trait], wanted) for trait, wanted in block.get("when", {}).items()):
                yield block[key]

    def _last(self, key: str) -> Any:
        return [None, *self._values(key, self._traits)][-1]

    def _merged(self, key: str, traits: _Settings) -> _Settings:
        return {
            name: _FORMULAS[name](traits, **value) if isinstance(value, dict) else value
            for settings in self._values(key, traits)
            for name, value in settings.items()
        }

    def _listed_methods(self) -> dict[str, _Settings]:
        listed: dict[str, _Settings] = {}
        for methods in self._values("methods", self._traits):
            listed |= {label: listed.get(label, {}) | entry for label, entry in methods.items()}
        return listed


@cache
def _blocks() -> Any:
    return parse_yaml(_FILE.read_text(encoding="utf-8"), lambda line: f"{_FILE}:{line}")[0]


def variant_labels() -> list[str]:
    """Those that stand for a method with some settings, such as `tabm`."""
    entries = (item for block in _blocks() for item in block.get("methods", {}).items())
    return list(dict.fromkeys(label for label, entry in entries if "method" in entry))


def _variant(label: str, entry: _Settings, listed: dict[str, _Settings]) -> _Settings:
    """What the profile means by a label such as `tabm`, unless the spec gives it another method."""
    variant, key = listed.get(find_name(label, listed) or "", {}), find_name("method", entry)
    return variant if key is None or find_name(str(entry[key]), [variant.get("method", label)]) else {}


def _short_names(keys: Collection[str]) -> list[str]:
    return [key.rpartition(".")[2] for key in keys]


def _without(defaults: _Settings, given: Collection[str]) -> _Settings:
    names = _short_names(given)
    names += [other for name, others in _ALTERNATIVES.items() if find_name(name, names) for other in others]
    return {name: value for name, value in defaults.items() if not find_name(name, names)}


def _holds(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return bool(wanted.get("above", -math.inf) < value < wanted.get("below", math.inf))
    return bool(value in wanted if isinstance(wanted, list) else value == wanted)


def _batch_size(traits: _Settings, total: int, at_least: int) -> int:
    """A step takes a batch from each environment."""
    return max(at_least, total // int(traits["environments"]))


def _keep_columns(traits: _Settings, share: float, of: str) -> int:
    return math.ceil(share * int(traits[of]))


def _steps(traits: _Settings, rows_per_step: int, at_least: int, at_most: int) -> int:
    """In tens, so that a tenth of them is a whole number."""
    return min(at_most, max(at_least, 10 * round(float(traits["training_rows"]) / (10 * rows_per_step))))


_FORMULAS: dict[str, Callable[..., int]] = {"batch_size": _batch_size, "keep_columns": _keep_columns, "steps": _steps}

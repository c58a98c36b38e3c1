"""The ranges that a search draws a setting from."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from shiftsweep.errors import SettingError
from shiftsweep.names import fold
from shiftsweep.search_spaces.values import coerce, known_keys, require_mapping, show

KINDS = ("log", "uniform", "integer", "choice")
_OPTIONS = ("step", "when", "method")


@dataclass(frozen=True)
class Distribution:
    """`values` are the two ends of a range, or the choices.

    It is searched only `when` each named setting has one of the listed values, and only by `methods` if there are any.
    """

    kind: str
    values: tuple[Any, ...]
    step: float | None = None
    when: dict[str, list[Any]] = field(default_factory=dict)
    methods: list[str] = field(default_factory=list)

    def as_spec(self) -> dict[str, Any]:
        options = dict(zip(_OPTIONS, (self.step, self.when, self.methods), strict=True))
        return {self.kind: list(self.values)} | {key: value for key, value in options.items() if value}


def parse_dimension(key: str, value: Any) -> list[Distribution]:
    """One distribution, or a list of them that belong to different methods."""
    is_several = isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)
    found = [_parse_distribution(key, item) for item in (value if is_several else [value])]
    owners = [fold(method) for item in found for method in item.methods or [""]]
    if len(set(owners)) < len(owners):
        raise SettingError(key, "gives a method two ranges; each needs another `method`, which only one may leave out")
    return found


def _parse_distribution(key: str, value: Any) -> Distribution:
    given = known_keys(key, value, (*KINDS, "int", *_OPTIONS)) if isinstance(value, dict) else {}
    kinds = [name for name in given if name not in _OPTIONS]
    if len(kinds) != 1:
        raise SettingError(
            key,
            "must be one of {log: [low, high]}, {uniform: [low, high]}, {integer: [low, high]} "
            f"and {{choice: [a, b, ...]}}, not {show(value)}",
        )
    found = _parse_values(key, "integer" if kinds[0] == "int" else kinds[0], given[kinds[0]])
    methods = coerce(f"{key}.method", given.get("method"), str | list[str] | None) or []
    return replace(
        found,
        step=_parse_step(f"{key}.step", found, given.get("step")),
        when=_parse_conditions(f"{key}.when", given.get("when")),
        methods=[methods] if isinstance(methods, str) else methods,
    )


def _parse_values(key: str, kind: str, values: Any) -> Distribution:
    if kind == "choice":
        choices = coerce(key, values, list[Any])
        if not _are_single_values(choices):
            raise SettingError(key, f"`choice` needs a list of numbers or names, not {show(values)}")
        return Distribution(kind, tuple(choices))
    ends = coerce(key, values, list[int] if kind == "integer" else list[float])
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise SettingError(key, f"`{kind}` needs [low, high] with low below high, not {show(values)}")
    if kind == "log" and ends[0] <= 0:
        raise SettingError(key, f"a `log` range must start above 0, not at {ends[0]:g}")
    return Distribution(kind, tuple(ends))


def _parse_step(key: str, of: Distribution, value: Any) -> float | None:
    if value is None:
        return None
    if of.kind in ("log", "choice"):
        raise SettingError(key, f"belongs to a `uniform` or `integer` range, and not to `{of.kind}`")
    step: float = coerce(key, value, int if of.kind == "integer" else float)
    low, high = of.values
    count = (high - low) / step if step > 0 else 0
    if not 0.5 < count < 1e9 or not math.isclose(count, round(count), rel_tol=1e-12):
        raise SettingError(key, f"must divide the range from {low:g} to {high:g} evenly, which {step:g} does not")
    return step


def _parse_conditions(key: str, value: Any) -> dict[str, list[Any]]:
    conditions = {}
    for name, wanted in require_mapping(key, {} if value is None else value).items():
        conditions[name] = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
        if not _are_single_values(conditions[name]):
            raise SettingError(f"{key}.{name}", f"must be a value or a list of values, not {show(wanted)}")
    return conditions


def _are_single_values(values: list[Any]) -> bool:
    return bool(values) and not any(isinstance(value, list | dict) for value in values)

"""The ranges that a search draws a setting from."""

from dataclasses import dataclass
from typing import Any

from shiftsweep.errors import SettingError
from shiftsweep.search_spaces.values import coerce, known_keys, show

KINDS = ("log", "uniform", "integer", "choice")


@dataclass(frozen=True)
class Distribution:
    """`values` are the two ends of a range, or the choices."""

    kind: str
    values: tuple[Any, ...]

    def as_spec(self) -> dict[str, list[Any]]:
        return {self.kind: list(self.values)}


def parse_distribution(key: str, value: Any) -> Distribution:
    if not isinstance(value, dict) or len(value) != 1:
        raise SettingError(
            key,
            "must be one of {log: [low, high]}, {uniform: [low, high]}, {integer: [low, high]} "
            f"and {{choice: [a, b, ...]}}, not {show(value)}",
        )
    ((kind, values),) = known_keys(key, value, (*KINDS, "int")).items()
    kind = "integer" if kind == "int" else kind
    if kind == "choice":
        choices = coerce(key, values, list[Any])
        if not choices or any(isinstance(choice, list | dict) for choice in choices):
            raise SettingError(key, f"`choice` needs a list of numbers or names, not {show(values)}")
        return Distribution(kind, tuple(choices))
    ends = coerce(key, values, list[int] if kind == "integer" else list[float])
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise SettingError(key, f"`{kind}` needs [low, high] with low below high, not {show(values)}")
    if kind == "log" and ends[0] <= 0:
        raise SettingError(key, f"a `log` range must start above 0, not at {ends[0]:g}")
    return Distribution(kind, tuple(ends))

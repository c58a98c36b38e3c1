"""Checks for the settings dataclasses. Each comparison is written so that NaN fails it."""

import math
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin

from shiftsweep.errors import SettingError


def check_range(key: str, value: float, low: float, high: float = math.inf) -> None:
    if not low <= value <= high:
        allowed = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise SettingError(key, f"must be {allowed}, not {value}")


def check_positive(key: str, value: float) -> None:
    if not value > 0:
        raise SettingError(key, f"must be above 0, not {value}")


def check_choices(settings: object, kind: type[Any]) -> None:
    """Of each field of the dataclass `kind` that is a `Literal`, or a `Literal` or None."""
    for item in fields(kind):
        value, parts = getattr(settings, item.name), (item.type, *get_args(item.type))
        choices = [choice for part in parts if get_origin(part) is Literal for choice in get_args(part)]
        is_of_other_type = (value is None and type(None) in parts) or float in parts
        if choices and value not in choices and not is_of_other_type:
            raise SettingError(item.name, f"must be {', '.join(choices[:-1])} or {choices[-1]}, not {value!r}")

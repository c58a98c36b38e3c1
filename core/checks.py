"""Range checks for the settings dataclasses. Each comparison is written so that NaN fails it."""

import math

from shiftsweep.errors import SettingError


def check_range(key: str, value: float, low: float, high: float = math.inf) -> None:
    if not low <= value <= high:
        allowed = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise SettingError(key, f"must be {allowed}, not {value}")


def check_positive(key: str, value: float) -> None:
    if not value > 0:
        raise SettingError(key, f"must be above 0, not {value}")

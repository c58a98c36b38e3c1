"""Finding a selection rule or a metric by its name, or the user's own by `module:object`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from shiftsweep.core.evaluation.metrics import METRICS, OF_REGRESSIONS
from shiftsweep.core.interfaces import check_function, check_method, describe_code
from shiftsweep.errors import InputError, SettingError, SweepError, one_line
from shiftsweep.names import require_name
from shiftsweep.results.analysis.selection import RULES, USER_RULE, Rule
from shiftsweep.results.store.curves import Curves, Floats
from shiftsweep.sweeps.plan.user_code import Code, import_object, key_context

# What a trial measures anyway.
_TAKEN_METRICS = {
    *("accuracy", "rmse", "validation", "loss", "flip_rate", "score_stderr", "objective_value"),
    *("kept", "kept_weights", "kept_fraction", "change"),
}


def find_rule(name: str, known: Iterable[str] = RULES) -> tuple[str, Rule, Code | None]:
    if ":" not in name:
        name = require_name("rule", "rule", name, known)
        return name, RULES[name], None
    function, code = _import_function("rule", name, ["curves"])
    return name, Rule(USER_RULE, partial(_checked_objective_values, function)), code


def find_metric(name: str, key: str = "metrics") -> tuple[str, Any, Code | None]:
    """Its name in the results, the function, and its code if it is the user's. `key` is the spec's."""
    if ":" not in name:
        name = require_name(key, "metric", name, METRICS)
        return name, METRICS[name], None
    if (label := name.partition(":")[2]) in _TAKEN_METRICS:
        raise SettingError(key, f"{name}: every trial already has a metric {label!r}; give yours another name")
    return label, *_import_function(key, name, ["outputs", "targets", "task"])


def check_metric(name: str, has_classes: bool) -> None:
    """Refuse a built-in metric that the task cannot be selected by."""
    suitable = [label for label, metric in METRICS.items() if has_classes != (metric in OF_REGRESSIONS)]
    if name not in suitable:
        task = "a target with classes" if has_classes else "a regression"
        raise SettingError("metric", f"{name} does not suit {task}; use one of {', '.join(suitable)}")


def _import_function(key: str, name: str, parameters: list[str]) -> tuple[Any, Code]:
    found, code = import_object(key, name)
    with key_context(key):
        if not isinstance(found, type):
            check_function(found, parameters)
            return found, code
        check_method(found, "__call__", parameters)
        try:
            return found(), code
        except Exception as error:
            raise InputError(f"{describe_code(found)} cannot be made with no arguments: {one_line(error)}") from error


def _checked_objective_values(function: Callable[[Curves], Any], curves: Curves) -> Floats:
    """An evaluation whose objective value is not finite is never picked."""
    try:
        objective_values = np.array(function(curves), dtype=float)
    except Exception as error:
        raise SweepError(f"the rule {describe_code(function)} failed: {one_line(error)}") from error
    if objective_values.shape != (len(curves.steps),):
        raise SweepError(
            f"the rule {describe_code(function)} returned shape {objective_values.shape}, and must return a number "
            f"for each of the {len(curves.steps)} evaluations"
        )
    return np.where(np.isfinite(objective_values), objective_values, np.nan)

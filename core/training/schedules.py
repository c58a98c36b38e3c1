"""The named schedules: defaults for whatever a user leaves out."""

import math
from collections.abc import Mapping
from typing import Any

from shiftsweep.core.checks import check_range
from shiftsweep.core.defaults import Defaults
from shiftsweep.core.settings import MAX_STEPS
from shiftsweep.errors import SettingError
from shiftsweep.names import require_name

DEFAULT_SCHEDULE = "early_freeze"
DEFAULT_EVALUATIONS = 25

# Below 1, these are a share of `steps`, so a shorter run keeps its shape.
STEP_SETTINGS: tuple[str, ...] = ("warmup_steps", "ramp_start", "ramp_end", "freeze_step", "eval_every", "eval_from")
STEP_SETTINGS += ("select_from", "lr_warmup", "head_steps")

_PAPER = {
    "steps": 1500,
    "lr": 4e-4,
    "lr_decay": "cosine",
    "warmup_steps": 200 / 1500,
    "keep": 0.5,
    "mask_lr": 6e-3,
    "ramp_start": 0,
    "ramp_end": 0,
    "freeze_step": None,
    "final_temperature": 1.0,
    "final_mask": "sample",
}

SCHEDULES: dict[str, dict[str, Any]] = {
    "paper": _PAPER,
    "authors_code": {
        **_PAPER,
        "lr": 6e-4,
        "lr_decay": "constant",
        "keep": 0.95,
        "ramp_start": 0.28,
        "ramp_end": 0.6,
        "final_temperature": 0.03,
    },
    "early_freeze": {
        "steps": 600,
        "lr": 1e-3,
        "warmup_steps": 0.25,
        "keep": "auto",
        "mask_lr": 0.03,
        "final_temperature": 0.03,
        "final_mask": "top_k",
    },
    "balanced": {
        "steps": 420,
        "lr": 8.2e-4,
        "l2": 5.4e-4,
        "warmup_steps": 0.6,
        "risk_balance": 1.8,
        "penalty_weight": 1e5,
        "penalty_optimizer": "sgd",
        "penalty_lr": 0.3,
        "keep": 0.18,
        "mask_lr": 0.03,
        "final_temperature": 0.03,
        "final_mask": "top_k",
    },
    "averaged": {
        "steps": 800,
        "lr": 2e-3,
        "l2": 3e-4,
        "batch_size": 256,
        "input_dropout": 0.3,
        "weight_averaging": 0.98,
        "warmup_steps": 0.75,
        "risk_balance": 0.7,
        "penalty_weight": 1500.0,
        "penalty_optimizer": "adam",
        "penalty_lr": 6e-4,
        "penalty_lr_decay": "cosine",
        "penalty_batch_size": 1000,
        "keep": "auto",
        "mask_lr": 0.03,
        "final_temperature": 0.03,
        "final_mask": "top_k",
    },
}

# The schedules that freeze the mask before the penalty, and where their ramp starts and ends as shares of the warm-up.
_RAMPS = {"early_freeze": [0.0, 0.8], "balanced": [0.2, 0.48], "averaged": [0.1, 0.3]}


def find_schedule(given: Mapping[str, Any], defaults: Defaults) -> tuple[str, dict[str, Any]]:
    """The name and the values of the one that `given` asks for."""
    usual = defaults.of("train", {"schedule": DEFAULT_SCHEDULE})["schedule"]
    name = require_name("schedule", "schedule", given.get("schedule", usual), SCHEDULES)
    return name, defaults.of("schedules", {name: SCHEDULES[name]})[name]


def apply_schedule(given: Mapping[str, Any], defaults: Defaults) -> dict[str, Any]:
    """Complete `given` from its schedule, with every step setting as a whole number of steps."""
    name, schedule = find_schedule(given, defaults)
    settings = {**schedule, **given, "schedule": name}
    if settings.get("penalty_optimizer") != schedule.get("penalty_optimizer"):
        settings["penalty_lr"] = given.get("penalty_lr")  # One optimiser's rate would wreck the other.
    steps = settings["steps"]
    check_range("steps", steps, 1, MAX_STEPS)
    evaluations = defaults.of("train", {"evaluations": DEFAULT_EVALUATIONS})["evaluations"]
    settings.setdefault("eval_every", math.ceil(steps / evaluations))
    for key in STEP_SETTINGS:
        if settings.get(key) is not None:
            settings[key] = as_steps(key, settings[key], steps)
    if settings.get("keep_columns") is not None:
        settings["keep"] = 1.0  # The mask is over the columns instead.
        # A probability of 1 has no gradient, and few columns are too few to be pushed off it by the budget.
        settings = defaults.of("columns", {"initial_score": 0.5}) | settings
    if ramp := defaults.of("ramps", {name: _RAMPS.get(name)})[name]:
        _freeze_before_penalty(settings, *ramp)
    return settings


def as_steps(key: str, value: float, steps: int) -> int:
    if 0 < value < 1:
        return max(1, round(value * steps))
    if not 0 <= value < math.inf or value != int(value):
        raise SettingError(key, f"must be a whole number of steps or a share of them below 1, not {value}")
    return int(value)


def _freeze_before_penalty(settings: dict[str, Any], start: float, end: float) -> None:
    steps = settings["steps"]
    # With no warm-up the mask still needs time to learn.
    warmup = min(settings["warmup_steps"], steps) or steps / 4
    freeze = settings.get("freeze_step")
    settings.setdefault("ramp_end", round(end * warmup if freeze is None else freeze / 1.1))
    settings.setdefault("ramp_start", round(start / end * settings["ramp_end"]))
    settings.setdefault("freeze_step", min(steps, round(1.1 * settings["ramp_end"])))

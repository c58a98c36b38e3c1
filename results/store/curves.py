"""One trial's measurements over time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftsweep.wording import amount

# (split, environment, metric)
Key = tuple[str, str, str]
Floats = NDArray[np.float64]

# A task's own score. Times its sign it is better when higher.
SIGNS = {"accuracy": 1.0, "rmse": -1.0, "validation": 1.0}
OBJECTIVE = "objective_value"
# The split with the outcome of the test for a shortcut, and the scores where each that was found holds and fails.
INFERRED = "inferred"
# The environment that stands for all training sites, where sites are held out in folds.
POOLED = "(all)"
# As a share of the targets' spread.
_SPREAD_OF_A_CONSTANT = 0.01
_LOWER_IS_BETTER = ("log_loss", "rmse", "mae")
_TITLES = {"validation": "score", "worst_group_accuracy": "worst-group accuracy", "latency_us": "latency (µs)"}


@dataclass(frozen=True)
class Score:
    """A metric by its name in the curves, and how to show it. Times its `sign` it is better when higher."""

    name: str
    sign: int

    @classmethod
    def built_in(cls, name: str) -> "Score":
        return cls(name, -1 if name in _LOWER_IS_BETTER else 1)

    @property
    def title(self) -> str:
        return metric_words(self.name)

    @property
    def scale(self) -> int:
        return 100 if self.name.endswith("accuracy") else 1

    @property
    def axis_title(self) -> str:
        return self.title + (" (%)" if self.scale == 100 else "")

    def format(self, value: float | None) -> str:
        if value is None or math.isnan(value):
            return ""
        return f"{100 * value:.1f}%" if self.scale == 100 else amount(value)


def metric_words(name: str) -> str:
    """As within a sentence."""
    return _TITLES.get(name) or " ".join(w.upper() if w in ("auroc", "rmse", "mae") else w for w in name.split("_"))


def is_curve(key: Key) -> bool:
    """Some metrics are only the cells of a picture or a table, never change, or are the rules' view of another."""
    is_cell = key[0] in ("flip", "column") or key[2].startswith(("confusion/", "mistake/", "reliability/"))
    is_of_the_test = key[0] == INFERRED and (key[1] == "all" or key[2].startswith("fail_share"))
    return not (is_cell or is_of_the_test) and key[2] != OBJECTIVE


def error_name(metric: str) -> str:
    """Of the metric's standard error over rows, where a trial stores one."""
    return "score_stderr" if metric in SIGNS else f"{metric.replace('group_accuracy', 'group')}_stderr"


@dataclass(frozen=True, eq=False)
class Curves:
    """`values` has a row for each of `steps` and a column for each of `keys`."""

    steps: list[int]
    """The steps that were evaluated."""
    keys: tuple[Key, ...]
    values: Floats

    @classmethod
    def from_history(cls, history: Mapping[int, Mapping[Key, float]]) -> "Curves":
        keys = tuple(dict.fromkeys(key for metrics in history.values() for key in metrics))
        rows = [[metrics.get(key, np.nan) for key in keys] for metrics in history.values()]
        return cls(list(history), keys, np.array(rows, dtype=float).reshape(len(history), len(keys)))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Curves":
        keys = _shared(tuple(map(tuple, data["keys"])))
        values = np.array(data["values"], dtype=float).reshape(len(data["steps"]), len(keys))
        return cls(data["steps"], keys, values)

    def as_json(self) -> dict[str, Any]:
        return {"steps": self.steps, "keys": self.keys, "values": self.values.tolist()}

    @cached_property
    def score_name(self) -> str:
        return next(metric for _, _, metric in self.keys if metric in SIGNS)

    @property
    def sign(self) -> float:
        return SIGNS[self.score_name]

    def column(self, split: str, env: str, metric: str) -> Floats | None:
        """One metric at each evaluation, or None if it was not measured."""
        place = self._places.get((split, env, metric))
        return None if place is None else self.values[:, place]

    @cached_property
    def _places(self) -> dict[Key, int]:
        return _places_of(self.keys)

    def columns(self, metric: str, *splits: str) -> Floats:
        """An array with a row for each evaluation, and a column for each environment of `splits`, in their order."""
        return self.values[:, [i for i, key in enumerate(self.keys) if key[2] == metric and key[0] in splits]]

    def merits(self, *splits: str) -> Floats:
        """`columns` of the selection metric, signed so that higher is better."""
        if any(key[2] == OBJECTIVE and key[0] in splits for key in self.keys):
            return self.columns(OBJECTIVE, *splits)
        return self.sign * self.columns(self.score_name, *splits)

    @property
    def shortcuts(self) -> int | None:
        """How many the inference found. None if the groups were not inferred."""
        counts = self.column(INFERRED, "all", "shortcuts")
        return None if counts is None else int(counts[0])

    @property
    def resists_shortcut(self) -> bool:
        """Whether one was found, and the method seeks invariance or trains on groups."""
        flags = self.column(INFERRED, "all", "resists")
        return flags is not None and bool(flags[0])

    @property
    def has_stable_subset(self) -> bool:
        """Whether all columns together failed the test of `stable_columns`, and those that it kept passed."""
        return bool(self.columns("subset_passes", "model").any())

    @property
    def is_robust(self) -> bool:
        """Whether it gave up something unstable. Without a stable subset, `stable_columns` is an ordinary model."""
        return self.has_stable_subset if ("model", "all", "subset_passes") in self.keys else self.resists_shortcut

    def is_constant(self, row: int) -> bool:
        """Whether the model predicted the same for nearly every training row at that evaluation."""
        spread = self.column("model", "all", "prediction_spread")
        return spread is not None and bool(spread[row] < _SPREAD_OF_A_CONSTANT)

    def until(self, step: int) -> "Curves":
        """As they were at `step`, one of the evaluations."""
        rows = self.steps.index(step) + 1
        return Curves(self.steps[:rows], self.keys, self.values[:rows])

    def without_test(self) -> "Curves":
        return self._with_columns([i for i, key in enumerate(self.keys) if key[0] != "test"])

    def of_environment(self, split: str, env: str) -> "Curves":
        return self._with_columns([i for i, key in enumerate(self.keys) if key[:2] == (split, env)])

    def _with_columns(self, kept: list[int]) -> "Curves":
        return Curves(self.steps, tuple(self.keys[i] for i in kept), self.values[:, kept])


NO_CURVES = Curves.from_history({})
_KEY_SETS: dict[tuple[Key, ...], tuple[Key, ...]] = {}


@lru_cache(maxsize=256)
def _places_of(keys: tuple[Key, ...]) -> dict[Key, int]:
    return {key: place for place, key in enumerate(keys)}


def _shared(keys: tuple[Key, ...]) -> tuple[Key, ...]:
    """Thousands of trials have the same keys. One copy of them takes far less memory."""
    return _KEY_SETS.setdefault(keys, keys)

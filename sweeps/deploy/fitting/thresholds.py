"""Choosing a decision by a wanted recall or precision, or by costs, and measuring what to expect of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftsweep.core.evaluation.calibration import as_logits
from shiftsweep.errors import InputError
from shiftsweep.names import describe_unknown
from shiftsweep.sweeps.data.reading.text import key_of
from shiftsweep.sweeps.deploy.decision import Decision
from shiftsweep.sweeps.deploy.fitting.held_out import HeldOut

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]

# On fewer, a recall or a precision is mostly luck.
_MIN_ROWS = 10
_LEVEL = 0.9


@dataclass(frozen=True)
class Wish:
    """`cost` is that of missing a row of the `positive` class, or of each class, where any other mistake costs 1."""

    recall: float | None = None
    precision: float | None = None
    cost: float | Mapping[Any, float] | None = None
    positive: object = None

    def __post_init__(self) -> None:
        if len(self.asked) > 1:
            raise InputError("give one of --recall, --precision and --cost, as each decides the threshold")
        if self.positive is not None and not self.asked:
            raise InputError("--positive needs --recall, --precision or --cost")
        for name, given in self.asked.items():
            limit, kind = (math.inf, "a number above 0") if name == "cost" else (1, "a share between 0 and 1")
            for value in given.values() if name == "cost" and isinstance(given, Mapping) else [given]:
                if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < limit:
                    raise InputError(f"--{name}: must be {kind}, not {value!r}")

    @property
    def asked(self) -> dict[str, Any]:
        given = {"recall": self.recall, "precision": self.precision, "cost": self.cost}
        return {name: value for name, value in given.items() if value is not None}

    def check(self, classes: Sequence[str]) -> None:
        """All that can be refused before training."""
        if self.asked and not classes:
            raise InputError(f"--{next(iter(self.asked))} decides between classes, and this model is a regression")
        if self.positive is not None:
            _find_class("--positive", self.positive, classes)
        for name in self.cost if isinstance(self.cost, Mapping) else ():
            _find_class("--cost", name, classes)


def choose_decision(
    wish: Wish, usual: Decision, classes: Sequence[str], counts: Sequence[int], held_out: HeldOut
) -> tuple[Decision, dict[str, Any]]:
    """With what to expect of it for the positive class. `counts` are the training rows of each class.

    `held_out` has calibrated outputs. Without a wish, the `usual` decision stands.
    """
    logits, targets = as_logits(held_out.outputs).double().numpy(), held_out.targets.numpy()
    rarest = min(reversed(range(len(classes))), key=lambda place: counts[place] or math.inf)
    positive = rarest if wish.positive is None else _find_class("--positive", wish.positive, classes)
    is_positive, offsets, asked = targets == positive, np.zeros(len(classes)), wish.asked
    if wish.cost is not None:
        costs = wish.cost if isinstance(wish.cost, Mapping) else {classes[positive]: wish.cost}
        asked = {"cost": {classes[_find_class("--cost", name, classes)]: cost for name, cost in costs.items()}}
        offsets = np.log([asked["cost"].get(name, 1.0) for name in classes])
    elif asked:
        leads = logits[:, positive] - np.delete(logits, positive, axis=1).max(axis=1)
        offsets[positive] = -_least_lead(wish, leads, is_positive, f"{classes[positive]!r} in the {held_out.source}")
    elif usual.offsets:
        offsets += usual.offsets
    is_named, subjects = (logits + offsets).argmax(axis=1) == positive, held_out.subjects.numpy()
    outlook = {
        "asked": asked,
        "positive": classes[positive],
        "positive_rate": counts[positive] / sum(counts),
        "threshold": float(1 / (1 + np.exp(offsets[positive] - offsets[1 - positive]))) if len(classes) == 2 else None,
        "recall": estimate_share(is_named[is_positive], subjects[is_positive]),
        "precision": estimate_share(is_positive[is_named], subjects[is_named]),
        "measured_on": held_out.source,
        "positive_rows": int(is_positive.sum()),
    }
    return Decision(offsets.tolist(), keeps_recall=wish.recall is not None) if asked else usual, outlook


def _least_lead(wish: Wish, leads: Floats, is_positive: Flags, where: str) -> float:
    """By how much the positive class's logit must lead: the most that gives the recall, or the least for the precision.

    It lies midway between two rows, so that rounding moves none of them across.
    """
    flag = f"--{next(iter(wish.asked))}"
    if (positives := int(is_positive.sum())) < _MIN_ROWS:
        raise InputError(
            f"{flag}: it takes {_MIN_ROWS} rows of {where}, and there are {positives}; give --cost instead"
        )
    distinct, places = np.unique(-leads, return_inverse=True)
    named, hits = np.bincount(places).cumsum(), np.bincount(places, is_positive).cumsum()
    if wish.recall is not None:
        last = int(np.argmax(hits / positives >= wish.recall))
    else:
        precisions = np.where(named >= _MIN_ROWS, hits / named, 0)
        if not (is_enough := precisions >= wish.precision).any():
            best = int(precisions.argmax())
            raise InputError(
                f"{flag} {wish.precision:g}: no threshold reaches it for {where}; the highest precision is "
                f"{math.floor(100 * precisions[best]) / 100:.2f}, at a recall of {hits[best] / positives:.2f}"
            )
        # A lower threshold that finds no further positive only adds false alarms.
        last = int(np.argmax(is_enough & (hits == hits[is_enough].max())))
    return -float(np.append(distinct, distinct[-1] + 1)[last : last + 2].mean())


def estimate_share(flags: Flags, subjects: NDArray[np.int64]) -> dict[str, float] | None:
    """With Wilson's interval, for as many independent rows as the subjects are worth."""
    from scipy.special import ndtri

    if not len(flags):
        return None
    share, places = float(flags.mean()), np.unique(subjects, return_inverse=True)[1]
    variance = float(np.square(np.bincount(places, flags - share)).sum()) / len(flags) ** 2
    rows = min(len(flags), share * (1 - share) / variance) if variance > 1e-20 else int(places.max()) + 1
    weight = float(ndtri((1 + _LEVEL) / 2)) ** 2 / rows
    centre, reach = share + weight / 2, math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return {"expected": share, "low": max(0, centre - reach) / (1 + weight), "high": (centre + reach) / (1 + weight)}


def _find_class(flag: str, given: object, classes: Sequence[str]) -> int:
    text, keys = str(given), [key_of(name) for name in classes]
    if text in classes:
        return classes.index(text)
    if key_of(text) in keys:
        return keys.index(key_of(text))
    raise InputError(f"{flag}: {describe_unknown('class', text, classes)}")

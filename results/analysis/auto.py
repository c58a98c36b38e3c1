"""Choosing one method from its validation scores alone: what `export` ships, and what the `auto` scores are of."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

import numpy as np

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.selection import SelectedStep
from shiftsweep.results.analysis.summary import finished_selections
from shiftsweep.results.store.curves import Floats

# In standard errors: a lead below the first is none, and leads that differ by the second are not one lead.
_NO_LEAD, _DIFFERENT = 1.0, 3.0


@dataclass(frozen=True)
class Candidate:
    """`selected_steps` has the selected step of each seed that counts."""

    results: CellResults
    selected_steps: Mapping[int, SelectedStep]

    @property
    def objective_value(self) -> float:
        return fmean(selected.objective_value for selected in self.selected_steps.values())

    @property
    def seeks_invariance(self) -> bool:
        return self.results.trials[next(iter(self.selected_steps))].seeks_invariance

    def by_site(self) -> tuple[Floats, Floats] | None:
        """The validation objective value at each training site and its variance, if the trials stored the latter."""
        objective_values, errors = [], []
        for seed, selected in self.selected_steps.items():
            curves = self.results.trials[seed].curves
            objective_values.append(curves.merits("val")[selected.row])
            errors.append(curves.columns("score_stderr", "val")[selected.row])
        if len(errors[0]) != len(objective_values[0]):
            return None
        return np.mean(objective_values, axis=0), np.mean(np.square(errors), axis=0) / len(errors)


@dataclass(frozen=True)
class Recommendation:
    """The method to ship. `results` is its cell with the most training rows.

    `evidence` is what decided: scores at `sites` that were held out, or validation rows alone. `reason` says why it is
    not simply the one with the best score, which is then `leader`.
    """

    results: CellResults
    evidence: Literal["held_out_sites", "validation"]
    sites: list[str] = field(default_factory=list)
    reason: Literal["best", "simpler", "invariant"] = "best"
    leader: CellResults | None = None


def recommend(cells: Sequence[CellResults], rule: str) -> Recommendation | None:
    """Among `cells`, which may hold out different sites. None until one of them has a result."""
    candidates = [Candidate(results, steps) for results in cells if (steps := finished_selections(results, rule))]
    candidates = [item for item in candidates if item.results.cell.config.method.name != "oracle"] or candidates
    if not candidates:
        return None
    fold = candidates[0].results.cell.facts.test_envs
    chosen = choose_method([item for item in candidates if item.results.cell.facts.test_envs == fold], rule)
    return Recommendation(chosen.results, "validation")


def choose_method(candidates: Sequence[Candidate], rule: str) -> Candidate:
    """The one with the best mean objective value, unless its lead looks like a shortcut's.

    A shortcut helps more at some sites than at others, and may hurt at the next. So the leader gives way to a method
    that seeks invariance if its lead over that differs between the training sites, and is gone at one of them.
    Other rules look beyond the mean over those sites themselves.
    """
    leader = max(candidates, key=lambda candidate: candidate.objective_value)
    if rule != "train_domain":
        return leader
    rivals = [item for item in candidates if item.seeks_invariance and item is not leader]
    weakest = [(_weakest_uneven_lead(leader, rival), index) for index, rival in enumerate(rivals)]
    lead, index = min(weakest, default=(math.inf, 0))
    return rivals[index] if lead < math.inf else leader


def _weakest_uneven_lead(leader: Candidate, rival: Candidate) -> float:
    """Infinite unless the lead is uneven and vanishes somewhere."""
    first, second = leader.by_site(), rival.by_site()
    if first is None or second is None or first[0].shape != second[0].shape:
        return math.inf
    leads, variances = first[0] - second[0], first[1] + second[1]
    low, high = int(leads.argmin()), int(leads.argmax())
    is_uneven = leads[high] - leads[low] > _DIFFERENT * math.sqrt(variances[low] + variances[high])
    return float(leads[low]) if is_uneven and leads[low] < _NO_LEAD * math.sqrt(variances[low]) else math.inf

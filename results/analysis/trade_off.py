"""What a model gives up at sites like ours, and what it gains at one where the inferred shortcut fails more often."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import numpy as np
import scipy

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.selection import SelectedStep
from shiftsweep.results.store.curves import INFERRED, Curves, Score, error_name

# The share of new sites that should be no worse than the worst one that is planned for.
_COVERAGE = 0.95
# In standard errors.
_CLEAR = 2.0
# A share of 0 has no logit, and one near it is mostly noise.
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Sides:
    """The run's headline `score` on the validation rows where the shortcut `holds`, and where it `fails`.

    `error` is the standard error of the second. `shares` has the share of each training site's rows in which it fails.
    In the share `stand_ins` of the failing side, a class had too few such rows, so all of its rows count.
    """

    score: Score
    holds: float
    fails: float
    error: float
    shares: dict[str, float]
    stand_ins: float = 0.0

    @property
    def sign(self) -> int:
        return self.score.sign

    @property
    def worst(self) -> float:
        """Signed so that higher is better."""
        return min(self.sign * self.holds, self.sign * self.fails)

    @property
    def as_usual(self) -> float:
        return self.at(fmean(self.shares.values()))

    def at(self, share: float) -> float:
        """The score at a site where the shortcut fails in that share of the rows."""
        power = 2 if self.score.name == "rmse" else 1
        return float(((1 - share) * self.holds**power + share * self.fails**power) ** (1 / power))

    @property
    def worst_share(self) -> float:
        """The highest that is plausible at one more site."""
        logits = scipy.special.logit(np.clip([*self.shares.values()], _LEAST_SHARE, 1 - _LEAST_SHARE))
        return float(scipy.special.expit(_highest_plausible(logits.tolist())))


@dataclass(frozen=True)
class FoldEvidence:
    """What one method's seeds show on validation rows. `score` is the headline, and `by_site` has objective values.

    Most seeds must agree on the flags, which are those of `Curves`, and on the shortcut that makes the `sides`.
    """

    score: float
    by_site: dict[int, float]
    sides: Sides | None = None
    is_robust: bool = False
    has_stable_subset: bool = False


def gather_evidence(results: CellResults, selected_steps: Mapping[int, SelectedStep]) -> FoldEvidence:
    seeds = [(results.trials[seed].curves, selected.row) for seed, selected in selected_steps.items()]
    headline = results.cell.headline
    scores = [value for curves, row in seeds for value in curves.columns(headline.name, "val")[row]]
    by_site: dict[int, list[float]] = defaultdict(list)
    for curves, row in seeds:
        for place, value in enumerate(curves.merits("val")[row].tolist()):
            by_site[place].append(value)

    def most(flags: Iterable[object]) -> bool:
        return 2 * sum(map(bool, flags)) > len(seeds)

    found = [(curves, row) for curves, row in seeds if curves.shortcuts]
    return FoldEvidence(
        fmean([value for value in scores if math.isfinite(value)] or [math.nan]),
        {place: fmean(values) for place, values in by_site.items()},
        _measure_sides(found, headline) if most(found) else None,
        is_robust=most(curves.is_robust for curves, _ in seeds),
        has_stable_subset=most(curves.has_stable_subset for curves, _ in seeds),
    )


def _measure_sides(found: list[tuple[Curves, int]], score: Score) -> Sides | None:
    """Of the first shortcut."""

    def mean(name: str, metric: str) -> float:
        return fmean(curves.values[row, curves.keys.index((INFERRED, name, metric))] for curves, row in found)

    if any(curves.column(INFERRED, side, score.name) is None for curves, _ in found for side in ("holds", "fails")):
        return None
    sites = set.intersection(*({key[1] for key in curves.keys if key[2] == "fail_share"} for curves, _ in found))
    shares = {site: mean(site, "fail_share") for site in sorted(sites)}
    error = mean("fails", error_name(score.name)) / math.sqrt(len(found))
    stand_ins = fmean(curves.columns("stand_in_share", INFERRED)[row].sum() for curves, row in found)
    sides = Sides(score, mean("holds", score.name), mean("fails", score.name), error, shares, stand_ins)
    return sides if len(shares) > 1 else None


def is_worth_it(plain: Sides | None, robust: Sides | None) -> bool:
    """Whether `robust` is clearly better where the shortcut fails, and can gain more than it costs at our sites."""
    if plain is None or robust is None:
        return False
    sign, share = plain.sign, plain.worst_share
    is_clear = sign * (robust.fails - plain.fails) > _CLEAR * math.hypot(robust.error, plain.error)
    return is_clear and sign * (robust.at(share) - plain.at(share)) > sign * (plain.as_usual - robust.as_usual)


def is_lead_safe(plain: Mapping[Any, float], robust: Mapping[Any, float]) -> bool:
    """Whether `plain` leads so evenly, by these objective values at each site, that it should lead at one more.

    The leads are relative, as the sites' targets may differ in size.
    """
    pairs = [(plain[site], robust[site]) for site in plain if site in robust]
    deficits = [(its - ours) / (abs(ours) + abs(its) or 1) for ours, its in pairs if math.isfinite(its - ours)]
    return len(deficits) > 1 and _highest_plausible(deficits) < 0


def _highest_plausible(values: list[float]) -> float:
    """The upper end of Student's prediction interval for one more."""
    student = float(scipy.special.stdtrit(len(values) - 1, _COVERAGE))
    return fmean(values) + student * stdev(values) * math.sqrt(1 + 1 / len(values))

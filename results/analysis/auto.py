"""Choosing one method: the one that `export` ships, and for each held-out site the one that `auto` is scored by."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, median_high
from typing import Any, Literal, NamedTuple

from shiftsweep.results.analysis.cells import CellResults, title_of
from shiftsweep.results.analysis.selection import SelectedStep, select_step
from shiftsweep.results.analysis.summary import Estimate, finished_selections
from shiftsweep.results.analysis.trade_off import FoldEvidence, gather_evidence, is_lead_safe, is_worth_it
from shiftsweep.results.store.curves import Score
from shiftsweep.results.store.records import FEWEST_JUDGING_ROWS, TrialRecord

# Simplest first. Then come a user's estimators, and then the networks.
_BASELINES = ("majority", "linear", "boosted_trees")
# With fewer, a site's own score would be half of the evidence.
_FEWEST_SITES = 3
# As a share of the best score. Failing badly at one site gives a large standard error, but is no tie.
_SMALL_LEAD = 0.05
# Their validation scores reward a shortcut, so a further step asks whether to give it up.
_PLAIN_RULES = ("train_domain", "by_method")
# They exist for that step. Where nothing is unstable they repeat another method, and would only add luck.
_SPECIALISTS = ("logit_adjustment", "stable_columns")

# Objective values by seed or by site.
_Values = Mapping[Any, float]


class Outlook(NamedTuple):
    """The headline score on validation rows: on all, and on those where the inferred shortcut fails.

    `stand_ins` is that of `Sides`.
    """

    results: CellResults
    is_robust: bool
    as_usual: float
    if_it_fails: float | None = None
    stand_ins: float = 0.0


@dataclass(frozen=True)
class Recommendation:
    """The method to ship. `results` is its cell with the most training rows.

    `evidence` is what decided: scores at `sites` or folds that were held out, or validation rows alone. `reason` says
    why it is not simply the one with the best score. Where something is unstable, `outlooks` has its own, and then
    that of the best method of the other kind, plain or robust. `set_aside` counts the methods that had no part in the
    best score.
    """

    results: CellResults
    evidence: Literal["held_out_sites", "validation"]
    sites: list[str] = field(default_factory=list)
    reason: Literal["best", "tied", "shortcut", "stable_columns"] = "best"
    outlooks: list[Outlook] = field(default_factory=list)
    set_aside: int = 0


@dataclass(frozen=True)
class _Candidate:
    """Its objective values on `validation` rows, by seed. `tested` has the trials that held out each site or fold.

    `folds` has an entry for each fold that it stands for.
    """

    results: CellResults
    rule: str
    selected_steps: Mapping[int, SelectedStep]
    validation: dict[int, float]
    tested: dict[str, list[tuple[TrialRecord, SelectedStep]]]
    folds: list[FoldEvidence]
    site_folds: dict[str, list[str]]

    @cached_property
    def held_out(self) -> dict[str, float]:
        return self.when_held_out(self.results.cell.selects_by(self.rule))

    @cached_property
    def at_each_site(self) -> dict[str, float]:
        """For what one more site may do, which a fold's mean would understate."""
        score = self.results.cell.selects_by(self.rule)
        return {site: value for name in self.tested for site, value in self._at_sites_of(name, score).items()}

    def when_held_out(self, score: Score) -> dict[str, float]:
        """A fold counts once, by the mean of its sites. They share a model, and so its luck."""
        return {name: fmean(found.values()) for name in self.tested if (found := self._at_sites_of(name, score))}

    def _at_sites_of(self, name: str, score: Score) -> dict[str, float]:
        """Signed so that higher is better, and without the sites where it is undefined, as AUROC is with one class."""
        found, trials = {}, self.tested[name]
        for site in self.site_folds.get(name, [name]):
            columns = [(record.curves.column("test", site, score.name), selected.row) for record, selected in trials]
            found[site] = fmean(math.nan if column is None else score.sign * column[row] for column, row in columns)
        return {site: value for site, value in found.items() if math.isfinite(value)}

    @property
    def seeks_invariance(self) -> bool:
        return self.results.trials[next(iter(self.selected_steps))].seeks_invariance

    @property
    def is_robust(self) -> bool:
        return any(fold.is_robust for fold in self.folds)

    @property
    def worst_side(self) -> float:
        """Signed so that higher is better."""
        return _mean({place: fold.sides.worst for place, fold in enumerate(self.folds) if fold.sides} or {0: math.nan})

    @property
    def is_specialist(self) -> bool:
        config = self.results.cell.config
        return config.method.name in _SPECIALISTS and bool(config.groups)

    @property
    def is_constant(self) -> bool:
        return self.results.cell.config.method.name == "majority"

    @property
    def complexity(self) -> tuple[int, bool, float]:
        seed, selected = next(iter(self.selected_steps.items()))
        config = self.results.cell.config
        name, is_estimator = config.method.name, bool(config.method.code) and config.model is None
        weights = self.results.trials[seed].curves.column("model", "all", "kept_weights")
        kind = _BASELINES.index(name) if name in _BASELINES else len(_BASELINES) + (not is_estimator)
        return kind, self.seeks_invariance, math.inf if weights is None else float(weights[selected.row])


def choose_for_each_site(cells: Sequence[CellResults], rule: str) -> list[Recommendation]:
    """No row of a held-out site has any part in its choice: the inner trials did not train on it either."""
    return [_choose(list(fold.values()), rule) for fold in _gather_folds(cells, rule)]


def recommend(cells: Sequence[CellResults], rule: str) -> Recommendation | None:
    """The same choice with no site set aside, so that each held-out one is evidence. None until there is a result."""
    folds = _gather_folds([results for results in cells if results.holds_out] or cells, rule)
    if not folds:
        return None
    widest = max(folds, key=lambda fold: _size(next(iter(fold.values())).results))
    everywhere = [title for title in widest if all(title in fold for fold in folds)]
    if len(folds) < _FEWEST_SITES or not everywhere or not any(results.cell.inner_sites for results in cells):
        return _choose(list(widest.values()), rule)
    return _choose([_pool(widest[title], [fold[title] for fold in folds]) for title in everywhere], rule)


def _size(results: CellResults) -> tuple[int, int]:
    return sum(results.cell.facts.train_rows), len(results.cell.facts.train_envs)


def _gather_folds(cells: Sequence[CellResults], rule: str) -> list[dict[str, _Candidate]]:
    """For each held-out site, the methods that have a result there, by title."""
    folds: dict[tuple[str, ...], dict[str, _Candidate]] = defaultdict(dict)
    for results in [results for results in cells if results.cell.config.method.name != "oracle"] or cells:
        if selected_steps := finished_selections(results, rule):
            tested = {
                site: [(record, selected)]
                for site, record in results.inner.items()
                if record.status == "done" and (selected := select_step(rule, record))
            }
            validation = {seed: selected.comparable_value for seed, selected in selected_steps.items()}
            evidence = [gather_evidence(results, selected_steps)]
            facts = results.cell.facts
            fold = folds[tuple(facts.test_envs)]
            fold[title_of(results)] = _Candidate(
                results, rule, selected_steps, validation, tested, evidence, facts.site_folds
            )
    return list(folds.values())


def _pool(widest: _Candidate, parts: list[_Candidate]) -> _Candidate:
    tested = {
        site: [(part.results.trials[seed], selected) for seed, selected in part.selected_steps.items()]
        for part in parts
        if part.results.cell.facts.test_rows >= FEWEST_JUDGING_ROWS
        for site in part.results.cell.facts.held_out
    }
    validation = {seed: fmean(p.validation[seed] for p in parts if seed in p.validation) for seed in widest.validation}
    site_folds = {name: sites for part in parts for name, sites in part.site_folds.items()}
    folds = [part.folds[0] for part in parts]
    return replace(widest, validation=validation, tested=tested, folds=folds, site_folds=site_folds)


def _choose(candidates: list[_Candidate], rule: str) -> Recommendation:
    """The ordinary choice, unless the evidence calls for a robust method."""
    if rule not in _PLAIN_RULES:
        return _simplest_of_the_best(candidates)[1]
    ordinary = [item for item in candidates if not item.is_specialist]
    ordinary = candidates if all(item.is_constant for item in ordinary) else ordinary
    chosen, choice = _simplest_of_the_best(ordinary)
    choice = replace(choice, set_aside=len(candidates) - len(ordinary))
    if (robust := _robust_choice(chosen, candidates)) and robust is not chosen:
        is_stable = any(fold.has_stable_subset for fold in robust.folds)
        chosen, choice = robust, replace(choice, reason="stable_columns" if is_stable else "shortcut")
    return replace(choice, results=chosen.results, outlooks=_outlooks(chosen, candidates))


def _simplest_of_the_best(candidates: list[_Candidate]) -> tuple[_Candidate, Recommendation]:
    evidence, sites = _weigh(candidates)
    leader, best = max(evidence, key=lambda pair: (_mean(pair[1]), not pair[0].is_constant))
    # The constant must lead to be chosen, or a model that is only not yet proven would never ship.
    tied = [leader, *(item for item, values in evidence if not item.is_constant and _is_tie(best, values))]
    chosen = min(_best_at_ranking(tied), key=lambda item: item.complexity)
    where: Literal["held_out_sites", "validation"] = "held_out_sites" if sites else "validation"
    return chosen, Recommendation(chosen.results, where, sites, "best" if chosen is leader else "tied")


def _weigh(candidates: list[_Candidate]) -> tuple[list[tuple[_Candidate, _Values]], list[str]]:
    """Each candidate's objective values, and the held-out sites among them. Validation counts as one more site.

    A method that needs two training sites may have no inner trials. If it leads on validation rows, those decide.
    """
    first = max(candidates, key=lambda item: _mean(item.validation))
    if not (sites := list(first.held_out)):
        return [(item, item.validation) for item in candidates], []
    return [
        (item, {None: _mean(item.validation)} | {site: item.held_out[site] for site in sites})
        for item in candidates
        if item.held_out.keys() >= {*sites}
    ], sites


def _best_at_ranking(tied: list[_Candidate]) -> list[_Candidate]:
    """Those that tie in AUROC too. A log loss at a new site favours timid models, which may rank its rows worse."""
    scores = [item.when_held_out(Score.built_in("auroc")) for item in tied]
    if tied[0].results.cell.selects_by(tied[0].rule).name != "log_loss" or not all(scores):
        return tied
    best = max(scores, key=_mean)
    return [item for item, values in zip(tied, scores, strict=True) if _is_tie(best, values)]


def _mean(values: _Values) -> float:
    mean = fmean(values.values())
    return -math.inf if math.isnan(mean) else mean


def _is_tie(best: _Values, other: _Values) -> bool:
    lead = Estimate.of([value - other[unit] for unit, value in best.items() if unit in other])
    return lead.mean <= 0 or (lead.mean < lead.stderr and lead.mean < _SMALL_LEAD * abs(_mean(best)))


def _robust_choice(plain: _Candidate, candidates: list[_Candidate]) -> _Candidate | None:
    """The one that the evidence calls for in place of `plain`, in at least half of the folds.

    Stable columns go first. Inferred groups undo one shortcut, and their own scores cannot show what they missed.
    """
    constant = max((_mean(item.validation) for item in candidates if item.is_constant), default=None)
    rivals = [
        item
        for item in candidates
        if item.is_robust
        and (constant is None or _mean(item.validation) - constant > _SMALL_LEAD * abs(constant))
        and not is_lead_safe(plain.at_each_site, item.at_each_site)
    ]

    def called_for(test: Callable[[FoldEvidence, FoldEvidence], bool]) -> list[_Candidate]:
        def passes(ours: FoldEvidence, its: FoldEvidence) -> bool:
            return test(ours, its) and not is_lead_safe(ours.by_site, its.by_site)

        return [item for item in rivals if median_high(map(passes, plain.folds, item.folds))]

    if stable := called_for(lambda _, its: its.has_stable_subset):
        return max(stable, key=lambda item: _mean(item.validation))
    worthy = called_for(lambda ours, its: is_worth_it(ours.sides, its.sides))
    return max(worthy, key=lambda item: item.worst_side, default=None)


def _outlooks(chosen: _Candidate, candidates: list[_Candidate]) -> list[Outlook]:
    """Of `chosen` and the best of the other kind, over the folds in which they differ in kind."""
    others = [item for item in candidates if item.is_robust != chosen.is_robust and not item.is_constant]
    pair = [chosen]
    if not chosen.is_robust:
        pair += sorted(others, key=lambda item: -item.worst_side)[:1]
    elif plain := [item for item in others if not item.is_specialist]:
        pair.append(_simplest_of_the_best(plain)[0])
    folds = list(zip(*(item.folds for item in pair), strict=True))
    if found := [fold for fold in folds if all(part.sides for part in fold)]:
        by_fold = [
            [(p.score, p.sides.fails, p.sides.stand_ins) for p in own if p.sides] for own in zip(*found, strict=True)
        ]
        scores = [[*map(fmean, zip(*own, strict=True))] for own in by_fold]
        return [Outlook(item.results, item.is_robust, *own) for item, own in zip(pair, scores, strict=True)]
    found = [fold for fold in folds if any(part.is_robust for part in fold)]
    usual = [fmean(part.score for part in parts) for parts in zip(*found, strict=True)]
    return [Outlook(item.results, item.is_robust, own) for item, own in zip(pair, usual, strict=False)]

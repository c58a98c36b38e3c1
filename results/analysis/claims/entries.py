"""What is compared: each method's score on each seed at each grid point, and how noisy it is beyond the seeds."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, variance
from typing import Any

from shiftsweep.results.analysis.cells import BySeed, CellResults, is_site_axis, without_site
from shiftsweep.results.analysis.claims.paired import Variance
from shiftsweep.results.analysis.search.objective import Outcome
from shiftsweep.results.analysis.search.standing import contenders
from shiftsweep.results.analysis.selection import SelectedStep, needs_folds, select_by_folds, select_step
from shiftsweep.results.analysis.site_scores import MEAN, WORST
from shiftsweep.results.analysis.summary import CellSummary, Estimate
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.curves import Curves, Score, error_name
from shiftsweep.results.store.records import TrialRecord
from shiftsweep.wording import amount

# A search's variance is that of at least so many of its best proposals, or else of this share of them.
_FEWEST, _SHARE = 4, 0.25
_WORST_GROUP = "worst_group_accuracy"
RIDGE_SCORES = {
    "best_validation": ("validation", "validation score"),
    "most_solutions": ("distinct_solutions", "number of distinct solutions"),
}


@dataclass(frozen=True)
class Headline:
    """The score by which methods are compared: its `metric` in a summary, and its `title` in a sentence."""

    metric: str
    title: str
    sign: float

    @classmethod
    def of(cls, rule: str, score: Score, is_own_data: bool, of_groups: bool = False) -> "Headline":
        if rule in RIDGE_SCORES:
            return cls(*RIDGE_SCORES[rule], 1)
        if of_groups:
            return cls(_WORST_GROUP, "worst-group test accuracy", 1)
        if is_own_data:
            return cls(f"test_{score.name}", f"test {score.title}", score.sign)
        return cls(f"worst_env_{score.name}", f"worst-environment test {score.title}", score.sign)

    @property
    def is_share(self) -> bool:
        return self.metric.endswith("accuracy")

    def number(self, value: float, sign: str = "") -> str:
        if self.is_share:
            return f"{100 * value:{sign}.1f}"
        return amount(value, 3, sign)

    def amount(self, difference: float) -> str:
        return f"{self.number(difference)} points" if self.is_share else self.number(difference)


@dataclass(frozen=True)
class Entry:
    """One method at one grid point. If the `unit` is a repeat of a search, each of `scores` is the mean of one.

    `site` is the held-out environment or fold, or MEAN or WORST of several. It is no part of `point`.
    A fold has the mean of its sites, and an entry for each of them as its `members`.
    """

    label: str
    point: dict[str, Any]
    scores: BySeed
    site: Any = None
    method: str = ""
    selection_score: float = math.nan
    search_variance: Variance = field(default_factory=Variance)
    row_variance: float = 0.0
    is_searching: bool = False
    unit: str = "seed"
    notes: Sequence[str] = ()
    members: Sequence["Entry"] = ()

    @property
    def mean(self) -> float:
        return fmean(self.scores.values()) if self.scores else math.nan

    @property
    def estimate(self) -> Estimate:
        return Estimate.of(self.scores.values())

    @property
    def is_oracle(self) -> bool:
        return self.method == "oracle"


def selection_metric(rule: str) -> str:
    """The estimate that a rule goes by."""
    return RIDGE_SCORES[rule][0] if rule in RIDGE_SCORES else "selection_score"


def gather_entries(
    summaries: list[CellSummary], headline: Headline, records: Mapping[str, TrialRecord], is_own_data: bool
) -> list[Entry]:
    entries, takes_turns = [], len({tuple(summary.results.cell.facts.test_envs) for summary in summaries}) > 1
    for summary in summaries:
        if not (environments := _scored_environments(summary)) and summary.results.cell.facts.headline:
            continue
        facts = summary.results.cell.facts
        if is_own_data and len(facts.test_envs) > 1:
            each = [_in_environments(summary, [name], records) for name in environments]
            mean = _in_environments(summary, environments, records)
            if facts.site_folds and takes_turns:
                entries.append(replace(mean, members=each))
            else:
                entries += [replace(mean, site=MEAN), _worst(each, headline.sign)]
        else:
            entries.append(_of_cell(summary, headline.metric, records))
    return entries + _over_sites(entries, headline.sign)


def _compared_by(summary: CellSummary) -> str:
    return (
        _WORST_GROUP if summary.results.cell.goes_by_given_groups(summary.rule) else summary.results.cell.headline.name
    )


def _scored_environments(summary: CellSummary) -> list[str]:
    """The test environments, but for those where the headline is undefined, as AUROC is with one class."""
    results, metric = summary.results, _compared_by(summary)
    if not results.cell.facts.headline:
        return results.cell.facts.test_envs
    curves = [results.trials[seed].curves for seed in summary.selected_steps]
    return [name for name in results.cell.facts.test_envs if all(("test", name, metric) in c.keys for c in curves)]


def _of_cell(summary: CellSummary, metric: str, records: Mapping[str, TrialRecord]) -> Entry:
    results = summary.results
    return replace(
        _described(summary),
        scores=summary.by_seed.get(metric, {}),
        search_variance=_search_variance(
            results, lambda *selected: summary.measure(*selected).get(metric, math.nan), records
        ),
        row_variance=max((_row_variance(summary, name) for name in results.cell.facts.test_envs), default=0.0),
    )


def _in_environments(summary: CellSummary, names: list[str], records: Mapping[str, TrialRecord]) -> Entry:
    """The mean over some test environments of one cell."""
    results, metric = summary.results, _compared_by(summary)

    def score(curves: Curves, selected: SelectedStep) -> float:
        return fmean(curves.values[selected.row, curves.keys.index(("test", name, metric))] for name in names)

    scores = {seed: score(results.trials[seed].curves, selected) for seed, selected in summary.selected_steps.items()}
    return replace(
        _described(summary),
        scores=results.by_repeat(scores),
        search_variance=_search_variance(results, score, records),
        row_variance=sum(_row_variance(summary, name) for name in names) / len(names) ** 2,
    )


def _described(summary: CellSummary) -> Entry:
    results, cell = summary.results, summary.results.cell
    return Entry(
        label=cell.label,
        point=without_site(cell.point),
        scores={},
        site=next((value for axis, value in cell.point.items() if is_site_axis(axis)), None),
        method=cell.config.full_method_name,
        selection_score=summary.estimates.get(selection_metric(summary.rule), Estimate()).mean,
        is_searching=results.searching or results.error_bar == "search seeds",
        unit=results.unit,
        notes=summary.notes,
    )


def _search_variance(
    results: CellResults, test_score: Callable[[Curves, SelectedStep], float], records: Mapping[str, TrialRecord]
) -> Variance:
    """How far the winner's test score might move if the search were run again, or NaN.

    Another search would end at something like one of this one's best proposals, so it is their spread.
    Their test scores only widen an interval, and choose nothing. Repeats show the variance directly, and need none.
    """
    if len(results.searches) != 1 or (search := results.searches[0]).study.points == 1:
        return Variance()
    ranked = contenders(search.study, search.outcomes)
    # One that halving stopped early is only taken to make up the fewest: it may differ just by being half trained.
    ended = sum(outcome.has_passed(search.study.rungs or ()) for outcome in ranked)
    best = ranked[: max(_FEWEST, min(ended, round(_SHARE * search.study.trials)))]
    scores = [test_score(*_selected(results, outcome, records)) for outcome in best]
    return Variance(variance(scores), len(scores) - 1) if len(scores) > 1 else Variance(math.nan, 1)


def _selected(
    results: CellResults, outcome: Outcome, records: Mapping[str, TrialRecord]
) -> tuple[Curves, SelectedStep]:
    rule = results.searches[0].study.rule
    folds = outcome.proposal.trial_ids[: len(results.cell.facts.train_envs)]
    trials = [records[name] for name in (folds if needs_folds(rule) else [outcome.trial_id])]
    selected = select_by_folds(rule, trials) if needs_folds(rule) else select_step(rule, trials[0])
    assert selected is not None
    return trials[0].curves, selected


def _row_variance(summary: CellSummary, environment: str) -> float:
    """Of the score, from having only these test rows. It is NaN if that score's error was not measured.

    Trials on a built-in data set store no errors. There each seed draws its own rows, so the seeds' variance has it.
    """
    metric = error_name(_compared_by(summary))
    variances = []
    for seed, selected in summary.selected_steps.items():
        curves = summary.results.trials[seed].curves
        if curves.column("test", environment, "score_stderr") is None:
            return 0.0
        errors = curves.column("test", environment, metric)
        variances.append(math.nan if errors is None else errors[selected.row] ** 2)
    return fmean(variances) if variances else 0.0


def _over_sites(entries: list[Entry], sign: float) -> list[Entry]:
    """The mean and the worst of the environments that were held out in turn. They need a score in every one."""
    held_out = [entry for entry in entries if entry.site not in (None, MEAN, WORST)]
    if (count := len({content_id(entry.site) for entry in held_out})) < 2:
        return []
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in held_out:
        groups[content_id([entry.label, entry.point])].append(entry)
    complete = [group for group in groups.values() if len(group) == count]
    return [*map(_mean, complete), *(_worst(group, sign) for group in complete)]


def _mean(sites: list[Entry]) -> Entry:
    """One observation for each seed, since the sites of a seed share its initial weights and its validation rows.

    A fold weighs as much as its sites, but has one search, whose luck they share.
    """
    seeds = [seed for seed in sites[0].scores if all(seed in entry.scores for entry in sites)]
    weights = [len(entry.members) or 1 for entry in sites]
    weighted, total = list(zip(weights, sites, strict=True)), sum(weights)
    searches = Variance.total(replace(e.search_variance, value=w**2 * e.search_variance.value) for w, e in weighted)
    return replace(
        sites[0],
        site=MEAN,
        scores={seed: fmean([entry.scores[seed] for entry in sites], weights) for seed in seeds},
        selection_score=fmean(entry.selection_score for entry in sites),
        search_variance=replace(searches, value=searches.value / total**2),
        row_variance=sum(weight**2 * entry.row_variance for weight, entry in weighted) / total**2,
        members=(),
        is_searching=any(entry.is_searching for entry in sites),
        notes=list(dict.fromkeys(note for entry in sites for note in entry.notes if "OPTIMISTIC" in note)),
    )


def _worst(sites: list[Entry], sign: float) -> Entry:
    """The site of the worst mean score, which is unknown while one has none."""
    each = [member for entry in sites for member in entry.members or [entry]]
    worst = min(each, key=lambda entry: sign * entry.mean if entry.scores else -math.inf)
    return replace(worst, site=WORST, is_searching=any(entry.is_searching for entry in sites))

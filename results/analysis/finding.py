"""What a run found, in two or three sentences: which method won, by how much, and whether that is only noise."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from shiftsweep.results.analysis.cells import describe_point, unit_of
from shiftsweep.results.analysis.estimate import Estimate
from shiftsweep.results.analysis.site_scores import SiteScores
from shiftsweep.results.analysis.summary import AT_CHANCE, CellSummary
from shiftsweep.results.store.curves import SIGNS

NO_FINDING = "No trial has a result yet."
_SCORES = {"accuracy": "accuracy", "rmse": "RMSE"}
_WORST_GROUP = "worst_group_accuracy", "worst-group test accuracy"
_RIDGE_SCORES = {
    "best_validation": ("validation", "validation score"),
    "most_solutions": ("distinct_solutions", "number of distinct solutions"),
}

# Each method's score on each seed.
Scores = dict[str, dict[int, float]]


@dataclass(frozen=True)
class _Measure:
    title: str
    score: str

    def ranking(self, scores: Scores) -> list[str]:
        return sorted(scores, key=lambda label: -SIGNS[self.score] * fmean(scores[label].values()))

    def number(self, value: float, sign: str = "") -> str:
        if self.score == "accuracy":
            return f"{100 * value:{sign}.1f}"
        return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.3g}"


def selection_metric(rule: str) -> str:
    """The estimate that a rule goes by."""
    return _RIDGE_SCORES[rule][0] if rule in _RIDGE_SCORES else "selection_score"


def headline_metric(rule: str, score: str) -> tuple[str, str]:
    """The estimate by which methods are compared, and its name in a sentence."""
    if rule == "worst_group":
        return _WORST_GROUP
    return _RIDGE_SCORES.get(rule) or (f"worst_env_{score}", f"worst-environment test {_SCORES[score]}")


def state_finding(summaries: list[CellSummary]) -> str:
    """The methods are compared at one grid point. Validation chooses it, so that the lead is not picked by the test."""
    rule, score = summaries[0].rule, summaries[0].results.cell.facts.score
    metric, title = headline_metric(rule, score)
    measure, scored = _Measure(title, score), [summary for summary in summaries if metric in summary.by_seed]
    rivals = [summary for summary in scored if summary.results.cell.config.method.name != "oracle"] or scored
    if not rivals:
        return NO_FINDING
    points: dict[str, Scores] = defaultdict(dict)
    for summary in rivals:
        points[_where(summary)][summary.results.cell.label] = summary.by_seed[metric]
    best = max(rivals, key=lambda s: (len(points[_where(s)]), SIGNS[score] * s.estimates[selection_metric(rule)].mean))
    scores, aside = points[_where(best)], " and leaving the oracle aside" * (len(rivals) < len(scored))
    first, *others = measure.ranking(scores)
    sentences = [_lead(f"Under the rule {rule}{aside}", _where(best), measure, scores)]
    if others:
        sentences.append(_noise(measure, scores[first], scores[others[0]], unit_of(s.results for s in rivals)))
    if others and any(len(s.results.searches) == 1 for s in rivals if _where(s) == _where(best)):
        sentences.append("That leaves out the luck of the search, which `report --against` allows for.")
    if len(points) > 1:
        leads = sum(measure.ranking(found)[0] == first for found in points.values())
        elsewhere = f", and {first} leads at {leads:,} of them" * bool(others)
        sentences.append(f"Of the {len(points):,} grid points, this one scores best under the rule{elsewhere}.")
    if any(AT_CHANCE in s.notes for s in rivals if (_where(s), s.results.cell.label) == (_where(best), first)):
        sentences.append(f"But {first} is {AT_CHANCE}.")
    if any("OPTIMISTIC" in note for summary in rivals if _where(summary) == _where(best) for note in summary.notes):
        sentences.append("OPTIMISTIC: see the notes of the table.")
    return " ".join(sentences)


def state_site_lead(scores: SiteScores) -> str:
    """For a comparison, whose verdict then says what is beyond the noise."""
    metric, title = _WORST_GROUP if scores.rule == "worst_group" else (scores.score, f"test {_SCORES[scores.score]}")
    found = {series.title: series.by_seed(metric, scores.environments) for series in scores.series}
    if not (found := {title: by_seed for title, by_seed in found.items() if by_seed}):
        return "No method has a result in every test environment yet."
    measure = _Measure("mean " * (len(scores.environments) > 1) + title, scores.score)
    return _lead(f"Under the rule {scores.rule}", "", measure, found)


def _where(summary: CellSummary) -> str:
    point = ", ".join(describe_point(summary.results.cell.point))
    return point and f" at {point}"


def _lead(opening: str, where: str, measure: _Measure, scores: Scores) -> str:
    first, *others = measure.ranking(scores)
    mean, is_share = fmean(scores[first].values()), measure.score == "accuracy"
    value = measure.number(mean) + "%" * is_share
    if not others:
        return f"{opening}, the {measure.title} of {first}{where} is {value}. No other method has a result."
    gap = abs(mean - fmean(scores[others[0]].values()))
    if not measure.number(gap).strip("0."):
        return f"{opening}, {first} and {others[0]} share the best {measure.title}{where}: {value}."
    lead = f"{measure.number(gap)}{' points' * is_share} ahead of {others[0]}"
    return f"{opening}, {first} has the best {measure.title}{where}: {value}, which is {lead}."


def _noise(measure: _Measure, first: dict[int, float], second: dict[int, float], unit: str) -> str:
    """A paired t interval. Being two-sided, it allows for the pair having been picked as the best two."""
    from scipy.special import stdtrit

    gaps = [SIGNS[measure.score] * (value - second[seed]) for seed, value in first.items() if seed in second]
    if len(gaps) < 2:
        return f"With fewer than two {unit}s in common, that cannot be told from noise."
    gap = Estimate.of(gaps)
    reach = float(stdtrit(len(gaps) - 1, 0.975)) * gap.stderr
    if not reach or math.isnan(reach):
        return f"The gap is the same on each of the {len(gaps):,} {unit}s."
    low, high = (measure.number(gap.mean + side * reach, "+") for side in (-1, 1))
    verdict = "beyond" if gap.mean > reach else "within"
    interval = f"over {len(gaps):,} paired {unit}s, the lead's 95% interval is {low} to {high}"
    return f"That is {verdict} the {unit}s' noise: {interval}."

"""Whether anything beats ERM by more than the noise, in a sentence."""

import math
from dataclasses import dataclass
from statistics import fmean

from shiftsweep.results.analysis.site_scores import METRICS, Series, SiteScores

# The chance of naming a winner where no method is better, over all comparisons together.
_FALSE_ALARM = 0.05
_MAX_WINNERS = 4
_WORST_GROUP = "worst_group_accuracy"
_ACCURACIES = {"accuracy": "accuracy", _WORST_GROUP: "worst-group accuracy"}


@dataclass(frozen=True)
class Lead:
    """How far a method is ahead of ERM, and how far chance alone could put it."""

    title: str
    where: str
    size: float
    noise: float


def state_verdict(scores: SiteScores, has_leak: bool) -> str:
    sentence = _compare(scores)
    if not scores.is_held_out:
        sentence += " The test rows come from the training environments, so this says nothing about a new one."
    if has_leak:
        sentence += " A column seems to leak the target, so these scores may mean nothing: see the data card."
    if scores.is_optimistic:
        sentence += " OPTIMISTIC: the test rows took part in the selection."
    return sentence


def find_leads(scores: SiteScores) -> list[Lead]:
    """Of each method over the ERM at its grid point, in the mean over the environments and in the worst."""
    everywhere, score, pairs = scores.environments, _judged_score(scores), []
    for series in scores.series:
        own_point = {axis: value for axis, value in series.point.items() if value is not None}.items()
        erms = [other for other in scores.series if other.method == "erm" and own_point <= other.point.items()]
        erm = min(erms, key=lambda other: other.label != "erm", default=None)
        if erm is None or erm is series:
            continue
        pairs.append(("mean " * (len(everywhere) > 1), (series, everywhere), (erm, everywhere)))
        if len(everywhere) > 1:
            own, its = (side.worst(score, everywhere) for side in (series, erm))
            pairs.append(("worst-environment ", (series, own), (erm, its)))
    return [
        _lead(score, where, sides, len(pairs))
        for where, *sides in pairs
        if all(series.estimate(score, names).n_seeds > 1 for series, names in sides)
    ]


def _judged_score(scores: SiteScores) -> str:
    """That of the rule. Earlier releases did not store a worst group's error, without which its noise is unknown."""
    knows_groups = all(
        math.isfinite(series.values.get(_stderr_of(_WORST_GROUP), {}).get(name, {}).get(seed, math.nan))
        for series in scores.series
        for name, by_seed in series.values.get(scores.score, {}).items()
        for seed in by_seed
    )
    return _WORST_GROUP if scores.rule == "worst_group" and knows_groups else scores.score


def _stderr_of(score: str) -> str:
    return "worst_group_stderr" if score == _WORST_GROUP else "score_stderr"


def _lead(score: str, where: str, sides: list[tuple[Series, list[str]]], comparisons: int) -> Lead:
    """Welch's test with Bonferroni's correction. Seeds and test rows both add to the variance.

    The two methods' errors on the rows are taken as independent, which overstates the noise.
    """
    from scipy.special import stdtrit

    own, erm = estimates = [series.estimate(score, names) for series, names in sides]
    of_rows = sum(
        (fmean(series.values[_stderr_of(score)][name].values()) / len(names)) ** 2
        for series, names in sides
        for name in names
    )
    variance = of_rows + sum(estimate.stderr**2 for estimate in estimates)
    doubt = sum(estimate.stderr**4 / (estimate.n_seeds - 1) for estimate in estimates)
    freedom = min(variance**2 / doubt, 1e6) if doubt else 1e6
    noise = float(stdtrit(freedom, 1 - _FALSE_ALARM / comparisons)) * math.sqrt(variance)
    return Lead(sides[0][0].title, where, METRICS[score] * (own.mean - erm.mean), noise)


def _compare(scores: SiteScores) -> str:
    if len(scores.series) < 2 or not any(series.method == "erm" for series in scores.series):
        return "No verdict: that needs erm and another method."
    leads = [lead for lead in find_leads(scores) if not math.isnan(lead.size - lead.noise)]
    if not leads:
        return "No verdict: the noise is unknown until two seeds have a score in every test environment."

    def describe(lead: Lead) -> str:
        if title := _ACCURACIES.get(_judged_score(scores)):
            return f"{100 * lead.size:.1f} points of {lead.where}{title} (noise {100 * lead.noise:.1f})"
        return f"{_rounded(lead.size)} of {lead.where}RMSE (noise {_rounded(lead.noise)})"

    leads.sort(key=lambda lead: lead.noise - lead.size)
    winners: dict[str, Lead] = {}
    for lead in leads:
        if lead.size > lead.noise:
            winners.setdefault(lead.title, lead)
    partial = " Some trials have no score." * any(series.gaps for series in scores.series)
    if winners:
        named = [f"{lead.title} by {describe(lead)}" for lead in list(winners.values())[:_MAX_WINNERS]]
        named += [f"and {len(winners) - _MAX_WINNERS} more"] * (len(winners) > _MAX_WINNERS)
        return f"ERM is beaten by more than the noise: {'; '.join(named)}.{partial}"
    ahead = [lead for lead in leads if lead.size > 0]
    closest = f"the closest is {ahead[0].title}, ahead by {describe(ahead[0])}" if ahead else "none is ahead of it"
    return f"No method beats ERM by more than the noise: {closest}.{partial}"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

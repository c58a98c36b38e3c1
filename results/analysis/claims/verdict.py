"""Whether anything beats ERM by more than the noise, in a sentence."""

from collections.abc import Iterator
from dataclasses import dataclass

from shiftsweep.results.analysis.cells import row_title
from shiftsweep.results.analysis.claims.comparison import Comparison, Group, PairTest
from shiftsweep.results.analysis.claims.entries import Entry, Headline
from shiftsweep.results.analysis.site_scores import MEAN, WORST, SiteScores
from shiftsweep.wording import first_few

_MAX_NAMED = 4
_POOLED = {MEAN: "mean ", WORST: "worst-environment "}


@dataclass(frozen=True)
class _Lead:
    """How far a method is ahead of the ERM of its group."""

    entry: Entry
    group: Group
    test: PairTest

    @property
    def title(self) -> str:
        return row_title(self.entry.label, self.entry.point)

    @property
    def size(self) -> float:
        return self.group.sign * self.test.difference.mean

    @property
    def wins(self) -> bool:
        return self.size > 0 and self.test.is_decided

    def describe(self, headline: Headline) -> str:
        score = _POOLED.get(self.group.site, "") + headline.title.replace("test ", "")
        return f"{headline.amount(self.size)} of {score} (noise {headline.number(self.test.noise)})"


def state_verdict(comparison: Comparison, scores: SiteScores, has_leak: bool) -> str:
    sentences = [judge_erm(comparison)]
    if not scores.is_held_out:
        sentences.append("The test rows come from the training environments, so this says nothing about a new one.")
    return " ".join([*sentences, *warn_of_scores(scores, has_leak)])


def warn_of_scores(scores: SiteScores, has_leak: bool) -> Iterator[str]:
    if has_leak:
        yield "A column seems to leak the target, so these scores may mean nothing: see the data card."
    if scores.is_optimistic:
        yield "OPTIMISTIC: the test rows took part in the selection."
    if any(series.gaps for series in scores.series):
        yield "Some trials have no score, so this may change."


def judge_erm(comparison: Comparison) -> str:
    found = [lead for group in comparison.groups for lead in _leads(group)]
    if not (main := [lead for lead in found if not lead.group.is_detail]):
        return "No verdict: that needs erm and another method."
    if not (leads := [lead for lead in main if not lead.test.obstacle]):
        return f"No verdict: the noise is unknown ({main[0].test.obstacle})."
    leads.sort(key=lambda lead: lead.test.noise - lead.size)
    winners: dict[str, str] = {}
    for lead in leads:
        if lead.wins:
            winners.setdefault(lead.title, f"{lead.title} by {lead.describe(comparison.headline)}")
    if winners:
        return f"ERM is beaten by more than the noise: {_listed([*winners.values()])}."
    largest = max(leads, key=lambda lead: lead.size)
    closest = f"the largest lead is {largest.describe(comparison.headline)}"
    closest = closest if largest.size > 0 else "none is ahead of it"
    if local := [f"{lead.title} in {lead.group.site or 'the training environments'}" for lead in found if lead.wins]:
        return f"No method beats ERM overall by more than the noise: {closest}. Some do in places: {_listed(local)}."
    return f"No method beats ERM by more than the noise: {closest}."


def _leads(group: Group) -> Iterator[_Lead]:
    erms = [entry for entry in group.entries.values() if entry.method == "erm"]
    erm = min(erms, key=lambda entry: entry.label != "erm", default=None)
    for entry in group.entries.values():
        if erm and entry is not erm and not entry.is_oracle:
            yield _Lead(entry, group, group.test(entry.label, erm.label))


def _listed(items: list[str]) -> str:
    return "; ".join(first_few(items, _MAX_NAMED))

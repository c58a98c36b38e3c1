"""Every method against one, at each grid point: how far ahead it is, and whether that is more than noise."""

from dataclasses import dataclass, replace

from shiftsweep.errors import InputError
from shiftsweep.names import describe_unknown, find_name
from shiftsweep.results.analysis.claims.comparison import Comparison, Group, PairTest
from shiftsweep.results.analysis.claims.entries import Entry
from shiftsweep.results.analysis.claims.paired import MOST_SEEDS, Variance
from shiftsweep.wording import counted


@dataclass(frozen=True)
class Contrast:
    """The baseline's own has no `test`. `more` is how many further seeds, or repeats, would decide it."""

    entry: Entry
    is_unbeaten: bool
    verdict: str
    test: PairTest | None = None
    more: int | None = None


@dataclass(frozen=True)
class Against:
    baseline: str
    comparison: Comparison
    contrasts: list[Contrast]


def compare_against(method: str, comparison: Comparison) -> Against:
    labels = list(dict.fromkeys(label for group in comparison.groups for label in group.entries))
    if (baseline := find_name(method, labels)) is None:
        raise InputError(f"--against: {describe_unknown('method', method, labels)}")
    if len(labels) == 1:
        raise InputError(f"--against {method}: the run has no other method")
    contrasts = []
    for group in comparison.groups:
        unbeaten = group.unbeaten()
        contrasts += [_contrast(group, entry, baseline, label in unbeaten) for label, entry in group.entries.items()]
    return Against(baseline, comparison, contrasts)


def _contrast(group: Group, entry: Entry, baseline: str, is_unbeaten: bool) -> Contrast:
    if entry.label == baseline:
        return Contrast(entry, is_unbeaten, "baseline")
    if baseline not in group.entries:
        return Contrast(entry, is_unbeaten, f"open: {baseline} did not run here")
    test, more = group.test(entry.label, baseline), None
    if test.obstacle:
        verdict = f"open: {test.obstacle}"
    elif test.is_decided:
        verdict = "better" if group.beats(entry.label, baseline) else "worse"
    elif total := test.seeds_to_decide():
        more = total - test.difference.seeds
        verdict = f"open: {counted(more, f'more {entry.unit}')}"
    elif replace(test.moderated, search_variance=Variance()).seeds_to_decide(test.level):
        verdict = "open: needs search.repeats"
    elif replace(test.moderated, search_variance=Variance(), row_variance=0).seeds_to_decide(test.level):
        verdict = "open: needs more test rows"
    else:
        verdict = f"open: over {MOST_SEEDS:,} {entry.unit}s"
    return Contrast(entry, is_unbeaten, verdict, test, more)

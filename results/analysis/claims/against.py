"""Every method against one, at each grid point: how far ahead it is, and whether that is more than noise."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import Any

from shiftsweep.errors import InputError
from shiftsweep.names import describe_unknown, find_name
from shiftsweep.results.analysis.cells import BySeed
from shiftsweep.results.analysis.claims.luck import search_luck
from shiftsweep.results.analysis.claims.paired import ALPHA, MOST_SEEDS, Difference, Luck, holm
from shiftsweep.results.analysis.estimate import Estimate
from shiftsweep.results.analysis.finding import headline_metric
from shiftsweep.results.analysis.summary import CellSummary
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.curves import SIGNS
from shiftsweep.results.store.records import TrialRecord

MEAN = "(mean)"


@dataclass(frozen=True)
class Entry:
    """One method at one grid point. With `repeats`, each of `scores` is the mean of one repeat."""

    label: str
    point: dict[str, Any]
    scores: BySeed
    lucks: Sequence[Luck] = ()
    notes: Sequence[str] = ()
    is_oracle: bool = False
    has_repeats: bool = False

    @property
    def estimate(self) -> Estimate:
        return Estimate.of(list(self.scores.values())) if self.scores else Estimate()

    def minus(self, other: "Entry") -> Difference:
        return Difference.of(self.scores, other.scores, [*self.lucks, *other.lucks])


@dataclass(frozen=True)
class Contrast:
    """The baseline's own has no `difference`. `more` is how many further seeds, or repeats, would decide it."""

    entry: Entry
    is_among_best: bool
    difference: Difference | None = None
    p_holm: float = math.nan
    verdict: str = "baseline"
    more: int | None = None


@dataclass(frozen=True)
class Against:
    baseline: str
    rule: str
    metric: str
    metric_name: str
    contrasts: list[Contrast]


def compare_against(method: str, summaries: list[CellSummary], records: Mapping[str, TrialRecord]) -> Against:
    labels = list(dict.fromkeys(summary.results.cell.label for summary in summaries))
    if (baseline := find_name(method, labels)) is None:
        raise InputError(f"--against: {describe_unknown('method', method, labels)}")
    if len(labels) == 1:
        raise InputError(f"--against {method}: the run has no other method")
    rule, score = summaries[0].rule, summaries[0].results.cell.facts.score
    metric, name = headline_metric(rule, score)
    entries = [_entry(summary, metric, records) for summary in summaries]
    return Against(baseline, rule, metric, name, contrast(baseline, entries + _means(entries), SIGNS[score]))


def contrast(baseline: str, entries: list[Entry], sign: float) -> list[Contrast]:
    """`sign` makes a score better when higher."""
    by_point: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_point[content_id(entry.point)].append(entry)
    rows = []
    for group in by_point.values():
        # In merged runs, the baseline may lack an axis that the others have.
        own = (e for e in [*group, *entries] if e.label == baseline and _lies_within(e.point, group[0].point))
        reference = next(own, Entry(baseline, {}, {}))
        for entry, is_among_best in zip(group, _among_best(group, sign), strict=True):
            rows.append(Contrast(entry, is_among_best, None if entry is reference else entry.minus(reference)))
    adjusted = holm([row.difference.p_value if row.difference else math.nan for row in rows])
    undecided = sum(value > ALPHA for value in adjusted)
    return [_judged(row, value, sign, undecided) for row, value in zip(rows, adjusted, strict=True)]


def _judged(row: Contrast, p_holm: float, sign: float, undecided: int) -> Contrast:
    if (gap := row.difference) is None:
        return row
    unit = "repeat" if row.entry.has_repeats else "seed"
    more = None
    if gap.seeds < 2:
        verdict = f"open: needs two {unit}s in common"
    elif any(math.isnan(luck.variance) for luck in gap.lucks):
        verdict = "open: needs search.repeats"
    elif not gap.can_be_tested:
        verdict = f"open: the same gap on every {unit}"
    elif p_holm <= ALPHA:
        verdict = "better" if sign * gap.mean > 0 else "worse"
    elif total := gap.seeds_to_decide(ALPHA / undecided):
        more = total - gap.seeds
        verdict = f"open: {more:,} more {unit}{'s' * (more > 1)}"
    elif gap.lucks and gap.seed_variance and replace(gap, lucks=()).seeds_to_decide(ALPHA / undecided):
        verdict = "open: needs search.repeats"
    else:
        verdict = f"open: over {MOST_SEEDS:,} {unit}s"
    return replace(row, p_holm=p_holm, verdict=verdict, more=more)


def _among_best(group: list[Entry], sign: float) -> list[bool]:
    """The best is picked by its score, so the correction is over all pairs. The oracle is no rival."""
    rivals = [index for index, entry in enumerate(group) if entry.scores and not entry.is_oracle]
    best = max(rivals, key=lambda index: sign * group[index].estimate.mean, default=None)
    pairs = list(combinations(rivals, 2))
    adjusted = holm([group[first].minus(group[second]).p_value for first, second in pairs])
    behind = {i for pair, p in zip(pairs, adjusted, strict=True) if best in pair and p <= ALPHA for i in pair} - {best}
    return [index in rivals and index not in behind for index in range(len(group))]


def _lies_within(point: dict[str, Any], other: dict[str, Any]) -> bool:
    return all(value is None or other.get(axis) == value for axis, value in point.items())


def _entry(summary: CellSummary, metric: str, records: Mapping[str, TrialRecord]) -> Entry:
    results, cell = summary.results, summary.results.cell
    # Until the fresh seeds have run, there is nothing to pair.
    scores = {} if results.error_bar == "search seeds" or results.searching else summary.by_seed.get(metric, {})
    lucks = search_luck(results, metric, records) if scores else []
    is_oracle = cell.config.method.name == "oracle"
    return Entry(cell.label, cell.point, scores, lucks, summary.notes, is_oracle, has_repeats=cell.repeats > 1)


def _means(entries: list[Entry]) -> list[Entry]:
    """Over the held-out environments, where the grid has several."""
    axis = next((axis for axis in entries[0].point if axis.rpartition(".")[2] == "test_env"), None)
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if axis and entry.point[axis] is not None:
            groups[content_id([entry.label, entry.point | {axis: None}])].append(entry)
    return [_mean(group, str(axis)) for group in groups.values() if len(group) > 1]


def _mean(group: list[Entry], axis: str) -> Entry:
    seeds = [seed for seed in group[0].scores if all(seed in entry.scores for entry in group)]
    return replace(
        group[0],
        point=group[0].point | {axis: MEAN},
        scores={seed: fmean(entry.scores[seed] for entry in group) for seed in seeds},
        lucks=[replace(luck, variance=luck.variance / len(group) ** 2) for entry in group for luck in entry.lucks],
        notes=list(dict.fromkeys(note for entry in group for note in entry.notes if "OPTIMISTIC" in note)),
    )

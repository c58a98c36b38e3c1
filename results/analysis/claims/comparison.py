"""The one comparison of a run's methods: every pair at every grid point is tested once, whatever is asked of it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import median
from typing import Any

from shiftsweep.results.analysis.claims.entries import Entry, Headline
from shiftsweep.results.analysis.claims.paired import ALPHA, Difference, Variance, holm
from shiftsweep.results.analysis.site_scores import MEAN, WORST
from shiftsweep.results.store.config import content_id


@dataclass
class PairTest:
    """`difference` has the pair's own noise, and the correction for many tests goes by its `moderated` form.

    `obstacle` says why the pair cannot be tested. `level` is what the correction leaves of ALPHA for it.
    """

    difference: Difference
    moderated: Difference
    obstacle: str | None
    p_holm: float = math.nan
    level: float = ALPHA

    @property
    def is_decided(self) -> bool:
        return self.p_holm <= ALPHA

    @property
    def noise(self) -> float:
        """A difference is decided if it is larger than this."""
        return max(self.difference.margin(ALPHA), self.moderated.margin(self.level))

    def seeds_to_decide(self) -> int | None:
        own, corrected = self.difference.seeds_to_decide(ALPHA), self.moderated.seeds_to_decide(self.level)
        return max(own, corrected) if own and corrected else None

    def reversed(self) -> "PairTest":
        difference, moderated = (replace(item, mean=-item.mean) for item in (self.difference, self.moderated))
        return replace(self, difference=difference, moderated=moderated)


class Group:
    """The methods at one grid point and site, by label. `is_detail`: the finding and the verdict are not about it."""

    def __init__(self, point: dict[str, Any], entries: dict[str, Entry], sign: float, is_detail: bool) -> None:
        self.point, self.entries, self.sign, self.is_detail = point, entries, sign, is_detail
        self.site = next(iter(entries.values())).site
        self.tests = {(a.label, b.label): _test(a, b) for a, b in combinations(entries.values(), 2)}
        possible = {pair: test for pair, test in self.tests.items() if not test.obstacle}
        if possible:
            usual = median(test.difference.seed_variance for test in possible.values())
            methods = len({label for pair in possible for label in pair})
            for test in possible.values():
                test.moderated = test.difference.moderated(usual, methods)

    def test(self, first: str, second: str) -> PairTest:
        """Of the first one's scores minus the second one's."""
        return self.tests[first, second] if (first, second) in self.tests else self.tests[second, first].reversed()

    def beats(self, first: str, second: str) -> bool:
        is_ahead = self.sign * self.entries[first].mean > self.sign * self.entries[second].mean
        return is_ahead and self.test(first, second).is_decided

    def ranking(self) -> list[Entry]:
        """Those that have a score, from the best down. The oracle is no rival."""
        scored = [entry for entry in self.entries.values() if entry.scores]
        rivals = [entry for entry in scored if not entry.is_oracle] or scored
        return sorted(rivals, key=lambda entry: -self.sign * entry.mean)

    def unbeaten(self) -> list[str]:
        labels = [entry.label for entry in self.ranking()]
        return [label for rank, label in enumerate(labels) if not any(self.beats(x, label) for x in labels[:rank])]


@dataclass(frozen=True)
class Comparison:
    rule: str
    headline: Headline
    groups: list[Group]

    @classmethod
    def of(cls, rule: str, headline: Headline, entries: list[Entry]) -> "Comparison":
        groups = list(_group(entries, headline.sign))
        for is_detail in (False, True):
            _correct([group for group in groups if group.is_detail == is_detail])
        return cls(rule, headline, groups)


def _test(first: Entry, second: Entry) -> PairTest:
    """The two methods' errors on the test rows are taken as independent. They usually agree, so this is cautious."""
    gap = replace(
        Difference.of(first.scores, second.scores),
        search_variance=Variance.total([first.search_variance, second.search_variance]),
        row_variance=first.row_variance + second.row_variance,
    )
    obstacle = None
    if first.is_searching or second.is_searching:
        obstacle = "a search has not ended"
    elif gap.seeds < 2:
        obstacle = f"needs two {first.unit}s in common"
    elif math.isnan(gap.search_variance.value):
        obstacle = "needs search.repeats"
    elif math.isnan(gap.row_variance):
        obstacle = "the test rows' error was not measured"
    elif not gap.seed_variance + gap.search_variance.value + gap.row_variance > 0:
        obstacle = f"the same gap on every {first.unit}"
    elif first.scores.keys() != second.scores.keys() and not gap.mean * (first.mean - second.mean) > 0:
        obstacle = f"needs the same {first.unit}s"
    return PairTest(gap, gap, obstacle)


def _correct(groups: list[Group]) -> None:
    """Holm's correction over the tests of each method. A pair gets the stricter result of its two methods.

    So the claims about any one method hold together, and none depends on which method is taken as the baseline.
    """
    families: dict[str, list[tuple[PairTest, float]]] = defaultdict(list)
    for pair, test in (item for group in groups for item in group.tests.items()):
        if not test.obstacle:
            test.p_holm, p_value = test.difference.p_value, test.moderated.p_value
            for label in pair:
                families[label].append((test, p_value))
    for family in families.values():
        adjusted = holm([p_value for _, p_value in family])
        undecided = max(1, sum(p_value > ALPHA for p_value in adjusted))
        for (test, _), p_value in zip(family, adjusted, strict=True):
            test.p_holm, test.level = max(test.p_holm, p_value), min(test.level, ALPHA / undecided)


def _group(entries: list[Entry], sign: float) -> Iterator[Group]:
    """An entry with no value on some axis, as merged runs have them, joins each group that agrees on its other axes."""
    places: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        places[content_id([entry.site, entry.point])].append(entry)
    partial = [found for found in places.values() if None in found[0].point.values()]
    joining = {id(found) for found in partial if any(_lies_within(found[0], other[0]) for other in places.values())}
    sites = [entry.site for entry in entries]
    main_sites = [MEAN, WORST] if MEAN in sites else [site for site in sites if site is not None] or [None]
    for found in places.values():
        if id(found) not in joining:
            joined = [entry for others in partial for entry in others if _lies_within(entry, found[0])]
            by_label = {entry.label: entry for entry in [*joined, *found]}
            yield Group(found[0].point, by_label, sign, is_detail=found[0].site not in main_sites)


def _lies_within(entry: Entry, other: Entry) -> bool:
    agrees = all(value is None or other.point[axis] == value for axis, value in entry.point.items())
    return agrees and entry.site == other.site and entry.point != other.point

"""Each method's scores in each test environment, gathered over the cells that hold one out each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from shiftsweep.results.analysis.auto import choose_for_each_site
from shiftsweep.results.analysis.cells import BySeed, CellResults, row_title, without_site
from shiftsweep.results.analysis.summary import Estimate, has_peeked, selected_step_for
from shiftsweep.results.store.attachments import Ensemble
from shiftsweep.results.store.curves import SIGNS, Score

# Which way each is better.
METRICS = {
    name: Score.built_in(name).sign
    for name in (
        "accuracy",
        "worst_group_accuracy",
        "balanced_accuracy",
        "auroc",
        "average_precision",
        "log_loss",
        "rmse",
        "mae",
    )
}
# In brackets, so that they cannot be mistaken for an environment of that name.
MEAN, WORST = "(mean)", "(worst)"


@dataclass
class Series:
    """A method at one grid point, the held-out environment aside. `values` is by metric, environment and seed.

    `kept` has, for each column, whether each trial's mask kept it.
    """

    label: str
    point: dict[str, Any]
    signs: dict[str, int] = field(default_factory=METRICS.copy)
    values: dict[str, dict[str, BySeed]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(dict)))
    kept: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    # Why seeds have no score, by environment.
    gaps: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    @property
    def title(self) -> str:
        return row_title(self.label, self.point)

    def estimate(self, metric: str, environments: list[str]) -> Estimate:
        """Of the mean over `environments`, for the seeds that have all of them."""
        parts = [self.values.get(metric, {}).get(name, {}) for name in environments]
        seeds = [seed for seed in parts[0] if all(seed in part for part in parts)] if parts else []
        return Estimate.of([fmean(part[seed] for part in parts) for seed in seeds])

    def worst(self, metric: str, environments: list[str]) -> list[str]:
        """The environment with the worst mean, or none while one has no score."""
        estimates = {name: self.estimate(metric, [name]) for name in environments}
        if not all(estimate.n_seeds for estimate in estimates.values()):
            return []
        return sorted(estimates, key=lambda name: self.signs.get(metric, 1) * estimates[name].mean)[:1]


@dataclass(frozen=True)
class SiteScores:
    """`is_held_out` is false if a test environment also has rows in training.

    `score` is the headline metric, and `metric` the one that selection went by.
    `derived` are made from the `series`, as `auto` is. `chosen` has the title of auto's method in each environment.
    `shares` has each title's mean weight in the ensembles. `folds` has the sites of each fold that was held out.
    """

    rule: str
    score: str
    metric: str
    environments: list[str]
    series: list[Series]
    is_held_out: bool
    is_optimistic: bool
    derived: list[Series] = field(default_factory=list)
    chosen: dict[str, str] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)
    error_bar: str = "seeds"
    folds: dict[str, list[str]] = field(default_factory=dict)

    @property
    def shown(self) -> list[Series]:
        return [*self.series, *self.derived]

    @property
    def metrics(self) -> list[str]:
        names = dict.fromkeys([self.score, *(name for series in self.series for name in series.signs)])
        return [name for name in names if name == self.score or any(name in series.values for series in self.series)]

    def having(self, metric: str) -> list[str]:
        """All environments, but for those in which there is a score and yet no `metric`, as AUROC with one class."""

        def is_measured(name: str, environment: str) -> bool:
            return any(series.values.get(name, {}).get(environment) for series in self.series)

        scored = {name for name in self.environments if any(is_measured(score, name) for score in SIGNS)}
        return [name for name in self.environments if is_measured(metric, name) or name not in scored]


def gather_site_scores(cells: list[CellResults], rule: str, ensembles: Sequence[Ensemble] = ()) -> SiteScores:
    """Where only some of the cells hold an environment out, the others are left out: the two kinds cannot be pooled."""
    held_out = [results for results in cells if results.holds_out]
    cells = held_out or cells
    found: dict[str, Series] = {}
    titles: dict[int, str] = {}
    for results in cells:
        new = Series(results.cell.label, without_site(results.cell.point), METRICS | results.cell.metric_signs)
        _add(found.setdefault(new.title, new), results, rule)
        titles[id(results)] = new.title
    auto, averaged = (
        Series(f"({name})" if name in found else name, {}, METRICS | cells[0].cell.metric_signs)
        for name in ("auto", "ensemble")
    )
    chosen: dict[str, str] = {}
    for results in (choice.results for choice in choose_for_each_site(cells, rule)) if len(found) > 1 else ():
        _add(auto, results, rule)
        chosen |= dict.fromkeys(results.cell.facts.test_envs, titles[id(results)])
    owners = {record.plan.trial_id: titles[id(results)] for results in cells for record in results.done}
    ensembles = [item for item in ensembles if item.steps.keys() <= owners.keys()]
    _add_ensembles(averaged, ensembles, cells[0])
    shares: dict[str, float] = defaultdict(float)
    for name, weight in (member for item in ensembles for member in item.members.items()):
        shares[owners[name]] += weight / len(ensembles)
    facts = [results.cell.facts for results in cells]
    return SiteScores(
        rule=rule,
        score=cells[0].cell.headline.name,
        metric=cells[0].cell.metric.name,
        environments=list(dict.fromkeys(name for item in facts for name in item.test_envs)),
        series=list(found.values()),
        is_held_out=bool(held_out),
        is_optimistic=has_peeked(rule, cells),
        derived=[series for series, sources in ((auto, chosen), (averaged, ensembles)) if sources],
        chosen=chosen,
        error_bar="repeats of the search" if any(results.cell.repeats > 1 for results in cells) else "seeds",
        folds={name: item.site_folds[name] for item in facts for name in item.held_out if name in item.site_folds},
        shares=dict(sorted(shares.items(), key=lambda item: -item[1])),
    )


def _add_ensembles(series: Series, ensembles: Sequence[Ensemble], any_cell: CellResults) -> None:
    found: dict[tuple[str, str], BySeed] = defaultdict(dict)
    for item in ensembles:
        for name, scores in item.scores.items():
            for metric, value in scores.items():
                found[metric, name][item.seed] = value
    for (metric, name), by_seed in found.items():
        series.values[metric][name] |= any_cell.by_repeat(by_seed)


def _add(series: Series, results: CellResults, rule: str) -> None:
    found: dict[tuple[str, str], BySeed] = defaultdict(dict)
    for seed in results.seeds:
        selected = selected_step_for(results, seed, rule)
        if isinstance(selected, str):
            for name in results.cell.facts.test_envs:
                series.gaps[name].add(selected)
            continue
        curves = results.trials[seed].curves
        for (split, name, metric), value in zip(curves.keys, curves.values[selected.row].tolist(), strict=True):
            if split == "test":
                found[metric, name][seed] = value
            elif split == "column":
                series.kept[name].append(value)
    for (metric, name), by_seed in found.items():
        series.values[metric][name] |= results.by_repeat(by_seed)

"""What a run folder records. Together with `store` this defines the format."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from shiftsweep.results.migrations.conversions import Conversions
from shiftsweep.results.store.attachments import Attachments
from shiftsweep.results.store.columns import SettingColumns
from shiftsweep.results.store.config import RidgeConfig, TrainingConfig, TrialConfig, content_id
from shiftsweep.results.store.curves import NO_CURVES, Curves, Score

Status = Literal["done", "pruned", "diverged", "failed", "timed_out", "running"]
# These may have been the machine's fault, so the next run tries such a trial again.
FAILURES = ("failed", "timed_out")
# In a record's `traceback`, the end of what the trial printed follows this.
OUTPUT_TITLE = "Last output:\n"
_SILENT_SECONDS = 30
PENALTY_STARTS = "penalty starts"
# A row of ridges.parquet.
Ride = dict[str, Any]


def trial_key(config_key: str | None, seed: int, held_out: str | None, pruning: dict[str, Any] | None = None) -> str:
    return content_id({"config": config_key, "seed": seed, "held_out": held_out, "pruning": pruning})


@dataclass(frozen=True)
class TrialPlan:
    """Everything that decides a trial's result, and its `label` for display.

    `held_out` is a training environment to leave out. `pruning` is {"rule", "thresholds"}: the trial stops at the first
    [step, threshold] where its objective value under the rule is below the threshold.
    Or it is {"until"}, the step of a rung at which the trial pauses.

    `continues` is the id and the step of a paused trial whose checkpoint saves work. It changes no result.
    `stored_id` and `stored_rides_id` are the names that its run folder already has for this work.
    """

    config: TrialConfig
    seed: int
    label: str
    held_out: str | None = None
    pruning: dict[str, Any] | None = None
    continues: tuple[str, int] | None = field(default=None, compare=False)
    stored_id: str | None = field(default=None, compare=False)
    stored_rides_id: str | None = field(default=None, compare=False)

    @property
    def training(self) -> TrainingConfig:
        """The configuration of a trial that is known to train."""
        assert isinstance(self.config, TrainingConfig)
        return self.config

    @property
    def pauses_at(self) -> int | None:
        return self.pruning.get("until") if self.pruning else None

    @cached_property
    def key(self) -> str:
        """The same for equal work."""
        return trial_key(self.config.key, self.seed, self.held_out, self.pruning)

    @property
    def trial_id(self) -> str:
        return self.stored_id or self.key

    @property
    def rides_key(self) -> str | None:
        return content_id([self.config.rides_key, self.seed]) if isinstance(self.config, RidgeConfig) else None

    @property
    def rides_id(self) -> str | None:
        """The name of the folder with a ridge search's rides."""
        return self.stored_rides_id or self.rides_key

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"stored_id": self.trial_id, "stored_rides_id": self.rides_id}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "TrialPlan":
        return replace(cls(**data), config=TrialConfig.from_json(data["config"]))


@dataclass(frozen=True)
class TrialRecord:
    """How a trial ended. `resumed_from` is the step of the checkpoint that its last attempt began at.
    `forked_at` is that step instead if the checkpoint was a shared checkpoint.

    `selected_steps` has the row and the objective value that a user's own rule gave it, by the rule's name. They
    are stored apart, so that a report never runs the user's code.

    `log` is the training log, `timeline` has the step and the name of each change of the method, and `last_output`
    is the end of what it printed. `seeks_invariance` is what the method says of itself. `unused_settings` had no
    effect on it, and have dotted names.
    """

    plan: TrialPlan
    status: Status
    curves: Curves
    seconds: float = 0.0
    error: str | None = None
    traceback: str | None = None
    resumed_from: int = 0
    device: str | None = None
    forked_at: int = 0
    selected_steps: dict[str, tuple[int, float]] = field(default_factory=dict)
    log: Curves = NO_CURVES
    timeline: list[tuple[int, str]] = field(default_factory=list)
    last_output: str | None = None
    seeks_invariance: bool = False
    unused_settings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class RidgeRecord(TrialRecord):
    """A ridge search's, whose steps are rides. `search` is what is known of it as a whole, once it has ended."""

    rides: list[Ride]
    search: dict[str, Any]


def ridge_records(records: Iterable[TrialRecord]) -> list[RidgeRecord]:
    """A search that failed has a plain record, with no rides."""
    return [record for record in records if isinstance(record, RidgeRecord)]


class TrialNames:
    """The ids under which a run folder knows its work.

    A new trial's id is its key. The id is stored and never changes, while a migration may change the key.
    """

    def __init__(self, records: Iterable[TrialRecord], started: Iterable[TrialPlan] = ()) -> None:
        # Where the same work is stored twice, the one that got furthest comes last, and counts.
        ended = sorted(records, key=lambda record: record.status not in FAILURES)
        plans = [*started, *(record.plan for record in ended)]
        self._trial_ids = {plan.key: plan.trial_id for plan in plans}
        self._rides_ids = {plan.rides_key: plan.stored_rides_id for plan in plans if plan.stored_rides_id}

    def trial_id(self, key: str) -> str:
        return self._trial_ids.get(key, key)

    def name(self, plan: TrialPlan, trial_id: str | None = None) -> TrialPlan:
        """`trial_id` is one that a stored proposal has promised."""
        rides_id = self._rides_ids.get(plan.rides_key) if self._rides_ids else None
        return replace(plan, stored_id=trial_id or self.trial_id(plan.key), stored_rides_id=rides_id)


@dataclass(frozen=True)
class Proposal:
    """One configuration that a study asked for. Pruning judges the first of its trials.

    It `is_provisional` if it was drawn while earlier ones had failed. The next run draws it again.
    It `is_inherited` if it was made in an earlier space. One that `is_default` has the settings that would run with no
    search, and its `params` lack those that lie outside their range.

    Under halving, `rung_ids` has a trial for each early rung, and `cohort` is the number of the first of the
    proposals that are ranked together.
    """

    number: int
    params: dict[str, Any]
    trial_ids: list[str]
    judged_from: int = 0
    pruning: dict[str, Any] | None = None
    error: str | None = None
    is_provisional: bool = False
    is_inherited: bool = False
    rung_ids: list[str] = field(default_factory=list)
    cohort: int = 0
    is_default: bool = False

    @property
    def all_trial_ids(self) -> list[str]:
        return list(dict.fromkeys(self.rung_ids + self.trial_ids))


@dataclass(frozen=True)
class Study:
    """A search for one method and grid point.

    Each range in `space` is {"kind", "values", "whole"}, and perhaps "step" and "when". It opens with the `starts`,
    which count among its `trials`: first those that it has `inherited`, with their trials, and then the settings that
    the spec gives, which a draw completes. `rungs` is None without halving.
    `points` is the size of the space if the search covers all of it. `settings` are the others that its proposals
    depend on. Like a trial's id, `study_id` is a stored name, and `key` is the same for equal work. A migration cannot
    work that out, so it is None until the next run. Up to `front_points` of its Pareto front, the winner among them,
    are trained on the reported seeds.
    """

    study_id: str
    space: dict[str, dict[str, Any]]
    trials: int
    seeds: list[int]
    rule: str
    sampler: str
    minimize_weights: bool
    rungs: list[float] | None = None
    starts: list[Proposal] = field(default_factory=list)
    points: int | None = None
    finalists: int = 0
    finalist_seeds: list[int] = field(default_factory=list)
    repeat: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    key: str | None = None
    front_points: int = 0
    measures_latency: bool = False

    @property
    def minimizes(self) -> str:
        """What its front counts. A mask on columns leaves the number of weights as it is."""
        if self.minimize_weights and self.measures_latency:
            return "latency_us"
        ranges = [item for name, item in self.space.items() if name.rpartition(".")[2] == "keep_columns"]
        is_always_masked = any("when" not in item and None not in item["values"] for item in ranges)
        return "kept_columns" if self.minimize_weights and is_always_masked else "kept_weights"

    @property
    def most_beside_winner(self) -> int:
        """Of the front's points that are trained again."""
        return max(0, min(self.front_points, self.trials) - 1)

    @property
    def inherited(self) -> list[Proposal]:
        return [start for start in self.starts if start.is_inherited]

    @property
    def given_starts(self) -> list[dict[str, Any]]:
        return [start.params for start in self.starts if not start.is_inherited]

    def is_default(self, number: int) -> bool:
        return number < len(self.starts) and self.starts[number].is_default

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Study":
        return replace(cls(**data), starts=[Proposal(**start) for start in data["starts"]])


# A score on fewer rows is mostly noise, so such a site has no say in the choice of a method.
FEWEST_JUDGING_ROWS = 25


@dataclass(frozen=True)
class DataFacts:
    """`score` is the task's own. `headline` is the metric that methods are compared by, where that is another.

    If the sites are held out in folds, `site_folds` has the sites of each, whether it trains or tests here.
    """

    score: str
    train_envs: list[str]
    test_envs: list[str]
    has_shifted_val: bool
    chance: float | None = None
    ceiling: float | None = None
    has_groups: bool = False
    train_rows: list[int] = field(default_factory=list)
    test_rows: int = 0
    headline: str | None = None
    site_folds: dict[str, list[str]] = field(default_factory=dict)

    @property
    def held_out(self) -> list[str]:
        """The test environments, with a fold's name in the place of its sites."""
        folds = {name: sites for name, sites in self.site_folds.items() if {*sites} <= {*self.test_envs}}
        in_folds = {site for sites in folds.values() for site in sites}
        return [*folds, *(name for name in self.test_envs if name not in in_folds)]

    def sites_of(self, name: str) -> list[str]:
        """Those of a fold, or else the site itself."""
        return self.site_folds.get(name, [name])


@dataclass(frozen=True)
class Cell:
    """One method at one grid point: a row of the report.

    With a `study`, `config` is that of the lowest corner of its space. `spec` runs this cell alone.
    The `repeats` of the search take the seeds in turn. `study` is the first of them, and `later_studies` the others.
    `is_given_groups` says that it trains on groups which the data keeps from the methods that do not ask for them.
    Each of the `inner_sites` is held out as well in one further trial, whose score there helps to choose a method.
    They are folds if it holds out a fold.
    """

    label: str
    point: dict[str, Any]
    config: TrialConfig
    seeds: list[int]
    facts: DataFacts
    spec: dict[str, Any]
    study: Study | None = None
    later_studies: list[Study] = field(default_factory=list)
    repeats: int = 1
    is_given_groups: bool = False
    inner_sites: list[str] = field(default_factory=list)
    is_exportable: bool = True

    @property
    def studies(self) -> list[Study]:
        return [self.study, *self.later_studies] if self.study else []

    def seeds_of(self, repeat: int) -> list[int]:
        return self.seeds[repeat :: self.repeats]

    def inner_trial(self, config: TrialConfig, site: str) -> TrialPlan:
        """It sees neither `site` nor the one that this cell holds out. The cell of `site` has the same trial."""
        first, second = sorted([self.facts.held_out[0], site])
        is_earlier = config.source.settings.get("period")
        held_out = {"test_env": site} if is_earlier else {"test_env": first, "also_held_out": second}
        data = replace(config.source, settings=config.source.settings | held_out)
        return TrialPlan(replace(config, data=data), self.seeds[0], self.label)

    @property
    def metric_signs(self) -> dict[str, int]:
        """For each of the spec's further `metrics`, the sign that makes it better when higher."""
        metrics = self.config.metrics if isinstance(self.config, TrainingConfig) else {}
        return {name: 1 if metric.settings["higher_is_better"] else -1 for name, metric in metrics.items()}

    def score(self, name: str) -> Score:
        return Score(name, self.metric_signs[name]) if name in self.metric_signs else Score.built_in(name)

    @property
    def metric(self) -> Score:
        """The one that the curves' `merits` are in."""
        name = self.config.metric if isinstance(self.config, TrainingConfig) else None
        return self.score(name or self.facts.score)

    @property
    def headline(self) -> Score:
        return self.score(self.facts.headline or self.facts.score)

    def selects_by(self, rule: str) -> Score:
        """An objective value under the rule is this score times its sign."""
        return Score.built_in("worst_group_accuracy") if self.goes_by_given_groups(rule) else self.metric

    def goes_by_given_groups(self, rule: str) -> bool:
        """Test rows have no inferred groups, so only given ones can score a test."""
        return rule == "worst_group" and not self.config.groups

    @property
    def searches_by(self) -> Score:
        return self.selects_by(self.study.rule) if self.study else self.metric


@dataclass(frozen=True)
class Plan:
    """What the latest spec asks for. Trials of earlier specs stay stored, but belong to no cell.

    `rule_code` is the digest of a user's own rule. `defaults` are those that its settings were resolved with, by
    group and name. `conversions` are described in results/migrations/conversions.py. A folder that
    `began_in_format_1` may still need what sweeps/plan/format_1.py does.
    """

    name: str
    rule: str
    axes: list[str]
    cells: list[Cell]
    rule_code: str | None = None
    defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    conversions: Conversions = field(default_factory=dict)
    began_in_format_1: bool = False

    @property
    def searches_ridges(self) -> bool:
        """Whether each of its trials is a ridge search. Otherwise each trains a model."""
        return isinstance(self.cells[0].config, RidgeConfig)

    @property
    def rule_id(self) -> str:
        return content_id([self.rule, self.rule_code])

    @cached_property
    def columns(self) -> SettingColumns:
        return SettingColumns(cell.config for cell in self.cells)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Plan":
        def cell(item: dict[str, Any]) -> Cell:
            study = Study.from_json(item["study"]) if item["study"] else None
            later = [Study.from_json(entry) for entry in item["later_studies"]]
            config, facts = TrialConfig.from_json(item["config"]), DataFacts(**item["facts"])
            return replace(Cell(**item), config=config, facts=facts, study=study, later_studies=later)

        return replace(cls(**data), cells=[cell(item) for item in data["cells"]])


@dataclass(frozen=True)
class Heartbeat:
    """What a sweep's driver last said of itself, at `time` in seconds since 1970.

    `ended` counts the stored trials that it will not run again, those of earlier specs too. With it, a reader can tell
    how many of `trials_left` have ended since.
    """

    time: float
    trials_left: int
    running: int
    share_done: float
    seconds_left: float | None
    has_ended: bool = False
    running_ids: list[str] = field(default_factory=list)
    ended: int | None = None

    @property
    def is_alive(self) -> bool:
        return not self.has_ended and time.time() - self.time < _SILENT_SECONDS


@dataclass
class Contents:
    """A run folder in memory. `provenance` has an entry for each time that it was run.

    `unfinished` has the rides so far of the ridge searches that have not ended. `running` has the curves
    so far of the trials that are training. `damaged` names the unreadable records with a say in which trial is best.
    """

    plan: Plan
    records: dict[str, TrialRecord]
    proposals: dict[str, dict[int, Proposal]]
    provenance: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unfinished: dict[str, TrialRecord] = field(default_factory=dict)
    running: dict[str, TrialRecord] = field(default_factory=dict)
    attachments: Attachments = field(default_factory=Attachments)
    damaged: list[str] = field(default_factory=list)

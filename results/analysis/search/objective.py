"""What a search learns from its proposals, and which of them wins."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from shiftsweep.results.analysis.selection import Rule, needs_folds, select_by_folds, select_step
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.records import FAILURES, Proposal, Status, Study, TrialRecord


@dataclass(frozen=True)
class Outcome:
    """A finished proposal. `objective_value`, `kept_weights` and `kept_columns` are means over the search seeds.

    A pruned proposal has the objective value that its first seed had reached at `step`. Under halving, it has that of
    the last `rung` that it reached. One with an objective value has the `config_key` of its trials.
    It `is_constant` if the selected model of one of its trials predicts the same for every row.
    It has `kept_columns` or `latency_us` only if its study minimises that.
    """

    proposal: Proposal
    status: Status
    objective_value: float | None = None
    kept_weights: float | None = None
    step: int | None = None
    rung: int = 0
    config_key: str | None = None
    is_constant: bool = False
    kept_columns: float | None = None
    latency_us: float | None = None

    @property
    def size(self) -> float:
        """What a Pareto front sets against the objective value."""
        return self.latency_us or ((self.kept_weights or 0.0) if self.kept_columns is None else self.kept_columns)

    def has_passed(self, early_rungs: Sized) -> bool:
        return self.objective_value is not None and self.rung >= len(early_rungs)

    @property
    def trial_id(self) -> str:
        """Its first seed's trial that went furthest."""
        return [*self.proposal.rung_ids[self.rung :], *self.proposal.trial_ids][0]

    @property
    def has_failed(self) -> bool:
        """In a way that another try may not repeat. Settings that are impossible together stay so."""
        return self.status in FAILURES and not self.proposal.error


def judge(study: Study, proposal: Proposal, records: Mapping[str, TrialRecord]) -> Outcome | None:
    """The proposal's outcome, or None while it still needs a trial."""
    if proposal.error:
        return Outcome(proposal, "failed")
    trials = [records[name] for name in proposal.trial_ids if name in records]
    if trials and trials[0].plan.trial_id == proposal.trial_ids[0] and proposal.pruning:
        # The other seeds wait for the first, and never start unless it gets through.
        first = trials[0]
        if first.status == "pruned":
            return pruned_outcome(study, proposal, first)
        if first.status != "done":
            return Outcome(proposal, first.status)
    if len(trials) < len(proposal.trial_ids):
        return None
    if unfinished := [trial.status for trial in trials if trial.status != "done"]:
        return Outcome(proposal, min(unfinished, key=lambda status: status not in FAILURES))
    objective_values, is_constant = [], False
    kept: dict[str, list[float]] = {"kept_weights": [], study.minimizes: []}
    for seed in study.seeds:
        runs = [trial for trial in trials if trial.plan.seed == seed]
        selected = select_by_folds(study.rule, runs) if needs_folds(study.rule) else select_step(study.rule, runs[0])
        if selected is None:
            return None
        if math.isnan(selected.objective_value):  # The metric was undefined at every step.
            return Outcome(proposal, "diverged")
        objective_values.append(selected.objective_value)
        for run in runs:
            for name, found in kept.items():
                counts = run.curves.column("model", "all", name)
                found.append(0.0 if counts is None else float(counts[selected.row]))
            is_constant |= run.curves.is_constant(selected.row)
    return Outcome(
        proposal,
        "done",
        fmean(objective_values),
        fmean(kept["kept_weights"]),
        trials[0].curves.steps[-1],
        config_key=trials[0].plan.config.key,
        is_constant=is_constant,
        kept_columns=fmean(kept["kept_columns"]) if "kept_columns" in kept else None,
        latency_us=fmean(kept["latency_us"]) if "latency_us" in kept else None,
    )


def pruned_outcome(study: Study, proposal: Proposal, stopped: TrialRecord, rung: int = 0) -> Outcome | None:
    if (selected := select_step(study.rule, stopped)) is None:
        return None
    if math.isnan(selected.objective_value):
        return Outcome(proposal, "diverged")
    step, config = stopped.curves.steps[-1], stopped.plan.config
    return Outcome(proposal, "pruned", selected.objective_value, step=step, rung=rung, config_key=config.key)


def winner(outcomes: Iterable[Outcome]) -> Outcome | None:
    """The best objective value. A tie goes to fewer weights, then to the earlier proposal."""
    return min(_done(outcomes), key=_rank, default=None)


def pareto_front(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """The outcomes that no other beats in both objective value and size, best objective value first.

    A constant needs no weights, and can outscore a model that takes the shortcut, so it would push real ones off.
    """
    front: list[Outcome] = []
    for outcome in sorted(_done(outcomes), key=lambda item: (_rank(item)[0], item.size, _rank(item))):
        if not outcome.is_constant and (not front or outcome.size < front[-1].size):
            front.append(outcome)
    return front


def spread_out(front: Sequence[Outcome], best: Outcome, count: int) -> list[Outcome]:
    """Up to `count` of different sizes, smallest first: `best`, the ends, and then whichever fills the widest gap."""

    def gap(outcome: Outcome) -> float:
        return min(abs(math.log1p(outcome.size) - math.log1p(other.size)) for other in chosen)

    chosen = [best]
    while len(chosen) < count and (left := [outcome for outcome in front if gap(outcome)]):
        chosen.append(max(left, key=lambda outcome: (outcome is front[0] or outcome is front[-1], gap(outcome))))
    return sorted(chosen, key=lambda outcome: outcome.size)


def scored(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """For seeing which settings matter, a pruned proposal counts as done. Halving lets only a few finish."""
    return [replace(outcome, status="done") for outcome in outcomes if outcome.objective_value is not None]


def _done(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.status == "done"]


def _rank(outcome: Outcome) -> tuple[float, float, int]:
    assert outcome.objective_value is not None
    return -outcome.objective_value, outcome.kept_weights or 0.0, outcome.proposal.number


def should_prune(rule: Rule, pruning: Mapping[str, Any], curves: Curves, select_from: int) -> bool:
    """Whether the objective value so far is under the threshold of the latest evaluation in `curves`."""
    threshold = dict(pruning["thresholds"]).get(curves.steps[-1])
    return threshold is not None and bool(rule.select(curves, select_from).objective_value < threshold)

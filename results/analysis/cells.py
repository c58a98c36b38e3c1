"""Which stored trials stand behind each row of a report."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shiftsweep.results.analysis.objective import Outcome, judge, winner
from shiftsweep.results.analysis.selection import needs_folds
from shiftsweep.results.store.columns import SettingColumns
from shiftsweep.results.store.records import Cell, Contents, Plan, Proposal, Study, TrialPlan, TrialRecord

Judge = Callable[[Study, Proposal, Mapping[str, TrialRecord]], Outcome | None]


@dataclass
class CellResults:
    """`trials` and `folds` are by seed. `history` has the study's proposals in order, judged if finished."""

    cell: Cell
    seeds: list[int]
    columns: SettingColumns
    trials: dict[int, TrialRecord] = field(default_factory=dict)
    folds: dict[int, list[TrialRecord]] = field(default_factory=dict)
    history: list[Outcome | Proposal] = field(default_factory=list)
    winner: Outcome | None = None
    error_bar: str = "seeds"

    @property
    def outcomes(self) -> list[Outcome]:
        return [item for item in self.history if isinstance(item, Outcome)]

    @property
    def done(self) -> list[TrialRecord]:
        return [trial for trial in self.trials.values() if trial.status == "done"]

    @property
    def searching(self) -> bool:
        return self.cell.study is not None and len(self.outcomes) < self.cell.study.trials

    @property
    def reported_config_id(self) -> str | None:
        if self.cell.study:
            return self.winner.proposal.config_id if self.winner else None
        return self.cell.config_id

    @property
    def title(self) -> str:
        return ", ".join([self.cell.label, *describe_point(self.cell.point)])

    def settings(self) -> dict[str, Any]:
        """The settings behind this row, with None for those that its search has yet to choose."""
        searched = dict.fromkeys(self.cell.study.space if self.cell.study else ())
        chosen = self.winner.proposal.params if self.winner else searched
        config = self.done[0].plan.config if self.done else self.cell.config
        return self.columns.flatten(config) | chosen | self.cell.point

    def trial_ids(self) -> list[str]:
        proposals = (item.proposal if isinstance(item, Outcome) else item for item in self.history)
        records = [*self.trials.values(), *(fold for folds in self.folds.values() for fold in folds)]
        return [record.plan.trial_id for record in records] + [t for p in proposals for t in p.trial_ids]


class Owners:
    """The first cell that each trial serves."""

    def __init__(self, cells: list[CellResults]) -> None:
        self._by_trial = {name: results for results in reversed(cells) for name in results.trial_ids()}
        self._by_config = {results.reported_config_id: results for results in reversed(cells)}

    def of(self, record: TrialRecord) -> CellResults | None:
        found = self._by_trial.get(record.plan.trial_id)
        return found or (self._by_config.get(record.plan.config_id) if record.status == "running" else None)


def role_in(results: CellResults, plan: TrialPlan) -> str:
    return "search" if plan.seed not in results.cell.seeds else "fold" if plan.held_out else "reported"


def describe_point(point: dict[str, Any]) -> list[str]:
    return [f"{key} {format_setting(value)}" for key, value in point.items()]


def describe_trial(plan: TrialPlan, sweep: Plan) -> str:
    settings = sweep.columns.axis_values(plan.config, sweep.axes)
    parts = [plan.label, *(f"{axis} {value}" for axis, value in settings.items()), f"seed {plan.seed}"]
    return ", ".join(parts + [f"without {plan.held_out}"] * bool(plan.held_out))


def format_setting(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
    return "none" if value is None else str(value)


def gather_cells(contents: Contents, judge: Judge = judge) -> list[CellResults]:
    # A trial that ran under pruning has its own id, and counts only through its proposal.
    by_config: dict[tuple[str | None, int], list[TrialRecord]] = defaultdict(list)
    for record in contents.records.values():
        if record.plan.pruning is None:
            by_config[record.plan.config_id, record.plan.seed].append(record)

    def fill(results: CellResults, records: list[TrialRecord]) -> None:
        for record in records:
            if record.plan.held_out is None:
                results.trials[record.plan.seed] = record
            else:
                results.folds.setdefault(record.plan.seed, []).append(record)

    gathered = []
    for cell in contents.plan.cells:
        results = CellResults(cell, cell.seeds, contents.plan.columns)
        if cell.study:
            proposals = contents.proposals.get(cell.study.study_id, {})
            asked = [proposals[number] for number in range(cell.study.trials) if number in proposals]
            results.history = [judge(cell.study, item, contents.records) or item for item in asked]
            results.winner = winner(results.outcomes)
            results.error_bar = "fresh seeds"
        config_id = results.reported_config_id
        fill(results, [record for seed in cell.seeds for record in by_config.get((config_id, seed), [])])
        if cell.study and results.winner and not results.trials and not needs_folds(cell.study.rule):
            results.seeds, results.error_bar = cell.study.seeds, "search seeds"
            fill(results, [contents.records[name] for name in results.winner.proposal.trial_ids])
        gathered.append(results)
    return gathered

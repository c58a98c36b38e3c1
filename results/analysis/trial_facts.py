"""One trial at a glance, for the live page and the terminal."""

from dataclasses import dataclass
from typing import Any

from shiftsweep.results.analysis.cells import CellResults, role_in
from shiftsweep.results.analysis.diagnoses import Diagnosis, diagnose_trial
from shiftsweep.results.analysis.selection import SelectedStep, needs_folds, select_step
from shiftsweep.results.analysis.summary import selected_step_for
from shiftsweep.results.store.records import OUTPUT_TITLE, Plan, TrialRecord


@dataclass(frozen=True)
class TrialFacts:
    """`score` is the rule's own, and `test` the headline of the worst test environment, at the step `selected`.

    `owner` is the title of the report's row that it serves.
    """

    record: TrialRecord
    owner: str | None
    role: str
    settings: dict[str, Any]
    diagnoses: list[Diagnosis]
    selected: int | None = None
    score: float | None = None
    test: float | None = None

    @property
    def trial_id(self) -> str:
        return self.record.plan.trial_id

    @property
    def steps_done(self) -> int:
        return max(self.record.curves.steps[-1:] + self.record.log.steps[-1:], default=0)

    @property
    def traceback(self) -> str:
        return (self.record.traceback or "").partition(OUTPUT_TITLE)[0].rstrip()

    @property
    def output(self) -> str:
        return (self.record.traceback or "").partition(OUTPUT_TITLE)[2] or self.record.last_output or ""


def gather_facts(record: TrialRecord, owner: CellResults | None, plan: Plan) -> TrialFacts:
    cell, curves = owner.cell if owner else plan.cells[0], record.curves
    settings = {key: value for key, value in plan.columns.flatten(record.plan.config).items() if value is not None}
    title, role = (owner.title, role_in(owner, record.plan)) if owner else (None, "unused")
    if record.status == "running" and record.plan.config.source.settings.get("also_held_out"):
        role = "inner"  # A cell finds these only among the results.
    is_same_kind = type(record.plan.config) is type(plan.cells[0].config)
    known = record, title, role, settings, diagnose_trial(record, cell.facts, plan.rule) if is_same_kind else []
    if not curves.steps or not is_same_kind or (selected := _select(record, owner, plan.rule)) is None:
        return TrialFacts(*known)
    tests = cell.headline.sign * curves.columns(cell.headline.name, "test")[selected.row]
    test = cell.headline.sign * float(min(tests)) if len(tests) else None
    # A trial of an earlier spec may have gone by another metric.
    is_alike = getattr(record.plan.config, "metric", None) == getattr(cell.config, "metric", None)
    score = cell.selects_by(plan.rule).sign * selected.objective_value if is_alike else None
    return TrialFacts(*known, curves.steps[selected.row], score, test)


def _select(record: TrialRecord, owner: CellResults | None, rule: str) -> SelectedStep | None:
    if not needs_folds(rule):
        return select_step(rule, record)
    is_reported = owner is not None and owner.trials.get(record.plan.seed) is record
    return (
        selected
        if owner
        and is_reported
        and isinstance(selected := selected_step_for(owner, record.plan.seed, rule), SelectedStep)
        else None
    )

"""Which of a run's trials to export. No seed is the best, as each has its own validation rows."""

import math
from dataclasses import dataclass, replace
from typing import Any

from shiftsweep.core.method_class import BUILT_IN_METHODS
from shiftsweep.errors import InputError
from shiftsweep.names import describe_unknown, find_name
from shiftsweep.results.analysis.auto import recommend
from shiftsweep.results.analysis.cells import CellResults, title_of
from shiftsweep.results.analysis.selection import SelectedStep
from shiftsweep.results.analysis.summary import finished_selections
from shiftsweep.results.report.run import Run
from shiftsweep.results.report.status import match_trial
from shiftsweep.results.store.attachments import Ensemble
from shiftsweep.results.store.config import RidgeConfig
from shiftsweep.results.store.records import RidgeRecord, TrialRecord
from shiftsweep.sweeps.data.files import match_environment

# The problem of each kind of run that has a model. A run that trains has none.
_EXPORTABLE = ("supervised", "mnist")


@dataclass(frozen=True)
class Choice:
    """`rivals` is the number of methods that it was chosen from. With an `ensemble`, `record` is its first member."""

    results: CellResults
    record: TrialRecord
    selected: SelectedStep
    rivals: int
    ensemble: Ensemble | None = None

    @property
    def step(self) -> int:
        return self.record.curves.steps[self.selected.row]


def choose_trial(
    run: Run,
    rule: str,
    method: str | None,
    seed: int | None,
    test_env: str | None,
    solution: str | None = None,
    trial: str | None = None,
) -> Choice:
    """The first seed of the recommended method, among the trials that the arguments leave.

    With `solution`, only the ridge searches that have that fingerprint take part.
    """
    problem = run.cells[0].cell.config.sections.get("problem")
    if problem and problem.name not in _EXPORTABLE:
        raise InputError(
            f"{run.folder}: only the problems supervised and mnist have a model to export; see `Run.load_solution`"
        )
    if trial is None and (damaged := run.contents.damaged):
        raise InputError(
            f"{damaged[0]} is damaged, so the best trial is not known; `shiftsweep run {run.folder}` makes it again. "
            "To go on without it, delete it or name a trial with --trial"
        )
    is_label = find_name(method or "", [results.cell.label for results in run.cells]) is not None
    derived = None if is_label else find_name((method or "").strip("()"), ["auto", "ensemble"])
    method = None if derived else method
    cells = _of_method(run.cells if trial is None else [_with_only(run, trial)], method)
    if seed is not None and not any(seed in results.seeds for results in cells):
        raise InputError(f"--seed {seed}: the run's seeds are {', '.join(map(str, cells[0].seeds[:20]))}")
    cells = [results for results in cells if finished_selections(results, rule, seed)]
    if not cells:
        causes = [f"{count} failed, {cause}" for cause, count in run.failures().most_common(1)]
        raise InputError(
            f"{run.folder}: no such trial is done; {next(iter(causes), '`shiftsweep run` continues the sweep')}"
        )
    if solution is not None:
        cells = _having(cells, solution, seed)
    targets = {str([_data(results).get(key) for key in ("target", "threshold", "task")]) for results in cells}
    if len(targets) > 1:
        raise InputError(f"{run.folder}: its models predict different things; run it again with one target in the grid")
    if test_env is not None:
        cells = _holding_out(cells, test_env)
    recommended = recommend(cells if seed is None else [replace(results, seeds=[seed]) for results in cells], rule)
    assert recommended
    results = recommended.results
    if derived == "ensemble":
        return _choose_ensemble(run, [item for item in cells if _held_out(item) == _held_out(results)], rule, seed)
    folds = [results, *(item for item in cells if title_of(item) == title_of(results))]
    found = [(item, *pair) for item in folds for pair in finished_selections(item, rule, seed).items()]
    # Not every trial of a robust method may have found what is unstable.
    is_robust = any(outlook.is_robust for outlook in recommended.outlooks[:1])
    robust = (trial for trial in found if is_robust and trial[0].trials[trial[1]].curves.is_robust)
    results, number, selected = next(robust, found[0])
    return Choice(results, results.trials[number], selected, len({item.cell.label for item in cells}))


def _choose_ensemble(run: Run, cells: list[CellResults], rule: str, seed: int | None) -> Choice:
    plan = run.contents.plan
    owners = {record.plan.trial_id: results for results in cells for record in results.done}
    ensembles = run.contents.attachments.ensembles
    found = [item for item in ensembles if item.steps.keys() <= owners.keys() and seed in (None, item.seed)]
    if not found:
        raise InputError(f"{run.folder}: it has no ensemble; run `compare` with --ensemble")
    if rule != plan.rule:
        raise InputError(f"--rule {rule}: the ensemble exists only under the run's own rule, {plan.rule}")
    first = min(found, key=lambda item: item.seed)
    results = owners[next(iter(first.members))]
    selected = finished_selections(results, rule)[first.seed]
    return Choice(results, results.trials[first.seed], selected, len(first.steps), first)


def describe_unexportable(label: str, is_estimator: bool = False) -> str:
    if is_estimator:
        return (
            f"{label} cannot be exported: a model file has no pickle, and holds only those linear models and trees "
            "that convert exactly. Name another with --method, or fit it in Python with shiftsweep.RobustClassifier "
            "or RobustRegressor, which keep any estimator"
        )
    return f"{label} cannot be exported, as it changes the data or the model; name another with --method"


def _data(results: CellResults) -> dict[str, Any]:
    data = results.cell.config.data
    return data.as_section() if data else {}


def _having(cells: list[CellResults], fingerprint: str, only: int | None) -> list[CellResults]:
    def rides(record: TrialRecord) -> list[str]:
        is_wanted = record.status == "done" and only in (None, record.plan.seed)
        taken = record.rides if isinstance(record, RidgeRecord) else []
        return [ride["fingerprint"] for ride in taken if is_wanted and math.isfinite(ride["loss"])]

    narrowed = [replace(r, trials={s: t for s, t in r.trials.items() if fingerprint in rides(t)}) for r in cells]
    if not any(results.trials for results in narrowed):
        known = list(dict.fromkeys(name for results in cells for record in results.done for name in rides(record)))
        raise InputError(f"--solution: no ride {fingerprint!r} has a solution; the first are {', '.join(known[:12])}")
    return [results for results in narrowed if results.trials]


def _with_only(run: Run, prefix: str) -> CellResults:
    name = match_trial(prefix, run.all_records(), run.folder)
    for results in [*run.cells, *(point for owner in run.cells for _, point in owner.front)]:
        if found := {seed: record for seed, record in results.trials.items() if record.plan.trial_id == name}:
            if (record := run.contents.records[name]).status != "done":
                raise InputError(
                    f"--trial {prefix}: it has no model, as it {record.status.replace('_', ' ')} ({record.error})"
                )
            return replace(results, trials=found)
    raise InputError(f"--trial {prefix}: only a finished trial that the report uses can be exported")


def _of_method(cells: list[CellResults], method: str | None) -> list[CellResults]:
    if method is not None:
        labels = [results.cell.label for results in cells]
        if (label := find_name(method, labels)) is None:
            raise InputError(f"--method: {describe_unknown('method', method, labels)}")
        cells = [results for results in cells if results.cell.label == label]
    if isinstance(cells[0].cell.config, RidgeConfig):
        return cells
    # A user's method is asked once its code has been imported.
    kinds = [BUILT_IN_METHODS.get(results.cell.config.method.name) for results in cells]
    usable = [results for results, kind in zip(cells, kinds, strict=True) if kind is None or kind.exportable]
    if not usable:
        raise InputError(describe_unexportable(cells[0].cell.label))
    return usable


def _held_out(results: CellResults) -> str:
    return "" if _data(results).get("test_env") is None else results.cell.facts.held_out[0]


def _holding_out(cells: list[CellResults], test_env: str) -> list[CellResults]:
    def names_of(results: CellResults) -> list[str]:
        return [name, *results.cell.facts.sites_of(name)] if (name := _held_out(results)) else []

    names = list(dict.fromkeys(name for results in cells for name in names_of(results)))
    if not names:
        raise InputError("--test-env: this run holds out no environment; leave the option out")
    if (name := match_environment(str(test_env), names, are_files=_data(cells[0]).get("env") is None)) is None:
        raise InputError(f"--test-env: {describe_unknown('held-out environment', str(test_env), names)}")
    return [results for results in cells if name in names_of(results)]

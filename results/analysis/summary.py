"""Means and standard errors over seeds, for each cell under each rule, with what a reader must be told."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean

import numpy as np

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.selection import (
    RULES,
    TRAINING_RULES,
    SelectedStep,
    needs_folds,
    sees_test,
    select_by_folds,
    select_step,
)
from shiftsweep.results.store.config import TrainingConfig
from shiftsweep.results.store.curves import INFERRED, Curves
from shiftsweep.results.store.records import Cell, Plan, TrialRecord
from shiftsweep.results.store.versions import fixes_since
from shiftsweep.wording import counted, list_names

# A classifier within this much of guessing is flagged.
CHANCE_MARGIN = 0.02
_COSTS = ("kept_weights", "kept_columns", "kept_operations", "latency_us")
GIVEN_GROUPS = "given the true groups of its training rows, unlike the methods without this note"
BY_WORST_GROUP = "selected by its worst inferred group, unlike the rows without this note"
AT_CHANCE = "no better than chance in its worst test environment"

# All that a summary says of one trial.
Measure = Callable[[Curves, SelectedStep], dict[str, float]]


@dataclass(frozen=True)
class Estimate:
    """`stderr` is NaN for a single seed."""

    mean: float = math.nan
    stderr: float = math.nan
    n_seeds: int = 0

    @classmethod
    def of(cls, values: Collection[float]) -> "Estimate":
        if not values:
            return cls()
        count, mean = len(values), fmean(values)
        spread = sum((value - mean) ** 2 for value in values)
        return cls(mean, math.sqrt(spread / (count - 1) / count) if count > 1 else math.nan, count)


@dataclass(frozen=True)
class CellSummary:
    """`free_of_test` has those of the estimates that no test row went into, by the names to show them under."""

    results: CellResults
    rule: str
    estimates: dict[str, Estimate]
    notes: list[str]
    by_seed: dict[str, dict[int, float]]
    selected_steps: dict[int, SelectedStep]
    measure: Measure
    free_of_test: dict[str, Estimate] = field(default_factory=dict)

    @property
    def n_seeds(self) -> int:
        return max(estimate.n_seeds for estimate in self.estimates.values())

    def without_test(self) -> "CellSummary":
        """With the rule's own score in place of all that was measured on test rows."""
        return replace(self, estimates=self.free_of_test, notes=[note for note in self.notes if note != AT_CHANCE])

    def only(self, *metrics: str) -> dict[str, Estimate]:
        return {metric: self.estimates[metric] for metric in metrics if metric in self.estimates}


def is_optimistic(notes: Iterable[str]) -> bool:
    return any("OPTIMISTIC" in note for note in notes)


def has_peeked(rule: str, cells: list[CellResults]) -> bool:
    """Whether test scores chose the steps under `rule`, or the settings of any search."""
    return sees_test(rule) or any(sees_test(study.rule) for results in cells for study in results.cell.studies)


def available_rules(plan: Plan, cells: list[CellResults]) -> list[str]:
    """The run's own rule first. One that needs folds is there only if they were planned."""
    if plan.searches_ridges:
        return [plan.rule]
    has_folds = any(results.folds for results in cells)
    has_groups = all(results.cell.facts.has_groups or results.cell.config.groups for results in cells)
    # One that treats methods differently only mixes the tables of two others.
    possible = [
        rule
        for rule in TRAINING_RULES
        if has_folds >= needs_folds(rule) and has_groups >= RULES[rule].needs_groups and not RULES[rule].shared_score
    ]
    return [plan.rule] + [rule for rule in possible if rule != plan.rule]


def summarize_training(results: CellResults, rule: str) -> CellSummary:
    def caveats(record: TrialRecord, selected: SelectedStep) -> Iterator[str]:
        for limit, count in (
            ("budget", "kept_weights"),
            ("column_budget", "kept_columns"),
            ("operation_budget", "kept_operations"),
        ):
            budget, kept = (record.curves.column("model", "all", name) for name in (limit, count))
            if budget is not None and kept is not None and kept[selected.row] > budget[selected.row]:
                yield "picked before the mask reached its budget"
        if _is_below_its_budget(record, selected):
            yield "not pruned, as the budget is above the model's size"
        passes = [record.curves.column("model", "all", name) for name in ("all_columns_pass", "subset_passes")]
        if all(flags is not None and not flags[selected.row] for flags in passes):
            yield "no subset of the columns is stable, so it kept all"
        if selected.fell_back:
            yield f"{RULES[rule].fallback}, so taken at the last step"

    facts, measure = results.cell.facts, partial(_measure, cell=results.cell, rule=rule)
    names = dict.fromkeys([results.cell.headline.name, facts.score])
    shown = [f"{where}_{name}" for name in names for where in ("test", "worst_env")]
    summary, notes = average_seeds(results, rule, shown, measure, caveats), []
    judged, chance = ("auroc", 0.5) if facts.headline == "auroc" else (facts.score, facts.chance)
    if chance is not None and summary.estimates[f"worst_env_{judged}"].mean <= chance + CHANCE_MARGIN:
        notes.append(AT_CHANCE)
    if results.cell.is_given_groups:
        notes.append(GIVEN_GROUPS)
    if sees_test(rule):
        notes.append("OPTIMISTIC: the step was chosen by its test score")
    score, selection = summary.estimates.get("selection_score", Estimate()), results.cell.selects_by(rule)
    if rule == "by_method" and any(record.curves.resists_shortcut for record in results.done):
        notes.append(BY_WORST_GROUP)
        values = {seed: selection.sign * step.comparable_value for seed, step in summary.selected_steps.items()}
        score = Estimate.of(results.by_repeat(values).values())
    validation = {f"validation_{selection.name}": score}
    free_of_test = validation | summary.only("selected_step", *_COSTS)
    return replace(summary, notes=[*summary.notes, *notes, *notes_on_cell(results)], free_of_test=free_of_test)


def _is_below_its_budget(record: TrialRecord, selected: SelectedStep) -> bool:
    config = record.plan.config
    assert isinstance(config, TrainingConfig)
    wanted = config.mask["keep"] if config.mask else config.method.settings.get("prune_keep")
    allowed = record.curves.column("model", "all", "budget" if config.mask else "kept_weights")
    return isinstance(wanted, int | float) and allowed is not None and wanted > max(1, allowed[selected.row])


def average_seeds(
    results: CellResults,
    rule: str,
    headline: list[str],
    measure: Measure,
    caveats: Callable[[TrialRecord, SelectedStep], Iterable[str]],
) -> CellSummary:
    """It has the `headline` estimates even before a trial has ended. Its notes count the seeds with each caveat."""
    values: dict[str, dict[int, float]] = defaultdict(dict)
    problems: Counter[str] = Counter()
    selected_steps = {}
    for seed in results.seeds:
        selected = selected_step_for(results, seed, rule)
        if isinstance(selected, str):
            problems[f"{selected} and left out"] += 1
            continue
        selected_steps[seed] = selected
        for metric, value in measure(results.trials[seed].curves, selected).items():
            values[metric][seed] = value
        problems.update(caveats(results.trials[seed], selected))
    values = {metric: results.by_repeat(found) for metric, found in values.items()}
    estimates = dict.fromkeys(headline, Estimate())
    estimates |= {metric: Estimate.of(found.values()) for metric, found in values.items()}
    winners = [search.winner for search in results.searches if search.winner and search.study.rule == rule]
    if winners and (results.cell.repeats > 1 or results.searches[0].study.finalists):
        sign = results.cell.selects_by(rule).sign
        estimates["search_score"] = Estimate.of([sign * (best.objective_value or 0) for best in winners])
    notes = [f"{count} of {len(results.seeds)} seeds {problem}" for problem, count in problems.items()]
    return CellSummary(results, rule, estimates, notes, values, selected_steps, measure)


def selected_step_for(results: CellResults, seed: int, rule: str) -> SelectedStep | str:
    """The chosen step, or why this seed has none."""
    trial = results.trials.get(seed)
    folds = results.folds.get(seed, []) if needs_folds(rule) else []
    if trial is None or (needs_folds(rule) and len(folds) < len(results.cell.facts.train_envs)):
        return "not finished"
    for record in (trial, *folds):
        if record.status != "done":
            return record.status.replace("_", " ")
    selected = select_by_folds(rule, folds) if folds else select_step(rule, trial)
    return "not scored by this rule" if selected is None or math.isnan(selected.objective_value) else selected


def finished_selections(results: CellResults, rule: str, only_seed: int | None = None) -> dict[int, SelectedStep]:
    found = {seed: selected_step_for(results, seed, rule) for seed in results.seeds if only_seed in (None, seed)}
    return {seed: selected for seed, selected in found.items() if isinstance(selected, SelectedStep)}


def _measure(curves: Curves, selected: SelectedStep, cell: Cell, rule: str) -> dict[str, float]:
    score, row = curves.score_name, selected.row
    further = ({cell.headline.name: cell.headline.sign} if cell.headline.name != score else {}) | cell.metric_signs
    tests: dict[str, dict[str, float]] = defaultdict(dict)
    for (split, env, metric), value in zip(curves.keys, curves.values[row].tolist(), strict=True):
        if split == "test":
            tests[metric][env] = value

    def worst(metric: str, sign: float) -> float:
        return sign * float(np.min([sign * value for value in tests[metric].values()]))

    measured = {f"test_{score}": fmean(tests[score].values()), f"worst_env_{score}": worst(score, curves.sign)}
    details = [
        metric
        for metric in ("balanced_accuracy", "auroc", "average_precision", "log_loss", "mae", *further)
        if metric in tests
    ]
    measured |= {f"test_{metric}": fmean(tests[metric].values()) for metric in details}
    measured |= {f"worst_env_{metric}": worst(metric, sign) for metric, sign in further.items() if metric in tests}
    if "worst_group_accuracy" in tests:
        measured["worst_group_accuracy"] = worst("worst_group_accuracy", 1)
    if "flip_rate" in tests:
        measured["flip_rate"] = fmean(tests["flip_rate"].values())
    measured[f"train_{score}"] = curves.columns(score, "train")[row].mean()
    if curves.shortcuts:
        measured[f"worst_inferred_group_{score}"] = (
            curves.sign * (curves.sign * curves.columns(score, INFERRED)[row]).min()
        )
    measured["selection_score"] = cell.selects_by(rule).sign * selected.objective_value
    measured["selected_step"] = curves.steps[row]
    for count in (*_COSTS, "recovery_rate", "probe_accuracy"):
        if (kept := curves.column("model", "all", count)) is not None:
            measured[count] = kept[row]
    if "recovery_rate" in measured:
        measured["full_recovery_rate"] = measured["recovery_rate"] == 1
    if len(tests[score]) > 1:
        measured |= {f"test/{env}/{name}": value for name in (score, *details) for env, value in tests[name].items()}
    return {metric: float(value) for metric, value in measured.items()}


def _unused_settings(results: CellResults) -> list[str]:
    """Of those that the spec gives or searches."""
    if not (unused := results.unused_settings):
        return []
    cell = results.cell
    (entry,) = cell.spec["methods"].values()
    named = [*(cell.study.space if cell.study else ()), *cell.point, *entry, *cell.spec.get("train", ())]
    return [name for name in dict.fromkeys(named) if name in unused]


def notes_on_cell(results: CellResults) -> list[str]:
    """On the code that it ran with, and on its search for settings."""
    fixes, study = fixes_since(results.cell.config.versions), results.cell.study
    notes = [f"OUTDATED: trained before a fix ({fix}); run it again" for fix in fixes]
    if unused := _unused_settings(results):
        notes.append(f"{list_names(unused)} had no effect on this method")
    if study is None:
        return notes
    judged = sum(len(search.outcomes) for search in results.searches)
    if judged < (asked := sum(search.study.trials for search in results.searches)):
        notes.append(f"search unfinished: {judged} of {asked} proposals judged")
    elif results.searching:
        notes.append("search unfinished: its finalists are not all judged")
    elif not all(search.winner for search in results.searches):
        notes.append("no proposal of the search ran to its end")
    elif study.points:
        notes.append(f"the search ended early, as its space has only {counted(study.points, 'point')}")
    if any(search.is_provisional for search in results.searches):
        notes.append("PROVISIONAL: trials of the search failed, so its winner may change when the sweep is run again")
    if results.error_bar == "search seeds":
        notes.append("OPTIMISTIC: measured on the search's own seeds, as the fresh ones have not run")
    if sees_test(study.rule):
        notes.append("OPTIMISTIC: the search chose this configuration by its test score")
    return notes

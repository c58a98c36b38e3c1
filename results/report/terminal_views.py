"""What `status` and `show` print for a run folder."""

import shlex
from dataclasses import replace

import numpy as np

from shiftsweep.names import describe_duration, printable
from shiftsweep.results.analysis.cells import Owners, describe_trial, format_setting
from shiftsweep.results.analysis.diagnoses import describe_diagnoses
from shiftsweep.results.analysis.trial_facts import TrialFacts, gather_facts
from shiftsweep.results.report.opening import open_with
from shiftsweep.results.report.reporting import paragraphs, wrap_opening
from shiftsweep.results.report.run import Run
from shiftsweep.results.report.status import Standing, find_standing, match_trial, trial_commands
from shiftsweep.results.report.tables.layout import TextTable
from shiftsweep.results.report.tables.text_formats import to_terminal
from shiftsweep.results.store.curves import Curves, Score
from shiftsweep.results.store.records import Plan, TrialRecord
from shiftsweep.results.store.store import Store
from shiftsweep.wording import amount

_MAX_LISTED, _MAX_ROWS, _MAX_COLUMNS = 10, 12, 8


def describe_status(run: Run, shows_test: bool) -> str:
    standing, plan = _standing(run, shows_test), run.contents.plan
    lines = [f"{plan.name}: {standing.headline}", f"  Trials: {standing.trials}"]
    running = [item for item in _records(run, standing).items() if item[0] in standing.running]
    for name, record in running[:_MAX_LISTED]:
        lines.append(f"  Running: {name[:8]}, {describe_trial(record.plan, plan)}")
    lines += [f"  Failed: {count:,} of {cause}" for cause, count in run.failures().most_common(_MAX_LISTED)]
    lines += [f"  Diagnosis of {line}" for line in describe_diagnoses(run.cells, plan.rule)]
    if standing.state == "stopped":
        lines.append(f"  To continue: shiftsweep run {shlex.quote(str(run.folder))}")
    opening = wrap_opening(open_with(run, shows_test=not standing.hides_test))
    return opening + printable("\n".join(lines + _notice(standing)))


def list_trials(run: Run, shows_test: bool) -> str:
    standing, owners, plan = _standing(run, shows_test), Owners(run.cells), run.contents.plan
    scores, shown = _scores(plan), 1 if standing.hides_test else 2
    trials = [gather_facts(record, owners.of(record), plan) for record in _records(run, standing).values()]
    rows = [
        [
            f"{trial.trial_id[:8]} {describe_trial(trial.record.plan, plan)}",
            trial.role,
            standing.status_of(trial.record),
            *(score.format(value) for score, value in zip(scores[:shown], (trial.score, trial.test), strict=False)),
            ", ".join(found.kind for found in trial.diagnoses),
        ]
        for trial in sorted(trials, key=lambda trial: (trial.owner or "", trial.record.plan.seed))
    ]
    headers = [
        "trial",
        "role",
        "status",
        *[f"{plan.rule} {scores[0].title}", f"worst test {scores[1].title}"][:shown],
        "diagnosis",
    ]
    title = f"{plan.name}: {standing.headline}"
    return to_terminal([TextTable(plan.rule, title, headers, rows, {}, _notice(standing))])


def describe_one_trial(run: Run, prefix: str, shows_test: bool) -> str:
    standing, plan = _standing(run, shows_test), run.contents.plan
    records = _records(run, standing)
    record = records[match_trial(prefix, records, run.folder)]
    trial, (score, test) = gather_facts(record, Owners(run.cells).of(record), plan), _scores(plan)
    outcome = f"{standing.status_of(record)}, after {describe_duration(record.seconds)}"
    texts = [f"{trial.trial_id}: {describe_trial(record.plan, plan)}; {outcome}."]
    unit, shows_test = record.plan.config.step_name, not standing.hides_test
    if trial.selected is not None:
        texts.append(f"{plan.rule} selects {unit} {trial.selected:,}, with {score.title} {score.format(trial.score)}.")
        if shows_test and trial.test is not None:
            texts[-1] += f" Worst test environment: {test.title} {test.format(trial.test)}."
    texts += [f"Diagnosis: {found}" for found in trial.diagnoses]
    if record.error and record.status != "diverged":
        texts.append(f"Error: {record.error}")
    if record.timeline:
        texts.append("Timeline: " + "; ".join(f"{name} at {step:,}" for step, name in record.timeline))
    texts.append("Settings: " + ", ".join(f"{key}={format_setting(value)}" for key, value in trial.settings.items()))
    verbatim = {"Traceback": trial.traceback, "Its last output": trial.output}
    ending = [f"{title}:\n{text}\n" for title, text in verbatim.items() if text]
    ending += [f"{what}: {command}" for what, command in trial_commands(run, trial, shows_test).items()]
    ending += _notice(standing)
    tables = to_terminal(_curve_tables(trial, plan.cells[0].metric, shows_test, unit))
    return paragraphs(texts) + tables + printable("\n" + "\n".join(ending) + "\n")


def _scores(plan: Plan) -> tuple[Score, Score]:
    """Those of a trial's `score` and `test`."""
    return plan.cells[0].selects_by(plan.rule), plan.cells[0].headline


def _standing(run: Run, shows_test: bool) -> Standing:
    standing = find_standing(run, Store(run.folder).read_heartbeat())
    return replace(standing, hides_test=False) if shows_test else standing


def _records(run: Run, standing: Standing) -> dict[str, TrialRecord]:
    """With the running trials that have yet to report."""
    started = Store(run.folder).read_started(run.contents) if standing.running else {}
    return {name: record for name, record in started.items() if name in standing.running} | run.all_records()


def _notice(standing: Standing) -> list[str]:
    return ["Test scores are hidden until the sweep has finished. --test shows them."] if standing.hides_test else []


def _curve_tables(trial: TrialFacts, score: Score, shows_test: bool, unit: str) -> list[TextTable]:
    curves, log = trial.record.curves, trial.record.log
    tables = []
    if scores := [key for key in curves.keys if key[2] == score.name and (shows_test or key[0] != "test")]:
        titles = {key: f"{key[0]} {key[1]}" for key in scores}
        tables.append(_sampled(curves, titles, score.axis_title[0].upper() + score.axis_title[1:], unit, score.scale))
    if log.steps:
        titles = {key: key[2].replace("_", " ") + ("" if key[1] == "all" else f" {key[1]}") for key in log.keys}
        tables.append(_sampled(log, titles, "Training log", unit))
    return tables


def _sampled(
    curves: Curves, titles: dict[tuple[str, str, str], str], title: str, unit: str, scale: int = 1
) -> TextTable:
    # The last columns are the test's and the method's own, which many environments must not push out.
    keys = list(titles)[-_MAX_COLUMNS:]
    numbers = sorted(set(np.linspace(0, len(curves.steps) - 1, _MAX_ROWS).round().astype(int).tolist()))
    values = curves.values[np.ix_(numbers, [curves.keys.index(key) for key in keys])]
    rows = [
        [f"{curves.steps[number]:,}", *("" if np.isnan(value) else amount(scale * value) for value in row), ""]
        for number, row in zip(numbers, values, strict=True)
    ]
    cut = f", in the last {len(keys)} of {len(titles)} columns" if len(keys) < len(titles) else ""
    return TextTable("", title + cut, [unit, *(titles[key] for key in keys), ""], rows, {}, [])

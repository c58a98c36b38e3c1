"""The table of trials, and the curves and differing settings of those that are picked."""

import re
from collections.abc import Container
from itertools import count
from typing import Any

from shiftsweep.names import describe_duration
from shiftsweep.results.analysis.cells import format_setting
from shiftsweep.results.analysis.diagnoses import Cause
from shiftsweep.results.analysis.trial_facts import TrialFacts
from shiftsweep.results.store.curves import Key, Score
from shiftsweep.results.ui.views.figures import Figure, axis, line, make_figure, scale_for, unit_of_curve
from shiftsweep.results.ui.views.filtering import Column, Filter
from shiftsweep.results.ui.views.visit import Visit

MAX_PICKS = 12


def gather(visit: Visit) -> dict[str, Any]:
    columns, cause = _columns(visit), _chosen_cause(visit)
    if visit.get("cause"):
        listed = [visit.trials[name] for name in (cause.trial_ids if cause else ())]
    else:  # One that was cut off under an earlier spec will never run.
        listed = [t for t in visit.trials.values() if t.role != "unused" or not _is_idle(visit, t)]
    found, faults = Filter(visit, columns, listed).apply(visit.get("q"))
    order = visit.get("sort") if visit.get("sort").removeprefix("-") in columns else ""
    found = _sorted(found, columns, order or ("-score" if visit.score.sign > 0 else "score"), running_first=not order)
    page, picks = visit.page_of(found), _picks(visit)
    picked = {slot: visit.trials[name] for name, slot in list(picks.items())[:MAX_PICKS]}
    curves = {" / ".join(key): key for trial in picked.values() for key in _keys(visit, trial)}
    likely = [name for name in ("log / all / penalty", "log / all / objective") if name in curves]
    curve = visit.choice("curve", [*likely, *curves]) if curves else ""
    return {
        "columns": list(columns),
        "rows": [(trial, [column.cell(trial) for column in columns.values()]) for trial in page.rows],
        "count": len(found),
        "cause": cause,
        "faults": faults,
        "order": order,
        "page": page,
        "picks": picks,
        "picked": list(picked.values()),
        "most_picks": MAX_PICKS,
        "curves": list(curves),
        "curve": curve,
        "figures": _overlays(visit, picked, curves[curve]) if curves else [],
        "differences": _differences(list(picked.values())),
    }


def _is_idle(visit: Visit, trial: TrialFacts) -> bool:
    return trial.record.status == "running" and trial.trial_id not in visit.standing.running


def _chosen_cause(visit: Visit) -> Cause | None:
    causes = [*visit.run.failed, *visit.run.diagnosed] if visit.get("cause") else []
    return next((c for c in causes if c.kind == visit.get("cause") and visit.get("like") in c.trial_ids), None)


def _picks(visit: Visit) -> dict[str, int]:
    """The number of each one's colour. The address keeps it as `ID.NUMBER`, so no tick changes another's colour."""
    parts = (re.fullmatch(r"(\w+)(?:\.([0-9]{1,3}))?", text) for text in visit.request.query_params.getlist("pick"))
    given = {found[1]: found[2] for found in parts if found and found[1] in visit.trials}
    kept = {name: int(slot) for name, slot in given.items() if slot}
    free = (slot for slot in count() if slot not in kept.values())
    return kept | {name: next(free) for name in given if name not in kept}


def _free(name: str, taken: Container[str]) -> str:
    return f"setting.{name}" if name in taken else name


def _columns(visit: Visit) -> dict[str, Column]:
    def scores(score: Score, name: str) -> Column:
        return Column(
            lambda trial: None if (value := getattr(trial, name)) is None else score.scale * value,
            lambda value: score.format(value / score.scale),
        )

    def diagnoses(trial: TrialFacts) -> str | None:
        return ", ".join(found.kind.replace("_", " ") for found in trial.diagnoses) or None

    searched = (name for cell in visit.plan.cells if cell.study for name in cell.study.space)
    results = {
        "seed": Column(lambda trial: trial.record.plan.seed),
        "role": Column(lambda trial: trial.role),
        "status": Column(lambda trial: visit.standing.status_of(trial.record)),
        "diagnosis": Column(diagnoses, is_list=True),
        "step": Column(lambda trial: trial.selected),
        "score": scores(visit.score, "score"),
        "test": scores(visit.test_score, "test"),
        "time": Column(lambda trial: trial.record.seconds, describe_duration),
    }
    taken = {*results, "method"}
    if not visit.shows_test or visit.plan.searches_ridges:
        del results["test"]
    varied = {_free(name, taken): Column.of_setting(visit.plan, name) for name in (*visit.plan.axes, *searched)}
    return {"method": Column(lambda trial: trial.record.plan.label)} | varied | results


def _sorted(trials: list[TrialFacts], columns: dict[str, Column], order: str, running_first: bool) -> list[TrialFacts]:
    """Empty cells come last either way."""
    column = columns[order.removeprefix("-")]
    pairs = [(column.value(trial), trial) for trial in trials]
    filled = [(value, trial) for value, trial in pairs if value is not None and value == value]
    filled.sort(key=lambda p: (0, p[0]) if type(p[0]) in (int, float) else (1, str(p[0])), reverse=order[0] == "-")
    found = [trial for _, trial in filled] + [trial for value, trial in pairs if value is None or value != value]
    return sorted(found, key=lambda trial: trial.record.status != "running") if running_first else found


def _keys(visit: Visit, trial: TrialFacts) -> list[Key]:
    return [key for key in (*trial.record.log.keys, *trial.record.curves.keys) if visit.shows(key)]


def _overlays(visit: Visit, picked: dict[int, TrialFacts], key: Key) -> list[Figure]:
    worst, other, cell = [], [], visit.plan.cells[0]
    (scale, title), caption = unit_of_curve(key), ""
    for slot, trial in sorted(picked.items()):
        name, own = f"{trial.trial_id[:8]} {visit.title_of(trial)}", trial.record.curves
        if getattr(trial.record.plan.config, "metric", None) != getattr(cell.config, "metric", None):
            caption += f" {trial.trial_id[:8]} went by another metric, and is left out."
        elif own.steps and (merits := own.merits("val", "shifted_val")).size:
            worst.append(line(name, own.steps, cell.metric.sign * merits.min(axis=1), slot, cell.metric.scale))
        for source in (own, trial.record.log):
            if (values := source.column(*key)) is not None:
                other.append(line(name, source.steps, values, slot, scale))
    lacking = f"Only {len(other)} of the {len(picked)} trials measured this." * (len(other) < len(picked))
    x, y = axis(cell.config.step_name), axis(title, **(scale_for(other) if scale == 1 else {}))
    return [
        make_figure("worst", "Worst validation environment", worst, x, axis(cell.metric.axis_title), caption),
        make_figure("second", " / ".join(key), other, x, y, lacking),
    ]


def _differences(picked: list[TrialFacts]) -> dict[str, list[str]]:
    plans = [trial.record.plan for trial in picked]
    rows = {"method": [plan.label for plan in plans], "seed": [str(plan.seed) for plan in plans]}
    rows["held out"] = [plan.held_out or "" for plan in plans]
    for name in dict.fromkeys(name for trial in picked for name in trial.settings):
        values = [format_setting(trial.settings[name]) if name in trial.settings else "" for trial in picked]
        rows[_free(name, rows)] = values
    return {name: values for name, values in rows.items() if len(set(values)) > 1}

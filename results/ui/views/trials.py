"""The table of trials, and the curves and differing settings of those that are picked."""

import operator
import re
from collections.abc import Callable, Container
from typing import Any

from shiftsweep.names import describe_duration
from shiftsweep.results.analysis.cells import format_setting
from shiftsweep.results.analysis.trial_facts import TrialFacts
from shiftsweep.results.store.curves import Key
from shiftsweep.results.ui.views.figures import Figure, axis, line, make_figure, scale_for
from shiftsweep.results.ui.views.visit import Visit

_PAGE_ROWS, MAX_PICKS, _MAX_TERMS = 50, 12, 20
_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_SIGN = "|".join(_COMPARISONS)

Column = Callable[[TrialFacts], Any]


def gather(visit: Visit) -> dict[str, Any]:
    columns = _columns(visit)
    found, fault = _filtered(visit, columns)
    order = visit.get("sort") if visit.get("sort").removeprefix("-") in columns else ""
    found = _sorted(found, columns, order or ("-score" if visit.score.sign > 0 else "score"), running_first=not order)
    pages = max(1, -(-len(found) // _PAGE_ROWS))
    page = min(pages, int(visit.get("page"))) if re.fullmatch(r"[1-9][0-9]{0,6}", visit.get("page")) else 1
    shown = found[(page - 1) * _PAGE_ROWS : page * _PAGE_ROWS]
    names = [name for name in dict.fromkeys(visit.request.query_params.getlist("pick")) if name in visit.trials]
    picked = [visit.trials[name] for name in names[:MAX_PICKS]]
    curves = {" / ".join(key): key for trial in picked for key in _keys(visit, trial)}
    return {
        "columns": list(columns),
        "rows": [(trial, [_text(visit, name, value(trial)) for name, value in columns.items()]) for trial in shown],
        "count": len(found),
        "fault": fault,
        "order": order,
        "page": page,
        "pages": pages,
        "picks": names,
        "picked": picked,
        "most_picks": MAX_PICKS,
        "curves": list(curves),
        "figures": _overlays(visit, picked, curves) if curves else [],
        "differences": _differences(picked),
    }


def _free(name: str, taken: Container[str]) -> str:
    return f"setting.{name}" if name in taken else name


def _setting(name: str) -> Column:
    return lambda trial: trial.settings.get(name)


def _columns(visit: Visit) -> dict[str, Column]:
    searched = (name for cell in visit.plan.cells if cell.study for name in cell.study.space)
    results: dict[str, Column] = {
        "seed": lambda trial: trial.record.plan.seed,
        "role": lambda trial: trial.role,
        "status": lambda trial: visit.standing.status_of(trial.record),
        "diagnosis": lambda trial: ", ".join(found.kind.replace("_", " ") for found in trial.diagnoses) or None,
        "step": lambda trial: trial.selected,
        "score": lambda trial: None if trial.score is None else visit.score.scale * trial.score,
        "test": lambda trial: None if trial.test is None else visit.test_score.scale * trial.test,
        "time": lambda trial: trial.record.seconds,
    }
    taken = {*results, "method"}
    if not visit.shows_test or visit.plan.searches_ridges:
        del results["test"]
    varied = {_free(name, taken): _axis(visit, name) for name in (*visit.plan.axes, *searched)}
    return {"method": lambda trial: trial.record.plan.label} | varied | results


def _axis(visit: Visit, name: str) -> Column:
    """An axis may have a dotted name where the setting's column has the short one."""
    if "." not in name:
        return _setting(name)
    return lambda trial: visit.plan.columns.axis_values(trial.record.plan.config, [name]).get(name)


def _text(visit: Visit, column: str, value: Any) -> str:
    if value is None:
        return ""
    if column in ("score", "test"):
        score = visit.score if column == "score" else visit.test_score
        return score.format(value / score.scale)
    if column == "time":
        return describe_duration(value)
    return format_setting(float(f"{value:.3g}") if isinstance(value, float) and not value.is_integer() else value)


def _filtered(visit: Visit, columns: dict[str, Column]) -> tuple[list[TrialFacts], str]:
    """The trials that meet every term, and what is wrong with a term if anything is."""
    found, fault = list(visit.trials.values()), ""
    for term in re.sub(rf" ?({_SIGN}) ?", r"\1", " ".join(visit.get("q").split())).split()[:_MAX_TERMS]:
        name, *rest = re.split(f"({_SIGN})", term, maxsplit=1)
        if not rest:
            words = [columns[column] for column in ("method", "role", "status", "diagnosis")]
            found = [t for t in found if t.trial_id.startswith(term) or _mentions(words, t, term)]
        elif name in columns or any(name in trial.settings for trial in visit.trials.values()):
            column = columns.get(name) or _setting(name)
            found = [trial for trial in found if _meets(column(trial), *rest)]
        else:
            fault = f"No column or setting is named {name!r}, so that term is ignored."
    return found, fault


def _mentions(columns: list[Column], trial: TrialFacts, word: str) -> bool:
    return _folded(word) in _folded(" ".join(column(trial) or "" for column in columns))


def _folded(text: str) -> str:
    return text.casefold().replace("_", " ")


def _meets(value: Any, sign: str, wanted: str) -> bool:
    if type(value) not in (int, float):
        return sign in ("=", "!=") and bool(_COMPARISONS[sign](_folded(format_setting(value)), _folded(wanted)))
    try:
        return bool(_COMPARISONS[sign](value, float(wanted.removesuffix("%"))))
    except ValueError:
        return False


def _sorted(trials: list[TrialFacts], columns: dict[str, Column], order: str, running_first: bool) -> list[TrialFacts]:
    """Empty cells come last either way."""
    column = columns[order.removeprefix("-")]
    pairs = [(column(trial), trial) for trial in trials]
    filled = [(value, trial) for value, trial in pairs if value is not None and value == value]
    filled.sort(key=lambda p: (0, p[0]) if type(p[0]) in (int, float) else (1, str(p[0])), reverse=order[0] == "-")
    found = [trial for _, trial in filled] + [trial for value, trial in pairs if value is None or value != value]
    return sorted(found, key=lambda trial: trial.record.status != "running") if running_first else found


def _keys(visit: Visit, trial: TrialFacts) -> list[Key]:
    return [key for key in (*trial.record.log.keys, *trial.record.curves.keys) if visit.shows(key)]


def _overlays(visit: Visit, picked: list[TrialFacts], curves: dict[str, Key]) -> list[Figure]:
    likely = [name for name in ("log / all / penalty", "log / all / objective") if name in curves]
    chosen = visit.choice("curve", [*likely, *curves])
    worst, other, score = [], [], visit.plan.cells[0].metric
    for index, trial in enumerate(picked):
        name, own = f"{trial.trial_id[:8]} {visit.title_of(trial)}", trial.record.curves
        if own.steps:
            objective_values = own.merits("val", "shifted_val").min(axis=1)
            worst.append(line(name, own.steps, score.sign * objective_values, index, score.scale))
        for source in (own, trial.record.log):
            if (values := source.column(*curves[chosen])) is not None:
                other.append(line(name, source.steps, values, index))
    x = axis(visit.plan.cells[0].config.step_name)
    return [
        make_figure("", "Worst validation environment", worst, x, axis(score.axis_title), showlegend=True),
        make_figure("", chosen, other, x, axis(curves[chosen][2], **scale_for(other)), showlegend=True),
    ]


def _differences(picked: list[TrialFacts]) -> dict[str, list[str]]:
    plans = [trial.record.plan for trial in picked]
    rows = {"method": [plan.label for plan in plans], "seed": [str(plan.seed) for plan in plans]}
    rows["held out"] = [plan.held_out or "" for plan in plans]
    for name in dict.fromkeys(name for trial in picked for name in trial.settings):
        values = [format_setting(trial.settings[name]) if name in trial.settings else "" for trial in picked]
        rows[_free(name, rows)] = values
    return {name: values for name, values in rows.items() if len(set(values)) > 1}

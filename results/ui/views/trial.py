"""One trial: its curves with the timeline's marks, and all else that is known of it."""

from collections import defaultdict
from typing import Any

from shiftsweep.results.analysis.trial_facts import TrialFacts
from shiftsweep.results.report.status import match_trial, trial_commands
from shiftsweep.results.store.config import TrainingConfig
from shiftsweep.results.store.curves import INFERRED, Curves, Key
from shiftsweep.results.ui.views.figures import GREY, Figure, axis, color, label, line, make_figure, scale_for
from shiftsweep.results.ui.views.visit import Visit

_MAX_LINES, _MAX_FIGURES = 24, 16
_SPLITS = {"train": 1, "val": 0, "shifted_val": 0, "test": 2}
_NOT_DRAWN = ("kept_weights", "budget", "column_budget", "prediction_spread")
_CAPTIONS = {
    "risk": "The mean loss on each step's batch.",
    "log_loss": "Of the probabilities as they would ship.",
    "penalty": "Before it is weighted. It is computed only once it has begun.",
    "objective": "What the optimiser minimises.",
    "kept_fraction": "The share of each layer's weights that the mask keeps.",
    "mask_entropy": "In bits for each weight: 1 is a coin toss, and 0 a frozen mask.",
    "flip_rate": "The share of predictions that change with the spurious feature alone.",
}


def gather(visit: Visit) -> dict[str, Any]:
    trial = visit.trials[match_trial(visit.request.path_params["trial"], visit.trials, visit.run.folder)]
    record, groups = trial.record, defaultdict(list)
    for curves in (record.curves, record.log):
        for key in curves.keys:
            if (
                visit.shows(key)
                and not key[2].endswith("_stderr")
                and key[2] not in (("penalty_weight",) if curves is record.log else _NOT_DRAWN)
            ):
                groups[curves is record.log, key[2]].append(key)
    first = [
        *((False, name) for name in dict.fromkeys([visit.score.name, visit.test_score.name])),
        *((True, name) for name in ("risk", "penalty")),
        (False, "loss"),
    ]
    logged_first = sorted((group for group in groups if group not in first), key=lambda group: not group[0])
    order = [*(group for group in first if group in groups), *logged_first]
    figures = [_figure(visit, trial, record.log if g[0] else record.curves, groups[g]) for g in order[:_MAX_FIGURES]]
    return {"trial": trial, "figures": figures, "commands": trial_commands(visit.run, trial, visit.shows_test)}


def _figure(visit: Visit, trial: TrialFacts, curves: Curves, keys: list[Key]) -> Figure:
    metric, is_log = keys[0][2], curves is trial.record.log
    score = visit.plan.cells[0].score(metric)
    is_score = metric in (visit.score.name, visit.test_score.name, "accuracy") and not is_log
    places = list(dict.fromkeys(env for split, env, _ in trial.record.curves.keys if split in _SPLITS))
    traces = []
    for index, (split, env, _) in enumerate(keys[-_MAX_LINES:]):
        name = " ".join(filter(None, [split if split in _SPLITS else "", "" if env == "all" else env])) or metric
        name = f"val, shortcut {env.replace('_', ' ')}" if split == INFERRED else name
        values = curves.values[:, curves.keys.index((split, env, metric))]
        shade = places.index(env) if env in places else index + len(places) * (split == INFERRED)
        traces.append(line(name, curves.steps, values, shade, score.scale if is_score else 1, _SPLITS.get(split, 0)))
    caption = _CAPTIONS.get(metric, "")
    if metric == "penalty" and (weights := curves.column("log", "all", "penalty_weight")) is not None:
        caption += f" Its weight is {weights[-1]:g}."
    if len(keys) > _MAX_LINES:
        caption += f" Only {_MAX_LINES} of {len(keys):,} curves are drawn."
    title = score.axis_title if is_score else score.title
    config = trial.record.plan.config
    steps = config.steps if isinstance(config, TrainingConfig) else None
    x = axis("step", range=[0, 1.02 * steps]) if steps else axis("ride")
    y = axis(title, **({} if is_score else scale_for(traces)))
    layout = (
        _marks(trial, is_named=(is_score and metric == visit.score.name) or not trial.record.curves.steps)
        if steps
        else {}
    )
    heading = title[0].upper() + title[1:]
    return make_figure([trial.trial_id, is_log], heading, traces, x, y, caption, showlegend=len(traces) > 1, **layout)


def _marks(trial: TrialFacts, is_named: bool) -> dict[str, Any]:
    """Only the first figure names them."""
    changes = list({step: name for step, name in trial.record.timeline if step}.items())[:_MAX_LINES]
    marks = [(step, name, GREY, "dot", "middle") for step, name in changes]
    marks += [(trial.selected, "selected", color(3), "solid", "bottom")] if trial.selected else []
    shapes = [
        {"type": "line", "x0": step, "x1": step, "y0": 0, "y1": 1, "yref": "paper"}
        | {"line": {"color": shade, "width": 1.2, "dash": dash}}
        for step, _, shade, dash, _ in marks
    ]
    names = [
        {"x": step, "xanchor": "right", "y": 0.4 if place == "middle" else 0.0, "yref": "paper", "yanchor": place}
        | {"text": label(name, 30), "textangle": -90, "showarrow": False, "borderpad": 0, "font": {"size": 10}}
        for step, name, _, _, place in marks
    ]
    return {"shapes": shapes, "annotations": names if is_named else []}

"""One trial: its curves with the timeline's marks, and all else that is known of it."""

from collections import defaultdict
from typing import Any

from shiftsweep.results.analysis.trial_facts import TrialFacts
from shiftsweep.results.report.status import match_trial, trial_commands
from shiftsweep.results.store.config import TrainingConfig
from shiftsweep.results.store.curves import INFERRED, POOLED, Curves, Key
from shiftsweep.results.ui.views.figures import (
    GREY,
    Figure,
    axis,
    color,
    label,
    line,
    make_figure,
    scale_for,
    unit_of_curve,
)
from shiftsweep.results.ui.views.visit import Visit
from shiftsweep.wording import amount

_MAX_LINES, _MAX_FIGURES = 24, 16
_SELECTED = "selected"
_SPLITS = {"train": 1, "val": 0, "shifted_val": 0, "test": 2}
_NOT_DRAWN = ("kept_weights", "budget", "column_budget", "operation_budget", "prediction_spread")
_CAPTIONS = {
    "risk": "The mean loss on each step's batch.",
    "log_loss": "Of the probabilities as they would ship.",
    "penalty": "Before it is weighted. It is computed only once it has begun.",
    "objective": "What the optimiser minimises.",
    "kept_fraction": "The share of each layer's weights that the mask keeps.",
    "mask_entropy": "In bits for each weight or unit: 1 is a coin toss, and 0 a frozen mask.",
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
    figures = [
        _figure(visit, trial, record.log if group[0] else record.curves, groups[group], is_first=group == order[0])
        for group in order[:_MAX_FIGURES]
    ]
    return {"trial": trial, "figures": figures, "commands": trial_commands(visit.run, trial, visit.shows_test)}


def _figure(visit: Visit, trial: TrialFacts, curves: Curves, keys: list[Key], is_first: bool) -> Figure:
    metric, is_log = keys[0][2], curves is trial.record.log
    scale, title = unit_of_curve(keys[0])
    is_score = scale == 100 or (metric in (visit.score.name, visit.test_score.name) and not is_log)
    places = list(dict.fromkeys(env for split, env, _ in trial.record.curves.keys if split in _SPLITS))
    traces = []
    kept = sorted(keys, key=lambda key: key[1] == POOLED)[-_MAX_LINES:]
    for index, (split, env, _) in enumerate(key for key in keys if key in kept):
        name = " ".join(filter(None, [split if split in _SPLITS else "", "" if env == "all" else env])) or metric
        name = f"val, shortcut {env.replace('_', ' ')}" if split == INFERRED else name
        values = curves.values[:, curves.keys.index((split, env, metric))]
        shade = places.index(env) if env in places else index + len(places) * (split == INFERRED)
        traces.append(line(name, curves.steps, values, shade, scale, _SPLITS.get(split, 0)))
    caption = _CAPTIONS.get(metric, "")
    if metric == "penalty" and (weights := curves.column("log", "all", "penalty_weight")) is not None:
        caption += f" Its weight is {amount(weights[-1])}."
    if len(keys) > _MAX_LINES:
        caption += f" Only {_MAX_LINES} of {len(keys):,} curves are drawn."
    config = trial.record.plan.config
    steps = config.steps if isinstance(config, TrainingConfig) else None
    x = axis("step", range=[0, 1.02 * steps]) if steps else axis("ride")
    y = axis(title, **({} if is_score else scale_for(traces)))
    marks = _find_marks(trial) if steps else []
    if marks and is_first:
        caption += " Upright lines: " + "; ".join(f"{name} at step {step:,}" for step, name in sorted(marks)) + "."
    heading, layout = title[0].upper() + title[1:], _draw_marks(marks, is_named=is_first)
    return make_figure([trial.trial_id, is_log, metric], heading, traces, x, y, caption, len(traces) > 1, **layout)


def _find_marks(trial: TrialFacts) -> list[tuple[int, str]]:
    """Where the plot has no room for two names, the later one in this list gets it."""
    changes = [(step, name) for step, name in trial.record.timeline if step][:_MAX_LINES]
    return [(trial.selected, _SELECTED), *changes] if trial.selected else changes


def _draw_marks(marks: list[tuple[int, str]], is_named: bool) -> dict[str, Any]:
    shapes = [
        {"type": "line", "x0": step, "x1": step, "y0": 0, "y1": 1, "yref": "paper"}
        | {"line": {"width": 1.2} | ({"color": color(3)} if name == _SELECTED else {"color": GREY, "dash": "dot"})}
        for step, name in marks
    ]
    names = [
        {"x": step, "xanchor": "right", "y": 0, "yref": "paper", "yanchor": "bottom", "text": label(name, 30)}
        | {"textangle": -90, "showarrow": False, "borderpad": 0, "font": {"size": 11}}
        for step, name in marks
    ]
    return {"shapes": shapes, "annotations": names if is_named else []}

"""A trial as a tracker is given it."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shiftsweep.results.analysis.cells import describe_trial
from shiftsweep.results.analysis.selection import needs_folds, select_step
from shiftsweep.results.store.curves import Key, is_curve
from shiftsweep.results.store.places import PathOrUri
from shiftsweep.results.store.records import FAILURES, Plan, TrialRecord


@dataclass(frozen=True)
class TrackedTrial:
    """A trial, as a tracker is given it in a thread of the driver.

    `log_trial(trial)` gets each trial that has ended, and gets it again only if the driver is killed just then. The
    optional `log_progress(trial)` gets a trial every few seconds while it trains, with all of its points so far, and
    once more if it fails or is stopped. If a tracker's target depends on more than its settings, it returns that
    from `destination()`, and a new one gets every trial.
    """

    trial_id: str
    """Its id."""
    title: str
    """A name for people."""
    sweep: str
    """The sweep's name."""
    status: str
    """`done`, `pruned` or `diverged`. In `log_progress`, `running`, `stopped`, `failed` or `timed_out`."""
    settings: dict[str, Any]
    """Every setting by name, with `method`, `seed` and `rule`."""
    points: dict[int, dict[str, float]]
    """The metrics by step and name. A name is `split/environment/metric`."""
    selected: dict[str, float]
    """Those at the step that the sweep's rule picks, with `selected/` before each name."""
    folder: Path
    """A folder on this machine for the tracker's files."""


def as_tracked(record: TrialRecord, plan: Plan, run_folder: PathOrUri) -> TrackedTrial:
    points: dict[int, dict[str, float]] = defaultdict(dict)
    for curves in (record.curves, record.log):
        columns = {index: _name(key) for index, key in enumerate(curves.keys) if is_curve(key)}
        for step, row in zip(curves.steps, curves.values.tolist(), strict=True):
            points[step] |= {name: row[index] for index, name in columns.items() if math.isfinite(row[index])}
    if record.status in ("running", *FAILURES) and points:
        del points[max(points)]  # The log and the evaluation of a step come at different times.
    at_selected_step = {}
    if record.status == "done" and not needs_folds(plan.rule) and (selected := select_step(plan.rule, record)):
        step = record.curves.steps[selected.row]
        at_selected_step = {"selected/step": float(step)}
        at_selected_step |= {
            f"selected/{name}": value for name, value in points[step].items() if not name.startswith("log/")
        }
    settings = {"method": record.plan.label, "seed": record.plan.seed, "held_out": record.plan.held_out}
    settings = plan.columns.flatten(record.plan.config) | settings | {"rule": plan.rule}
    settings["metric"] = getattr(record.plan.config, "metric", None)
    return TrackedTrial(
        record.plan.trial_id,
        describe_trial(record.plan, plan),
        plan.name,
        record.status,
        {key: value for key, value in settings.items() if value is not None},
        dict(sorted(points.items())),
        at_selected_step,
        run_folder.absolute() if isinstance(run_folder, Path) else Path("runs", run_folder.name).absolute(),
    )


def plain_name(text: str) -> str:
    """As a folder's name, or a part of a metric's. What is escaped stays distinct."""
    return re.sub(r"[^\w .-]|^\.", lambda match: f"_{ord(match[0]):x}_", text)


def _name(key: Key) -> str:
    return "/".join(map(plain_name, key))

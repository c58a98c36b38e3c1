"""The fixed columns of each Parquet table. Accuracies and rates are fractions, not percentages.

A setting with the name of a fixed column gets the prefix `setting.`. If several sections of the spec have a setting of
one name, each gets a column `section.name`, and the short name repeats one of them. A table's metadata has its format
under `shiftsweep.format_version`.
"""

from typing import Any, NamedTuple

import pyarrow as pa

_TEXT, _INTEGER, _FLOAT, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()


class Column(NamedTuple):
    kind: Any
    meaning: str


TRIALS = {
    "trial_id": Column(_TEXT, "The trial's id."),
    "method": Column(_TEXT, "The method's label."),
    "seed": Column(_INTEGER, "The seed."),
    "status": Column(_TEXT, "`done`, `pruned` (stopped early by a search), `diverged`, `failed` or `timed_out`."),
    "seconds": Column(_FLOAT, "How long it trained."),
    "role": Column(
        _TEXT,
        "`reported` if the result tables use it; `search`, `rung`, `finalist` or `front` in a search; `fold` for "
        "`leave_one_out`; `inner` if it held out a second site; `unused` if the latest spec does not need it.",
    ),
    "config_id": Column(_TEXT, "The id of its configuration, which its seeds share."),
    "held_out": Column(_TEXT, "The training environment that a fold leaves out."),
    "resumed_from": Column(_INTEGER, "The step of the checkpoint from which it resumed."),
    "forked_at": Column(_INTEGER, "The step at which it continued from a shared warm-up, or from a rung."),
    "device": Column(_TEXT, "The device that it trained on."),
    "error": Column(_TEXT, "Why it failed."),
    "traceback": Column(_TEXT, "Where it failed."),
    "plan": Column(_TEXT, "Its full configuration, as JSON."),
    "search": Column(_TEXT, "The details of a Ridge Rider search, as JSON."),
    "timeline": Column(_TEXT, "The step and name of each change of its method, as JSON."),
    "last_output": Column(_TEXT, "The end of what it printed."),
    "seeks_invariance": Column(_FLAG, "Whether its method gives up some fit to predict alike in all environments."),
    "unused_settings": Column(_TEXT, "The settings that had no effect on it, as JSON."),
}
"""A row for each finished trial. Every setting has a column too."""
METRICS = {
    "trial_id": Column(_TEXT, "The trial's id."),
    "step": Column(_INTEGER, "The number of steps done."),
    "split": Column(_TEXT, "`train`, `val`, `shifted_val`, `test`, or another kind of measurement."),
    "env": Column(_TEXT, "The environment, or what else was measured."),
    "metric": Column(_TEXT, "The metric's name."),
    "value": Column(_FLOAT, "Its value."),
}
"""A row for each trial, step, split, environment and metric."""
SUMMARY = {
    "method": Column(_TEXT, "The method's label."),
    "rule": Column(_TEXT, "The selection rule."),
    "metric": Column(_TEXT, "The metric's name."),
    "mean": Column(_FLOAT, "The mean over the seeds, or over a search's `repeats`."),
    "stderr": Column(_FLOAT, "Its standard error, or null if there is one seed."),
    "n_seeds": Column(_INTEGER, "The number of seeds."),
    "error_bar": Column(
        _TEXT, "`seeds` with no search, `fresh seeds` once a search's winner is retrained, and `search seeds` before."
    ),
    "config_rule": Column(_TEXT, "The rule by which the search chose the settings."),
    "note": Column(_TEXT, "Any note on the row."),
}
"""A row for each method, grid point, selection rule and metric. Each grid axis has a column too."""
PROPOSALS = {
    "study_id": Column(_TEXT, "The study that made the proposal."),
    "method": Column(_TEXT, "The method's label."),
    "number": Column(_INTEGER, "Its position in the study."),
    "status": Column(_TEXT, "How it ended, or `running`."),
    "rule": Column(_TEXT, "The rule that scored it."),
    "value": Column(_FLOAT, "Its score."),
    "value_metric": Column(_TEXT, "That score's name."),
    "kept_weights": Column(_FLOAT, "The number of weights that it kept."),
    "kept_columns": Column(_FLOAT, "The number of columns that it kept, if the front counts those."),
    "latency_us": Column(_FLOAT, "Its latency in microseconds, if the front goes by that."),
    "winner": Column(_FLAG, "Whether it won."),
    "pareto": Column(_FLAG, "Whether it is on the Pareto front of score against size."),
    "search_repeat": Column(_INTEGER, "Its repeat, from 0."),
    "last_rung": Column(_INTEGER, "The last rung that it reached, from 0."),
    "finalist_value": Column(_FLOAT, "Its score as a finalist."),
    "proposal": Column(_TEXT, "Further details, as JSON."),
}
"""A row for each proposal of a search. Each grid axis and searched setting has a column too."""
RIDGES = {
    "trial_id": Column(_TEXT, "The search that took the ride."),
    "method": Column(_TEXT, "The method's label."),
    "seed": Column(_INTEGER, "The seed."),
    "number": Column(_INTEGER, "Its position in the search."),
    "fingerprint": Column(_TEXT, "The ridges and signs that lead to it, such as `0+/1-`."),
    "parent": Column(_TEXT, "The fingerprint of the ride from which it branched."),
    "eigenvalue": Column(_FLOAT, "The eigenvalue of its ridge."),
    "loss": Column(_FLOAT, "The loss of its solution."),
    "validation": Column(_FLOAT, "The validation score of its solution."),
    "stop_reason": Column(_TEXT, "Why it ended."),
    "finished": Column(_FLAG, "Whether gradient descent followed."),
    "solution": Column(_TEXT, "The solution's name."),
    "is_new": Column(_FLAG, "Whether it was the first to find that solution."),
    "same_as": Column(_TEXT, "Otherwise, the ride that was."),
    "predicts_as": Column(_TEXT, "The first ride whose solution predicts nearly the same, which may be itself."),
    "chosen": Column(_FLAG, "Whether it is the solution that the search reports."),
    "products": Column(_INTEGER, "Its cost in Hessian-vector products."),
    "gradients": Column(_FLOAT, "Its cost in gradients on one batch."),
    "seconds": Column(_FLOAT, "Its cost in time."),
    "file": Column(_TEXT, "The file that holds its parameters."),
    "losses": Column(pa.list_(_FLOAT), "The losses along the ride."),
    "path": Column(pa.list_(pa.list_(_FLOAT)), "For a problem with two parameters, the ride's path."),
    "point": Column(pa.list_(_FLOAT), "For such a problem, its solution."),
    "strategy": Column(pa.list_(_FLOAT), "The solution's strategy, for cross-play."),
}
"""A row for each ride of Ridge Rider. Each grid axis and each of the problem's metrics has a column too."""

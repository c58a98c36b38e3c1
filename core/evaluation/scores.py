"""The scores beyond a task's own: those that a user's files are judged by, and those that a spec asks for."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from shiftsweep.core.evaluation.metrics import METRICS, OF_DECISIONS, OF_EACH_CLASS, Metric, sign_of
from shiftsweep.core.evaluation.sampling_error import sampling_error
from shiftsweep.core.tasks import Task
from shiftsweep.errors import InputError, is_out_of_memory, one_line

_RELIABILITY_BINS = 10
# An environment's score stands by itself from this many rows on, and this many outside its commonest class.
_ENOUGH_ROWS, _ENOUGH_OF_A_CLASS = 30, 10


@dataclass(frozen=True)
class Predictions:
    """For one environment's rows. `outputs` give the probabilities or the values, and `deciding` the classes."""

    task: Task
    outputs: Tensor
    deciding: Tensor
    targets: Tensor
    subjects: Tensor | None = None

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """Without their subjects."""
        columns = zip(*((part.outputs, part.deciding, part.targets) for part in parts), strict=True)
        return cls(parts[0].task, *map(torch.cat, columns))

    def measure(self, metrics: Mapping[str, Metric]) -> dict[str, float]:
        """Those that are defined on these rows."""
        found = {}
        for name, metric in metrics.items():
            with _metric_context(name):
                # Copies, so that a metric which works in place cannot change the data.
                if (value := metric(self._seen_by(metric).clone(), self.targets.clone(), self.task)) is not None:
                    found[name] = float(value)
        return found

    def error(self, name: str, metric: Metric) -> float:
        with _metric_context(name):
            return sampling_error(metric, self._seen_by(metric), self.targets, self.task, self.subjects)

    def details(self) -> dict[str, float]:
        names = ["mae"] if self.task.kind == "regression" else ["balanced_accuracy", "auroc"]
        error = self.error(self.task.score_name, METRICS[self.task.score_name])
        return self.measure({name: METRICS[name] for name in names}) | {"score_stderr": error}

    def reliability(self) -> dict[str, float]:
        """As `reliability/BIN/rows`, `predicted` and `observed`, in bins of equal count from the lowest chance up.

        The chance is that of the second of two classes, or else of the likeliest. Equal chances share a bin, so a bin
        may have no rows. A regression has none.
        """
        if self.task.kind == "regression":
            return {}
        outputs, targets = self.outputs.double().cpu(), self.targets.cpu()
        if self.task.kind == "binary":
            chances, happened = outputs[:, 0].sigmoid(), targets == 1
        else:
            chances, happened = outputs.softmax(dim=1).amax(dim=1), outputs.argmax(dim=1) == targets
        edges = chances.sort().values[torch.arange(1, _RELIABILITY_BINS) * len(chances) // _RELIABILITY_BINS]
        bins = torch.bucketize(chances, edges, right=True)
        rows = bins.bincount(minlength=_RELIABILITY_BINS)
        means = {"predicted": chances, "observed": happened.double()}
        columns = {name: bins.bincount(values, len(rows)) / rows.clamp(min=1) for name, values in means.items()}
        found = {f"reliability/{index}/rows": float(count) for index, count in enumerate(rows.tolist())}
        for name, values in columns.items():  # Rounded, as every evaluation stores them.
            found |= {f"reliability/{i}/{name}": float(f"{value:.4g}") for i, value in enumerate(values.tolist())}
        return found

    def _seen_by(self, metric: Metric) -> Tensor:
        return self.deciding if metric in OF_DECISIONS else self.outputs


@contextmanager
def _metric_context(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"the metric {name} gave no number: {one_line(error)}") from error


def objective_values(
    name: str, metric: Metric, parts: Sequence[Predictions], scores: Sequence[float | None]
) -> list[float]:
    """The `scores` of a split's environments as the selection rules see them: higher is better.

    One from few rows is drawn towards the score of all the split's rows, which also stands in for an undefined one.
    Otherwise its noise would decide the mean and the worst case. They are NaN if that is undefined too.
    """
    known = [math.nan if score is None else score for score in scores]
    weights = [_trust(metric, part) if math.isfinite(score) else 0.0 for part, score in zip(parts, known, strict=True)]
    if min(weights) < 1 < len(parts):
        pooled = Predictions.joined(parts).measure({name: metric}).get(name, math.nan)
        known = [w * score + (1 - w) * pooled if w else pooled for w, score in zip(weights, known, strict=True)]
    return [sign_of(metric) * score if math.isfinite(score) else math.nan for score in known]


def _trust(metric: Metric, part: Predictions) -> float:
    rows = len(part.targets)
    others = rows - int(part.targets.long().bincount().max()) if metric in OF_EACH_CLASS else math.inf
    return min(1.0, rows / _ENOUGH_ROWS, others / _ENOUGH_OF_A_CLASS)

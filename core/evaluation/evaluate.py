"""Measuring a model on every split."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from shiftsweep.core.datasets import Environment, Splits
from shiftsweep.core.datasets.inputs.nested import are_ids, tensors_in
from shiftsweep.core.datasets.inputs.torch_rows import example_of, may_pad
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.datasets.splits import SPLITS
from shiftsweep.core.evaluation.calibration import Adjustment, DecideBy, as_logits, fit_adjustment
from shiftsweep.core.evaluation.metrics import METRICS, Metric
from shiftsweep.core.evaluation.mistakes import note_mistakes, worst_group
from shiftsweep.core.evaluation.sampling_error import share_error
from shiftsweep.core.evaluation.scores import Predictions, objective_values
from shiftsweep.core.evaluation.sides import measure_sides
from shiftsweep.core.tasks import Task
from shiftsweep.errors import InputError

# (split, environment, metric) to value.
Metrics = dict[tuple[str, str, str], float]
Forward = Callable[[Tensor], Tensor]

# The most rows and input values in one forward pass. On a GPU, small passes are all launch time.
_CPU_CHUNK, _GPU_CHUNK = (2048, 2**22), (2**15, 2**23)
# A model turns each id into an embedding.
_VALUES_OF_AN_ID = 128
# Their longest row is not known beforehand.
_PADDED_ROWS = 128
_DOMINANT_SHARE = 0.8
# The name of all training sites together.
POOLED = "(all)"


class DivergedError(ArithmeticError):
    """The loss became NaN or infinite."""


def require_finite(loss: float, steps_done: int) -> float:
    if not math.isfinite(loss):
        raise DivergedError(f"the loss became {loss} after {steps_done} steps")
    return loss


def checked_outputs(outputs: Tensor, rows: int, columns: int) -> Tensor:
    if outputs.shape != (rows, columns) and (*outputs.shape, 1) != (rows, columns):
        raise InputError(f"the model returned shape {tuple(outputs.shape)}, but the task needs {(rows, columns)}")
    return outputs.reshape(rows, columns)


def rows_at_once(inputs: Tensor | LazyRows, device: torch.device | None = None) -> int:
    rows, values = _GPU_CHUNK if (device or inputs.device).type == "cuda" else _CPU_CHUNK
    parts, rows = tensors_in(example_of(inputs)), _PADDED_ROWS if may_pad(inputs) else rows
    size = sum(math.prod(part.shape[1:]) * (_VALUES_OF_AN_ID if are_ids(part) else 1) for part in parts)
    return max(1, min(rows, values // max(1, size or math.prod(inputs.shape[1:]))))


@torch.no_grad()
def outputs_for(forward: Forward, inputs: Tensor | LazyRows) -> Tensor:
    return torch.cat([forward(chunk) for chunk in inputs.split(rows_at_once(inputs))])


@dataclass(frozen=True)
class Objective:
    """The metric that selection goes by. `balances`: the model was trained to treat classes or groups alike."""

    name: str
    metric: Metric
    balances: bool = False

    def decide_by(self, splits: Splits) -> DecideBy:
        """Calibration's biases would undo the work of balancing."""
        if self.metric is METRICS["balanced_accuracy"]:
            return "balanced"
        has_groups = any(env.attributes is not None for env in splits.val.values())
        return "raw" if self.balances or has_groups else "probability"


def validation_rows(splits: Splits) -> list[Environment]:
    """Those that may shape the model. A fold's left-out environment only scores it."""
    return [splits.val[name] for name in splits.train]


def adjustment_for(
    predict: Callable[[Tensor | LazyRows], Tensor], splits: Splits, objective: Objective | None
) -> Adjustment:
    """What evaluation and export alike do to a model's outputs. Only a user's own data has any."""
    if objective is None or not splits.detailed:
        return Adjustment()
    rows = validation_rows(splits)
    outputs, targets = torch.cat([predict(env.inputs) for env in rows]), torch.cat([env.targets for env in rows])
    return fit_adjustment(outputs, targets, splits.task, objective.decide_by(splits))


def scoring_task(splits: Splits) -> Task:
    """The second of two classes is the positive one, unless the first is rare."""
    if splits.task.kind != "binary" or not splits.detailed:
        return splits.task
    return replace(splits.task, positive_class=0 if dominant_class(splits) == 1 else 1)


def dominant_class(splits: Splits) -> int | None:
    """The class that has so many of all rows that always naming it is hard to beat in accuracy."""
    if splits.task.kind == "regression":
        return None
    counts = torch.cat([env.targets for _, _, env in splits.environments()]).long().cpu().bincount()
    return int(counts.argmax()) if counts.max() > _DOMINANT_SHARE * counts.sum() else None


def evaluate(
    forward: Forward, splits: Splits, further: Mapping[str, Metric] | None = None, objective: Objective | None = None
) -> Metrics:
    """All but `loss` is measured after the adjustment. With an `objective`, each environment has `objective_value`.

    Where sites are held out in folds, the training sites are scored together. Each keeps only the `objective_value` of
    its validation rows, which is what the rules read. The reliability is that of each fold.
    """
    task, is_pooled = scoring_task(splits), bool(splits.site_folds and objective)
    # One environment's flipped rows are often another's inputs.
    known: dict[int, Tensor] = {}

    def outputs_once(inputs: Tensor | LazyRows) -> Tensor:
        if id(inputs) not in known:
            known[id(inputs)] = outputs_for(forward, inputs)
        return known[id(inputs)]

    def predictions(environment: Environment, raw: Tensor) -> Predictions:
        outputs = adjustment.apply(raw)
        deciding = adjustment.deciding(raw) if adjustment.offsets else outputs
        return Predictions(task, outputs, deciding, environment.targets, environment.subjects)

    scored = [entry for entry in splits.environments() if not (is_pooled and entry[0] in ("train", "val"))]
    if is_pooled:
        together = {"train": list(splits.train.values()), "val": validation_rows(splits)}
        scored[:0] = [(split, POOLED, _pooled(forward, rows, known)) for split, rows in together.items()]
    adjustment = adjustment_for(outputs_once, splits, objective)
    # Fractions. Their numerators are read back together, so that a GPU is waited for once.
    found: dict[tuple[str, str, str], tuple[Tensor | float, int]] = {}
    parts: dict[str, dict[str, Predictions]] = {split: {} for split in SPLITS}
    for split, name, environment in scored:
        raw, targets = outputs_once(environment.inputs), environment.targets
        parts[split][name] = part = predictions(environment, raw)
        deciding = part.deciding
        found[split, name, task.score_name] = task.tally(deciding, targets)
        found[split, name, "loss"] = task.risk(raw, targets), 1
        scores = _scores(part, split, splits.detailed, further or {}, objective)
        if objective and splits.detailed and split == "test" and not is_pooled:
            scores |= part.reliability()
        if splits.notes_mistakes and split == "test":
            scores |= note_mistakes(deciding, targets)
        if environment.attributes is not None and task.kind != "regression":
            is_right, subjects = worst_group(task, deciding, environment)
            found[split, name, "worst_group_accuracy"] = float(is_right.sum()), len(is_right)
            if splits.detailed and split == "test":
                found[split, name, "worst_group_stderr"] = share_error(is_right, subjects), 1
        found |= {(split, name, metric): (value, 1) for metric, value in scores.items()}
        if environment.flipped is not None and task.kind != "regression":
            changed = task.predict(deciding) != task.predict(adjustment.deciding(outputs_once(environment.flipped)))
            found[split, name, "flip_rate"] = changed.sum(), len(environment)
    spread = _prediction_spread(task, list(parts["train"].values()), adjustment.calibration is not None)
    found["model", "all", "prediction_spread"] = spread, 1
    read = iter(torch.stack([top.double() for top, _ in found.values() if isinstance(top, Tensor)]).tolist())
    metrics = {key: (next(read) if isinstance(top, Tensor) else top) / rows for key, (top, rows) in found.items()}
    if is_pooled:
        metrics |= _reliability_of_folds(splits.site_folds, parts["test"])
        parts["val"] = {name: predictions(rows, outputs_once(rows.inputs)) for name, rows in splits.val.items()}
    for split, by_name in parts.items():
        if objective and by_name:
            own = [metrics.get((split, name, objective.name)) for name in by_name]
            if is_pooled and split == "val":
                own = [
                    part.measure({objective.name: objective.metric}).get(objective.name) for part in by_name.values()
                ]
            values = objective_values(objective.name, objective.metric, list(by_name.values()), own)
            metrics |= {(split, name, "objective_value"): value for name, value in zip(by_name, values, strict=True)}
    return metrics | measure_sides(splits, parts["val"], (objective.name, objective.metric) if objective else None)


def _pooled(forward: Forward, environments: list[Environment], known: dict[int, Tensor]) -> Environment:
    """All their rows, with the outputs in the place of inputs. `known` gains those outputs, and each one's own."""
    parts = [environment.inputs for environment in environments]
    plain = [part for part in parts if type(part) is Tensor]
    if len(plain) == len(parts) and sum(map(torch.numel, plain)) <= _CPU_CHUNK[1]:  # One pass costs less than 200.
        outputs = outputs_for(forward, torch.cat(plain))
    else:
        outputs = torch.cat([outputs_for(forward, part) for part in parts])
    known.update(zip(map(id, parts), outputs.split([*map(len, environments)]), strict=True))

    def joined(name: str) -> Tensor | None:
        found = [getattr(environment, name) for environment in environments]
        return None if any(rows is None for rows in found) else torch.cat(found)

    targets = torch.cat([environment.targets for environment in environments])
    pooled = Environment(outputs, targets, attributes=joined("attributes"), subjects=joined("subjects"))
    known[id(pooled.inputs)] = outputs
    return pooled


def _reliability_of_folds(folds: Mapping[str, list[str]], tests: Mapping[str, Predictions]) -> Metrics:
    return {
        ("test", fold, name): value
        for fold, sites in folds.items()
        if tests.keys() >= {*sites}
        for name, value in Predictions.joined([tests[site] for site in sites]).reliability().items()
    }


def _scores(
    part: Predictions, split: str, is_detailed: bool, further: Mapping[str, Metric], objective: Objective | None
) -> dict[str, float]:
    names, scores = [], {}
    if is_detailed and split == "train":  # These rows are many, so they get only what tells a model from a guess.
        names = ["auroc" if objective else "balanced_accuracy"]
    elif is_detailed:
        names, scores = ["log_loss", "average_precision"] if objective else [], part.details()
    wanted = {name: METRICS[name] for name in names} | dict(further)
    if objective and objective.name not in (*scores, part.task.score_name):
        wanted[objective.name] = objective.metric
    scores |= part.measure(wanted)
    if not (objective and is_detailed) or split == "train":
        return scores
    # The headline may be AUROC, whatever selection goes by.
    doubted = {name: METRICS[name] for name in ("log_loss", "auroc") if split == "test" and name not in further}
    doubted[objective.name] = objective.metric
    scores |= {f"{name}_stderr": part.error(name, metric) for name, metric in doubted.items() if name in scores}
    return scores


def _prediction_spread(task: Task, parts: list[Predictions], is_calibrated: bool) -> Tensor:
    """As a share of the targets' spread. It is 0 for a constant."""
    targets = torch.cat([part.targets.reshape(len(part.targets), -1) for part in parts])
    if is_calibrated:  # A sound model may never name a rare class, so this goes by its probabilities.
        chances = torch.cat([as_logits(part.outputs).double().softmax(dim=1) for part in parts])
        shares = targets.flatten().long().cpu().bincount() / len(targets)
        return (chances.var(dim=0, correction=0).sum() / max(1e-30, 1 - float(shares.square().sum()))).sqrt()
    predictions = torch.cat([task.predict(part.deciding) for part in parts])
    return _spread(task, predictions) / _spread(task, targets).clamp(min=1e-30)


def _spread(task: Task, values: Tensor) -> Tensor:
    """The standard deviation, or the share of rows outside the commonest class."""
    if task.kind == "regression":
        return values.double().std(dim=0, correction=0).mean()
    classes = values.flatten().long()
    counts = classes.new_zeros(max(2, task.outputs)).index_add_(0, classes, torch.ones_like(classes))
    return 1 - counts.max().double() / len(classes)

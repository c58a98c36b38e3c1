"""Scores on the two sides of each inferred shortcut: the validation rows where it holds, and those where it fails."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from shiftsweep.core.datasets import Splits
from shiftsweep.core.evaluation.metrics import METRICS, Metric, sign_of
from shiftsweep.core.evaluation.scores import Predictions

_SPLIT = "inferred"
# A side takes all rows of a class if it has fewer of them than this, and each would be more than this share of it.
_FEWEST_ROWS, _LARGEST_SHARE = 5, 0.1


def measure_sides(
    splits: Splits, validation: Mapping[str, Predictions], selection: tuple[str, Metric] | None
) -> dict[tuple[str, str, str], float]:
    """The sides pool the training environments, and are named `holds` and `fails`, then `holds_2` and `fails_2`.

    `selection` is the name and the function of the metric that the rules go by, if that is not the task's own.
    """
    if (test := splits.shortcut_test) is None:
        return {}
    outcome = {"shortcuts": float(test.shortcuts), "p_value": test.p_value, "level": test.level}
    found = {(_SPLIT, "all", name): value for name, value in outcome.items()}
    if not test.shortcuts:
        return found
    pooled = _pooled([validation[name] for name in splits.train])
    fails = torch.cat([rows for name in splits.train if (rows := splits.val[name].shortcut_fails) is not None]).cpu()
    lacking = [of_class for of_class in _classes(pooled) if _has_too_few(fails[:, 0], of_class)]
    found[_SPLIT, "all", "stand_in_share"] = sum(int(of_class.sum()) for of_class in lacking) / len(fails)
    score = pooled.task.score_name
    chosen, metric = selection or (score, METRICS[score])
    # With a rare class, methods are compared by AUROC.
    names = [score, "auroc"] if splits.detailed and score == "accuracy" else [score]
    metrics = {name: METRICS[name] for name in names} | {chosen: metric}
    for number in range(test.shortcuts):
        suffix = f"_{number + 1}" if number else ""
        found |= {(_SPLIT, name, f"fail_share{suffix}"): shares[number] for name, shares in test.fail_shares.items()}
        for side, members in ((f"holds{suffix}", ~fails[:, number]), (f"fails{suffix}", fails[:, number])):
            part = _at_usual_class_rates(pooled, members)
            scores = part.measure(metrics)
            errors = {"score" if name == score else name: part.error(name, metrics[name]) for name in scores}
            scores |= {f"{name}_stderr": error for name, error in errors.items()}
            scores["objective_value"] = sign_of(metric) * scores.get(chosen, math.nan)
            found |= {(_SPLIT, side, name): value for name, value in scores.items()}
    return found


def _pooled(parts: Sequence[Predictions]) -> Predictions:
    joined = Predictions.joined(parts)
    known = [part.subjects.cpu() for part in parts if part.subjects is not None]
    subjects = torch.cat(known) if len(known) == len(parts) else torch.arange(len(joined.targets))
    return replace(joined, subjects=subjects)


def _classes(pooled: Predictions) -> list[Tensor]:
    """For each class, whether each row has it. A regression has one."""
    classes = torch.zeros(len(pooled.targets)) if pooled.task.kind == "regression" else pooled.targets.cpu()
    return [classes == value for value in classes.unique()]


def _has_too_few(members: Tensor, of_class: Tensor) -> bool:
    rows = int((members & of_class).sum())
    return rows < _FEWEST_ROWS and rows * _LARGEST_SHARE < float(of_class.double().mean())


def _at_usual_class_rates(pooled: Predictions, members: Tensor) -> Predictions:
    """Its rows repeat until each class has as many as in `pooled`. Otherwise a rare class would fill the failing side.

    A repeated row keeps its subject, so that a standard error counts it once.
    """
    assert pooled.subjects is not None
    taken = []
    for of_class in _classes(pooled):
        own = (of_class if _has_too_few(members, of_class) else of_class & members).nonzero()[:, 0]
        count = int(of_class.sum())
        taken.append(own[torch.arange(count) * len(own) // count])
    rows = torch.cat(taken)
    moved = rows.to(pooled.targets.device)
    return Predictions(
        pooled.task, pooled.outputs[moved], pooled.deciding[moved], pooled.targets[moved], pooled.subjects[rows]
    )

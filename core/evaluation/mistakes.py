"""Where a classifier goes wrong: in its worst group, between which classes, and on which rows."""

import torch
from torch import Tensor

from shiftsweep.core.datasets import Environment
from shiftsweep.core.evaluation.calibration import as_logits
from shiftsweep.core.tasks import Task

_MOST_CLASSES, _MISTAKES = 20, 8


def worst_group(task: Task, outputs: Tensor, environment: Environment) -> tuple[Tensor, Tensor | None]:
    """Whether each of its rows is right, and their subjects. Of equally bad groups it is the smallest."""
    groups, is_right = environment.groups(task).cpu(), (task.predict(outputs) == environment.targets).cpu()
    counts = enumerate(zip(groups.bincount(is_right.double()).tolist(), groups.bincount().tolist(), strict=True))
    rows = groups == min((right / size, size, group) for group, (right, size) in counts if size)[2]
    return is_right[rows], None if environment.subjects is None else environment.subjects.cpu()[rows]


def note_mistakes(outputs: Tensor, targets: Tensor) -> dict[str, float]:
    """As `confusion/TRUE/PREDICTED`, and `mistake/RANK/row`, `class` and `confidence`. A missing mistake has row -1."""
    logits = as_logits(outputs)
    margins, predicted = logits.double().log_softmax(dim=1).cpu().max(dim=1)
    classes, truth, found = logits.shape[1], targets.long().cpu(), {}
    if classes <= _MOST_CLASSES:
        counts = (truth * classes + predicted).bincount(minlength=classes**2).tolist()
        found = {f"confusion/{cell // classes}/{cell % classes}": float(count) for cell, count in enumerate(counts)}
    wrong = torch.nonzero(predicted != truth)[:, 0]
    worst = wrong[margins[wrong].argsort(descending=True, stable=True)[:_MISTAKES]].tolist()
    for rank, row in enumerate(worst + [-1] * (_MISTAKES - len(worst))):
        facts = {"row": row, "class": predicted[row], "confidence": margins[row].exp()}
        found |= {f"mistake/{rank}/{name}": float(value) for name, value in facts.items()}
    return found

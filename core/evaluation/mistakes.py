"""Where a classifier goes wrong: in its worst group, between which classes, and on which rows."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from shiftsweep.core.datasets import Environment
from shiftsweep.core.tasks import Task

_MOST_CLASSES, _MISTAKES = 20, 8


def worst_group(task: Task, outputs: Tensor, environment: Environment) -> tuple[float, int]:
    """How many of its rows are right, and how many it has. Of equally bad groups it is the smallest."""
    groups = environment.groups(task).cpu()
    sizes, right = groups.bincount(), groups.bincount((task.predict(outputs) == environment.targets).double().cpu())
    counts = zip(right[sizes > 0].tolist(), sizes[sizes > 0].tolist(), strict=True)
    return min(counts, key=lambda pair: (pair[0] / pair[1], pair[1]))


def note_mistakes(task: Task, outputs: Tensor, targets: Tensor) -> dict[str, float]:
    """As `confusion/TRUE/PREDICTED`, and `mistake/RANK/row`, `class` and `confidence`. A missing mistake has row -1."""
    logits = pad(outputs, (1, 0)) if task.kind == "binary" else outputs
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

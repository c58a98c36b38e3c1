"""A model's outputs on rows that it did not train on, and setting such rows aside."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from shiftsweep.core.datasets import Environment
from shiftsweep.core.evaluation.calibration import as_logits
from shiftsweep.core.seeding import stream

Environments = Mapping[str, Environment]

_NO_SPREAD = 1e-6

_ENOUGH_OF_A_CLASS, _RARE = 50, 0.2


@dataclass(frozen=True)
class HeldOut:
    """Rows with the same number in `subjects` are not independent. `source` says which rows they are."""

    outputs: Tensor
    targets: Tensor
    subjects: Tensor
    source: str

    @staticmethod
    def of(outputs: Tensor, environments: Iterable[Environment], source: str = "validation rows") -> "HeldOut":
        return HeldOut(outputs, *_pooled(list(environments)), source)


def has_rare_class(environments: Environments) -> bool:
    """One that these rows have too little of to calibrate on."""
    counts = _pooled(list(environments.values()))[0].unique(return_counts=True)[1]
    return len(counts) < 2 or int(counts.min()) < min(_ENOUGH_OF_A_CLASS, _RARE * float(counts.double().mean()))


def match_scale(outputs: Tensor, own: Tensor, wanted: Tensor) -> Tensor:
    """Shifts and stretches a model's `outputs` by what would give its `own` the means and the spread of `wanted`.

    Two trainings of one method differ in both, and calibration magnifies that for a model with flat logits.
    """

    def spread(values: Tensor) -> float:
        logits = as_logits(values)
        return float((logits - logits.mean(dim=1, keepdim=True)).var(dim=0, correction=0).mean().sqrt())

    outputs, own, wanted = outputs.double(), own.double(), wanted.double()
    factor = spread(wanted) / spread(own) if min(spread(wanted), spread(own)) > _NO_SPREAD else 1.0
    return (outputs - own.mean(dim=0)) * factor + wanted.mean(dim=0)


def cut_into_folds(
    environments: Environments, count: int, has_classes: bool, seed: int
) -> list[tuple[Environments, Environments]]:
    """For each fold, the other rows and its own. A subject is in one fold, and the folds share each class evenly.

    An environment is left out of a part in which it has no row.
    """
    targets, subjects = _pooled(list(environments.values()))
    names, subjects = subjects.unique(return_inverse=True)
    order = torch.randperm(len(names), generator=stream(seed, "folds"))
    if has_classes:  # A subject counts for the rarest of its classes.
        rarity = targets.bincount().argsort(stable=True).argsort()[targets]
        strata = torch.zeros_like(order).scatter_reduce(0, subjects, rarity, "amin", include_self=False)
        order = order[strata[order].argsort(stable=True)]
    folds = (order.argsort() % count)[subjects].split([len(rows) for rows in environments.values()])

    def part(flags: list[Tensor]) -> Environments:
        named = zip(environments.items(), flags, strict=True)
        return {name: rows.take(taken.nonzero()[:, 0]) for (name, rows), taken in named if taken.any()}

    return [(part([of != fold for of in folds]), part([of == fold for of in folds])) for fold in range(count)]


def _pooled(environments: list[Environment]) -> tuple[Tensor, Tensor]:
    """The targets and the subjects. Where the data has none, each row is its own."""
    targets = torch.cat([rows.targets for rows in environments])
    known = [rows.subjects for rows in environments if rows.subjects is not None]
    return targets, torch.cat(known) if len(known) == len(environments) else torch.arange(len(targets))

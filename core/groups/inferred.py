"""What the inference found, and how that becomes the groups of a data set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from shiftsweep.core.datasets import Environment, Splits
from shiftsweep.core.datasets.splits import ShortcutTest

# The false-alarm rate of the test for a shortcut.
LEVEL = 0.025
_ROWS_FOR_A_MEDIAN = 100_000


@dataclass(frozen=True)
class InferredGroups:
    """For each row of the training environments, the class that each shortcut points to: shape (rows, shortcuts).

    That class follows from a row's inputs alone. `p_value` is that of the test for the first shortcut.
    """

    train: Mapping[str, Tensor]
    val: Mapping[str, Tensor]
    p_value: float

    @property
    def shortcuts(self) -> int:
        return next(iter(self.train.values())).shape[1]


def classes_of(splits: Splits, *environments: Environment) -> Tensor:
    """Of each row. A regression has two: up to the median of the training rows' first target, and above it."""
    if splits.task.kind != "regression":
        return torch.cat([env.targets.long().cpu() for env in environments])
    step = 1 + sum(map(len, splits.train.values())) // _ROWS_FOR_A_MEDIAN
    median = torch.cat([_first_target(env)[::step] for env in splits.train.values()]).median()
    return torch.cat([_first_target(env) > median for env in environments]).long()


def count_classes(splits: Splits) -> int:
    return 2 if splits.task.kind == "regression" else max(2, splits.task.outputs)


def with_groups(splits: Splits, groups: InferredGroups) -> Splits:
    """They replace any groups that the training environments had. With no shortcut, all rows share one attribute."""
    classes = count_classes(splits)

    def fails(environment: Environment, pointed: Tensor) -> Tensor:
        return pointed != classes_of(splits, environment)[:, None]

    def attributes(environment: Environment, pointed: Tensor) -> Tensor:
        if splits.task.kind == "regression":  # Its group is its attribute alone.
            pointed = torch.cat([pointed, classes_of(splits, environment)[:, None]], dim=1)
        return (pointed.long() * classes ** torch.arange(pointed.shape[1])).sum(dim=1)

    train = {
        name: replace(env, attributes=None, offered_attributes=attributes(env, groups.train[name]))
        for name, env in splits.train.items()
    }
    val = {name: replace(env, attributes=None, offered_attributes=None) for name, env in splits.val.items()}
    val |= {name: replace(val[name], shortcut_fails=fails(val[name], groups.val[name])) for name in train}
    shares = _fail_shares(
        [classes_of(splits, env) for env in train.values()], [groups.train[n] for n in train], classes
    )
    test = ShortcutTest(groups.p_value, LEVEL, dict(zip(train, shares.tolist(), strict=True)))
    return replace(splits, train=train, val=val, shortcut_test=test)


def _fail_shares(labels: list[Tensor], pointed: list[Tensor], classes: int) -> Tensor:
    """By site and shortcut, at the pooled class rates. A class that a site lacks counts as at all sites together."""
    counts = torch.stack([own.bincount(minlength=classes) for own in labels]).double()[..., None]
    empty = counts.new_zeros(classes, pointed[0].shape[1])
    pairs = zip(labels, pointed, strict=True)
    fails = torch.stack([empty.index_add(0, own, (named != own[:, None]).double()) for own, named in pairs])
    shares = torch.where(counts > 0, fails / counts, fails.sum(dim=0) / counts.sum(dim=0).clamp(min=1))
    return (shares * counts.sum(dim=0)).sum(dim=1) / counts.sum()


def _first_target(environment: Environment) -> Tensor:
    return environment.targets.reshape(len(environment), -1)[:, 0].cpu()

"""Values that a method keeps for each training row, as a list with a tensor for each environment."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from shiftsweep.core.datasets import Environment
from shiftsweep.core.training.step_outputs import StepOutputs


def in_batch(values: Sequence[Tensor], step: StepOutputs) -> Tensor:
    """Those of the step's rows, in the order of `torch.cat(step.losses)`."""
    return torch.cat([every[rows] for every, rows in zip(values, step.rows, strict=True)])


def weighted_risk(weights: Sequence[Tensor], step: StepOutputs) -> Tensor:
    """The mean over the environments of their weighted mean loss. A minibatch estimates it without bias."""
    parts = zip(weights, step.rows, step.losses, strict=True)
    return torch.stack([(every[rows] * losses).mean() / every.mean() for every, rows, losses in parts]).mean()


def group_means(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """For `count` groups numbered from 0. One with no rows gets 0."""
    # A product, as adding by index has no fixed order on a GPU.
    members = (groups == torch.arange(count, device=groups.device)[:, None]).to(values.dtype)
    return members @ values / members.sum(dim=1).clamp(min=1)


def renumbered(groups: Sequence[Tensor]) -> tuple[list[Tensor], int]:
    """The groups that occur, numbered from 0, and how many they are."""
    found, numbers = torch.cat(list(groups)).unique(return_inverse=True)
    return [part.clone() for part in numbers.split([len(part) for part in groups])], len(found)


def subjects_of(environments: Collection[Environment]) -> Tensor | None:
    """Of all their rows in turn, numbered from 0."""
    parts = [env.subjects.cpu() for env in environments if env.subjects is not None]
    return torch.cat(renumbered(parts)[0]) if len(parts) == len(environments) else None

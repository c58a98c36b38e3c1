"""Subsets of the columns from SparseIRM's mask, on a linear model whose budget halves several times."""

import torch
from torch import Tensor, nn

from shiftsweep.core.optimizers import fused_adam
from shiftsweep.core.sparsity.column_mask import MaskedColumns, behind_gate, column_of_each_input
from shiftsweep.core.tasks import Task

_BUDGETS = (32, 16, 8, 4)
_FIRST_STEPS, _STEPS = 80, 30
# A larger weight drowns the gradient by which the mask tells a cause from noise.
_LR, _MASK_LR, _L2, _PENALTY_WEIGHT, _TEMPERATURE = 0.03, 0.015, 1e-2, 3, 0.5


@torch.enable_grad()
def mask_proposals(
    inputs: Tensor, targets: Tensor, sites: Tensor, widths: list[int], task: Task
) -> list[frozenset[int]]:
    """`widths` has the number of inputs of each column."""
    budgets = [budget for budget in _BUDGETS if budget < len(widths)]
    layer = nn.Linear(inputs.shape[1], task.outputs)
    nn.init.zeros_(layer.weight)
    model = behind_gate(layer, (inputs.shape[1],), {str(place): width for place, width in enumerate(widths)})
    masked, owners = MaskedColumns(model, 1), column_of_each_input(model)
    masked.scores.data.fill_(0.5)
    optimizers = fused_adam(list(layer.parameters()), _LR), fused_adam([masked.scores], _MASK_LR)
    sizes, proposals, before = sites.bincount(), list[frozenset[int]](), len(widths) / 2
    for budget in budgets:
        steps = _STEPS if proposals else _FIRST_STEPS
        for step in range(1, steps + 1):
            # The same as masking the inputs, which are far more numbers.
            outputs = nn.functional.linear(inputs, layer.weight * masked.relaxed_mask(_TEMPERATURE)[owners], layer.bias)
            by_row = (outputs * task.loss_gradient(outputs, targets)).sum(dim=1)
            penalty = (by_row.new_zeros(len(sizes)).index_add(0, sites, by_row) / sizes).square().mean()
            (task.risk(outputs, targets) + _L2 * layer.weight.square().sum() + _PENALTY_WEIGHT * penalty).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            masked.project_scores(budget + max(0, before - budget) * (1 - step / steps) ** 3)
        proposals.append(frozenset(masked.top_mask(budget).nonzero()[:, 0].tolist()))
        before = budget
    return proposals

from dataclasses import dataclass

import torch
from torch import Tensor

from shiftsweep.core.algorithms.penalized import Penalized
from shiftsweep.core.training.step_outputs import StepOutputs, joined_pass


@dataclass(frozen=True)
class IRMv1(Penalized):
    """P = mean_e g_e², with g_e = d R_e(a·z)/da at a = 1 (Arjovsky et al. 2019).

    By the chain rule g_e = mean(z · ∂loss/∂z), which needs no second backward pass. On a minibatch
    g_e² is biased upwards, so by default the product of g_e on two halves takes its place there.
    """

    unbiased: bool | None = None

    def penalty(self, step: StepOutputs) -> Tensor:
        if joined := joined_pass(step):
            layout, outputs, targets = joined
            by_row = (outputs * step.task.loss_gradient(outputs, targets)).sum(dim=1)
            return (torch.mul(*layout.half_means(by_row)) if self._halves(step) else layout.means(by_row) ** 2).mean()
        return torch.stack([self.squared_gradient(step, index) for index in range(len(step.outputs))]).mean()

    def squared_gradient(self, step: StepOutputs, environment: int, scale: Tensor | None = None) -> Tensor:
        """g_e², at a = `scale` if that is given."""
        outputs, targets = step.outputs[environment], step.targets[environment]
        by_row = (outputs * step.task.loss_gradient(outputs if scale is None else scale * outputs, targets)).sum(dim=1)
        if self._halves(step) and len(by_row) > 1:
            return by_row[0::2].mean() * by_row[1::2].mean()
        return by_row.mean().square()

    def _halves(self, step: StepOutputs) -> bool:
        return step.is_minibatch if self.unbiased is None else self.unbiased

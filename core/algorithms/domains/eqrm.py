from collections.abc import Sequence
from dataclasses import dataclass, fields
from statistics import NormalDist
from typing import ClassVar

import torch
from torch import Tensor

from shiftsweep.core.checks import check_positive, check_range
from shiftsweep.core.settings import Ranges
from shiftsweep.core.training.algorithm import Algorithm, Steps
from shiftsweep.core.training.step_outputs import StepOutputs
from shiftsweep.core.training.timeline import Change

_BISECTIONS = 24


@dataclass(frozen=True)
class EQRM(Algorithm):
    """After a burn-in of ERM, minimises a quantile of the environments' risks (Eastwood et al. 2022).

    That is the x with mean_e Φ((x − R_e)/h) = `eqrm_quantile`, for h = 1.06·sd(R)·n^(−1/5). The gradient is that of x
    itself. The authors differentiate through a bisection, which differs with over two environments.
    """

    eqrm_quantile: float = 0.75
    eqrm_burn_in: Steps = 0.5
    eqrm_lr_factor: float = 0.1
    compares_environments = True
    seeks_invariance = True
    search_ranges: ClassVar[Ranges] = {
        "eqrm_quantile": {"uniform": [0.5, 0.99], "against_shortcuts": True},
        "eqrm_burn_in": {"log": [0.06, 0.63], "against_shortcuts": True},
        "eqrm_lr_factor": {"log": [0.002, 0.2], "against_shortcuts": True},
    }

    def __post_init__(self) -> None:
        check_range("eqrm_quantile", self.eqrm_quantile, 0.5, 0.999999)
        check_range("eqrm_burn_in", self.eqrm_burn_in, 0)
        check_positive("eqrm_lr_factor", self.eqrm_lr_factor)

    def timeline(self, steps: int) -> Sequence[Change]:
        return [
            Change(
                int(self.eqrm_burn_in),
                "the burn-in ends",
                settings=[field.name for field in fields(EQRM)],
                after_erm=True,
                reset_optimizer=True,
                lr_factor=self.eqrm_lr_factor,
            )
        ]

    def loss(self, step: StepOutputs) -> Tensor:
        if step.number < self.eqrm_burn_in or len(step.risks) < 2:
            return step.risks.mean()
        return smoothed_quantile(step.risks, self.eqrm_quantile)


def smoothed_quantile(risks: Tensor, level: float) -> Tensor:
    """The x with mean_e Φ((x − R_e)/h) = `level`, for the bandwidth h = 1.06·sd(R)·n^(−1/5).

    With z_e = (x − R_e)/h, implicit differentiation gives dx = Σ w_e·(dR_e + z_e·dh), for weights w_e ∝ φ(z_e).
    So Σ w_e·(R_e + z_e·h), with w and z held constant, has both the value and the gradient of x.
    Differentiating the bisection would hold its comparisons constant, and miss how x moves with the middle risks.
    """
    width = 1.06 * len(risks) ** -0.2 * (risks.var() + 1e-12).sqrt()
    with torch.no_grad():
        scaled = (risks - risks.min()) / width
        point, reach = NormalDist().inv_cdf(level) + scaled.max() / 2, scaled.max() / 2
        for _ in range(_BISECTIONS):
            reach = reach / 2
            point = point + reach * (level - torch.special.ndtr(point - scaled).mean()).sign()
        distances = point - scaled
        weights = (-distances.square() / 2).softmax(dim=0)
    quantile: Tensor = weights @ (risks + distances * width)
    return quantile

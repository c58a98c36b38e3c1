from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from shiftsweep.core.checks import check_range
from shiftsweep.core.training.algorithm import Algorithm
from shiftsweep.core.training.step_outputs import StepOutputs


@dataclass(frozen=True)
class GroupDRO(Algorithm):
    """Σ q_e·R_e in place of the mean risk, with q_e ← q_e·exp(`dro_lr`·R_e), normalised, and held constant."""

    compares_environments: ClassVar[bool] = True

    dro_lr: float = 0.01

    def __post_init__(self) -> None:
        check_range("dro_lr", self.dro_lr, 0)

    def loss(self, step: StepOutputs) -> Tensor:
        # As logarithms, which cannot overflow.
        log_weights: Tensor = (step.state.get("dro", 0) + self.dro_lr * step.risks.detach()).log_softmax(dim=0)
        step.state["dro"] = log_weights
        weights = log_weights.exp()
        step.log("environment_weight", weights)
        return weights @ step.risks

"""The methods that add a penalty to the risk after a warm-up."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Literal

from torch import Tensor

from shiftsweep.core.checks import check_positive, check_range
from shiftsweep.core.settings import Ranges
from shiftsweep.core.training.algorithm import Algorithm, Steps
from shiftsweep.core.training.step_outputs import StepOutputs, checked_loss
from shiftsweep.core.training.timeline import Change

PENALTY_STARTS = "penalty starts"
# Any of these could make the warm-up depend on a setting of the penalty.
_HOOKS_OF_THE_WARM_UP = (
    *("loss", "objective", "setup", "train_step", "on_change"),
    *("prepare_data", "build_model", "masks", "drawn_masks", "evaluated_weights", "evaluation_metrics"),
)


@dataclass(frozen=True, kw_only=True)
class Penalized(Algorithm):
    """Minimises (mean_e R_e + l2·‖θ‖² + λ_t·P) / (1 + λ_t). Only `penalty`, which gives P, must be written.

    λ_t is 0 for `warmup_steps` and `penalty_weight` after them. The spec's schedule overrides the defaults here.
    """

    compares_environments: ClassVar[bool] = True

    warmup_steps: Steps = 0.25
    penalty_weight: float = 1e4
    reset_optimizer: bool = False
    penalty_optimizer: Literal["adam", "sgd"] | None = None
    penalty_lr: float | None = None
    risk_balance: float = 0.0
    penalty_lr_decay: Literal["constant", "cosine"] | None = None
    penalty_batch_size: int | None = None
    search_ranges: ClassVar[Ranges] = {
        "penalty_weight": {"around": 30, "against_shortcuts": True},
        "warmup_steps": {"uniform": [0.1, 0.8], "against_shortcuts": True},
    }

    def __post_init__(self) -> None:
        check_range("warmup_steps", self.warmup_steps, 0)
        check_range("penalty_weight", self.penalty_weight, 0)
        check_range("risk_balance", self.risk_balance, -10, 10)
        if self.penalty_lr is not None:
            check_positive("penalty_lr", self.penalty_lr)
        if self.penalty_batch_size is not None:
            check_range("penalty_batch_size", self.penalty_batch_size, 2)

    @property
    def seeks_invariance(self) -> bool:  # type: ignore[override]
        return self.penalty_weight > 0

    def penalty(self, step: StepOutputs) -> Tensor:
        """P, as a tensor of one number. It is not called during the warm-up."""
        raise NotImplementedError

    def loss(self, step: StepOutputs) -> Tensor:
        return balanced_risk(step.risks, self.risk_balance) if self.risk_balance else step.risks.mean()

    def objective(self, step: StepOutputs) -> Tensor:
        risk, weight = super().objective(step), self.penalty_weight
        if step.number < self.warmup_steps or not weight:
            return risk
        penalty = checked_loss(self.penalty(step), "penalty")
        step.log("penalty", penalty)
        step.log("penalty_weight", weight)
        return (risk + weight * penalty) / (1 + weight)

    def timeline(self, steps: int) -> Sequence[Change]:
        warms_up_as_erm = all(getattr(type(self), hook) is getattr(Penalized, hook) for hook in _HOOKS_OF_THE_WARM_UP)
        later = [field.name for field in fields(self) if field.name != "risk_balance" and warms_up_as_erm]
        return [
            Change(
                int(self.warmup_steps),
                PENALTY_STARTS,
                settings=later,
                after_erm=warms_up_as_erm,
                optimizer=self.penalty_optimizer,
                reset_optimizer=self.reset_optimizer,
                lr=self.penalty_lr,
                lr_decay=self.penalty_lr_decay,
                batch_size=self.penalty_batch_size,
            )
        ]


def balanced_risk(risks: Tensor, power: float) -> Tensor:
    """Σ q_e·R_e, with q_e in proportion to R_e^−power and held constant.

    An environment with a higher risk has larger residuals, so more of its label noise is fitted. A penalty on
    the same rows then takes that for a difference between the environments, and keeps some shortcut to offset it.
    """
    return ((-power * risks.detach().clamp(min=1e-12).log()).softmax(dim=0) * risks).sum()

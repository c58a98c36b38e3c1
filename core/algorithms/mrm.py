"""Modular risk minimisation: train, learn which weights to keep, and train those again from the start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from shiftsweep.core.checks import check_positive, check_range
from shiftsweep.core.engine.network import Masks
from shiftsweep.core.optimizers import fused_adam
from shiftsweep.core.seeding import stream
from shiftsweep.core.settings import Ranges
from shiftsweep.core.sparsity.masking import Keep, check_keep, count_budget, keep_highest, maskable_weights
from shiftsweep.core.sparsity.substitution import unflatten
from shiftsweep.core.training.algorithm import Steps, Wrapper
from shiftsweep.core.training.timeline import Change, Stage
from shiftsweep.core.training.trainer import Trainer
from shiftsweep.errors import SettingError

_FIRST_LOGIT = 2.0


@dataclass(frozen=True, kw_only=True)
class MRM(Wrapper):
    """Modular risk minimisation: train, learn a mask, and train the kept weights again from their initial values.

    Between the two trainings the weights rest, and each one's logit p descends the loss + `sparsity`·Σp. The mask is
    then a hard draw, p + logistic noise > 0, with the gradient of its sigmoid. The `prune_keep` highest are kept, or
    with None those above 0. The two trainings share the steps that `prune_steps` leaves. It follows Zhang et al. (2021)
    from memory, and was not checked against their code.
    """

    prune_steps: Steps = 1 / 9
    prune_lr: float = 0.03
    sparsity: float = 1e-8
    prune_keep: Keep | None = "auto"
    search_ranges: ClassVar[Ranges] = {
        "prune_keep": {"log": [0.05, 0.95], "against_shortcuts": True},
        # It must end within the first training.
        "warmup_steps": {"uniform": [0.05, 0.35], "against_shortcuts": True},
    }

    def __post_init__(self) -> None:
        check_range("prune_steps", self.prune_steps, 1)
        check_positive("prune_lr", self.prune_lr)
        check_range("sparsity", self.sparsity, 0)
        if self.prune_keep is not None:
            check_keep(self.prune_keep, "prune_keep")

    def setup(self, trainer: Trainer) -> dict[str, Any]:
        weights = maskable_weights(trainer.model).items()
        logits = {name: torch.full_like(weight, _FIRST_LOGIT, requires_grad=True) for name, weight in weights}
        self._budget(logits)  # One that the model cannot meet fails now, and not after two stages.
        optimizer = fused_adam(list(logits.values()), self.prune_lr)
        return super().setup(trainer) | {"mrm.logits": logits, "mrm.optimizer": optimizer}

    def timeline(self, steps: int) -> Sequence[Change]:
        pruning = self._pruning_steps(steps)
        first = super().timeline(pruning.start)
        if pruning.start <= max((change.step for change in first), default=0):
            cause = f"each of the two trainings has {max(0, pruning.start)} steps, which the warm-up would fill"
            raise SettingError("warmup_steps", cause)
        return [
            *first,
            Stage(pruning.start, "pruning starts", settings=("prune_lr", "sparsity")),
            Stage(pruning.stop, "retraining starts", settings=("prune_keep",), restart=True),
            *(replace(change, step=pruning.stop + change.step, settings=(), after_erm=False) for change in first),
        ]

    def train_step(self, trainer: Trainer) -> Tensor:
        if not self._is_pruning(trainer):
            return super().train_step(trainer)
        loss, logits = trainer.objective(trainer.forward()), list(trainer.state["mrm.logits"].values())
        (loss + self.sparsity * sum(layer.sum() for layer in logits)).backward(inputs=logits)
        trainer.state["mrm.optimizer"].step()
        return loss

    def masks(self, trainer: Trainer) -> Masks:
        if trainer.steps_done < self._pruning_steps(trainer.steps).stop:
            return {}
        logits = {name: layer.detach() for name, layer in trainer.state["mrm.logits"].items()}
        budget = self._budget(logits)
        return {name: layer > 0 for name, layer in logits.items()} if budget is None else _highest(logits, budget)

    def drawn_masks(self, trainer: Trainer) -> Masks | None:
        if not self._is_pruning(trainer):
            return None
        return {name: _draw(logits) for name, logits in trainer.state["mrm.logits"].items()}

    def _budget(self, logits: Masks) -> int | None:
        total = sum(layer.numel() for layer in logits.values())
        return None if self.prune_keep is None else count_budget(self.prune_keep, total, "prune_keep")

    def _is_pruning(self, trainer: Trainer) -> bool:
        pruning = self._pruning_steps(trainer.steps)
        return pruning.start <= trainer.steps_done < pruning.stop

    def _pruning_steps(self, steps: int) -> range:
        training_steps = (steps - int(self.prune_steps)) // 2
        return range(training_steps, steps - training_steps)


def _highest(logits: Masks, count: int) -> Masks:
    flat = torch.cat([layer.flatten() for layer in logits.values()])
    # Weights with no gradient tie. In their own order, they would all come from the first layer.
    shuffled = torch.randperm(len(flat), generator=stream(0, "ties")).to(flat.device)
    return unflatten(keep_highest(flat, count, shuffled), {name: layer.shape for name, layer in logits.items()})


def _draw(logits: Tensor) -> Tensor:
    soft = (logits + torch.rand_like(logits).logit(eps=1e-7)).sigmoid()
    return (soft > 0.5).to(soft) + (soft - soft.detach())

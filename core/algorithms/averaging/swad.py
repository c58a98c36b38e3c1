from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar

from torch import Tensor

from shiftsweep.core.checks import check_range
from shiftsweep.core.settings import Ranges
from shiftsweep.core.training.algorithm import Steps, Wrapper
from shiftsweep.core.training.timeline import Change
from shiftsweep.core.training.trainer import Trainer
from shiftsweep.core.training.weight_average import empty_mean, include
from shiftsweep.errors import SettingError

_VALIDATION = "SWAD validates"
_MAX_SEGMENTS = 500


@dataclass(frozen=True, kw_only=True)
class SWAD(Wrapper):
    """Evaluates the mean of every step's weights while the validation loss is in its valley (Cha et al. 2021).

    The loss is measured after each segment of `swad_every` steps. The window opens with the first segment whose loss is
    the lowest of `swad_patience` in a row. It closes before `swad_tolerance` segments in a row whose loss is above
    `swad_ratio` times the mean of those first ones. As the validation rows choose the window, the validation score is a
    little optimistic.

    The state has two means: that of the window, and that of the recent steps which may yet join it.
    """

    swad_every: Steps = 0.04
    swad_patience: int = 3
    swad_tolerance: int = 6
    swad_ratio: float = 1.3
    search_ranges: ClassVar[Ranges] = {"swad_ratio": {"uniform": [1.1, 1.5]}}

    def __post_init__(self) -> None:
        check_range("swad_patience", self.swad_patience, 1)
        check_range("swad_tolerance", self.swad_tolerance, 1)
        check_range("swad_ratio", self.swad_ratio, 1)

    def setup(self, trainer: Trainer) -> dict[str, Any]:
        means = {"window": empty_mean(trainer.model), "recent": empty_mean(trainer.model)}
        return super().setup(trainer) | {"swad": means | {"first_losses": [], "bad_segments": 0, "is_due": False}}

    def timeline(self, steps: int) -> Sequence[Change]:
        check_range("swad_every", self.swad_every, 1)
        if steps > _MAX_SEGMENTS * self.swad_every:
            raise SettingError("swad_every", f"would validate more than {_MAX_SEGMENTS} times in {steps:,} steps")
        # Each marks the last step of a segment, which is then not replayed and may read the loss.
        ends = [*range(int(self.swad_every), steps, int(self.swad_every)), steps]
        return [*super().timeline(steps), *(Change(end - 1, _VALIDATION) for end in ends)]

    def on_change(self, change: Change, trainer: Trainer) -> None:
        if change.name == _VALIDATION:
            trainer.state["swad"]["is_due"] = True
        else:
            super().on_change(change, trainer)

    def train_step(self, trainer: Trainer) -> Tensor:
        loss, state = super().train_step(trainer), trainer.state["swad"]
        is_due, state["is_due"] = state["is_due"], False
        if trainer.steps_done >= _first_averaged_step(trainer) and state["bad_segments"] < self.swad_tolerance:
            include(state["recent"], dict(trainer.model.named_parameters()))
            if is_due:
                self._end_segment(state, _validation_loss(trainer))
        return loss

    def evaluated_weights(self, trainer: Trainer) -> Mapping[str, Tensor]:
        state = trainer.state["swad"]
        return state["window"]["weights"] if state["first_losses"] else super().evaluated_weights(trainer)

    def _end_segment(self, state: dict[str, Any], loss: float) -> None:
        window, recent, first_losses = state["window"], state["recent"], state["first_losses"]
        if len(first_losses) < self.swad_patience:
            # The loss still falls, so the window opens here at the earliest.
            if first_losses and loss < first_losses[0]:
                first_losses.clear()
                window["count"].zero_()
            first_losses.append(loss)
        elif loss > self.swad_ratio * fmean(first_losses):
            state["bad_segments"] += 1
            return
        include(window, recent["weights"], recent["count"])
        recent["count"].zero_()
        state["bad_segments"] = 0


def _first_averaged_step(trainer: Trainer) -> int:
    """Weights from before a probe ends, a penalty starts or a mask freezes are those of another model."""
    others = (change.step for change in trainer.timeline.changes if change.name != _VALIDATION)
    return max((step for step in others if step < trainer.steps), default=0)


def _validation_loss(trainer: Trainer) -> float:
    return fmean(float(trainer.task.risk(trainer.predict(env.inputs), env.targets)) for env in trainer.own_val)

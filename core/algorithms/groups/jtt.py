from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from shiftsweep.core.algorithms.groups.by_row import weighted_risk
from shiftsweep.core.checks import check_range
from shiftsweep.core.training.algorithm import Algorithm, Steps
from shiftsweep.core.training.step_outputs import StepOutputs
from shiftsweep.core.training.timeline import Change, Stage
from shiftsweep.core.training.trainer import Trainer
from shiftsweep.errors import SettingError


@dataclass(frozen=True)
class JTT(Algorithm):
    """Trains for `jtt_steps`, then again from the start with the rows that it got wrong weighted `jtt_upweight` times.

    Just Train Twice (Liu et al. 2021).
    """

    jtt_steps: Steps = 0.1
    jtt_upweight: float = 20.0
    needs_classes = True

    def __post_init__(self) -> None:
        check_range("jtt_steps", self.jtt_steps, 0)
        check_range("jtt_upweight", self.jtt_upweight, 1, 1e6)

    def timeline(self, steps: int) -> Sequence[Change]:
        if not 0 < self.jtt_steps < steps:
            raise SettingError("jtt_steps", f"must leave some of the {steps} steps to each of the two trainings")
        return [Stage(int(self.jtt_steps), "the second training starts", settings=["jtt_upweight"], restart=True)]

    def on_change(self, change: Change, trainer: Trainer) -> None:
        errors = [trainer.task.predict(trainer.predict(env.inputs)) != env.targets for env in trainer.train.values()]
        trainer.state["jtt.weights"] = [1 + (self.jtt_upweight - 1) * wrong.float() for wrong in errors]

    def loss(self, step: StepOutputs) -> Tensor:
        return weighted_risk(step.state["jtt.weights"], step) if "jtt.weights" in step.state else step.risks.mean()

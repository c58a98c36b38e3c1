import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from shiftsweep.core.algorithms.erm import ERM
from shiftsweep.core.checks import check_range
from shiftsweep.core.settings import Ranges
from shiftsweep.core.training.algorithm import Steps
from shiftsweep.core.training.timeline import Change, Stage
from shiftsweep.core.training.trainer import Trainer
from shiftsweep.core.training.weight_average import empty_mean, include
from shiftsweep.errors import SettingError


@dataclass(frozen=True)
class DiWA(ERM):
    """Diverse weight averaging (Ramé et al. 2022): the mean of `diwa_runs` fine-tunings from one linear probe.

    The runs are stages of one trial, and share the steps that the probe leaves. Each sees other batches, and their
    rates go from lr·`diwa_spread` down to lr/`diwa_spread`. `head_steps` stands in for the general setting.

    It is meant for a pretrained model, and needs more `steps` than ERM.
    """

    replaces_settings = ("head_steps",)

    diwa_runs: int = 4
    diwa_spread: float = 2.0
    head_steps: Steps = 0.2
    search_ranges: ClassVar[Ranges] = {"diwa_spread": {"log": [1, 4]}}

    def __post_init__(self) -> None:
        check_range("diwa_runs", self.diwa_runs, 2, 100)
        check_range("diwa_spread", self.diwa_spread, 1, 100)

    def setup(self, trainer: Trainer) -> dict[str, Any]:
        return {"diwa.finished": empty_mean(trainer.model)}

    def timeline(self, steps: int) -> Sequence[Change]:
        probe, runs = int(self.head_steps), self.diwa_runs
        if steps - probe < runs:
            raise SettingError(
                "diwa_runs", f"{runs} runs need a step each, but head_steps leaves {max(0, steps - probe)}"
            )
        stages = [
            Stage(
                probe + run * (steps - probe) // runs,
                f"run {run + 1} starts",
                settings=[] if run else ["diwa_runs", "diwa_spread"],
                reset_optimizer=True,
                lr_factor=self.diwa_spread ** (1 - 2 * run / (runs - 1)),
                head_only=False,
            )
            for run in range(runs)
        ]
        return [Change(0, "the head trains alone", head_only=True), *stages] if probe else stages

    def on_change(self, change: Change, trainer: Trainer) -> None:
        if "diwa.start" in trainer.state:
            include(trainer.state["diwa.finished"], dict(trainer.model.named_parameters()))
            trainer.model.load_state_dict(trainer.state["diwa.start"])
        elif isinstance(change, Stage):
            trainer.state["diwa.start"] = dict(copy.deepcopy(trainer.model.state_dict()))

    def evaluated_weights(self, trainer: Trainer) -> Mapping[str, Tensor]:
        mean = copy.deepcopy(trainer.state["diwa.finished"])
        include(mean, dict(trainer.model.named_parameters()))
        weights: dict[str, Tensor] = mean["weights"]
        return weights

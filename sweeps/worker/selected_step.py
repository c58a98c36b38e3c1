"""Keeping a trial as it was at the step that the sweep's rule picks, and getting it back for `export`.

A CPU can train a trial of its own again up to that step, but not one of a GPU, whose random draws differ.
A fine-tuning would take too long, and an ensemble on a table needs many trials.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from shiftsweep.core import Splits, Trial
from shiftsweep.core.serialization import DamagedCheckpointError, copy_state, pack, unpack
from shiftsweep.errors import SweepError
from shiftsweep.results.analysis.selection import Rule
from shiftsweep.results.store.config import TrialConfig
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.places import PathOrUri
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.worker.building import new_trial


class SelectedCheckpoint:
    def __init__(self, rule: Rule, select_from: int, path: PathOrUri) -> None:
        self._rule = rule
        self._select_from = select_from
        self._path = path
        self._unwritten: dict[str, Any] | None = None

    def consider(self, trial: Trial) -> None:
        """Call it after each evaluation. The last step has a checkpoint anyway."""
        if trial.steps_done < self._select_from:
            return
        with suppress(SweepError):  # A user's rule may need more evaluations. The driver reports a real fault.
            selected = self._rule.select(Curves.from_history(trial.history), self._select_from)
            if selected.row == len(trial.history) - 1:
                self._unwritten = None if trial.finished else _copy(trial.state())

    def write(self) -> None:
        """Call it before writing a checkpoint, after which no earlier step is seen again."""
        if self._unwritten:
            write_atomically(self._path, pack(self._unwritten))
        self._unwritten = None


def _copy(state: dict[str, Any]) -> dict[str, Any]:
    """The curves are most of its objects, and are copies already."""
    return {key: value if key in ("history", "log") else copy_state(value) for key, value in state.items()}


def trial_at_step(stores: Iterable[Store], plan: TrialPlan, step: int, splits: Splits) -> Trial:
    """On the CPU, with the weights that were evaluated. What no checkpoint covers is trained again."""
    trial = new_trial(plan.training, splits, plan.seed, "cpu")
    for store in stores:
        earlier = [saved.path for saved in store.checkpoints(plan.trial_id) if saved.step <= step]
        for path in (*earlier, store.selected_path(plan.trial_id)):
            with suppress(DamagedCheckpointError, OSError):
                if trial.steps_done < unpack(saved := path.read_bytes())["steps_done"] <= step:
                    trial.restore(saved)
    while trial.steps_done < step:
        trial.step()
    adopt_evaluated(trial, plan.config)
    return trial


def adopt_evaluated(trial: Trial, config: TrialConfig) -> None:
    """Give its model the weights that an evaluation at this step measures."""
    trial.adopt_average()
    if "batch_norm" in config.versions:
        trial.evaluate()  # It fits BatchNorm to the mask.

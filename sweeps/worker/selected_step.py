"""Keeping a trial as it was at the step that the sweep's rule picks, for `export`.

A CPU can train a trial of its own again up to that step, but not one of a GPU, whose random draws differ.
A fine-tuning would take too long, and an ensemble on a table needs many trials.
"""

from contextlib import suppress
from typing import Any

from shiftsweep.core import Trial
from shiftsweep.core.serialization import copy_state, pack
from shiftsweep.errors import SweepError
from shiftsweep.results.analysis.selection import Rule
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.files import write_atomically
from shiftsweep.results.store.places import Place


class SelectedStep:
    def __init__(self, rule: Rule, path: Place) -> None:
        self._rule = rule
        self._path = path
        self._unwritten: dict[str, Any] | None = None

    def consider(self, trial: Trial) -> None:
        """Call it after each evaluation. The last step has a checkpoint anyway."""
        with suppress(SweepError):  # A user's rule may need more evaluations. The driver reports a real fault.
            pick = self._rule.pick(Curves.from_history(trial.history))
            if pick.row == len(trial.history) - 1:
                self._unwritten = None if trial.finished else copy_state(trial.state())

    def write(self) -> None:
        """Call it before writing a checkpoint, after which no earlier step is seen again."""
        if self._unwritten:
            write_atomically(self._path, pack(self._unwritten))
        self._unwritten = None

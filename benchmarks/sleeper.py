"""A worker whose trials sleep and then store a result of the usual size. It imports no torch, so that 64 fit."""

import time
from typing import Any

import numpy as np
import ray
from ray import tune

from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.records import TrialRecord
from shiftsweep.results.store.store import Store, record_as_json
from shiftsweep.sweeps.worker.assignment import Assignment, PackOrder, PackReport, TrialReport

SECONDS = 2.0
_KEYS = tuple((split, f"env{index}", "accuracy") for split in ("train", "val", "test") for index in range(8))


class Sleeper(tune.Trainable):
    order = PackOrder()

    def take_order(self, order: PackOrder) -> None:
        self.order = order

    def step(self) -> dict[str, Any]:
        time.sleep(SECONDS if self.order.assignments else self.order.seconds)
        trials = {assignment.plan.trial_id: _store_result(assignment) for assignment in self.order.assignments}
        actor = {"actor": ray.get_runtime_context().current_actor} if self.iteration == 0 else {}
        return {"report": PackReport(trials, wants_more=True), **actor}


def _store_result(assignment: Assignment) -> TrialReport:
    curves = Curves(list(range(25)), _KEYS, np.random.default_rng().random((25, len(_KEYS))))
    record = TrialRecord(assignment.plan, "done", curves, SECONDS)
    Store(assignment.run_folder).write_record(record)
    return TrialReport(1.0, 0, [], record_as_json(record))

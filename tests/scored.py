"""A search's real driver and store, with made-up curves in place of training, which is far quicker."""

import math
import random
from pathlib import Path

import numpy as np
from harness import tiny

import shiftsweep
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.records import TrialRecord
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.plan.planning import plan_sweep
from shiftsweep.sweeps.schedule.changes import describe_changes
from shiftsweep.sweeps.schedule.pending_trials import PendingTrials

KEYS = tuple((split, "env0", "accuracy") for split in ("train", "val", "test"))
KEYS += (("train", "env0", "loss"),)
SPACE = {"lr": {"log": [1e-4, 1]}, "l2": {"uniform": [0, 1]}}


def spec(space=SPACE, methods=("erm",), **search):
    defaults = {"trials": 10, "startup_trials": 4, "parallel": 2, "prune": False}
    return tiny(methods=list(methods), search=defaults | {"space": space} | search)


def peak_at_the_middle(plan):
    """The validation and the test score."""
    train = plan.config.train
    noise = random.Random(plan.config.key + str(plan.seed)).gauss(0, 0.002)
    return [0.9 - 0.05 * (math.log10(train["lr"]) + 2) ** 2 - 0.2 * (train["l2"] - 0.5) ** 2 + noise] * 2


def score_here(spec, folder="run", overrides=(), score=peak_at_the_middle, workers=1, stop_after=None):
    """As `train_here`. A score of None is a trial that diverges. The run has the sweep's messages as `said`.

    A third figure in a score is the number of weights kept.
    """
    store, order, running, trained = Store(Path(folder)), random.Random(workers), [], []
    sweep = plan_sweep(open_spec(spec, overrides), Path("unused"), store)
    said = "\n".join([*sweep.warnings, describe_changes(sweep, store) or ""])
    store.write_plan(sweep.plan)
    pending = PendingTrials(sweep, store)
    while not pending.is_over() and len(trained) != stop_after:
        while len(running) < workers and (plan := pending.take()):
            running.append(plan)
        trained.append(plan := running.pop(order.randrange(len(running))))
        scores, step = score(plan), plan.pauses_at or plan.config.steps
        status = "diverged" if scores is None else "pruned" if plan.pauses_at else "done"
        val, test, *kept = scores or [0, 0]
        keys = KEYS + (("model", "all", "kept_weights"),) * len(kept)
        curves = Curves([step], keys, np.array([[1, val, test, 1, *kept]], dtype=float))
        store.write_record(record := TrialRecord(plan, status, curves))
        pending.finish(record)
    run = shiftsweep.load(folder)
    run.said = said
    return run, trained

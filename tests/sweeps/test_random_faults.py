"""The scheduler's part of benchmarks/faults.py: seeded faults between any two steps, without Ray."""

import errno
import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest
from fault_tables import differences
from harness import EASY, SEARCH, tiny, train_here

import shiftsweep
from shiftsweep.errors import SweepError
from shiftsweep.sweeps.executors.in_process import InProcessExecutor
from shiftsweep.sweeps.executors.worker_pool import WorkerPool
from shiftsweep.sweeps.schedule.diagnosis import Traces
from shiftsweep.sweeps.worker import pack

GRID = tiny(data=EASY, methods=["irm", "sparse_irm"], grid={"penalty_weight": [10, 1000]})
SPECS = {"grid": GRID, "search": tiny(data=EASY, methods=["sparse_irm"], seeds=1, search=SEARCH | {"trials": 8})}
# How many workers each fault takes, and the traces that they leave.
DEATHS = {"worker": (1, Traces()), "node": (3, Traces(node_is_gone=True)), "hang": (1, Traces(dump="Timeout (0:00)!"))}


class DriverKilled(BaseException):
    pass


@pytest.mark.parametrize(("kind", "seed"), [("grid", 0), ("search", 1), ("search", 2), ("search", 3)])
def test_a_sweep_with_random_faults_ends_as_an_undisturbed_one(kind, seed, monkeypatch):
    spec = SPECS[kind] | {"checkpoints": {"every_seconds": 0}, "limits": {"trial_seconds": 1e6}}
    chance, faults, writes_to_fail = random.Random(seed), Counter(), []

    def fsync(number):
        if writes_to_fail and writes_to_fail.pop():
            raise OSError(errno.ENOSPC, "No space left on device")

    def train_on_three_workers(executor):
        dispatcher, packs = executor._dispatcher, {}
        pool = WorkerPool(dispatcher, 2)
        while not pool.is_over:
            while worker := pool.add_worker(3):
                packs[worker] = pack.Pack("cpu", wanted=2)
            if not pool.workers:
                return
            worker = chance.choice(pool.workers)
            monkeypatch.setattr(pack, "_TURN_STEPS", chance.randint(1, 3))
            pool.receive(worker, packs[worker].work(replace(pool.next_order(worker), seconds=0)))
            if faults.total() < 20 and chance.random() < 0.2:
                faults[fault := chance.choice([*DEATHS, "driver", "disk"])] += 1
                if fault == "driver":
                    raise DriverKilled
                if fault == "disk":
                    writes_to_fail[:] = [True] + [False] * chance.randrange(6)
                    continue
                count, traces = DEATHS[fault]
                dispatcher.collect_traces = lambda names, has_died, traces=traces: dict.fromkeys(names, traces)
                for victim in chance.sample(pool.workers, min(count, len(pool.workers))):
                    pool.lose(victim, "")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr(InProcessExecutor, "train", train_on_three_workers)
        is_clean = False
        while not is_clean:
            with suppress(SweepError, DriverKilled):
                is_clean = train_here(spec, "run")[0].ok
    assert len(faults) >= 4
    assert differences(shiftsweep.load("run"), train_here(spec, "whole")[0]) == []

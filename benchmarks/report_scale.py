"""The time and memory of a report as a run grows.

python benchmarks/report_scale.py [--trials 1000 10000] [--repeats 3]

The folders are real, but each trial's measurements are random numbers in the shape of one real
trial's, since training 10,000 would take a day. Each figure is a fresh process, imports included.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

WIDTHS = [32, 48, 64, 96, 128]
JOBS = {
    "table": "import shiftsweep, sys; shiftsweep.report(sys.argv[1])",
    "html": "import shiftsweep, sys; shiftsweep.report(sys.argv[1], format='html')",
    "all files": "import shiftsweep, sys; from shiftsweep.results.report.reporting import write_outputs; "
    "write_outputs(shiftsweep.load(sys.argv[1]))",
}


def fill(folder: Path, kind: str, trials: int) -> None:
    from shiftsweep.results.store.curves import Curves
    from shiftsweep.results.store.records import TrialRecord
    from shiftsweep.results.store.store import Store
    from shiftsweep.search_spaces.source import open_spec
    from shiftsweep.sweeps.plan.planning import plan_sweep
    from shiftsweep.sweeps.schedule.pending_trials import PendingTrials
    from shiftsweep.sweeps.worker.building import build_trial

    spec: dict[str, Any] = {
        "data": "colored_digits",
        "methods": ["sparse_irm", "sparse_rex"],
        "grid": {"width": WIDTHS},
    }
    per_cell = trials // (2 * len(WIDTHS))
    space = {"keep": {"log": [0.01, 0.5]}, "penalty_weight": {"log": [1e2, 1e5]}}
    search = {"trials": per_cell - 3, "sampler": "random", "prune": False, "space": space}
    sweep = plan_sweep(open_spec(spec | ({"seeds": per_cell} if kind == "grid" else {"search": search})), folder)
    store = Store(folder)
    store.write_plan(sweep.plan)
    pending, random, shape = PendingTrials(sweep, store), np.random.default_rng(0), None
    while plan := pending.take():
        if shape is None:
            trial = build_trial(plan, folder, "cpu")
            while not trial.finished:
                trial.advance()
            shape = [Curves.from_history(rows) for rows in (trial.history, trial.log)]
        curves, log = (replace(item, values=random.random(item.values.shape)) for item in shape)
        record = TrialRecord(plan, "done", curves, log=log)
        store.write_record(record)
        pending.finish(record)


def measure(code: str, folder: Path) -> tuple[float, float]:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", code, str(folder)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the report failed")
    return time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--fill", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fill:
        fill(Path(options.fill[0]), options.fill[1], options.trials[0])
        return
    for kind in ("grid", "search"):
        for trials in options.trials:
            with tempfile.TemporaryDirectory() as scratch:
                # In a process of its own, since a child's peak memory starts from its parent's.
                subprocess.run([sys.executable, __file__, "--fill", scratch, kind, "--trials", str(trials)], check=True)
                row: dict[str, Any] = {"run": kind, "trials": len(list(Path(scratch).glob("store/results/*")))}
                for name, code in JOBS.items():
                    seconds, megabytes = zip(
                        *(measure(code, Path(scratch)) for _ in range(options.repeats)), strict=True
                    )
                    row[name] = f"{statistics.median(seconds):.1f} s, {statistics.median(megabytes):.0f} MB"
                print("; ".join(f"{key}: {value}" for key, value in row.items()), flush=True)


if __name__ == "__main__":
    main()

"""How many trials a second the driver can schedule and record, on 64 simulated slots.

python benchmarks/scheduling.py [--slots 64] [--trials 1500]

The driver is the real one: pending trials, store, progress and Tune. Only the trials sleep. The workers share
this machine's cores with it, so its own CPU time for each trial is given too. It needs 12 GB of memory.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import sleeper

import shiftsweep
from shiftsweep.results.store.records import TrialRecord
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.executors.driver import run_source
from shiftsweep.sweeps.executors.on_ray import tuning
from shiftsweep.sweeps.schedule.listeners.listener import Listener


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=64)
    parser.add_argument("--trials", type=int, default=1500)
    options = parser.parse_args()
    if options.trials < 4 * options.slots:
        parser.error("--trials must be at least four times --slots, as the first half and the tail are not timed")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    # Started all at once on a few cores, the workers would miss Ray's deadline and be started again without end.
    os.environ.update(
        RAY_worker_maximum_startup_concurrency="4",
        RAY_worker_register_timeout_seconds="900",
        RAY_enable_worker_prestart="0",
        RAY_prestart_worker_first_driver="0",
    )
    # The clock and the driver's CPU time, by the number of trials that had ended.
    marks: dict[int, tuple[float, float]] = {}

    class Marker(Listener):
        def trial_ended(self, record: TrialRecord) -> None:
            marks[len(marks) + 1] = time.perf_counter(), time.process_time()

    spec = open_spec({"data": "colored_digits", "methods": ["erm"], "seeds": options.trials})
    with (
        tempfile.TemporaryDirectory() as folder,
        shiftsweep.local_ray(options.slots, 0),
        mock.patch.object(tuning, "SweepTrainable", sleeper.Sleeper),
    ):
        finished = run_source(spec, folder, None, None, quiet=True, listeners=[Marker()], report=False)
    if not finished.ok:
        raise SystemExit(f"the sweep failed: {finished.failures()}")
    # The second half, when all workers have started, and without the tail.
    first, last = options.trials // 2, options.trials - options.slots
    wall, cpu = ((end - start) / (last - first) for start, end in zip(marks[first], marks[last], strict=True))
    print(f"{1 / wall:.1f} trials a second, of the {options.slots / sleeper.SECONDS:.0f} that the slots allow")
    print(f"{1000 * cpu:.1f} ms of the driver's CPU for each, so at most {1 / cpu:.0f} a second on a core of its own")


if __name__ == "__main__":
    main()

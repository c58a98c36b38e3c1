"""Put seeded faults in the way of real sweeps, and compare their tables with those of undisturbed ones.

clusters/isolated python benchmarks/faults.py [--runs 0 1 2 3 4 5] [--outage 2 20] [--out FILE]

A run's number is its seed, and decides its kind of sweep and of storage. The seed fixes the order of the faults and the
waits between them. Where in a trial each one lands depends on the machine.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import yaml
from fault_rig import HEAD, Rig
from fault_tables import differences

import shiftsweep

_COMMON = {"checkpoints": {"every_seconds": 1}}
_TRAINING = _COMMON | {
    "data": {"name": "colored_digits", "train_size": 200, "train_agreement": [0.6, 0.5], "label_noise": 0.0},
    "model": "fault_plugins:SlowMLP",
    "train": {"schedule": "early_freeze", "steps": 50, "eval_every": 10, "lr": 0.01, "keep": 0.3},
}
_SPACE = {"keep": {"log": [0.05, 0.9]}, "penalty_weight": {"log": [1, 1e4]}}
_SEARCH = {"trials": 80, "prune": "median", "space": _SPACE}
SPECS: dict[str, dict[str, Any]] = {
    "grid": _TRAINING | {"methods": ["irm", "sparse_irm"], "grid": {"penalty_weight": [10, 1000]}, "seeds": 20},
    "search": _TRAINING | {"methods": ["sparse_irm"], "seeds": 3, "search": _SEARCH},
    "ridge tree": _COMMON
    | {"problem": "fault_plugins:SlowTree", "ridge": {"rides": 8}, "methods": ["ridge_rider"], "seeds": 80},
}
# The faults of one run, by its storage. Those that end the driver take the longest to recover from.
FAULTS = {
    "disk": Counter(worker=12, hang=7, node=5, driver=5, disk=4),
    "S3": Counter(worker=10, hang=6, node=4, driver=4, outage=10),
}
_MAX_WAIT_SECONDS = 900
_RESULT = re.compile(": (?:done|pruned) in ")


class Sweep:
    """One run folder, and whoever runs the same command again each time that it ends before the work is done."""

    def __init__(self, rig: Rig, spec: dict[str, Any], out: str, folder: Path) -> None:
        self.rig, self.out, self.folder = rig, out, folder
        self.starts = 0
        (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
        self.start()

    def start(self) -> None:
        self.starts += 1
        command = [sys.executable, "-m", "shiftsweep", "run", "spec.yaml", "--out", self.out, "--address", HEAD]
        # It rises, or a trial that was only slow on a busy machine would time out for ever.
        command += ["--set", f"limits.trial_seconds={12 + self.starts}"]
        with (self.folder / "log").open("ab") as log:
            self.driver = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def wait(self, condition: Callable[[], object]) -> bool:
        """False if the sweep is done first."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while (status := self.driver.poll()) != 0:
            if status is not None:
                self.start()
            elif condition():
                return True
            if time.monotonic() > deadline:
                sys.exit(f"{self.out} is stuck:\n{self.log()[-3000:]}")
            time.sleep(0.1)
        return False

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def wait_for_a_result(self) -> bool:
        before = len(_RESULT.findall(self.log()))
        return self.wait(lambda: len(_RESULT.findall(self.log())) > before)


def kill_driver(sweep: Sweep) -> bool:
    sweep.driver.kill()
    return sweep.driver.wait() < 0


def kill_worker(sweep: Sweep) -> bool:
    def kill() -> bool:
        with suppress(psutil.Error, IndexError):
            sweep.rig.workers()[0].kill()
            return True
        return False

    return sweep.wait(kill)


def kill_node(sweep: Sweep) -> bool:
    is_busy = sweep.wait(sweep.rig.workers)
    sweep.rig.replace_node()
    return is_busy


def hang(sweep: Sweep) -> bool:
    (sweep.folder / "hung").unlink(missing_ok=True)
    (sweep.folder / "hang").touch()
    return sweep.wait((sweep.folder / "hung").exists)


def fill_disk(sweep: Sweep) -> bool:
    sweep.rig.fill_disk()
    status = sweep.driver.wait(_MAX_WAIT_SECONDS)
    sweep.rig.free_disk()
    return status != 0


def cut_storage(sweep: Sweep, seconds: float, status: int | None) -> bool:
    sweep.rig.relay.cut(status)
    time.sleep(seconds)
    sweep.rig.relay.mend()
    return sweep.driver.poll() != 0


def torment(sweep: Sweep, planned: Counter[str], outage: list[float], chance: random.Random) -> Counter[str]:
    """Each fault follows a new result, so the sweep may still be recovering from the one before."""
    faults: dict[str, Callable[[Sweep], bool]] = {
        "driver": kill_driver,
        "worker": kill_worker,
        "node": kill_node,
        "hang": hang,
        "disk": fill_disk,
        "outage": lambda _: cut_storage(sweep, chance.uniform(*outage), chance.choice([None, 500, 503])),
    }
    made: Counter[str] = Counter()
    for name in chance.sample([*planned.elements()], planned.total()):
        if not sweep.wait_for_a_result():
            break
        time.sleep(chance.uniform(0, 1))
        made[name] += faults[name](sweep)
    sweep.wait(lambda: False)
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, nargs="+", default=range(6))
    parser.add_argument("--outage", type=float, nargs=2, default=[2, 20], help="its least and most seconds")
    parser.add_argument("--out", type=Path, help="a CSV file, to which each run adds its row")
    options = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="faults-"))
    print(f"The sweeps' logs are in {root}", flush=True)
    rig, undisturbed, rows = Rig(root), {}, []

    def start(name: str, kind: str, storage: str) -> Sweep:
        (folder := root / name).mkdir()
        return Sweep(rig, SPECS[kind], f"s3://lab/{name}" if storage == "S3" else str(rig.disk / name), folder)

    for number in options.runs:
        kind, storage = [*SPECS][number % 3], ("disk", "S3")[number % 2]
        if kind not in undisturbed:
            (calm := start(f"calm-{number}", kind, "disk")).wait(lambda: False)
            undisturbed[kind] = shiftsweep.load(calm.out, from_tables=True)
        started, sweep = time.monotonic(), start(f"run-{number}", kind, storage)
        made = torment(sweep, FAULTS[storage], options.outage, random.Random(number))
        different = differences(shiftsweep.load(sweep.out, from_tables=True), undisturbed[kind])
        row = {"run": number, "sweep": kind, "storage": storage, "faults": made.total()}
        row |= {name: made[name] for name in ("driver", "worker", "node", "hang", "outage", "disk")}
        row |= {"timeouts": sweep.log().count(": timed out"), "starts": sweep.starts}
        row |= {"tracebacks": sweep.log().count("Traceback (")}
        rows.append(row | {"equal": not different, "seconds": round(time.monotonic() - started)})
        print(rows[-1], *different, flush=True)
        if options.out:
            pd.DataFrame(rows[-1:]).to_csv(options.out, mode="a", header=not options.out.exists(), index=False)
    table = pd.DataFrame(rows)
    print(f"{table.faults[table.equal].sum()} of {table.faults.sum()} faults left the tables as they would have been")
    sys.exit(int(not table.equal.all()))


if __name__ == "__main__":
    main()

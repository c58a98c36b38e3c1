"""Kill a sweep's drivers and workers at random, and compare the result with an unbroken run.

python benchmarks/kills.py [--kills 20] [--seed 0]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import yaml

GRID: dict[str, Any] = {
    "data": {"name": "colored_digits", "train_size": 2000},
    "train": {"steps": 600, "lr": 3e-3, "keep": 0.3},
    "methods": ["irm", "sparse_irm"],
    "grid": {"width": [64]},
    "seeds": 12,
    "checkpoints": {"every_seconds": 0.3},
}
SEARCH = GRID | {
    "methods": ["sparse_irm"],
    "seeds": 3,
    "search": {"trials": 24, "space": {"keep": {"log": [0.05, 0.9]}, "penalty_weight": {"log": [1e2, 1e5]}}},
}


def start(spec: Path, out: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "shiftsweep", "run", str(spec), "--out", str(out)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def workers(driver: subprocess.Popen[bytes]) -> list[psutil.Process]:
    found = []
    for child in psutil.Process(driver.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "Trainable" in " ".join(child.cmdline()):
                found.append(child)
    return found


def results(out: Path) -> set[tuple[str, int, int]]:
    return {(path.stem, path.stat().st_ino, path.stat().st_mtime_ns) for path in out.glob("store/results/*.json")}


def torment(spec: Path, out: Path, kills: int, chance: random.Random) -> tuple[Counter[str], int]:
    """Returns the kills by target, and how many finished trials were written again."""
    targets = (["driver", "worker"] * kills)[:kills]
    chance.shuffle(targets)
    made: Counter[str] = Counter()
    seen: set[tuple[str, int, int]] = set()
    driver = start(spec, out)
    for target in targets:
        while driver.poll() is None and not workers(driver):
            time.sleep(0.1)
        time.sleep(chance.uniform(0, 6))
        while driver.poll() is None and not (victims := workers(driver)):
            time.sleep(0.1)
        if driver.poll() is not None:
            break
        seen |= results(out)
        made[target] += 1
        if target == "worker":
            chance.choice(victims).kill()
        else:
            driver.kill()
            driver.wait()
            driver = start(spec, out)
    if driver.wait():
        sys.exit(f"the last driver exited with status {driver.returncode}")
    return made, len(seen - results(out))


def table(out: Path, name: str) -> pd.DataFrame:
    return pd.read_parquet(out / f"{name}.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="shared between the grid and the search")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, rows = random.Random(options.seed), {}
    for name, spec, kills in (("grid", GRID, options.kills // 2), ("search", SEARCH, (options.kills + 1) // 2)):
        with tempfile.TemporaryDirectory() as scratch:
            path, whole, killed = (Path(scratch) / part for part in ("spec.yaml", "whole", "killed"))
            path.write_text(yaml.safe_dump(spec))
            if start(path, whole).wait():
                sys.exit("the unbroken run failed")
            made, repeated = torment(path, killed, kills, chance)
            trials, metrics = table(killed, "trials"), table(killed, "metrics")
            compared = ["metrics", "summary"] + ["proposals"] * (name == "search")
            rows[name] = {
                "drivers killed": made["driver"],
                "workers killed": made["worker"],
                "trials": len(trials),
                "trials of the unbroken run": len(table(whole, "trials")),
                "pruned": int((trials["status"] == "pruned").sum()),
                "resumed from a checkpoint": int((trials["resumed_from"] > 0).sum()),
                "finished trials run again": repeated,
                "duplicate rows": int(metrics.duplicated(list(metrics.columns[:-1])).sum()),
                "tables equal": all(table(killed, part).equals(table(whole, part)) for part in compared),
            }
    print(pd.DataFrame(rows).to_string())
    faults = [
        row["finished trials run again"] or row["duplicate rows"] or not row["tables equal"] for row in rows.values()
    ]
    sys.exit(int(any(faults)))


if __name__ == "__main__":
    main()

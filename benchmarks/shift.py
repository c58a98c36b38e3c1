"""The cost of `shiftsweep shift`, its false alarms and its power. docs/results.md has the results.

python benchmarks/shift.py scale [--out FILE.csv]
python benchmarks/shift.py alarms [--seeds 10] [--rows 1000] [--out FILE.csv]
python benchmarks/shift.py power [--seeds 10] [--rows 1000] [--out FILE.csv]
"""

import argparse
import csv
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from planted import planted_table
from planted_shifts import shifted_table

import shiftsweep

Rows = Iterator[tuple[object, ...]]

# Rows, sites, input columns (about a quarter are categories) and the task. The last two are at the limits.
SIZES = [
    (10_000, 4, 20, "binary"),
    (100_000, 4, 20, "binary"),
    (1_000_000, 4, 20, "binary"),
    (100_000, 20, 60, "regression"),
    (100_000, 10, 60, "10 classes"),
]
# What may be reported without being wrong.
TRUE_DIFFERENCES = {"none": set(), "inputs": {"inputs", "rate"}}
RIGHT_ANSWERS = {
    ("inputs", "binary"): ([], "boosted_trees"),
    ("inputs", "regression"): ([], "boosted_trees"),
    ("rate", "binary"): ([], "adapt_prior"),
    ("rate", "multiclass"): ([], "adapt_prior"),
    ("level", "binary"): ([], "local_labels"),
    ("level", "regression"): ([], "local_labels"),
    ("strength", "binary"): (["b"], "local_labels"),
    ("strength", "regression"): (["b"], "local_labels"),
    ("reversal", "binary"): (["b"], "invariant"),
    ("reversal", "regression"): (["b"], "invariant"),
    ("shortcut", "binary"): (["shortcut_1", "shortcut_2"], "invariant"),
}


def write_table(path: str, rows: int, sites: int, columns: int, task: str) -> None:
    table = shifted_table(
        "reversal", "binary" if task == "binary" else "regression", rows // sites, 0, sites, columns - 4
    )
    if task == "10 classes":
        table["y"] = (table["y"].rank(method="first") - 1) * 10 // len(table)
    for name in table.filter(like="noise").columns[1::4]:
        table[name] = "k" + (4 * table[name]).round().astype(int).astype(str)
    # So that every site's inputs differ, which is the slowest case.
    table["noise_0"] += table["site"].factorize()[0] % 2
    table.to_csv(path, index=False)


def scale() -> Rows:
    yield "rows", "sites", "columns", "target", "wall_seconds", "cpu_seconds", "peak_mb"
    for size in SIZES:
        with TemporaryDirectory() as folder:
            path = str(Path(folder, "table.csv"))
            # In a process of its own, since a child's peak memory starts at that of its parent.
            writing = f"import shift; shift.write_table(*{(path, *size)!r})"
            subprocess.run([sys.executable, "-c", writing], cwd=Path(__file__).parent, check=True)
            command = [sys.executable, "-m", "shiftsweep", "shift", path, "--target", "y", "--env", "site"]
            start, process = time.monotonic(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            seconds = (time.monotonic() - start, usage.ru_utime + usage.ru_stime)
            yield *size, *map(round, seconds), round(usage.ru_maxrss / 1024)


def explain(kind: str, task: str, rows: int, seed: int) -> "shiftsweep.Shift":
    if kind == "shortcut":
        return shiftsweep.shift(planted_table(rows, seed), "ill", env="site", seed=seed)
    return shiftsweep.shift(shifted_table(kind, task, rows, seed), "y", env="site", seed=seed)


def alarms(rows: int, seeds: range) -> Rows:
    yield "shift", "target", "rows_per_site", "seeds", "any_false_finding", "column_named", "wrong_method"
    for kind, allowed in TRUE_DIFFERENCES.items():
        for task in ("binary", "multiclass", "regression"):
            found = [explain(kind, task, rows, seed) for seed in seeds]
            counts = (
                sum(bool(set(item.differences) - allowed) for item in found),
                sum(bool(item.unstable_columns) for item in found),
                sum(item.method != "boosted_trees" for item in found),
            )
            yield kind, task, rows, len(seeds), *counts


def power(rows: int, seeds: range) -> Rows:
    yield "shift", "target", "rows_per_site", "seeds", "found", "right_columns", "right_method"
    for (kind, task), (columns, method) in RIGHT_ANSWERS.items():
        found = [explain(kind, task, rows, seed) for seed in seeds]
        difference = kind if kind in ("inputs", "rate") else "relation"
        counts = (
            sum(difference in item.differences for item in found),
            sum(sorted(item.unstable_columns) == columns for item in found),
            sum(item.method == method for item in found),
        )
        yield kind, task, rows, len(seeds), *counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["scale", "alarms", "power"])
    parser.add_argument("--rows", type=int, default=1000, help="in each site")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--out", default=os.devnull, help="a CSV file for the table")
    given = parser.parse_args()
    chosen = range(given.first_seed, given.first_seed + given.seeds)
    lines = scale() if given.part == "scale" else (alarms if given.part == "alarms" else power)(given.rows, chosen)
    with Path(given.out).open("w", newline="") as file:
        for cells in lines:
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
            csv.writer(file, lineterminator="\n").writerow(cells)

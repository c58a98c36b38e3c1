"""The inference of groups: its false alarms, its power and its cost. docs/results.md has the results.

python benchmarks/inferred_groups.py alarms [--seeds 200] [--out FILE.csv]
python benchmarks/inferred_groups.py power [--seeds 20] [--out FILE.csv]
python benchmarks/inferred_groups.py images [--seeds 3] [--out FILE.csv]
python benchmarks/inferred_groups.py scale [--out FILE.csv]
python benchmarks/inferred_groups.py share [--out FILE.csv]
"""

import argparse
import csv
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from planted import planted_table
from simulated_sites import TASKS, as_splits, shortcut_table, stable_table

import shiftsweep
from shiftsweep.core import Splits
from shiftsweep.core.datasets import DATASETS
from shiftsweep.core.groups.inference import infer_groups
from shiftsweep.core.groups.inferred import InferredGroups, with_groups

Rows = Iterator[tuple[object, ...]]
# Data, and for each of its shortcuts the class that it names in the training rows.
Planted = tuple[Splits, list[torch.Tensor]]

FADING, OTHER = (0.95, 0.8, 0.65), (0.7, 0.95, 0.8)


def planted(rows_per_site: int, seed: int) -> Planted:
    table = planted_table(rows_per_site, seed).query("site != 'west'")
    sites = [
        (rows.drop(columns=["site", "ill"]).to_numpy(), rows.ill.to_numpy(), None) for _, rows in table.groupby("site")
    ]
    splits = as_splits(TASKS["binary"], sites)
    return splits, [torch.cat([env.inputs[:][:, -2:].sum(dim=1) > 0 for env in splits.train.values()]).long()]


def marked(distance: float, seed: int) -> Planted:
    """A column of noise is higher by that many standard deviations at each site."""
    splits, named = shortcut_table("binary", 1000, seed, FADING)
    for place, name in enumerate(splits.train):
        for split in (splits.train, splits.val):
            split[name].inputs[:][:, 3 + place] += distance
    return splits, named


def gradual(slopes: tuple[float, ...], seed: int) -> Planted:
    """The last column follows the class by another slope at each site. Its values have no gap to cut in."""
    random, sites = np.random.default_rng(seed), []
    for slope in slopes:
        targets = random.integers(2, size=3000)
        sites.append(
            (random.normal(size=(3000, 8)) + np.outer(2 * targets - 1, [0.5, 0.5, *[0] * 5, slope]), targets, None)
        )
    splits = as_splits(TASKS["binary"], sites)
    return splits, [torch.cat([env.inputs[:][:, -1] > 0 for env in splits.train.values()]).long()]


def image_set(name: str, seed: int) -> Planted:
    splits = DATASETS[name]().build(seed, None)
    return splits, [torch.cat([cue for env in splits.train.values() if (cue := env.offered_attributes) is not None])]


TABLES: dict[str, Callable[[int], Planted]] = {
    "planted, 2000 rows a site": lambda seed: planted(2000, seed),
    "planted, 400 rows a site": lambda seed: planted(400, seed),
    "planted, 200 rows a site": lambda seed: planted(200, seed),
    "four classes": lambda seed: shortcut_table("multiclass", 1000, seed, FADING),
    "regression": lambda seed: shortcut_table("regression", 1000, seed, FADING),
    "a class of 4%": lambda seed: shortcut_table("binary", 1000, seed, FADING, rate=0.04),
    "500 columns of noise": lambda seed: shortcut_table("binary", 1000, seed, FADING, noise=500),
    "200 sites of 30 rows": lambda seed: shortcut_table("binary", 30, seed, tuple(np.linspace(0.65, 0.95, 200))),
    "two shortcuts that fade together": lambda seed: shortcut_table("binary", 1000, seed, FADING, FADING),
    "two shortcuts that fade apart": lambda seed: shortcut_table("binary", 1000, seed, FADING, OTHER),
    "a shortcut with no gap": lambda seed: gradual((1.5, 1, 0.3), seed),
    "90% and 80% at two sites": lambda seed: shortcut_table("binary", 1000, seed, (0.9, 0.8)),
    "90% and 85% at two sites": lambda seed: shortcut_table("binary", 1000, seed, (0.9, 0.85)),
    "90% at all sites": lambda seed: shortcut_table("binary", 1000, seed, (0.9, 0.9, 0.9)),
    "sites marked by 2 deviations": lambda seed: marked(2, seed),
    "sites marked by 4 deviations": lambda seed: marked(4, seed),
}
IMAGES = ("colored_digits", "colored_mnist", "full_colored_mnist", "cifar_mnist")


def alarms(seeds: range) -> Rows:
    """Every second table is shifted, and the tasks take turns."""
    yield "shift", "tables", "alarms"
    found: dict[str, list[bool]] = {}
    for seed in seeds:
        shift = ("inputs", "rates", "both")[seed // 6 % 3] if seed % 2 else "none"
        splits = stable_table(list(TASKS)[seed % 3], shift, seed)
        found.setdefault(shift, []).append(infer_groups(splits, seed).shortcuts > 0)
    yield from ((shift, len(raised), sum(raised)) for shift, raised in found.items())


def power(cases: dict[str, Callable[[int], Planted]], seeds: range) -> Rows:
    """`agreement` is the share of the rows in which a found shortcut points as the nearest planted one does."""
    yield "data", "seeds", "found", "found_second", "agreement", "cpu_seconds"
    for name, build in cases.items():
        counts, agreements, seconds = [], [], 0.0
        for seed in seeds:
            (splits, named), start = build(seed), time.process_time()
            groups = infer_groups(splits, seed)
            seconds += time.process_time() - start
            counts.append(groups.shortcuts)
            for pointed in torch.cat(list(groups.train.values())).T:
                agreements.append(max(float((pointed == cue).float().mean()) for cue in named))
        agreement = round(float(np.mean(agreements)), 4) if agreements else ""
        yield name, len(seeds), len(seeds) - counts.count(0), counts.count(2), agreement, round(seconds / len(seeds), 2)


def scale() -> Rows:
    yield "rows", "columns", "shortcuts", "cpu_seconds"
    for rows in (1000, 10_000, 40_000, 100_000, 300_000, 1_000_000):
        splits, start = shortcut_table("binary", rows // 4, 0, (*FADING, 0.9), noise=95)[0], time.process_time()
        groups = infer_groups(splits, 0)
        with_groups(splits, groups)
        yield rows, splits.input_shape[0], groups.shortcuts, round(time.process_time() - start, 2)


def share() -> Rows:
    """Of a default `compare` in one process, which holds out each of the planted table's sites in turn."""
    seconds = []

    def timed(splits: Splits, seed: int) -> InferredGroups:
        start, groups = time.process_time(), infer_groups(splits, seed)
        seconds.append(time.process_time() - start)
        return groups

    start = time.process_time()
    with TemporaryDirectory() as folder, patch("shiftsweep.sweeps.worker.group_cache.infer_groups", timed):
        shiftsweep.compare(planted_table(2000, 0), "ill", env="site", out=Path(folder, "run"), quiet=True, ray=False)
    yield "inferences", "their_cpu_seconds", "all_cpu_seconds"
    yield len(seconds), round(sum(seconds), 1), round(time.process_time() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["alarms", "power", "images", "scale", "share"])
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--out", default=os.devnull, help="a CSV file for the table")
    given = parser.parse_args()
    torch.set_num_threads(1)
    count = given.seeds or {"alarms": 200, "power": 20}.get(given.part, 3)
    chosen = range(given.first_seed, given.first_seed + count)
    images: dict[str, Callable[[int], Planted]] = {name: partial(image_set, name) for name in IMAGES}
    parts = {
        "alarms": alarms(chosen),
        "power": power(TABLES, chosen),
        "images": power(images, chosen),
        "scale": scale(),
        "share": share(),
    }
    with Path(given.out).open("w", newline="") as file:
        for cells in parts[given.part]:
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
            csv.writer(file, lineterminator="\n").writerow(cells)

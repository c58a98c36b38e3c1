"""What `compare` stores and how long it takes at 20 sites and at 200, with the same number of rows.

python benchmarks/many_sites.py [--rows 6000] [--whole]
python benchmarks/many_sites.py --scores [--sites 200] [--seeds 0 1 2] [--methods linear]

It runs in one process, from planning to the report. To be quick, it has one seed, no inner trials and the METHODS
below, each with its default settings; `--whole` runs all that `compare` does. `--scores` instead sets the mean held-out
scores in folds beside those of holding out each site alone.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import shiftsweep
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.executors.driver import run_source

FEW, MANY = 20, 200
METHODS = ["linear", "irm"]


def sites_table(sites: int, rows: int, seed: int, shortcut: bool = False) -> pd.DataFrame:
    """The sites differ in size, in their inputs and in their rate of illness. Three of eight columns are causes.

    A `shortcut` agrees with the target in 50% to 98% of a site's rows.
    """
    random = np.random.default_rng(seed)
    shares = random.lognormal(0, 0.5, sites)
    site = np.repeat(np.arange(sites), 5 + random.multinomial(rows - 5 * sites, shares / shares.sum()))
    x = random.normal(size=(rows, 8)) + random.normal(0, 0.3, (sites, 8))[site]
    logits = 1.2 * x[:, 0] - x[:, 1] + 0.8 * x[:, 0] * x[:, 2] + random.normal(0, 0.4, sites)[site]
    table = pd.DataFrame(x, columns=[f"x{number}" for number in range(8)])
    table["ill"] = (logits + random.logistic(size=rows) > 0).astype(int)
    if shortcut:
        agrees = random.random(rows) < random.uniform(0.5, 0.98, sites)[site]
        table["x7"] = np.where(agrees == table["ill"], 1, -1) + 0.5 * random.normal(size=rows)
    return table.round(4).assign(site=[f"site {number:03}" for number in site])


def compare(table: pd.DataFrame, folder: Path, **options: Any) -> Any:
    return shiftsweep.compare(table, "ill", env="site", out=folder, ray=False, quiet=True, **options)


def growth(rows: int, is_whole: bool, scratch: Path) -> None:
    options = {} if is_whole else {"methods": METHODS, "overrides": {"seeds": [0], "nested": False}}
    # So that neither size pays for the imports.
    first = {"seeds": [0], "nested": False, "train.steps": 20}
    compare(sites_table(3, 300, 0), scratch / "first", methods=METHODS, test_env="site 000", overrides=first)
    found = {}
    for sites in (FEW, MANY):
        started = time.process_time()
        run = compare(sites_table(sites, rows, 0), scratch / str(sites), **options)
        seconds = time.process_time() - started
        size = sum(path.stat().st_size for path in run.folder.rglob("*") if path.is_file())
        found[sites] = np.array([size, seconds])
        print(f"{sites} sites: {len(run.trials)} trials, {size / 1e6:.1f} MB, {seconds:.1f} CPU-seconds", flush=True)
    size, seconds = found[MANY] / found[FEW]
    print(f"From {FEW} sites to {MANY}: {size:.1f} times the bytes, and {seconds:.1f} times the time")


def scores(sites: int, rows: int, seeds: list[int], methods: list[str], scratch: Path) -> None:
    table, overrides = sites_table(sites, rows, seeds[0]), {"seeds": seeds, "nested": False, "groups": None}
    # With a fold for each site, the trials have the same rows as under `each`, and are scored faster.
    for test_env in ("10 folds", f"{sites} folds"):
        options = {"out": scratch / test_env, "test_env": test_env, "methods": methods, "overrides": overrides}
        source, folder = plan_comparison(table, "ill", env="site", **options)
        found = run_source(source, folder, None, None, True, ray=False, report=False).scores()
        for row in found[(found.env == "(mean)") & found.metric.isin(["accuracy", "log_loss", "auroc"])].itertuples():
            print(f"{sites} sites, {test_env}, {row.method}, {row.metric}: {row.mean:.4f} ± {row.stderr:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=6000)
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--scores", action="store_true")
    parser.add_argument("--sites", type=int, default=MANY, help="for --scores")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="for --scores")
    parser.add_argument("--methods", nargs="+", default=["linear"], help="for --scores")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.scores:
            scores(options.sites, options.rows, options.seeds, options.methods, Path(scratch))
        else:
            growth(options.rows, options.whole, Path(scratch))


if __name__ == "__main__":
    main()

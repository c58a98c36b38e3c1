"""Which columns `stable_columns` keeps, its accuracy at a new site, and its time.

python benchmarks/stable_columns.py FOLDER [--seeds 0 1 2] [--out benchmarks/results/stable-columns.csv]

FOLDER has the light tunnel's d_spur_train.csv and d_spur_test.csv. Each seed draws its own rows.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from light_tunnel import read
from planted import CAUSES, planted_table

from shiftsweep.core import MLP, Environment, Splits, Task, Trial, make_recipe


def widened(table: pd.DataFrame, copies: int, seed: int) -> pd.DataFrame:
    """To 1,000 columns, with noise and with noisy `copies` of the shortcut."""
    added = np.random.default_rng([seed, 1]).normal(size=(len(table), 988))
    added[:, :copies] += np.sign(table.shortcut_1 + table.shortcut_2).to_numpy()[:, None]
    names = [f"{'shortcut' if number < copies else 'noise'}_{number + 10}" for number in range(988)]
    return pd.concat([table, pd.DataFrame(added, columns=names)], axis=1)


def cases(folder: Path, seed: int) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """The name, the training table and the test table."""
    train, test = (read(folder, part).rename(columns={"Y": "ill", "E": "site"}) for part in ("train", "test"))
    for rows in (2000, 10_000):
        yield f"light tunnel, {rows} rows", train.groupby("site").sample(rows, random_state=seed), test
    tables = {f"planted, {rows} rows": planted_table(rows, seed) for rows in (400, 2000)}
    for copies in (0, 60):
        tables[f"1000 columns, {copies + 2} shortcuts"] = widened(planted_table(2000, seed), copies, seed)
    for name, table in tables.items():
        yield name, table[table.site != "west"], table[table.site == "west"]


def measure(train: pd.DataFrame, test: pd.DataFrame, seed: int) -> dict[str, Any]:
    columns = train.columns.drop(["ill", "site"])
    mean, spread = train[columns].mean(), train[columns].std()

    def by_site(table: pd.DataFrame) -> dict[str, Environment]:
        inputs, targets = ((table[columns] - mean) / spread).to_numpy("float32"), table.ill.to_numpy()
        sites = table.groupby("site").indices.items()
        return {str(site): Environment(torch.tensor(inputs[rows]), torch.tensor(targets[rows])) for site, rows in sites}

    held = train.groupby("site").sample(frac=0.2, random_state=seed)
    parts = {"train": by_site(train.drop(held.index)), "val": by_site(held), "test": by_site(test)}
    data, started = Splits(task=Task("binary"), columns=dict.fromkeys(columns, 1), **parts), time.process_time()
    metrics = Trial(MLP(), data, make_recipe("stable_columns"), seed=seed).advance()
    kept = {name for name in columns if metrics["column", name, "kept"]}
    return {
        "seconds": time.process_time() - started,
        "worst_accuracy": 100 * min(metrics["test", site, "accuracy"] for site in data.test),
        "kept_all_causes": kept >= set(CAUSES) or kept >= {"red", "green", "blue"},
        "kept_no_shortcut": not any(name.startswith("shortcut") or name in ("ir_3", "vis_3") for name in kept),
        "kept_columns": len(kept),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(10)))
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results/stable-columns.csv"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    scores = pd.DataFrame(
        {"table": name, "seed": seed} | measure(train, test, seed)
        for seed in options.seeds
        for name, train, test in cases(options.folder, seed)
    )
    scores.round(2).to_csv(options.out, index=False)
    by_table = scores.drop(columns="seed").groupby("table", sort=False)
    summary = by_table.mean().assign(seconds=by_table.seconds.median(), stderr=by_table.worst_accuracy.sem())
    print(summary.round(2).to_string())


if __name__ == "__main__":
    main()

"""`compare` with its defaults on fresh tables with a planted shortcut, as in docs/results.md.

python benchmarks/planted_tables.py [--rows 2000 400] [--tables 10] [--out runs/planted]

Each table has a seed of its own, which is also that of its trials, so `auto` chooses anew each time. The west, where
the shortcut is reversed, is held out.
"""

import argparse
from pathlib import Path

import pandas as pd
from planted import planted_table

import shiftsweep


def compare(rows: int, seed: int, out: Path) -> pd.DataFrame:
    options = {"env": "site", "test_env": "west", "overrides": {"seeds": [seed]}, "ray": False, "quiet": True}
    run = shiftsweep.compare(planted_table(rows, seed), "ill", out=out / f"{rows}-{seed}", **options)
    scores = run.scores().query("metric == 'accuracy' and env == 'west'")
    chosen = run.site_scores(None).chosen["west"]
    return scores[["method", "mean"]].rename(columns={"mean": "accuracy"}).assign(rows=rows, seed=seed, chosen=chosen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 400])
    parser.add_argument("--tables", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("runs/planted"))
    options = parser.parse_args()
    scores = pd.concat(compare(rows, seed, options.out) for rows in options.rows for seed in range(options.tables))
    scores.round(4).to_csv(options.out / "planted-tables.csv", index=False)
    print((100 * scores.groupby(["rows", "method"]).accuracy.agg(["mean", "sem", "min"])).round(1))
    print(scores.query("method == 'auto'").groupby("rows").chosen.value_counts())


if __name__ == "__main__":
    main()

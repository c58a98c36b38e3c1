"""`compare` on the light tunnel's training file, and each method's accuracy in the five test environments.

python benchmarks/light_tunnel.py FOLDER [--seeds 0 1 2] [--out runs/light-tunnel] [--leave-one-out]

FOLDER has d_spur_train.csv and d_spur_test.csv. Each seed is a comparison of its own, which trains on all six
environments. `auto` is what `export` ships, and the others are the stored trials. With --leave-one-out it holds out
each environment in turn, as `compare` does by default. That takes many times as long, and scores only `auto`.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import shiftsweep

INPUTS = ["red", "green", "blue", "ir_2", "vis_2", "ir_3", "vis_3"]


def read(folder: Path, part: str) -> pd.DataFrame:
    return pd.read_csv(folder / f"d_spur_{part}.csv", usecols=[*INPUTS, "Y", "E"])


def score_seed(folder: Path, out: Path, seed: int, leave_one_out: bool) -> list[dict[str, Any]]:
    options = {"train_on_all": not leave_one_out, "overrides": {"seeds": [seed]}, "ray": False, "quiet": True}
    run = shiftsweep.compare(read(folder, "train"), "Y", env="E", out=out / f"seed-{seed}", **options)
    test, scores = read(folder, "test"), []
    stored = {} if leave_one_out else {name: {"method": name, "seed": seed} for name in run.trials.method.unique()}
    for name, wanted in ({"auto": {}} | stored).items():
        model = out / f"seed-{seed}-{name}.safetensors"
        shipped = shiftsweep.export(run, model, force=True, **wanted)
        is_right = shiftsweep.predict(model, test[INPUTS])["prediction"].astype(int) == test.Y
        by_environment = 100 * is_right.groupby(test.E).mean()
        row = {"method": name, "seed": seed, "ships": shipped["method"], "worst": by_environment.min()}
        scores.append(row | by_environment.add_prefix("test_").to_dict())
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(10)))
    parser.add_argument("--out", type=Path, default=Path("runs/light-tunnel"))
    parser.add_argument("--leave-one-out", action="store_true")
    options = parser.parse_args()
    rows = [
        row for seed in options.seeds for row in score_seed(options.folder, options.out, seed, options.leave_one_out)
    ]
    scores = pd.DataFrame(rows)
    scores.round(2).to_csv(options.out / "light-tunnel.csv", index=False)
    print(scores.groupby("method", sort=False).worst.agg(["mean", "sem", "min"]).round(1).to_string())
    print("auto ships:", scores[scores.method == "auto"].ships.value_counts().to_dict())


if __name__ == "__main__":
    main()

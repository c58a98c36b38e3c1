"""Every built-in method with its defaults, on data with a planted shortcut and on the same data without one.

python benchmarks/defaults.py runs/defaults

It writes benchmarks/results/defaults.csv, and prints the figures behind docs/results.md.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

import shiftsweep
from shiftsweep.core import StepOutputs
from shiftsweep.core.algorithms.registry import METHODS

_COIN_TOSS = {"train_agreement": [0.5, 0.5], "shifted_agreement": 0.5, "test_agreement": 0.5}
DATA = {"shortcut": {"name": "colored_digits"}, "no shift": {"name": "colored_digits", **_COIN_TOSS}}


def risk_variance(step: StepOutputs) -> Tensor:
    """The penalty of `custom` and `sparse_custom`, which is REx's."""
    return step.risks.var(unbiased=False)


def spec(data: str) -> dict[str, Any]:
    common = {"model": {"width": 64}, "penalty": "defaults:risk_variance", "methods": list(METHODS), "seeds": 3}
    return {"data": DATA[data], **common}


def figures(run: shiftsweep.Run) -> pd.DataFrame:
    """For each method, the mean and the standard error of its worst accuracy, and the weights that it keeps."""
    summary = run.summary.query("rule == 'worst_env'").set_index(["metric", "method"])
    accuracy = 100 * summary.loc["worst_env_accuracy", ["mean", "stderr"]]
    return accuracy.assign(kept_weights=summary.loc["kept_weights", "mean"])


def markdown(found: pd.DataFrame) -> str:
    lines = ["| Method | With the shortcut | With no shift | Weights kept |", "| --- | --- | --- | --- |"]
    for method, kept in found.loc["shortcut", "kept_weights"].items():
        cells = ["{mean:.1f} ± {stderr:.1f}".format(**found.loc[data, method]) for data in DATA]
        lines.append(f"| `{method}` | {' | '.join(cells)} | {'' if pd.isna(kept) else f'{kept:,.0f}'} |")
    return "\n".join(lines)


if __name__ == "__main__":
    runs = {data: shiftsweep.run(spec(data), Path(sys.argv[1]) / data.replace(" ", "-")) for data in DATA}
    found = pd.concat({data: figures(run) for data, run in runs.items()}, names=["data"])
    found.round(2).to_csv(Path(__file__).parent / "results" / "defaults.csv")
    print(markdown(found))

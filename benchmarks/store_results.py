"""Keep a finished run's small tables in benchmarks/results: its summary, and a row for each seed.

python benchmarks/store_results.py runs/NAME
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import shiftsweep
from shiftsweep.results.analysis.summary import selected_step_for

RESULTS = Path(__file__).parent / "results"


def seed_rows(run: shiftsweep.Run) -> Iterator[dict[str, object]]:
    """The worst test environment's accuracy under the run's own rule, and the model's metrics at the last step."""
    rule = run.rules[0]
    for summary in run.summaries(rule):
        for seed, trial in summary.results.trials.items():
            curves = trial.curves
            last = dict(zip(curves.keys, curves.values[-1], strict=True))
            yield {
                "method": summary.results.cell.label,
                "width": trial.plan.config.model.settings["width"],
                "seed": seed,
                "accuracy": curves.merits("test")[selected_step_for(summary.results, seed, rule).row].min(),
                "mask_entropy": last.get(("model", "all", "mask_entropy")),
            } | {f"kept_{layer}": value for (_, layer, name), value in last.items() if name == "kept_fraction"}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    report = ["report", str(folder), "--format", "csv", "--out", str(RESULTS / f"{folder.name}.csv")]
    subprocess.run([sys.executable, "-m", "shiftsweep", *report], check=True)
    pd.DataFrame(seed_rows(shiftsweep.load(folder))).round(4).to_csv(RESULTS / f"{folder.name}-seeds.csv", index=False)

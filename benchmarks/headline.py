"""Draw the README's picture from benchmarks/results, with no training. docs/results.md has its figures.

python benchmarks/headline.py
"""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from shiftsweep.results.report.plots.canvas import BLUE, GREEN, ORANGE, plot_style

RESULTS = Path(__file__).parent / "results"
BARS = [("Ordinary training (ERM)", ORANGE), ("IRM", GREEN), ("shiftsweep's choice", BLUE)]


def accuracies() -> dict[str, pd.DataFrame]:
    """For each data set, the mean and standard error of each bar, in percent."""
    tunnel = pd.read_csv(RESULTS / "light-tunnel.csv").groupby("method")["worst"]
    planted = pd.read_csv(RESULTS / "planted-tables.csv").query("rows == 2000").groupby("method")["accuracy"]
    digits = pd.read_csv(RESULTS / "demo.csv").query(
        "width == 256 and rule == 'worst_group' and metric == 'worst_env_accuracy'"
    )
    return {
        "Sensor readings": tunnel.agg(["mean", "sem"]).loc[["erm", "irm", "auto"]],
        "A generated table": 100 * planted.agg(["mean", "sem"]).loc[["erm", "irm", "auto"]],
        "Coloured digits": 100 * digits.set_index("method").loc[["erm", "irm", "inferred"], ["mean", "stderr"]],
    }


def draw(path: Path) -> None:
    found = accuracies()
    with plot_style():
        figure = Figure(figsize=(6.6, 2.5), layout="constrained")
        panel = figure.subplots()
        for index, (label, color) in enumerate(BARS):
            means, errors = zip(*(scores.iloc[index] for scores in found.values()), strict=True)
            places = [place + 0.27 * (index - 1) for place in range(len(found))]
            panel.bar_label(panel.bar(places, means, 0.25, yerr=errors, color=color, label=label), fmt="%.0f")
        panel.set(ylabel="accuracy (%)", ylim=(0, 100), title="Where a designed shortcut is reversed")
        panel.set_xticks(range(len(found)), found)
        panel.xaxis.grid(False)
        figure.legend(loc="outside lower center", ncols=len(BARS))
        figure.savefig(path, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    draw(Path(__file__).parent.parent / "docs" / "images" / "headline.png")

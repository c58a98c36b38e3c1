"""Rebuild the tables and the figure of docs/reproduction.md from benchmarks/results, with no training.

python benchmarks/reproduction.py

After a new run, first: shiftsweep report runs/PRESET --format csv --out benchmarks/results/PRESET.csv
"""

import re
from pathlib import Path

import pandas as pd

from shiftsweep.results.plots.canvas import add_legend, panels, plot_style, series_style

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parent.parent / "docs" / "reproduction.md"

# For each kind of table: the published metric, and each column's title, rule and metric.
TABLES = {
    "accuracy": (
        "test_accuracy",
        [
            ("`test_peek`", "test_peek", "test_accuracy"),
            ("`worst_env`", "worst_env", "worst_env_accuracy"),
            ("`last`", "last", "worst_env_accuracy"),
            ("Flip rate", "worst_env", "flip_rate"),
        ],
    ),
    "probe": (
        "probe_accuracy",
        [(f"`{rule}`", rule, "probe_accuracy") for rule in ("test_peek", "worst_env", "last")]
        + [("Flip rate", "worst_env", "flip_rate")],
    ),
}
PLOTTED = {"ColoredMNIST 20k": ["cmnist-balanced"], "FullColoredMNIST 20k": ["full-cmnist", "full-cmnist-wide"]}
_BLOCK = re.compile(r"(<!-- (\w+) ([\w-]+) -->\n).*?(<!-- end -->)", re.S)


def published(run: str, metric: str) -> pd.Series:
    figures = pd.read_csv(RESULTS / "published.csv")
    return figures[(figures["run"] == run) & (figures["metric"] == metric)].set_index(["method", "width"])["percent"]


def table(kind: str, run: str) -> str:
    metric, columns = TABLES[kind]
    theirs = published(run, metric)
    lines = [["Method", "Width", "Published", *(title for title, _, _ in columns)], ["---"] * (3 + len(columns))]
    for (method, width), rows in pd.read_csv(RESULTS / f"{run}.csv").groupby(["method", "width"], sort=False):
        ours = 100 * rows.set_index(["rule", "metric"])[["mean", "stderr"]]
        cells = ["{:.1f} ± {:.1f}".format(*ours.loc[rule, name]) for _, rule, name in columns]
        figure = f"{theirs[method, width]:.1f}" if (method, width) in theirs else ""
        lines.append([f"`{method}`", str(width), figure, *cells])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def rebuilt_page() -> str:
    return _BLOCK.sub(lambda block: block[1] + table(block[2], block[3]) + block[4], PAGE.read_text(encoding="utf-8"))


def draw(path: Path) -> None:
    with plot_style():
        figure, axes = panels(len(PLOTTED), height=3.3)
        for panel, (title, runs) in zip(axes, PLOTTED.items(), strict=True):
            ours = pd.concat(pd.read_csv(RESULTS / f"{run}.csv") for run in runs)
            ours = ours.query("rule == 'worst_env' and metric == 'worst_env_accuracy'")
            theirs = pd.concat(published(run, "test_accuracy") for run in runs).sort_index()
            for index, method in enumerate(("sparse_irm", "irm", "mrm")):
                style, rows = series_style(index), ours[ours["method"] == method]
                if len(rows):
                    points = rows["width"] + 5 * (index - 1), 100 * rows["mean"], 100 * rows["stderr"]
                    panel.errorbar(*points, capsize=3, label=f"{method}, ours by worst_env", **style)
                if method in theirs:
                    label = f"{method}, published"
                    panel.plot(theirs[method], linestyle=":", markerfacecolor="white", label=label, **style)
            panel.set(title=title, xlabel="width", ylabel="test accuracy (%)", xticks=[160, 390, 640], ylim=(34, 72))
        add_legend(figure, axes)
        figure.savefig(path, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    PAGE.write_text(rebuilt_page(), encoding="utf-8")
    draw(PAGE.parent / "images" / "reproduction.png")

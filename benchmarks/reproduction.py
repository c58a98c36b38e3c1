"""Rebuild the tables and the figure of docs/reproduction.md from benchmarks/results, with no training.

python benchmarks/reproduction.py

After a new run, first: python benchmarks/store_results.py runs/NAME
"""

import re
from pathlib import Path

import pandas as pd
from scipy.stats import ttest_rel

from shiftsweep.results.report.plots.canvas import add_legend, panels, plot_style, series_style

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parent.parent / "docs" / "reproduction.md"

# Each column's title, rule and metric.
COLUMNS = [
    ("`test_peek`", "test_peek", "test/reversed/accuracy"),
    ("`worst_env`", "worst_env", "worst_env_accuracy"),
    ("`last`", "last", "worst_env_accuracy"),
    ("Flip rate", "worst_env", "flip_rate"),
]
PLOTTED = {"ColoredMNIST 20k": "cmnist-width", "FullColoredMNIST 20k": "full-cmnist"}
PAIRS = [("sparse_irm_rex", "irm_rex"), ("sparse_irm_rex", "irm"), ("irm_rex", "irm")]
Rows = list[list[str]]
_BLOCK = re.compile(r"(<!-- (\w+) ([\w-]+) -->\n).*?(<!-- end -->)", re.S)


def published(run: str) -> pd.Series:
    figures = pd.read_csv(RESULTS / "published.csv")
    return figures.query("run == @run and metric == 'test_accuracy'").set_index(["method", "width"])["percent"]


def accuracy_table(run: str) -> Rows:
    theirs = published(run)
    lines = [["Method", "Width", "Published", *(title for title, _, _ in COLUMNS)]]
    for (method, width), rows in pd.read_csv(RESULTS / f"{run}.csv").groupby(["method", "width"], sort=False):
        ours = 100 * rows.set_index(["rule", "metric"])[["mean", "stderr"]]
        cells = ["{:.1f} ± {:.1f}".format(*ours.loc[rule, name]) for _, rule, name in COLUMNS]
        figure = f"{theirs[method, width]:.1f}" if (method, width) in theirs else ""
        lines.append([f"`{method}`", str(width), figure, *cells])
    return lines


def paired_table(run: str) -> Rows:
    accuracy = 100 * pd.read_csv(RESULTS / f"{run}-seeds.csv").pivot_table("accuracy", ["width", "seed"], "method")
    lines = [["Comparison", "Width", "Mean difference", "95% interval", "Seeds ahead"]]
    for first, second in PAIRS:
        for width, rows in accuracy.groupby("width"):
            gaps, (low, high) = rows[first] - rows[second], ttest_rel(rows[first], rows[second]).confidence_interval()
            cells = [f"{gaps.mean():+.1f}", f"{low:+.1f} to {high:+.1f}", f"{(gaps > 0).sum()} of {len(gaps)}"]
            lines.append([f"`{first}` minus `{second}`", str(width), *cells])
    return lines


def markdown(kind: str, run: str) -> str:
    head, *body = {"accuracy": accuracy_table, "paired": paired_table}[kind](run)
    return "".join(f"| {' | '.join(line)} |\n" for line in (head, ["---"] * len(head), *body))


def rebuilt_page() -> str:
    return _BLOCK.sub(
        lambda block: block[1] + markdown(block[2], block[3]) + block[4], PAGE.read_text(encoding="utf-8")
    )


def draw(path: Path) -> None:
    with plot_style():
        figure, axes = panels(len(PLOTTED), height=3.3)
        for panel, (title, run) in zip(axes, PLOTTED.items(), strict=True):
            ours = pd.read_csv(RESULTS / f"{run}.csv")
            ours = ours.query("rule == 'worst_env' and metric == 'worst_env_accuracy'")
            theirs = published(run).sort_index()
            for index, method in enumerate(("sparse_irm", "irm", "mrm")):
                style, rows = series_style(index), ours[ours["method"] == method]
                if len(rows):
                    points = rows["width"] + 5 * (index - 1), 100 * rows["mean"], 100 * rows["stderr"]
                    panel.errorbar(*points, capsize=3, label=f"{method}, ours by worst_env", **style)
                if method in theirs:
                    label = f"{method}, published"
                    panel.plot(theirs[method], linestyle=":", markerfacecolor="white", label=label, **style)
            panel.set(title=title, xlabel="width", ylabel="test accuracy (%)", xticks=[160, 640], ylim=(34, 72))
        add_legend(figure, axes)
        figure.savefig(path, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    PAGE.write_text(rebuilt_page(), encoding="utf-8")
    draw(PAGE.parent / "images" / "reproduction.png")

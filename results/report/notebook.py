"""report.ipynb: short cells on the public tables, as the start of one's own analysis of one run or several."""

from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from shiftsweep.results.analysis.cells import is_site_axis
from shiftsweep.results.report.opening import open_with
from shiftsweep.results.report.run import Run
from shiftsweep.results.report.tables.schemas import METRICS, SUMMARY, TRIALS
from shiftsweep.results.report.tables.text_formats import markdown_paragraph

_SETUP = """\
%matplotlib inline
import matplotlib.pyplot as plt
import pandas as pd

import shiftsweep

pd.set_option("display.max_colwidth", None, "display.max_rows", 200, "display.html.use_mathjax", False)
plt.rcParams["text.parse_math"] = False  # A label may have a dollar sign."""
_LOAD = """\
runs = {name: shiftsweep.load(folder) for name, folder in folders.items()}
for name, run in runs.items():
    print(f"{name}: {run.finding()}")"""
_STACK = "{0} = pd.concat([run.{0}.assign(run=name) for name, run in runs.items()], ignore_index=True)"
_SCORES = """\
chosen = summary[(summary["rule"] == rule) & (summary["metric"] == metric)]
scores = chosen.set_index(["run", "method", *axes])[["mean", "stderr", "n_seeds", "note"]]
scores"""
_BARS = """\
if len(scores):
    shown = scores.iloc[:60][::-1]
    shown.plot.barh(y="mean", xerr="stderr", legend=False, xlabel=metric, figsize=(6, 1 + len(shown) / 4))"""
_CURVES = """\
rows = metrics[(metrics["split"] == split) & (metrics["metric"] == curve)]
rows = rows.merge(trials[trials["role"] == "reported"], on=["run", "trial_id"], suffixes=("", "_trial"))
for label, line in rows.groupby(lines, dropna=False):
    line.groupby("step")["value"].mean().plot(label=", ".join(map(str, label)), marker=".", ylabel=curve)
plt.legend(loc="upper left", bbox_to_anchor=(1, 1));"""
_COST = 'trials.groupby(["run", "method", "status"])["seconds"].agg(["count", "sum"])'
_PROPOSALS = 'proposals[proposals["winner"]].drop(columns="proposal").dropna(axis="columns", how="all")'
_RIDES = 'ridges.groupby(["run", "method", "stop_reason"]).agg(rides=("number", "count"), lowest_loss=("loss", "min"))'
_FIGURES = """\
for title, figure in merged.figures(rule).items():
    print(title)
    display(figure)"""


def render_notebook(run: Run, rule: str | None = None, in_run_folder: bool = False, against: str | None = None) -> str:
    found = open_with(run, rule)
    cells = [
        new_markdown_cell(f"# shiftsweep report\n\n{markdown_paragraph(found.text, found.command, found.shortcut)}")
    ]
    for text, *codes in _sections(run, run.require_rule(rule), in_run_folder, against):
        cells += [new_markdown_cell(f"## {text}"), *map(new_code_cell, codes)]
    for index, cell in enumerate(cells):
        cell["id"] = f"cell-{index}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return str(nbformat.writes(new_notebook(cells=cells, metadata={"kernelspec": kernel}))) + "\n"


def _sections(run: Run, rule: str, in_run_folder: bool, against: str | None) -> Iterator[tuple[str, ...]]:
    """Each has its text, and then its cells."""
    folders = {folder.resolve().name: str(folder.resolve()) for folder in run.folders}
    if len(folders) < len(run.folders):
        folders = {str(folder): str(folder.resolve()) for folder in run.folders}
    if in_run_folder and isinstance(run.folder, Path):  # The folder may move.
        folders = dict.fromkeys(folders, ".")
    yield (
        "The runs\n\nAdd further run folders here, and run all cells again. Work in a copy, since the sweep rewrites "
        "its own `report.ipynb`.",
        _SETUP,
        f"folders = {folders!r}\n{_LOAD}",
    )
    is_ridges, has_search = run.contents.plan.searches_ridges, any(results.cell.study for results in run.cells)
    tables = ["trials", "summary", "ridges" if is_ridges else "metrics", *(["proposals"] if has_search else [])]
    yield (
        "The tables\n\nThese are the run folders' Parquet tables, stacked, with a column `run`. Accuracies are "
        "fractions.",
        "\n".join(map(_STACK.format, tables)),
    )
    plan = run.contents.plan
    axes = [f"setting.{axis}" if axis in SUMMARY else axis for axis in plan.axes]
    yield (
        "Scores\n\nThe mean and its standard error over the seeds, at the step that the selection rule picks. "
        '`summary["rule"].unique()` and `summary["metric"].unique()` list the other choices.',
        f"rule, metric, axes = {rule!r}, {run.comparison(rule).headline.metric!r}, {axes!r}\n{_SCORES}",
        _BARS,
    )
    if is_ridges:
        yield "Rides\n\nHow they ended.", _RIDES
    else:
        settings = {name for cell in plan.cells for name in plan.columns.flatten(cell.config)} - {*TRIALS, *METRICS}
        lines = ["run", "method", *(axis for axis in axes if axis in settings and not is_site_axis(axis))]
        yield (
            "Training curves\n\nEach line is a mean over its trials and their environments.",
            f"split, curve, lines = 'val', 'loss', {lines!r}\n{_CURVES}",
        )
    if has_search:
        yield "The winners of the search", _PROPOSALS
    yield "Trials and their cost", _COST
    report = ["merged = shiftsweep.load(*folders.values())\nmerged.table(rule)", "merged.diagnoses"]
    if run.contents.attachments.card:
        scores = 'merged.scores(rule).pivot_table("mean", ["metric", "env"], "method", sort=False)'
        report.append(f"print(merged.verdict(rule))\n{scores}")
    if against is not None:
        report.append(f"merged.against({against!r}, rule)")
    yield "The report\n\nLoading several folders at once pools the seeds of equal configurations.", *report, _FIGURES

"""A rule's results as rows of text. The terminal, HTML, Markdown and LaTeX all show this one table."""

import math
import string
from dataclasses import dataclass

from shiftsweep.results.cells import format_setting
from shiftsweep.results.records import flat_settings
from shiftsweep.results.selection import RULES
from shiftsweep.results.summary import CellSummary, Estimate

METRIC_TITLES = {
    "test_accuracy": "test accuracy (%)",
    "worst_env_accuracy": "worst-env accuracy (%)",
    "test_rmse": "test RMSE",
    "worst_env_rmse": "worst-env RMSE",
    "flip_rate": "flip rate (%)",
    "selected_step": "step",
    "kept_weights": "weights",
}
_COUNTS = ("selected_step", "kept_weights")
_ERROR_BARS = {
    "seeds": "Mean ± standard error over seeds.",
    "fresh seeds": "Searched rows: the winning configuration, chosen by {rule} on the search's seeds and rerun "
    "on fresh seeds. The error bar is the standard error over those fresh seeds, and leaves out the "
    "search's own luck.",
    "search seeds": "Rows marked optimistic: the standard error is over the search's own seeds.",
}


@dataclass(frozen=True)
class TextTable:
    """`notes` maps the letters in the last column to their text."""

    rule: str
    title: str
    headers: list[str]
    rows: list[list[str]]
    notes: dict[str, str]
    captions: list[str]


def is_share(metric: str) -> bool:
    return metric.endswith(("accuracy", "_rate"))


def lay_out(rule: str, axes: list[str], summaries: list[CellSummary]) -> TextTable:
    metrics = [name for name in METRIC_TITLES if any(name in summary.estimates for summary in summaries)]
    notes = dict.fromkeys(note for summary in summaries for note in summary.notes)
    marks = {note: _mark(index) for index, note in enumerate(notes)}
    rows = [
        [
            summary.results.cell.label,
            *(format_setting(summary.results.cell.point[axis]) for axis in axes),
            *(_format(name, summary.estimates.get(name, Estimate())) for name in metrics),
            str(summary.n_seeds),
            ",".join(sorted(marks[note] for note in summary.notes)),
        ]
        for summary in summaries
    ]
    return TextTable(
        rule=rule,
        title=f"Rule {rule}: {RULES[rule]}",
        headers=["method", *axes, *(METRIC_TITLES[name] for name in metrics), "seeds", "note"],
        rows=rows,
        notes={mark: note for note, mark in marks.items()},
        captions=_captions(summaries),
    )


def _mark(index: int) -> str:
    letters = string.ascii_lowercase
    return letters[index % len(letters)] + (str(index // len(letters)) if index >= len(letters) else "")


def _format(metric: str, estimate: Estimate) -> str:
    if math.isnan(estimate.mean):
        return "-"
    if metric in _COUNTS:
        return f"{estimate.mean:,.0f}"
    scale, style = (100, ".1f") if is_share(metric) else (1, ".4g")
    mean = format(scale * estimate.mean, style)
    return mean if math.isnan(estimate.stderr) else f"{mean} ± {scale * estimate.stderr:{style}}"


def _captions(summaries: list[CellSummary]) -> list[str]:
    captions, variants = [], []
    for summary in summaries:
        cell = summary.results.cell
        captions.append(_ERROR_BARS[summary.results.error_bar].format(rule=cell.study and cell.study.rule))
        if flat_settings(cell.config).get("schedule") == "early_freeze":
            variants.append(cell.label)
    if variants:
        captions.append(
            f"The early_freeze schedule ({', '.join(dict.fromkeys(variants))}) is a variant of the paper's "
            "method: it fixes the mask before the penalty starts."
        )
    return list(dict.fromkeys(captions))

"""A rule's results as rows of text. The terminal, HTML, Markdown and LaTeX all show this one table."""

import math
import string
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from shiftsweep.results.analysis.cells import format_setting
from shiftsweep.results.analysis.ridges import ACCURACY
from shiftsweep.results.analysis.selection import describe_rule
from shiftsweep.results.analysis.summary import CellSummary, Estimate
from shiftsweep.results.store.config import RidgeConfig, TrainingConfig
from shiftsweep.results.store.curves import metric_words
from shiftsweep.wording import counted

METRIC_TITLES = {
    "worst_group_accuracy": "worst-group accuracy (%)",
    "worst_inferred_group_accuracy": "worst inferred group (%)",
    "worst_inferred_group_rmse": "worst inferred group RMSE",
    "flip_rate": "flip rate (%)",
    "probe_accuracy": "probe (%)",
    "recovery_rate": "recovered features (%)",
    "full_recovery_rate": "full recovery (%)",
    "selected_step": "step",
    "kept_weights": "weights",
    "kept_columns": "columns",
    "kept_operations": "operations",
    "latency_us": "latency (µs)",
}
_RIDGE_TITLES = {
    "solutions_found": "solutions found (%)",
    "distinct_solutions": "distinct solutions",
    "distinct_predictions": "distinct predictions",
    "distinct_at_equal_cost": "distinct at equal cost",
    "cross_play": "cross-play",
    "disagreement": "disagreement (%)",
}
_FINISHES = {
    "every_ride": "each ride, then {finish_steps} steps of {finish_optimizer}",
    "leaves": "rides, then {finish_steps} steps of {finish_optimizer} where no ridge is left",
    "never": "rides alone, with no gradient descent",
    None: "{finish_steps} steps of {finish_optimizer} alone",
}
_COUNTS = ("rides", "gradients", "selected_step", "kept_weights", "kept_columns", "kept_operations")
_EQUAL_COST = (
    "At equal cost: the count within the gradients that the tree or the random restarts spent, whichever is less. "
    "A Hessian-vector product counts as two gradients."
)
_FINALISTS = "Each winner is the best of up to {count} finalists, by validation on {seeds}."
_SEARCH_SCORE = (
    "The validation score in the search is optimistic, since the search chose by it. "
    "The fresh one is from the reported seeds, which took no part in choosing the settings."
)
_INFERRED_GROUP = "The worst inferred group is of the validation rows, in the seeds that found a shortcut."
_MAX_CAPTIONS = 20
_MAX_ENVIRONMENT_COLUMNS = 3
# How a caption on the bold cells starts. A terminal marks them with a star.
BOLD = "Bold"
_ERROR_BARS = {
    "seeds": "Mean ± standard error over seeds.",
    "fresh seeds": "Searched rows: the winning configuration, chosen by {rule} on the search's seeds and rerun "
    "on fresh seeds. The error bar is the standard error over those fresh seeds, and leaves out the "
    "search's own luck.",
    "repeats": "Searched rows: each repeat of the search chose a configuration by {rule}, and reran it on fresh seeds. "
    "The error bar is the standard error over the repeats, which the column of seeds counts, so it covers the search.",
    "grouped seeds": "Rows without a search: their seeds are averaged in the same groups as those of the repeats.",
    "search seeds": "Rows marked optimistic: the standard error is over the search's own seeds.",
}


@dataclass(frozen=True)
class TextTable:
    """`notes` maps the letters in the last column to their text. `bold` has rows and columns.

    The first `name_columns` together name a row.
    """

    rule: str
    title: str
    headers: list[str]
    rows: list[list[str]]
    notes: dict[str, str]
    captions: list[str]
    bold: frozenset[tuple[int, int]] = frozenset()
    name_columns: int = 1


def is_share(metric: str) -> bool:
    return metric.endswith(("accuracy", "_rate", "solutions_found", "disagreement"))


def plain_title(metric: str) -> str:
    unit = " (%)" if is_share(metric) else ""
    if metric.startswith("test/"):
        environment, _, name = metric.removeprefix("test/").rpartition("/")
        return f"{environment} test {metric_words(name)}{unit}"
    return metric_words(metric) + unit


def column_title(metric: str) -> str:
    """Of an estimate in a summary."""
    return METRIC_TITLES.get(metric) or plain_title(metric).replace("worst env ", "worst-env ").replace(
        "worst group ", "worst-group "
    )


def with_few_environments(metrics: Collection[str]) -> list[str]:
    """Without the scores of single test environments, if they are too many for a table."""
    others = [name for name in metrics if not name.startswith("test/")]
    return list(metrics) if len(metrics) - len(others) <= _MAX_ENVIRONMENT_COLUMNS else others


def lay_out(rule: str, axes: list[str], summaries: list[CellSummary]) -> TextTable:
    present = dict.fromkeys(name for summary in summaries for name in summary.estimates)
    if isinstance(summaries[0].results.cell.config, RidgeConfig):
        metrics, captions = _ridge_columns(summaries, present), _ridge_captions(summaries)
    else:
        metrics, captions = _training_columns(summaries, present), _schedule_captions(summaries)
    marks, notes = mark_notes([summary.notes for summary in summaries])
    rows = [
        [
            summary.results.cell.label,
            *(format_setting(summary.results.cell.point[axis]) for axis in axes),
            *(format_estimate(_unit_of(name, summary), summary.estimates.get(name, Estimate())) for name in metrics),
            str(summary.n_seeds),
            mark,
        ]
        for summary, mark in zip(summaries, marks, strict=True)
    ]
    return TextTable(
        rule=rule,
        title=f"Rule {rule}: {describe_rule(rule)}",
        headers=["method", *axes, *metrics.values(), "seeds", "note"],
        rows=rows,
        notes=notes,
        captions=list(dict.fromkeys([*_error_bar_captions(summaries), *captions]))[:_MAX_CAPTIONS],
        name_columns=1 + len(axes),
    )


def _unit_of(metric: str, summary: CellSummary) -> str:
    is_selection = metric in ("selection_score", "search_score")
    return summary.results.cell.selects_by(summary.rule).name if is_selection else metric


def _training_columns(summaries: list[CellSummary], present: Collection[str]) -> dict[str, str]:
    def over_tests(names: Iterable[str]) -> dict[str, str]:
        return {key: column_title(key) for name in names for key in (f"test_{name}", f"worst_env_{name}")}

    cell = summaries[0].results.cell
    score, selection = cell.headline.name, cell.selects_by(summaries[0].rule)
    headline = over_tests([score])
    others = [cell.facts.score, *(name for summary in summaries for name in summary.results.cell.metric_signs)]
    further = over_tests(name for name in others if name != score)
    further[f"validation_{selection.name}"] = f"validation {selection.axis_title}"
    mean, each = f"test_{score}", [name for name in present if name.startswith("test/") and name.endswith(f"/{score}")]
    if with_few_environments(each) and len({tuple(s.results.cell.facts.test_envs) for s in summaries}) == 1:
        del headline[mean]
        headline |= {name: plain_title(name) for name in each}
    elif each:
        headline[mean] = f"mean {headline[mean]}"
    if "search_score" in present:
        name, unit = (
            ("validation", " (%)") if selection.name == "accuracy" else (f"validation {selection.axis_title}", "")
        )
        further |= {"selection_score": f"{name}, fresh{unit}", "search_score": f"{name}, search{unit}"}
    return {name: title for name, title in (headline | further | METRIC_TITLES).items() if name in present}


def _ridge_columns(summaries: list[CellSummary], present: Collection[str]) -> dict[str, str]:
    # Without a score of its own, a problem's validation score only repeats its loss.
    scored = [s.estimates for s in summaries if "loss" in s.estimates and "validation" in s.estimates]
    repeats_loss = all(found["validation"].mean == -found["loss"].mean for found in scored)
    hidden = ("products", "validation") if repeats_loss or ACCURACY in present else ("products",)
    titles = {name: title for name, title in _RIDGE_TITLES.items() if name in present}
    others = sorted(
        (name for name in with_few_environments(present) if name not in (*titles, *hidden)), key=_COUNTS.__contains__
    )
    return titles | {name: plain_title(name) for name in others}


def mark_notes(by_row: Sequence[Sequence[str]]) -> tuple[list[str], dict[str, str]]:
    """The letters of each row's notes, and the note that each letter stands for."""
    distinct = dict.fromkeys(note for notes in by_row for note in notes)
    marks = {note: _letter(index) for index, note in enumerate(distinct)}
    cells = [",".join(sorted(marks[note] for note in notes)) for notes in by_row]
    return cells, {mark: note for note, mark in marks.items()}


def _letter(index: int) -> str:
    letters = string.ascii_lowercase
    return letters[index % len(letters)] + (str(index // len(letters)) if index >= len(letters) else "")


def format_estimate(metric: str, estimate: Estimate) -> str:
    if math.isnan(estimate.mean):
        return "-"
    if metric in _COUNTS:
        return f"{estimate.mean:,.0f}"
    if is_share(metric) or metric.startswith("distinct_"):
        scale, style = (100 if is_share(metric) else 1), ".1f"
    elif metric.endswith(("auroc", "average_precision")):
        scale, style = 1, ".3f"
    else:  # Four significant digits, and the error to the same place.
        place = math.floor(math.log10(abs(estimate.mean))) if 0 < abs(estimate.mean) < math.inf else 0
        scale, style = 1, f",.{max(0, 3 - place)}f" if -8 <= place < 15 else ".3e"
    mean = format(scale * estimate.mean, style)
    return mean if math.isnan(estimate.stderr) else f"{mean} ± {scale * estimate.stderr:{style}}"


def _error_bar_captions(summaries: list[CellSummary]) -> Iterator[str]:
    for summary in summaries:
        cell = summary.results.cell
        kind = "grouped seeds" if cell.repeats > 1 and not cell.study else summary.results.error_bar
        yield _ERROR_BARS[kind].format(rule=cell.study and cell.study.rule)
        if cell.study and cell.study.finalists:
            seeds = counted(len(cell.study.finalist_seeds), "further seed")
            yield _FINALISTS.format(count=cell.study.finalists, seeds=seeds)
        if "search_score" in summary.estimates:
            yield _SEARCH_SCORE
        if any(name.startswith("worst_inferred_group") for name in summary.estimates):
            yield _INFERRED_GROUP


def _ridge_captions(summaries: list[CellSummary]) -> Iterator[str]:
    for summary in summaries:
        settings = summary.results.settings()
        yield f"{summary.results.cell.label}: {_FINISHES[settings.get('finish_at')].format(**settings)}."
    if inferring := dict.fromkeys(s.results.cell.label for s in summaries if s.results.cell.config.groups):
        yield f"{', '.join(inferring)}: the validation score is that of the worst inferred group."
    if any("distinct_at_equal_cost" in summary.estimates for summary in summaries):
        yield _EQUAL_COST


def _schedule_captions(summaries: list[CellSummary]) -> Iterator[str]:
    variants: dict[str, list[str]] = {}
    for cell in (summary.results.cell for summary in summaries):
        if isinstance(config := cell.config, TrainingConfig) and config.mask:
            warmup = config.method.settings.get("warmup_steps")
            is_fixed_early = not isinstance(warmup, int) or (config.freeze_step or 0) <= warmup
            if config.mask["schedule"] in ("early_freeze", "balanced", "averaged") and is_fixed_early:
                variants.setdefault(config.mask["schedule"], []).append(cell.label)
    for schedule, labels in variants.items():
        yield (
            f"The {schedule} schedule ({', '.join(dict.fromkeys(labels))}) is a variant of the paper's "
            "method: it fixes the mask early, within the warm-up steps."
        )

"""The table of `report --against`, as text and as numbers."""

import math
from typing import Any

import pandas as pd

from shiftsweep.results.analysis.cells import format_setting, is_site_axis
from shiftsweep.results.analysis.claims.against import Against
from shiftsweep.results.analysis.claims.comparison import PairTest
from shiftsweep.results.analysis.claims.entries import Entry, Headline
from shiftsweep.results.analysis.selection import describe_rule
from shiftsweep.results.analysis.summary import is_optimistic
from shiftsweep.results.report.tables.layout import (
    BOLD,
    TextTable,
    column_title,
    format_estimate,
    mark_notes,
)

_METHOD = (
    "Scores are means ± standard errors. Each difference is paired over the {unit}s shared with {baseline}, and its "
    "95% interval holds for its row alone. The p-values, and so the verdicts, have Holm's correction."
)
_BOLD = f"{BOLD}: no other method is better by this test."
_ORACLE = "The oracle is no rival."
_OPEN = "An open verdict says what would find a true difference of that size four times in five."
_SEARCH = "The noise includes the variance of each search, estimated from the spread of its best proposals."
_ROWS = "The noise includes the sampling error of the test rows."


def against_table(found: Against, axes: list[str], warnings: list[str]) -> TextTable:
    rows, rule, headline = found.contrasts, found.comparison.rule, found.comparison.headline
    entries, axes = [row.entry for row in rows], _with_site_axis(found, axes)
    marks, notes = mark_notes([entry.notes for entry in entries])
    body = [
        [
            row.entry.label,
            *map(format_setting, _place(row.entry, axes).values()),
            format_estimate(headline.metric, row.entry.estimate),
            str(len(row.entry.scores)),
            *_test_cells(row.test, headline),
            row.verdict,
            mark,
        ]
        for row, mark in zip(rows, marks, strict=True)
    ]
    score, unit = column_title(headline.metric), entries[0].unit
    warning = " (OPTIMISTIC)" if is_optimistic(notes.values()) else ""
    captions = {
        _METHOD.format(unit=unit, baseline=found.baseline): True,
        _BOLD: True,
        _ORACLE: any(entry.is_oracle for entry in entries),
        _OPEN: any(row.more for row in rows),
        _SEARCH: any(entry.search_variance.value > 0 for entry in entries),
        _ROWS: any(entry.row_variance for entry in entries),
    }
    headers = ["method", *axes, score, f"{unit}s", "difference", "95% interval", "p", "verdict"]
    return TextTable(
        rule=rule,
        title=f"Against {found.baseline}{warning}, under the rule {rule}: {describe_rule(rule)}",
        headers=[*headers, "note" if notes else ""],
        rows=body,
        notes=notes,
        captions=[caption for caption, applies in captions.items() if applies] + warnings,
        bold=frozenset((index, len(axes) + 1) for index, row in enumerate(rows) if row.is_unbeaten),
        name_columns=1 + len(axes),
    )


def against_frame(found: Against, axes: list[str]) -> pd.DataFrame:
    rows, axes = [], _with_site_axis(found, axes)
    shared = {"against": found.baseline, "rule": found.comparison.rule, "metric": found.comparison.headline.metric}
    for row in found.contrasts:
        fixed = shared | vars(row.entry.estimate) | _test_numbers(row.test) | {"verdict": row.verdict}
        fixed |= {"more_seeds": row.more, "among_best": row.is_unbeaten, "note": "; ".join(row.entry.notes)}
        point = {f"setting.{axis}" if axis in fixed else axis: value for axis, value in _place(row.entry, axes).items()}
        rows.append({"method": row.entry.label} | point | fixed)
    return pd.DataFrame(rows).astype({"more_seeds": "Int64"})


def _with_site_axis(found: Against, axes: list[str]) -> list[str]:
    """A trial with several test environments has rows for their mean and their worst, and no axis to say so."""
    has_sites = any(row.entry.site is not None for row in found.contrasts)
    return [*axes, "test_env"] if has_sites and not any(map(is_site_axis, axes)) else axes


def _place(entry: Entry, axes: list[str]) -> dict[str, Any]:
    return {axis: entry.site if is_site_axis(axis) else entry.point[axis] for axis in axes}


def _test_numbers(test: PairTest | None) -> dict[str, float]:
    numbers = dict.fromkeys(("difference", "low", "high", "p", "p_holm"), math.nan)
    if test:
        numbers["difference"] = test.difference.mean
    if test and not test.obstacle:
        low, high = test.difference.interval
        numbers |= {"low": low, "high": high, "p": test.difference.p_value, "p_holm": test.p_holm}
    return numbers


def _test_cells(test: PairTest | None, headline: Headline) -> list[str]:
    if test is None or not test.difference.seeds:
        return ["", "", ""]
    difference = headline.number(test.difference.mean, "+")
    if test.obstacle:
        return [difference, "-", "-"]
    interval = " to ".join(headline.number(end, "+") for end in test.difference.interval)
    return [difference, interval, "<0.001" if test.p_holm < 0.001 else f"{test.p_holm:.3f}"]

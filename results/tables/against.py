"""The table of `report --against`, as text and as numbers."""

import math
from typing import Any

import pandas as pd

from shiftsweep.results.analysis.cells import format_setting
from shiftsweep.results.analysis.claims.against import Against, Contrast
from shiftsweep.results.analysis.selection import describe_rule
from shiftsweep.results.tables.layout import (
    BOLD,
    METRIC_TITLES,
    TextTable,
    format_estimate,
    is_share,
    note_mark,
    plain_title,
)

_METHOD = (
    "Scores are means ± standard errors. Each difference is paired over the {unit} shared with {baseline}, and its "
    "95% interval holds for its row alone. The p-values, and so the verdicts, have Holm's correction over the table."
)
_BOLD = f"{BOLD}: not distinguishable from the best."
_OPEN = "An open verdict says what would find a true difference of that size four times in five."
_LUCK = "The noise includes the luck of each search, estimated from the spread of its best proposals."


def against_table(found: Against, axes: list[str], warnings: list[str]) -> TextTable:
    rows = found.contrasts
    notes = dict.fromkeys(note for row in rows for note in row.entry.notes)
    marks = {note: note_mark(index) for index, note in enumerate(notes)}
    unit = "repeats" if rows[0].entry.has_repeats else "seeds"
    body = [
        [
            row.entry.label,
            *(format_setting(row.entry.point[axis]) for axis in axes),
            format_estimate(found.metric, row.entry.estimate),
            str(len(row.entry.scores)),
            *_test_cells(row, found.metric),
            row.verdict,
            ",".join(sorted(marks[note] for note in row.entry.notes)),
        ]
        for row in rows
    ]
    score = METRIC_TITLES.get(found.metric) or plain_title(found.metric)
    is_optimistic = any("OPTIMISTIC" in note for note in notes)
    captions = [_METHOD.format(unit=unit, baseline=found.baseline), _BOLD]
    captions += [_OPEN] * any(row.more for row in rows) + [_LUCK] * any(row.entry.lucks for row in rows)
    return TextTable(
        rule=found.rule,
        title=f"Against {found.baseline}{' (OPTIMISTIC)' * is_optimistic}, under the rule {found.rule}: "
        + describe_rule(found.rule),
        headers=["method", *axes, score, unit, "difference", "95% interval", "p", "verdict", "note" * bool(notes)],
        rows=body,
        notes={mark: note for note, mark in marks.items()},
        captions=captions + warnings,
        bold=frozenset((index, len(axes) + 1) for index, row in enumerate(rows) if row.is_among_best),
    )


def against_frame(found: Against) -> pd.DataFrame:
    rows = []
    for row in found.contrasts:
        gap = row.difference
        fixed: dict[str, Any] = {"against": found.baseline, "rule": found.rule, "metric": found.metric}
        low, high = gap.interval if gap else (math.nan, math.nan)
        fixed |= vars(row.entry.estimate) | {"difference": gap.mean if gap else math.nan, "low": low, "high": high}
        fixed |= {"p": gap.p_value if gap else math.nan, "p_holm": row.p_holm, "verdict": row.verdict}
        fixed |= {"more_seeds": row.more, "among_best": row.is_among_best, "note": "; ".join(row.entry.notes)}
        point = {f"setting.{axis}" if axis in fixed else axis: value for axis, value in row.entry.point.items()}
        rows.append({"method": row.entry.label} | point | fixed)
    return pd.DataFrame(rows).astype({"more_seeds": "Int64"})


def _test_cells(row: Contrast, metric: str) -> list[str]:
    def signed(value: float) -> str:
        return (
            f"{100 * value:+.1f}" if is_share(metric) else f"{value:+,.0f}" if abs(value) >= 1000 else f"{value:+.3g}"
        )

    if (gap := row.difference) is None or not gap.seeds:
        return ["", "", ""]
    if not gap.can_be_tested:
        return [signed(gap.mean), "-", "-"]
    p_value = "<0.001" if row.p_holm < 0.001 else f"{row.p_holm:.3f}"
    return [signed(gap.mean), " to ".join(map(signed, gap.interval)), p_value]

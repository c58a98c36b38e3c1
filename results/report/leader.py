"""The best row of a run so far, in one line."""

import math

from shiftsweep.results.analysis.finding import selection_metric
from shiftsweep.results.analysis.selection import sees_test
from shiftsweep.results.run import Run
from shiftsweep.results.store.curves import SIGNS
from shiftsweep.results.tables.layout import lay_out


def describe_leader(run: Run, shows_test: bool = True) -> str | None:
    """The row is chosen by the score of the run's own rule, and not by the test figures that it shows."""
    rule, facts = run.rules[0], run.cells[0].cell.facts
    metric, sign = selection_metric(rule), SIGNS[facts.score]
    scores = [
        sign * summary.estimates[metric].mean if metric in summary.estimates else math.nan
        for summary in run.summaries(rule)
    ]
    ranked = [index for index, score in enumerate(scores) if not math.isnan(score)]
    if not ranked:
        return None
    summary = run.summaries(rule)[max(ranked, key=scores.__getitem__)]
    table = lay_out(rule, [], [summary if shows_test else summary.without_test()])
    shown = [f"{title} {text}" for title, text in zip(table.headers[1:-2], table.rows[0][1:-2], strict=True)]
    seeds = f"{summary.n_seeds} seed{'s' * (summary.n_seeds != 1)}"
    warned = "; OPTIMISTIC" * (sees_test(rule) or any("OPTIMISTIC" in note for note in summary.notes))
    return f"{summary.results.title}: {', '.join(shown[:2])} (rule {rule}, {seeds}{warned})"

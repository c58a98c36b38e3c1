"""The best row of a run so far, in one line."""

from collections import defaultdict
from statistics import fmean

from shiftsweep.results.analysis.cells import row_title
from shiftsweep.results.analysis.claims.entries import selection_metric
from shiftsweep.results.analysis.selection import sees_test
from shiftsweep.results.analysis.site_scores import without_site
from shiftsweep.results.analysis.summary import CellSummary, Estimate, is_optimistic
from shiftsweep.results.report.run import Run
from shiftsweep.results.report.tables.layout import METRIC_TITLES, format_estimate, lay_out, plain_title
from shiftsweep.results.store.curves import SIGNS
from shiftsweep.wording import counted


def describe_leader(run: Run, shows_test: bool = True) -> str | None:
    """The row is chosen by the score of the run's own rule, and not by the test figures that it shows."""
    rule, facts = run.rules[0], run.cells[0].cell.facts
    metric = selection_metric(rule)
    scored = [summary for summary in run.summaries(rule) if metric in summary.estimates]
    scored = [summary for summary in scored if summary.results.cell.config.method.name != "oracle"] or scored
    if not scored:
        return None
    if len({summary.results.cell.point.get("test_env") for summary in run.summaries(rule)}) > 1:
        return _over_held_out(scored, metric)
    summary = max(scored, key=lambda summary: SIGNS[facts.score] * summary.estimates[metric].mean)
    table = lay_out(rule, [], [summary if shows_test else summary.without_test()])
    shown = [f"{title} {text}" for title, text in zip(table.headers[1:-2], table.rows[0][1:-2], strict=True)]
    if run.contents.plan.searches_ridges:
        own = f"{plain_title(metric)} {format_estimate(metric, summary.estimates[metric])}"
        shown = [own, *(text for text in shown if text != own)]
    seeds = counted(summary.n_seeds, summary.results.unit)
    return f"{summary.results.title}: {', '.join(shown[:2])} (rule {rule}, {seeds}{_warning([summary])})"


def _over_held_out(summaries: list[CellSummary], metric: str) -> str:
    """Each held-out environment leaves other validation rows, so methods are compared on those that all have."""
    rows: dict[str, dict[object, CellSummary]] = defaultdict(dict)
    for summary in summaries:
        cell = summary.results.cell
        rows[row_title(cell.label, without_site(cell.point))][cell.point["test_env"]] = summary
    folds = set.intersection(*map(set, rows.values())) or {summaries[0].results.cell.point["test_env"]}
    means = {
        title: fmean(found[fold].estimates[metric].mean for fold in folds)
        for title, found in rows.items()
        if folds <= {*found}
    }
    score = summaries[0].results.cell.facts.score
    best, name = max(means, key=lambda title: SIGNS[score] * means[title]), f"validation_{score}"
    basis = counted(len(folds), "held-out environment") + _warning([*rows[best].values()])
    value = format_estimate(name, Estimate(means[best]))
    return f"{best}: mean {METRIC_TITLES[name]} {value} (rule {summaries[0].rule}, {basis})"


def _warning(summaries: list[CellSummary]) -> str:
    peeks = sees_test(summaries[0].rule) or any(is_optimistic(summary.notes) for summary in summaries)
    return "; OPTIMISTIC" if peeks else ""

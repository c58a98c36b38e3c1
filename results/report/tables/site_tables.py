"""The tables of a comparison: a row for each test environment, and a column for each method."""

from collections.abc import Iterator

import pandas as pd

from shiftsweep.names import short_names, shorten
from shiftsweep.results.analysis.cells import title_of
from shiftsweep.results.analysis.claims.answer import Answer
from shiftsweep.results.analysis.selection import describe_rule
from shiftsweep.results.analysis.site_scores import MEAN, METRICS, WORST, SiteScores
from shiftsweep.results.analysis.summary import Estimate
from shiftsweep.results.report.tables.layout import TextTable, format_estimate, mark_notes, plain_title
from shiftsweep.wording import counted, first_few

_AUTO = "auto scores the choice itself, made anew without each site's test rows. The answer's figures are auto's."
# With more rows, the mean and the worst come first.
_LONG_TABLE = 20
_SHARED = " The sites were held out in {}, and those of one fold share their models."


def metric_title(metric: str) -> str:
    title = plain_title(metric)
    return title[0].upper() + title[1:] if metric in METRICS else title


def site_tables(scores: SiteScores, verdict: str) -> list[TextTable]:
    """The first has the captions, of which the last is the verdict."""
    where = "in each held-out environment" if scores.is_held_out else "on test rows of each training environment"
    method = f"Mean ± standard error over {scores.error_bar}. Rule {scores.rule}: {describe_rule(scores.rule)}."
    tables: list[TextTable] = []
    method += _SHARED.format(counted(len(scores.folds), "fold")) if scores.folds else ""
    captions = [method + _describe_auto(scores) + _describe_ensemble(scores), verdict]
    folds = {site: [fold.removeprefix("fold ")] for fold, sites in scores.folds.items() for site in sites}
    no_fold = [""] if folds else []
    for metric in scores.metrics:
        rows, defined = dict(_rows(scores, metric)), {*scores.having(metric)}
        if len(rows) > _LONG_TABLE:
            rows = {MEAN: rows[MEAN], WORST: rows[WORST]} | rows
        marks, notes = mark_notes([_remarks(scores, metric, name, defined) for name in rows])
        body = [
            [name, *folds.get(name, no_fold), *(format_estimate(metric, estimate) for estimate in estimates), mark]
            for (name, estimates), mark in zip(rows.items(), marks, strict=True)
        ]
        title = f"{metric_title(metric)} {where}, under {scores.rule}{' (OPTIMISTIC)' if scores.is_optimistic else ''}"
        headers = [
            "environment",
            *(["fold"] if folds else []),
            *(series.title for series in scores.shown),
            "note" if notes else "",
        ]
        tables.append(TextTable(scores.rule, title, headers, body, notes, [] if tables else captions))
    return tables


def overview_table(scores: SiteScores, answer: Answer) -> TextTable:
    """A row for each method, so that it fits a terminal however many sites there are."""
    metrics = [metric for metric in dict.fromkeys([*answer.expectations, "auroc"]) if metric in scores.metrics]
    chosen = title_of(answer.recommendation.results) if answer.beats_constant else None
    rows = [
        [
            series.title,
            *(format_estimate(metric, series.estimate(metric, scores.having(metric))) for metric in metrics),
            "use this" if series.title == chosen else "",
        ]
        for series in scores.shown
    ]
    where = "at the held-out sites" if scores.is_held_out else "on the test rows"
    where += f" ({len(scores.environments):,}, in {counted(len(scores.folds), 'fold')})" if scores.folds else ""
    captions = [_AUTO] if scores.chosen else []
    title = f"Mean {where}, ± standard error over {scores.error_bar}"
    return TextTable(scores.rule, title, ["method", *map(metric_title, metrics), ""], rows, {}, captions)


def _describe_auto(scores: SiteScores) -> str:
    places: dict[str, list[str]] = {}
    folds = {site: fold for fold, sites in scores.folds.items() for site in sites}
    chosen = {folds.get(site, site): title for site, title in scores.chosen.items()}
    for name, title in zip(short_names(chosen, 40), chosen.values(), strict=True):
        places.setdefault(title, []).append(name)
    listed = "; ".join(f"{title} for {', '.join(first_few(names, 8))}" for title, names in places.items())
    return f" {_AUTO} It took {listed}." if places else ""


def _describe_ensemble(scores: SiteScores) -> str:
    listed = shorten(", ".join(f"{title} {share:.0%}" for title, share in scores.shares.items()), 300)
    return f" ensemble averages the best models, with weights from validation: {listed}." if listed else ""


def site_frame(scores: SiteScores) -> pd.DataFrame:
    rows = [
        {"method": series.title, "rule": scores.rule, "env": name, "metric": metric, **vars(estimate)}
        for metric in scores.metrics
        for name, estimates in _rows(scores, metric)
        for series, estimate in zip(scores.shown, estimates, strict=True)
    ]
    return pd.DataFrame(rows)


def _rows(scores: SiteScores, metric: str) -> Iterator[tuple[str, list[Estimate]]]:
    for name in scores.environments:
        yield name, [series.estimate(metric, [name]) for series in scores.shown]
    if len(scores.environments) > 1:
        defined = scores.having(metric)
        yield MEAN, [series.estimate(metric, defined) for series in scores.shown]
        yield WORST, [series.estimate(metric, series.worst(metric, defined)) for series in scores.shown]


def _remarks(scores: SiteScores, metric: str, name: str, defined: set[str]) -> list[str]:
    if name in scores.environments and name not in defined:
        return ["it has one class" if metric in ("auroc", "average_precision") else "it is undefined there"]
    gaps = [f"{s.title} ({', '.join(sorted(s.gaps[name]))})" for s in scores.series if name in s.gaps]
    return [f"seeds are left out for {', '.join(gaps)}"] if gaps else []

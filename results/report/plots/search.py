"""What each search tried and found. Its scores are those that it went by, but for the test of a front."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from shiftsweep.names import short_names, text_width
from shiftsweep.results.analysis.cells import CellResults, format_setting
from shiftsweep.results.analysis.claims.budgets import expected_best, warn_of_budgets
from shiftsweep.results.analysis.claims.fronts import Fronts
from shiftsweep.results.analysis.search.objective import Outcome, pareto_front, scored
from shiftsweep.results.analysis.search.studies import always_searched, has_importances, importances, with_all_settings
from shiftsweep.results.report.plots.canvas import (
    BLUE,
    MAX_SERIES,
    ORANGE,
    RED,
    Plot,
    by_grid_point,
    count_seeds,
    method_styles,
    plot_each,
)
from shiftsweep.results.report.tables.layout import column_title
from shiftsweep.results.store.curves import metric_words
from shiftsweep.results.store.records import FAILURES, Study
from shiftsweep.wording import amount

_GREY = "#888888"
_WINNER: dict[str, Any] = {"ms": 14, "mfc": "none", "mec": ORANGE, "mew": 2, "label": "winner"}


def plot_expected_best(cells: list[CellResults]) -> Plot | None:
    styles = method_styles(cells)

    def draw(panel: Axes, group: list[CellResults]) -> None:
        for results in group[:MAX_SERIES]:
            objective_values = [
                [o.objective_value for o in search.outcomes if o.objective_value is not None]
                for search in results.searches
            ]
            curves = [expected_best(found) for found in objective_values if found]
            count = min(map(len, curves))
            scores = np.mean([curve[:count] for curve in curves], axis=0) * _unit(results)
            panel.plot(range(1, count + 1), scores, markevery=[-1], **styles[results.cell.label])
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.set(xlabel="proposals", ylabel=_score_title(group[0]))

    named = by_grid_point(results for results in cells if _having(results, "done"))
    caption = (
        "The best validation score to expect from that many of the search's proposals, drawn at random. A pruned one "
        "counts with the score that it had reached. A sampler that learns finds less than this with a small budget."
    )
    caption = " ".join([caption, *warn_of_budgets(cells)])
    return plot_each("Expected best score against search budget", caption, named, draw)


def plot_history(cells: list[CellResults]) -> Plot | None:
    def draw(panel: Axes, results: CellResults) -> None:
        for status, marker, color in (("done", "o", BLUE), ("pruned", "x", _GREY)):
            if chosen := _having(results, status):
                numbers = [outcome.proposal.number for outcome in chosen]
                panel.plot(numbers, _scores(results, chosen), marker, color=color, label=status)
        for search in results.searches:
            done = [outcome for outcome in search.outcomes if outcome.status == "done"]
            best = np.maximum.accumulate([outcome.objective_value or 0.0 for outcome in done]) * _unit(results)
            numbers = [outcome.proposal.number for outcome in done]
            panel.step(numbers, best, where="post", color=ORANGE, label="best so far")
        for outcome in _having(results, "diverged", *FAILURES):
            panel.axvline(outcome.proposal.number, color=RED, alpha=0.3, label="diverged or failed")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.set(xlabel="proposal", ylabel=_score_title(results))

    caption = "Each proposal's score under the search's rule. A pruned one shows the score that it had reached."
    return _plot("Search history", caption, [results for results in cells if results.outcomes], draw)


def plot_map(cells: list[CellResults]) -> Plot | None:
    mapped = [results for results in cells if _having(results, "done") and len(always_searched(_study(results))) >= 2]
    scores = [score for results in mapped for score in _scores(results, _having(results, "done"))]
    colors = Normalize(min(scores, default=0), max(scores, default=1))

    def draw(panel: Axes, results: CellResults) -> None:
        space = {name: _study(results).space[name] for name in always_searched(_study(results))}
        leading = [name for name in ("keep", "penalty_weight") if name in space]
        x, y = [*leading, *(name for name in space if name not in leading)][:2]
        if x == "penalty_weight":
            x, y = y, x

        def spots(outcomes: Sequence[Outcome]) -> list[list[float]]:
            values = [[outcome.proposal.params[name] for outcome in outcomes] for name in (x, y)]
            return [
                [space[name]["values"].index(v) for v in row] if space[name]["kind"] == "choice" else row
                for name, row in zip((x, y), values, strict=True)
            ]

        def placed(outcomes: Iterable[Outcome]) -> list[Outcome]:
            return [outcome for outcome in outcomes if {x, y} <= outcome.proposal.params.keys()]

        done = placed(_having(results, "done"))
        across, up = spots(done)
        dots = panel.scatter(across, up, c=_scores(results, done), norm=colors, s=55, edgecolors="#333333", gid="done")
        panel.figure.colorbar(dots, ax=panel, label=_score_title(results))
        if stopped := placed(_having(results, "pruned", "diverged", *FAILURES)):
            panel.plot(*spots(stopped), "x", color=_GREY, label="pruned, diverged or failed")
        if winners := placed(search.winner for search in results.searches if search.winner):
            panel.plot(*spots(winners), "o", **_WINNER)
        for letter, name in (("x", x), ("y", y)):
            axis = getattr(panel, f"{letter}axis")
            axis.set_label_text("budget (keep)" if name == "keep" else name)
            if space[name]["kind"] == "log":
                _log_scale(panel, letter)
            elif space[name]["kind"] == "choice":
                labels = short_names(map(format_setting, space[name]["values"]), 16)
                is_crowded = letter == "x" and len(labels) * (max(map(text_width, labels)) + 1) > 28
                axis.set_ticks(range(len(labels)), labels, rotation=90 if is_crowded else 0)
        panel.margins(0.1)

    caption = "Where each search looked: budget against penalty weight, or else its first two settings."
    if any(item.proposal.is_default for results in mapped for item in results.outcomes):
        caption += " The defaults are not drawn where they lie outside the ranges."
    return _plot("Search map", caption, mapped, draw)


def plot_importance(cells: list[CellResults]) -> Plot | None:
    def judged(results: CellResults) -> list[list[Outcome]]:
        repeats = (with_all_settings(search.study, scored(search.outcomes)) for search in results.searches)
        return [done for done in repeats if has_importances(_study(results), done)]

    def draw(panel: Axes, results: CellResults) -> None:
        repeats = judged(results)
        found = [importances(_study(results), results.cell.searches_by, done) for done in repeats]
        means = {name: fmean(item[name] for item in found) for name in found[0]}
        shares = results.effective(dict(sorted(means.items(), key=lambda pair: -pair[1])))
        panel.barh(short_names(shares, 24)[::-1], list(shares.values())[::-1], color=BLUE, height=0.6)
        panel.set(xlim=(0, 1), xlabel=f"importance, from {sum(map(len, repeats))} proposals")
        panel.grid(axis="y", visible=False)

    caption = (
        "How much each setting matters for reaching the best 30% of the proposals (PED-ANOVA). "
        "With tens of proposals, take it as a hint."
    )
    return _plot("Parameter importance", caption, [results for results in cells if judged(results)], draw)


def plot_pareto(cells: list[CellResults], fronts: Fronts) -> Plot | None:
    def draw_search(panel: Axes, results: CellResults) -> None:
        done, front = _having(results.of_repeat(0), "done"), pareto_front(results.outcomes)[::-1]
        panel.plot([o.size for o in done], _scores(results, done), "o", color=_GREY, label="proposal")
        sizes = [outcome.size for outcome in front]
        panel.step(sizes, _scores(results, front), "o-", where="post", color=ORANGE, label="Pareto front")
        if results.winner:
            panel.plot([results.winner.size], _scores(results, [results.winner]), "o", **_WINNER)
        panel.set_ylabel(_score_title(results))

    def draw_fresh(panel: Axes, results: CellResults) -> None:
        points, metric, scale = fronts.of(results), fronts.headline.metric, 100 if fronts.headline.is_share else 1
        sizes = [point.estimate(point.size_metric).mean for point in points]
        means, errors = scale * np.array([(p.estimate(metric).mean, p.estimate(metric).stderr) for p in points]).T
        panel.errorbar(sizes, means, errors, fmt="s-", color=BLUE, capsize=3, label="trained again")
        won = [point.is_winner for point in points]
        panel.plot(np.compress(won, sizes), np.compress(won, means), "o", **_WINNER)
        panel.set_ylabel(column_title(metric))

    def draw(panel: Axes, item: tuple[CellResults, Callable[[Axes, CellResults], None]]) -> None:
        results, draw_marks = item
        draw_marks(panel, results)
        sizes = [outcome.size for outcome in _having(results, "done")]
        panel.update_datalim([(min(sizes), 0), (max(sizes), 0)], updatey=False)  # The same in both panels.
        if max(sizes) > 4 * min(sizes) > 0:
            _log_scale(panel, "x")
        else:
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        panel.margins(0.08)
        panel.set_xlabel(metric_words(_study(results).minimizes))

    named = []
    for results in (results for results in cells if _having(results, "done") and _study(results).minimize_weights):
        named.append((_panel_name(results, "first repeat"), (results, draw_search)))
        if seeds := [point.fresh.n_seeds for point in fronts.of(results) if point.fresh.n_seeds]:
            named.append((f"{results.title}, at test, {count_seeds(seeds)}", (results, draw_fresh)))
    caption = "In the search, no proposal beats one on the front in both score and size. Constants are left off."
    caption = " ".join(filter(None, [caption, fronts.protocol if fronts.points else ""]))
    counted = dict.fromkeys(metric_words(_study(results).minimizes) for _, (results, _) in named)
    return plot_each(f"Score against {' or '.join(counted)}", caption, named, draw, columns=2)


def _plot(title: str, caption: str, cells: list[CellResults], draw: Callable[[Axes, CellResults], None]) -> Plot | None:
    named = [(_panel_name(results, f"{results.cell.repeats} repeats"), results) for results in cells]
    return plot_each(title, caption, named, draw)


def _panel_name(results: CellResults, repeats: str) -> str:
    study = _study(results)
    title = f"{results.title}, {repeats}" if results.cell.repeats > 1 else results.title
    bound = "up to " if study.rungs is not None and len(study.seeds) > 1 else ""
    return f"{title}, {bound}{count_seeds([len(study.seeds)])}"


def _log_scale(panel: Axes, letter: str) -> None:
    # The default labels are formulas, and formula parsing is off.
    getattr(panel, f"set_{letter}scale")("log")
    axis = getattr(panel, f"{letter}axis")
    low, high = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 20 * low else (1,), numticks=5))
    axis.set_major_formatter(FuncFormatter(lambda value, _: amount(value)))
    axis.set_minor_formatter(NullFormatter())


def _study(results: CellResults) -> Study:
    assert results.cell.study is not None
    return results.cell.study


def _having(results: CellResults, *statuses: str) -> list[Outcome]:
    """Of all repeats."""
    return [outcome for search in results.searches for outcome in search.outcomes if outcome.status in statuses]


def _unit(results: CellResults) -> float:
    return results.cell.searches_by.sign * results.cell.searches_by.scale


def _scores(results: CellResults, outcomes: Sequence[Outcome]) -> list[float]:
    return [(outcome.objective_value or 0.0) * _unit(results) for outcome in outcomes]


def _score_title(results: CellResults) -> str:
    return f"{_study(results).rule} {results.cell.searches_by.axis_title}"


SEARCH_PLOTS = (plot_history, plot_expected_best, plot_map, plot_importance)

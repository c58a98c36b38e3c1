"""One study: what it tried, what won and what mattered. Every score here is the rule's own, and none a test score."""

from typing import Any, NamedTuple

import numpy as np

from shiftsweep.names import short_names
from shiftsweep.results.analysis.cells import CellResults, format_setting
from shiftsweep.results.analysis.diagnoses import diagnose_search, position_in
from shiftsweep.results.analysis.search.objective import Outcome, pareto_front, scored
from shiftsweep.results.analysis.search.standing import StudyResults
from shiftsweep.results.analysis.search.studies import importances, why_no_importances
from shiftsweep.results.store.curves import metric_words
from shiftsweep.results.store.records import Proposal
from shiftsweep.results.ui.views.figures import (
    GREY,
    Figure,
    Trace,
    axis,
    color,
    label,
    make_figure,
    numbers,
    row_axis,
    thinned,
)
from shiftsweep.results.ui.views.visit import Visit

_MAX_POINTS, _MAX_LINES, _MAX_FOR_IMPORTANCE, _MAX_TICKS = 1000, 200, 300, 6


class Row(NamedTuple):
    """Of the table of proposals. It has a `trial_id` once that trial has begun."""

    proposal: Proposal
    trial_id: str | None
    standing: str
    score: str = ""
    size: float = 0.0


def gather(visit: Visit) -> dict[str, Any]:
    studies = {
        results.title + (f", repeat {repeat}" if results.cell.repeats > 1 else ""): results.of_repeat(repeat)
        for results in visit.run.cells
        for repeat in range(len(results.searches))
    }
    if not studies:
        return {"studies": []}
    title = first if (first := f"{visit.get('study')}, repeat 0") in studies else visit.choice("study", studies)
    view = _StudyView(visit, title, studies[title])
    if (key := ("search", title, visit.get("test"))) not in visit.run.views:
        visit.run.views[key] = view.plots() | {"diagnoses": list(diagnose_search(view.results))}
    page = visit.page_of(view.ranked_history())
    known = {"studies": list(studies), "chosen": title, "search": view.search, "score": view.score, "page": page}
    return {**known, **visit.run.views[key], "cost": view.cost, "rows": list(map(view.row, page.rows))}


class _StudyView:
    def __init__(self, visit: Visit, title: str, results: CellResults) -> None:
        self._visit, self._title, self.results = visit, title, results
        self.search: StudyResults = results.searches[0]
        self.score, self._study = results.cell.searches_by, self.search.study
        self._y = axis(f"validation {self.score.axis_title}")
        self.cost = metric_words(self._study.minimizes)
        self._done = [outcome for outcome in self.search.outcomes if outcome.status == "done"]
        self._finalists = [finalist.searched for finalist in self.search.finalists]
        self._winner = [self.search.winner] if self.search.winner else []
        self._winner_name = "best so far" if self.search.searching else "winner"

    def ranked_history(self) -> list[Outcome | Proposal]:
        """The further a proposal came, the higher it is, since an early score and a final one are not alike."""

        def rank(item: Outcome | Proposal) -> tuple[float, ...]:
            if isinstance(item, Proposal) or item.objective_value is None:
                return (3, isinstance(item, Outcome))
            place = 0 if item is self.search.winner else 1 if item in self._finalists else 2
            return place, item.status != "done", -item.rung, -item.objective_value

        return sorted(self.search.history, key=rank)

    def row(self, item: Outcome | Proposal) -> Row:
        if isinstance(item, Proposal):
            return Row(item, self._last_begun(item.all_trial_ids), "not judged yet")
        standing = item.status.replace("_", " ") + (f": {item.proposal.error}" if item.proposal.error else "")
        if item.status == "pruned":
            has_all_steps = self._study.rungs is not None and item.has_passed(self._study.rungs)
            standing += " before its last seed" if has_all_steps else f" at step {item.step:,}"
        if item in (*self._winner, *self._finalists):
            standing = f"{self._winner_name if item in self._winner else 'finalist'}, {standing}"
        score = self.score.format(None if item.objective_value is None else self.score.sign * item.objective_value)
        trial_id = None if item.proposal.error else self._last_begun([item.trial_id])
        return Row(item.proposal, trial_id, standing, score, item.size)

    def _last_begun(self, trial_ids: list[str]) -> str | None:
        run = self._visit.run
        return next((name for name in trial_ids[::-1] if name in run.contents.records or name in run.started), None)

    def plots(self) -> dict[str, Any]:
        """The figures, and why any is missing."""
        ranked = [o for o in self.ranked_history() if isinstance(o, Outcome) and o.objective_value is not None]
        if not ranked:
            cause = "no proposal has a score yet"
            if self._study.rungs is not None and self.search.searching:
                cause += ". Halving judges a whole cohort of them at once"
            return {"figures": [], "missing": {"this search": cause}}
        figures, missing = [self._history(), self._parallel(ranked)], {}
        if why := why_no_importances(self._study, with_scores := scored(self.search.outcomes)):
            missing["importance"] = why
        else:
            figures.append(self._importance(with_scores))
        if len({outcome.size for outcome in self._done}) > 1:
            figures.append(self._weights())
        else:
            cause = "all completed proposals have the same" if self._done[1:] else "it takes two completed proposals"
            missing[f"the score against {self.cost}"] = cause
        return {"figures": figures, "missing": missing}

    def _history(self) -> Figure:
        outcomes, done = self.search.outcomes, self._done
        pruned = [outcome for outcome in outcomes if outcome.status == "pruned"]
        is_record = np.diff(np.maximum.accumulate([o.objective_value or 0 for o in done]), prepend=-np.inf) > 0
        records = [outcome for outcome, flag in zip(done, is_record, strict=True) if flag]
        best = {
            "name": "best completed",
            "x": [o.proposal.number for o in (*records, outcomes[-1]) if records],
            "y": self._scores([*records, *records[-1:]]),
            "mode": "lines",
            "hoverinfo": "skip",
            "line": {"color": color(0), "shape": "hv", "width": 1},
        }
        traces = [self._points("done", done, color(0)), self._points("pruned", pruned, GREY, "x"), best]
        traces.append(self._points("finalist", self._finalists, color(2), "square-open", 15))
        traces.append(self._points(self._winner_name, self._winner, color(1), "circle-open", 23))
        caption = "Click a point to open its trial." + " A pruned one has the score that it had reached." * bool(pruned)
        if lost := len(outcomes) - len(done) - len(pruned):
            caption += f" {lost:,} diverged or failed, and have no score."
        if max(len(done), len(pruned)) > _MAX_POINTS:
            caption += f" {_MAX_POINTS:,} evenly spread ones are drawn."
        x = axis("proposal", zeroline=False, **({"dtick": 1} if len(outcomes) < 12 else {}))
        return make_figure([self._title, "history"], "History", traces, x, self._y, caption)

    def _parallel(self, ranked: list[Outcome]) -> Figure:
        """Of plain lines, since Plotly's own kind needs WebGL and a script policy that allows `eval`."""
        scores, space = [self.score.sign * (o.objective_value or 0) for o in ranked], self._study.space
        low, high = min(scores), max(scores)
        groups: dict[str, Trace] = {
            name: {"name": name, "x": [], "y": [], "text": [], "customdata": [], "opacity": opacity, "line": stroke}
            for name, opacity, stroke in (
                ("the rest", 0.55, {"color": GREY, "width": 1}),
                ("best quarter", 0.8, {"color": color(0), "width": 1.5}),
                ("finalist", 1, {"color": color(2), "width": 2}),
                (self._winner_name, 1, {"color": color(1), "width": 3}),
            )
        }
        leaders = range(min(len(ranked), len(self._finalists) + 1))
        for rank in sorted({*leaders, *thinned(len(ranked), _MAX_LINES)}):
            outcome, params = ranked[rank], ranked[rank].proposal.params
            group = (
                "finalist" if outcome in self._finalists else "best quarter" if rank < len(ranked) / 4 else "the rest"
            )
            trace, had = (
                groups[self._winner_name if outcome in self._winner else group],
                [n for n in space if n in params],
            )
            trace["y"] += [*map(list(space).index, had), len(space), None]
            trace["x"] += [
                *(position_in(space[n], params[n]) for n in had),
                (scores[rank] - low) / (high - low or 1),
                None,
            ]
            trace["text"] += [label(f"{name} {format_setting(params[name])}") for name in had]
            trace["text"] += [f"score {self.score.format(scores[rank])}", ""]
            trace["customdata"] += [self._link(outcome)] * (len(had) + 2)
        ticks = [
            {position_in(item, value): format_setting(value) for value in item["values"]} for item in space.values()
        ]
        ticks.append({0: self.score.format(low), 1: self.score.format(high)})
        notes = [note for row, by_place in enumerate(ticks) for note in _name_places(row, by_place)]
        traces = [
            item | {"mode": "lines+markers", "marker": {"size": 4}, "hoverinfo": "text"} for item in groups.values()
        ]
        caption = "A line for each scored proposal, across each setting's searched range."
        caption += " A pruned one has the score that it had reached." * (len(ranked) > len(self._done))
        layout = {"x": {"visible": False, "range": [-0.03, 1.03]}, **row_axis([*space, "score"], 52)}
        title = "Parallel coordinates"
        return make_figure([self._title, title], title, traces, caption=caption, annotations=notes, **layout)

    def _importance(self, done: list[Outcome]) -> Figure:
        sample = [done[index] for index in thinned(len(done), _MAX_FOR_IMPORTANCE)]
        # A few more proposals among hundreds change little, and this is the costly part of the view.
        key, known = ("importance", self._title), self._visit.run.known
        if key not in known or not known[key][0] <= len(done) < 1.05 * known[key][0]:
            known[key] = len(done), importances(self._study, self.score, sample)
        shares = self.results.effective(known[key][1])
        bars: Trace = {"type": "bar", "orientation": "h", "x": numbers(shares.values()), "y": list(range(len(shares)))}
        bars |= {"marker": {"color": color(0)}, "hoverinfo": "x", "width": 0.5}
        caption = (
            f"How much each setting matters for reaching the best 30% of {len(sample):,} proposals. Take it as a hint."
        )
        if left := [name for name in self._study.space if name not in shares]:
            caption += f" Left out, as only some proposals have it or it had no effect: {', '.join(left)}."
        layout = {"x": axis("importance", range=[0, 1]), **row_axis(list(shares))}
        return make_figure([self._title, key], "Importance", [bars], caption=caption, has_legend=False, **layout)

    def _weights(self) -> Figure:
        def by_size(name: str, outcomes: list[Outcome], *marker: Any) -> Trace:
            sizes = [outcomes[index].size for index in thinned(len(outcomes), _MAX_POINTS)]
            return self._points(name, outcomes, *marker) | {"x": sizes}

        front = by_size("Pareto front", pareto_front(self._done)[::-1], color(0))
        traces = [by_size("done", self._done, GREY), front | {"mode": "lines+markers", "line": {"shape": "hv"}}]
        traces.append(by_size(self._winner_name, [o for o in self._winner if o.size], color(1), "circle-open", 20))
        caption = f"No proposal beats one on the front in both its score and its {self.cost}. "
        caption += "Constants are left off the front, and pruned proposals off the plot."
        x, title = axis(self.cost, rangemode="tozero"), f"Score against {self.cost}"
        return make_figure([self._title, title], title, traces, x, self._y, caption)

    def _points(self, name: str, outcomes: list[Outcome], shade: str, symbol: str = "circle", size: int = 8) -> Trace:
        shown = [outcomes[index] for index in thinned(len(outcomes), _MAX_POINTS)]
        marker = {"color": shade, "symbol": symbol, "size": size if len(shown) < 200 else 4}
        return {
            "name": name,
            "x": [outcome.proposal.number for outcome in shown],
            "y": self._scores(shown),
            "text": [
                "<br>".join(label(f"{k} {format_setting(v)}") for k, v in o.proposal.params.items()) for o in shown
            ],
            "customdata": [self._link(outcome) for outcome in shown],
            "mode": "markers",
            "marker": marker | {"line": {"width": 2 if symbol.endswith("open") else 0}},
        }

    def _scores(self, outcomes: list[Outcome]) -> list[float | None]:
        return numbers((outcome.objective_value for outcome in outcomes), self.score.sign * self.score.scale)

    def _link(self, outcome: Outcome) -> str:
        return self._visit.link(f"trials/{outcome.trial_id}")


def _name_places(row: int, texts: dict[float, str]) -> list[dict[str, Any]]:
    """Several take turns above and below their axis, so that they fit a narrow screen."""
    places = [sorted(texts)[index] for index in thinned(len(texts), _MAX_TICKS)]
    names = short_names([texts[place] for place in places], 14 if len(places) <= 3 else 40 // len(places))
    sides: dict[float, str] = {0: "left", 1: "right"}
    return [
        {"x": place, "y": row, "xanchor": sides.get(place, "center"), "text": label(name), "showarrow": False}
        | {"yshift": -10 if index % 2 and len(places) > 2 else 10}
        for index, (place, name) in enumerate(zip(places, names, strict=True))
    ]

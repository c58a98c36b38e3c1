"""The tree of one ridge search, and one of its rides."""

from typing import Any

from shiftsweep.results.analysis.ridges import tree_layout
from shiftsweep.results.report.tables.layout import is_share, plain_title
from shiftsweep.results.store.records import Ride, ridge_records
from shiftsweep.results.ui.views.figures import GREY, Figure, axis, color, label, left_out, line, make_figure, numbers
from shiftsweep.results.ui.views.visit import Visit
from shiftsweep.wording import amount

_MAX_DRAWN = 500


def gather(visit: Visit) -> dict[str, Any]:
    records = ridge_records(trial.record for trial in visit.trials.values() if trial.role != "unused")
    rides_of = {record.plan.trial_id: record.rides for record in records if record.rides}
    found = [visit.trials[name] for name in rides_of]
    found.sort(key=lambda t: (t.record.plan.config.method.name != "ridge_rider", t.owner or "", t.record.plan.seed))
    searches = {trial.trial_id: trial for trial in found}
    if not searches:
        return {"searches": {}}
    trial = searches[visit.choice("trial", searches)]
    every = rides_of[trial.trial_id]
    rides = {ride["fingerprint"]: ride for ride in every}
    ride = rides.get(visit.get("ride")) or next((r for r in rides.values() if r["chosen"]), every[0])
    figures = [_tree(visit, trial.trial_id, every, ride)]
    if losses := ride["losses"]:
        path = [line("loss", range(len(losses)), losses, 0)]
        title = f"The ride {ride['fingerprint']}"
        figures.append(make_figure([trial.trial_id, title], title, path, axis("step"), axis("loss"), has_legend=False))
    return {
        "searches": {name: visit.title_of(item) for name, item in searches.items()},
        "trial": trial,
        "ride": ride,
        "metrics": _titled(ride["metrics"]) if visit.shows_test else {},
        "page": visit.page_of(every),
        "figures": figures,
        "brief": _brief,
    }


def _tree(visit: Visit, trial_id: str, every: list[Ride], shown: Ride) -> Figure:
    rides = every[:_MAX_DRAWN]
    spots = tree_layout(rides)

    def at(names: list[str | None]) -> dict[str, list[float | None]]:
        return {side: [None if name is None else spots[name][i] for name in names] for i, side in enumerate("xy")}

    edges = at([name for ride in rides for name in (ride["parent"], ride["fingerprint"], None)])
    size, plain = 13 if len(rides) <= 60 else 7, {"mode": "markers", "hoverinfo": "skip"}
    nodes = {
        "mode": "markers",
        "hoverinfo": "text",
        "text": [
            f"{label(r['fingerprint'])}<br>eigenvalue {_brief(r['eigenvalue'])}<br>score {_brief(r['validation'])}"
            for r in rides
        ],
        "customdata": [visit.link("ridges", trial=trial_id, ride=ride["fingerprint"]) for ride in rides],
        "marker": {
            "size": size,
            "symbol": ["circle" if ride["is_new"] else "diamond" for ride in rides],
            "color": numbers(ride["validation"] for ride in rides),
            "colorscale": "Viridis",
            "colorbar": {
                "title": {"text": "validation score", "side": "right"},
                "thickness": 12,
                "exponentformat": "none",
            },
            "line": {"color": GREY, "width": 1},
        },
    }
    ring = {"size": size + 10, "symbol": "circle-open", "color": color(1), "line": {"width": 2}}
    traces: list[dict[str, Any]] = [
        edges | {"mode": "lines", "hoverinfo": "skip", "line": {"color": GREY, "width": 1}},
        at([""]) | plain | {"marker": {"symbol": "square", "size": size, "color": GREY}},
        at([ride["fingerprint"] for ride in rides]) | nodes,
        at([shown["fingerprint"]] if shown["fingerprint"] in spots else []) | plain | {"marker": ring},
    ]
    caption = "Each edge is a ride from the square, the start. A circle is a new solution. "
    caption += "Click a node, or a row of the table below, to see its ride."
    caption += left_out(len(every), _MAX_DRAWN, "rides")
    y = axis("depth", autorange="reversed", dtick=1, zeroline=False)
    return make_figure(trial_id, "Tree", traces, {"visible": False}, y, caption, has_legend=False)


def _titled(metrics: dict[str, float | None]) -> dict[str, str]:
    """In the units of the tables."""
    return {plain_title(k): _brief(100 * v if v and is_share(k) else v) for k, v in metrics.items()}


def _brief(value: float | None) -> str:
    return "none" if value is None or value != value else amount(value)

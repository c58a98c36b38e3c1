"""report.html: one file with no script and no outside reference."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from shiftsweep.results.analysis.best import best_specs, won_searches
from shiftsweep.results.analysis.cells import format_setting
from shiftsweep.results.analysis.claims.answer import Answer
from shiftsweep.results.analysis.claims.budgets import describe_protocol
from shiftsweep.results.analysis.diagnoses import describe_diagnoses
from shiftsweep.results.analysis.search.ranges import describe_ranges
from shiftsweep.results.analysis.selection import describe_rule
from shiftsweep.results.analysis.shift.answers import answer, summarise
from shiftsweep.results.analysis.shift.findings import Findings, stored_findings
from shiftsweep.results.analysis.shift.shortcuts import state_shortcuts, tested_trials
from shiftsweep.results.report.opening import open_with
from shiftsweep.results.report.plots.tiles import TiledPlot, tile_plot
from shiftsweep.results.report.run import Run
from shiftsweep.results.report.tables.card import card_tables
from shiftsweep.results.report.templating import render
from shiftsweep.results.store.records import FAILURES

_MAX_CAUSES = 20


def render_page(run: Run, rules: list[str], against: str | None = None) -> str:
    stopped = Counter(
        (record.status.replace("_", " "), record.plan.label, record.error)
        for record in run.current_records()
        if record.status in (*FAILURES, "diverged")
    )
    card, chosen, opening = run.contents.attachments.card, run.answer(rule=rules[0]), open_with(run, rules[0])
    leading, plots, by_other_rules = _arrange_plots(run, rules)
    return render(
        "report.html.j2",
        plan=run.contents.plan,
        card=card,
        card_tables=card_tables(card) if card else [],
        opening=opening,
        paragraphs=_paragraphs(opening.text, chosen),
        basis=chosen.basis if chosen else f"By the rule {rules[0]}: {describe_rule(rules[0])}.",
        diagnoses=describe_diagnoses(run.cells, rules[0]),
        shift=_describe_shift(run, chosen),
        progress=run.describe_progress(),
        warnings=[*filter(None, [run.stopped_by]), *run.contents.warnings],
        stopped=stopped.most_common(_MAX_CAUSES),
        against=against and run.against_table(against, rules[0]),
        protocol=describe_protocol(run.cells),
        leading=leading,
        plots=plots,
        by_other_rules=by_other_rules,
        tables=[run.text_table(rule) for rule in rules],
        verdict_tables=run.verdict_tables(rules[0]),
        detail_tables=run.detail_tables(rules[0]),
        ranges=describe_ranges(run.contents.plan.cells),
        winners=list(zip(won_searches(run.cells), best_specs(run.cells).items(), strict=True)),
        settings=_settings_by_method(run),
        provenance=run.contents.provenance,
    )


def _paragraphs(text: str, chosen: Answer | None) -> list[str]:
    """The first is the choice itself."""
    first = chosen.choice if chosen else re.split(r"(?<=\.) (?=[A-Z])", text)[0]
    parts = [first, chosen.outlook] if chosen else [first]
    return [*parts, *filter(None, [text.removeprefix(" ".join(parts)).strip()])]


def _arrange_plots(run: Run, rules: list[str]) -> tuple[TiledPlot | None, list[TiledPlot], TiledPlot | None]:
    """The one that the page opens with, the others, and the first one's panels for the other rules."""
    plots = run.plots(rules)
    if not plots or plots[0].is_picture:
        return None, [*map(tile_plot, plots)], None
    first, others = tile_plot(plots[0], enlarge=plots[0].is_by_rule), [*map(tile_plot, plots[1:])]
    if not plots[0].is_by_rule or len(rules) == 1:
        return first, others, None
    return replace(first, tiles=first.tiles[:1]), others, replace(first, tiles=first.tiles[1:])


def _describe_shift(run: Run, chosen: Answer | None) -> dict[str, Any] | None:
    if (findings := stored_findings(run.contents.attachments.shift)) is None:
        return None
    ending = "This analysis tries none of the methods, so the answer at the top decides which model to use."
    if chosen and chosen.beats_constant:
        how = chosen.against_shift or "It is of that kind. This analysis tries no method, so the comparison chose it."
        ending = f"The model to use is {chosen.method}. {how}"
    try:
        parts = {"summary": summarise(findings), "notes": findings.notes, "answers": answer(findings, ending)}
        return parts | {"shortcut": _shortcut_of_all_sites(findings, run)}
    except (LookupError, TypeError, ValueError):  # Damaged findings are no reason to lose the report.
        return None


def _shortcut_of_all_sites(findings: Findings, run: Run) -> str:
    """Unless the top of the report has said it."""
    text, at_the_top = state_shortcuts(findings.shortcuts or []), run.shortcut
    if not at_the_top or findings.shortcuts is None:
        return text
    if text in at_the_top and (text or not any(record.curves.shortcuts for _, record in tested_trials(run.cells))):
        return ""
    return f"The test at the top saw only the training sites. Here it sees all sites. {text or 'It finds no shortcut.'}"


def _settings_by_method(run: Run) -> dict[str, dict[str, list[str]]]:
    """For each method, the values that each setting takes over its rows."""
    methods: dict[str, dict[str, dict[str, None]]] = {}
    for results in run.cells:
        for key, value in (item for repeat in range(results.cell.repeats) for item in results.settings(repeat).items()):
            if value is not None:
                methods.setdefault(results.cell.label, {}).setdefault(key, {})[format_setting(value)] = None
    return {label: {key: list(seen) for key, seen in settings.items()} for label, settings in methods.items()}

"""A run, or several merged, as tables, figures and studies."""

import os
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from shiftsweep.errors import InputError
from shiftsweep.names import describe_unknown, find_name
from shiftsweep.results.analysis.auto import recommend
from shiftsweep.results.analysis.cells import CellResults, gather_cells, title_of, without_site
from shiftsweep.results.analysis.claims.against import compare_against
from shiftsweep.results.analysis.claims.answer import Answer, find_answer
from shiftsweep.results.analysis.claims.budgets import warn_of_budgets
from shiftsweep.results.analysis.claims.comparison import Comparison
from shiftsweep.results.analysis.claims.entries import Headline, gather_entries
from shiftsweep.results.analysis.claims.finding import state_finding
from shiftsweep.results.analysis.claims.fronts import Fronts, gather_fronts
from shiftsweep.results.analysis.claims.verdict import state_verdict
from shiftsweep.results.analysis.cross_play import state_cross_play
from shiftsweep.results.analysis.diagnoses import diagnose_run
from shiftsweep.results.analysis.merging import merge
from shiftsweep.results.analysis.ridges import ACCURACY, ranks_differently, summarize_ridges
from shiftsweep.results.analysis.selection import RULES, needs_folds
from shiftsweep.results.analysis.shift.findings import stored_findings
from shiftsweep.results.analysis.shift.shortcuts import state_test
from shiftsweep.results.analysis.site_scores import SiteScores, gather_site_scores
from shiftsweep.results.analysis.summary import CellSummary, available_rules, has_peeked, summarize_training
from shiftsweep.results.report.tables import parquet
from shiftsweep.results.report.tables.against import against_frame, against_table
from shiftsweep.results.report.tables.fronts import front_frame, front_tables
from shiftsweep.results.report.tables.layout import TextTable, lay_out
from shiftsweep.results.report.tables.predictors import predictor_tables
from shiftsweep.results.report.tables.site_tables import overview_table, site_frame, site_tables
from shiftsweep.results.report.tables.solutions import load_into, read_solution
from shiftsweep.results.report.tables.stored_tables import StoredTables
from shiftsweep.results.store.places import PathOrUri, locate
from shiftsweep.results.store.records import FAILURES, Contents, TrialRecord
from shiftsweep.results.store.store import Store

if TYPE_CHECKING:
    import optuna
    from matplotlib.figure import Figure
    from numpy.typing import NDArray

    from shiftsweep.results.report.plots.canvas import Plot

_MAX_CAUSES = 10


class Run:
    """The results of a sweep, which `run`, `compare` and `load` return. `rule` is by default the sweep's own."""

    rules: list[str]
    """The selection rules that apply to this run, its own first."""
    stopped_by: str | None
    """If a limit on its hours stopped the call that returned this run, the message that says so."""

    def __init__(self, contents: Contents, folders: list[PathOrUri]) -> None:
        self.contents = contents
        self.folders = folders
        self.cells = self._gather_cells()
        self.rules = available_rules(contents.plan, self.cells)
        self.stopped_by = None
        self._summaries: dict[str, list[CellSummary]] = {}
        self._comparisons: dict[str, Comparison] = {}
        self._site_scores: dict[str, SiteScores] = {}
        self._answers: dict[tuple[str | None, str], Answer | None] = {}

    def _gather_cells(self) -> list[CellResults]:
        return gather_cells(self.contents)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a user's own pickle, as of a fitted estimator. What was derived is left out."""
        return Run, (self.contents, self.folders), {"stopped_by": self.stopped_by}

    def __repr__(self) -> str:
        return f"<Run {self.contents.plan.name}: {self.describe_progress()}>"

    def _repr_html_(self) -> str:
        from shiftsweep.results.report.templating import render

        rule, answer = self.rules[0], self.answer()
        failures = [f"{count} failed, {cause}" for cause, count in self.failures().most_common(_MAX_CAUSES)]
        return render(
            "run.html.j2",
            run=self,
            warnings=[*filter(None, [self.stopped_by]), *self.contents.warnings, *failures],
            table=overview_table(self.site_scores(rule), answer) if answer else self.text_table(rule),
        )

    @property
    def folder(self) -> PathOrUri:
        """The run folder."""
        return self.folders[0]

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The table `trials.parquet`, as a DataFrame."""
        return _frame(parquet.trials_table(self.contents, self.cells))

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The table `metrics.parquet`, with the rows so far of running trials."""
        records = self.contents.records | self.contents.running
        return _frame(pa.concat_tables(parquet.metrics_tables(records.values())))

    @cached_property
    def running(self) -> pd.DataFrame:
        """As `trials`, for those that are training. Their rows so far are in `metrics`."""
        return _frame(parquet.trials_table(replace(self.contents, records=self.contents.running), self.cells))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The table `summary.parquet`."""
        return _frame(self.summary_table())

    @cached_property
    def proposals(self) -> pd.DataFrame:
        """The table `proposals.parquet`."""
        return _frame(parquet.proposals_table(self.cells))

    @cached_property
    def ridges(self) -> pd.DataFrame:
        """The table `ridges.parquet`."""
        return _frame(parquet.ridges_table(self.contents, self.cells))

    @cached_property
    def diagnoses(self) -> pd.DataFrame:
        """What seems to have gone wrong, as a DataFrame of `method`, `trial_id`, `kind`, `text` and `advice`."""
        rows = [
            (results.title, record and record.plan.trial_id, found.kind, found.text, found.advice)
            for results, record, found in diagnose_run(self.cells, self.rules[0])
        ]
        return pd.DataFrame(rows, columns=["method", "trial_id", "kind", "text", "advice"])

    @property
    def shortcut(self) -> str:
        """With `groups: inferred`: what the test for a shortcut found, in words."""
        return state_test(self.cells, self.rules[0], self.contents.attachments.shortcuts)

    @property
    def is_finished(self) -> bool:
        return not any(
            r.searching
            or (len(r.trials) < len(r.seeds) and all(search.winner for search in r.searches))
            or (r.trials and len(r.inner) < len(r.cell.inner_sites))
            or any(len(point.trials) < len(point.seeds) for _, point in r.front)
            or r.error_bar == "search seeds"
            for r in self.cells
        )

    @property
    def ok(self) -> bool:
        """No trial of the current spec failed or timed out."""
        return not self.failures()

    def table(self, rule: str | None = None) -> pd.DataFrame:
        """The report's table under `rule`, as text, with its notes written out."""
        table = self.text_table(self.require_rule(rule))
        rows = [[*row[:-1], "; ".join(table.notes[m] for m in row[-1].split(",") if m)] for row in table.rows]
        frame = pd.DataFrame(rows, columns=table.headers)
        frame.insert(len(table.headers) - 2, "rule", table.rule)
        return frame

    def answer(self, method: str | None = None, rule: str | None = None) -> Answer | None:
        """For a run on your own files, once it has a result: which model to use, and what to expect of it.

        With `method`, the expectations are that method's own. Any other run gives None.
        """
        attachments, key = self.contents.attachments, (method, self.require_rule(rule))
        if attachments.card and key not in self._answers:
            shift = stored_findings(attachments.shift)
            self._answers[key] = find_answer(self.cells, self.site_scores(rule), attachments.card, shift, method)
        return self._answers.get(key)

    def finding(self, rule: str | None = None) -> str:
        """Which method to use, chosen without its own test rows, and how it scores."""
        if answer := self.answer(rule=rule):
            return str(answer)
        if (chosen := recommend(self.cells, self.require_rule(rule))) is None:
            return "No trial has a result yet."
        if ranks_differently(self.cells) and self.require_rule(rule) == "best_validation":
            return "The rows differ in rank_by, so their validation scores cannot be compared. Give export a --method."
        basis = "the held-out scores" if chosen.evidence == "held_out_sites" else "validation"
        basis = "test scores" if has_peeked(self.require_rule(rule), self.cells) else basis
        cell = chosen.results.cell
        finding = state_finding(self.comparison(rule), cell.label, without_site(cell.point), basis)
        played = state_cross_play(self.cells) if self.contents.plan.searches_ridges else ""
        return f"{played} The selection rule does not look at cross-play. {finding}" if played else finding

    def verdict(self, rule: str | None = None) -> str:
        """For a run on your own files: whether anything beats ERM by more than the noise."""
        card = self.contents.attachments.card
        return state_verdict(self.comparison(rule), self.site_scores(rule), has_leak=bool(card and card.has_leak))

    def scores(self, rule: str | None = None) -> pd.DataFrame:
        """For a run on your own files: each method's scores in each test environment, their mean and their worst.

        The columns are `method`, `rule`, `env`, `metric`, `mean`, `stderr` and `n_seeds`. Besides the sites, `env` has
        the values `(mean)` and `(worst)`.
        """
        return site_frame(self.site_scores(rule))

    def front(self, rule: str | None = None) -> pd.DataFrame:
        """Under `minimize_weights`: the points of each front that were trained again, with their test scores.

        The columns are `method`, the grid axes, the searched settings, the proposal's `number`, `winner`,
        `search_value`, `kept_weights`, `kept_columns`, `rule`, `metric`, `mean`, `stderr`, `n_seeds`, one `trial_id`
        and `note`.
        """
        return front_frame(self.fronts(self.require_rule(rule)))

    def against(self, method: str, rule: str | None = None) -> pd.DataFrame:
        """Each method's paired difference from `method` at each grid point, and whether it is more than noise.

        The columns are `method`, the grid axes, `against`, `rule`, `metric`, `mean`, `stderr`, `n_seeds`, `difference`,
        `low`, `high`, `p`, `p_holm`, `verdict`, `more_seeds`, `among_best` and `note`.
        """
        return against_frame(compare_against(method, self.comparison(rule)), self.contents.plan.axes)

    def against_table(self, method: str, rule: str | None) -> TextTable:
        found = compare_against(method, self.comparison(rule))
        return against_table(found, self.contents.plan.axes, warn_of_budgets(self.cells))

    def comparison(self, rule: str | None) -> Comparison:
        name, is_own_data = self.require_rule(rule), self.contents.attachments.card is not None
        if name not in self._comparisons:
            headline = self._headline(name)
            entries = gather_entries(self.summaries(name), headline, self.contents.records, is_own_data)
            self._comparisons[name] = Comparison.of(name, headline, entries)
        return self._comparisons[name]

    def _headline(self, rule: str) -> Headline:
        cell, is_own_data = self.cells[0].cell, self.contents.attachments.card is not None
        if rule == "best_validation" and any(ACCURACY in summary.estimates for summary in self.summaries(rule)):
            return Headline(ACCURACY, "validation accuracy", 1)
        return Headline.of(rule, cell.headline, is_own_data, cell.goes_by_given_groups(rule))

    def figures(self, rule: str | None = None) -> dict[str, "Figure"]:
        """The report's figures by title. With `rule`, the comparisons have that panel alone."""
        return {plot.title: plot.figure for plot in self.plots(self.chosen_rules(rule))}

    def study(self, method: str | None = None, **point: Any) -> "optuna.Study":
        """The search of one method at one grid point, as in `study("sparse_irm", width=160)`, or with `repeat=1`.

        It is an in-memory `optuna.Study`, which Optuna's plotting functions accept.
        """
        from shiftsweep.results.analysis.search.studies import build_study

        repeat = 0 if "repeat" in self.contents.plan.axes else point.pop("repeat", 0)
        searched = [results for results in self.cells if results.cell.study]
        found = [
            results
            for results in searched
            if (method is None or find_name(method, [results.cell.label]))
            and all(results.cell.point.get(key) == value for key, value in point.items())
        ]
        if len(found) != 1:
            names = "; ".join(results.title for results in searched) or "none, as it has no `search` block"
            raise InputError(f"{len(found)} studies match. This run's studies are: {names}")
        if repeat not in range(len(found[0].searches)):
            raise InputError(f"there is no repeat {repeat!r}: the search has {len(found[0].searches)}, counted from 0")
        search = found[0].searches[repeat]
        return build_study(search.study, found[0].cell.searches_by, search.history, name=found[0].title)

    def solution(self, fingerprint: str | None = None, **which: Any) -> "NDArray[Any]":
        """The flat parameters that a ride ended with; by default those chosen by validation.

        `which` picks the search, by `method`, `seed`, a grid axis or `trial_id`.
        """
        return read_solution(self.ridges, self.cells, self.folders, fingerprint, which)

    def load_solution(self, model: Any, fingerprint: str | None = None, **which: Any) -> None:
        """Put that solution into the trainable parameters of a torch module."""
        load_into(model, self.solution(fingerprint, **which))

    def require_rule(self, rule: str | None) -> str:
        name = self.rules[0] if rule is None else find_name(rule, [*self.rules, *RULES])
        if name is None and ":" in str(rule):
            raise InputError(f"a report runs none of your code; run the sweep again with --set rule={rule}")
        if name is None:
            raise InputError(describe_unknown("rule", str(rule), [*self.rules, *RULES]))
        if name not in self.rules and (not needs_folds(name) or self.contents.plan.searches_ridges):
            raise InputError(f"{name} does not apply to this run; choose from {', '.join(self.rules)}")
        if name not in self.rules:
            raise InputError(f"{name} needs extra runs; run the sweep again with --set rule={name}")
        return name

    def chosen_rules(self, rule: str | None) -> list[str]:
        return self.rules if rule is None else [self.require_rule(rule)]

    def summaries(self, rule: str) -> list[CellSummary]:
        if rule not in self._summaries:
            self._summaries[rule] = [self._summarize(results, rule) for results in self.cells]
        return self._summaries[rule]

    def _summarize(self, results: CellResults, rule: str) -> CellSummary:
        if self.contents.plan.searches_ridges:
            return summarize_ridges(results, rule, self.cells)
        return summarize_training(results, rule)

    def summary_table(self) -> pa.Table:
        return parquet.summary_table(summary for rule in self.rules for summary in self.summaries(rule))

    def text_table(self, rule: str) -> TextTable:
        return lay_out(rule, self.contents.plan.axes, self.summaries(rule))

    def site_scores(self, rule: str | None) -> SiteScores:
        if self.contents.attachments.card is None:
            raise InputError(f"{self.folder}: not a comparison on one `table`, `arrays` or `images` data set")
        if (name := self.require_rule(rule)) not in self._site_scores:
            ensembles = self.contents.attachments.ensembles if name == self.contents.plan.rule else ()
            self._site_scores[name] = gather_site_scores(self.cells, name, ensembles)
        return self._site_scores[name]

    def verdict_tables(self, rule: str) -> list[TextTable]:
        return site_tables(self.site_scores(rule), self.verdict(rule)) if self.contents.attachments.card else []

    def fronts(self, rule: str) -> Fronts:
        return gather_fronts(self.cells, rule, self._headline(rule))

    def detail_tables(self, rule: str) -> list[TextTable]:
        """The other models behind the rows of the results: a ridge search's solutions, or the points of a front."""
        return predictor_tables(self.rules[0], self.cells) + front_tables(self.fronts(rule), self.contents.plan.axes)

    def all_records(self) -> dict[str, TrialRecord]:
        """With those that have not ended."""
        return self.contents.running | self.contents.unfinished | self.contents.records

    def current_records(self) -> list[TrialRecord]:
        names = dict.fromkeys(name for results in self.cells for name in results.trial_ids())
        return [self.contents.records[name] for name in names if name in self.contents.records]

    def failures(self) -> Counter[str]:
        """How many trials failed, by method and cause."""
        causes = [f"{r.plan.label}: {r.error}" for r in self.current_records() if r.status in FAILURES]
        for results in self.cells:
            errors = [proposal.error for search in results.searches for proposal in search.proposals]
            causes += [f"{results.cell.label}: {error}" for error in errors if error]
        return Counter(causes)

    def describe_progress(self) -> str:
        current = self.current_records()
        counts = Counter(record.status.replace("_", " ") for record in current)
        text = "trials: " + (", ".join(f"{count:,} {status}" for status, count in sorted(counts.items())) or "0 done")
        if not self.is_finished:
            text += "; the sweep is not finished"
        if unused := len(self.contents.records) - len(current):
            text += f"; {unused:,} more from earlier settings are stored but not reported"
        return text

    def plots(self, rules: list[str]) -> list["Plot"]:
        """In the report's order. Each is left out if the run has nothing for it to show."""
        from shiftsweep.results.report.plots import (
            canvas,
            comparison,
            mistakes,
            reliability,
            search,
            shortcut,
            sites,
            solutions,
            training,
        )

        cells, attachments, score = self.cells, self.contents.attachments, self.cells[0].cell.headline.name
        by_rule = {rule: self.summaries(rule) for rule in rules}
        with canvas.plot_style():
            if self.contents.plan.searches_ridges:
                drawn = [draw(cells) for draw in solutions.RIDGE_PLOTS]
            elif attachments.card:
                scores = self.site_scores(rules[0])
                drawn = [sites.plot_sites(scores)]
                if answer := self.answer(rule=rules[0]):
                    classes = [name for name, _ in attachments.card.environments[0].class_shares]
                    drawn.insert(0, sites.plot_methods(scores, answer))
                    drawn.append(reliability.plot_reliability(scores, title_of(answer.recommendation.results), classes))
                drawn.append(sites.plot_columns(scores))
            else:
                drawn = [
                    comparison.plot_comparison(metric, self.contents.plan.axes, by_rule)
                    for metric in (f"worst_env_{score}", f"test_{score}", "flip_rate", "full_recovery_rate")
                    if any(metric in s.estimates and s.n_seeds for summaries in by_rule.values() for s in summaries)
                ]
            if not self.contents.plan.searches_ridges:
                drawn += [mistakes.plot_confusion(attachments.mistakes), mistakes.plot_mistakes(attachments.mistakes)]
                drawn += [training.plot_training(cells), training.plot_layers(cells)]
            history, *others = (draw(cells) for draw in search.SEARCH_PLOTS)
            # A lone search has nothing to be compared with.
            drawn = [history, *drawn, *others] if len(cells) == 1 else [*drawn, history, *others]
            # A search for small models is run for its front.
            drawn.insert(len(drawn) if attachments.card else 0, search.plot_pareto(cells, self.fronts(rules[0])))
            drawn.append(shortcut.plot_flips(by_rule[rules[0]]))
            if has_peeked(rules[0], cells):
                drawn = [plot.marked_optimistic() for plot in drawn if plot]
            drawn += [shortcut.plot_samples(attachments.samples), *shortcut.plot_groups(attachments.shortcuts)]
            return [canvas.with_font_advice(plot) for plot in drawn if plot]


def load(*runs: str | os.PathLike[str] | PathOrUri, from_tables: bool = False) -> Run:
    """Open a run folder, finished or not. Several folders are merged.

    The folder's store is read if it is there. `from_tables` reads the Parquet tables alone.
    """
    folders = list({place.resolve(): place for place in map(locate, runs)}.values())
    if not folders:
        raise InputError("name at least one run folder")
    contents = [_read(folder, from_tables) for folder in folders]
    if len(folders) == 1:
        return Run(contents[0], folders)
    names = [folder.resolve().name for folder in folders]
    names = names if len(set(names)) == len(names) else [str(folder) for folder in folders]
    return Run(merge(dict(zip(names, contents, strict=True))), folders)


def _read(folder: PathOrUri, from_tables: bool) -> Contents:
    sources: list[Store] = [StoredTables(folder)] if from_tables else [Store(folder), StoredTables(folder)]
    try:
        if source := next((source for source in sources if source.exists()), None):
            return source.read()
        fault = "is not a run folder: it has no trials.parquet" if folder.exists() else "no such folder"
    except OSError as error:
        fault = f"cannot be read ({error.strerror})"
    raise InputError(f"{folder}: {fault}")


def _frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas()
    return frame

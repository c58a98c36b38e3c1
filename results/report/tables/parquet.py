"""The Parquet tables of a run folder: making them from a run."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shiftsweep.results.analysis.cells import CellResults, Owners, role_in
from shiftsweep.results.analysis.search.objective import Outcome, pareto_front
from shiftsweep.results.analysis.search.standing import StudyResults
from shiftsweep.results.analysis.summary import CellSummary
from shiftsweep.results.migrations.folders import FORMAT_VERSION
from shiftsweep.results.report.tables.schemas import METRICS, PROPOSALS, RIDGES, SUMMARY, TRIALS, Column
from shiftsweep.results.store.columns import SettingColumns
from shiftsweep.results.store.curves import Key
from shiftsweep.results.store.envelope import seal
from shiftsweep.results.store.files import atomic_writer
from shiftsweep.results.store.places import PathOrUri
from shiftsweep.results.store.records import Cell, Contents, RidgeRecord, TrialRecord, ridge_records

VERSION_KEY = b"shiftsweep.format_version"
# An empty record, whose checksum tells a newer format from a damaged version.
SEAL_KEY = b"shiftsweep.seal"
RUN_KEY = b"shiftsweep.run"
_VALUES_PER_ROW_GROUP = 500_000
_METRICS = pa.schema({name: column.kind for name, column in METRICS.items()})

Row = tuple[dict[str, Any], dict[str, Any]]
RECORD_COLUMNS = (
    *("status", "seconds", "error", "traceback", "resumed_from", "forked_at", "device"),
    *("last_output", "seeks_invariance"),
)


def trials_table(contents: Contents, cells: list[CellResults]) -> pa.Table:
    owners = Owners(cells)
    columns = SettingColumns([*(r.cell.config for r in cells), *(r.plan.config for r in contents.records.values())])

    def row(name: str, record: TrialRecord) -> Row:
        plan = record.plan
        owner = owners.of(record)
        label, role = (owner.cell.label, role_in(owner, plan)) if owner else (plan.label, "unused")
        fixed = {"trial_id": name, "method": label, "seed": plan.seed, "role": role}
        fixed |= {"config_id": plan.config.key, "held_out": plan.held_out}
        fixed |= {column: getattr(record, column) for column in RECORD_COLUMNS}
        fixed["plan"] = json.dumps(plan.as_json() | {"continues": None})
        fixed["unused_settings"] = json.dumps(record.unused_settings)
        if isinstance(record, RidgeRecord):
            fixed["search"] = json.dumps(record.search)
        else:
            fixed["timeline"] = json.dumps(record.timeline)
        return fixed, columns.flatten(plan.config)

    rows = [row(name, record) for name, record in contents.records.items()]
    return _table(TRIALS, rows, settings_after="role")


def metrics_tables(records: Iterable[TrialRecord]) -> Iterator[pa.Table]:
    """The long table in pieces, so that writing it takes bounded memory."""
    measured = [(r.plan.trial_id, curves) for r in records for curves in (r.curves, r.log) if curves.values.size]
    pieces = np.cumsum([curves.values.size for _, curves in measured]) // _VALUES_PER_ROW_GROUP
    for piece in np.unique(pieces):
        names, curves = zip(*(measured[place] for place in np.flatnonzero(pieces == piece)), strict=True)
        numbers: dict[Key, int] = {}
        keys = np.concatenate(
            [np.tile([numbers.setdefault(key, len(numbers)) for key in c.keys], len(c.steps)) for c in curves]
        )
        owners = np.repeat(np.arange(len(names)), [c.values.size for c in curves])
        columns = [
            pa.array(names).take(owners),
            np.concatenate([np.repeat(c.steps, len(c.keys)) for c in curves]),
            *(pa.array([key[part] for key in numbers]).take(keys) for part in range(3)),
            np.concatenate([c.values.ravel() for c in curves]),
        ]
        yield pa.table(columns, schema=_METRICS)
    if not measured:
        yield _METRICS.empty_table()


def summary_table(summaries: Iterable[CellSummary]) -> pa.Table:
    rows: list[Row] = []
    for summary in summaries:
        results = summary.results
        shared = {
            "method": results.cell.label,
            "rule": summary.rule,
            "error_bar": results.error_bar,
            "config_rule": results.cell.study.rule if results.cell.study else None,
            "note": "; ".join(summary.notes),
        }
        widths = {results.settings(repeat).get("width") for repeat in range(results.cell.repeats)}
        point = {"width": widths.pop() if len(widths) == 1 else None} | results.cell.point
        for metric, estimate in summary.estimates.items():
            rows.append((shared | {"metric": metric} | vars(estimate), point))
    return _table(SUMMARY, rows, settings_after="method")


def proposals_table(cells: list[CellResults]) -> pa.Table:
    rows = [row for results in cells for search in results.searches for row in _proposal_rows(results.cell, search)]
    return _table(PROPOSALS, rows, settings_after="method")


def _proposal_rows(cell: Cell, search: StudyResults) -> Iterator[Row]:
    def value(outcome: Outcome | None) -> float:
        return (
            math.nan
            if outcome is None or outcome.objective_value is None
            else cell.searches_by.sign * outcome.objective_value
        )

    study, front = search.study, {outcome.proposal.number for outcome in pareto_front(search.outcomes)}
    finals = {finalist.rerun.number: finalist.result for finalist in search.finalists}
    for item, proposal in zip(search.history, search.proposals, strict=True):
        fixed: dict[str, Any] = {"study_id": study.study_id, "method": cell.label}
        fixed |= {
            "number": proposal.number,
            "status": "running",
            "rule": study.rule,
            "value_metric": cell.searches_by.name,
        }
        fixed |= {"winner": item is search.winner, "pareto": proposal.number in front}
        fixed |= {"search_repeat": study.repeat, "finalist_value": value(finals.get(proposal.number))}
        fixed["proposal"] = json.dumps(asdict(proposal))
        if isinstance(item, Outcome):
            fixed |= {"status": item.status, "value": value(item), "kept_weights": item.kept_weights}
            fixed |= {"kept_columns": item.kept_columns, "latency_us": item.latency_us}
            fixed["last_rung"] = None if study.rungs is None else item.rung
        yield fixed, cell.point | proposal.params


def ridges_table(contents: Contents, cells: list[CellResults]) -> pa.Table:
    labels = {name: results.cell.label for results in reversed(cells) for name in results.trial_ids()}
    rows: list[Row] = []
    axes = contents.plan.axes
    for record in ridge_records((contents.records | contents.unfinished).values()):
        name = record.plan.trial_id
        shared = {"trial_id": name, "method": labels.get(name, record.plan.label), "seed": record.plan.seed}
        point = dict.fromkeys(axes) | contents.plan.columns.axis_values(record.plan.config, axes)
        rows += [(shared | ride, point | ride["metrics"]) for ride in record.rides]
    return _table(RIDGES, rows, settings_after="method", always=())


def write_table(path: PathOrUri, pieces: Iterable[pa.Table], contents: Contents | None = None) -> None:
    """Write a stamped table. With `contents`, the plan and all else that has no table go into its metadata."""
    stamp = {VERSION_KEY: str(FORMAT_VERSION).encode(), SEAL_KEY: seal({})}
    if contents:
        selected_steps = {
            name: record.selected_steps for name, record in contents.records.items() if record.selected_steps
        }
        run = {"plan": asdict(contents.plan), "attachments": contents.attachments.as_json()}
        stamp[RUN_KEY] = seal(run | {"provenance": contents.provenance, "picks": selected_steps})
    remaining = iter(pieces)
    first = next(remaining)
    schema = first.schema.with_metadata(stamp)
    with (
        atomic_writer(path) as file,
        pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        writer.write_table(first)
        for piece in remaining:
            writer.write_table(piece)


def _table(
    fixed: dict[str, Column], rows: list[Row], settings_after: str, always: tuple[str, ...] = ("width",)
) -> pa.Table:
    columns = {}
    for name, (kind, _) in fixed.items():
        columns[name] = pa.array([row.get(name) for row, _ in rows], kind, from_pandas=True)
        if name == settings_after:
            for key in dict.fromkeys([*always, *(key for _, settings in rows for key in settings)]):
                column = f"setting.{key}" if key in fixed else key
                columns[column] = _setting_column([settings.get(key) for _, settings in rows])
    return pa.table(columns)


def _setting_column(values: list[Any]) -> pa.Array:
    """Numbers, flags and names keep their type. Lists and mixed columns become JSON text."""
    kinds = {type(value) for value in values} - {type(None)}
    if kinds <= {int} and all(abs(value or 0) < 2**63 for value in values):
        return pa.array(values, pa.int64())
    if kinds <= {int, float}:
        return pa.array([None if value is None else float(value) for value in values], pa.float64())
    if kinds == {bool}:
        return pa.array(values, pa.bool_())
    return pa.array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values], pa.string())

"""Several runs as one. Seeds of the same configuration pool; different configurations never do."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from typing import Any

from shiftsweep.errors import InputError
from shiftsweep.results.store.attachments import Attachments
from shiftsweep.results.store.columns import SettingColumns, flat_settings
from shiftsweep.results.store.config import PATH_SETTINGS, content_id
from shiftsweep.results.store.records import FAILURES, Cell, Contents
from shiftsweep.results.store.versions import fixes_since

_CONTENTS = "contents"


def merge(runs: dict[str, Contents]) -> Contents:
    """Where runs set a method up differently, or have different data, rows are labelled with their run's name."""
    if len({cell.facts.score for run in runs.values() for cell in run.plan.cells}) > 1:
        raise InputError(f"{', '.join(runs)}: classifications, regressions and ridge searches cannot share a report")
    if len(metrics := {cell.metric.title: None for run in runs.values() for cell in run.plan.cells}) > 1:
        raise InputError(f"{', '.join(runs)}: runs selected by {' and by '.join(metrics)} cannot share a report")
    if len({run.plan.rule for run in runs.values()}) < len({run.plan.rule_id for run in runs.values()}):
        raise InputError(f"{', '.join(runs)}: they were selected by different versions of your rule; run them again")
    axes = list(dict.fromkeys(axis for run in runs.values() for axis in run.plan.axes))
    configs = [cell.config for run in runs.values() for cell in run.plan.cells]
    columns = SettingColumns(configs)
    widths = {columns.flatten(config).get("width") for config in configs if config.sections.keys() - {"data"}}
    if len(widths) > 1 and "width" not in axes:
        axes.insert(0, "width")
    placed = {name: [_place(cell, axes, columns) for cell in run.plan.cells] for name, run in runs.items()}
    differences = _data_differences(runs, axes)
    disputed = (
        {cell.label for own in placed.values() for cell in own} if differences else _disputed_labels(placed, axes)
    )
    cells: dict[str, Cell] = {}
    for name, own in placed.items():
        for cell in own:
            label = f"{cell.label} ({name})" if cell.label in disputed else cell.label
            key = content_id([label, cell.point])
            cells[key] = _pool(cells.get(key), replace(cell, label=label))
    first = next(iter(runs.values())).plan
    # A verdict compares methods on the same rows.
    is_one_sample = len({cell.config.source.digest for cell in cells.values()}) == 1
    plan = replace(first, name=" + ".join(runs), axes=axes, cells=list(cells.values()))
    merged = Contents(plan, {}, {}, attachments=_shared([run.attachments for run in runs.values()], is_one_sample))
    if differences:
        merged.warnings.append(
            f"these runs have different data ({', '.join(differences)}), so rows of different runs cannot be compared"
        )
    for run in runs.values():
        for trial_id, record in run.records.items():
            if trial_id not in merged.records or merged.records[trial_id].status in FAILURES:
                merged.records[trial_id] = record
            merged.records[trial_id].selected_steps.update(record.selected_steps)
        for study_id, proposals in run.proposals.items():
            merged.proposals[study_id] = max(merged.proposals.get(study_id, {}), proposals, key=len)
        merged.provenance += run.provenance
        merged.unfinished |= run.unfinished
        merged.running |= run.running
        merged.warnings += run.warnings
        merged.damaged += run.damaged
    merged.running = {name: record for name, record in merged.running.items() if name not in merged.records}
    return merged


def _shared(attachments: list[Attachments], is_one_sample: bool) -> Attachments:
    """Mistakes, ensembles and the account of the shortcuts belong to the trials of one run."""
    first = attachments[0]
    samples = first.samples if all(other.samples == first.samples for other in attachments) else None
    if not is_one_sample:
        return Attachments(samples=samples)
    return Attachments(first.card, samples, shift=next((item.shift for item in attachments if item.shift), None))


def _data_differences(runs: dict[str, Contents], axes: list[str]) -> list[str]:
    """The data's settings in which two runs have no value in common, but for axes. Else perhaps the data itself."""
    values: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, run in runs.items():
        for config in (cell.config for cell in run.plan.cells):
            for key, value in (config.source.as_section() | {_CONTENTS: config.source.digest}).items():
                values[key][name].add(content_id(value))
    found = [key for key, by_run in values.items() if any(a.isdisjoint(b) for a, b in combinations(by_run.values(), 2))]
    if _CONTENTS not in found:  # The same files may be in two places.
        found = [key for key in found if key not in PATH_SETTINGS]
    on_axes = [key for key in found if key in [axis.rpartition(".")[2] for axis in axes]]
    return [key for key in found if key not in on_axes and not (on_axes and key == _CONTENTS)]


def _place(cell: Cell, axes: list[str], columns: SettingColumns) -> Cell:
    settings = columns.axis_values(cell.config, axes) | dict.fromkeys(cell.study.space if cell.study else ())
    return replace(cell, point={axis: cell.point.get(axis, settings.get(axis)) for axis in axes})


def _identity(cell: Cell) -> str:
    studies = [(study.study_id, study.finalists, study.finalist_seeds) for study in cell.studies]
    return content_id([studies or cell.config.key, cell.repeats])


def _disputed_labels(placed: dict[str, list[Cell]], axes: list[str]) -> set[str]:
    identities: dict[tuple[str, str], set[str]] = defaultdict(set)
    constants: dict[tuple[str, str], set[str]] = defaultdict(set)
    for cells in placed.values():
        values: dict[tuple[str, str], set[str]] = defaultdict(set)
        for cell in cells:
            identities[cell.label, content_id(cell.point)].add(_identity(cell))
            for key, value in _description(cell).items():
                values[cell.label, key].add(content_id(value))
        # A setting that varies within a run follows one of its axes.
        for (label, key), seen in values.items():
            if len(seen) == 1 and key.rpartition(".")[2] not in [axis.rpartition(".")[2] for axis in axes]:
                constants[label, key] |= seen
    return {label for group in (identities, constants) for (label, _), seen in group.items() if len(seen) > 1}


def _description(cell: Cell) -> dict[str, Any]:
    search = [cell.study.space, cell.study.rule, cell.study.sampler] if cell.study else None
    config = cell.config
    identity: dict[str, Any] = {
        " method": config.method.name,
        " code": config.user_code,
        " contents": config.source.digest,
    }
    identity |= {" dtype": config.dtype, " fixes": fixes_since(config.versions)}
    settings = {name: value for name, value in flat_settings(config).items() if name not in config.source.paths}
    return settings | identity | {" search": search}


def _pool(known: Cell | None, cell: Cell) -> Cell:
    if known is None:
        return cell
    longer = cell if cell.study and known.study and cell.study.trials > known.study.trials else known
    return replace(longer, seeds=list(dict.fromkeys(known.seeds + cell.seeds)))

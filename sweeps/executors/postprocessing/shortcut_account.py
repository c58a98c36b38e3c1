"""What the inferred shortcuts are: in words for a table, and as a sheet of each group for images."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from shiftsweep.core.datasets import Splits
from shiftsweep.core.groups.inferred import InferredGroups, classes_of, count_classes
from shiftsweep.results.analysis.cells import CellResults, describe_point
from shiftsweep.results.analysis.shift.findings import Findings
from shiftsweep.results.analysis.shift.shortcuts import tested_trials
from shiftsweep.results.store.attachments import Group, Shortcut, ShortcutAccount
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.data.columns import Column, Rows
from shiftsweep.sweeps.plan.components import is_own_data
from shiftsweep.sweeps.plan.image_samples import open_images
from shiftsweep.sweeps.plan.planning import Sweep
from shiftsweep.sweeps.plan.resolving.samples import as_png
from shiftsweep.sweeps.worker.building import adopt_code, as_a_worker, build_with_groups, create
from shiftsweep.wording import list_names

# Raise it when the description changes, and the next run replaces the stored one.
_VERSION = 1
_IMAGES, _MAX_CLASSES, _SIDE, _SMALLEST_SIDE = 8, 10, 64, 4
_HALVES = ["target up to the median", "target above the median"]

# Of a training environment's rows with these numbers.
Pictures = Callable[[str, Rows], Tensor]


def account_for_shortcuts(
    sweep: Sweep, store: Store, cells: list[CellResults], findings: Findings | None, earlier: ShortcutAccount | None
) -> ShortcutAccount | None:
    """None if no trial found one. It reads a site's rows only if some trial trains on them."""
    if not (found := [(results, record) for results, record in tested_trials(cells) if record.curves.shortcuts]):
        return None
    facts = [results.cell.facts for results in cells if results.holds_out]
    in_turn = {name for item in facts for name in item.train_envs} & {name for item in facts for name in item.test_envs}
    if findings and findings.shortcuts and {site.name for site in findings.sites} <= in_turn:
        return ShortcutAccount("", "all sites together, as each is held out in turn", findings.shortcuts)
    results, record = max(found, key=lambda pair: (pair[1].curves.shortcuts, len(pair[0].cell.facts.train_envs)))
    plan, config = record.plan, record.plan.config
    name = content_id([_VERSION, config.source.identity, config.dtype, config.versions.get("groups", 1), plan.seed])
    rows = f"the training and validation rows of seed {plan.seed}"
    if is_own_data(config.source.name) and results.holds_out:
        rows += f", without {list_names(results.cell.facts.held_out)}"
    elif any(other.cell.config.source.identity != config.source.identity for other in cells):
        rows += f", at {', '.join(describe_point(results.cell.point)) or results.cell.label}"
    if earlier and earlier.data_id == name:
        return replace(earlier, rows=rows)
    with as_a_worker(store.run_folder, plan, sweep.workplace.data_dir) as data_dir:
        adopt_code(config)
        splits, groups = build_with_groups(plan, data_dir)
        assert groups
        return ShortcutAccount(name, rows, _describe(sweep, plan, splits, groups))


def _describe(sweep: Sweep, plan: TrialPlan, splits: Splits, groups: InferredGroups) -> list[Shortcut]:
    from shiftsweep.sweeps.data.shift.shortcuts import describe, describe_table

    is_regression = splits.task.kind == "regression"
    names = _HALVES if is_regression else [f"class {label}" for label in range(count_classes(splits))]
    if is_own_data(plan.config.source.name):
        data = create(plan.config, "data")
        data_set = data.load(sweep.workplace.data_dir)
        if data_set.columns:
            return describe_table(data_set, data.divide(data_set, plan.seed), splits, groups)
        names = list(data_set.target.classes) or names
    pictures = _pictures(sweep, plan, splits)
    shortcuts = describe([] if pictures else _plain_columns(splits), names, splits, groups)
    if pictures is None:
        return shortcuts
    return [
        replace(shortcut, sheet=_sheet(splits, {env: of[:, at] for env, of in groups.train.items()}, names, pictures))
        for at, shortcut in enumerate(shortcuts)
    ]


def _plain_columns(splits: Splits) -> list[Column]:
    """Of data that is no table, where each row is a list of numbers."""
    parts = [envs[name].inputs for name in splits.train for envs in (splits.train, splits.val)]
    if len(splits.input_shape) > 1 or not isinstance(parts[0], Tensor):
        return []
    inputs = torch.cat([part[:] for part in parts]).numpy()
    is_named = splits.columns and len(splits.columns) == inputs.shape[1]
    names = list(splits.columns or ()) if is_named else [f"input {place}" for place in range(inputs.shape[1])]
    return [Column(name, "number", values) for name, values in zip(names, inputs.T, strict=True)]


def _pictures(sweep: Sweep, plan: TrialPlan, splits: Splits) -> Pictures | None:
    from shiftsweep.sweeps.data.image_files.decoding import decode

    def inputs(name: str, rows: Rows) -> Tensor:
        return splits.train[name].take(torch.from_numpy(rows)).inputs[:]

    def from_files(name: str, rows: Rows) -> Tensor:
        assert source
        paths = source.data_set.paths(numbers[name][rows])
        return torch.from_numpy(np.stack([decode(path, _SIDE) for path in paths])).permute(0, 3, 1, 2) / 255

    def stretched(name: str, rows: Rows) -> Tensor:
        images = inputs(name, rows).reshape(len(rows), -1, *shape[-2:]).float()
        return ((images - low) / (high - low or 1)).expand(-1, 3, -1, -1)

    if source := open_images(sweep, plan.config):
        numbers = source.data.divide(source.data_set, plan.seed)["train"]
        return from_files
    if show := splits.show:
        return lambda name, rows: show(inputs(name, rows))
    shape = splits.input_shape
    if len(shape) < 2 or shape[:-2] not in ((), (1,), (3,)) or min(shape[-2:]) < _SMALLEST_SIDE:
        return None
    low, high = map(float, torch.cat([env.inputs[:100] for env in splits.train.values()]).aminmax())
    return stretched


def _sheet(splits: Splits, pointed: dict[str, Tensor], names: list[str], pictures: Pictures) -> list[Group]:
    """Of the commonest classes. The environments take turns, so that their looks do not pass for the shortcut."""
    classes = {name: classes_of(splits, env) for name, env in splits.train.items()}
    sizes = torch.cat(list(classes.values())).bincount()
    groups = []
    for label in sorted(sizes.argsort(descending=True, stable=True)[: min(_MAX_CLASSES, int(sizes.count_nonzero()))]):
        for holds in (True, False):
            members = {
                name: np.flatnonzero((own == label) & ((pointed[name] == label) == holds))
                for name, own in classes.items()
            }
            turns = [(name, rows[turn : turn + 1]) for turn in range(_IMAGES) for name, rows in members.items()]
            shown = [pictures(name, row) for name, row in [turn for turn in turns if turn[1].size][:_IMAGES]]
            count = sum(map(len, members.values()))
            groups.append(Group(names[label], holds, count, len(shown), as_png(torch.cat(shown)) if shown else ""))
    return groups

"""Averaging the best trials of each seed and held-out environment. Only validation rows choose and weigh them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.evaluation.blending import blend, fit_weights, validation_loss
from shiftsweep.core.evaluation.evaluate import evaluate
from shiftsweep.results.analysis.cells import CellResults, gather_cells
from shiftsweep.results.analysis.summary import finished_selections
from shiftsweep.results.store.attachments import Ensemble
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.plan.methods import find_method
from shiftsweep.sweeps.plan.planning import Sweep
from shiftsweep.sweeps.worker.building import adopt_code, as_a_worker, build_splits, metrics_of
from shiftsweep.sweeps.worker.selected_step import trial_at_step

# A trial and its selected step.
Member = tuple[TrialPlan, int]


def gather_ensembles(sweep: Sweep, store: Store, most: int, earlier: Sequence[Ensemble]) -> list[Ensemble]:
    """One of the `earlier` ones stands if the same trials are still the best."""
    known, found = {tuple(item.steps.items()): item for item in earlier}, []
    for ranked in _rank(gather_cells(store.read_under(sweep.plan)), sweep.plan.rule):
        members = ranked[:most]
        if (ensemble := known.get(tuple((plan.trial_id, step) for plan, step in members))) is None:
            with as_a_worker(store.run_folder, members[0][0], sweep.workplace.data_dir) as data_dir:
                for plan, _ in members:
                    adopt_code(plan.config)
                ensemble = _average(members, store, data_dir)
        found.append(ensemble)
    return found


def _rank(cells: list[CellResults], rule: str) -> list[list[Member]]:
    """For each fold and seed, the trials that have the same rows as the best one."""
    groups: dict[tuple[int, tuple[str, ...]], list[tuple[float, Member]]] = defaultdict(list)
    for results in cells:
        if find_method("method", results.cell.config.method.name).kind.exportable:
            for seed, selected in finished_selections(results, rule).items():
                record = results.trials[seed]
                member = record.plan, record.curves.steps[selected.row]
                groups[seed, tuple(results.cell.facts.test_envs)].append((selected.comparable_value, member))
    ranked = ([member for _, member in sorted(group, key=lambda pair: -pair[0])] for group in groups.values())
    return [[member for member in group if _inputs_of(member) == _inputs_of(group[0])] for group in ranked]


def _inputs_of(member: Member) -> list[object]:
    return [member[0].config.source.identity, member[0].config.dtype]


def _average(members: list[Member], store: Store, data_dir: Path) -> Ensemble:
    first = members[0][0]
    splits = build_splits(first, data_dir)
    trials = [trial_at_step([store], plan, step, splits) for plan, step in members]

    def outputs(inputs: Tensor | LazyRows) -> Tensor:
        return torch.stack([trial.predict(inputs) for trial in trials])

    held = torch.cat([outputs(rows.inputs) for rows in splits.val.values()], dim=1)
    targets = torch.cat([rows.targets for rows in splits.val.values()])
    objective = trials[0].objective  # The best member's, which also says whether to keep its balance of classes.
    weights = fit_weights(held, lambda mean: validation_loss(mean, targets, splits, objective), splits.task)
    metrics, objective = metrics_of(first.training), trials[int(weights.nonzero()[0])].objective  # As it is exported.
    found = evaluate(lambda rows: blend(outputs(rows), weights, splits.task), splits, metrics, objective)
    scores = {
        name: {key[2]: value for key, value in found.items() if key[:2] == ("test", name) and "/" not in key[2]}
        for name in splits.test
    }
    loss = float(splits.task.risk(blend(held, weights, splits.task), targets))
    return Ensemble(first.seed, {plan.trial_id: step for plan, step in members}, weights.tolist(), loss, scores)

"""Saving the selected model of a run, with all that it takes to use it on new rows."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from shiftsweep.core import Splits
from shiftsweep.core.evaluation.evaluate import checked_outputs, evaluate
from shiftsweep.core.portable import as_ensemble, as_layer, to_layers
from shiftsweep.errors import InputError
from shiftsweep.extras import require_extra
from shiftsweep.results.report.run import Run, load
from shiftsweep.results.store.config import TrialConfig
from shiftsweep.results.store.files import check_replaceable, write_output
from shiftsweep.results.store.records import RidgeRecord, TrialPlan
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.data.dataset import Prepared, Preprocessing, UserData
from shiftsweep.sweeps.data.target import Target
from shiftsweep.sweeps.deploy.choosing import Choice, choose_trial, describe_unexportable
from shiftsweep.sweeps.deploy.describing import WORST_GROUP, advise, describe_model
from shiftsweep.sweeps.deploy.model_file import ExportedModel, model_as_bytes, network_of
from shiftsweep.sweeps.deploy.onnx_file import is_our_onnx, model_as_onnx
from shiftsweep.sweeps.deploy.ridge_solutions import Wanted, choose_networks, prepare_mnist
from shiftsweep.sweeps.deploy.training_summary import summarise_training
from shiftsweep.sweeps.plan.format_1 import with_todays_hashes
from shiftsweep.sweeps.plan.locating import guard_run
from shiftsweep.sweeps.plan.methods import find_method
from shiftsweep.sweeps.worker.building import adopt_code, as_a_worker, build_splits, create
from shiftsweep.sweeps.worker.selected_step import trial_at_step
from shiftsweep.version import __version__

# Rounding may move a row or two across the boundary.
_TOLERANCE = 2e-3


class _Network(NamedTuple):
    module: nn.Module
    masks: dict[str, Tensor]
    config: TrialConfig


def export(
    run: str | os.PathLike[str] | Run,
    out: str | os.PathLike[str],
    *,
    method: str | None = None,
    seed: int | None = None,
    test_env: str | None = None,
    rule: str | None = None,
    data_dir: str | Path | None = None,
    solution: str | None = None,
    ensemble: int | None = None,
    within: float | None = None,
    trial: str | None = None,
    onnx: bool = False,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Save the model that validation selects, among those that the arguments leave. Returns what was saved.

    A step that has no checkpoint is trained again, which needs the data. From a ridge search, `solution` names a ride
    by its fingerprint. `ensemble` averages that many: the most different of those whose validation score is `within`
    that share of the best. `trial` is the start of one reported trial's id. `onnx` writes that format.
    With `trust_code`, the run may import code that you have never run.
    """
    if onnx:
        require_extra("onnx", "--onnx")
        check_replaceable(out, is_our_onnx, "ONNX model")
    else:
        check_replaceable(out, lambda start: start[7:9] == b"\0{", "model")
    loaded = run if isinstance(run, Run) else load(run)
    rule = loaded.require_rule(rule)
    wanted = Wanted(solution, ensemble, within)
    if not loaded.contents.plan.searches_ridges and wanted != Wanted():
        hint = "; `--method ensemble` exports that of `compare --ensemble`" if ensemble else ""
        raise InputError(
            f"{loaded.folder}: --solution and --ensemble are for a ridge search, and this run trains{hint}"
        )
    if trial is not None and (method, seed, test_env) != (None, None, None):
        raise InputError("--trial names one trial, so it cannot go with --method, --seed or --test-env")
    choice = choose_trial(loaded, rule, method, seed, test_env, solution, trial)
    plan = choice.record.plan
    with guard_run(loaded.folder, trust_code), as_a_worker(loaded.folder, plan, data_dir) as folder:
        plan = replace(plan, config=with_todays_hashes(plan.config, folder))
        choice = replace(choice, record=replace(choice.record, plan=plan))
        adopt_code(plan.config)
        if isinstance(choice.record, RidgeRecord):
            model, prepared, warnings = _from_search(loaded, choice, choice.record, rule, folder, wanted)
        else:
            model, prepared, warnings = _from_training(loaded, choice, rule, folder)
        period = plan.config.source.settings.get("period") if prepared.data_set else None
        model = replace(model, training=summarise_training(prepared, network_of(model), model.needed, period))
        model = _behind_frozen_backbone(model, plan, folder)
        content, usage = model_as_onnx(model, prepared) if onnx else (model_as_bytes(model), "")
    write_output(out, content)
    if not onnx and os.fspath(out).lower().endswith(".onnx"):
        warnings.append("it is a safetensors file, whatever its name; for ONNX, delete it and give --onnx")
    return model.origin | {
        "summary": describe_model(model, prepared.splits, usage),
        "warnings": warnings + advise(loaded, choice, rule),
    }


def _from_training(run: Run, choice: Choice, rule: str, data_dir: Path) -> tuple[ExportedModel, Prepared, list[str]]:
    plan, curves = choice.record.plan, choice.record.curves
    if not find_method("method", plan.config.method.name).kind.exportable:
        raise InputError(describe_unexportable(choice.results.cell.label))
    prepared = _prepare(plan, data_dir)
    splits, score = prepared.splits, prepared.splits.task.score_name
    stores, records = [*map(Store, run.folders)], run.contents.records
    if ensemble := choice.ensemble:
        steps = {name: ensemble.steps[name] for name in ensemble.members}
        stored = {name: scores[score] for name, scores in ensemble.scores.items()}
        members = [
            {"trial_id": name, "method": records[name].plan.label, "step": steps[name], "weight": weight}
            for name, weight in ensemble.members.items()
        ]
        selection: dict[str, Any] = {"method": "ensemble", "point": {}, "members": members}
    else:
        steps, selection = {plan.trial_id: choice.step}, {"step": choice.step}
        row = curves.values[choice.selected.row]
        stored = {name: row[curves.keys.index(("test", name, score))] for name in splits.test}
    networks = []
    for name, step in steps.items():
        member = replace(records[name].plan, config=with_todays_hashes(records[name].plan.config, data_dir))
        adopt_code(member.config)
        trial = trial_at_step(stores, member, step, splits)
        networks.append(_Network(trial.model, dict(trial.masks()), member.config))
    model = _as_model(networks, prepared, choice, selection | {"rule": rule})
    return model, prepared, _check(model, splits, stored)


def _from_search(
    run: Run, choice: Choice, record: RidgeRecord, rule: str, data_dir: Path, wanted: Wanted
) -> tuple[ExportedModel, Prepared, list[str]]:
    plan = record.plan
    if plan.config.data:
        prepared = _prepare(plan, data_dir)
        problem = create(plan.config, "problem").on(create(plan.config, "model"), prepared.splits, plan.seed)
    else:
        problem, prepared = prepare_mnist(plan, data_dir)
    splits = prepared.splits
    networks = choose_networks(run, record, problem, splits, wanted)
    selection = {"solutions": list(networks), "rule": rule if wanted.solution is None else "its fingerprint"}
    model = _as_model([_Network(module, {}, plan.config) for module in networks.values()], prepared, choice, selection)
    score, alone = splits.task.score_name, [ride for ride in record.rides if [ride["fingerprint"]] == list(networks)]
    keys = {name: f"test/{name}/{score}" if len(splits.test) > 1 else f"test_{score}" for name in splits.test}
    stored = {name: ride["metrics"][key] for ride in alone for name, key in keys.items() if key in ride["metrics"]}
    warnings = _check(model, splits, stored)
    if len(networks) < (wanted.ensemble or 1):
        warnings.append(
            f"it has {len(networks)} of the {wanted.ensemble} members asked for, as no other solution is both good "
            "and different; raise --within, or take more rides"
        )
    return model, prepared, warnings


def _prepare(plan: TrialPlan, data_dir: Path) -> Prepared:
    data = create(plan.config, "data")
    if isinstance(data, UserData):
        if data.load(data_dir).digest != plan.config.source.digest:
            raise InputError(f"{data.paths()[0]}: the data has changed since the run; run the comparison again")
        return data.prepare(plan.seed, data_dir)
    splits = build_splits(plan, data_dir)
    classes = () if splits.task.kind == "regression" else tuple(map(str, range(max(2, splits.task.outputs))))
    return Prepared(splits, Preprocessing("arrays", splits.input_shape), Target("y", classes))


def _behind_frozen_backbone(model: ExportedModel, plan: TrialPlan, data_dir: Path) -> ExportedModel:
    """So that it takes images, and not their features."""
    if plan.config.source.name != "images" or not plan.config.source.settings["backbone"]:
        return model
    backbone = create(plan.config, "data").load(data_dir).extractor.build()
    return replace(model, layers=[as_layer(backbone), *model.layers])


def _as_model(networks: list[_Network], prepared: Prepared, choice: Choice, selection: dict[str, Any]) -> ExportedModel:
    config, splits, codings = choice.record.plan.config, prepared.splits, prepared.preprocessing.codings
    members, uses = zip(*(to_layers(item.module, item.masks, splits.input_shape) for item in networks), strict=True)
    layers, masks = members[0], networks[0].masks
    if len(members) > 1:
        weights = [*choice.ensemble.members.values()] if choice.ensemble else None
        layers = [as_ensemble(list(members), splits.task, weights)]
        masks = {f"{place}.{name}": mask for place, item in enumerate(networks) for name, mask in item.masks.items()}
    configs = [item.config for item, parts in zip(networks, members, strict=True) if parts[-1].kind == "model"]
    coded = [config.sections["model"].as_section() for config in configs]
    if any(settings != coded[0] for settings in coded):
        raise InputError("the ensemble's members need code with different settings; export one of them with --method")
    used = torch.stack(uses).any(dim=0)
    by_column = used.split([encoder.width for encoder in codings]) if codings else ()
    data = config.data.as_section() if config.data and splits.source_digest and not config.data.code else {}
    origin = {
        "shiftsweep": __version__,
        "trial_id": choice.record.plan.trial_id,
        "method": choice.results.cell.label,
        "point": {axis: value for axis, value in choice.results.cell.point.items() if axis != "test_env"},
        "seed": choice.record.plan.seed,
        **selection,
        "train_envs": list(splits.train),
    }
    return ExportedModel(
        task=splits.task,
        target=prepared.target,
        env=None if data.get("env") is None or data["name"] == "images" else str(data["env"]),
        preprocessing=prepared.preprocessing,
        needed=[encoder.name for encoder, flags in zip(codings, by_column, strict=True) if flags.any()],
        reading={key: data[key] for key in ("columns", "missing", "decimal", "date_order") if data.get(key)},
        dtype=config.dtype,
        model=coded[0] if coded else None,
        origin=origin,
        layers=layers,
        masks=masks,
    )


def _check(model: ExportedModel, splits: Splits, stored_scores: dict[str, float]) -> list[str]:
    """Notes the exported network's own test scores in its origin, and compares them with the stored ones."""
    network, score = network_of(model), splits.task.score_name
    found = evaluate(lambda rows: checked_outputs(network(rows), len(rows), splits.task.outputs), splits)
    model.origin["test"] = {
        name: {key: found["test", name, key] for key in (score, WORST_GROUP) if ("test", name, key) in found}
        for name in splits.test
    }
    warnings = []
    for name, stored in stored_scores.items():
        exported = found["test", name, score]
        if not math.isclose(stored, exported, rel_tol=_TOLERANCE):
            warnings.append(
                f"its {score} in {name} is {exported:.4g}, and the run has {stored:.4g}: it has other weights. Either "
                "training is not the same on this processor, or the model has state outside its `state_dict`"
            )
    return warnings[:1]

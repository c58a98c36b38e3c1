"""Saving the selected model of a run, with all that it takes to use it on new rows."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from shiftsweep.core.algorithms.estimators.conversion import convert
from shiftsweep.core.algorithms.estimators.fitted import FittedEstimator
from shiftsweep.core.datasets.on_device import building_for
from shiftsweep.core.evaluation.calibration import Adjustment, fit_adjustment
from shiftsweep.core.evaluation.evaluate import DivergedError, Forward, checked_outputs, evaluate, outputs_for
from shiftsweep.core.groups.inference import infer_groups
from shiftsweep.core.groups.inferred import with_groups
from shiftsweep.core.portable import as_ensemble, as_layer, calibration_layer, to_layers
from shiftsweep.core.sparsity.units import Units
from shiftsweep.errors import InputError
from shiftsweep.extras import require_extra
from shiftsweep.results.analysis.cells import title_of
from shiftsweep.results.analysis.claims.answer import Answer
from shiftsweep.results.report.run import Run, load
from shiftsweep.results.store.curves import Curves, Score
from shiftsweep.results.store.files import check_replaceable, write_output
from shiftsweep.results.store.records import RidgeRecord, TrialPlan
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.data.dataset import Prepared, Preprocessing, UserData
from shiftsweep.sweeps.data.target import Target
from shiftsweep.sweeps.deploy.choosing import Choice, choose_trial, describe_unexportable
from shiftsweep.sweeps.deploy.decision import Decision
from shiftsweep.sweeps.deploy.describing import WORST_GROUP, advise, describe_model
from shiftsweep.sweeps.deploy.fitting.held_out import HeldOut, has_rare_class
from shiftsweep.sweeps.deploy.fitting.refit import Fitted, Member, Network, Refit
from shiftsweep.sweeps.deploy.fitting.thresholds import Wish, choose_decision
from shiftsweep.sweeps.deploy.model_file import ExportedModel, model_as_bytes, network_of
from shiftsweep.sweeps.deploy.onnx_file import is_our_onnx, model_as_onnx
from shiftsweep.sweeps.deploy.ridge_solutions import Wanted, choose_networks, prepare_mnist
from shiftsweep.sweeps.deploy.training_summary import summarise_training
from shiftsweep.sweeps.gpus import usable_gpus
from shiftsweep.sweeps.plan.format_1 import with_todays_hashes
from shiftsweep.sweeps.plan.live.holding import held
from shiftsweep.sweeps.plan.locating import guard_run
from shiftsweep.sweeps.plan.measures import find_rule
from shiftsweep.sweeps.plan.methods import find_method
from shiftsweep.sweeps.worker.building import adopt_code, as_a_worker, build_splits, create
from shiftsweep.sweeps.worker.selected_step import trial_at_step
from shiftsweep.version import __version__

# Rounding may move a row or two across the boundary.
_TOLERANCE = 2e-3
_NO_REFIT = "a refit on all sites did not find again what is unstable, so this is a stored model of the run"
_READING_OPTIONS = ("columns", "missing", "not_missing", "decimal", "date_order")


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
    refit: bool = True,
    force: bool = False,
    recall: float | None = None,
    precision: float | None = None,
    cost: float | Mapping[Any, float] | None = None,
    positive: object = None,
) -> dict[str, Any]:
    """Save the run's recommended method, or `method`, with calibrated probabilities. Returns what was saved.

    On your own files it is trained again on all rows, unless `refit` is false, or `seed`, `test_env` or `trial` (the
    start of an id) names a stored trial. Only `force` saves a model that is no better than a constant prediction.

    A wanted `recall` or `precision` of the `positive` class, by default the rarest, sets the decision threshold. So
    does the `cost` of missing a row of it, where a false alarm costs 1, or a mapping from classes to such costs.

    From a ridge search, `solution` names a ride by its fingerprint. `ensemble` averages that many: the most different
    of those whose validation score is `within` that share of the best. `onnx` writes that format. With `trust_code`,
    the run may import code that you have never run.

    The dict has the model's `method`, `seed`, `step`, `rule`, `train_envs`, `train_rows`, `expected` scores,
    `decision`, `summary` and `warnings`. If it is `refitted`, `trial_id` is the trial that gave its settings, and its
    `test` scores are empty. A ridge search has the fingerprints as `solutions` in place of `step`, and
    `method="ensemble"` has the `members` with their weights.
    """
    wish = Wish(recall, precision, cost, positive)
    if onnx:
        require_extra("onnx", "--onnx")
        check_replaceable(out, is_our_onnx, "ONNX model")
    else:
        check_replaceable(out, lambda start: start[7:9] == b"\0{", "model")
    loaded = run if isinstance(run, Run) else load(run)
    if not loaded.folder.exists():
        raise InputError(f"{loaded.folder}: the run's folder is gone; a scikit-learn estimator keeps it only with out=")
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
    plan, answer = choice.record.plan, _answer_for(loaded, choice, rule)
    if answer and not answer.beats_constant and not force:
        raise InputError(f"{loaded.folder}: {answer.choice} {answer.outlook} To export it all the same, give --force")
    with guard_run(loaded.folder, trust_code), as_a_worker(loaded.folder, plan, data_dir) as folder:
        plan = _adopted(plan, folder)
        choice = replace(choice, record=replace(choice.record, plan=plan))
        if isinstance(choice.record, RidgeRecord):
            model, fitted, warnings = _from_search(loaded, choice, choice.record, rule, folder, wanted, wish)
        else:
            refits = refit and (trial, seed, test_env) == (None, None, None)
            model, fitted, warnings = _from_training(loaded, choice, rule, folder, refits, wish, for_file=True)
        if answer:
            model.origin["expected"] = {metric: asdict(found) for metric, found in answer.expectations.items()}
            outlook = " ".join(filter(None, [answer.outlook, answer.both_sides]))
            model.origin.update(outlook=outlook, beats_constant=answer.beats_constant)
        model = _behind_frozen_backbone(_adjusted(model, fitted, wish), plan, folder)
        content, usage = model_as_onnx(model, fitted.prepared) if onnx else (model_as_bytes(model), "")
    write_output(out, content)
    if not onnx and os.fspath(out).lower().endswith(".onnx"):
        warnings.append("it is a safetensors file, whatever its name; for ONNX, delete it and give --onnx")
    return model.origin | {
        "summary": describe_model(model, usage),
        "warnings": warnings + advise(loaded, model, answer, rule),
    }


def model_in_memory(run: Run, data_dir: Path) -> tuple[ExportedModel, nn.Module, list[str]]:
    """What `export` would save of a run that this process has just made, with its network and the warnings.

    It prints nothing, and an estimator stays as it is.
    """
    rule, wish = run.rules[0], Wish(None, None, None, None)
    choice = choose_trial(run, rule, None, None, None)
    with as_a_worker(run.folder, plan := choice.record.plan, data_dir) as folder:
        adopt_code(plan.config)
        model, fitted, warnings = _from_training(run, choice, rule, folder, True, wish, for_file=False)
        model = _behind_frozen_backbone(_adjusted(model, fitted, wish), plan, folder)
        return model, network_of(model), warnings


def _answer_for(run: Run, choice: Choice, rule: str) -> Answer | None:
    """Where the run chose the method, only `auto`'s scores come from sites that had no part in the choice."""
    if isinstance(choice.record, RidgeRecord):
        return None
    if not any(choice.record is record for results in run.cells for record in results.done):
        return None  # A point of a front. The answer's scores are those of the search's winner.
    if choice.ensemble:
        return run.answer("ensemble", rule)
    label, title = choice.results.cell.label, title_of(choice.results)
    is_named = choice.rivals == 1 and any(results.cell.label != label for results in run.cells)
    answers = (run.answer(name, rule) for name in ([label] if is_named else [None, label]))
    return next((item for item in answers if item and title_of(item.recommendation.results) == title), None)


def _adopted(plan: TrialPlan, data_dir: Path) -> TrialPlan:
    plan = replace(plan, config=with_todays_hashes(plan.config, data_dir))
    adopt_code(plan.config)
    return plan


def _from_training(
    run: Run, choice: Choice, rule: str, data_dir: Path, refits: bool, wish: Wish, for_file: bool
) -> tuple[ExportedModel, Fitted, list[str]]:
    plan, ensemble = choice.record.plan, choice.ensemble
    kind = find_method("method", plan.config.method.name).kind
    if not kind.exportable and (for_file or not kind.is_estimator):
        raise InputError(describe_unexportable(choice.results.cell.label, kind.is_estimator))
    members = [Member(plan, choice.step)]
    if ensemble:
        members = [
            Member(_adopted(run.contents.records[name].plan, data_dir), ensemble.steps[name], weight)
            for name, weight in ensemble.members.items()
        ]
    data = _own_data(plan, data_dir) if refits else None
    if data:
        held.adopt(plan.config.user_code | {rule: run.contents.plan.rule_code})
    robust = choice.record.curves if choice.record.curves.is_robust and not ensemble else None
    refitted = _refitted(data, members, rule, data_dir, wish, robust, quiet=not for_file) if data else None
    fitted = refitted or _stored(run, members, data_dir, wish)
    if for_file:
        networks = [_converted(*pair, fitted.prepared) for pair in zip(fitted.networks, members, strict=True)]
        fitted = replace(fitted, networks=networks)
    selection: dict[str, Any] = {"step": fitted.steps[0]}
    if ensemble:
        listed = [
            {"trial_id": member.plan.trial_id, "method": member.plan.label, "step": step, "weight": member.weight}
            for member, step in zip(members, fitted.steps, strict=True)
        ]
        selection = {"method": "ensemble", "point": {}, "members": listed}
    model = _as_model(fitted, choice, selection | {"rule": rule, "refitted": refitted is not None})
    if refitted:
        return model, fitted, []
    splits, curves = fitted.prepared.splits, choice.record.curves
    score, row = splits.task.score_name, curves.values[choice.selected.row]
    stored = {
        name: ensemble.scores[name][score] if ensemble else row[curves.keys.index(("test", name, score))]
        for name in splits.test
    }
    return model, fitted, _check(model, fitted, stored) + ([_NO_REFIT] if data else [])


def _converted(network: Network, member: Member, prepared: Prepared) -> Network:
    if not isinstance(fitted := next(network.module.children(), None), FittedEstimator):
        return network
    if (module := convert(fitted, prepared.splits)) is None:
        raise InputError(describe_unexportable(member.plan.label, is_estimator=True))
    return network._replace(module=nn.Sequential(module).eval())


def _refitted(
    data: UserData, members: list[Member], rule: str, data_dir: Path, wish: Wish, robust: Curves | None, quiet: bool
) -> Fitted | None:
    """None if all sites together do not show what the `robust` trial gave up, as the refit would then learn it."""
    device = "cuda" if usable_gpus() else "cpu"
    with building_for(device):
        tuning, whole = data.prepare_all(members[0].plan.seed, data_dir)
    wish.check(whole.target.classes)
    tuning, whole = (_grouped(prepared, members[0].plan) for prepared in (tuning, whole))
    # The first training selects the step, so it must know the shortcut too.
    tests = [prepared.splits.shortcut_test for prepared in (tuning, whole)]
    if robust and not robust.has_stable_subset and not all(test and test.shortcuts for test in tests):
        return None
    out_of_fold = bool(wish.asked) or (bool(whole.target.classes) and has_rare_class(tuning.splits.val))
    try:
        fitted = Refit(members, find_rule(rule)[1], device, quiet).run(tuning, whole, out_of_fold)
    except DivergedError as error:
        raise InputError(f"in the refit, {error}; --no-refit exports a model that the run trained") from error
    keeps_all = all(mask.all() for mask in fitted.networks[0].masks.values())
    return None if robust and robust.has_stable_subset and keeps_all else fitted


def _grouped(prepared: Prepared, plan: TrialPlan) -> Prepared:
    if not plan.config.groups:
        return prepared
    return replace(prepared, splits=with_groups(prepared.splits, infer_groups(prepared.splits, plan.seed)))


def _stored(run: Run, members: list[Member], data_dir: Path, wish: Wish) -> Fitted:
    prepared, stores = _prepare(members[0].plan, data_dir), [*map(Store, run.folders)]
    wish.check(prepared.target.classes)
    trials = (trial_at_step(stores, member.plan, member.step, prepared.splits) for member in members)
    networks = [
        Network(trial.model, dict(trial.masks()), member.plan.config, trial.objective)
        for trial, member in zip(trials, members, strict=True)
    ]
    return Fitted(networks, [member.step for member in members], prepared)


def _from_search(
    run: Run, choice: Choice, record: RidgeRecord, rule: str, data_dir: Path, wanted: Wanted, wish: Wish
) -> tuple[ExportedModel, Fitted, list[str]]:
    plan = record.plan
    if plan.config.data:
        prepared = _prepare(plan, data_dir)
        problem = create(plan.config, "problem").on(create(plan.config, "model"), prepared.splits, plan.seed)
    else:
        problem, prepared = prepare_mnist(plan, data_dir)
    wish.check(prepared.target.classes)
    splits = prepared.splits
    networks = choose_networks(run, record, problem, splits, wanted)
    fitted = Fitted([Network(module, {}, plan.config) for module in networks.values()], [], prepared)
    selection = {"solutions": list(networks), "rule": rule if wanted.solution is None else "its fingerprint"}
    model = _as_model(fitted, choice, selection | {"refitted": False})
    score, alone = splits.task.score_name, [ride for ride in record.rides if [ride["fingerprint"]] == list(networks)]
    keys = {name: f"test/{name}/{score}" if len(splits.test) > 1 else f"test_{score}" for name in splits.test}
    stored = {name: ride["metrics"][key] for ride in alone for name, key in keys.items() if key in ride["metrics"]}
    warnings = _check(model, fitted, stored)
    if len(networks) < (wanted.ensemble or 1):
        warnings.append(
            f"it has {len(networks)} of the {wanted.ensemble} members asked for, as no other solution is both good "
            "and different; raise --within, or take more rides"
        )
    return model, fitted, warnings


def _own_data(plan: TrialPlan, data_dir: Path) -> UserData | None:
    data = create(plan.config, "data")
    if not isinstance(data, UserData):
        return None
    if data.load(data_dir).digest != plan.config.source.digest:
        cause = "the data has changed since the run, or an earlier release misread it"
        raise InputError(f"{data.paths()[0]}: {cause}; run the comparison again")
    return data


def _prepare(plan: TrialPlan, data_dir: Path) -> Prepared:
    if data := _own_data(plan, data_dir):
        return _grouped(data.prepare(plan.seed, data_dir), plan)
    splits = build_splits(plan, data_dir)
    classes = () if splits.task.kind == "regression" else tuple(map(str, range(max(2, splits.task.outputs))))
    preprocessing = Preprocessing("tensors" if splits.other_inputs else "arrays", splits.input_shape)
    return Prepared(splits, preprocessing, Target("y", classes))


def _forward(model: ExportedModel) -> Forward:
    network = network_of(model)
    return lambda rows: checked_outputs(network(rows), len(rows), model.task.outputs)


def _adjusted(model: ExportedModel, fitted: Fitted, wish: Wish) -> ExportedModel:
    """With its calibration, its decision and the summary of its training rows."""
    prepared, first = fitted.prepared, fitted.networks[0]
    splits, held_out = prepared.splits, fitted.held_out
    if held_out is None:
        forward, rows = _forward(model), splits.val.values()
        held_out = HeldOut.of(torch.cat([outputs_for(forward, env.inputs) for env in rows]), rows)
    # Where the run scored raw outputs, those go on deciding, so that its scores hold.
    decide_by = first.objective.decide_by(splits) if first.objective else "raw"
    adjustment = Adjustment()  # A benchmark's model stays as it is published.
    if prepared.data_set or wish.asked:
        adjustment = fit_adjustment(held_out.outputs, held_out.targets, splits.task, decide_by)
    held_out = replace(held_out, outputs=adjustment.apply(held_out.outputs))
    decision = Decision(adjustment.offsets, decide_by == "balanced", None if adjustment.floor is None else 0.0)
    if adjustment.calibration:
        model = replace(model, layers=[*model.layers, calibration_layer(adjustment.calibration, splits.task)])
        model.origin["calibration"] = {"rows": len(held_out.targets), "source": held_out.source}
    if classes := prepared.target.classes:
        targets = torch.cat([env.targets for env in splits.train.values()]).long()
        counts = targets.bincount(minlength=len(classes)).tolist()
        decision, model.origin["decision"] = choose_decision(wish, decision, classes, counts, held_out)
    period = first.config.source.settings.get("period") if prepared.data_set else None
    summary = summarise_training(prepared, held_out.outputs, held_out.targets, model.needed, period, held_out.subjects)
    return replace(model, decision=decision, training=summary)


def _behind_frozen_backbone(model: ExportedModel, plan: TrialPlan, data_dir: Path) -> ExportedModel:
    """So that it takes images or texts, and not their features."""
    source = plan.config.source
    if (
        source.name not in ("images", "table")
        or not source.settings.get("backbone")
        or source.settings.get("token_ids")
    ):
        return model
    data_set, preprocessing = create(plan.config, "data").load(data_dir), model.preprocessing
    if source.name == "images":
        return replace(model, layers=[as_layer(data_set.extractor.build()), *model.layers])
    codings, features = data_set.encoded.from_token_ids(preprocessing.codings)
    preprocessing = replace(preprocessing, codings=codings)
    return replace(model, preprocessing=preprocessing, layers=[as_layer(features), *model.layers])


def _as_model(fitted: Fitted, choice: Choice, selection: dict[str, Any]) -> ExportedModel:
    networks, prepared = fitted.networks, fitted.prepared
    config, splits, codings = choice.record.plan.config, prepared.splits, prepared.preprocessing.codings
    members, uses = zip(*(to_layers(item.module, item.masks, splits.input_shape) for item in networks), strict=True)
    # A mask on units would be larger than what it leaves.
    stored = [{} if Units.of(item.module) else item.masks for item in networks]
    layers, masks = members[0], stored[0]
    if len(members) > 1:
        weights = [*choice.ensemble.members.values()] if choice.ensemble else None
        layers = [as_ensemble(list(members), splits.task, weights)]
        masks = {f"{place}.{name}": mask for place, own in enumerate(stored) for name, mask in own.items()}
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
        "train_rows": sum(map(len, splits.train.values())),
        "usable_rows": len(prepared.data_set.labels.values) if prepared.data_set else None,
        "test": {},
    }
    return ExportedModel(
        task=splits.task,
        target=prepared.target,
        env=None if data.get("env") is None or data["name"] == "images" else str(data["env"]),
        preprocessing=prepared.preprocessing,
        needed=[
            encoder.name
            for encoder, flags in zip(codings, by_column, strict=True)
            if flags.any() and encoder.has_effect
        ],
        reading={key: data[key] for key in _READING_OPTIONS if data.get(key)},
        dtype=config.dtype,
        model=coded[0] if coded else None,
        origin=origin,
        layers=layers,
        masks=masks,
    )


def _check(model: ExportedModel, fitted: Fitted, stored_scores: dict[str, float]) -> list[str]:
    """Notes the exported network's own test scores in its origin, and compares them with the stored ones."""
    splits, score = fitted.prepared.splits, model.task.score_name
    found = evaluate(_forward(model), splits, objective=fitted.networks[0].objective)
    model.origin["test"] = {
        name: {key: found["test", name, key] for key in (score, WORST_GROUP) if ("test", name, key) in found}
        for name in splits.test
    }
    warnings, shown = [], Score.built_in(score)
    for name, stored in stored_scores.items():
        exported = found["test", name, score]
        if not math.isclose(stored, exported, rel_tol=_TOLERANCE):
            warnings.append(
                f"its {shown.title} in {name} is {shown.format(exported)}, and the run has {shown.format(stored)}: it "
                "has other weights. Either training is not the same on this processor, or the model has state outside "
                "its `state_dict`"
            )
    return warnings[:1]

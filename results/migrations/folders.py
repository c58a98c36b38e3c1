"""The records of a run folder, from any earlier format to today's.

Each record is migrated by itself, as it is read and by its own version. So a folder that holds several formats is
valid, and reading one needs no write. A new format is one more function in `_STEPS`.

A step writes out every value that it adds, so that no old record depends on today's defaults.
"""

import math
import re
from collections.abc import Callable, Collection
from typing import Any, Literal

from shiftsweep.results.migrations.configurations import config_to_2, format_1_defaults, pruning_to_2, trial_plan_to_2

Json = dict[str, Any]
# A `run` is the metadata of trials.parquet, and `rides` that of a ridge search's file of parameters.
Kind = Literal[
    "plan",
    "attachment",
    "planned",
    "result",
    "proposal",
    "pick",
    "provenance",
    "heartbeat",
    "spending",
    "file_digests",
    "run",
    "rides",
]


def migrate(kind: Kind, record: Any, version: int) -> Json:
    """A plan that held its attachments has them under `attachments` afterwards."""
    for step in _STEPS[version - 1 :]:
        record = step(kind, record)
    migrated: Json = record
    return migrated


def version_without_checksum(record: Any) -> int:
    """Only format 1 had none. A record that names another format, or a checksum, has been damaged."""
    if isinstance(record, dict) and (record.pop("format_version", 1) != 1 or "checksum" in record):
        raise ValueError("its checksum does not match")
    return 1


def _to_format_2(kind: Kind, record: Any) -> Json:
    """Format 1 grew from release to release, so any key but the first ones may be missing."""
    by_kind: dict[Kind, Callable[[Any], Json]] = {
        "plan": _plan,
        "planned": trial_plan_to_2,
        "result": _result,
        "proposal": _proposal,
        "spending": lambda pair: dict(zip(("hours", "gpu_hours"), pair, strict=True)),
        "file_digests": lambda digests: {"files": digests},
        "run": _run,
        "rides": _rides,
    }
    return by_kind.get(kind, dict)(record)


def _plan(plan: Json) -> Json:
    card, shift = plan.get("card"), plan.get("shift")
    attachments = {key: plan.get(key) for key in ("samples", "mistakes", "ensembles")}
    attachments["card"] = card and _card(card)
    attachments["shift"] = shift and {
        "version": shift["version"],
        "data_id": shift["data"],
        "findings": shift["findings"],
    }
    kept = {key: value for key, value in plan.items() if key not in (*attachments, "earlier_code")}
    known = (plan.get("earlier_code") or {}).items()
    return kept | {
        "cells": [_cell(cell) for cell in plan["cells"]],
        "rule_code": plan.get("rule_code"),
        "defaults": format_1_defaults(),
        "conversions": {stored: {"digest": digest} for stored, digest in known if digest},
        "began_in_format_1": True,
        "attachments": attachments,
    }


def _cell(cell: Json) -> Json:
    return cell | {
        "config": config_to_2(cell["config"]),
        "facts": {"has_groups": False} | cell["facts"],
        "study": cell["study"] and _study(cell["study"]),
        "later_studies": [_study(study) for study in cell.get("later_studies", ())],
        "repeats": cell.get("repeats", 1),
        "is_given_groups": False,
    }


def _study(study: Json) -> Json:
    added: Json = {"rungs": None, "starts": [], "points": None, "finalists": 0, "finalist_seeds": [], "repeat": 0}
    added |= {"settings": {}, "key": None}  # They need the spec, so the next run fills them in.
    study = added | study
    inherited = study.pop("inherited", [])
    untrained = {"trial_ids": [], "judged_from": 0, "pruning": None, "error": None}
    given = [{"number": n, "params": params} | untrained for n, params in enumerate(study["starts"], len(inherited))]
    return study | {"starts": [_proposal(start) for start in [*inherited, *given]]}


def _card(card: Json) -> Json:
    """Its tables were rows of text. The numbers keep the digits that were shown."""
    return card | {
        "environments": [_environment_summary(*row) for row in card["environments"]],
        "columns": [_column_summary(*row) for row in card["columns"]],
    }


def _environment_summary(name: str, rows: str, missing: str, target: str) -> Json:
    moments = re.fullmatch(r"mean (\S+), sd (\S+)", target)
    shares = [] if moments else re.findall(r"(?s)(.*?): (\d+%)(?:, |$)", target)
    return {
        "name": name,
        "rows": int(rows.replace(",", "")),
        "missing_share": _share(missing),
        "class_shares": [(label, _share(percent)) for label, percent in shares],
        "has_more_classes": target.endswith(", …"),
        "mean": float(moments[1]) if moments else None,
        "deviation": float(moments[2]) if moments else None,
    }


def _column_summary(name: str, kind: str, missing: str, values: str) -> Json:
    summary: Json = {"name": name, "kind": kind, "missing_share": _share(missing)}
    summary |= {"categories": [], "category_count": 0, "lowest": None, "highest": None}
    if kind == "category":
        cut_short = re.fullmatch(r"(?s)(.*), … \(([\d,]+)\)", values)
        categories = (cut_short[1] if cut_short else values).split(", ", maxsplit=2)
        count = int(cut_short[2].replace(",", "")) if cut_short else len(categories)
        summary |= {"categories": categories, "category_count": count}
    elif values != "none":
        lowest, highest = (float(end) if kind == "number" else end for end in values.split(" to "))
        summary |= {"lowest": lowest, "highest": highest}
    return summary


def _share(percent: str) -> float:
    """`<1%` stood for anything between 0 and 0.005."""
    return 0.0025 if percent == "<1%" else int(percent.removesuffix("%")) / 100


def _proposal(proposal: Json) -> Json:
    return {key: value for key, value in proposal.items() if key != "config_id"} | {
        "pruning": pruning_to_2(proposal["pruning"]),
        "is_provisional": proposal.get("is_provisional", False),
        "is_inherited": proposal.get("is_inherited", False),
        "rung_ids": proposal.get("rung_ids", []),
        "cohort": proposal.get("cohort", 0),
    }


def _result(result: Json) -> Json:
    result = {"forked_at": 0, "last_output": None, "unused_settings": []} | result
    result["seeks_invariance"] = _seeks_invariance(result["plan"]["config"])
    if result.get("timeline") is None:  # The timeline and the training log came with the same release.
        train = result["plan"]["config"].get("train", {})
        result["timeline"] = _timeline_from_settings(train)
        result["log"] = _log_from_evaluations(result["curves"]) if train else {"steps": [], "keys": [], "values": []}
    rides, search = result.pop("rides", []), result.pop("search", None)
    if rides or search:  # The record of a training had these two keys too.
        result["rides"] = [{"predicts_as": None} | _ride(ride) for ride in rides]
        result["search"] = search or {}
        if "metrics" in result["search"]:
            result["search"] = search | {"metrics": _true_names(search["metrics"])}
        keys = result["curves"]["keys"]
        names = _true_names([metric for _, _, metric in keys])
        result["curves"] = result["curves"] | {
            "keys": [(*key[:2], name) for key, name in zip(keys, names, strict=True)]
        }
    if rides and all(metric != "gradients" for _, _, metric in result["curves"]["keys"]):
        result["curves"] = _with_unknown_cost(result["curves"])
    return result | {"plan": trial_plan_to_2(result["plan"])}


def without_tree_predictions(result: Json) -> Json:
    """Earlier releases told a binary tree's policies apart by every node, even those off the way to their leaf.

    Their records are of today's format. The rides are sound, and the leaves that they reached give the count.
    """
    if "rides" not in result or result["plan"]["config"]["problem"]["name"] != "binary_tree":
        return result
    curves, search = result["curves"], result["search"]
    kept = [at for at, key in enumerate(curves["keys"]) if key[2] not in ("distinct_predictions", "disagreement")]
    keys, values = [curves["keys"][at] for at in kept], [[row[at] for at in kept] for row in curves["values"]]
    is_stale = (search.get("disagreement") or {}).get("measure") == "predictions"
    return result | {
        "curves": curves | {"keys": keys, "values": values},
        "rides": [ride | {"predicts_as": None} for ride in result["rides"]],
        "search": search | {"disagreement": None} if is_stale else search,
    }


def _seeks_invariance(config: Json) -> bool:
    settings = config.get("train", {}) | config.get("method_settings", {})
    has_weight = any(settings.get(name) for name in ("penalty_weight", "coral_weight", "dann_weight"))
    return has_weight or "eqrm_quantile" in settings or "hessian_matching" in settings


def _timeline_from_settings(train: Json) -> list[tuple[int, str]]:
    if "prune_steps" in train:  # MRM counts these steps from the start of a later stage.
        return []
    names = {"freeze_step": "mask freezes", "warmup_steps": "penalty starts"}
    return [(train[setting], name) for setting, name in names.items() if isinstance(train.get(setting), int)]


def _log_from_evaluations(curves: Json) -> Json:
    """The loss on a training environment is the risk that the log would have had."""
    losses = {env: i for i, (split, env, metric) in enumerate(curves["keys"]) if (split, metric) == ("train", "loss")}
    return {
        "steps": curves["steps"],
        "keys": [("log", env, "risk") for env in losses],
        "values": [[row[column] for column in losses.values()] for row in curves["values"]],
    }


def _with_unknown_cost(curves: Json) -> Json:
    keys = [*curves["keys"], ("search", "all", "gradients")]
    return curves | {"keys": keys, "values": [[*row, math.nan] for row in curves["values"]]}


def _run(run: Json) -> Json:
    plan = _plan(run["plan"])
    attachments = plan.pop("attachments")
    return {"plan": plan, "attachments": attachments, "provenance": run["provenance"], "picks": run.get("picks", {})}


def _rides(rides: list[Json]) -> Json:
    return {"rides": list(map(_ride, rides)), "array_checksums": {}}


def _ride(ride: Json) -> Json:
    metrics = dict(zip(_true_names(ride["metrics"]), ride["metrics"].values(), strict=True))
    return {"gradients": math.nan} | ride | {"metrics": metrics}


def _true_names(metrics: Collection[str]) -> list[str]:
    """The supervised problem's test score was that of its first test environment, whose name it did not store."""
    first_only = {f"test_{score}" for score in ("accuracy", "rmse") if f"worst_env_{score}" in metrics}
    return [f"first_{name}" if name in first_only else name for name in metrics]


_STEPS = (_to_format_2,)
FORMAT_VERSION = len(_STEPS) + 1

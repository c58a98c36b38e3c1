"""Configurations, and the ids that were their hashes, from format 1 of a run folder to format 2."""

import hashlib
import json
from functools import cache
from importlib.resources import files
from typing import Any

Json = dict[str, Any]

# In format 1 these were None where they behaved as they had before the setting existed.
_IN_PLACE_OF_NONE: Json = {
    **dict.fromkeys(("probe", "freeze_batch_norm", "dro_groups", "merge_labels", "skip_unreadable"), False),
    **dict.fromkeys(("input_dropout", "weight_averaging", "weight_decay", "risk_balance"), 0.0),
    **dict.fromkeys(("eval_from", "lr_warmup", "head_steps", "unmatched_steps", "embedding", "members"), 0),
    **{"tree_lr": 0.1, "tree_depth": 6, "tree_leaf_rows": 20, "tree_column_share": 1.0},
    **{"feature_scaling": "tanh", "bins": 48, "min_env_rows": 3},
}
_MASK = ("schedule", "keep", "mask_lr", "ramp_start", "ramp_end", "freeze_step", "temperature", "final_temperature")
_MASK_SETTINGS = (*_MASK, "final_mask", "keep_columns", "initial_score")
_ARCHIVE_SETTINGS = ("rides", "max_seconds", "order", "parallel", "merge_tolerance", "min_disagreement", "max_loss")


@cache
def format_1_defaults() -> dict[str, Json]:
    """No default changed while format 1 lasted, so this one table is that of every such folder."""
    table: dict[str, Json] = json.loads(files(__package__).joinpath("defaults-1.json").read_bytes())
    return table


def trial_plan_to_2(plan: Json) -> Json:
    config, seed = plan["config"], plan["seed"]
    identity = {"config": _hash(config), "seed": seed, "held_out": plan["held_out"], "pruning": plan["pruning"]}
    names = {"continues": plan.get("continues"), "stored_id": _hash(identity), "stored_rides_id": None}
    if "ridge" in config:
        riding = {name: value for name, value in config["ridge"].items() if name not in _ARCHIVE_SETTINGS}
        names["stored_rides_id"] = _hash([config | {"ridge": riding}, seed])
    return plan | names | {"config": config_to_2(config), "pruning": pruning_to_2(plan["pruning"])}


def component_to_2(section: str, stored: Json) -> Json:
    """The settings of a data set, model or problem, which `stored` has beside its name."""
    settings = {name: value for name, value in stored.items() if name != "name"}
    return settings if ":" in stored["name"] else _completed(settings, f"{section}.{stored['name']}")


def config_to_2(old: Json) -> Json:
    sections = [section for section in ("data", "model", "penalty", "problem") if section in old]
    parts = {
        section: {
            "name": old[section]["name"],
            "settings": component_to_2(section, old[section]),
            "code": old.get(f"{section}_code"),
            "digest": old.get(f"{section}_digest"),
        }
        for section in sections
    }
    used = [f"{section}.{old[section]['name']}" for section in sections if ":" not in old[section]["name"]]
    shared = parts | {"dtype": old.get("dtype") or "float32"}
    if "ridge" in old:
        method = {"name": old["method"], "settings": old["ridge"]}
        return shared | {"method": method, "versions": dict.fromkeys([*used, "ridge"], 1)}
    return shared | _training(old, used)


def _training(old: Json, used: list[str]) -> Json:
    name, flat = old["method"], old["train"]
    is_built_in = ":" not in name
    name = name.removeprefix("sparse_") if is_built_in else name
    general = {"steps", "lr", "eval_every", *format_1_defaults()["train"]} - {"schedule", "evaluations"}
    own_names = {"head_steps"} if name == "diwa" else set()
    train = {key: value for key, value in flat.items() if key in general - own_names}
    if "lr" in train:  # Else the method has no use for the general settings.
        train = {key: value for key, value in _completed(train, "train").items() if key in general}
    mask = _completed({key: flat[key] for key in _MASK_SETTINGS if key in flat}, "mask") if "keep" in flat else None
    others = {*general, *_MASK_SETTINGS, "sparse"} - own_names
    own = {key: value for key, value in flat.items() if key not in others}
    # A user's field may have the name of a model's or a data set's setting, and its None is a value.
    inheritable = {key: value for key, value in own.items() if key in format_1_defaults()["method"]}
    own |= _completed(inheritable, f"method.{name}")
    metrics = {
        label: {"name": item["name"], "settings": {"higher_is_better": item["higher_is_better"]}, "code": item["code"]}
        for label, item in old.get("metrics", {}).items()
    }
    used += ["training", *(f"metric.{label}" for label, item in metrics.items() if not item["code"])]
    used += [part for part, is_used in {f"method.{name}": is_built_in, "mask": mask}.items() if is_used]
    versions = dict.fromkeys(used, 1)
    if old.get("statistics"):
        versions["batch_norm"] = 2
    elif mask and "model.resnet" in versions and not train["freeze_batch_norm"]:
        versions["batch_norm"] = 1
    method = {"name": name, "settings": own | old.get("method_settings", {}), "code": old.get("method_code")}
    return {"method": method, "train": train, "mask": mask, "metrics": metrics, "versions": versions}


def _completed(settings: Json, group: str) -> Json:
    """A setting that a release did not have yet gets the value that behaves as that release did."""
    stored = {name: _IN_PLACE_OF_NONE.get(name) if value is None else value for name, value in settings.items()}
    return stored | {name: value for name, value in format_1_defaults().get(group, {}).items() if name not in stored}


def pruning_to_2(pruning: Json | None) -> Json | None:
    return pruning and {"thresholds" if name == "bars" else name: value for name, value in pruning.items()}


def _hash(value: Any) -> str:
    """That of format 1, which must not follow a change to today's."""

    def canonical(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: canonical(entry) for key, entry in item.items() if entry is not None}
        if isinstance(item, list):
            return [canonical(entry) for entry in item]
        return int(item) if isinstance(item, float) and item.is_integer() else item

    return hashlib.sha256(json.dumps(canonical(value), sort_keys=True).encode()).hexdigest()[:16]

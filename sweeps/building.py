"""Turning a resolved configuration into a trial, inside a worker that earlier trials have used."""

import json
from functools import lru_cache
from pathlib import Path

import torch

from shiftsweep.core.datasets import Splits
from shiftsweep.core.methods import METHODS, make_recipe
from shiftsweep.core.seeding import global_stream
from shiftsweep.core.trial import Trial
from shiftsweep.errors import InputError
from shiftsweep.results.records import Config, TrialPlan, content_id
from shiftsweep.sweeps.components import find_component
from shiftsweep.sweeps.node_cache import cached_splits


def build_trial(plan: TrialPlan, data_dir: Path, device: str, cache: Path | None = None) -> Trial:
    config = plan.config
    check_code(config)
    torch.set_grad_enabled(True)
    model = find_component("model", config["model"]["name"])
    splits = build_splits(plan, data_dir, cache)
    recipe = make_recipe(config["method"], **config["train"])
    return Trial(model.create(config["model"]), splits, recipe, seed=plan.seed, device=device)


def check_code(config: Config) -> None:
    """Also sets the default dtype, after the user's modules have had their say as they were imported."""
    for section in ("data", "model", "problem"):
        if section in config and config[f"{section}_code"] is not None:
            component = find_component(section, config[section]["name"])
            if component.code_digest != config[f"{section}_code"]:
                raise InputError(f"the code of {component.name} has changed since the sweep was planned")
    torch.set_default_dtype(getattr(torch, config.get("dtype") or "float32"))


def build_splits(plan: TrialPlan, data_dir: Path, cache: Path | None = None) -> Splits:
    """`cache` is a folder that the workers of this machine share."""
    config = plan.config
    source = json.dumps([config["data"], config["data_code"], config["data_digest"], config.get("dtype")])
    splits = _build_once(source, plan.seed, data_dir, None if METHODS[config["method"]].oracle else cache)
    if splits.source_digest not in (None, config["data_digest"]):
        raise InputError(f"the data in {data_dir} is not what the sweep was planned with")
    return splits if plan.held_out is None else splits.without(plan.held_out)


@lru_cache(maxsize=1)
def _build_once(source: str, seed: int, data_dir: Path, cache: Path | None) -> Splits:
    settings = json.loads(source)[0]

    def build() -> Splits:
        with global_stream(seed, "data"):
            splits: Splits = find_component("data", settings["name"]).create(settings).build(seed, data_dir)
        return splits

    return cached_splits(cache, content_id([source, seed, str(data_dir)]), build) if cache else build()

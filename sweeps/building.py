"""Turning a resolved configuration into a trial, inside a worker that earlier trials have used."""

import json
from functools import lru_cache
from pathlib import Path

import torch

from shiftsweep.core.datasets import Splits
from shiftsweep.core.methods import make_recipe
from shiftsweep.core.seeding import global_stream
from shiftsweep.core.trial import Trial
from shiftsweep.errors import InputError
from shiftsweep.results.records import TrialPlan
from shiftsweep.sweeps.components import find_component


def build_trial(plan: TrialPlan, data_dir: Path, device: str) -> Trial:
    config = plan.config
    torch.set_default_dtype(torch.float32)
    torch.set_grad_enabled(True)
    data, model = (find_component(section, config[section]["name"]) for section in ("data", "model"))
    for component, planned in ((data, config["data_code"]), (model, config["model_code"])):
        if component.code_digest != planned:
            raise InputError(f"the code of {component.name} has changed since the sweep was planned")
    splits = _build_data(json.dumps(config["data"]), plan.seed, data_dir)
    if splits.source_digest not in (None, config["data_digest"]):
        raise InputError(f"the data in {data_dir} is not what the sweep was planned with")
    if plan.held_out is not None:
        splits = splits.without(plan.held_out)
    recipe = make_recipe(config["method"], **config["train"])
    return Trial(model.create(config["model"]), splits, recipe, seed=plan.seed, device=device)


@lru_cache(maxsize=2)
def _build_data(settings_json: str, seed: int, data_dir: Path) -> Splits:
    settings = json.loads(settings_json)
    with global_stream(seed, "data"):
        splits: Splits = find_component("data", settings["name"]).create(settings).build(seed, data_dir)
    return splits

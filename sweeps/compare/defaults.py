"""The methods and settings of a comparison that has no spec."""

import math
from typing import Any

import numpy as np

from shiftsweep.names import fold
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.sweeps.user_data.dataset import Sample

# Above this many rows, a step takes a batch of about this many.
_ROWS_IN_A_STEP = {"table": 4096, "other": 128}
_MIN_BATCH = 16

MEMBERS = 5
TRAINING = {"steps": 600, "lr": 3e-3, "l2": 1e-3}
PENALISED = {"warmup_steps": 0.1, "eval_from": 0.5}
# For a dense and for a sparse method. A larger weight drowns the gradient by which a mask tells a cause from noise.
FOR_CLASSES = ({"penalty_weight": 100}, {"penalty_weight": 30, "l2": 1e-2, "temperature": 0.5})
FOR_REGRESSION = ({"penalty_weight": 1}, {"penalty_weight": 1})
FOR_GROUPS: dict[str, dict[str, Any]] = {
    "balanced": {"method": "erm", "balance": "groups"},
    "group_dro": {"dro_groups": True, "balance": "groups"},
}
TABLE_NETWORK: dict[str, Any] = {"method": "erm", "width": 128, "embedding": 8}
TABLE_NETWORK |= {"lr": 0.01, "lr_decay": "cosine", "l2": 0, "weight_decay": 0.1, "eval_train_rows": 1000}
COLUMN_MASK = {"initial_score": 0.5, "ramp_start": 0.1, "ramp_end": 0.4, "eval_from": 0.5}


def default_sections(sample: Sample, environments: int, keep_columns: int | None, model: str | None) -> dict[str, Any]:
    is_table = bool(sample.columns)
    shape = () if is_table else sample.fit(np.arange(1)).shape
    train: dict[str, Any] = dict(TRAINING)
    most = _ROWS_IN_A_STEP["table" if is_table else "other"]
    if len(sample.labels.values) > most:
        train["batch_size"] = max(_MIN_BATCH, most // environments)
    if is_table or keep_columns is not None:
        mask = COLUMN_MASK | {
            "keep_columns": math.ceil(len(sample.columns) / 2) if keep_columns is None else keep_columns
        }
    else:
        mask = {"keep": 0.25, "ramp_end": 0.4, "eval_from": 0.5}
    methods: dict[str, dict[str, Any]] = {"majority": {}} | ({"linear": {}, "boosted_trees": {}} if is_table else {})
    methods["erm"] = {}
    if is_table and model is None:
        methods["tabm"] = _table_network(sample, environments)
    dense, sparse = (PENALISED | settings for settings in (FOR_CLASSES if sample.target.classes else FOR_REGRESSION))
    if environments > 1:
        methods |= {"irm": dense, "rex": dense, "sparse_irm": sparse | mask}
    else:
        methods["sparse_erm"] = mask
    chosen = {"name": model} if model else {"name": "conv_net"} if len(shape) == 3 else {"name": "mlp", "width": 64}
    return {"model": chosen, "train": train, "methods": methods}


def _table_network(sample: Sample, environments: int) -> dict[str, Any]:
    """ERM on the network for tables. It sees each row about 40 times, within limits."""
    rows = 0.8 * len(sample.labels.values) * min(1, environments / len(sample.environments.levels))
    is_small = rows < _ROWS_IN_A_STEP["table"]
    return TABLE_NETWORK | {
        "members": 16 if is_small else 4,
        "steps": min(2000, max(100, 10 * round(rows / 120))),
        "batch_size": max(_MIN_BATCH, 512 // environments),
        "eval_every": 0.05 if is_small else 0.1,
    }


def giving_way(document: dict[str, Any], overridden: SpecSource) -> dict[str, Any]:
    """What a user sets for all methods holds for the table network too, and another model leaves that out."""
    methods = dict(document["methods"])
    if "tabm" in methods:
        model = overridden.document.get("model")
        name = model.get("name", "mlp") if isinstance(model, dict) else model
        given = {key.partition(".")[2] for key in overridden.overridden if key.startswith(("train.", "model."))}
        methods["tabm"] = {key: value for key, value in methods["tabm"].items() if fold(key) not in given}
        if fold(str(name or "mlp")) != "mlp":
            del methods["tabm"]
    return document | {"methods": methods}


def completed(sections: dict[str, Any], sample: Sample, penalty: str | None) -> dict[str, Any]:
    """With what groups and a user's penalty add to any comparison."""
    methods = sections["methods"] | (FOR_GROUPS if sample.attributes else {})
    if penalty:
        methods["custom"] = PENALISED | (FOR_CLASSES if sample.target.classes else FOR_REGRESSION)[0]
    sections = sections | {"methods": {name: dict(settings) for name, settings in methods.items()}}
    rule = "worst_group" if sample.attributes else "train_domain"
    return sections | ({"penalty": penalty} if penalty else {}) | {"seeds": 3, "rule": rule}

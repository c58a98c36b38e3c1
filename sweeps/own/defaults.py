"""The methods and settings of a comparison that has no spec."""

import math
from typing import Any

import numpy as np

from shiftsweep.sweeps.own.dataset import Sample

# Above this many rows, a step takes a batch of about this many.
_ROWS_IN_A_STEP = {"table": 4096, "other": 128}
_MIN_BATCH = 16

TRAINING = {"steps": 600, "lr": 3e-3, "l2": 1e-3}
PENALISED = {"penalty_weight": 100, "warmup_steps": 0.1, "eval_from": 0.5}
# A larger weight drowns the gradient by which a mask tells a cause from noise.
PENALTY_UNDER_A_MASK = {"penalty_weight": 30}
COLUMN_MASK = {"initial_score": 0.5, "ramp_start": 0.1, "ramp_end": 0.4, "eval_from": 0.5}


def default_sections(
    sample: Sample, holds_out: bool, keep_columns: int | None, model: str | None, penalty: str | None
) -> dict[str, Any]:
    is_table = bool(sample.columns)
    environments = len(sample.environments.levels) - holds_out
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
    if environments > 1:
        methods |= {"irm": PENALISED, "rex": PENALISED, "sparse_irm": PENALISED | PENALTY_UNDER_A_MASK | mask}
    else:
        methods["sparse_erm"] = mask
    if penalty:
        methods["custom"] = PENALISED
    chosen = {"name": model} if model else {"name": "conv_net"} if len(shape) == 3 else {"name": "mlp", "width": 64}
    sections = {"model": chosen, "train": train, "methods": {name: dict(own) for name, own in methods.items()}}
    return sections | ({"penalty": penalty} if penalty else {}) | {"seeds": 3, "rule": "train_domain"}

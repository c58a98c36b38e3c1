"""The methods and settings of a comparison on a pretrained backbone."""

from typing import Any

_PENALISED = {"warmup_steps": 0.25, "penalty_weight": 10, "eval_from": 0.5}
_MASK = {"keep": 0.25, "ramp_end": 0.2, "eval_from": 0.5}
# Of all environments together. XRM's rare groups need large batches.
_FEATURE_ROWS, _POOLED_FEATURE_ROWS, _IMAGE_ROWS, _FEWEST_ROWS = 192, 2048, 48, 8

FINE_TUNING = {
    "steps": 600,
    "head_steps": 0.2,
    "lr": 2e-3,
    "backbone_lr": 1e-4,
    "lr_warmup": 0.03,
    "lr_decay": "cosine",
    "l2": 0,
    "weight_decay": 0.01,
    "freeze_batch_norm": True,
    "augment": "domainbed",
    "eval_every": 0.2,
    "eval_train_rows": 100,
}


def frozen_sections(environments: int) -> dict[str, Any]:
    """`linear` is the plain probe. With environments there is a hidden layer, whose features CORAL aligns."""
    methods: dict[str, dict[str, Any]] = {"majority": {}, "linear": {}, "erm": {}}
    if environments == 1:
        methods |= {"jtt": {"jtt_steps": 5}, "xrm": {}}
        pooled = {"steps": 150, "batch_size": _POOLED_FEATURE_ROWS, "lr": 3e-3, "l2": 0.03, "eval_every": 0.1}
        return {"model": {"name": "mlp", "depth": 0}, "train": pooled, "methods": methods}
    methods |= {"coral": {}, "irm": _PENALISED, "sparse_irm": _PENALISED | _MASK}
    train: dict[str, Any] = {"steps": 240, "lr": 1e-3, "lr_decay": "cosine", "l2": 1e-3, "eval_every": 0.125}
    train["batch_size"] = max(2 * _FEWEST_ROWS, _FEATURE_ROWS // environments)
    return {"model": {"name": "mlp", "depth": 1, "width": 64}, "train": train, "methods": methods}


def fine_tuning_sections(environments: int, backbone: str) -> dict[str, Any]:
    methods: dict[str, dict[str, Any]] = {"erm": {}, "swad": {}} | ({"coral": {}} if environments > 1 else {})
    train = FINE_TUNING | {"batch_size": max(_FEWEST_ROWS, _IMAGE_ROWS // environments)}
    return {"model": {"name": "pretrained", "backbone": backbone}, "train": train, "methods": methods}

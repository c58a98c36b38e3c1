"""Bringing an unpacked checkpoint to today's layout. No other code knows an older one.

Format 1 has no version. In its earliest checkpoints, each kind of method had a layout of its own.
"""

from typing import Any

from torch import nn

from shiftsweep.core.training.method_state import frozen_names
from shiftsweep.core.training.timeline import Stage, Timeline
from shiftsweep.errors import InputError

CHECKPOINT_FORMAT = 2


def migrate_checkpoint(saved: dict[str, Any], timeline: Timeline, model: nn.Module) -> dict[str, Any]:
    """`timeline` and `model` are those of the trial that is about to load it."""
    version = saved.get("format", 1)
    if version > CHECKPOINT_FORMAT:
        raise InputError(
            f"the checkpoint is in format {version}, but this shiftsweep reads up to {CHECKPOINT_FORMAT}; upgrade it"
        )
    if version == 1:
        learner = _common_layout(saved["learner"], _has_second_optimizer(timeline, saved["steps_done"]))
        saved = {"log": {}} | saved | {"learner": {"frozen": frozen_names(model)} | learner}
    return saved


def _has_second_optimizer(timeline: Timeline, steps_done: int) -> bool:
    is_replaced = False
    for change in timeline.before(steps_done):
        restarts = isinstance(change, Stage) and change.restart
        is_replaced = bool(change.optimizer) or (is_replaced and not restarts)
    return is_replaced


def _common_layout(saved: dict[str, Any], has_second_optimizer: bool) -> dict[str, Any]:
    if "state" in saved:
        return saved
    if "forest" in saved:
        return {"optimizer": {}, "state": {"fitted": {"object": saved}}}
    if "direction" in saved:
        direction = {"object": saved["direction"]}
        return {"optimizer": {}, "state": {"direction": direction, "optimizer": _optimizer(saved, groups=2)}}
    if "inner" in saved:
        inner = _common_layout(saved["inner"], has_second_optimizer)
        logits = {name: {"object": tensor} for name, tensor in saved["logits"].items()}
        inner["state"] |= {"mrm.logits": {"dict": logits}, "mrm.optimizer": _optimizer(saved, groups=1)}
        return inner
    state = dict(saved.get("memory", {}))
    if mask := saved["mask"]:
        state["sparse.mask"] = {"object": mask | {"optimizer": mask["moments"]}}
    return {"optimizer": saved.get("penalty_moments", {}) if has_second_optimizer else saved["moments"], "state": state}


def _optimizer(saved: dict[str, Any], groups: int) -> dict[str, Any]:
    return {"object": {"state": saved["moments"], "changed": [{}] * groups}}

"""Inferred groups, found once for each data set and seed: in each process, and among the workers of a machine."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import filelock
import torch

from shiftsweep.core.datasets import Splits
from shiftsweep.core.groups.inference import infer_groups
from shiftsweep.core.groups.inferred import InferredGroups

_KEPT_IN_MEMORY = 32
_known: dict[str, InferredGroups] = {}


def cached_groups(splits: Splits, seed: int, name: str, folder: Path | None) -> InferredGroups:
    """`name` stands for the training rows and the seed."""
    groups = _known.pop(name, None) or _from_folder(splits, seed, folder and folder / f"{name}.groups")
    _known[name] = groups
    if len(_known) > _KEPT_IN_MEMORY:
        del _known[next(iter(_known))]
    return groups


def _from_folder(splits: Splits, seed: int, path: Path | None) -> InferredGroups:
    groups = None
    with suppress(OSError):  # A full scratch disk costs only speed.
        if path:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with filelock.FileLock(path.with_suffix(".lock")):
                if path.exists():
                    return InferredGroups(**torch.load(path, weights_only=True))
                groups, partial = infer_groups(splits, seed), path.with_suffix(".partial")
                with suppress(RuntimeError):  # That is what torch raises for a failed write.
                    torch.save(asdict(groups), partial)
                    partial.replace(path)
    return groups or infer_groups(splits, seed)

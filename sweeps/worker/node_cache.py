"""Data that is built once on each machine. Its workers map the same file, and so share the memory too."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock
import torch

from shiftsweep.core.datasets import Environment, Splits
from shiftsweep.core.datasets.inputs.nested import parts_of
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.datasets.splits import SPLITS, TokenColumns
from shiftsweep.core.tasks import Task

# Trials run seed by seed, so few are in use at once. Except on Windows, a mapped file outlives its name.
_KEPT_FILES = 4


def cached_splits(folder: Path, name: str, build: Callable[[], Splits]) -> Splits:
    """The result has no `remove_spurious` and no `show`, as a file of tensors cannot hold a function."""
    path, built = folder / f"{name}.pt", None
    with suppress(OSError):  # A full scratch disk costs only speed.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            if not path.exists():
                built = build()
                if not _save(built, path):
                    return built
            return _load(path)
    return built or build()


def _save(splits: Splits, path: Path) -> bool:
    kinds = {type(splits), *(type(environment) for _, _, environment in splits.environments())}
    is_lazy = any(isinstance(environment.inputs, LazyRows) for _, _, environment in splits.environments())
    if is_lazy or not kinds <= {Splits, Environment}:
        return False
    state: dict[str, Any] = {
        split: {
            name: (*_rows(env), env.attributes, env.offered_attributes, env.subjects)
            for name, env in getattr(splits, split).items()
        }
        for split in SPLITS
    }
    state["probe"] = splits.probe and _rows(splits.probe)
    state["facts"] = {
        "ceiling": None if splits.ceiling is None else float(splits.ceiling),
        "source_digest": splits.source_digest,
        "columns": splits.columns and dict(splits.columns),
        "detailed": splits.detailed,
        "notes_mistakes": splits.notes_mistakes,
        "invariant_columns": splits.invariant_columns,
        "site_folds": dict(splits.site_folds),
    }
    state["tokens"] = splits.token_columns and asdict(splits.token_columns)
    partial = path.with_suffix(".partial")
    try:
        torch.save(state | {"task": asdict(splits.task)}, partial)
        _load(partial)
    except Exception:  # No room, or something in it that only pickle could load.
        partial.unlink(missing_ok=True)
        return False
    for old in sorted(path.parent.glob("*.pt"), key=lambda file: -file.stat().st_mtime)[_KEPT_FILES - 1 :]:
        with suppress(OSError):  # Windows keeps a file that is mapped.
            old.unlink()
    partial.replace(path)
    return True


def _rows(environment: Environment) -> tuple[Any, ...]:
    return parts_of(environment.inputs), environment.targets, parts_of(environment.flipped)


def _load(path: Path) -> Splits:
    state = torch.load(path, mmap=True, weights_only=True)
    parts: dict[str, Any] = {
        split: {name: Environment(*tensors) for name, tensors in state[split].items()} for split in SPLITS
    }
    probe = state["probe"] and Environment(*state["probe"])
    tokens = state["tokens"] and TokenColumns(**state["tokens"])
    return Splits(task=Task(**state["task"]), probe=probe, token_columns=tokens, **state["facts"], **parts)

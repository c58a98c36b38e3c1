"""Which rows of each environment train, validate and test, and which sites are held out together."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shiftsweep.core.seeding import stream
from shiftsweep.errors import InputError
from shiftsweep.sweeps.data.columns import Column, Rows
from shiftsweep.sweeps.data.reading.text import key_of, quoted
from shiftsweep.sweeps.data.subjects.clusters import Clusters
from shiftsweep.sweeps.data.subjects.sides import Parts, Strata, split_clusters

TRAIN, VAL, TEST = range(3)
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev", "id_val"], VAL),
    **dict.fromkeys(["test", "testing", "id_test"], TEST),
}
# From this many sites on, `compare` holds them out in folds, each of which then has at least two.
MANY_SITES, USUAL_FOLDS = 20, 10
_FOLD = re.compile(r"fold ([0-9]{1,9}) of ([0-9]{1,9})", re.IGNORECASE)
_FOLDS = re.compile(r"([0-9]{1,9}) folds?", re.IGNORECASE)


def fold_names(count: int) -> list[str]:
    """Such a name can stand wherever that of a site to hold out can."""
    return [f"fold {number} of {count}" for number in range(1, count + 1)]


def parse_fold(text: str) -> tuple[int, int] | None:
    """The two numbers of `fold 3 of 10`."""
    return (int(found[1]), int(found[2])) if (found := _FOLD.fullmatch(text.strip())) else None


def parse_fold_count(text: str) -> int | None:
    """The number of `10 folds`."""
    return int(found[1]) if (found := _FOLDS.fullmatch(text.strip())) else None


def deal_into_folds(sites: Column, count: int) -> dict[str, list[str]]:
    """The sites of each fold. Their numbers differ by one at most, and only the sites' sizes and order decide.

    In each round, the largest sites that are left go to the folds with the fewest rows. A stored trial knows its fold
    by name alone, so the result must stay the same in every release.
    """
    sizes, rows = np.bincount(sites.values, minlength=len(sites.levels)), np.zeros(count, int)
    order, folds = np.argsort(-sizes, kind="stable"), np.empty(len(sizes), int)
    for start in range(0, len(order), count):
        dealt = order[start : start + count]
        folds[dealt] = np.argsort(rows, kind="stable")[: len(dealt)]
        rows[folds[dealt]] += sizes[dealt]
    names = fold_names(count)
    return {name: [sites.levels[at] for at in np.flatnonzero(folds == fold)] for fold, name in enumerate(names)}


def read_splits(column: Column, where: Callable[[int], str]) -> Rows:
    """From the names of the splits, or their numbers as in WILDS. `where` says where a row stands."""
    known = SPLIT_NAMES | {"0": TRAIN, "1": VAL, "2": TEST}
    splits: Rows = np.array([*(known.get(key_of(level), -1) for level in column.levels), -1])[column.values]
    if splits[row := int(splits.argmin())] < 0:
        found = "an empty cell" if column.is_missing[row] else quoted(column.levels[column.values[row]])
        raise InputError(f"{where(row)}: {found} is none of train, val and test, nor 0, 1 or 2")
    return splits


def split_rows(
    environments: Column,
    strata: Strata,
    clusters: Clusters | None,
    given: Rows | None,
    held_out: Sequence[str],
    val_share: float,
    seed: int,
    needs_test: bool = True,
) -> Parts:
    """`given` is the split that the data itself gives each row. Whatever it lacks is set aside from training."""
    rows_of = {name: np.flatnonzero(environments.values == place) for place, name in enumerate(environments.levels)}
    parts: Parts = {
        "train": {},
        "val": {},
        "shifted_val": {},
        "test": {name: rows_of.pop(name) for name in held_out},
    }
    if not rows_of:
        which = "is the only environment" if len(held_out) == 1 else "are the only environments"
        raise InputError(f"--test-env: {' and '.join(map(quoted, held_out))} {which}, so nothing is left to train on")
    if given is None or not any((given[rows] == TRAIN).any() for rows in rows_of.values()):
        given = np.full(len(strata.values), TRAIN)
    for name, rows in rows_of.items():
        train, val, test = (rows[given[rows] == split] for split in (TRAIN, VAL, TEST))
        found = {"train": train, "val" if len(train) else "shifted_val": val, "test": test[: 0 if held_out else None]}
        for split, part in found.items():
            parts[split] |= {name: part} if len(part) else {}
    # A folder `val` beside `train` is no other environment.
    twins = [name for name in parts["shifted_val"] if SPLIT_NAMES.get(key_of(name)) == VAL]
    if twins and len(parts["train"]) == 1 and not parts["val"]:
        parts["val"] = dict.fromkeys(parts["train"], parts["shifted_val"].pop(twins[0]))
    wanted = ("val",) if parts["test"] or not needs_test else ("val", "test")
    if clusters:
        return split_clusters(parts, wanted, clusters, strata, val_share, seed)
    classes = strata.values if strata.are_classes else np.zeros(len(strata.values))
    for name, rows in parts["train"].items():
        rows = rows[torch.randperm(len(rows), generator=stream(seed, "split", len(rows))).numpy()]
        size = max(1, round(val_share * len(rows)))
        for split in (split for split in wanted if name not in parts[split]):
            parts[split][name], rows = _set_aside(rows, classes[rows], size)
        parts["train"][name] = rows
    return parts


def split_in_time(
    periods: Column,
    strata: Strata,
    clusters: Clusters | None,
    dates: NDArray[np.float64],
    held_out: str | None,
    val_share: float,
    seed: int,
) -> Parts:
    """No row that trains or validates is later than a test row. With none held out, the last period's end tests."""
    if held_out is not None:
        until_then = replace(periods, levels=periods.levels[: periods.levels.index(held_out) + 1])
        return split_rows(until_then, strata, clusters, None, [held_out], val_share, seed)
    last = np.flatnonzero(periods.values == len(periods.levels) - 1)
    # Rows of one date may be sorted by anything.
    last = last[torch.randperm(len(last), generator=stream(seed, "split in time")).numpy()]
    given = np.full(len(dates), TRAIN)
    given[last[np.argsort(dates[last], kind="stable")][-max(1, round(val_share * len(last))) :]] = TEST
    return split_rows(periods, strata, clusters, given, (), val_share, seed)


def _set_aside(rows: Rows, classes: NDArray[Any], size: int) -> tuple[Rows, Rows]:
    """Each class gives its share of `size`, but keeps a row if it can. `rows` are in random order."""
    order = np.argsort(classes, kind="stable")
    _, starts, counts = np.unique(classes[order], return_index=True, return_counts=True)
    depth = np.empty(len(rows))
    depth[order] = (np.arange(len(rows)) - starts.repeat(counts) + 1) / counts.repeat(counts)
    is_taken = np.zeros(len(rows), bool)
    is_taken[np.argsort(depth, kind="stable")[:size]] = True
    return rows[is_taken], rows[~is_taken]

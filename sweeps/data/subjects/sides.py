"""Splitting rows so that each cluster stays on one side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftsweep.core.seeding import derive_seed
from shiftsweep.errors import InputError
from shiftsweep.sweeps.data.columns import Rows
from shiftsweep.sweeps.data.subjects.clusters import Clusters, renumber
from shiftsweep.wording import counted

# By split and environment.
Parts = dict[str, dict[str, Rows]]

# With a smaller share of the training rows left, the subjects recur by design, and their rows stay.
_LEAST_LEFT = 0.2
# Among few clusters, one draw is often far from typical. More draws would give every seed the same one.
_MAX_DRAWS, _CLUSTERS_OF_ALL_DRAWS = 16, 4000
_MAX_BINS = 10
# On fewer clusters, a model that knows nothing often validates well by luck. They may cost this share of the rows.
_LEAST_VALIDATING, _MOST_FOR_THEM = 10, 0.3


@dataclass(frozen=True)
class Strata:
    """What each side should have its share of: each row's class, or for a regression its target."""

    values: NDArray[Any]
    are_classes: bool


def all_rows(parts: dict[str, Rows]) -> Rows:
    return np.concatenate([np.empty(0, np.intp), *parts.values()])


def ruled_out(clusters: Clusters, judged: Rows, training: Rows) -> NDArray[np.bool_]:
    """The rows that share a cluster with those that are `judged`, as far as enough of `training` is left."""
    for numbers in clusters.ties:
        is_tied = np.isin(numbers, numbers[judged])
        if (~is_tied[training]).mean() >= _LEAST_LEFT:
            return is_tied
    return np.zeros(len(clusters.numbers), bool)


def split_clusters(
    given: Parts, wanted: Sequence[str], clusters: Clusters, strata: Strata, val_share: float, seed: int
) -> Parts:
    """Sets `val_share` of each training environment aside for each of the `wanted` splits that it is not `given`."""
    parts, numbers = _without_ties(given, clusters), clusters.numbers
    training, random = all_rows(parts["train"]), np.random.default_rng(derive_seed(seed, "split"))
    sides = np.full(numbers.max() + 1, "train", "U5")
    is_settled, count = np.zeros(len(sides), bool), len(np.unique(numbers[training]))
    shares = {"val": max(val_share, min(_LEAST_VALIDATING / count, _MOST_FOR_THEM)), "test": val_share}

    def set_aside(rows: Rows, split: str) -> None:
        own, share = numbers[rows], shares[split]
        is_free = (sides[own] == "train") & ~is_settled[own]
        may_take_all = bool(((sides[own] == "train") & is_settled[own]).any())
        lacking = share * len(rows) - (sides[own] == split).sum()
        least = 0 if (sides[own] == split).any() else 1
        draws = _draws(own[is_free], strata.values[rows[is_free]], strata, lacking, least, may_take_all, random)
        misfits = np.zeros(len(draws))
        if len(draws) > 1:  # Scores are read for each environment and for all, where one can make up for the others.
            for part in (rows, training[is_settled[numbers[training]] | np.isin(numbers[training], own)]):
                is_taken, values = sides[numbers[part]] == split, strata.values[part]
                misfits += [_misfit(values, strata, is_taken | np.isin(numbers[part], draw), share) for draw in draws]
        sides[draws[int(np.argmin(misfits))]] = split

    # Those with the fewest clusters have the least choice.
    for name, rows in sorted(parts["train"].items(), key=lambda item: len(np.unique(numbers[item[1]]))):
        for split in (split for split in wanted if name not in parts[split]):
            set_aside(rows, split)
        is_settled[numbers[rows]] = True
    is_settled[:] = False
    if "test" in wanted and "test" not in sides and len(parts["train"]) > 1:
        raise InputError(
            "no site has enough subjects to set one aside as its test; hold out whole sites, which `compare` does "
            "without --train-on-all, or give --subject '' to split by row"
        )
    for split in wanted:
        if not parts[split] and split not in sides:  # No environment can spare a cluster, so whole ones go.
            set_aside(training, split)
        if not parts[split] and split not in sides:
            raise InputError(
                f"the rows to train on are of {counted(count, 'subject')}, or copies of as "
                f"few rows, and {len(wanted) + 1} are needed to set some aside; add data, or give --subject '' and "
                "--set data.group_copies=false to split them by row"
            )
    undivided, parts["train"] = parts["train"], {}
    for name, rows in undivided.items():
        for split in ("train", *wanted):
            if len(found := rows[sides[numbers[rows]] == split]):
                parts[split][name] = np.concatenate([parts[split].get(name, found[:0]), found])
    return with_validation_for_all(parts)


def with_validation_for_all(parts: Parts) -> Parts:
    """An environment with a single cluster only trains or only validates. The first kind borrows validation rows."""
    spare = all_rows({name: rows for name, rows in parts["val"].items() if name not in parts["train"]})
    own = {name: rows for name, rows in parts["val"].items() if name in parts["train"]}
    if len(spare) and own.keys() == parts["train"].keys():  # Nobody borrows them, so they join the first.
        first = next(iter(own))
        own[first] = np.concatenate([own[first], spare])
    lent = spare if len(spare) else all_rows(own)
    return parts | {"val": {name: own.get(name, lent) for name in parts["train"]}}


def _without_ties(given: Parts, clusters: Clusters) -> Parts:
    """Where a cluster is on two sides from the start, the test keeps its rows, and then validation."""
    parts = dict(given)
    for judged, others in (("test", ("shifted_val", "val", "train")), ("shifted_val", ("train",)), ("val", ("train",))):
        is_out = ruled_out(clusters, all_rows(parts[judged]), all_rows(parts["train"]))
        for split in others:
            parts[split] = {name: rows[~is_out[rows]] for name, rows in parts[split].items() if not is_out[rows].all()}
    return parts


def _draws(
    numbers: Rows,
    values: NDArray[Any],
    strata: Strata,
    rows: float,
    least: int,
    may_take_all: bool,
    random: np.random.Generator,
) -> list[Rows]:
    """Stratified samples of at `least` so many of the clusters in `numbers`, each with about that many `rows`."""
    names, places, sizes = np.unique(numbers, return_inverse=True, return_counts=True)
    if (most := len(names) - (not may_take_all)) < 1:
        return [names[:0]]
    if strata.are_classes:  # A cluster counts for its rarest class.
        classes = renumber(values)
        rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))[classes]
        kinds = np.full(len(names), len(rarity))
        np.minimum.at(kinds, places, rarity)
    else:
        bins = int(np.clip(round(rows / sizes.mean()), 1, _MAX_BINS))
        kinds = np.argsort(np.argsort(np.bincount(places, values) / sizes)) * bins // len(names)
    counts, draws = np.bincount(kinds), []
    is_huge = sizes > 2 * max(rows, sizes.min())
    for _ in range(np.clip(_CLUSTERS_OF_ALL_DRAWS // len(names), 1, _MAX_DRAWS)):
        ranks = np.argsort(np.lexsort((random.random(len(names)), kinds))) - (np.cumsum(counts) - counts)[kinds]
        # The last cluster of each kind stays to train.
        depths = np.where(ranks + 1 == counts[kinds], 1, (ranks + 0.5) / counts[kinds])
        order = np.lexsort((random.random(len(names)), depths, is_huge))
        totals = np.concatenate([[0], np.cumsum(sizes[order])])
        draws.append(names[order[: least + int(np.abs(totals[least : most + 1] - rows).argmin())]])
    return draws


def _misfit(values: NDArray[Any], strata: Strata, is_taken: NDArray[np.bool_], share: float) -> float:
    """How far the rows taken are from their share, and from the classes' rates or the target's mean and variance."""
    if not is_taken.any():
        return np.inf
    size = (is_taken.mean() / share - 1) ** 2
    if strata.are_classes:
        classes = renumber(values)
        rates = np.bincount(classes) / len(classes)
        return float(size + ((np.bincount(classes, is_taken) / is_taken.sum() - rates) ** 2 / rates).sum())
    taken = (values[is_taken] - values.mean()) / (values.std() or 1)
    return float(size + taken.mean() ** 2 + (taken.var() - 1) ** 2)

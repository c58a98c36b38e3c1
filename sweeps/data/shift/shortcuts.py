"""What the inferred shortcuts are, in a table's own columns, units and names."""

from collections.abc import Sequence

import numpy as np
import torch

from shiftsweep.core.datasets import Splits
from shiftsweep.core.groups.inference import infer_groups
from shiftsweep.core.groups.inferred import InferredGroups, classes_of
from shiftsweep.results.store.attachments import Shortcut
from shiftsweep.sweeps.data.columns import Column, Rows
from shiftsweep.sweeps.data.dataset import DataSet, prepare_rows, split_for_training
from shiftsweep.sweeps.data.shift.extract import MAX_ROWS
from shiftsweep.sweeps.data.shift.shortcut_rules import find_rule
from shiftsweep.sweeps.data.subjects.sides import Parts
from shiftsweep.sweeps.data.texts.ngrams import with_words
from shiftsweep.wording import amount, list_names

_VAL_SHARE = 0.2


def find_shortcuts(data_set: DataSet, sites: Sequence[str], seed: int) -> list[Shortcut]:
    """By the test of `groups: inferred`, as if all of `sites` trained."""
    random, parts = np.random.default_rng(seed), split_for_training(data_set, _VAL_SHARE, seed)
    for split in ("train", "val"):
        kept = {name: rows for name, rows in parts[split].items() if name in sites}
        parts[split] = {name: _at_most(rows, MAX_ROWS // len(sites), random) for name, rows in kept.items()}
    splits = prepare_rows(data_set, parts).splits
    return describe_table(data_set, parts, splits, infer_groups(splits, seed))


def describe_table(data_set: DataSet, parts: Parts, splits: Splits, groups: InferredGroups) -> list[Shortcut]:
    """It reads the training and validation rows of the training environments, whose numbers are in `parts`."""
    rows = np.concatenate([parts[split][name] for name in splits.train for split in ("train", "val")])
    target, name = data_set.target, list_names([data_set.target.name])
    if target.threshold is not None:
        outcomes = [f"{name} {side} {amount(target.threshold, 6)}" for side in ("up to", "above")]
    elif target.classes:
        outcomes = [f"{name} = {label if target.is_numeric else list_names([label])}" for label in target.classes]
    else:
        median = data_set.labels.values[rows][_stacked(splits, groups)[1] == 0].max()
        outcomes = [f"{name} up to its median", f"{name} above its median of {amount(median, 6)}"]
    return describe(with_words([column.take(rows) for column in data_set.columns.values()]), outcomes, splits, groups)


def describe(
    columns: Sequence[Column], outcomes: Sequence[str], splits: Splits, groups: InferredGroups
) -> list[Shortcut]:
    """`columns` has each training environment in turn, with its training rows and then its validation rows."""
    sites, classes, pointers = _stacked(splits, groups)
    if len(sites) > MAX_ROWS:
        random, most = np.random.default_rng(0), MAX_ROWS // len(splits.train)
        rows = np.concatenate([_at_most(np.flatnonzero(sites == site), most, random) for site in np.unique(sites)])
        sites, classes, pointers, columns = sites[rows], classes[rows], pointers[rows], [c.take(rows) for c in columns]
    found = []
    for pointed in pointers.T:
        rule, others = find_rule(columns, pointed)
        # The shares are the rule's own, so that a reader can check them on the table.
        said = rule.classes if rule else pointed
        shares = np.bincount(sites, said == classes) / np.bincount(sites)
        holds = list(zip(splits.train, shares.tolist(), strict=True))
        words, named = (rule.in_words(outcomes), rule.columns) if rule else ("", [])
        found.append(Shortcut(holds, words, named + others, len(named), float((said == pointed).mean())))
    return found


def _stacked(splits: Splits, groups: InferredGroups) -> tuple[Rows, Rows, Rows]:
    """Each row's environment, its class, and the classes that the shortcuts point to."""
    pairs = [
        (torch.full((len(envs[name]),), site), classes_of(splits, envs[name]), pointed[name].long())
        for site, name in enumerate(splits.train)
        for envs, pointed in ((splits.train, groups.train), (splits.val, groups.val))
    ]
    sites, classes, pointers = (torch.cat(part).numpy() for part in zip(*pairs, strict=True))
    return sites, classes, pointers


def _at_most(rows: Rows, most: int, random: np.random.Generator) -> Rows:
    return rows if len(rows) <= most else random.choice(rows, most, replace=False)

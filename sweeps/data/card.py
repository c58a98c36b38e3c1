"""The data card: what was read, and what in it could make a result misleading."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftsweep.names import short_names
from shiftsweep.results.store.attachments import Card, ColumnSummary, EnvironmentSummary
from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.dataset import DataSet
from shiftsweep.sweeps.data.labelling.labels import find_lookalikes
from shiftsweep.sweeps.data.preprocessing import MAX_CATEGORIES
from shiftsweep.sweeps.data.reading.text import key_of, quoted
from shiftsweep.sweeps.data.splitting import MANY_SITES, SPLIT_NAMES, TRAIN, USUAL_FOLDS
from shiftsweep.sweeps.data.suspects.bookkeeping import find_total, is_identifier
from shiftsweep.sweeps.data.suspects.leaks import find_leaks
from shiftsweep.sweeps.data.suspects.placeholders import find_placeholders
from shiftsweep.sweeps.data.suspects.repeats import describe_repeats, warn_of_repeats
from shiftsweep.wording import as_argument, counted, first_few, list_names

_MAX_COLUMNS = 60
_NAME_WIDTH = 20
_MAX_NAMES = 8
# The commonest class's rows over the rarest one's. For two classes, the headline turns to AUROC there too.
_IMBALANCE = 4


def make_card(data_set: DataSet, held_out: Sequence[str] | None) -> Card:
    """`held_out` are the environments or folds that take a turn as the test. It is None if no sweep is trained."""
    rows, count = len(data_set.labels.values), len(data_set.environments.levels)
    shape = "×".join(map(str, data_set.fit(np.arange(rows)).shape)) if not data_set.columns else ""
    inputs = f"inputs of shape {shape}" if shape else counted(len(data_set.columns), "input column")
    inputs = data_set.input_form() or inputs
    summary = f"{counted(rows, 'row')} in {counted(count, 'environment')}, with {inputs}."
    notes = [
        *data_set.notes,
        *data_set.describe_inputs(),
        *_periods(data_set, held_out),
        *_folds(data_set, held_out or ()),
        *describe_repeats(data_set, held_out),
        *_imbalance(data_set),
        *_groups_and_splits(data_set),
        *_merged_spellings(data_set),
    ]
    if len(data_set.columns) > _MAX_COLUMNS:
        notes.append(f"{len(data_set.columns) - _MAX_COLUMNS:,} more columns are not listed")
    leaks, targets = [*_leaks(data_set)], data_set.target.code(data_set.labels)
    return Card(
        summary=f"{summary} Target: {data_set.target.describe()}.",
        environments=[_describe_environment(data_set, targets, place) for place in range(count)],
        columns=[_describe_column(column) for column in list(data_set.columns.values())[:_MAX_COLUMNS]],
        notes=notes,
        warnings=[
            *data_set.warnings,
            *(f"labels: {found}, and they are kept apart" for found in describe_lookalikes(data_set)),
            *_placeholders(data_set),
            *_totals(data_set),
            *leaks,
            *_odd_columns(data_set),
            *warn_of_repeats(data_set, held_out),
            *_odd_environments(data_set, held_out or ()),
        ],
        has_leak=bool(leaks),
    )


def _describe_environment(data_set: DataSet, targets: NDArray[Any], place: int) -> EnvironmentSummary:
    in_environment = data_set.environments.values == place
    values, classes = targets[in_environment], data_set.target.classes
    gaps = np.mean([column.is_missing[in_environment].mean() for column in data_set.columns.values()] or [0])
    summary = EnvironmentSummary(data_set.environments.levels[place], len(values), float(gaps))
    if not classes:
        return replace(summary, mean=float(values.mean()), deviation=float(values.std()))
    shares = np.bincount(values, minlength=len(classes)) / len(values)
    commonest = sorted(np.argsort(-shares, kind="stable")[:5].tolist())
    names = short_names((classes[c] for c in commonest), _NAME_WIDTH)
    class_shares = [(name, float(shares[c])) for name, c in zip(names, commonest, strict=True)]
    return replace(summary, class_shares=class_shares, has_more_classes=len(classes) > len(commonest))


def _describe_column(column: Column) -> ColumnSummary:
    values = column.values[~column.is_missing]
    summary = ColumnSummary(column.name, column.kind, float(column.is_missing.mean()))
    if not len(values):
        return summary
    if column.has_levels:
        return replace(
            summary, categories=short_names(column.levels[:3], _NAME_WIDTH), category_count=len(column.levels)
        )
    if column.kind == "number":
        return replace(summary, lowest=float(values.min()), highest=float(values.max()))
    return replace(summary, lowest=column.describe(values.min()), highest=column.describe(values.max()))


def _periods(data_set: DataSet, held_out: Sequence[str] | None) -> Iterator[str]:
    if data_set.dates is None or held_out is None:
        return
    start = f"the environments are periods of {quoted(data_set.environments.name)}, which is not an input"
    if not held_out:
        latest = quoted(data_set.environments.levels[-1])
        yield f"{start}. The latest rows of {latest} are the test, and all others train"
        return
    which = " (by default the latest; see --test-env)" if list(held_out) == data_set.usual_tests else ""
    yield f"{start}. Held out in turn: {_names(held_out)}{which}. Each is tested with models of the periods before it"


def _folds(data_set: DataSet, held_out: Sequence[str]) -> Iterator[str]:
    sites = data_set.environments
    if folds := [data_set.sites_of(name) for name in held_out if name not in sites.levels]:
        sizes = dict(zip(sites.levels, np.bincount(sites.values).tolist(), strict=True))
        rows = [sum(sizes[site] for site in fold) for fold in folds]
        yield (
            f"the sites are held out in {counted(len(folds), 'fold')}, of {_span([*map(len, folds)], 'site')} and "
            f"{_span(rows, 'row')} each. Every site is scored by itself. `--test-env each` holds out one at a time"
        )
    elif len(held_out) >= MANY_SITES and data_set.dates is None:
        yield (
            f"{len(held_out)} sites are held out one at a time, so the stored results grow with the square of their "
            f"number. `--test-env '{USUAL_FOLDS} folds'` is faster, and scores every site too"
        )


def _span(counts: list[int], noun: str) -> str:
    return ("" if min(counts) == max(counts) else f"{min(counts):,} to ") + counted(max(counts), noun)


def describe_lookalikes(data_set: DataSet) -> list[str]:
    labels, places, found = data_set.labels, data_set.environments, []
    sites = places.levels if places.name != "file" and data_set.dates is None else ()
    classes = data_set.target.classes if labels.kind == "category" else ()
    for name, levels, noun in ((labels.name, classes, "classes"), (places.name, sites, "environments")):
        if groups := find_lookalikes(levels):
            named = "; ".join(first_few([_names(group) for group in groups], _MAX_NAMES))
            found.append(f"{quoted(name)} has {noun} that differ only in spacing, punctuation or zeros ({named})")
    return found


def _placeholders(data_set: DataSet) -> Iterator[str]:
    found = [(column, find_placeholders(column)) for column in (data_set.labels, *data_set.columns.values())]
    for kind, title in (("number", "missing-value code"), ("date", "placeholder date")):
        cases = [(c.name, value, rows) for c, values in found if c.kind == kind for value, rows in values.items()]
        if cases := cases[: 4 * _MAX_NAMES]:
            named = ", ".join(f"{value} in {quoted(name)} ({counted(rows, 'row')})" for name, value, rows in cases)
            argument = as_argument([f"{name}={value}" for name, value, _ in cases])
            yield f"{title}: {named}, far from the other values. If that means no value, give --missing {argument}"


def _groups_and_splits(data_set: DataSet) -> Iterator[str]:
    if data_set.splits is not None:
        train, val, test = np.bincount(data_set.splits, minlength=3).tolist()
        yield f"the data's own split has {train:,} rows for training, {val:,} for validation and {test:,} for the test"
    if attributes := data_set.attributes:
        members = pd.DataFrame({"class": data_set.target.code(data_set.labels), "value": attributes.values})
        sizes, where = members.value_counts(), ""
        if data_set.splits is not None:  # A balanced test would hide how rare a group is.
            in_training = members[data_set.splits == TRAIN].value_counts().reindex(sizes.index, fill_value=0)
            sizes, where = in_training.sort_values(ascending=False, kind="stable"), " in training"
        label, value = sizes.index[-1]
        smallest = f"{quoted(data_set.target.classes[label])} with {quoted(attributes.levels[value])}"
        groups = f"the classes and {quoted(attributes.name)} make {len(sizes):,} groups"
        yield f"{groups}; the smallest{where} is {smallest}, with {counted(int(sizes.iloc[-1]), 'row')}"


def _merged_spellings(data_set: DataSet) -> list[str]:
    merged = [
        column for column in (data_set.labels, data_set.environments, *data_set.columns.values()) if column.merged
    ]
    return [
        f"in {quoted(column.name)}, spellings such as {_names(column.merged)} count as one"
        for column in merged[:_MAX_NAMES]
    ]


def _totals(data_set: DataSet) -> Iterator[str]:
    if found := find_total(data_set):
        yield (
            f"totals: the last row of {quoted(found[0])} has in {quoted(found[1])} the sum of the rows above it; "
            "if it is a row of totals, remove it"
        )


def _leaks(data_set: DataSet) -> Iterator[str]:
    for leak in find_leaks(data_set)[:_MAX_NAMES]:
        how = f"a weighted sum of {_names(leak.names)}" if len(leak.names) > 1 else f"{_names(leak.names)} alone"
        target = f"the target {quoted(data_set.target.name)}"
        what = f"gives {target} almost exactly" if leak.is_exact else f"nearly gives {target} away"
        yield f"leak: {how} {what}. Unless that is known when you predict, give {_drop(leak.names)}"


def _odd_columns(data_set: DataSet) -> Iterator[str]:
    columns = list(data_set.columns.values())
    identifiers = [column.name for column in columns if is_identifier(column, data_set.environments)]
    if identifiers:
        verbs = "names or numbers" if len(identifiers) == 1 else "name or number"
        harm = f"which says nothing about new ones; give {_drop(identifiers)}"
        yield f"identifier: {_names(identifiers)} {verbs} the rows, {harm}"
    for column in [column for column in columns if column.kind == "category"][: 10 * _MAX_COLUMNS]:
        with_digits = np.mean([any(map(str.isdigit, level)) for level in column.levels[:1000]] or [False])
        has_spaces = 2 * sum(" " in level for level in column.levels) > len(column.levels)
        if data_set.splits is None and len(column.levels) > 1 and {*map(key_of, column.levels)} <= SPLIT_NAMES.keys():
            advice = f"If it says which rows train, give --split {as_argument([column.name])}"
            yield f"split: {quoted(column.name)} is an input, and the rows are split at random. {advice}"
        if len(column.levels) > (20 if with_digits > 0.9 else MAX_CATEGORIES):
            yield (
                f"text: {quoted(column.name)} has {len(column.levels):,} values such as {quoted(column.levels[0])}. "
                f"They are read as categories and not as numbers or dates, and up to {MAX_CATEGORIES} are told apart"
                + (f". If it is free text, give --text {as_argument([column.name])}" if has_spaces else "")
            )
    if empty := [column.name for column in columns if column.is_missing.all()]:
        yield f"empty: {_names(empty)} {'has' if len(empty) == 1 else 'have'} no value in any row"


def _imbalance(data_set: DataSet) -> Iterator[str]:
    if not (classes := data_set.target.classes):
        return
    sizes = np.bincount(data_set.target.code(data_set.labels), minlength=len(classes))
    if sizes.max() > _IMBALANCE * sizes.min():
        rarest, commonest = (quoted(classes[place]) for place in (sizes.argmin(), sizes.argmax()))
        yield (
            f"the classes are imbalanced: {rarest} has {counted(int(sizes.min()), 'row')} "
            f"({100 * sizes.min() / sizes.sum():.2g}%), and always predicting {commonest} has an accuracy of "
            f"{sizes.max() / sizes.sum():.1%}"
        )


def _odd_environments(data_set: DataSet, held_out: Sequence[str]) -> Iterator[str]:
    names, classes = data_set.environments.levels, data_set.target.classes
    if data_set.count_trained_on(held_out) == 1:
        yield "there is a single training environment, so invariance cannot be learned: that needs two or more"
    if not classes:
        return
    counts = np.zeros((len(names), len(classes)), int)
    np.add.at(counts, (data_set.environments.values, data_set.target.code(data_set.labels)), 1)
    if single := [name for name, by_class in zip(names, counts, strict=True) if np.count_nonzero(by_class) == 1]:
        yield f"one class: every row of {_names(single)} has the same class, so AUROC is undefined there"
    for name in held_out:
        by_class = counts[[*map(names.index, data_set.sites_of(name))]].sum(axis=0)
        if data_set.dates is not None:
            is_new = (by_class > 0) & (counts[: names.index(name)].sum(axis=0) == 0)
            if new := [classes[c] for c in np.flatnonzero(is_new)]:
                yield f"unseen class: no period before {quoted(name)} has {_names(new)}, so no model predicts that"
        elif unseen := [classes[c] for c in np.flatnonzero((by_class > 0) & (by_class == counts.sum(axis=0)))]:
            yield f"unseen class: only {quoted(name)} has {_names(unseen)}, so with it held out no model predicts that"
    if data_set.splits is not None and (is_trained_on := data_set.splits == TRAIN).any():
        trained = set(data_set.target.code(data_set.labels)[is_trained_on].tolist())
        if unseen := [name for number, name in enumerate(classes) if number not in trained]:
            yield f"unseen class: the data's own split has no training row of {_names(unseen)}; check the spelling"


def _names(names: Sequence[str]) -> str:
    return list_names(names, _MAX_NAMES)


def _drop(names: Sequence[str]) -> str:
    return f"--drop {as_argument(names[:_MAX_NAMES])}"

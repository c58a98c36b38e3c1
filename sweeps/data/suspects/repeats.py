"""What the data card says of subjects and copies. `held_out` is None if no sweep is trained."""

from collections.abc import Iterator, Sequence

import numpy as np

from shiftsweep.sweeps.data.columns import Rows
from shiftsweep.sweeps.data.dataset import DataSet
from shiftsweep.sweeps.data.reading.text import quoted
from shiftsweep.sweeps.data.splitting import TRAIN
from shiftsweep.sweeps.data.subjects.clusters import first_rows, is_first, renumber
from shiftsweep.sweeps.data.subjects.sides import ruled_out
from shiftsweep.wording import counted, first_few, list_names

_MAX_NAMES = 8


def describe_repeats(data_set: DataSet, held_out: Sequence[str] | None) -> Iterator[str]:
    if by_chance := int((is_first(data_set.copies) & ~is_first(data_set.equal_rows)).sum()):
        yield (
            f"{counted(by_chance, 'row')} with the inputs of another may be so by chance, and "
            f"{'is' if by_chance == 1 else 'are'} not taken for {'a copy' if by_chance == 1 else 'copies'}"
        )
    ids, subjects, sites = data_set.subject_ids, data_set.subjects, data_set.environments
    if ids is None or subjects is None:
        return
    effect = "The tests count subjects" if held_out is None else "Each stays on one side of every split"
    if held_out is not None and data_set.dates is not None:
        effect = "Each either trains or validates, but a later period tests the same subjects again"
    yield (
        f"subjects: {quoted(ids.name)} names {counted(len(np.unique(subjects[~ids.is_missing])), 'subject')} with up "
        f"to {counted(int(np.bincount(subjects).max()), 'row')}, and is not an input. {effect}. If these are no "
        "subjects, give --subject ''"
    )
    if lacking := int(ids.is_missing.sum()):
        yield f"subjects: {quoted(ids.name)} is missing in {counted(lacking, 'row')}; each is a subject of its own"
    if data_set.subject_scope == "site":
        yield (
            f"subjects: each site counts {quoted(ids.name)} anew, so the same id at two sites is taken as two "
            "subjects. If it is one, give --subject-scope all"
        )
    if held_out is not None and data_set.clusters:
        counts = np.bincount(sites.values, is_first(_at_sites(data_set, data_set.clusters.numbers)))
        if single := [name for name, count in zip(sites.levels, counts, strict=True) if count == 1]:
            yield f"subjects: only one is at {list_names(single, _MAX_NAMES)}, so other sites' rows validate there"


def warn_of_repeats(data_set: DataSet, held_out: Sequence[str] | None) -> Iterator[str]:
    yield from _copies(data_set, held_out)
    yield from _subjects_at_two_sites(data_set)
    if held_out is None or not (clusters := data_set.clusters) or not clusters.ties:
        return
    numbers, costs, kept = clusters.ties[0], [], []
    for name, judged, training in _folds(data_set, held_out):
        is_out = ruled_out(clusters, judged, training)[training]
        costs += [f"{counted(int(is_out.sum()), 'row')} for {name}"] if is_out.any() else []
        kept += [name] if np.isin(numbers[training][~is_out], numbers[judged]).any() else []
    are_folds = any(map(data_set.folds_beside, held_out))
    hint = ". A single site has fewer such rows than a fold; see `--test-env each`" if are_folds else ""
    if costs:
        named = ", ".join(first_few(costs, _MAX_NAMES))
        yield f"overlap: a row that shares its subject with a test row, or is a copy of one, is left out: {named}{hint}"
    if kept:
        yield (
            f"overlap: most training rows share their subjects with {', '.join(first_few(kept, _MAX_NAMES))}, or are "
            f"copies from there. They have to stay, so those scores say nothing about new subjects{hint}"
        )


def _copies(data_set: DataSet, held_out: Sequence[str] | None) -> Iterator[str]:
    firsts, sites = first_rows(data_set.copies), data_set.environments.values
    if not len(rows := np.flatnonzero(~is_first(data_set.copies))):
        return
    found = f"{counted(len(rows), 'row')} {'is a copy' if len(rows) == 1 else 'are copies'} of another"
    if (data_set.equal_rows != data_set.equal_rows[firsts]).any():
        found += " in the wording of the text"
    if name := data_set.name_of(rows[0]):
        found += f", such as {name} of {data_set.name_of(firsts[rows[0]])}"
    if across := int((sites != sites[firsts]).sum()):
        found += f", {across:,} of them in another environment"
    effect = "The tests count them as one" if held_out is None else "Copies stay on one side of every split"
    yield f"duplicates: {found}. {effect if data_set.groups_copies else 'They may stand on both sides of a split'}"


def _subjects_at_two_sites(data_set: DataSet) -> Iterator[str]:
    ids, subjects = data_set.subject_ids, data_set.subjects
    if ids is None or subjects is None or data_set.dates is not None:
        return
    is_shared = np.bincount(subjects, is_first(_at_sites(data_set, subjects))) > 1
    if names := [ids.levels[place] for place in np.unique(ids.values[is_shared[subjects]])]:
        yield (
            f"subjects at several sites: {list_names(names, _MAX_NAMES)} in {quoted(ids.name)}. If each site has ids "
            "of its own, give --subject-scope site"
        )


def _at_sites(data_set: DataSet, numbers: Rows) -> Rows:
    return renumber(numbers * len(data_set.environments.levels) + data_set.environments.values)


def _folds(data_set: DataSet, held_out: Sequence[str]) -> Iterator[tuple[str, Rows, Rows]]:
    """A title, the rows that are judged, and those that might train."""
    sites = data_set.environments
    may_train = np.ones(len(sites.values), bool) if data_set.splits is None else data_set.splits == TRAIN
    for name in held_out:
        places = [*map(sites.levels.index, data_set.sites_of(name))]
        is_judged = np.isin(sites.values, places)
        others = ~is_judged if data_set.dates is None else sites.values < places[0]
        if (others & may_train).any():
            yield quoted(name), np.flatnonzero(is_judged), np.flatnonzero(others & may_train)
    if may_train.any() and not may_train.all():
        yield "the data's own split", np.flatnonzero(~may_train), np.flatnonzero(may_train)

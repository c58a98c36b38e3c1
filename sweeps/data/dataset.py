"""What all of a user's data sets share: environments, one of them held out, and a split of the others."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftsweep.core.checks import check_range
from shiftsweep.core.datasets import Environment, Splits
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.datasets.paths import find_path
from shiftsweep.core.datasets.splits import TokenColumns
from shiftsweep.errors import InputError, SettingError
from shiftsweep.names import describe_unknown
from shiftsweep.sweeps.data.columns import Column, Rows
from shiftsweep.sweeps.data.files import digest_file, match_environment
from shiftsweep.sweeps.data.preprocessing import ColumnEncoder
from shiftsweep.sweeps.data.reading.options import Conventions, Name
from shiftsweep.sweeps.data.reading.text import key_of, quoted
from shiftsweep.sweeps.data.splitting import (
    MANY_SITES,
    TEST,
    TRAIN,
    USUAL_FOLDS,
    deal_into_folds,
    fold_names,
    parse_fold,
    parse_fold_count,
    split_in_time,
    split_rows,
)
from shiftsweep.sweeps.data.subjects.clusters import Clusters, find_clusters, is_first, renumber
from shiftsweep.sweeps.data.subjects.copies import find_copies
from shiftsweep.sweeps.data.subjects.identity import SubjectScope, find_scope, number_subjects
from shiftsweep.sweeps.data.subjects.sides import Parts, Strata, with_validation_for_all
from shiftsweep.sweeps.data.target import Target

MAX_ENVIRONMENTS = 200
MIN_ROWS = 3
_PERIODS_HELD_OUT = 3


@dataclass(frozen=True)
class Preprocessing:
    """How rows become inputs: by `codings` for a table, and else as arrays or image files of `shape`.

    `has_bytes` says that the arrays were uint8 pixels, which are scaled. `tensors` reach the model as they are.
    """

    kind: Literal["table", "arrays", "images", "tensors"]
    shape: tuple[int, ...]
    codings: tuple[ColumnEncoder, ...] = ()
    has_bytes: bool = False


@dataclass(frozen=True, kw_only=True)
class DataSet(ABC):
    """All rows, read and not yet split. `labels` is the target's column, and `columns` are a table's, by key.

    With `attributes`, a class and an attribute make a group. `splits` is there if the data gives each row its split.
    With `dates`, the environments are periods in the order of time. `conventions` say how a table was written.
    `subject_ids` is the subjects' column. If there is none, `spare_columns` are those beside the inputs that might be.
    """

    environments: Column
    labels: Column
    target: Target
    notes: list[str]
    columns: dict[str, Column] = field(default_factory=dict)
    attributes: Column | None = None
    splits: Rows | None = None
    dates: NDArray[np.float64] | None = None
    warnings: list[str] = field(default_factory=list)
    conventions: Conventions = field(default_factory=Conventions)
    subject_ids: Column | None = None
    spare_columns: list[Column] = field(default_factory=list)
    given_scope: SubjectScope | None = None
    groups_copies: bool = True

    def __post_init__(self) -> None:
        if self.attributes and not (self.target.classes and len(self.attributes.levels) <= MAX_ENVIRONMENTS):
            raise InputError(
                f"--group {quoted(self.attributes.name)}: a group is a class with one of up to {MAX_ENVIRONMENTS} "
                f"values, and there are {len(self.target.classes):,} classes and {len(self.attributes.levels):,} values"
            )
        names = self.environments.levels
        if len(names) > MAX_ENVIRONMENTS:
            advice = (
                "group them, or give --period if they are dates" if self.dates is None else "give a longer --period"
            )
            raise InputError(
                f"{quoted(self.environments.name)} has {len(names):,} values, and there may be {MAX_ENVIRONMENTS} "
                f"environments; {advice}"
            )
        sized = zip(names, np.bincount(self.environments.values, minlength=len(names)), strict=True)
        if small := [f"{quoted(name)} has {size}" for name, size in sized if size < MIN_ROWS]:
            raise InputError(
                f"an environment needs {MIN_ROWS} rows with a target, but {', '.join(small)}; "
                "remove each, or merge it with another"
            )

    @abstractmethod
    def fit(self, rows: Rows) -> Preprocessing: ...

    @abstractmethod
    def inputs(self, preprocessing: Preprocessing, rows: Rows) -> Tensor | LazyRows: ...

    @abstractmethod
    def fingerprints(self) -> NDArray[np.uint64]:
        """A hash of each row's inputs."""

    def count_columns(self, held_out: Sequence[str]) -> int:
        """About how many a column mask chooses from, when each of `held_out` is left out in turn."""
        return len(self.columns)

    @property
    def training_environments(self) -> list[str]:
        """Those with rows to train on, unless they are held out."""
        places = self.environments.values[slice(None) if self.splits is None else self.splits == TRAIN]
        return [self.environments.levels[place] for place in np.unique(places).tolist()]

    @property
    def testable_environments(self) -> list[str]:
        """The first period has no past to train on."""
        return self.environments.levels if self.dates is None else self.environments.levels[1:]

    @property
    def usual_tests(self) -> list[str]:
        """The environments or folds that are held out in turn, unless others are asked for."""
        names = self.environments.levels
        if self.dates is not None:  # The latest, and with two periods before them if there are that many.
            return (names[2:] or names[1:])[-_PERIODS_HELD_OUT:]
        # Where the data's own split has environments that never train, those are the test.
        if len(names) == 1 or self.training_environments != names:
            return []
        return fold_names(USUAL_FOLDS) if len(names) >= MANY_SITES else names

    def expand_tests(self, given: Sequence[Name]) -> list[Name]:
        """Alone, `each` stands for all environments and `5 folds` for those folds, unless a site is named so."""
        if len(given) != 1 or match_environment(text := str(given[0]), self.environments.levels, are_files=False):
            return list(given)
        if (count := parse_fold_count(text)) is not None:
            return list(self._folds(count))
        return list(self.testable_environments if key_of(text) == "each" else given)

    def folds_beside(self, name: str) -> dict[str, list[str]]:
        """The sites of the fold of that name, and of its fellows. A site has none."""
        numbers = None if name in self.environments.levels else parse_fold(name)
        return self._folds(numbers[1]) if numbers else {}

    def sites_of(self, name: str) -> list[str]:
        """Those that are held out under a name from `find_environment`."""
        return self.folds_beside(name).get(name, [name])

    def _folds(self, count: int) -> dict[str, list[str]]:
        if self.dates is not None:
            raise InputError("--test-env: periods cannot be held out in folds, as each is tested on its past alone")
        if count > (most := len(self.environments.levels)) or count < 2:
            raise InputError(f"--test-env: there must be from 2 folds to one for each of the {most} environments")
        return deal_into_folds(self.environments, count)

    def count_trained_on(self, held_out: Sequence[str]) -> int:
        """The fewest environments that a trial trains on, when each of `held_out` is left out in turn."""
        if self.dates is not None and held_out:
            return min(map(self.environments.levels.index, held_out))
        training = {*self.training_environments}
        return min((len(training - {*self.sites_of(name)}) for name in held_out), default=len(training))

    @property
    def token_columns(self) -> TokenColumns | None:
        return None

    def describe_inputs(self) -> list[str]:
        """Further notes, which only the data card takes the time for."""
        return []

    def input_form(self) -> str | None:
        """In words, where neither columns nor a shape say what they are."""
        return None

    def name_of(self, row: int) -> str | None:
        """That of the row's own file, if it has one."""
        return None

    def columns_of_values(self) -> Iterable[Column] | None:
        """The inputs, unless they are so many that no two rows are equal by chance."""
        return self.columns.values() or None

    @cached_property
    def equal_rows(self) -> Rows:
        """Rows with the same inputs have the same number."""
        return renumber(self.fingerprints())

    @cached_property
    def copies(self) -> Rows:
        """Of the equal rows, only copies have the same number."""
        if is_first(self.equal_rows).all() or (columns := self.columns_of_values()) is None:
            return self.equal_rows
        return find_copies(self.equal_rows, columns, renumber(self.target.code(self.labels)))

    @cached_property
    def subject_scope(self) -> SubjectScope:
        if self.given_scope or not self.subject_ids or self.dates is not None:
            return self.given_scope or "all"
        return find_scope(self.subject_ids, self.environments.values, self.columns.values())

    @cached_property
    def subjects(self) -> Rows | None:
        if not self.subject_ids:
            return None
        return number_subjects(self.subject_ids, self.environments.values if self.subject_scope == "site" else None)

    @cached_property
    def clusters(self) -> Clusters | None:
        return find_clusters(self.subjects, self.copies if self.groups_copies else None, self.dates is not None)

    @cached_property
    def digest(self) -> str:
        return self.digest_with(self.fingerprints())

    def digest_with(self, fingerprints: NDArray[np.uint64]) -> str:
        names = [list(self.columns), self.environments.levels, self.target.plain_classes or self.target.classes]
        digest = hashlib.sha256(json.dumps(names).encode())
        for values in (fingerprints, self.environments.values, self.target.code(self.labels)):
            digest.update(values.tobytes())
        if self.attributes:
            digest.update(self.attributes.values.tobytes())
        if self.subjects is not None:
            digest.update(self.subjects.tobytes())
        if self.dates is not None:
            digest.update(self.dates.tobytes())
        # With just the folders `train` and `test`, the environments already say what the splits are.
        named = np.array([{"train": TRAIN, "test": TEST}.get(key_of(name), -1) for name in self.environments.levels])
        if self.splits is not None and (len(named) != 2 or (self.splits != named[self.environments.values]).any()):
            digest.update(self.splits.tobytes())
        return digest.hexdigest()[:16]

    def find_environment(self, given: Name) -> str:
        """By its name, or by that of its file. It may be a fold."""
        names = self.environments.levels
        if name := match_environment(str(given), names, are_files=self.environments.name == "file"):
            if name not in self.testable_environments:
                raise InputError(f"--test-env: {quoted(name)} is the first period, so it has no past to train on")
            return name
        if numbers := parse_fold(str(given)):
            names = list(self._folds(numbers[1]))
            if 1 <= numbers[0] <= len(names):
                return names[numbers[0] - 1]
        raise InputError(f"--test-env: {describe_unknown('environment', str(given), names)}")


@dataclass(frozen=True)
class Prepared:
    """`training` are the rows of `data_set` that train, if it is a user's own."""

    splits: Splits
    preprocessing: Preprocessing
    target: Target
    data_set: DataSet | None = None
    training: Rows | None = None


@dataclass(frozen=True, kw_only=True)
class UserData(ABC):
    """With no `test_env`, every environment trains, and sets a share as large as `val_share` aside as its test.

    `also_held_out` is a second test environment beside `test_env`. Each may be a fold of several.
    An empty `subject` says that there is none.
    """

    test_env: Name | None = None
    also_held_out: Name | None = None
    val_share: float = 0.2
    subject: Name | None = None
    subject_scope: SubjectScope | None = None
    group_copies: bool = True

    def __post_init__(self) -> None:
        check_range("val_share", self.val_share, 0.01, 0.4)
        if self.also_held_out is not None and self.test_env is None:
            raise SettingError("also_held_out", "needs test_env, the first environment to hold out")

    @property
    def subject_column(self) -> str | None:
        return None if self.subject is None else str(self.subject) or None

    @abstractmethod
    def paths(self) -> list[str]: ...

    @abstractmethod
    def load(self, data_dir: Path | None) -> DataSet: ...

    def file_digests(self, data_dir: Path | None) -> dict[str, str]:
        return {name: digest_file(find_path(name, data_dir)) for name in self.paths()}

    def build(self, seed: int, data_dir: Path | None = None) -> Splits:
        return self.prepare(seed, data_dir).splits

    def prepare(self, seed: int, data_dir: Path | None) -> Prepared:
        data_set = self.load(data_dir)
        return prepare_rows(data_set, self.divide(data_set, seed), self.test_env)

    def prepare_all(self, seed: int, data_dir: Path | None) -> tuple[Prepared, Prepared]:
        """Every environment trains and none tests, whatever is held out and whatever split the data has of its own.

        The first sets validation rows aside. In the second these train too, so its validation says nothing.
        """
        data_set = self.load(data_dir)
        sites = data_set.environments
        parts = split_for_training(data_set, self.val_share, seed)
        every_row = {name: np.flatnonzero(sites.values == place) for place, name in enumerate(sites.levels)}
        whole = with_validation_for_all(parts | {"train": every_row})
        return prepare_rows(data_set, parts, self.test_env), prepare_rows(data_set, whole, self.test_env)

    def divide(self, data_set: DataSet, seed: int) -> Parts:
        names = [data_set.find_environment(name) for name in (self.test_env, self.also_held_out) if name is not None]
        held_out = [site for name in names for site in data_set.sites_of(name)]
        if len(set(held_out)) < len(held_out):
            raise SettingError("also_held_out", "overlaps with test_env; name another environment")
        sites, strata, clusters = data_set.environments, _strata(data_set), data_set.clusters
        if data_set.dates is None:
            return split_rows(sites, strata, clusters, data_set.splits, held_out, self.val_share, seed)
        if len(held_out) > 1:
            raise SettingError("also_held_out", "cannot go with periods, where all after test_env are left out")
        period = held_out[0] if held_out else None
        return split_in_time(sites, strata, clusters, data_set.dates, period, self.val_share, seed)


def split_for_training(data_set: DataSet, val_share: float, seed: int) -> Parts:
    """Every environment trains and validates."""
    sites, clusters = data_set.environments, data_set.clusters
    return split_rows(sites, _strata(data_set), clusters, None, (), val_share, seed, needs_test=False)


def _strata(data_set: DataSet) -> Strata:
    strata = data_set.target.code(data_set.labels)
    if data_set.attributes:  # So that a small group has validation rows too.
        strata = strata * len(data_set.attributes.levels) + data_set.attributes.values
    return Strata(strata, bool(data_set.target.classes))


def prepare_rows(data_set: DataSet, rows: Parts, test_env: Name | None = None) -> Prepared:
    training = np.concatenate(list(rows["train"].values()))
    preprocessing, target = data_set.fit(training), data_set.target
    floor = None
    if not target.classes:
        values = data_set.labels.values[training]
        target = replace(target, centre=float(values.mean()), unit=float(values.std()) or 1.0)
        floor = -target.centre / target.unit if values.min() >= 0 else None
    targets = torch.from_numpy(target.code(data_set.labels)).to(torch.int64 if target.classes else torch.float32)

    site_folds = {} if test_env is None else data_set.folds_beside(data_set.find_environment(test_env))

    def environment(part: Rows, inputs: Tensor | LazyRows) -> Environment:
        attributes = torch.from_numpy(data_set.attributes.values[part]) if data_set.attributes else None
        subjects = torch.from_numpy(data_set.clusters.numbers[part]) if data_set.clusters else None
        return Environment(inputs, targets[part], attributes=attributes, subjects=subjects)

    def inputs_of(parts: list[Rows]) -> Sequence[Tensor | LazyRows]:
        if not (site_folds and data_set.columns and parts):
            return [data_set.inputs(preprocessing, part) for part in parts]
        # Coding a column takes about as long for a small site as for all.
        return torch.split(data_set.inputs(preprocessing, np.concatenate(parts))[:], [*map(len, parts)])

    environments: dict[str, Any] = {
        split: dict(zip(parts, map(environment, parts.values(), inputs_of([*parts.values()])), strict=True))
        for split, parts in rows.items()
    }
    environments["token_columns"] = data_set.token_columns
    environments["notes_mistakes"] = preprocessing.kind == "images"
    environments["site_folds"] = site_folds
    columns = {name: width for encoder in preprocessing.codings for name, width in encoder.columns.items()} or None
    task = replace(target.task, floor=floor)
    splits = Splits(task=task, source_digest=data_set.digest, columns=columns, detailed=True, **environments)
    return Prepared(splits, preprocessing, target, data_set, training)


_latest: dict[object, DataSet] = {}


def load_once(data: UserData, state: object, read: Callable[[], DataSet]) -> DataSet:
    """A sweep builds the same rows for each seed and held-out environment. `state` tells if the files changed."""
    key = (replace(data, test_env=None, also_held_out=None, val_share=0.2), state)
    if key not in _latest:
        _latest.clear()
        _latest[key] = replace(read(), given_scope=data.subject_scope, groups_copies=data.group_copies)
    return _latest[key]

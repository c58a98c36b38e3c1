"""Each image's class, environment and split, from the folders that it is in."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from shiftsweep.errors import InputError
from shiftsweep.names import encodable
from shiftsweep.sweeps.data.columns import Column, Rows, categories
from shiftsweep.sweeps.data.files import WHOLE
from shiftsweep.sweeps.data.reading.text import key_of, tidy
from shiftsweep.sweeps.data.reading.values import Words
from shiftsweep.sweeps.data.splitting import SPLIT_NAMES, TRAIN

_LAYOUTS = "environment/class/image, environment/train|test/class/image, train|val|test/class/image or class/image"


@dataclass(frozen=True)
class Labelled:
    """`splits` is there if the data says which images train, validate and test."""

    names: list[str]
    labels: Column
    environments: Column
    splits: Rows | None = None
    attributes: Column | None = None
    subject_ids: Column | None = None
    spare_columns: list[Column] = field(default_factory=list)

    def take(self, rows: Rows) -> "Labelled":
        return Labelled(
            [self.names[row] for row in rows.tolist()],
            self.labels.take(rows),
            self.environments.take(rows),
            None if self.splits is None else self.splits[rows],
            self.attributes and self.attributes.take(rows),
            self.subject_ids and self.subject_ids.take(rows),
            [column.take(rows) for column in self.spare_columns],
        )


def label_by_folders(root: Path, names: list[str]) -> Labelled:
    """Folders below those of the classes have no meaning."""
    depths = [name.count("/") for name in names]

    def level(number: int) -> list[str]:
        return [name.split("/", number + 1)[number] for name in names]

    if set(depths) == {1} and _as_splits(level(0)) is None:
        return Labelled(names, folder_names("class", level(0)), one_environment(len(names)))
    if min(depths) < 2:
        hint = ", or have its labels in a table that --metadata names"
        raise InputError(
            f"{root / names[int(np.argmin(depths))]}: the folder {root} must be laid out as {_LAYOUTS}{hint}"
        )
    environments = folder_names("folder", level(0))
    if min(depths) > 2 and (splits := _as_splits(level(1))) is not None:
        return Labelled(names, folder_names("class", level(2)), environments, splits)
    _refuse_half_split(root, names)
    return Labelled(names, folder_names("class", level(1)), environments, _as_splits(level(0)))


def folder_names(title: str, folders: list[str]) -> Column:
    codes, distinct = pd.factorize(np.array(folders, object))
    return categories(title, [Words(codes, [tidy(encodable(name)) or "_" for name in distinct])])


def one_environment(rows: int) -> Column:
    return Column("folder", "category", np.zeros(rows, np.intp), [WHOLE])


def _refuse_half_split(root: Path, names: list[str]) -> None:
    """One stray folder must not turn `train` and `test` into classes. `train` alone may well be one."""
    places = {name.rpartition("/")[0]: name for name in names}
    splits = {place: SPLIT_NAMES.get(key_of(place.split("/")[1])) for place in places if place.count("/") > 1}
    found = set(splits.values()) - {None}
    if TRAIN in found and len(found) > 1 and (strays := [place for place in places if splits.get(place) is None]):
        raise InputError(
            f"{root / places[strays[0]]}: other images are laid out as environment/train|val|test/class/image, "
            "and this one is not; move it to such a place, or remove it"
        )


def _as_splits(folders: list[str]) -> Rows | None:
    found = {name: SPLIT_NAMES.get(key_of(name)) for name in set(folders)}
    if None in found.values() or TRAIN not in found.values():
        return None
    return np.array([found[name] for name in folders])

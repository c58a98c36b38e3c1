"""The target and the environment of each row of some files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftsweep.errors import InputError, SettingError
from shiftsweep.sweeps.user_data.columns import Column, Rows, read_column
from shiftsweep.sweeps.user_data.dataset import UserData
from shiftsweep.sweeps.user_data.files import environment_names
from shiftsweep.sweeps.user_data.reading.options import Name, Names, listed
from shiftsweep.sweeps.user_data.reading.text import key_of, quoted
from shiftsweep.sweeps.user_data.reading.values import TableValues
from shiftsweep.sweeps.user_data.target import TaskChoice, choose_target

MAX_FILES = 1000
# Not NA, which may be North America.
NO_ENVIRONMENT = frozenset(["", "?", "nan", "null", "#n/a"])


@dataclass(frozen=True, kw_only=True)
class LabelledFiles(UserData):
    """Without `env`, each file is an environment."""

    files: Names
    target: Name
    env: Name | None = None
    group: Name | None = None
    threshold: float | None = None
    task: TaskChoice | None = None

    def __post_init__(self) -> None:
        UserData.__post_init__(self)
        if not 1 <= len(self.paths()) <= MAX_FILES:
            raise SettingError("files", f"must name from 1 to {MAX_FILES:,} files")
        if self.env is not None and key_of(str(self.env)) == key_of(str(self.target)):
            raise SettingError("env", "is the target too; name the column of the site, or give one file for each")
        if self.threshold is not None and self.task == "regression":
            raise SettingError("threshold", "makes two classes, so the task cannot be regression")

    def paths(self) -> list[str]:
        return listed(self.files)

    def label_names(self) -> list[str]:
        return [str(name) for name in (self.target, self.env, self.group) if name is not None]

    def read_labels(
        self, files: Sequence[TableValues], as_text: bool = False
    ) -> tuple[dict[str, Any], NDArray[np.bool_]]:
        """The fields of a `Sample`, and which of the rows it has: those with a target."""
        for file in files:
            for name in self.label_names():
                file.table.require(name)
        labels = read_column(files, key_of(str(self.target)), "category" if as_text else None)
        kept = ~labels.is_missing
        if not kept.any():
            raise InputError(f"the target {quoted(labels.name)} is empty in every row")
        notes = []
        if left_out := int((~kept).sum()):
            notes.append(f"{left_out:,} row{' has' if left_out == 1 else 's have'} no target, and cannot be used")
        labels = labels.take(kept)
        target = choose_target(labels, self.threshold, self.task)
        if len(target.classes) > 2 and target.is_numeric and self.task is None:
            notes.append(f"the numbers of {labels.name} are taken as classes; see --threshold and --task regression")
        environments = self._environments(files, kept).take(kept)
        fields = {"environments": environments, "labels": labels, "target": target, "notes": notes}
        if self.group is not None:
            fields["attributes"] = self._filled_column(files, self.group, "group", kept).take(kept)
        return fields, kept

    def _environments(self, files: Sequence[TableValues], kept: NDArray[np.bool_]) -> Column:
        if self.env is None:
            return Column("file", "category", _owners(files), environment_names(self.paths()))
        return self._filled_column(files, self.env, "environment", kept)

    def _filled_column(self, files: Sequence[TableValues], name: Name, noun: str, kept: NDArray[np.bool_]) -> Column:
        column = read_column(files, key := key_of(str(name)), "category", NO_ENVIRONMENT)
        if (is_lost := column.is_missing & kept).any():
            owners, row = _owners(files), int(is_lost.argmax())
            place = files[owners[row]].table.where(row - int((owners < owners[row]).sum()), key)
            raise InputError(f"{place}: the row has no {noun}; fill it in, or remove the row")
        return column


def _owners(files: Sequence[TableValues]) -> Rows:
    return np.repeat(np.arange(len(files)), [len(file.table.lines) for file in files])

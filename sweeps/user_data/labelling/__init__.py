"""The target and the environment of each row of some files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftsweep.core.checks import check_range
from shiftsweep.errors import InputError, SettingError
from shiftsweep.sweeps.user_data.columns import Column, Rows, read_column
from shiftsweep.sweeps.user_data.dataset import MIN_ROWS, UserData
from shiftsweep.sweeps.user_data.files import environment_names
from shiftsweep.sweeps.user_data.labelling.labels import merge_lookalikes, read_target
from shiftsweep.sweeps.user_data.labelling.periods import (
    Period,
    group_by_period,
    read_calendar_dates,
    refuse_placeholders,
)
from shiftsweep.sweeps.user_data.labelling.small_environments import SmallEnvs, settle_small
from shiftsweep.sweeps.user_data.reading import Problems
from shiftsweep.sweeps.user_data.reading.options import Name, Names, listed
from shiftsweep.sweeps.user_data.reading.raw_table import MAX_ROWS
from shiftsweep.sweeps.user_data.reading.text import MISSING_NUMBER, as_argument, key_of, quoted
from shiftsweep.sweeps.user_data.reading.values import TableValues
from shiftsweep.sweeps.user_data.target import Target, TaskChoice

MAX_FILES = 1000
# Not NA, which may be North America.
NO_ENVIRONMENT = frozenset(["", "?", "nan", "null", "#n/a"])


@dataclass(frozen=True, kw_only=True)
class LabelledFiles(UserData):
    """Without `env`, each file is an environment. With `period`, `env` is a column of dates."""

    files: Names
    target: Name
    env: Name | None = None
    group: Name | None = None
    threshold: float | None = None
    task: TaskChoice | None = None
    period: Period | None = None
    merge_labels: bool = False
    small_envs: SmallEnvs | None = None
    min_env_rows: int = MIN_ROWS

    def __post_init__(self) -> None:
        UserData.__post_init__(self)
        if not 1 <= len(self.paths()) <= MAX_FILES:
            raise SettingError("files", f"must name from 1 to {MAX_FILES:,} files")
        if self.env is not None and key_of(str(self.env)) == key_of(str(self.target)):
            raise SettingError("env", "is the target too; name the column of the site, or give one file for each")
        if self.threshold is not None and self.task == "regression":
            raise SettingError("threshold", "makes two classes, so the task cannot be regression")
        if self.period is not None and self.env is None:
            raise SettingError("period", "needs --env, the column of the dates")
        check_range("min_env_rows", self.min_env_rows, MIN_ROWS, MAX_ROWS)

    def paths(self) -> list[str]:
        return listed(self.files)

    def label_names(self) -> list[str]:
        return [str(name) for name in (self.target, self.env, self.group) if name is not None]

    def read_labels(
        self, files: Sequence[TableValues], as_text: bool = False
    ) -> tuple[dict[str, Any], NDArray[np.bool_]]:
        """The fields of a `Sample`, and which of the rows it has: those with a target and an environment."""
        problems = Problems()
        for file in files:
            for name in self.label_names():
                with problems.noting():
                    file.table.require(name)
        problems.check()
        kept, fields = np.ones(len(_owners(files)), bool), dict[str, Any](notes=[])
        with problems.noting():
            fields["labels"], fields["target"] = self._target(files, as_text, kept=None)
            kept = ~fields["labels"].is_missing
        if left_out := int((~kept).sum()):
            fields["notes"] += [
                f"{left_out:,} row{' has' if left_out == 1 else 's have'} no target, and cannot be used"
            ]
        with_target = kept.copy()
        with problems.noting():
            fields |= self._environments(files, kept, fields["notes"], problems)
            kept[with_target] = ~fields["environments"].is_missing
            fields["environments"] = fields["environments"].take(kept[with_target])
        if self.group is not None:
            column = read_column(files, key_of(str(self.group)), "category", NO_ENVIRONMENT)
            with problems.noting():
                _refuse_gaps(files, column, kept, "group; fill it in, or remove the row")
            fields["attributes"] = column.take(kept)
        problems.check()
        if (kept != with_target).any():  # A class may have gone with the rows.
            fields["labels"], fields["target"] = self._target(files, as_text, kept)
        fields["labels"], target = fields["labels"].take(kept), fields["target"]
        if "dates" in fields:
            fields["dates"] = fields["dates"][kept]
        if len(target.classes) > 2 and target.is_numeric and self.task is None:
            fields["notes"] += [
                f"the numbers of {target.name} are taken as classes; see --threshold and --task regression"
            ]
        return fields, kept

    def _target(
        self, files: Sequence[TableValues], as_text: bool, kept: NDArray[np.bool_] | None
    ) -> tuple[Column, Target]:
        key = key_of(str(self.target))
        return read_target(files, key, self.threshold, self.task, as_text, self.merge_labels, kept)

    def _environments(
        self, files: Sequence[TableValues], kept: NDArray[np.bool_], notes: list[str], problems: Problems
    ) -> dict[str, Any]:
        """`environments` of the `kept` rows, missing in those to leave out, and the `dates` of all rows."""
        fields: dict[str, Any] = {}
        if self.env is None:
            column = Column("file", "category", _owners(files), environment_names(self.paths()))
        elif self.period:
            dates = read_calendar_dates(files, key_of(str(self.env)))
            refuse_placeholders(dates.take(kept))
            dates = replace(dates, values=np.where(kept, dates.values, np.nan))
            column, fields["dates"] = group_by_period(dates, self.period), dates.values
        else:
            column = read_column(files, key_of(str(self.env)), "category", NO_ENVIRONMENT)
            column = merge_lookalikes(column) if self.merge_labels else column
            notes += [
                f"{quoted(name)} in {quoted(column.name)} is taken as an environment's name; if it means none, give "
                f"--missing {as_argument([f'{column.name}={name}'])} --small-envs drop"
                for name in column.levels
                if key_of(name) in MISSING_NUMBER | {"unknown"}
            ]
        if self.small_envs is None or (self.period and self.small_envs == "pool"):
            with problems.noting():
                _refuse_gaps(files, column, kept, "environment; fill it in, or give --small-envs drop")
        least = self.min_env_rows
        fields["environments"], done = settle_small(column.take(kept), least, self.small_envs, bool(self.period))
        notes += done
        return fields


def _refuse_gaps(files: Sequence[TableValues], column: Column, kept: NDArray[np.bool_], lack: str) -> None:
    if (is_lost := column.is_missing & kept).any():
        owners, row = _owners(files), int(is_lost.argmax())
        place = files[owners[row]].table.where(row - int((owners < owners[row]).sum()), key_of(column.name))
        count = int(is_lost.sum())
        raise InputError(f"{place}: the row{f', like {count - 1:,} more,' * (count > 1)} has no {lack}")


def _owners(files: Sequence[TableValues]) -> Rows:
    return np.repeat(np.arange(len(files)), [len(file.table.lines) for file in files])

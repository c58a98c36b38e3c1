"""A run's Parquet tables as the source of its records, where the store is gone or has too many files to read."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shiftsweep.errors import InputError
from shiftsweep.results.migrations.folders import Json, Kind, migrate
from shiftsweep.results.report.tables.parquet import RECORD_COLUMNS, RUN_KEY, SEAL_KEY, VERSION_KEY
from shiftsweep.results.report.tables.schemas import RIDGES
from shiftsweep.results.store.attachments import Attachments, parse_attachments
from shiftsweep.results.store.curves import NO_CURVES
from shiftsweep.results.store.envelope import DamagedError, unseal, version_of
from shiftsweep.results.store.places import PathOrUri, local_copy
from shiftsweep.results.store.records import Proposal, TrialRecord
from shiftsweep.results.store.remote.errors import StorageError
from shiftsweep.results.store.store import PlanFile, Store, parse_plan, parse_record

_JSON_COLUMNS = ("plan", "search", "timeline", "unused_settings")
_RIDE_COLUMNS = RIDGES.keys() - {"trial_id", "method", "seed"}
_NO_CURVES = NO_CURVES.as_json()


class StoredTables(Store):
    """Rows are put together into the records that they were made from. The rest of reading is that of any store."""

    def exists(self) -> bool:
        return (self.run_folder / "trials.parquet").is_file()

    def read_provenance(self) -> list[dict[str, Any]]:
        return list(self._run["provenance"])

    def _read_plan_file(self) -> PlanFile:
        with self._error_context("trials"):
            attachments = Attachments(**parse_attachments(self._run["attachments"]))
            return PlanFile(parse_plan(self._run["plan"], self.conversions), attachments)

    def _read_all(self, folder: str, kind: Kind) -> Iterator[Any]:
        if folder == "results":
            yield from self._results()
        elif kind == "pick":
            yield from (
                (name, *selected) for name, by_rule in self._run["picks"].items() for selected in by_rule.values()
            )
        elif kind == "proposal":
            yield from self._proposals[folder.removeprefix("studies/")]

    @cached_property
    def _trials(self) -> pa.Table:
        with self._error_context("trials") as path:
            return _read(path)

    @cached_property
    def _run(self) -> Json:
        with self._error_context("trials") as path:
            return unseal(self._trials.schema.metadata[RUN_KEY], "run", dict, path)

    @cached_property
    def _proposals(self) -> dict[str, list[Proposal]]:
        by_study = defaultdict(list)
        with self._error_context("proposals") as path:
            table = _read(path)
            for row in table.select(["study_id", "proposal"]).to_pylist():
                proposal = migrate("proposal", json.loads(row["proposal"]), _version_of(table))
                by_study[row["study_id"]].append(Proposal(**proposal))
        return by_study

    def _results(self) -> Iterator[TrialRecord]:
        with self._error_context("metrics") as path:
            metrics = _read(path, read_dictionary=["trial_id", "split", "env", "metric"]).to_pandas()
            curves, logs = (_split_curves(metrics[(metrics["split"] == "log") == is_log]) for is_log in (False, True))
        with self._error_context("trials"):
            trials, stored = self._trials, {"trial_id", *_JSON_COLUMNS, *RECORD_COLUMNS}
            for row in trials.select([key for key in trials.column_names if key in stored]).to_pylist():
                name = row.pop("trial_id")
                row |= {key: text and json.loads(text) for key, text in row.items() if key in _JSON_COLUMNS}
                row |= {"curves": curves.get(name, _NO_CURVES), "log": logs.get(name, _NO_CURVES)}
                if search := row.pop("search"):
                    row |= {"search": search, "rides": [_ride(ride, search["metrics"]) for ride in self._rides[name]]}
                record = migrate("result", row, _version_of(trials))
                yield parse_record(record | {"timeline": record["timeline"] or []}, self.conversions)

    @cached_property
    def _rides(self) -> dict[str, list[Json]]:
        by_trial = defaultdict(list)
        with self._error_context("ridges") as path:
            for row in _read(path).to_pylist():
                by_trial[row["trial_id"]].append(row)
        return by_trial

    @contextmanager
    def _error_context(self, name: str) -> Iterator[PathOrUri]:
        """The path of that table, which any fault in the block then names."""
        path = self.run_folder / f"{name}.parquet"
        try:
            yield path
        except (InputError, StorageError):
            raise
        except FileNotFoundError as error:
            raise InputError(f"{path}: missing") from error
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
            raise InputError(f"{path}: damaged, or not written by shiftsweep ({error})") from error


def _read(path: PathOrUri, **options: Any) -> pa.Table:
    with local_copy(path) as copy:
        table = pq.read_table(copy, page_checksum_verification=True, **options)
    if version_of(table.schema.metadata.get(SEAL_KEY, b"{}"), path) != _version_of(table):
        raise DamagedError("its format version does not match its checksum")
    return table


def _version_of(table: pa.Table) -> int:
    return int(table.schema.metadata[VERSION_KEY])


def _ride(row: Json, metrics: list[str]) -> Json:
    ride = {key: value for key, value in row.items() if key in _RIDE_COLUMNS}
    ride |= {key: math.nan for key, value in ride.items() if value is None and RIDGES[key].kind == pa.float64()}
    return ride | {"metrics": {name: row[name] for name in metrics}}


def _split_curves(frame: pd.DataFrame) -> dict[str, Json]:
    numbers = frame.groupby(["split", "env", "metric"], observed=True, sort=False).ngroup().to_numpy()
    _, first_rows = np.unique(numbers, return_index=True)
    keys = list(frame.iloc[first_rows][["split", "env", "metric"]].itertuples(index=False, name=None))
    steps, values = frame["step"].to_numpy(), frame["value"].to_numpy()
    curves = {}
    for name, rows in frame.groupby("trial_id", observed=True).indices.items():
        own_steps = np.unique(steps[rows])
        shape = (len(own_steps), -1)
        own_keys = tuple(keys[number] for number in numbers[rows].reshape(shape)[0])
        curves[str(name)] = {"steps": own_steps.tolist(), "keys": own_keys, "values": values[rows].reshape(shape)}
    return curves

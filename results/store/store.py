"""The log of a run: one small file for each fact, written once and atomically.

Workers write to it without coordination, and a reader never sees half a file. The Parquet tables
and the report are derived from it.
"""

import json
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, fields, replace
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from shiftsweep.errors import InputError, SweepError, scrub
from shiftsweep.results.migrations.configurations import plan_to_2, proposal_to_2, trial_plan_to_2
from shiftsweep.results.migrations.conversions import Conversions, convert
from shiftsweep.results.store.config import RidgeConfig
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.files import PARTIAL_SUFFIX, write_atomically
from shiftsweep.results.store.outages import trying_once
from shiftsweep.results.store.places import Place, RemotePath, remove_folder
from shiftsweep.results.store.records import (
    FORMAT_VERSION,
    Contents,
    Heartbeat,
    Plan,
    Proposal,
    TrialPlan,
    TrialRecord,
    check_format,
)
from shiftsweep.results.store.trial_names import TrialNames

Parsed = TypeVar("Parsed")

_REQUESTS_AT_ONCE = 16
# Names with a leading dot are the shadow files that macOS adds to copies and archives.
_DOCUMENTS = "[!.]*.json"
_PICK = itemgetter("trial_id", "row", "merit")
_DAMAGE = (ValueError, KeyError, TypeError, RecursionError)


class Checkpoint(NamedTuple):
    """`seconds` is the training time behind it."""

    step: int
    path: Place
    seconds: float


class Spending(NamedTuple):
    """Over all the runs of a folder."""

    hours: float
    gpu_hours: float


class Store:
    def __init__(self, run_folder: Place) -> None:
        self.run_folder = run_folder
        self.root = run_folder / "store"
        self.warnings: list[str] = []
        # Those of the plans that it has read or been given. They apply to every configuration that it reads.
        self.conversions: Conversions = {}
        # Set when another driver has taken over the folder that `claim` gave this one.
        self.lease_lost = threading.Event()

    def exists(self) -> bool:
        try:
            return (self.root / "plan.json").is_file()
        except OSError as error:
            raise InputError(f"{self.run_folder}: cannot be read ({error.strerror})") from error

    def read(self) -> Contents:
        plan = self.read_plan()
        if plan is None:
            raise InputError(f"{self.root / 'plan.json'}: damaged; run the sweep again to rebuild it")
        return self.read_under(plan)

    def read_under(self, plan: Plan) -> Contents:
        """Everything stored, seen through `plan`."""
        self.conversions |= plan.conversions
        records = _at_the_plans_paths(self.read_records(), plan)
        if plan.rule_code:
            for name, row, merit in self._read_all(f"picks/{plan.rule_id}", _PICK):
                if name in records:
                    records[name].picks[plan.rule] = row, merit
        studies = {study.study_id for cell in plan.cells for study in cell.studies}
        proposals = {study: self.read_proposals(study) for study in sorted(studies)}
        unfinished, running = (self._read_beside(folder, records) for folder in ("unfinished", "running"))
        return Contents(plan, records, proposals, self.read_provenance(), self.warnings, unfinished, running)

    def read_plan(self) -> Plan | None:
        def parse(data: Any) -> Plan:
            check_format(data["format_version"], self.run_folder)
            return parse_plan(data, self.conversions)

        return self._read(self.root / "plan.json", parse)

    def write_plan(self, plan: Plan) -> None:
        self._write("plan.json", {"format_version": FORMAT_VERSION, **asdict(plan)})

    def read_provenance(self) -> list[dict[str, Any]]:
        return self._read(self.run_folder / "provenance.json", lambda data: list(data["runs"])) or []

    def add_provenance(self, entry: dict[str, Any]) -> None:
        document = {"format_version": FORMAT_VERSION, "runs": [*self.read_provenance(), entry]}
        write_atomically(self.run_folder / "provenance.json", json.dumps(document, indent=2) + "\n")

    def write_trial_plan(self, plan: TrialPlan) -> None:
        self._write(f"planned/{plan.trial_id}.json", plan.as_json())

    def read_trial_plans(self, prefix: str) -> list[TrialPlan]:
        """Of the started trials whose ids begin so."""
        paths = [path for path in self._list("planned", _DOCUMENTS) if path.name.startswith(prefix)]
        return [plan for plan in self._read_each(paths, self._parse_trial_plan) if plan]

    def read_names(self, contents: Contents) -> TrialNames:
        """Of the trials in `contents`, and of those that have started and left no record."""
        unended = [
            path
            for path in self._list("planned", _DOCUMENTS)
            if path.name.removesuffix(".json") not in contents.records
        ]
        started = [plan for plan in self._read_each(unended, self._parse_trial_plan) if plan]
        return TrialNames(contents.records.values(), [*started, *(r.plan for r in contents.unfinished.values())])

    def read_records(self) -> dict[str, TrialRecord]:
        return {record.plan.trial_id: record for record in self._read_all("results", self._parse_record)}

    def read_record(self, trial_id: str) -> TrialRecord | None:
        return self._read(self.root / "results" / f"{trial_id}.json", self._parse_record)

    def write_record(self, record: TrialRecord, is_final: bool = True) -> None:
        name = f"{record.plan.trial_id}.json"
        write_atomically(self.root / ("results" if is_final else "unfinished") / name, record_as_json(record))
        if is_final and isinstance(record.plan.config, RidgeConfig):
            _discard(self.root / "unfinished" / name)

    def write_running(self, record: TrialRecord) -> None:
        """It is only for those who watch, so a fault is no reason to wait or to stop."""
        with trying_once(), suppress(SweepError):
            write_atomically(self.root / "running" / f"{record.plan.trial_id}.json", record_as_json(record))

    def read_running(self, trial_id: str) -> TrialRecord | None:
        return self._read(self.root / "running" / f"{trial_id}.json", self._parse_record)

    def forget_running(self, trial_id: str | None = None) -> None:
        """Of one trial, or of all."""
        with trying_once():
            if trial_id:
                _discard(self.root / "running" / f"{trial_id}.json")
            else:
                remove_folder(self.root / "running")

    def read_heartbeat(self) -> Heartbeat | None:
        return self._read(self.root / "heartbeat.json", lambda data: Heartbeat(**data))

    def write_heartbeat(self, heartbeat: Heartbeat) -> None:
        with trying_once(), suppress(SweepError):
            self._write("heartbeat.json", asdict(heartbeat))

    def count_records(self) -> int:
        return len(self._list("results", _DOCUMENTS))

    def read_tracked(self, tracker_id: str) -> set[str]:
        """The trials that a tracker has been given."""
        return {path.name for path in self._list(f"tracked/{tracker_id}", "[!.]*")}

    def write_tracked(self, tracker_id: str, trial_id: str) -> None:
        write_atomically(self.root / "tracked" / tracker_id / trial_id, "")

    def write_pick(self, plan: Plan, trial_id: str, row: int, merit: float) -> None:
        """What the plan's rule, a user's own, made of a trial."""
        self._write(f"picks/{plan.rule_id}/{trial_id}.json", {"trial_id": trial_id, "row": row, "merit": merit})

    def forget_record(self, trial_id: str) -> None:
        _discard(self.root / "results" / f"{trial_id}.json")

    def read_proposals(self, study_id: str) -> dict[int, Proposal]:
        return {item.number: item for item in self._read_all(f"studies/{study_id}", parse_proposal)}

    def write_proposal(self, study_id: str, proposal: Proposal) -> None:
        self._write(f"studies/{study_id}/{proposal.number}.json", proposal.as_json())

    def forget_proposal(self, study_id: str, number: int) -> None:
        _discard(self.root / "studies" / study_id / f"{number}.json")

    def read_spending(self) -> Spending:
        return self._read(self.root / "spent.json", lambda data: Spending(*map(float, data))) or Spending(0.0, 0.0)

    def write_spending(self, spending: Spending) -> None:
        self._write("spent.json", spending)

    def read_file_digests(self, data_digest: str) -> dict[str, str] | None:
        """Of each of the user's files behind that data. Earlier releases stored none."""
        return self._read(self.root / "data" / f"{data_digest}.json", dict)

    def write_file_digests(self, data_digest: str, digests: dict[str, str]) -> None:
        self._write(f"data/{data_digest}.json", digests)

    def checkpoints(self, trial_id: str) -> list[Checkpoint]:
        """Newest first."""
        found = []
        for path in self._list(f"checkpoints/{trial_id}", "*-*ms.ckpt"):
            step, _, milliseconds = path.name.removesuffix("ms.ckpt").partition("-")
            if step.isdecimal() and milliseconds.isdecimal():
                found.append(Checkpoint(int(step), path, int(milliseconds) / 1000))
        return sorted(found, reverse=True)

    def write_checkpoint(self, trial_id: str, step: int, seconds: float, state: bytes) -> None:
        name = f"{step}-{round(seconds * 1000)}ms.ckpt"
        write_atomically(self.root / "checkpoints" / trial_id / name, state)

    def selected_path(self, trial_id: str) -> Place:
        """The checkpoint at the step that the sweep's rule picks. Only some trials have one."""
        return self.root / "checkpoints" / trial_id / "selected.ckpt"

    def trim_checkpoints(self, trial_id: str, keep: int) -> None:
        if keep == 0:
            remove_folder(self.root / "checkpoints" / trial_id)
            return
        for checkpoint in self.checkpoints(trial_id)[keep:]:
            _discard(checkpoint.path)

    def warm_up_path(self, name: str) -> Place:
        return self.root / "warm-ups" / f"{name}.ckpt"

    def remove_warm_ups(self) -> None:
        remove_folder(self.root / "warm-ups")

    def remove_partial_files(self) -> None:
        """Clear what a killed writer left. Only the holder of the folder's lock may call this."""
        if isinstance(self.run_folder, RemotePath):
            self.run_folder.remove_partial_files()
        if isinstance(self.root, RemotePath) or isinstance(self.run_folder, RemotePath):
            return
        pattern = f".*{PARTIAL_SUFFIX}"
        for path in [
            *self.root.rglob(pattern),
            *self.run_folder.glob(pattern),
            *self.run_folder.glob(f"ridges/*/{pattern}"),
        ]:
            path.unlink(missing_ok=True)

    def _parse_trial_plan(self, data: Any) -> TrialPlan:
        return parse_trial_plan(data, self.conversions)

    def _parse_record(self, data: Any) -> TrialRecord:
        return parse_record(data, self.conversions)

    def _write(self, name: str, data: Any) -> None:
        write_atomically(self.root / name, json.dumps(data))

    def _read_beside(self, folder: str, records: dict[str, TrialRecord]) -> dict[str, TrialRecord]:
        found = ((record.plan.trial_id, record) for record in self._read_all(folder, self._parse_record))
        return {name: replace(record, status="running") for name, record in found if name not in records}

    def _read_all(self, folder: str, parse: Callable[[Any], Parsed]) -> Iterator[Parsed]:
        paths = sorted(self._list(folder, _DOCUMENTS), key=lambda path: path.name)
        return (parsed for parsed in self._read_each(paths, parse) if parsed is not None)

    def _read_each(self, paths: list[Place], parse: Callable[[Any], Parsed]) -> Iterator[Parsed | None]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            each = pool.map if isinstance(self.root, RemotePath) else map
            yield from each(lambda path: self._read(path, parse), paths)

    def _list(self, folder: str, pattern: str) -> list[Place]:
        try:
            return list((self.root / folder).glob(pattern))
        except OSError as error:
            raise SweepError(f"cannot read {self.root / folder}: {error.strerror}") from error

    def _read(self, path: Place, parse: Callable[[Any], Parsed]) -> Parsed | None:
        try:
            return parse(json.loads(path.read_bytes()))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror})") from error
        except InputError:
            raise
        except _DAMAGE:
            warning = f"{path} is damaged and counts as missing"
            if warning not in self.warnings:
                self.warnings.append(warning)
            return None


def _discard(path: Place) -> None:
    with suppress(OSError):
        path.unlink(missing_ok=True)


def record_as_json(record: TrialRecord) -> str:
    data = {item.name: getattr(record, item.name) for item in fields(record) if item.name != "picks"}
    data |= {key: data[key] and scrub(data[key]) for key in ("error", "traceback", "last_output")}
    return json.dumps(
        data | {"plan": record.plan.as_json(), "curves": record.curves.as_json(), "log": record.log.as_json()}
    )


def parse_plan(data: Any, conversions: Conversions) -> Plan:
    """`conversions` gains the plan's own."""
    data = data if "defaults" in data else plan_to_2(data)
    conversions |= data["conversions"] | conversions
    cells = [cell | {"config": convert(cell["config"], conversions)} for cell in data["cells"]]
    return Plan.from_json(data | {"cells": cells})


def parse_trial_plan(data: Any, conversions: Conversions) -> TrialPlan:
    data = data if "stored_id" in data else trial_plan_to_2(data)
    return TrialPlan.from_json(data | {"config": convert(data["config"], conversions)})


def parse_record(data: Any, conversions: Conversions | None = None) -> TrialRecord:
    curves = {key: Curves.from_json(data[key]) for key in ("curves", "log") if key in data}
    return TrialRecord(**data | {"plan": parse_trial_plan(data["plan"], conversions or {})} | curves)


def parse_proposal(data: Any) -> Proposal:
    return Proposal(**(proposal_to_2(data) if "config_id" in data else data))


def _at_the_plans_paths(records: dict[str, TrialRecord], plan: Plan) -> dict[str, TrialRecord]:
    """The same data may have been somewhere else when a trial ran."""
    latest = {cell.config.source.digest: cell.config for cell in plan.cells if cell.config.source.paths}
    for name, record in records.items():
        stored = record.plan.config
        if (config := stored.with_paths_of(latest.get(stored.source.digest, stored))) is not stored:
            records[name] = replace(record, plan=replace(record.plan, config=config))
    return records

"""The log of a run: one small file for each fact, written once and atomically.

Workers write to it without coordination, and a reader never sees half a file. The Parquet tables
and the report are derived from it.
"""

import fnmatch
import json
import os
import threading
from collections import ChainMap
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from shiftsweep.errors import InputError, SweepError, scrub
from shiftsweep.results.migrations.conversions import Conversions, convert
from shiftsweep.results.migrations.folders import Json, Kind, without_tree_predictions
from shiftsweep.results.store.attachments import Attachments, parse_attachments
from shiftsweep.results.store.config import RidgeConfig
from shiftsweep.results.store.curves import NO_CURVES, Curves
from shiftsweep.results.store.envelope import DamagedError, is_current, seal, unseal
from shiftsweep.results.store.files import PARTIAL_SUFFIX, read_if_present, write_atomically
from shiftsweep.results.store.places import PathOrUri, RemotePath, files_under, remove_folder
from shiftsweep.results.store.records import (
    Contents,
    Heartbeat,
    Plan,
    Proposal,
    RidgeRecord,
    TrialNames,
    TrialPlan,
    TrialRecord,
)
from shiftsweep.results.store.remote.outages import trying_once

_REQUESTS_AT_ONCE = 16
# Names with a leading dot are the shadow files that macOS adds to copies and archives.
_DOCUMENTS = "[!.]*.json"
# The kind of the records under each folder of the store.
_KINDS: dict[str, Kind] = {
    "attachments": "attachment",
    "planned": "planned",
    "results": "result",
    "unfinished": "result",
    "studies": "proposal",
    "picks": "pick",
    "data": "file_digests",
}
# The kinds that have a say in which trial is best.
_DECIDING = ("attachment", "result", "proposal", "pick")


class PlanFile(NamedTuple):
    """`attachments` are those that a migration has taken out of the plan, and that have no files yet."""

    plan: Plan
    attachments: Attachments | None


class Checkpoint(NamedTuple):
    """`seconds` is the training time behind it."""

    step: int
    path: PathOrUri
    seconds: float


class Spending(NamedTuple):
    """Over all the runs of a folder."""

    hours: float
    gpu_hours: float


class Store:
    def __init__(self, run_folder: PathOrUri) -> None:
        self.run_folder = run_folder
        self.root = run_folder / "store"
        self.warnings: list[str] = []
        self.damaged: list[str] = []
        # Those of the plans that it has read or been given. They apply to every configuration that it reads.
        self.conversions: Conversions = {}
        self._parsers = _parsers(self.conversions)
        # Set when another driver has taken over the folder that `claim` gave this one.
        self.lease_lost = threading.Event()

    def exists(self) -> bool:
        try:
            return (self.root / "plan.json").is_file()
        except OSError as error:
            raise InputError(f"{self.run_folder}: cannot be read ({error.strerror})") from error

    def read(self) -> Contents:
        stored = self._read_plan_file()
        if stored is None:
            raise InputError(f"{self.root / 'plan.json'}: damaged; run the sweep again to rebuild it")
        return replace(self.read_under(stored.plan), attachments=stored.attachments or self.read_attachments())

    def read_under(self, plan: Plan) -> Contents:
        """Everything stored but the attachments, seen through `plan`."""
        self.conversions |= plan.conversions
        records = _at_the_plans_paths(self.read_records(), plan)
        if plan.rule_code:
            for name, row, objective_value in self._read_all(f"picks/{plan.rule_id}", "pick"):
                if name in records:
                    records[name].selected_steps[plan.rule] = row, objective_value
        studies = {study.study_id for cell in plan.cells for study in cell.studies}
        proposals = {study: self.read_proposals(study) for study in sorted(studies)}
        unfinished, running = (self._read_beside(folder, records) for folder in ("unfinished", "running"))
        provenance = self.read_provenance()
        return Contents(plan, records, proposals, provenance, self.warnings, unfinished, running, damaged=self.damaged)

    def read_plan(self) -> Plan | None:
        stored = self._read_plan_file()
        return stored.plan if stored else None

    def recover_plan(self) -> Plan | None:
        """From its copy if it is damaged, since no spec can give its frozen defaults again."""
        stored = self._read_plan_file() or self._read(self.root / "plan-copy.json", "plan")
        return stored.plan if stored else None

    def write_plan(self, plan: Plan) -> None:
        """The attachments go first, so that a kill cannot leave one beside a plan that it does not belong to."""
        self.forget_attachments()
        self._write("plan.json", record := asdict(plan))
        self._write("plan-copy.json", record)

    def read_attachments(self) -> Attachments:
        return Attachments(**ChainMap(*self._read_all("attachments", "attachment")))

    def attach(self, attachments: Attachments) -> None:
        """Those that it lacks stay as they are."""
        for name, value in attachments.as_json().items():
            self._write(f"attachments/{name}.json", {name: value})

    def forget_attachments(self) -> None:
        remove_folder(self.root / "attachments")

    def read_provenance(self) -> list[dict[str, Any]]:
        return self._read(self.run_folder / "provenance.json", "provenance") or []

    def add_provenance(self, entry: dict[str, Any]) -> None:
        write_atomically(
            self.run_folder / "provenance.json", seal({"runs": [*self.read_provenance(), entry]}, indent=2)
        )

    def write_trial_plan(self, plan: TrialPlan) -> None:
        self._write(f"planned/{plan.trial_id}.json", plan.as_json())

    def read_trial_plans(self, prefix: str) -> list[TrialPlan]:
        """Of the started trials whose ids begin so."""
        names = [name for name in self._names("planned") if name.startswith(prefix)]
        return list(self._read_named("planned", names, "planned").values())

    def read_started(self, contents: Contents) -> dict[str, TrialRecord]:
        """A record with no rows for each trial that has been started, and has no result in `contents`."""
        unended = [name for name in self._names("planned") if name.removesuffix(".json") not in contents.records]
        plans = self._read_named("planned", unended, "planned").values()
        return {plan.trial_id: TrialRecord(plan, "running", NO_CURVES) for plan in plans}

    def read_names(self, contents: Contents) -> TrialNames:
        """Of the trials in `contents`, and of those that have started and left no record."""
        unended = [*self.read_started(contents).values(), *contents.unfinished.values()]
        return TrialNames(contents.records.values(), [record.plan for record in unended])

    def read_records(self) -> dict[str, TrialRecord]:
        return {record.plan.trial_id: record for record in self._read_all("results", "result")}

    def read_record(self, trial_id: str) -> TrialRecord | None:
        record: TrialRecord | None = self._read(self.root / "results" / f"{trial_id}.json", "result")
        return record

    def write_record(self, record: TrialRecord, is_final: bool = True) -> None:
        name = f"{record.plan.trial_id}.json"
        self._write(f"results/{name}" if is_final else f"unfinished/{name}", _record_as_dict(record))
        if is_final and isinstance(record.plan.config, RidgeConfig):
            _discard(self.root / "unfinished" / name)

    def write_running(self, record: TrialRecord) -> None:
        """It is only for those who watch, so a fault is no reason to wait or to stop."""
        with trying_once(), suppress(SweepError):
            self._write(f"running/{record.plan.trial_id}.json", _record_as_dict(record))

    def read_running(self, trial_id: str) -> TrialRecord | None:
        record: TrialRecord | None = self._read(self.root / "running" / f"{trial_id}.json", "result")
        return record

    def read_all_running(self) -> list[TrialRecord]:
        return list(self._read_beside("running", {}).values())

    def forget_running(self, trial_id: str | None = None) -> None:
        """Of one trial, or of all."""
        with trying_once():
            if trial_id:
                _discard(self.root / "running" / f"{trial_id}.json")
            else:
                remove_folder(self.root / "running")

    def read_heartbeat(self) -> Heartbeat | None:
        heartbeat: Heartbeat | None = self._read(self.root / "heartbeat.json", "heartbeat")
        return heartbeat

    def write_heartbeat(self, heartbeat: Heartbeat) -> None:
        with trying_once(), suppress(SweepError):
            self._write("heartbeat.json", asdict(heartbeat))

    def count_records(self) -> int:
        return len(self._names("results"))

    def read_tracked(self, tracker_id: str) -> set[str]:
        """The trials that a tracker has been given."""
        return {path.name for path in self._list(f"tracked/{tracker_id}", "[!.]*")}

    def write_tracked(self, tracker_id: str, trial_id: str) -> None:
        write_atomically(self.root / "tracked" / tracker_id / trial_id, "")

    def write_selection(self, plan: Plan, trial_id: str, row: int, objective_value: float) -> None:
        """What the plan's rule, a user's own, made of a trial."""
        self._write(
            f"picks/{plan.rule_id}/{trial_id}.json", {"trial_id": trial_id, "row": row, "merit": objective_value}
        )

    def forget_record(self, trial_id: str) -> None:
        _discard(self.root / "results" / f"{trial_id}.json")

    def read_proposals(self, study_id: str) -> dict[int, Proposal]:
        return {item.number: item for item in self._read_all(f"studies/{study_id}", "proposal")}

    def write_proposal(self, study_id: str, proposal: Proposal) -> None:
        self._write(f"studies/{study_id}/{proposal.number}.json", asdict(proposal))

    def forget_proposal(self, study_id: str, number: int) -> None:
        _discard(self.root / "studies" / study_id / f"{number}.json")

    def read_spending(self) -> Spending:
        return self._read(self.root / "spent.json", "spending") or Spending(0.0, 0.0)

    def write_spending(self, spending: Spending) -> None:
        self._write("spent.json", spending._asdict())

    def read_file_digests(self, data_digest: str) -> dict[str, str] | None:
        """Of each of the user's files behind that data."""
        digests: dict[str, str] | None = self._read(self.root / "data" / f"{data_digest}.json", "file_digests")
        return digests

    def write_file_digests(self, data_digest: str, digests: dict[str, str]) -> None:
        self._write(f"data/{data_digest}.json", {"files": digests})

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

    def selected_path(self, trial_id: str) -> PathOrUri:
        """The checkpoint at the step that the sweep's rule picks. Only some trials have one."""
        return self.root / "checkpoints" / trial_id / "selected.ckpt"

    def trim_checkpoints(self, trial_id: str, keep: int) -> None:
        if keep == 0:
            remove_folder(self.root / "checkpoints" / trial_id)
            return
        for checkpoint in self.checkpoints(trial_id)[keep:]:
            _discard(checkpoint.path)

    def shared_checkpoint_path(self, name: str) -> PathOrUri:
        return self.root / "warm-ups" / f"{name}.ckpt"

    def remove_shared_checkpoints(self) -> None:
        remove_folder(self.root / "warm-ups")

    def remove_partial_files(self) -> None:
        """Clear what a killed writer left. Only the holder of the folder's lock may call this."""
        if isinstance(self.run_folder, RemotePath):
            self.run_folder.remove_partial_files()
            return
        for folder in ("store/**", ".", "ridges/*"):
            for path in list(self.run_folder.glob(f"{folder}/.*{PARTIAL_SUFFIX}")):
                path.unlink(missing_ok=True)

    def refuse_newer_format(self) -> None:
        """Before a driver changes anything. The others speak for a newer folder whose plan is damaged."""
        self.read_plan()
        self.read_attachments()
        self.read_provenance()
        self.read_heartbeat()

    def upgrade(self) -> None:
        """Rewrite an outdated folder's records in today's format. Only the holder of the folder's lock may call this.

        The plan goes before the trials, so that older releases refuse the folder from then on. The folder can be read
        at any moment, and after a kill the marker tells the next driver to go on.
        """
        marker, content = self.root / "upgrading", read_if_present(self.root / "plan.json")
        if content and not is_current(content) and (stored := self._read_plan_file()):
            write_atomically(marker, "")
            if stored.attachments:
                self.forget_attachments()
                self.attach(stored.attachments)
            self._write("plan.json", asdict(stored.plan))
        if not marker.is_file():
            return
        records = {path: kind for name, kind in _KINDS.items() for path in files_under(self.root / name).values()}
        records[self.run_folder / "provenance.json"] = "provenance"
        records[self.root / "spent.json"] = "spending"
        records[self.root / "heartbeat.json"] = "heartbeat"
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            list(pool.map(self._upgrade_record, records, records.values()))
        _discard(marker)

    def _upgrade_record(self, path: PathOrUri, kind: Kind) -> None:
        """One that cannot be parsed stays as it is, since a checksum would vouch for it."""
        content = read_if_present(path) if fnmatch.fnmatchcase(path.name, _DOCUMENTS) else None
        if content and not is_current(content) and self._parse(content, kind, path) is not None:
            write_atomically(path, unseal(content, kind, seal, path))

    def _read_plan_file(self) -> PlanFile | None:
        stored: PlanFile | None = self._read(self.root / "plan.json", "plan")
        return stored

    def _write(self, name: str, record: Json) -> None:
        write_atomically(self.root / name, seal(record))

    def _read_beside(self, folder: str, records: dict[str, TrialRecord]) -> dict[str, TrialRecord]:
        found = ((record.plan.trial_id, record) for record in self._read_all(folder, "result"))
        return {name: replace(record, status="running") for name, record in found if name not in records}

    def _read_all(self, folder: str, kind: Kind) -> Iterable[Any]:
        return self._read_named(folder, self._names(folder), kind).values()

    def _read_named(self, folder: str, names: list[str], kind: Kind) -> dict[str, Any]:
        """Without those that are missing or damaged."""
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            each = pool.map if isinstance(self.root, RemotePath) else map
            parsed = each(lambda name: self._read(self.root / folder / name, kind), names)
            return {name: item for name, item in zip(names, parsed, strict=True) if item is not None}

    def _names(self, folder: str) -> list[str]:
        """Of the records in a folder, sorted."""
        if isinstance(path := self.root / folder, Path):
            with suppress(OSError):  # Making thousands of `Path`s would be most of the live page's refresh.
                return sorted(fnmatch.filter(os.listdir(path), _DOCUMENTS))  # noqa: PTH208
        return sorted(path.name for path in self._list(folder, _DOCUMENTS))

    def _list(self, folder: str, pattern: str) -> list[PathOrUri]:
        try:
            return list((self.root / folder).glob(pattern))
        except OSError as error:
            raise SweepError(f"cannot read {self.root / folder}: {error.strerror}") from error

    def _read(self, path: PathOrUri, kind: Kind) -> Any:
        """What the kind's parser gives, or None if the record is missing or damaged."""
        content = read_if_present(path)
        return None if content is None else self._parse(content, kind, path)

    def _parse(self, content: bytes, kind: Kind, path: PathOrUri) -> Any:
        try:
            return unseal(content, kind, self._parsers[kind], path)
        except DamagedError:
            warning = f"{path} is damaged and counts as missing"
            if warning not in self.warnings:
                self.warnings.append(warning)
                if kind in _DECIDING:
                    self.damaged.append(str(path))
            return None


def _discard(path: PathOrUri) -> None:
    with suppress(OSError):
        path.unlink(missing_ok=True)


def record_as_json(record: TrialRecord) -> str:
    return json.dumps(_record_as_dict(record))


def _record_as_dict(record: TrialRecord) -> Json:
    data = {item.name: getattr(record, item.name) for item in fields(record) if item.name != "selected_steps"}
    data |= {key: data[key] and scrub(data[key]) for key in ("error", "traceback", "last_output")}
    return data | {"plan": record.plan.as_json(), "curves": record.curves.as_json(), "log": record.log.as_json()}


def parse_plan(data: Json, conversions: Conversions) -> Plan:
    """`conversions` gains the plan's own."""
    conversions |= data["conversions"] | conversions
    cells = [cell | {"config": convert(cell["config"], conversions)} for cell in data["cells"]]
    return Plan.from_json(data | {"cells": cells})


def parse_record(data: Json, conversions: Conversions | None = None) -> TrialRecord:
    data = without_tree_predictions(data)
    parsed: Json = {key: Curves.from_json(data[key]) for key in ("curves", "log")}
    parsed["plan"] = _parse_trial_plan(data["plan"], conversions or {})
    return (RidgeRecord if "rides" in data else TrialRecord)(**data | parsed)


def _parse_trial_plan(data: Json, conversions: Conversions) -> TrialPlan:
    return TrialPlan.from_json(data | {"config": convert(data["config"], conversions)})


def _parse_plan_file(data: Json, conversions: Conversions) -> PlanFile:
    attachments = Attachments(**parse_attachments(data.pop("attachments"))) if "attachments" in data else None
    return PlanFile(parse_plan(data, conversions), attachments)


def _parsers(conversions: Conversions) -> dict[Kind, Callable[[Json], object]]:
    return {
        "plan": lambda data: _parse_plan_file(data, conversions),
        "attachment": parse_attachments,
        "planned": lambda data: _parse_trial_plan(data, conversions),
        "result": lambda data: parse_record(data, conversions),
        "proposal": lambda data: Proposal(**data),
        "pick": lambda data: (_checked(data["trial_id"], str), _checked(data["row"], int), float(data["merit"])),
        "provenance": lambda data: [_checked(entry, dict) for entry in _checked(data["runs"], list)],
        "heartbeat": lambda data: Heartbeat(**data),
        "spending": lambda data: Spending(float(data["hours"]), float(data["gpu_hours"])),
        "file_digests": lambda data: _checked(data["files"], dict),
    }


def _checked(value: object, kind: type) -> Any:
    """Format 1 has no checksum, so any JSON may stand in a record's place."""
    if not isinstance(value, kind):
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value


def _at_the_plans_paths(records: dict[str, TrialRecord], plan: Plan) -> dict[str, TrialRecord]:
    """The same data may have been somewhere else when a trial ran."""
    latest = {cell.config.source.digest: cell.config for cell in plan.cells if cell.config.source.paths}
    for name, record in records.items():
        stored = record.plan.config
        if (config := stored.with_paths_of(latest.get(stored.source.digest, stored))) is not stored:
            records[name] = replace(record, plan=replace(record.plan, config=config))
    return records

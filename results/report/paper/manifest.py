"""manifest.yaml: what ran, on what, at what cost, and how to run it again."""

import shlex
from collections import defaultdict
from typing import Any

from shiftsweep.results.analysis.claims.budgets import describe_protocol, steps_taken
from shiftsweep.results.report.run import Run
from shiftsweep.results.store.files import dump_yaml
from shiftsweep.results.store.records import TrialRecord
from shiftsweep.results.store.store import Store

_HARDWARE = ("system", "cpu", "cores", "nodes", "gpus")
_MAX_FILES = 100
_INHERITED = (
    "The search learned from proposals that earlier specs made in this folder. "
    "In a new folder it starts without them, and may choose other settings."
)


def render_manifest(run: Run) -> str:
    plan, store = run.contents.plan, Store(run.folder)
    latest = run.contents.provenance[-1] if run.contents.provenance else {}
    again = f"runs/{plan.name}-again"
    reproduce = {
        "command": shlex.join(["shiftsweep", "run", str(run.folder.absolute() / "spec.yaml"), "--out", again]),
        "working_folder": latest.get("working_folder"),
    }
    if any(study.inherited for cell in plan.cells for study in cell.studies):
        reproduce["note"] = _INHERITED
    document = {
        "name": plan.name,
        "state": run.describe_progress(),
        "reproduce": reproduce,
        "protocol": f"Rule: {plan.rule}. {describe_protocol(run.cells)}",
        "data": _data(run, store),
        "your_code": _code(run),
        "compute": _compute(run, store),
        "runs": [_describe_run(entry) for entry in run.contents.provenance],
    }
    return dump_yaml({key: value for key, value in document.items() if value}, flow_style=False)


def _data(run: Run, store: Store) -> list[dict[str, Any]]:
    found: dict[str | None, dict[str, Any]] = {}
    for cell in run.contents.plan.cells:
        source = cell.config.source
        entry = found.setdefault(source.digest, {"name": source.name, "fingerprint": source.digest})
        for part in cell.config.sections.values():
            if backbone := part.settings.get("backbone_digest"):
                entry["backbone"] = backbone
    for digest, entry in found.items():
        if (files := store.read_file_digests(digest) if digest else None) and len(files) <= _MAX_FILES:
            entry["files"] = files
    return list(found.values())


def _code(run: Run) -> dict[str, str]:
    plan = run.contents.plan
    found = {plan.rule: plan.rule_code}
    for cell in plan.cells:
        found |= cell.config.user_code
    return {name: digest for name, digest in found.items() if digest}


def _compute(run: Run, store: Store) -> dict[str, Any]:
    def cost(records: list[TrialRecord]) -> dict[str, Any]:
        seconds = round(sum(record.seconds for record in records), 1)
        return {"trials": len(records), "steps": steps_taken(records), "trial_seconds": seconds}

    by_method: dict[str, list[TrialRecord]] = defaultdict(list)
    for record in run.current_records():
        by_method[record.plan.label].append(record)
    spent, records = store.read_spending(), list(run.contents.records.values())
    return {
        "hours": round(spent.hours, 4),
        "gpu_hours": round(spent.gpu_hours, 4),
        "devices": sorted({record.device for record in records if record.device}),
        "all_stored_trials": cost(records),
        "by_method": {label: cost(own) for label, own in by_method.items()},
    }


def _describe_run(entry: dict[str, Any]) -> dict[str, Any]:
    versions = {key: value for key, value in entry.items() if key not in (*_HARDWARE, "started", "working_folder")}
    hardware = {key: entry[key] for key in _HARDWARE if key in entry}
    return {"started": entry.get("started"), "versions": versions, "hardware": hardware}

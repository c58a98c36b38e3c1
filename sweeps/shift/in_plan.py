"""The findings on a sweep's table, which its plan keeps for the report."""

from dataclasses import asdict
from typing import Any

from shiftsweep.results.shift.findings import VERSION
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.records import Plan
from shiftsweep.sweeps.plan.planning import Sweep

_WITHOUT_EFFECT = ("files", "test_env", "val_share")


def has_table(plan: Plan) -> bool:
    """Without a card, the grid changes the rows or the columns, so there is no one table."""
    return plan.card is not None and plan.cells[0].config.source.name == "table"


def still_valid(earlier: Plan | None, plan: Plan) -> dict[str, Any] | None:
    stored = earlier.shift if earlier else None
    return stored if stored and stored.get("version") == VERSION and stored.get("data") == _data_id(plan) else None


def explain_table(sweep: Sweep) -> dict[str, Any] | None:
    """None if the table is too small."""
    from shiftsweep.sweeps.shift.analysis import analyse
    from shiftsweep.sweeps.shift.extract import TooLittleDataError

    table = sweep.resolver.create("data", sweep.plan.cells[0].config.source)
    try:
        findings = analyse(table.load(sweep.workplace.data_dir))
    except TooLittleDataError:
        return None
    return {"version": VERSION, "data": _data_id(sweep.plan), "findings": asdict(findings)}


def _data_id(plan: Plan) -> str:
    data = plan.cells[0].config.source
    return content_id([data.digest, data.settings | dict.fromkeys(_WITHOUT_EFFECT)])

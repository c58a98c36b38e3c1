"""The findings on a sweep's table, which its run folder keeps for the report."""

from dataclasses import asdict

from shiftsweep.results.analysis.shift.findings import VERSION
from shiftsweep.results.store.attachments import ShiftAnalysis
from shiftsweep.results.store.config import content_id
from shiftsweep.results.store.records import Plan
from shiftsweep.results.store.versions import version_of
from shiftsweep.sweeps.data import SPLIT_SETTINGS
from shiftsweep.sweeps.plan.planning import Sweep

_WITHOUT_EFFECT = ("files", *SPLIT_SETTINGS)


def has_table(sweep: Sweep) -> bool:
    """Without a card, the grid changes the rows or the columns, so there is no one table."""
    return sweep.attachments.card is not None and sweep.plan.cells[0].config.source.name == "table"


def still_valid(stored: ShiftAnalysis | None, sweep: Sweep) -> ShiftAnalysis | None:
    is_valid = stored and has_table(sweep) and (stored.version, stored.data_id) == (VERSION, _data_id(sweep.plan))
    return stored if is_valid else None


def explain_table(sweep: Sweep) -> ShiftAnalysis | None:
    """None if the table is too small."""
    from shiftsweep.sweeps.data.shift.analysis import analyse
    from shiftsweep.sweeps.data.shift.extract import TooLittleDataError

    table = sweep.resolver.create("data", sweep.plan.cells[0].config.source)
    try:
        findings = analyse(table.load(sweep.workplace.data_dir))
    except TooLittleDataError:
        return None
    return ShiftAnalysis(VERSION, _data_id(sweep.plan), asdict(findings))


def _data_id(plan: Plan) -> str:
    data = plan.cells[0].config.source
    return content_id([data.digest, data.settings | dict.fromkeys(_WITHOUT_EFFECT), version_of("groups")])

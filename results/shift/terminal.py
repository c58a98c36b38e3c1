"""The answers as plain text."""

import textwrap

from shiftsweep.names import printable
from shiftsweep.results.shift.answers import answer, summarise
from shiftsweep.results.shift.findings import Findings
from shiftsweep.results.tables.layout import TextTable
from shiftsweep.results.tables.text_formats import to_terminal

_WIDTH = 100


def shift_to_terminal(findings: Findings) -> str:
    blocks = [_wrapped(summarise(findings)), *map(_wrapped, findings.notes)]
    for number, item in enumerate(answer(findings), 1):
        blocks.append(f"{number}. {item.question}\n{_wrapped(item.finding)}")
        for grid in item.grids:
            table = to_terminal([TextTable("", "", grid.headers, grid.rows, {}, [])]).strip("\n")
            blocks.append(f"{table}\n{_wrapped(grid.caption)}".rstrip())
        blocks += map(_wrapped, item.remarks)
    return printable("\n\n".join(blocks))


def _wrapped(text: str) -> str:
    """A line with a flag stays whole, so that the flag can be copied."""
    return text if " --drop " in text else textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)

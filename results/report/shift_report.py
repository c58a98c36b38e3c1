"""What `shiftsweep.shift` returns."""

import textwrap
from collections.abc import Sequence

import pandas as pd

from shiftsweep.names import printable
from shiftsweep.results.analysis.shift.advice import advise
from shiftsweep.results.analysis.shift.answers import answer, deciding_answer, summarise
from shiftsweep.results.analysis.shift.findings import Findings
from shiftsweep.results.analysis.shift.shortcuts import state_shortcuts
from shiftsweep.results.report.tables.layout import TextTable
from shiftsweep.results.report.tables.text_formats import to_terminal
from shiftsweep.results.report.templating import render

PAGE_START = "<!doctype html><!-- shift -->"
_WIDTH = 100


class Shift:
    """What differs between the sites of a table. Printing it gives the five answers."""

    notes: list[str]
    """The notes of the data card."""
    warnings: list[str]
    """Its warnings."""

    def __init__(self, findings: Findings, notes: Sequence[str] = (), warnings: Sequence[str] = ()) -> None:
        self._findings = findings
        self.notes, self.warnings = list(notes), list(warnings)

    @property
    def differences(self) -> list[str]:
        """Those of `inputs`, `rate` and `relation` that were found."""
        return self._findings.differences

    @property
    def unstable_columns(self) -> list[str]:
        """The columns whose relation to the target changes or reverses."""
        return [relation.column for relation in self._findings.unstable]

    @property
    def shortcut(self) -> str:
        """What the test of `groups: inferred` finds over all sites, in words. Empty if it finds nothing."""
        return state_shortcuts(self._findings.shortcuts or [])

    @property
    def method(self) -> str:
        """The advice: `boosted_trees`, `adapt_prior`, `invariant` or `local_labels`."""
        return advise(self._findings).method

    @property
    def sites(self) -> pd.DataFrame:
        """A row for each modelled site, with its AUROC and the split of its loss.

        The columns are `auroc`, `loss_elsewhere`, `loss_here`, `from_inputs`, `from_relation` and `effective_rows`. A
        figure that could not be computed is NaN.
        """
        rows = {
            name: {
                "loss_elsewhere": loss.elsewhere,
                "loss_here": loss.here,
                "from_inputs": loss.from_inputs,
                "from_relation": loss.from_relation,
                "effective_rows": loss.effective_rows,
            }
            for name, loss in self._findings.losses.items()
        }
        table = pd.DataFrame.from_dict(rows, orient="index").astype({"from_inputs": float, "from_relation": float})
        aurocs = pd.Series({site.name: site.inputs.auroc for site in self._findings.sites}, name="auroc")
        return aurocs.to_frame().join(table).rename_axis("site")

    def to_html(self) -> str:
        """A page with no script and no outside reference."""
        return PAGE_START + render(
            "shift.html.j2",
            target=self._findings.target,
            summary=summarise(self._findings),
            shortcut=self.shortcut,
            answers=answer(self._findings),
            opened=deciding_answer(self._findings),
            notes=[*self._findings.notes, *self.notes],
            warnings=self.warnings,
        )

    def __str__(self) -> str:
        blocks = [_wrapped(text) for text in (summarise(self._findings), self.shortcut, *self._findings.notes) if text]
        for number, item in enumerate(answer(self._findings), 1):
            blocks.append(f"{number}. {item.question}\n{_wrapped(item.finding)}")
            for grid in item.grids:
                table = to_terminal([TextTable("", "", grid.headers, grid.rows, {}, [])]).strip("\n")
                blocks.append(f"{table}\n{_wrapped(grid.caption)}".rstrip())
            blocks += map(_wrapped, item.remarks)
        return printable("\n\n".join(blocks))

    def __repr__(self) -> str:
        return f"<Shift: {summarise(self._findings)}>"


def _wrapped(text: str) -> str:
    """A line with a flag stays whole, so that the flag can be copied."""
    return text if " --drop " in text else textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)

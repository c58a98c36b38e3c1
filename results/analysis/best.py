"""The winner of each search, as a spec that runs it again."""

import copy
import re
from typing import Any

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.search.standing import StudyResults
from shiftsweep.results.store.files import dump_yaml, write_atomically
from shiftsweep.results.store.places import PathOrUri

_HEADING = "# The best proposal"


def write_best_specs(folder: PathOrUri, cells: list[CellResults]) -> None:
    specs = best_specs(cells)
    for name, text in specs.items():
        write_atomically(folder / name, text)
    # A winner of an earlier spec would pass for a current one.
    for path in folder.glob("*.yaml"):
        if path.name not in specs and path.read_bytes().startswith(_HEADING.encode()):
            path.unlink()


def best_specs(cells: list[CellResults]) -> dict[str, str]:
    """YAML by file name, in the order of `won_searches`."""
    specs: dict[str, str] = {}
    for title, results, search in won_searches(cells):
        assert search.winner is not None
        spec: dict[str, Any] = copy.deepcopy(results.cell.spec)
        (settings,) = spec["methods"].values()
        settings |= results.effective(search.winner.proposal.params)
        if results.cell.repeats > 1:
            spec["seeds"] = results.cell.seeds_of(search.study.repeat)
        state = "so far " if search.searching else ""
        comment = f"{_HEADING} {state}under {spec['rule']}: number {search.winner.proposal.number}.\n"
        stem = re.sub(r"[^a-z0-9_.]+", "-", title.lower()).strip("-.")[:120] or "method"
        name = f"{stem}.yaml" if f"{stem}.yaml" not in specs else f"{stem}-{len(specs)}.yaml"
        specs[name] = comment + dump_yaml(spec)
    return specs


def won_searches(cells: list[CellResults]) -> list[tuple[str, CellResults, StudyResults]]:
    """Each search that has a winner, with its title."""
    return [
        (results.title + (f", repeat {search.study.repeat}" if results.cell.repeats > 1 else ""), results, search)
        for results in cells
        for search in results.searches
        if search.winner
    ]

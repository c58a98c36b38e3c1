"""The version of each built-in component. It is part of a trial's key, so a fix is never mixed with older trials.

It stands here and not beside each component, so that a report can mark an outdated trial without importing torch.
"""

from collections.abc import Mapping

# Each fix that changed a component's results, oldest first. Adding one raises that component's version.
# A component is `training`, `mask`, `batch_norm`, `ridge`, `groups`, or `method.NAME`, `data.NAME`, `model.NAME`,
# `problem.NAME` or `metric.NAME` for a built-in name.
FIXES: dict[str, list[str]] = {
    "batch_norm": ["BatchNorm's statistics are fitted to the mask or the averaged weights before an evaluation"],
    "method.jtt": ["JTT raises the hardest 1% of the rows if its first model makes fewer errors"],
    "method.dfr": ["DFR fits a linear model to all training rows"],
    "method.xrm": ["XRM makes up for the minibatches that lack a rare group"],
}


def version_of(component: str) -> int:
    return 1 + len(FIXES.get(component, ()))


def fixes_since(versions: Mapping[str, int]) -> list[str]:
    """Those that a trial with these versions lacks."""
    return [fix for component, version in versions.items() for fix in FIXES.get(component, [])[version - 1 :]]

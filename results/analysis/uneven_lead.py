"""The sign of a shortcut: it helps more at some training sites than at others, and so may hurt at the next."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.selection import SelectedStep
from shiftsweep.results.store.curves import Floats

# In standard errors: a lead above the first is clear, and leads that differ by the second are not one lead.
_CLEAR, _DIFFERENT = 2.0, 3.0


class SiteValidation(NamedTuple):
    """The task's own score on each training site's validation rows, signed so that higher is better."""

    scores: Floats
    variances: Floats


def validation_by_site(results: CellResults, selected_steps: Mapping[int, SelectedStep]) -> SiteValidation | None:
    """None if the trials did not store the scores' errors."""
    scores, errors = [], []
    for seed, selected in selected_steps.items():
        curves = results.trials[seed].curves
        scores.append(curves.sign * curves.columns(curves.score_name, "val")[selected.row])
        errors.append(curves.columns("score_stderr", "val")[selected.row])
    if len(errors[0]) != len(scores[0]):
        return None
    return SiteValidation(np.mean(scores, axis=0), np.mean(np.square(errors), axis=0) / len(errors))


def weakest_uneven_lead(
    leader: SiteValidation | None, rival: SiteValidation | None, constant: SiteValidation | None
) -> float:
    """In standard errors, at the site where it is least. It is infinite unless the lead differs between the sites."""
    if leader is None or rival is None or leader.scores.shape != rival.scores.shape:
        return math.inf
    leads, variances = leader.scores - rival.scores, leader.variances + rival.variances
    if constant is not None and constant.scores.shape == leads.shape:
        # Where the rival is no better than a constant, as at a site with one class, its keeping up shows nothing.
        has_learned = rival.scores - constant.scores > _CLEAR * np.sqrt(rival.variances + constant.variances)
        leads, variances = leads[has_learned], variances[has_learned]
    if not len(leads):
        return math.inf
    low, high = int(leads.argmin()), int(leads.argmax())
    is_uneven = leads[high] - leads[low] > _DIFFERENT * math.sqrt(variances[low] + variances[high])
    return float(leads[low]) / (math.sqrt(variances[low]) or 1) if is_uneven else math.inf

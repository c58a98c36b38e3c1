"""Applying a selection rule by its name: which step of a trial counts, and how good it looked without the test.

A merit is a score signed so that higher is better. A name that is not built in is a user's own rule, whose
picks the driver has stored.
"""

from collections.abc import Sequence

import numpy as np

from shiftsweep.results.analysis.rules import RULES
from shiftsweep.results.analysis.rules.rule import Pick
from shiftsweep.results.store.records import TrialRecord

TRAINING_RULES = [name for name, rule in RULES.items() if not rule.for_ridges]
RIDGE_RULES = [name for name, rule in RULES.items() if rule.for_ridges]
USER_RULE = "the step that your rule scores highest, without seeing the test"


def describe_rule(name: str) -> str:
    return RULES[name].description if name in RULES else USER_RULE


def sees_test(name: str) -> bool:
    return name in RULES and RULES[name].sees_test


def needs_folds(name: str) -> bool:
    return name in RULES and RULES[name].needs_folds


def pick_step(name: str, record: TrialRecord) -> Pick | None:
    """None if it is a user's rule that has not scored this trial."""
    if name in RULES:
        return RULES[name].pick(record.curves)
    return Pick(*record.picks[name]) if name in record.picks else None


def pick_by_folds(name: str, folds: Sequence[TrialRecord]) -> Pick:
    """From one trial for each training environment that was left out."""
    shown = [fold.curves.of_environment("val", str(fold.plan.held_out)) for fold in folds]
    merits = np.mean([RULES[name].score(curves) for curves in shown], axis=0)
    return Pick(int(merits.argmax()), float(merits.max()))

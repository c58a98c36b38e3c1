"""How much of the loss at a site comes from different inputs, and how much from a different relation.

The split follows Cai, Namkoong and Yadlowsky (2023): the relation's part is the difference in loss that remains when
both sides are weighted to the inputs that they share.
"""

from collections.abc import Sequence

import numpy as np

from shiftsweep.results.analysis.shift.findings import Loss
from shiftsweep.sweeps.data.shift.evidence import Values, weighted_mean
from shiftsweep.sweeps.data.shift.extract import Extract
from shiftsweep.sweeps.data.shift.inputs import SiteClassifier
from shiftsweep.sweeps.data.shift.trees import CrossFitted, predict_outcomes

_SMALLEST_CHANGE, _SMALLEST_SHARE = 0.02, 0.1


def split_loss(extract: Extract, classifier: SiteClassifier, unstable: Sequence[str]) -> Loss | None:
    """A period is held against the earlier ones alone, so the first has no loss."""
    variance, tests = float(extract.outcomes.var(axis=0).sum()), len(extract.site_names)
    if extract.are_periods:
        if classifier.site == 0:
            return None
        extract = extract.up_to(classifier.site)
        classifier = SiteClassifier(extract, classifier.site)
    is_here, losses = classifier.is_here, _squared_errors(extract, classifier) / variance
    elsewhere, here = float(losses[~is_here].mean()), float(losses[is_here].mean())
    without = float(_squared_errors(extract, classifier, unstable)[is_here].mean()) / variance if unstable else None
    if not classifier.overlaps:
        return Loss(elsewhere, here, classifier.effective_rows, None, None, False, without)
    # Estimated weights leave some difference in the inputs. Taking out the loss that the inputs predict removes it.
    unexplained = losses - CrossFitted(extract, losses).predict()
    ours, theirs = (
        weighted_mean(unexplained[side], classifier.weights[side], extract.clusters[side])
        for side in (is_here, ~is_here)
    )
    relation = (ours - theirs).cross_fitted()
    differs = relation.is_clear(tests, max(_SMALLEST_CHANGE, _SMALLEST_SHARE * elsewhere))
    return Loss(elsewhere, here, classifier.effective_rows, relation.value, relation.error, differs, without)


def _squared_errors(extract: Extract, classifier: SiteClassifier, without: Sequence[str] = ()) -> Values:
    """For classes they are Brier scores."""
    errors = predict_outcomes(extract, ~classifier.is_here, without) - extract.outcomes
    return np.asarray((errors**2).sum(axis=1))

"""How much of the loss at a site comes from different inputs, and how much from a different relation.

The split follows Cai, Namkoong and Yadlowsky (2023): the relation's part is the difference in loss that remains when
both sides are weighted to the inputs that they share.
"""

from collections.abc import Sequence

import numpy as np

from shiftsweep.results.shift.findings import Loss
from shiftsweep.sweeps.shift.evidence import Values, weighted_mean
from shiftsweep.sweeps.shift.extract import Extract
from shiftsweep.sweeps.shift.inputs import SiteClassifier
from shiftsweep.sweeps.shift.trees import CrossFitted, predict_outcomes

_SMALLEST_CHANGE, _SMALLEST_SHARE = 0.02, 0.1


def split_loss(extract: Extract, classifier: SiteClassifier, unstable: Sequence[str]) -> Loss:
    is_here, losses = classifier.is_here, _losses(extract, classifier)
    elsewhere, here = float(losses[~is_here].mean()), float(losses[is_here].mean())
    without = float(_losses(extract, classifier, unstable)[is_here].mean()) if unstable else None
    if not classifier.overlaps:
        return Loss(elsewhere, here, classifier.effective_rows, None, None, False, without)
    # Estimated weights leave some difference in the inputs. Taking out the loss that the inputs predict removes it.
    unexplained = losses - CrossFitted(extract, losses).predict()
    ours, theirs = (weighted_mean(unexplained[side], classifier.weights[side]) for side in (is_here, ~is_here))
    relation = (ours - theirs).cross_fitted()
    differs = relation.is_clear(len(extract.site_names), max(_SMALLEST_CHANGE, _SMALLEST_SHARE * elsewhere))
    return Loss(elsewhere, here, classifier.effective_rows, relation.value, relation.error, differs, without)


def _losses(extract: Extract, classifier: SiteClassifier, without: Sequence[str] = ()) -> Values:
    """Squared errors, which for classes are Brier scores, over that of always predicting the mean."""
    errors = predict_outcomes(extract, ~classifier.is_here, without) - extract.outcomes
    return np.asarray((errors**2).sum(axis=1) / extract.outcomes.var(axis=0).sum())

"""Boosted trees that predict each row without having trained on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from shiftsweep.sweeps.data.shift.evidence import Flags, Values
from shiftsweep.sweeps.data.shift.extract import FOLDS, Extract


class CrossFitted:
    """A model for each fold, trained on the other folds' rows among `training`. Flags give a classifier."""

    def __init__(
        self, extract: Extract, wanted: NDArray[Any], training: Flags | None = None, without: Sequence[str] = ()
    ) -> None:
        self._extract = extract
        self._is_used = np.array([column.name not in without for column in extract.columns])
        parts = [(extract.folds != fold) & (True if training is None else training) for fold in range(FOLDS)]
        self._models = [self._fit(extract.bins[part], wanted[part]) for part in parts]

    def predict(self, bins: NDArray[np.uint8] | None = None, folds: NDArray[np.intp] | None = None) -> Values:
        """The mean or the probability: of the extract's own rows, or of altered ones with their folds."""
        bins, folds = self._extract.bins if bins is None else bins, self._extract.folds if folds is None else folds
        predictions = np.empty(len(bins))
        for fold, model in enumerate(self._models):
            inputs = bins[folds == fold][:, self._is_used]
            is_classifier = isinstance(model, HistGradientBoostingClassifier)
            predictions[folds == fold] = model.predict_proba(inputs)[:, 1] if is_classifier else model.predict(inputs)
        return predictions

    def _fit(self, bins: NDArray[np.uint8], wanted: NDArray[Any]) -> Any:
        if wanted.min() == wanted.max() or not self._is_used.any():
            return DummyRegressor().fit(bins, wanted.astype(float))
        is_category = np.array([column.kind == "category" for column in self._extract.columns])[self._is_used]
        # The size follows the rows. Early stopping would spend scarce rows, and fails on a rare class.
        model = (HistGradientBoostingClassifier if wanted.dtype == bool else HistGradientBoostingRegressor)(
            learning_rate=0.2,
            max_iter=int(np.clip(np.sqrt(len(bins)), 15, 60)),
            max_leaf_nodes=int(np.clip(min(len(bins) // 150, self._extract.max_leaves), 4, 16)),
            min_samples_leaf=10,
            l2_regularization=1.0,
            categorical_features=is_category if is_category.any() else None,
            early_stopping=False,
            random_state=0,
        )
        return model.fit(bins[:, self._is_used], wanted)


def predict_outcomes(extract: Extract, training: Flags | None = None, without: Sequence[str] = ()) -> Values:
    """Each class has trees of its own, so that one which the training sites lack needs no special case."""
    wanted = extract.outcomes.astype(bool if extract.classes else float)
    return np.column_stack([CrossFitted(extract, outcome, training, without).predict() for outcome in wanted.T])

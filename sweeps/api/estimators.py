"""The comparison as a scikit-learn estimator: `fit` runs it in this process, and keeps the chosen model."""

import os
import pickle
import re
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data
from torch import Tensor, nn

from shiftsweep.core.evaluation.calibration import as_logits
from shiftsweep.core.evaluation.evaluate import outputs_for
from shiftsweep.errors import InputError
from shiftsweep.names import describe_unknown, printable, shorten
from shiftsweep.results.analysis.claims.answer import Answer
from shiftsweep.results.store.places import locate
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.api.exporting import model_in_memory
from shiftsweep.sweeps.data.dataset import MIN_ROWS
from shiftsweep.sweeps.data.reading import ReadOptions
from shiftsweep.sweeps.data.reading.options import listed
from shiftsweep.sweeps.data.reading.text import key_of
from shiftsweep.sweeps.deploy.model_file import ExportedModel
from shiftsweep.sweeps.deploy.new_rows import read_rows
from shiftsweep.sweeps.executors.driver import run_source
from shiftsweep.sweeps.plan.live.pickling import dumps

# Trials seed the global generators and set torch's threads, so two fits of one process must take turns.
_one_at_a_time = threading.RLock()
_OWN_OPTIONS = ("target", "env", "task", "threshold", "methods", "metric", "out", "ray", "address", "quiet")
_GUESSES = {"drop": "left out as row numbers", "missing": "read as missing values"}
_LONGEST_LABEL = 40


class _Kept(NamedTuple):
    model: ExportedModel
    network: nn.Module
    dtype: torch.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        """For the user's own pickle. Trials run copies of a script's classes, which cannot be pickled by name."""
        return _restore, (dumps(tuple(self)),)


def _restore(content: bytes) -> _Kept:
    return _Kept(*pickle.loads(content))


class _Robust(BaseEstimator):  # type: ignore[misc]
    # With metadata routing, `env` arrives without a call of `set_fit_request`.
    __metadata_request__fit: ClassVar = {"env": True}

    def __init__(
        self,
        methods: Any = None,
        *,
        metric: str | None = None,
        n_seeds: int = 3,
        out: str | os.PathLike[str] | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.methods = methods
        self.metric = metric
        self.n_seeds = n_seeds
        self.out = out
        self.options = options
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_kept")

    def fit(self, X: Any, y: Any, env: Any = None) -> Self:
        """`env` has each row's environment, or names the column of `X` that does. Without it there is only one."""
        self.__dict__.pop("_kept", None)
        self._env_column = env if isinstance(env, str) else None
        if isinstance(env, str):
            if not isinstance(X, pd.DataFrame):
                raise InputError(f"env={env!r} names a column, but X is no DataFrame; give each row's environment")
            if env not in X.columns:
                raise InputError(f"env: {describe_unknown('column', env, map(str, X.columns))}")
            env = X[env]
        frame = self._as_frame(X, is_training=True)
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        check_consistent_length(frame, values := column_or_1d(np.asarray(y), warn=True))
        settings = self._settings(frame)
        settings["target"] = _add_column(frame, getattr(y, "name", None), "y", self._as_target(values))
        if env is not None:
            if np.shape(env) != (len(frame),):
                raise InputError(f"env must have one value for each of the {len(frame):,} rows, not {np.shape(env)}")
            settings["env"] = _add_column(frame, getattr(env, "name", None), "env", pd.Series(env).array)
        with _one_at_a_time, config_context(transform_output="default"), torch.enable_grad(), self._folder() as folder:
            source, _ = plan_comparison(frame, out=folder, ray=False, **settings)
            source.path = None  # Or each fit would add its folder to those that modules are imported from.
            self.run_ = run_source(source, folder, None, folder, quiet=True, ray=False, report=False, analyses=True)
            model, network, notes = model_in_memory(self.run_, folder)
        self.method_ = model.origin["method"]
        self.expected_score_ = self.answer_.headline.expected if self.answer_ else np.nan
        # In float32, a row's outputs depend a little on the rows beside it. But a text encoder would be slow.
        is_small = model.model is None and all(layer.kind != "text_features" for layer in model.layers)
        dtype = torch.float64 if is_small else getattr(torch, model.dtype)
        self._kept = _Kept(model, network.to(dtype) if is_small else network, dtype)
        for note in [*notes, *self._doubts(source.document["data"])]:
            warnings.warn(note, UserWarning, stacklevel=2)
        return self

    @property
    def answer_(self) -> Answer | None:
        return self.run_.answer()

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        if self.out is not None:
            if not isinstance(folder := locate(self.out), Path):
                raise InputError("out must be a folder on disk")
            yield folder.absolute()
            return
        with tempfile.TemporaryDirectory(prefix="shiftsweep-") as name:
            try:
                yield Path(name)
            except InputError as error:  # It would name a file that the user never saw, and that is then gone.
                raise InputError(re.sub(rf"{re.escape(name)}[\w/.]*[:,] ", "", str(error))) from error

    def _as_target(self, values: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def _as_frame(self, X: Any, is_training: bool) -> pd.DataFrame:
        """The inputs alone, with no index. Unless all columns are named by text, they are x0, x1 and so on."""
        least = MIN_ROWS if is_training else 1
        if isinstance(X, pd.DataFrame):
            X = X.drop(columns=self._env_column) if self._env_column in X.columns else X
            check_array(np.broadcast_to(0, X.shape), ensure_min_samples=least, estimator=self)
            frame = validate_data(self, X, reset=is_training, skip_check_array=True).reset_index(drop=True)
        else:
            checks = {"dtype": None, "ensure_all_finite": False, "ensure_min_samples": least}
            frame = pd.DataFrame(validate_data(self, X, reset=is_training, **checks))
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(self.n_features_in_)])
        result: pd.DataFrame = frame.set_axis(list(names), axis="columns")
        return result

    def _settings(self, frame: pd.DataFrame) -> dict[str, Any]:
        """The options of `compare`."""
        options = dict(self.options or {})
        for name in options.keys() & _OWN_OPTIONS:
            raise InputError(f"options: {name} is set by {type(self).__name__} and its `fit`")
        if not isinstance(self.n_seeds, Integral) or int(self.n_seeds) < 1:
            raise InputError(f"n_seeds must be a whole number from 1 on, not {self.n_seeds!r}")
        first = self.random_state or 0
        first = int(first if isinstance(first, Integral) else check_random_state(first).randint(2**31))
        overrides = {"seeds": list(range(first, first + self.n_seeds))}
        if not isinstance(given := options.pop("overrides", {}), Mapping):
            raise InputError('options: overrides must be a dict, such as {"train.steps": 300}')
        if typed := [*listed(options.get("categorical", ())), *frame.select_dtypes("category")]:
            options["categorical"] = list(dict.fromkeys(typed))
        task = "classification" if isinstance(self, ClassifierMixin) else "regression"
        own = {"task": task, "methods": self.methods, "metric": self.metric}
        return options | own | {"overrides": overrides | dict(given)}

    def _doubts(self, data: Mapping[str, Any]) -> list[str]:
        """`data` is the spec's section, with what `compare` has added to it."""
        found = [f"{count:,} of the trials failed, {cause}" for cause, count in self.run_.failures().most_common(3)]
        if self.answer_ and not self.answer_.beats_constant:
            found.append(self.answer_.choice)
        if (card := self.run_.contents.attachments.card) and card.has_leak:
            found += [warning for warning in card.warnings if warning.startswith("leak")]
        for option, effect in _GUESSES.items():
            given = listed((self.options or {}).get(option, ()))
            if added := [name for name in listed(data.get(option, ())) if name not in given]:
                found.append(f"{effect}: {', '.join(added)}; options={{{option!r}: []}} turns that off")
        return found

    def _decide(self, X: Any) -> tuple[Tensor, Tensor]:
        """The predictions, and the outputs behind them."""
        check_is_fitted(self)
        model, network, dtype = self._kept
        rows = read_rows(model, self._as_frame(X, is_training=False), ReadOptions(**model.reading))
        if faults := [flag.warning for flag in rows.flags if flag.unreadable]:
            raise InputError("; ".join(faults))
        for note in dict.fromkeys(filter(None, [*(flag.warning for flag in rows.flags), *rows.warnings])):
            warnings.warn(note, UserWarning, stacklevel=3)
        with config_context(transform_output="default"):
            outputs = outputs_for(lambda part: network(part.to(dtype)).reshape(len(part), -1), rows.inputs)
        return model.decision.apply(model.target, outputs)[0], outputs


class RobustClassifier(ClassifierMixin, _Robust):  # type: ignore[misc]
    """Compares methods by holding out each environment, or each fold of many, and refits the chosen one on all rows.

    `methods` is written as in a spec, and may hold estimators. `metric` is the score that the choice goes by. The
    `n_seeds` seeds count from `random_state`, or from 0. `out` is a folder to keep the run in. `options` are further
    ones of `shiftsweep.compare`.

    After `fit`, `method_` names the chosen method, `expected_score_` is its score at a new environment, `answer_` says
    why and how sure that is, and `run_` has every result.
    """

    def predict(self, X: Any) -> NDArray[Any]:
        places = self._decide(X)[0].numpy()
        labels: NDArray[Any] = self.classes_[self._fitted_classes()[places]]
        return labels

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Calibrated, with a column for each of `classes_`."""
        outputs = self._decide(X)[1]
        probabilities = np.zeros((len(outputs), len(self.classes_)))
        probabilities[:, self._fitted_classes()] = as_logits(outputs).double().softmax(dim=1).numpy()
        return probabilities

    def _as_target(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each label after its place in `classes_`, so that none is read as missing, or as another."""
        if pd.isna(values).any():
            raise InputError("y has missing values, such as NaN; leave those rows out")
        check_classification_targets(values)
        self.classes_, places = np.unique(values, return_inverse=True)
        if len(self.classes_) == 1:
            raise InputError("y has only one class")
        texts = enumerate(shorten(printable(str(label)), _LONGEST_LABEL) for label in self.classes_)
        names = [f"{place} ({text})" for place, text in texts]
        are_places = names == [f"{place} ({place})" for place in range(len(names))]
        return places if are_places else np.array(names)[places]

    def _fitted_classes(self) -> NDArray[np.intp]:
        """Their places in `classes_`. One may have gone with the rows of a small environment."""
        return np.array([int(name.partition(" ")[0]) for name in self._kept.model.target.classes])


class RobustRegressor(RegressorMixin, _Robust):  # type: ignore[misc]
    """`RobustClassifier` for one target that is a number."""

    def predict(self, X: Any) -> NDArray[np.float64]:
        values: NDArray[np.float64] = self._decide(X)[0][:, 0].numpy()
        return values

    def _as_target(self, values: NDArray[Any]) -> NDArray[Any]:
        checked: NDArray[Any] = check_array(values, ensure_2d=False, dtype=np.float64, input_name="y")
        return checked


def _add_column(frame: pd.DataFrame, name: Any, otherwise: str, values: Any) -> str:
    """Under a name that no other column has."""
    free, taken = name if isinstance(name, str) and key_of(name) else otherwise, set(map(key_of, frame.columns))
    while key_of(free) in taken:
        free += "_"
    frame[free] = values
    return free

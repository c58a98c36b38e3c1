"""Fits one rival of `auto` on one split. It imports nothing of shiftsweep, so that it can run in AutoGluon's own venv.

python benchmarks/rival_fit.py trees|autogluon FOLDER

FOLDER has a folder for each split, with rows.parquet and task.json. Each gets the predictions, as RIVAL.npy.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import loguniform, randint, uniform
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import ParameterSampler
from threadpoolctl import threadpool_limits

TARGET, SPLIT = "(target)", "(split)"
_MOST_PROPOSALS = 100
_SPACE = {
    "learning_rate": loguniform(0.02, 0.3),
    "max_leaf_nodes": randint(3, 64),
    "min_samples_leaf": randint(5, 100),
    "max_features": uniform(0.3, 0.7),
    "l2_regularization": loguniform(1e-3, 30),
}


def trees(train: pd.DataFrame, val: pd.DataFrame, test: pd.DataFrame, task: dict[str, Any]) -> Any:
    """The library's defaults, and then a random search until the time is up."""

    def inputs(rows: pd.DataFrame) -> pd.DataFrame:
        dates = rows.select_dtypes("datetime")
        days = {name: (dates[name] - pd.Timestamp(0)).dt.days for name in dates}
        return rows.drop(columns=TARGET).assign(**days)

    kind = HistGradientBoostingClassifier if task["has_classes"] else HistGradientBoostingRegressor
    deadline, fits = time.perf_counter() + task["seconds"], []
    # It cannot bin a column that has no value.
    usable = inputs(train).dropna(axis=1, how="all").columns
    for settings in [{}, *ParameterSampler(_SPACE, _MOST_PROPOSALS, random_state=task["seed"])]:
        model = kind(max_iter=1000, early_stopping=True, random_state=task["seed"], **settings)
        fits.append(model.fit(inputs(train)[usable], train[TARGET], X_val=inputs(val)[usable], y_val=val[TARGET]))
        if time.perf_counter() > deadline:
            break
    best = max(fits, key=lambda model: model.validation_score_[-1])
    return best.predict_proba(inputs(test)[usable])[:, 1] if task["has_classes"] else best.predict(inputs(test)[usable])


def autogluon(train: pd.DataFrame, val: pd.DataFrame, test: pd.DataFrame, task: dict[str, Any]) -> Any:
    """Its default preset, which trains its models in turn in this process and then weighs them."""
    from autogluon.tabular import TabularPredictor

    kind, metric = ("binary", "log_loss") if task["has_classes"] else ("regression", "rmse")
    with tempfile.TemporaryDirectory() as folder:
        predictor = TabularPredictor(TARGET, problem_type=kind, eval_metric=metric, path=folder, verbosity=0)
        predictor.fit(train, tuning_data=val, time_limit=task["seconds"], num_cpus=1, num_gpus=0)
        inputs = test.drop(columns=TARGET)
        return (predictor.predict_proba(inputs)[1] if task["has_classes"] else predictor.predict(inputs)).to_numpy()


def main(rival: str, folder: str) -> None:
    for path in sorted(Path(folder).glob("*/task.json")):
        if not (out := path.with_name(f"{rival}.npy")).exists():
            rows = pd.read_parquet(path.with_name("rows.parquet"))
            parts = [rows[rows[SPLIT] == split].drop(columns=SPLIT) for split in ("train", "val", "test")]
            with threadpool_limits(1):
                fit = {"trees": trees, "autogluon": autogluon}[rival]
                np.save(out, fit(*parts, json.loads(path.read_text())))


if __name__ == "__main__":
    main(*sys.argv[1:])

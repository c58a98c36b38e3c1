"""Using an exported model. It needs no Ray, and imports no code that the caller has not named."""

import os
import re
from collections import UserString
from collections.abc import Hashable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from shiftsweep.core.evaluation.evaluate import checked_outputs, outputs_for
from shiftsweep.core.evaluation.scores import detailed_scores
from shiftsweep.errors import InputError, one_line
from shiftsweep.names import describe_unknown
from shiftsweep.results.report.tables.text_formats import to_csv
from shiftsweep.sweeps.data.files import WHOLE
from shiftsweep.sweeps.data.reading import ReadOptions
from shiftsweep.sweeps.data.reading.options import listed
from shiftsweep.sweeps.data.reading.text import quoted
from shiftsweep.sweeps.deploy.class_rates import adapt_to_rates, as_logits
from shiftsweep.sweeps.deploy.model_file import ExportedModel, network_of, read_model
from shiftsweep.sweeps.deploy.new_rows import NewRows, read_rows

_SIGNED_NUMBER = re.compile(r"[-+][0-9][0-9.,]*")
# With fewer, an estimated rate is mostly noise.
_MIN_ROWS_TO_ADAPT = 50


def predict(
    exported: str | os.PathLike[str],
    data: Any,
    *,
    model: str | None = None,
    adapt_prior: bool = False,
    copy: str | Sequence[str] | None = None,
    skip_unreadable: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """A row of predictions for each of `data`, which is a path, a DataFrame or an array.

    `model` is the `module:object` of a model that needs its own code. `options` say how to read a table.
    `adapt_prior` corrects for each environment's class rates, which `attrs["class_rates"]` then has.
    `copy` names columns of `data` to add to the result as text.
    `attrs["scores"]` has the scores by environment, if `data` has the target.
    """
    saved = read_model(exported)
    if saved.model and ":" in saved.model["name"] and model is None:
        raise InputError(
            f"{exported}: it needs the code of {saved.model['name']!r}; if you trust that, give it as --model"
        )
    if adapt_prior and not saved.target.classes:
        raise InputError(f"--adapt-prior corrects class rates, and {exported} is a regression")
    if adapt_prior and not saved.training.calibration:
        raise InputError(f"{exported}: it lacks the class rates that --adapt-prior needs; export it from its run again")
    given = Path(data).expanduser() if isinstance(data, str | os.PathLike) else data
    rows = read_rows(saved, given, _read_options(saved, options), skip_unreadable)
    try:
        network, dtype = network_of(saved, model), getattr(torch, saved.dtype)
        outputs = outputs_for(lambda x: checked_outputs(network(x.to(dtype)), len(x), saved.task.outputs), rows.inputs)
    except (RuntimeError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{exported}: its weights do not fit its model ({one_line(error)})") from error
    attrs: dict[Hashable, Any] = {}
    if adapt_prior:
        outputs, attrs["class_rates"] = _adapted(saved, rows, outputs)
    frame = _with_copies(_predictions(saved, outputs), rows, [copy] if isinstance(copy, str) else copy or [])
    if saved.writes_classes_as_read and saved.target.classes:
        attrs["classes"] = list(saved.target.classes)
    if isinstance(data, pd.DataFrame):
        frame.index = data.index
    else:
        frame.insert(0, "file" if rows.files else "row", rows.files or np.arange(1, len(frame) + 1))
    frame.attrs = {"scores": _scores(saved, rows, outputs), "warnings": rows.warnings, **attrs}
    return frame


def predictions_as_csv(predictions: pd.DataFrame) -> str:
    """With each label as the training files wrote it."""

    def unescaped(cell: Any) -> Any:
        # `to_csv` guards text that starts with a sign against spreadsheets, but a number is no formula.
        return UserString(cell) if isinstance(cell, str) and _SIGNED_NUMBER.fullmatch(cell) else cell

    frame = predictions.copy()
    if "classes" in frame.attrs and frame["prediction"].dtype == bool:
        frame["prediction"] = np.array(frame.attrs["classes"])[frame["prediction"].to_numpy(int)]
    frame.attrs = {}
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].astype(object).map(unescaped)
    return to_csv(frame)


def _read_options(saved: ExportedModel, options: dict[str, Any]) -> ReadOptions:
    known = [item.name for item in fields(ReadOptions)]
    for key in options.keys() - known:
        raise InputError(describe_unknown("option", key, known))
    given = {key: value for key, value in options.items() if value is not None}
    missing = [*listed(saved.reading.get("missing", ())), *listed(given.get("missing", ()))]
    given["missing"] = tuple(missing)
    return ReadOptions(**saved.reading | given)


def _adapted(saved: ExportedModel, rows: NewRows, outputs: Tensor) -> tuple[Tensor, dict[str, dict[str, float]]]:
    """The corrected outputs, and the class rates of each environment."""
    assert saved.training.calibration
    places, logits = rows.environments, as_logits(outputs).double().numpy().copy()
    groups = {WHOLE: np.ones(len(logits), bool)}
    if places and places.levels:
        groups = {name: places.values == place for place, name in enumerate(places.levels)}
        groups |= {f"no {places.name}": places.is_missing} if places.is_missing.any() else {}
    rates = {}
    for name, chosen in groups.items():
        logits[chosen], found = adapt_to_rates(logits[chosen], saved.training.calibration)
        rates[name] = dict(zip(saved.target.classes, found.tolist(), strict=True))
    if few := [name for name, chosen in groups.items() if chosen.sum() < _MIN_ROWS_TO_ADAPT]:
        rows.warnings.append(
            f"the class rates of {', '.join(map(quoted, few[:10]))} rest on fewer than {_MIN_ROWS_TO_ADAPT} rows, "
            "so --adapt-prior may do harm"
        )
    adapted = logits[:, 1:] - logits[:, :1] if saved.task.kind == "binary" else logits
    return torch.from_numpy(adapted).to(outputs.dtype), rates


def _with_copies(frame: pd.DataFrame, rows: NewRows, names: Sequence[str]) -> pd.DataFrame:
    for name in map(str, names):
        if rows.table is None:
            raise InputError("--copy names columns of a table, and these rows are none")
        title = rows.table.names[key := rows.table.require(name)]
        title = f"{title} (input)" if title in ("row", *frame.columns) else title
        frame[title] = rows.table.texts(key).to_numpy(object)
    return frame


def _predictions(saved: ExportedModel, outputs: Tensor) -> pd.DataFrame:
    target, task = saved.target, saved.task
    if not target.classes:
        names = ["prediction"] if task.outputs == 1 else [f"prediction_{index}" for index in range(task.outputs)]
        return pd.DataFrame(outputs.double().numpy() * target.unit + target.centre, columns=names)
    logits = as_logits(outputs)
    frame = pd.DataFrame(logits.float().softmax(dim=1).numpy(), columns=[f"p_{name}" for name in target.classes])
    classes = pd.Series(target.classes)
    is_truth = list(classes.str.lower()) == ["false", "true"]
    are_numbers = target.is_numeric and not target.plain_classes
    labels = pd.to_numeric(classes) if are_numbers else pd.Series([False, True]) if is_truth else classes
    frame.insert(0, "prediction", labels.to_numpy()[task.predict(outputs).numpy()])
    return frame


def _scores(saved: ExportedModel, rows: NewRows, outputs: Tensor) -> dict[str, dict[str, Any]]:
    if rows.labels is None or (not saved.target.classes and saved.task.outputs > 1):
        return {}
    targets, task = saved.target.code(rows.labels), saved.task
    is_known = targets >= 0 if saved.target.classes else ~np.isnan(targets)
    if unknown := int((~is_known & ~rows.labels.is_missing).sum()):
        rows.warnings.append(f"the scores leave out {unknown:,} of the rows, whose class the model has never seen")
    places = rows.environments
    groups = {name: places.values == place for place, name in enumerate(places.levels)} if places else {}
    scores = {}
    for name, in_group in ({WHOLE: is_known} | groups).items():
        if (chosen := torch.from_numpy(in_group & is_known)).any():
            predicted, answers = outputs[chosen], torch.from_numpy(targets)[chosen]
            details = detailed_scores(task, predicted, answers)
            del details["score_stderr"]
            scores[name] = {"rows": len(predicted), task.score_name: task.score(predicted, answers), **details}
    return scores

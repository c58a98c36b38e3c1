"""Using an exported model. It needs no Ray, and imports no code that the caller has not named."""

import os
import re
from collections import UserString
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftsweep.core.datasets.inputs.nested import describe, with_reals_as
from shiftsweep.core.evaluation.calibration import as_logits
from shiftsweep.core.evaluation.evaluate import checked_outputs, outputs_for
from shiftsweep.core.evaluation.metrics import METRICS
from shiftsweep.core.evaluation.scores import Predictions
from shiftsweep.errors import InputError, one_line
from shiftsweep.names import LIVE, describe_unknown
from shiftsweep.results.report.tables.text_formats import to_csv
from shiftsweep.results.store.curves import Score
from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.files import WHOLE
from shiftsweep.sweeps.data.reading import ReadOptions
from shiftsweep.sweeps.data.reading.options import listed
from shiftsweep.sweeps.deploy.class_rates import LEVEL, adapt_to_rates
from shiftsweep.sweeps.deploy.describing import describe_live_model
from shiftsweep.sweeps.deploy.model_file import ExportedModel, network_of, read_model
from shiftsweep.sweeps.deploy.new_rows import NewRows, read_rows
from shiftsweep.sweeps.deploy.new_rows.flags import Flag, reasons_by_row
from shiftsweep.sweeps.plan.live.naming import name_model
from shiftsweep.wording import counted

_SIGNED_NUMBER = re.compile(r"[-+][0-9][0-9.,]*")
_FLAGS = "flag_reason"


def predict(
    exported: str | os.PathLike[str],
    data: Any,
    *,
    model: Any = None,
    adapt_prior: bool = False,
    copy: str | Sequence[str] | None = None,
    skip_unreadable: bool = False,
    strict: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """A row of predictions for each of `data`, which is a path, a DataFrame or an array.

    `model` is the code that a model needs: the object, or `module:object`. `options` say how to read a table.
    `adapt_prior` corrects for each environment's class rates, which `attrs["class_rates"]` then has. The column
    `flag_reason` says what is wrong with a row. With `strict`, any of `attrs["warnings"]` is an error. `copy` names
    columns of `data` to add to the result as text. `attrs["scores"]` has the scores by environment, if `data` has the
    target.

    The result keeps a DataFrame's index. With `adapt_prior`, `attrs` also has `class_rate_intervals`, and `adapted`
    lists the environments that were corrected.
    """
    saved = read_model(exported)
    if saved.model and ":" in saved.model["name"] and model is None:
        if (name := saved.model["name"]).startswith(LIVE):
            raise InputError(f"{exported}: {describe_live_model(name)}")
        raise InputError(f"{exported}: it needs the code of {name!r}; if you trust that, give it as --model")
    if adapt_prior and not saved.target.classes:
        raise InputError(f"--adapt-prior corrects class rates, and {exported} is a regression")
    if adapt_prior and not saved.training.calibration:
        raise InputError(f"{exported}: it lacks the class rates that --adapt-prior needs; export it from its run again")
    code = None if model is None else name_model(model)
    given = Path(data).expanduser() if isinstance(data, str | os.PathLike) else data
    rows = read_rows(saved, given, _read_options(saved, options), skip_unreadable)
    try:
        network = network_of(saved, code)
        outputs = outputs_for(partial(_forward, saved, network), rows.inputs)
    except (RuntimeError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{exported}: its weights do not fit its model ({one_line(error)})") from error
    attrs: dict[Hashable, Any] = {}
    adapted = _adapted(saved, rows, outputs, attrs) if adapt_prior else None
    predictions, probabilities = saved.decision.apply(saved.target, outputs, adapted)
    scores = _scores(saved, rows, outputs if adapted is None else adapted, predictions)
    warnings = list(dict.fromkeys([*(flag.warning for flag in rows.flags if flag.warning), *rows.warnings]))
    if strict and warnings:
        raise InputError("\n- ".join([f"--strict: {counted(len(warnings), 'warning')}, so no predictions:", *warnings]))
    frame = _with_gaps(_as_frame(saved, predictions, probabilities), rows)
    frame = _with_copies(frame, rows, [copy] if isinstance(copy, str) else copy or [])
    if saved.flags_rows or len(rows.readable) < rows.count:
        frame[_FLAGS] = reasons_by_row(rows.flags, rows.count)
    if saved.writes_classes_as_read and saved.target.classes:
        attrs["classes"] = list(saved.target.classes)
    if isinstance(data, pd.DataFrame):
        frame.index = data.index
    else:
        frame.insert(0, "file" if rows.files else "row", rows.files or np.arange(1, len(frame) + 1))
    frame.attrs = {"scores": scores, "warnings": warnings, **attrs}
    return frame


def _forward(saved: ExportedModel, network: torch.nn.Module, rows: Tensor) -> Tensor:
    dtype = getattr(torch, saved.dtype)
    if saved.preprocessing.kind != "tensors":
        return checked_outputs(network(rows.to(dtype)), len(rows), saved.task.outputs)
    try:  # Nothing has compared these rows with those of training.
        return checked_outputs(network(with_reals_as(dtype, rows)), len(rows), saved.task.outputs)
    except Exception as error:
        raise InputError(f"the model cannot take rows that are {describe(rows, 1)}: {one_line(error)}") from error


def predictions_as_csv(predictions: pd.DataFrame) -> str:
    """With each label as the training files wrote it."""

    def unescaped(cell: Any) -> Any:
        # `to_csv` guards text that starts with a sign against spreadsheets, but a number is no formula.
        return UserString(cell) if isinstance(cell, str) and _SIGNED_NUMBER.fullmatch(cell) else cell

    frame = predictions.copy()
    if "classes" in frame.attrs and pd.api.types.is_bool_dtype(frame["prediction"]):
        frame["prediction"] = frame["prediction"].map(dict(zip((False, True), frame.attrs["classes"], strict=True)))
    frame.attrs = {}
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].astype(object).map(unescaped)
    return to_csv(frame)


def describe_class_rates(predictions: pd.DataFrame) -> Iterator[str]:
    """A line for each environment."""
    for name, rates in predictions.attrs.get("class_rates", {}).items():
        intervals = predictions.attrs["class_rate_intervals"].get(name, {})
        ends = {label: f" ({LEVEL:.0%} interval {low:.1%} to {high:.1%})" for label, (low, high) in intervals.items()}
        shares = ", ".join(f"{label} {rate:.1%}{ends.get(label, '')}" for label, rate in rates.items())
        remark = "" if name in predictions.attrs["adapted"] else "; no sure sign of a change, so nothing is corrected"
        yield f"{name}: estimated class rates {shares}{remark}"


def describe_scores(predictions: pd.DataFrame) -> Iterator[str]:
    """A line for all rows and for each environment, in the words and units of the reports."""
    groups = predictions.attrs["scores"]
    for name, found in groups.items():
        if name == WHOLE and sum(other["rows"] == found["rows"] for other in groups.values()) > 1:
            continue  # They are of one environment, whose line says the same.
        scores = {Score.built_in(metric): value for metric, value in found.items() if metric != "rows"}
        figures = ", ".join(f"{score.title} {score.format(value)}" for score, value in scores.items())
        yield f"{name}, {counted(found['rows'], 'row')}: {figures}"


def _read_options(saved: ExportedModel, options: dict[str, Any]) -> ReadOptions:
    known = [item.name for item in fields(ReadOptions)]
    for key in options.keys() - known:
        raise InputError(describe_unknown("option", key, known))
    given = {key: value for key, value in options.items() if value is not None}
    missing = [*listed(saved.reading.get("missing", ())), *listed(given.get("missing", ()))]
    given["missing"] = tuple(missing)
    return ReadOptions(**saved.reading | given)


def _groups(places: Column | None) -> dict[str, NDArray[np.bool_]]:
    found = {name: places.values == place for place, name in enumerate(places.levels)} if places else {}
    return {name: chosen for name, chosen in found.items() if chosen.any()}


def _adapted(saved: ExportedModel, rows: NewRows, outputs: Tensor, attrs: dict[Hashable, Any]) -> Tensor:
    """The corrected outputs. `attrs` gets the class rates of each environment."""
    training, classes = saved.training, saved.target.classes
    assert training.calibration
    places, logits = rows.environments, as_logits(outputs).double().numpy().copy()
    groups = _groups(places) or {WHOLE: np.ones(len(logits), bool)}
    if places and 0 < places.is_missing.mean() < 1:
        groups[f"no {places.name}"] = places.is_missing
    attrs.update(class_rates={}, class_rate_intervals={}, adapted=[])
    for name, chosen in groups.items():
        found = adapt_to_rates(logits[chosen], training.calibration, training.redrawn)
        logits[chosen] = found.logits
        attrs["class_rates"][name] = dict(zip(classes, found.rates.tolist(), strict=True))
        attrs["adapted"] += [name] if found.is_shifted else []
        if found.intervals is not None:
            attrs["class_rate_intervals"][name] = dict(zip(classes, map(tuple, found.intervals.tolist()), strict=True))
    if not training.redrawn:
        rows.warnings.append(
            "this model does not say how sure its calibration is, so --adapt-prior corrects in full, and may do harm "
            "on few rows; export it from its run again"
        )
    adapted = logits[:, 1:] - logits[:, :1] if saved.task.kind == "binary" else logits
    return torch.from_numpy(adapted).to(outputs.dtype)


def _with_gaps(frame: pd.DataFrame, rows: NewRows) -> pd.DataFrame:
    """With an empty row for each that cannot be read. Whole numbers and truth values keep their kind."""
    if len(frame) == rows.count:
        return frame
    kinds = frame.select_dtypes(["integer", "bool"]).convert_dtypes().dtypes
    return frame.astype(kinds.to_dict()).set_axis(rows.readable.tolist()).reindex(range(rows.count))


def _with_copies(frame: pd.DataFrame, rows: NewRows, names: Sequence[str]) -> pd.DataFrame:
    for name in map(str, names):
        if rows.table is None:
            raise InputError("--copy names columns of a table, and these rows are none")
        title = rows.table.names[key := rows.table.require(name)]
        title = f"{title} (input)" if title in ("row", _FLAGS, *frame.columns) else title
        frame[title] = rows.table.texts(key).to_numpy(object)
    return frame


def _as_frame(saved: ExportedModel, predictions: Tensor, probabilities: Tensor | None) -> pd.DataFrame:
    target, task = saved.target, saved.task
    if probabilities is None:
        names = ["prediction"] if task.outputs == 1 else [f"prediction_{index}" for index in range(task.outputs)]
        return pd.DataFrame(predictions.numpy(), columns=names)
    frame = pd.DataFrame(probabilities.numpy(), columns=[f"p_{name}" for name in target.classes])
    classes = pd.Series(target.classes)
    is_truth = list(classes.str.lower()) == ["false", "true"]
    are_numbers = target.is_numeric and not target.plain_classes
    labels = pd.to_numeric(classes) if are_numbers else pd.Series([False, True]) if is_truth else classes
    frame.insert(0, "prediction", labels.to_numpy()[predictions.numpy()])
    return frame


def _scores(saved: ExportedModel, rows: NewRows, outputs: Tensor, predictions: Tensor) -> dict[str, dict[str, Any]]:
    target, task = saved.target, saved.task
    if rows.labels is None or (not target.classes and task.outputs > 1):
        return {}
    targets = target.code(rows.labels)
    is_known = targets >= 0 if target.classes else ~np.isnan(targets)
    if len(unknown := rows.readable[~is_known & ~rows.labels.is_missing]):
        warning = f"the scores leave out {len(unknown):,} of the rows, whose class the model has never seen"
        rows.flags.append(Flag(warning, unknown, f"{target.name}: a class that the model has never seen"))
    # The predictions as outputs, since a threshold or a floor may have changed them.
    if target.classes:
        deciding = torch.nn.functional.one_hot(predictions, len(target.classes)).float()[:, -task.outputs :] - 0.5
        metrics = {name: METRICS[name] for name in ("accuracy", "balanced_accuracy", "auroc", "log_loss")}
    else:
        outputs = deciding = (predictions - target.centre) / target.unit
        metrics = {name: METRICS[name] for name in ("rmse", "mae")}
    decision = saved.origin.get("decision", {})
    positive = decision["positive"] if decision.get("asked") else None
    scores = {}
    for name, in_group in ({WHOLE: is_known} | _groups(rows.environments)).items():
        if (chosen := torch.from_numpy(in_group & is_known)).any():
            answers = torch.from_numpy(targets)[chosen]
            found = Predictions(task, outputs[chosen], deciding[chosen], answers).measure(metrics)
            if positive is not None:
                is_named, is_positive = (
                    part == target.classes.index(positive) for part in (predictions[chosen], answers)
                )
                shares = {"recall": is_named[is_positive], "precision": is_positive[is_named]}
                found |= {key: float(hits.double().mean()) for key, hits in shares.items() if len(hits)}
            scores[name] = {"rows": len(answers), **found}
    return scores

"""An exported model as ONNX. It is run once in onnxruntime, and refused if it answers otherwise than torch."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import reduce
from io import StringIO
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shiftsweep.errors import InputError, one_line
from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.dataset import Prepared
from shiftsweep.sweeps.data.preprocessing import ColumnEncoder
from shiftsweep.sweeps.data.reading.spellings import TRUTH_WORDS, truths_among
from shiftsweep.sweeps.data.reading.text import key_of, quoted
from shiftsweep.sweeps.deploy.model_file import ExportedModel, network_of
from shiftsweep.sweeps.deploy.onnx_graph import WholeModel
from shiftsweep.version import __version__
from shiftsweep.wording import first_few, list_names

_PRODUCER, _OPSET, _OPSET_OF_LABELS = "shiftsweep", 22, 2
_CHECKED_ROWS, _CHECKED_ARRAYS, _TOLERANCE = 500, 4, 1e-3
_OUTPUTS = ("prediction", "probabilities", "unknown_categories")
_FORMS = {
    "number": "float64, with NaN for a missing value",
    "percent": "float64, a fraction such as 0.29 for 29%, with NaN for a missing value",
    "date": "float64, days since 1970-01-01, with NaN for a missing value",
    "time": "float64, the fraction of a day, with NaN for a missing value",
    "category": "text as in training, with an empty one for a missing value",
}


def is_our_onnx(start: bytes) -> bool:
    return start[:1] == b"\x08" and start[4:].startswith(_PRODUCER.encode())


def model_as_onnx(saved: ExportedModel, prepared: Prepared) -> tuple[bytes, str]:
    """The file, and a line on how to call it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else onnxruntime reports its use to Microsoft.
    import onnx
    import onnxruntime

    if saved.preprocessing.kind == "tensors":
        raise InputError("--onnx: it cannot hold a model of token ids or nested tensors; export it without --onnx")
    if saved.preprocessing.codings and not saved.needed:
        raise InputError("--onnx: this model reads no column, so it would have no input; name another with --method")
    codings = [encoder for encoder in saved.preprocessing.codings if encoder.name in saved.needed]
    if texts := [encoder.name for encoder in codings if encoder.kind == "text"]:
        raise InputError(
            f"--onnx: the model reads the free text in {list_names(texts)}, and ONNX cannot split a text as training "
            "did; export it without --onnx, and use `shiftsweep predict`"
        )
    if saved.layers[0].arguments.get("precision"):
        raise InputError(
            "--onnx: the model was trained on bf16 features, which onnxruntime cannot compute on a CPU; export it "
            "without --onnx, or train without backbone_precision"
        )
    names = [f"{item.name} (input)" if item.name in _OUTPUTS else item.name for item in codings] or ["x"]
    columns = [prepared.data_set.columns[key_of(encoder.name)] for encoder in codings] if prepared.data_set else []
    whole = WholeModel(saved, network_of(saved)).eval()
    given, feed = _some_rows(codings, columns) if codings else _some_arrays(saved)
    try:
        with _quietly():
            program = torch.onnx.export(
                whole, (given,), dynamic_shapes=([{0: "rows"}] * len(given),), opset_version=_OPSET, verbose=False
            )
        assert program
        # A prefix keeps the graph's own names apart from those of the columns.
        prefix = "/" * (1 + max(map(len, names))) if any(name.startswith("/") for name in names) else "/"
        model = onnx.compose.add_prefix(program.model_proto, prefix)
        _name_ends(model, saved, names, codings, columns, prefix)
        forms = _describe_inputs(saved, names, columns)
        stated = {"inputs": forms, "classes": saved.target.classes, "origin": saved.origin}
        onnx.helper.set_model_props(model, {f"shiftsweep.{key}": json.dumps(item) for key, item in stated.items()})
        content: bytes = model.SerializeToString()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        answer = "probabilities" if saved.target.classes else "prediction"
        found = session.run([answer], dict(zip(names, feed, strict=True)))[0]
    except Exception as error:  # Each of the three libraries has its own kinds, and a user's model any.
        raise InputError(
            f"--onnx: this model cannot be written as ONNX ({one_line(error.__cause__ or error)})"
        ) from error
    with torch.no_grad():
        gap = float(np.abs(found - whole(given)[-1].numpy()).max())
    if not gap <= _TOLERANCE * (1 if saved.target.classes else saved.target.unit):
        raise InputError(f"--onnx: onnxruntime's {answer} would differ from the model's own by {gap:.2g}")
    return content, _usage(forms, [item.name for item in session.get_outputs()], gap)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs its progress, and prints whole graphs when it fails."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _spellings(encoder: ColumnEncoder, column: Column, is_padded: bool) -> dict[str, int]:
    """ONNX cannot fold the case of text, so each level is listed as the files wrote it, and in the usual ways."""
    places = {key: place for place, key in enumerate(encoder.levels)}
    usual = [text for key in places for text in (key, key.upper(), key.title(), key.capitalize(), f"{key}.0")]
    found = {text: places[key] for text in (*column.written, *column.levels, *usual) if (key := key_of(text)) in places}
    if is_padded:  # As `predict` takes codes whose leading zeros a spreadsheet has removed.
        found = {str(int(key)): place for key, place in places.items() if key.isdecimal()} | found
    if truths := truths_among(column.levels):
        words = {word: places[truths[truth]] for word, truth in TRUTH_WORDS.items() if truths[truth] in places}
        found |= {text: place for word, place in words.items() for text in (word, word.upper(), word.title())}
    return found


def _some_rows(codings: list[ColumnEncoder], columns: list[Column]) -> tuple[list[torch.Tensor], list[NDArray[Any]]]:
    """Rows from all over the table, as the module takes them and as the file does."""
    rows = np.linspace(0, len(columns[0].values) - 1, _CHECKED_ROWS).astype(np.intp)
    given, feed = [], []
    for encoder, whole in zip(codings, columns, strict=True):
        column = whole.take(rows)
        if encoder.kind == "category":
            flags = encoder.encode(column)
            given.append(torch.from_numpy(np.where(flags.any(axis=1), flags.argmax(axis=1), -1)))
            feed.append(np.array([*column.levels, ""], object)[column.values])
        else:
            feed.append(column.values.astype(np.float64))
            given.append(torch.from_numpy(feed[-1]))
    return given, feed


def _takes_bytes(saved: ExportedModel) -> bool:
    return saved.preprocessing.has_bytes or saved.preprocessing.kind == "images"


def _some_arrays(saved: ExportedModel) -> tuple[list[torch.Tensor], list[NDArray[Any]]]:
    values = np.random.default_rng(0).random((_CHECKED_ARRAYS, *saved.row_shape), np.float32)
    rows = (256 * values).astype(np.uint8) if _takes_bytes(saved) else values
    return [torch.from_numpy(rows)], [rows]


def _name_ends(
    model: Any, saved: ExportedModel, names: list[str], codings: list[ColumnEncoder], columns: list[Column], prefix: str
) -> None:
    """Gives the inputs their columns' names, and lets categories and classes be text, which torch lacks."""
    from onnx import TensorProto, helper

    graph, first, unknown = model.graph, [], []
    last: list[Any] = []

    def node(kind: str, inputs: list[str], output: str = "", **options: Any) -> str:
        output = output or f"{prefix}ends/{len(last)}"
        last.append(helper.make_node(kind, inputs, [output], **options))
        return output

    for entry, name, encoder, column in zip_longest(graph.input, names, codings, columns):
        if encoder and column and encoder.kind == "category":
            places = _spellings(encoder, column, key_of(encoder.name) in saved.training.conventions.widths) or {"": -1}
            table = {"keys_strings": [*places], "values_int64s": [*places.values()], "default_int64": -1}
            first.append(helper.make_node("LabelEncoder", [name], [entry.name], domain="ai.onnx.ml", **table))
            is_unknown = node("Less", [entry.name, node("Constant", [], value_int=0)])
            unknown.append(node("Cast", [is_unknown], to=TensorProto.INT64))
            entry.type.tensor_type.elem_type = TensorProto.STRING
        else:
            first.append(helper.make_node("Identity", [name], [entry.name]))
        entry.name = name
    for entry, name in zip(graph.output, _OUTPUTS, strict=False):
        if name == "prediction" and (classes := saved.target.classes):
            table = {"keys_int64s": range(len(classes)), "values_strings": classes}
            node("LabelEncoder", [entry.name], name, domain="ai.onnx.ml", **table)
            entry.type.tensor_type.elem_type = TensorProto.STRING
        else:
            node("Identity", [entry.name], name)
        entry.name = name
    if unknown:
        node("Identity", [reduce(lambda total, more: node("Add", [total, more]), unknown)], _OUTPUTS[2])
        graph.output.append(helper.make_tensor_value_info(_OUTPUTS[2], TensorProto.INT64, ["rows"]))
    nodes = [*first, *graph.node, *last]
    del graph.node[:]
    graph.node.extend(nodes)
    for item in graph.node:
        del item.metadata_props[:]  # Stack traces, with the exporting machine's paths.
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", _OPSET_OF_LABELS))
    model.producer_name, model.producer_version = _PRODUCER, __version__


def _describe_inputs(saved: ExportedModel, names: list[str], columns: list[Column]) -> dict[str, str]:
    if columns:
        kinds = ["percent" if column.is_percent else column.kind for column in columns]
        return {name: _FORMS[kind] for name, kind in zip(names, kinds, strict=True)}
    form = f"{'uint8' if _takes_bytes(saved) else 'float32'} of shape (rows, {', '.join(map(str, saved.row_shape))})"
    if saved.preprocessing.kind == "images":
        form += ", RGB images turned upright, cropped to their middle square and scaled bicubically"
    return {"x": form}


def _usage(forms: dict[str, str], outputs: list[str], gap: float) -> str:
    lines = ["The ONNX file includes the preprocessing. It takes:"]
    for form in dict.fromkeys(forms.values()):
        names = [quoted(name) for name, its in forms.items() if its == form]
        lines.append(f"  {', '.join(first_few(names, 20))}: {form}")
    return "\n".join([*lines, f"It gives {', '.join(outputs)}. In a check, onnxruntime differed by at most {gap:.1g}."])

"""An exported model with its preprocessing and its answers, as one module that ONNX can express."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from shiftsweep.sweeps.data.preprocessing import CLIP, ColumnEncoder, cycles_of
from shiftsweep.sweeps.data.reading.options import listed
from shiftsweep.sweeps.data.reading.text import key_of
from shiftsweep.sweeps.deploy.decision import doubles
from shiftsweep.sweeps.deploy.model_file import ExportedModel


def encode(encoder: ColumnEncoder, values: Tensor) -> Tensor:
    """`ColumnEncoder.encode` in torch. A category comes as its place among the levels, or -1."""
    values = values[:, None]
    if encoder.kind == "category":
        return (values == torch.arange(encoder.width)).double()
    values = values.floor() if encoder.whole_days else values
    is_known, parts = values.abs() < doubles(math.inf), [values]
    if encoder.limits:
        parts = [values.maximum(doubles(encoder.limits[0])).minimum(doubles(encoder.limits[1]))]
    for cycle in map(doubles, cycles_of(encoder.kind)):
        turn = doubles(2 * math.pi) * (values - (values / cycle).floor() * cycle) / cycle
        # Before version 1.29, onnxruntime has a sine of doubles but no cosine.
        parts += [turn.sin(), (turn + doubles(math.pi / 2)).sin()]
    filled = torch.cat(parts, dim=1).where(is_known, doubles(encoder.fill))
    scaled = ((filled - doubles(encoder.mean)) * doubles(encoder.factor)).clamp(-CLIP, CLIP)
    return torch.cat([scaled, (~is_known).double()], dim=1) if encoder.flags_missing else scaled


def _without_codes(encoder: ColumnEncoder, values: Tensor, missing: Sequence[str]) -> Tensor:
    """NaN in place of the numbers and the days that training read as no value."""
    for column, _, text in (given.rpartition("=") for given in missing):
        if column and key_of(column) != key_of(encoder.name):
            continue
        if encoder.kind == "number":
            values = values.where(values != doubles(float(pd.to_numeric(text, errors="coerce"))), math.nan)
        elif encoder.kind == "date" and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            values = values.where(values.floor() != doubles(float(np.datetime64(text).astype(int))), math.nan)
    return values


class WholeModel(nn.Module):
    """It takes the columns that the model needs, or one array. It gives values, or class numbers and probabilities."""

    def __init__(self, saved: ExportedModel, network: nn.Module) -> None:
        super().__init__()
        self.network, self._saved = network, saved

    def forward(self, given: list[Tensor]) -> tuple[Tensor, ...]:
        saved, rows = self._saved, given[0].shape[0]
        if codings := saved.preprocessing.codings:
            columns = dict(zip(saved.needed, given, strict=False))
            missing = listed(saved.reading.get("missing", ()))
            parts = [
                encode(encoder, _without_codes(encoder, columns[encoder.name], missing))
                if encoder.name in columns
                else doubles(0).expand(rows, encoder.width)
                for encoder in codings
            ]
            inputs = torch.cat(parts, dim=1).float()
        else:
            inputs = given[0].float() / 127.5 - 1 if given[0].dtype == torch.uint8 else given[0]
        outputs = self.network(inputs.to(getattr(torch, saved.dtype))).reshape(rows, saved.task.outputs)
        predictions, probabilities = saved.decision.apply(saved.target, outputs)
        if probabilities is None:
            return (predictions[:, 0] if saved.task.outputs == 1 else predictions,)
        return predictions, probabilities

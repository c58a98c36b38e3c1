"""Users' models and data as they are really written."""

from pathlib import Path

import pytest
import torch
from harness import tiny, train_here

import shiftsweep
from shiftsweep.core import Environment, Splits, Task

MODULE = """
from dataclasses import dataclass
import torch
from torch import nn
{prelude}

@dataclass
class Net:
    def build(self, input_shape, outputs):
        return nn.Sequential(nn.Flatten(), {layers})
"""


def spec_with(name, layers, prelude="", **changes):
    Path(f"{name}.py").write_text(MODULE.format(prelude=prelude, layers=layers))
    return tiny(model=f"{name}:Net", **changes)


def test_lazy_layers_are_masked():
    run, _ = train_here(spec_with("lazy_net", "nn.LazyLinear(8), nn.ReLU(), nn.Linear(8, 1)", seeds=1), "run")
    kept = run.summary.query("rule == 'last' and metric == 'kept_weights'")
    assert list(kept["mean"]) == [1032, 516]


@pytest.mark.parametrize(
    ("name", "layers", "cause"),
    [
        ("wide_net", "nn.Linear(200, 1)", "cannot take the data's rows, which are float32 of shape (2, 8, 8)"),
        ("double_net", "nn.Linear(128, 1).double()", "cannot take the data's rows"),
        ("in_place_net", "nn.Hardtanh(0, 0.1, inplace=True), nn.Linear(128, 1)", "changes its input in place"),
    ],
)
def test_a_model_that_does_not_fit_the_data_fails_before_its_first_step(name, layers, cause):
    run, _ = train_here(spec_with(name, layers, methods=["erm"], seeds=1), "run")
    assert cause in run.trials.error[0]


def test_a_default_dtype_holds_for_every_trial():
    prelude = "torch.set_default_dtype(torch.float64)"
    try:
        run, plans = train_here(spec_with("precise_net", "nn.Linear(4, 1)", prelude, data="plugins:Blobs"), "run")
    finally:
        torch.set_default_dtype(torch.float32)
    assert list(run.trials.status) == ["done"] * 4
    assert {plan.config.dtype for plan in plans} == {"float64"}


def test_data_that_is_not_finite_is_refused_with_its_row():
    good, bad = (Environment(torch.tensor([[1.0], [value]]), torch.tensor([0, 1])) for value in (2, float("nan")))
    with pytest.raises(shiftsweep.InputError, match="test environment 'b': row 1 has an input that is NaN"):
        Splits(task=Task("binary"), train={"a": good}, val={"a": good}, test={"b": bad})

"""What makes the step and the evaluation of a small network cheap, each against the plain way."""

import copy
import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from plugins import Blobs
from reference import DIGITS, assert_same_as_plain, randomise
from torch import nn

from shiftsweep.core import MLP, Algorithm, Trial, make_recipe
from shiftsweep.core.engine.network import Network
from shiftsweep.core.engine.perceptron import DensePass
from shiftsweep.core.models import products, table_net
from shiftsweep.core.optimizers import fused_adam, step_and_clear
from shiftsweep.core.sparsity.column_mask import GATE, bar_all_but, behind_gate

COLUMNS = {"a": 100, "b": 1, "c": 27}


@pytest.fixture(params=["mkl", "onednn"])
def _library(request, monkeypatch):
    if request.param == "onednn" and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(products, "prefers_onednn", lambda: request.param == "onednn")
    monkeypatch.setattr(products, "_LEAST_WORK", 1)
    torch.manual_seed(0)


@pytest.mark.usefixtures("_library")
@pytest.mark.parametrize("shape", [(1, 1, 1), (70, 1, 9), (70, 9, 1), (33, 65, 17)])
def test_a_product_in_any_layout(shape):
    rows, inner, columns = shape
    for left in (torch.randn(rows, inner), torch.randn(inner, rows).T, torch.randn(rows, 2 * inner)[:, ::2]):
        for right in (torch.randn(inner, columns), torch.randn(columns, inner).T):
            bias, exact = torch.randn(columns), left.double() @ right.double()
            torch.testing.assert_close(products.multiply(left, right), exact.float())
            torch.testing.assert_close(products.multiply(left, right, bias, relu=True), (exact + bias).relu().float())


@pytest.mark.usefixtures("_library")
def test_a_product_passes_a_nan_through_its_relu():
    left = torch.ones(40, 32)
    left[3, 5] = torch.nan
    assert products.multiply(left, torch.ones(32, 32), relu=True).isnan().all(dim=1).nonzero().tolist() == [[3]]


@pytest.mark.usefixtures("_library")
@pytest.mark.parametrize("depth", [0, 2])
def test_a_perceptron_behind_a_gate(depth):
    model = behind_gate(randomise(MLP(12, depth).build(DIGITS.input_shape, 1)), DIGITS.input_shape, COLUMNS)
    bar_all_but(model, [0, 2])
    for masks in ({}, {GATE: torch.tensor([False, True, True])}):
        assert type(assert_same_as_plain(model, DIGITS, masks)._pass) is DensePass
    gradients = []
    for plain in (True, False):
        mask = torch.tensor([0.2, 0.5, 0.9], requires_grad=True)
        outputs = Network(model, DIGITS, make_recipe("erm").train, 0, plain).training_outputs(0, {GATE: mask})
        gradients += torch.autograd.grad(outputs.square().mean(), mask)
    torch.testing.assert_close(*gradients)
    assert gradients[0].count_nonzero() == 2


def test_a_gate_with_a_hook_is_called():
    model = behind_gate(MLP(12).build(DIGITS.input_shape, 1), DIGITS.input_shape, COLUMNS)
    model.gate.register_forward_hook(lambda _, __, outputs: 2 * outputs)
    assert assert_same_as_plain(model, DIGITS, {})._pass is None


def test_an_evaluation_sees_what_was_done_to_a_perceptron_later():
    model, inputs = MLP(12).build(DIGITS.input_shape, 1), DIGITS.train["env0"].inputs
    network = Network(model, DIGITS, make_recipe("erm").train, seed=0)
    model.relu1 = nn.Tanh()
    torch.testing.assert_close(network.predictor({})(inputs), model(inputs))


@pytest.mark.usefixtures("_library")
@pytest.mark.parametrize(("depth", "embedding"), [(0, 4), (1, 0), (3, 4)])
def test_members_that_take_turns_predict_as_all_at_once(depth, embedding):
    model = randomise(MLP(16, depth, embedding, members=5).build((6,), 3)).eval()
    inputs = torch.randn(table_net._FEWEST_ROWS_FOR_TURNS, 6)
    at_once = model(inputs)
    with torch.no_grad():
        assert model._can_take_turns(inputs)
        torch.testing.assert_close(model(inputs), at_once)
        model.scales[-1].register_forward_hook(lambda _, __, outputs: 0 * outputs)
        torch.testing.assert_close(model(inputs), model.output.bias.expand_as(at_once))


def test_the_short_adam_step_is_torchs_own():
    torch.manual_seed(0)
    ours = [torch.randn(shape, requires_grad=True) for shape in ((3, 4), (4,), (2,))]
    theirs = copy.deepcopy(ours)
    short, whole = fused_adam(ours, 0.1, momentum=0.8), fused_adam(theirs, 0.1, momentum=0.8)
    for step, learning in enumerate([(0, 1), (0, 1), (1,), (), (0, 1, 2), (0, 1, 2), (2,)]):
        short.param_groups[0]["lr"] = whole.param_groups[0]["lr"] = 0.1 / (1 + step)
        for index in learning:
            ours[index].grad = theirs[index].grad = torch.randn_like(ours[index])
        step_and_clear(short)
        whole.step()
        whole.zero_grad()
        assert all(weight.grad is None for weight in ours)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    torch.testing.assert_close(short.state_dict()["state"], whole.state_dict()["state"], rtol=0, atol=0)


@dataclass(frozen=True)
class Noisy(Algorithm):
    def loss(self, step):
        return step.risks.mean() * (random.random() + np.random.rand() + torch.rand(()))


def test_steps_in_a_row_draw_the_same_numbers_and_leave_the_generators_as_they_were():
    singly, together = (Trial(MLP(4), Blobs().build(0), make_recipe(Noisy, steps=5), seed=0) for _ in range(2))
    losses = [singly.step() for _ in range(5)]
    random.seed(1)
    np.random.seed(1)
    with together.in_a_row():
        assert [together.step() for _ in range(4)] == losses[:4]
    assert together.step() == losses[4]
    assert (random.random(), np.random.rand()) == (random.Random(1).random(), np.random.RandomState(1).rand())


class StillNorm(nn.BatchNorm1d):
    def train(self, mode=True):
        return super().train(False)


@pytest.mark.parametrize(("norm", "learns"), [(nn.BatchNorm1d, True), (StillNorm, False)])
def test_every_step_has_the_modes_that_the_models_train_gives(norm, learns):
    class Normalised:
        def build(self, input_shape, outputs):
            return nn.Sequential(norm(*input_shape), nn.Linear(*input_shape, outputs))

    trial = Trial(Normalised(), Blobs().build(0), make_recipe("erm", steps=5), seed=0)
    for mode in (True, False):
        trial.model[0].training = mode
        trial.step()
        assert trial.model[0].training == learns


@dataclass(frozen=True)
class Doubling(Algorithm):
    def setup(self, trainer):
        trainer.head.register_forward_hook(lambda _, __, outputs: 2 * outputs)
        return {}

    def loss(self, step):
        return step.risks.mean()


@dataclass(frozen=True)
class PlainDoubling(Doubling):
    needs_plain_model = True


@pytest.mark.parametrize("settings", [{}, {"sparse": True, "keep_columns": 100}])
def test_a_hook_from_a_methods_setup_acts_in_training(settings):
    def first_loss(method):
        return Trial(MLP(12), DIGITS, make_recipe(method, steps=20, **settings), seed=0).step().item()

    assert first_loss(Doubling) == pytest.approx(first_loss(PlainDoubling))

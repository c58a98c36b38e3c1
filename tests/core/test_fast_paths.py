"""Each shortcut against the plain way: the whole masked model on the whole batch, by autograd."""

import sys
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from plugins import Blobs
from reference import DIGITS, assert_same_as_plain, random_masks, randomise
from torch import nn

from shiftsweep.core import MLP, ColoredDigits, Environment, MaskedModel, Task
from shiftsweep.core.engine import chunking, sparse_perceptron
from shiftsweep.core.engine.chain import find_chain
from shiftsweep.core.engine.perceptron import DensePass
from shiftsweep.core.engine.row_groups import group_rows
from shiftsweep.core.engine.shrinking import Shrinker
from shiftsweep.core.engine.sparse_perceptron import SparsePass, SparsePredictor


@pytest.fixture(autouse=True)
def _sparse_pass_at_any_size(monkeypatch):
    monkeypatch.setattr(sparse_perceptron, "_MIN_WORK", 0)


@settings(max_examples=60)
@given(st.integers(0, 3), st.integers(1, 20), st.sampled_from([1, 3]), st.sampled_from([0, 0.02, 0.1, 0.3, 0.9, None]))
def test_a_perceptron_under_any_mask(depth, width, outputs, density):
    torch.manual_seed(depth + width)
    model = randomise(MLP(width, depth).build(DIGITS.input_shape, outputs))
    data = replace(DIGITS, task=Task("multiclass", outputs)) if outputs > 1 else DIGITS
    assert_same_as_plain(model, data, {} if density is None else random_masks(model, density))


@pytest.mark.parametrize(("kind", "kept_bytes"), [("dense", 0), ("dense", 200_000), ("dense", 10**9), ("sparse", 0)])
def test_both_passes_at_any_memory_limit(kind, kept_bytes):
    torch.manual_seed(0)
    inputs = ColoredDigits(train_size=6000).build(0).train["env0"].inputs
    model = randomise(MLP(40).build(DIGITS.input_shape, 2))
    wires = list(random_masks(model, 0.3).values())
    parameters = list(model.parameters())
    for weight, wire in zip(parameters[::2], wires, strict=True):
        weight.data *= wire
    groups, weights = group_rows([inputs]), torch.randn(len(inputs), 2) / len(inputs)
    run = DensePass(groups, [40, 40, 2], kept_bytes) if kind == "dense" else SparsePass(groups, wires)
    fast, slow = run(parameters), model(inputs)
    found, expected = (list(torch.autograd.grad((outputs * weights).sum(), parameters)) for outputs in (fast, slow))
    if kind == "sparse":
        expected[::2] = [gradient * wire for gradient, wire in zip(expected[::2], wires, strict=True)]
        with torch.no_grad():
            torch.testing.assert_close(SparsePredictor(wires, parameters)(inputs), slow)
    torch.testing.assert_close((fast, found), (slow, expected))


def test_a_small_budget_takes_the_sparse_pass_and_a_large_one_the_dense():
    torch.manual_seed(0)
    model = MLP(64).build(DIGITS.input_shape, 1)
    passes = [type(assert_same_as_plain(model, DIGITS, random_masks(model, d))._pass) for d in (0.1, 0.8)]
    assert passes == [SparsePass, DensePass]


def test_without_numba_a_small_budget_takes_the_dense_pass(monkeypatch):
    monkeypatch.setitem(sys.modules, "shiftsweep.core.engine.sparse_kernels", None)
    monkeypatch.setattr(sparse_perceptron, "_kernels", sparse_perceptron._kernels.__wrapped__)
    model = MLP(64).build(DIGITS.input_shape, 1)
    assert type(assert_same_as_plain(model, DIGITS, random_masks(model, 0.1))._pass) is DensePass


@pytest.mark.parametrize("rows", [1, 63, 64, 65, 128])
def test_the_sparse_pass_takes_any_number_of_rows_and_passes_a_nan_on(rows):
    model = randomise(MLP(5).build((4,), 2))
    wires, inputs = [torch.ones_like(weight).bool() for weight in list(model.parameters())[::2]], torch.randn(rows, 4)
    inputs[rows // 2, 1] = torch.nan
    with torch.no_grad():
        found = SparsePredictor(wires, list(model.parameters()))(inputs)
        torch.testing.assert_close(found, model(inputs), equal_nan=True)


def test_rows_are_grouped_by_their_empty_channel():
    parts = [environment.inputs for environment in DIGITS.train.values()]
    groups, rebuilt = group_rows(parts), torch.zeros(600, 128)
    for group in groups:
        rebuilt[group.rows[:, None], group.columns] = group.values
    assert [len(group.columns) for group in groups] == [64, 64]
    assert torch.equal(rebuilt, torch.cat(parts).flatten(1))


def test_rows_of_zeros_and_rows_with_no_zeros():
    model = randomise(MLP(6).build((4,), 1))
    for scale in (0, 1):
        data = Blobs(rows=300).build(0).map(lambda env, scale=scale: Environment(scale * env.inputs, env.targets))
        assert_same_as_plain(model, data, {})
        assert_same_as_plain(model, data, random_masks(model, 0.2))


def test_a_unit_with_no_inputs_still_passes_its_bias_on():
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1))
    masks = {"0.weight": torch.tensor([[1] * 4, [0] * 4, [1] * 4]).bool(), "2.weight": torch.tensor([[1, 1, 0]]).bool()}
    assert [wire.shape for wire in Shrinker(model, find_chain(model, (4,)), masks).wires] == [(1, 4), (1, 1)]
    network = assert_same_as_plain(randomise(model), Blobs().build(0), masks)
    assert (network._model[0].bias.grad != 0).tolist() == [True, True, False]


def altered_chains():
    class Doubled(nn.Linear):
        def forward(self, inputs):
            return 2 * super().forward(inputs)

    hooked, shared, fixed = nn.Linear(128, 1), nn.Linear(128, 128), nn.Linear(128, 128).requires_grad_(False)
    hooked.register_forward_hook(lambda module, inputs, outputs: outputs + 1)
    bodies = [
        [Doubled(128, 1)],
        [hooked],
        [shared, nn.ReLU(), shared, nn.ReLU(), nn.Linear(128, 1)],
        [fixed, nn.ReLU(), nn.Linear(128, 1)],
        [nn.Linear(128, 8), nn.LayerNorm(8), nn.Linear(8, 1)],
        [nn.Linear(128, 8), nn.Softmax(1), nn.Linear(8, 1)],
    ]
    return [
        *(nn.Sequential(nn.Flatten(), *body) for body in bodies),
        nn.Sequential(nn.Linear(8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(48, 1)),
        nn.Sequential(nn.Conv2d(2, 4, 3, groups=2), nn.Flatten(), nn.Linear(144, 1)),
    ]


@pytest.mark.parametrize("model", altered_chains())
def test_other_models_are_not_rewritten(model):
    assert assert_same_as_plain(model, DIGITS, random_masks(model, 0.1))._cut is None


class Centred(nn.Module):
    def forward(self, inputs):
        return inputs - inputs.mean(dim=0)


@pytest.mark.parametrize(("middle", "is_chunked"), [(nn.Tanh(), True), (Centred(), False), (nn.BatchNorm1d(16), False)])
def test_a_large_batch_is_chunked_unless_its_rows_affect_each_other(monkeypatch, middle, is_chunked):
    monkeypatch.setattr(chunking, "ACTIVATION_BYTES", 20_000)
    model = nn.Sequential(nn.Flatten(), nn.Linear(128, 16), middle, nn.LayerNorm(16), nn.Linear(16, 1))
    network = assert_same_as_plain(model, DIGITS, random_masks(model, 0.5))
    assert (network._chunk_rows is not None) == is_chunked


def test_a_last_layer_of_zeros_does_not_hide_that_rows_affect_each_other():
    model = nn.Sequential(nn.Linear(4, 64), nn.BatchNorm1d(64, track_running_stats=False), nn.Linear(64, 1))
    nn.init.zeros_(model[2].weight)
    assert chunking.rows_per_chunk(model, torch.randn(4000, 4), limit_bytes=100_000) is None


def test_chunks_keep_a_bounded_amount_and_replay_their_dropout():
    model = nn.Sequential(nn.Linear(4, 64), nn.Dropout(0.5), nn.Tanh(), nn.Linear(64, 1))
    inputs, kept, found = torch.randn(4000, 4), [], []
    size = chunking.rows_per_chunk(model, inputs, limit_bytes=100_000)

    def note(tensor):
        kept.append(tensor.nbytes * (tensor.shape[-1] == 64) * (tensor.shape[0] == size))
        return tensor.detach()

    torch.manual_seed(0)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        found.append(chunking.in_chunks(model, inputs, size))
    torch.manual_seed(0)
    found.append(torch.cat([model(chunk) for chunk in inputs.split(size)]))
    torch.testing.assert_close(*(torch.autograd.grad(outputs.mean(), list(model.parameters())) for outputs in found))
    assert 0 < sum(kept) < 200_000


def test_the_relaxed_mask_and_its_gradient_match_the_formula():
    masked = MaskedModel(nn.Linear(50, 1), keep=0.5)
    masked.scores.data = torch.linspace(0, 1, 50)
    fast = masked.relaxed_mask(0.7, torch.Generator().manual_seed(0))
    noise = torch.empty(50).uniform_(generator=torch.Generator().manual_seed(0)).logit()
    slow = (((masked.scores + 1e-12).log() - (1 - masked.scores + 1e-12).log() + noise) / 0.7).sigmoid()
    found = [torch.autograd.grad(mask @ torch.arange(50.0), masked.scores) for mask in (fast, slow)]
    torch.testing.assert_close((fast, found[0]), (slow, found[1]), rtol=1e-4, atol=1e-6)

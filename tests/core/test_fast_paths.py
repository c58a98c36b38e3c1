"""Each shortcut against the plain way: the whole masked model on the whole batch, by autograd."""

import copy
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from plugins import Blobs, TiedConvNet
from torch import nn

from shiftsweep.core import MLP, ColoredDigits, Environment, MaskedModel, Task, Trial, chunking, make_recipe
from shiftsweep.core.chain import find_chain
from shiftsweep.core.learner import GradientLearner
from shiftsweep.core.masking import maskable_weights
from shiftsweep.core.network import Network
from shiftsweep.core.perceptron import DensePass
from shiftsweep.core.row_groups import group_rows
from shiftsweep.core.shrinking import Shrinker
from shiftsweep.core.sparse_perceptron import SparsePass, SparsePredictor

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]
DIGITS = ColoredDigits(train_size=600, val_size=20, test_size=20).build(0)


def randomise(model):
    """Biases start at zero, which would hide a unit that passes nothing else on."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            nn.init.normal_(parameter, std=0.5)
    return model


def random_masks(model, density):
    return {name: torch.rand_like(weight) < density for name, weight in maskable_weights(model).items()}


def gradients(model):
    return {name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in model.named_parameters()}


def assert_same_as_plain(model, data, masks, train=None):
    """Returns the fast network, so that a test can see which way it took."""
    train, found = train or make_recipe("erm").train, []
    for plain in (True, False):
        own = copy.deepcopy(model)
        network = Network(own, data, train, seed=0, plain=plain)
        network.freeze(masks)
        for _ in range(2):  # Buffers are reused.
            own.zero_grad()
            outputs = network.training_outputs(0, masks)
            (outputs * torch.linspace(-1, 2, outputs.numel()).to(outputs).view_as(outputs)).mean().backward()
        own.eval()
        with torch.no_grad():
            predictions = network.predictor(masks)(next(iter(data.test.values())).inputs)
        found.append((outputs, gradients(own), predictions))
    torch.testing.assert_close(found[1], found[0], rtol=1e-4, atol=2e-5)
    return network


@settings(max_examples=60)
@given(st.integers(0, 3), st.integers(1, 20), st.sampled_from([1, 3]), st.sampled_from([0, 0.02, 0.1, 0.3, 0.9, None]))
def test_a_perceptron_under_any_mask(depth, width, outputs, density):
    torch.manual_seed(depth + width)
    model = randomise(MLP(width, depth).build(DIGITS.input_shape, outputs))
    data = replace(DIGITS, task=Task("multiclass", outputs)) if outputs > 1 else DIGITS
    assert_same_as_plain(model, data, {} if density is None else random_masks(model, density))


@pytest.mark.parametrize("kept_bytes", [0, 200_000, 10**9])
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_both_passes_at_any_memory_limit(kind, kept_bytes):
    torch.manual_seed(0)
    inputs = ColoredDigits(train_size=6000).build(0).train["env0"].inputs
    model = randomise(MLP(40).build(DIGITS.input_shape, 2))
    wires = list(random_masks(model, 0.3).values())
    parameters = list(model.parameters())
    for weight, wire in zip(parameters[::2], wires, strict=True):
        weight.data *= wire
    groups, weights = group_rows([inputs]), torch.randn(len(inputs), 2) / len(inputs)
    run = DensePass(groups, [40, 40, 2], kept_bytes) if kind == "dense" else SparsePass(groups, wires, kept_bytes)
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
    assert passes[1] is DensePass
    assert passes[0] is (SparsePass if torch.backends.mkl.is_available() else DensePass)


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
    assert [wire.shape for wire in Shrinker(find_chain(model, (4,)), masks).wires] == [(1, 4), (1, 1)]
    network = assert_same_as_plain(randomise(model), Blobs().build(0), masks)
    assert (network._model[0].bias.grad != 0).tolist() == [True, True, False]


def convolutions():
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.GELU(), nn.AvgPool2d(2), nn.Flatten()),
        nn.Sequential(nn.Linear(32, 9), nn.BatchNorm1d(9), nn.Tanh(), nn.Linear(9, 9), nn.Sigmoid(), nn.Linear(9, 1)),
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("batch_size", [None, 32])
@pytest.mark.parametrize(("seed", "density"), [(0, 0.0), (1, 0.1), (2, 0.15), (3, 0.25), (4, 0.4)])
def test_dead_channels_are_dropped(device, batch_size, seed, density):
    torch.manual_seed(seed)
    model = randomise(convolutions()).double().to(device)
    data = DIGITS.map(lambda env: Environment(env.inputs.double(), env.targets)).to(torch.device(device))
    masks = random_masks(model, density)
    masks["1.0.weight"][:, :3] = False
    network = assert_same_as_plain(model, data, masks, make_recipe("erm", batch_size=batch_size).train)
    assert len(network._shrinker.wires[0]) <= 5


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
    assert assert_same_as_plain(model, DIGITS, random_masks(model, 0.1))._shrinker is None


class Centred(nn.Module):
    def forward(self, inputs):
        return inputs - inputs.mean(dim=0)


@pytest.mark.parametrize(("middle", "is_chunked"), [(nn.Tanh(), True), (Centred(), False), (nn.BatchNorm1d(16), False)])
def test_a_large_batch_is_chunked_unless_its_rows_affect_each_other(monkeypatch, middle, is_chunked):
    monkeypatch.setattr(chunking, "ACTIVATION_BYTES", 20_000)
    model = nn.Sequential(nn.Flatten(), nn.Linear(128, 16), middle, nn.LayerNorm(16), nn.Linear(16, 1))
    network = assert_same_as_plain(model, DIGITS, random_masks(model, 0.5))
    assert (network._chunk_rows is not None) == is_chunked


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


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["sparse_irm", "sparse_rex", "irm"])
def test_every_step_of_a_trial_has_the_plain_loss_and_gradients(method, device):
    torch.manual_seed(0)
    recipe = make_recipe(method, steps=14, warmup_steps=8, keep=0.1, lr=0.01, penalty_weight=10)
    model, data = MLP(32).build(DIGITS.input_shape, 1).to(device), DIGITS.to(torch.device(device))
    fast, slow = (GradientLearner(copy.deepcopy(model), data, recipe, 0, plain) for plain in (False, True))
    for step in range(14):
        slow.model.load_state_dict(fast.model.state_dict())
        slow.load(copy.deepcopy(fast.state()))
        found = []
        for learner in (fast, slow):
            scores = [learner._mask.masked.scores] if learner._mask else []
            loss = learner.loss(step)
            found.append((loss, torch.autograd.grad(loss, [*learner.model.parameters(), *scores], allow_unused=True)))
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-6)
        fast.step(step)


def losses(model, device, **settings):
    recipe = make_recipe("sparse_irm", steps=10, warmup_steps=5, keep=0.5, penalty_weight=1, **settings)
    trial = Trial(model, DIGITS, recipe, seed=0, device=device)
    return [trial.step().item() for _ in range(10)] + [trial.evaluate()["val", "env0", "loss"]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", [MLP(16), TiedConvNet()])
def test_lower_precision_is_close_and_does_not_outlast_the_step(device, model):
    before = torch.backends.cuda.matmul.fp32_precision
    full, halved = losses(model, device), losses(model, device, precision="bf16")
    assert halved != full
    assert halved == pytest.approx(full, rel=0.05)
    assert losses(model, device, precision="tf32") == pytest.approx(full, rel=0.05)
    assert torch.backends.cuda.matmul.fp32_precision == before


@pytest.mark.parametrize("device", DEVICES)
def test_a_compiled_model_gives_the_same_losses(device):
    torch.compiler.reset()
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    # On a CPU the model is traced but no code is generated, which would need a C++ compiler and a minute.
    with torch.compiler.set_stance(force_backend=backend if device == "cpu" else None):
        assert losses(MLP(16), device, compile=True) == pytest.approx(losses(MLP(16), device), rel=1e-3)
    assert device == "cuda" or 1 <= len(graphs) <= 3


@pytest.mark.parametrize("batch_size", [None, 32])
def test_a_step_reads_no_value_back_from_the_device(monkeypatch, batch_size):
    """A meta tensor has no values, so anything that would make the host wait for a GPU fails here."""
    monkeypatch.setattr("shiftsweep.core.mask_search.stream", lambda *labels, device: None)
    with torch.device("meta"):
        model = MLP(8).build(DIGITS.input_shape, 1)
    data = copy.copy(DIGITS)
    object.__setattr__(data, "train", {name: env.to(torch.device("meta")) for name, env in DIGITS.train.items()})
    recipe = make_recipe("sparse_irm", schedule="paper", warmup_steps=1, batch_size=batch_size)
    learner = GradientLearner(model, data, recipe, seed=0)
    assert [learner.step(step).device.type for step in range(3)] == ["meta"] * 3

"""Everything that a GPU does differently, on the CPU and on CUDA. It needs only `core`, torch and pytest."""

import copy

import pytest
import torch
from plugins import TiedConvNet
from reference import DEVICES, DIGITS, assert_same_as_plain, random_masks, randomise
from torch import nn

from shiftsweep.core import MLP, Environment, Trial, make_recipe
from shiftsweep.core.ridge import ModelProblem, ridge_search
from shiftsweep.core.training.training_loop import TrainingLoop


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
    assert len(network._cut.wires[0]) <= 5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["sparse_irm", "sparse_rex", "irm"])
def test_every_step_of_a_trial_has_the_plain_loss_and_gradients(method, device):
    torch.manual_seed(0)
    recipe = make_recipe(method, steps=14, warmup_steps=8, keep=0.1, lr=0.01, penalty_weight=10)
    model, data = MLP(32).build(DIGITS.input_shape, 1).to(device), DIGITS.to(torch.device(device))
    fast, slow = (
        TrainingLoop(recipe.algorithm, copy.deepcopy(model), data, recipe.train, recipe.timeline, 0, plain)
        for plain in (False, True)
    )
    for step in range(14):
        slow.model.load_state_dict(fast.model.state_dict())
        slow.load(copy.deepcopy(fast.save()), step)
        found = []
        for trainer in (fast, slow):
            scores = [trainer.state["sparse.mask"].masked.scores] if recipe.mask else []
            loss = recipe.algorithm.objective(trainer.forward())
            found.append((loss, torch.autograd.grad(loss, [*trainer.model.parameters(), *scores], allow_unused=True)))
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-6)
        fast.take_step()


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


def test_a_model_compiled_for_a_cpu_gives_the_same_losses():
    torch.compiler.reset()
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    # The model is traced but no code is generated, which would need a C++ compiler and a minute.
    with torch.compiler.set_stance(force_backend=backend):
        assert losses(MLP(16), "cpu", compile=True) == pytest.approx(losses(MLP(16), "cpu"), rel=1e-3)
    assert 1 <= len(graphs) <= 3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("batch_size", [None, 16])
def test_a_trial_agrees_with_the_cpu_and_resumes(device, batch_size):
    pytest.importorskip("safetensors")

    def new(method, device):
        recipe = make_recipe(method, steps=16, eval_every=4, penalty_weight=1, keep=300, batch_size=batch_size)
        return Trial(MLP(8), DIGITS, recipe, seed=0, device=device)

    def last(trial):
        while not trial.finished:
            metrics = trial.advance()
        return metrics["val", "env0", "loss"], metrics["model", "all", "kept_weights"]

    assert last(new("irm", device)) == pytest.approx(last(new("irm", "cpu")), rel=1e-3)
    first, resumed = new("sparse_irm", device), new("sparse_irm", device)
    first.step()
    resumed.restore(first.save())
    assert last(resumed) == pytest.approx((last(first)[0], 300))


@pytest.mark.parametrize("device", DEVICES)
def test_a_ridge_search_agrees_with_the_cpu(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(128, 3), nn.Tanh(), nn.Linear(3, 2)).double()
    rows = (DIGITS.train["env0"].inputs.double(), DIGITS.train["env0"].targets)
    problem = ModelProblem(model, nn.functional.cross_entropy, rows, rows)
    found = [
        [ride.loss for ride in ridge_search(moved, rides=2, ride_steps=3, finish_steps=5).rides]
        for moved in (problem, problem.to(torch.device(device)))
    ]
    assert len(found[0]) == 2
    assert found[1] == pytest.approx(found[0], rel=1e-4)

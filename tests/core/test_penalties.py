import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shiftsweep.core import StepOutputs, Task
from shiftsweep.core.algorithms.bayesian_irm import BayesianIRM
from shiftsweep.core.algorithms.fishr import Fishr
from shiftsweep.core.algorithms.groups.group_dro import GroupDRO
from shiftsweep.core.algorithms.irm import IRMv1
from shiftsweep.core.algorithms.irm_rex import IRMWithREx
from shiftsweep.core.algorithms.rex import REx

TASKS = [Task("binary"), Task("multiclass", 4), Task("regression"), Task("regression", 3)]
SIZES = st.lists(st.integers(2, 12), min_size=1, max_size=4)


def draw(task, sizes, seed):
    random = torch.Generator().manual_seed(seed)
    outputs = [3 * torch.randn(n, task.outputs, generator=random, dtype=torch.float64) for n in sizes]
    if task.kind == "regression":
        targets = [torch.randn(n, task.outputs, generator=random, dtype=torch.float64) for n in sizes]
    else:
        targets = [torch.randint(max(2, task.outputs), (n,), generator=random) for n in sizes]
    return [z.requires_grad_() for z in outputs], targets


def plain_risk(task, z, y):
    if task.kind == "binary":
        return (torch.log1p(z[:, 0].exp()) - y * z[:, 0]).mean()
    if task.kind == "multiclass":
        return (z.logsumexp(1) - z[torch.arange(len(z)), y]).mean()
    return ((z - y) ** 2).mean()


def scale_gradient(task, z, y):
    scale = torch.ones((), dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(plain_risk(task, scale * z, y), scale, create_graph=True)[0]


def assert_same_with_gradients(actual, expected, outputs):
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, outputs), torch.autograd.grad(expected, outputs))


@given(st.sampled_from(TASKS), SIZES, st.integers(0, 999))
def test_irm_matches_autograd(task, sizes, seed):
    outputs, targets = draw(task, sizes, seed)
    expected = sum(scale_gradient(task, z, y) ** 2 for z, y in zip(outputs, targets, strict=True)) / len(sizes)
    assert_same_with_gradients(IRMv1().penalty(StepOutputs(task, outputs, targets)), expected, outputs)


@given(st.sampled_from(TASKS), SIZES, st.integers(0, 999))
def test_irm_on_a_minibatch_multiplies_two_halves(task, sizes, seed):
    outputs, targets = draw(task, sizes, seed)
    expected = sum(
        scale_gradient(task, z[::2], y[::2]) * scale_gradient(task, z[1::2], y[1::2])
        for z, y in zip(outputs, targets, strict=True)
    ) / len(sizes)
    assert_same_with_gradients(
        IRMv1().penalty(StepOutputs(task, outputs, targets, is_minibatch=True)), expected, outputs
    )


@given(st.sampled_from(TASKS), SIZES, st.integers(0, 999))
def test_rex_is_the_population_variance_of_the_risks(task, sizes, seed):
    outputs, targets = draw(task, sizes, seed)
    risks = [plain_risk(task, z, y) for z, y in zip(outputs, targets, strict=True)]
    expected = sum((risk - sum(risks) / len(risks)) ** 2 for risk in risks) / len(risks)
    assert_same_with_gradients(REx().penalty(StepOutputs(task, outputs, targets)), expected, outputs)


@pytest.mark.parametrize("penalty", [IRMv1(), REx()])
def test_huge_logits_stay_finite(penalty):
    outputs = [torch.tensor([[1e4], [-1e4]], requires_grad=True) for _ in range(2)]
    value = penalty.penalty(StepOutputs(Task("binary"), outputs, [torch.tensor([0, 1]), torch.tensor([1, 0])]))
    assert value.isfinite()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(value, outputs))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("noise", [0, 0.3])
def test_bayesian_irm_is_irm_at_drawn_scales(task, noise):
    outputs, targets = draw(task, [5, 7], 0)
    step = StepOutputs(task, outputs, targets)
    torch.manual_seed(0)
    found = BayesianIRM(scale_noise=noise, scale_draws=3).penalty(step)
    torch.manual_seed(0)
    gradients = []
    for scales in 1 + noise * torch.randn(3, 2):
        for scale, z, y in zip(scales.double().requires_grad_().unbind(), outputs, targets, strict=True):
            gradients += torch.autograd.grad(plain_risk(task, scale * z, y), scale, create_graph=True)
    assert torch.allclose(found, IRMv1().penalty(step)) == (noise == 0)
    assert_same_with_gradients(found, torch.stack(gradients).square().mean(), outputs)


@pytest.mark.parametrize("task", TASKS)
def test_fishr_matches_the_variance_of_each_rows_own_gradient(task):
    torch.manual_seed(0)
    head, state, averages = torch.nn.Linear(3, task.outputs).double(), {}, 0
    for seed in range(2):
        targets = draw(task, [5, 7], seed)[1]
        features = [torch.randn(len(y), 3, dtype=torch.float64, requires_grad=True) for y in targets]
        found = Fishr(0.9).penalty(
            StepOutputs(task, list(map(head, features)), targets, state=state, features=features)
        )
        variances = []
        for h, y in zip(features, targets, strict=True):
            losses = [plain_risk(task, head(h[[row]]), y[[row]]) for row in range(len(y))]
            gradients = [torch.autograd.grad(loss, [head.weight, head.bias], create_graph=True) for loss in losses]
            variances.append(torch.stack([torch.cat([w.flatten(), b]) for w, b in gradients]).var(0, correction=0))
        averages = 0.9 * averages + 0.1 * torch.stack(variances)
        assert_same_with_gradients(found, (averages / 0.1).var(0, correction=0).mean(), features)
        averages = averages.detach()


def test_group_dro_reweights_by_the_risks_so_far():
    task, state, weights = TASKS[1], {}, torch.ones(3, dtype=torch.float64)
    for seed in range(3):
        outputs, targets = draw(task, [4, 5, 6], seed)
        risks = torch.stack([plain_risk(task, z, y) for z, y in zip(outputs, targets, strict=True)])
        weights = weights * (0.5 * risks.detach()).exp()
        found = GroupDRO(0.5).loss(StepOutputs(task, outputs, targets, state=state))
        assert_same_with_gradients(found, weights @ risks / weights.sum(), outputs)


@given(st.sampled_from(TASKS), SIZES, st.integers(0, 999))
def test_both_penalties_add_up(task, sizes, seed):
    outputs, targets = draw(task, sizes, seed)
    risks = torch.stack([plain_risk(task, z, y) for z, y in zip(outputs, targets, strict=True)])
    slopes = torch.stack([scale_gradient(task, z, y) for z, y in zip(outputs, targets, strict=True)])
    expected = (slopes**2).mean() + 3 * ((risks - risks.mean()) ** 2).mean()
    assert_same_with_gradients(IRMWithREx(rex_weight=3).penalty(StepOutputs(task, outputs, targets)), expected, outputs)

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shiftsweep.core import Task
from shiftsweep.core.penalties import IRMv1, REx, StepOutputs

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
    assert_same_with_gradients(IRMv1()(StepOutputs(task, outputs, targets)), expected, outputs)


@given(st.sampled_from(TASKS), SIZES, st.integers(0, 999))
def test_irm_on_a_minibatch_multiplies_two_halves(task, sizes, seed):
    outputs, targets = draw(task, sizes, seed)
    expected = sum(
        scale_gradient(task, z[::2], y[::2]) * scale_gradient(task, z[1::2], y[1::2])
        for z, y in zip(outputs, targets, strict=True)
    ) / len(sizes)
    assert_same_with_gradients(IRMv1()(StepOutputs(task, outputs, targets, is_minibatch=True)), expected, outputs)


@given(st.sampled_from(TASKS), SIZES, st.integers(0, 999))
def test_rex_is_the_population_variance_of_the_risks(task, sizes, seed):
    outputs, targets = draw(task, sizes, seed)
    risks = [plain_risk(task, z, y) for z, y in zip(outputs, targets, strict=True)]
    expected = sum((risk - sum(risks) / len(risks)) ** 2 for risk in risks) / len(risks)
    assert_same_with_gradients(REx()(StepOutputs(task, outputs, targets)), expected, outputs)


@pytest.mark.parametrize("penalty", [IRMv1(), REx()])
def test_huge_logits_stay_finite(penalty):
    outputs = [torch.tensor([[1e4], [-1e4]], requires_grad=True) for _ in range(2)]
    value = penalty(StepOutputs(Task("binary"), outputs, [torch.tensor([0, 1]), torch.tensor([1, 0])]))
    assert value.isfinite()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(value, outputs))

"""Attention and adaptive pooling, whose own CUDA kernels add gradients up in no fixed order."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
from pretend_gpu import pretend_gpu
from reference import DIGITS, NEEDS_CUDA
from torch import nn

from shiftsweep.core import Environment, Trial, make_recipe
from shiftsweep.core.engine.arithmetic import with_repeatable_pools
from shiftsweep.core.engine.chain import find_chain
from shiftsweep.core.models.calling import Builder

CUDA = torch.device("cuda")
SMALL = DIGITS.map(lambda env: Environment(env.inputs[:8], env.targets[:8]))


def start(device, side=3, **options):
    def net(input_shape, outputs):
        pooling = [nn.Conv2d(2, 2, 1), nn.AdaptiveAvgPool2d((side, 8)), nn.Flatten(1, 2)]
        attention = nn.TransformerEncoderLayer(8, 1, 4, dropout=0, batch_first=True)
        return nn.Sequential(*pooling, attention, nn.Flatten(), nn.Linear(16 * side, outputs))

    return Trial(Builder(net), SMALL, make_recipe("erm", steps=3, eval_every=3), seed=100, device=device, **options)


@pytest.mark.parametrize("kind", ["Avg", "Max"])
@pytest.mark.parametrize("size", [(3,), (7, 7), (None, 3), (3, 2, 4), (1, 1)])
def test_a_pool_has_the_values_and_gradients_of_torchs_own(kind, size):
    pool = getattr(nn, f"Adaptive{kind}Pool{len(size)}d")(size[0] if len(set(size)) == 1 else size)
    # Whole numbers, so that a maximum has ties.
    rows = torch.randint(3, (2, 3, *(5, 4, 2)[: len(size)]), generator=torch.Generator().manual_seed(100))
    rows, found = rows.double().requires_grad_(), []
    for module in (with_repeatable_pools(deepcopy(pool), CUDA), pool):
        pooled = module(rows)
        found.append((pooled, torch.autograd.grad(pooled, rows, torch.arange(pooled.numel()).view_as(pooled).double())))
    torch.testing.assert_close(*found)
    assert size == (1, 1) or found[0][0].grad_fn.name() == "StackBackward0" != found[1][0].grad_fn.name()


def test_a_model_with_such_a_pool_still_compiles_and_is_still_a_chain():
    layers = nn.Conv2d(1, 2, 1), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(18, 1)
    model, rows = with_repeatable_pools(nn.Sequential(*layers), CUDA), torch.ones(2, 1, 5, 5)
    torch.testing.assert_close(torch.compile(model.forward, backend="eager", fullgraph=True)(rows), model(rows))
    assert find_chain(model, (1, 5, 5))


def test_a_step_on_a_gpu_uses_neither_kernel(monkeypatch):
    with pretend_gpu() as gpu:
        metrics = (trial := start("cuda")).advance()
        assert (gpu.unordered, trial.replay.notes, trial.replay.replayed_steps) == (set(), [], 2)
        with monkeypatch.context() as patch:
            patch.setattr("shiftsweep.core.trial.repeatable_attention", nullcontext)
            patch.setattr("shiftsweep.core.trial.with_repeatable_pools", lambda model, device: model)
            start("cuda").step()
        assert len(gpu.unordered) == 2
    monkeypatch.setattr("shiftsweep.core.trial.repeatable_attention", None)  # A CPU keeps torch's kernels.
    assert start("cpu").advance()["val", "env0", "loss"] == pytest.approx(metrics["val", "env0", "loss"], rel=1e-3)


@NEEDS_CUDA
def test_both_repeat_on_cuda():
    trials = [start("cuda", side=509, replay=replay) for replay in (True, True, False)]
    for trial in trials:
        trial.advance()
    assert len({trial.save() for trial in trials}) == 1

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from plugins import TiedConvNet
from torch import nn

from shiftsweep import InputError
from shiftsweep.core import ColoredDigits, MaskedModel, Trial, make_recipe
from shiftsweep.core.sparsity.masking import count_budget, maskable_weights


def test_only_matrices_and_kernels_are_masked_and_a_tied_one_counts_once():
    assert list(maskable_weights(TiedConvNet().build((2, 8, 8), 1))) == ["stem.weight", "first.weight", "head.weight"]
    others = nn.Sequential(nn.LayerNorm((3, 4)), nn.MultiheadAttention(4, 1, add_bias_kv=True))
    assert list(maskable_weights(others)) == ["1.in_proj_weight", "1.out_proj.weight"]


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: TiedConvNet().build((2, 8, 8), 1), (5, 2, 8, 8)),
        (lambda: nn.LSTM(3, 4), (6, 2, 3)),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0), (6, 2, 4)),
    ],
)
def test_a_masked_model_equals_a_copy_with_those_weights_zeroed(build, shape):
    torch.manual_seed(0)
    model, inputs = build().eval(), torch.randn(shape)
    zeroed, keys = copy.deepcopy(model), list(model.state_dict())
    masked = MaskedModel(model, keep=0.5)
    mask = torch.rand(masked.scores.shape) < 0.5
    with torch.no_grad():
        for name, part in masked.by_layer(mask).items():
            zeroed.get_parameter(name).mul_(part)
    torch.testing.assert_close(masked(inputs, mask=mask), zeroed(inputs))
    assert list(model.state_dict()) == keys


def test_convolutions_batchnorm_and_tied_weights_train_under_a_mask():
    data = ColoredDigits(train_size=200, val_size=100, test_size=50).build(0)
    trial = Trial(TiedConvNet(), data, make_recipe("sparse_erm", steps=60, lr=0.01, keep=150, warmup_steps=40), seed=0)
    tied_before = trial.model.first.weight.clone()
    while not trial.finished:
        metrics = trial.advance()
    assert metrics["model", "all", "kept_weights"] == 150
    assert metrics["train", "env0", "accuracy"] > 0.8
    assert trial.model.second.weight is trial.model.first.weight
    assert not torch.equal(trial.model.first.weight, tied_before)
    assert trial.model.norm.num_batches_tracked == 60


@pytest.mark.parametrize("temperature", [0.03, 1.0, 5.0])
def test_scores_of_zero_and_one_give_no_nan(temperature):
    masked = MaskedModel(nn.Linear(300, 3), keep=1.0)
    masked.scores.data = torch.tensor([0.0, 1.0, 0.5]).repeat(300)
    mask = masked.relaxed_mask(temperature, torch.Generator().manual_seed(0))
    masked(torch.ones(2, 300), mask=mask).square().sum().backward()
    assert mask.isfinite().all()
    assert masked.scores.grad.isfinite().all()
    assert masked.scores.grad[2::3].abs().sum() > 0


def test_the_relaxed_mask_passes_one_half_with_the_keep_probability():
    masked = MaskedModel(nn.Linear(200, 200), keep=1.0)
    masked.scores.data.fill_(0.2)
    mask = masked.relaxed_mask(0.5, torch.Generator().manual_seed(0))
    assert float((mask > 0.5).float().mean()) == pytest.approx(0.2, abs=0.01)


@given(st.integers(2, 60), st.integers(0, 999), st.booleans())
def test_binary_masks_keep_the_budget(budget, seed, with_ties):
    random = torch.Generator().manual_seed(seed)
    masked = MaskedModel(nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 4)), keep=budget)
    scores = torch.rand(60, generator=random)
    masked.scores.data = scores = scores.round() if with_ties else scores
    top = masked.top_mask()
    assert top.sum() == budget
    assert budget == 60 or scores[top].min() >= scores[~top].max()
    drawn = masked.sampled_mask(generator=random)
    assert drawn.sum() <= budget
    assert (scores[drawn] > 0).all()


@pytest.mark.parametrize(("keep", "budget"), [(0.29, 29), (1, 100), (1.0, 100), (7, 7), (1e1, 10), (0.999, 99)])
def test_a_budget_is_a_fraction_or_a_count(keep, budget):
    assert count_budget(keep, 100) == budget


@pytest.mark.parametrize("keep", [0, -1, 1.5, "all", 0.001, float("nan"), float("inf")])
def test_an_impossible_budget_is_refused(keep):
    with pytest.raises(InputError, match="keep"):
        count_budget(keep, 100)

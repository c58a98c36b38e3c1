"""The ResNet, BatchNorm under a mask, and the probe."""

import copy

import pytest
import torch
import torchvision
from plugins import Blobs
from torch import nn

from shiftsweep.core import MLP, ColoredDigits, Trial, make_recipe
from shiftsweep.core.batch_norm import fit_statistics
from shiftsweep.core.masking import maskable_weights
from shiftsweep.core.models import ResNet
from shiftsweep.core.probe import probe


@pytest.fixture(scope="module")
def digits():
    return ColoredDigits(train_size=200, val_size=400, test_size=40).build(0)


def test_the_resnet_is_torchvisions_with_a_small_stem_and_only_its_convolutions_are_masked():
    ours, theirs = ResNet().build((3, 64, 32), 2), torchvision.models.resnet18(num_classes=2)
    theirs.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    images = torch.randn(4, 3, 64, 32, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-4, rtol=1e-3)
    assert [weight.ndim for weight in maskable_weights(ours).values()] == [4] * 20


def test_batch_norm_has_the_statistics_of_the_evaluated_mask_and_training_is_unchanged(digits):
    def trained(eval_every):
        recipe = make_recipe("sparse_irm", schedule="paper", steps=4, eval_every=eval_every)
        trial = Trial(ResNet(2), digits, recipe, seed=0)
        while not trial.finished:
            trial.advance()
        return trial

    trial = trained(4)
    plain, rows = copy.deepcopy(trial.model), torch.cat([env.inputs for env in digits.train.values()])
    for name, mask in trial.masks().items():
        plain.get_parameter(name).data.mul_(mask)
    for layer in plain.modules():
        layer.momentum = 1.0
    plain.train()(rows)
    for name, statistic in plain.named_buffers():
        if statistic.ndim:
            torch.testing.assert_close(trial.model.get_buffer(name), statistic)
    assert trial.model.norm.momentum == 0.1
    assert trained(1).history[4] == trial.history[4]


def test_statistics_of_many_large_rows_pool_the_environments(monkeypatch):
    monkeypatch.setattr("shiftsweep.core.evaluation._CHUNK_ROWS", 300)
    first, second = Blobs(rows=3000).build(0).train.values()
    second.inputs.add_(10)
    layer, rows = nn.BatchNorm1d(4), torch.cat([first.inputs, second.inputs])
    sizes = []
    fit_statistics(layer, lambda batch: sizes.append(len(layer(batch))), [first, second])
    assert (sum(sizes), max(sizes) <= 300) == (2000, True)
    torch.testing.assert_close(layer.running_mean, rows.mean(dim=0), atol=0.1, rtol=0)
    torch.testing.assert_close(layer.running_var, rows.var(dim=0), atol=0, rtol=0.05)


def test_the_probe_finds_colour_only_where_it_is(digits):
    torch.manual_seed(0)
    seeing = probe(lambda rows: 1e-3 * rows.flatten(1), digits.probe)
    blind = probe(lambda rows: rows.sum(dim=1).flatten(1), digits.probe)
    assert seeing.pop(("model", "all", "probe_accuracy")) > 0.99
    assert blind.pop(("model", "all", "probe_accuracy")) == pytest.approx(0.5, abs=0.08)
    assert (len(seeing), set(blind.values())) == (16 * 32, {0})
    assert max(seeing.values()) > 2


def test_probing_changes_nothing_else_and_sees_the_masked_model(digits):
    def last(method, **settings):
        trial = Trial(MLP(8), digits, make_recipe(method, steps=8, eval_every=4, **settings), seed=0)
        return [trial.advance() for _ in range(2)][-1]

    probed = last("sparse_irm", keep=0.9, probe=True)
    assert last("sparse_irm", keep=0.9).items() < probed.items()
    assert probed["model", "all", "probe_accuracy"] > 0.7
    for blind in (last("oracle", probe=True), last("sparse_irm", keep=2, probe=True)):
        assert blind["model", "all", "probe_accuracy"] < 0.6

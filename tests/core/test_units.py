"""Masks on hidden units, channels and attention heads, and the smaller networks that they leave."""

import copy
import json

import pytest
import torch
from torch import nn
from torch.func import functional_call

from shiftsweep.core import MLP, ColoredDigits, Trial, make_recipe
from shiftsweep.core.engine.network import Network
from shiftsweep.core.models import ConvNet, ResNet
from shiftsweep.core.models.calling import Builder
from shiftsweep.core.portable import Layer, from_layers, to_layers
from shiftsweep.core.sparsity.cutting import cut_unread
from shiftsweep.core.sparsity.masking import masked_weights
from shiftsweep.core.sparsity.unit_mask import MaskedUnits
from shiftsweep.core.sparsity.unit_tracing import find_units
from shiftsweep.core.sparsity.units import Units
from shiftsweep.errors import SettingError

SHAPE = (2, 8, 8)
DATA = ColoredDigits(train_size=60, val_size=20, test_size=20).build(seed=0)


class Excited(nn.Module):
    """A depthwise convolution, squeeze and excitation, a scale for each channel and a residual connection."""

    def __init__(self):
        super().__init__()
        self.stem, self.wide = nn.Conv2d(2, 5, 1), nn.Conv2d(5, 7, 1)
        self.depthwise, self.norm = nn.Conv2d(7, 7, 3, padding=1, groups=7), nn.BatchNorm2d(7)
        self.squeeze, self.excite, self.back = nn.Linear(7, 3), nn.Linear(3, 7), nn.Conv2d(7, 5, 1)
        self.scale, self.head = nn.Parameter(torch.zeros(5, 1, 1)), nn.Linear(5 * 4, 1)

    def forward(self, images):
        stream = self.stem(images)
        wide = self.norm(self.depthwise(self.wide(stream).sigmoid()))
        wide = wide * self.excite(self.squeeze(wide.mean((2, 3))).tanh()).sigmoid()[:, :, None, None]
        stream = stream + self.scale * self.back(wide)
        return self.head(nn.functional.avg_pool2d(stream, 4).view(len(images), -1))


class Between(nn.Module):
    """Two hidden layers, with `step` after the second."""

    def __init__(self, step):
        super().__init__()
        self.first, self.second, self.head, self.step = nn.Linear(128, 4), nn.Linear(4, 6), nn.Linear(6, 1), step

    def forward(self, rows):
        return self.head(self.step(self.second(self.first(rows.flatten(1)).relu())))


class Faint(nn.Module):
    """It depends on the number of units, behind a layer scale that starts near zero."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor([1e-5]))

    def forward(self, rows):
        return self.scale * rows / rows.shape[1]


def transformer():
    from timm.models.vision_transformer import VisionTransformer

    return VisionTransformer(8, 4, 2, 1, embed_dim=12, depth=1, num_heads=3, mlp_ratio=2, init_values=0.5)


# With the sizes of their groups of units.
MODELS = {
    "mlp": (lambda: MLP(12).build(SHAPE, 1), [12, 12]),
    "conv_net": (lambda: ConvNet(4).build(SHAPE, 1), [4, 8, 16]),
    "table_net": (lambda: MLP(12, members=3).build(SHAPE, 1), [12, 12]),
    "resnet": (lambda: ResNet(4).build(SHAPE, 1), [4, 4, 4, 8, 8, 8, 16, 16, 16, 32, 32]),
    "excited": (Excited, [5, 7, 3]),
    "transformer": (transformer, [24, 3]),
}


def masked_at_random(model, keep=0.6, counts_operations=False):
    units = find_units(model, torch.randn(2, *SHAPE))
    units.attach(model)
    masked = MaskedUnits(model, units, keep, counts_operations)
    masked.scores.data.uniform_()
    return units, masked


@pytest.mark.parametrize("name", MODELS)
def test_the_cut_network_trains_and_exports_as_the_masked_one_and_is_within_the_budget(name):
    torch.manual_seed(0)
    build, counts = MODELS[name]
    model = build().double()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    units, masked = masked_at_random(model.float())
    assert [group.count for group in units.groups] == counts
    masks, rows = masked.by_layer(masked.top_mask()), torch.randn(9, *SHAPE).double()
    kept = sum(int(mask.sum()) for mask in masks.values())
    assert 0.6 * masked.budget < kept <= masked.budget

    def trained(plain):
        own = copy.deepcopy(model).double().train()
        network = Network(own, DATA, make_recipe("erm", batch_size=4).train, seed=0, plain=plain)
        network.freeze(masks)
        torch.manual_seed(1)
        outputs = network.training_outputs(0, masks, rows)
        gradients = torch.autograd.grad(outputs.square().sum(), list(own.parameters()), materialize_grads=True)
        return outputs, gradients, network.predictor(masks)(rows) if own.eval() else None

    torch.testing.assert_close(trained(plain=False), trained(plain=True))
    # What the search trains on, where only the weights that read a unit are masked.
    relaxed = masked.by_layer(masked.top_mask().double())
    expected = functional_call(model.double().eval(), masked_weights(model, relaxed), rows)
    layers, _ = to_layers(copy.deepcopy(model), masks, SHAPE)
    stored = [Layer(layer.kind, json.loads(json.dumps(layer.arguments)), layer.tensors) for layer in layers]
    exported = from_layers(stored, build)
    torch.testing.assert_close(exported(rows), expected)
    unmasked = sum(p.numel() for key, p in model.named_parameters() if key not in masks and p.ndim > 1)
    assert sum(p.numel() for p in exported.parameters() if p.ndim > 1) == kept + unmasked


@pytest.mark.parametrize(
    "step",
    [
        nn.LayerNorm(6, elementwise_affine=False),
        lambda rows: rows.softmax(1),
        lambda rows: rows.view(-1, 6),
        lambda rows: rows / rows.shape[1],
        Faint(),
        lambda rows: rows[:, :, None].squeeze(),
        lambda rows: rows * torch.arange(6),
        lambda rows: rows - rows.mean(1, keepdim=True),
        lambda rows: torch.cat([rows[:, 3:], rows[:, :3]], dim=1),
    ],
)
def test_units_whose_number_or_order_matters_stay(step):
    torch.manual_seed(0)
    [group] = find_units(Between(step), torch.randn(2, *SHAPE)).groups
    assert {axis.name for axis in group.axes} == {"first.weight", "first.bias", "second.weight"}


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("table_net", {"output.weight": (1, 10**6)}),
        ("table_net", {"hidden.0.weight": (0, 128), "hidden.1.weight": (10**6, 0)}),
        ("excited", {"excite.weight": (10**12, 0)}),
        ("excited", {"head.bias": ()}),
    ],
)
def test_a_stored_tensor_that_no_cut_gives_is_refused_and_takes_no_memory(name, shapes):
    model = MODELS[name][0]()
    _, masked = masked_at_random(model)
    [layer], _ = to_layers(model, masked.by_layer(masked.top_mask()), SHAPE)
    layer.tensors.update({key: torch.zeros(shape) for key, shape in shapes.items()})
    with pytest.raises(RuntimeError, match="which no cut of"):
        from_layers([layer], Excited)


def test_a_strided_bypass_trains_on_enough_channels_for_onednn():
    model = ResNet(16).build(SHAPE, 1)
    units, masked = masked_at_random(model, keep=0.02)
    masks, name = masked.by_layer(masked.top_mask()), "layer3.0.downsample.0.weight"
    shapes = [cut_unread(model, units.groups, masks, trains).tensors({})[name].shape[1] for trains in (False, True)]
    assert shapes[0] < shapes[1] == 16


def test_so_does_a_strided_layer_of_a_plain_chain():
    model = nn.Sequential(nn.Conv2d(2, 32, 3), nn.Conv2d(32, 32, 1, stride=2), nn.Flatten(), nn.Linear(32 * 9, 1))
    _, masked = masked_at_random(model, keep=0.1)
    masks, network = masked.by_layer(masked.top_mask()), Network(model, DATA, make_recipe("erm").train, seed=0)
    network.freeze(masks)
    assert masks["1.weight"].any(dim=0).sum() < network._tensors(masks, network._cut)["1.weight"].shape[1] == 16
    Units.forget(model)
    assert network._find_cut(masks) is None


@pytest.mark.parametrize("seed", range(5))
def test_the_projection_is_the_least_shift_that_brings_the_operations_within_the_budget(seed):
    torch.manual_seed(seed)
    _, masked = masked_at_random(ConvNet(4, depth=2).build(SHAPE, 1), 0.15 + 0.2 * seed, counts_operations=True)

    def operations(scores):
        first, second = (part.sum() for part in scores.clamp(0, 1).split([4, 8]))
        return 2 * first * 9 * 16 + first * second * 9 * 4 + second

    before = masked.scores.data.mul_(1.5).clone()
    shift = next(v for v in torch.arange(0, 2, 2e-3) if operations(before - v) <= masked.budget)
    masked.project_scores()
    torch.testing.assert_close(masked.scores.data, (before - shift).clamp(0, 1), atol=2e-3, rtol=0)
    assert masked.total == operations(torch.ones(12))
    for mask in (masked.top_mask(), masked.sampled_mask()):
        assert masked.count(mask)["kept_operations"] == operations(mask.float()) <= masked.budget
        assert all(part.any() for part in mask.split([4, 8]))


def test_the_mask_learns_which_units_matter():
    """Only the last units of the fixed first layer see the digit, and their weights are no larger."""

    class Planted:
        def build(self, shape, outputs):
            model = MLP(40, depth=1).build(shape, outputs)
            model.hidden1.weight.register_hook(torch.zeros_like)
            model.hidden1.bias.register_hook(torch.zeros_like)
            model.hidden1.weight.data[:30] = 0
            model.hidden1.weight.data *= 10
            return model

    recipe = make_recipe("sparse_erm", mask="units", keep=0.1, steps=80, eval_every=80, ramp_end=60, lr=0.02, l2=0)
    trial = Trial(Planted(), DATA, recipe, seed=0)
    assert trial.advance()["model", "all", "kept_units"] == 4
    assert trial.masks()["output.weight"][0, 30:].sum() == 4


SHORT = {"mask": "units", "keep": 0.3, "steps": 10, "eval_every": 5, "ramp_start": 2, "ramp_end": 4, "freeze_step": 5}


class Built:
    def build(self, shape, outputs):
        return Excited()


@pytest.mark.parametrize(
    ("model", "method", "replay"),
    [(MLP(8), "irm", None), (Built(), "rex", None), (Built(), "irm", True), (MLP(8, members=2), "sam", None)],
)
def test_a_trial_resumes_forks_and_replays_exactly(model, method, replay):
    def trial(replay=replay, **settings):
        recipe = make_recipe(method, sparse=True, **SHORT | settings)
        return Trial(model, DATA, recipe, seed=0, replay=replay)

    def finished(trial, saved=None):
        if saved:
            trial.restore(saved)
        while not trial.finished:
            trial.advance()
        return trial.history[10]

    whole, saved = trial(), []
    other = trial(keep=0.6)
    other.step()
    saved.append(other.save())
    for step in range(10):
        whole.step()
        saved += [whole.save()] if step in (2, 6) else []
    expected = whole.evaluate()
    assert expected["model", "all", "kept_weights"] <= expected["model", "all", "budget"]
    assert [finished(trial(), state) for state in saved] == [expected] * 3
    if replay:
        assert (whole.replay.notes, whole.replay.replayed_steps > 3) == ([], True)
        assert finished(trial(replay=False)) == pytest.approx(expected, abs=1e-5)


def test_a_model_from_a_trial_on_units_can_be_masked_by_weights_next():
    first = Trial(Built(), DATA, make_recipe("sparse_erm", **SHORT), seed=0)
    recipe = make_recipe("sparse_erm", **SHORT | {"mask": None, "keep": 7})
    assert Trial(Builder(lambda: first.model), DATA, recipe, seed=0).advance()["model", "all", "kept_weights"] == 7


def test_latency_is_that_of_the_cut_network_and_changes_no_other_result():
    def measured(**settings):
        recipe = make_recipe("sparse_erm", **SHORT | {"eval_every": 10} | settings)
        return Trial(MLP(400), DATA, recipe, seed=0).advance()

    small, large = (measured(keep=keep, latency_rows=256) for keep in (0.02, 1.0))
    assert 0 < 2 * small.pop(("model", "all", "latency_us")) < large["model", "all", "latency_us"]
    assert small == measured(keep=0.02)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (MLP(depth=0), {}, "mask: the model has no units that can be cut"),
        (MLP(8), {"keep": 100}, r"keep: allows 100 weights, and the model has 130 \(0.119 of its 1,096\)"),
        (MLP(8), {"keep_columns": 2}, "keep_columns: cannot stand beside `mask: units`"),
        (MLP(8), {"mask": None, "budget_of": "operations"}, "budget_of: operations needs `mask: units`"),
    ],
)
def test_what_cannot_be_cut_is_refused(model, settings, message):
    with pytest.raises(SettingError, match=message):
        Trial(model, DATA, make_recipe("sparse_erm", **SHORT | settings), seed=0)

"""Every method's code for a GPU, run on a pretended one."""

from dataclasses import dataclass, replace

import pytest
import torch
import user_methods
from lab_code import Notes, Reader, padded
from plugins import Blobs, with_attributes
from pretend_gpu import CUDA, pretend_gpu
from reference import DIGITS
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from shiftsweep.core import MLP, Algorithm, Environment, Splits, Task, Trial, make_recipe
from shiftsweep.core.algorithms.registry import METHODS
from shiftsweep.core.datasets.inputs.nested import parts_of
from shiftsweep.core.models.calling import Builder
from shiftsweep.core.models.resnet import ResNet

BLOBS = Blobs("multiclass", rows=16).build(100)
IMAGES = DIGITS.map(lambda env: Environment(env.inputs[:8, [0, 1, 0]], env.targets[:8]))
SHORT = {"steps": 6, "eval_every": 6, "keep": 0.5, "penalty_weight": 10, "warmup_steps": 2, "batch_size": 8}
SHORT |= {"dfr_on_classes": True, "dfr_fits": 2, "dann_width": 4, "mmd_rows": 6, "scale_draws": 2}
SHORT |= {"swad_every": 2, "diwa_runs": 2, "xrm_twin_steps": 2, "ridge_steps": 2, "first_updates": 2, "updates": 1}
NEEDS = {
    "mrm": {"steps": 12, "eval_every": 12},
    "mrm_rex": {"steps": 12, "eval_every": 12},
    "custom": {"penalty": user_methods.feature_gap},
    "sparse_custom": {"penalty": user_methods.feature_gap},
    "oracle": {"data": DIGITS.map(lambda env: Environment(env.inputs[:16], env.targets[:16]))},
    "logit_adjustment": {"data": with_attributes(BLOBS)},
}


def train_on_gpu(method, data=BLOBS, model=None, metric=None, **settings):
    """It trains, evaluates, saves and restores. Returns the trial, and the operations whose sums would not repeat."""
    recipe = make_recipe(method, **SHORT | settings)
    with pretend_gpu() as gpu:
        trial = Trial(model or MLP(4, depth=1), data, recipe, seed=100, device="cuda", metric=metric)
        while not trial.finished:
            trial.advance()
        trial.restore(trial.save())
        trial.adopt_average()
        assert all(tensor.is_cuda for tensor in trial.model.state_dict().values())
        assert trial.predict(next(iter(data.test.values())).inputs.to(CUDA)).is_cuda
    return trial, gpu.unordered


def assert_sound(trial, unordered):
    assert (trial.replay.notes if trial.replay else [], unordered) == ([], set())
    assert not trial.replay or trial.replay.replayed_steps


@pytest.mark.parametrize("method", METHODS)
def test_a_built_in_method_keeps_its_tensors_on_one_device(method):
    assert_sound(*train_on_gpu(method, **NEEDS.get(method, {})))


@pytest.mark.parametrize("estimator", [LogisticRegression(), DecisionTreeClassifier()], ids=repr)
def test_an_estimator_is_given_rows_on_the_cpu(estimator):
    assert_sound(*train_on_gpu(estimator))


@pytest.mark.parametrize("form", ["lazy", "padded", "in memory"])
def test_nested_inputs_move_whole(form):
    a, b = (Environment.from_dataset((padded if form == "padded" else Notes)(seed, count=8)) for seed in (100, 101))
    data = Splits(task=Task("binary"), train={"a": a, "b": b}, val={"a": b, "b": a}, test={"c": a})
    if form == "in memory":
        data = data.map(lambda env: Environment(parts_of(env.inputs[:]), env.targets))
    assert_sound(*train_on_gpu("erm", data, Builder(Reader), steps=3, batch_size=4))


def test_a_users_own_data_is_calibrated_and_scored_in_detail():
    trial, unordered = train_on_gpu("erm", replace(Blobs().build(100), detailed=True), metric="auroc")
    assert_sound(trial, unordered)
    assert ("test", "new", "auroc_stderr") in trial.history[6]


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        {"data": IMAGES, "model": ResNet(width=2), "batch_size": 4, "augment": "flip"},
        {"data": Blobs("regression").build(100), "batch_size": None},
        {"keep_columns": 2, "balance": "classes", "input_dropout": 0.1},
        {"schedule": "averaged", "steps": 16, "lr_decay": "cosine"},
        {"data": IMAGES, "model": ResNet(width=2), "batch_size": 4, "mask": "units", "latency_rows": 2},
        {"mask": "units", "budget_of": "operations", "final_mask": "sample", "steps": 16, "freeze_step": 8},
    ],
)
def test_other_settings_do_too(settings):
    assert_sound(*train_on_gpu("sparse_irm", **settings))


@pytest.mark.parametrize(
    ("misplace", "cause"),
    [
        (lambda risks: risks * torch.ones(2), "two devices"),
        (lambda risks: risks * torch.ones(2)[risks.argsort()].to(risks), "two devices"),
        (lambda risks: risks * torch.rand(2, device=risks.device, generator=torch.Generator()), "two devices"),
        (lambda risks: risks * risks.detach().numpy().sum(), "to numpy"),
    ],
)
def test_a_misplaced_tensor_is_caught(misplace, cause):
    @dataclass(frozen=True)
    class Misplaced(Algorithm):
        def loss(self, step):
            return misplace(step.risks).mean()

    with pytest.raises((RuntimeError, TypeError), match=cause):
        train_on_gpu(Misplaced)

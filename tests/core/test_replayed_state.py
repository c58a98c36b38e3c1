"""Whatever a model, a method or a problem keeps in Python, replaying gives the result of the steps as written."""

import functools
import random
import sys
import time
import types
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from reference import DEVICES, DIGITS
from torch import nn

from shiftsweep.core import Algorithm, Change, Environment, Trial, make_recipe
from shiftsweep.core.engine.replay.python_state import PythonState, Reach
from shiftsweep.core.models import MLP, MODELS
from shiftsweep.core.models.backbone import Architecture, Backbone
from shiftsweep.core.ridge import Problem, replayed_curvature, ridge_search
from shiftsweep.core.training import replaying

SHORT = {"steps": 12, "eval_every": 6}
SMALL = DIGITS.map(lambda env: Environment(env.inputs[:16], env.targets[:16]))
CALLS = 0


def start(device, replay, method, model=None, **settings):
    recipe = make_recipe(method, **{"steps": 24, "eval_every": 4} | settings)
    return Trial(model or MLP(8), SMALL, recipe, seed=0, device=device, replay=replay)


def finish(trial, until=None):
    while not trial.finished and trial.steps_done != until:
        trial.advance()
    return trial


class Scaled(nn.Module):
    def __init__(self, factor, kept):
        super().__init__()
        self.factor, self.kept = factor, kept

    def forward(self, inputs):
        return inputs * self.factor(self) if self.training else inputs


def model_with(factor, kept=None):
    def build(input_shape, outputs):
        return nn.Sequential(nn.Flatten(), nn.Linear(128, outputs), nn.Sequential(Scaled(factor, kept)))

    return types.SimpleNamespace(build=build)


def late(count):
    """A replay of the first steps would pass every comparison, as it never gets this far."""
    return 1.0 + (count > 8)


def count_attribute(module):
    module.kept += 1
    return late(module.kept)


def count_global(_):
    global CALLS
    CALLS += 1
    return late(CALLS)


def count_in_class(module):
    type(module.kept).calls += 1
    return late(module.kept.calls)


def count_in_imported_module(_):
    import counters

    counters.calls += 1
    return late(counters.calls)


def count_in_closure():
    calls = 0

    @torch.no_grad()
    def factor(_):
        nonlocal calls
        calls += 1
        return late(calls)

    return factor


def count_in_array(module):
    module.kept += 1
    return late(module.kept[0])


def count_in_data(module):
    module.kept.data += 1
    return 1.0


def count_in_singleton():
    state = functools.cache(list)
    return lambda _: state().append(1) or late(len(state()))


def break_off(module):
    module.kept += 1
    torch.ones(()).item()
    module.kept -= 1
    return module.kept


class Slotted:
    __slots__ = ("calls",)

    def __call__(self, _):
        self.calls = getattr(self, "calls", 0) + 1
        return late(self.calls)


MODELS_WITH_STATE = {
    "attribute": (lambda: model_with(count_attribute, 0), "model.2.0.kept"),
    "list": (lambda: model_with(lambda own: own.kept.append(1) or late(len(own.kept)), []), "model.2.0.kept"),
    "global": (lambda: model_with(count_global), "test_replayed_state.CALLS"),
    "class": (lambda: model_with(count_in_class, type("Counter", (), {"calls": 0})()), "Counter.calls"),
    "module": (lambda: model_with(count_in_imported_module), "counters.calls"),
    "closure": (lambda: model_with(count_in_closure()), "`calls` in count_in_closure"),
    "slot": (lambda: model_with(Slotted()), "model.2.0.factor"),
    "singleton": (lambda: model_with(count_in_singleton()), "`state` in count_in_singleton"),
    "array": (lambda: model_with(count_in_array, np.zeros(1)), "model.2.0.kept"),
    "tensor": (lambda: model_with(count_in_data, torch.zeros(())), "model.2.0.kept"),
    "iterator": (lambda: model_with(lambda own: late(next(own.kept)), iter(range(99))), "model.2.0.kept"),
    "generator": (lambda: model_with(lambda own: late(next(own.kept)), (n for n in range(99))), "cannot be watched"),
    "own python draws": (lambda: model_with(lambda own: late(10 * own.kept.random()), random.Random(1)), "kept"),
    "own numpy draws": (lambda: model_with(lambda own: late(own.kept.integers(12)), np.random.default_rng(1)), "kept"),
    "numpy draws": (lambda: model_with(lambda _: late(np.random.randint(12))), "random numbers from Python or NumPy"),
    "seed": (lambda: model_with(lambda _: late(torch.initial_seed() % 12)), "may use torch.initial_seed"),
    "clock": (lambda: model_with(lambda _: late(time.time())), "may use time.time"),
    "broken off": (lambda: model_with(break_off, 1), "reads a tensor's value"),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", MODELS_WITH_STATE)
def test_python_state_in_a_model_is_never_frozen(case, device, monkeypatch):
    monkeypatch.setattr(replaying, "_MAX_PREPARATIONS", 3)
    make_model, cause = MODELS_WITH_STATE[case]
    trials, kept = [], []
    for replay in (True, False):
        monkeypatch.setitem(globals(), "CALLS", 0)
        monkeypatch.setitem(sys.modules, "counters", types.ModuleType("counters"))
        sys.modules["counters"].calls = 0
        trials.append(finish(start(device, replay, "erm", make_model(), **SHORT)))
        kept.append(trials[-1].model[2][0].kept)
    assert trials[0].save() == trials[1].save()
    assert cause in trials[0].replay.notes[0]
    assert case != "tensor" or kept == [12, 12]


@dataclass(frozen=True)
class ChangesAtEvaluations(Algorithm):
    """By far less than a comparison of two steps could show."""

    place: str = "state"

    def setup(self, trainer):
        return {"number": 1.0, "array": np.ones(1), "tensor": torch.ones(())}

    def loss(self, step):
        return step.risks.mean() + step.risks[0] * step.state["number"] * step.state["array"][0] * step.state["tensor"]

    def evaluation_metrics(self, trainer):
        if self.place == "model":
            trainer.model[2][0].kept *= 0.99999
        else:
            trainer.state[self.place] *= 0.99999
        return {}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("place", ["number", "array", "tensor", "model"])
def test_a_number_that_an_evaluation_changes_is_followed_and_replaying_goes_on(place, device):
    replayed, written = (
        finish(start(device, replay, ChangesAtEvaluations(place), model_with(lambda own: own.kept, 1.0), steps=12))
        for replay in (True, False)
    )
    assert replayed.save() == written.save()
    assert (replayed.replay.notes, replayed.replay.replayed_steps) == ([], 11)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("go_on", [Trial.step, Trial.advance])
def test_a_change_between_two_steps_of_ones_own_loop_is_followed(go_on, device):
    trials = [start(device, replay, "erm", model_with(lambda own: own.kept, 1.0), **SHORT) for replay in (True, False)]
    for trial in trials:
        for _ in range(4):
            trial.step()
        trial.model[2][0].kept = 2.0
        trial.model[1].bias.requires_grad_(False)
        go_on(trial)
    assert trials[0].save() == trials[1].save()
    assert trials[0].replay.notes == []


@dataclass(frozen=True)
class ChangesUnseen(Algorithm):
    """It takes the step's number by a way that no recording sees."""

    change_at: int = 11

    def timeline(self, steps):
        return [Change(self.change_at, "nothing")]

    def train_step(self, trainer):
        loss = trainer.forward().risks[int(trainer.exact_step > 7)]
        trainer.minimize(loss)
        return loss

    def evaluation_metrics(self, trainer):
        trainer.state["evaluations"] = trainer.state.get("evaluations", 0) + (trainer.exact_step > 7)
        return {}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("settings", "steps"),
    [({"eval_every": 5}, 10), ({"eval_every": 99, "change_at": 10}, 11), ({"eval_every": 99}, 10)],
    ids=["an evaluation", "a change", "a checkpoint"],
)
def test_no_wrong_step_stays_when_a_comparison_fails(settings, steps, device):
    trials = [start(device, replay, ChangesUnseen, **settings) for replay in (True, False)]
    for trial in trials:
        while trial.steps_done < steps:
            trial.step()
            if trial.evaluation_due:
                trial.evaluate()
    assert trials[0].save() == trials[1].save()
    assert "a replayed step differs from the step itself" in trials[0].replay.notes[0]


@pytest.mark.parametrize("device", DEVICES)
def test_a_built_in_method_is_compared_after_every_evaluation_and_measured_again(device, monkeypatch):
    trial, replay = finish(start(device, True, "fishr", warmup_steps=0), until=8), replaying.ReplayedSteps._replay

    def go_wrong(*arguments):
        next(trial.model.parameters()).data += 0.01
        return replay(*arguments)

    monkeypatch.setattr(replaying.ReplayedSteps, "_replay", go_wrong)
    assert finish(trial).save() == finish(start(device, False, "fishr", warmup_steps=0)).save()
    assert (len(trial.replay.notes), trial.replay.replayed_steps) == (1, 7)


@pytest.mark.parametrize("device", DEVICES)
def test_a_compiled_step_that_updates_no_weight_is_caught_under_batch_norm(device, monkeypatch):
    def build(input_shape, outputs):
        return nn.Sequential(nn.Flatten(), nn.Linear(128, 4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, outputs))

    def compile_wrongly(trace, _):
        def work():
            weights = [weight.detach().clone() for weight in trial.model.parameters()]
            results = trace.run()
            for weight, old in zip(trial.model.parameters(), weights, strict=True):
                weight.data.copy_(old)
            return results

        return work

    monkeypatch.setattr(replaying, "compile_trace", compile_wrongly)
    case = {"method": "erm", "model": types.SimpleNamespace(build=build), "lr": 1e-3} | SHORT
    trial = start(device, True, compile=True, **case)
    assert finish(trial).save() == finish(start(device, False, **case)).save()
    assert trial.replay.notes == [
        "its steps are not compiled: a replayed step differs from the step itself in the model"
    ]


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"pretrained"}))
def test_a_built_in_model_is_recorded_once_and_needs_no_further_checks(name):
    models = [MODELS[name](width=2), *([MLP(4, members=2, embedding=2)] if name == "mlp" else [])]
    for model in models:
        trial = finish(start("cpu", True, "erm", model, steps=4, eval_every=2, batch_size=4))
        assert (trial.replay.notes, trial.replay.replayed_steps, trial.replay.replays_users_code) == ([], 3, False)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_backbone_keeps_nothing_in_python(name):
    pytest.importorskip("timm")
    model = Backbone(Architecture(name, [0.5] * 3, [0.5] * 3, 32, has_fixed_size="vit" in name), 32, frozen=False)
    tensors = {replaying.address(tensor): key for key, tensor in model.state_dict().items()}
    before = PythonState(reach := Reach({"model": model}, tensors=tensors))
    model(torch.zeros(2, 3, 32, 32))
    assert (before.obstacle, before.changed(PythonState(reach)), before.has_users_code) == (None, None, False)


class Wells(Problem):
    def __init__(self, factor, device):
        self.factor, self.kept, self.looks, self.start = factor, 0, 0, torch.zeros(3, device=device).double()

    def initial(self):
        return self.start

    def loss(self, theta):
        return ((theta.cumsum(0) ** 2 - self.factor(self)) ** 2).sum()


class WatchedWells(Wells):
    def solved(self, theta):
        self.looks += 1
        return False


class UnseenWells(Wells):
    def loss(self, theta):
        # No recording sees a value that is read as text.
        return super().loss(theta) * (2 if "True" in str(theta.detach().norm() > 0.1) else 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "factor", "cause"),
    [
        (Wells, count_attribute, "kept.* changes in Python"),
        (Wells, lambda own: 1 + torch.rand((), device=own.start.device) / 100, "draws random numbers"),
        (Wells, lambda _: 1 + (random.random() < 0.2), "draws random numbers"),
        (WatchedWells, lambda own: 1 + own.looks / 1e6, "looks.* changes in Python"),
        (UnseenWells, lambda _: 1, "replayed loss differs"),
    ],
)
def test_a_ride_is_the_same_whatever_its_problem_keeps(kind, factor, cause, device, monkeypatch):
    def rides(devices):
        monkeypatch.setattr(replayed_curvature, "REPLAYING_DEVICES", devices)
        random.seed(0)
        settings = {"rides": 1, "ride_steps": 10, "step_size": 0.02, "saddle_steps": 0, "finish_steps": 1}
        found = ridge_search(kind(factor, device), hessian="approximate", stop_on_rise=False, **settings)
        return [(ride.losses, ride.solution.tolist()) for ride in found.rides]

    with pytest.warns(UserWarning, match=cause):
        assert rides({device}) == rides(())

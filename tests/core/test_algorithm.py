"""What the trainer does for a method, against loops written by hand."""

import copy
import gc
import weakref
from dataclasses import dataclass

import pytest
import torch
import user_methods
from coral import CORAL
from dann import DANN
from jtt import JTT
from plugins import Blobs

from shiftsweep import InputError
from shiftsweep.core import MLP, Algorithm, Change, ColoredDigits, Task, Trial, Wrapper, make_recipe

DATA = Blobs().build(0)


def start(method, data=DATA, **settings):
    return Trial(MLP(width=8), data, make_recipe(method, **{"steps": 12, "lr": 0.01} | settings), seed=0)


def finish(trial):
    while not trial.finished:
        trial.advance()
    return trial


def assert_same_weights(model, other):
    torch.testing.assert_close(list(model.parameters()), list(other.parameters()), rtol=1e-4, atol=1e-5)


def descend(model, loss_of, steps):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        (loss_of(model) + 1e-3 * sum(weight.square().sum() for weight in model.parameters())).backward()
        optimizer.step()
    return model


def losses(model):
    return [DATA.task.losses(model(rows.inputs), rows.targets) for rows in DATA.train.values()]


def test_the_smallest_method_descends_its_loss_and_the_l2_term():
    def loss_of(model):
        risks = torch.stack([rows.mean() for rows in losses(model)])
        return risks.mean() + 3 * risks.std()

    trial = start(user_methods.Spread, strength=3)
    assert_same_weights(descend(copy.deepcopy(trial.model), loss_of, 12), finish(trial).model)


def test_coral_reads_the_inputs_of_the_last_layer():
    def loss_of(model):
        first, second = (model[:-1](rows.inputs) for rows in DATA.train.values())
        distance = (first.mean(0) - second.mean(0)).square().mean() + (first.T.cov() - second.T.cov()).square().mean()
        return torch.cat(losses(model)).mean() + 5 * distance

    trial = start(CORAL, strength=5)
    assert_same_weights(descend(copy.deepcopy(trial.model), loss_of, 12), finish(trial).model)


def test_jtt_starts_again_with_the_errors_weighted_and_only_that_is_evaluated():
    trial = start(JTT, first_steps=3, upweight=7, eval_every=1)
    first = descend(copy.deepcopy(trial.model), lambda model: torch.cat(losses(model)).mean(), 3)
    wrong = torch.cat([DATA.task.predict(first(rows.inputs)) != rows.targets for rows in DATA.train.values()])
    weights = 1 + 6 * wrong.float()
    second = descend(copy.deepcopy(trial.model), lambda model: torch.cat(losses(model)) @ weights / weights.sum(), 9)
    assert 0 < wrong.sum() < len(wrong)
    assert_same_weights(second, finish(trial).model)
    assert list(trial.history) == list(range(4, 13))


def test_the_discriminator_of_dann_acts_only_once_the_adversary_starts():
    erm = finish(start("erm")).model
    assert_same_weights(finish(start(DANN, adversary_from=12)).model, erm)
    with pytest.raises(AssertionError):
        assert_same_weights(finish(start(DANN, adversary_from=6, strength=3)).model, erm)


@pytest.mark.parametrize("method", [user_methods.Spread, DANN, JTT, "group_dro", "fishr", "mrm", "oracle"])
def test_any_method_can_be_sparse(method):
    data = ColoredDigits(train_size=40, val_size=8, test_size=8).build(0)
    trial = finish(start(method, data, steps=24, warmup_steps=4, sparse=True, keep=50))
    assert 0 < trial.history[24]["model", "all", "kept_weights"] <= 50
    assert sum(int(mask.sum()) for mask in trial.masks().values()) <= 50


def test_irm_under_the_mask_is_sparse_irm():
    assert finish(start("irm", sparse=True)).save() == finish(start("sparse_irm")).save()


def test_evaluation_can_start_after_the_last_change():
    trial = finish(start(user_methods.Late, start=7, eval_every=1, eval_from="last_change"))
    assert list(trial.history) == list(range(8, 13))


@pytest.mark.parametrize("method", ["erm", "sparse_irm", "fishr", "mrm", DANN])
def test_a_finished_trial_is_freed_without_the_collector(method):
    finish(start(method, warmup_steps=2))  # Torch's lazy imports hold the frames of the first call.
    gc.disable()
    try:
        trial = finish(start(method, warmup_steps=2))
        held = [weakref.ref(item) for item in (trial, trial.model, *trial.model.parameters())]
        del trial
        assert [item() for item in held] == [None] * len(held)
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_each_rows_loss_is_its_risk_alone(kind):
    task, random = Task(kind, 1 if kind == "binary" else 3), torch.Generator().manual_seed(0)
    outputs = torch.randn(7, task.outputs, generator=random)
    targets = outputs.flip(0) if kind == "regression" else torch.randint(2, (7,), generator=random)
    alone = torch.stack([task.risk(outputs[[row]], targets[[row]]) for row in range(7)])
    torch.testing.assert_close(task.losses(outputs, targets), alone)


def test_a_wrapper_changes_the_objective_and_cannot_change_the_loss():
    @dataclass(frozen=True)
    class WithSpread(Wrapper):
        def objective(self, step):
            return super().objective(step) + step.risks.std()

    @dataclass(frozen=True)
    class Ignored(Wrapper):
        def loss(self, step):
            return step.risks.std()

    wrapped = finish(start(WithSpread.around(user_methods.Spread), strength=2))
    assert_same_weights(wrapped.model, finish(start(user_methods.Spread, strength=3)).model)
    with pytest.raises(InputError, match="define `objective` instead"):
        start(Ignored.around(user_methods.Spread))


def test_a_wrappers_objective_cannot_be_bypassed_in_silence():
    @dataclass(frozen=True)
    class Doubled(Wrapper):
        def objective(self, step):
            return 2 * super().objective(step)

    with pytest.raises(InputError, match="objective of Doubled has no effect, as the `train_step` of SignVote"):
        finish(start(Doubled.around(user_methods.SignVote)))


@pytest.mark.parametrize("freeze_step", [3, None])
@pytest.mark.parametrize("method", [user_methods.Reptile, user_methods.SignVote])
def test_a_mask_that_gets_no_gradient_is_refused_before_any_result(method, freeze_step):
    trial = start(method, sparse=True, keep=0.5, ramp_start=0, ramp_end=2, freeze_step=freeze_step, eval_every=6)
    with pytest.raises(InputError, match="sparse: the mask gets no gradient"):
        finish(trial)
    assert not trial.history


def test_a_further_backward_pass_teaches_the_mask_and_leaves_the_weights_to_the_method():
    def scores(trial):
        trial.step()
        return trial._trainer.state["sparse.mask"].masked.scores.detach()

    masked = {"sparse": True, "keep": 0.9, "initial_score": 0.5, "ramp_start": 0, "ramp_end": 0, "freeze_step": None}
    taught, untaught = (start(user_methods.SignVote, teaches_mask=flag, **masked) for flag in (True, False))
    torch.testing.assert_close(scores(taught), scores(start("erm", **masked)))
    assert len(scores(untaught).unique()) == 1
    assert_same_weights(taught.model, untaught.model)


def test_a_method_reads_the_rate_and_its_unused_settings_outlast_a_checkpoint():
    fixed = finish(start(user_methods.Reptile, batch_size=8))
    reading, slower = (finish(start(user_methods.ReptileAtTheRate, batch_size=8, lr=lr)) for lr in (0.05, 0.01))
    assert_same_weights(reading.model, fixed.model)
    assert not torch.equal(next(reading.model.parameters()), next(slower.model.parameters()))
    assert set(fixed.unused_settings) - set(reading.unused_settings) == {"lr"}
    assert {"l2", "momentum"} < set(reading.unused_settings)
    assert finish(start(user_methods.SignVote)).unused_settings == ["l2"]
    assert finish(start("irm")).unused_settings == finish(start("majority")).unused_settings == []
    resumed = start(user_methods.Reptile, batch_size=8)
    resumed.restore(fixed.save())
    assert resumed.unused_settings == fixed.unused_settings
    assert "batch_size" not in resumed.unused_settings


def test_a_change_can_stop_the_weights():
    stopping = method_with(timeline=lambda _, steps: [Change(5, "stop", lr=0.0)])
    assert_same_weights(finish(start(stopping)).model, finish(start("erm", steps=5)).model)


def test_setup_can_run_the_masked_model():
    def setup(_, trainer):
        return {"first": trainer.predict(trainer.train["site0"].inputs), "risks": trainer.forward().risks.detach()}

    assert_same_weights(finish(start(method_with(setup=setup), sparse=True)).model, finish(start("sparse_erm")).model)


def method_with(**members):
    return dataclass(frozen=True)(type("Mine", (Algorithm,), {"loss": lambda _, step: step.risks.mean()} | members))


def keeping(value):
    return method_with(loss=lambda _, step: step.state.update(kept=value) or step.risks.mean())


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (method_with(loss=lambda _, step: step.risks), r"returned shape \(2,\)"),
        (method_with(loss=lambda _, step: step.risks.mean().item()), "returned a float"),
        (method_with(loss=lambda _, step: step.risks.mean().detach()), "has no gradient"),
        (method_with(loss=lambda _, step: step.features[0].sum()), "needs_features = True"),
        (method_with(setup=lambda _, trainer: None), "must return the method's state as a dict"),
        (method_with(timeline=lambda _, steps: [5]), "must return a list of Change"),
        (method_with(timeline=lambda _, steps: [Change(2, "x", settings=["typo"])]), "unknown setting 'typo'"),
        (method_with(timline=lambda _, steps: []), "is `timline` misnamed"),
        (keeping({1, 2}), r"state\['kept'\] is a set"),
        (keeping([torch.nn.ReLU()]), r"state\['kept'\]\[0\] cannot be restored"),
    ],
)
def test_a_mistake_in_a_method_is_named(method, cause):
    with pytest.raises(InputError, match=cause):
        finish(start(method))

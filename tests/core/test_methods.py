"""The methods of DomainBed and of the group benchmarks, each against a slow and obvious version of its formula."""

import copy
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean

import pytest
import torch
from plugins import Blobs
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.linear_model import Lasso
from torch import nn
from torch.nn.functional import cross_entropy

from shiftsweep.core import MLP, Algorithm, Environment, Splits, Task, Trial, Wrapper, make_recipe
from shiftsweep.core.algorithms.averaging import swad
from shiftsweep.core.algorithms.domains.eqrm import smoothed_quantile
from shiftsweep.core.algorithms.domains.mixup import Mixup, draw_partners
from shiftsweep.core.algorithms.groups.dfr import balanced_subsets
from shiftsweep.core.algorithms.groups.lasso import fit_lasso
from shiftsweep.core.algorithms.groups.xrm import train_twins
from shiftsweep.core.algorithms.registry import METHODS
from shiftsweep.core.seeding import CPU, global_stream, stream
from shiftsweep.core.training.algorithm import seeks_invariance
from shiftsweep.errors import InputError

DATA = Blobs("multiclass", environments=3, rows=20).build(0)
ENVS = list(DATA.train.values())


@dataclass(frozen=True)
class Normalised:
    def build(self, input_shape, outputs):
        return nn.Sequential(nn.Linear(input_shape[0], 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, outputs))


def start(method, data=DATA, model=None, **settings):
    usual = {"steps": 12, "lr": 0.05, "l2": 0, "eval_every": 100, "dfr_on_classes": True}
    recipe = make_recipe(method, **usual | settings)
    return Trial(model or MLP(5, depth=1), data, recipe, seed=0)


def after(trial, steps):
    for _ in range(steps):
        trial.step()
    return trial


def state(trial):
    return trial._trainer.state


def weights(trial):
    return nn.utils.parameters_to_vector(trial.model.parameters()).detach()


def evaluated(trial):
    trial.adopt_average()
    return weights(trial)


def risks(model):
    return torch.stack([cross_entropy(model(env.inputs), env.targets) for env in ENVS])


def assert_step_descends(method, loss_of, **settings):
    trial = start(method, optimizer="sgd", momentum=0, **settings)
    model = copy.deepcopy(trial.model)
    loss = loss_of(model, trial)
    gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])
    expected = weights(trial) - 0.05 * gradient
    torch.testing.assert_close(trial.step(), loss.detach())
    torch.testing.assert_close(weights(trial), expected)


def with_shortcut():
    """The second column is the attribute, which agrees with the class in 90% of the rows. The test is balanced."""
    random = torch.Generator().manual_seed(0)

    def rows(count, agreement):
        targets = torch.randint(2, (count,), generator=random)
        attributes = torch.where(torch.rand(count, generator=random) < agreement, targets, 1 - targets)
        signal = torch.stack([2.0 * targets - 1, 4.0 * (2 * attributes - 1)], dim=1)
        return Environment(signal + torch.randn(count, 2, generator=random), targets, attributes=attributes)

    return Splits(
        task=Task("binary"), train={"a": rows(800, 0.9)}, val={"a": rows(100, 0.9)}, test={"b": rows(800, 0.5)}
    )


def test_coral_matches_means_and_covariances():
    def loss_of(model, trial):
        pairs = combinations([model[:-1](env.inputs) for env in ENVS], 2)
        gaps = [((a.mean(0) - b.mean(0)) ** 2).mean() + ((a.T.cov() - b.T.cov()) ** 2).mean() for a, b in pairs]
        return risks(model).mean() + 7 * sum(gaps) / 3

    assert_step_descends("coral", loss_of, coral_weight=7)


def test_dann_steps_its_discriminator_and_then_opposes_it():
    def loss_of(model, trial):
        rival = copy.deepcopy(state(trial)["dann.discriminator"])
        features, sites = model[:-1](torch.cat([env.inputs for env in ENVS])), torch.arange(3).repeat_interleave(20)
        cross_entropy(rival(features.detach()), sites).backward()
        torch.optim.Adam(rival.parameters(), 0.1).step()
        return risks(model).mean() - 2 * cross_entropy(rival(features), sites)

    assert_step_descends("dann", loss_of, dann_weight=2, dann_lr=0.1, dann_width=4)


def test_danns_discriminator_learns_from_its_own_loss_alone():
    trial = start("dann", dann_weight=2, dann_lr=0.1, dann_width=4)
    rival = copy.deepcopy(state(trial)["dann.discriminator"])
    optimizer = torch.optim.Adam(rival.parameters(), 0.1, betas=(0.5, 0.9))
    for _ in range(3):
        features = trial.model[:-1](torch.cat([env.inputs for env in ENVS])).detach()
        optimizer.zero_grad()
        cross_entropy(rival(features), torch.arange(3).repeat_interleave(20)).backward()
        optimizer.step()
        trial.step()
    torch.testing.assert_close(state(trial)["dann.discriminator"].state_dict(), rival.state_dict(), atol=1e-3, rtol=0)


def mixed_losses(model):
    """Of the first step, with a row for each environment."""
    with global_stream(0, "step", 0):
        shares, partners = torch.distributions.Beta(2.0, 2.0).sample((3,)), draw_partners([20] * 3, CPU)
    inputs, labels = torch.cat([env.inputs for env in ENVS]), torch.eye(3)[torch.cat([e.targets for e in ENVS])]
    t, others = shares.repeat_interleave(20)[:, None], torch.cat(partners)
    outputs = model(t * inputs + (1 - t) * inputs[others])
    return cross_entropy(outputs, t * labels + (1 - t) * labels[others], reduction="none").view(3, 20)


def test_mixup_trains_on_mixed_inputs_and_mixed_labels_and_logs_their_risks():
    def loss_of(model, trial):
        return mixed_losses(model).mean() + 0.1 * sum(weight.square().sum() for weight in model.parameters())

    assert_step_descends("mixup", loss_of, mixup_alpha=2, l2=0.1)
    trial = start("mixup", mixup_alpha=2)
    expected = mixed_losses(trial.model).mean(dim=1).tolist()
    trial.step()
    assert [trial.log[0]["log", name, "risk"] for name in DATA.train] == pytest.approx(expected)


def test_a_wrappers_objective_applies_to_mixups_risks_and_losses():
    @dataclass(frozen=True)
    class Cautious(Wrapper):
        def objective(self, step):
            return super().objective(step) + step.risks.std() + torch.cat(step.losses).max()

    def loss_of(model, trial):
        losses = mixed_losses(model)
        return losses.mean() + losses.mean(dim=1).std() + losses.max()

    assert_step_descends(Cautious.around(Mixup), loss_of, mixup_alpha=2)


def test_mixup_pairs_each_environment_with_any_other():
    owners = torch.tensor([0, 0, 1, 1, 1, 2, 2, 2, 2, 2])
    with global_stream(0):
        drawn = [draw_partners([2, 3, 5], CPU) for _ in range(20)]
    assert {tuple(owners[rows].unique().item() for rows in draw) for draw in drawn} == {(1, 2, 0), (2, 0, 1)}


@pytest.mark.parametrize("level", [0.5, 0.75, 0.99])
def test_eqrm_has_the_value_and_the_gradient_of_the_quantile(level):
    def slow(values):
        width = 1.06 * float(values.std()) * len(values) ** -0.2
        return brentq(lambda x: norm.cdf(x, values.numpy(), width).mean() - level, -10, 10)

    values = torch.tensor([0.3, 1.2, 0.5, 0.55], dtype=torch.float64)
    found = smoothed_quantile(given := values.clone().requires_grad_(), level)
    slopes = [(slow(values + nudge) - slow(values - nudge)) / 2e-5 for nudge in 1e-5 * torch.eye(4).double()]
    assert found.item() == pytest.approx(slow(values), abs=1e-6)
    assert torch.autograd.grad(found, given)[0].tolist() == pytest.approx(slopes, abs=1e-4)


def bisected_quantile(risks, level=0.75):
    """Between the quantiles of the lowest and the highest risk's kernels, with gradients through both ends."""
    width = 1.06 * risks.std() * len(risks) ** -0.2
    low, high = (end + width * norm.ppf(level) for end in (risks.min(), risks.max()))
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (low, middle) if torch.special.ndtr((middle - risks) / width).mean() > level else (middle, high)
    return middle


@pytest.mark.parametrize(("values", "cosine"), [([0.2, 0.9], 1.0), ([0.2, 0.25, 0.3, 0.9], 0.76)])
def test_eqrm_follows_the_slope_of_a_bisected_quantile_which_the_bisections_own_gradient_misses(values, cosine):
    risks = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    nudges = 1e-5 * torch.eye(len(values), dtype=torch.float64)
    slopes = torch.stack([bisected_quantile(risks + step) - bisected_quantile(risks - step) for step in nudges]) / 2e-5
    ours, bisected = smoothed_quantile(risks, 0.75), bisected_quantile(risks)
    (gradient,), (through_bisection,) = torch.autograd.grad(ours, risks), torch.autograd.grad(bisected, risks)
    torch.testing.assert_close(ours, bisected)
    torch.testing.assert_close(gradient, slopes, atol=1e-5, rtol=0)
    assert torch.cosine_similarity(through_bisection, slopes, dim=0).item() == pytest.approx(cosine, abs=0.005)


def test_a_method_says_whether_it_seeks_invariance():
    seeking = {name for name in METHODS if seeks_invariance(make_recipe(name).algorithm)}
    assert {"irm", "sparse_rex", "mrm", "fishr", "coral", "dann", "eqrm", "ridge_rider"} <= seeking
    assert not seeking & {"erm", "sparse_erm", "mixup", "swad", "group_dro", "jtt", "linear"}
    for name, weight in {"sparse_irm": "penalty_weight", "coral": "coral_weight", "dann": "dann_weight"}.items():
        assert not seeks_invariance(make_recipe(name, **{weight: 0}).algorithm)


def test_eqrm_is_erm_and_then_starts_adam_again_at_a_lower_rate():
    trial = after(start("eqrm", eqrm_burn_in=3), 3)
    before, expected = weights(trial), smoothed_quantile(risks(trial.model), 0.75).detach()
    assert torch.equal(before, weights(after(start("erm"), 3)))
    torch.testing.assert_close(trial.step(), expected)
    assert (weights(trial) - before).abs().max().item() == pytest.approx(0.005, rel=1e-3)


@pytest.mark.parametrize(
    ("losses", "window"),
    [
        ([5, 4, 4.5, 1, 1.1, 1.2, 9, 1.3, 9, 9, 1, 1], (3, 8)),
        ([1, 2, 3, 2, 2, 2, 2, 2, 2, 2, 2, 9], (0, 11)),
        (list(range(12, 0, -1)), (11, 12)),
        ([1, 2, 3, 9, 2, 9, 2, 9, 2, 9, 9, 2], (0, 9)),
    ],
)
def test_swad_averages_every_step_of_the_valley(losses, window, monkeypatch):
    monkeypatch.setattr(swad, "_validation_loss", lambda trainer: losses[trainer.steps_done // 2])
    trial, plain = after(start("swad", steps=24, swad_every=2, swad_tolerance=2), 24), start("erm", steps=24)
    path = torch.stack([weights(after(plain, 1)) for _ in range(24)])
    torch.testing.assert_close(evaluated(trial), path[2 * window[0] : 2 * window[1]].mean(dim=0))


def test_swad_waits_for_the_probe_and_reads_no_held_out_rows():
    data = DATA.without("site2")
    trial = after(start("swad", data, head_steps=6, swad_every=3), 6)
    assert not state(trial)["swad"]["first_losses"]
    model = after(trial, 3).model
    expected = fmean(cross_entropy(model(data.val[name].inputs), data.val[name].targets).item() for name in data.train)
    assert state(trial)["swad"]["first_losses"] == [pytest.approx(expected)]


def test_diwa_averages_runs_from_one_probe():
    trial = start("diwa", steps=11, head_steps=2, diwa_runs=3, diwa_spread=2)
    probe, runs = after(start("erm", head_steps=2), 2).model, []
    for lr in (0.1, 0.05, 0.025):
        model = copy.deepcopy(probe)
        optimizer = torch.optim.Adam(model.parameters(), lr)
        for _ in range(3):
            optimizer.zero_grad()
            risks(model).mean().backward()
            optimizer.step()
        runs.append(nn.utils.parameters_to_vector(model.parameters()).detach())
    torch.testing.assert_close(evaluated(after(trial, 11)), torch.stack(runs).mean(dim=0), atol=1e-4, rtol=0)


def test_jtt_starts_again_with_its_errors_repeated():
    first, fresh = after(start("erm"), 2).model, start("erm").model
    losses = []
    for env in ENVS:
        wrong = first(env.inputs).argmax(dim=1) != env.targets
        assert 0 < wrong.sum() < 20
        rows = torch.arange(20).repeat_interleave(torch.where(wrong, 5, 1))
        losses.append(cross_entropy(fresh(env.inputs[rows]), env.targets[rows]).item())
    assert after(start("jtt", jtt_steps=2, jtt_upweight=5), 2).step().item() == pytest.approx(fmean(losses))


def test_jtts_errors_weigh_as_much_as_the_other_rows():
    found = torch.cat(state(after(start("jtt", jtt_steps=2), 3))["jtt.weights"])
    assert found[found > 1].sum() == pytest.approx((found == 1).sum())


def test_jtt_raises_the_hardest_rows_of_a_model_that_makes_no_error():
    inputs = torch.cat([torch.linspace(-3, -1, 100), torch.linspace(1, 3, 100)])[:, None]
    rows = Environment(inputs, (inputs[:, 0] > 0).long())
    data = Splits(task=Task("binary"), train={"a": rows}, val={"a": rows}, test={"b": rows})
    first = after(start("erm", data, MLP(depth=0), steps=40, lr=0.3), 20)
    assert first.evaluate()["train", "a", "accuracy"] == 1
    (found,) = state(after(start("jtt", data, MLP(depth=0), steps=40, lr=0.3, jtt_steps=20), 21))["jtt.weights"]
    assert found[found > 1].tolist() == [99, 99]
    assert inputs[found > 1].abs().max() < 1.05


def test_xrm_gives_a_rare_group_its_weight_on_minibatches_too():
    def mean_loss(**settings):
        trial = start("xrm", with_shortcut(), MLP(depth=0), steps=200, lr=1e-9, xrm_dro_lr=0, **settings)
        return fmean(trial.step().item() for _ in range(200 if settings else 1))

    assert mean_loss(batch_size=8) == pytest.approx(mean_loss(), rel=0.1)


def test_group_dro_can_weigh_groups_across_environments():
    attributes = 3 * (torch.arange(20) % 2)

    def loss_of(model, trial):
        targets = torch.cat([env.targets for env in ENVS])
        losses = cross_entropy(model(torch.cat([env.inputs for env in ENVS])), targets, reduction="none")
        means = [losses[(targets == y) & (attributes.repeat(3) == a)].mean() for y in range(3) for a in (0, 3)]
        return (2 * torch.stack(means).detach()).softmax(dim=0) @ torch.stack(means)

    data = DATA.map(lambda env: replace(env, attributes=attributes))
    assert_step_descends("group_dro", loss_of, data=data, dro_lr=2)


def test_the_l1_fit_is_scikit_learns():
    features, shares = torch.randn(1, 30, 4, generator=stream(0)), 0.5 + torch.arange(30) % 2
    targets = features[0] @ torch.tensor([2.0, 0, -1, 1]) + 3 + torch.randn(30, generator=stream(1))
    found = fit_lasso(Task("regression"), features, targets, shares, 20, torch.tensor([[1, 1, 1, 0]]))
    slow = Lasso(alpha=20 / 60, tol=1e-8).fit(features[0, :, :3].numpy(), targets.numpy(), shares.numpy())
    assert found.flatten().tolist() == pytest.approx([*slow.coef_, 0, slow.intercept_], abs=1e-3)
    assert found[0, 0, 1] == 0


def test_dfr_gives_each_group_the_same_weight():
    groups = torch.tensor([0] * 40 + [3] * 15 + [4] * 2)
    subsets, shares = balanced_subsets(groups, 2, stream(0))
    assert not torch.equal(*subsets)
    assert groups[subsets[0].unique()].bincount().tolist() == [10, 0, 0, 10, 2]
    assert groups[subsets[1]].bincount(shares).tolist() == pytest.approx([22 / 3, 0, 0, 22 / 3, 22 / 3])


def test_dfr_holds_out_whole_subjects():
    data = DATA.map(lambda env: replace(env, subjects=torch.arange(len(env)) % 10))
    held = torch.cat(state(start("dfr", data))["dfr.trained_on"]) == 0
    subjects = torch.cat([env.subjects for env in data.train.values()])
    assert torch.equal(held, torch.isin(subjects, subjects[held]))
    assert 0.1 <= held.float().mean() <= 0.4


def test_dfr_fits_its_head_to_the_held_out_rows_and_its_body_to_the_others():
    def moved(kept):
        parts = zip(DATA.train.items(), state(start("dfr"))["dfr.trained_on"], strict=True)
        train = {name: replace(env, inputs=env.inputs + (part == kept)[:, None]) for (name, env), part in parts}
        return replace(DATA, train=train)

    def trained(data, steps):
        return after(start("dfr", data, dfr_fits=1), steps)

    assert torch.equal(weights(trained(moved(0), 3)), weights(trained(DATA, 3)))
    assert torch.equal(evaluated(trained(moved(1), 0)), evaluated(trained(DATA, 0)))
    assert not torch.equal(evaluated(trained(moved(0), 0)), evaluated(trained(DATA, 0)))


@pytest.mark.parametrize("settings", [{}, {"sparse": True, "keep": 0.5, "schedule": "paper"}], ids=["dense", "sparse"])
def test_dfrs_linear_model_is_the_l1_optimum_on_all_standardised_rows(settings):
    rows = Environment(3 + 5 * torch.randn(36, 4, generator=stream(0)), torch.arange(36) % 3)
    data = Splits(task=DATA.task, train={"a": rows}, val={"a": rows}, test={"b": rows})
    trial = start("dfr", data, MLP(depth=0), dfr_l1=0.5, dfr_fits=2, **settings)
    trial.adopt_average()
    head = trial._trainer.head
    (mask,) = trial.masks().values() or [torch.ones(3, 4)]
    inputs, weight = rows.inputs, head.weight.detach() * mask
    errors = (inputs @ weight.T + head.bias.detach()).softmax(dim=1) - torch.eye(3)[rows.targets]
    slopes = errors.T @ (inputs - inputs.mean(dim=0)) / inputs.std(dim=0, correction=0) * mask
    assert 0 < weight.count_nonzero() < 12
    assert errors.sum(dim=0).abs().max() < 0.01
    assert slopes.abs().max() < 0.51
    torch.testing.assert_close(slopes[weight != 0], -0.5 * weight[weight != 0].sign(), atol=0.01, rtol=0)


def test_xrm_groups_rows_by_their_class_and_by_whether_either_twin_errs():
    data = replace(DATA, train={name: replace(env, targets=ENVS[0].targets) for name, env in DATA.train.items()})
    inputs, targets = torch.cat([env.inputs for env in ENVS]), ENVS[0].targets.repeat(3)
    inputs = (inputs - inputs.mean(dim=0)) / (inputs - inputs.mean(dim=0)).square().sum(dim=1).mean().sqrt()
    twins = train_twins(inputs, targets, 3, 0.3, 3, stream(0, "xrm twins")).weights
    first, second = ((inputs @ twin[:, :4].T + twin[:, 4]).argmax(dim=1) != targets for twin in twins)
    assert not torch.equal(first, second)

    def loss_of(model, trial):
        losses = cross_entropy(model(torch.cat([env.inputs for env in ENVS])), targets, reduction="none")
        groups = [(targets == label) & ((first | second) == is_wrong) for label in range(3) for is_wrong in (0, 1)]
        return torch.stack([losses[rows].mean() for rows in groups if rows.any()]).mean()

    assert_step_descends("xrm", loss_of, data=data, xrm_twin_steps=3, xrm_dro_lr=0)


@pytest.mark.parametrize("method", ["coral", "dann", "mixup", "eqrm", "diwa", "jtt", "dfr", "xrm"])
def test_validation_rows_shape_no_model_but_swads(method):
    other = replace(DATA, val={name: replace(env, inputs=1 - 3 * env.inputs) for name, env in DATA.val.items()})
    trials = (start(method, data, steps=6, dann_width=4, dfr_fits=1, xrm_twin_steps=5) for data in (DATA, other))
    assert torch.equal(*(evaluated(after(trial, 6)) for trial in trials))


def test_xrms_twins_learn_from_their_own_rows_and_relabel_the_others():
    # Another environment's labels, so that the twins disagree with them.
    inputs, labels, random = ENVS[0].inputs, ENVS[1].targets.clone(), stream(0)
    found = train_twins(inputs, labels.clone(), 3, 0.2, 4, stream(0))
    own = (torch.rand(20, generator=random) >= 0.5).long()
    twins = torch.zeros(2, 3, 5, requires_grad=True)
    optimizer = torch.optim.SGD([twins], 0.2, momentum=0.9)
    for _ in range(4):
        outputs = [[twin[:, :4] @ row + twin[:, 4] for twin in twins] for row in inputs]
        losses = torch.stack([cross_entropy(outputs[i][own[i]], labels[i].clone()) for i in range(20)])
        optimizer.zero_grad()
        sum(losses[labels == label].mean() for label in labels.unique()).backward()
        optimizer.step()
        for i, draw in enumerate(torch.rand(20, generator=random)):
            chance, label = outputs[i][1 - own[i]].softmax(dim=0).max(dim=0)
            labels[i] = label if draw < (chance - 1 / 3) * 3 / 2 else labels[i]
    assert not torch.equal(labels, ENVS[1].targets)
    assert torch.equal(found.labels, labels)
    torch.testing.assert_close(found.weights, twins.detach())


@pytest.mark.parametrize("method", ["xrm", "dfr"])
def test_a_group_method_gives_up_a_shortcut_that_erm_keeps(method):
    data = with_shortcut()
    data = data.map(lambda env: replace(env, attributes=None)) if method == "xrm" else data
    erm, found = (start(name, data, MLP(depth=0), steps=50, lr=0.1).advance() for name in ("erm", method))
    assert found["test", "b", "accuracy"] > erm["test", "b", "accuracy"] + 0.04


@pytest.mark.parametrize("method", ["swad", "diwa", "dfr"])
def test_evaluating_leaves_training_alone_and_adopting_gives_what_was_evaluated(method):
    watched, unwatched = (start(method, model=Normalised(), sparse=True, keep=0.6, dfr_fits=1) for _ in range(2))
    after(watched, 6).evaluate()
    metrics = after(watched, 6).evaluate()
    torch.testing.assert_close(watched.model.state_dict(), after(unwatched, 12).model.state_dict(), atol=0, rtol=0)
    unwatched.adopt_average()
    assert unwatched.evaluate() == metrics


def test_evaluated_weights_must_be_the_models():
    @dataclass(frozen=True)
    class Misnamed(Algorithm):
        def loss(self, step):
            return step.risks.mean()

        def evaluated_weights(self, trainer):
            return {"output.bias": torch.zeros(1)}

    with pytest.raises(InputError, match="no parameter has that name and shape"):
        start(Misnamed).evaluate()

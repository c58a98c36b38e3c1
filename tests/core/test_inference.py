"""Finding a shortcut from how the training environments differ."""

from dataclasses import replace

import pytest
import torch
from inferred_groups import FADING, OTHER, planted
from simulated_sites import TASKS, shortcut_table, stable_table

from shiftsweep.core import ColoredDigits, Environment, Splits, Task
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.evaluation.metrics import METRICS
from shiftsweep.core.evaluation.scores import Predictions
from shiftsweep.core.evaluation.sides import measure_sides
from shiftsweep.core.groups import sample
from shiftsweep.core.groups.inference import infer_groups
from shiftsweep.core.groups.inferred import LEVEL, InferredGroups, with_groups
from shiftsweep.core.groups.pointers import View, interaction


def pointed(groups):
    return torch.cat(list(groups.train.values())).T


def agreement(first, second):
    return float((first == second).float().mean())


@pytest.mark.parametrize(("task", "rate"), [*((task, 0.5) for task in TASKS), ("binary", 0.06)])
def test_it_finds_the_one_shortcut_and_not_the_causes(task, rate):
    splits, (named,) = shortcut_table(task, 600, 1000, (0.97, 0.6), rate=rate)
    groups = infer_groups(splits, 0)
    assert groups.shortcuts == 1
    assert groups.p_value < LEVEL
    assert agreement(pointed(groups)[0], named) > 0.99
    cues = splits.val["s1"].inputs[:, 8:].argmax(dim=1)
    assert agreement(groups.val["s1"][:, 0], cues) > 0.98


def test_it_finds_two_shortcuts_one_by_one():
    for second in (FADING, OTHER):
        splits, named = shortcut_table("binary", 900, 1000, FADING, second)
        found = pointed(infer_groups(splits, 0))
        assert len(found) == 2
        assert all(max(agreement(one, cue) for one in found) > 0.99 for cue in named)


@pytest.mark.parametrize("task", TASKS)
def test_shifted_inputs_and_class_rates_are_no_shortcut(task):
    groups = infer_groups(stable_table(task, "both", 1001, rows=2500), 0)
    assert groups.shortcuts == 0
    assert groups.p_value >= LEVEL


def test_a_shortcut_that_is_the_same_everywhere_or_has_one_site_is_not_found():
    splits, _ = shortcut_table("binary", 500, 1000, (0.9, 0.9))
    assert infer_groups(splits, 0).shortcuts == infer_groups(splits.without("s1"), 0).shortcuts == 0


def test_the_copies_of_a_subject_stay_in_one_fold_and_are_no_further_evidence():
    once, _ = shortcut_table("binary", 250, 1000, (0.95, 0.7), noise=0)
    copied = once.map(lambda env: replace(env, subjects=torch.arange(len(env))).take(torch.arange(len(env)).repeat(4)))
    assert all(torch.equal(folds, folds[:200].repeat(4)) for folds in sample.Reader(copied, 0).folds)
    unmarked = copied.map(lambda env: replace(env, subjects=None))
    assert infer_groups(unmarked, 0).p_value < 1e-5 < infer_groups(copied, 0).p_value


def test_it_depends_on_the_training_rows_and_the_seed_alone():
    splits, _ = planted(300, 1000)
    groups = infer_groups(splits, 3)
    torch.manual_seed(5)
    val = {name: replace(env, targets=1 - env.targets) for name, env in splits.val.items()}
    train = {name: replace(env, offered_attributes=env.targets) for name, env in splits.train.items()}
    torch.set_default_dtype(torch.float64)
    try:
        again = infer_groups(
            replace(splits, train=train, val=val).map(lambda env: replace(env, inputs=env.inputs.double())), 3
        )
    finally:
        torch.set_default_dtype(torch.float32)
    assert groups.shortcuts == 1
    assert again.p_value == groups.p_value != infer_groups(splits, 4).p_value
    torch.testing.assert_close((again.train, again.val), (groups.train, groups.val))


def test_large_images_on_disk_are_pooled_sampled_and_each_read_once(monkeypatch):
    monkeypatch.setattr(sample, "_MAX_ROWS", 500)
    monkeypatch.setattr(sample, "_MAX_PIXELS", 200)
    splits, read = ColoredDigits(train_size=800, val_size=40, test_size=1, train_agreement=(0.98, 0.6)).build(100), []

    def on_disk(env):
        def enlarge(numbers):
            read.extend(numbers)
            return (100 * env.inputs[numbers]).short().repeat_interleave(3, dim=2).repeat_interleave(2, dim=3)

        return replace(env, inputs=LazyRows(enlarge, torch.arange(len(env)), (2, 24, 16)))

    groups = infer_groups(replace(splits, probe=None).map(on_disk), 0)
    assert len(read) == 840
    assert agreement(pointed(groups)[0], torch.cat([env.offered_attributes for env in splits.train.values()])) > 0.995


def test_odd_sites_and_odd_columns_do_no_harm(monkeypatch):
    monkeypatch.setattr(sample, "_MAX_WIDTH", 64)
    splits, _ = shortcut_table("multiclass", 500, 1000, (0.97, 0.6))
    splits = splits.map(lambda env: replace(env, inputs=torch.cat([env.inputs, torch.ones(len(env), 80)], dim=1)))
    first = splits.train["s0"]
    odd = {"s0": first.take((first.targets != 3).nonzero()[:, 0]), "tiny": first.take(torch.arange(1))}
    splits = replace(splits, train=splits.train | odd, val=splits.val | {"tiny": splits.val["s0"]})
    shares = with_groups(splits, infer_groups(splits, 0)).shortcut_test.fail_shares
    assert shares["s0"][0] < 0.2 < 0.3 < shares["s1"][0]
    assert infer_groups(splits.map(lambda env: env.take(torch.arange(1))), 0).shortcuts == 0


def test_an_interaction_is_nearly_the_residual_of_least_squares():
    rows = sample.Reader(stable_table("multiclass", "rates", 1001, rows=300), 0).sample
    values = torch.randn(1, len(rows.sites), 2, generator=torch.Generator().manual_seed(0))
    design = torch.cat([rows.labels, torch.nn.functional.one_hot(rows.sites)], dim=1).double()
    expected = values[0] - design @ design.pinverse() @ values[0].double()
    found = interaction(values, rows, torch.zeros_like(rows.sites), torch.ones(1, len(rows.sites)))
    torch.testing.assert_close(found[0], expected.float(), atol=0.05, rtol=0)


def test_a_sharpened_rule_is_the_discriminant_analysis_of_its_own_answers():
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    rows = sample.Reader(shortcut_table("multiclass", 1000, 1000, (0.9, 0.8))[0], 0).sample
    found = View(rows).sharpened(rows.inputs[:, 8:].argmax(dim=1).expand(sample.FOLDS, -1))
    plain = LinearDiscriminantAnalysis(priors=[0.25] * 4).fit(rows.inputs, found.point(rows.inputs)[0])
    between = torch.randn(2000, 12, generator=torch.Generator().manual_seed(0))
    assert agreement(found.point(between)[0], torch.tensor(plain.predict(between))) > 0.93


@pytest.mark.parametrize("task", TASKS)
def test_each_side_is_scored_as_if_it_had_the_usual_class_rates(task):
    splits, _ = shortcut_table(task, 3000, 1000, (0.9, 0.6), rate=0.15)
    cues = [
        {name: env.inputs[:, 8:].argmax(dim=1)[:, None] for name, env in part.items()}
        for part in (splits.train, splits.val)
    ]
    splits, kind = with_groups(splits, InferredGroups(*cues, 0.0)), TASKS[task]
    # A model that follows a cause and the shortcut.
    outputs = {name: env.inputs[:, :1] + 2 * env.inputs[:, -kind.outputs :] - 1 for name, env in splits.val.items()}
    parts = {name: Predictions(kind, outputs[name], outputs[name], env.targets) for name, env in splits.val.items()}
    metric = "mae" if task == "regression" else "log_loss"
    found = measure_sides(splits, parts, (metric, METRICS[metric]))
    outputs, targets = torch.cat(list(outputs.values())), torch.cat([env.targets for env in splits.val.values()])
    fails = torch.cat([env.shortcut_fails[:, 0] for env in splits.val.values()])
    losses = (outputs[:, 0] - targets).abs() if task == "regression" else kind.losses(outputs, targets)
    classes = [torch.ones_like(fails)] if task == "regression" else [targets == value for value in targets.unique()]
    for side, members in (("holds", ~fails), ("fails", fails)):
        shares = [(float(own.float().mean()), losses[own & members].double()) for own in classes]
        error = sum(share**2 * float(own.var()) / len(own) for share, own in shares) ** 0.5
        expected = sum(share * float(own.mean()) for share, own in shares)
        assert found["inferred", side, metric] == pytest.approx(expected, abs=error)
        assert found["inferred", side, "objective_value"] == -found["inferred", side, metric]
        # It takes the classes' rates as drawn too, so it may be larger.
        assert 0.95 * error < found["inferred", side, f"{metric}_stderr"] < 2.5 * error


def test_a_sites_share_of_failures_does_not_move_with_its_class_rates():
    splits, _ = shortcut_table("binary", 500, 1000, (0.9, 0.9))
    second = splits.train["s1"]
    splits = replace(splits, train=splits.train | {"s1": second.take(second.targets.argsort()[:220])})
    always_0 = [
        {name: torch.zeros(len(env), 1).long() for name, env in part.items()} for part in (splits.train, splits.val)
    ]
    shares = with_groups(splits, InferredGroups(*always_0, 0.0)).shortcut_test.fail_shares
    rate = float(torch.cat([env.targets for env in splits.train.values()]).float().mean())
    assert shares["s0"] == shares["s1"] == [pytest.approx(rate)]


def test_with_many_classes_a_few_failing_rows_of_each_make_the_side():
    targets = torch.arange(20).repeat(10)
    pointed = torch.where(torch.arange(200) < 40, (targets + 1) % 20, targets)
    rows = {"a": Environment(torch.zeros(200, 1), targets)}
    splits = Splits(task=Task("multiclass", 20), train=rows, val=rows, test={})
    splits = with_groups(splits, InferredGroups({"a": pointed[:, None]}, {"a": pointed[:, None]}, 0.0))
    outputs = torch.eye(20)[pointed]
    found = measure_sides(splits, {"a": Predictions(splits.task, outputs, outputs, targets)}, None)
    assert [found["inferred", side, "accuracy"] for side in ("holds", "fails")] == [1, 0]

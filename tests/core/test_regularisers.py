import pytest
import torch
from plugins import TiedConvNet
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

import shiftsweep
from shiftsweep import InputError
from shiftsweep.core import MLP, Change, ColoredDigits, Environment, Stage, Trial, make_recipe
from shiftsweep.core.algorithms.erm import ERM

DIGITS = ColoredDigits(train_size=120, val_size=40, test_size=40).build(0)


def start(method="irm", model=None, data=DIGITS, **settings):
    return Trial(model or MLP(8), data, make_recipe(method, **{"steps": 12, "warmup_steps": 6} | settings), seed=0)


def weights(trial):
    return nn.utils.parameters_to_vector(trial.model.parameters()).detach()


def watch_batches(trial):
    seen = []
    trial.model.register_forward_pre_hook(lambda model, rows: seen.append(rows[0].clone()) if model.training else None)
    return seen


def test_the_average_is_a_plain_mean_at_first_and_is_what_is_evaluated():
    plain, averaged = start("erm", lr=0.05), start("erm", lr=0.05, weight_averaging=0.75, eval_every=1)
    path = []
    for _ in range(12):
        plain.step()
        averaged.advance()
        path.append(weights(plain))
    assert torch.equal(weights(averaged), path[-1])
    expected = torch.stack(path[:4]).mean(dim=0)
    for later in path[4:]:
        expected = 0.75 * expected + 0.25 * later
    averaged.adopt_average()
    torch.testing.assert_close(weights(averaged), expected)
    rows = DIGITS.val["env0"]
    loss = binary_cross_entropy_with_logits(averaged.model(rows.inputs)[:, 0], rows.targets.float())
    assert averaged.history[12]["val", "env0", "loss"] == pytest.approx(loss.item(), rel=1e-5)


def test_a_fresh_optimiser_starts_from_the_average_and_starts_it_anew():
    settings = {"lr": 0.05, "weight_averaging": 0.9, "penalty_optimizer": "sgd", "penalty_lr": 1e-12}
    trial, shared_checkpoint = start(**settings), start(**settings)
    for _ in range(6):
        shared_checkpoint.step()
    trained = weights(shared_checkpoint)
    shared_checkpoint.adopt_average()
    assert not torch.allclose(weights(shared_checkpoint), trained)
    for _ in range(7):
        trial.step()
    torch.testing.assert_close(weights(trial), weights(shared_checkpoint))
    moving = start(**settings | {"penalty_lr": 1})
    for _ in range(7):
        moving.step()
    trained = weights(moving)
    moving.adopt_average()
    torch.testing.assert_close(weights(moving), trained)


def test_input_dropout_zeroes_its_share_in_training_alone_and_spares_the_data():
    ones = DIGITS.map(lambda env: Environment(torch.ones_like(env.inputs), env.targets))
    trial = start(model=TiedConvNet(), data=ones, input_dropout=0.2, eval_every=2)
    seen = watch_batches(trial)
    first = trial.advance()
    assert [batch.unique().tolist() for batch in seen] == [[0, 1.25]] * 2
    assert (seen[0] == 0).float().mean() == pytest.approx(0.2, abs=0.02)
    assert not torch.equal(*seen)
    assert first["test", "reversed", "loss"] == first["test", "aligned", "loss"]
    assert all(env.inputs.eq(1).all() for env in ones.train.values())


def test_input_dropout_acts_on_a_full_batch_perceptron():
    assert start(input_dropout=0.5).step() != start().step()


def test_the_penalty_has_its_own_batch_size_and_a_restart_goes_back():
    trial = start("mrm", TiedConvNet(), warmup_steps=2, prune_steps=4, batch_size=8, penalty_batch_size=20)
    seen = watch_batches(trial)
    for _ in range(12):
        trial.step()
    assert [len(batch) for batch in seen] == [16, 16, *[40] * 6, 16, 16, 40, 40]


def test_the_penaltys_rate_decays_over_its_own_steps():
    def moves(**settings):
        trial = start(optimizer="sgd", momentum=0, lr=1e-3, penalty_weight=0, **settings)
        path = [weights(trial)]
        for _ in range(12):
            trial.step()
            path.append(weights(trial))
        return torch.stack(path).diff(dim=0).norm(dim=1)

    expected = torch.cat([torch.ones(6), (1 + (torch.pi * torch.arange(6) / 6).cos()) / 2])
    torch.testing.assert_close(moves(penalty_lr_decay="cosine") / moves(), expected, atol=0.02, rtol=0)


def test_the_masks_entropy_is_one_bit_for_a_coin_toss_and_none_once_frozen():
    tossed = start("sparse_irm", schedule="paper", mask_lr=1e-9).advance()
    assert tossed["model", "all", "mask_entropy"] == pytest.approx(1, abs=1e-4)
    rare = start("sparse_irm", schedule="paper", mask_lr=1e-9, keep=0.25).advance()
    assert rare["model", "all", "mask_entropy"] == pytest.approx(0.8113, abs=1e-3)
    assert start("sparse_irm", eval_from=12).advance()["model", "all", "mask_entropy"] == 0


@pytest.mark.parametrize(
    "settings", [{"input_dropout": 1}, {"weight_averaging": 1}, {"penalty_batch_size": 1}, {"rex_weight": -1}]
)
def test_a_value_out_of_range_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        make_recipe("irm_rex", **settings)


def test_a_change_s_decay_ends_with_its_stage():
    def last_move(**options):
        class Staged(ERM):
            def timeline(self, steps):
                return [Change(2, "decay", **options), Stage(6, "next")]

        trial = start(Staged, optimizer="sgd", momentum=0, lr=1e-3, l2=0)
        for _ in range(11):
            trial.step()
        before = weights(trial)
        trial.step()
        return float((weights(trial) - before).norm())

    assert last_move(lr_decay="cosine") == pytest.approx(last_move(), rel=0.02)


def test_a_budget_that_keeps_nothing_is_refused_before_training():
    spec = {"data": "colored_digits", "model": {"width": 8}, "methods": {"mrm": {"prune_keep": 1e-5}}}
    with pytest.raises(InputError, match=r"methods.mrm.prune_keep: 1e-05 of the model's 1,096 maskable weights"):
        shiftsweep.dry_run(spec)


@pytest.mark.parametrize("options", [{"batch_size": 2.5}, {"lr_decay": "linear"}])
def test_a_change_refuses_what_it_cannot_follow(options):
    with pytest.raises(InputError, match="of the change 'late' must be"):
        Change(3, "late", **options)

"""The true groups that the built-in data sets offer to the methods that ask."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from harness import tiny, train_here
from plugins import Blobs

import shiftsweep
from shiftsweep.core import MLP, Algorithm, ColoredDigits, Trial, make_recipe
from shiftsweep.errors import InputError
from shiftsweep.results.analysis.summary import GIVEN_GROUPS
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.plan.planning import plan_sweep
from shiftsweep.sweeps.worker.node_cache import cached_splits

DATA = ColoredDigits(train_size=100, val_size=20, test_size=20).build(0)


@dataclass(frozen=True)
class Grouped(Algorithm):
    needs_groups = True

    def loss(self, step):
        return step.risks.mean()


def given_attributes(method, data=DATA, **settings):
    trainer = Trial(MLP(4), data, make_recipe(method, **settings), seed=0)._trainer
    return [env.attributes for env in trainer.train.values() if env.attributes is not None]


def test_the_offered_attribute_is_the_colour_also_in_a_workers_copy():
    found = given_attributes(Grouped, cached_splits(Path("cache"), "a", lambda: DATA))
    for attributes, env in zip(found, DATA.train.values(), strict=True):
        assert torch.equal(attributes, env.inputs.abs().sum(dim=(2, 3)).argmax(dim=1))


def test_only_a_method_that_asks_gets_them():
    assert all([given_attributes("erm", balance="groups"), given_attributes("dfr"), given_attributes("group_dro")])
    assert not given_attributes("erm", balance="classes")
    assert not given_attributes("dfr", dfr_on_classes=True) + given_attributes("group_dro", dro_groups=False)


def test_a_trial_refuses_a_method_that_needs_groups_and_has_none():
    with pytest.raises(InputError, match="Grouped needs groups"):
        given_attributes(Grouped, Blobs().build(0))


def cells(**changes):
    return plan_sweep(open_spec(tiny(**changes)), Path("unused")).plan.cells


def test_group_dro_weighs_the_groups_if_there_are_any():
    methods = {"group_dro": {"batch_size": 16}}
    configs = [cells(methods=methods, **data)[0].config for data in ({}, {"data": "plugins:Blobs"})]
    found = [(config.method.settings["dro_groups"], config.train["balance"]) for config in configs]
    assert found == [(True, "groups"), (False, None)]


def test_the_report_says_who_was_given_them():
    methods = {"erm": {}, "group_dro": {}, "balanced": {"method": "erm", "balance": "groups"}}
    train_here(tiny(methods=methods, train={"steps": 2}, seeds=1), "run")
    run = shiftsweep.load("run")
    noted = [row.results.cell.label for row in run.summaries(run.rules[0]) if GIVEN_GROUPS in row.notes]
    assert (noted, run.rules[0], "worst_group" in run.rules) == (["group_dro", "balanced"], "worst_env", False)
    assert "had the true groups to train on" in run.finding()

"""Sweeps under a mask on units, and the smaller models that they export."""

import numpy as np
import pandas as pd
import pytest
from harness import compare_here, tiny, train_here
from planted import planted_table

import shiftsweep
from shiftsweep.errors import InputError
from shiftsweep.sweeps.deploy.model_file import read_model


def test_a_tables_network_is_cut_in_place_of_its_columns_and_predicts_as_in_the_run():
    table = planted_table(60, 0)
    table.to_csv("sites.csv", index=False)
    settings = {"method": "erm", "sparse": True, "mask": "units", "keep": 0.8, "width": 16, "embedding": 2}
    run = compare_here(
        "sites.csv", "ill", env="site", test_env="west", steps=20, overrides={"methods": {"cut": settings}}
    )
    saved = shiftsweep.export(run, "model", refit=False, force=True)
    tensors = read_model("model").layers[0].tensors
    assert len(tensors["hidden.0.weight"]) < 16
    kept = run.metrics.query(f"step == {saved['step']} and env == 'all' and metric == 'kept_weights'").value.item()
    assert (
        sum(value.numel() for name, value in tensors.items() if name.endswith(("weight", "slopes", "bins", "levels")))
        == kept
    )
    west = table[table.site == "west"]
    accuracy = np.mean(shiftsweep.predict("model", west).prediction.to_numpy() == west.ill.to_numpy())
    assert accuracy == pytest.approx(saved["test"]["west"]["accuracy"])
    assert "other weights" not in " ".join(saved["warnings"])


def test_a_front_goes_by_latency_if_the_trials_measure_it():
    search = {"minimize_weights": True, "space": {"keep": {"choice": [0.02, 1.0]}}}
    train = {"steps": 10, "eval_every": 10, "mask": "units", "latency_rows": 256}
    spec = tiny(model={"width": 300}, methods=["sparse_erm"], train=train, search=search, seeds=1)
    run, _ = train_here(spec, "run")
    small, large = run.proposals.sort_values("keep").latency_us
    assert 0 < 2 * small < large
    assert [outcome.size for outcome in run.cells[0].outcomes] == list(run.proposals.latency_us)
    assert run.front().latency_us.gt(0).all()
    pd.testing.assert_frame_equal(shiftsweep.load("run").proposals, run.proposals)


@pytest.mark.parametrize(
    ("model", "keep", "message"),
    [({"depth": 0}, 0.5, "train.mask: the model has no units"), ({"width": 8}, 0.01, "train.keep: allows 10 weights")],
)
def test_planning_refuses_what_cannot_be_cut(model, keep, message):
    with pytest.raises(InputError, match=message):
        train_here(tiny(model=model, methods=["sparse_erm"], train={"mask": "units", "keep": keep}), "run")

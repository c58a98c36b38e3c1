import numpy as np
import onnxruntime
from harness import compare_here
from planted import CAUSES, planted_table

import shiftsweep

WEST = {"env": "site", "test_env": "west", "methods": ["stable_columns"], "inferred": True}


def test_the_exported_model_needs_only_the_stable_columns():
    table = planted_table(400, 100)
    run = compare_here(table, "ill", **WEST)
    assert [name for name, kept in run.site_scores(None).series[0].kept.items() if kept == [1]] == CAUSES
    shiftsweep.export(run, "model.safetensors", method="stable_columns")
    shiftsweep.export(run, "model.onnx", method="stable_columns", refit=False, onnx=True)
    west, session = table[table.site == "west"], onnxruntime.InferenceSession("model.onnx")
    predicted = shiftsweep.predict("model.safetensors", west[CAUSES])["prediction"].to_numpy().astype(int)
    by_onnx = session.run(["prediction"], {name: west[name].to_numpy() for name in CAUSES})[0].astype(int)
    assert np.mean(predicted == west.ill) > 0.8
    assert np.mean(predicted == by_onnx) > 0.9


def test_the_table_says_when_no_subset_passes():
    run = compare_here(planted_table(400, 100).drop(columns=CAUSES), "ill", **WEST)
    assert "no subset of the columns is stable" in run.summary.to_csv()

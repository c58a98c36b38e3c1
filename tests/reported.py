"""Comparing a run with the tables that an earlier release wrote of it."""

import json

import pandas as pd

import shiftsweep
from shiftsweep.results.report.tables.schemas import TRIALS
from shiftsweep.results.store.records import TrialPlan

STORED_FORMS = ["config_id", "plan", "proposal"]


def with_first_environment_as_test(summary):
    """Format 1 reported the first test environment's figures under the bare names, and no others."""
    summary, figures = summary.copy(), ["mean", "stderr", "n_seeds"]
    summary["is_single"] = summary.metric.str.startswith("test/")
    summary["metric"] = summary.metric.str.replace(r"^test/.*/", "test_", regex=True)
    keys = list(summary.columns.drop([*figures, "is_single"]))
    firsts = summary.sort_values("is_single", ascending=False, kind="stable").drop_duplicates(keys)
    return summary[~summary.is_single][keys].merge(firsts, how="left")[summary.columns.drop("is_single")]


def has_a_constant_model(run):
    return any(outcome.is_constant for cell in run.cells for search in cell.searches for outcome in search.outcomes)


def rounded_key(plan):
    """A sampler's draws differ in their last digits between processors."""
    rounded = json.loads(json.dumps(plan.as_json()), parse_float=lambda text: float(f"{float(text):.9g}"))
    return TrialPlan.from_json(rounded).key


def assert_as_reported(run, folder, tables, **tolerance):
    # A trial that starts today gets another id than that release would have given it.
    ids = {rounded_key(record.plan): name for name, record in shiftsweep.load(folder).contents.records.items()}
    as_stored = {name: ids.get(rounded_key(record.plan), name) for name, record in run.contents.records.items()}
    for table in tables:
        # These columns hold a record as its format has it, or its hash.
        expected = pd.read_parquet(folder / f"{table}.parquet").drop(columns=STORED_FORMS, errors="ignore")
        # The short name of a shared setting only repeats one of its dotted columns.
        expected = expected.drop(columns=[name for name in expected if f"method.{name}" in expected])
        found = getattr(run, table)[expected.columns]
        if table == "metrics":  # The steps that today's code trains are measured in more ways.
            found = found.assign(trial_id=found.trial_id.astype(str).map(as_stored))
            assert set(found.trial_id) == set(expected.trial_id)
            found = expected.drop(columns="value").merge(found, how="left")
        if table == "summary" and not expected.metric.str.startswith("test/").any():
            found = with_first_environment_as_test(found)
        if table == "proposals" and has_a_constant_model(run):  # Format 1 let those stand on the front.
            found, expected = found.drop(columns="pareto"), expected.drop(columns="pareto")
        if table == "trials":  # A setting that was None is now written out.
            written_out = [name for name in expected if name not in TRIALS and expected[name].isna().any()]
            for name in written_out:
                assert found[name][expected[name].notna()].tolist() == expected[name].dropna().tolist(), name
            found, expected = found.drop(columns=written_out), expected.drop(columns=written_out)
        pd.testing.assert_frame_equal(found, expected, obj=table, **tolerance)

"""`shift` on planted shifts and on none, and its place in the report of `compare`."""

import json
import re
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import command
from planted import planted_table
from planted_shifts import shifted_table

import shiftsweep
from shiftsweep.results.analysis.merging import merge
from shiftsweep.results.analysis.shift.findings import Findings
from shiftsweep.results.report.page import render_page
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.data.shift import analysis, extract
from shiftsweep.sweeps.executors import driver as api
from shiftsweep.sweeps.plan.components import find_component


def explain(table, **options):
    return shiftsweep.shift(table, "y", env="site", **options)


def two_sites(kind, task="binary", rows=500, **options):
    return shifted_table(kind, task, rows, seed=0, sites=2, **{"noise": 0} | options)


def test_the_planted_shortcut_is_named_and_its_causes_are_not():
    found = shiftsweep.shift(planted_table(250, 0), "ill", env="site")
    assert (sorted(found.unstable_columns), found.method) == (["shortcut_1", "shortcut_2"], "invariant")
    assert "give --drop shortcut_1,shortcut_2\n" in f"{found}\n"
    west = found.sites.loc["west"]
    assert west.from_relation > 0.7 > 0.2 > abs(west.from_inputs)


@pytest.mark.parametrize(
    ("kind", "task", "differences", "columns", "method"),
    [
        ("none", "multiclass", [], [], "boosted_trees"),
        ("none", "regression", [], [], "boosted_trees"),
        ("inputs", "binary", ["inputs", "rate"], [], "boosted_trees"),
        ("level", "binary", ["rate", "relation"], [], "local_labels"),
        ("strength", "regression", ["relation"], ["b"], "local_labels"),
        ("reversal", "multiclass", ["relation"], ["b"], "invariant"),
    ],
)
def test_each_kind_of_shift_is_told_from_the_others(kind, task, differences, columns, method):
    found = explain(two_sites(kind, task))
    assert (found.differences, found.unstable_columns, found.method) == (differences, columns, method)
    assert ("reverses" in str(found)) == (kind == "reversal")


@pytest.mark.parametrize(("task", "rows"), [("binary", 500), ("multiclass", 2000)])
def test_new_class_rates_call_for_a_new_prior(task, rows):
    found = explain(two_sites("rate", task, rows))
    assert (found.unstable_columns, found.method) == ([], "adapt_prior")


def test_a_column_that_moves_and_grows_stronger_has_not_reversed():
    random = np.random.default_rng(0)
    site = np.repeat([0, 1], 2000)
    x = random.normal(2 * site - 1)
    y = x + site * np.maximum(x, 0) + 0.3 * random.normal(size=4000)
    found = explain(pd.DataFrame({"site": site, "x": x, "y": y}))
    assert (found.unstable_columns, "reverses" in str(found)) == (["x"], False)


def test_a_loss_from_noisier_inputs_is_put_down_to_the_inputs():
    random = np.random.default_rng(0)
    site = np.repeat([0, 1], 600)
    is_hard, x = random.random(1200) < 0.2 + 0.6 * site, random.normal(size=1200)
    found = explain(
        pd.DataFrame({"site": site, "hard": is_hard, "x": x, "y": x + 2 * is_hard * random.normal(size=1200)})
    )
    row = found.sites.loc["1"]
    assert row.from_inputs > 0.6 > 0.2 > abs(row.from_relation)
    # Kish's formula for 120 rows of weight 0.8 and 480 of weight 0.2 gives 384.
    assert 330 < row.effective_rows < 440
    assert "differ most in 'hard'." in " ".join(str(found).split())


def test_sites_that_share_no_inputs_get_no_split_and_no_unstable_column():
    table = two_sites("reversal", rows=200)
    found = explain(table.assign(ward=table.site + "w"))
    assert found.sites.from_relation.isna().all()
    assert (found.unstable_columns, "again with --drop ward" in str(found)) == ([], True)


def test_the_latest_periods_are_modelled_and_each_is_held_against_its_past(monkeypatch):
    monkeypatch.setattr(extract, "MAX_SITES", 3)
    table = shifted_table("reversal", "regression", 300, seed=0, sites=4, noise=0)
    days = table.site.map({f"s{place}": f"{2020 + place}-06-15" for place in range(4)})
    found = explain(table.assign(site=days).head(-50), period="year")
    sites = found.sites
    assert (list(sites.index), list(sites.loss_here.isna())) == (["2021", "2022", "2023"], [True, False, False])
    # The reversal is in 2023, which trees for 2022 must not have seen.
    assert abs(sites.loss_here["2022"] - sites.loss_elsewhere["2022"]) < 0.15 < 0.5 < sites.from_relation["2023"]
    assert sites.loss_elsewhere["2022"] < 0.45
    assert (found.notes, "trained on the earlier periods" in str(found)) == ([], True)
    assert Findings.from_json(json.loads(json.dumps(asdict(found._findings)))) == found._findings


def test_columns_that_give_a_site_away_only_together_are_named():
    table = two_sites("none", rows=200).assign(u=np.arange(400) % 5 // 2 % 2)
    found = explain(table.assign(v=table.u ^ (table.site == "s1")))
    assert "could not be compared at any site" in " ".join(str(found).split())
    assert re.search(r"--drop (u,v|v,u)\n", str(found))


def test_a_table_is_read_as_compare_reads_it(monkeypatch):
    table = two_sites("none", rows=20).assign(visit_date=45_000 + np.arange(40))
    table["y"] = table.y.map({0: "no", 1: "yes"}) + np.where(table.site == "s1", ".", "")
    table.loc[0, "site"] = "tiny"
    table.to_csv("t.csv", index=False)
    samples = []
    monkeypatch.setattr(analysis, "extract_rows", lambda data_set, random: samples.append(data_set) or sys.exit())
    flags = ("--merge-labels", "--small-envs", "drop", "--min-env-rows", "5")
    command("shift", "t.csv", "--target", "y", "--env", "site", *flags)
    source, _ = plan_comparison("t.csv", "y", env="site", merge_labels=True, small_envs="drop", min_env_rows=5)
    assert samples[0].digest == find_component("data", "table").create(source.document["data"]).load(None).digest
    assert (samples[0].columns["visit_date"].kind, len(samples[0].target.classes)) == ("date", 2)


def test_limits_are_stated_and_keep_the_column_that_changes(monkeypatch):
    for name, limit in {"MAX_ROWS": 700, "MAX_COLUMNS": 4, "MAX_SITES": 2}.items():
        monkeypatch.setattr(extract, name, limit)
    table = two_sites("reversal", "regression", rows=600, noise=20)
    found = explain(pd.concat([table, table.head(30).assign(site="small")]))
    text = " ".join(str(found).split())
    assert (found.unstable_columns, list(found.sites.index)) == (["b"], ["s0", "s1"])
    for phrase in ("Of the 3 sites, the 2 largest", "Of the 24 columns, the 4", "used 700 of 1,200 rows", "small 30"):
        assert phrase in text


def test_awkward_columns_and_classes_give_plain_data_that_follows_the_seed():
    table = two_sites("none", rows=110).assign(empty=np.nan, constant=1, day=pd.Timestamp("2024-01-01"))
    table.loc[table.site == "s0", ["c", "y"]] = np.nan, 0
    table.loc[0, "constant"] = 2
    first, again, other = (explain(table, seed=seed)._findings for seed in (1, 1, 2))
    assert Findings.from_json(json.loads(json.dumps(asdict(first), allow_nan=False))) == again != other


def test_the_command_prints_five_answers_and_writes_a_page_in_which_text_stays_text():
    name = "<script>[b]x, y"
    table = two_sites("reversal", "regression", rows=200).rename(columns={"b": name})
    table.replace({"s1": "<img>\x1b[2J"}).to_csv("t.csv", index=False)
    result = command("shift", "t.csv", "--target", "y", "--env", "site", "--out", "page.html")
    assert result.exit_code == 0, result.stderr
    assert (result.stdout.count("?\n"), "\x1b" in result.stdout) == (5, False)
    assert f"""--drop '"{name}"'""" in result.stdout
    page = Path("page.html").read_text()
    assert ("<script" in page, "<img" in page, "&lt;script&gt;[b]x" in page) == (False, False, True)
    # Its own page may be replaced, so this gets as far as the missing file.
    assert "absent.csv" in command("shift", "absent.csv", "--target", "y", "--out", "page.html").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "there is one site only"),
        (["--env", "site"], "there are 100 rows in 2 such sites"),
        (["--env", "y"], "--env is the target too"),
        (["--out", "t.csv"], "name a page such as shift.html"),
        (["--out", "mine.html"], "so it is not overwritten"),
    ],
)
def test_bad_input_gets_one_message(arguments, message):
    two_sites("none", rows=50).to_csv("t.csv", index=False)
    Path("mine.html").write_text("<!doctype html><html>")
    result = command("shift", "t.csv", "--target", "y", *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_mistakes_in_python_are_named_as_they_were_made():
    with pytest.raises(shiftsweep.InputError, match=r"^the DataFrame of 's0': unknown column 'z'"):
        shiftsweep.shift({"s0": two_sites("none", rows=5)}, "z")
    with pytest.raises(shiftsweep.InputError, match="--test-env is not an option of shift"):
        explain(two_sites("none", rows=5), test_env="s0")


@pytest.fixture
def run_driver(monkeypatch):
    """`compare` through the real driver, with nothing trained and no output written."""
    monkeypatch.setattr(api, "_train_missing", lambda *arguments: None)
    monkeypatch.setattr("shiftsweep.results.report.reporting.write_outputs", lambda run: None)

    def run(table, out="run", **options):
        source, folder = plan_comparison(table, "y", env="site", out=out, **options)
        source.document["methods"] = {"majority": {}}
        return api.run_source(source, folder, None, None, quiet=False)

    return run


@pytest.mark.usefixtures("undrawn_figures")
def test_the_report_has_the_answers_and_only_new_data_computes_them_again(run_driver, monkeypatch, capsys):
    table = two_sites("reversal", "regression", rows=200)
    first = run_driver(table)
    assert "The relation reverses for &#39;b&#39;." in render_page(first, ["last"])

    monkeypatch.setattr(analysis, "analyse", lambda data_set: 1 / 0)
    assert run_driver(table, test_env="s1").contents.attachments.shift == first.contents.attachments.shift
    changed = run_driver(table.tail(-1))
    assert "what differs between the sites: ZeroDivisionError" in " ".join(capsys.readouterr().err.split())
    assert changed.contents.attachments.shift is None

    assert merge({"a": first.contents, "b": first.contents}).attachments.shift == first.contents.attachments.shift
    assert merge({"a": first.contents, "b": changed.contents}).attachments.shift is None
    first.contents.attachments.shift.findings.clear()
    assert 'id="shift"' not in render_page(first, ["last"])


def test_a_table_that_is_too_small_is_compared_without_a_warning(run_driver, capsys):
    assert run_driver(two_sites("none", rows=40)).contents.attachments.shift is None
    assert "what differs" not in capsys.readouterr().err


def test_an_invariant_method_is_not_advised_when_nothing_stable_is_left():
    random = np.random.default_rng(0)
    (x, noise), site = random.normal(size=(2, 900)), np.arange(900) % 3
    found = explain(pd.DataFrame({"x": x, "noise": noise, "site": site, "y": np.where(site == 2, x < 0, x > 0)}))
    assert (found.unstable_columns, found.method) == (["x"], "local_labels")

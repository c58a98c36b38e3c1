"""What a sweep with inferred groups, and `shift`, say the shortcut is."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import train_here
from PIL import Image
from planted import planted_table
from scored import score_here, spec

import shiftsweep
from shiftsweep.results.analysis.shift.shortcuts import state_test
from shiftsweep.results.report.page import render_page
from shiftsweep.results.report.reporting import closing_report
from shiftsweep.results.store.curves import Curves
from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.shift.shortcut_rules import find_rule
from shiftsweep.sweeps.executors.postprocessing import shortcut_account

ROWS = 600
RANDOM = np.random.default_rng(100)
X, Z, NOISE = RANDOM.uniform(0, 10, (3, ROWS))
WARD, DAY = RANDOM.integers(0, 4, ROWS), 18_262.0 + RANDOM.integers(0, 730, ROWS)
COLUMNS = [
    Column("x", "number", X.round(1)),
    Column("z", "number", Z.round(1)),
    Column("rate", "number", NOISE.round(1) / 10, is_percent=True),
    Column("ward", "category", WARD, [*"ABCD"]),
    Column("day", "date", DAY),
    Column("dose", "number", np.where(np.arange(ROWS) % 5 == 0, np.nan, RANDOM.normal(size=ROWS))),
    Column("smokes", "number", (np.arange(ROWS) % 3 == 0).astype(float)),
]


@pytest.fixture(autouse=True)
def _no_files_of_the_report(monkeypatch):
    monkeypatch.setattr("shiftsweep.results.report.reporting.write_outputs", lambda run: None)


@pytest.mark.parametrize(
    ("pointed", "words"),
    [
        (X.round(1) > 3, "'x' above 3 points to yes, and anything else to no"),
        (abs(X.round(1) - 5.05) < 2, "'x' above 3 and up to 7 points to yes"),
        (NOISE.round(1) <= 4, "'rate' up to 40% points to yes"),
        (WARD != 2, "'ward' = 'C' points to no, and anything else to yes"),
        (np.arange(ROWS) % 5 != 0, "a missing 'dose' points to no"),
        (np.arange(ROWS) % 3 == 0, "'smokes' = 1 points to yes"),
        (DAY[DAY <= 18_500].max() < DAY, f"'day' after {np.datetime64(int(DAY[DAY <= 18_500].max()), 'D')} points"),
        (pd.to_datetime(DAY, unit="D").day_of_week > 4, "the weekday of 'day' = 'Saturday' or 'Sunday' points to yes"),
        ((Z.round(1) > 4) & (WARD > 1), "'ward' = 'C' or 'D' together with 'z' above 4 points to yes"),
        (WARD.clip(max=2), "'ward' = 'A' points to no; 'ward' = 'B' points to yes; 'ward' = 'C' or 'D' points to 2"),
    ],
)
def test_a_rule_is_recovered_in_the_columns_own_words(pointed, words):
    pointed = np.asarray(pointed, np.intp)
    rule, alike = find_rule(COLUMNS, pointed)
    assert rule.in_words(["no", "yes", "2"][: pointed.max() + 1]).startswith(words)
    assert ((rule.classes == pointed).all(), alike) == (True, [])


def test_a_sum_of_many_columns_has_no_short_rule_and_a_copy_is_named():
    values = np.random.default_rng(100).normal(size=(9, ROWS))
    columns = [Column(f"c{place}", "number", part) for place, part in enumerate(values)]
    rule, leaning = find_rule(columns, (values[:8].sum(axis=0) > 0).astype(np.intp))
    assert (rule, len(leaning), "c8" in leaning) == (None, 3, False)
    rule, alike = find_rule([*columns, Column("copy", "number", 2 * values[0])], (values[0] > 0).astype(np.intp))
    assert (rule.columns, alike) == (["c0"], ["copy"])


def sweep(data, folder="run", **changes):
    document = {"data": data, "groups": "inferred", "methods": ["majority"], "seeds": 1} | changes
    return train_here(document, folder, outputs=True)[0]


@pytest.mark.usefixtures("undrawn_figures")
def test_the_sentence_can_be_checked_on_the_table_and_needs_no_held_out_row(monkeypatch):
    monkeypatch.setattr("shiftsweep.sweeps.executors.postprocessing.attaching.explain_table", lambda sweep: None)
    table = planted_table(400, 100).drop(columns="shortcut_2").rename(columns={"shortcut_1": "<b>"})
    table.to_csv("t.csv", index=False)
    data = {"name": "table", "files": "t.csv", "target": "ill", "env": "site", "test_env": "west"}
    run = sweep(data)
    edge = float(re.match(r"A shortcut was found: '<b>' above (\S+) points to 'ill' = 1, ", run.shortcut)[1])
    north, east, south = ((table["<b>"] > edge) == table.ill).groupby(table.site, sort=False).mean()[:3]
    assert f"in {north:.0%} of the rows at 'north', {east:.0%} at 'east' and {south:.0%} at 'south'." in run.shortcut
    assert run.shortcut in " ".join(closing_report(run).split())
    assert "found: &#39;&lt;b&gt;&#39; above" in render_page(run, ["last"])
    assert "worst_inferred_group_accuracy" in set(run.summary.metric)

    is_west = table.site == "west"
    table.assign(ill=table.ill.mask(is_west, 1 - table.ill), **{"<b>": table["<b>"].mask(is_west, 9)}).to_csv(
        "t.csv", index=False
    )
    assert sweep(data).shortcut == run.shortcut
    monkeypatch.setattr(shortcut_account, "_describe", lambda *arguments: 1 / 0)
    again = sweep(data, seeds=2)
    assert again.contents.attachments.shortcuts.shortcuts == run.contents.attachments.shortcuts.shortcuts

    for seed, words in ((1, "with 1 of the 2 seeds. Where it found none, the rule"), (0, "No shortcut was found")):
        record = again.cells[0].trials[seed]
        object.__setattr__(record, "curves", Curves.from_history({0: {("inferred", "all", "shortcuts"): 0}}))
        assert words in state_test(again.cells, "worst_group", None)


@pytest.mark.usefixtures("undrawn_figures")
def test_with_each_site_held_out_in_turn_it_is_the_sentence_of_shift_and_stands_once():
    table = planted_table(200, 100).query("site != 'east'")[["site", "cause_1", "shortcut_1", "ill"]]
    table.to_csv("t.csv", index=False)
    data = {"name": "table", "files": "t.csv", "target": "ill", "env": "site"}
    run = sweep(data, grid={"test_env": ["north", "south", "west"]})
    sentence = shiftsweep.shift("t.csv", "ill", env="site").shortcut
    assert run.shortcut.startswith(f"{sentence} This is from all sites together")
    assert (sentence.endswith("at 'west'."), render_page(run, ["last"]).count("A shortcut was found")) == (True, 1)


@pytest.mark.parametrize("kind", ["images", "arrays"])
def test_a_sheet_shows_the_images_of_each_group(kind):
    random, sites = np.random.default_rng(100), np.repeat([*"abc"], [150, 150, 10])
    labels = np.arange(len(sites)) % 2
    is_red = (random.random(len(sites)) < np.where(sites == "a", 0.98, 0.55)) == labels
    images = random.integers(0, 40, (len(sites), 6, 6, 3), np.uint8)
    images[is_red, ..., 0] += 200
    if kind == "arrays":
        np.savez("a.npz", x=images, y=labels, site=sites)
        data = {"files": "a.npz", "target": "y", "env": "site"}
    else:
        for row, image in enumerate(images):
            (folder := Path("images", sites[row], str(labels[row]))).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{row}.png")
        data = {"folder": "images", "size": 6}
    run = sweep({"name": kind, "test_env": "c", **data})
    redness = {
        (group.label, group.holds): np.asarray(Image.open(io.BytesIO(base64.b64decode(group.images))))[..., 0].mean()
        for group in run.contents.attachments.shortcuts.shortcuts[0].sheet
    }
    assert min(redness["1", True], redness["0", False]) > 180 > 60 > max(redness["1", False], redness["0", True])


@pytest.mark.parametrize("lacks_column", [False, True])
def test_shift_names_the_shortcut_when_a_site_has_no_labels(lacks_column):
    table = planted_table(250, 100)[["site", "cause_1", "shortcut_1", "ill"]]
    sites = {name: rows.drop(columns="site") for name, rows in table.groupby("site") if name != "east"}
    sites["west"] = sites["west"].drop(columns="ill") if lacks_column else sites["west"].assign(ill=np.nan)
    found = shiftsweep.shift(sites, "ill")
    assert re.search(r"'shortcut_1' above .* of the rows at 'north' and \d+% at 'south'\.$", found.shortcut)
    assert any(note.startswith("left out") and "'west'" in note for note in found.notes)


@pytest.mark.parametrize(("rule", "advice"), [("train_domain", "`groups: inferred`"), ("worst_env", "below 1")])
def test_a_search_that_turns_its_penalty_off_is_sent_to_inferred_groups(rule, advice):
    search = spec({"penalty_weight": {"log": [1, 1e4]}}, methods=["irm"]) | {"rule": rule}
    run, _ = score_here(search, score=lambda plan: [1 / plan.config.method.settings["penalty_weight"]] * 2)
    assert advice in run.diagnoses.set_index("kind").advice["edge_of_range"]

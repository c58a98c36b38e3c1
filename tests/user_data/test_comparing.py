import csv
import io
import shutil
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest
from browsers import open_page, unfold
from harness import command, compare_here, train_here
from markdown_it import MarkdownIt
from planted import CAUSES, planted_table

import shiftsweep
from shiftsweep import InputError
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.cluster.shipping import gather

HOSTILE = r"=1+1<img src=x onerror=alert(1)>$\b{$"


@pytest.fixture
def sites():
    planted_table(30, 0).to_csv("sites.csv", index=False)
    return ["sites.csv", "--target", "ill", "--env", "site"]


@pytest.mark.long
def test_sparse_irm_keeps_the_causes_and_beats_erm_and_trees_at_the_new_site():
    options = {"test_env": "west", "keep_columns": 3, "methods": ["boosted_trees", "erm", "sparse_irm"]}
    run = compare_here(planted_table(2000, 1), "ill", env="site", steps=None, seeds=3, inferred=True, **options)
    accuracy = run.scores().query("metric == 'accuracy'").set_index("method")["mean"]
    assert accuracy["sparse_irm"] > 0.7 > 0.6 > max(accuracy["erm"], accuracy["boosted_trees"])
    assert run.site_scores(None).chosen == {"west": "sparse_irm"}
    kept = run.metrics.query("split == 'column'").groupby("env").value.mean()
    assert list(kept.index[kept > 0.5]) == CAUSES


def test_merged_runs_give_the_verdict_of_one_and_leave_out_those_that_train_on_all():
    planted_table(40, 0).to_csv("sites.csv", index=False)
    options = {"env": "site", "methods": ["linear", "erm"], "seeds": 2, "steps": 2}
    folds = {"a": {"test_env": "east"}, "b": {"test_env": "north"}, "ab": {"test_env": ["east", "north"]}}
    for out, fold in (folds | {"all": {"train_on_all": True}}).items():
        compare_here("sites.csv", "ill", out=out, **options, **fold)
    whole = shiftsweep.load("ab")
    assert "linear" in whole.verdict()
    for merged in (shiftsweep.load("a", "b"), shiftsweep.load("a", "b", "all"), shiftsweep.load("all", "a", "b")):
        assert (merged.verdict(), list(merged.scores()["mean"])) == (whole.verdict(), list(whole.scores()["mean"]))


def test_the_held_out_labels_take_no_part_in_any_choice():
    table = planted_table(60, 0)
    flipped = table.assign(ill=table.ill.mask(table.site == "west", 1 - table.ill))
    found = []
    for name, frame in (("plain", table), ("flipped", flipped)):
        run = compare_here(frame, "ill", env="site", test_env="west", out=name, steps=16, nested=True)
        chosen = shiftsweep.export(run, f"{name}.safetensors", refit=False, force=True)
        steps = run.summary.query("rule == 'train_domain' and metric in ('selected_step', 'selection_score')")
        found.append([list(steps["mean"]), chosen["method"], chosen["seed"], chosen["test"]["west"]["accuracy"]])
    assert found[0][:3] == found[1][:3]
    assert found[0][3] + found[1][3] == pytest.approx(1)


def test_each_site_is_held_out_in_turn_and_the_tables_agree_with_the_metrics():
    table = planted_table(40, 0).assign(ill=lambda rows: rows.ill.mask(rows.site == "east", 1))
    run = compare_here(table, "ill", env="site", methods=["majority", "erm"], seeds=2)
    last = run.metrics.query("split == 'test'").sort_values("step").groupby(["trial_id", "env", "metric"]).value.last()
    means = (
        last.reset_index()
        .merge(run.trials[["trial_id", "method"]])
        .query("method == 'erm'")
        .groupby(["metric", "env"])
        .value.mean()
    )
    found = run.scores("last").query("method == 'erm'").set_index(["metric", "env"])["mean"]
    for metric in ("accuracy", "balanced_accuracy", "auroc"):
        expected = means[metric].to_dict() | {"(mean)": means[metric].mean(), "(worst)": means[metric].min()}
        assert found[metric].dropna().to_dict() == pytest.approx(expected)
    assert (len(means["accuracy"]), len(means["auroc"])) == (4, 3)
    assert "a: it has one class" in shiftsweep.report(run)
    assert "OPTIMISTIC" in run.verdict("test_peek")


def test_a_single_training_environment_runs_what_can_be_run():
    table = planted_table(30, 0)
    two, one = (plan_comparison(frame, "ill", env="site")[0].document for frame in (table[:60], table[:30]))
    assert (
        list(two["methods"])
        == list(one["methods"])
        == ["majority", "linear", "boosted_trees", "erm", "tabm", "sparse_erm"]
    )
    assert (two["grid"], "grid" in one) == ({"test_env": ["east", "north"]}, False)
    assert (
        "says nothing about a new one"
        in compare_here(table[:30], "ill", methods=["majority", "erm"], seeds=2).verdict()
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--test-env", "wset"], "did you mean 'west'?"),
        (["--drop", "cause_1,nose_2"], "--drop: unknown column 'nose_2'; did you mean 'noise_2'?"),
        (["--keep-columns", "13"], "13 columns is more than the 12 that the data has"),
        (["--threshold", "5"], "--threshold 5 leaves one class"),
        (["--env", "ILL"], "--env is the target too"),
        (["--size", "9"], "--size is not an option for a table"),
        (["--model", "resnet18"], "resnet18 takes images"),
        (["--penalty", "irm"], "must be module:object"),
        (["--train-on-all", "--test-env", "west"], "exclude each other"),
        (["nowhere.csv"], "nowhere.csv: no such file"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(sites, arguments, cause):
    result = command("compare", *sites, *arguments)
    assert (result.exit_code, result.stderr.count("\n"), cause in result.stderr) == (2, 1, True), result.stderr
    assert not Path("runs").exists()


def test_a_dry_run_prints_the_card_and_an_estimate(sites):
    lines = command("compare", *sites, "--dry-run").stdout.splitlines()
    assert lines[0] == "120 rows in 4 environments, with 12 input columns. Target: ill, in 2 classes."
    assert (lines[-2], lines[-1][:9]) == ("120 trials, 120 to run.", "Estimate:")


def test_files_beside_a_spec_are_found_and_shipped(sites):
    Path("study").mkdir()
    shutil.move("sites.csv", "study")
    Path("study/spec.yaml").write_text(
        "data: {name: table, files: [sites.csv], target: ill}\nmethods: [linear]\nseeds: 1"
    )
    assert list(train_here("study/spec.yaml", "run")[0].trials.status) == ["done"]
    assert gather(open_spec("study/spec.yaml"), None, ()).files == {"sites.csv": Path("study/sites.csv").absolute()}


def test_other_runs_have_no_verdict():
    with pytest.raises(InputError, match="not a comparison"):
        train_here({"data": "plugins:Blobs", "methods": ["linear"], "seeds": 1}, "run")[0].verdict()


def test_row_numbers_and_plain_placeholders_are_no_inputs_unless_the_spec_lists_none():
    table = planted_table(30, 0).assign(line=[*range(1, 31)] * 4, case_id=range(9000, 5400, -30))
    table = table.assign(year=[*range(1990, 2020)] * 4, seen=pd.date_range("2024-01-01", periods=120).astype(str))
    table.loc[:2, ["cause_1", "cause_2", "seen"]] = [-999, 99999, "9999-12-31"]
    table.to_csv("sites.csv", index=False)

    def planned(**given):
        data = {"name": "table", "files": "sites.csv", "target": "ill", "env": "site"} | given
        run = train_here({"data": data, "methods": ["majority"], "seeds": 1}, f"run{len(given)}")[0]
        settings = run.cells[0].cell.config.data.settings
        return list(settings["drop"]), list(settings["missing"]), " ".join(run.contents.attachments.card.notes)

    dropped, missing, notes = planned()
    assert (dropped, missing) == (["case_id", "line"], ["cause_1=-999", "seen=9999-12-31"])
    assert "left out, as data.drop lists: case_id, line" in notes
    assert planned(drop="year")[0] == ["year", "case_id", "line"]
    assert planned(drop=[], missing=[])[:2] == ([], [])


def test_names_stay_text_in_every_output():
    table = planted_table(30, 0)[:90].rename(columns={"cause_1": HOSTILE}).replace({"north": HOSTILE})
    table["ill"] = table.ill.map({0: "@no", 1: HOSTILE})
    table["id<b>"] = range(100, 190)
    table.to_csv("sites.csv", index=False)
    run = compare_here("sites.csv", "ill", env="site", methods=["erm", "sparse_irm"], seeds=2, steps=10, outputs=True)
    with open_page(run.folder / "report.html") as (page, events):
        assert set(events) <= {"file:", "data:"}
        unfold(page)
        assert page.locator("figure").count() == 5
        assert all(page.evaluate("[...document.images].map(image => image.naturalWidth > 400)"))
        assert page.locator("#scores-1 tbody th").first.inner_text() == HOSTILE
        assert page.locator("#card th").all_inner_texts().count(HOSTILE) == 2
        assert run.verdict() in page.locator("#verdict").inner_text()
        assert "identifier: 'id<b>'" in page.locator("main > .warning").first.inner_text()
    assert HOSTILE[:29] in [label.get_text()[:29] for label in run.figures()["Kept columns"].axes[0].get_yticklabels()]
    assert "<img" not in MarkdownIt("commonmark").enable("table").render(shiftsweep.report(run, format="markdown"))
    assert r"\$\textbackslash{}b\{\$" in shiftsweep.report(run, format="latex")
    shiftsweep.export(run, "model.safetensors", force=True)
    for text in (shiftsweep.report(run, format="csv"), command("predict", "model.safetensors", "sites.csv").stdout):
        cells = {cell for row in csv.reader(io.StringIO(text)) for cell in row}
        assert f"'{HOSTILE}" in cells
        assert not [cell for cell in cells if cell.startswith(("=", "@"))]
    notebook = nbformat.read(run.folder / "report.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(run.folder)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert run.verdict() in "".join(output.get("text", "") for output in outputs)
    assert "<img src=x" not in "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    pd.testing.assert_frame_equal(shiftsweep.load(run.folder, from_tables=True).scores(), run.scores())

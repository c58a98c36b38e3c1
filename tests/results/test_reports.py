import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pyarrow.parquet as pq
import pytest
from browsers import open_page, unfold
from click.testing import CliRunner
from harness import SEARCH, sorted_rows, tiny, train_here
from markdown_it import MarkdownIt

import shiftsweep
from shiftsweep import InputError
from shiftsweep.results.store.envelope import seal
from shiftsweep.sweeps.cli.app import main

HOSTILE = r"=1+1 <img src=x onerror=alert(1)> $\bad{$ a|b_ 50% [x]"


@pytest.fixture(scope="module")
def grid_run(tmp_path_factory):
    methods = {"erm": {}, "sparse_irm": {}, HOSTILE: {"method": "rex"}}
    spec = tiny(methods=methods, grid={"width": [4, 8]}, seeds=3)
    return train_here(spec, tmp_path_factory.mktemp("grid"), outputs=True)[0]


@pytest.fixture(scope="module")
def search_run(tmp_path_factory):
    spec = tiny(methods=["irm", "sparse_irm"], search=SEARCH | {"minimize_weights": True})
    return train_here(spec, tmp_path_factory.mktemp("search"), outputs=True)[0]


def test_a_bare_test_score_is_the_mean_over_the_environments_and_each_has_its_own():
    run, _ = train_here(tiny(methods=["erm"], metrics=["auroc"]), "run")
    last = run.metrics.query("split == 'test' and step == 24").groupby(["metric", "env"], observed=True).value.mean()
    means = run.summary.query("rule == 'last'").set_index("metric")["mean"]
    assert last["accuracy", "aligned"] > last["accuracy", "reversed"] + 0.3
    for metric in ("accuracy", "auroc"):
        assert means[f"test_{metric}"] == pytest.approx(last[metric].mean())
        assert {env: means[f"test/{env}/{metric}"] for env in last[metric].index} == pytest.approx(dict(last[metric]))
    table = run.text_table("last")
    assert table.headers[1:4] == [f"{name} accuracy (%)" for name in ("worst-env", "reversed test", "aligned test")]
    assert table.rows[0][3].startswith(f"{100 * means['test/aligned/accuracy']:.1f}")


def test_plain_pandas_opens_the_stamped_tables(grid_run):
    expected = {
        "trials": {"trial_id", "method", "width", "seed", "status", "seconds", "lr", "keep"},
        "metrics": {"trial_id", "step", "split", "env", "metric", "value"},
        "summary": {"method", "width", "rule", "metric", "mean", "stderr", "n_seeds"},
    }
    for name, columns in expected.items():
        path = grid_run.folder / f"{name}.parquet"
        frame = pd.read_parquet(path)
        assert columns <= set(frame)
        pd.testing.assert_frame_equal(frame, getattr(grid_run, name))
        assert pq.read_schema(path).metadata[b"shiftsweep.format_version"] == b"2"


def test_the_summary_equals_one_worked_out_with_pandas(grid_run):
    metrics, summary = grid_run.metrics, grid_run.summary
    accuracy = metrics[metrics.metric == "accuracy"]
    first_steps = accuracy.trial_id.astype(str).map(grid_run.trials.set_index("trial_id").select_from)
    selectable = accuracy[accuracy.step >= first_steps]
    worst_val = selectable[selectable.split.isin(["val", "shifted_val"])].groupby(["trial_id", "step"]).value.min()
    selected_steps = worst_val.groupby("trial_id").idxmax()
    worst_test = accuracy[accuracy.split == "test"].groupby(["trial_id", "step"]).value.min()
    picked = worst_test[list(selected_steps)].reset_index().merge(grid_run.trials, on="trial_id")
    expected = picked.groupby(["method", "width"]).value.agg(mean="mean", stderr="sem", n_seeds="count")
    rows = summary[(summary.rule == "worst_env") & (summary.metric == "worst_env_accuracy")]
    pd.testing.assert_frame_equal(rows.set_index(["method", "width"])[list(expected)].sort_index(), expected)
    assert set(summary.rule) == {"worst_env", "train_domain", "last", "test_peek"}


def test_a_pick_no_better_than_chance_is_flagged(grid_run):
    rows = grid_run.summary.query("method == 'erm' and rule == 'last' and metric == 'worst_env_accuracy'")
    assert (rows["mean"] < 0.5).all()
    assert rows.note.str.contains("no better than chance").all()


@pytest.mark.parametrize("which", ["grid_run", "search_run"])
def test_the_parquet_files_alone_rebuild_the_run(which, request, tmp_path):
    run = request.getfixturevalue(which)
    for path in run.folder.glob("*.parquet"):
        shutil.copy(path, tmp_path)
    rebuilt = shiftsweep.load(tmp_path)
    for name in ("trials", "metrics", "summary", "proposals"):
        pd.testing.assert_frame_equal(getattr(rebuilt, name), getattr(run, name))


def test_the_page_works_in_a_browser_offline_and_keeps_text_as_text(grid_run, search_run):
    with open_page(grid_run.folder / "report.html") as (page, events):
        assert set(events) <= {"file:", "data:"}
        page.set_viewport_size({"width": 1200, "height": 800})
        unfold(page)
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 400)") == [True] * 21
        for rule in grid_run.rules:
            rows = [row.locator("th, td").all_inner_texts() for row in page.locator(f"#rule-{rule} tbody tr").all()]
            assert [row[:-1] for row in rows] == grid_run.table(rule).drop(columns=["rule", "note"]).values.tolist()
        assert rows[2][0] == HOSTILE
        assert "OPTIMISTIC" in page.locator("h3.warning").inner_text()

        page.goto((search_run.folder / "report.html").as_uri())
        titles = {"Search history", "Search map", "Parameter importance", "Score against kept weights"}
        assert titles <= set(page.locator("h2").all_inner_texts())
        assert "over those fresh seeds" in page.locator("#tables").text_content()
        page.locator("#winners summary").first.click()
        assert re.search(r"accuracy \d+\.\d% under", page.locator("#winners summary").nth(1).inner_text())
        page.locator("#winners summary").nth(1).click()
        assert "penalty_weight" in page.locator("#winners pre").first.inner_text()


def test_the_notebook_runs_top_to_bottom_from_the_parquet_files(grid_run, tmp_path):
    for path in [*grid_run.folder.glob("*.parquet"), grid_run.folder / "report.ipynb"]:
        shutil.copy(path, tmp_path)
    notebook = nbformat.read("report.ipynb", as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert max(len(cell.source.splitlines()) for cell in code) <= 8
    assert not [cell for cell in code if "def " in cell.source or "from shiftsweep" in cell.source]
    code[1].source = code[1].source.replace("folders = {", f"folders = {{'other': {str(grid_run.folder)!r}, ")
    last = "import sys\nprint(run.folder, 'torch' in sys.modules, scores.groupby('run').size().tolist())"
    notebook.cells.append(nbformat.v4.new_code_cell(last))
    nbclient.NotebookClient(notebook, timeout=200).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 7
    assert grid_run.table().iloc[1, 3] in json.dumps(outputs, ensure_ascii=False)
    assert outputs[-1]["text"] == f". False {[len(grid_run.table())] * 2}\n"


def test_the_plot_shows_the_summary_and_the_ceiling(grid_run):
    (panel,) = grid_run.figures("last")["Worst-environment accuracy by width"].axes
    rows = grid_run.summary.query("method == 'erm' and rule == 'last' and metric == 'worst_env_accuracy'")
    assert list(panel.containers[0].lines[0].get_ydata()) == pytest.approx(list(100 * rows["mean"]))
    assert panel.get_title() == "last, 3 seeds"
    assert [line.get_ydata()[0] for line in panel.lines if line.get_label() == "75% ceiling"] == [75]


def test_text_formats_keep_text_as_text(grid_run):
    rows = list(csv.DictReader(io.StringIO(shiftsweep.report(grid_run, rule="LAST", format="csv"))))
    assert {row["method"] for row in rows} == {"erm", "sparse_irm", "'" + HOSTILE}
    assert [float(row["mean"]) for row in rows] == list(grid_run.summary.query("rule == 'last'")["mean"])

    tokens = MarkdownIt().enable("table").parse(shiftsweep.report(grid_run, format="markdown"))
    assert HOSTILE in [t.children[0].content for t in tokens if t.children and len(t.children) == 1]

    latex = shiftsweep.report(grid_run, format="latex")
    assert r"\$\textbackslash{}bad\{\$ a\textbar{}b\_ 50\% {[}x{]} & 4 &" in latex
    assert HOSTILE in shiftsweep.report(grid_run)


def test_a_report_needs_neither_torch_nor_ray(search_run):
    code = "import sys, shiftsweep; shiftsweep.report(sys.argv[1], format='html')\n"
    code += "print({'torch', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, search_run.folder], text=True) == "set()\n"


def test_a_partial_run_says_what_is_missing():
    run, _ = train_here(tiny(), "run", stop_after=1)
    assert sorted(run.table()["seeds"]) == ["0", "1"]
    assert "1 of 2 seeds not finished" in shiftsweep.report("run")
    assert "not finished" in shiftsweep.report("run", format="html")


@pytest.fixture(scope="module")
def empty_run(tmp_path_factory):
    return train_here(tiny(search=SEARCH), tmp_path_factory.mktemp("empty"), stop_after=0, outputs=True)[0]


@pytest.mark.parametrize("kind", ["table", "html", "csv", "markdown", "latex", "ipynb"])
def test_a_run_with_no_result_yet_reports_in_every_format(empty_run, kind):
    result = CliRunner().invoke(main, ["report", str(empty_run.folder), "--format", kind])
    assert (result.exit_code, "sparse" in result.stdout or kind == "ipynb") == (0, True)


def test_merging_pools_seeds_and_joins_widths():
    train_here(tiny(seeds=[0, 1]), "a")
    train_here(tiny(seeds=[1, 2]), "b")
    train_here(tiny(seeds=3), "c", ["model.width=4"])
    whole, _ = train_here(tiny(seeds=3, grid={"width": [8, 4]}), "whole")
    merged = shiftsweep.load("a", "b", "c", "a")
    pd.testing.assert_frame_equal(merged.summary, whole.summary)
    pd.testing.assert_frame_equal(sorted_rows(merged.metrics), sorted_rows(whole.metrics))


@pytest.mark.parametrize("extra", [[], ["model.width=4"]])
def test_merging_keeps_different_settings_apart(extra):
    train_here(tiny(), "a")
    train_here(tiny(), "b", ["train.keep=0.3", *extra])
    assert set(shiftsweep.load("a", "b").summary.method) == {"erm", "sparse_irm (a)", "sparse_irm (b)"}


def test_a_regression_reports_its_error():
    run, _ = train_here(tiny(data={"name": "plugins:Blobs", "kind": "regression"}), "run", outputs=True)
    assert run.rules[0] == "train_domain"
    assert (run.summary.query("metric == 'worst_env_rmse'")["mean"] > 0).sum() == 8
    assert "Test RMSE by method" in run.figures()


def test_unusable_folders_and_arguments_are_refused(grid_run):
    Path("empty").mkdir()
    Path("broken").mkdir()
    Path("broken/trials.parquet").write_bytes((grid_run.folder / "trials.parquet").read_bytes()[:-50])
    shutil.copytree(grid_run.folder, "newer")
    Path("newer/store/plan.json").write_bytes(seal({"format_version": 99}))
    for arguments, message in [
        (["missing"], "missing: no such folder"),
        (["empty"], "not a run folder"),
        (["broken"], "trials.parquet: damaged"),
        (["newer"], "format 99"),
        ([str(grid_run.folder), "--rule", "lats"], "did you mean 'last'"),
        ([str(grid_run.folder), "--rule", "leave_one_out"], "--set rule=leave_one_out"),
        ([str(grid_run.folder), "--out", "empty"], "--out empty"),
    ]:
        result = CliRunner().invoke(main, ["report", *arguments])
        assert (result.exit_code, message in result.stderr) == (2, True), result.output
    with pytest.raises(InputError, match="format 99"):
        shiftsweep.run(tiny(), "newer")


def test_recovery_is_the_share_of_the_invariant_features_that_the_mask_keeps():
    data = {"name": "linear", "spurious_features": 0, "noise_features": 0, "invariant_features": 2}
    spec = {"data": data, "methods": ["sparse_erm"], "grid": {"keep_columns": [1, 2]}, "seeds": 2, "rule": "last"}
    run, _ = train_here(spec | {"model": {"depth": 0}, "train": {"steps": 8}}, "run")
    means = run.summary.query("rule == 'last'").groupby("metric")["mean"].agg(list)
    assert (means["recovery_rate"], means["full_recovery_rate"]) == ([0.5, 1], [0, 1])
    assert "Full recovery by keep_columns" in run.figures("last")

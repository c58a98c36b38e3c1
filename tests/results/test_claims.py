"""`report --against`, and the output for a paper."""

import itertools
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from claims import World, rates
from harness import TESTS, command, compare_here
from planted import planted_table
from scored import score_here, spec

import shiftsweep
from shiftsweep.results.analysis.claims.budgets import expected_best
from shiftsweep.results.analysis.claims.paired import Difference
from shiftsweep.results.report.paper.panel_data import panel_data

LEADS = {"erm": 0.0, "irm": 0.1, "rex": 0.098, "$x_1 & 50%": 0.003}


def planted(plan):
    noise = np.random.default_rng([plan.seed, int(plan.config.key, 16)]).normal(0, 0.005, 2)
    return list(0.6 + LEADS[plan.label] + 0.05 * np.sin(plan.seed) + noise)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    methods = {"erm": {}, "irm": {}, "rex": {}, "$x_1 & 50%": {"method": "fishr"}}
    document = spec({"penalty_weight": {"log": [1, 100]}}, trials=4) | {"methods": methods, "seeds": 6}
    return score_here(document | {"grid": {"width": [4, 8]}}, tmp_path_factory.mktemp("run"), score=planted)[0]


@pytest.mark.parametrize(
    "world",
    [World(4), World(3, methods=4, steady=2), World(6, rows=2), World(12, 6, 2, 4), World(3, 4, 2, 4, repeats=3)],
)
def test_equal_methods_seldom_get_a_winner_and_intervals_cover(world):
    named, covered = rates(world, 150)
    assert named <= 0.05 + 2 * (0.05 * 0.95 / 150) ** 0.5
    assert covered >= 0.95 - 2 * (0.05 * 0.95 / 150) ** 0.5


def test_a_true_lead_is_found_also_after_a_search():
    assert rates(World(5, 8, 1, lead=8), 20)[0] >= 0.9


def test_a_tie_on_the_same_test_rows_is_no_evidence():
    assert Difference(0.0, seeds=3, seed_variance=1e-4, row_variance=1e-3).p_value == 1


def test_the_expected_best_is_the_mean_over_all_subsets():
    objective_values = np.random.default_rng(0).normal(size=6)
    expected = [
        np.mean([max(drawn) for drawn in itertools.combinations(objective_values, size)]) for size in range(1, 7)
    ]
    assert expected_best(objective_values) == pytest.approx(expected)


def test_verdicts_and_bold(run):
    rows = run.against("ERM").query("width == 4")
    assert [verdict.partition(":")[0] for verdict in rows.verdict] == ["baseline", "better", "better", "open"]
    assert list(rows.among_best) == [False, True, True, False]
    bold = re.findall(r"^\| (\w+) \| 4 \| \*\*", shiftsweep.report(run, format="markdown", against="erm"), re.M)
    assert bold == ["irm", "rex"]


@pytest.mark.parametrize("train_on_all", [False, True])
def test_sites_get_rows_for_their_mean_and_their_worst_with_the_noise_of_their_test_rows(train_on_all):
    options = {"methods": ["majority", "linear"], "seeds": 2, "train_on_all": train_on_all}
    run = compare_here(planted_table(30, 0), "ill", env="site", **options)
    found = run.against("majority").set_index(["test_env", "method"])
    scores = run.scores().query("metric == 'accuracy' and method != 'auto'").set_index(["env", "method"])
    assert len(found) == (4 if train_on_all else 12)
    assert found["mean"].to_dict() == pytest.approx(scores["mean"][found.index].to_dict())
    errors = run.metrics.query("split == 'test' and metric == 'score_stderr'").merge(run.trials[["trial_id", "method"]])
    of_rows = (errors.value**2).groupby([errors.method, errors.env]).mean().sum() / 4**2
    (mean,) = (group for group in run.comparison(None).groups if group.site == "(mean)")
    assert mean.test("linear", "majority").difference.row_variance == pytest.approx(of_rows)


def test_the_worst_group_is_judged_under_its_rule_and_by_its_own_rows():
    table = planted_table(40, 0).assign(kind=lambda rows: rows.noise_1 > 0)
    run = compare_here(table, "ill", env="site", test_env="west", group="kind", methods=["linear", "erm"], seeds=2)
    by_group, plain = (run.comparison(rule).groups[0].entries["linear"] for rule in (None, "train_domain"))
    metrics = run.metrics.merge(run.trials[["trial_id", "method"]])
    stored = metrics.query("split == 'test' and method == 'linear'").groupby("metric").value
    assert by_group.mean == pytest.approx(stored.get_group("worst_group_accuracy").mean())
    assert by_group.row_variance == pytest.approx((stored.get_group("worst_group_stderr") ** 2).mean())
    assert by_group.row_variance > plain.row_variance
    assert "the worst-group accuracy was" in run.finding()


def test_the_extension_gives_the_format_and_the_caption_gives_the_protocol(run):
    result = command("report", run.folder, "--against", "erm", "--out", "table.tex")
    assert "warning: The methods had unequal search budgets: no search for erm; 4 proposals" in result.stderr
    caption = re.search(r"\\caption\{(.*)\}", Path("table.tex").read_text())[1]
    for part in (r"worst\_env", "Seeds: 0, 1, 2, 3, 4, 5.", "4 proposals (tpe, 1 seed) for irm, rex"):
        assert part in caption
    command("report", run.folder, "--against", "erm", "--out", "table.csv")
    assert len(pd.read_csv("table.csv")) == 8
    assert "did you mean 'erm'" in command("report", run.folder, "--against", "emr").stderr
    assert "--figures" in command("report", run.folder, "--out", "plot.pdf").stderr


def test_a_papers_table_never_has_the_baseline_bold_beside_a_better_method(run):
    rows = [line.split(" & ") for line in shiftsweep.report(run, format="latex", against="erm").splitlines()]
    at_one_width = [row for row in rows if row[1:2] == ["4"]]
    assert [row[0] for row in at_one_width if "better" in row] == ["irm", "rex"]
    assert [row[0] for row in at_one_width if "textbf" in row[2]] == ["irm", "rex"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
@pytest.mark.parametrize("packages", ["", r"\usepackage{booktabs,graphicx}"])
def test_the_tables_compile_and_fit_a_column(run, packages):
    tables = "".join(shiftsweep.report(run, format="latex", against=method) for method in ("erm", None))
    Path("paper.tex").write_text(
        rf"\documentclass[twocolumn]{{article}}{packages}\begin{{document}}{tables}\end{{document}}"
    )
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True, check=True).stdout
    assert ("Overfull \\hbox" in log) != bool(packages)


def test_figures_have_the_width_of_a_column_and_their_data(run, monkeypatch):
    monkeypatch.setattr(run, "plots", lambda rules, plots=run.plots: plots(rules)[:1])
    shiftsweep.report(run, rule="test_peek", figures="figures")
    stem = "figures/worst-environment-accuracy-by-width-test-peek-optimistic"
    assert b"/MediaBox [ 0 0 234 " in Path(f"{stem}.pdf").read_bytes()
    assert "OPTIMISTIC" in Path(f"{stem}.svg").read_text()
    data, summary = (
        pd.read_csv(f"{stem}.csv"),
        run.summary.query("rule == 'test_peek' and metric == 'worst_env_accuracy'"),
    )
    assert sorted(zip(data.x, data.y, strict=True)) == pytest.approx(
        np.array(sorted(zip(summary.width, 100 * summary["mean"], strict=True)))
    )
    assert data.note.str.contains("OPTIMISTIC").all()


def test_a_panels_data_is_read_back_from_its_marks(run):
    figures = run.figures("worst_env")
    history, proposals = (
        panel_data(figures["Search history"].axes[0]),
        run.proposals.query("method == 'irm' and width == 4"),
    )
    assert list(history.query("series == 'done'").y) == pytest.approx(list(100 * proposals.value))
    budget = panel_data(figures["Expected best score against search budget"].axes[0]).query("series == 'irm'")
    assert list(budget.y.iloc[[0, -1]]) == pytest.approx([100 * proposals.value.mean(), 100 * proposals.value.max()])
    own = shiftsweep.load(TESTS / "fixtures/format-1/own-data")
    sites = panel_data(own.figures()["Scores in each held-out environment"].axes[0])
    scores = own.scores().query("metric == 'accuracy' and env not in ['(mean)', '(worst)']")
    expected = {(row.method, row.env): 100 * row.mean for row in scores.itertuples()}
    assert {(row.series, row.y): row.x for row in sites.itertuples()} == pytest.approx(expected)


@pytest.mark.usefixtures("undrawn_figures")
@pytest.mark.parametrize("kind", ["table", "html", "csv", "markdown", "latex"])
def test_a_peek_at_the_test_is_marked_in_every_format(run, kind):
    assert "OPTIMISTIC" in shiftsweep.report(run, rule="test_peek", format=kind, against="erm")
    assert "OPTIMISTIC" not in shiftsweep.report(run, rule="worst_env", format=kind, against="erm")


def test_a_search_that_peeked_marks_the_figures_of_the_report_under_any_rule():
    def marks(rule):
        figures = score_here(spec(trials=2), rule, [f"rule={rule}"])[0].figures("last")
        return {"OPTIMISTIC" in figures[title].get_suptitle() for title in ("Training curves", "Search history")}

    assert (marks("test_peek"), marks("worst_env")) == ({True}, {False})


@pytest.mark.usefixtures("undrawn_figures")
def test_the_manifest_says_what_ran_and_how_to_run_it_again():
    run = shiftsweep.run(shutil.copytree(TESTS / "fixtures/format-1/training", "my run"), quiet=True)
    manifest = yaml.safe_load(Path("my run/manifest.yaml").read_text())
    assert manifest["compute"]["all_stored_trials"]["steps"] == (6 - run.trials.forked_at).sum()
    assert manifest["data"][0]["fingerprint"] == run.cells[0].cell.config.data.digest
    assert manifest["name"] == shiftsweep.load(TESTS / "fixtures/format-1/training").contents.plan.name != "spec"
    assert manifest["runs"][0]["versions"]["torch"]
    listing = command(*shlex.split(manifest["reproduce"]["command"])[1:], "--dry-run").stdout
    assert run.cells[0].trials[0].plan.key in listing

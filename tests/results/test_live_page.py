"""`shiftsweep ui` in a real browser."""

import re
import shutil
import socket
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
import requests
from browsers import accessibility_faults, open_browser
from harness import EASY, SEARCH, TESTS, command, compare_here, ride_here, serving, tiny, train_here
from playwright.sync_api import expect
from scored import score_here, spec

import shiftsweep
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.places import files_under
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.schedule.listeners.heartbeat import beating
from shiftsweep.sweeps.worker.stored_trial import StoredTrial

HOSTILE = "<a href='https://x.test'>%{x}</a><img src=x onerror=alert(1)>"
GRID = tiny(data=EASY, methods={HOSTILE: {"method": "erm"}, "sparse_irm": {}}, grid={"width": [4, 8]})
WARDS = ["東京　本院<b>", *(f"架空医療法人あおぞら会 みどり丘総合医療センター 内科 第{n}病棟 外来" for n in "一二")]
HALVING = {
    "trials": 6,
    "prune": "halving",
    "finalists": 3,
    "space": {"lr": {"log": [1e-4, 0.1]}, "l2": {"log": [1e-5, 1]}},
}
SHOWN_DATA = "() => [...document.querySelectorAll('.plot')].map(plot => plot.data)"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with chdir(folder):
        train_here(GRID, "grid #1?")
        train_here(tiny(data=EASY, methods=["sparse_irm"], seeds=1, search=SEARCH | {"trials": 6}), "search")
        ride_here("ridge-surface", "tree", {"seeds": 1})
        train_here(tiny(data=EASY, methods=["erm"], seeds=1, search=HALVING), "halving")
        train_here(
            tiny(methods=["irm"], seeds=1, grid={"penalty_weight": [1e-6, 1.23456e-4], "warmup_steps": [8, 99]}), "idle"
        )
        table = pd.DataFrame({"a": np.random.default_rng(100).normal(size=120), "site": WARDS * 40})
        table["cost"] = 1e6 * (table.a + np.sin(np.arange(120)))
        compare_here(table, "cost", env="site", out="wards", methods=["majority", "erm"], steps=4)
    for stored in TESTS.glob("fixtures/format-*/*"):
        shutil.copytree(stored, folder / f"old-{stored.parent.name}-{stored.name}")
    shutil.copytree(folder / "old-format-1-training", folder / "old-tables", ignore=shutil.ignore_patterns("store"))
    return folder


@pytest.fixture(scope="module")
def address(runs):
    with serving(runs) as served:
        yield served


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


@pytest.fixture(scope="module")
def tab(browser, address):
    """One for all tests, since each new one compiles Plotly again."""
    page, faults = browser.new_page(viewport={"width": 400, "height": 800}, color_scheme="dark"), []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: request.url.startswith((address, "data:")) or faults.append(request.url))
    page.on(
        "console", lambda said: said.type == "error" and "Failed to load" not in said.text and faults.append(said.text)
    )
    page.on(
        "response", lambda reply: reply.status >= 400 and "/vanishing/" not in reply.url and faults.append(reply.url)
    )
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    return page, faults


@pytest.fixture
def page(tab):
    page, faults = tab
    faults.clear()
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert faults == []


def drawn(page, count):
    expect(page.locator(".plot .main-svg .cartesianlayer")).to_have_count(count)
    return page.evaluate(SHOWN_DATA)


def test_the_overview_fills_in_keeps_its_zoom_and_hides_test_scores(page, address, runs):
    train_here(GRID, runs / "live", stop_after=4)
    page.goto(address)
    page.get_by_role("link", name="live").click()
    summary = shiftsweep.load(runs / "live").summary.query("rule == 'worst_env' and method == 'sparse_irm'")
    means = {metric: pytest.approx(list(100 * rows["mean"])) for metric, rows in summary.groupby("metric")}
    assert drawn(page, 1)[0][1]["y"] == means["selection_score"]
    assert "test accuracy" not in page.content()
    expect(page.locator(".legend button").first).to_have_text(HOSTILE)
    page.get_by_role("link", name="Show test scores").press("Enter")
    expect(page.locator("#finding")).to_contain_text("cannot be told from noise")
    expect(page.locator("figure h2")).to_have_text("Worst test accuracy against width")
    assert drawn(page, 1)[0][1]["y"] == means["worst_env_accuracy"]

    page.locator(".plot").scroll_into_view_if_needed()
    box = page.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 120, box["y"] + 90, steps=3)
    page.mouse.up()
    page.wait_for_function("() => document.querySelector('.plot').layout.xaxis.autorange === false")
    zoom = page.evaluate("document.querySelector('.plot').layout.xaxis.range")
    train_here(GRID, runs / "live")
    expect(page.locator("#standing")).to_have_text("Finished. Trials: 8 done.")
    page.wait_for_function("() => document.querySelector('.plot').data[1].text[0] === '2 seeds'")
    assert page.evaluate("document.querySelector('.plot').layout.xaxis.range") == zoom


def test_trials_are_filtered_sorted_and_compared_by_keyboard(page, address):
    page.goto(f"{address}runs/{quote('grid #1?')}/trials")
    page.get_by_label("Filter").press_sequentially("sparse seed = 1")
    expect(page.locator("#count")).to_have_text("2 trials.")
    for order in (["4", "8"], ["8", "4"]):
        page.get_by_role("link", name=re.compile("^width")).press("Enter")
        expect(page.locator("#trial-table td:nth-child(2)")).to_have_text(order)
    for box in page.get_by_role("checkbox").all():
        box.press("Space")
    expect(page.locator("#differences tbody th")).to_have_text(["width"])
    page.reload()
    assert [len(traces) for traces in drawn(page, 2)] == [2, 2]
    expect(page.locator("input:checked")).to_have_count(2)
    expect(page.get_by_label("Filter")).to_have_value("sparse seed = 1")


def test_a_trial_has_its_marks_and_commands_that_work(page, address, runs):
    run = shiftsweep.load(runs / "search")
    trial = run.trials.query("role == 'reported'").trial_id.item()
    page.goto(f"{address}runs/search/trials/{trial[:6]}")
    titles = page.locator("figure h2").all_text_contents()
    assert {"Risk", "Penalty", "Gradient norm", "Kept fraction", "Mask entropy"} <= set(titles)
    drawn(page, len(titles))
    marks = {mark["text"]: mark["x"] for mark in page.evaluate("document.querySelector('.plot').layout.annotations")}
    selected = run.summary.query("rule == 'worst_env' and metric == 'selected_step'")["mean"].item()
    assert (marks["penalty starts"], marks["selected"]) == (8, selected)
    commands = page.locator("#commands pre").all_text_contents()
    assert [command(*text.split()[1:]).exit_code for text in commands] == [0, 0]


def test_a_search_has_its_four_figures_and_a_point_opens_its_trial(page, address, runs):
    page.goto(f"{address}runs/search/search")
    history, parallel, importance, weights = drawn(page, 4)
    proposals = shiftsweep.load(runs / "search").proposals
    done = proposals.query("status == 'done'")
    assert history[0]["y"] == pytest.approx(list(100 * done.value))
    assert sum(trace["x"].count(None) for trace in parallel) == proposals.value.count()
    assert (sum(importance[0]["x"]), weights[0]["x"]) == (pytest.approx(1, rel=1e-4), list(done.kept_weights))
    page.locator(".plot .points .point").first.click(force=True)
    expect(page.locator("#name")).to_have_text("sparse_irm, seed 10000")


def test_a_node_of_the_tree_shows_its_ride(page, address, runs):
    rides = shiftsweep.load(runs / "tree").ridges.query("method == 'ridge_rider'")
    page.goto(f"{address}runs/tree/ridges")
    assert drawn(page, 2)[0][2]["marker"]["color"] == pytest.approx(list(rides.validation), rel=1e-5)
    page.locator(".plot .trace").nth(2).locator(".point").first.click(force=True)
    expect(page.locator("#ride h2")).to_have_text(f"Ride {rides.fingerprint.iloc[0]}")
    expect(page.locator("#ride dd").first).to_have_text(f"{rides.eigenvalue.iloc[0]:.4g}")


def test_a_failure_leads_to_its_traceback_and_is_gone_once_it_is_retried(page, address, runs):
    run, _ = train_here(tiny(methods=["erm"], seeds=1), runs / "failed")
    (record,) = run.contents.records.values()
    Store(run.folder).write_record(
        replace(record, status="failed", error=HOSTILE, traceback=f"Last output:\n{HOSTILE}")
    )
    page.goto(address)
    page.get_by_role("link", name="failed").click()
    page.get_by_role("link", name="1 failed").click()
    expect(page.locator("#output pre")).to_have_text(HOSTILE)
    Store(run.folder).write_record(record)
    expect(page.locator("#outcome b")).to_have_text("done")


def axis_range(page, title, name):
    """In the data's units."""
    plot = page.locator("figure", has=page.get_by_role("heading", name=title, exact=True)).locator(".plot")
    axis = plot.evaluate(f"plot => plot.layout.{name}axis")
    return [10**end if axis["type"] == "log" else end for end in axis["range"]]


def test_a_fault_in_drawing_or_in_the_answer_shows_a_banner_and_the_updates_go_on(page, address, runs):
    run, _ = train_here(tiny(methods=["erm"], seeds=2), runs / "vanishing", stop_after=1)
    banner = page.locator("#stale")
    page.goto(f"{address}runs/vanishing/")
    drawn(page, 1)
    expect(banner).to_be_hidden()
    page.evaluate("() => { window.react = Plotly.react; Plotly.react = () => { throw new Error('no room'); }; }")
    page.get_by_role("button", name="Zoom in").click()
    expect(banner).to_contain_text("A figure could not be drawn")
    expect(page.locator(".plot")).to_have_text("This figure could not be drawn: no room")
    page.evaluate("() => { Plotly.react = window.react; }")
    train_here(tiny(methods=["erm"], seeds=2), run.folder)
    expect(page.locator("#standing")).to_have_text("Finished. Trials: 2 done.")
    expect(banner).to_be_hidden()

    moved = run.folder.rename(Path("moved").absolute())
    expect(banner).to_contain_text(re.compile("Not updated since .* holds no run any more"))
    assert drawn(page, 1)[0][0]["text"] == ["2 seeds"]
    moved.rename(run.folder)
    expect(banner).to_be_hidden()
    # As behind a tunnel that has frozen.
    page.evaluate("ask = fetch, fetch = url => new Promise(go => thaw = () => go(ask(url))), null")
    expect(banner).to_contain_text("The server does not answer")
    page.evaluate("fetch = ask, thaw()")
    expect(banner).to_be_hidden()


def test_a_zoom_survives_a_logarithmic_axis_an_interruption_and_the_resume(page, address, runs):
    one = tiny(methods=["erm"], seeds=1)
    (record,) = train_here(one, runs / "zoomed")[0].current_records()
    store, name = Store(runs / "zoomed"), record.plan.trial_id

    def report(*values):
        log = Curves.from_history({step: {("log", "all", "objective"): value} for step, value in enumerate(values)})
        store.write_running(
            replace(record, status="running", curves=Curves.from_history({}), log=log, seconds=len(values))
        )

    store.forget_record(name)
    with beating(store, 1, 0):
        report(0.7, 0.6, 0.5)
        page.goto(f"{address}runs/zoomed/trials/{name}")
        drawn(page, 1)
        page.get_by_role("button", name="Zoom in").press("Enter")
        page.wait_for_function("() => document.querySelector('.plot').layout.yaxis.autorange === false")
        low, high = zoom = axis_range(page, "Objective", "y")
        assert 0.5 < low < high < 0.7
        report(0.7, 0.6, 0.5, 900)
        page.wait_for_function("() => document.querySelector('.plot').layout.yaxis.type === 'log'")
        assert axis_range(page, "Objective", "y") == pytest.approx(zoom)
        assert page.locator(".plot .ytick").count() > 1
    expect(page.locator("#outcome b")).to_have_text("interrupted")
    with beating(store, 1, 0):
        expect(page.locator("#outcome b")).to_have_text("waiting")
        assert drawn(page, 1)[0][0]["y"] == [0.7, 0.6, 0.5, 900]
    train_here(one, runs / "zoomed")
    expect(page.locator("#outcome b")).to_have_text("done")
    drawn(page, page.locator(".plot").count())
    assert axis_range(page, "Objective", "y") == pytest.approx(zoom)


def test_a_trial_that_hangs_before_its_first_report_is_running(page, address, runs, monkeypatch):
    def hang(*given, **options):
        page.goto(f"{address}runs/hanging/")
        expect(page.locator("#standing")).to_contain_text("Trials: 0 done, 1 running, 1 waiting.")
        assert "Running: " in command("status", runs / "hanging").stdout
        page.locator("#running a").click()
        expect(page.locator("#outcome")).to_contain_text("running, with no report to show")
        page.goto(address)
        expect(page.locator("#run-hanging td").first).to_have_text("running")
        raise TimeoutError

    monkeypatch.setattr(StoredTrial, "work", hang)
    with pytest.raises(TimeoutError):
        train_here(tiny(methods=["erm"]), runs / "hanging")
    expect(page.locator("#run-hanging td").first).to_have_text("unfinished")


def test_the_list_of_runs_has_their_states_and_failures(page, address, runs):
    store = Store(Path(shutil.copytree(runs / "idle", runs / "listed")))
    page.goto(address)
    cells = page.locator("#run-listed td")
    expect(cells).to_have_text(["finished", "0", "4 done"])
    for record in list(store.read_records().values())[:2]:
        store.write_record(replace(record, status="failed", error="try `lr: 0`"))
    expect(cells).to_have_text(["finished", "2", "2 done, 2 failed"])
    assert accessibility_faults(page) == []
    page.get_by_role("link", name="listed").click()
    expect(page.locator("#warnings code")).to_have_text("lr: 0")
    page.get_by_role("link", name="2 failed").click()
    expect(page.locator("#trial-table tbody tr")).to_have_class(["failed", "failed"])
    (store.root / "plan.json").write_text("{")
    page.goto(address)
    expect(cells).to_have_text(["unreadable", "", re.compile("plan.json: damaged")])


def test_each_cause_of_a_diagnosis_links_to_just_its_trials(page, address):
    for advice, warm_up in (("a higher penalty_weight than 0.000123456", "8"), ("fewer warmup_steps", "99")):
        page.goto(f"{address}runs/idle/")
        page.locator(".diagnosis", has_text=advice).get_by_role("link").click()
        expect(page.locator("#trial-table td:nth-child(3)")).to_have_text([warm_up, warm_up])
    page.get_by_role("link", name="List all trials").press("Enter")
    expect(page.locator("#count")).to_have_text("4 trials.")
    expect(page.get_by_label("Filter")).to_be_focused()


FILTERS = {
    "idle": {
        "diagnosis=penalty never acted warmup_steps=8": (2, ""),
        "diagnosis=penalty_never_acted Train.Warmup_Steps == 99": (2, ""),
        "method=IRM penalty_weight=0.000123 time<1 min 30 s": (2, ""),
        "widht=8": (4, "'widht=8' is ignored: unknown column or setting 'widht'; did you mean 'width'?"),
        "status=timed out": (0, "No trial meets 'status=timed': status has only 'done'."),
        "warmup_steps>100": (0, "No trial meets 'warmup_steps>100': warmup_steps goes from 8 to 99."),
        "seed=one": (0, "No trial meets 'seed=one': seed holds numbers, and 'one' is not one."),
        "role>1": (0, "No trial meets 'role>1': role holds no numbers."),
        "rex": (0, "No name in the table has 'rex' in it, and no id begins so."),
        "warmup_steps=8 warmup_steps!=8": (
            0,
            "Some trials meet 'warmup_steps!=8', but none that meets the terms before it.",
        ),
    },
    "search": {"SparseIRM role=Reported sparse=true": (1, "")},
    "wards": {f"test_env={WARDS[0]} erm": (1, ""), f"test_env = {WARDS[2]}": (2, ""), "本院<b>": (2, "")},
}


def test_the_filter_takes_each_spelling_and_says_why_a_term_matches_nothing(page, address):
    for run, cases in FILTERS.items():
        page.goto(f"{address}runs/{run}/trials")
        for text, (count, fault) in cases.items():
            page.locator("#count").evaluate("count => count.textContent = ''")
            page.get_by_label("Filter").fill(text)
            expect(page.locator("#count")).to_have_text(re.compile(f"^{count} trial"))
            expect(page.locator("#faults")).to_have_text(fault)
    shown = page.locator("#trial-table tbody tr").first.locator("td").nth(-3).inner_text().strip()
    page.get_by_label("Filter").fill(f"score={shown}")
    expect(page.locator("#count")).to_have_text("1 trial.")


def test_a_halving_search_shows_its_finalists_its_winner_and_its_stopped_proposals(page, address, runs):
    search = shiftsweep.load(runs / "halving").cells[0].searches[0]
    best = max(search.finalists, key=lambda finalist: finalist.result.objective_value)
    page.goto(f"{address}runs/halving/search")
    expect(page.locator("#finding")).to_contain_text(f"The winner is proposal {best.rerun.number}")
    again = [f"{finalist.result.objective_value:.1%}" for finalist in search.finalists]
    expect(page.locator("#finalists td:last-child")).to_have_text(again)
    history, parallel, _ = drawn(page, 3)
    assert (history[-1]["name"], history[-1]["x"], len(again)) == ("winner", [best.rerun.number], 3)
    assert sum(trace["x"].count(None) for trace in parallel) == 6 > len(history[0]["x"])
    expect(page.locator("#proposals tbody a")).to_have_count(6)
    expect(page.locator("#missing")).to_contain_text("There is no plot of the score against kept weights: ")
    assert accessibility_faults(page) == []


def test_overlaid_trials_keep_their_colours_and_units(page, address):
    def colours():
        return [{trace["name"][:8]: trace["line"]["color"] for trace in traces} for traces in drawn(page, 2)]

    page.goto(f"{address}runs/idle/trials?q=warmup_steps=8")
    boxes, seen = page.get_by_role("checkbox"), {}
    for index, count in ((1, 1), (0, 2), (1, 1), (1, 2)):
        boxes.nth(index).press("Space")
        page.wait_for_function(f"() => document.querySelectorAll('.plot')[1]?.data?.length === {count}")
        first, second = colours()
        assert first == second == {name: seen.setdefault(name, colour) for name, colour in first.items()}
    assert len(set(seen.values())) == 2
    page.get_by_label("Second curve").select_option("val / env0 / accuracy")
    expect(page.locator(".ytitle")).to_have_text(["accuracy (%)"] * 2)
    worst, own = (traces[0]["y"] for traces in drawn(page, 2))
    assert all(1 < low <= value <= 100 for low, value in zip(worst, own, strict=True))
    assert accessibility_faults(page) == []


OVERPRINTED = """() => [...document.querySelectorAll('.plot')].flatMap(plot => {
  const texts = [...plot.querySelectorAll('text')].map(text => [text.textContent, text.getBoundingClientRect()]);
  const shared = (a, b, start, end) => Math.min(a[end], b[end]) - Math.max(a[start], b[start]) > 2;
  const overlap = (a, b) => shared(a, b, 'left', 'right') && shared(a, b, 'top', 'bottom');
  return texts.flatMap(([x, a], at) => texts.slice(0, at).filter(([, b]) => overlap(a, b)).map(([y]) => [x, y]));
})"""
IS_IN_VIEW = """element => {
  const { left, top, width, height } = element.getClientRects()[0];
  return element.contains(document.elementFromPoint(left + width / 2, top + height / 2));
}"""


def test_long_names_and_large_amounts_can_be_read_on_a_phone(page, address):
    page.goto(f"{address}runs/wards/")
    drawn(page, 1)
    assert len(set(page.locator(".ytick").all_text_contents())) == 3
    assert page.locator(".nsewdrag").bounding_box()["width"] > 180
    assert page.evaluate(OVERPRINTED) == []
    assert page.locator("table").first.locator("tbody th").all_inner_texts() == ["majority", "erm", "auto"]
    assert not re.findall(r"\de\+\d|\d[kM]\b|`", page.locator("main").inner_text())
    for table in page.locator(".scroll").all():
        table.evaluate("box => { box.scrollLeft = 9999; box.scrollIntoView(); }")
        name = table.locator("tbody tr > :first-child").first
        assert (name.evaluate(IS_IN_VIEW), name.bounding_box()["width"] < 220) == (True, True)
    assert accessibility_faults(page) == []


def test_a_plot_is_zoomed_moved_and_thinned_out_by_keyboard(page, address, runs):
    trial = shiftsweep.load(runs / "search").trials.query("role == 'reported'").trial_id.item()
    page.goto(f"{address}runs/search/trials/{trial}")
    drawn(page, page.locator(".plot").count())
    assert page.evaluate(OVERPRINTED) == []
    page.get_by_role("button", name="Zoom in").first.focus()
    _, end = axis_range(page, "Accuracy (%)", "x")
    for key, shares in (("Enter", [0.25, 0.75]), ("ArrowRight", [0.35, 0.85]), ("0", [0, 1])):
        page.keyboard.press(key)
        start = "document.querySelector('.plot').layout.xaxis.range[0]"
        page.wait_for_function(f"() => Math.abs({start} - {shares[0] * end}) < 0.01")
        assert axis_range(page, "Accuracy (%)", "x") == pytest.approx([share * end for share in shares])
    lines, entry = page.locator(".plot").first.locator(".scatterlayer .trace"), page.locator(".legend button").first
    count = lines.count()
    entry.press("Space")
    expect(lines).to_have_count(count - 1)
    page.locator("#page").evaluate("page => page.removeAttribute('data-tag')")  # So the next answer is a whole one.
    expect(page.locator("#page[data-tag]")).to_be_attached()
    expect(entry).to_have_attribute("aria-pressed", "false")
    assert accessibility_faults(page) == []


def test_every_ride_and_proposal_can_be_reached_and_the_focus_is_never_hidden(page, address, runs):
    store = Store(Path(shutil.copytree(runs / "tree", runs / "forest")))
    for record in store.read_records().values():
        store.write_record(
            replace(record, rides=[record.rides[0] | {"fingerprint": f"{n}+", "number": n} for n in range(120)])
        )
    page.goto(f"{address}runs/forest/ridges")
    page.get_by_role("link", name="Last").press("Enter")
    page.get_by_role("link", name="119+").press("Enter")
    expect(page.locator("#ride h2")).to_contain_text("Ride 119+")
    assert accessibility_faults(page) == []

    score_here(spec(trials=52, sampler="random"), runs / "many")
    page.goto(f"{address}runs/many/search")
    numbers = page.locator("#proposals tbody th")
    first = numbers.all_text_contents()
    page.get_by_role("link", name="Next").press("Enter")
    expect(numbers).to_have_count(2)
    assert sorted(map(int, first + numbers.all_text_contents())) == list(range(52))
    expect(page.get_by_role("link", name="First")).to_be_focused()

    page.goto(f"{address}runs/many/trials")
    page.get_by_role("checkbox").nth(11).focus()
    for _ in range(34):  # Up under the fixed row of headers, and then left under the fixed column.
        page.keyboard.press("Shift+Tab")
        page.wait_for_function(f"() => ({IS_IN_VIEW})(document.activeElement)")


def test_every_view_of_every_stored_format_opens_and_changes_nothing(address, runs):
    for folder in runs.glob("old-*"):
        before = {name: path.stat().st_mtime_ns for name, path in files_under(folder).items()}
        trials = list(shiftsweep.load(folder).trials.trial_id)
        compared = "trials?sort=-step&page=9&q=width>x+nope=1&" + "&".join(f"pick={trial}" for trial in trials)
        for view in ("", "?rule=last", "search", "ridges?ride=x", compared, *(f"trials/{trial}" for trial in trials)):
            assert requests.get(f"{address}runs/{folder.name}/{view}").status_code == 200, (folder.name, view)
        assert {name: path.stat().st_mtime_ns for name, path in files_under(folder).items()} == before


def test_no_view_of_an_unfinished_sweep_depends_on_its_test_scores(address, runs):
    def views(name):
        requests.get(address)
        paths = ["", "?rule=test_peek", "search", f"trials/{trial}", f"trials?sort=test&q=test>50&pick={trial}"]
        texts = [requests.get(f"{address}runs/{name}/{path}").text for path in paths]
        return [re.sub(rf'{name}|data-tag="[^"]*"', "", text) for text in texts]

    run, _ = train_here(tiny(methods=["irm"], search=SEARCH), runs / "as-measured", stop_after=3)
    trial, store = run.trials.trial_id[0], Store(Path(shutil.copytree(run.folder, runs / "as-altered")))
    for record in run.contents.records.values():
        record.curves.values[:, [key[0] == "test" for key in record.curves.keys]] = 0.987
        store.write_record(record)
    assert views("as-measured") == views("as-altered")
    assert "98.7" in requests.get(f"{address}runs/as-altered/trials?test=1").text


def test_it_needs_the_token_and_a_local_host_name_and_takes_no_writes(address):
    origin, port = address.rsplit("/", 2)[0], int(address.split(":")[2].partition("/")[0])
    for path in ("/", "/static/page.js", f"/{'0' * 32}/", "/é/"):
        assert requests.get(origin + path).status_code == 403
    assert requests.get(address, headers={"Host": "rebound.test"}).status_code == 400
    assert requests.get(address, headers={"Host": "localhost:9999"}).status_code == 200
    assert requests.post(f"{address}runs/search/").status_code == 405
    assert {requests.get(f"{address}runs/{path}").status_code for path in ("%2E%2E/", "search/trials/zz")} == {404}
    with socket.socket() as other, pytest.raises(ConnectionRefusedError):
        other.connect(("127.0.0.2", port))
    result = command("ui", TESTS / "fixtures/format-1/training", "--port", port)
    assert (result.exit_code, result.stderr) == (
        2,
        f"error: port {port} is in use; choose another --port, or leave it out\n",
    )

"""`shiftsweep ui` in a real browser."""

import re
import shutil
import socket
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import pytest
import requests
from browsers import open_browser
from harness import EASY, SEARCH, TESTS, command, ride_here, serving, tiny, train_here
from playwright.sync_api import expect

import shiftsweep
from shiftsweep.results.store.places import files_under
from shiftsweep.results.store.store import Store

HOSTILE = "<a href='https://x.test'>%{x}</a><img src=x onerror=alert(1)>"
GRID = tiny(data=EASY, methods={HOSTILE: {"method": "erm"}, "sparse_irm": {}}, grid={"width": [4, 8]})
SHOWN_DATA = "() => [...document.querySelectorAll('.plot')].map(plot => plot.data)"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with chdir(folder):
        train_here(GRID, "grid #1?")
        train_here(tiny(data=EASY, methods=["sparse_irm"], seeds=1, search=SEARCH | {"trials": 6}), "search")
        ride_here("ridge-surface", "tree", {"seeds": 1})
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


@pytest.fixture
def page(browser, address):
    page, faults = browser.new_page(viewport={"width": 400, "height": 800}, color_scheme="dark"), []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: request.url.startswith((address, "data:")) or faults.append(request.url))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    page.close()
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
    assert page.locator(".legendtext").first.text_content() == HOSTILE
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
        expect(page.locator("#trial-table td:nth-child(4)")).to_have_text(order)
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
    done = shiftsweep.load(runs / "search").proposals.query("status == 'done'")
    assert history[0]["y"] == pytest.approx(list(100 * done.value))
    assert sum(trace["x"].count(None) for trace in parallel) == len(done)
    assert (set(importance[0]["y"]), weights[0]["x"]) == ({"keep", "penalty_weight"}, list(done.kept_weights))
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

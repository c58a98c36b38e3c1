"""Each kind of report, as a reader meets it: on a phone, in the dark and by keyboard."""

import io
import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from browsers import SCHEMES, accessibility_faults, open_browser, unfold
from harness import TESTS, compare_here
from PIL import Image
from scored import score_here

import shiftsweep
from shiftsweep.results.analysis.claims.answer import find_answer
from shiftsweep.results.analysis.shift.findings import stored_findings
from shiftsweep.results.report.plots import tiles

WARDS = [f"架空医療法人あおぞら会 みどり丘総合医療センター 内科 第{number}病棟 外来" for number in "一二"]
STORED = {"sweep": "format-2/training", "search": "search-c0e2f3d", "ridges": "tree-c22bc44"}
KINDS = ["compare", "shift", *STORED]


def overprinted(texts):
    boxes = [(text.get_text(), text.get_window_extent()) for text in texts if text.get_visible() and text.get_text()]
    return [(first, second) for (first, one), (second, other) in combinations(boxes, 2) if one.fully_overlaps(other)]


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    chance, folder = np.random.default_rng(100), tmp_path_factory.mktemp("pages")
    table = pd.DataFrame({"site": np.repeat(["東京", *WARDS], 70), "dose": chance.normal(size=210)})
    table["noise"] = chance.normal(size=210)
    table["cost"] = 2e6 + 3e5 * table.dose + 1e5 * chance.normal(size=210)
    table.to_csv(folder / "cost.csv", index=False)
    options = {"methods": ["majority", "linear"], "steps": 4, "outputs": True, "out": folder / "run"}
    return compare_here(folder / "cost.csv", "cost", env="site", **options)


@pytest.fixture(scope="module")
def pages(comparison):
    shift = shiftsweep.Shift(stored_findings(comparison.contents.attachments.shift))
    shift.warnings.append("Give `--drop id`.")
    found = {"compare": (comparison.folder / "report.html").read_text(), "shift": shift.to_html()}
    return found | {kind: shiftsweep.report(TESTS / "fixtures" / name, format="html") for kind, name in STORED.items()}


@pytest.fixture(scope="module")
def phone():
    with open_browser() as browser:
        yield browser.new_page(viewport={"width": 400, "height": 700})


@pytest.fixture
def show(phone, pages, tmp_path):
    def show(kind):
        (tmp_path / "page.html").write_text(pages[kind])
        phone.goto((tmp_path / "page.html").as_uri())
        return phone

    return show


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_opens_with_its_answer_and_one_figure(show, kind):
    page = show(kind)
    assert page.locator("#finding").bounding_box()["y"] < 100
    shown = page.locator("figure, table").evaluate_all(
        "all => all.filter(e => e.checkVisibility()).map(e => e.tagName)"
    )
    assert shown == ["TABLE" if kind == "shift" else "FIGURE"]
    assert page.locator("details:not([open])").count() >= 2


def test_a_lone_search_opens_with_its_winning_settings_and_its_history(phone, tmp_path):
    search = {"trials": 3, "prune": False, "space": {"lr": {"choice": [0.001, 0.01, 0.1]}}}
    run, _ = score_here({"data": "colored_digits", "methods": ["erm"], "seeds": 1, "search": search})
    (tmp_path / "page.html").write_text(shiftsweep.report(run, format="html"))
    phone.goto((tmp_path / "page.html").as_uri())
    [best] = run.proposals.query("winner").lr
    assert phone.locator("#winner").inner_text() == f"The best settings for erm: lr {best:g}."
    assert phone.locator("#leading h2").inner_text() == "Search history"


def test_a_comparison_says_which_model_to_use_and_how_its_score_was_selected(show, comparison):
    page = show("compare")
    assert page.locator("#finding p").first.inner_text().startswith("Use linear: ")
    assert page.locator("#finding").text_content().startswith(comparison.finding())
    assert "The method was chosen anew for each site, without its test rows" in page.locator("#basis").inner_text()
    assert "use this" in page.locator("#leading .legend").inner_text()
    (panel,) = comparison.figures()["Each method at the held-out sites"].axes
    names = [label.get_text() for label in panel.get_yticklabels()]
    spots = {names[line.get_ydata()[0]]: (line.get_label(), line.get_xdata()[0]) for line in panel.lines[1:]}
    means = comparison.scores().query("metric == 'rmse' and env == '(mean)'").set_index("method")["mean"]
    assert (spots["linear"], names[-1]) == (("use this", means["linear"]), "majority")
    assert spots["auto (expect this)"][1] == pytest.approx(comparison.answer().headline.expected)


def test_the_answer_does_not_contradict_its_figure_where_only_the_choosing_fails(comparison):
    scores = comparison.site_scores(None)
    failing = replace(scores, derived=[replace(scores.series[0], label="auto")])
    choice = find_answer(comparison.cells, failing, comparison.contents.attachments.card, None).choice
    assert choice.startswith("No model is proven worth using: linear looks good in hindsight, but")


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_can_be_read_on_a_phone_by_anyone(show, kind):
    unfold(page := show(kind))
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert "`" not in page.locator("main").inner_text()
    # Labels are 12.5 pixels high at an image's own width, and larger where it stands alone.
    sizes = page.locator("img").evaluate_all(
        "all => all.map(e => e.width / e.getAttribute('width') * (e.closest('.plot .tiles > :only-child') ? 1.4 : 1))"
    )
    assert 12.5 * min(sizes, default=1) >= 9.5
    names = page.locator(".scroll:has(table)").evaluate_all(
        """all => all.map(e => {
            e.scrollLeft = e.scrollWidth;
            const name = e.querySelector('tbody th').getBoundingClientRect(), box = e.getBoundingClientRect();
            return [name.left - box.left, name.width];
        })"""
    )
    assert all(abs(left) < 1 and width < 160 for left, width in names)
    assert page.locator(".scroll").evaluate_all("all => all.some(e => e.scrollLeft > 0)")
    assert accessibility_faults(page) == []


def test_the_keyboard_opens_everything_and_its_focus_is_in_view(show):
    page, reached = show("search"), 0
    for _ in range(page.locator("summary, [tabindex]").count()):
        page.keyboard.press("Tab")
        tag, is_in_view = page.evaluate(
            """() => {
                const e = document.activeElement, box = e.getBoundingClientRect();
                const found = document.elementFromPoint(box.left + 5, Math.max(0, box.top) + 5);
                return [e.tagName, e.contains(found) && getComputedStyle(e).outlineStyle == 'solid'];
            }"""
        )
        assert is_in_view
        if tag == "SUMMARY":
            page.keyboard.press("Enter")
            reached += 1
    assert reached == page.locator("details[open]").count() == page.locator("details").count()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_figures_follow_dark_mode_and_pictures_keep_their_colours(show, scheme):
    page = show("sweep")
    page.emulate_media(color_scheme=scheme)
    grey = np.asarray(Image.open(io.BytesIO(page.locator("#leading img").screenshot())).convert("L"))
    paper, ink = (255 - np.median(grey), 255 - grey.min()) if scheme == "light" else (np.median(grey), grey.max())
    assert paper < 40 < 200 < ink
    assert page.locator(".picture img").first.evaluate("e => getComputedStyle(e).filter") == "none"


@pytest.mark.parametrize("kind", ["compare", "shift"])
def test_costs_are_written_out_and_long_names_are_whole_or_distinct(show, kind):
    unfold(page := show(kind))
    text = page.locator("main").inner_text()
    assert not re.search(r"\de\+\d", text)
    assert re.search(r"mean (runs from )?\d,\d{3},\d{3}", text)
    assert set(WARDS) <= set(page.locator("tbody th").all_inner_texts())


@pytest.mark.filterwarnings("ignore:Glyph")
def test_labels_differ_and_never_overprint(comparison, monkeypatch):
    def checked(figure):
        image = snapshot(figure)
        (panel,) = (panel for panel in figure.axes if panel.get_visible())
        for axis in (panel.xaxis, panel.yaxis):
            labels = [label.get_text() for label in axis.get_ticklabels()]
            assert (len({*labels}), overprinted(axis.get_ticklabels())) == (len(labels), [])
            assert not axis.get_offset_text().get_text()
            seen.update(labels)
        return image

    seen, snapshot = set(), tiles.snapshot
    monkeypatch.setattr(tiles, "snapshot", checked)
    shiftsweep.report(comparison, format="html")
    assert {"架空医療…第一病棟 外来", "架空医療…第二病棟 外来"} <= seen
    whole = comparison.figures()["Training curves"]
    whole.draw_without_rendering()
    titles = [panel.title for panel in whole.axes]
    assert (len({title.get_text() for title in titles}), overprinted(titles)) == (3, [])

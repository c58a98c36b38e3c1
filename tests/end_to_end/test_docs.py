"""The docs' examples, run as a reader would."""

import importlib
import re
import runpy
import shlex
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import manual
import pytest
import reproduction
from browsers import open_browser
from harness import train_here
from manual import ROOT

import shiftsweep
from shiftsweep.testing import check_algorithm

EXTENDING = ROOT / "docs/extending.md"
PROSE = [ROOT / "README.md", *(page for page in sorted(ROOT.glob("docs/**/*.md")) if page.parent.name != "reference")]
PAGES = [*PROSE, ROOT / "CONTRIBUTING.md"]


def blocks(language):
    found = ((page.name, *block) for page in PAGES for block in manual.blocks(page.read_text("utf-8")))
    return [pytest.param(code, id=name) for name, kind, code in found if kind == language]


def save_example_modules():
    manual.save_files("".join(page.read_text("utf-8") for page in PAGES))


def test_the_prose_can_be_read_in_a_sitting():
    assert sum(len(page.read_text("utf-8").split()) for page in PROSE) <= 30_000


def test_the_site_builds_with_search_and_fetches_nothing():
    """The build is strict, so a broken link or anchor, or a page that `nav` lacks, fails it."""
    site = Path("site").absolute()
    manual.in_a_shell(
        shlex.join(["mkdocs", "build", "--config-file", str(ROOT / "mkdocs.yml"), "--site-dir", str(site)])
    )
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, open_browser() as browser:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        home = f"http://127.0.0.1:{server.server_port}/"
        page, asked = browser.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(home)
        page.get_by_placeholder("Search").press_sequentially("penalty_weight")
        page.locator(".md-search-result__link[href*='reference/spec.html']").first.wait_for()
        assert [address for address in asked if not address.startswith((home, "data:"))] == []
        server.shutdown()


@pytest.mark.parametrize("spec", blocks("yaml"))
def test_example_specs_plan(spec):
    save_example_modules()
    Path("example.yaml").write_text(spec)
    assert len(shiftsweep.dry_run("example.yaml")) > 0


PROGRAMS = [block for block in blocks("python") if not block.values[0].startswith("# ")]


@pytest.mark.parametrize("code", [block for block in PROGRAMS if "local_ray" in block.values[0]])
def test_example_programs_that_start_ray_run(code):
    save_example_modules()
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=400, check=False)
    assert (result.returncode, bool(result.stdout)) == (0, True), result.stderr


@pytest.mark.parametrize("code", [block for block in PROGRAMS if "local_ray" not in block.values[0]])
def test_example_programs_run(code, capsys, monkeypatch):
    for function in (shiftsweep.run, shiftsweep.compare):  # These examples are not about Ray.
        monkeypatch.setitem(function.__kwdefaults__, "ray", False)
    save_example_modules()
    Path("program.py").write_text(code)
    runpy.run_path("program.py", run_name="__main__")
    assert capsys.readouterr().out
    assert all(shiftsweep.load(folder).ok for folder in Path().glob("runs/*"))


def test_the_example_components_train():
    save_example_modules()
    run, _ = train_here({"data": "mine:Sites", "model": "mine:network", "train": {"steps": 20}, "seeds": 1}, "run")
    assert list(run.trials.status) == ["done"] * 3


def test_the_example_methods_keep_the_contract(monkeypatch):
    save_example_modules()
    monkeypatch.syspath_prepend(Path.cwd())
    named = re.findall(r"# (\w+)\.py\n[^`]*?class \w+\((?:Algorithm|Penalized|Wrapper)\)", EXTENDING.read_text())
    assert len(named) == 3
    for module in map(importlib.import_module, named):
        check_algorithm(getattr(module, module.__name__.title().replace("_", "")), steps=8)


def test_links_lead_somewhere_in_the_repository_too():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor


def test_the_reproduction_rebuilds_from_the_committed_summaries():
    assert reproduction.rebuilt_page() == reproduction.PAGE.read_text(encoding="utf-8")
    assert reproduction.rebuilt_page().count(" ± ") > 50
    reproduction.draw(Path("figure.png"))
    assert Path("figure.png").stat().st_size > 20_000

"""Without an extra, what needs it gives one line with the command that installs it, and all else works."""

import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from harness import SEARCH, TESTS, command, tiny, write_spec
from packaging.requirements import Requirement

import shiftsweep
from shiftsweep.extras import EXTRAS
from shiftsweep.results.report.plots.canvas import plot_each, plot_style, with_font_advice

PROJECT = tomllib.loads((TESTS.parent / "pyproject.toml").read_text())["project"]
MODULES = [module for modules in EXTRAS.values() for module in modules]


def uninstall(monkeypatch, extra):
    monkeypatch.setitem(sys.modules, EXTRAS[extra][0], None)


def test_each_extra_can_be_installed_and_none_is_required():
    offered = PROJECT["optional-dependencies"]
    brought = {
        extra: tuple(Requirement(need).name.replace("-", "_") for need in needs)
        for extra, needs in offered.items()
        if extra not in ("dev", "docs")  # The package itself uses neither.
    }
    assert brought == EXTRAS
    assert not {Requirement(need).name.replace("-", "_") for need in PROJECT["dependencies"]} & set(MODULES)


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("ui", ["ui", "."]),
        ("cmaes", ["run", "sweep.yaml", "--dry-run"]),
        ("stata", ["compare", "rows.dta", "--target", "y"]),
        ("onnx", ["export", "run", "--onnx", "--out", "model.onnx"]),
    ],
)
def test_a_command_that_needs_an_extra_names_it_in_one_line(extra, arguments, monkeypatch):
    write_spec(tiny(search=SEARCH | {"sampler": "cmaes"}))
    pd.DataFrame({"x": [1, 2], "y": [0, 1]}).to_stata(Path("rows.dta"))
    uninstall(monkeypatch, extra)
    result = command(*arguments)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, f"`pip install '.[{extra}]'`" in line) == (2, True), line


@pytest.mark.parametrize(("title", "is_installed"), [("東京", True), ("東京", False), ("Tokyo", False)])
def test_a_figure_says_when_it_lacks_the_east_asian_font(title, is_installed, monkeypatch):
    if not is_installed:
        uninstall(monkeypatch, "cjk")
    with plot_style():
        plot = with_font_advice(plot_each("Sites", "By site.", [(title, None)], lambda panel, item: None))
    assert len(plot.figure.axes[0].title.get_fontfamily()) == (2 if is_installed else 1)
    assert ("pip install '.[cjk]'" in plot.caption) == (title == "東京" and not is_installed)


def test_a_sweep_that_numba_would_speed_up_says_so_and_others_do_not(monkeypatch):
    def warnings_of(method):
        return " ".join(shiftsweep.dry_run(tiny(methods=[method])).attrs["warnings"])

    assert "pip install" not in warnings_of("sparse_irm")
    uninstall(monkeypatch, "sparse")
    assert "pip install '.[sparse]'" in warnings_of("sparse_irm")
    assert "pip install" not in warnings_of("irm")

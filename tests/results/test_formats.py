"""Run folders as each format version wrote them. Never regenerate one: add a new version beside it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from harness import TESTS, sorted_rows, train_here
from reported import assert_as_reported

import shiftsweep
from shiftsweep.results.report.reporting import write_outputs
from shiftsweep.search_spaces.source import open_spec

FOLDERS = sorted(TESTS.glob("fixtures/format-*/*"))
pytestmark = pytest.mark.parametrize("stored", FOLDERS, ids=lambda path: f"{path.parent.name}-{path.name}")


@pytest.mark.parametrize("from_tables", [False, True])
def test_it_opens_whole(stored, from_tables):
    run = shiftsweep.load(shutil.copytree(stored, "run"), from_tables=from_tables)
    assert_as_reported(run, stored, [path.stem for path in stored.glob("*.parquet")])
    if not from_tables:
        write_outputs(run)
        assert "data:image/png" in Path("run/report.html").read_text()


def test_its_trials_keep_their_ids(stored):
    assert set(shiftsweep.dry_run(shutil.copytree(stored, "run"), trust_code=True).status) == {"done"}


def test_its_checkpoints_and_solutions_load(stored):
    run = shiftsweep.load(shutil.copytree(stored, "run"))
    if stored.name == "ridges":
        assert run.solution("1+") == pytest.approx([0, 15**0.5], abs=0.01)
        return
    if stored.name == "own-data":
        assert (run.verdict()[:9], len(run.contents.attachments.card.columns)) == ("No method", 4)
    if stored.name == "probed":
        assert {"Sample images", "The representation when the shortcut flips"} <= run.figures("last").keys()
    shutil.rmtree("run/store/results")
    again, _ = train_here(open_spec("run", trust_code=True), "run")
    assert (again.trials.resumed_from == 6).all()
    pd.testing.assert_frame_equal(*(sorted_rows(r.metrics.query("split != 'log'")) for r in (again, run)))

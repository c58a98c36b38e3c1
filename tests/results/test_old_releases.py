"""Run folders that earlier releases wrote. tests/fixtures/releases/README.md says what each archive holds."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest
from harness import TESTS, train_here
from reported import assert_as_reported

import shiftsweep
from shiftsweep.results.report.reporting import write_outputs
from shiftsweep.search_spaces.source import open_spec

FIRST = ("grid", "search", "ridges", "user-code")
RUNS = {"696d543": FIRST, "c0e2f3d": (*FIRST, "table", "images"), "ca4ac87": (*FIRST, "table", "images", "halving")}
CASES = [(release, name) for release, names in RUNS.items() for name in names]
# Another processor rounds differently.
CLOSE = {"rtol": 1e-3, "atol": 1e-5}

pytestmark = [pytest.mark.parametrize(("release", "name"), CASES), pytest.mark.usefixtures("project")]


@pytest.fixture
def project(release, name):
    """The user's files and the two folders of one sweep, in the working folder."""
    others = tuple(f"{state}/{other}" for state in ("stopped", "finished") for other in RUNS[release] if other != name)
    with tarfile.open(TESTS / f"fixtures/releases/{release}.tar.xz") as archive:
        archive.extractall(members=[item for item in archive if not item.name.startswith(others)], filter="data")


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.mark.parametrize("state", ["stopped", "finished"])
def test_it_opens_whole_without_a_write(name, state):
    folder = Path(state, name)
    before = files_in(folder)
    run = shiftsweep.load(folder)
    assert_as_reported(run, folder, [path.stem for path in folder.glob("*.parquet")])
    assert all(label in shiftsweep.report(run, format="markdown").replace("\\", "") for label in run.summary.method)
    assert (run.is_finished, run.contents.warnings) == (state == "finished", [])
    assert files_in(folder) == before


@pytest.mark.usefixtures("undrawn_figures", "changed_defaults")
def test_it_resumes_in_mid_trial_and_repeats_nothing(name):
    folder, uninterrupted = Path("stopped", name), Path("finished", name)
    ended = pd.read_parquet(folder / "trials.parquet").query("status in ('done', 'pruned')")
    saved_at = {path.parent.name: int(path.name.split("-")[0]) for path in folder.glob("store/checkpoints/*/*ms.ckpt")}
    cut_off = {trial: step for trial, step in saved_at.items() if trial not in set(ended.trial_id)}

    run = train_here(open_spec(folder, trust_code=name == "user-code"), folder)[0]

    trials = run.trials.set_index("trial_id")
    assert len(ended)
    assert trials.seconds[ended.trial_id].tolist() == ended.seconds.tolist()
    new = trials.drop(ended.trial_id)
    if name == "ridges":
        assert len(new)
        assert (new.resumed_from > 0).all()
    else:
        assert cut_off
        assert new.resumed_from[list(cut_off)].to_dict() == cut_off
    assert_as_reported(run, uninterrupted, ["metrics", "summary"], **CLOSE)
    write_outputs(run)
    assert "data:image/png" in (folder / "report.html").read_text()

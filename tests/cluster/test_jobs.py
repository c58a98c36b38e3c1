"""Submit through fetch, by the Jobs API, on a real head and real workers."""

import shutil
import time
from pathlib import Path

import manual
import pandas as pd
import pytest
from harness import TESTS, command, sorted_rows, tiny, train_here, write_spec

import shiftsweep
from shiftsweep.results.store.places import files_under, locate

pytestmark = pytest.mark.usefixtures("undrawn_figures")

USER_MODULE = """
import os
from dataclasses import dataclass
from pathlib import Path

import ray
from plugins import Faulty


@dataclass(frozen=True)
class Net:
    width_file: str = "tables/width.txt"
    seen: str | None = None
    leak: bool = False

    def build(self, input_shape, outputs):
        if ray.is_initialized() and ray.get_runtime_context().get_actor_id():
            if self.leak:
                raise RuntimeError("refused " + os.environ["AWS_SECRET_ACCESS_KEY"])
            if self.seen:
                context = ray.get_runtime_context()
                Path(self.seen, context.get_actor_id()).write_text(str(context.get_assigned_resources()["GPU"]))
        return Faulty(int(Path(self.width_file).read_text())).build(input_shape, outputs)
"""
USER_MODEL = {"name": "user_model:Net", "width_file": "tables/width.txt"}


def until(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return found


@pytest.fixture(autouse=True)
def _users_files():
    Path("user_model.py").write_text(USER_MODULE)
    shutil.copy(TESTS / "plugins.py", ".")
    Path("tables").mkdir()
    Path("tables/width.txt").write_text("8")


def test_a_wrong_token_and_a_wrong_address_get_one_line(cluster, monkeypatch):
    nowhere = command("status", "--address", "127.0.0.1:1")
    assert (nowhere.exit_code, nowhere.stderr.count("\n")) == (2, 1)
    assert "no Ray dashboard answers" in nowhere.stderr
    assert "not a Ray dashboard" in command("status", "--address", "127.0.0.1:9000").stderr
    assert command("status").stdout == "No sweep has been submitted to this cluster.\n"
    monkeypatch.setenv("RAY_AUTH_TOKEN", "not-the-token")
    refused = command("status")
    assert (refused.exit_code, refused.stderr.count("\n")) == (2, 1)
    assert "refused the token" in refused.stderr


def test_a_sweep_survives_a_stop_and_the_loss_of_a_node(cluster):
    spec = tiny(model=USER_MODEL, methods=["sparse_irm"], seeds=3, checkpoints={"every_seconds": 0.2})
    name, folder = write_spec(spec, "loss.yaml"), locate("s3://lab/runs/loss")

    def under_way():
        names = list(files_under(folder))
        done = {Path(name).stem for name in names if name.startswith("store/results/")}
        return {name.split("/")[2] for name in names if name.endswith(".ckpt")} - done

    with cluster.node("--num-cpus=1", PLUGIN_STEP_SECONDS="0.4") as first:
        submitted = command("submit", name)
        assert (submitted.exit_code, "It goes on without this machine" in submitted.stdout) == (0, True), (
            submitted.stderr
        )
        assert "already running" in command("submit", name).stderr
        until(lambda: shiftsweep.status("loss")[0].trials["done"] == 1 and under_way())
        assert "chooses sparse_irm by validation. Its worst-environment test" in command("status", "loss").stdout
        assert ": stopped" in command("stop", "loss").stdout
        assert "Trials: 1 done; the sweep is not finished" in command("fetch", "loss").stdout
        stored = set(files_under(folder))

        assert command("submit", name).exit_code == 0
        until(lambda: any(name.endswith(".ckpt") for name in set(files_under(folder)) - stored))
        first.kill()
    with cluster.node("--num-cpus=1"):
        log = command("logs", "loss", "--follow").stdout
    assert "2 trials to run" in log
    assert "died: its node was lost; it goes on from its checkpoint" in log
    assert "::shiftsweep" not in log
    assert "Trials: 3 done, 0 running, 0 failed" in command("status", "loss").stdout

    assert command("submit", name, "--set", "train.keep=1e9").exit_code == 2
    assert command("fetch", "loss").exit_code == 0
    assert pd.read_parquet("runs/loss/trials.parquet").resumed_from.any()
    expected = sorted_rows(train_here(name, "local")[0].metrics)
    for run in (shiftsweep.load("runs/loss", from_tables=True), shiftsweep.load(str(folder), from_tables=True)):
        pd.testing.assert_frame_equal(sorted_rows(run.metrics), expected, check_exact=True)
    assert command("report", folder).stdout == command("report", "runs/loss").stdout


def test_the_tutorials_last_part(cluster):
    laptop, on_a_cluster = manual.tutorial("sweep-to-cluster").split(manual.CLUSTER_PART)
    manual.save_files(laptop)
    with cluster.node("--num-cpus=1"):
        assert "Trials: 4 done" in manual.follow(on_a_cluster, manual.shortened)
    assert Path("runs/ten-seeds/report.html").exists()


@pytest.mark.long
def test_gpus_are_shared_out_and_a_failure_is_no_success(cluster, tmp_path):
    seen = tmp_path / "seen"
    seen.mkdir()
    methods = {"erm": {}, "leaky": {"method": "erm", "leak": True}}
    spec = tiny(model=USER_MODEL | {"seen": str(seen)}, methods=methods, seeds=1)
    with cluster.node("--num-cpus=2", "--num-gpus=1", PLUGIN_STEP_SECONDS="0.3"):
        whole = command("submit", write_spec(spec, "gpus.yaml"), "--wait")
        assert [path.read_text() for path in seen.iterdir()] == ["1.0"]
        spec |= {"methods": ["erm"], "seeds": 3, "resources": {"gpus": 0.5}}
        assert shiftsweep.submit(spec, "s3://lab/halves", wait=True).state == "done"
        assert sorted(path.read_text() for path in seen.iterdir()) == ["0.5", "0.5", "1.0"]

        ridges = {"problem": "surface", "methods": ["ridge_rider"], "seeds": 1, "resources": {"gpus": 0.5}}
        assert shiftsweep.submit(ridges, str(tmp_path / "shared/ridges"), wait=True).state == "done"
        assert shiftsweep.fetch(str(tmp_path / "shared/ridges")).solution("1+") == pytest.approx([0, 15**0.5], abs=0.01)

    assert (whole.exit_code, command("status", "gpus").exit_code) == (1, 1)
    assert "1 failed, leaky: RuntimeError: refused <AWS_SECRET_ACCESS_KEY>" in whole.stdout
    written = [*files_under(locate("s3://lab/runs/gpus")).values()]
    written += [path for path in cluster.folder.glob("disks/*/ray/session_2*/logs/**/*") if path.is_file()]
    assert len(written) > 100
    assert [str(path) for path in written if cluster.secret.encode() in path.read_bytes()] == []


@pytest.mark.long
def test_the_examples_reach_the_workers(cluster):
    examples = Path(shutil.copytree(TESTS.parent / "examples", "examples")).absolute()
    methods = {name: {"method": f"{name}:{name.upper()}"} for name in ("coral", "dann", "jtt")}
    measures = {"rule": "measures:lowest_error", "metrics": ["measures:error_rate"]}
    shutil.copy(TESTS / "user_methods.py", examples / "measures.py")
    spec = write_spec(tiny(methods=methods, seeds=1, **measures), examples / "all.yaml")
    with cluster.node("--num-cpus=1", hiding=examples):
        assert shiftsweep.submit(spec, wait=True).state == "done"
    fetched, here = shiftsweep.fetch("all"), train_here(spec, "local")[0]
    assert list(fetched.trials.status) == ["done"] * 3
    pd.testing.assert_frame_equal(fetched.summary, here.summary, check_exact=True)


@pytest.mark.long
def test_the_preflight_names_each_fault(cluster, tmp_path):
    hidden, old = tmp_path / "head-only", tmp_path / "old/safetensors-0.0.1.dist-info"
    for folder in (hidden, old):
        folder.mkdir(parents=True)
    (old / "METADATA").write_text("Name: safetensors\nVersion: 0.0.1\n")
    (hidden / "rows.txt").write_text("120")
    Path("user_rows.py").write_text(
        "from dataclasses import dataclass\nfrom shiftsweep.core import ColoredDigits\n"
        "@dataclass\nclass Rows:\n    file: str\n    def build(self, seed, data_dir):\n"
        "        return ColoredDigits(train_size=int(open(self.file).read())).build(seed)\n"
    )
    spec = write_spec(tiny(data={"name": "user_rows:Rows", "file": str(hidden / "rows.txt")}), "faults.yaml")
    with cluster.node("--num-cpus=1", hiding=hidden, PYTHONPATH=str(old.parent)):
        faults = command("submit", spec, "--out", hidden / "run")
        too_much = command("submit", spec, "--set", "resources.gpus=1")
    assert (faults.exit_code, too_much.exit_code) == (2, 2)
    assert "has safetensors 0.0.1, but the driver has" in faults.stderr
    assert f"does not see {hidden / 'run'}" in faults.stderr
    assert "cannot load the sweep's data or code: FileNotFoundError" in faults.stderr
    assert not list(hidden.glob("run/store/planned/*"))
    assert "resources.gpus: a trial asks for 1, but no node has a GPU" in too_much.stderr

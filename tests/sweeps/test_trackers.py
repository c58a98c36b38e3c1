"""The real clients, on local files and on real servers."""

import shutil
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from harness import command, kill_tree, start_cli, tiny, train_here, wait_cli, wait_until, write_spec
from tracker_servers import MLflowServer, TensorBoardServer
from user_tracker import GIVEN
from wandb_server import wandb_server

import shiftsweep
from shiftsweep.results.report.trackers import MLflow, TensorBoard, WeightsAndBiases
from shiftsweep.results.report.trackers.tracked_trial import TrackedTrial
from shiftsweep.sweeps.schedule.listeners import tracking

SPEC = tiny(methods={"a/../<b>": {"method": "irm"}}, seeds=1)


@pytest.fixture(autouse=True)
def _quick_and_offline(monkeypatch, tmp_path):
    monkeypatch.setattr("shiftsweep.results.report.reporting.write_outputs", lambda run: None)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    GIVEN.clear()


def read_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    runs = [
        EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
        for folder in Path("run/tensorboard").iterdir()
    ]
    return [[(point.step, point.value) for point in run.Scalars("log/all/penalty")] for run in runs]


def read_mlflow():
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{Path('run/mlflow.db').absolute()}")
    runs = client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    assert all(run.data.params["method"] == "a/../<b>" for run in runs)
    return [[(m.step, m.value) for m in client.get_metric_history(run.info.run_id, "log/all/penalty")] for run in runs]


def read_wandb():
    """A file is a header of 7 bytes, then records in blocks, as in a LevelDB log."""
    from wandb.proto.wandb_internal_pb2 import Record

    def points(data):
        at, pending = 7, b""
        while at < len(data):
            size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
            pending, at = pending + data[at + 7 : at + 7 + size], at + 7 + size
            at += (-at % 32768) * (-at % 32768 < 7)
            if kind in (1, 4):
                history, pending = Record.FromString(pending).history, b""
                found = (item for item in history.item if "log/all/penalty" in (item.key, *item.nested_key))
                yield from ((history.step.num, float(item.value_json)) for item in found)

    return [list(points(path.read_bytes())) for path in Path("run/wandb").glob("offline-run-*/*.wandb")]


@pytest.mark.parametrize("name", ["tensorboard", "mlflow", "wandb"])
def test_each_trial_and_point_arrives_once_however_the_sweep_is_resumed(name):
    pytest.importorskip(name)
    for seeds, loses_its_notes in ((1, False), (2, False), (2, True)):
        train_here(SPEC | {"seeds": seeds}, "run")
        if loses_its_notes:  # As when it is killed between sending a trial and noting that.
            shutil.rmtree("run/store/tracked")
        result = command("run", write_spec(SPEC | {"seeds": seeds, "track": [name]}), "--out", "run")
        assert (result.exit_code, "warning" in result.stderr) == (0, False), result.stderr
    rows = shiftsweep.load("run").metrics.query("metric == 'penalty'").dropna()
    expected = sorted(list(zip(own.step, own.value, strict=True)) for _, own in rows.groupby("trial_id"))
    assert sorted(globals()[f"read_{name}"]()) == expected
    assert len(expected) == 2


def tracked(folder):
    return TrackedTrial("abc", "erm", "sweep", "done", {"method": "erm"}, {1: {"a": 1}, 2: {"a": 0}}, {}, Path(folder))


@pytest.mark.parametrize("name", ["tensorboard", "mlflow"])
def test_points_that_are_given_again_arrive_once(name):
    tracker = {"tensorboard": TensorBoard, "mlflow": MLflow}[name]()
    whole = replace(tracked("run"), folder=Path("run").absolute(), settings={"method": "a/../<b>"})

    def until(last, status):
        return replace(whole, status=status, points={step: {"log/all/penalty": step / 2} for step in range(last + 1)})

    for last, status in ((0, "running"), (3, "running"), (3, "stopped"), (1, "running"), (4, "failed"), (5, "running")):
        tracker.log_progress(until(last, status))
        for events in Path().glob("run/tensorboard/*/*"):  # As after a kill in the middle of a record.
            events.write_bytes(events.read_bytes() + b"\x40\0\0")
    tracker.log_trial(until(7, "done"))
    assert globals()[f"read_{name}"]() == [[(step, step / 2) for step in range(8)]]


def test_a_tracker_follows_a_trial_as_it_trains_and_hears_that_it_was_stopped(monkeypatch):
    monkeypatch.setattr(tracking, "PROGRESS_SECONDS", 0.05)
    monkeypatch.setenv("PLUGIN_STEP_SECONDS", "0.2")
    spec = write_spec(tiny(model="plugins:Faulty", methods=["erm"], seeds=1, track="user_tracker:Interrupting"))
    assert command("run", spec, "--no-ray").exit_code == 128 + signal.SIGINT
    assert [GIVEN[0].status, GIVEN[-1].status] == ["running", "stopped"]
    monkeypatch.setenv("PLUGIN_STEP_SECONDS", "0")
    assert command("run", spec, "--no-ray").exit_code == 0
    assert GIVEN[-1].status == "done"
    assert GIVEN[0].points.items() <= GIVEN[-1].points.items()
    assert 0 < len(GIVEN[0].points) < len(GIVEN[-1].points)


@pytest.mark.long
@pytest.mark.parametrize("kind", [MLflowServer, TensorBoardServer])
def test_a_real_server_gets_each_point_once_as_it_comes_through_a_kill_and_an_outage(kind):
    server = kind()
    spec = tiny(model="plugins:Faulty", methods=["erm"], seeds=1, track=[server.entry])
    spec["train"] |= {"steps": 300}

    def start(step_seconds, ray="--no-ray"):
        environment = {"PLUGIN_STEP_SECONDS": step_seconds, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
        return start_cli("run", write_spec(spec), "--out", "run", ray, **environment)

    def has_points(count):
        time.sleep(0.5)
        return sum(map(len, server.curves())) >= count

    with server.running():
        sweep = start("0.5", "--ray")
        wait_until(lambda: has_points(2), sweep)
        assert shiftsweep.load("run").trials.empty
        kill_tree(sweep)
        wait_cli(sweep)
        seen, sweep = len(server.curves()[0]), start("0.15")
        wait_until(lambda: has_points(seen + 2), sweep)
        assert shiftsweep.load("run").trials.empty
    ended = wait_cli(sweep)
    assert (ended.returncode, "mlflow failed" in ended.stderr) == (0, kind is MLflowServer), ended.stderr
    rows = shiftsweep.load("run").metrics.query("split == 'val' and env == 'env0' and metric == 'loss'")
    with server.running():
        assert wait_cli(start("0")).returncode == 0
        (curve,) = server.curves()
        assert [step for step, _ in curve] == list(rows.step) == list(range(3, 301, 3))
        assert [value for _, value in curve] == pytest.approx(list(rows.value))
        if kind is MLflowServer:
            assert [run["info"]["status"] for run in server.runs()] == ["FINISHED"]


def test_a_deleted_mlflow_experiment_stays_deleted_and_another_takes_its_place():
    client = pytest.importorskip("mlflow").MlflowClient(uri := f"sqlite:///{Path('mlflow.db').absolute()}")
    client.delete_experiment(client.create_experiment("sweep"))
    for _ in range(2):
        MLflow(uri).log_trial(tracked("run"))
    assert client.get_experiment_by_name("sweep").lifecycle_stage == "deleted"
    (run,) = client.search_runs([client.get_experiment_by_name("sweep (2)").experiment_id])
    assert run.info.status == "FINISHED"


def test_a_deleted_wandb_run_does_not_keep_its_trial_from_being_sent(monkeypatch):
    wandb = pytest.importorskip("wandb")
    with wandb_server() as server:
        settings = {"MODE": "online", "BASE_URL": f"http://127.0.0.1:{server.server_port}", "API_KEY": "0" * 40}
        for name, value in settings.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        wandb.teardown()
        try:
            for folder in ("run", "anew", "anew"):  # The last is as after a kill before the trial was noted as sent.
                server.deleted |= server.runs.keys()
                WeightsAndBiases().log_trial(tracked(folder))
        finally:
            wandb.teardown()
    assert list(server.runs.values()) == [[1, 2]] * 3


def test_a_users_tracker_hears_of_each_trial_as_it_ends():
    run, _ = train_here(tiny(track="user_tracker:Mine"), "run")
    assert sorted(trial.trial_id for trial in GIVEN) == sorted(run.trials.trial_id)
    reported = run.summary.query("rule == 'worst_env' and metric == 'test/reversed/accuracy'")["mean"].mean()
    assert sum(trial.selected["selected/test/reversed/accuracy"] for trial in GIVEN) / 4 == pytest.approx(reported)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"name": "user_tracker:Mine", "fault": "outage"}, "failed: ConnectionError: no route"),
        ({"name": "user_tracker:Mine", "fault": "exit"}, "failed: SystemExit"),
        ({"name": "user_tracker:Mine", "fault": "hang"}, "does not answer"),
        ("mlflow", "it needs an extra: run `pip install '.[mlflow]'`"),
    ],
)
def test_a_tracker_that_fails_costs_one_warning(entry, words, monkeypatch):
    monkeypatch.setattr(tracking, "PATIENCE_SECONDS", 0.5 if "answer" in words else 60)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    train_here(tiny(), "run")
    Path("outage").touch()
    result = command("run", write_spec(tiny(track=[entry])), "--out", "run")
    assert (result.exit_code, result.stderr.count("warning"), words in result.stderr) == (0, 1, True), result.stderr
    if "route" in words:
        Path("outage").unlink()
        command("run", "sweep.yaml", "--out", "run")
        assert len(GIVEN) == 4


@pytest.mark.parametrize(
    ("track", "cause"),
    [
        ("tensorbord", "track.name: unknown tracker 'tensorbord'"),
        ([{"name": "mlflow", "url": "x"}], "track.url"),
        ([{"name": "wandb", "offline": 3}], "track.offline"),
        ([{"uri": "x"}], "track.name: is missing"),
    ],
)
def test_a_bad_entry_is_refused_before_training(track, cause):
    result = command("run", write_spec(tiny(track=track)))
    assert (result.exit_code, cause in result.stderr, Path("runs").exists()) == (2, True, False), result.stderr

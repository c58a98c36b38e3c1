"""Slurm's side is played by small scripts here. clusters/slurm_rehearsal.py runs the real one."""

import inspect
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import command, tiny, train_here, write_spec

import shiftsweep
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.cluster.bulletins import bulletin, split_log
from shiftsweep.sweeps.cluster.entry import run_and_post
from shiftsweep.sweeps.cluster.job import describe_job
from shiftsweep.sweeps.cluster.slurm import batch, client, commands, node, requeuing, signals
from shiftsweep.sweeps.cluster.slurm.commands import Timing
from shiftsweep.sweeps.cluster.slurm.ray_nodes import ray_environment
from shiftsweep.sweeps.cluster.slurm.script import Order

ODD = "a b'c\"$(touch hacked)`touch hacked`;%j#é"
LINES = "\nEND_OF_SWEEP\ntouch hacked\n#SBATCH --hold\n#PBS -h\\"


class FakeSlurm:
    def __init__(self, folder):
        self.folder = folder
        self.write("sbatch", f'cat > {folder}/script; printf "%s\\n" "$@" > {folder}/arguments; echo "7;cluster"')
        self.write("squeue", f"cat {folder}/queue")
        self.write("scancel", f'echo "$1|CANCELLED|shiftsweep-sweep|None" > {folder}/queue')
        self.show(None)

    def write(self, name, code):
        (self.folder / name).write_text(f"#!/bin/sh\n{code}\n")
        (self.folder / name).chmod(0o755)

    def show(self, state, reason="None", name="shiftsweep-sweep"):
        (self.folder / "queue").write_text(f"7|{state}|{name}|{reason}\n" if state else "")


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("slurm")
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    monkeypatch.delenv("RAY_API_SERVER_ADDRESS", raising=False)
    monkeypatch.setattr(client, "POLL_SECONDS", 0)
    write_spec(tiny())
    return FakeSlurm(folder)


def directives(script):
    return [line.removeprefix("#SBATCH ") for line in script.splitlines() if line.startswith(("#SBATCH", "#PBS"))]


@pytest.mark.parametrize("folder", [ODD, ODD + LINES])
def test_the_users_text_reaches_the_job_unchanged_through_bash(slurm, tmp_path, monkeypatch, folder):
    (home := tmp_path / folder).mkdir()
    monkeypatch.chdir(home)
    slurm.write(python := "py'thon $HOME", "cat")
    monkeypatch.setattr(sys, "executable", str(slurm.folder / python))
    monkeypatch.setattr(client, "list_source", lambda *arguments, **options: None)  # It would look for the table.
    data = {"name": "table", "files": ODD + LINES}
    options = ["--out", ODD + LINES, "--data-dir", ODD + LINES, "--set", f"data={json.dumps(data)}"]
    script = command("submit", tmp_path / "sweep.yaml", "--slurm", "--dry-run", *options, f"--partition={ODD}\\").stdout

    ran = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True)
    order = Order.from_json(ran.stdout)
    assert (order.working_folder, order.run_folder) == (str(home), str(home / (ODD + LINES)))
    assert (order.data_dir, order.open_spec().document) == (ODD + LINES, tiny(data=data))
    assert list(tmp_path.rglob("hacked")) == []
    assert len(directives(script)) == 9
    assert '''"--partition=a b'c\\"$(touch hacked)`touch hacked`;%j#é\\\\"''' in directives(script)
    log_folder = "touch hacked`;%%j#é" if folder == ODD else f"{slurm.folder}/shiftsweep/slurm"
    assert f"{log_folder}/shiftsweep-{order.name}-%j.log" in directives(script)[1]


def test_the_script_that_is_printed_is_the_one_that_is_submitted(slurm):
    options = ["--partition=gpu", "--nodes=2", "--gpus=4", "--time=1-12", "--sbatch=-A lab", "--sbatch=--mem 8G"]
    printed = command("submit", "sweep.yaml", "--slurm", "--dry-run", *options).stdout
    assert not (slurm.folder / "script").exists()
    assert command("submit", "sweep.yaml", "--slurm", *options).stdout.startswith("sweep-7: queued\n")
    assert (slurm.folder / "script").read_text() == printed
    assert (slurm.folder / "arguments").read_text().splitlines() == ["--parsable", *directives(printed)]
    assert " ".join(directives(printed)[3:]) == (
        "--partition=gpu --nodes=2 --ntasks-per-node=1 --cpus-per-task=4 --gres=gpu:4 --time=1-12 "
        "--signal=B:USR1@120 --requeue -Alab --mem=8G"
    )


@pytest.mark.parametrize(("time", "seconds"), [(4, 60), ("2:40", 40), ("0:06:00", 90), ("0-0:2", 30), ("0", 120)])
def test_a_short_time_limit_is_not_used_up_by_the_warning(time, seconds):
    assert f"--signal=B:USR1@{seconds}\n" in shiftsweep.slurm_script(tiny(), slurm=shiftsweep.Slurm(time=time))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gpus=0"], "--gpus is for Slurm; add --slurm"),
        (["--dry-run"], "--dry-run is for Slurm; add --slurm"),
        (["--slurm", "--nodes=0"], "--nodes 0: must be a whole number, at least 1"),
        (["--slurm", "--time=8h"], "--time '8h': write MINUTES"),
        (["--slurm", "--cpus=1", "--set=resources.cpus=2"], "--cpus 1: too few"),
        (["--slurm", "--partition=a\n#SBATCH --hold"], "must be one line"),
        (["--slurm", "--sbatch=--comment=a\ntouch hacked"], "must be one line"),
        (["--slurm", "--sbatch=mem=8G"], "write one option of sbatch"),
        (["--slurm", "--sbatch=--out=x"], "--sbatch --out: cannot be used"),
        (["--slurm", "--sbatch=-a1-4"], "--sbatch -a: cannot be used"),
        (["--slurm", "--address=127.0.0.1:1"], "cannot go with --slurm"),
        (["--slurm", "--include=sweep.yaml"], "cannot go with --slurm"),
        (["--slurm", "--set=train.stepz=3"], "did you mean 'steps'"),
        (["--slurm", "--dry-run", "--set=methods=[nothing]"], "unknown method 'nothing'"),
    ],
)
def test_bad_input_gets_one_line_and_submits_nothing(slurm, arguments, message):
    result = command("submit", "sweep.yaml", *arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert not (slurm.folder / "script").exists()


def test_a_refusal_by_sbatch_and_its_absence_get_one_line(slurm):
    slurm.write("sbatch", "printf 'sbatch: error: invalid partition\\nsbatch: error: submission failed\\n' >&2; exit 1")
    assert command("submit", "sweep.yaml", "--slurm").stderr == "error: sbatch: invalid partition; submission failed\n"
    assert shiftsweep.status(slurm=True) == []
    (slurm.folder / "sbatch").unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(slurm.folder))
        assert command("submit", "sweep.yaml", "--slurm").stderr.startswith("error: sbatch is not on PATH;")


def test_a_queued_sweep_is_not_queued_again_until_it_is_stopped(slurm):
    shiftsweep.submit("sweep.yaml", slurm=True)
    slurm.show("PENDING", "Priority")
    assert "sweep-7: queued\n  Reason: Slurm says Priority\n" in command("status").stdout
    with pytest.raises(shiftsweep.InputError, match="already in Slurm's queue; wait, or `shiftsweep stop sweep-7`"):
        shiftsweep.submit("sweep.yaml", "./runs/../runs/sweep", slurm=True)
    assert "nothing to fetch: `shiftsweep report /" in command("fetch", "sweep").stderr
    assert "did you mean 'sweep'" in command("stop", "swep").stderr
    assert shiftsweep.stop("7").state == "stopped"
    slurm.show(None)
    assert shiftsweep.status()[0].reason == "it was cancelled"
    assert shiftsweep.submit("sweep.yaml", slurm=True).is_active


def test_another_job_with_the_same_number_is_left_alone(slurm):
    shiftsweep.submit("sweep.yaml", slurm=True)
    slurm.show("RUNNING", name="another")
    assert not shiftsweep.stop().is_active
    assert "RUNNING" in (slurm.folder / "queue").read_text()


@pytest.mark.parametrize(
    ("in_slurm", "posted", "state", "said"),
    [
        ("RUNNING", {"state": "running"}, "running", "2 done, 1 running, 3 waiting"),
        ("RUNNING", {"state": "queued", "reason": "it was pre-empted"}, "starting", "starting\n  Trials"),
        ("PENDING", {"state": "queued", "reason": "it was pre-empted"}, "queued", "it was pre-empted; Slurm says"),
        ("OUT_OF_MEMORY", {"state": "running"}, "failed", "Slurm says OUT_OF_MEMORY"),
        (None, {"state": "done"}, "done", "2 done, 0 running"),
        (None, {"state": "failed", "error": "the disk is full"}, "failed", "Error: the disk is full"),
        (None, {"state": "queued", "reason": "it was pre-empted"}, "stopped", "it was cancelled"),
        (None, {"state": "running"}, "failed", "Error: last words; see `shiftsweep logs sweep-7`"),
    ],
)
def test_the_state_comes_from_the_queue_and_else_from_the_log(slurm, monkeypatch, in_slurm, posted, state, said):
    log = Path(shiftsweep.submit("sweep.yaml", slurm=True).log)
    log.write_text(bulletin(trials={"done": 2}, running=1, waiting=3, **posted) + "last words\n")
    slurm.show(in_slurm)
    monkeypatch.chdir("/")
    result = command("status", "sweep")
    assert result.stdout.startswith(f"sweep-7: {state}\n")
    assert said in result.stdout
    assert result.exit_code == (state == "failed")
    assert command("logs").stdout == "last words\n"


def test_a_spent_budget_stops_a_job_and_does_not_fail_it(capsys):
    run, (plan,) = train_here(tiny(), "run", stop_after=1)
    run.contents.records[plan.trial_id] = replace(run.contents.records[plan.trial_id], status="timed_out")
    run = shiftsweep.Run(run.contents, run.folders)
    run.stopped_by = "Stopped by limits.hours"
    assert run_and_post(lambda listener: run) == 3
    details = SimpleNamespace(submission_id="a", metadata={"shiftsweep": "a"}, status=SimpleNamespace(value="FAILED"))
    details.message = None
    job = describe_job(details, split_log(capsys.readouterr().out)[1])
    assert "a: stopped\n  Reason: Stopped by limits.hours\n  Trials: 0 done, 0 running, 0 failed, 1 timed out" in str(
        job
    )


def test_following_the_log_goes_on_through_a_requeue(slurm):
    log = Path(shiftsweep.submit("sweep.yaml", slurm=True).log)
    pieces = shiftsweep.logs(follow=True)
    for state, text, shown in (("RUNNING", "a\nb", "a\n"), ("PENDING", "a\nb\n", "b\n"), (None, "a\nb\nc", "c")):
        slurm.show(state)
        log.write_text(text)
        assert next(pieces) == shown
    assert list(pieces) == []


@pytest.mark.parametrize(
    ("timing", "was_warned", "cause"),
    [
        (Timing("RUNNING", 900, None), True, requeuing.TIME_LIMIT),
        (Timing("RUNNING", 560, 500), False, requeuing.PREEMPTED),
        (Timing("COMPLETING", 500, 500), False, requeuing.PREEMPTED),
        (Timing("COMPLETING", 900, None, 1, "TimeLimit"), False, requeuing.TIME_LIMIT),
        (Timing("COMPLETING", 500, None, 2), False, requeuing.REQUEUED),
        (Timing("RUNNING", 900, None), False, None),
        (Timing("COMPLETING", 500, None, 1), True, None),
        (Timing("COMPLETING", 520, 500), False, None),
    ],
)
def test_a_cancelled_job_is_told_from_one_to_requeue(timing, was_warned, cause):
    assert requeuing.requeue_cause(timing, was_warned, restarts=1) == cause


TIMED_OUT = "echo 'slurm_load_jobs error: Socket timed out on send/recv operation' >&2; exit 1"


def failing_once(fault, then):
    return f'if [ -e "$0.failed" ]; then {then}; else touch "$0.failed"; {fault}; fi'


@pytest.mark.parametrize(
    ("squeue", "scontrol", "requeues", "state"),
    [
        (failing_once(TIMED_OUT, "cat timing"), "echo >> requeued", 1, "queued"),
        (failing_once("exec sleep 600", "cat timing"), "echo >> requeued", 1, "queued"),
        ("cat timing", failing_once(TIMED_OUT, "echo >> requeued"), 1, "queued"),
        ("cat timing", f"echo >> requeued; echo COMPLETING 9 N/A 1 None > timing; {TIMED_OUT}", 1, "queued"),
        ("cat timing", failing_once(f"echo COMPLETING 9 N/A 0 None > timing; {TIMED_OUT}", "exit"), 0, "stopped"),
        ("cat timing", "echo Requested operation is presently disabled >&2; exit 1", 0, "stopped"),
        (TIMED_OUT, "echo >> requeued", 0, "stopped"),
    ],
    ids=["busy", "hung", "request lost", "answer lost", "cancelled meanwhile", "refused", "down"],
)
def test_a_busy_controller_does_not_cost_the_requeue(slurm, monkeypatch, capsys, squeue, scontrol, requeues, state):
    monkeypatch.setattr(commands, "BRIEF_SECONDS", 1 if "sleep" in squeue else 60)
    monkeypatch.setattr(commands, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(commands, "_PATIENCE_SECONDS", 0.1 if squeue == TIMED_OUT else 600)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    Path("timing").write_text("RUNNING 9 N/A 0 None")
    Path("requeued").touch()
    slurm.write("squeue", squeue)
    slurm.write("scontrol", scontrol)
    job = batch._Batch(SimpleNamespace(run_folder="run"), "7")
    job._note(signal.SIGUSR1, None)
    job._end_early(requeuing.History([0, 0, 0], 0))
    assert (Path("requeued").read_text().count("\n"), split_log(capsys.readouterr().out)[1]["state"]) == (
        requeues,
        state,
    )


def test_following_the_log_outlasts_a_busy_controller(slurm, monkeypatch):
    monkeypatch.setattr(commands, "_PAUSE_SECONDS", 0)
    Path(shiftsweep.submit("sweep.yaml", slurm=True).log).write_text("a\nb")
    slurm.show("RUNNING")
    pieces = shiftsweep.logs(follow=True)
    assert next(pieces) == "a\n"
    slurm.write("squeue", failing_once(TIMED_OUT, "true"))
    assert list(pieces) == ["b"]


def test_only_a_new_result_or_a_later_checkpoint_is_progress():
    def idle_runs():
        nonlocal history
        history = history.after_run(requeuing.saved_work(Path("run")))
        return history.idle_runs

    history = requeuing.History.at_start({}, requeuing.saved_work(Path("run")))
    assert [idle_runs(), idle_runs()] == [1, 2]
    train_here(tiny(), "run", stop_after=1)
    assert [idle_runs(), idle_runs()] == [0, 1]
    for step, seconds, idle in ((5, 1.0, 0), (5, 2.0, 1), (6, 2.0, 0)):
        Store(Path("run")).write_checkpoint("trial", step, seconds, b"")
        assert idle_runs() == idle


def test_a_node_counts_only_what_it_was_allocated(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert node.allocated({"SLURM_CPUS_ON_NODE": "4", "CUDA_VISIBLE_DEVICES": "0,1"}) == (4, 0)
    assert node.allocated({"SLURM_CPUS_ON_NODE": "4", "SLURM_STEP_GPUS": "2,5"}) == (4, 2)


def test_each_run_has_a_new_token_whatever_the_user_has_set(monkeypatch):
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_MODE", "RAY_ADDRESS"):
        monkeypatch.setenv(name, "disabled")
    first, second = ray_environment(1), ray_environment(2)
    assert len({first["RAY_AUTH_TOKEN"], second["RAY_AUTH_TOKEN"], "disabled"}) == 3
    assert (first["RAY_AUTH_MODE"], "RAY_ADDRESS" in first) == ("token", False)


def test_a_process_started_with_sigterm_blocked_outlives_it():
    self_signalling = [sys.executable, "-S", "-c", "import os; os.kill(os.getpid(), 15)"]
    with signals.sigterm_blocked():
        assert subprocess.call(self_signalling) == 0
    assert subprocess.call(self_signalling) == -signal.SIGTERM


def test_ray_still_has_the_hooks_and_the_file_that_a_node_relies_on():
    from ray._private import ray_constants, utils
    from ray._private.node import Node
    from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR

    assert ray_constants.RAY_START_HOOK == "RAY_START_HOOK"
    assert RAY_JOB_CONFIG_JSON_ENV_VAR in ray_environment(1)
    assert "if self._ray_params.ray_client_server_port:" in inspect.getsource(Node.start_head_processes)
    assert utils.get_ray_address_file("folder") == f"folder/{node.ADDRESS_FILE}"

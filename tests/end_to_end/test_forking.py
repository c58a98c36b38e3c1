"""A private Ray's workers are forks of one server. They must be as fresh as any other, and outlive nothing."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import ray
from harness import is_alive, start_cli, tiny, wait_cli, wait_until, write_spec

import shiftsweep
from shiftsweep.sweeps.executors.on_ray.forking import launcher, starting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

NOTING_MODEL = """
import json, os, sys, psutil, threadpoolctl
from pathlib import Path
from torch import nn

def net(input_shape, outputs):
    if "default_worker" in sys.argv[0]:
        threads = {{pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}}
        parent = " ".join(psutil.Process().parent().cmdline())
        Path("noted").write_text(json.dumps([{width}, os.getpid(), max(threads), parent]))
    return nn.Sequential(nn.Flatten(), nn.Linear(128, {width}), nn.Linear({width}, outputs))
"""
READING_DATA = """
from dataclasses import dataclass, replace
from pathlib import Path
from shiftsweep.core import ColoredDigits

@dataclass(frozen=True)
class Digits:
    def build(self, seed, data_dir=None):
        noise = float(Path("noise").read_text())
        splits = ColoredDigits(train_size=40, val_size=40, test_size=40, label_noise=noise).build(seed)
        return replace(splits, source_digest=None)
"""


def is_server(process):
    try:
        return starting._SERVER in process.cmdline()
    except psutil.Error:
        return False


@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
def test_each_sweep_gets_a_fresh_fork_and_the_users_own_tasks_do_not():
    def sweep(width, cpus):
        Path("noting.py").write_text(NOTING_MODEL.format(width=width))
        spec = tiny(model="noting:net", methods=["erm"], seeds=1, resources={"cpus": cpus})
        assert shiftsweep.run(write_spec(spec), f"run-{width}", quiet=True).ok
        return json.loads(Path("noted").read_text())

    widths, pids, threads, parents = zip(sweep(3, cpus=1), sweep(40, cpus=2), strict=True)
    assert (widths, len(set(pids))) == ((3, 40), 2)
    assert threads == (1, min(2, int(os.environ.get("OMP_NUM_THREADS", 2))))
    assert all(starting._SERVER in parent for parent in parents)
    # It asks for every CPU, so the sweeps hold none.
    own = ray.remote(num_cpus=2, max_calls=1)(lambda: __import__("psutil").Process().parent().name())
    assert ray.get(own.remote(), timeout=120) == "raylet"


@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
def test_a_second_sweep_reads_the_files_of_a_users_data_set_again():
    Path("reading.py").write_text(READING_DATA)
    scores = []
    for noise in ("0.0", "0.5"):
        Path("noise").write_text(noise)
        spec = write_spec(tiny(data="reading:Digits", methods=["erm"], seeds=1))
        scores.append(list(shiftsweep.run(spec, f"run-{noise}", quiet=True).metrics.value))
    assert scores[0] != scores[1]


def test_forks_have_their_launchers_streams_variables_and_limits_and_their_own_random_numbers(monkeypatch):
    Path("script.py").write_text(
        "import os, sys\nprint('torch' in sys.modules, os.environ['GIVEN'], sys.argv[1], sep='|')\n"
        "if 'torch' in sys.modules: import numpy, torch; print(numpy.random.rand(), torch.rand(1).item())\n"
        "print(os.sysconf('SC_OPEN_MAX'), int(open('/proc/self/oom_score_adj').read()), os.getsid(0), flush=True)"
    )
    monkeypatch.setattr(starting, "_names", [])
    as_ray_does = ["bash", "-c", 'ulimit -Sn 777; echo 1000 > /proc/self/oom_score_adj; exec "$@"', "bash"]

    def launch(command):
        environment = os.environ | {"GIVEN": "a b"}
        output = subprocess.check_output([*as_ray_does, *command, "script.py", "é"], env=environment, text=True)
        *lines, limits = output.splitlines()
        assert limits == f"777 1000 {os.getsid(0)}"
        return lines

    with starting.fork_server({"GIVEN": "the server's"}):
        command = shlex.split(starting.forked_workers(1)["py_executable"])
        first, second = launch(command), launch(command)
    assert first[0] == second[0] == "True|a b|é"
    assert len({*first[1].split(), *second[1].split()}) == 4
    # With its server gone, a launcher is the worker itself.
    assert (launch(command), starting.forked_workers(1)) == (["False|a b|é"], {})


def test_a_connection_of_another_user_is_not_trusted(monkeypatch):
    one, other = socket.socketpair()
    with one, other:
        assert launcher.is_same_user(one)
        another = os.geteuid() + 1
        monkeypatch.setattr(os, "geteuid", lambda: another)
        assert not launcher.is_same_user(one)


@pytest.mark.parametrize(("number", "status"), [(0, 2), (signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_bad_spec_an_early_ctrl_c_or_a_kill_leaves_no_server(number, status):
    driver, found = start_cli("run", write_spec(tiny(methods=["no_such_method"]))), []
    wait_until(lambda: found.extend(filter(is_server, psutil.Process(driver.pid).children())) or found, driver)
    time.sleep(0.1)
    os.killpg(driver.pid, number)
    ended = wait_cli(driver)
    assert (ended.returncode, "Traceback" in ended.stderr) == (status, False)
    deadline = time.monotonic() + 30
    while is_alive(found[0]) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_alive(found[0])

"""Ways to run a sweep in tests."""

import copy
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import torch
import yaml
from click.testing import CliRunner

import shiftsweep
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.sweeps.api.compare.comparing import plan_comparison
from shiftsweep.sweeps.cli.app import main
from shiftsweep.sweeps.deploy.decision import Decision
from shiftsweep.sweeps.deploy.model_file import model_as_bytes, read_model
from shiftsweep.sweeps.executors.driver import run_source
from shiftsweep.sweeps.plan.live.naming import open_with_objects
from shiftsweep.sweeps.plan.planning import plan_sweep
from shiftsweep.sweeps.schedule.dispatch import Dispatcher
from shiftsweep.sweeps.schedule.interrupts import Interrupted, StopRequest
from shiftsweep.sweeps.schedule.listeners.listener import Listener
from shiftsweep.sweeps.schedule.pending_trials import PendingTrials
from shiftsweep.sweeps.schedule.progress import Progress

TESTS = Path(__file__).parent
USER_MODEL = """
from torch import nn


class Net(nn.Module):
    def __init__(self, input_shape, outputs):
        super().__init__()
        self.a, self.b = nn.Linear(input_shape[0], 6), nn.Linear(6, outputs)

    def forward(self, rows):
        return self.b(self.a(rows).sin())
"""
TINY = {
    "data": {"name": "colored_digits", "train_size": 120, "val_size": 100, "test_size": 100},
    "model": {"name": "mlp", "width": 8},
    "train": {"schedule": "early_freeze", "steps": 24, "lr": 0.02, "eval_every": 3, "warmup_steps": 8, "keep": 0.5},
    "methods": ["erm", "sparse_irm"],
    "seeds": 2,
}
# A weak shortcut and clean labels, so that even a tiny model's score depends on its settings.
EASY = TINY["data"] | {"train_agreement": [0.6, 0.5], "label_noise": 0.0}
SEARCH = {
    "trials": 10,
    "startup_trials": 4,
    "parallel": 2,
    "prune": "median",
    "space": {"keep": {"log": [0.05, 0.9]}, "penalty_weight": {"log": [1, 1e4]}},
}
SHORT_EXAMPLE = {"train.steps": 30, "data.train_size": 100, "model.width": 8, "seeds": 1, "resources.max_concurrent": 1}


def tiny(**changes):
    """Its training settings stand on the plainest schedule, and not on the data's profile."""
    spec = copy.deepcopy(TINY | changes)
    return spec | {"train": {"schedule": "early_freeze"} | (spec["train"] or {})}


class Interrupter(Listener):
    """Notes the plans that end, and presses Ctrl-C once `stop_after` of them have."""

    def __init__(self, stop_after):
        self.plans, self.has_interrupted, self._stop_after = [], False, stop_after

    def sweep_advanced(self, state):
        if len(self.plans) == self._stop_after and not self.has_interrupted:
            self.has_interrupted = True
            signal.raise_signal(signal.SIGINT)

    def trial_ended(self, record):
        self.plans.append(record.plan)
        self.sweep_advanced(None)


def train_here(spec, folder, overrides=(), workers=1, stop_after=None, outputs=False, quiet=True, data_dir="unused"):
    """`run` with no Ray, on the CPU unless the spec says otherwise, and with a pack of `workers` trials.

    Returns the run and the plans that were trained. Only `outputs` or an ensemble writes the tables and the report.
    """
    source = spec if isinstance(spec, SpecSource) else open_with_objects(spec, overrides)
    resources = {"gpus": 0} if torch.cuda.is_available() else {}
    if workers > 1:
        resources["trials_per_worker"] = workers
    if resources:
        source.document = source.document | {"resources": resources | source.document.get("resources", {})}
    interrupter, report = Interrupter(stop_after), outputs or bool(source.document.get("ensemble"))
    try:
        run = run_source(source, folder, None, data_dir, quiet, [interrupter], ray=False, report=report)
    except Interrupted:
        if not interrupter.has_interrupted:
            raise
        run = shiftsweep.load(folder)
    return run, interrupter.plans


def ride_here(spec, folder="run", overrides=(), data_dir="unused"):
    return train_here(spec, folder, overrides, data_dir=data_dir)[0]


def dispatcher_for(spec):
    """That of a sweep in the folder `run`, before its first trial."""
    store = Store(Path("run"))
    sweep = plan_sweep(open_with_objects(spec), Path("unused"), store)
    store.write_plan(sweep.plan)
    return Dispatcher(sweep, store, PendingTrials(sweep, store), Progress(quiet=True), StopRequest())


def compare_here(data, target=None, *, out="run", methods=None, steps=30, seeds=1, outputs=False, **options):
    """`compare` in this process, with few steps and only `methods`.

    It has inner trials only with `nested=True`, and inferred groups only with `inferred=True`.
    """
    overrides = {"seeds": seeds} | ({} if options.pop("nested", False) else {"nested": False})
    overrides |= {} if options.pop("inferred", False) else {"groups": None}
    overrides |= ({"train.steps": steps} if steps else {}) | options.pop("overrides", {})
    source, folder = plan_comparison(data, target, out=out, overrides=overrides, **options)
    if methods:
        source.document["methods"] = {name: source.document["methods"][name] for name in methods}
    return train_here(source, folder, outputs=outputs)[0]


def remove_calibration(path):
    """From an exported model."""
    saved = read_model(path)
    layers = [layer for layer in saved.layers if layer.kind != "calibration"]
    Path(path).write_bytes(model_as_bytes(replace(saved, layers=layers, decision=Decision())))


def command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def write_spec(spec, name="sweep.yaml"):
    Path(name).write_text(yaml.safe_dump(spec, sort_keys=False))
    return name


def start_cli(*arguments, prefix=(), stdin=None, **environment):
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "shiftsweep", *map(str, arguments)],
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), os.environ["PYTHONPATH"]])} | environment,
        start_new_session=True,
    )


def wait_cli(process):
    try:
        out, err = process.communicate(timeout=400)
    except subprocess.TimeoutExpired:
        kill_tree(process)
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def cli(*arguments, **options):
    return wait_cli(start_cli(*arguments, **options))


def kill_tree(process):
    for member in [*psutil.Process(process.pid).children(recursive=True), process]:
        member.kill()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        if time.monotonic() > deadline:
            kill_tree(process)
            raise TimeoutError
        time.sleep(0.02)


def result_files(folder):
    """A trial that ran again would have a new file."""
    paths = Path(folder).glob("store/results/*.json")
    return {path.stem: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def sorted_rows(frame):
    return frame.sort_values(list(frame.columns[:-1])).reset_index(drop=True)


@contextmanager
def serving(folder):
    """The address of `shiftsweep ui`."""
    process = start_cli("ui", folder, "--port", 0)
    try:
        line = process.stdout.readline()
        assert line.startswith("Open http://127.0.0.1:"), process.communicate()
        yield line.split()[1]
    finally:
        process.send_signal(signal.SIGINT)
        ended = wait_cli(process)
    assert (ended.returncode, ended.stderr) == (0, "")

"""Ways to run a sweep in tests."""

import copy
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import yaml
from click.testing import CliRunner

import shiftsweep
from shiftsweep.core.ridge.rides import take_ride
from shiftsweep.results.report.reporting import write_outputs
from shiftsweep.results.store.files import dump_yaml, write_atomically
from shiftsweep.results.store.places import locate
from shiftsweep.results.store.store import Store
from shiftsweep.search_spaces.source import SpecSource, open_spec
from shiftsweep.sweeps.afterwards import attach_analyses, store_plan
from shiftsweep.sweeps.cli.app import main
from shiftsweep.sweeps.compare.comparing import plan_comparison
from shiftsweep.sweeps.plan.planning import plan_sweep
from shiftsweep.sweeps.progress import Progress
from shiftsweep.sweeps.schedule.changes import note_files
from shiftsweep.sweeps.schedule.pending_trials import PendingTrials
from shiftsweep.sweeps.worker.assignment import Assignment
from shiftsweep.sweeps.worker.stored_search import StoredSearch
from shiftsweep.sweeps.worker.stored_trial import StoredTrial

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
    "train": {"steps": 24, "lr": 0.02, "eval_every": 3, "warmup_steps": 8, "keep": 0.5},
    "methods": ["erm", "sparse_irm"],
    "seeds": 2,
}
# A weak shortcut and clean labels, so that even a tiny model's score depends on its settings.
EASY = TINY["data"] | {"train_agreement": [0.6, 0.5], "label_noise": 0.0}
SEARCH = {
    "trials": 10,
    "startup_trials": 4,
    "parallel": 2,
    "space": {"keep": {"log": [0.05, 0.9]}, "penalty_weight": {"log": [1, 1e4]}},
}
SHORT_EXAMPLE = {"train.steps": 30, "data.train_size": 100, "model.width": 8, "seeds": 1, "resources.max_concurrent": 1}


def tiny(**changes):
    return copy.deepcopy(TINY | changes)


def train_here(spec, folder, overrides=(), workers=1, order_seed=0, stop_after=None, outputs=False):
    """Work off a sweep's pending trials in this process, finishing `workers` open trials in a random order.

    Returns the run and the plans that were trained.
    """
    store = Store(locate(folder))
    sweep = plan_sweep(spec if isinstance(spec, SpecSource) else open_spec(spec, overrides), Path("unused"), store)
    note_files(sweep, store)
    earlier = store_plan(sweep, store)
    write_atomically(store.run_folder / "spec.yaml", dump_yaml(sweep.spec.as_document()))
    pending, order, running, trained = PendingTrials(sweep, store), random.Random(order_seed), [], []
    while not pending.is_over() and len(trained) != stop_after:
        while len(running) < workers and (plan := pending.take()):
            running.append(plan)
        plan = running.pop(order.randrange(len(running)))
        store.forget_record(plan.trial_id)
        assignment = Assignment(plan, store.run_folder, sweep.workplace, 1e9, False, 1, pending.warm_ups(plan))
        StoredTrial(assignment, "cpu").work(1e9)
        pending.finish(store.read_record(plan.trial_id))
        trained.append(plan)
    if sweep.spec.ensemble:
        attach_analyses(sweep, store, earlier, Progress(quiet=True))
    run = shiftsweep.load(folder)
    if outputs:
        write_outputs(run)
    return run, trained


def ride_here(spec, folder="run", overrides=(), data_dir="unused"):
    """Take all the rides of a ridge sweep in this process."""
    store = Store(locate(folder))
    sweep = plan_sweep(open_spec(spec, overrides), Path(data_dir), store)
    store_plan(sweep, store)
    pending = PendingTrials(sweep, store)
    while plan := pending.take():
        search = StoredSearch(plan, sweep.resolver.build(plan.config.sections, plan.seed), store)
        while order := search.next_order(1):
            search.add(
                [take_ride(search.problem, order.method, order.settings, order.seed, *job) for job in order.jobs]
            )
        store.write_record(search.record("cpu", is_final=True))
    return shiftsweep.load(folder)


def compare_here(data, target=None, *, out="run", methods=None, steps=30, seeds=1, outputs=False, **options):
    """`compare` in this process, with few steps and only `methods`."""
    overrides = {"seeds": seeds} | ({"train.steps": steps} if steps else {}) | options.pop("overrides", {})
    source, folder = plan_comparison(data, target, out=out, overrides=overrides, **options)
    if methods:
        source.document["methods"] = {name: source.document["methods"][name] for name in methods}
    return train_here(source, folder, outputs=outputs)[0]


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
def open_browser():
    """One that can resolve no host."""
    from playwright.sync_api import sync_playwright

    browser_path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser_path is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=browser_path, args=[rules])
        yield browser
        browser.close()


@contextmanager
def open_page(path):
    """The page in a browser, and the start of each request that it makes."""
    with open_browser() as browser:
        page, events = browser.new_page(viewport={"width": 420, "height": 800}), []
        page.on("request", lambda request: events.append(request.url[:5]))
        page.on("dialog", lambda dialog: events.append("dialog"))
        page.goto(path.absolute().as_uri())
        yield page, events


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

"""What watching a sweep costs, and how soon the page shows it.

python benchmarks/live_page.py [log] [page] [sweep] [--trials 10000]

`log` times training steps. `page` opens each view of large runs of random numbers in Chromium, and then adds results.
`sweep` runs one real sweep with and without an open page. Run them on an idle machine.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from playwright.sync_api import Page, sync_playwright
from report_scale import fill

import shiftsweep

DRAWN = "() => [...document.querySelectorAll('.plot')].every(plot => plot.querySelector('.cartesianlayer'))"
SWEEP = ["demo", "--set", "seeds=2"]


@contextmanager
def open_page(folder: Path) -> Iterator[tuple[Page, str, list[psutil.Process]]]:
    """The page, its address, and the processes of the server and the browser."""
    others = set(psutil.Process().children(recursive=True))
    server = subprocess.Popen([sys.executable, "-m", "shiftsweep", "ui", folder, "--port", "0"], stdout=-1, text=True)
    try:
        assert server.stdout
        address = f"{server.stdout.readline().split()[1]}runs/{folder.name}/"
        with sync_playwright() as playwright:
            rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rules]).new_page()
            started = set(psutil.Process().children(recursive=True)) - others
            yield page, address, [item for item in started if item.pid == server.pid or "chrom" in item.name()]
    finally:
        server.terminate()


def cpu_seconds(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in {item for parent in processes if parent.is_running() for item in (parent, *parent.children(True))}:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def time_log(options: Any) -> None:
    """Logged steps against the steps between them, in one trial, so that both meet the same noise."""
    import torch

    from shiftsweep.core import MLP, ColoredDigits, Trial, make_recipe

    torch.set_num_threads(1)
    for method, width, batch_size in (("irm", 16, 64), ("irm", 64, None), ("sparse_irm", 256, None)):
        times: dict[bool, list[float]] = {True: [], False: []}
        for seed in range(3):
            recipe = make_recipe(method, steps=400, batch_size=batch_size)
            trial = Trial(MLP(width), ColoredDigits().build(seed), recipe, seed=seed)
            while not trial.finished:
                step, started = trial.steps_done, time.thread_time()
                trial.step()
                is_logged = step in trial.log
                times[is_logged] += [time.thread_time() - started] * (step > 160)
        logged, plain = (statistics.median(times[flag]) for flag in (True, False))
        share = (logged - plain) / plain * len(times[True]) / sum(map(len, times.values()))
        print(
            f"{method}, width {width}, batch {batch_size}: a step takes {1e3 * plain:.2f} ms; the log adds {share:.1%}"
        )


def time_page(options: Any) -> None:
    for kind in ("grid", "search"):
        with tempfile.TemporaryDirectory() as scratch:
            fill(folder := Path(scratch, kind), kind, options.trials)
            results = sorted(folder.glob("store/results/*"))
            late = [path.rename(Path(scratch, path.name)) for path in results[-5:]]
            started = time.perf_counter()
            with open_page(folder) as (page, address, processes):
                row = {"start": time.perf_counter() - started}
                views = {"overview": "", "trials": "trials", "trial": f"trials/{results[0].stem}"}
                views["filtered"] = f"trials?q=width>=64&sort=seed&pick={results[0].stem}&pick={results[1].stem}"
                for name, path in (views | ({"search": "search"} if kind == "search" else {})).items():
                    started = time.perf_counter()
                    page.goto(address + path)
                    page.wait_for_function(DRAWN)
                    row[name] = time.perf_counter() - started
                page.goto(address)
                page.wait_for_timeout(3000)
                delays, busy, began = [], cpu_seconds(processes), time.perf_counter()
                for path in late:
                    before, started = page.text_content("#standing"), time.perf_counter()
                    path.rename(folder / "store/results" / path.name)
                    while page.text_content("#standing") == before:
                        time.sleep(0.2)
                    delays.append(time.perf_counter() - started)
                    time.sleep(5)
                load = (cpu_seconds(processes) - busy) / (time.perf_counter() - began)
            figures = "; ".join(f"{name} {seconds:.1f} s" for name, seconds in row.items())
            print(
                f"{kind}: {figures}; a new result within {max(delays):.1f} s, using {load:.1%} of one core", flush=True
            )


def time_sweep(options: Any) -> None:
    for is_watched in (False, True) * options.repeats:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "run")
            command = [sys.executable, "-m", "shiftsweep", "run", *SWEEP, "--out", str(folder)]
            sweep, note = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), ""
            began = time.perf_counter()
            while is_watched and not (folder / "store/plan.json").exists():
                time.sleep(0.2)
            if is_watched:
                with open_page(folder) as (page, address, processes):
                    page.goto(address)
                    page.wait_for_function("() => document.querySelector('.cartesianlayer')", polling=1000, timeout=0)
                    busy, started = cpu_seconds(processes), time.perf_counter()
                    sweep.wait()
                    share = (cpu_seconds(processes) - busy) / (time.perf_counter() - started) / (os.cpu_count() or 1)
                    note = f"; once open, the server and the browser took {share:.1%} of the machine"
            sweep.wait()
            seconds, training = time.perf_counter() - began, shiftsweep.load(folder).trials.seconds.sum()
            print(f"{'watched' if is_watched else 'alone'}: {seconds:.0f} s, trials {training:.0f} s{note}", flush=True)


PARTS = {"log": time_log, "page": time_page, "sweep": time_sweep}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments)

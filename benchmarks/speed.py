"""The speed of training and of sweeps, against the machine and against a plain PyTorch loop.

python benchmarks/speed.py [step] [rows] [memory] [trial] [sweep] [overhead]
    [--sweep-rows 20000] [--repeats 3]

It needs MNIST and an idle machine with two cores. All parts take about 45 minutes.
`sweep --repeats 1` times the eight penalty weights alone, with one seed on each side, in about 20 minutes.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path
from statistics import median
from typing import Any

import baseline
import psutil
import torch

import shiftsweep
from shiftsweep.core import MLP, ColoredMNIST, Trial, make_recipe

WIDTH, KEEP = 390, 0.05
# What the baseline does.
_FULL_BATCH = {"schedule": "early_freeze", "keep": KEEP}
PENALTY_WEIGHTS = [100, 300, 1000, 3000, 10_000, 30_000, 100_000, 300_000]
# What was measured, the median, and the figures behind it.
Line = tuple[str, str, str]


def timed(work: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def listed(values: list[float], unit: str = "s") -> str:
    return f"{', '.join(f'{value:.1f}' for value in values)} {unit}"


def masked_trial(width: int, rows: int) -> Trial:
    """Its mask is still learning and its penalty is on, which is the costliest kind of step."""
    recipe = make_recipe("sparse_irm", schedule="paper", warmup_steps=1)
    trial = Trial(MLP(width), ColoredMNIST(train_size=rows).build(0), recipe, seed=0)
    for _ in range(3):
        trial.step()
    return trial


def step(_: argparse.Namespace) -> Iterator[Line]:
    left, right, out = torch.randn(3, 2048, 2048)
    for width in (160, 640):
        trial = masked_trial(width, 20_000)
        # Forward, weight gradient and input gradient; the first layer needs no input gradient.
        operations = 2 * 20_000 * (2 * 392 * width + 3 * width * width + 3 * width)
        pairs = [
            (operations / timed(trial.step), 2 * 2048**3 / timed(lambda: torch.mm(left, right, out=out)))
            for _ in range(21)
        ]
        ours, machine = (median(rates) / 1e9 for rates in zip(*pairs, strict=True))
        share = median(a / b for a, b in pairs)
        yield (
            f"Masked step, width {width}: share of the product rate",
            f"{share:.0%}",
            f"{ours:.0f} of {machine:.0f} GFLOP/s",
        )


def rows(_: argparse.Namespace) -> Iterator[Line]:
    few, many = masked_trial(WIDTH, 5000), masked_trial(WIDTH, 50_000)
    pairs = [(timed(few.step), timed(many.step)) for _ in range(11)]
    times = " and ".join(f"{1000 * median(column):.0f} ms" for column in zip(*pairs, strict=True))
    yield "Masked step at 50,000 rows against 5,000", f"{median(b / a for a, b in pairs):.1f}×", times


def one_trial(side: str, seed: int) -> tuple[float, float]:
    """Seconds from building the data to the last evaluation, and the last worst-case validation accuracy."""
    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1)])  # Its first use imports for a second or two.
    started, last = time.perf_counter(), {}
    if side == "baseline":
        baseline.train({"seed": seed, "sizes": {}, "width": WIDTH, "keep": KEEP, "penalty_weight": 1e4}, last.update)
    else:
        ours = Trial(MLP(WIDTH), ColoredMNIST().build(seed), make_recipe("sparse_irm", keep=KEEP), seed=seed)
        while not ours.finished:
            last = {"/".join(key): value for key, value in ours.advance().items()}
    return time.perf_counter() - started, min(v for key, v in last.items() if "val/" in key and "accuracy" in key)


def trial(options: argparse.Namespace) -> Iterator[Line]:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        jobs = [
            [pool.submit(one_trial, side, seed) for seed in range(options.repeats)] for side in ("baseline", "ours")
        ]
        (slow, slow_scores), (fast, fast_scores) = (
            map(list, zip(*(job.result() for job in side), strict=True)) for side in jobs
        )
    scores = " against ".join(listed([100 * score for score in side], "%") for side in (fast_scores, slow_scores))
    ratio = median(a / b for a, b in zip(slow, fast, strict=True))
    yield (
        "One early_freeze trial against the baseline",
        f"{ratio:.1f}×",
        f"{listed(fast)} against {listed(slow)}; validation {scores}",
    )


def run_sweep(spec: dict[str, Any], folder: str) -> shiftsweep.Run:
    finished = shiftsweep.run(spec, folder, quiet=True)
    if not finished.ok:
        raise SystemExit(f"the sweep failed: {finished.failures()}")
    return finished


def sweep(options: argparse.Namespace) -> Iterator[Line]:
    from ray import tune

    count = options.sweep_rows
    sizes = {"train_size": count, "val_size": count // 4, "test_size": count // 2}
    spec = {"data": {"name": "colored_mnist", **sizes}, "model": {"width": WIDTH}, "train": _FULL_BATCH}
    spec |= {"methods": ["sparse_irm"], "grid": {"penalty_weight": PENALTY_WEIGHTS}}
    space = {
        "seed": 0,
        "sizes": sizes,
        "width": WIDTH,
        "keep": KEEP,
        "penalty_weight": tune.grid_search(PENALTY_WEIGHTS),
    }
    with tempfile.TemporaryDirectory() as scratch, shiftsweep.local_ray(2, 0), redirect_stdout(None):
        fast = [timed(run_sweep, spec | {"seeds": [seed]}, f"{scratch}/{seed}") for seed in range(options.repeats)]
        print(f"Eight penalty weights took {listed(fast)}. Now the baseline.", file=sys.stderr)
        tuner = tune.Tuner(
            baseline.trainable, param_space=space, run_config=tune.RunConfig(storage_path=scratch, verbose=0)
        )
        slow = timed(tuner.fit)
        if tuner.get_results().errors:
            raise SystemExit(f"the baseline failed: {tuner.get_results().errors[0]}")
    title = f"Eight penalty weights against the baseline, {count:,} rows"
    yield title, f"{slow / median(fast):.1f}×", f"{listed(fast)} against {slow:.1f} s"


def overhead(options: argparse.Namespace) -> Iterator[Line]:
    """On two workers, from the end of each one's first trial, when start-up is over, to the finished report."""
    calibration = Trial(MLP(32), ColoredMNIST().build(0), make_recipe("irm", steps=1000, eval_every=20), seed=0)
    steps = round(5 * 20 / median(timed(calibration.advance) for _ in range(5)))
    spec = {"data": "colored_mnist", "model": {"width": 32}, "methods": ["irm"], "seeds": 3}
    spec["train"] = _FULL_BATCH | {"steps": steps, "eval_every": 20}
    spec |= {"grid": {"lr": [1e-3 * (1 + index / 10) for index in range(20)]}}
    shares, lengths = [], []
    with shiftsweep.local_ray(2, 0):
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as scratch:
                trials, end = run_sweep(spec, scratch).trials, time.time()
                ended = {path.stem: path.stat().st_mtime for path in Path(scratch).glob("store/results/*.json")}
            first = sorted(ended, key=ended.__getitem__)[:2]
            training = trials[~trials.trial_id.isin(first)].seconds
            shares.append(100 * (1 - training.sum() / sum(end - ended[name] for name in first)))
            lengths.append(training.mean())
    yield (
        "Sweep time that is not training, 60 trials",
        f"{median(shares):.1f}%",
        f"{listed(shares, '%')}; trials of {listed(lengths)}",
    )


def peak_of_worker(spec: dict[str, Any]) -> float:
    peaks, stop = [0], threading.Event()

    def watch() -> None:
        while not stop.wait(0.2):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError, IndexError):
                    if "Trainable" in child.cmdline()[0]:
                        status = Path(f"/proc/{child.pid}/status").read_text()
                        peaks.append(int(status.split("VmHWM:")[1].split()[0]) * 1024)

    with tempfile.TemporaryDirectory() as scratch, shiftsweep.local_ray(1, 0):
        threading.Thread(target=watch).start()
        try:
            run_sweep(spec | {"seeds": 1}, scratch)
        finally:
            stop.set()
    return max(peaks) / 1e6


def memory(options: argparse.Namespace) -> Iterator[Line]:
    """The kernel's high-water mark of a real worker, less that of one whose trial is as small as can be."""
    tiny = {"name": "colored_digits", "train_size": 4, "val_size": 2, "test_size": 1}
    idle = peak_of_worker({"data": tiny, "model": {"width": 1}, "methods": ["erm"], "train": {"steps": 1000}})
    spec = {"data": {"name": "colored_mnist", "train_size": 50_000}, "model": {"width": 640}, "methods": ["sparse_irm"]}
    spec["train"] = _FULL_BATCH | {"keep": 0.1, "steps": 8, "warmup_steps": 4, "eval_every": 4}
    peaks = [peak_of_worker(spec) - idle for _ in range(options.repeats)]
    yield "Peak memory, width 640, 50,000 rows", f"{median(peaks):.0f} MB", f"{listed(peaks, 'MB')} above {idle:.0f} MB"


PARTS = {part.__name__: part for part in (step, rows, memory, trial, sweep, overhead)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--sweep-rows", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    torch.set_num_threads(1)
    # Tune's workers import the baseline by name.
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(Path(__file__).parent.absolute()), os.environ.get("PYTHONPATH")])
    )
    for name in options.parts:
        for title, figure, detail in PARTS[name](options):
            print(f"{title:<58}{figure:>8}   {detail}", flush=True)


if __name__ == "__main__":
    main()

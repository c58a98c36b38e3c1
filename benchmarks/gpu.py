"""A SparseIRM step on a GPU, by each way of running it. It needs torch, torchvision, safetensors and MNIST.

PYTHONPATH=.src python benchmarks/gpu.py [--baseline CHECKOUT] [--workloads mlp-160 mlp-640 resnet-8]

It exits with 1 if a step is not replayed or compiled, or if a trial's numbers depend on its neighbours.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from gpu_plain import run_plain
from gpu_work import WORKLOADS, Result, Workload, test_accuracy
from torch.utils.flop_counter import FlopCounterMode

from shiftsweep.core import Trial
from shiftsweep.core.engine.arithmetic import gpu_arithmetic
from shiftsweep.core.engine.replay.streams import MAX_STREAMS, TrialStream

TURN_STEPS = 16


def matmul_rate(workload: Workload, dtype: torch.dtype) -> float:
    """Operations in a second."""
    size = 8192 if workload.device == "cuda" else 512
    square = torch.randn(size, size, device=workload.device, dtype=dtype)
    with gpu_arithmetic(None):
        return 2 * size**3 / min(workload.seconds(lambda: square @ square) for _ in range(5))


def step_operations(workload: Workload) -> int:
    """Those of the dense network's products and convolutions, forward and backward."""
    rows = sum(workload.batch_size or len(environment) for environment in workload.data.train.values())
    with torch.device("meta"):
        model = workload.model.build(workload.data.input_shape, 1)
        with FlopCounterMode(display=False) as counter:
            model(torch.zeros(rows, *workload.data.input_shape)).sum().backward()
    return int(counter.get_total_flops())


def run_on_streams(workload: Workload, count: int, settings: dict[str, Any]) -> tuple[Result, list[Trial]]:
    """Seeds 0 to `count` − 1 together, taking turns as in a worker. The accuracy is that of seed 0."""
    trial_streams, trials = [TrialStream(torch.device(workload.device)) for _ in range(count)], []
    for seed, trial_stream in enumerate(trial_streams):
        with trial_stream.turn():
            trials.append(workload.trial(seed, settings, replay=True))
            trials[-1].is_left_alone = True

    def take_steps(steps: int) -> None:
        for first in range(0, steps, TURN_STEPS):
            for trial_stream, trial in zip(trial_streams, trials, strict=True):
                with trial_stream.turn():
                    for _ in range(min(TURN_STEPS, steps - first)):
                        trial.step()

    seconds = workload.train(take_steps) / count
    with trial_streams[0].turn():
        return Result(seconds, test_accuracy(trials[0])), trials


def run_release(checkout: Path, name: str, rows: int, device: str) -> Result:
    command = [sys.executable, str(Path(__file__).with_name("gpu_work.py")), name, str(rows), device]
    environment = os.environ | {"PYTHONPATH": str(checkout / ".src")}
    return Result(**json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout))


def measure(name: str, options: argparse.Namespace) -> Iterator[str]:
    """Prints a table, and yields what is wrong."""
    workload = Workload(name, options.rows, options.device)
    operations, first = step_operations(workload), []
    rates = {"fp32": matmul_rate(workload, torch.float32), "bf16": matmul_rate(workload, torch.bfloat16)}
    print(f"\n{name:<34}{'ms a step':>10}{'speed-up':>10}{'of matmul':>11}{'accuracy':>10}")

    def show(label: str, result: Result, precision: str = "fp32") -> None:
        first.append(seconds := result.step_seconds)
        share = operations / seconds / rates[precision]
        figures = f"{1000 * seconds:>10.3f}{first[0] / seconds:>9.1f}×{share:>11.1%}{result.test_accuracy:>10.1%}"
        print(f"  {label:<32}{figures}", flush=True)

    if options.baseline:
        show(options.baseline.name, run_release(options.baseline, name, options.rows, options.device))
    show("eager", workload.run(workload.trial(replay=False)))
    show("plain PyTorch loop", run_plain(workload))
    variants: dict[str, dict[str, Any]] = {"fp32": {}}
    if options.compile and not workload.batch_size:
        variants["bf16, compiled"] = {"precision": "bf16", "compile": True}
    for label, settings in variants.items():
        runs = []
        for count, way in ((1, "one graph"), (options.trials, f"{options.trials} at once")):
            result, trials = run_on_streams(workload, count, settings)
            show(f"{way}, {label}", result, settings.get("precision", "fp32"))
            notes = {note for trial in trials if trial.replay for note in trial.replay.notes}
            yield from (f"{name}, {way}, {label}: {note}" for note in notes)
            runs.append(trials[0])
        if runs[0].history != runs[1].history:
            yield f"{name}, {label}: a trial's metrics differ between running alone and beside others"
        print(f"  {f'one evaluation, {label}':<32}{1000 * workload.seconds(runs[0].evaluate):>10.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda", help="`cpu` tries the script itself")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--trials", type=int, default=MAX_STREAMS, help="on the full card")
    parser.add_argument("--no-compile", dest="compile", action="store_false")
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier release, to time first")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        print("Skipped: torch finds no CUDA device.")
        return
    started = time.monotonic()
    print(f"{torch.cuda.get_device_name() if options.device == 'cuda' else options.device}, torch {torch.__version__}")
    faults = [fault for name in options.workloads for fault in measure(name, options)]
    print(f"\nThis took {time.monotonic() - started:.0f} s.")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()

"""Training steps on a GPU, in each precision, against its own matrix-product rate.

PYTHONPATH=.src python benchmarks/gpu.py [--device cuda] [--rows 50000] [--widths 160 640]

It needs only torch: the data is noise in the shape of ColoredMNIST.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch

from shiftsweep.core import MLP, Environment, Splits, Task, Trial, make_recipe

VARIANTS: dict[str, dict[str, Any]] = {
    "float32": {},
    "tf32": {"precision": "tf32"},
    "bf16": {"precision": "bf16"},
    "bf16, compiled": {"precision": "bf16", "compile": True},
}


def seconds(work: Callable[[], torch.Tensor], calls: int = 10) -> float:
    def batch() -> float:
        started = time.perf_counter()
        for _ in range(calls):
            result = work()
        result.flatten()[0].item()  # Waits for the device.
        return (time.perf_counter() - started) / calls

    batch()
    return median(batch() for _ in range(3))


def noise(rows: int) -> Splits:
    def split(size: int) -> dict[str, Environment]:
        return {name: Environment(torch.rand(size // 2, 2, 14, 14), torch.randint(2, (size // 2,))) for name in "ab"}

    return Splits(task=Task("binary"), train=split(rows), val=split(100), test=split(100))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--widths", type=int, nargs="+", default=[160, 640])
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        print("Skipped: torch finds no CUDA device.")
        return
    size = 8192 if options.device == "cuda" else 1024
    square = torch.randn(size, size, device=options.device)
    name = torch.cuda.get_device_name() if options.device == "cuda" else options.device
    print(f"{name}: {2 * size**3 / seconds(lambda: square @ square) / 1e9:,.0f} GFLOP/s in float32")
    data = noise(options.rows)
    for width in options.widths:
        operations = 2 * options.rows * (2 * 392 * width + 3 * width * width + 3 * width)
        for label, settings in VARIANTS.items():
            torch.compiler.reset()
            recipe = make_recipe("sparse_irm", keep=0.05, warmup_steps=1, ramp_end=41, freeze_step=41, **settings)
            trial = Trial(MLP(width), data, recipe, seed=0, device=options.device)
            learning, frozen = seconds(trial.step), seconds(trial.step)
            rate = f"{operations / learning / 1e9:,.0f} GFLOP/s"
            print(f"width {width}, {label}: {1000 * learning:.2f} ms a step ({rate}), {1000 * frozen:.2f} ms frozen")


if __name__ == "__main__":
    main()

"""SparseIRM of width 640 on ColoredMNIST under a mask on units, beside the dense network and a mask on weights.

python benchmarks/unit_masks.py speed                  # under a minute
python benchmarks/unit_masks.py accuracy runs/units    # writes benchmarks/results/unit-masks.csv

Speed depends on the budget and not on the weights, so that part trains for only a few steps. Both parts need MNIST.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import shiftsweep

KEEP = 0.05
# All have the data set's defaults, with no tuning. `narrow` has about as many weights as `KEEP` leaves.
METHODS: dict[str, dict[str, Any]] = {
    "dense": {"method": "irm"},
    "units": {"method": "sparse_irm", "mask": "units", "keep": KEEP},
    "weights": {"method": "sparse_irm", "keep": KEEP},
    "weights_auto": {"method": "sparse_irm"},
    "narrow": {"method": "irm", "width": 71},
}
SPEC = {"data": {"name": "colored_mnist"}, "model": {"name": "mlp", "width": 640}}


def accuracy(folder: str) -> None:
    # No rule may pick an earlier step.
    spec = SPEC | {"methods": METHODS, "train": {"eval_from": 0.8}, "seeds": 3, "rule": "worst_env"}
    summary = shiftsweep.run(spec, folder, ray=False).summary
    found = summary.query("rule == 'worst_env' and metric in ('worst_env_accuracy', 'kept_weights')")
    found = found[["method", "metric", "mean", "stderr", "n_seeds"]].round(4)
    found.to_csv(Path(__file__).parent / "results" / "unit-masks.csv", index=False)
    print(found.to_string(index=False))


def compare(title: str, calls: dict[str, Callable[[], object]], rounds: int) -> None:
    """The calls take turns, and each counts with its median."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()  # The other one has emptied the cache.
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    dense, units = (1e3 * np.median(seconds[name]) for name in ("dense", "units"))
    print(f"{title}: dense {dense:.3f} ms, units {units:.3f} ms, {dense / units:.1f} times as fast")


def speed() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    import torch

    from shiftsweep.core import MLP, Trial, make_recipe
    from shiftsweep.core.datasets.colored_mnist import ColoredMNIST
    from shiftsweep.core.models import ResNet

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    torch.set_num_threads(1)
    short = {"steps": 30, "batch_size": 128, "ramp_end": 20, "freeze_step": 20, "eval_every": 30}
    methods, sessions = {name: METHODS[name] for name in ("dense", "units")}, {}
    with tempfile.TemporaryDirectory() as folder:
        spec = SPEC | {"methods": methods, "train": short, "seeds": 1}
        run = shiftsweep.run(spec, Path(folder, "run"), ray=False, quiet=True)
        for name in methods:
            shiftsweep.export(run, path := Path(folder, f"{name}.onnx"), method=name, onnx=True)
            sessions[name] = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    data = ColoredMNIST().build(0)
    for rows in (1, 256, 4096):
        feed = {"x": next(iter(data.train.values())).inputs[:rows].numpy()}
        calls = {name: partial(session.run, None, feed) for name, session in sessions.items()}
        compare(f"onnxruntime, a batch of {rows:,}", calls, rounds=200 if rows < 1000 else 15)
    for title, model, rows in (("perceptron", MLP(640), 1000), ("ResNet of width 32", ResNet(32), 100)):
        frozen = {"batch_size": rows, "mask": "units", "keep": KEEP, "ramp_end": 0, "freeze_step": 1}
        recipes = {"dense": make_recipe("irm", **frozen), "units": make_recipe("sparse_irm", **frozen)}
        steps = {name: Trial(model, data, recipe, seed=0).step for name, recipe in recipes.items()}
        compare(f"a step of the frozen {title} on {2 * rows:,} rows", steps, rounds=7)


if __name__ == "__main__":
    accuracy(sys.argv[2]) if sys.argv[1] == "accuracy" else speed()

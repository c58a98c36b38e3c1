"""Ridge Rider on MNIST: two workers against one, the cost of tracking a ridge, and memory against size.

python benchmarks/ridges.py [workers] [tracking] [memory]

It needs MNIST, Linux and an idle machine with two cores. All parts take about 6 minutes.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import torch

import shiftsweep
from shiftsweep.core.ridge import ridge_search
from shiftsweep.core.ridge.curvature import Curvature
from shiftsweep.core.ridge.eigenpairs import find_ridges, track_by_gradient, track_by_lanczos
from shiftsweep.core.ridge.problems import MNISTClassifier
from shiftsweep.core.ridge.settings import RidgeSettings
from shiftsweep.core.seeding import stream

RESIDUAL, MOST_PRODUCTS = 0.01, 1000


def workers() -> None:
    """On a Ray whose two workers have already started."""

    def search(count: int, rides: int) -> tuple[float, float]:
        """Seconds from storing the start's ridges to storing the last ride, and for the whole call."""
        ridge = {"rides": rides, "ridges": 8, "ride_steps": 5, "finish_steps": 1300}
        spec = {"problem": "mnist", "ridge": ridge, "methods": ["ridge_rider"], "seeds": 1}
        with tempfile.TemporaryDirectory() as scratch:
            started = time.perf_counter()
            finished = shiftsweep.run(spec | {"resources": {"max_concurrent": count}}, scratch, quiet=True)
            if len(finished.ridges) != rides:
                sys.exit(f"the search failed: {finished.failures()}")
            stored = [path.stat().st_mtime for path in Path(scratch).glob("ridges/*/*.safetensors")]
            return max(stored) - min(stored), time.perf_counter() - started

    with shiftsweep.local_ray(2, 0):
        search(2, 2)
        pairs = [(search(1, 8), search(2, 8)) for _ in range(3)]
    for index, title in enumerate(("the rides", "the whole call, with planning, the first branching and the report")):
        ratio = median(one[index] / two[index] for one, two in pairs)
        times = ", ".join(f"{one[index]:.1f} against {two[index]:.1f} s" for one, two in pairs)
        print(f"Two workers against one, {title}: {ratio:.2f}× ({times})")


def tracking() -> None:
    """From each of the four lowest ridges at the start of three seeds, one step of each length."""
    for length in (0.01, 0.05):
        counts: dict[str, list[int]] = {"Lanczos": [], "gradient": []}
        short = dict.fromkeys(counts, 0)
        for seed in range(3):
            problem = MNISTClassifier().build(seed)
            settings = RidgeSettings(hessian="approximate", ridges=4, lanczos_steps=100)
            for ridge in find_ridges(Curvature(problem.loss, problem.initial()), settings, stream(seed)).vectors:
                for name, track in (("Lanczos", track_by_lanczos), ("gradient", track_by_gradient)):
                    curvature = Curvature(problem.loss, problem.initial() + length * ridge)
                    value, vector = track(curvature, ridge, RESIDUAL, MOST_PRODUCTS)
                    counts[name].append(curvature.products)
                    short[name] += bool((curvature(vector) - value * vector).norm() > 1.01 * RESIDUAL * abs(value))
        print(f"Products to a residual of {RESIDUAL} after a step of {length}:")
        for name, found in counts.items():
            print(f"  {name}: {sum(found)} in all, {min(found)} to {max(found)} each, {short[name]} not converged")
        print(f"  ratio: {sum(counts['Lanczos']) / sum(counts['gradient']):.3f}")


def peak_of_search(width: int) -> tuple[int, float]:
    def read(field: str) -> float:
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6

    torch.set_num_threads(1)
    settings = {"rides": 1, "ride_steps": 3, "finish_steps": 3}
    ridge_search(MNISTClassifier(width=2).build(0), **settings)  # So that imports are not counted.
    problem = MNISTClassifier(width=width).build(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's high-water mark.
    before = read("VmRSS")
    ridge_search(problem, **settings)
    return len(problem.initial()), read("VmHWM") - before


def memory() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for parameters, megabytes in pool.map(peak_of_search, [128, 240, 420, 680]):
            print(f"{parameters:>9,} parameters: {megabytes:4.0f} MB, {1e6 * megabytes / parameters:.0f} bytes each")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (workers, tracking, memory)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    torch.set_num_threads(1)
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()

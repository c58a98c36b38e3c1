"""The wall time of a sweep of one tiny trial, from the command to the report, against that trial in a script.

python benchmarks/short_runs.py [--repeats 3]

Each side is a new process, and the sides take turns. Then come two sweeps on one Ray, and the other short commands.
It needs an idle machine with two cores.
"""

import argparse
import compileall
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import shiftsweep

SIZES = {"train_size": 200, "val_size": 100, "test_size": 100}
WIDTH, STEPS = 8, 20
SPEC = {
    "data": {"name": "colored_digits", **SIZES},
    "model": {"name": "mlp", "width": WIDTH},
    "train": {"steps": STEPS},
    "methods": ["erm"],
    "seeds": 1,
}
PLAIN = f"""
import torch
from torch import nn
from shiftsweep.core import ColoredDigits

data = ColoredDigits(**{SIZES}).build(0)
hidden = nn.Linear(128, {WIDTH}), nn.ReLU(), nn.Linear({WIDTH}, {WIDTH}), nn.ReLU()
model, loss = nn.Sequential(nn.Flatten(), *hidden, nn.Linear({WIDTH}, 1)), nn.BCEWithLogitsLoss()
optimizer = torch.optim.Adam(model.parameters())
for step in range({STEPS}):
    optimizer.zero_grad()
    sum(loss(model(env.inputs)[:, 0], env.targets.float()) for env in data.train.values()).backward()
    optimizer.step()
    for split, name, env in data.environments():
        print(step, split, name, ((model(env.inputs)[:, 0] > 0) == env.targets).float().mean())
"""
ON_CORE = f"""
from shiftsweep.core import MLP, ColoredDigits, Trial, make_recipe

trial = Trial(MLP({WIDTH}), ColoredDigits(**{SIZES}).build(0), make_recipe("erm", steps={STEPS}), seed=0)
while not trial.finished:
    print(trial.advance())
"""
SCRIPTS = {"plain PyTorch": ["-c", PLAIN], "shiftsweep.core.Trial": ["-c", ON_CORE]}
RUN = ["-m", "shiftsweep", "run", "tiny.yaml"]
SWEEPS = {"run --no-ray": [*RUN, "--no-ray"], "run": RUN}
TWO_SWEEPS = """
import time, shiftsweep

with shiftsweep.local_ray():
    for name in ("first", "second"):
        started = time.time()
        ended = shiftsweep.run("tiny.yaml", name, quiet=True)
        trained = max(path.stat().st_mtime for path in ended.folder.glob("store/results/*")) - started
        print(f"{name + ' in local_ray()':<22}{time.time() - started:5.1f} s, its trial done after {trained:.1f} s")
"""
SMALL_COMPARISON = f"""
import shiftsweep

quick = {{"seeds": 1, "train.steps": {STEPS}}}
shiftsweep.compare("table.csv", "y", env="site", methods=["erm"], out="run", overrides=quick, ray=False, quiet=True)
"""
OTHERS = {
    "import torch": ["-c", "import torch"],
    "export": ["-m", "shiftsweep", "export", "run", "--out", "model.safetensors", "--force"],
    "predict": ["-m", "shiftsweep", "predict", "model.safetensors", "table.csv"],
    "--help": ["-m", "shiftsweep", "--help"],
}


def seconds_of(arguments: list[str], folder: str) -> tuple[float, str]:
    """With what it printed."""
    started = time.perf_counter()
    ended = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise SystemExit(ended.stderr)
    return time.perf_counter() - started, ended.stdout


def in_new_folder(arguments: list[str]) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tiny.yaml").write_text(json.dumps(SPEC))
        return seconds_of(arguments, folder)


def time_sweeps(repeats: int) -> None:
    sides = SCRIPTS | SWEEPS
    rounds = [{name: in_new_folder(side)[0] for name, side in sides.items()} for _ in range(repeats)]
    seconds = {name: median(times[name] for times in rounds) for name in sides}
    for name in sides:
        each = ", ".join(f"{times[name]:.1f}" for times in rounds)
        ratios = [f"{seconds[name] / seconds[script]:.2f}× {script}" for script in SCRIPTS if name in SWEEPS]
        print(f"{name:<22}{seconds[name]:5.1f} s ({each})   {', '.join(ratios)}", flush=True)


def time_other_commands() -> None:
    draw = random.Random(0).random
    rows = [(f"site{row % 3}", draw(), draw()) for row in range(450)]
    table = "site,a,b,y\n" + "".join(f"{site},{a:.3f},{b:.3f},{int(a + b + draw() > 1.5)}\n" for site, a, b in rows)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "table.csv").write_text(table)
        seconds_of(["-c", SMALL_COMPARISON], folder)
        for name, arguments in OTHERS.items():
            print(f"{name:<22}{seconds_of(arguments, folder)[0]:5.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    # pip does this as it installs. In a checkout, PYTHONDONTWRITEBYTECODE would add a second to every start.
    for folder in (package := Path(shiftsweep.__file__).parent, *filter(Path.is_symlink, package.iterdir())):
        compileall.compile_dir(folder, quiet=2)
    time_sweeps(repeats)
    print(in_new_folder(["-c", TWO_SWEEPS])[1], end="")
    time_other_commands()


if __name__ == "__main__":
    main()

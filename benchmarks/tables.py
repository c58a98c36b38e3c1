"""`compare` on a table with a planted shortcut: what it finds, and its time and memory as the rows grow.

python benchmarks/tables.py [planted] [scale]

It needs an idle machine with two cores.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from planted import planted_table

import shiftsweep


def planted(scratch: Path) -> None:
    run = shiftsweep.compare(
        planted_table(2000, seed=0), "ill", env="site", test_env="west", keep_columns=3, out=scratch, quiet=True
    )
    print(
        run.scores().pivot_table(["mean", "stderr"], "method", "metric", sort=False).round(3).to_string(),
        run.verdict(),
        sep="\n",
    )
    reported = run.metrics.merge(run.trials.query("role == 'reported'")[["trial_id"]])
    kept = reported.query("split == 'column'").groupby("env")["value"].mean()
    print("Kept, as a share of the seeds:", kept[kept > 0].round(2).to_dict())


def measured(*arguments: object) -> str:
    """The wall time, and the peak of the memory of all processes, with shared pages counted once."""
    started, peak = time.perf_counter(), 0
    command = psutil.Popen(
        [sys.executable, "-m", "shiftsweep", *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    while command.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(process.memory_full_info().pss for process in [command, *command.children(True)]))
        time.sleep(0.5)
    if command.returncode:
        raise SystemExit(command.stderr.read().decode())
    return f"{time.perf_counter() - started:.0f} s, {peak / 1e9:.2f} GB"


def scale(scratch: Path) -> None:
    for rows in (10_000, 100_000, 1_000_000):
        table, run, model = (scratch / f"{rows}{suffix}" for suffix in (".csv", "", ".safetensors"))
        planted_table(rows // 4, seed=0).to_csv(table, index=False)
        options = ["--target", "ill", "--env", "site", "--test-env", "west", "--out", run]
        options += ["--set", "seeds=1", "--set", "nested=false"]
        figures = {
            "compare": measured("compare", table, *options),
            "export": measured("export", run, "--method", "sparse_irm", "--out", model),
            "predict": measured("predict", model, table),
        }
        print(f"{rows:>9,} rows:", "; ".join(f"{name} {text}" for name, text in figures.items()), flush=True)


def main() -> None:
    parts = {"planted": planted, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of {', '.join(parts)}")
    names = parser.parse_args().parts
    if unknown := set(names) - set(parts):
        parser.error(f"unknown part {unknown.pop()}")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()

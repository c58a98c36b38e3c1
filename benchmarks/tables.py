"""`compare` on a table with a planted shortcut: its time and memory as the rows grow.

python benchmarks/tables.py

It needs an idle machine with two cores.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from planted import planted_table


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
        options += ["--set", "seeds=1", "--set", "nested=false", "--set", "groups=null"]
        figures = {
            "compare": measured("compare", table, *options),
            "export": measured("export", run, "--method", "sparse_irm", "--out", model),
            "predict": measured("predict", model, table),
        }
        print(f"{rows:>9,} rows:", "; ".join(f"{name} {text}" for name, text in figures.items()), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        scale(Path(folder))

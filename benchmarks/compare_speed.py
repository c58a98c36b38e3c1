"""`shiftsweep compare` with its defaults, from the command to the report, against an earlier release.

python benchmarks/compare_speed.py --baseline CHECKOUT [--file FILE] [--forms one all]

It needs an idle machine, and takes about four minutes on two cores. The table has 3,000 rows at three sites, six
numbers and a rare event. `one` holds out site C, and `all` each site in turn. Each release runs its own defaults.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from planted import rare_class_table

FORMS = {"one": ["--test-env", "C"], "all": []}


def run(checkout: Path, arguments: list[str], scratch: str) -> float:
    """Seconds. Bytecode is kept, as it is in an installed package."""
    environment = os.environ | {"PYTHONPATH": str(checkout.absolute() / ".src"), "PYTHONDONTWRITEBYTECODE": ""}
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], env=environment, cwd=scratch, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{checkout} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier release, to time first")
    parser.add_argument("--file", type=Path, help="another table with the columns `event` and `site`, and a site C")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    options = parser.parse_args()
    if options.baseline and not (options.baseline / ".src" / "shiftsweep").is_dir():
        parser.error(f"{options.baseline} has no .src/shiftsweep")
    checkouts = {"baseline": options.baseline} if options.baseline else {}
    checkouts["this release"] = Path(__file__).absolute().parents[1]
    with tempfile.TemporaryDirectory() as scratch:
        table = (options.file or Path(scratch, "rare.csv")).absolute()
        if not options.file:
            rare_class_table(1000, seed=0).rename(columns={"ill": "event"}).to_csv(table, index=False)
        command = ["-m", "shiftsweep", "compare", str(table), "--target", "event", "--env", "site"]
        for checkout in checkouts.values():
            run(
                checkout, ["-m", "compileall", "-q", *map(str, checkout.absolute().glob(".src/shiftsweep/*/"))], scratch
            )
        for form in options.forms:
            times = []
            for name, checkout in checkouts.items():
                folder = Path(scratch, f"{form} {name}")
                times.append(run(checkout, [*command, *FORMS[form], "--out", str(folder)], scratch))
                trials = len(pd.read_parquet(folder / "trials.parquet"))
                ratio = f"{times[0] / times[-1]:>7.2f}× as fast" if len(times) > 1 else ""
                print(f"{form:<5}{name:<14}{trials:>4} trials{times[-1]:>8.1f} s{ratio}", flush=True)


if __name__ == "__main__":
    main()

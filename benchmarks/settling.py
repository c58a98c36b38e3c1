"""How long a rule should wait after a method's last change, judged on validation rows and tuning seeds alone.

python benchmarks/settling.py [SPEC]

For each share of the remaining steps that a rule waits, it prints the worst validation accuracy at the step that is
picked. That includes the shifted validation split, which `train_domain` does not see.
"""

import sys
import tempfile
from statistics import fmean

import shiftsweep
from shiftsweep.results.analysis.selection import RULES
from shiftsweep.results.store.records import TrialRecord

SHARES = (0, 0.25, 0.5, 0.75, 1)
SPEC = {
    "data": "colored_digits",
    "model": {"name": "mlp", "width": 32},
    "methods": ["irm", "sparse_irm"],
    "seeds": [10_000, 10_001, 10_002],
}


def accuracy(trial: TrialRecord, rule: str, share: float | None) -> float:
    """With no share, any step may be picked."""
    curves, last_change = trial.curves, trial.timeline[-1][0]
    first = 0 if share is None else last_change + max(1, round(share * (curves.steps[-1] - last_change)))
    return 100 * float(RULES["worst_env"].score(curves)[RULES[rule].select(curves, first).row])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cells = shiftsweep.run(sys.argv[1] if sys.argv[1:] else SPEC, folder, ray=False, quiet=True).cells
    print("| Rule | Method | Any step |", " | ".join(map(str, SHARES)), "|")
    print("| --- " * (len(SHARES) + 3) + "|")
    for rule in ("train_domain", "worst_env"):
        for cell in cells:
            means = [fmean(accuracy(trial, rule, share) for trial in cell.trials.values()) for share in (None, *SHARES)]
            print(f"| `{rule}` | `{cell.title}` |", " | ".join(f"{mean:.1f}" for mean in means), "|")


if __name__ == "__main__":
    main()

"""The recorded curves that benchmarks/search.py replays.

shiftsweep run benchmarks/search-curves.yaml && python benchmarks/search_curves.py runs/search-curves
"""

import sys
from bisect import bisect_left
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import shiftsweep
from shiftsweep.core import make_recipe
from shiftsweep.results.store.curves import Curves, Floats
from shiftsweep.search_spaces.source import open_spec

TABLE = Path(__file__).with_name("results") / "search-curves.parquet"
SPEC = open_spec(Path(__file__).with_name("search-curves.yaml")).document
GRID: dict[str, list[Any]] = SPEC["grid"]
STEPS = list(range(SPEC["train"]["eval_every"], SPEC["train"]["steps"] + 1, SPEC["train"]["eval_every"]))
# By warm-up, the row of the first evaluation that a rule may pick. It holds for every search alike.
FIRST_ROWS = {
    warmup: bisect_left(STEPS, make_recipe("irm", steps=STEPS[-1], warmup_steps=warmup).train.select_from or 0)
    for warmup in GRID["warmup_steps"]
}
# The worst of the validation environments, which is what worst_env maximises, and the worst of the test ones.
_KEYS = (("val", "worst", "accuracy"), ("test", "worst", "accuracy"))


class Recorded:
    def __init__(self) -> None:
        rows = pd.read_parquet(TABLE).set_index([*GRID, "seed"])
        self._values = {key: np.stack([row.validation, row.test], axis=1) for key, row in rows.iterrows()}

    def curves(self, params: dict[str, Any], seed: int) -> Curves:
        return Curves(STEPS, _KEYS, self._values[(*(params[name] for name in GRID), seed)])

    def merits(self, params: dict[str, Any], seeds: list[int]) -> Floats:
        """At each step, the mean of each seed's best validation score so far, or its latest while none counts."""
        scores = np.array([self.curves(params, seed).values[:, 0] for seed in seeds])
        first = FIRST_ROWS[params["warmup_steps"]]
        scores[:, first:] = np.maximum.accumulate(scores[:, first:], axis=1)
        return scores.mean(axis=0)

    def test_score(self, params: dict[str, Any], seeds: list[int]) -> float:
        tables = [self.curves(params, seed).values[FIRST_ROWS[params["warmup_steps"]] :] for seed in seeds]
        return float(np.mean([table[table[:, 0].argmax(), 1] for table in tables]))


def record(folder: str) -> None:
    rows = []
    for results in shiftsweep.load(folder).cells:
        for seed in results.seeds:
            curves = results.trials[seed].curves
            assert curves.steps == STEPS, f"{results.title}, seed {seed} did not finish"
            scores = {"validation": curves.merits("val", "shifted_val"), "test": curves.merits("test")}
            rows.append(results.cell.point | {"seed": seed} | {name: s.min(axis=1) for name, s in scores.items()})
    pd.DataFrame(rows).to_parquet(TABLE, compression="zstd", compression_level=19)


if __name__ == "__main__":
    record(sys.argv[1])

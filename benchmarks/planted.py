"""A table with a planted shortcut."""

import numpy as np
import pandas as pd

CAUSES = ["cause_1", "cause_2", "cause_3"]
# How often the shortcuts agree with the target at each site.
AGREEMENT = {"north": 0.98, "east": 0.9, "south": 0.75, "west": 0.1}


def planted_table(rows_per_site: int, seed: int) -> pd.DataFrame:
    """Three causes decide the chance of the target, which they predict in 84% of the rows at every site.

    Two shortcuts are noisy copies of the target, and point the other way in the west. Seven columns are noise.
    """
    random, rows = np.random.default_rng(seed), rows_per_site * len(AGREEMENT)
    table = pd.DataFrame(random.normal(size=(rows, 10)), columns=[*CAUSES, *(f"noise_{n}" for n in range(1, 8))])
    table["site"] = np.repeat(list(AGREEMENT), rows_per_site)
    table["ill"] = (1.8 * table[CAUSES].sum(axis=1) + random.logistic(size=rows) > 0).astype(int)
    agrees = random.random(rows) < table["site"].map(AGREEMENT)
    for name in ("shortcut_1", "shortcut_2"):
        table[name] = np.where(agrees == table["ill"], 1, -1) + 0.5 * random.normal(size=rows)
    return table.round(4)

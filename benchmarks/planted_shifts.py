"""Tables with one known kind of shift between their sites, or with none."""

import numpy as np
import pandas as pd

KINDS = ("none", "inputs", "rate", "level", "strength", "reversal")


def shifted_table(kind: str, task: str, rows_per_site: int, seed: int, sites: int = 3, noise: int = 2) -> pd.DataFrame:
    """The target `y` depends on `a`, `b`, `c` and `group`, in part through a curve and an interaction.

    The last site differs:
    - inputs: `a` is higher and wider, `b` follows it, `group` has other shares and `c` is more often missing;
    - rate: the classes have other shares, and each looks as it does elsewhere;
    - level: the target is higher for the same inputs;
    - strength, reversal: `b` has no effect, or the opposite one.
    """
    random = np.random.default_rng(seed)
    parts = [
        _site(kind if site == sites - 1 else "none", task, rows_per_site, noise, random).assign(site=f"s{site}")
        for site in range(sites)
    ]
    return pd.concat(parts, ignore_index=True).round(4)


def _site(kind: str, task: str, rows: int, noise: int, random: np.random.Generator) -> pd.DataFrame:
    drawn, moved = rows * (4 if kind == "rate" else 1), kind == "inputs"
    a = random.normal(0.8 * moved, 1 + 0.3 * moved, drawn)
    b = random.normal(size=drawn) + 0.6 * moved * a
    c = np.where(random.random(drawn) < (0.3 if moved else 0.1), np.nan, random.lognormal(size=drawn))
    group = random.choice(3, drawn, p=[0.2, 0.2, 0.6] if moved else [0.5, 0.3, 0.2])
    effect_of_b = {"strength": 0.0, "reversal": -1.2}.get(kind, 1.2)
    signal = 1.2 * a + effect_of_b * b - 0.3 * a**2 + 0.5 * a * (group == 1) + 0.8 * (c > 1) + 1.5 * (kind == "level")
    if task == "regression":
        y = signal + (0.7 + 0.3 * abs(a)) * random.standard_t(5, drawn)
    else:
        y = np.digitize(signal + random.logistic(size=drawn), [0] if task == "binary" else [-1, 1])
    table = pd.DataFrame({"a": a, "b": b, "c": c, "group": np.array(["p", "q", "r"])[group], "y": y})
    noises = pd.DataFrame(random.normal(size=(drawn, noise))).add_prefix("noise_")
    table = pd.concat([table, noises], axis=1)
    if kind == "rate":
        table = table[random.random(drawn) < np.where(y == 0, 1, 0.2)]
    return table.head(rows)

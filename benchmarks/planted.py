"""Generated tables: with a planted shortcut, with a rare class, and with repeated subjects."""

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


def rare_class_table(rows_per_site: int, seed: int) -> pd.DataFrame:
    """Three sites that are alike. About 3% of the rows are ill, and two of six columns tell which."""
    random, rows = np.random.default_rng(seed), 3 * rows_per_site
    table = pd.DataFrame(random.normal(size=(rows, 6)), columns=[f"x{number}" for number in range(6)])
    ill = table.x0 + 0.8 * table.x1 + random.logistic(size=rows) > 4.2
    return table.round(4).assign(site=np.repeat([*"ABC"], rows_per_site), ill=ill.astype(int))


def visits_table(patients_per_site: int, seed: int) -> pd.DataFrame:
    """Three sites, and six visits of each patient. Age and height say who it is, and only the marker who is ill."""
    random, count = np.random.default_rng(seed), 3 * patients_per_site
    patients = pd.DataFrame({"patient_id": np.arange(count), "site": np.repeat([*"ABC"], patients_per_site)})
    patients["age"], patients["height"] = random.integers(20, 90, count), random.integers(150, 200, count)
    patients["marker"] = random.normal(size=count)
    patients["ill"] = (1.5 * patients.marker + random.logistic(size=count) > 0).astype(int)
    visits = patients.loc[patients.index.repeat(6)].reset_index(drop=True)
    return visits.assign(marker=(visits.marker + random.normal(0, 0.3, len(visits))).round(2))
